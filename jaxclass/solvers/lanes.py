"""Turn any nest of `vmap`s around a solver into one call, with all lanes along one axis.

This is a primitive, not a `custom_vmap`, because that traces its function again at every level of
`vmap`. The solver is the largest part of the program, and here it is traced once, when it is lowered.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxclass.core import user_code
from jaxclass.core.data import float64_if
from jaxclass.native import library

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class _Call:
    solver: Callable[..., Any]
    options: Any
    structure: Any
    n_shared: int
    n_results: int
    in_float64: bool
    version: int  # Of the user's code, which is traced only when the call is lowered.
    native: bool  # Whether it may call the CPU kernels.


def as_lane(
    solver: Callable[[Any, Any, Any, T], T],
    options: Any,
    shared: Any,
    problem: Any,
    start: T,
    *,
    in_float64: bool = False,
) -> T:
    """Solve one problem with `solver(options, shared, problems, starts)`, which solves many.

    `problems` and `starts` have a leading axis of lanes, and the result has the shapes of `starts`.
    `options` is static. A `vmap` over `shared` leaves nothing to share, so it becomes a loop.
    The result carries no derivative. With `in_float64`, the solver may use float64 whatever JAX's setting.
    """
    one_lane = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (problem, start))
    leaves, structure = jax.tree.flatten(jax.lax.stop_gradient((shared, *one_lane)))
    call = _Call(
        solver,
        options,
        structure,
        len(jax.tree.leaves(shared)),
        len(jax.tree.leaves(start)),
        in_float64,
        user_code.version.value,
        library.in_use(),
    )
    results = _solve_lanes.bind(*leaves, call=call)
    return jax.tree.unflatten(jax.tree.structure(start), [leaf[0] for leaf in results])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def without_derivative(what: str, inputs: T) -> T:
    """`inputs`, raising under `grad`, where a solver's result would otherwise have the derivative 0."""
    return inputs


@without_derivative.defjvp
def _refuse(what: str, primals: Any, tangents: Any) -> Any:
    raise TypeError(f"{what} has no derivative in jaxclass; a smooth loss with l2 has one")


@functools.partial(jax.jit, static_argnames="call")
def _run(*leaves: Array, call: _Call) -> list[Array]:
    with jax.default_matmul_precision("highest"), user_code.version(call.version):
        return jax.tree.leaves(call.solver(call.options, *jax.tree.unflatten(call.structure, leaves)))


def _evaluate(*leaves: Array, call: _Call) -> list[Array]:
    with float64_if(call.in_float64):
        return _run(*leaves, call=call)


def _lower(context: Any, *leaves: Any, call: _Call) -> Any:
    with float64_if(call.in_float64):
        return mlir.lower_fun(_run, multiple_results=True)(context, *leaves, call=call)


def _result_types(*leaves: Any, call: _Call) -> Sequence[Any]:
    return leaves[-call.n_results :]


def _batch(leaves: Sequence[Array], axes: Sequence[int | None], *, call: _Call) -> tuple[Any, list[int]]:
    mapped = {i: jnp.moveaxis(leaves[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
    if min(mapped) < call.n_shared:

        def one(slices: dict[int, Array]) -> list[Array]:
            return _solve_lanes.bind(*(slices.get(i, leaf) for i, leaf in enumerate(leaves)), call=call)

        return jax.lax.map(one, mapped), [0] * call.n_results

    size = len(next(iter(mapped.values())))
    lanes = [
        jax.lax.collapse(mapped[i] if i in mapped else jnp.broadcast_to(leaf, (size, *leaf.shape)), 0, 2)
        for i, leaf in enumerate(leaves)
        if i >= call.n_shared
    ]
    results = _solve_lanes.bind(*leaves[: call.n_shared], *lanes, call=call)
    return [leaf.reshape(size, -1, *leaf.shape[1:]) for leaf in results], [0] * call.n_results


_solve_lanes = Primitive("solve_lanes")
_solve_lanes.multiple_results = True
_solve_lanes.def_impl(_evaluate)
_solve_lanes.def_abstract_eval(_result_types)
batching.primitive_batchers[_solve_lanes] = _batch
mlir.register_lowering(_solve_lanes, _lower)
