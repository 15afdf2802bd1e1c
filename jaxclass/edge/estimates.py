"""A score with its interval."""

import dataclasses
import numbers
from typing import Any

import numpy as np

from jaxclass.core.folds import require_count, require_seed
from jaxclass.selection.bootstrap import Scored, resample
from jaxclass.selection.scoring import Metric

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
        centre, half = value + bonus / 2, np.sqrt(bonus * max(value * (1 - value), 0) + bonus**2 / 4)
        low, high = np.clip(
            [min(low, (centre - half) / (1 + bonus)), max(high, (centre + half) / (1 + bonus))], 0, 1
        )
    if metric.needs_every_class:  # These are shares, which pseudo-values may overstep.
        value, low, high = np.clip([value, low, high], 0, 1)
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
