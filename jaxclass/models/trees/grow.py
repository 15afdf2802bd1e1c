"""Grow a tree level by level. The work follows the rows still to be split and the nodes really grown."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.data import Data
from jaxclass.core.model import Info
from jaxclass.core.views import Affine
from jaxclass.models.trees.bins import Bins
from jaxclass.models.trees.histograms import WEIGHT_ROUNDING, Group, Rows, gain_of_rounding
from jaxclass.models.trees.nodes import UNUSED, Nodes
from jaxclass.models.trees.rules import Growth, Rules, Search

_GROUP_CELLS = 2**13  # In one bin of a group's histograms.


class _Level(NamedTuple):
    """The nodes to split next are `open[:waiting]`. Other rows have a `node` past the end of `open`."""

    tree: Nodes
    size: Array
    level: Array
    open: Int[Array, " widest"]
    waiting: Array
    rows: Rows
    cramped: Array  # The first level at which the table of nodes was full.


@functools.partial(jax.jit, static_argnames="growth")
@jax.enable_x64(True)
def grow(
    growth: Growth, data: Data, bins: Bins, depth: Array, min_leaf: Array, key: Array
) -> tuple[Nodes, Info]:
    """X is a dense view. `iterations` counts the levels that there was room to finish.

    Weights are summed in float64, whatever the caller's setting. The result is in the type of X.
    """
    X = data.X
    terms = jnp.zeros((growth.nodes, growth.terms), data.X.dtype)
    weight = data.weight.astype(jnp.float64)
    least = min_leaf * weight.sum() * (1 - WEIGHT_ROUNDING)
    search = Search(growth, Affine(X.base, X.scale, jnp.zeros_like(X.shift)), bins, least)
    totals = data.replace(weight=weight).class_totals()
    each = jnp.zeros(growth.nodes, jnp.int32)
    root = Nodes(
        feature=terms.astype(jnp.int32),
        coefficient=terms,
        threshold=terms[:, 0],
        missing_right=each > 0,
        saw_missing=each > 0,
        left=each,
        level=(each + UNUSED).at[0].set(0),
        weight=jnp.zeros((growth.nodes, data.n_classes), weight.dtype).at[0].set(totals),
        gain=terms.astype(weight.dtype),
        origin=X.shift,
        depth=jnp.asarray(depth, jnp.int32),
        nudge=terms[:, 0],
    )
    groups = -(-growth.widest // max(_GROUP_CELLS // (growth.features * data.n_classes), 1))
    width = -(-growth.widest // groups)
    numbers = jnp.arange(len(weight), dtype=jnp.int32) if bins.order is None else bins.order
    rows = Rows(numbers, jnp.zeros_like(numbers), data.y.astype(jnp.int32)[numbers], weight[numbers])
    rows = _partition(rows, rows.weight > 0, numbers < 0, groups * width)
    one = jnp.int32(1)
    count = _can_split(totals, search.min_leaf) * one
    start = _Level(
        root, one, jnp.zeros_like(one), jnp.zeros(groups * width, jnp.int32), count, rows, UNUSED * one
    )
    end = jax.lax.while_loop(
        lambda state: (state.waiting > 0) & (state.level < depth),
        lambda state: _split(
            search, state, _rules(search, state, width, jax.random.fold_in(key, state.level))
        ),
        start,
    )
    tree = end.tree
    levels = jnp.minimum(tree.level[end.size - 1], end.cramped - 1)
    info = Info(converged=end.cramped == UNUSED, failed=~(weight.sum() > 0), iterations=levels)
    total = jnp.where(info.failed, 1, weight.sum())
    shares = (tree.weight / total).astype(X.dtype)
    gain = (tree.gain / total).astype(X.dtype)
    return dataclasses.replace(tree, weight=shares, gain=gain), info


def _can_split(totals: Float[Array, "*nodes classes"], min_leaf: Array) -> Bool[Array, "*nodes"]:
    mixed = jnp.sum(totals > 0, -1) > 1
    return mixed & (totals.sum(-1) >= 2 * min_leaf)


def _rules(search: Search, state: _Level, width: int, key: Array) -> Rules:
    """The rule of each open node, found `width` nodes at a time."""
    d = search.X.shape[1]
    widest = len(state.open)
    shuffled = (
        jax.random.permutation(key, jnp.arange(d, dtype=jnp.int32)) if search.growth.features < d else None
    )

    def find(group: Group) -> Rules:
        if shuffled is None:
            return search.among_all(group)
        nodes = group.first + jnp.arange(width, dtype=jnp.int32)
        return search.among_some(group, shuffled, nodes % d * search.growth.features % d)

    def add_group(number: Array, rules: Rules) -> Rules:
        first = number * width
        totals = state.tree.weight[jax.lax.dynamic_slice_in_dim(state.open, first, width)].T
        totals *= first + jnp.arange(width) < state.waiting
        edges = jnp.searchsorted(state.rows.node, first + jnp.arange(width + 1, dtype=jnp.int32))
        found = find(Group(state.rows, first, edges, totals, gain_of_rounding(totals, search.growth.gain)))
        return jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, first, 0), rules, found
        )

    return jax.lax.fori_loop(jnp.int32(0), -(-state.waiting // width), add_group, search.no_rules(widest))


def _split(search: Search, state: _Level, rules: Rules) -> _Level:
    """Write the rules and their children into the tree, and open the children that can be split."""
    tree = state.tree
    rows = state.rows
    widest = len(state.open)
    room = search.growth.nodes
    value, right = search.route(rules, rows)
    side = right.astype(jnp.int32)
    children = jnp.zeros((2, widest, tree.weight.shape[1]), rows.weight.dtype)
    children = children.at[side, rows.node, rows.y].add(rows.weight, mode="drop")
    sizes = children.sum(-1)
    threshold, nudge, any_missing = _between(value, side, rows.node, widest)

    wanted = (rules.gain > -jnp.inf) & (sizes > 0).all(0)
    left = state.size + 2 * (jnp.cumsum(wanted, dtype=jnp.int32) - 1)
    split = wanted & (left + 1 < room)
    parent = jnp.where(split, state.open, room)
    child = jnp.where(split, jnp.stack([left, left + 1]), room)
    gain = rules.gain * sizes.sum(0)
    right_heavier = sizes[1] > sizes[0] * (1 + WEIGHT_ROUNDING)
    of_parents = {
        "feature": rules.feature,
        "coefficient": rules.coefficient,
        "threshold": threshold,
        "nudge": nudge,
        "missing_right": jnp.where(any_missing, rules.missing_right, right_heavier),
        "saw_missing": any_missing,
        "left": left,
        "gain": gain[:, None] * rules.credit,
    }
    tree = dataclasses.replace(
        tree,
        level=tree.level.at[child].set(state.level + 1, mode="drop"),
        weight=tree.weight.at[child].set(children, mode="drop"),
        **{name: getattr(tree, name).at[parent].set(new, mode="drop") for name, new in of_parents.items()},
    )

    # All left children come first, so that one stable partition keeps the rows in the order of their nodes.
    opened = split & _can_split(children, search.min_leaf)
    place = jnp.where(opened, jnp.cumsum(opened, dtype=jnp.int32).reshape(2, -1) - 1, widest)
    node = jnp.where(rows.node < widest, place[side, rows.node], widest)
    return _Level(
        tree,
        state.size + 2 * split.sum(dtype=jnp.int32),
        state.level + 1,
        state.open.at[place].set(child, mode="drop"),
        opened.sum(dtype=jnp.int32),
        _partition(rows._replace(node=node), (node < widest) & ~right, (node < widest) & right, widest),
        jnp.where((wanted & ~split).any(), jnp.minimum(state.cramped, state.level + 1), state.cramped),
    )


def _between(value: Array, side: Array, node: Array, widest: int) -> tuple[Array, Array, Array]:
    """For each node: the point halfway between its two sides, its nudge, and whether a value is missing."""
    missing = jnp.isnan(value)
    outwards = jnp.where(missing, 0, value * (1 - 2 * side))
    ends = jnp.full((3, widest), -jnp.inf, value.dtype)
    ends = ends.at[jnp.where(missing, 2, side), node].max(outwards, mode="drop")
    low = ends[0]
    high = -ends[1]
    # A new value at the very middle goes left, however its units were rounded.
    rounding = 4 * jnp.finfo(value.dtype).eps * jnp.maximum(jnp.abs(low), jnp.abs(high))
    middle = low / 2 + high / 2 + jnp.minimum(rounding, (high - low) / 8)
    threshold = jnp.where(high == jnp.inf, high, jnp.where(middle < high, middle, low))
    nudge = ((threshold - low) - (high - threshold)) / 2
    return threshold, jnp.where(jnp.isfinite(threshold), nudge, 0), ends[2] == 0


def _partition(rows: Rows, first: Bool[Array, " n"], second: Bool[Array, " n"], closed: int) -> Rows:
    """The rows of `first`, then those of `second`, in their order; then padding, in the node `closed`."""
    n = len(first)
    counts = jnp.cumsum(jnp.stack([first, second]), 1, jnp.int32)
    place = jnp.where(first, counts[0] - 1, jnp.where(second, counts[0, -1] + counts[1] - 1, n))
    source = jnp.zeros(n, jnp.int32).at[place].set(jnp.arange(n, dtype=jnp.int32), mode="drop")
    rows = jax.tree.map(lambda part: part[source], rows)
    return rows._replace(node=jnp.where(jnp.arange(n) < counts[:, -1].sum(), rows.node, closed))
