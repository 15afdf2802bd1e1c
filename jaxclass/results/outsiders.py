"""Another tool's out-of-fold posteriors, as scores that can stand beside the candidates'."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxclass.core.fitting import ABSENT_LOG_ODDS
from jaxclass.engine.task import Task
from jaxclass.inputs.arrays import UserRows, as_pandas, is_frame
from jaxclass.inputs.labels import require_same_order

_ROUNDING = 1e-2  # Of a row's sum, which a file may have kept to a few digits.


def read_outsiders(others: Mapping[str, Any] | None, task: Task, X: UserRows) -> dict[str, np.ndarray]:
    others = {} if others is None else others
    if not isinstance(others, Mapping) or not all(isinstance(name, str) for name in others):
        raise TypeError('others must be a dict of posteriors by name, such as {"lightgbm": posteriors}')
    if "majority" in others:
        raise ValueError('the name "majority" is taken by the row that guesses the commonest class')
    for given in others.values():
        _require_order_of(X, given)
    return {name: _held_out_scores(name, given, task) for name, given in others.items()}


def _require_order_of(X: UserRows, given: Any) -> None:
    """Posteriors that were joined fold by fold still carry their rows' numbers."""
    require_same_order(X=X, posteriors=given)
    if not hasattr(given, "iloc") or hasattr(X, "iloc") or given.index.is_monotonic_increasing:
        return
    if np.array_equal(given.index.sort_values(), np.arange(len(given))):
        raise ValueError(
            "the posteriors' index has the row numbers in another order. To pair rows by it, pass "
            "posteriors.sort_index(); to pair them by position, pass posteriors.to_numpy()"
        )


def _held_out_scores(name: str, given: Any, task: Task) -> np.ndarray:
    """In the form of the task's table of held-out rows."""
    table = task.held_out
    posterior = _by_class(name, as_pandas(given), task)
    rows = np.unique(table.rows[table.weight > 0])
    is_sound = (posterior >= 0).all(-1) & (np.abs(posterior.sum(-1) - 1) <= _ROUNDING)
    unsound = rows[~is_sound[rows].reshape(len(rows), -1).all(1)]
    if len(unsound):
        raise ValueError(
            f"{name!r} must hold posteriors, from 0 to 1 with a sum of 1, but row {unsound[0]} has "
            f"{posterior[unsound[0]].ravel()[:10].tolist()}"
        )
    return np.log(np.fmax(posterior, np.exp(ABSENT_LOG_ODDS)))[table.rows].astype(table.weight.dtype)


def _by_class(name: str, given: Any, task: Task) -> np.ndarray:
    """`[n, *targets, classes]`, in the order of the task's classes."""
    labels = (task.classes if task.targets is None else task.targets).tolist()
    is_named = is_frame(given) and set(given.columns) == set(labels)
    if is_frame(given) and not is_named and list(given.columns) != list(range(given.shape[1])):
        raise ValueError(f"the columns of {name!r} must be {labels[:20]}, but are {list(given.columns)[:20]}")
    try:
        values = np.asarray(given[labels] if is_named else given, float)
    except ValueError:
        raise ValueError(f'{name!r} must hold posteriors, not labels; use method="predict_proba"') from None
    y = task.data.y
    if values.shape == y.shape and len(task.classes) == 2:
        if not len(np.setdiff1d(values, [0, 1])) and task.targets is None:
            raise ValueError(f'{name!r} has only 0 and 1, as labels would; use method="predict_proba"')
        return np.stack([1 - values, values], -1)
    wanted = len(y), len(labels)
    if values.shape != wanted:
        raise ValueError(f"{name!r} must hold posteriors of shape {wanted}, but has {values.shape}")
    if not is_named and labels != sorted(labels):
        raise ValueError(
            f"positive= has put the classes in the order {labels}, but other tools sort them; pass {name!r} "
            f"as a DataFrame with a column for each label, or only its posteriors of {labels[-1]!r}"
        )
    return values
