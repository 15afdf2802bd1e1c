"""What resampling the out-of-fold scores says: the winner's real worth, and how candidates differ."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from jaxclass.edge.estimates import Estimate, percentiles, with_interval
from jaxclass.edge.outcomes import Outcomes
from jaxclass.edge.rankings import Rankings
from jaxclass.selection.bootstrap import Resampled, Scored, resample, scored
from jaxclass.selection.choice import Simplicity, pick
from jaxclass.selection.held_out import HeldOut
from jaxclass.selection.scoring import METRICS, Metric


def ranks_across_folds(table: HeldOut, pooled: bool | None) -> bool:
    """Rankings stay within each fold, unless they are `pooled` or a fold has one class."""
    mixed = (table.scored_counts > 0).sum(-1) > 1
    return bool(pooled) or not mixed.reshape(len(mixed), -1).any(1).all()


class OutOfFold:
    """The held-out rows of all folds together. Candidates that are not `eligible` get NaN."""

    def __init__(
        self,
        outcomes: Outcomes,
        rankings: Rankings,
        eligible: np.ndarray,
        pooled: bool | None,
        resamples: int,
        seed: int,
    ) -> None:
        table = outcomes.job.held_out
        live = table.weight > 0
        self._outcomes = outcomes
        self._rankings = rankings
        self._eligible = eligible
        self._draws = resamples, seed
        self._live = live
        self._classes = table.scored_counts.shape[-1]
        self._across_folds = ranks_across_folds(table, pooled)
        ends = [live.sum()] if self._across_folds else np.cumsum(live.sum(1))
        self._folds = list(itertools.starmap(slice, itertools.pairwise([0, *ends])))
        self.rows: Scored = scored(
            table.y[live], table.weight[live], table.rows[live], outcomes.job.data.group
        )

    def _resample(self, metric: Metric, each: Iterable[np.ndarray]) -> Resampled:
        whole, drawn, missed = resample(metric, each, self.rows, *self._draws, self._folds)
        if metric.name not in METRICS:
            # It may run high or low on the few rows that a resample misses, as when they lack a class.
            finite = np.isfinite(missed) & np.isfinite(whole)
            excess = np.subtract(missed, whole, np.zeros_like(missed), where=finite)
            missed = missed - excess.sum(0) / np.maximum(finite.sum(0), 1)
        return Resampled(whole, drawn, missed)

    def _resampled(self, metric: Metric) -> Resampled:
        # A user's function is given the rows of all folds at once.
        together = metric.ranks and (self._across_folds or metric.name not in METRICS)
        order = []

        def each() -> Iterator[np.ndarray]:
            for outcome in self._rankings if together else self._outcomes:
                if self._eligible[outcome.candidate]:
                    order.append(outcome.candidate)
                    yield (self._rankings.scores(outcome) if together else outcome.scores)[self._live]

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
        chosen = np.arange(len(winners)), winners
        values = np.where(np.isfinite(choosing.drawn[chosen]), missed[chosen], np.nan)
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
