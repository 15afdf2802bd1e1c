"""The class weights in each bin of a few nodes, and the best cut through them."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.functional.impurities import Gain, size_of
from jaxclass.models.trees.bins import SLAB, Bins

T = TypeVar("T")

_BLOCK_ENTRIES = 2048
# Sums are in float64, but a weight may have been rounded to float32 a few times: as it was stored, and as it
# was multiplied by a class's factor or a bootstrap's count. Sums that differ by a smaller share are equal.
WEIGHT_ROUNDING = 2.0**-21
_TIE = 16 * WEIGHT_ROUNDING  # Of a gain, which magnifies that rounding, as it is a difference of shares.


class Rows(NamedTuple):
    """Rows in the order of their nodes."""

    number: Int[Array, " n"]
    node: Int[Array, " n"]
    y: Int[Array, " n"]
    weight: Float[Array, " n"]


class Group(NamedTuple):
    """Some neighbouring nodes of a level, of which node i has `rows[edges[i]:edges[i + 1]]`."""

    rows: Rows
    first: Array
    edges: Int[Array, " nodes+1"]
    totals: Float[Array, "classes nodes"]
    noise: Float[Array, " nodes"]  # Gains that differ by less are tied.

    def reduce(self, add: Callable[[T, Rows], T], initial: T, width: int) -> T:
        """Go through the rows in blocks, with nodes numbered from 0. Other rows come with weight 0."""
        n = len(self.rows.y)
        size = min(max(_BLOCK_ENTRIES // width, 1), n)
        start = self.edges[0]
        stop = self.edges[-1]

        def step(block: Array, total: T) -> T:
            begin = start + block * size
            some = jax.tree.map(lambda part: jax.lax.dynamic_slice_in_dim(part, begin, size), self.rows)
            place = jnp.minimum(begin, n - size) + jnp.arange(size)
            own = (place >= begin) & (place < stop)
            return add(total, some._replace(node=(some.node - self.first) * own, weight=some.weight * own))

        return jax.lax.fori_loop(0, -((start - stop) // size), step, initial)

    def histogram(self, codes: Callable[[Rows], Array], width: int, count: int) -> Array:
        """`[count + 1, classes, nodes, width]`, from the bins `[rows, width]` that `codes` gives."""
        classes, nodes = self.totals.shape

        def add(total: Array, rows: Rows) -> Array:
            columns = jnp.arange(width, dtype=jnp.int32)
            cell = codes(rows).astype(jnp.int32) * (classes * nodes * width) + columns
            return _add(total, cell, (rows.y * nodes + rows.node) * width, rows.weight)

        empty = jnp.zeros((count + 1) * classes * nodes * width, self.totals.dtype)
        return self.reduce(add, empty, width).reshape(-1, classes, nodes, width)

    def whole_histogram(self, bins: Bins, count: int) -> Array:
        """`histogram` of every column, in time that follows the entries outside bin 0."""
        classes, nodes = self.totals.shape
        d = bins.code.shape[1]
        listed = bins.listed
        lengths = bins.lengths
        if listed is None or lengths is None:
            return self.histogram(lambda rows: bins.code[rows.number], d, count)

        def add(total: Array, rows: Rows) -> Array:
            def add_slab(slab: Array, total: Array) -> Array:
                cell = listed.reshape(-1, SLAB)[rows.number * listed.shape[1] + slab]
                cell += (cell >> d.bit_length()) * (classes * nodes * d - 2 ** d.bit_length())
                return _add(total, cell, (rows.y * nodes + rows.node) * d, rows.weight)

            longest = jnp.where(rows.weight > 0, lengths[rows.number], 0).max()
            return jax.lax.fori_loop(0, -(-longest // SLAB), add_slab, total)

        empty = jnp.zeros((count + 1) * classes * nodes * d, self.totals.dtype)
        return self.reduce(add, empty, SLAB).reshape(-1, classes, nodes, d)


def _add(total: Array, cell: Int[Array, "rows width"], offset: Array, weight: Array) -> Array:
    index = (cell + offset[:, None]).ravel()
    weights = jnp.broadcast_to(weight[:, None], cell.shape).ravel()
    return total.at[index].add(weights, mode="promise_in_bounds", wrap_negative_indices=False)


class Cuts(NamedTuple):
    """For each node and column: the bins from `bin` up go right. `gain` is -inf where nothing can be cut."""

    gain: Float[Array, "nodes width"]  # As if the node's weight were 1.
    bin: Int[Array, "nodes width"]
    missing_right: Bool[Array, "nodes width"]


def beats(gain: Array, other: Array, noise: Array) -> Array:
    """Whether `gain` is clearly the larger. Of tied cuts the first wins, so that rounding does not choose."""
    return gain > other * (1 + _TIE) + noise


def gain_of_rounding(totals: Float[Array, "classes nodes"], gain_of: Gain) -> Float[Array, " nodes"]:
    """The gain that the rounding of weights can give to a useless cut.

    It is that of two halves which differ only by this much in the heaviest class.
    """
    half = totals / totals.sum(0) / 2
    heaviest = jnp.arange(len(half))[:, None] == jax.lax.argmax(half == half.max(0), 0, jnp.int32)
    return gain_of(half, jnp.where(heaviest, half * (1 + WEIGHT_ROUNDING), half))


def best_cuts(
    histogram: Array, group: Group, used: Array, any_missing: Array, gain_of: Gain, min_leaf: Array
) -> Cuts:
    """Move the bins to the right side one by one; then, if values are missing, again with those there."""
    count = len(histogram) - 1
    unit = 1 / group.totals.sum(0)[:, None]
    whole = group.totals[..., None] * unit
    least = jnp.maximum(min_leaf * unit, jnp.finfo(unit.dtype).tiny)
    noise = group.noise[:, None]
    # The left side is a difference of two sums of up to k weights, each within k eps / 2 of its true value
    # (Higham 2002, section 4.2). Their scaling by `unit` adds one eps.
    leftover = whole * (jnp.diff(group.edges)[:, None] + 1) * jnp.finfo(unit.dtype).eps

    by_class = list if len(whole) <= 32 else jnp.asarray

    def rest(whole: Array, part: Array, leftover: Array) -> Array:
        return jnp.where(whole - part > leftover, whole - part, 0)

    def move(step: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        # A gain is compared one step late, or XLA would compute it anew for each of its uses.
        moved, gain, highest, chosen = state
        better = beats(gain, highest, noise)
        highest = jnp.where(better, gain, highest)
        chosen = jnp.where(better, step - 1, chosen)
        again = step == used - 1
        moved = jnp.where(again, 0, moved) + histogram[jnp.where(again, count, used - (step + 1) % used)]
        right = jax.tree.map(lambda weight: weight * unit, by_class(moved))
        left = jax.tree.map(rest, by_class(whole), right, by_class(leftover))
        fits = jnp.minimum(size_of(left), size_of(right)) >= least
        return moved, jnp.where(fits, gain_of(left, right), -jnp.inf), highest, chosen

    nothing = jnp.zeros_like(histogram[0])
    no_gain = jnp.full_like(nothing[0], -jnp.inf)
    initial = nothing, no_gain, no_gain, jnp.zeros_like(no_gain, jnp.int32)
    _, _, gain, step = jax.lax.fori_loop(jnp.int32(0), used * (1 + any_missing), move, initial)
    gain = jnp.where(gain > noise, gain, jnp.minimum(gain, 0))
    return Cuts(gain, used - (step + 1) % used, step >= used - 1)
