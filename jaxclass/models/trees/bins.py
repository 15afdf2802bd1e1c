"""Each value's bin among the training rows of its column.

All folds share the ranks of the values. A fold then counts only the ranks that its own rows have, so the
other rows leave no trace in its bins.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

SLAB = 32  # Of a row's entries, added to a histogram at a time.


class Bins(NamedTuple):
    """Bin 0 holds a column's lowest value alone, and the bin past the last holds NaN.

    Histograms need no bin 0, so wide rows also list their other entries first: the bin in the high bits,
    the column in the low `d.bit_length()`.
    """

    code: Int[Array, "n d"]
    used: Int[Array, ""]  # The most bins of any column.
    any_missing: Bool[Array, ""]
    listed: Int[Array, "n slabs SLAB"] | None = None
    lengths: Int[Array, " n"] | None = None
    order: Int[Array, " n"] | None = None  # Of the rows by length, so that neighbours need as many slabs.


@jax.jit
def ranks(X: Float[Array, "n d"]) -> Int[Array, "d n"]:
    """How many values of its column lie below each one; n for NaN."""

    def column(x: Array) -> Array:
        # XLA sorts integers many times faster than floats. These are in the same order.
        whole = jnp.dtype(f"int{8 * x.dtype.itemsize}")
        size = jax.lax.bitcast_convert_type(jnp.where(x == 0, 0, jnp.abs(x)), whole)
        key = jnp.where(x < 0, -size, size)
        below = jnp.searchsorted(jax.lax.sort(key, is_stable=False), key)
        return jnp.where(jnp.isnan(x), len(x), below)

    return jax.lax.map(column, X.T)


def bins(
    rank: Int[Array, "d n"], scale: Float[Array, " d"], live: Bool[Array, " n"], count: int, listing: bool
) -> Bins:
    """`count` bins over the distinct values, narrowest at the ends; or one a value, if they suffice."""
    d, n = rank.shape

    def column(inputs: tuple[Array, Array]) -> Array:
        rank, scale = inputs
        seen = jnp.zeros(n, jnp.int32).at[jnp.where(live, rank, n)].set(1, mode="drop")
        number = jnp.cumsum(seen, dtype=jnp.int32) - 1
        last = number[-1]
        number = jnp.where(scale < 0, last - number, number) * (scale != 0)
        # Equal bins would hide any class that is rarer than 1 / count and lies in a tail.
        share = jnp.clip(number / jnp.maximum(last, 1), 0, 1)
        merged = jnp.ceil((1 - jnp.sqrt(1 - share) + jnp.sqrt(share)) * ((count - 1) / 2)).clip(max=count - 1)
        code = jnp.where(rank == n, count * (scale != 0), jnp.where(last < count, number, merged)[rank])
        return jnp.where(live, code, 0).astype(np.min_scalar_type(count))

    code = jax.lax.map(column, (rank, scale)).T
    found = Bins(code, jnp.where(code < count, code, 0).max().astype(jnp.int32) + 1, (code == count).any())
    if not listing or d <= SLAB:
        return found

    def row(code: Array) -> tuple[Array, Array]:
        place = jnp.cumsum(code > 0, dtype=jnp.int32)
        width = d + -d % SLAB
        cells = code.astype(jnp.int32) << d.bit_length() | jnp.arange(d, dtype=jnp.int32)
        padding = jnp.arange(width, dtype=jnp.int32) % d  # Additions to one cell would wait for each other.
        listed = padding.at[jnp.where(code > 0, place - 1, width)].set(cells, mode="drop")
        return listed.reshape(-1, SLAB), place[-1]

    listed, lengths = jax.lax.map(row, code)
    return found._replace(listed=listed, lengths=lengths, order=jnp.argsort(lengths).astype(jnp.int32))
