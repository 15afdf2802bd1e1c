"""Metrics that are no mean over rows, made into one by their influence functions (Hampel 1974).

A row's influence is the derivative of the metric in its weight. To first order, the metric under any other
weights is then a weighted mean of the rows' pseudo-values. So a resample costs no sort, and one that misses
every row of a class is still defined.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxclass.engine.cache import HostProgram
from jaxclass.functional import confusion


class Linearized(NamedTuple):
    value: float
    influence: np.ndarray  # Of each row. Its weighted sum is 0.


def pseudo_values(
    name: str, scores: np.ndarray, y: np.ndarray, weight: np.ndarray, folds: Sequence[slice]
) -> np.ndarray:
    """A number for each row, whose weighted mean is the metric. Rows are ranked within each of `folds`."""
    weight = weight.astype(float)
    if name in _RANKINGS:
        value, influence = _ranking(name, scores, y, weight, folds)
    elif name == "balanced_error":
        value, influence = _balanced_error(scores.argmax(-1), y, weight)
    elif name in _OF_CONFUSION:
        value, influence = _of_confusion(name, scores.argmax(-1), y, weight, scores.shape[-1])
    else:
        value, influence = _f1(name, scores.argmax(-1), y, weight, scores.shape[-1])
    if y.ndim == 1:
        influence = _with_bessels_correction(influence, y, weight)
    return value + weight.sum() * influence


def _with_bessels_correction(influence: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The m rows of a class vary about their own mean by only (m - 1) / m of their variance."""
    rows = np.bincount(y)[y]
    mean = np.bincount(y, weight * influence)[y] / np.bincount(y, weight)[y]
    return mean + (influence - mean) * np.sqrt(rows / np.maximum(rows - 1, 1))


def _balanced_error(predicted: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Linearized:
    """With a matrix of labels, it is the mean over the targets."""
    values = []
    influence = np.zeros(len(y))
    for wrong, label in zip(np.atleast_2d((predicted != y).T), np.atleast_2d(y.T), strict=True):
        totals = np.bincount(label, weight)
        errors = np.bincount(label, weight * wrong) / np.where(totals > 0, totals, np.nan)
        values.append(np.nanmean(errors))
        influence += (wrong - errors[label]) / totals[label] / np.count_nonzero(totals)
    return Linearized(float(np.mean(values)), influence / len(values))


_OF_CONFUSION = {
    measure.__name__: measure
    for measure in (confusion.precision, confusion.recall, confusion.specificity, confusion.mcc)
}


@HostProgram
def _with_gradients(matrices: Array, measure: Callable[[Array], Array]) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(measure))(matrices)


def _of_confusion(
    name: str, predicted: np.ndarray, y: np.ndarray, weight: np.ndarray, classes: int
) -> Linearized:
    """A row's influence is the derivative in its cell. With a matrix of labels, it is the targets' mean."""
    cells = np.atleast_2d((y.astype(int) * classes + predicted).T)
    matrices = np.stack([np.bincount(each, weight / weight.sum(), classes**2) for each in cells])
    found = _with_gradients(matrices.reshape(-1, classes, classes), measure=_OF_CONFUSION[name])
    values, gradients = (np.asarray(each, float) for each in found)
    defined = ~np.isnan(values)
    if not defined.any():
        return Linearized(np.nan, np.zeros(len(y)))
    influence = np.take_along_axis(gradients.reshape(len(cells), -1), cells, 1)
    return Linearized(float(values[defined].mean()), influence[defined].mean(0) / weight.sum())


def _f1(name: str, predicted: np.ndarray, y: np.ndarray, weight: np.ndarray, classes: int) -> Linearized:
    """F1 is the share of hits among a class's marks, of which each true and each predicted row makes one."""
    n = len(y)
    if name == "f1" and classes == 2:
        predicted = predicted.reshape(n, -1)
        y = y.reshape(n, -1)
    if y.ndim == 1:
        row = np.tile(np.arange(n), 2)
        marked = np.concatenate([y, predicted])
        hit = (y == predicted)[row]
    else:
        _, row, marked = np.argwhere([y, predicted]).T
        hit = (y == predicted)[row, marked]
    if not len(row):
        return Linearized(np.nan, np.zeros(n))
    marked = np.zeros_like(marked) if name == "micro_f1" else marked
    totals = np.bincount(marked, weight[row])
    each = np.bincount(marked, weight[row] * hit) / np.where(totals > 0, totals, np.nan)
    influence = np.bincount(row, (hit - each[marked]) / totals[marked], n)
    return Linearized(float(np.nanmean(each)), influence / np.count_nonzero(totals))


def _auc(positive: np.ndarray, negative: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """From the weights at each distinct score, highest first: the value, and each side's influence there.

    These are the placements of DeLong, DeLong and Clarke-Pearson (1988).
    """
    outranks = 1 - (np.cumsum(negative) - negative / 2) / negative.sum()
    outranked = (np.cumsum(positive) - positive / 2) / positive.sum()
    value = np.average(outranks, weights=positive)
    return value, (outranks - value) / positive.sum(), (outranked - value) / negative.sum()


def _average_precision(positive: np.ndarray, negative: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """As `_auc`. A row takes part in the precision of every positive at or below its score."""
    above = np.cumsum(positive + negative)
    precision = np.cumsum(positive) / above
    value = np.average(precision, weights=positive)
    raises = np.cumsum((positive * (1 - precision) / above)[::-1])[::-1]
    lowers = np.cumsum((positive * precision / above)[::-1])[::-1]
    return value, (precision - value + raises) / positive.sum(), -lowers / positive.sum()


_RANKINGS = {"auc": _auc, "average_precision": _average_precision}


def _ranking(
    name: str, scores: np.ndarray, y: np.ndarray, weight: np.ndarray, folds: Sequence[slice]
) -> Linearized:
    """The mean over the folds of the mean over the classes, or targets, that each can rank."""
    h, member = _each_against_the_rest(scores, y)
    rankable = np.array([member[:, rows].any(1) for rows in folds])
    if name == "auc":
        rankable &= np.array([~member[:, rows].all(1) for rows in folds])
    if not rankable.any():
        return Linearized(np.nan, np.zeros(len(y)))
    shares = rankable / np.maximum(rankable.sum(1, keepdims=True), 1) / rankable.any(1).sum()

    total = 0.0
    influence = np.zeros(len(y))
    for column in np.flatnonzero(rankable.any(0)):
        parts = [folds[fold] for fold in np.flatnonzero(rankable[:, column]).tolist()]
        share = shares[rankable[:, column], column]
        each = [
            _ranked(_RANKINGS[name], h[column, rows], member[column, rows], weight[rows]) for rows in parts
        ]
        mean = np.average([value for value, _ in each], weights=share)
        total += share.sum() * mean
        for rows, own_share, (value, within) in zip(parts, share, each, strict=True):
            # What sets a fold apart is due to its rarer side, which may be a single row.
            rarer = member[column, rows] == (member[column, rows].mean() <= 0.5)
            rarer = rarer if rarer.any() else ~rarer
            influence[rows] += own_share * (within + rarer * (value - mean) / weight[rows][rarer].sum())
    return Linearized(float(total), influence)


def _ranked(measure: Callable, h: np.ndarray, member: np.ndarray, weight: np.ndarray) -> Linearized:
    rank = np.unique(-h, return_inverse=True)[1]
    value, of_positive, of_negative = measure(
        np.bincount(rank, weight * member), np.bincount(rank, weight * ~member)
    )
    return Linearized(value, np.where(member, of_positive[rank], of_negative[rank]))


def _each_against_the_rest(scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds of each class or target, and which rows have it: both `[columns, n]`."""
    scores = np.ascontiguousarray(scores.T, float)
    if len(scores) == 2:
        return np.atleast_2d(scores[1] - scores[0]), np.atleast_2d(y.T == 1)
    classes = np.arange(len(scores))[:, None]
    is_top = classes == scores.argmax(0)
    scores = scores - scores.max(0)
    # The top class is kept out of the sum, in which it would swamp the others.
    others = np.where(is_top, 0, np.exp(scores))
    with np.errstate(divide="ignore"):
        return scores - np.log(others.sum(0) - others + ~is_top), y == classes
