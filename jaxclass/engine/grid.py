"""Candidates: Models with the settings that made them, and the families of them that share a program."""

import dataclasses
import inspect
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxclass.core.checks import listed
from jaxclass.core.model import Model, is_model, leaf_roles, require_model
from jaxclass.models.wrappers.class_weighted import class_weighted

MAX_CANDIDATES = 100_000
_MOST_LISTED = 4
_ANY_COUNT = 2**31 - 1  # The largest int32, so that counts of stages tell no families apart.
_COUNTS = ("stages", "inner stages")

Role = Literal["constant", "run", "path"]


@dataclasses.dataclass(frozen=True)
class Candidate:
    model: Model
    settings: dict[str, Any]
    name: str  # Of the function that made the model.
    fixed: frozenset[str] = frozenset()  # The settings that were not axes.
    at_limit: frozenset[str] = frozenset()  # The settings whose larger values would add nothing.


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

    def __str__(self) -> str:
        by_name: dict[str, list[dict[str, Any]]] = {}
        for candidate in self.candidates:
            by_name.setdefault(candidate.name, []).append(candidate.settings)
        lines = [f"  {name} ({len(rows)}): {_ranges(rows)}".rstrip(": ") for name, rows in by_name.items()]
        return "\n".join([f"Grid of {len(self)} candidates", *lines])

    def where(self, keeps: Callable[[dict[str, Any]], Any]) -> "Grid":
        """The candidates whose `settings` pass a test, such as `lambda each: each["model"] != "mlp"`."""
        try:
            kept = tuple(itertools.compress(self.candidates, map(keeps, self.settings)))
        except KeyError as name:
            raise KeyError(f"not every candidate has the setting {name}; read it with .get(...)") from None
        if not kept:
            raise ValueError("no candidate passes that test")
        return dataclasses.replace(self, candidates=kept)

    def extended(self, more: "Grid") -> "Grid":
        """With those of `more` whose Models it lacks. Candidates of one function stay one grid."""
        known = {_identity(model) for model in self.models}
        fresh = {_identity(candidate.model): candidate for candidate in more.candidates}
        every = self.candidates + tuple(each for identity, each in fresh.items() if identity not in known)
        return Grid(every, self.summed or len({candidate.name for candidate in every}) > 1)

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

    Lists, ranges and arrays are axes. Anything else, tuples too, is passed as it is. `class_weight` takes
    the values that `cross_validate` does, and applies to the whole Model, unless `function` has such an
    argument itself.

    >>> import jaxclass as jc
    >>> jc.grid(jc.logistic, l2=[0.1, 0.01], max_iterations=50).settings
    [{'l2': 0.1, 'max_iterations': 50}, {'l2': 0.01, 'max_iterations': 50}]
    """
    fixed = frozenset(name for name, value in settings.items() if not is_axis(value))
    axes = {name: [value] if name in fixed else value for name, value in settings.items()}
    for name, values in axes.items():
        if not len(values):
            raise ValueError(f"the axis {name} has no values")
    require_size(math.prod(map(len, axes.values())))
    values = [np.asarray(axis) if isinstance(axis, jax.Array) else axis for axis in axes.values()]
    return build(function, [dict(zip(axes, row, strict=True)) for row in itertools.product(*values)], fixed)


def candidates(function: Callable[..., Model], combinations: Iterable[Mapping[str, Any]]) -> Grid:
    """Call `function` once for each given combination, as in a random search.

    >>> import jaxclass as jc
    >>> len(jc.candidates(jc.logistic, [{"l2": 0.3}, {"l2": 0.007}]))
    2
    """
    rows = list(itertools.islice(combinations, MAX_CANDIDATES + 1))
    require_size(len(rows))
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise ValueError(
            'candidates() needs a list of one or more dicts, such as [{"l2": 0.1}, {"l2": 0.01}]'
        )
    return build(function, rows, frozenset())


def as_grid(value: Any, where: str) -> Grid:
    """A grid as it is, or a lone Model as a grid of one."""
    if isinstance(value, Grid):
        return value
    require_model(value, where)
    return Grid((Candidate(value, {}, type(value).__name__),))


def written(settings: dict[str, object]) -> list[str]:
    """Each setting as name=value."""
    return [f"{name}={_as_text(value)}" for name, value in settings.items()]


def _as_text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(getattr(value, "__name__", value))


def _ranges(rows: list[dict[str, Any]]) -> str:
    """Each setting with its distinct values, or with the ends of many numbers."""
    parts = []
    for name in dict.fromkeys(name for row in rows for name in row):
        values = list({repr(row[name]): row[name] for row in rows if name in row}.values())
        if len(values) > _MOST_LISTED and all(isinstance(value, int | float) for value in values):
            parts.append(f"{name} from {_as_text(min(values))} to {_as_text(max(values))}")
        else:
            parts.append(f"{name} {listed(map(_as_text, values))}")
    return "; ".join(parts)


def _identity(model: Model) -> Hashable:
    leaves, structure = jax.tree.flatten(model)
    # To float32's digits, as `logspace` gives one penalty with other last digits in a longer grid.
    rounded = (np.asarray(leaf) for leaf in leaves)
    rounded = (leaf.astype(np.float32) if leaf.dtype.kind == "f" else leaf for leaf in rounded)
    return structure, tuple((leaf.shape, leaf.tobytes()) for leaf in rounded)


def is_axis(value: Any) -> bool:
    return isinstance(value, list | range) or (hasattr(value, "__array__") and np.ndim(value) > 0)


def require_size(size: int) -> None:
    if size > MAX_CANDIDATES:
        raise ValueError(f"a grid may have {MAX_CANDIDATES:,} candidates, but this one has more")


def build(function: Any, rows: Sequence[Mapping[str, Any]], fixed: frozenset[str]) -> Grid:
    if is_model(function) or not callable(function):
        raise TypeError(
            f"a grid needs a function that makes a Model, but got {type(function).__name__}; "
            "write jc.grid(jc.logistic, l2=[...]), without calling it"
        )
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    is_weighted = any("class_weight" in row for row in rows)
    wraps = is_weighted and "class_weight" not in inspect.signature(function).parameters
    made = []
    for row in rows:
        settings = {key: _plain(value) for key, value in row.items()}
        keywords = dict(settings)
        class_weight = keywords.pop("class_weight", None) if wraps else None
        model: Any = function(**keywords)
        require_model(model, f"the grid over {name}()")
        if class_weight is not None:
            model = class_weighted(model, class_weight)
        made.append(Candidate(model, settings, name, fixed))
    return Grid(tuple(made))


def _plain(value: Any) -> Any:
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0
    return value.item() if is_scalar else value


@dataclasses.dataclass(frozen=True)
class Layout:
    """The static part of a family: its pytree structure, and how each leaf varies."""

    structure: Any  # A PyTreeDef.
    roles: tuple[Role, ...]


@dataclasses.dataclass(frozen=True)
class Family:
    """Candidates of one structure. A run is those that differ only in path leaves, largest first."""

    layout: Layout
    runs: list[list[int]]  # The longest first.
    leaves: dict[int, list[np.ndarray]]  # By candidate.
    widest: list[np.dtype]  # Of each leaf, over the candidates.
    staged: bool  # Its paths are counts of stages, so one fit serves a whole run.

    @property
    def first(self) -> int:
        return self.runs[0][0]

    @property
    def length(self) -> int:
        """Of the longest run."""
        return len(self.runs[0])

    @property
    def dtypes(self) -> list[np.dtype]:
        return [np.dtype(jax.dtypes.canonicalize_dtype(dtype)) for dtype in self.widest]

    def only(self, candidates: Collection[int]) -> "Family":
        runs = [[each for each in run if each in candidates] for run in self.runs]
        leaves = {each: leaves for each, leaves in self.leaves.items() if each in candidates}
        return dataclasses.replace(
            self, runs=sorted(filter(None, runs), key=len, reverse=True), leaves=leaves
        )

    def model(self, candidate: int) -> Model:
        """A candidate's Model, in the structure that all share."""
        leaves = zip(self.leaves[candidate], self.dtypes, strict=True)
        return jax.tree.unflatten(self.layout.structure, [np.asarray(leaf, dtype) for leaf, dtype in leaves])

    def stacked(self, tile: np.ndarray) -> list[np.ndarray]:
        """The leaves for a `[runs, steps]` array of candidates, of length 1 where they do not vary."""
        picks = {"constant": tile[:1, :1], "run": tile[:, :1], "path": tile}
        stacks = []
        for leaf, (role, dtype) in enumerate(zip(self.layout.roles, self.dtypes, strict=True)):
            values = np.array([self.leaves[index][leaf] for index in np.ravel(picks[role])], dtype)
            stacks.append(values.reshape(np.shape(picks[role]) + values.shape[1:]))
        return stacks


def families(models: Sequence[Model], among: Iterable[int] | None = None) -> list[Family]:
    """Of all candidates, or of those with these numbers."""
    groups: dict[Hashable, dict[int, list[np.ndarray]]] = {}
    for index in range(len(models)) if among is None else among:
        model = models[index]
        leaves = _numeric_leaves(model)
        structure = _with_room(model, [_ANY_COUNT] * len(leaves))
        shapes = tuple(leaf.shape for leaf in leaves)
        groups.setdefault((structure, shapes), {})[index] = leaves
    return [_family(leaves, models[next(iter(leaves))]) for leaves in groups.values()]


def _with_room(model: Model, counts: Sequence[ArrayLike]) -> Hashable:
    """The structure of `model`, with room for these counts in its `stages` leaves."""
    leaves, structure = jax.tree.flatten(model)
    roles = leaf_roles(model)
    if not any(role in _COUNTS for role in roles):
        return structure
    leaves = [new if role in _COUNTS else old for old, new, role in zip(leaves, counts, roles, strict=True)]
    return jax.tree.structure(jax.tree.unflatten(structure, leaves))


def _numeric_leaves(model: Model) -> list[np.ndarray]:
    values = list(map(np.asarray, jax.tree.leaves(model)))
    for place, value in enumerate(values):
        if value.dtype.kind not in "biuf":
            key, leaf = jax.tree.leaves_with_path(model)[place]
            raise TypeError(
                f"{type(model).__name__}{jax.tree_util.keystr(key)} holds {leaf!r}, which is not a number; "
                "declare the field with `= jc.static(...)`"
            )
    return values


def _differ(one: np.ndarray, other: np.ndarray) -> bool:
    """The weights of a network are large, and mostly the very same memory in all candidates."""
    return one.__array_interface__ != other.__array_interface__ and one.tobytes() != other.tobytes()


def _family(leaves: dict[int, list[np.ndarray]], first: Model) -> Family:
    columns = list(zip(*leaves.values(), strict=True))
    varies = [any(_differ(value, column[0]) for value in column) for column in columns]
    marks = list(zip(varies, leaf_roles(first), strict=True))
    staged = (True, "stages") in marks
    along = "stages" if staged else "path"
    roles: list[Role] = [
        ("path" if mark == along else "run") if moves else "constant" for moves, mark in marks
    ]

    def values(candidate: int, wanted: Role) -> list[np.ndarray]:
        return [leaf for leaf, role in zip(leaves[candidate], roles, strict=True) if role == wanted]

    def largest_first(candidate: int) -> list[float]:
        return [-float(leaf.mean()) for leaf in values(candidate, "path")]

    runs: dict[Hashable, list[int]] = {}
    for candidate in sorted(leaves, key=largest_first):
        in_common = tuple(leaf.tobytes() for leaf in values(candidate, "run"))
        runs.setdefault(in_common, []).append(candidate)
    # Only the counts of stages are stacked, as other leaves may be the weights of a network.
    counts = [
        np.stack(column) if mark in _COUNTS else 0 for column, (_, mark) in zip(columns, marks, strict=True)
    ]
    return Family(
        layout=Layout(_with_room(first, counts), tuple(roles)),
        runs=sorted(runs.values(), key=len, reverse=True),
        leaves=leaves,
        widest=[np.result_type(*{value.dtype for value in column}) for column in columns],
        staged=staged,
    )
