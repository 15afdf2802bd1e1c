"""Grow a tree level by level, with all nodes of a level at once."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxclass.functional.draws import derived_seed, shuffled
from jaxclass.models.trees.bins import Table
from jaxclass.models.trees.cuts import Level
from jaxclass.models.trees.nodes import Nodes
from jaxclass.models.trees.oblique import oblique_where_better
from jaxclass.models.trees.rules import Rules, Search, rows_go_right
from jaxclass.models.trees.targets import NEWTON, Sample, Target, first_best, target_of

_MOST_SUMS = 2**22  # In the columns that the trees of one fit search at a time.


class Form(NamedTuple):
    """The static settings of a tree, for one shape of X."""

    criterion: str
    channels: int
    terms: int  # Of a rule.
    words: int  # Of a set of categories; 0 if there are none.
    room: int  # For nodes.
    widest: int  # The most nodes that one level can split.
    together: int  # Trees that one fit grows at once.


class Limits(NamedTuple):
    depth: Int[Array, ""]
    tried: Int[Array, ""]  # Columns at each node.
    min_leaf: Float[Array, ""]


class Grown(NamedTuple):
    """The nodes lack what belongs to X and not to the tree: `origin` and `category`."""

    nodes: Nodes
    leaf: Int[Array, " n"]  # Of each row of the table, in the sample or not; 0 for others.
    levels: Int[Array, ""]  # That there was room to finish.
    converged: Bool[Array, ""]  # There was room for all.
    failed: Bool[Array, ""]


class _State(NamedTuple):
    """The nodes of this level are those from `first` up to `size`."""

    tree: Grown
    level: Array
    first: Array
    size: Array
    seed: UInt32[Array, " room"]


def no_nodes(form: Form, dtype: jnp.dtype) -> Nodes:
    each = jnp.zeros(form.room, jnp.int32)
    terms = jnp.zeros((form.room, form.terms), dtype)
    return Nodes(
        feature=terms.astype(jnp.int32),
        coefficient=terms,
        threshold=terms[:, 0],
        missing_right=each > 0,
        saw_missing=each > 0,
        left=each,
        level=each,
        weight=jnp.zeros((form.room, form.channels), dtype),
        gain=terms,
        origin=None,
        depth=None,
        nudge=terms[:, 0],
        listed=jnp.zeros((form.room, form.words), jnp.uint32) if form.words else None,
    )


@jax.enable_x64(True)
def grow(form: Form, table: Table, sample: Sample, limits: Limits, seed: Array) -> Grown:
    target = target_of(sample, table.live, form.criterion, form.channels, limits.min_leaf)
    leaf = jnp.zeros(len(table.live), jnp.int32)
    nodes = no_nodes(form, table.lowest.dtype)
    shares = jnp.where(target.failed, 0, target.sums(leaf, 1)[0] * target.unit)
    nodes = dataclasses.replace(nodes, weight=nodes.weight.at[0].set(shares.astype(nodes.weight.dtype)))
    zero = jnp.int32(0)
    root = Grown(nodes, leaf, zero, jnp.array(True), target.failed)
    start = _State(root, zero, zero, zero + 1, jnp.full(form.room, seed))

    def goes_on(state: _State) -> Array:
        return (state.first < state.size) & (state.level < limits.depth) & ~target.failed

    def split_level(state: _State) -> _State:
        level = _level(form, target, state)
        seeds = state.seed[state.first + jnp.arange(form.widest)]
        return _split(form, table, level, state, _rules(form, table, level, limits.tried, seeds))

    return jax.lax.while_loop(goes_on, split_level, start).tree


def _level(form: Form, target: Target, state: _State) -> Level:
    node = state.tree.leaf - state.first
    node = jnp.where(target.sampled & (node >= 0), node, form.widest)
    total = target.sums(node, form.widest)
    is_open = target.can_split(total)
    node = jnp.where(is_open[node], node, form.widest)
    return Level(target, node, total * is_open[:, None], target.noise(total))


def _rules(form: Form, table: Table, level: Level, tried: Array, seeds: Array) -> Rules:
    search = Search(table, level, form.words)
    columns, n = table.code.shape
    places = jnp.arange(columns, dtype=jnp.int32)
    order = jnp.where(tried < columns, shuffled(seeds[:, None], places, columns), places)
    gains = search.gains(order, tried, together=max(_MOST_SUMS // (form.together * n * form.channels), 1))
    rules = search.rules(order[jnp.arange(level.width), first_best(gains, level.noise)], form.terms)
    return rules if form.terms == 1 else oblique_where_better(search, rules, order, gains)


def _split(form: Form, table: Table, level: Level, state: _State, rules: Rules) -> _State:
    """Write the rules and their children into the tree, as far as there is room, and move the rows down."""
    tree = state.tree
    nodes = tree.nodes
    cuts = rules.cuts
    target = level.target
    dtype = nodes.weight.dtype
    wanted = cuts.gain > -jnp.inf
    left = state.size + 2 * (jnp.cumsum(wanted, dtype=jnp.int32) - 1)
    splits = wanted & (left + 1 < form.room)
    parent = jnp.where(splits, state.first + jnp.arange(form.widest), form.room)
    children = jnp.where(splits, jnp.stack([left, left + 1]), form.room)

    gain = cuts.gain if target.criterion == NEWTON else cuts.gain * target.size(level.total)
    of_parents = {
        "feature": table.feature[rules.column],
        "coefficient": rules.coefficient,
        "threshold": rules.threshold,
        "nudge": rules.nudge,
        "missing_right": cuts.missing_right,
        "saw_missing": cuts.saw_missing,
        "left": left,
        "gain": (gain[:, None] * rules.credit).astype(dtype),
    } | ({"listed": rules.listed} if form.words else {})
    shares = jnp.stack([cuts.left, level.total - cuts.left]) * target.unit
    nodes = dataclasses.replace(
        nodes,
        level=nodes.level.at[children].set(state.level + 1, mode="drop"),
        weight=nodes.weight.at[children].set(shares.astype(dtype), mode="drop"),
        **{name: getattr(nodes, name).at[parent].set(new, mode="drop") for name, new in of_parents.items()},
    )

    goes_right = rows_go_right(table, rules, jnp.maximum(tree.leaf - state.first, 0))
    moves = table.live & (nodes.left[tree.leaf] > 0)
    leaf = jnp.where(moves, nodes.left[tree.leaf] + goes_right, tree.leaf)
    converged = tree.converged & jnp.all(splits == wanted)
    levels = jnp.where(converged & splits.any(), state.level + 1, tree.levels)
    seeds = derived_seed(state.seed[parent], jnp.arange(2)[:, None])
    return _State(
        Grown(nodes, leaf, levels, converged, tree.failed),
        level=state.level + 1,
        first=state.size,
        size=state.size + 2 * splits.sum(dtype=jnp.int32),
        seed=state.seed.at[children].set(seeds, mode="drop"),
    )
