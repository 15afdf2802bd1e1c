"""The best split rule for each node of a group: axis-aligned, or oblique where that is better."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.views import Affine
from jaxclass.functional.impurities import Gain
from jaxclass.models.trees.bins import Bins
from jaxclass.models.trees.histograms import Cuts, Group, Rows, beats, best_cuts
from jaxclass.models.trees.nodes import entries, project

_RIDGE = 1e-2  # Added to the features' correlations.
_REACH = 3  # An oblique rule's bins span this many standard deviations on either side.


class Growth(NamedTuple):
    """The static settings of a tree, for one shape of X."""

    gain: Gain
    bins: int
    features: int  # Tried at each node.
    terms: int  # Of a rule.
    nodes: int
    widest: int  # The most nodes that one level can split.


class Rules(NamedTuple):
    """The bins from `bin` up go right: those of the first feature, or of a grid along an oblique rule."""

    gain: Float[Array, " nodes"]  # As if the node's weight were 1; -inf where there is no rule.
    bin: Int[Array, " nodes"]
    missing_right: Bool[Array, " nodes"]
    feature: Int[Array, "nodes terms"]
    coefficient: Float[Array, "nodes terms"]
    credit: Float[Array, "nodes terms"]  # Each term's share of the gain.
    grid: Float[Array, "nodes 2"]  # Its lowest point, and bins in a unit; 0 for an axis-aligned rule.


class Search(NamedTuple):
    growth: Growth
    X: Affine
    bins: Bins
    min_leaf: Array

    def route(self, rules: Rules, rows: Rows) -> tuple[Array, Array]:
        """Each row's value under its node's rule, and whether it goes right."""
        rule = jax.tree.map(lambda part: part[rows.node], rules)
        value = project(self.X, rows.number, rule.feature, rule.coefficient)
        code = self.bins.code[rows.number, rule.feature[:, 0]]
        if self.growth.terms > 1:
            code = jnp.where(rule.grid[:, 1] > 0, self._on_grid(value, rule.grid), code)
        return value, jnp.where(jnp.isnan(value), rule.missing_right, code >= rule.bin)

    def among_all(self, group: Group) -> Rules:
        columns = jnp.arange(self.growth.features, dtype=jnp.int32)
        histogram = group.whole_histogram(self.bins, self.growth.bins)
        return self._best(group, histogram, jnp.broadcast_to(columns, histogram.shape[2:]))

    def among_some(self, group: Group, shuffled: Int[Array, " d"], offset: Int[Array, " nodes"]) -> Rules:
        """Each node tries a stretch of `shuffled`, and the next ones for as long as none can cut it."""
        width = self.growth.features
        d = len(shuffled)

        def attempt(state: tuple[Array, Rules]) -> tuple[Array, Rules]:
            tried, before = state
            columns = shuffled[(offset[:, None] + tried + jnp.arange(width)) % d]
            histogram = group.histogram(
                lambda rows: self.bins.code[rows.number[:, None], columns[rows.node]], width, self.growth.bins
            )
            found = self._best(group, histogram, columns)
            return tried + width, _where(before.gain > -jnp.inf, before, found)

        def wanting(state: tuple[Array, Rules]) -> Array:
            return (state[0] < d) & jnp.any((state[1].gain == -jnp.inf) & (group.totals.sum(0) > 0))

        return jax.lax.while_loop(wanting, attempt, (jnp.int32(0), self.no_rules(len(offset))))[1]

    def no_rules(self, nodes: int) -> Rules:
        terms = jnp.zeros((nodes, self.growth.terms), self.X.dtype)
        each = jnp.zeros(nodes, jnp.int32)
        gain = jnp.full(nodes, -jnp.inf, jnp.float64)
        grid = jnp.zeros((nodes, 2), self.X.dtype)
        return Rules(gain, each, each > 0, terms.astype(jnp.int32), terms, terms, grid)

    def _cuts(self, group: Group, histogram: Array, used: Array) -> Cuts:
        return best_cuts(histogram, group, used, self.bins.any_missing, self.growth.gain, self.min_leaf)

    def _best(self, group: Group, histogram: Array, columns: Int[Array, "nodes width"]) -> Rules:
        cuts = self._cuts(group, histogram, self.bins.used)
        nodes = jnp.arange(len(columns))

        def next_best(gain: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            highest = gain.max(1, keepdims=True)
            place = jax.lax.argmax(~beats(highest, gain, group.noise[:, None]), 1, jnp.int32)
            return gain.at[nodes, place].set(-jnp.inf), (place, highest[:, 0] > -jnp.inf)

        places, usable = jax.lax.scan(next_best, cuts.gain, length=self.growth.terms)[1]
        none = self.no_rules(len(nodes))
        first = none.credit.at[:, 0].set(1)
        gain, cut, missing_right = (part[nodes, places[0]] for part in cuts)
        axis = Rules(gain, cut, missing_right, columns[nodes, places].T, first, first, none.grid)
        if self.growth.terms == 1:
            return axis
        oblique = self._oblique(group, axis, usable.T)
        return _where(beats(oblique.gain, axis.gain, group.noise), oblique, axis)

    def _on_grid(self, value: Array, grid: Array) -> Array:
        code = jnp.clip(jnp.floor((value - grid[:, 0]) * grid[:, 1]), 0, self.growth.bins - 1)
        return jnp.where(jnp.isnan(value), self.growth.bins, code).astype(jnp.int32)

    def _oblique(self, group: Group, axis: Rules, usable: Bool[Array, "nodes terms"]) -> Rules:
        """Regress, on the best single features, the share of a row's class that the best of them sends right.

        For two classes this is Fisher's discriminant.
        """

        def add_right(total: Array, rows: Rows) -> Array:
            return total.at[rows.y, rows.node].add(rows.weight * self.route(axis, rows)[1])

        def columns(rows: Rows) -> Array:
            x = jnp.where(usable[rows.node], entries(self.X, rows.number, axis.feature[rows.node]), 0)
            return jnp.column_stack([x, target[rows.y, rows.node]])

        terms = self.growth.terms
        totals = group.totals
        target = group.reduce(add_right, jnp.zeros_like(totals), terms) / jnp.where(totals > 0, totals, 1)
        mean, covariance = _moments(group, columns, terms + 1)
        variance = jnp.diagonal(covariance, axis1=1, axis2=2)[:, :-1]
        unit = jnp.where(variance > 0, jax.lax.rsqrt(variance), 0)
        correlation = covariance[:, :-1, :-1] * unit[:, None] * unit[..., None]
        ridged = correlation + _RIDGE * jnp.eye(terms, dtype=unit.dtype)
        direction = jnp.linalg.solve(ridged, (covariance[:, :-1, -1] * unit)[..., None])[..., 0]
        spread = jnp.sqrt(jnp.sum(direction[:, None] * correlation * direction[..., None], (1, 2)))
        coefficient = (direction * unit / spread[:, None]).astype(self.X.dtype)
        lowest = (jnp.sum(coefficient * mean[:, :-1], 1) - _REACH).astype(self.X.dtype)
        grid = jnp.column_stack([lowest, jnp.full_like(lowest, self.growth.bins / (2 * _REACH))])

        def codes(rows: Rows) -> Array:
            value = project(self.X, rows.number, axis.feature[rows.node], coefficient[rows.node])
            return self._on_grid(value, grid[rows.node])[:, None]

        cuts = self._cuts(group, group.histogram(codes, 1, self.growth.bins), jnp.int32(self.growth.bins))
        cuts = cuts._replace(gain=jnp.where(spread[:, None] > 0, cuts.gain, -jnp.inf))
        credit = jnp.abs(direction) / jnp.abs(direction).sum(1, keepdims=True)
        gain, cut, missing_right = (part[:, 0] for part in cuts)
        return Rules(gain, cut, missing_right, axis.feature, coefficient, credit.astype(self.X.dtype), grid)


def _moments(group: Group, columns: Callable[[Rows], Array], width: int) -> tuple[Array, Array]:
    """Each node's mean and covariance of `columns`, over its rows that miss none of them."""
    size = group.totals.sum(0)

    def summed(function: Callable[[Array, Array], Array], *shape: int) -> Array:
        def add(total: Array, rows: Rows) -> Array:
            x = columns(rows)
            whole = (rows.weight > 0) & ~jnp.isnan(x).any(1)
            terms = function(x, rows.node).T * (rows.weight / size[rows.node])
            return total.at[rows.node].add(jnp.where(whole, terms, 0).T)

        return group.reduce(add, jnp.zeros((len(size), *shape), size.dtype), width)

    def outer(x: Array, node: Array) -> Array:
        return (x - mean[node])[:, None] * (x - mean[node])[..., None]

    sums = summed(lambda x, _: jnp.column_stack([x, jnp.ones_like(x[:, 0])]), width + 1)
    share = jnp.maximum(sums[:, -1:], 1e-30)
    mean = sums[:, :-1] / share
    return mean, summed(outer, width, width) / share[..., None]


def _where(condition: Bool[Array, " nodes"], one: Rules, other: Rules) -> Rules:
    return jax.tree.map(lambda a, b: jnp.where(condition, a.T, b.T).T, one, other)
