"""What in a checkpoint of format 1 may differ from a run of the same call today."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxclass.core.model import Model, all_models
from jaxclass.core.user_code import is_users
from jaxclass.core.views import Affine, is_sparse
from jaxclass.engine.task import Task
from jaxclass.inputs.features import Features
from jaxclass.selection.tuned import Tuned

_UNCHANGED = {"Chain", "EachTarget", "OneVsRest", "Averaged", "Standardize", "Impute", "Frozen"}
_NETWORKS = {"MLP", "Net"}
_TREES = {"Tree", "Forest", "AdaBoost"}
_CONVEX = {"Logistic", "Svm", "KernelSvm"}

# The limits are cautious: a fit that is doubted for nothing only costs its time.
_FARTHEST = 100  # Spreads, of any value from 0.
_LEAST_EIGENVALUE = 1e-3  # Of the columns' correlations, unless they are exactly dependent.
_LARGEST_EXPONENT = 1e3  # gamma |x|^2
_RAREST_CLASS = 0.05
_MOST_ROWS = 10**5  # Of unequal or fractional weight, in a tree.
_MOST_COLUMNS = 256  # Wider data is not examined.
_LARGEST_INPUT = 1e3  # Of a network.


def may_be_read_otherwise(models: Sequence[Model], task: Task[Features]) -> set[str]:
    """The parts of a job whose digests the same arguments may no longer give."""
    features = task.features
    has_new_kinds = any(column.kind in ("date", "code", "text") for column in features.schema or ())
    parts = set()
    if has_new_kinds or not str(features.names).isascii():  # Unicode's forms and marks.
        parts |= {"X"}
    if not str(task.classes.tolist()).isascii():
        parts |= {"y", "folds"}
    if task.data.group is not None or task.data.time is not None:
        parts |= {"folds", "weights"}  # A Split sets its test part aside by weight.
    if any(isinstance(inner, Tuned) for model in models for inner in all_models(model)):
        parts |= {"grid"}  # Its digest depended on Python's seed for hashes.
    return parts


def may_be_wrong(models: Sequence[Model], task: Task[Features]) -> set[int]:
    """The candidates that the data and their settings do not clear."""
    if task.needs_float64 or task.features.constant is not None:
        return set(range(len(models)))
    X = _dense(task.data.X)
    tame = X is not None and _is_tame(X)
    largest = 0.0 if X is None else float(np.nanmax(np.abs(X)))

    def is_clear(model: Any) -> bool:
        name = type(model).__name__
        if is_users(type(model)):
            return False
        if name in _NETWORKS:
            return largest < _LARGEST_INPUT
        if name in _TREES:
            return _suits_trees(task)
        if name in _CONVEX and X is not None and tame:
            exponent = (getattr(model, "gamma", None) or 0) * np.nanmax(np.nansum(X**2, 1))
            return getattr(model, "l1", None) is None and bool(exponent < _LARGEST_EXPONENT)
        return name in _UNCHANGED

    return {index for index, model in enumerate(models) if not all(map(is_clear, all_models(model)))}


def _dense(X: Any) -> np.ndarray | None:
    base = X.base if isinstance(X, Affine) else X
    if is_sparse(X) or getattr(base, "ndim", None) != 2 or base.shape[1] > _MOST_COLUMNS:
        return None
    return np.asarray(X, float)


def _is_tame(X: np.ndarray) -> bool:
    """Whether it has no outlier, no large offset, and no columns that nearly agree."""
    X = X[:, np.fmax.reduce(np.abs(X)) > 0]
    distance = np.abs(X - np.nanmedian(X, 0))
    spread = np.nanmedian(distance, 0)
    spread = np.where(spread > 0, spread, np.minimum(np.nanmax(distance, 0), 1))
    if not np.all(np.nanmax(np.abs(X), 0) <= _FARTHEST * spread):
        return False
    standard = np.nan_to_num((X - np.nanmean(X, 0)) / np.nanstd(X, 0))
    eigenvalues = np.linalg.eigvalsh(standard.T @ standard / len(X))
    return not np.any((eigenvalues > 1e-14) & (eigenvalues < _LEAST_EIGENVALUE))


def _suits_trees(task: Task[Features]) -> bool:
    data = task.data
    totals = np.asarray(data.class_totals())
    weight = np.asarray(data.weight)
    sums_exactly = len(weight) < _MOST_ROWS or np.isin(weight, (0, 1)).all()
    return bool(sums_exactly and data.group is None and totals.min() > _RAREST_CLASS * weight.sum())
