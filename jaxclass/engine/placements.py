"""Several devices: a tile on each, or each tile on all of them, with the rows divided."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxclass.core.checks import require_count
from jaxclass.core.data import Data, Matrix, backend
from jaxclass.core.folds import UNUSED, Folds
from jaxclass.core.model import Model, Traits, all_models
from jaxclass.core.rows import Streamed
from jaxclass.core.views import ROWS, Affine, is_sparse
from jaxclass.engine.cache import HostProgram, Request
from jaxclass.engine.resources import Call, Placement, stored_bytes

_TILES = "tiles"


def on_devices(devices: Any, shard: str, models: Sequence[Model]) -> Placement:
    """From the user's `devices=` and `shard=`."""
    if shard == "lanes":
        return ByLanes(_chosen(devices))
    for model in models:
        if not Traits.of(model).sums_over_rows:  # It would be right, but XLA would gather X on every device.
            innermost = [each for each in all_models(model) if not Traits.of(each).sums_over_rows][-1]
            raise ValueError(
                'shard="rows" is for logistic, linear and svm, after standardize or impute, but the model '
                f'has {type(innermost).__name__}; use shard="lanes", or for a single fit, no devices'
            )
    return ByRows(_chosen(devices))


def _chosen(devices: Any) -> tuple[Any, ...]:
    first = devices[0] if isinstance(devices, list | tuple) and devices else devices
    kind = getattr(first, "platform", None) or backend()
    known = jax.devices(kind)
    local = jax.local_devices(backend=kind)
    if isinstance(devices, numbers.Integral) and not isinstance(devices, bool):
        require_count("devices", devices, 1)
        if int(devices) > len(local):
            raise ValueError(f"devices is {devices}, but JAX finds {len(local)} on this host: {local}")
        return tuple(local[: int(devices)])
    chosen = known if isinstance(devices, str) and devices == "all" else devices
    chosen = [chosen] if isinstance(chosen, type(known[0])) else chosen
    if not isinstance(chosen, list | tuple) or not chosen or any(each not in known for each in chosen):
        raise ValueError(f'devices must be "all", a count, or a list from jax.devices(), but is {devices!r}')
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"devices names one twice: {devices!r}")
    if not set(chosen) <= set(local) and set(chosen) != set(known):
        raise ValueError('devices must be those of all hosts, "all", or of this host alone')
    return tuple(chosen)


class _OnDevices(Placement):
    def on_every_host(self, value: np.ndarray) -> np.ndarray:
        if not self.has_other_hosts:
            return value[None]
        as_bytes = np.asarray(_from_all_hosts(np.frombuffer(value.tobytes(), np.uint8), tiled=False))
        return as_bytes.view(value.dtype).reshape(-1, *value.shape)

    def bytes_to_come(self, X: Matrix) -> int:
        if isinstance(X, Streamed):
            raise ValueError(
                "one host loop reads a memory-mapped X, so it cannot take devices; pass np.array(X)"
            )
        return stored_bytes(X) // self.parts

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


class ByLanes(_OnDevices):
    """Every device has all of X, and runs a tile of its own. No device waits for another inside a call."""

    @property
    def width(self) -> int:
        return len(self.devices)

    def bytes_to_come(self, X: Matrix) -> int:
        copy = super().bytes_to_come(X)
        return copy if self.width > 1 else 0

    def place(self, data: Data, folds: Folds) -> tuple[Data, Folds]:
        return self._copies((data, folds), _TILES)

    def request(self, program: HostProgram, shared: Any, *own: Any, **static: Any) -> Request:
        sharding = self._sharding(_TILES, True)
        stacked = jax.tree.map(lambda leaf: _form((self.width, *leaf.shape), leaf, sharding), own)
        return _on_each.on(shared, *stacked, call=_call(program, sharding, static))

    def of_one_tile(self, forms: Any) -> Any:
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), forms)

    def pack(self, each: Sequence[Any]) -> Any:
        def stack(*leaves: Any) -> jax.Array:
            shape = (self.width, *leaves[0].shape)
            sharding = self._sharding(_TILES, True)
            return self._assemble(shape, sharding, lambda i: np.asarray(leaves[i % len(leaves)])[None])

        return jax.tree.map(stack, *each)

    def unpack(self, results: Any) -> list[Any]:
        results = jax.block_until_ready(results)
        if self.has_other_hosts:
            results = _from_all_hosts(results, tiled=True)
        results = jax.tree.map(np.asarray, results)
        return [jax.tree.map(lambda leaf, i=i: leaf[i], results) for i in range(self.width)]


class ByRows(_OnDevices):
    """Every device has a part of the rows, and XLA turns sums over them into sums across devices."""

    @property
    def parts(self) -> int:
        return len(self.devices)

    @property
    def for_one_fit(self) -> Placement:
        return self

    def prepare(self, program: HostProgram, model: Model, shared: Any, *own: Any, **static: Any) -> Call:
        call = super().prepare(program, model, shared, *jax.tree.map(np.asarray, own), **static)
        return call._replace(run=lambda: jax.tree.map(np.asarray, call.run()))

    def bytes_to_come(self, X: Matrix) -> int:
        if is_sparse(X):
            raise ValueError('shard="rows" needs a dense X; for a sparse one, use shard="lanes"')
        return super().bytes_to_come(X)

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
        classes = data.class_weights
        if classes is not None:
            classes = dataclasses.replace(
                classes, label=divide(classes.label), factors=self.pack([classes.factors])
            )
        by_row = jax.tree.map(divide, data.replace(X=None, class_weights=None))
        ids = np.pad(folds.ids, ((0, 0), (0, len(X) - len(data.y))), constant_values=UNUSED)
        folds = self.pack([dataclasses.replace(folds, ids=ids, time=None)])
        return by_row.replace(X=X, class_weights=classes), folds

    def request(self, program: HostProgram, shared: Any, *own: Any, **static: Any) -> Request:
        sharding = self._sharding(ROWS, False)
        own = jax.tree.map(lambda leaf: _form(np.shape(leaf), leaf, sharding), own)
        return _on_all.on(shared, *own, call=_call(program, sharding, static))

    def pack(self, each: Sequence[Any]) -> Any:
        return self._copies(each[0], ROWS)


def _from_all_hosts(tree: Any, tiled: bool) -> Any:
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(tree, tiled=tiled)


def _form(shape: Any, like: Any, sharding: NamedSharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(like.dtype), sharding=sharding)


def _call(program: HostProgram, sharding: NamedSharding, static: dict[str, Any]) -> Any:
    return program.function, tuple(static.items()), sharding


@HostProgram
def _on_each(shared: Any, *own: Any, call: Any) -> Any:
    function, static, sharding = call

    def one(shared: Any, own: Any) -> Any:
        results = function(shared, *jax.tree.map(lambda leaf: leaf[0], own), **dict(static))
        return jax.tree.map(lambda leaf: leaf[None], results)

    # Unchecked, each device's loops stop by themselves.
    spread = functools.partial(jax.shard_map, mesh=sharding.mesh, out_specs=sharding.spec, check_vma=False)
    return spread(one, in_specs=(PartitionSpec(), sharding.spec))(shared, own)


@HostProgram
def _on_all(shared: Any, *own: Any, call: Any) -> Any:
    function, static, sharding = call
    return jax.lax.with_sharding_constraint(function(shared, *own, **dict(static)), sharding)
