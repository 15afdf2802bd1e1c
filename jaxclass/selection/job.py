"""What goes into the tiles of a cross-validation, and what comes out."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxclass.core.data import Data
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info
from jaxclass.core.precision import cast, float64_if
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
    float64_X: Callable[[], Any] | None = None  # Gives X with all its digits, if `data` lacks some.
    needs_float64: bool = False  # Whether those are known to matter.

    @functools.cached_property
    def placed(self) -> tuple[Data, Folds]:
        return self.placement.place(self.data, self.folds)

    @contextlib.contextmanager
    def in_float64_if(self, needed: bool) -> Iterator["Job"]:
        """This job, or the same in float64, which is then enabled."""
        with float64_if(needed):
            yield self._in_float64 if needed else self

    @functools.cached_property
    def _in_float64(self) -> "Job":
        return dataclasses.replace(self, data=widened(self.data, self.float64_X))


def widened(data: Data, float64_X: Callable[[], Any] | None) -> Data:
    """`data` for a second and last try. Float64 must be enabled."""
    X = cast(data.X, np.float64) if float64_X is None else float64_X()
    return cast(data.replace(X=None), np.float64).replace(X=X, provisional=False)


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


Forms = list[tuple[str, jax.ShapeDtypeStruct]]  # The field name and shape of each leaf of a tile's fits.


class Store(Protocol):
    """Finished tiles, each a list of arrays that lead with [runs, folds, steps], or with 1 for all alike."""

    @property
    def for_retries(self) -> "Store":
        """Another, for the same lanes in float64."""
        ...

    def read(self, tile: Tile, forms: Forms) -> list[np.ndarray] | None: ...

    def write(self, tile: Tile, arrays: list[np.ndarray]) -> None: ...
