"""Learning curves: each size of training set is only more folds."""

import os
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxclass.core.checks import warn
from jaxclass.core.folds import ALWAYS_TRAINS, UNUSED, Folds, as_folds
from jaxclass.core.model import Model
from jaxclass.engine.grid import Grid, as_grid
from jaxclass.engine.task import Task
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.labels import UserColumn
from jaxclass.inputs.splits import places
from jaxclass.inputs.task import read_task
from jaxclass.results.reports import with_settings
from jaxclass.results.scores import Outcomes, about_lanes, run_and_score
from jaxclass.selection.choice import standard_error
from jaxclass.selection.scoring import read_criterion
from jaxclass.storage.checkpoints import open_checkpoint

if TYPE_CHECKING:
    import pandas

_MOST_FITS = 1000  # Of one candidate: each has its own list of rows.


def learning_curve(
    model: Model | Grid,
    X: UserRows,
    y: UserColumn,
    sizes: Any = (0.1, 0.2, 0.4, 0.7, 1.0),
    folds: Any = 5,
    seed: int = 0,
    *,
    weights: UserColumn = None,
    class_weight: Any = None,
    positive: Any = None,
    groups: UserColumn = None,
    repeats: int = 1,
    metric: Any = "error",
    max_bytes: float | None = None,
    max_lanes: int | None = None,
    devices: Any = None,
    shard: str = "lanes",
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> "pandas.DataFrame":
    """Held-out and training scores against the number of training rows, for each candidate.

    `sizes` are shares of each fold's training rows, or whole numbers of rows. The subsets are stratified,
    keep groups whole, and each holds the smaller ones. The rest are as in `cross_validate`.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> curve = jc.learning_curve(jc.logistic(0.01), *load_iris(return_X_y=True), sizes=[0.25, 1.0])
    >>> curve["rows"].tolist(), list(curve)[1:4]
    ([30.0, 120.0], ['error', 'error_se', 'training_error'])
    """
    grid = as_grid(model, "learning_curve()")
    task, resources = read_task(
        grid.models,
        X,
        y,
        folds,
        seed,
        weights=weights,
        class_weight=class_weight,
        positive=positive,
        groups=groups,
        repeats=repeats,
        max_bytes=max_bytes,
        max_lanes=max_lanes,
        devices=devices,
        shard=shard,
    )
    criterion = read_criterion(task, metric)
    name = criterion.metric.name
    if criterion.pools(task.held_out):
        raise ValueError(f"a learning curve of {name} needs folds that hold out several rows")
    subsets = task.replace(folds=jax.device_put(_subsets(task, np.asarray(sizes))))
    store = open_checkpoint(checkpoint, X, grid, subsets, resources)
    outcomes = Outcomes(subsets, resources, grid.models, batches=store.inherited if store else ())
    scores, info = run_and_score(outcomes, criterion, store, progress)
    warn(about_lanes(grid, subsets, info) + (store.notes if store else []))

    def by_size(values: ArrayLike) -> np.ndarray:
        return np.reshape(values, (-1, len(task.folds)))

    rows = by_size(subsets.held_out.sizes(subsets.held_out.training_counts)).mean(1)
    training = np.where(info.failed, np.nan, outcomes.on_training_rows(criterion.metric))
    columns = {
        "rows": np.tile(rows, len(grid)),
        name: by_size(scores[name]).mean(1),
        f"{name}_se": standard_error(by_size(scores[name]), task.held_out.repeats),
        f"training_{name}": by_size(training).mean(1),
        "converged": by_size(info.converged).all(1),
    }
    return with_settings(grid, np.arange(len(grid)).repeat(len(rows)), columns)


def _subsets(task: Task, sizes: np.ndarray) -> Folds:
    """Fold `size * folds + fold` holds out what `fold` does."""
    count = len(task.folds)
    available = task.held_out.sizes(task.held_out.training_counts)
    are_rows = sizes.dtype.kind in "iu"
    is_list = sizes.ndim == 1 and sizes.size > 0 and sizes.dtype.kind in "iuf"
    if not is_list or not np.all((sizes > 0) & (sizes <= (available.min() if are_rows else 1))):
        raise ValueError(
            f"sizes must be a list of shares up to 1.0, or of whole numbers up to the {available.min()} rows "
            f"that every fold trains on, but is {sizes.tolist()!r}"
        )
    total = len(sizes) * count
    if total > _MOST_FITS:
        raise ValueError(f"a learning curve may have {_MOST_FITS:,} sizes x folds, but this has {total:,}")

    y = np.asarray(task.data.y)
    live = np.asarray(task.data.weight) > 0
    group = None if task.data.group is None else np.asarray(task.data.group)
    ids = np.empty((total, len(y)), np.int32)
    for fold, layer in enumerate(np.asarray(task.folds.ids)[np.asarray(task.folds.repeat)]):
        place = places(y, group, live & (layer != fold) & (layer != UNUSED), task.seed)
        shares = sizes / (available[fold] if are_rows else 1)
        if shares.min() <= place.min():
            raise ValueError(f"the size {sizes.min()} leaves fold {fold} no training rows")
        others = np.where(place < shares[:, None], ALWAYS_TRAINS, UNUSED)
        own = np.arange(fold, total, count)
        ids[own] = np.where(layer == fold, own[:, None], others)
    return as_folds(list(ids), list(range(total)))
