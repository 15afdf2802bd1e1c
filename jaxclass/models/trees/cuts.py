"""The best cut through each node of a level, along one column that may differ from node to node."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.models.trees.bins import distinct_values
from jaxclass.models.trees.targets import CURVATURE, GRADIENT, NEWTON, Sums, Target, beats, first_best

_COST_OF_SORTING = 4  # A row, against that of an empty cell.


class Level(NamedTuple):
    """The nodes to split. A row that is in none of them, or not in the sample, has a `node` past the last."""

    target: Target
    node: Int[Array, " n"]
    total: Sums
    noise: Float[Array, " nodes"]

    @property
    def width(self) -> int:
        return len(self.total)


class Cells(NamedTuple):
    """The sums for pairs of a node and a code, in order. Some are empty."""

    node: Int[Array, " cells"]
    code: Int[Array, " cells"]
    sums: Sums

    @property
    def filled(self) -> Bool[Array, " cells"]:
        return jnp.any(self.sums != 0, -1)


class Cuts(NamedTuple):
    """A node's cells up to `low` go left, and those from `high` go right. It has none between them."""

    gain: Float[Array, " nodes"]  # -inf where there is no cut.
    low: Int[Array, " nodes"]
    high: Int[Array, " nodes"]
    missing_right: Bool[Array, " nodes"]  # If the node has no missing value: whether that side is heavier.
    saw_missing: Bool[Array, " nodes"]
    left: Sums


def tally(level: Level, code: Int[Array, " n"], codes: int) -> Cells:
    """As a histogram if its cells are few, and otherwise by sorting the rows."""
    cell = level.node.astype(jnp.int64) * codes + code
    count = level.width * codes
    if count <= _COST_OF_SORTING * len(code):
        cells = jnp.arange(count, dtype=jnp.int64)
        place = cell
    else:
        cells, place = distinct_values(cell, count)
    sums = level.target.sums(jnp.where(cell < count, place, len(cells)), len(cells))
    return Cells(cells // codes, cells % codes, sums)


def in_order_of_means(level: Level, cells: Cells, is_set: Bool[Array, " nodes"]) -> Cells:
    """Sorted by their mean target, categories are cut as numbers are (Fisher 1958).

    That is Newton's step, or the share of the class that differs most between the categories.
    """
    target = level.target
    shares = cells.sums * target.unit
    if target.criterion == NEWTON:
        mean = shares[:, GRADIENT] / (shares[:, CURVATURE] + target.l2)
    else:
        size = target.size(cells.sums)[:, None]
        whole = target.size(level.total)[cells.node, None]
        squares = size / whole * (shares / size - level.total[cells.node] * target.unit / whole) ** 2
        spread = jax.ops.segment_sum(jnp.where(size > 0, squares, 0), cells.node, level.width)
        chosen = first_best(jnp.where(level.total > 0, spread, -jnp.inf), level.noise)
        mean = jnp.take_along_axis(shares / size, chosen[cells.node, None], 1)[:, 0]
    mean = jnp.where(is_set[cells.node] & cells.filled, mean, 0).astype(jnp.float32)  # So equal means tie.
    order = jnp.lexsort((mean, cells.node))
    return Cells(*(part[order] for part in cells))


def best_cuts(level: Level, cells: Cells, missing_code: int) -> Cuts:
    """Try a cut after each cell: with any missing values on the left, and then with them on the right.

    Of tied cuts, the last is taken.
    """
    node = cells.node
    count = len(node)
    is_missing = cells.code == missing_code
    missing = jax.ops.segment_sum(cells.sums * is_missing[:, None], node, level.width)
    saw_missing = jnp.any(missing != 0, -1)
    present = level.total - missing
    before_node = jnp.cumsum(present, 0) - present
    below = jnp.cumsum(cells.sums * ~is_missing[:, None], 0) - before_node[node]

    places = jnp.where(cells.filled, jnp.arange(count), count)
    following = jnp.append(jax.lax.cummin(places, reverse=True)[1:], count)
    ends_side = cells.filled & (following < count) & (node[following] == node)
    possible = jnp.stack([ends_side & ~is_missing[following], ends_side & saw_missing[node]])
    left = jnp.stack([below + missing[node], below])
    gains = jnp.where(possible, level.target.gain(left, level.total[node], level.noise[node]), -jnp.inf)

    highest = jax.ops.segment_max(gains.max(0), node, level.width)
    is_best = ~beats(highest[node], gains, level.noise[node])
    numbers = jnp.where(is_best, jnp.arange(2 * count).reshape(2, -1), -1)
    missing_right, low = jnp.divmod(jax.ops.segment_max(numbers.max(0), node, level.width), count)
    left = left[missing_right, low]
    missing_right = jnp.where(
        saw_missing, missing_right > 0, level.target.is_lighter(left, level.total - left)
    )
    return Cuts(highest, low, following[low], missing_right, saw_missing, left)
