"""Candidates: Models, each with the settings that made it."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxclass.core.model import Model, is_model, require_model

MAX_CANDIDATES = 100_000


@dataclasses.dataclass(frozen=True)
class Candidate:
    model: Model
    settings: dict[str, Any]
    name: str  # Of the function that made the model.
    fixed: frozenset[str] = frozenset()  # The settings that were not axes.


@dataclasses.dataclass(frozen=True, repr=False)
class Grid:
    """An ordered list of candidates. `a + b` has those of both."""

    candidates: tuple[Candidate, ...]
    summed: bool = False

    def __len__(self) -> int:
        return len(self.candidates)

    def __add__(self, other: "Grid | Model") -> "Grid":
        return Grid(self.candidates + as_grid(other, "adding to a grid").candidates, summed=True)

    def __repr__(self) -> str:
        names = dict.fromkeys(candidate.name for candidate in self.candidates)
        return f"<Grid of {len(self)} candidates: {', '.join(names)}>"

    @property
    def models(self) -> list[Model]:
        """Each candidate's Model."""
        return [candidate.model for candidate in self.candidates]

    @property
    def settings(self) -> list[dict[str, Any]]:
        """Each candidate's keywords. In a sum of grids, "model" names the function that they went to."""
        return [({"model": c.name} if self.summed else {}) | c.settings for c in self.candidates]


def grid(function: Callable[..., Model], /, **settings: Any) -> Grid:
    """Call `function` once for each combination of the axes, the last axis changing fastest.

    Lists, ranges and arrays are axes. Anything else, tuples too, is passed as it is.

    >>> import jaxclass as jc
    >>> jc.grid(jc.logistic, l2=[0.1, 0.01], max_iterations=50).settings
    [{'l2': 0.1, 'max_iterations': 50}, {'l2': 0.01, 'max_iterations': 50}]
    """
    fixed = frozenset(name for name, value in settings.items() if not _is_axis(value))
    axes = {name: [value] if name in fixed else value for name, value in settings.items()}
    for name, values in axes.items():
        if not len(values):
            raise ValueError(f"the axis {name} has no values")
    _require_size(math.prod(map(len, axes.values())))
    values = [np.asarray(axis) if isinstance(axis, jax.Array) else axis for axis in axes.values()]
    return _build(function, [dict(zip(axes, row, strict=True)) for row in itertools.product(*values)], fixed)


def candidates(function: Callable[..., Model], combinations: Iterable[Mapping[str, Any]]) -> Grid:
    """Call `function` once for each given combination, as in a random search.

    >>> import jaxclass as jc
    >>> len(jc.candidates(jc.logistic, [{"l2": 0.3}, {"l2": 0.007}]))
    2
    """
    rows = list(itertools.islice(combinations, MAX_CANDIDATES + 1))
    _require_size(len(rows))
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise ValueError(
            'candidates() needs a list of one or more dicts, such as [{"l2": 0.1}, {"l2": 0.01}]'
        )
    return _build(function, rows, frozenset())


def as_grid(value: Any, where: str) -> Grid:
    """A grid as it is, or a lone Model as a grid of one."""
    if isinstance(value, Grid):
        return value
    require_model(value, where)
    return Grid((Candidate(value, {}, type(value).__name__),))


def _is_axis(value: Any) -> bool:
    return isinstance(value, list | range) or (hasattr(value, "__array__") and np.ndim(value) > 0)


def _require_size(size: int) -> None:
    if size > MAX_CANDIDATES:
        raise ValueError(f"a grid may have {MAX_CANDIDATES:,} candidates, but this one has more")


def _build(function: Any, rows: list[Mapping[str, Any]], fixed: frozenset[str]) -> Grid:
    if is_model(function) or not callable(function):
        raise TypeError(
            f"a grid needs a function that makes a Model, but got {type(function).__name__}; "
            "write jc.grid(jc.logistic, l2=[...]), without calling it"
        )
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    made = []
    for row in rows:
        settings = {key: _plain(value) for key, value in row.items()}
        model: Any = function(**settings)
        require_model(model, f"the grid over {name}()")
        made.append(Candidate(model, settings, name, fixed))
    return Grid(tuple(made))


def _plain(value: Any) -> Any:
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0
    return value.item() if is_scalar else value
