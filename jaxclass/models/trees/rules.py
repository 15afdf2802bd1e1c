"""Each node's best rule on one column."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxclass.models.trees.bins import Table
from jaxclass.models.trees.cuts import Cells, Cuts, Level, best_cuts, in_order_of_means, tally
from jaxclass.models.trees.nodes import goes_right, project
from jaxclass.models.trees.targets import first_true

_PASSES = 4  # Over the columns. Each waits for the host on an accelerator, and those not needed are left out.


class Rules(NamedTuple):
    """The fields are those of `Nodes`, but `column` is the table's."""

    cuts: Cuts
    column: Int[Array, "nodes terms"]
    coefficient: Float[Array, "nodes terms"]
    credit: Float[Array, "nodes terms"]  # Each term's share of the gain.
    threshold: Float[Array, " nodes"]
    nudge: Float[Array, " nodes"]
    listed: UInt32[Array, "nodes words"]


class Search(NamedTuple):
    table: Table
    level: Level
    words: int  # Of a set of categories; 0 if there are none.

    def cuts(self, column: Int[Array, " nodes"]) -> tuple[Cells, Cuts]:
        codes = self.table.lowest.shape[1]
        code = self.table.code[column[self.level.node], jnp.arange(len(self.level.node))]
        cells = tally(self.level, code, codes)
        if self.words:
            cells = in_order_of_means(self.level, cells, self.table.is_set[column])
        return cells, best_cuts(self.level, cells, codes - 1)

    def gains(
        self, order: Int[Array, "nodes columns"], tried: Array, together: int
    ) -> Float[Array, "nodes columns"]:
        """Of each node's first `tried` columns; or if none of those has a cut, of the first that has."""
        columns = order.shape[1]
        size = math.ceil(columns / _PASSES)
        has_rows = jnp.any(self.level.total != 0, -1)

        def goes_on(state: tuple[Array, Array]) -> Array:
            done, gains = state
            return (done < columns) & ((done < tried) | jnp.any(has_rows & (gains.max(1) == -jnp.inf)))

        def one_pass(state: tuple[Array, Array]) -> tuple[Array, Array]:
            done, gains = state
            places = jnp.minimum(done + jnp.arange(size), columns - 1)
            found = jax.lax.map(
                lambda own: self.cuts(own)[1].gain, order.T[places], batch_size=min(together, size)
            )
            return done + size, gains.at[:, places].set(found.T)

        start = jnp.int32(0), jnp.full(order.shape, -jnp.inf, jnp.float64)
        _, gains = jax.lax.while_loop(goes_on, one_pass, start)
        counted = jnp.maximum(tried, first_true(gains > -jnp.inf) + 1)
        return jnp.where(jnp.arange(columns) < counted[:, None], gains, -jnp.inf)

    def rules(self, column: Int[Array, " nodes"], terms: int) -> Rules:
        table = self.table
        cells, cuts = self.cuts(column)
        low = table.highest[column, cells.code[cuts.low]]
        high = table.lowest[column, cells.code[cuts.high]]
        is_set = table.is_set[column]
        threshold, nudge = jnp.where(is_set, 0, jnp.stack(between(low, high)))

        is_right = jnp.arange(len(cells.node)) > cuts.low[cells.node]
        is_listed = is_set[cells.node] & cells.filled & (is_right != cuts.missing_right[cells.node])
        bit = is_listed.astype(jnp.uint32) << (cells.code % 32).astype(jnp.uint32)
        listed = jnp.zeros((len(column), max(self.words, 1)), jnp.uint32)
        listed = listed.at[cells.node, cells.code // 32].add(bit, mode="drop")

        is_first = jnp.broadcast_to(jnp.arange(terms) == 0, (len(column), terms))
        one = is_first.astype(threshold.dtype)
        return Rules(cuts, column[:, None] * is_first, one, one, threshold, nudge, listed)


def between(low: Array, high: Array) -> tuple[Array, Array]:
    """The threshold halfway between two sides' nearest values, and its nudge. NaN is beyond infinity."""
    # A new value at the very middle goes left, however its units were rounded.
    rounding = 4 * jnp.finfo(low.dtype).eps * jnp.maximum(jnp.abs(low), jnp.abs(high))
    middle = low / 2 + high / 2 + jnp.minimum(rounding, (high - low) / 8)
    threshold = jnp.where(middle < high, middle, low)
    nudge = ((threshold - low) - (high - threshold)) / 2
    return jnp.where(jnp.isnan(high), jnp.inf, threshold), jnp.where(jnp.isnan(high), 0, nudge)


def rows_go_right(table: Table, rules: Rules, node: Int[Array, " n"]) -> Bool[Array, " n"]:
    value = project(rules.coefficient[node], table.values(rules.column[node]))
    is_set = table.is_set[rules.column[node, 0]]
    return goes_right(
        value, rules.threshold[node], rules.cuts.missing_right[node], is_set, rules.listed[node]
    )
