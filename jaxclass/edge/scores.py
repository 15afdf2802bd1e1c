"""`cv.scores`: every metric of every lane, each worked out when it is first asked for."""

import collections
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from jaxclass.edge.outcomes import Outcomes
from jaxclass.edge.rankings import Rankings
from jaxclass.edge.wording import label
from jaxclass.selection.held_out import HeldOut
from jaxclass.selection.job import Outcome
from jaxclass.selection.scoring import METRICS, Metric, for_each_target, measure, prepare_to_measure, unusable


class Scores(Mapping[str, np.ndarray]):
    """Metric name -> `[candidates, folds]`, with NaN for a failed lane.

    Iterating gives the metrics worked out so far. Any other built-in one can be looked up, with no refit.
    """

    def __init__(
        self,
        outcomes: Outcomes,
        rankings: Rankings,
        count: int,
        metric: Metric,
        pooled: bool | None,
        per_target: bool,
    ) -> None:
        self._outcomes, self._table, self._pooled = outcomes, outcomes.job.held_out, pooled
        self._rankings = rankings
        self._per_target, self._by_target = per_target, {}
        self._shape = count, len(self._table.rows)
        always = ["error", "log_loss"] + (["micro_f1", "macro_f1"] if self._table.y.ndim == 3 else [])
        self._first = list(dict.fromkeys([metric, *(METRICS[name] for name in always)]))
        self._values = {metric.name: np.full(self._shape, np.nan) for metric in self._first}
        if by_fold := [metric for metric in self._first if not is_pooled(metric, self._table, pooled)]:
            prepare_to_measure(by_fold, self._table)

    def _ranks_across_folds(self, metric: Metric) -> bool:
        return metric.ranks and is_pooled(metric, self._table, self._pooled)

    def _each_for(self, metric: Metric) -> Iterable[Outcome]:
        """The outcomes, with all that it takes to measure them by this metric."""
        return self._rankings if self._ranks_across_folds(metric) else self._outcomes

    def _measure(self, metrics: list[Metric], outcome: Outcome) -> np.ndarray:
        """`[metrics, folds]`, of metrics that are all measured in the way of the first."""
        scores = self._rankings.scores(outcome) if self._ranks_across_folds(metrics[0]) else outcome.scores
        return measure(metrics, scores, self._table, is_pooled(metrics[0], self._table, self._pooled))

    def _record(self, outcome: Outcome, into: dict[str, np.ndarray], metrics: list[Metric]) -> np.ndarray:
        failed = np.asarray(outcome.info.failed, bool) | unusable(outcome.scores, self._table)
        ways = collections.defaultdict(list)
        for metric in metrics:
            pooled = is_pooled(metric, self._table, self._pooled)
            ways[pooled, self._ranks_across_folds(metric)].append(metric)
        for alike in ways.values():
            for metric, row in zip(alike, self._measure(alike, outcome), strict=True):
                into[metric.name][outcome.candidate] = np.where(failed, np.nan, row)
        return failed

    def _add(self, outcome: Outcome) -> np.ndarray:
        """Measure a fresh outcome, and say which of its folds failed."""
        failed = self._record(outcome, self._values, self._first)
        if self._per_target:
            (self._by_target[outcome.candidate],) = self._measure([for_each_target(self._first[0])], outcome)
        return failed | np.isnan(self._values[self._first[0].name][outcome.candidate])

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(f"no metric {name!r}; there are {', '.join(METRICS | self._values)}")
        if name not in self._values:
            fresh = {name: np.full(self._shape, np.nan)}
            for outcome in self._each_for(METRICS[name]):
                self._record(outcome, fresh, [METRICS[name]])
            self._values |= fresh
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values or name in METRICS

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._values))

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


def is_pooled(metric: Metric, table: HeldOut, pooled: bool | None) -> bool:
    """Left unsaid, a metric is pooled when one row cannot give it and each fold holds out one row."""
    if pooled is not None:
        return bool(pooled)
    return (metric.needs_every_class or metric.ranks) and bool(table.sizes(table.scored_counts).max() == 1)


def require_defined(metric: Metric, table: HeldOut, pooled: bool, classes: np.ndarray) -> None:
    """Refuse a metric that some fold cannot give, before anything is fitted."""
    if not metric.needs_every_class or table.y.ndim == 3:  # Targets that a fold cannot measure are skipped.
        return
    repeats = np.unique(table.repeat)
    totals = np.stack([table.scored_counts[table.repeat == repeat].sum(0) for repeat in repeats])
    counts = totals[np.searchsorted(repeats, table.repeat)] if pooled else table.scored_counts
    rows = (table.scored_counts + table.training_counts).max(0)
    if not (lacking := (counts == 0) & (rows > 0)).any():
        return
    number = min(np.flatnonzero(lacking.any(0)), key=lambda number: rows[number])
    fewer = (
        f"at most {rows[number]} folds" if 2 <= rows[number] < len(counts) / len(repeats) else "other folds"
    )
    remedy = "" if pooled else ", or pass pooled=True to score all held-out rows together"
    raise ValueError(
        f"{metric.name} needs every class in every fold, but fold {np.argmax(lacking[:, number])} holds out "
        f"none of the {rows[number]} rows of class {label(classes, number)}; use {fewer}{remedy}"
    )
