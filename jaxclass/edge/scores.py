"""`cv.scores`: every metric of every lane, each worked out when it is first asked for."""

from collections.abc import Iterator, Mapping

import numpy as np

from jaxclass.edge.outcomes import Outcomes
from jaxclass.edge.wording import label
from jaxclass.selection.held_out import HeldOut
from jaxclass.selection.job import Outcome
from jaxclass.selection.scoring import METRICS, Metric, for_each_target, measure, prepare_to_measure, unusable


class Scores(Mapping[str, np.ndarray]):
    """Metric name -> `[candidates, folds]`, with NaN for a failed lane.

    Iterating gives the metrics worked out so far. Any other built-in one can be looked up, with no refit.
    """

    def __init__(
        self, outcomes: Outcomes, count: int, metric: Metric, pooled: bool | None, per_target: bool
    ) -> None:
        self._outcomes, self._table, self._pooled = outcomes, outcomes.job.held_out, pooled
        self._per_target, self._by_target = per_target, {}
        self._shape = count, len(self._table.rows)
        always = ["error", "log_loss"] + (["micro_f1", "macro_f1"] if self._table.y.ndim == 3 else [])
        self._first = list(dict.fromkeys([metric, *(METRICS[name] for name in always)]))
        self._values = {metric.name: np.full(self._shape, np.nan) for metric in self._first}
        if by_fold := [metric for metric in self._first if not is_pooled(metric, self._table, pooled)]:
            prepare_to_measure(by_fold, self._table)

    def _record(self, outcome: Outcome, into: dict[str, np.ndarray], metrics: list[Metric]) -> np.ndarray:
        failed = np.asarray(outcome.info.failed, bool) | unusable(outcome.scores, self._table)
        for pooled in (False, True):
            if alike := [m for m in metrics if is_pooled(m, self._table, self._pooled) == pooled]:
                values = measure(alike, outcome.scores, self._table, pooled)
                for metric, row in zip(alike, values, strict=True):
                    into[metric.name][outcome.candidate] = np.where(failed, np.nan, row)
        return failed

    def _add(self, outcome: Outcome) -> np.ndarray:
        """Measure a fresh outcome, and say which of its folds failed."""
        failed = self._record(outcome, self._values, self._first)
        if self._per_target:
            pooled, metric = (
                is_pooled(self._first[0], self._table, self._pooled),
                for_each_target(self._first[0]),
            )
            self._by_target[outcome.candidate] = measure([metric], outcome.scores, self._table, pooled)[0]
        return failed | np.isnan(self._values[self._first[0].name][outcome.candidate])

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(f"no metric {name!r}; there are {', '.join(METRICS | self._values)}")
        if name not in self._values:
            fresh = {name: np.full(self._shape, np.nan)}
            for outcome in self._outcomes:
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
    """Left unsaid, a metric is pooled when it needs every class and each fold holds out one row."""
    return bool(
        metric.needs_every_class and table.sizes(table.scored_counts).max() == 1 if pooled is None else pooled
    )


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
