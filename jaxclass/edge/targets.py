"""A matrix of labels at the edge: reading it, lifting a model to it, and choosing for each target."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxclass.core.model import Model
from jaxclass.core.targets import EachTarget
from jaxclass.edge.tables import is_scipy
from jaxclass.models.one_vs_rest import OneVsRest
from jaxclass.selection.choice import Simplicity, choose


def label_matrix(y: Any, n: int) -> tuple[np.ndarray, np.ndarray] | None:
    """y as 0/1 `[n, targets]`, and the targets' names; or None if it has one label a row."""
    try:
        matrix: Any = np.asarray(y.toarray() if is_scipy(y) else y)
    except ValueError:
        matrix = np.empty(0, object)
    if matrix.dtype == object and matrix.ndim == 1 and any(isinstance(row, list | tuple | set) for row in y):
        raise ValueError(
            "y holds a list of labels for each row; make it a 0/1 matrix [rows, targets], "
            "as scikit-learn's MultiLabelBinarizer does"
        )
    if matrix.ndim != 2:
        return None
    if matrix.shape[1] < 2:
        raise ValueError(f"y has shape {matrix.shape}; for one label a row, pass np.ravel(y)")
    if len(matrix) != n:
        raise ValueError(f"X has {n} rows, but y has {len(matrix)}")
    names = np.asarray(getattr(y, "columns", range(matrix.shape[1])))
    stray = _strays(matrix)
    if stray.any():
        row, column = np.argwhere(stray)[0]
        raise ValueError(
            f"a matrix of labels must hold 0 and 1, but row {row}, column {names.tolist()[column]!r} "
            f"has {matrix[row, column]}"
        )
    return matrix.astype(np.int8), names


def _strays(matrix: np.ndarray) -> np.ndarray:
    """Which cells are neither 0 nor 1."""
    if matrix.dtype == object:
        import pandas

        matrix = np.where(pandas.isna(matrix), np.nan, matrix)  # pandas.NA cannot be compared.
    return (matrix != 0) & (matrix != 1)


def lift(model: Model, factors: Any, balanced: bool) -> EachTarget:
    """`model` for each target. A target has two classes, so `one_vs_rest` has nothing to add."""

    def unwrapped(node: Any) -> Any:
        return node.base if isinstance(node, OneVsRest) else node

    model = jax.tree.map(unwrapped, model, is_leaf=lambda node: isinstance(node, OneVsRest))
    lifted = model if isinstance(model, EachTarget) else EachTarget(model)
    return dataclasses.replace(lifted, class_factors=factors, balanced=balanced)


def choose_for_each(
    losses: np.ndarray, eligible: np.ndarray, simple: Simplicity, rule: str, repeats: int, joint: int
) -> np.ndarray:
    """Each target's winner, from `[candidates, folds, targets]`.

    Folds that cannot measure a target are skipped for it. If none can, it takes the joint winner.
    """
    winners = np.full(losses.shape[2], joint)
    for target, each in enumerate(np.moveaxis(losses, 2, 0)):
        if (measured := ~np.isnan(each[eligible]).any(0)).any():
            usable = np.where(eligible[:, None], each[:, measured], np.nan)
            winners[target] = choose(usable, simple, rule, repeats)
    return winners


def with_own_settings(models: Sequence[Model]) -> EachTarget:
    """One Model that gives target t the hyper-parameters of `models[t]`, which all have one structure."""
    bases = [lift(model, None, False).base for model in models]
    columns = [np.array(column) for column in zip(*map(jax.tree.leaves, bases), strict=True)]
    own = tuple(index for index, column in enumerate(columns) if (column != column[0]).any())
    leaves = [column if index in own else column[0] for index, column in enumerate(columns)]
    return EachTarget(jax.tree.unflatten(jax.tree.structure(bases[0]), leaves), own)
