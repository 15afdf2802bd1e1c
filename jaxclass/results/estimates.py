"""Scores with intervals: on test rows, and from resampling the out-of-fold scores."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from jaxclass.core.checks import require_count, require_seed
from jaxclass.engine.task import HeldOut, Task
from jaxclass.selection.bootstrap import Resampled, Scored, resample, row_draws, scored
from jaxclass.selection.choice import Simplicity, pick
from jaxclass.selection.scoring import METRICS, Metric
from jaxclass.selection.thresholds import Threshold, missed_counts, of_counts, reads_only_classes

_SHARES_OF_ROWS = ("error", "top5_error")


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate:
    """`value` estimates `metric` on new rows. The truth is from `low` to `high`, with confidence `level`."""

    metric: str
    value: float
    low: float
    high: float
    level: float

    def __repr__(self) -> str:
        interval = f"{100 * self.level:g}% interval {self.low:.4g} to {self.high:.4g}"
        return f"<Estimate: {self.metric} {self.value:.4g}, {interval}>"


def require_level(level: Any) -> None:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9, but is {level!r}")


def require_options(level: Any, resamples: Any, seed: Any) -> None:
    require_level(level)
    require_count("resamples", resamples, 20)
    require_seed(seed)


def percentiles(values: np.ndarray, level: float, metric: Metric) -> np.ndarray:
    """The ends of the middle share `level` along the first axis, less resamples that gave NaN."""
    if np.isnan(values).mean(0).max() > 0.5:
        raise ValueError(f"most resamples cannot give {metric.name}: a class has too few rows or groups")
    return np.nanquantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)


def with_interval(metric: Metric, value: float, values: np.ndarray, rows: Scored, level: float) -> Estimate:
    """Resampling finds no spread where there are no errors, so an error's interval holds Wilson's too."""
    from scipy.special import ndtri

    low, high = percentiles(values, level, metric)
    if metric.name in _SHARES_OF_ROWS:
        n = min(rows.rows, rows.units) if value in (0, 1) else rows.rows
        bonus = ndtri((1 + level) / 2) ** 2 / n
        centre = value + bonus / 2
        half = np.sqrt(bonus * max(value * (1 - value), 0) + bonus**2 / 4)
        low, high = np.clip(
            [min(low, (centre - half) / (1 + bonus)), max(high, (centre + half) / (1 + bonus))], 0, 1
        )
    if metric.needs_every_class:  # Pseudo-values may overstep their range.
        value, low, high = np.clip([value, low, high], -1 if metric.name == "mcc" else 0, 1)
    return Estimate(metric.name, float(value), float(min(low, value)), float(max(high, value)), level)


def on_test_rows(
    metric: Metric, scores: np.ndarray, rows: Scored, level: float, resamples: int, seed: int
) -> Estimate:
    """Clopper and Pearson's exact interval for a count of independent errors; else the bootstrap's."""
    from scipy.special import betaincinv

    n = len(rows.y)
    exact = (
        metric.name in _SHARES_OF_ROWS and rows.y.ndim == 1 and rows.units == n and not np.ptp(rows.weight)
    )
    (value,), drawn, _ = resample(metric, [scores], rows, 1 if exact else resamples, seed)
    if not exact:
        return with_interval(metric, value, drawn[:, 0], rows, level)
    wrong = round(value * n)
    low = betaincinv(wrong, n - wrong + 1, (1 - level) / 2) if wrong else 0
    high = betaincinv(wrong + 1, n - wrong, (1 + level) / 2) if wrong < n else 1
    return Estimate(metric.name, wrong / n, float(low), float(high), level)


def ranks_across_folds(table: HeldOut, pooled: bool | None) -> bool:
    """Rankings stay within each fold, unless they are `pooled` or a fold has one class."""
    mixed = (table.scored_counts > 0).sum(-1) > 1
    return bool(pooled) or not mixed.reshape(len(mixed), -1).any(1).all()


class OutOfFold:
    """The held-out rows of all folds together. Candidates that are not `eligible` get NaN."""

    def __init__(
        self,
        task: Task,
        scores_of_each: Callable[[bool], Iterable[tuple[int, np.ndarray]]],
        eligible: np.ndarray,
        pooled: bool | None,
        resamples: int,
        seed: int,
    ) -> None:
        """`scores_of_each(levelled)` gives each candidate and its held-out scores."""
        table = task.held_out
        live = table.weight > 0
        self._scores_of_each = scores_of_each
        self._eligible = eligible
        self.resamples = resamples
        self.seed = seed
        self._live = live
        self._classes = task.data.n_classes
        self._across_folds = ranks_across_folds(table, pooled)
        ends = [live.sum()] if self._across_folds else np.cumsum(live.sum(1))
        self.folds = list(itertools.starmap(slice, itertools.pairwise([0, *ends])))
        self.rows: Scored = scored(table.y[live], table.weight[live], table.rows[live], task.data.group)

    def _resample(self, metric: Metric, each: Iterable[np.ndarray]) -> Resampled:
        whole, drawn, missed = resample(metric, each, self.rows, self.resamples, self.seed, self.folds)
        if metric.name not in METRICS:
            # It may run high or low on the few rows that a resample misses, as when they lack a class.
            finite = np.isfinite(missed) & np.isfinite(whole)
            excess = np.subtract(missed, whole, np.zeros_like(missed), where=finite)
            missed = missed - excess.sum(0) / np.maximum(finite.sum(0), 1)
        return Resampled(whole, drawn, missed)

    def ranks_together(self, metric: Metric) -> bool:
        """A user's function is given the rows of all folds at once."""
        return metric.ranks and (self._across_folds or metric.name not in METRICS)

    def eligible_scores(self, levelled: bool) -> dict[int, np.ndarray]:
        """By candidate, in grid order, on the `rows`."""
        each = self._scores_of_each(levelled)
        found = {candidate: scores[self._live] for candidate, scores in each if self._eligible[candidate]}
        return dict(sorted(found.items()))

    def resampled(self, metric: Metric) -> Resampled:
        order = []

        def each() -> Iterator[np.ndarray]:
            for candidate, scores in self._scores_of_each(self.ranks_together(metric)):
                if self._eligible[candidate]:
                    order.append(candidate)
                    yield scores[self._live]

        def in_grid_order(values: np.ndarray) -> np.ndarray:
            result = np.full((*values.shape[:-1], len(self._eligible)), np.nan)
            result[..., order] = values
            return result

        return Resampled(*map(in_grid_order, self._resample(metric, each())))

    def estimate(
        self,
        metric: Metric,
        chooser: Metric,
        margins: np.ndarray,
        simple: Simplicity,
        level: float,
        threshold: Threshold | None = None,
    ) -> Estimate:
        """Choose again on each resample, and score that winner on the rows that the resample missed."""
        choosing = self.resampled(chooser)
        winners = pick(chooser.sign * choosing.drawn, margins, simple)
        chosen = np.arange(len(winners)), winners
        if threshold is not None and reads_only_classes(metric):
            missed = self._missed_at(threshold, metric, winners)
        else:
            missed = (choosing if metric == chooser else self.resampled(metric)).missed[chosen]
        values = np.where(np.isfinite(choosing.drawn[chosen]), missed, np.nan)
        percentiles(values, level, metric)
        return with_interval(metric, np.nanmean(values), values, self.rows, level)

    def _missed_at(self, threshold: Threshold, metric: Metric, winners: np.ndarray) -> np.ndarray:
        """Each resample tunes the threshold again, for its own winner."""
        counts = np.zeros((len(winners), 4))
        for candidate, scores in self._scores_of_each(self._across_folds):
            won = winners == candidate
            if won.any():
                draws = row_draws(self.rows, self.resamples, self.seed, won)
                counts[won] = missed_counts(threshold, scores[self._live], self.rows, draws)
        has_both_classes = counts.reshape(-1, 2, 2).any(2).all(1)
        return np.where(has_both_classes | (not metric.needs_every_class), of_counts(metric, counts), np.nan)

    def differences(
        self, metric: Metric, against: int, level: float, others: list[np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Columns with a row for each candidate, each of `others`, and guessing the commonest class."""
        y = self.rows.y
        weight = self.rows.weight
        shares = np.tensordot(weight, y[..., None] == np.arange(self._classes), 1) / weight.sum()
        prior = np.broadcast_to(
            np.log(np.maximum(shares, 1e-12), dtype=weight.dtype), (len(y), *shares.shape)
        )
        sides = (
            self.resampled(metric),
            self._resample(metric, [*(each[self._live] for each in others), prior]),
        )
        whole, drawn, _ = (np.concatenate(pair, -1) for pair in zip(*sides, strict=True))
        ends = np.full((2, len(whole)), np.nan)
        known = ~np.isnan(whole)
        ends[:, known] = percentiles(drawn[:, known] - drawn[:, [against]], level, metric)
        return {metric.name: whole, "difference": whole - whole[against], "low": ends[0], "high": ends[1]}
