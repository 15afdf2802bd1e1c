"""A linear model's weights, carried back through its feature maps to the user's own units."""

from typing import Any

import jax
import numpy as np

from jaxclass.core.chain import steps_of
from jaxclass.core.model import Model
from jaxclass.core.targets import EachTarget
from jaxclass.features.impute import Impute
from jaxclass.features.pca import Pca
from jaxclass.features.select_best import SelectBest
from jaxclass.features.standardize import Standardize
from jaxclass.features.tfidf import Tfidf
from jaxclass.models.hyperplanes import Hyperplanes
from jaxclass.models.one_vs_rest import OneVsRest

INTERCEPT = "(intercept)"


def coefficients(model: Model, params: Any) -> np.ndarray:
    """`[features + 1, outputs]`. The last row is the intercept, -b."""
    *maps, (last, fitted) = steps_of(model, params)
    if isinstance(last, EachTarget | OneVsRest):
        leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, fitted))
        table = np.hstack(
            [coefficients(last.base, structure.unflatten(one)) for one in zip(*leaves, strict=True)]
        )
    elif isinstance(fitted, Hyperplanes):
        w = np.asarray(fitted.w, float).reshape(len(fitted.origin), -1)
        table = np.vstack([w, -np.asarray(fitted.bias, float) - _origin(fitted, maps) @ w])
    else:
        raise ValueError(f"only a linear model has coefficients, but this is a {type(last).__name__}")
    for step, fitted in reversed(maps):
        w, centre = _before(step, jax.tree.map(np.asarray, fitted), table[:-1], step is maps[0][0])
        table = np.vstack([w, table[-1] - np.sum(centre * w.T, 1)])
    return table


def _origin(planes: Hyperplanes, maps: list[tuple[Model, Any]]) -> np.ndarray:
    """After `standardize` it is -offset / scale. Its rounding cancels in predictions, so it must here too."""
    origin = np.asarray(planes.origin, float)
    if not maps or not isinstance(maps[-1][0], Standardize):
        return origin
    _, moments = maps[-1]
    return -np.asarray(moments.offset, float) / np.asarray(moments.scale, float)


def _before(step: Model, fitted: Any, w: np.ndarray, first: bool) -> tuple[np.ndarray, Any]:
    """The weights on a step's input, and what the step subtracts from that."""
    if isinstance(step, Standardize | Pca):
        w = w / fitted.scale[:, None] if isinstance(step, Standardize) else fitted.directions @ w
        return w, fitted.origin.astype(float) + fitted.offset
    if isinstance(step, SelectBest):
        whole = np.zeros((len(fitted.explained), w.shape[1]))
        whole[fitted.columns] = w[fitted.columns] if len(w) == len(whole) else w
        return whole, 0
    if isinstance(step, Impute) or (first and isinstance(step, Tfidf)):
        return w, 0
    raise ValueError(f"{type(step).__name__} is not linear, so there are no coefficients on the columns of X")


def named(table: np.ndarray, features: list[Any], outputs: list[Any]) -> Any:
    import pandas

    frame = pandas.DataFrame(table, pandas.Index([*features, INTERCEPT]), outputs[-table.shape[1] :])
    return frame.iloc[:, 0] if table.shape[1] == 1 else frame
