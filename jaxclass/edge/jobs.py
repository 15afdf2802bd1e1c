"""From the arguments that all kinds of cross-validation share to a checked Job."""

import dataclasses
import numbers
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.folds import Folds, require_count, require_seed, with_time_of
from jaxclass.core.model import Model, all_models
from jaxclass.edge.devices import placement, require_placeable
from jaxclass.edge.frames import require_same_order
from jaxclass.edge.inputs import Prepared, prepare
from jaxclass.edge.labels import class_factors
from jaxclass.edge.memory import budget
from jaxclass.edge.partitions import Split
from jaxclass.edge.precomputing import Precomputed, precompute
from jaxclass.edge.scores import is_pooled, require_defined
from jaxclass.edge.splits import TestRows, require_whole_groups, resolve_folds, set_aside
from jaxclass.selection.choice import RULES
from jaxclass.selection.grid import Grid
from jaxclass.selection.held_out import HeldOut, held_out
from jaxclass.selection.job import Job
from jaxclass.selection.programs import score_shape
from jaxclass.selection.scoring import Metric, as_metric
from jaxclass.selection.tuned import Tuned


class Setup(NamedTuple):
    grid: Grid
    models: list[Model]  # Those of the grid, less any feature maps that were run beforehand.
    job: Job
    metric: Metric
    pooled: bool | None
    rule: str
    prepared: Prepared
    precomputed: Precomputed
    test: TestRows | None
    loaded: bool = False  # From a file, and so without X.

    def judged_by(self, metric: Metric, rule: str) -> "Setup":
        _require_choice(metric, rule, self.pooled, self.job.folds, self.job.held_out, self.prepared.classes)
        return self._replace(metric=metric, rule=rule)

    def on(self, folds: Folds) -> "Setup":
        table = held_out(self.job.data, folds)
        return self._replace(job=dataclasses.replace(self.job, folds=jax.device_put(folds), held_out=table))


def set_up(
    grid: Grid,
    X: Any,
    y: Any,
    folds: Any,
    seed: int,
    *,
    weights: Any,
    class_weight: Any,
    metric: Any,
    positive: Any = None,
    groups: Any = None,
    repeats: int = 1,
    pooled: bool | None = None,
    rule: str = "best",
    max_bytes: float | None = None,
    max_lanes: int | None = None,
    devices: Any = None,
    shard: str = "lanes",
) -> Setup:
    _check_options(seed, max_bytes, max_lanes)
    require_same_order(X=X, y=y, weights=weights, groups=groups, folds=folds)
    where = placement(devices, shard, grid.models)
    test = None
    if isinstance(folds, Split):
        folds, weights, test = set_aside(folds, y, weights, groups)
    prepared = prepare(X, y, weights, groups, grid.models, positive, where)
    models = grid.models
    factors, balanced = class_factors(class_weight, prepared.classes)
    folds, table = resolve_folds(folds, prepared.data, seed, repeats, X)
    data = with_time_of(folds, prepared.data)
    prepared = prepared._replace(data=data)
    chooser = as_metric(metric, score_shape(data))
    _require_choice(chooser, rule, pooled, folds, table, prepared.classes)
    if data.group is not None:
        for inner in (inner for model in models for inner in all_models(model)):
            if isinstance(inner, Tuned) and inner.folds is not None:
                require_whole_groups(inner.folds, data.group, data.weight)

    precomputed = precompute(models, data.X)
    if precomputed.maps:
        models = [precomputed.shorten(model, data)[0] for model in models]
        data = data.replace(X=precomputed.features)
        table = held_out(data, folds)

    require_placeable(data.X, where)
    allowed, free = budget(max_bytes, data.X, where)
    job = Job(
        data,
        folds,
        table,
        seed,
        factors,
        balanced,
        max_bytes=allowed,
        strict=max_bytes is not None,
        max_lanes=max_lanes,
        placement=where,
        free_bytes=free,
        float64_X=None if precomputed.maps else prepared.float64_X,
        needs_float64=prepared.needs_float64,
    )
    return Setup(grid, models, job, chooser, pooled, rule, prepared, precomputed, test)


def _require_choice(
    metric: Metric, rule: Any, pooled: bool | None, folds: Folds, table: HeldOut, classes: np.ndarray
) -> None:
    if rule not in RULES:
        raise ValueError(f'rule must be "best" or "one_se", but is {rule!r}')
    pooled = is_pooled(metric, table, pooled)
    require_defined(metric, table, pooled, classes)
    if rule == "one_se" and (table.repeats if pooled else len(folds)) < 2:
        raise ValueError('rule="one_se" needs the spread of several scores, but these folds give only one')


def _check_options(seed: Any, max_bytes: Any, max_lanes: Any) -> None:
    require_seed(seed)
    if max_bytes is not None and not (isinstance(max_bytes, numbers.Real) and 1 <= float(max_bytes) < np.inf):
        raise ValueError(f"max_bytes must be a positive number of bytes, such as 2e9, but is {max_bytes!r}")
    if max_lanes is not None:
        require_count("max_lanes", max_lanes, 1)
