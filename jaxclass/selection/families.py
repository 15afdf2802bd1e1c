"""Sort candidates into families that share one compiled program, and each family into paths."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, Literal

import jax
import numpy as np

from jaxclass.core.model import Model, leaf_roles

Role = Literal["constant", "run", "path"]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The static part of a family: its pytree structure, and how each leaf varies."""

    structure: Any
    roles: tuple[Role, ...]


@dataclasses.dataclass(frozen=True)
class Family:
    """Candidates of one structure. A run is those that differ only in path leaves, largest first."""

    layout: Layout
    runs: list[list[int]]
    leaves: dict[int, list[np.ndarray]]  # By candidate.
    widest: list[np.dtype]  # Of each leaf, over the candidates.
    staged: bool  # Its paths are counts of stages, so one fit serves a whole run.

    @property
    def dtypes(self) -> list[np.dtype]:
        return [np.dtype(jax.dtypes.canonicalize_dtype(dtype)) for dtype in self.widest]

    def only(self, candidates: Collection[int]) -> "Family":
        runs = [[each for each in run if each in candidates] for run in self.runs]
        leaves = {each: leaves for each, leaves in self.leaves.items() if each in candidates}
        return dataclasses.replace(
            self, runs=sorted(filter(None, runs), key=len, reverse=True), leaves=leaves
        )

    def model(self, candidate: int) -> Any:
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

    def position(self, candidate: int) -> float:
        """Where a candidate lies along its path: the logarithm of its varying penalties."""
        along = zip(self.leaves[candidate], self.layout.roles, strict=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(sum(np.log(leaf.astype(float)).mean() for leaf, role in along if role == "path"))


def families(models: Sequence[Model]) -> list[Family]:
    groups: dict[Any, dict[int, list[np.ndarray]]] = {}
    for index, model in enumerate(models):
        named, _ = jax.tree_util.tree_flatten_with_path(model)
        leaves = [_numeric(model, key, leaf) for key, leaf in named]
        structure = _with_room(model, [2**31 - 1] * len(leaves))
        groups.setdefault((structure, *(leaf.shape for leaf in leaves)), {})[index] = leaves
    return [_family(leaves, models[next(iter(leaves))]) for leaves in groups.values()]


def _with_room(model: Model, counts: Sequence[Any]) -> Any:
    """The structure of `model`, with room for these counts in its outermost `stages` leaves."""
    leaves, structure = jax.tree.flatten(model)
    if "stages" not in (roles := leaf_roles(model)):
        return structure
    leaves = [new if role == "stages" else old for old, new, role in zip(leaves, counts, roles, strict=True)]
    return jax.tree.structure(jax.tree.unflatten(structure, leaves))


def _numeric(model: Model, key: Any, leaf: Any) -> np.ndarray:
    value = np.asarray(leaf)
    if value.dtype.kind not in "biuf":
        raise TypeError(
            f"{type(model).__name__}{jax.tree_util.keystr(key)} holds {leaf!r}, which is not a number; "
            "declare the field with `= jc.static(...)`"
        )
    return value


def _differ(one: np.ndarray, other: np.ndarray) -> bool:
    """The weights of a network are large, and mostly the very same memory in all candidates."""
    return one.__array_interface__ != other.__array_interface__ and one.tobytes() != other.tobytes()


def _family(leaves: dict[int, list[np.ndarray]], first: Model) -> Family:
    columns = list(zip(*leaves.values(), strict=True))
    varies = [any(_differ(value, column[0]) for value in column) for column in columns]
    marks = list(zip(varies, leaf_roles(first), strict=True))
    along = "stages" if (True, "stages") in marks else "path"
    roles: list[Role] = [
        ("path" if mark == along else "run") if moves else "constant" for moves, mark in marks
    ]

    def values(index: int, wanted: Role) -> list[np.ndarray]:
        return [leaf for leaf, role in zip(leaves[index], roles, strict=True) if role == wanted]

    runs: dict[Any, list[int]] = {}
    for index in sorted(leaves, key=lambda index: [-float(leaf.mean()) for leaf in values(index, "path")]):
        runs.setdefault(tuple(leaf.tobytes() for leaf in values(index, "run")), []).append(index)
    widest = [np.result_type(*{value.dtype for value in column}) for column in columns]
    layout = Layout(_with_room(first, [np.stack(column) for column in columns]), tuple(roles))
    return Family(layout, sorted(runs.values(), key=len, reverse=True), leaves, widest, along == "stages")
