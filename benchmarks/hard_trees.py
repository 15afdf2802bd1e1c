"""How far a fitted tree is from the greedy optimum, judged in NumPy and float64."""

from collections.abc import Callable

import jax
import numpy as np

import jaxclass as jc
from jaxclass.models.trees.tree import Tree

Impurity = Callable[[np.ndarray], np.ndarray]

_LEAST_GAIN = 1e-11  # Of the impurity. A gain is a difference of impurities, so a smaller has few digits.
_SAME_SHARES = 1e-4  # A cut is as good as useless if it moves no class's odds by more than this share.
_BIN_ROUNDING = 2e-4  # Of a value's place among the bins, as the tree's weights are rounded.
_LEAF_ROUNDING = 1e-6  # Of `min_leaf`, and of the weights that it is compared with.
_CHANCE_TIES = 0.01  # The share of a column's distinct values that may meet by chance as they are stored.


def _others(weight: np.ndarray) -> np.ndarray:
    """For each class, the weight of all the rest. A subtraction would lose a rare one."""
    return weight @ (1 - np.eye(weight.shape[-1]))


def _gini(weight: np.ndarray) -> np.ndarray:
    return np.sum(weight * _others(weight), -1) / weight.sum(-1)


def _entropy(weight: np.ndarray) -> np.ndarray:
    return np.sum(weight * np.log1p(_others(weight) / np.where(weight > 0, weight, 1)), -1)


def _gain(impurity: Impurity, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return impurity(left + right) - impurity(left) - impurity(right)


def _values_to_bin(given: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """A chance tie shifts the ranks, and so gives other bins that are as good. More ties are lost digits."""
    kept = len(np.unique(stored)) / len(np.unique(given))
    return stored if kept > 1 - _CHANCE_TIES else given


def _bin_numbers(x: np.ndarray, weight: np.ndarray, bins: int | None) -> np.ndarray:
    """Each value's bin, or NaN if it is missing. Two bins whose border rounding could move count as one."""
    present = ~np.isnan(x)
    distinct, rank = np.unique(x[present], return_inverse=True)
    numbers = np.arange(len(distinct))
    if bins is not None and len(distinct) > bins:
        weights = np.bincount(rank, weight[present])
        below = np.append(0, np.cumsum(weights[1:] + weights[:-1]))
        share = (numbers / numbers[-1] + below / below[-1]) / 2
        place = (1 - np.sqrt(1 - share) + np.sqrt(share)) * (bins - 1) / 2
        borders = np.ceil(place[:-1] + _BIN_ROUNDING) < np.ceil(place[1:] - _BIN_ROUNDING)
        borders[0] = True  # The lowest value has a bin to itself.
        numbers = np.append(0, np.cumsum(borders))
    result = np.full(len(x), np.nan)
    result[present] = numbers[rank]
    return result


def _best_gain(impurity: Impurity, column: np.ndarray, by_class: np.ndarray, least: float) -> float:
    """Over the cuts between a column's bins, with the missing values on either side, or by themselves."""
    best = 0.0
    for missing_at in (-1, np.inf) if np.isnan(column).any() else (-1,):
        numbers = np.where(np.isnan(column), missing_at, column)
        order = np.argsort(numbers)
        cuts = np.flatnonzero(numbers[order][:-1] < numbers[order][1:])
        left = np.cumsum(by_class[order], 0)[cuts]
        right = np.cumsum(by_class[order][::-1], 0)[::-1][cuts + 1]
        allowed = np.minimum(left.sum(1), right.sum(1)) >= least
        best = float(np.max(_gain(impurity, left, right)[allowed], initial=best))
    return best


def _negligible_gain(impurity: Impurity, totals: np.ndarray) -> float:
    """That of two halves which hardly differ. Below it, the rounding of the weights may decide."""
    heaviest = np.arange(len(totals)) == totals.argmax()
    gain = _gain(impurity, totals / 2, totals / 2 * (1 + _SAME_SHARES * heaviest))
    return max(float(gain), _LEAST_GAIN * float(impurity(totals)))


def shortfall(fitted: jc.Classifier, X: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> float:
    """The largest share of its best gain that any node of a `jc.tree` loses: from 0 to 1.

    The best is over the cuts of one feature that the tree's bins and `min_leaf` allow. A leaf above the
    tree's `depth` has the gain 0, so it loses all if a cut would have helped. A node's posterior counts too,
    by how far it is from its rows' shares. X, y and `weight` are those of the fit, with any class weights
    multiplied in.
    """
    tree = fitted.model
    if not isinstance(tree, Tree) or tree.features is not None:
        raise ValueError(f"shortfall() needs one tree that tries every feature, but got {tree!r}")
    nodes = jax.tree.map(np.asarray, fitted.params)
    impurity = {"gini": _gini, "entropy": _entropy}[tree.criterion]

    weight = np.ones(len(y)) if weight is None else np.asarray(weight, float)
    live = weight > 0
    X = np.asarray(X, float)[live]
    by_class = ((np.asarray(y)[:, None] == fitted.classes) * weight[:, None])[live]
    least = float(np.asarray(tree.min_leaf)) * weight.sum()
    stored = (X - nodes.origin).astype(nodes.threshold.dtype)
    binned = np.column_stack(
        [_bin_numbers(x, weight[live], tree.bins) for x in map(_values_to_bin, X.T, stored.T)]
    )

    def goes_right(node: int, rows: np.ndarray) -> np.ndarray:
        used = nodes.coefficient[node] != 0
        value = stored[rows][:, nodes.feature[node, used]] @ nodes.coefficient[node, used]
        return np.where(np.isnan(value), nodes.missing_right[node], value > nodes.threshold[node])

    worst = 0.0
    waiting = [(0, np.arange(len(X)))]
    while waiting:
        node, rows = waiting.pop()
        own = by_class[rows]
        posterior = nodes.weight[node] / nodes.weight[node].sum()
        worst = max(worst, float(np.abs(posterior - own.sum(0) / own.sum()).max()))
        if nodes.level[node] >= tree.depth or np.count_nonzero(own.sum(0)) < 2:
            continue
        achieved = 0.0
        if nodes.left[node]:
            right = goes_right(node, rows)
            sides = own[~right].sum(0), own[right].sum(0)
            if min(side.sum() for side in sides) <= least * (1 - _LEAF_ROUNDING):
                return 1.0  # Such a cut is not allowed.
            achieved = float(_gain(impurity, *sides))
            waiting += [(nodes.left[node], rows[~right]), (nodes.left[node] + 1, rows[right])]
        best = max(_best_gain(impurity, column, own, least) for column in binned[rows].T)
        if best > _negligible_gain(impurity, own.sum(0)):
            worst = max(worst, min(1 - achieved / best, 1.0))
    return worst
