"""A flax module taken apart into plain arrays and a static rest, and put together again."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

Arrays = dict[str, Any]


def arrays(module: nnx.Module) -> tuple[Arrays, Arrays]:
    """What is learned, and the rest of the state but for random streams, such as batch statistics."""
    _, learned, _, rest = nnx.split(module, nnx.Param, nnx.RngState, ...)
    return _by_name(learned), _by_name(rest)


def _by_name(state: Any) -> Arrays:
    named = jax.tree.leaves_with_path(nnx.to_pure_dict(state))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in named}


@dataclasses.dataclass(frozen=True, repr=False)
class Skeleton:
    """All of a module but its arrays. Modules that are built alike have equal skeletons."""

    name: str
    graph: Any
    structure: Any
    paths: tuple[str, ...]
    streams: tuple[tuple[str, Any], ...]  # The shape and type of each random key and counter.
    recipe: Any = dataclasses.field(default=None, compare=False)  # Of a built-in network.

    def __repr__(self) -> str:
        return self.name

    def module(self, values: Arrays, key: Array | None = None) -> Any:
        """A new module of these arrays. With a key it is in training mode, and its streams come from that."""
        source = jax.random.key(0) if key is None else key
        fresh = {}
        for index, (path, (shape, dtype)) in enumerate(self.streams):
            if jnp.issubdtype(dtype, jax.dtypes.prng_key):
                fresh[path] = jax.random.split(jax.random.fold_in(source, index), shape)
            else:
                fresh[path] = jnp.zeros(shape, dtype)
        leaves = [(fresh if path in fresh else values)[path] for path in self.paths]
        module = nnx.merge(self.graph, jax.tree.unflatten(self.structure, leaves), copy=True)
        module.eval() if key is None else module.train()
        return module


def skeleton(module: nnx.Module) -> Skeleton:
    graph, state = nnx.split(module)
    streams = _by_name(nnx.state(module, nnx.RngState))
    shapes = tuple((path, (leaf.shape, leaf.dtype)) for path, leaf in streams.items())
    recipe = getattr(module, "_recipe", None)
    return Skeleton(
        type(module).__name__, graph, jax.tree.structure(state), tuple(_by_name(state)), shapes, recipe
    )
