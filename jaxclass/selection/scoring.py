"""Metrics by name, and their values over the folds of one candidate."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclass.core.user_code import watch
from jaxclass.functional import metrics
from jaxclass.selection.compiling import compile_aside, host_program
from jaxclass.selection.directions import Directed
from jaxclass.selection.held_out import HeldOut
from jaxclass.selection.probes import probe


class Metric(NamedTuple):
    name: str
    function: Callable[..., Any]
    sign: int = 1  # Times the value, lower is better.
    needs_every_class: bool = False
    ranks: bool = False  # It compares rows with one another, whose scores must be on one scale.


METRICS = {
    metric.name: metric
    for metric in (
        Metric("error", metrics.error),
        Metric("log_loss", metrics.log_loss),
        Metric("brier", metrics.brier),
        Metric("top5_error", metrics.top5_error),
        Metric("balanced_error", metrics.balanced_error, 1, True),
        Metric("auc", metrics.auc, -1, True, ranks=True),
        Metric("average_precision", metrics.average_precision, -1, True, ranks=True),
        Metric("f1", metrics.f1, -1, True),
        Metric("micro_f1", metrics.micro_f1, -1, True),
        Metric("macro_f1", metrics.macro_f1, -1, True),
    )
}


def as_metric(metric: Any, shape: tuple[int, ...]) -> Metric:
    """A metric by its name or function, for scores of `shape` a row.

    A function's direction is the one in which it rewards perfect scores. If that is not evident, it is the
    one that was given, and by default lower is better.
    """
    require_metric(metric)
    function = metric.function if isinstance(metric, Directed) else metric
    given = metric.sign if isinstance(metric, Directed) else None
    found = next((known for known in METRICS.values() if function in (known.name, known.function)), None)
    if found is None:
        name = getattr(function, "__name__", "metric")
        _require_one_number(function, name, shape)
        probed = probe(function, shape)
        sign = probed.sign() or given or 1
        found = Metric(f"my_{name}" if name in METRICS else name, function, sign, ranks=probed.ranks())
    if given not in (None, found.sign):
        asked = "maximize" if found.sign > 0 else "minimize"
        evident = "minimize" if found.sign > 0 else "maximize"
        raise ValueError(
            f"jc.{asked}({found.name}) would choose the worst candidate, as perfect scores would lose to "
            f"wrong and to random ones; use jc.{evident}"
        )
    return found


def require_metric(metric: Any) -> None:
    """Refuse what can be no metric, whatever the data."""
    if not callable(metric) and not (isinstance(metric, str) and metric in METRICS):
        raise ValueError(f"metric must be one of {', '.join(METRICS)}, or a function, but is {metric!r}")
    function = metric.function if isinstance(metric, Directed) else metric
    function = function.func if isinstance(function, functools.partial) else function
    if str(getattr(function, "__module__", "")).startswith("sklearn."):
        raise TypeError(
            f"metric is {getattr(function, '__name__', function)}, a scorer or metric of scikit-learn, which "
            f"cannot be compiled; use one of {', '.join(METRICS)}, or a JAX function of (scores, y, weight)"
        )


def _require_one_number(function: Callable[..., Array], name: str, shape: tuple[int, ...]) -> None:
    form = f"the metric {name} must be a JAX function of (scores, y, weight) that gives one number"
    rows = np.zeros((8, *shape)), np.zeros((8, *shape[:-1]), np.int32), np.ones(8)
    try:
        value = jax.eval_shape(function, *rows)
    except (TypeError, IndexError, AttributeError, ValueError) as problem:
        raise TypeError(form) from problem
    if getattr(value, "shape", None) != ():
        raise TypeError(form)
    watch(function, function, *rows)


@functools.cache
def for_each_column(metric: Metric) -> Metric:
    """The metric of each column of y alone, as a vector."""
    return metric._replace(function=jax.vmap(metric.function, (1, 1, None)))


def for_each_target(metric: Metric) -> Metric:
    """`for_each_column`, where micro- and macro-F1 are plain F1."""
    return for_each_column(metric._replace(function=metrics.f1) if metric.name.endswith("cro_f1") else metric)


def measure_one(function: Callable[..., Array], scores: Array, y: Array, weight: Array) -> Array:
    """A metric that never sees the scores of rows of weight 0."""
    return function(jnp.where(jnp.expand_dims(weight, range(1, scores.ndim)) > 0, scores, 0), y, weight)


@host_program("functions")
def _measure(scores: Array, y: Array, weight: Array, functions: tuple[Callable[..., Array], ...]) -> Array:
    return jnp.stack([jax.vmap(functools.partial(measure_one, f))(scores, y, weight) for f in functions])


def prepare_to_measure(chosen: list[Metric], table: HeldOut) -> None:
    """Start compiling the metrics fold by fold, so that they are ready when the first tile is."""
    scores = np.broadcast_to(table.weight.dtype.type(0), (*table.rows.shape, *table.scored_counts.shape[1:]))
    compile_aside(_measure.trace(scores, table.y, table.weight, tuple(metric.function for metric in chosen)))


def measure(chosen: list[Metric], scores: np.ndarray, table: HeldOut, pooled: bool) -> np.ndarray:
    """`[metrics, folds]`. A pooled value is taken over a whole repeat, and stands for each of its folds."""
    functions, arrays = tuple(metric.function for metric in chosen), (scores, table.y, table.weight)
    if not pooled:
        return np.array(_measure(*arrays, functions), float)
    repeats = np.unique(table.repeat)
    masks = [table.real & (table.repeat == repeat)[:, None] for repeat in repeats]
    values = [_measure(*(array[rows][None] for array in arrays), functions) for rows in masks]
    return np.concatenate(values, axis=1, dtype=float)[:, np.searchsorted(repeats, table.repeat)]


def unusable(scores: np.ndarray, table: HeldOut) -> np.ndarray:
    """For each fold, whether some held-out row's scores give no posterior. -inf alone masks a class."""
    if np.isfinite(scores).all():
        return np.zeros(len(scores), bool)
    return (~np.isfinite(scores.max(-1)).reshape(*table.rows.shape, -1).all(-1) & (table.weight > 0)).any(-1)
