"""The class weights in each bin of a few nodes, and the best cut through them."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.functional.impurities import Impurity, over_classes
from jaxclass.models.trees.bins import SLAB, Bins

T = TypeVar("T")

_BLOCK_ENTRIES = 2048
_ROUNDING = 1e-5  # A smaller share of a class's weight in a node may be left over from a subtraction.


class Rows(NamedTuple):
    """Rows in the order of their nodes."""

    number: Int[Array, " n"]
    node: Int[Array, " n"]
    y: Int[Array, " n"]
    weight: Float[Array, " n"]


class Group(NamedTuple):
    """Some neighbouring nodes of a level, whose rows are `rows[start:stop]`."""

    rows: Rows
    first: Array
    start: Array
    stop: Array
    totals: Float[Array, "classes nodes"]

    def reduce(self, add: Callable[[T, Rows], T], initial: T, width: int) -> T:
        """Go through the rows in blocks, with nodes numbered from 0. Other rows come with weight 0."""
        n = len(self.rows.y)
        size = min(max(_BLOCK_ENTRIES // width, 1), n)

        def step(block: Array, total: T) -> T:
            begin = self.start + block * size
            some = jax.tree.map(lambda part: jax.lax.dynamic_slice_in_dim(part, begin, size), self.rows)
            place = jnp.minimum(begin, n - size) + jnp.arange(size)
            own = (place >= begin) & (place < self.stop)
            return add(total, some._replace(node=(some.node - self.first) * own, weight=some.weight * own))

        return jax.lax.fori_loop(0, -((self.start - self.stop) // size), step, initial)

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
        (classes, nodes), d = self.totals.shape, bins.code.shape[1]
        listed, lengths = bins.listed, bins.lengths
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
    index, weights = (cell + offset[:, None]).ravel(), jnp.broadcast_to(weight[:, None], cell.shape).ravel()
    return total.at[index].add(weights, mode="promise_in_bounds", wrap_negative_indices=False)


class Cuts(NamedTuple):
    """For each node and column: the bins from `bin` up go right. `cost` is inf where nothing can be cut."""

    cost: Float[Array, "nodes width"]  # The children's impurity, as if the node's weight were 1.
    bin: Int[Array, "nodes width"]
    missing_right: Bool[Array, "nodes width"]


def margin(cost: Array) -> Array:
    """Costs this close are tied. The first then wins, so that rounding does not choose."""
    return 1e-6 + 4e-6 * jnp.where(jnp.isfinite(cost), cost, 0)


def best_cuts(
    histogram: Array, totals: Array, used: Array, any_missing: Array, impurity: Impurity, min_leaf: Array
) -> Cuts:
    """Move the bins to the right side one by one; then, if values are missing, again with those there."""
    count, size = len(histogram) - 1, totals.sum(0)[:, None]
    unit = 1 / jnp.maximum(size, 1e-35)
    whole, least = totals[..., None] * unit, jnp.maximum(min_leaf * unit, 1e-30)

    by_class = list if len(totals) <= 32 else jnp.asarray

    def move(step: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        # A cost is compared one step late, or XLA would compute it anew for each of its uses.
        right, cost, lowest, chosen = state
        better = cost + margin(cost) < lowest
        lowest, chosen = jnp.where(better, cost, lowest), jnp.where(better, step - 1, chosen)
        again = step == used - 1
        moved = histogram[jnp.where(again, count, used - (step + 1) % used)]
        right = jnp.where(again, 0, right) + moved
        share = jax.tree.map(lambda weight: weight * unit, by_class(right))
        left = jax.tree.map(lambda a, b: jnp.where(a - b > _ROUNDING * a, a - b, 0), by_class(whole), share)
        fits = jnp.minimum(over_classes(left), over_classes(share)) >= least
        return right, jnp.where(fits, impurity(left) + impurity(share), jnp.inf), lowest, chosen

    nothing = jnp.zeros_like(histogram[0])
    initial = nothing, nothing[0] + jnp.inf, nothing[0] + jnp.inf, nothing[0].astype(jnp.int32)
    _, _, cost, step = jax.lax.fori_loop(jnp.int32(0), used * (1 + any_missing), move, initial)
    return Cuts(cost, used - (step + 1) % used, step >= used - 1)
