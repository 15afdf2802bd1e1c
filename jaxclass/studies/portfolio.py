"""Each family's default grid for data of a given size, and the families that suit it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxclass.core.chain import chain
from jaxclass.core.joined import Joined
from jaxclass.core.model import Model
from jaxclass.engine.grid import Grid, build, grid
from jaxclass.features.impute import impute
from jaxclass.features.standardize import standardize
from jaxclass.features.tfidf import tfidf
from jaxclass.inputs.arrays import UserRows, as_pandas, is_scipy
from jaxclass.inputs.labels import UserColumn, read_y
from jaxclass.inputs.task import read_table
from jaxclass.models.kernel.svm import kernel_svm
from jaxclass.models.linear.logistic import logistic
from jaxclass.models.linear.svm import svm
from jaxclass.models.trees.adaboost import adaboost
from jaxclass.models.trees.forest import forest
from jaxclass.models.trees.gradient_boosting import gradient_boosting
from jaxclass.models.trees.tree import tree
from jaxclass.models.wrappers.calibrated import calibrated

NAMES = ("logistic", "lasso", "svm", "kernel_svm", "tree", "forest", "adaboost", "gradient_boosting", "mlp")
_TREES = ("tree", "forest", "adaboost", "gradient_boosting")
_MARGINS = ("svm", "kernel_svm", "adaboost")  # Their scores are not log-odds.
_CALIBRATION_FOLDS = 3  # Each is one more fit, and Platt (1999) uses three.
_FEW_ROWS = 5000  # A kernel's work grows with their square.
_MOST_KERNEL_ROWS = 20_000
_FEW_ENTRIES = 10**6
_LEAST_L2 = 1e-5  # Of standardized features. Less only slows the solver.


class Outline(NamedTuple):
    """What the ranges depend on.

    Attributes:
        variance: That of all features together, after the `maps`.
        outputs: One for two classes, and otherwise one for each class or target.
        has_words: X is sparse, in whole or in part.
        maps: What all models but trees need first.
    """

    rows: int
    features: int
    variance: float
    outputs: int
    has_words: bool
    maps: tuple[Model, ...]


def outline_of(X: UserRows, y: UserColumn) -> Outline:
    table = read_table(X, None)
    values = table.values
    n = values.shape[0]
    outputs = read_y(as_pandas(y), np.ones(n), None).outputs
    d = math.prod(values.shape[1:])
    if table.words is not None:
        return Outline(n, d, 1, outputs, True, (tfidf(),))
    if isinstance(values, Joined):  # Each text has a length of 1.
        return Outline(n, d, values.numbers.shape[1] + len(values.texts), outputs, True, (standardize(),))
    if is_scipy(values) and values.nnz <= n * d / 4:  # Standardizing would blow up its rare features.
        return Outline(n, d, values.power(2).sum() / n or 1, outputs, True, ())
    has_gaps = table.schema is None and not is_scipy(values) and bool(np.isnan(values).any())
    return Outline(n, d, d, outputs, False, (impute(), standardize()) if has_gaps else (standardize(),))


def _rounded(values: Any) -> list[float]:
    return [float(f"{value:.2g}") for value in values]


def _penalties(data: Outline, count: int) -> list[float]:
    """With a summed loss they would be about 1. Many features call for more, and short rows for less."""
    n = data.rows
    largest = 300 / n * max(data.variance / n, 1)
    least = 0.01 / n if data.has_words else max(0.03 / n, min(_LEAST_L2, largest / 100))
    return _rounded(np.geomspace(largest, least, count))


def _lasso(l1: float) -> Model:
    """A little L2 gives columns that repeat one another a single optimum."""
    return logistic(l1=l1, l2=l1 / 10)


def _kernel_grid(make: Callable[..., Model], data: Outline) -> Grid:
    is_small = data.rows <= _FEW_ROWS
    gammas = np.array([0.1, 0.4, 1.6] if is_small else [1.6]) / data.variance
    penalties = np.array([1, 0.1] if is_small else [0.1]) / data.rows
    return grid(make, gamma=_rounded(gammas), l2=_rounded(penalties))


def _boosting_grid(make: Callable[..., Model], data: Outline) -> Grid:
    """Shallow trees on all features and deep ones on few err in different ways, and so blend well."""
    (ten_rows,) = _rounded([min(10 / data.rows, 0.1)])
    shapes = [
        {"depth": 4, "features": 0.5, "min_leaf": None},
        {"depth": 8, "features": 0.3, "min_leaf": ten_rows},
        {"depth": 2, "features": 1.0, "min_leaf": ten_rows},
    ]
    is_small = data.rows <= _FEW_ROWS
    fixed = {"learning_rate": 0.05 if is_small else 0.1, "rows": 0.8}
    shapes = shapes if data.outputs <= 3 else shapes[:2]
    rows = [shape | {"rounds": rounds} | fixed for shape in shapes for rounds in (40, 120, 360)]
    return build(make, rows, frozenset(fixed))


def _network(l2: float, epochs: int, batch: int) -> Model:
    from jaxclass.nets.perceptron import mlp

    return mlp(128, learning_rate=3e-3, l2=l2, epochs=epochs, batch=batch)


_MAKERS: dict[str, Callable[..., Model]] = {
    "logistic": logistic,
    "lasso": _lasso,
    "svm": svm,
    "kernel_svm": kernel_svm,
    "tree": tree,
    "forest": forest,
    "adaboost": adaboost,
    "gradient_boosting": gradient_boosting,
    "mlp": _network,
}


def default_grid(name: str, data: Outline, alone: bool = True) -> Grid:
    """Logistic regression `alone` can afford a finer and longer path."""

    def model(**settings: Any) -> Model:
        classifier = _MAKERS[name](**settings)
        if name in _MARGINS:
            classifier = calibrated(classifier, folds=_CALIBRATION_FOLDS)
        return classifier if name in _TREES or not data.maps else chain(*data.maps, classifier)

    model.__name__ = name
    if name in ("kernel_svm", "gradient_boosting"):
        return (_kernel_grid if name == "kernel_svm" else _boosting_grid)(model, data)
    n = data.rows
    # The slope that noise gives a feature is about its deviation over the root of n.
    noise = math.sqrt(data.variance / data.features / n)
    axes: dict[str, dict[str, Any]] = {
        "logistic": {"l2": np.logspace(1, -6, 15) if alone else _penalties(data, 10)},
        "lasso": {"l1": _rounded(noise * np.geomspace(2, 0.02, 5))},
        "svm": {"l2": _penalties(data, 5)},
        "tree": {"depth": range(1, 17)},
        "forest": {"trees": [100]},
        "adaboost": {"rounds": range(10, 301, 10)},
        "mlp": {"l2": _rounded([0.1 / n, 3 / n]), "epochs": [15, 60], "batch": 32 if n <= 3000 else 128},
    }
    return grid(model, **axes[name])


def suitable(data: Outline) -> list[str]:
    """The families that tend to help, and whose time is in proportion to that of boosting."""
    entries = data.rows * data.features
    is_modest = not data.has_words and entries <= _FEW_ENTRIES
    kernel_rows = _FEW_ROWS if data.outputs == 1 else _MOST_KERNEL_ROWS
    suits = {
        "logistic": True,
        "lasso": not data.has_words and (data.outputs == 1 or entries * data.outputs <= _FEW_ENTRIES),
        "kernel_svm": not data.has_words and data.rows <= kernel_rows and entries <= 4 * _FEW_ENTRIES,
        "forest": is_modest,
        "gradient_boosting": not data.has_words or data.outputs <= 3,
        "mlp": is_modest,
    }
    return [name for name, holds in suits.items() if holds]


def portfolio_for(data: Outline) -> Grid:
    grids = (default_grid(name, data, alone=False) for name in suitable(data))
    return Grid(tuple(candidate for each in grids for candidate in each.candidates), summed=True)


def portfolio(X: UserRows, y: UserColumn) -> Grid:
    """A grid over the families and ranges that suit this data's kind and size. Choose by "log_loss".

    It has logistic regression, the lasso, a calibrated kernel SVM, a forest, gradient boosting and a small
    network, less those that would be slow. It reads only the count of classes from y, so it leaks nothing.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> grid = jc.portfolio(*load_iris(return_X_y=True))
    >>> grid.where(lambda each: each["model"] in ("lasso", "forest"))
    <Grid of 6 candidates: lasso, forest>
    """
    return portfolio_for(outline_of(X, y))
