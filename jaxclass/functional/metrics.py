"""Weighted measures of a classifier, each called as `metric(scores, y, weight=None)`.

`scores` is `[n, classes]`, as `apply` gives it, or the prediction h `[n]` for two classes. `y` holds class
numbers; with two classes, +1 and -1 work too. NaN among the scores that count makes the measure NaN.

For a 0/1 matrix y `[n, targets]`, scores are `[n, targets]` or `[n, targets, 2]`. A measure is then the
mean over the targets for which it is defined.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxclass.core.folds import require_count
from jaxclass.functional import losses, predictions
from jaxclass.functional.decisions import confidence, maximum_a_posteriori
from jaxclass.functional.objectives import empirical_risk

__all__ = [
    "auc",
    "average_precision",
    "balanced_error",
    "brier",
    "confusion_matrix",
    "error",
    "error_coverage",
    "f1",
    "log_loss",
    "macro_f1",
    "micro_f1",
    "top5_error",
    "top_k_error",
]


def _rows(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None) -> tuple[Array, Array, Array]:
    """Scores `[n, classes]`, class numbers and weights. An unusable row gets the weight NaN."""
    scores, y = jnp.asarray(scores), jnp.asarray(y)
    scores = scores.astype(jnp.promote_types(scores.dtype, jnp.float32))
    if scores.ndim == 1:
        scores = predictions.class_scores(scores)
    weight = jnp.ones(len(scores), scores.dtype) if weight is None else jnp.asarray(weight, scores.dtype)
    if scores.ndim != 2 or not y.shape == weight.shape == scores.shape[:1]:
        raise ValueError(
            f"a metric needs scores [n, classes], labels [n] and weights [n], "
            f"but got shapes {scores.shape}, {y.shape} and {weight.shape}"
        )
    if scores.shape[1] == 2:
        y = jnp.where(y == -1, 0, y)
    unusable = jnp.isnan(scores).any(1) | (y < 0) | (y >= scores.shape[1])
    scores = jnp.where((unusable & (weight == 0))[:, None], 0, scores)
    return scores, y.astype(jnp.int32), jnp.where(unusable & (weight != 0), jnp.nan, weight)


def _over_targets(metric: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(metric)
    def measure(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Array:
        if jnp.asarray(y).ndim < 2:
            return metric(scores, y, weight)
        each = jax.vmap(metric, (1, 1, None))(jnp.asarray(scores), jnp.asarray(y), weight)
        return jnp.nanmean(each) + 0 * confusion_matrix(scores, y, weight).sum()

    return measure


@_over_targets
def error(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean 0-1 loss of the most probable class.

    >>> float(error(jnp.array([1.0, -1.0]), jnp.array([1, 1]), jnp.array([1.0, 3.0])))
    0.75
    """
    scores, y, weight = _rows(scores, y, weight)
    return empirical_risk(maximum_a_posteriori(scores) != y, weight)


def top_k_error(
    scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None, *, k: int = 5
) -> Float[Array, ""]:
    """How often the true class is not among the k of the highest score. Ties go to the first class.

    >>> float(top_k_error(jnp.zeros((4, 4)), jnp.arange(4), k=3))
    0.25
    """
    require_count("k", k, 1)
    scores, y, weight = _rows(scores, y, weight)
    true = jnp.take_along_axis(scores, y[:, None], 1, mode="clip")
    ahead = (scores > true) | ((scores == true) & (jnp.arange(scores.shape[1]) < y[:, None]))
    return empirical_risk(ahead.sum(1) >= k, weight)


@_over_targets
def top5_error(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """`top_k_error` with five guesses, as in the ILSVRC. `error` is the top-1 error.

    >>> float(top5_error(jnp.zeros((10, 10)), jnp.arange(10)))
    0.5
    """
    return top_k_error(scores, y, weight, k=5)


@_over_targets
def log_loss(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean of -log p(y | x).

    >>> round(float(log_loss(jnp.zeros((1, 4)), jnp.array([2]))), 4)
    1.3863
    """
    scores, y, weight = _rows(scores, y, weight)
    return empirical_risk(losses.softmax(scores, y), weight)


@_over_targets
def brier(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean of sum_c (p_c - [y = c])^2. With two classes, the second class's term alone.

    >>> float(brier(jnp.zeros(1), jnp.array([1])))
    0.25
    """
    scores, y, weight = _rows(scores, y, weight)
    squares = (predictions.posterior(scores) - jax.nn.one_hot(y, scores.shape[1])) ** 2
    return empirical_risk(squares[:, 1] if scores.shape[1] == 2 else squares.sum(1), weight)


def confusion_matrix(
    scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None
) -> Float[Array, "*targets true predicted"]:
    """The summed weight of each true class (row) and predicted class (column), for each target.

    >>> confusion_matrix(jnp.array([1.0, 1.0, 1.0]), jnp.array([0, 1, 1])).tolist()
    [[0.0, 1.0], [0.0, 2.0]]
    """
    if jnp.asarray(y).ndim == 2:
        return jax.vmap(confusion_matrix, (1, 1, None))(jnp.asarray(scores), jnp.asarray(y), weight)
    scores, y, weight = _rows(scores, y, weight)
    empty = jnp.zeros((scores.shape[1],) * 2, weight.dtype)
    return empty.at[y, maximum_a_posteriori(scores)].add(weight) + 0 * weight.sum()


@_over_targets
def balanced_error(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The error within each class, averaged over the classes that occur.

    >>> float(balanced_error(jnp.array([1.0, 1.0, 1.0]), jnp.array([0, 1, 1])))
    0.5
    """
    matrix = confusion_matrix(scores, y, weight)
    return 1 - jnp.nanmean(jnp.diag(matrix) / matrix.sum(1))


@_over_targets
def f1(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """2 TP / (2 TP + FP + FN) of the second class. With more classes, its mean over those seen or predicted.

    >>> round(float(f1(jnp.array([1.0, 1.0, 1.0]), jnp.array([0, 1, 1]))), 4)
    0.8
    """
    twice_right, marked = _f1_terms(confusion_matrix(scores, y, weight))
    return twice_right[1] / marked[1] if len(marked) == 2 else jnp.nanmean(twice_right / marked)


def macro_f1(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean F1 of the targets, or classes, that are seen or predicted.

    >>> float(macro_f1(jnp.array([[1.0, -1.0]]), jnp.array([[1, 1]])))
    0.5
    """
    twice_right, marked = _f1_terms(confusion_matrix(scores, y, weight))
    return jnp.nanmean(twice_right / marked) + 0 * marked.sum()


def micro_f1(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The F1 of the counts summed over all targets. With one label a row, that is the accuracy.

    >>> round(float(micro_f1(jnp.array([[1.0, -1.0]]), jnp.array([[1, 1]]))), 4)
    0.6667
    """
    twice_right, marked = _f1_terms(confusion_matrix(scores, y, weight))
    return twice_right.sum() / marked.sum()


def _f1_terms(matrix: Array) -> tuple[Array, Array]:
    """2 TP and 2 TP + FP + FN, of each class or of each target."""
    terms = 2 * jnp.diagonal(matrix, axis1=-2, axis2=-1), matrix.sum(-1) + matrix.sum(-2)
    return terms if matrix.ndim == 2 else (terms[0][:, 1], terms[1][:, 1])


@_over_targets
def auc(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The area under the ROC curve: the chance that a positive outranks a negative, ties counting half.

    With more than two classes, the mean over the classes that occur, each against the rest.

    >>> float(auc(jnp.array([0.2, 0.6, 0.5, 0.9]), jnp.array([0, 0, 1, 1])))
    0.75
    """

    def area(h: Array, positive: Array, negative: Array) -> Array:
        outranked_by = (_weight_above(h, negative, ties=True) + _weight_above(h, negative, ties=False)) / 2
        return 1 - empirical_risk(outranked_by, positive) / negative.sum()

    return _each_against_the_rest(area, *_rows(scores, y, weight))


@_over_targets
def average_precision(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean, over the positives, of the precision among the rows that score at least as high.

    With more than two classes, the mean over the classes that occur, each against the rest.

    >>> float(average_precision(jnp.array([0.9, 0.5]), jnp.array([0, 1])))
    0.5
    """

    def area(h: Array, positive: Array, negative: Array) -> Array:
        right, wrong = _weight_above(h, positive, ties=True), _weight_above(h, negative, ties=True)
        return empirical_risk(right / (right + wrong), positive)

    return _each_against_the_rest(area, *_rows(scores, y, weight))


def error_coverage(
    scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None
) -> tuple[Float[Array, " n"], Float[Array, " n"], Float[Array, " n"]]:
    """The rows' confidences from high to low; the share of rows that reach each; and the error on those.

    >>> [column.tolist() for column in error_coverage(jnp.array([0.0, 99.0]), jnp.array([1, 1]))]
    [[1.0, 0.0], [0.5, 1.0], [0.0, 0.5]]
    """
    scores, y, weight = _rows(scores, y, weight)
    gap = confidence(predictions.posterior(scores))
    answered = _weight_above(gap, weight, ties=True)
    wrong = _weight_above(gap, weight * (maximum_a_posteriori(scores) != y), ties=True)
    order = jnp.argsort(-gap)
    return gap[order], answered[order] / answered.max(), (wrong / answered)[order]


def _weight_above(h: Float[Array, " n"], weight: Float[Array, " n"], ties: bool) -> Float[Array, " n"]:
    order = jnp.argsort(-h)
    running = jnp.pad(jnp.cumsum(weight[order]), (1, 0))
    return running[jnp.searchsorted(-h[order], -h, side="right" if ties else "left")]


def _each_against_the_rest(
    measure: Callable[[Array, Array, Array], Array], scores: Array, y: Array, weight: Array
) -> Float[Array, ""]:
    def one(h: Float[Array, " n"], member: Bool[Array, " n"]) -> Array:
        return measure(h, weight * member, weight * ~member) + 0 * weight.sum()

    if scores.shape[1] == 2:
        return one(scores[:, 1] - scores[:, 0], y == 1)
    members = y == jnp.arange(scores.shape[1])[:, None]
    return jnp.nanmean(jax.vmap(one)(predictions.log_posterior(scores).T, members))
