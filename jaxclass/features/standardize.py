"""Centre and scale each feature by the training rows, without copying X."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.data import Data
from jaxclass.core.model import Info, model
from jaxclass.core.views import Affine, as_view

_BLOCK_ENTRIES = 2**16  # Each lane centres this much of X at a time.


class Moments(NamedTuple):
    """The mean is kept in two parts, so that a large one does not swallow the digits of the data."""

    origin: Float[Array, " d"]
    offset: Float[Array, " d"]
    scale: Float[Array, " d"]

    @property
    def mean(self) -> Float[Array, " d"]:
        return self.origin + self.offset


@model
class Standardize:
    def fit(self, data: Data, key: Array) -> tuple[Moments, Info]:
        X = as_view(data.X)
        mean, variance = _mean_and_variance(X.base, (data.weight / data.weight.sum()).astype(X.dtype))
        varies = (variance > (4 * jnp.finfo(X.dtype).eps * mean) ** 2) & (X.scale != 0)
        deviation = jnp.sqrt(jnp.where(varies, variance, 1)) * jnp.abs(X.scale)
        return Moments(X.shift, mean * X.scale, jnp.where(varies, deviation, 1)), Info()

    def apply(self, params: Moments, X: Any) -> Affine:
        return (as_view(X) - params.origin - params.offset) / params.scale


def _mean_and_variance(X: Float[Array, "n d"], share: Float[Array, " n"]) -> tuple[Array, Array]:
    """Two passes, the second in blocks of rows and correcting the rounding error of the first."""
    n, d = X.shape
    rough = jnp.matmul(share, X, precision="highest")
    size = min(n, max(_BLOCK_ENTRIES // d, 16))

    def add_block(index: Array | int, sums: Array) -> Array:
        first = jnp.minimum(index * size, n - size)  # The last block overlaps the one before it.
        weight = jax.lax.dynamic_slice_in_dim(share, first, size) * (first + jnp.arange(size) >= index * size)
        centred = jax.lax.dynamic_slice_in_dim(X, first, size) - rough
        return sums + jnp.matmul(weight, jnp.stack([centred, centred**2]), precision="highest")

    correction, square = jax.lax.fori_loop(0, -(-n // size), add_block, jnp.zeros((2, d), X.dtype))
    return rough + correction, square - correction**2


def standardize() -> Standardize:
    """x -> (x - mean) / scale, with the weighted mean and standard deviation of the training rows.

    A constant feature is only centred. The output is a lazy view, so K folds hold one X between them.

    >>> import jax, jaxclass as jc
    >>> data = jc.data([[1.0], [5.0]], [0, 1])
    >>> params, _ = jc.standardize().fit(data, jax.random.key(0))
    >>> jc.as_array(jc.standardize().apply(params, data.X)).tolist()
    [[-1.0], [1.0]]
    """
    return Standardize()
