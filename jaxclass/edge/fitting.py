"""Fit one model to all rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclass.core.data import Data, weigh_classes
from jaxclass.core.folds import require_seed
from jaxclass.core.model import Info, Model, require_model
from jaxclass.edge import notes
from jaxclass.edge.classifier import Classifier
from jaxclass.edge.compacting import compact
from jaxclass.edge.inputs import Prepared, prepare
from jaxclass.edge.labels import class_factors
from jaxclass.edge.precomputing import Precomputed, precompute
from jaxclass.edge.targets import lift
from jaxclass.edge.tidying import for_one_fit
from jaxclass.edge.winners import settled
from jaxclass.edge.wording import label
from jaxclass.selection.compiling import host_program
from jaxclass.selection.grid import Grid
from jaxclass.selection.job import Job
from jaxclass.selection.programs import class_scores, fit_checked, score_shape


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
    data, classes, features, targets, _ = prepared
    if targets is not None:
        model, factors, balanced = lift(model, factors, balanced), None, False
    features, data = for_one_fit(model, features, data, factors, balanced)
    y = np.asarray(data.y)[np.asarray(data.weight) > 0]
    present = np.stack([(y == each).any(0) for each in range(len(classes))], -1)
    mask = None if present.all() else present
    short, data = (stored or precompute([model], data.X)).shorten(model, data)
    own = short, np.uint32(seed), factors, mask
    if job and job.placement.parts > 1:
        data = job.placed[0] if data.X is job.data.X else job.placement.place(data, job.folds)[0]
        params, info, usable = jax.device_put(job.placement.run(_fit, data, *own, balanced=balanced))
    else:
        params, info, usable = _fit.suited_to(model)(data, *own, balanced)
    info = jax.tree.map(lambda leaf: np.asarray(leaf).item(), info)
    if info.inseparable:
        raise ValueError("the classes are not separable, so there is no hard margin; use jc.svm(l2=...)")
    if info.diverged:
        raise FloatingPointError("training diverged; lower learning_rate, or scale X")
    if info.failed or not usable:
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


@host_program("balanced")
def _fit(
    data: Data, model: Model, seed: Any, factors: Any, present: Any, balanced: bool
) -> tuple[Any, Info, Array]:
    params, info = fit_checked(model, weigh_classes(data, factors, balanced), jax.random.key(seed))
    one_row = data.X[jnp.argmax(data.weight)[None]]
    return (
        params,
        info,
        jnp.isfinite(class_scores(model, params, one_row, score_shape(data), present).max(-1)).all(),
    )
