"""Fit one model to all rows."""

from typing import Any

from jaxclass.core.checks import warn
from jaxclass.core.model import Model, require_model
from jaxclass.engine.grid import Grid, as_grid
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.labels import UserColumn
from jaxclass.inputs.task import ALL_ROWS, read_task
from jaxclass.results.classifier import Classifier, fit_classifier
from jaxclass.storage.fingerprints import fingerprint_if_needed


def fit(
    model: Model,
    X: UserRows,
    y: UserColumn,
    weights: UserColumn = None,
    seed: int = 0,
    *,
    class_weight: Any = None,
    positive: Any = None,
    groups: UserColumn = None,
    max_bytes: float | None = None,
    devices: Any = None,
    shard: str = "rows",
) -> Classifier:
    """Fit one model to all rows. It warns if the fit did not converge, and raises if it failed.

    The arguments are as in `cross_validate`. The inner folds of `tuned` and `calibrated` keep each of the
    `groups` whole. One fit can use several `devices` only by dividing the rows among them.

    >>> import jaxclass as jc
    >>> jc.fit(jc.logistic(), [[0.0], [1.0], [4.0], [5.0]], ["low", "low", "high", "high"]).predict([[3.0]])
    array(['high'], dtype='<U4')
    """
    if isinstance(model, Grid):
        raise TypeError(
            "fit() takes one Model; to choose from a grid, use jc.cross_validate(grid, X, y).refit()"
        )
    require_model(model, "fit()")
    if shard != "rows":
        raise ValueError(f'one fit has no lanes to share out, so shard must be "rows", but is {shard!r}')
    task, resources = read_task(
        [model],
        X,
        y,
        ALL_ROWS,
        seed,
        weights=weights,
        class_weight=class_weight,
        positive=positive,
        groups=groups,
        max_bytes=max_bytes,
        devices=devices,
        shard="lanes" if devices is None else shard,
    )
    fingerprint_if_needed(None, X, as_grid(model, "fit()"), task, resources)
    classifier, notes = fit_classifier(model, task, resources)
    warn([*task.notes, *notes])
    return classifier
