"""Learning curves: each size of training set is only more folds."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxclass.core.folds import ALWAYS_TRAINS, UNUSED, Folds
from jaxclass.core.model import Model
from jaxclass.edge import notes
from jaxclass.edge.cross_validate import run
from jaxclass.edge.jobs import set_up
from jaxclass.edge.partitions import places
from jaxclass.edge.scores import is_pooled
from jaxclass.selection.choice import standard_error
from jaxclass.selection.grid import Grid, as_grid
from jaxclass.selection.job import Job

if TYPE_CHECKING:
    import pandas

_MOST_FITS = 1000  # Of one candidate: each has its own list of rows.


def learning_curve(
    model: Model | Grid,
    X: Any,
    y: Any,
    sizes: Any = (0.1, 0.2, 0.4, 0.7, 1.0),
    folds: Any = 5,
    seed: int = 0,
    *,
    weights: Any = None,
    class_weight: Any = None,
    positive: Any = None,
    groups: Any = None,
    metric: Any = "error",
    max_bytes: float | None = None,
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
    options: Any = {"weights": weights, "class_weight": class_weight, "groups": groups, "metric": metric}
    setup = set_up(
        as_grid(model, "learning_curve()"),
        X,
        y,
        folds,
        seed,
        **options,
        positive=positive,
        max_bytes=max_bytes,
    )
    if is_pooled(setup.metric, setup.job.held_out, None):
        raise ValueError(f"a learning curve of {setup.metric.name} needs folds that hold out several rows")
    count, setup = len(setup.job.folds), setup.on(_subsets(setup.job, sizes))
    cv, table, name = run(setup, progress, choosing=False), setup.job.held_out, setup.metric.name
    notes.warn(cv.notes)

    def by_size(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, count)

    rows, scores = by_size(table.sizes(table.training_counts)).mean(1), by_size(cv.scores[name])
    return cv._with_settings(
        {
            "rows": np.tile(rows, len(cv.grid)),
            name: scores.mean(1),
            f"{name}_se": standard_error(scores, 1),
            f"training_{name}": by_size(cv.training_scores()).mean(1),
            "converged": by_size(cv.converged).all(1),
        },
        np.arange(len(cv.grid)).repeat(len(rows)),
    )


def _subsets(job: Job, sizes: Any) -> Folds:
    """Fold `size * folds + fold` holds out what `fold` does."""
    wanted, available = np.asarray(sizes), job.held_out.sizes(job.held_out.training_counts)
    most = available.min() if wanted.dtype.kind in "iu" else 1
    if (
        wanted.ndim != 1
        or not wanted.size
        or wanted.dtype.kind not in "iuf"
        or not np.all((wanted > 0) & (wanted <= most))
    ):
        raise ValueError(
            f"sizes must be a list of shares up to 1.0, or of whole numbers up to the {available.min()} rows "
            f"that every fold trains on, but is {sizes!r}"
        )
    if (total := len(wanted) * len(job.folds)) > _MOST_FITS:
        raise ValueError(f"a learning curve may have {_MOST_FITS:,} sizes x folds, but this has {total:,}")
    y, live = np.asarray(job.data.y), np.asarray(job.data.weight) > 0
    group = None if job.data.group is None else np.asarray(job.data.group)
    ids, numbers = np.empty((total, len(y)), np.int32), np.arange(total, dtype=np.int32)
    for fold, layer in enumerate(np.asarray(job.folds.ids)[np.asarray(job.folds.repeat)]):
        place = places(y, group, live & (layer != fold) & (layer != UNUSED), job.seed)
        shares = wanted / (available[fold] if wanted.dtype.kind in "iu" else 1)
        if shares.min() <= place.min():
            raise ValueError(f"the size {wanted.min()} leaves fold {fold} no training rows")
        others, own = (
            np.where(place < shares[:, None], ALWAYS_TRAINS, UNUSED),
            numbers[fold :: len(job.folds)],
        )
        ids[own] = np.where(layer == fold, own[:, None], others)
    arrays: Any = ids, numbers
    return Folds(*arrays)
