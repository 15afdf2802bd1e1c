"""The host loop: run a family's lanes in tiles that suit the device and fit in memory."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.chain import Chain
from jaxclass.core.data import Data
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Tiling, all_models, can_warm_start
from jaxclass.core.rows import Streamed
from jaxclass.core.views import is_sparse
from jaxclass.selection.compiling import compile_aside, working_bytes
from jaxclass.selection.families import Family
from jaxclass.selection.held_out import HeldOut
from jaxclass.selection.programs import anchor_tile, fit_tile, score_shape, score_tile
from jaxclass.selection.threads import in_threads, most_at_once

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


def _shape(family: Family, n_folds: int, lanes: int, folds_last: bool) -> Shape:
    """Fill a tile with stages, which are free; then folds, neighbours on a path, and more paths."""
    free = _even(len(family.runs[0]), lanes) if family.staged else 1
    first = len(family.runs) * len(family.runs[0]) if folds_last else free
    folds = _even(n_folds, min(lanes // first, _MAX_FOLDS))
    steps = _even(len(family.runs[0]), lanes // folds)
    return Shape(_even(len(family.runs), lanes // (folds * steps)), folds, steps)


def _tiling(job: Job, family: Family, model: Any) -> Tiling:
    """Enough columns for fast matrix products, but few enough that most lanes get a warm start."""
    wishes = [inner._tiling(job.data) for inner in all_models(model) if hasattr(inner, "_tiling")]
    shared_bytes = sum(wish.shared_bytes for wish in wishes)
    if whole := [wish.lanes for wish in wishes if wish.whole_fits]:
        fits = min(whole)
        if jax.default_backend() == "cpu":  # Only fits that draw the same batches gain from a tile.
            candidates = len(family.runs) * (1 if family.staged else len(family.runs[0]))
            fits = 1 if _varies(family, model, "seed") else min(fits, candidates)
        fits = 1 if isinstance(job.data.X, Streamed) else job.max_lanes or fits
        return Tiling(fits * (len(family.runs[0]) if family.staged else 1), shared_bytes, True)
    lanes = 5 if is_sparse(job.data.X) else 25  # Sparse products gain less from width than from good starts.
    lanes = wishes[0].lanes if wishes else min(lanes, 4 * lanes // job.data.n_classes)
    lanes = max(lanes if jax.default_backend() == "cpu" else 4 * lanes, len(job.folds))
    if family.staged:  # A whole run, if its held-out scores fit.
        scores = job.held_out.weight.nbytes * math.prod(score_shape(job.data))
        lanes = min(len(family.runs[0]), max(job.max_bytes // scores, 1)) * len(job.folds)
    return Tiling(job.max_lanes or lanes, shared_bytes)


def _varies(family: Family, model: Any, name: str) -> bool:
    fields = [getattr(path[-1], "name", None) for path, _ in jax.tree.leaves_with_path(model)]
    return any(
        field == name and role != "constant" for field, role in zip(fields, family.layout.roles, strict=True)
    )


def _padded(items: Any, first: int, size: int) -> list[Any]:
    return [items[min(index, len(items) - 1)] for index in range(first, first + size)]


def _anchored_size(job: Job, model: Any) -> int:
    """The most coefficients for which every fold's fit is close to the fit to all rows, or 0."""
    last = model.steps[-1] if isinstance(model, Chain) else model
    if not hasattr(last, "_anchor") or job.data.X.ndim != 2:
        return 0
    rows = np.count_nonzero(job.data.weight)
    dropped = rows - job.held_out.sizes(job.held_out.training_counts).min()
    return int(rows // (10 * dropped)) if rows > 50 * dropped > 0 else 0


class Tiles:
    """A family's compiled programs. Making one compiles them, smaller and smaller until they fit."""

    def __init__(self, job: Job, family: Family) -> None:
        self.job, self.family = job, family
        self._model = family.model(family.runs[0][0])
        self._no_guess, self._anchor = None, None
        lanes, shared_bytes, whole_fits = _tiling(job, family, self._model)
        while True:
            self.shape = _shape(family, len(job.folds), lanes, whole_fits)
            if shared_bytes:  # Each path builds its own Gram matrix, so a second one could only add padding.
                self.shape = self.shape._replace(runs=1)
            needed, lanes = self._compile() - (0 if job.strict else shared_bytes), math.prod(self.shape)
            fits = lanes // (self.shape.steps if family.staged else 1)
            if needed <= job.max_bytes or (fits == 1 and not job.strict):
                self._needed, apart = max(needed, 1), whole_fits or self._anchor is not None
                self._workers = self.side_by_side() if apart and needed and self._no_guess is None else 1
                return
            if lanes == 1:
                raise MemoryError(
                    f"one fit of this model needs {needed:,} bytes beside X, but max_bytes is "
                    f"{job.max_bytes:,}; raise max_bytes, or use fewer rows or features"
                )
            least = lanes // fits if fits > 1 else 1
            lanes = max(least, min(lanes * 2 // 3, lanes * job.max_bytes // needed))

    def side_by_side(self) -> int:
        """How many such tiles can run at once."""
        return max(min(most_at_once(self._lowered), self.job.max_bytes // self._needed), 1)

    def _compile(self) -> int:
        family, (runs, folds, steps) = self.family, self.shape
        leaves = family.stacked(np.full((runs, steps), family.runs[0][0]))
        numbers = np.arange(folds, dtype=np.int32)
        static: dict[str, Any] = {"layout": family.layout, "shape": tuple(self.shape)}
        if isinstance(self.job.data.X, Streamed):
            self._fit = functools.partial(fit_tile, balanced=self.job.balanced, **static)
            self._score = functools.partial(score_tile, row_shape=score_shape(self.job.data), **static)
            return 0

        def trace_fit(start: Any) -> tuple[Any, Any]:
            traced = fit_tile.suited_to(self._model).trace(
                *self._fit_inputs(leaves, numbers, start), balanced=self.job.balanced, **static
            )
            return traced, _shapes(traced.out_info[0])

        start, self._no_guess, self._anchor = None, None, None
        if most := _anchored_size(self.job, self._model):
            inputs = leaves, self.job.data, self.job.class_factors
            anchoring = anchor_tile.trace(*inputs, balanced=self.job.balanced, most=most, **static)
            if jax.tree.leaves(anchoring.out_info):
                start, self._anchor = _shapes(anchoring.out_info), compile_aside(anchoring)
        fitting, params = trace_fit(start)
        if (
            start is None
            and len(family.runs[0]) > steps
            and not family.staged
            and can_warm_start(self._model)
        ):
            self._no_guess = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), params)
            fitting, params = trace_fit(self._no_guess)
        inputs = self._score_inputs(leaves, params, numbers, 0)
        scoring = score_tile.trace(*inputs, row_shape=score_shape(self.job.data), **static)
        compiling = compile_aside(scoring)
        self._lowered = fitting.lower()
        self._fit, self._score = self._lowered.compile(), compiling.result()
        return max(working_bytes(fitting, self._fit), working_bytes(scoring, self._score))

    def _fit_inputs(self, leaves: Any, numbers: np.ndarray, start: Any) -> tuple[Any, ...]:
        job = self.job
        return leaves, job.data, job.folds, numbers, np.uint32(job.seed), job.class_factors, start

    def _score_inputs(self, leaves: Any, params: Any, numbers: np.ndarray, first: int) -> tuple[Any, ...]:
        table = self.job.held_out
        present = None if table.training_counts.all() else table.training_counts[numbers] > 0
        return leaves, params, self.job.data.X, table.rows[numbers, first : first + table.block], present

    def _tiles(self, containing: int | None) -> Iterator[tuple[list[list[int]], int, np.ndarray]]:
        """Some runs, how far along them a tile begins, and its candidates `[runs, steps]`."""
        runs, (height, _, steps) = self.family.runs, self.shape
        for top in range(0, len(runs), height):
            paths = _padded(runs, top, height)
            if containing is None or any(containing in path for path in paths):
                for first in range(0, len(paths[0]), steps):
                    yield runs[top : top + height], first, np.array([_padded(p, first, steps) for p in paths])

    def outcomes(self, containing: int | None = None) -> Iterator[Outcome]:
        """Run every tile, or only those on the way to one candidate."""
        steps, folds = self.shape.steps, range(0, len(self.job.folds), self.shape.folds)
        anchored = ((tile, self._anchor_of(tile)) for *_, tile in self._tiles(containing))
        tasks = ((tile, fold, anchor) for tile, anchor in anchored for fold in folds)
        ahead = in_threads(self._run, tasks, self._workers) if self._workers > 1 or self._anchor else None
        trail: list[tuple[np.ndarray, Any]] = []
        for paths, first, tile in self._tiles(containing):
            positions, trail = np.vectorize(self.family.position)(tile), trail if first else []
            start = _extrapolate(trail, positions, self._no_guess) if trail else None
            parts = [next(ahead) if ahead else self._run(tile, fold, start) for fold in folds]
            results = parts.pop() if len(parts) == 1 else jax.tree.map(self._join_folds, *parts)
            del parts, start
            if self._no_guess is not None:
                trail += [(positions[:, s], _take(results[0], 2, s)) for s in range(steps)]
                trail = trail[-max(2, (steps + 3) // 2) :]
            for run, path in enumerate(paths):
                for step, candidate in enumerate(path[first : first + steps]):
                    lanes = functools.partial(_candidate, run, step, len(self.job.folds))
                    yield Outcome(candidate, *jax.tree.map(lanes, results))

    def _anchor_of(self, tile: np.ndarray) -> Any:
        inputs = self.family.stacked(tile), self.job.data, self.job.class_factors
        return None if self._anchor is None else self._anchor.result()(*inputs)

    def _run(self, tile: np.ndarray, first_fold: int, start: Any) -> tuple[Any, Info, np.ndarray]:
        """Parameters, Info and held-out scores of some candidates, on as many folds as a tile has."""
        leaves, table, count = self.family.stacked(tile), self.job.held_out, len(self.job.folds)
        numbers = np.array(_padded(range(count), first_fold, self.shape.folds), np.int32)
        guess = start if start is None or self.shape.folds == count else _take(start, 1, numbers)
        if self._no_guess is not None:
            guess = self._no_guess if guess is None else jax.tree.map(_cut_like, guess, self._no_guess)
        params, info = self._fit(*self._fit_inputs(leaves, numbers, guess))
        blocks = [
            np.asarray(self._score(*self._score_inputs(leaves, params, numbers, row)))
            for row in range(0, table.rows.shape[1], table.block)
        ]
        return *jax.tree.map(np.asarray, (params, info)), np.concatenate(blocks, axis=3)

    def _join_folds(self, *parts: np.ndarray) -> np.ndarray:
        if parts[0].shape[1] == 1 and all(np.array_equal(part, parts[0]) for part in parts[1:]):
            return parts[0]
        whole = [part.repeat(self.shape.folds // part.shape[1], axis=1) for part in parts]
        return np.concatenate(whole, axis=1)[:, : len(self.job.folds)]


def _shapes(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def _take(tree: Any, axis: int, index: Any) -> Any:
    """Index an axis of lanes and keep it. One of length 1 stands for all."""
    index = (slice(None),) * axis + (slice(index, index + 1) if isinstance(index, int) else index,)
    return jax.tree.map(lambda leaf: leaf if leaf.shape[axis] == 1 else leaf[index], tree)


def _cut_like(leaf: np.ndarray, form: np.ndarray) -> np.ndarray:
    return np.broadcast_to(leaf[tuple(map(slice, form.shape))], form.shape)


def _candidate(run: int, step: int, folds: int, leaf: np.ndarray) -> np.ndarray:
    leaf = leaf[run % leaf.shape[0], :, step % leaf.shape[2]]
    return leaf if len(leaf) == folds else np.broadcast_to(leaf, (folds, *leaf.shape[1:]))


def _extrapolate(trail: list[tuple[np.ndarray, Any]], positions: np.ndarray, form: Any) -> Any:
    """Guess the parameters at `positions` `[runs, steps]`, on the line through each fold's earlier fits."""
    (before, older), (last, newer) = trail[0], trail[-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = (positions - last[:, None]) / (last - before)[:, None]
    reach = np.clip(np.where(np.isfinite(reach), reach, 0), 0, 4)

    def guess(old: np.ndarray, new: np.ndarray, form: np.ndarray) -> np.ndarray:
        if new.dtype.kind != "f" or old is new or not reach.any():
            return new
        factor = reach.reshape(len(reach), 1, -1, *[1] * (new.ndim - 3)).astype(new.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            result = factor[:, :, : form.shape[2]] * (new - old)
            result += new
        return result if np.isfinite(result).all() else np.nan_to_num(result, posinf=0, neginf=0)

    return jax.tree.map(guess, older, newer, form)
