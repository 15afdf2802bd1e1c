"""A shifted and scaled X that is never built, and sums over its rows, so that all folds share one array."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.data import Matrix, rows_at_a_time
from jaxclass.core.joined import Compressed, Joined

ROWS = "rows"  # The axis of a mesh of devices among which the rows of X are divided.
_BLOCK_ENTRIES = 2**12  # Each lane centres this much of X at a time,
_WHOLE_ENTRIES = 2**15  # unless X is too small to be worth compiling a loop for.
_MATMUL = inspect.unwrap(jax.Array.__matmul__).__code__


def multiply(left: Any, right: Any) -> Array:
    """`left @ right` in full precision, which accelerators do not give by default. Either may be lazy."""
    with jax.default_matmul_precision("highest"):
        return (
            right.__rmatmul__(left) if isinstance(right, Compressed | Affine) else left @ jnp.asarray(right)
        )


def _on_the_array(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(as_array(self), name)(*map(as_array, others))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Affine:
    """The matrix `base * scale + shift`.

    Products from either side, row selection, and arithmetic with a number or a row vector stay lazy.
    Anything else builds the array.
    """

    base: Any  # An array, Sparse or Joined.
    scale: Float[Array, " d"]
    shift: Float[Array, " d"]

    __array_ufunc__ = None  # Makes `numpy_array @ view` call `__rmatmul__`.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    @property
    def ndim(self) -> int:
        return self.base.ndim

    @property
    def dtype(self) -> np.dtype:
        return self.base.dtype

    def __len__(self) -> int:
        return len(self.base)

    def __matmul__(self, right: Any) -> Array:
        right = as_array(right)
        scaled = right * (self.scale if right.ndim == 1 else self.scale[:, None])
        constant = jnp.matmul(self.shift[None], right, precision="highest")
        return multiply(self.base, scaled) + constant

    def __rmatmul__(self, left: Any) -> Array:
        left = as_array(left)
        product = multiply(left, self.base)
        return product * self.scale + jnp.sum(left, -1, keepdims=True) * self.shift

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) or getattr(index, "ndim", None) == 1:
            return Affine(self.base[index], self.scale, self.shift)
        return as_array(self)[index]

    def _same_for_all_rows(self, other: Any) -> bool:
        return not isinstance(other, Affine) and jnp.shape(other) in ((), self.shape[1:])

    def __add__(self, other: Any) -> Any:
        if self._same_for_all_rows(other):
            return Affine(self.base, self.scale, self.shift + other)
        return as_array(self) + as_array(other)

    def __mul__(self, other: Any) -> Any:
        if self._same_for_all_rows(other):
            return Affine(self.base, self.scale * other, self.shift * other)
        return as_array(self) * as_array(other)

    def __neg__(self) -> "Affine":
        return self * -1

    def __sub__(self, other: Any) -> Any:
        if self._same_for_all_rows(other):
            return Affine(self.base, self.scale, self.shift - other)
        return as_array(self) - as_array(other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other)

    __radd__ = __add__
    __rmul__ = __mul__
    __rtruediv__ = _on_the_array("__rtruediv__")
    __pow__ = _on_the_array("__pow__")
    __abs__ = _on_the_array("__abs__")
    __lt__ = _on_the_array("__lt__")
    __le__ = _on_the_array("__le__")
    __gt__ = _on_the_array("__gt__")
    __ge__ = _on_the_array("__ge__")
    __eq__ = _on_the_array("__eq__")
    __ne__ = _on_the_array("__ne__")
    __hash__ = object.__hash__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        base, scale, shift = (np.asarray(a, dtype) for a in (as_array(self.base), self.scale, self.shift))
        return base * scale + shift

    def __getattr__(self, name: str) -> Any:
        # `jax.numpy` builds whatever has `__jax_array__`. So would `array @ view`, with a dense X for every
        # lane. JAX offers no way to opt out of one operator, so the method is hidden from that caller.
        if name == "__jax_array__" and sys._getframe(1).f_code is not _MATMUL:
            return lambda: as_array(self)
        if name.startswith("_") or not hasattr(jax.Array, name):
            raise AttributeError(f"a view of X has no attribute {name!r}")
        return getattr(as_array(self), name)


def as_array(X: Matrix) -> Array:
    """The values of an array or of a lazy view, as a JAX array."""
    if isinstance(X, Affine):
        return as_array(X.base) * X.scale + X.shift
    return X.dense() if isinstance(X, Compressed) else jnp.asarray(X)


def squares(X: Array | Compressed) -> Array | Compressed:
    """The square of each entry."""
    return X.map(jnp.square) if isinstance(X, Compressed) else X**2


def is_sparse(X: Matrix) -> bool:
    """Whether it is sparse in whole or in part."""
    return isinstance(X, Affine) and isinstance(X.base, Compressed)


def is_joined(X: Matrix) -> bool:
    return isinstance(X, Affine) and isinstance(X.base, Joined)


def is_divided(X: Matrix) -> bool:
    """Whether its rows lie on several devices."""
    leaves = [leaf for leaf in jax.tree.leaves(X) if isinstance(leaf, jax.Array)]
    return any(jax.typeof(leaf).sharding.mesh.shape.get(ROWS, 1) > 1 for leaf in leaves)


def as_view(X: Matrix) -> Affine:
    """X as a lazy matrix of floats, with each row flattened."""
    if isinstance(X, Affine):
        return X
    X = jnp.asarray(X)
    base = X.reshape(len(X), -1).astype(jnp.promote_types(X.dtype, jnp.float32))
    return Affine(base, jnp.ones(base.shape[1], base.dtype), jnp.zeros(base.shape[1], base.dtype))


def parts_of(X: Affine) -> list[Affine]:
    """The numbers of a Joined X, and then each of its texts. Any other X is one part."""
    if not isinstance(X.base, Joined):
        return [X]
    pairs = zip(X.base.parts, X.base.spans, strict=True)
    return [Affine(part, X.scale[span], X.shift[span]) for part, span in pairs]


def side_by_side(matrices: Sequence[Matrix]) -> Affine:
    """The dense columns of all, and then their sparse ones."""
    parts = [part for matrix in matrices for part in parts_of(as_view(matrix))]
    dense = [part for part in parts if not is_sparse(part)]
    texts = [part for part in parts if is_sparse(part)]
    filled = [part.base for part in dense if part.shape[1]] or [jnp.zeros((len(parts[0]), 0), parts[0].dtype)]
    numbers = filled[0] if len(filled) == 1 else jnp.concatenate(filled, axis=1)
    return Affine(
        base=Joined(numbers, tuple(text.base for text in texts)) if texts else numbers,
        scale=jnp.concatenate([part.scale for part in dense + texts]),
        shift=jnp.concatenate([part.shift for part in dense + texts]),
    )


def sum_over_blocks(
    X: Float[Array, "n d"], share: Float[Array, " n"], term: Callable[[Array, Array], Array], size: int
) -> Array:
    """The sum of `term(rows, their shares)` over blocks of `size` rows from each device."""
    parts = jax.typeof(X).sharding.mesh.shape.get(ROWS, 1)
    if parts > 1:  # Slicing across devices would gather all of X on each.
        each = X.reshape(parts, -1, X.shape[1]), share.reshape(parts, -1)
        return jax.vmap(lambda X, share: _sum_over_blocks(X, share, term, size))(*each).sum(0)
    return _sum_over_blocks(X, share, term, size)


def _sum_over_blocks(X: Array, share: Array, term: Callable[[Array, Array], Array], size: int) -> Array:
    n = len(X)
    size = min(n, rows_at_a_time(size, n))
    if size == n:
        return term(X, share)

    def add_block(index: Array | int, total: Array) -> Array:
        first = jnp.minimum(index * size, n - size)  # The last block overlaps the one before it.
        weight = jax.lax.dynamic_slice_in_dim(share, first, size) * (first + jnp.arange(size) >= index * size)
        return total + term(jax.lax.dynamic_slice_in_dim(X, first, size), weight)

    shape = jax.eval_shape(term, X[:size], share[:size])
    return jax.lax.fori_loop(0, -(-n // size), add_block, jnp.zeros(shape.shape, shape.dtype))


def moments(X: Affine, weight: Float[Array, " n"]) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
    """The mean and variance of each column of `X.base`. A variance that is only rounding error is 0."""
    if is_joined(X):
        means, variances = zip(*(moments(part, weight) for part in parts_of(X)), strict=True)
        return jnp.concatenate(means), jnp.concatenate(variances)
    share = (weight / weight.sum()).astype(X.dtype)
    eps = jnp.finfo(X.dtype).eps
    rough = multiply(share, X.base)
    if is_sparse(X):
        square = share @ X.base.map(jnp.square)
        return rough, jnp.where(square - rough**2 > 100 * eps * square, square - rough**2, 0)

    def about_rough(rows: Array, share: Array) -> Array:
        return jnp.stack([multiply(share, rows - rough), multiply(share, (rows - rough) ** 2)])

    size = len(X) if X.base.size <= _WHOLE_ENTRIES else max(_BLOCK_ENTRIES // X.shape[1], 16)
    correction, square = sum_over_blocks(X.base, share, about_rough, size)
    mean = rough + correction
    variance = square - correction**2
    return mean, jnp.where(variance > (4 * eps * mean) ** 2, variance, 0)


def total_variance(X: Affine, weight: Float[Array, " n"]) -> Float[Array, ""]:
    """The summed variance of the columns of X, or 1 if none varies."""
    total = jnp.sum((jnp.sqrt(moments(X, weight)[1]) * X.scale) ** 2)
    return jnp.where(total > 0, total, 1)


def squared_lengths(X: Affine) -> Float[Array, " n"]:
    """|x|^2 of each row."""
    if not is_sparse(X):
        return jnp.sum((X.base * X.scale + X.shift) ** 2, 1)
    return X.base.map(jnp.square) @ X.scale**2 + X.base @ (2 * X.scale * X.shift) + jnp.sum(X.shift**2)
