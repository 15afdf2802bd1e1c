"""The host loop: run a family's lanes in tiles that suit the device and fit in memory."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.data import Data
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, is_model, takes_start
from jaxclass.selection.compiling import compile_aside, working_bytes
from jaxclass.selection.families import Family
from jaxclass.selection.held_out import HeldOut
from jaxclass.selection.programs import fit_tile, score_tile

_MAX_FOLDS = 256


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


class Outcome(NamedTuple):
    """One candidate's results, as NumPy arrays that lead with the axis of folds."""

    candidate: int
    params: Any
    info: Info
    scores: np.ndarray


class Shape(NamedTuple):
    runs: int
    folds: int
    steps: int


def _even(total: int, most: int) -> int:
    """The part size, at most `most`, that splits `total` with the least padding."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


def _shape(family: Family, n_folds: int, lanes: int) -> Shape:
    """Fill a tile with folds first, then with neighbours on a path, then with more paths."""
    folds = _even(n_folds, min(lanes, _MAX_FOLDS))
    steps = _even(len(family.runs[0]), lanes // folds)
    return Shape(_even(len(family.runs), lanes // (folds * steps)), folds, steps)


def _preferred_lanes(job: Job) -> int:
    """Enough columns for fast matrix products, but few enough that most lanes get a warm start."""
    lanes = 25 if job.data.n_classes == 2 else min(25, 100 // job.data.n_classes)
    return max(lanes if jax.default_backend() == "cpu" else 4 * lanes, len(job.folds))


def _padded(items: Any, first: int, size: int) -> list[Any]:
    return [items[min(index, len(items) - 1)] for index in range(first, first + size)]


def _can_warm_start(tree: Any) -> bool:
    """Whether some model in `tree` that wraps no other takes a start."""
    inner = [
        node for node in jax.tree.leaves(tree, lambda n: n is not tree and is_model(n)) if is_model(node)
    ]
    return takes_start(tree) and (not inner or any(map(_can_warm_start, inner)))


class Tiles:
    """A family's compiled programs. Making one compiles them, smaller and smaller until they fit."""

    def __init__(self, job: Job, family: Family) -> None:
        self.job, self.family = job, family
        lanes = job.max_lanes or _preferred_lanes(job)
        while True:
            self.shape = _shape(family, len(job.folds), lanes)
            needed, lanes = self._compile(), math.prod(self.shape)
            if needed <= job.max_bytes or (lanes == 1 and not job.strict):
                return
            if lanes == 1:
                raise MemoryError(
                    f"one fit of this model needs {needed:,} bytes beside X, but max_bytes is "
                    f"{job.max_bytes:,}; raise max_bytes, or use fewer rows or features"
                )
            lanes = max(1, min(lanes * 2 // 3, lanes * job.max_bytes // needed))

    def _compile(self) -> int:
        family, (runs, folds, steps) = self.family, self.shape
        leaves = family.stacked(np.full((runs, steps), family.runs[0][0]))
        numbers = np.arange(folds, dtype=np.int32)
        static: dict[str, Any] = {"layout": family.layout, "shape": (runs, steps)}
        model = jax.tree.unflatten(family.layout.structure, family.leaves[family.runs[0][0]])

        def trace_fit(start: Any) -> Any:
            return fit_tile.trace(
                *self._fit_inputs(leaves, numbers, start), balanced=self.job.balanced, **static
            )

        fitting = trace_fit(None)
        params = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), fitting.out_info[0])
        inputs = self._score_inputs(leaves, params, numbers, 0)
        scoring = score_tile.trace(*inputs, n_classes=self.job.data.n_classes, **static)
        compiling, self._no_guess = compile_aside(scoring), None
        if len(family.runs[0]) > steps and _can_warm_start(model):
            self._no_guess = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), params)
            fitting = trace_fit(self._no_guess)
        self._fit, self._score = fitting.lower().compile(), compiling.result()
        return max(working_bytes(fitting, self._fit), working_bytes(scoring, self._score))

    def _fit_inputs(self, leaves: Any, numbers: np.ndarray, start: Any) -> tuple[Any, ...]:
        job = self.job
        return leaves, job.data, job.folds, numbers, np.uint32(job.seed), job.class_factors, start

    def _score_inputs(self, leaves: Any, params: Any, numbers: np.ndarray, first: int) -> tuple[Any, ...]:
        table = self.job.held_out
        present = None if table.training_counts.all() else table.training_counts[numbers] > 0
        return leaves, params, self.job.data.X, table.rows[numbers, first : first + table.block], present

    def outcomes(self, containing: int | None = None) -> Iterator[Outcome]:
        """Run every tile, or only those on the way to one candidate."""
        runs, (height, _, steps) = self.family.runs, self.shape
        for top in range(0, len(runs), height):
            paths = _padded(runs, top, height)
            if containing is not None and not any(containing in path for path in paths):
                continue
            trail: list[tuple[np.ndarray, Any]] = []
            for first in range(0, len(paths[0]), steps):
                tile = np.array([_padded(path, first, steps) for path in paths])
                positions = np.vectorize(self.family.position)(tile)
                results = self._run(tile, _extrapolate(trail, positions) if trail else None)
                if self._no_guess is not None:
                    trail = [
                        *trail,
                        *((positions[:, s], _at(results[0], np.s_[:, :, s])) for s in range(steps)),
                    ]
                    trail = trail[-max(2, (steps + 3) // 2) :]
                for run, path in enumerate(runs[top : top + height]):
                    for step, candidate in enumerate(path[first : first + steps]):
                        yield Outcome(candidate, *_at(results, np.s_[run, :, step]))

    def _run(self, tile: np.ndarray, start: Any) -> tuple[Any, Info, np.ndarray]:
        """Parameters, Info and held-out scores of some candidates, over all folds."""
        leaves, table, count = self.family.stacked(tile), self.job.held_out, len(self.job.folds)
        parts = []
        for first in range(0, count, self.shape.folds):
            numbers = np.array(_padded(range(count), first, self.shape.folds), np.int32)
            guess = self._no_guess if start is None else _at(start, np.s_[:, numbers])
            params, info = self._fit(*self._fit_inputs(leaves, numbers, guess))
            blocks = [
                np.asarray(self._score(*self._score_inputs(leaves, params, numbers, row)))
                for row in range(0, table.rows.shape[1], table.block)
            ]
            parts.append((*jax.device_get((params, info)), np.concatenate(blocks, axis=3)))
        if len(parts) == 1:
            return parts[0]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1)[:, :count], *parts)


def _at(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _extrapolate(trail: list[tuple[np.ndarray, Any]], positions: np.ndarray) -> Any:
    """Guess the parameters at `positions` `[runs, steps]`, on the line through each fold's earlier fits."""
    (before, older), (last, newer) = trail[0], trail[-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = (positions - last[:, None]) / (last - before)[:, None]
    reach = np.clip(np.where(np.isfinite(reach), reach, 0), 0, 4)

    def guess(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        old, new = old[:, :, None], new[:, :, None]
        if new.dtype.kind != "f":
            return np.repeat(new, reach.shape[1], axis=2)
        factor = reach.reshape(len(reach), 1, -1, *[1] * (new.ndim - 3)).astype(new.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.nan_to_num(new + factor * (new - old), posinf=0, neginf=0)

    return jax.tree.map(guess, older, newer)
