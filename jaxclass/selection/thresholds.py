"""Where to cut two-class scores: for the best value of a measure, or for a wanted rate.

A cut is a threshold on the log-odds, which keep their digits where posteriors round to 1.
"""

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from jaxclass.selection.bootstrap import Scored, under_weights
from jaxclass.selection.scoring import Metric

MEASURES = ("f1", "mcc", "error", "balanced_error")
RATES = ("recall", "precision", "specificity")
_FARTHEST = 1e30  # From a cut. An infinite score would have no posterior.
_ROUNDING = 1e-12  # Of a sum of weights, so that 9 rows of 10 reach a rate of 0.9.


class Counts(NamedTuple):
    """The weight of each outcome, at one cut or at each of many."""

    true_negative: np.ndarray
    false_positive: np.ndarray
    false_negative: np.ndarray
    true_positive: np.ndarray

    def rate(self, name: str) -> np.ndarray:
        right, wrong = {
            "recall": (self.true_positive, self.false_negative),
            "precision": (self.true_positive, self.false_positive),
            "specificity": (self.true_negative, self.false_positive),
        }[name]
        return _share(right, right + wrong)

    def merit(self, name: str) -> np.ndarray:
        """It rises as one of `MEASURES` gets better."""
        tn, fp, fn, tp = self
        if name == "f1":
            return _share(2 * tp, 2 * tp + fp + fn)
        if name == "mcc":
            return _share(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))
        if name == "balanced_error":
            return self.rate("recall") + self.rate("specificity")
        return tp + tn


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, 1)


class Goal(NamedTuple):
    """`name` is one of `MEASURES`; one of `RATES`, with the `least` of it; or "cost", with its matrix."""

    name: str
    least: float = 0.0
    cost: np.ndarray | None = None

    def __str__(self) -> str:
        return f"a {self.name} of {self.least:g}" if self.name in RATES else f"the best {self.name}"

    def best_of(self, counts: Counts) -> int:
        """The place of the best cut, and of equals the first. A rate that none has is come closest to."""
        if self.cost is not None:
            return int(np.argmin(self.cost.ravel() @ np.stack(counts)))
        if self.name in MEASURES:
            return int(np.argmax(counts.merit(self.name)))
        rate = counts.rate(self.name)
        reaches = rate >= min(self.least - _ROUNDING, rate.max())
        other = counts.true_negative if self.name == "recall" else counts.true_positive
        return int(np.argmax(np.where(reaches, other, -1)))


class Threshold(float):
    """The posterior of the positive class above which it is predicted, from `CrossValidation.threshold`.

    It is a float that remembers what it was tuned for, so that `estimate` can count that tuning.
    """

    cut: float
    goal: Goal | None

    def __new__(cls, cut: float, goal: Goal | None = None) -> Self:
        made = super().__new__(cls, np.exp(-np.logaddexp(0, -cut)))
        made.cut = cut
        made.goal = goal
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return Threshold, (self.cut, self.goal)


def as_threshold(value: Any) -> Threshold:
    if isinstance(value, Threshold):
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError(
            f"threshold must be a posterior from 0 to 1, such as cv.threshold() gives, but is {value!r}"
        )
    with np.errstate(divide="ignore"):
        return Threshold(float(np.log(float(value)) - np.log1p(-float(value))))


def log_odds(scores: np.ndarray) -> np.ndarray:
    return np.clip(scores[..., 1].astype(float) - scores[..., 0], -_FARTHEST, _FARTHEST)


def about_cut(scores: np.ndarray, cut: float) -> np.ndarray:
    """Scores whose most probable class is the one that the cut gives."""
    lead = np.clip(log_odds(scores) - cut, -_FARTHEST, _FARTHEST)
    return np.stack([np.zeros_like(lead), lead], -1).astype(scores.dtype)


class Ranking:
    """Rows by their log-odds.

    Attributes:
        cuts: From high to low: one above all scores, one halfway between any two, and one below all.
    """

    def __init__(self, scores: np.ndarray, y: np.ndarray) -> None:
        rising, rank = np.unique(-log_odds(scores), return_inverse=True)
        self.cuts = np.concatenate([[np.inf], -(rising[:-1] + rising[1:]) / 2, [-np.inf]])
        self._cell = 2 * (rank + 1) + y

    def counts(self, weight: np.ndarray) -> Counts:
        """At each of the cuts."""
        by_score = np.bincount(self._cell, weight, 2 * len(self.cuts)).reshape(-1, 2)
        above = np.cumsum(by_score, 0)
        below = above[-1] - above
        return Counts(below[:, 0], above[:, 0], below[:, 1], above[:, 1])


def tune(goal: Goal, scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Threshold:
    if len(np.unique(y)) < 2:
        raise ValueError("a threshold needs held-out rows of both classes")
    ranking = Ranking(scores, y)
    counts = ranking.counts(weight)
    best = goal.best_of(counts)
    if goal.name in RATES and counts.rate(goal.name)[best] < goal.least - _ROUNDING:
        most = counts.rate(goal.name)[best]
        raise ValueError(f"no threshold gives {goal} on the held-out rows; the most is {most:.4g}")
    return Threshold(float(ranking.cuts[best]), goal)


def missed_counts(
    threshold: Threshold, scores: np.ndarray, rows: Scored, draws: Iterable[np.ndarray]
) -> list[np.ndarray]:
    """For each draw of the rows: tune again on it, and count the outcomes among the rows that it missed."""
    ranking = Ranking(scores, rows.y)
    h = log_odds(scores)
    found = []
    for times in draws:
        cut = threshold.cut
        if threshold.goal is not None:
            counts = ranking.counts(rows.weight * times)
            cut = _middle_of_ties(ranking.cuts, counts, threshold.goal.best_of(counts))
        found.append(np.bincount(2 * rows.y + (h > cut), rows.weight * (times == 0), 4))
    return found


def _middle_of_ties(cuts: np.ndarray, counts: Counts, first: int) -> float:
    """A draw cannot tell apart the cuts that only rows which it missed lie between."""
    predicted = counts.true_positive + counts.false_positive
    last = np.searchsorted(predicted, predicted[first], "right") - 1
    return float(cuts[(first + last) // 2])


def of_counts(metric: Metric, counts: np.ndarray) -> np.ndarray:
    """A metric of the predicted classes, for each row of `Counts`: four rows stand for all."""
    y = np.array([0, 0, 1, 1], np.int32)
    scores = np.eye(2, dtype=np.float32)[[0, 1, 0, 1]]
    values = under_weights(scores[None], y, counts.astype(np.float32), function=metric.function)
    return np.asarray(values, float)[0]


def reads_only_classes(metric: Metric) -> bool:
    """Whether it depends on nothing but the predicted classes, and so on a threshold."""
    random = np.random.default_rng(0)
    y = np.arange(64, dtype=np.int32) % 2
    scores = (random.normal(size=(64, 2)) + np.eye(2)[y]).astype(np.float32)
    hard = np.eye(2, dtype=np.float32)[scores.argmax(1)]
    values = under_weights(
        np.stack([scores, hard]), y, np.ones((1, 64), np.float32), function=metric.function
    )
    return bool(np.isclose(*np.asarray(values)[:, 0], rtol=1e-6))
