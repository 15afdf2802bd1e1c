"""What goes into the tiles of a cross-validation, and what comes out."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxclass.core.data import Data
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info
from jaxclass.selection.held_out import HeldOut
from jaxclass.selection.placements import Placement


@dataclasses.dataclass(frozen=True)
class Job:
    """What all candidates of one cross-validation have in common."""

    data: Data
    folds: Folds
    held_out: HeldOut
    seed: int
    class_factors: np.ndarray | None
    balanced: bool
    max_bytes: int
    strict: bool  # Refuse, rather than exceed `max_bytes` with a tile of one lane.
    max_lanes: int | None
    placement: Placement = dataclasses.field(default_factory=Placement)
    free_bytes: float = np.inf  # On a device, beside X. No tile may exceed it.

    @functools.cached_property
    def placed(self) -> tuple[Data, Folds]:
        return self.placement.place(self.data, self.folds)


class Outcome(NamedTuple):
    """One candidate's results, as NumPy arrays that lead with the axis of folds."""

    candidate: int
    params: Any
    info: Info
    scores: np.ndarray


class Tile(NamedTuple):
    """Some candidates on some folds. The last of each repeats, to fill a shape."""

    candidates: np.ndarray  # [runs, steps]
    folds: np.ndarray


class Store(Protocol):
    """Finished tiles, each a list of arrays that lead with [runs, folds, steps], or with 1 for all alike."""

    def read(self, tile: Tile) -> list[np.ndarray] | None: ...

    def write(self, tile: Tile, arrays: list[np.ndarray]) -> None: ...
