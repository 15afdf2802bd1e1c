"""A blend's weights from the out-of-fold scores, and an estimate that counts their choosing."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from jaxclass.engine.task import Task
from jaxclass.results.estimates import Estimate, OutOfFold, percentiles, with_interval
from jaxclass.selection.blending import greedy_weights, likelihoods, mixed
from jaxclass.selection.bootstrap import on_missed_rows
from jaxclass.selection.scoring import Metric

_LEAST_RESAMPLES = 20
_MOST_ROWS = 4000  # That choose one blend of a resample. Fewer rows can only make the estimate cautious.


def _training_weight(task: Task) -> np.ndarray:
    """Rows count as they do in training, so that a blend keeps to `class_weight`."""
    table = task.held_out
    return np.asarray(task.training_data.weight)[table.rows[table.weight > 0]]


def blend_weights(out_of_fold: OutOfFold, task: Task) -> dict[int, float]:
    """By candidate, the heaviest first, without those of weight 0."""
    scores = out_of_fold.eligible_scores(levelled=False)
    likelihood = np.stack([likelihoods(each, out_of_fold.rows.y) for each in scores.values()])
    weights = greedy_weights(likelihood, _training_weight(task))
    candidates = list(scores)
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return {candidates[place]: float(weights[place]) for place in order}


def estimate_blend(out_of_fold: OutOfFold, task: Task, metric: Metric, level: float) -> Estimate:
    """Each resample blends again, and is scored on the rows that it missed; and a leak is added back.

    The scores of the drawn rows come from fits that saw the missed rows' labels, which a blend of many
    candidates exploits: among 200 on noise, it seems to err on 43% of the missed rows.
    """
    blender = _Blender(out_of_fold, task, metric)
    resamples = out_of_fold.resamples
    seed = out_of_fold.seed

    def missed(scores_after: Callable[[np.ndarray], list[np.ndarray]], count: int) -> np.ndarray:
        return on_missed_rows(metric, scores_after, out_of_fold.rows, count, seed, out_of_fold.folds)

    (values,) = missed(blender.from_all_rows, resamples).T
    percentiles(values, level, metric)
    leak = 0.0
    if len(blender.parts) > 1:
        count = max(resamples // 4, _LEAST_RESAMPLES)
        own, other = missed(blender.from_one_fold, count).T
        sign = metric.sign
        leak = sign * _leak(whole=sign * values[:count], own=sign * own, other=sign * other)
    # The leak is only roughly known, so the interval holds the values with and without it.
    plain = with_interval(metric, np.nanmean(values), values, out_of_fold.rows, level)
    cautious = with_interval(metric, np.nanmean(values) + leak, values + leak, out_of_fold.rows, level)
    return dataclasses.replace(
        cautious, low=min(plain.low, cautious.low), high=max(plain.high, cautious.high)
    )


def _leak(whole: np.ndarray, own: np.ndarray, other: np.ndarray) -> float:
    """From each resample's losses, with weights from all drawn rows, a row's own fold, or another fold.

    Weights from its own fold cannot leak, as one fit scored that whole fold and saw none of it. So the leak
    is what another fold's weights gain on those. It is at most what the whole's gain, with their more rows.
    """
    return max(float(min(np.nanmean(own - other), np.nanmean(own - whole))), 0)


class _Blender:
    """The blended scores of all rows, for a resample that drew each so often."""

    def __init__(self, out_of_fold: OutOfFold, task: Task, metric: Metric) -> None:
        scores = out_of_fold.eligible_scores(levelled=False)
        self._likelihood = np.stack([likelihoods(each, out_of_fold.rows.y) for each in scores.values()])
        if out_of_fold.ranks_together(metric):
            scores = out_of_fold.eligible_scores(levelled=True)
        self._scores = list(scores.values())
        self._weight = _training_weight(task)
        self._random = np.random.default_rng(out_of_fold.seed)
        self.parts = _parts(task, out_of_fold.rows.unit)

    def _weights(self, counts: np.ndarray, part: slice) -> np.ndarray:
        drawn = part.start + self._random.permutation(np.flatnonzero(counts[part]))[:_MOST_ROWS]
        if not len(drawn):
            return np.full(len(self._scores), 1 / len(self._scores))
        return greedy_weights(self._likelihood[:, drawn], counts[drawn] * self._weight[drawn])

    def _mixed(self, weights: np.ndarray, part: slice) -> np.ndarray:
        members = np.flatnonzero(weights)
        return mixed((self._scores[member][part] for member in members), weights[members])

    def from_all_rows(self, counts: np.ndarray) -> list[np.ndarray]:
        whole = slice(0, len(counts))
        return [self._mixed(self._weights(counts, whole), whole)]

    def from_one_fold(self, counts: np.ndarray) -> list[np.ndarray]:
        """With each fold's own weights, and with another's."""
        own = np.array([self._weights(counts, part) for part in self.parts])
        other = np.roll(own, self._random.integers(1, len(own)), axis=0)
        return [np.concatenate(list(map(self._mixed, weights, self.parts))) for weights in (own, other)]


def _parts(task: Task, unit: np.ndarray) -> list[slice]:
    """Each fold's place among the scored rows."""
    ends: list[int] = np.cumsum(np.sum(task.held_out.weight > 0, 1)).tolist()
    parts = list(itertools.starmap(slice, itertools.pairwise([0, *ends])))
    if any(len(np.unique(unit[part])) < 2 for part in parts):
        raise ValueError("a blend's estimate needs two rows, or groups, in every fold; use fewer folds")
    return parts
