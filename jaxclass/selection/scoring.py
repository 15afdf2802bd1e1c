"""Metrics by name, the criterion that a search goes by, and a metric's values over one candidate's folds."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclass.core.checks import label
from jaxclass.core.data import Data
from jaxclass.core.fitting import FoldFit
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Model, Params
from jaxclass.core.user_code import watch
from jaxclass.engine.cache import HostProgram
from jaxclass.engine.grid import families
from jaxclass.engine.padding import table_shape
from jaxclass.engine.task import HeldOut, Task
from jaxclass.functional import metrics
from jaxclass.selection.choice import RULES
from jaxclass.selection.directions import Directed
from jaxclass.selection.probes import probe

_FEW_SCORES = 2**18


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
        Metric("precision", metrics.precision, -1, True),
        Metric("recall", metrics.recall, -1, True),
        Metric("specificity", metrics.specificity, -1, True),
        Metric("mcc", metrics.mcc, -1, True),
    )
}


class Criterion(NamedTuple):
    """How to choose, as `cross_validate` describes it."""

    metric: Metric
    rule: str = "best"
    pooled: bool | None = None
    per_target: bool = False

    def pools(self, table: HeldOut, metric: Metric | None = None) -> bool:
        """Left unsaid, a metric is pooled when one row cannot give it and each fold holds out one row."""
        if self.pooled is not None:
            return bool(self.pooled)
        metric = metric or self.metric
        return (metric.needs_every_class or metric.ranks) and bool(
            table.sizes(table.scored_counts).max() == 1
        )


def read_criterion(
    task: Task, metric: Any, rule: str = "best", pooled: bool | None = None, per_target: bool = False
) -> Criterion:
    """Refuse what these folds cannot measure, before anything is fitted."""
    if not isinstance(metric, Metric):
        metric = as_metric(metric, task.data.score_shape)
    if rule not in RULES:
        raise ValueError(f'rule must be "best" or "one_se", but is {rule!r}')
    if per_target and task.targets is None:
        raise ValueError("per_target=True needs a matrix of labels")
    criterion = Criterion(metric, rule, pooled, per_target)
    table = task.held_out
    pools = criterion.pools(table)
    _require_defined(metric, table, pools, task.classes)
    if rule == "one_se" and (table.repeats if pools else len(task.folds)) < 2:
        raise ValueError('rule="one_se" needs the spread of several scores, but these folds give only one')
    return criterion


def _require_defined(metric: Metric, table: HeldOut, pooled: bool, classes: np.ndarray) -> None:
    if not metric.needs_every_class or table.y.ndim == 3:  # Targets that a fold cannot measure are skipped.
        return
    repeats = np.unique(table.repeat)
    totals = np.stack([table.scored_counts[table.repeat == repeat].sum(0) for repeat in repeats])
    counts = totals[np.searchsorted(repeats, table.repeat)] if pooled else table.scored_counts
    rows = (table.scored_counts + table.training_counts).max(0)
    lacking = (counts == 0) & (rows > 0)
    if not lacking.any():
        return
    rarest = min(np.flatnonzero(lacking.any(0)), key=lambda number: rows[number])
    fewer_would_do = 2 <= rows[rarest] < len(counts) / len(repeats)
    remedy = f"at most {rows[rarest]} folds" if fewer_would_do else "other folds"
    remedy += "" if pooled else ", or pass pooled=True to score all held-out rows together"
    raise ValueError(
        f"{metric.name} needs every class in every fold, but fold {np.argmax(lacking[:, rarest])} holds out "
        f"none of the {rows[rarest]} rows of class {label(classes, rarest)}; use {remedy}"
    )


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


@dataclasses.dataclass(frozen=True)
class _ByColumn:
    function: Callable[..., Array]

    def __call__(self, scores: Array, y: Array, weight: Array) -> Array:
        return jax.vmap(self.function, (1, 1, None))(scores, y, weight)


def for_each_column(metric: Metric) -> Metric:
    """The metric of each column of y alone, as a vector."""
    return metric._replace(function=_ByColumn(metric.function))


def for_each_target(metric: Metric) -> Metric:
    """`for_each_column`, where micro- and macro-F1 are plain F1."""
    is_average = metric.name in ("micro_f1", "macro_f1")
    return for_each_column(metric._replace(function=metrics.f1) if is_average else metric)


def measure_one(function: Callable[..., Array], scores: Array, y: Array, weight: Array) -> Array:
    """A metric that never sees the scores of rows of weight 0."""
    return function(jnp.where(jnp.expand_dims(weight, range(1, scores.ndim)) > 0, scores, 0), y, weight)


@HostProgram
def _measure(scores: Array, y: Array, weight: Array, functions: tuple[Callable[..., Array], ...]) -> Array:
    return jnp.stack([jax.vmap(functools.partial(measure_one, f))(scores, y, weight) for f in functions])


def is_for_numpy(chosen: Sequence[Metric], scores: np.ndarray) -> bool:
    """Whether `row_losses` has these metrics, and would take about as long as a compiled program."""
    return scores.size <= _FEW_SCORES and all(
        metric.function in (metrics.error, metrics.log_loss) for metric in chosen
    )


def row_losses(metric: Metric, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The terms of `metrics.error` or `metrics.log_loss`, which every search reports."""
    by_class = np.ascontiguousarray(scores.reshape(y.size, -1).T)
    top = by_class.max(0)
    is_top = by_class == top
    numbers = np.arange(len(by_class), dtype=np.int32)[:, None]
    if metric.name == "error":  # Of tied classes, the first is predicted.
        predicted = len(by_class) - np.max(is_top * (len(by_class) - numbers), 0)
        return np.where(np.isnan(top), np.nan, predicted != y.ravel()).reshape(y.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        below = by_class - top
    if not np.isfinite(top).all():
        below[by_class == np.inf] = 0
    true = below.ravel()[y.ravel().astype(np.intp) * y.size + np.arange(y.size)]
    # The top class is left out of the sum, so that a tiny loss keeps its digits.
    others = np.sum(np.exp(below) - is_top, 0) + (np.sum(is_top, 0, below.dtype) - 1)
    return (np.log1p(others) - true).astype(float).reshape(y.shape)


def _mean_losses(metric: Metric, scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Of each fold, rounded as a program's would be."""
    losses = row_losses(metric, scores, y).reshape((*weight.shape, -1)).mean(-1)
    with np.errstate(invalid="ignore"):
        means = np.sum(weight * np.where(weight > 0, losses, 0), 1) / weight.sum(1, dtype=float)
    return means.astype(weight.dtype)


def _padded(chosen: list[Metric], scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
    """With more folds and rows, of weight 0; but not for a user's metric, which may ignore weights."""
    if any(metric.name not in METRICS for metric in chosen):
        return [scores, y, weight]
    folds, width = weight.shape
    shape = table_shape(folds, width, math.prod(scores.shape[2:]))
    tables = []
    for array in (scores, y, weight):
        table = np.zeros((*shape, *array.shape[2:]), array.dtype)
        table[: len(array), : array.shape[1]] = array
        tables.append(table)
    return tables


def prepare_to_measure(chosen: list[Metric], table: HeldOut) -> None:
    """Start compiling the metrics fold by fold, so that they are ready when the first tile is."""
    scores = np.broadcast_to(table.weight.dtype.type(0), (*table.rows.shape, *table.scored_counts.shape[1:]))
    functions = tuple(metric.function for metric in chosen)
    if not is_for_numpy(chosen, scores):
        _measure.on(*_padded(chosen, scores, table.y, table.weight), functions=functions).compile()


def measure(chosen: list[Metric], scores: np.ndarray, table: HeldOut, pooled: bool) -> np.ndarray:
    """`[metrics, folds]`. A pooled value is taken over a whole repeat, and stands for each of its folds."""
    functions = tuple(metric.function for metric in chosen)

    def of_folds(scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        if is_for_numpy(chosen, scores):
            return np.array([_mean_losses(metric, scores, y, weight) for metric in chosen], float)
        values = _measure(*_padded(chosen, scores, y, weight), functions=functions)
        return np.array(values, float)[:, : len(y)]

    arrays = (scores, table.y, table.weight)
    if not pooled:
        return of_folds(*arrays)
    repeats = np.unique(table.repeat)
    masks = [table.real & (table.repeat == repeat)[:, None] for repeat in repeats]
    values = [of_folds(*(array[rows][None] for array in arrays)) for rows in masks]
    return np.concatenate(values, axis=1)[:, np.searchsorted(repeats, table.repeat)]


def unusable(scores: np.ndarray, table: HeldOut) -> np.ndarray:
    """For each fold, whether some held-out row's scores give no posterior. -inf alone masks a class."""
    if np.isfinite(scores).all():
        return np.zeros(len(scores), bool)
    return (~np.isfinite(scores.max(-1)).reshape(*table.rows.shape, -1).all(-1) & (table.weight > 0)).any(-1)


@HostProgram
def training_score(
    shared: tuple[Data, Folds], model: Model, params: Params, fold: Array, function: Callable[..., Array]
) -> Array:
    """A metric of one lane on its own training rows."""
    data, folds = shared
    fitted = FoldFit(model, params, Info(), data.restricted_to(folds.training(fold)))
    return measure_one(function, fitted.scores(), data.y, fitted.training.user_weight)


def require_choosable(criterion: Criterion, models: list[Model]) -> None:
    if criterion.per_target and len(families(models)) > 1:
        raise ValueError(
            "per_target=True needs candidates of one shape, so they cannot differ in their model or in a "
            "static setting, such as a kernel or a number of components"
        )
