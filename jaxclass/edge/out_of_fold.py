"""What resampling the out-of-fold scores says: the winner's real worth, and how candidates differ."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxclass.edge.estimates import Estimate, percentiles, with_interval
from jaxclass.edge.outcomes import Outcomes
from jaxclass.selection.bootstrap import Resampled, Scored, resample, scored
from jaxclass.selection.choice import Simplicity, pick
from jaxclass.selection.scoring import RANKINGS, Metric


class OutOfFold:
    """The held-out rows of all folds together. Candidates that are not `eligible` get NaN.

    Rankings stay within each fold, unless they are `pooled` or a fold has one class.
    """

    def __init__(
        self, outcomes: Outcomes, eligible: np.ndarray, pooled: bool | None, resamples: int, seed: int
    ) -> None:
        table, group = outcomes.job.held_out, outcomes.job.data.group
        self._outcomes, self._eligible, self._draws = outcomes, eligible, (resamples, seed)
        self._live = live = table.weight > 0
        self._classes = table.scored_counts.shape[-1]
        self.rows: Scored = scored(table.y[live], table.weight[live], table.rows[live], group)
        mixed = ((table.scored_counts > 0).sum(-1) > 1).reshape(len(live), -1).any(1).all()
        self._by_fold = RANKINGS if mixed and not pooled else ()

    def _resample(self, metric: Metric, each: Iterable[np.ndarray]) -> Resampled:
        if metric not in self._by_fold:
            return resample(metric, each, self.rows, *self._draws)
        whole, drawn, missed = resample(metric, each, self.rows, *self._draws, self._live)
        # Average precision runs high on the few rows of a fold that a resample misses.
        excess = np.nansum(missed - whole, 0) / np.maximum(np.isfinite(missed).sum(0), 1)
        return Resampled(whole, drawn, np.clip(missed - excess, 0, 1))

    def _resampled(self, metric: Metric) -> Resampled:
        order = []

        def each() -> Iterator[np.ndarray]:
            for outcome in self._outcomes:
                if self._eligible[outcome.candidate]:
                    order.append(outcome.candidate)
                    yield outcome.scores[self._live]

        def in_grid_order(values: np.ndarray) -> np.ndarray:
            result = np.full((*values.shape[:-1], len(self._eligible)), np.nan)
            result[..., order] = values
            return result

        return Resampled(*map(in_grid_order, self._resample(metric, each())))

    def estimate(
        self, metric: Metric, chooser: Metric, margins: np.ndarray, simple: Simplicity, level: float
    ) -> Estimate:
        """Choose again on each resample, and score that winner on the rows that the resample missed."""
        choosing = self._resampled(chooser)
        missed = (choosing if metric == chooser else self._resampled(metric)).missed
        winners = pick(chooser.sign * choosing.drawn, margins, simple)
        values = (
            missed[np.arange(len(winners)), winners] + 0 * choosing.drawn[np.arange(len(winners)), winners]
        )
        percentiles(values, level, metric)
        return with_interval(metric, np.nanmean(values), values, self.rows, level)

    def differences(self, metric: Metric, against: int, level: float) -> dict[str, np.ndarray]:
        """Columns with a row for each candidate, and a last one for always guessing the commonest class."""
        y, weight = self.rows.y, self.rows.weight
        shares = np.tensordot(weight, y[..., None] == np.arange(self._classes), 1) / weight.sum()
        prior = np.broadcast_to(
            np.log(np.maximum(shares, 1e-12), dtype=weight.dtype), (len(y), *shares.shape)
        )
        sides = self._resampled(metric), self._resample(metric, [prior])
        whole, drawn, _ = (np.concatenate(pair, -1) for pair in zip(*sides, strict=True))
        ends, known = np.full((2, len(whole)), np.nan), ~np.isnan(whole)
        ends[:, known] = percentiles(drawn[:, known] - drawn[:, [against]], level, metric)
        return {metric.name: whole, "difference": whole - whole[against], "low": ends[0], "high": ends[1]}
