"""Deal groups that hold several classes, so that every fold gets its share of each class.

This is the greedy rule of scikit-learn's StratifiedGroupKFold: the largest groups go first, each to the fold
that least has what it brings. Costs are whole numbers, so that NumPy and JAX deal alike.
"""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

_STEPS = 256  # Of a class's importance to a group. A fold's rows times this must fit in 32 bits.


def class_counts(group: np.ndarray, y: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the groups, and each group's `live` rows of each class."""
    names, place = np.unique(group, return_inverse=True)
    counts = np.zeros((len(names), y.max() + 1), np.int32)
    np.add.at(counts, (place, y), live)
    return place, counts


def balanced_on_host(
    group: np.ndarray, y: np.ndarray, live: np.ndarray, luck: np.ndarray, count: int
) -> np.ndarray:
    """Each row's fold. `luck` is the same for all rows of a group."""
    place, counts = class_counts(group, y, live)
    own_luck = np.zeros(len(counts), luck.dtype)
    own_luck[place] = luck
    order, importance, groups = _turns(np, counts, own_luck)
    folds = np.zeros(len(counts), np.int32)
    load = np.zeros((count, counts.shape[1]), np.int32)
    dealt = np.zeros(count, np.int32)
    for each in order[:groups]:
        folds[each] = fold = _best_fold(np, load, dealt, importance[each], groups)
        load[fold] += counts[each]
        dealt[fold] += 1
    return folds[place]


def balanced_under_jit(
    group: Int[Array, " n"],
    y: Int[Array, " n"],
    live: Bool[Array, " n"],
    luck: Array,
    count: int,
    classes: int,
) -> Int[Array, " n"]:
    """The same folds. The number of groups is not known here, so there is room for one in each row."""
    place = jnp.searchsorted(jnp.sort(group), group)
    counts = jnp.zeros((len(y), classes), jnp.int32).at[place, y].add(live.astype(jnp.int32))
    order, importance, groups = _turns(jnp, counts, jnp.zeros_like(luck).at[place].set(luck))

    def deal(turn: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        folds, load, dealt = state
        each = order[turn]
        fold = _best_fold(jnp, load, dealt, importance[each], groups).astype(jnp.int32)
        return folds.at[each].set(fold), load.at[fold].add(counts[each]), dealt.at[fold].add(1)

    empty = jnp.zeros(len(y), jnp.int32), jnp.zeros((count, classes), jnp.int32), jnp.zeros(count, jnp.int32)
    return jax.lax.fori_loop(0, groups, deal, empty)[0][place]


def _turns(xp: ModuleType, counts: Any, luck: Any) -> tuple[Any, Any, Any]:
    """The order of dealing, how much each class matters to each group, and how many groups have rows.

    To lower the sum of the squares of the folds' shares of each class, a group must go where the sum over the
    classes of load * count / total^2 is least.
    """
    totals = xp.maximum(counts.sum(0), 1).astype("float32")
    shares = counts.astype("float32") / totals
    slopes = shares / totals
    steepest = slopes.max(1, keepdims=True)
    importance = xp.round(_STEPS * (slopes / xp.where(steepest > 0, steepest, 1))).astype("int32")
    rough_size = shares.max(1) * (256 + (luck >> 24)).astype("float32")  # The noise lets the seed matter.
    return xp.lexsort((luck, -rough_size)), importance, (counts.sum(1) > 0).sum()


def _best_fold(xp: ModuleType, load: Any, dealt: Any, importance: Any, groups: Any) -> Any:
    """The fold of least cost, and then of fewest groups, among those that lack their share of groups."""
    cost = xp.where(dealt * len(dealt) < groups, load @ importance, np.iinfo(np.int32).max)
    return xp.argmin(xp.where(cost == cost.min(), dealt, groups))
