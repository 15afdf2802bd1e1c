"""How far to trust each prediction: abstaining, costs and conformal sets."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxclass.core.params import Ladder, with_length
from jaxclass.engine.cache import HostProgram
from jaxclass.engine.padding import row_by_row
from jaxclass.functional import decisions, metrics
from jaxclass.functional.predictions import posterior
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.labels import as_known
from jaxclass.results.estimates import require_level

if TYPE_CHECKING:
    import pandas


def cost_matrix(cost: Any, classes: np.ndarray) -> np.ndarray:
    """`[true, predicted]`, from an array, a DataFrame by its labels, or a dict of changes to the 0-1 cost."""
    labels = classes.tolist()
    if isinstance(cost, Mapping):
        pairs = cost
        cost = (1 - np.eye(len(labels))).tolist()
        for key, value in pairs.items():
            pair = tuple(as_known(key, classes)) if isinstance(key, tuple) else key
            if not (isinstance(pair, tuple) and len(pair) == 2 and all(side in labels for side in pair)):
                raise ValueError(f"cost has the key {pair!r}, but needs (true, predicted) pairs of {labels}")
            cost[labels.index(pair[0])][labels.index(pair[1])] = value
    elif hasattr(cost, "columns"):
        cost = cost.set_axis(as_known(cost.index, classes)).set_axis(as_known(cost.columns, classes), axis=1)
        if not set(cost.index) == set(cost.columns) == set(labels):
            raise ValueError(f"the rows and columns of cost must be named by the classes, {labels}")
        cost = cost.loc[labels, labels]
    matrix = np.asarray(cost)
    if matrix.shape != (len(labels),) * 2 or matrix.dtype.kind not in "iuf" or not np.isfinite(matrix).all():
        raise ValueError(
            f"cost must be {len(labels)} x {len(labels)} finite numbers, with a row for each true class and "
            f"a column for each prediction, but is {cost!r}"
        )
    return matrix.astype(float)


@HostProgram
def _posteriors(scores: Array) -> Array:
    return posterior(scores)


@HostProgram
def _gaps(scores: Array) -> Array:
    return decisions.confidence(posterior(scores))


@HostProgram
def _cheapest(scores: Array, cost: Array) -> Array:
    return decisions.minimum_cost(posterior(scores), cost)


@HostProgram
def _error_coverage(scores: Array, y: Array, weight: Array) -> tuple[Array, Array, Array]:
    return metrics.error_coverage(scores, y, weight)


def posteriors(scores: np.ndarray) -> np.ndarray:
    return row_by_row(_posteriors, np.asarray(scores))


def gaps(scores: np.ndarray) -> np.ndarray:
    """Between each row's two largest posteriors."""
    return row_by_row(_gaps, scores)


def cheapest(scores: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """The number of each row's class of the least expected cost."""
    return row_by_row(lambda block: _cheapest(block, cost), scores)


def error_coverage(scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> "pandas.DataFrame":
    import pandas

    length = Ladder(1, least=1024).above(len(y))  # Copies of weight 0 add no threshold.
    rows = np.resize(np.arange(len(y)), length)
    curve = _error_coverage(scores[rows], y[rows], with_length(weight, length))
    columns = zip(("threshold", "coverage", "error"), curve, strict=True)
    table = pandas.DataFrame({name: np.asarray(values, float) for name, values in columns})
    return table.drop_duplicates("threshold", ignore_index=True)


def _surprise(scores: np.ndarray) -> np.ndarray:
    """log((1 - p) / p) of each class. It orders as 1 - p does, but does not round to a tie near p = 1."""
    others = np.empty(scores.shape)
    scores = scores.astype(float)
    before = np.logaddexp.accumulate(scores, -1)
    after = np.logaddexp.accumulate(scores[:, ::-1], -1)[:, ::-1]
    others[:, 0] = after[:, 1]
    others[:, -1] = before[:, -2]
    others[:, 1:-1] = np.logaddexp(before[:, :-2], after[:, 2:])
    return others - scores


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Conformal:
    """Sets of labels that hold the true one for the share `level` of new rows, on average.

    A set has every class whose posterior reaches `threshold`. It may be empty.
    """

    classes: np.ndarray
    level: float
    _scores: Callable[[Any], np.ndarray]
    _most_surprise: float

    def __repr__(self) -> str:
        return (
            f"<Conformal at {100 * self.level:g}%: classes with a posterior of {self.threshold:.4g} or more>"
        )

    @property
    def threshold(self) -> float:
        return float(np.exp(-np.logaddexp(0, self._most_surprise)))

    def contains(self, X: UserRows) -> np.ndarray:
        """Whether each row's set holds each class, `[n, classes]`."""
        return _surprise(self._scores(X)) <= self._most_surprise

    def predict(self, X: UserRows) -> list[list[Any]]:
        """The labels in each row's set."""
        return [self.classes[row].tolist() for row in self.contains(X)]


def conformal(
    score: Callable[[UserRows], np.ndarray],
    classes: np.ndarray,
    scores: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    rows: float,
    level: float,
) -> Conformal:
    """From the scores of rows that the model had not seen, which are worth `rows` independent ones."""
    require_level(level)
    if level * (rows + 1) > rows + 1e-9:
        needed = int(np.ceil(level / (1 - level) - 1e-9))
        raise ValueError(f"sets at the level {level} need {needed} or more held-out rows, but got {rows:.0f}")
    surprise = _surprise(scores)[np.arange(len(y)), y]
    order = np.argsort(surprise)
    reached = np.cumsum(weight[order], dtype=float) / weight.sum(dtype=float)
    place = min(np.searchsorted(reached, level * (rows + 1) / rows - 1e-9), len(y) - 1)
    return Conformal(classes, level, score, float(surprise[order[place]]))
