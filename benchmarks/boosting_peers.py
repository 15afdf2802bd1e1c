"""LightGBM and XGBoost on the `gradient` workloads, each with a fit to a core, and binned once a fold."""

import importlib
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.peers import Task

# As in our defaults. With their own, the peers stop growing later, and are slower.
BINS = 255
PENALTY = 0.3
LEAF_ROWS = 50


def with_categories(X: Any) -> Any:
    """As both peers want a DataFrame. Any other X stays as it is."""
    if not hasattr(X, "columns"):
        return X
    return X.astype({name: "category" for name in X if X[name].dtype.kind not in "biuf"})


def _parts(task: Task, fold: int) -> list[tuple[Any, np.ndarray]]:
    X = with_categories(task.X)
    y = np.unique(task.y, return_inverse=True)[1]
    return [(X[rows], y[rows]) for rows in (task.ids != fold, task.ids == fold)]


def _depths_and_rates(task: Task) -> Iterator[tuple[float, float]]:
    return itertools.product(task.workload.axes["depth"], task.workload.axes["learning_rate"])


def lightgbm(task: Task, fold: int) -> tuple[float, list[float]]:
    """Its held-out scores are kept up round by round, and measured only at the rounds of the grid."""
    library: Any = importlib.import_module("lightgbm")
    training, held_out = _parts(task, fold)
    begun = time.perf_counter()
    fixed = {
        "objective": "binary",
        "num_threads": 1,
        "verbose": -1,
        "min_data_in_leaf": LEAF_ROWS,
        "max_bin": BINS,
    }
    rows = library.Dataset(*training, params=fixed).construct()
    validation = rows.create_valid(*held_out)
    losses = []
    for depth, rate in _depths_and_rates(task):
        own = {"max_depth": depth, "num_leaves": 2**depth, "learning_rate": rate}
        booster = library.Booster(fixed | own | {"lambda_l2": PENALTY}, rows)
        booster.add_valid(validation, "held out")
        for done in range(1, task.workload.strengths[-1] + 1):
            booster.update()
            if done in task.workload.strengths:
                losses.append(booster.eval_valid()[0][2])
    return time.perf_counter() - begun, losses


def xgboost(task: Task, fold: int) -> tuple[float, list[float]]:
    library: Any = importlib.import_module("xgboost")
    training, held_out = _parts(task, fold)
    begun = time.perf_counter()
    rows = library.QuantileDMatrix(*training, nthread=1, enable_categorical=True, max_bin=BINS)
    validation = library.DMatrix(*held_out, nthread=1, enable_categorical=True)
    fixed = {"objective": "binary:logistic", "nthread": 1, "max_bin": BINS}
    losses = []
    for depth, rate in _depths_and_rates(task):
        own = {"max_depth": depth, "eta": rate, "lambda": PENALTY, "min_child_weight": LEAF_ROWS / 8}
        booster = library.Booster(fixed | own, [rows, validation])
        for done in range(1, task.workload.strengths[-1] + 1):
            booster.update(rows, done - 1)
            if done in task.workload.strengths:
                losses.append(float(booster.eval(validation).rpartition(":")[2]))
    return time.perf_counter() - begun, losses
