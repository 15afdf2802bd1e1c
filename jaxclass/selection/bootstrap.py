"""A metric on resamples of scored rows, and on the rows that each resample misses."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxclass.engine.cache import HostProgram
from jaxclass.engine.padding import row_by_row
from jaxclass.selection.influence import pseudo_values
from jaxclass.selection.scoring import METRICS, Metric, is_for_numpy, row_losses

_BLOCK_ENTRIES = 2**22  # Of the counts of resamples that are held at a time: 32 MB.
# More are merged at random into so many. Sums of independent units are independent too, and this many give
# an interval's width to 2%.
_MOST_UNITS = 2000


class Scored(NamedTuple):
    """Rows of positive weight. Those of one unit, a group or the repeats of a row, are drawn together."""

    y: np.ndarray
    weight: np.ndarray
    unit: np.ndarray  # Numbered from 0, with no gaps.
    rows: float  # How many distinct rows of equal weight they are worth.

    @property
    def units(self) -> int:
        return int(self.unit.max()) + 1


def scored(y: np.ndarray, weight: np.ndarray, row: np.ndarray, group: Any) -> Scored:
    unit = np.unique(row if group is None else np.asarray(group)[row], return_inverse=True)[1]
    if unit.max() == 0:
        raise ValueError(f"an interval needs two or more scored {'rows' if group is None else 'groups'}")
    totals = np.bincount(row, weight)
    return Scored(y, weight, unit, totals.sum() ** 2 / np.sum(totals**2))


class Resampled(NamedTuple):
    whole: np.ndarray  # [candidates]
    drawn: np.ndarray  # [resamples, candidates]
    missed: np.ndarray  # NaN where a resample cannot give the metric.


def resample(
    metric: Metric,
    each: Iterable[np.ndarray],
    rows: Scored,
    count: int,
    seed: int,
    folds: Sequence[slice] = (slice(None),),
) -> Resampled:
    """`each` gives one candidate's scores after another. All get the same draws.

    AUC and average precision rank the rows within each of `folds`, and take the mean.
    """
    rows = _bundled(rows, seed)
    measure = _MeanLoss(metric, rows, folds) if metric.name in METRICS else _AnyMetric(metric, rows)
    items = map(measure.summarize, each)
    results = []
    for first in items:
        batch = np.stack([first, *itertools.islice(items, 4 * _BLOCK_ENTRIES // first.size)])
        parts = [measure(batch, counts) for counts in _draws(rows.units, count, measure.width, seed)]
        drawn = np.concatenate([part.drawn for part in parts])[:count]
        missed = np.concatenate([part.missed for part in parts])[:count]
        results.append((parts[0].whole, drawn, missed))
    return Resampled(*(np.concatenate(side, -1) for side in zip(*results, strict=True)))


def on_missed_rows(
    metric: Metric,
    scores_after: Callable[[np.ndarray], list[np.ndarray]],
    rows: Scored,
    count: int,
    seed: int,
    folds: Sequence[slice],
) -> np.ndarray:
    """`[resamples, scores]`: the metric of each of `scores_after(how often each row was drawn)`."""
    rows = _bundled(rows, seed)
    measure = _MeanLoss(metric, rows, folds) if metric.name in METRICS else _AnyMetric(metric, rows)
    values = []
    for counts in itertools.islice(_each_draw(rows.units, count, seed), count):
        summaries = np.stack(list(map(measure.summarize, scores_after(counts[rows.unit]))))
        values.append(measure(summaries, counts[None]).missed[0])
    return np.array(values)


def _each_draw(units: int, count: int, seed: int) -> Iterator[np.ndarray]:
    return itertools.chain.from_iterable(_draws(units, count, units, seed))


def _bundled(rows: Scored, seed: int) -> Scored:
    if rows.units <= _MOST_UNITS:
        return rows
    merged = np.random.default_rng([seed, 1]).permutation(rows.units) % _MOST_UNITS
    return rows._replace(unit=merged[rows.unit])


def row_draws(rows: Scored, count: int, seed: int, among: np.ndarray) -> Iterator[np.ndarray]:
    """How often each row is drawn, in those of the draws of `resample` that the mask `among` picks."""
    rows = _bundled(rows, seed)
    every = _each_draw(rows.units, count, seed)
    return (counts[rows.unit] for counts in itertools.compress(every, among))


def _draws(units: int, count: int, width: int, seed: int) -> Iterator[np.ndarray]:
    """How often each resample draws each unit, in blocks of equal size. A resample takes `width` entries."""
    random = np.random.default_rng(seed)
    blocks = -(-count * width // _BLOCK_ENTRIES)
    size = -(-count // blocks)
    for _ in range(-(-count // size)):
        picks = random.integers(units, size=(size, units)) + units * np.arange(size)[:, None]
        yield np.bincount(picks.ravel(), minlength=size * units).reshape(size, units)


class _MeanLoss:
    """A built-in metric, as the mean over strata of the weighted mean of a number for each row.

    The balanced error has a stratum for each class, and the others have one. A cell is the rows that one unit
    has in one stratum.
    """

    def __init__(self, metric: Metric, rows: Scored, folds: Sequence[slice]) -> None:
        self._metric = metric
        self._rows = rows
        self._folds = folds
        self._by_class = metric.name == "balanced_error" and rows.y.ndim == 1
        stratum = np.unique(rows.y, return_inverse=True)[1] if self._by_class else 0
        cells, self._cell = np.unique(stratum * rows.units + rows.unit, return_inverse=True)
        self._stratum, self._unit = np.divmod(cells, rows.units)
        self._starts = np.unique(self._stratum, return_index=True)[1]
        self._weight = np.bincount(self._cell, rows.weight)
        self.width = len(cells)

    def summarize(self, scores: np.ndarray) -> np.ndarray:
        """Each cell's weighted sum."""
        y = self._rows.y
        if self._by_class:
            losses = scores.argmax(1) != y
        elif self._metric.needs_every_class:
            losses = pseudo_values(self._metric.name, scores, y, self._rows.weight, self._folds)
        else:
            losses = np.nan_to_num(_row_losses(self._metric, scores, y), nan=np.nan, posinf=1e30)
        return np.bincount(self._cell, self._rows.weight * losses)

    def __call__(self, sums: np.ndarray, counts: np.ndarray) -> Resampled:
        means = np.add.reduceat(sums, self._starts, 1) / np.add.reduceat(self._weight, self._starts)
        # A resample misses each unit with the chance 1 / e.
        some_missed = 1 - (1 - 1 / np.e) ** np.bincount(self._stratum) if self._by_class else 1.0
        drawn = self._under(counts, sums, means, 1.0)
        return Resampled(means.mean(1), drawn, self._under(counts == 0, sums, means, some_missed))

    def _under(self, counts: np.ndarray, sums: np.ndarray, means: np.ndarray, chance: Any) -> np.ndarray:
        """A stratum that a resample lacks stands at its mean over all rows.

        Where it does occur, its departure from that mean is divided by the `chance` of occurring, so that on
        average it counts in full (Horvitz and Thompson 1952).
        """
        counts = counts[:, self._unit]
        totals = np.add.reduceat(counts * self._weight, self._starts, 1)
        say = (totals > 0) / chance
        factors = say / np.where(totals > 0, totals, 1)
        values = (counts * factors[:, self._stratum]) @ sums.T + (1 - say) @ means.T
        return np.where(totals.any(1, keepdims=True), values / len(self._starts), np.nan)


class _AnyMetric:
    """The user's function, called with the weights of each resample."""

    def __init__(self, metric: Metric, rows: Scored) -> None:
        self._function = metric.function
        self._rows = rows
        self.width = rows.y.size

    def summarize(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def __call__(self, scores: np.ndarray, counts: np.ndarray) -> Resampled:
        y, weight, unit, _ = self._rows
        every = np.concatenate([np.ones_like(counts[:1]), counts, counts == 0]).astype(weight.dtype)
        values = np.asarray(
            under_weights(scores, y, every[:, unit] * weight, function=self._function), float
        ).T
        return Resampled(values[0], *np.split(values[1:], 2))


def _row_losses(metric: Metric, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    if is_for_numpy([metric], scores):
        return row_losses(metric, scores, y).reshape(len(y), -1).mean(1)
    return row_by_row(functools.partial(_of_rows, function=metric.function), scores, y)


@HostProgram
def _of_rows(scores: Array, y: Array, function: Callable[..., Array]) -> Array:
    return jax.vmap(function)(scores[:, None], y[:, None])


@HostProgram
def under_weights(scores: Array, y: Array, weights: Array, function: Callable[..., Array]) -> Array:
    """`[candidates, resamples]`."""
    return jax.lax.map(lambda one: jax.vmap(functools.partial(function, one, y))(weights), scores)
