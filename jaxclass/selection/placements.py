"""Where tiles run: on one device, a tile on each of several, or each tile on all, with the rows divided.

A tile's program takes what all tiles share, and then the tile's own arrays.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxclass.core.data import Data
from jaxclass.core.folds import UNUSED, Folds
from jaxclass.core.moments import ROWS
from jaxclass.core.views import Affine
from jaxclass.selection.compiling import HostProgram, host_program

_TILES = "tiles"


@dataclasses.dataclass(frozen=True)
class Placement:
    """JAX's default device."""

    devices: tuple[Any, ...] = ()

    @property
    def width(self) -> int:
        """How many tiles one call runs."""
        return 1

    @property
    def parts(self) -> int:
        """Among how many devices X is divided."""
        return 1

    @property
    def has_other_hosts(self) -> bool:
        return any(device.process_index != jax.process_index() for device in self.devices)

    def on_every_host(self, value: np.ndarray) -> np.ndarray:
        """Each host's `value`, along a first axis. It waits for them all."""
        if not self.has_other_hosts:
            return value[None]
        as_bytes = np.asarray(_from_all_hosts(np.frombuffer(value.tobytes(), np.uint8), tiled=False))
        return as_bytes.view(value.dtype).reshape(-1, *value.shape)

    def place(self, data: Data, folds: Folds) -> tuple[Data, Folds]:
        return data, folds

    def trace(self, program: HostProgram, model: Any, shared: Any, *own: Any, **static: Any) -> Any:
        return program.suited_to(model).trace(shared, *own, **static)

    def forms(self, traced: Any) -> Any:
        """The shapes of one tile's results."""
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), traced.out_info)

    def pack(self, each: Sequence[Any]) -> Any:
        """The arrays of up to `width` tiles, as one call takes them."""
        return each[0]

    def unpack(self, results: Any) -> list[Any]:
        """Each tile's results, on every host."""
        return [jax.tree.map(np.asarray, results)]

    def run(self, program: HostProgram, shared: Any, *own: Any, **static: Any) -> Any:
        """One call of any program, with its results on the host."""
        own = jax.tree.map(np.asarray, own)
        compiled = self.trace(program, None, shared, *own, **static).lower().compile()
        return self.unpack(compiled(shared, *self.pack([own])))[0]

    def _sharding(self, axis: str, divided: bool) -> NamedSharding:
        mesh = Mesh(np.array(self.devices), (axis,), axis_types=(AxisType.Auto,))
        return NamedSharding(mesh, PartitionSpec(axis) if divided else PartitionSpec())

    def _assemble(self, shape: Any, sharding: NamedSharding, piece: Callable[[int], Any]) -> jax.Array:
        """An array from each device's piece. A host makes only those of its own devices."""
        own = sharding.addressable_devices
        pieces = [jax.device_put(piece(i), device) for i, device in enumerate(self.devices) if device in own]
        return jax.make_array_from_single_device_arrays(tuple(shape), sharding, pieces)

    def _copies(self, tree: Any, axis: str) -> Any:
        sharding = self._sharding(axis, False)
        return jax.tree.map(lambda leaf: self._assemble(np.shape(leaf), sharding, lambda _: leaf), tree)


class ByLanes(Placement):
    """Every device has all of X, and runs a tile of its own. No device waits for another inside a call."""

    @property
    def width(self) -> int:
        return len(self.devices)

    def place(self, data: Data, folds: Folds) -> tuple[Data, Folds]:
        return self._copies((data, folds), _TILES)

    def trace(self, program: HostProgram, model: Any, shared: Any, *own: Any, **static: Any) -> Any:
        sharding = self._sharding(_TILES, True)
        stacked = jax.tree.map(lambda leaf: _form((self.width, *leaf.shape), leaf, sharding), own)
        return _on_each.suited_to(model).trace(shared, *stacked, call=_call(program, sharding, static))

    def forms(self, traced: Any) -> Any:
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), traced.out_info)

    def pack(self, each: Sequence[Any]) -> Any:
        def stack(*leaves: Any) -> jax.Array:
            shape, sharding = (self.width, *leaves[0].shape), self._sharding(_TILES, True)
            return self._assemble(shape, sharding, lambda i: np.asarray(leaves[i % len(leaves)])[None])

        return jax.tree.map(stack, *each)

    def unpack(self, results: Any) -> list[Any]:
        if self.has_other_hosts:
            results = _from_all_hosts(jax.block_until_ready(results), tiled=True)
        results = jax.tree.map(np.asarray, results)
        return [jax.tree.map(lambda leaf, i=i: leaf[i], results) for i in range(self.width)]


class ByRows(Placement):
    """Every device has a part of the rows, and XLA turns sums over them into sums across devices."""

    @property
    def parts(self) -> int:
        return len(self.devices)

    def place(self, data: Data, folds: Folds) -> tuple[Data, Folds]:
        """Rows of weight 0 fill up the last parts."""
        size = -(-len(data.y) // self.parts)

        def divide(array: Any) -> jax.Array:
            array = np.asarray(array)

            def piece(index: int) -> np.ndarray:
                rows = array[index * size : (index + 1) * size]
                return np.concatenate([rows, np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)])

            return self._assemble((size * self.parts, *array.shape[1:]), self._sharding(ROWS, True), piece)

        X = data.X
        X = Affine(divide(X.base), *self.pack([(X.scale, X.shift)])) if isinstance(X, Affine) else divide(X)
        ids = np.pad(folds.ids, ((0, 0), (0, len(X) - len(data.y))), constant_values=UNUSED)
        rest = jax.tree.map(divide, data.replace(X=None))
        return rest.replace(X=X), self.pack([dataclasses.replace(folds, ids=ids, time=None)])

    def trace(self, program: HostProgram, model: Any, shared: Any, *own: Any, **static: Any) -> Any:
        sharding = self._sharding(ROWS, False)
        own = jax.tree.map(lambda leaf: _form(np.shape(leaf), leaf, sharding), own)
        return _on_all.trace(shared, *own, call=_call(program, sharding, static))

    def pack(self, each: Sequence[Any]) -> Any:
        return self._copies(each[0], ROWS)


def _from_all_hosts(tree: Any, tiled: bool) -> Any:
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(tree, tiled=tiled)


def _form(shape: Any, like: Any, sharding: NamedSharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(like.dtype), sharding=sharding)


def _call(program: HostProgram, sharding: NamedSharding, static: dict[str, Any]) -> Any:
    return program.function, tuple(static.items()), sharding


@host_program("call")
def _on_each(shared: Any, *own: Any, call: Any) -> Any:
    function, static, sharding = call

    def one(shared: Any, own: Any) -> Any:
        results = function(shared, *jax.tree.map(lambda leaf: leaf[0], own), **dict(static))
        return jax.tree.map(lambda leaf: leaf[None], results)

    # Unchecked, each device's loops stop by themselves.
    spread = functools.partial(jax.shard_map, mesh=sharding.mesh, out_specs=sharding.spec, check_vma=False)
    return spread(one, in_specs=(PartitionSpec(), sharding.spec))(shared, own)


@host_program("call")
def _on_all(shared: Any, *own: Any, call: Any) -> Any:
    function, static, sharding = call
    return jax.lax.with_sharding_constraint(function(shared, *own, **dict(static)), sharding)
