"""Train and choose classifiers in JAX: every fold of a whole grid as lanes over one shared X."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from jaxclass import datasets, detection, nets, testing
from jaxclass.core.chain import chain
from jaxclass.core.checks import FitWarning
from jaxclass.core.data import Data
from jaxclass.core.folds import Folds, kfold
from jaxclass.core.model import Info, Model, Tiling, Traits, model, path, stages, static
from jaxclass.core.params import LinearForm
from jaxclass.core.stages import Stages
from jaxclass.core.views import as_array
from jaxclass.datasets.image_files import read_image, read_images
from jaxclass.datasets.readers import read_cifar, read_idx, read_libsvm
from jaxclass.engine.grid import Grid, candidates, grid
from jaxclass.engine.sampling import sample
from jaxclass.features.columns import columns, one_hot
from jaxclass.features.fixed_maps import feature_map, polynomial
from jaxclass.features.impute import impute
from jaxclass.features.kernel_maps import fourier, nystroem
from jaxclass.features.pca import pca
from jaxclass.features.select_best import select_best
from jaxclass.features.standardize import standardize
from jaxclass.features.target_encode import target_encode
from jaxclass.features.tfidf import tfidf
from jaxclass.functional import (
    decisions,
    images,
    kernels,
    losses,
    metrics,
    objectives,
    penalties,
    predictions,
)
from jaxclass.functional.penalties import Penalty
from jaxclass.inputs.pure import data
from jaxclass.inputs.splits import Split, split, time_folds
from jaxclass.models.kernel.svm import kernel_svm
from jaxclass.models.linear.any_loss import linear
from jaxclass.models.linear.feature_penalties import feature_penalties
from jaxclass.models.linear.logistic import logistic
from jaxclass.models.linear.svm import hard_margin_svm, svm
from jaxclass.models.trees.adaboost import adaboost
from jaxclass.models.trees.forest import forest
from jaxclass.models.trees.gradient_boosting import gradient_boosting
from jaxclass.models.trees.tree import tree
from jaxclass.models.wrappers.averaging import ensemble
from jaxclass.models.wrappers.calibrated import calibrated
from jaxclass.models.wrappers.each_target import each_target
from jaxclass.models.wrappers.one_vs_rest import one_vs_rest
from jaxclass.results.blend import Blend
from jaxclass.results.classifier import Classifier
from jaxclass.results.confidence import Conformal
from jaxclass.results.cross_validation import CrossValidation
from jaxclass.results.estimates import Estimate
from jaxclass.results.loading import load
from jaxclass.selection.cv_loss import cv_loss
from jaxclass.selection.directions import maximize, minimize
from jaxclass.selection.thresholds import Threshold
from jaxclass.selection.tuned import tuned
from jaxclass.studies.cross_validate import approximate_loo, cross_validate
from jaxclass.studies.fit import fit
from jaxclass.studies.lasso_path import lasso_path
from jaxclass.studies.learning_curve import learning_curve
from jaxclass.studies.permutation_test import PermutationTest, permutation_test
from jaxclass.studies.plan import Plan, plan
from jaxclass.studies.portfolio import portfolio
from jaxclass.studies.tune_by_gradient import Descent, tune_by_gradient

if _typing.TYPE_CHECKING:
    from jaxclass.nets.modules import net
    from jaxclass.nets.perceptron import mlp

__version__ = "0.1.0"

__all__ = [
    "Blend",
    "Classifier",
    "Conformal",
    "CrossValidation",
    "Data",
    "Descent",
    "Estimate",
    "FitWarning",
    "Folds",
    "Grid",
    "Info",
    "LinearForm",
    "Model",
    "Penalty",
    "PermutationTest",
    "Plan",
    "Split",
    "Stages",
    "Threshold",
    "Tiling",
    "Traits",
    "adaboost",
    "approximate_loo",
    "as_array",
    "calibrated",
    "candidates",
    "chain",
    "columns",
    "cross_validate",
    "cv_loss",
    "data",
    "datasets",
    "decisions",
    "detection",
    "each_target",
    "ensemble",
    "feature_map",
    "feature_penalties",
    "fit",
    "forest",
    "fourier",
    "gradient_boosting",
    "grid",
    "hard_margin_svm",
    "images",
    "impute",
    "kernel_svm",
    "kernels",
    "kfold",
    "lasso_path",
    "learning_curve",
    "linear",
    "load",
    "logistic",
    "losses",
    "maximize",
    "metrics",
    "minimize",
    "mlp",
    "model",
    "net",
    "nets",
    "nystroem",
    "objectives",
    "one_hot",
    "one_vs_rest",
    "path",
    "pca",
    "penalties",
    "permutation_test",
    "plan",
    "polynomial",
    "portfolio",
    "predictions",
    "read_cifar",
    "read_idx",
    "read_image",
    "read_images",
    "read_libsvm",
    "sample",
    "select_best",
    "split",
    "stages",
    "standardize",
    "static",
    "svm",
    "target_encode",
    "testing",
    "tfidf",
    "time_folds",
    "tree",
    "tune_by_gradient",
    "tuned",
]

# So that `from jaxclass.losses import hinge` works, whichever folder a public module lives in.
for _module in (decisions, images, kernels, losses, metrics, objectives, penalties, predictions):
    _sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module


def __getattr__(name: str) -> _typing.Any:
    """These import optax, flax or scikit-learn, so they load when they are first used."""
    if name == "sklearn":
        return _importlib.import_module(f"{__name__}.sklearn")
    file = {"mlp": "perceptron", "net": "modules"}.get(name)
    if file is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_importlib.import_module(f"{__name__}.nets.{file}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
