"""A metric on resamples of scored rows, and on the rows that each resample misses."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxclass.selection.compiling import host_program
from jaxclass.selection.scoring import METRICS, Metric

_BLOCK_ENTRIES = 2**22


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
    metric: Metric, each: Iterable[np.ndarray], rows: Scored, count: int, seed: int, folds: Any = None
) -> Resampled:
    """`each` gives one candidate's scores after another. All get the same draws.

    With `folds`, a mask `[folds, width]` of the rows' places, the metric is the mean of those of the folds.
    """
    by_row, results = metric == METRICS.get(metric.name) and not metric.needs_every_class, []

    def summed(scores: np.ndarray) -> np.ndarray:
        losses = np.nan_to_num(_of_rows(scores, rows.y, metric.function), nan=np.nan, posinf=1e30)
        return np.bincount(rows.unit, rows.weight * losses)

    def mean_loss(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return counts @ sums.T / (counts @ np.bincount(rows.unit, rows.weight))[:, None]

    mask = np.ones((1, len(rows.y)), bool) if folds is None else folds
    place = np.maximum(mask.cumsum() - 1, 0).reshape(mask.shape)

    def any_metric(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        weights = counts.astype(rows.weight.dtype)[:, rows.unit[place]] * (rows.weight[place] * mask)
        values = np.asarray(_under_weights(scores[:, place], rows.y[place], weights, metric.function), float)
        shares = np.where(np.isnan(values), 0, weights.sum(-1) / weights[0].sum(-1))
        with np.errstate(invalid="ignore"):
            return ((shares * np.where(shares > 0, values, 0)).sum(-1) / shares.sum(-1)).T

    items, measure = (map(summed, each), mean_loss) if by_row else (iter(each), any_metric)
    for first in items:
        batch = np.stack([first, *itertools.islice(items, 4 * _BLOCK_ENTRIES // first.size)])
        parts = [
            np.split(measure(batch, counts), [1, len(counts) // 2 + 1])
            for counts in _draws(rows, count, seed)
        ]
        whole, drawn, missed = (np.concatenate(side)[:count] for side in zip(*parts, strict=True))
        results.append((whole[0], drawn, missed))
    return Resampled(*(np.concatenate(side, -1) for side in zip(*results, strict=True)))


def _draws(rows: Scored, count: int, seed: int) -> Iterator[np.ndarray]:
    """Blocks of weights on the units: all ones, then some resamples, then what each of those misses."""
    random, units = np.random.default_rng(seed), rows.units
    blocks = -(-count * rows.y.size // _BLOCK_ENTRIES)
    size = -(-count // blocks)
    for _ in range(-(-count // size)):
        picks = random.integers(units, size=(size, units)) + units * np.arange(size)[:, None]
        counts = np.bincount(picks.ravel(), minlength=size * units).reshape(size, units)
        yield np.concatenate([np.ones((1, units)), counts, counts == 0])


@host_program("function")
def _of_rows(scores: Array, y: Array, function: Callable[..., Array]) -> Array:
    return jax.vmap(function)(scores[:, None], y[:, None])


@host_program("function")
def _under_weights(scores: Array, y: Array, weights: Array, function: Callable[..., Array]) -> Array:
    """`[candidates, resamples, folds]`."""
    return jax.lax.map(lambda one: jax.vmap(functools.partial(jax.vmap(function), one, y))(weights), scores)
