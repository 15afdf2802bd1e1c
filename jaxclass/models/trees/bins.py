"""A fold's training rows as whole numbers, the codes, in the order of their values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.views import Affine, as_array
from jaxclass.models.trees.nodes import collapsed

_BORDER_ROUNDING = 1e-4  # Of a bin. A value that close above a border stays below it.
_MOST_ENTRIES = 2**24  # Of X, sorted at a time.


class Table(NamedTuple):
    """A category is one column, whose code is the number of its indicator. The last code is NaN's."""

    feature: Int[Array, " columns"]  # Of X; for a category, its first indicator.
    is_set: Bool[Array, " columns"]
    code: Int[Array, "columns n"]
    lowest: Float[Array, "columns codes"]  # Of the values that have the code.
    highest: Float[Array, "columns codes"]
    live: Bool[Array, " n"]

    def values(self, column: Int[Array, "n terms"]) -> Float[Array, "n terms"]:
        """Of each row in its own columns, as far as the codes tell."""
        return self.lowest[column, self.code[column, jnp.arange(len(column))[:, None]]]


@jax.enable_x64(True)
def binned(X: Affine, weight: Float[Array, " n"], bins: int | None, category: np.ndarray) -> Table:
    """Without its shift. With no `bins`, each distinct value has a code."""
    live = weight > 0
    codes = max(min(bins or len(X), len(X)), category.max() + 1) + 1
    features = np.flatnonzero(category <= 1).astype(np.int32)
    values = jnp.where(X.scale == 0, 0, as_array(X.base) * X.scale)
    values = collapsed(values, jnp.asarray(category) if category.any() else None)[:, features]

    def one_column(inputs: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        x, is_set = inputs
        x = jnp.where(live, x, jnp.nan)
        code = jnp.where(is_set, x.astype(jnp.int32), _codes(x, weight.astype(jnp.float64), bins))
        code = jnp.where(jnp.isnan(x), codes - 1, code).astype(jnp.int32)
        lowest = jnp.full(codes, jnp.inf, x.dtype).at[code].min(x).at[-1].set(jnp.nan)
        return code, lowest, jnp.full(codes, -jnp.inf, x.dtype).at[code].max(x)

    is_set = jnp.asarray(category[features] > 0)
    together = min(max(_MOST_ENTRIES // len(X), 1), len(features))
    code, lowest, highest = jax.lax.map(one_column, (values.T, is_set), batch_size=together)
    return Table(jnp.asarray(features, jnp.int32), is_set, code, lowest, highest, live)


def distinct_values(x: Array, fill: float) -> tuple[Array, Int[Array, " n"]]:
    """In order, and filled up to one more than there are rows; and each row's place among them.

    It is `jnp.unique`, which cannot be lowered outside the context that enabled its 64 bits.
    """
    ordered, rows = jax.lax.sort_key_val(x, jnp.arange(len(x), dtype=jnp.int32), is_stable=False)
    place = jnp.cumsum(jnp.append(False, ordered[1:] != ordered[:-1]), dtype=jnp.int32)
    distinct = jnp.full(len(x) + 1, fill, x.dtype).at[place].set(ordered)
    place_of_row = jnp.zeros_like(rows).at[rows].set(place)
    return distinct, place_of_row


def _codes(x: Float[Array, " n"], weight: Float[Array, " n"], bins: int | None) -> Int[Array, " n"]:
    distinct, rank = distinct_values(x, jnp.nan)
    if bins is None or bins >= len(x):
        return rank
    last = jnp.sum(~jnp.isnan(distinct)) - 1
    weights = jnp.zeros(len(distinct), weight.dtype).at[rank].add(weight)
    below = jnp.cumsum(weights) - (weights + weights[0]) / 2
    # By weight, a frequent value gets a bin to itself. By rank, it does not use up those of the others.
    share = jnp.clip((jnp.arange(len(distinct), dtype=weight.dtype) / last + below / below[last]) / 2, 0, 1)
    # Equal bins would hide any class that is rarer than 1 / bins and lies in a tail.
    place = (1 - jnp.sqrt(1 - share) + jnp.sqrt(share)) * (bins - 1) / 2
    return jnp.where(last < bins, rank, jnp.ceil(place - _BORDER_ROUNDING).astype(rank.dtype)[rank])
