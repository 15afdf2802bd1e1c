"""Fit one model to all rows."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclass.core.data import Data, weigh_classes
from jaxclass.core.folds import require_seed
from jaxclass.core.model import Info, Model, require_model
from jaxclass.core.rows import Streamed
from jaxclass.edge import notes
from jaxclass.edge.classifier import Classifier
from jaxclass.edge.compacting import compact
from jaxclass.edge.features import Features
from jaxclass.edge.inputs import Prepared, prepare
from jaxclass.edge.labels import class_factors
from jaxclass.edge.memory import require_room_to_fit
from jaxclass.edge.precomputing import Precomputed, precompute
from jaxclass.edge.targets import lift
from jaxclass.edge.tidying import for_one_fit
from jaxclass.edge.winners import settled
from jaxclass.edge.wording import label
from jaxclass.selection.compiling import host_program, working_bytes
from jaxclass.selection.grid import Grid
from jaxclass.selection.job import Job, widened
from jaxclass.selection.programs import class_scores, fit_checked, score_shape
from jaxclass.selection.retries import precisely


def fit(
    model: Model,
    X: Any,
    y: Any,
    weights: Any = None,
    seed: int = 0,
    *,
    class_weight: Any = None,
    positive: Any = None,
    groups: Any = None,
) -> Classifier:
    """Fit one model to all rows. It warns if the fit did not converge, and raises if it failed.

    X, y, `weights`, `class_weight`, `positive` and `groups` are as in `cross_validate`. The inner folds of
    `tuned` and `calibrated` keep each group whole.

    >>> import jaxclass as jc
    >>> jc.fit(jc.logistic(), [[0.0], [1.0], [4.0], [5.0]], ["low", "low", "high", "high"]).predict([[3.0]])
    array(['high'], dtype='<U4')
    """
    if isinstance(model, Grid):
        raise TypeError(
            "fit() takes one Model; to choose from a grid, use jc.cross_validate(grid, X, y).refit()"
        )
    require_model(model, "fit()")
    require_seed(seed)
    prepared = prepare(X, y, weights, groups, [model], positive)
    classifier, remarks = fit_prepared(model, prepared, seed, *class_factors(class_weight, prepared.classes))
    notes.warn([*prepared.remarks, *remarks])
    return classifier


def fit_prepared(
    model: Model,
    prepared: Prepared,
    seed: int,
    factors: np.ndarray | None,
    balanced: bool,
    stored: Precomputed | None = None,
    job: Job | None = None,
) -> tuple[Classifier, list[str]]:
    classes = prepared.classes
    targets = prepared.targets
    if targets is not None:
        model, factors, balanced = lift(model, factors, balanced), None, False
    y = np.asarray(prepared.data.y)[np.asarray(prepared.data.weight) > 0]
    present = np.stack([(y == each).any(0) for each in range(len(classes))], -1)
    mask = None if present.all() else present
    precomputed = stored or precompute([model], prepared.data.X)
    short, rows = precomputed.shorten(model, prepared.data)

    def attempt(in_float64: bool) -> tuple[tuple[Any, Features], Info]:
        data = widened(rows, prepared.float64_X if short is model else None) if in_float64 else rows
        features, data = for_one_fit(model, prepared.features, data, factors, balanced)
        params, info = _run(job, data, short, np.uint32(seed), factors, mask, balanced=balanced)
        return (jax.device_get(params) if in_float64 else params, features), info

    (params, features), info = precisely(attempt, prepared.needs_float64)
    if info.inseparable:
        raise ValueError("the classes are not separable, so there is no hard margin; use jc.svm(l2=...)")
    if info.diverged:
        raise FloatingPointError("training diverged; lower learning_rate, or scale X")
    if info.failed:
        causes = notes.about_fits(Info(rejected=info.rejected))
        raise FloatingPointError("\n".join([f"the fit failed, with no finite result: {model!r}", *causes]))
    remarks = notes.about_fits(info)
    if targets is None:
        remarks += [
            f"Class {label(classes, c)} has no weight, so is never predicted."
            for c in np.flatnonzero(~present)
        ]
    else:
        remarks += notes.about_constant_targets(present[None], targets, by_fold=False)
    model, params = settled(model, params)
    return Classifier(model, compact(params), info, classes, targets, features, mask), remarks


def _run(job: Job | None, data: Data, model: Model, *own: Any, balanced: bool) -> tuple[Any, Info]:
    """The parameters, and Info of Python scalars."""
    if job and job.placement.parts > 1:
        data = job.placed[0] if data.X is job.data.X else job.placement.place(data, job.folds)[0]
        params, info = jax.device_put(job.placement.run(_fit, data, model, *own, balanced=balanced))
    elif isinstance(data.X, Streamed):
        params, info = _fit(data, model, *own, balanced=balanced)
    else:
        traced = _fit.suited_to(model).trace(data, model, *own, balanced=balanced)
        compiled = traced.lower().compile()
        require_room_to_fit(working_bytes(traced, compiled))
        params, info = compiled(data, model, *own)
    return params, jax.tree.map(lambda leaf: np.asarray(leaf).item(), info)


@host_program("balanced")
def _fit(data: Data, model: Model, seed: Any, factors: Any, present: Any, balanced: bool) -> tuple[Any, Info]:
    params, info = fit_checked(model, weigh_classes(data, factors, balanced), jax.random.key(seed))
    one_row = data.X[jnp.argmax(data.weight)[None]]
    usable = jnp.isfinite(class_scores(model, params, one_row, score_shape(data), present).max(-1)).all()
    return params, dataclasses.replace(info, failed=jnp.logical_or(info.failed, ~usable))
