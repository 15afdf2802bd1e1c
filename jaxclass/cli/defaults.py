"""Each model's grid and scaling at the command line."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxclass.core.chain import chain
from jaxclass.core.model import Model
from jaxclass.engine.grid import Grid, grid
from jaxclass.features.standardize import standardize
from jaxclass.models.kernel.svm import kernel_svm
from jaxclass.models.linear.logistic import logistic
from jaxclass.models.linear.svm import svm
from jaxclass.models.trees.adaboost import adaboost
from jaxclass.models.trees.forest import forest
from jaxclass.models.trees.gradient_boosting import gradient_boosting
from jaxclass.models.trees.tree import tree
from jaxclass.models.wrappers.calibrated import calibrated

NAMES = ("logistic", "lasso", "svm", "kernel_svm", "tree", "forest", "adaboost", "gradient_boosting", "mlp")
_CALIBRATION_FOLDS = 3  # Each is one more fit, and Platt (1999) uses three.


def _mlp(**settings: Any) -> Model:
    from jaxclass.nets.perceptron import mlp

    return mlp(**settings)


def default_grid(name: str, variance: float, scaled: bool) -> Grid:
    """`variance` is that of all features together, after any scaling."""
    gammas = [float(f"{factor / variance:.2g}") for factor in (0.1, 0.3, 1, 3)]
    choices: dict[str, tuple[Callable[..., Model], dict[str, Any]]] = {
        "logistic": (logistic, {"l2": np.logspace(1, -6, 15)}),
        "lasso": (logistic, {"l1": np.logspace(-0.5, -4, 8)}),
        "svm": (svm, {"l2": np.logspace(1, -4, 6)}),
        "kernel_svm": (kernel_svm, {"gamma": gammas, "l2": np.logspace(-1, -5, 5)}),
        "tree": (tree, {"depth": range(1, 17)}),
        "forest": (forest, {"trees": [100]}),
        "adaboost": (adaboost, {"rounds": range(10, 301, 10)}),
        "gradient_boosting": (gradient_boosting, {"depth": [3, 6], "rounds": range(10, 301, 10)}),
        "mlp": (_mlp, {"learning_rate": [1e-3, 1e-2], "epochs": [2, 5, 10, 20, 50]}),
    }
    make, axes = choices[name]

    def model(**settings: Any) -> Model:
        classifier = make(**settings)
        if make in (svm, kernel_svm, adaboost):  # Their scores are margins, not log-odds.
            classifier = calibrated(classifier, folds=_CALIBRATION_FOLDS)
        plain = not scaled or make in (tree, forest, adaboost, gradient_boosting)
        return classifier if plain else chain(standardize(), classifier)

    model.__name__ = name
    return grid(model, **axes)
