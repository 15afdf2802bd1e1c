"""Weighted measures of a classifier, each called as `metric(scores, y, weight=None)`.

`scores` is `[n, classes]`, as `apply` gives it, or the prediction h `[n]` for two classes. `y` holds class
numbers; with two classes, +1 and -1 work too. NaN among the scores that count makes the measure NaN.

For a 0/1 matrix y `[n, targets]`, scores are `[n, targets]` or `[n, targets, 2]`. A measure is then the
mean over the targets for which it is defined.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.checks import is_concrete, require_count
from jaxclass.functional import confusion, losses, predictions
from jaxclass.functional.decisions import confidence, maximum_a_posteriori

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
    "mcc",
    "micro_f1",
    "precision",
    "recall",
    "specificity",
    "top5_error",
    "top_k_error",
]


def empirical_risk(loss: Float[ArrayLike, " n"], weight: Float[ArrayLike, " n"] | None = None) -> Array:
    """sum_i weight_i loss_i / sum_i weight_i. A row of weight 0 is skipped even if its loss is NaN.

    >>> float(empirical_risk(jnp.array([1.0, 3.0, jnp.nan]), jnp.array([3.0, 1.0, 0.0])))
    1.5
    """
    loss = jnp.asarray(loss)
    weight = jnp.ones_like(loss) if weight is None else jnp.asarray(weight)
    dtype = jnp.result_type(loss, weight, jnp.float32)
    loss = jnp.where((weight > 0) | jnp.isfinite(loss), loss, 0)
    with jax.enable_x64(True):  # Some of XLA's sums drift in float32, by 1e-4 over a million rows.
        weight = weight.astype(jnp.float64)
        return (jnp.sum(weight * loss) / weight.sum()).astype(dtype)


def _rows(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None) -> tuple[Array, Array, Array]:
    """Scores `[n, classes]`, class numbers and weights. An unusable row gets the weight NaN."""
    scores = jnp.asarray(scores)
    y = jnp.asarray(y)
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


def _unless_unusable(value: Array, weights: Array) -> Array:
    """NaN if `_rows` marked some weight so. A mean that skips undefined parts would hide that."""
    return jnp.where(jnp.isnan(weights).any(), jnp.nan, value)


def _keeping_digits(metric: Callable[..., Array]) -> Callable[..., Array]:
    """Measure NumPy's float64 scores as they are. JAX would first round them, and so tie some."""

    @functools.wraps(metric)
    def measure(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None, **options: int) -> Array:
        if getattr(scores, "dtype", None) != np.float64 or not is_concrete((scores, y, weight)):
            return metric(scores, y, weight, **options)
        usual = jax.dtypes.canonicalize_dtype(np.float64)
        # Copies, as a trace holds each array in one precision, and the caller's may use these too.
        arrays = [None if each is None else np.array(each) for each in (scores, y, weight)]
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return metric(*arrays, **options).astype(usual)

    return measure


def _over_targets(metric: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(metric)
    def measure(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Array:
        if jnp.asarray(y).ndim < 2:
            return metric(scores, y, weight)
        each = jax.vmap(metric, (1, 1, None))(jnp.asarray(scores), jnp.asarray(y), weight)
        return _unless_unusable(jnp.nanmean(each), confusion_matrix(scores, y, weight))

    return _keeping_digits(measure)


@_over_targets
def error(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean 0-1 loss of the most probable class.

    >>> float(error(jnp.array([1.0, -1.0]), jnp.array([1, 1]), jnp.array([1.0, 3.0])))
    0.75
    """
    scores, y, weight = _rows(scores, y, weight)
    return empirical_risk(scores.argmax(1) != y, weight)


@_keeping_digits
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
    return empirical_risk(losses.softmax(_below_the_top(scores), y), weight)


@_over_targets
def brier(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean of sum_c (p_c - [y = c])^2. With two classes, the second class's term alone.

    >>> float(brier(jnp.zeros(1), jnp.array([1])))
    0.25
    """
    scores, y, weight = _rows(scores, y, weight)
    squares = (predictions.posterior(scores) - jax.nn.one_hot(y, scores.shape[1])) ** 2
    return empirical_risk(squares[:, 1] if scores.shape[1] == 2 else squares.sum(1), weight)


@_keeping_digits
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
    predicted = maximum_a_posteriori(scores)
    with jax.enable_x64(True):  # A scatter adds one row at a time, so float32 would drift, and stop at 2^24.
        empty = jnp.zeros((scores.shape[1],) * 2, jnp.float64)
        matrix = empty.at[y, predicted].add(weight.astype(jnp.float64)).astype(weight.dtype)
    return jnp.where(jnp.isnan(weight).any(), jnp.nan, matrix)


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


@_keeping_digits
def macro_f1(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean F1 of the targets, or classes, that are seen or predicted.

    >>> float(macro_f1(jnp.array([[1.0, -1.0]]), jnp.array([[1, 1]])))
    0.5
    """
    twice_right, marked = _f1_terms(confusion_matrix(scores, y, weight))
    return _unless_unusable(jnp.nanmean(twice_right / marked), marked)


@_keeping_digits
def micro_f1(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The F1 of the counts summed over all targets. With one label a row, that is the accuracy.

    >>> round(float(micro_f1(jnp.array([[1.0, -1.0]]), jnp.array([[1, 1]]))), 4)
    0.6667
    """
    twice_right, marked = _f1_terms(confusion_matrix(scores, y, weight))
    return twice_right.sum() / marked.sum()


@_over_targets
def precision(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """TP / (TP + FP) of the second class, or 0 if it is never predicted. With more classes, as for `f1`.

    >>> float(precision(jnp.array([1.0, 1.0, -1.0]), jnp.array([0, 1, 1])))
    0.5
    """
    return confusion.precision(confusion_matrix(scores, y, weight))


@_over_targets
def recall(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """TP / (TP + FN) of the second class, its sensitivity. With more classes, the mean over those that occur.

    >>> float(recall(jnp.array([1.0, 1.0, -1.0]), jnp.array([0, 1, 1])))
    0.5
    """
    return confusion.recall(confusion_matrix(scores, y, weight))


@_over_targets
def specificity(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """TN / (TN + FP) of the second class. With more classes, as for `f1`.

    >>> float(specificity(jnp.array([1.0, -1.0, -1.0]), jnp.array([0, 0, 1])))
    0.5
    """
    return confusion.specificity(confusion_matrix(scores, y, weight))


@_over_targets
def mcc(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """Matthews' correlation of the predicted and the true class, from -1 to 1. A constant prediction has 0.

    >>> round(float(mcc(jnp.array([1.0, -1.0, -1.0]), jnp.array([1, 0, 1]))), 4)
    0.5
    """
    return confusion.mcc(confusion_matrix(scores, y, weight))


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

    def area(ranking: _Ranking, positive: Array, negative: Array) -> Array:
        outranked_by = (ranking.above(negative) + ranking.down_to(negative)) / 2
        return 1 - empirical_risk(outranked_by / ranking.down_to(negative)[-1], positive)

    return _each_against_the_rest(area, *_rows(scores, y, weight))


@_over_targets
def average_precision(scores: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean, over the positives, of the precision among the rows that score at least as high.

    With more than two classes, the mean over the classes that occur, each against the rest.

    >>> float(average_precision(jnp.array([0.9, 0.5]), jnp.array([0, 1])))
    0.5
    """

    def area(ranking: _Ranking, positive: Array, negative: Array) -> Array:
        right = ranking.down_to(positive)
        wrong = ranking.down_to(negative)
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
    gap = confidence(predictions.posterior(scores))  # Rounded as it is for `abstaining`, whose curve this is.
    ranking = _rank(gap)
    answered = ranking.down_to(weight[ranking.order])
    wrong = ranking.down_to((weight * (maximum_a_posteriori(scores) != y))[ranking.order])
    return gap[ranking.order], answered / answered.max(), wrong / answered


class _Ranking(NamedTuple):
    """The rows from the highest score down. The one at place i ties with those at `start[i]:stop[i]`.

    The methods take and give a value for each place. XLA sums them as a tree, so float32 does not drift.
    """

    order: Int[Array, " n"]
    start: Int[Array, " n"]
    stop: Int[Array, " n"]

    def above(self, weight: Float[Array, " n"]) -> Float[Array, " n"]:
        """The weight of the rows that score higher."""
        return jnp.pad(jnp.cumsum(weight), (1, 0))[self.start]

    def down_to(self, weight: Float[Array, " n"]) -> Float[Array, " n"]:
        """The weight of the rows that score at least as high."""
        return jnp.cumsum(weight)[self.stop - 1]


def _rank(h: Float[Array, " n"]) -> _Ranking:
    places = jnp.arange(len(h), dtype=jnp.int32)
    rising, order = jax.lax.sort_key_val(-h, places)
    steps = rising[1:] != rising[:-1]
    start = jax.lax.cummax(jnp.where(jnp.append(True, steps), places, 0))
    stop = jax.lax.cummin(jnp.where(jnp.append(steps, True), places + 1, len(h)), reverse=True)
    return _Ranking(order, start, stop)


def _each_against_the_rest(
    measure: Callable[[_Ranking, Array, Array], Array], scores: Array, y: Array, weight: Array
) -> Float[Array, ""]:
    def one(ranking: _Ranking, member: Bool[Array, " n"]) -> Array:
        ranked = weight[ranking.order]
        positive = member[ranking.order]
        return _unless_unusable(measure(ranking, ranked * positive, ranked * ~positive), weight)

    classes = jnp.array([1]) if scores.shape[1] == 2 else jnp.arange(scores.shape[1])
    with jax.enable_x64(True):  # Rounding the log-odds to float32 would tie rows whose scores differ.
        log_odds = _log_odds(jax.lax.stop_gradient(scores).astype(jnp.float64))
        rankings = jax.vmap(_rank, 1)(log_odds)
    return jnp.nanmean(jax.vmap(one)(rankings, y == classes[:, None]))


def _log_odds(scores: Float[Array, "n classes"]) -> Float[Array, "n ranked"]:
    """ln(p / (1 - p)) of each class, or of the second of two. Unlike p, it does not round to a tie near 1."""
    if scores.shape[1] == 2:
        return scores[:, 1:] - scores[:, :1]
    below = _below_the_top(scores)
    # Sorted, so that the same scores in another order of the classes give the very same sum.
    without_top = jax.nn.logsumexp(jnp.sort(below, 1)[:, :-1], 1, keepdims=True)
    without_own = jnp.log1p(jnp.exp(without_top) - jnp.exp(below))
    return below - jnp.where(below == 0, without_top, without_own)


def _below_the_top(scores: Float[Array, "n classes"]) -> Float[Array, "n classes"]:
    """Each score less its row's highest, so that an offset which they share takes up no digits."""
    top = jax.lax.stop_gradient(scores.max(1, keepdims=True))
    return jnp.where(scores == jnp.inf, 0, scores - jnp.where(top == -jnp.inf, 0, top))
