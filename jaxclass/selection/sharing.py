"""`vmap` that does not copy, for every lane, a result that is the same in all of them.

Such a result gets an axis of length 1. A fold's scaler, or the X inside a kernel machine, stays one array.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching


def sparing_vmap(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Map the leading axis of every array, which has the length `size` or 1."""

    def mapped(*args: Any) -> Any:
        inputs, input_structure = jax.tree.flatten(args)
        varying = {i: leaf for i, leaf in enumerate(inputs) if len(leaf) > 1}
        structure = []

        def one(lane: jax.Array, varying: dict[int, jax.Array], same: dict[int, jax.Array]) -> Any:
            leaves = [(varying | same)[i] for i in range(len(inputs))]
            outputs, tree = jax.tree.flatten(function(*jax.tree.unflatten(input_structure, leaves)))
            outputs, varies = list(map(jnp.asarray, outputs)), []
            structure.append(tree)
            if size > 1:
                _report.bind(lane, *outputs, to=lambda axes: varies.extend(a is not None for a in axes[1:]))
            flags = varies or [False] * len(outputs)
            return [{i: a for i, a in enumerate(outputs) if flags[i] == side} for side in (True, False)]

        same = {i: leaf[0] for i, leaf in enumerate(inputs) if i not in varying}
        call = one if size == 1 else jax.vmap(one, (0, 0, None), [0, None])
        varied, shared = call(jnp.arange(size), varying, same)
        outputs = varied | {i: leaf[None] for i, leaf in shared.items()}
        return jax.tree.unflatten(structure[0], [outputs[i] for i in range(len(outputs))])

    return mapped


def _tell(args: Any, axes: Sequence[int | None], *, to: Callable[[Any], None]) -> tuple[list[Any], list[Any]]:
    to(axes)
    return [], []


# Binding this tells which values the innermost `vmap` has batched. It leaves nothing in the program.
_report = Primitive("report_batching")
_report.multiple_results = True
batching.primitive_batchers[_report] = _tell
