"""The portfolio's blend against a tuned LightGBM, on test rows: `python -m benchmarks.blend [TABLE...]`.

Ours runs each table in a new process, first with an empty cache, and then with the cache that this left.
"""

import functools
import importlib
import itertools
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import jaxclass as jc
from benchmarks.boosting_peers import with_categories
from benchmarks.timing import afresh
from jaxclass.datasets import Dataset
from jaxclass.engine.resources import cores

SETTINGS = [
    {"num_leaves": leaves, "learning_rate": rate, "min_data_in_leaf": rows}
    for leaves, rate, rows in itertools.product((7, 31, 63), (0.03, 0.1), (5, 20))
]
ROUNDS = range(10, 301, 10)


def _file(name: str) -> Path:
    return Path(os.environ["JAXCLASS_DATA"]) / name


def _csv(name: str, target: str, drop: tuple[str, ...] = (), sep: str = ",") -> Dataset:
    X = pd.read_csv(_file(f"tabular/{name}"), sep=sep).drop(columns=list(drop))
    return Dataset(X, X.pop(target).to_numpy())


def _libsvm(name: str) -> Dataset:
    X, y = jc.read_libsvm(_file(f"libsvm/{name}"))
    return Dataset(X.toarray(), y)


def _bundled(load: Callable[..., Any]) -> Dataset:
    return Dataset(*load(return_X_y=True))


TABLES: dict[str, Callable[[], Dataset]] = {
    "adult": functools.partial(jc.datasets.load, "adult"),
    "letter": functools.partial(jc.datasets.load, "letter"),
    "spambase": functools.partial(jc.datasets.load, "spambase"),
    "bank": functools.partial(_csv, "bank-additional/bank-additional.csv", "y", ("duration",), ";"),
    "titanic": functools.partial(_csv, "titanic.csv", "Survived", ("PassengerId", "Name", "Ticket", "Cabin")),
    "svmguide1": functools.partial(_libsvm, "svmguide1"),
    "australian": functools.partial(_libsvm, "australian_scale"),
    "cancer": functools.partial(_bundled, datasets.load_breast_cancer),
    "digits": functools.partial(_bundled, datasets.load_digits),
    # The portfolio's ranges were set without these.
    "heart": functools.partial(_libsvm, "heart_scale"),
    "svmguide2": functools.partial(_libsvm, "svmguide2"),
    "wine": functools.partial(_bundled, datasets.load_wine),
    "penguins": functools.partial(_csv, "penguins.csv", "species"),
}


def table(name: str, seed: int = 0) -> Dataset:
    """With its official test rows, or else a stratified 30%."""
    data = TABLES[name]()
    if data.X_test is not None:
        return data
    X, X_test, y, y_test = train_test_split(data.X, data.y, test_size=0.3, random_state=seed, stratify=data.y)
    return Dataset(X, np.asarray(y), X_test, np.asarray(y_test))


class Result(NamedTuple):
    seconds: float  # From the training rows to a fitted model.
    log_loss: float


def ours(data: Dataset) -> Result:
    begun = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
        blend = jc.cross_validate(jc.portfolio(data.X, data.y), data.X, data.y, metric="log_loss").blend()
        seconds = time.perf_counter() - begun
        return Result(seconds, blend.evaluate(data.X_test, data.y_test, metric="log_loss").value)


def lightgbm(data: Dataset) -> Result:
    """On the same folds, with a fit to a core, and binned once for each fold."""
    library: Any = importlib.import_module("lightgbm")
    classes, y = np.unique(data.y, return_inverse=True)
    both = with_categories(pd.concat([pd.DataFrame(data.X), pd.DataFrame(data.X_test)]).rename(columns=str))
    X = both.iloc[: len(y)]
    fixed = (
        {"objective": "binary"} if len(classes) == 2 else {"objective": "softmax", "num_class": len(classes)}
    )
    fixed |= {"verbose": -1, "feature_pre_filter": False}
    splits = list(jc.kfold(jc.data(np.zeros((len(y), 1)), y)).split())

    @functools.cache
    def binned(fold: int) -> tuple[Any, Any]:
        training, held_out = splits[fold]
        rows = library.Dataset(X.iloc[training], y[training], params=fixed).construct()
        return rows, rows.create_valid(X.iloc[held_out], y[held_out]).construct()

    def losses(job: tuple[dict[str, Any], int]) -> list[float]:
        settings, fold = job
        rows, validation = binned(fold)
        booster = library.Booster(fixed | settings | {"num_threads": 1}, rows)
        booster.add_valid(validation, "held out")
        found = []
        for done in range(1, ROUNDS[-1] + 1):
            booster.update()
            if done in ROUNDS:
                found.append(booster.eval_valid()[0][2])
        return found

    begun = time.perf_counter()
    with ThreadPoolExecutor(cores()) as pool, warnings.catch_warnings(action="ignore", category=UserWarning):
        list(pool.map(binned, range(len(splits))))
        each = list(pool.map(losses, itertools.product(SETTINGS, range(len(splits)))))
    means = np.reshape(each, (len(SETTINGS), len(splits), -1)).mean(1)
    best, stop = np.unravel_index(means.argmin(), means.shape)
    booster = library.train(fixed | SETTINGS[best], library.Dataset(X, y), ROUNDS[stop])
    seconds = time.perf_counter() - begun
    return Result(seconds, float(log_loss(data.y_test, booster.predict(both.iloc[len(y) :]))))


def main(names: list[str]) -> None:
    rows = {}
    for name in names or TABLES:
        data = table(name)
        with tempfile.TemporaryDirectory() as folder:
            first = afresh(ours, data, cache=folder)
            later = afresh(ours, data, cache=folder)
        peer = lightgbm(data)
        rows[name] = {
            "blend": first.log_loss,
            "LightGBM": peer.log_loss,
            "ratio": first.log_loss / peer.log_loss,
            "first, s": first.seconds,
            "later, s": later.seconds,
            "LightGBM, s": peer.seconds,
        }
        print(name, *(f"{key} {value:.4g};" for key, value in rows[name].items()), flush=True)
    figures = pd.DataFrame(rows).T
    mean = statistics.geometric_mean(row["ratio"] for row in rows.values())
    print(f"The geometric mean of the ratios is {mean:.3f}. In all:")
    print(figures.filter(like=", s").sum().round().to_string())


if __name__ == "__main__":
    main(sys.argv[1:])
