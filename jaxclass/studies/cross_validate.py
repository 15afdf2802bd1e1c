"""The main job, in the order in which it happens: read the input, plan, run, score, choose."""

import os
from typing import Any

from jaxclass.core.model import Model
from jaxclass.engine.approximate import OneFit
from jaxclass.engine.grid import Grid, as_grid
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.labels import UserColumn
from jaxclass.inputs.source import Source
from jaxclass.inputs.task import read_task
from jaxclass.results.cross_validation import CrossValidation, search
from jaxclass.results.scores import Outcomes
from jaxclass.selection.scoring import read_criterion, require_metric
from jaxclass.storage.checkpoints import open_checkpoint


def cross_validate(
    model: Model | Grid,
    X: UserRows,
    y: UserColumn,
    folds: Any = 5,
    seed: int = 0,
    *,
    weights: UserColumn = None,
    class_weight: Any = None,
    positive: Any = None,
    groups: UserColumn = None,
    repeats: int = 1,
    metric: Any = "error",
    pooled: bool | None = None,
    rule: str = "best",
    per_target: bool = False,
    max_bytes: float | None = None,
    max_lanes: int | None = None,
    devices: Any = None,
    shard: str = "lanes",
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """Score a Model, or every candidate of a grid, on held-out rows, and choose the best.

    Args:
        model: A Model or a grid.
        X: Numbers `[n, features]` (an array or a SciPy sparse matrix), which are used as given; a
            DataFrame, which each fold encodes and fills in; or a list of texts, which become counts of words.
        y: A label for each row; any values that sort. Or a 0/1 matrix `[n, targets]`, to fit a two-class
            model to each column.
        folds: A count (stratified and shuffled), a fold id for each row, "loo" (leave one row out, or
            one group), Folds, a Split, a scikit-learn splitter, or pairs of training and held-out rows.
        seed: Shuffles the folds, and makes each fold's random key.
        weights: Row weights, for training and for scoring. A row of weight 0 does not exist.
        class_weight: A dict of factors by label, or "balanced" within each fold. For training only.
        positive: Which of two labels is y = +1, and so the last of `classes`. By default the larger.
        groups: A group for each row. No group is ever on both sides of a fold.
        repeats: Deal the folds this many times.
        metric: What to choose by: "error", "log_loss", "brier", "top5_error", "balanced_error",
            "auc", "average_precision", "f1", "micro_f1", "macro_f1", "precision", "recall", "specificity",
            "mcc", or a JAX function of `(scores, y, weight)`. It is minimized unless perfect scores give it a
            larger value than wrong and random ones; `maximize` and `minimize` say which.
        pooled: Measure all held-out rows of a repeat together, not fold by fold. By default only
            leave-one-out is pooled, for the metrics that one row cannot give.
        rule: "best" takes the best mean. "one_se" takes the simplest model within one standard error.
        per_target: With a matrix of labels, choose a candidate for each target, not one for all.
        max_bytes: The working memory of a tile, and again of the results that are kept. By default it
            follows the device's free memory; on a CPU it is at most 512 MiB, or twice X if that is more.
        max_lanes: The most fits in one tile. It changes speed and memory, not results.
        devices: "all", which spans the hosts after `jax.distributed.initialize`; a count; or a list.
        shard: "lanes" gives each device all of X and fits of its own. "rows" divides a dense X among them,
            for linear models.
        checkpoint: A folder for finished tiles. The same call goes on from them, and a larger grid
            fits only its new candidates.
        progress: Show a progress bar. By default one appears after 3 seconds in a terminal or notebook.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> cv = jc.cross_validate(jc.grid(jc.logistic, l2=[10.0, 0.01]), *load_iris(return_X_y=True))
    >>> cv.best, cv.scores["error"].shape
    ({'l2': 0.01}, (2, 5))
    """
    grid = as_grid(model, "cross_validate()")
    require_metric(metric)
    options: dict[str, Any] = {
        "weights": weights,
        "class_weight": class_weight,
        "positive": positive,
        "groups": groups,
        "repeats": repeats,
        "max_bytes": max_bytes,
        "max_lanes": max_lanes,
        "devices": devices,
        "shard": shard,
    }
    source = Source(X, y, folds, seed, options, checkpoint)
    task, resources = read_task(grid.models, X, y, folds, seed, **options)
    criterion = read_criterion(task, metric, rule, pooled, per_target)
    store = None
    if checkpoint is not None or resources.placement.has_other_hosts:
        store = open_checkpoint(checkpoint, X, grid, task, resources)
    outcomes = Outcomes(task, resources, grid.models, batches=store.inherited if store else ())
    return search(grid, source, outcomes, criterion, store, progress)


def approximate_loo(
    model: Model | Grid,
    X: UserRows,
    y: UserColumn,
    *,
    weights: UserColumn = None,
    class_weight: Any = None,
    positive: Any = None,
    metric: Any = "error",
    rule: str = "best",
    max_bytes: float | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """Like `cross_validate(..., folds="loo")`, but with one fit of each candidate, to all rows.

    A row's held-out scores come from one Newton step toward the fit without it. Candidates must be
    `logistic` or `linear` with no `l1`. Feature maps before them are fitted to all rows, and so may not
    read the labels. Each fold's `params` and `info` are those of the one fit.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> jc.approximate_loo(jc.grid(jc.logistic, l2=[10.0, 0.01]), *load_iris(return_X_y=True)).best
    {'l2': 0.01}
    """
    grid = as_grid(model, "approximate_loo()")
    options: dict[str, Any] = {
        "weights": weights,
        "class_weight": class_weight,
        "positive": positive,
        "max_bytes": max_bytes,
    }
    source = Source(X, y, "loo", 0, options)
    task, resources = read_task(grid.models, X, y, "loo", **options)
    if task.targets is not None:
        raise ValueError('approximate_loo() takes one label a row; use cross_validate(..., folds="loo")')
    criterion = read_criterion(task, metric, rule)
    return search(grid, source, Outcomes(task, resources, grid.models, OneFit), criterion, None, progress)
