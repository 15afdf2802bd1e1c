"""Weighted sums over the rows of a view, none of which copies it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.sparse import Sparse
from jaxclass.core.views import Affine, multiply

ROWS = "rows"  # The axis of a mesh of devices among which the rows of X are divided.

_BLOCK_ENTRIES = 2**12  # Each lane centres this much of X at a time,
_WHOLE_ENTRIES = 2**15  # unless X is too small to be worth compiling a loop for.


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
    n, size = len(X), min(len(X), size)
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
    share, eps = (weight / weight.sum()).astype(X.dtype), jnp.finfo(X.dtype).eps
    rough = multiply(share, X.base)
    if isinstance(X.base, Sparse):
        square = share @ X.base.map(jnp.square)
        return rough, jnp.where(square - rough**2 > 100 * eps * square, square - rough**2, 0)

    def about_rough(rows: Array, share: Array) -> Array:
        return jnp.stack([multiply(share, rows - rough), multiply(share, (rows - rough) ** 2)])

    size = len(X) if X.base.size <= _WHOLE_ENTRIES else max(_BLOCK_ENTRIES // X.shape[1], 16)
    correction, square = sum_over_blocks(X.base, share, about_rough, size)
    mean, variance = rough + correction, square - correction**2
    return mean, jnp.where(variance > (4 * eps * mean) ** 2, variance, 0)


def total_variance(X: Affine, weight: Float[Array, " n"]) -> Float[Array, ""]:
    """The summed variance of the columns of X, or 1 if none varies."""
    total = jnp.sum((jnp.sqrt(moments(X, weight)[1]) * X.scale) ** 2)
    return jnp.where(total > 0, total, 1)


def squared_lengths(X: Affine) -> Float[Array, " n"]:
    """|x|^2 of each row."""
    if not isinstance(X.base, Sparse):
        return jnp.sum((X.base * X.scale + X.shift) ** 2, 1)
    return X.base.map(jnp.square) @ X.scale**2 + X.base @ (2 * X.scale * X.shift) + jnp.sum(X.shift**2)
