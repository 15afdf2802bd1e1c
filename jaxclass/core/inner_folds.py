"""The folds that a model deals inside its own fit. They keep groups whole and follow the order of time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxclass.core.data import Data, Timeline
from jaxclass.core.folds import ALWAYS_TRAINS, Folds, forward_ids, kfold, seed_of


def inner_folds(data: Data, count: int, key: Array) -> Folds:
    """Forward in time if the rows have times, and otherwise as by `kfold`.

    Too few times leave the first folds with nothing to hold out. Rows that are all of one time have no
    order to follow, and are shuffled.
    """
    shuffled = kfold(data, count, seed_of(key))
    if data.time is None:
        return shuffled
    fold = jnp.arange(count, dtype=jnp.int32)[:, None]
    forward = _forward(data, data.time, count)
    live = data.weight > 0
    holds_out = jnp.any(live & (forward == fold), 1, keepdims=True)
    trains = jnp.any(live & (forward == ALWAYS_TRAINS), 1, keepdims=True)
    usable = holds_out & trains
    ids = jnp.where(
        usable.any(),
        jnp.where(usable, forward, ALWAYS_TRAINS),
        jnp.where(shuffled.ids == fold, fold, ALWAYS_TRAINS),
    )
    return Folds(ids, fold[:, 0], data.time)


def _forward(data: Data, time: Timeline, count: int) -> Int[Array, "count n"]:
    """As `time_folds` would cut the times of the rows of positive weight."""
    n = len(data.y)
    live = data.weight > 0
    occurs = jnp.zeros(n, bool).at[time.rank].max(live)
    times = occurs.sum()
    first = last = (jnp.cumsum(occurs) - 1)[time.rank]
    if data.group is not None:
        group = jnp.searchsorted(jnp.sort(data.group), data.group)
        first = jax.ops.segment_min(jnp.where(live, first, n), group, n)[group]
        last = jax.ops.segment_max(jnp.where(live, last, -1), group, n)[group]
    length = jnp.maximum(times // (count + 1), 1)
    gap = jnp.where(time.gap < times - length, time.gap, 0)  # Unless it would leave no fold a past.
    return forward_ids(jnp, first, last, times - count * length, length, count, gap)
