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
    largest: np.ndarray = np.fmax.reduce(np.abs(X))
    is_used = largest > 0
    used: np.ndarray = X[:, is_used]
    median: np.ndarray = np.nanmedian(used, 0)
    distance: np.ndarray = np.abs(used - median)
    spread: np.ndarray = np.nanmedian(distance, 0)
    farthest: np.ndarray = np.nanmax(distance, 0)
    scale: np.ndarray = np.where(spread > 0, spread, np.minimum(farthest, 1))
    if not (largest[is_used] <= _FARTHEST * scale).all():
        return False
    mean: np.ndarray = np.nanmean(used, 0)
    deviation: np.ndarray = np.nanstd(used, 0)
    standard: np.ndarray = (used - mean) / deviation
    filled: np.ndarray = np.nan_to_num(standard)
    correlations: np.ndarray = filled.T @ filled / len(X)
    eigenvalues: np.ndarray = np.linalg.eigvalsh(correlations)
    return not ((eigenvalues > 1e-14) & (eigenvalues < _LEAST_EIGENVALUE)).any()


def _suits_trees(task: Task[Features]) -> bool:
    data = task.data
    totals = np.asarray(data.class_totals())
    weight = np.asarray(data.weight)
    sums_exactly = len(weight) < _MOST_ROWS or np.isin(weight, (0, 1)).all()
    return bool(sums_exactly and data.group is None and totals.min() > _RAREST_CLASS * weight.sum())
