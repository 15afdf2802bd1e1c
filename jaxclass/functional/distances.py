"""Squared distances between rows, by one matrix product where that keeps their digits."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclass.core.views import Affine, as_array, is_sparse, multiply, squared_lengths

_MOST_ERROR = 3e-5  # Of an RBF kernel's exponent, and so of its value.
_COLUMNS = 8  # Differences that are summed in one pass.
_NARROW = 64  # Features up to which a sparse matrix is made dense.


def inner_products(A: Array | Affine, B: Affine) -> Float[Array, "n m"]:
    """a.b, without building B."""
    A = as_array(A)
    if is_sparse(B):
        return multiply(B, A.T).T
    return multiply(A * B.scale, B.base.T) + multiply(A, B.shift)[:, None]


def cancels(lengths: Float[Array, " n"], gamma: Array) -> Bool[Array, ""]:
    """Whether |a|^2 + |b|^2 - 2 a.b, for a row b near one of these squared `lengths`, is too inexact."""
    return jnp.any(gamma * lengths * jnp.finfo(lengths.dtype).eps > _MOST_ERROR)


def takes_differences(B: Affine) -> bool:
    """Whether `squared_distances` can mend a cancellation. Differences would fill a wide sparse matrix in."""
    return not is_sparse(B) or B.shape[1] <= _NARROW


def _expanded(A: Affine, B: Affine) -> Float[Array, "n m"]:
    return squared_lengths(A)[:, None] + squared_lengths(B) - 2 * inner_products(A, B)


@jax.custom_jvp
def squared_distances(A: Affine, B: Affine, gamma: Array) -> Float[Array, "n m"]:
    """|a - b|^2, accurate to a small share of 1 / gamma."""
    distances = jnp.maximum(_expanded(A, B), 0)
    if not takes_differences(B):
        return distances
    needed = cancels(squared_lengths(A), gamma)
    sides = [Affine(as_array(side.base), side.scale, side.shift) for side in (A, B)]
    d = A.shape[1]

    def add_columns(state: tuple[Array, Array]) -> tuple[Array, Array]:
        first, total = state
        total = jnp.where(first == 0, 0, total)
        for offset in range(min(_COLUMNS, d)):
            column = jnp.minimum(first + offset, d - 1)
            a, b = (side.base[:, column] * side.scale[column] + side.shift[column] for side in sides)
            total += jnp.where(first + offset < d, (a[:, None] - b) ** 2, 0)
        return first + _COLUMNS, total

    # Under `vmap` a branch would run both its sides. A loop that no lane needs costs nothing.
    start = jnp.int32(0), distances
    _, distances = jax.lax.while_loop(lambda state: needed & (state[0] < d), add_columns, start)
    return distances


@squared_distances.defjvp
def _derivative(
    primals: tuple[Affine, Affine, Array], tangents: tuple[Affine, Affine, Array]
) -> tuple[Array, Array]:
    return squared_distances(*primals), jax.jvp(_expanded, primals[:2], tangents[:2])[1]
