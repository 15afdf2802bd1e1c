"""A sparse matrix whose products stay fast under `vmap` and `grad`.

Each row is cut into chunks of equal width, so a product is a few gathers and one sum over chunks. The
transpose is stored too. `vmap` widens the dense factor, and `grad` multiplies by the transpose.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Int

Entrywise = tuple[Callable[[Any], Array], ...]
_ROW_BYTES = 128  # Of the dense factor at a time. On a CPU wider rows leave the cache, and scatter slowly.
_ROW_BYTES_ELSEWHERE = 2048  # An accelerator wants few, wide steps.


class Chunks(NamedTuple):
    """Padding has the value 0. Blocks bound the temporaries of a product."""

    column: Int[Array, "blocks size width"]
    value: Float[Array, "blocks size width"]
    row: Int[Array, "blocks size"]
    first: Int[Array, " rows+1"]  # Each row's first chunk.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Sparse:
    """`row_scale[:, None] * entrywise(stored)[selected]`, with the stored columns placed at `used`."""

    by_row: Chunks
    by_column: Chunks
    width: int = dataclasses.field(metadata={"static": True})
    used: Int[Array, " stored"] | None = None
    place: Int[Array, " d"] | None = None  # The inverse of `used`, past the end for an empty column.
    selected: Int[Array, " n"] | None = None
    row_scale: Float[Array, " n"] | None = None
    entrywise: Entrywise = dataclasses.field(default=(), metadata={"static": True})

    __array_ufunc__ = None
    ndim = 2

    def __len__(self) -> int:
        return len(self.by_row.first) - 1 if self.selected is None else len(self.selected)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype:
        return self.by_row.value.dtype

    def __getitem__(self, rows: Any) -> "Sparse":
        numbers = jnp.arange(len(self)) if self.selected is None else self.selected
        scale = None if self.row_scale is None else jnp.asarray(self.row_scale)[rows]
        return dataclasses.replace(self, selected=jnp.asarray(numbers)[rows], row_scale=scale)

    def map(self, function: Callable[[Array], Array]) -> "Sparse":
        """Apply a function that keeps 0 to each entry. A row scale must pass through it, as in a square."""
        scale = None if self.row_scale is None else function(self.row_scale)
        return dataclasses.replace(self, row_scale=scale, entrywise=(*self.entrywise, function))

    def narrowed(self) -> "Sparse":
        """Without the columns that have no entries."""
        if self.used is None:
            return self
        return dataclasses.replace(self, used=None, place=None, width=len(self.used))

    def widen(self, rows: Float[Array, "stored k"]) -> Float[Array, "d k"]:
        """Values for the columns of `narrowed`, with zeros for the others."""
        return rows if self.place is None else jnp.take(rows, self.place, 0, fill_value=0)

    def __matmul__(self, right: Any) -> Array:
        columns = jnp.asarray(right, self.dtype).reshape(self.width, -1)
        columns = columns if self.used is None else columns[self.used]
        product = _multiply(self.by_row, self.by_column, columns, self.entrywise)
        product = product if self.selected is None else product[self.selected]
        product = product if self.row_scale is None else product * self.row_scale[:, None]
        return product.reshape(len(self), *jnp.shape(right)[1:])

    def __rmatmul__(self, left: Any) -> Array:
        columns = jnp.asarray(left, self.dtype).reshape(-1, len(self)).T
        columns = columns if self.row_scale is None else columns * self.row_scale[:, None]
        if self.selected is not None:
            columns = jax.ops.segment_sum(columns, self.selected, len(self.by_row.first) - 1)
        product = _multiply(self.by_column, self.by_row, columns, self.entrywise)
        return self.widen(product).T.reshape(*jnp.shape(left)[:-1], self.width)

    def dense(self) -> Float[Array, "n d"]:
        chunks = self.by_row
        place = jnp.arange(len(self))
        rows = place if self.selected is None else self.selected
        first = chunks.first[rows]
        after = chunks.first[rows + 1]
        index, value = (jax.lax.collapse(part, 0, 2) for part in (chunks.column, chunks.value))

        def add_chunks(state: tuple[Array, Array]) -> tuple[Array, Array]:
            at, filled = state
            entries = jnp.where((at < after)[:, None], _apply(self.entrywise, value[at]), 0)
            columns = index[at] if self.used is None else self.used[index[at]]
            return at + 1, filled.at[place[:, None], columns].add(entries)

        empty = first, jnp.zeros(self.shape, self.dtype)
        filled = jax.lax.while_loop(lambda state: jnp.any(state[0] < after), add_chunks, empty)[1]
        return filled if self.row_scale is None else filled * self.row_scale[:, None]


def _apply(functions: Entrywise, value: Array) -> Array:
    return functools.reduce(lambda value, function: function(value), functions, value)


def _multiply(chunks: Chunks, transpose: Chunks, right: Array, entrywise: Entrywise) -> Array:
    return _product.bind(right, *jax.lax.stop_gradient((*chunks, *transpose)), entrywise=entrywise)


@functools.partial(jax.jit, static_argnames=("entrywise", "row_bytes"))
def _run(right: Array, *parts: Array, entrywise: Entrywise, row_bytes: int = _ROW_BYTES) -> Array:
    chunks = Chunks(*parts[:4])
    d, k = right.shape
    groups = -(-k * right.dtype.itemsize // row_bytes)
    if groups <= 1:
        return _narrow_product(chunks, entrywise, right)
    grouped = jnp.pad(right, ((0, 0), (0, -k % groups))).reshape(d, groups, -1).swapaxes(0, 1)
    products = jax.lax.map(functools.partial(_narrow_product, chunks, entrywise), grouped)
    return jax.lax.collapse(products.swapaxes(0, 1), 1)[:, :k]


def _narrow_product(chunks: Chunks, entrywise: Entrywise, right: Array) -> Array:
    def add_block(block: Array | int, total: Array) -> Array:
        index, value, row = (part[block] for part in chunks[:3])
        value = _apply(entrywise, value)
        along = jax.lax.GatherDimensionNumbers((1,), (0,), (0,))
        terms = [
            value[:, j : j + 1]
            * jax.lax.gather(right, index[:, j : j + 1], along, (1, right.shape[1]), mode="promise_in_bounds")
            for j in range(index.shape[1])
        ]
        return total.at[row].add(sum(terms), indices_are_sorted=True, mode="promise_in_bounds")

    blocks = -(-chunks.first[-1] // chunks.row.shape[1])
    shape = len(chunks.first) - 1, right.shape[1]
    if len(chunks.row) > 1:
        return jax.lax.fori_loop(0, blocks, add_block, jnp.zeros(shape, right.dtype))
    # The branch keeps XLA from fusing a transpose of `right` into every gather, which is four times slower.
    zeros = functools.partial(jnp.zeros, shape, right.dtype)
    return jax.lax.cond(blocks > 0, lambda: add_block(0, zeros()), zeros)


def _result_type(right: Any, *parts: Any, entrywise: Entrywise) -> Any:
    return right.update(shape=(parts[3].shape[0] - 1, right.shape[1]))


def _batch(args: Sequence[Array], axes: Sequence[int | None], *, entrywise: Entrywise) -> tuple[Array, int]:
    if axes[0] is not None and all(axis is None for axis in axes[1:]):
        right = jnp.moveaxis(args[0], axes[0], 1)
        product = _product.bind(jax.lax.collapse(right, 1), *args[1:], entrywise=entrywise)
        return product.reshape(len(product), *right.shape[1:]), 1
    mapped = {i: jnp.moveaxis(args[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}

    def one(slices: dict[int, Array]) -> Array:
        return _product.bind(*(slices.get(i, arg) for i, arg in enumerate(args)), entrywise=entrywise)

    return jax.lax.map(one, mapped), 0


def _forward(primals: Sequence[Array], tangents: Sequence[Any], *, entrywise: Entrywise) -> tuple[Array, ...]:
    factors = primals[0], ad.instantiate_zeros(tangents[0])
    return tuple(_product.bind(factor, *primals[1:], entrywise=entrywise) for factor in factors)


def _backward(cotangent: Any, right: Any, *parts: Array, entrywise: Entrywise) -> list[Any]:
    product = _product.bind(ad.instantiate_zeros(cotangent), *parts[4:], *parts[:4], entrywise=entrywise)
    return [product, *[None] * len(parts)]


_product = Primitive("sparse_product")
_product.def_impl(_run)
_product.def_abstract_eval(_result_type)
batching.primitive_batchers[_product] = _batch
ad.primitive_jvps[_product] = _forward
ad.primitive_transposes[_product] = _backward
mlir.register_lowering(_product, mlir.lower_fun(_run, multiple_results=False), platform="cpu")
mlir.register_lowering(
    _product, mlir.lower_fun(functools.partial(_run, row_bytes=_ROW_BYTES_ELSEWHERE), multiple_results=False)
)
