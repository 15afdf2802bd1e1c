"""The host loop: run a family's lanes in tiles that suit the device and fit in memory."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxclass.selection.families import Family
from jaxclass.selection.job import Forms, Job, Outcome, Store, Tile
from jaxclass.selection.shapes import cut_for, fill, wished
from jaxclass.selection.stacks import extrapolate, join, of_candidate, take
from jaxclass.selection.threads import in_threads, most_at_once
from jaxclass.selection.tile_programs import Results, TilePrograms

_NO_SAVING = 1.05  # The ratio of a tile's memory to that of one with at least a third fewer lanes.

Paths = list[list[int]]  # The runs that share tiles.
Task = tuple[Tile, Callable[[], Any]]  # With what gives its start.


class Tiles:
    """A family's tiles. Making one compiles them, smaller and smaller until they fit."""

    def __init__(self, job: Job, family: Family) -> None:
        self.job, self.family = job, (family := cut_for(job.placement.width, family))
        lanes, shared_bytes, whole_fits = wished(job, family, family.model(family.runs[0][0]))
        allowed = min(job.max_bytes + (0 if job.strict else shared_bytes), job.free_bytes)
        wider = None
        while True:
            self.shape = fill(job, family, lanes, whole_fits)
            if shared_bytes:  # Each path builds its own Gram matrix, so a second one could only add padding.
                self.shape = self.shape._replace(runs=1)
            self.programs = self._compile()
            needed, lanes = self.programs.bytes, math.prod(self.shape)
            fits = lanes // (self.shape.steps if family.staged else 1)
            if needed <= allowed:
                break
            if not job.strict and wider and wider[1].bytes <= min(_NO_SAVING * needed, job.free_bytes):
                self.shape, self.programs = wider  # Lanes share that memory, and the work of filling it.
                break
            if not job.strict and fits == 1 and needed <= job.free_bytes:
                break
            wider = self.shape, self.programs
            if lanes == 1:
                raise self._too_large(shared_bytes)
            shared = shared_bytes if shared_bytes < min(allowed, needed) else 0
            least = lanes // fits if fits > 1 else 1
            lanes = max(least, min(lanes * 2 // 3, int(lanes * (allowed - shared) // (needed - shared))))
        apart = (whole_fits or self.programs.anchor is not None) and self.programs.no_guess is None
        self.workers = self.side_by_side() if apart and needed else 1

    def _compile(self) -> TilePrograms:
        return TilePrograms(self.job, self.family, self.shape)

    def _too_large(self, shared_bytes: int) -> MemoryError:
        job, needed = self.job, self.programs.bytes
        limit = (
            f"the device has only {int(job.free_bytes):,} free;"
            if needed > job.free_bytes
            else f"max_bytes is {job.max_bytes:,}; raise max_bytes, or"
        )
        gram = "set gram_bytes=0, or " if shared_bytes else ""
        return MemoryError(
            f"one fit of candidate {self.family.runs[0][0]} needs {needed:,} bytes beside X, but {limit} "
            f"{gram}use a smaller model, or fewer rows or features"
        )

    def side_by_side(self) -> int:
        """How many such tiles can run at once on one device."""
        if self.job.placement.devices or not self.programs.bytes:
            return 1
        room = min(self.job.max_bytes, self.job.free_bytes) // self.programs.bytes
        return max(min(most_at_once(self.programs.lowered), int(room)), 1)

    def __len__(self) -> int:
        stops = sum(len(range(0, len(paths[0]), self.shape.steps)) for paths in self._paths(None))
        return stops * math.ceil(len(self.job.folds) / self.shape.folds)

    def _paths(self, containing: int | None) -> list[Paths]:
        every = _batches(self.family.runs, self.shape.runs)
        return [paths for paths in every if containing is None or any(containing in run for run in paths)]

    def _candidates(self, paths: Paths, first: int) -> np.ndarray:
        runs, _, steps = self.shape
        return np.array([_padded(run, first, steps) for run in _padded(paths, 0, runs)])

    def _tasks(self, paths: Paths, first: int, start: Callable[[np.ndarray], Any]) -> Iterator[Task]:
        """The tiles of all folds, some way along these paths."""
        candidates, count = self._candidates(paths, first), len(self.job.folds)
        once = functools.cache(functools.partial(start, candidates))
        for fold in range(0, count, self.shape.folds):
            yield Tile(candidates, np.array(_padded(range(count), fold, self.shape.folds), np.int32)), once

    def outcomes(self, containing: int | None = None, store: Store | None = None) -> Iterator[Outcome]:
        """Run every tile that `store` lacks, or only those on the way to one candidate."""
        if self.programs.no_guess is not None:
            for together in _batches(self._paths(containing), self.job.placement.width):
                yield from self._walk(together, store)
            return
        steps = self.shape.steps
        stops = [(paths, at) for paths in self._paths(containing) for at in range(0, len(paths[0]), steps)]
        done = self._run(
            (task for stop in stops for task in self._tasks(*stop, self.programs.anchored)), store
        )
        for paths, first in stops:
            yield from self._apart(paths, first, self._all_folds(done))

    def _walk(self, together: list[Paths], store: Store | None) -> Iterator[Outcome]:
        """Go down paths in step, starting each tile from the same folds' earlier fits."""
        steps, positions = self.shape.steps, np.vectorize(self.family.position)
        trails: list[list[tuple[np.ndarray, Any]]] = [[] for _ in together]

        def start(trail: list[tuple[np.ndarray, Any]], candidates: np.ndarray) -> Any:
            return extrapolate(trail, positions(candidates), self.programs.no_guess) if trail else None

        for first in range(0, len(together[0][0]), steps):
            going = [pair for pair in zip(together, trails, strict=True) if first < len(pair[0][0])]
            tasks = (self._tasks(paths, first, functools.partial(start, trail)) for paths, trail in going)
            done = self._run(itertools.chain.from_iterable(tasks), store)
            for paths, trail in going:
                results, at = self._all_folds(done), positions(self._candidates(paths, first))
                trail += [(at[:, step], take(results[0], 2, step)) for step in range(steps)]
                del trail[: -max(2, (steps + 3) // 2)]
                yield from self._apart(paths, first, results)

    def _run(self, tasks: Iterable[Task], store: Store | None) -> Iterator[Results]:
        """The results of tiles that do not depend on one another, in order."""

        def call(tiles: list[Tile], starts: list[Any], found: list[Results | None]) -> list[Results]:
            fresh = self.programs(tiles, starts) if tiles else []
            for tile, results in zip(tiles, fresh, strict=True) if store else ():
                store.write(tile, jax.tree.leaves(results))  # pyright: ignore[reportOptionalMemberAccess]
            return [results or fresh.pop(0) for results in found]

        def looked_up(batch: list[Task]) -> tuple[Any, ...]:
            found = [store and self._stored(store, tile) for tile, _ in batch]
            lacking = [task for task, results in zip(batch, found, strict=True) if not results]
            return [tile for tile, _ in lacking], [start() for _, start in lacking], found

        calls = map(looked_up, _batches(tasks, self.job.placement.width))
        for results in in_threads(call, calls, self.workers):
            while results:
                yield results.pop(0)

    @functools.cached_property
    def _forms(self) -> tuple[Forms, Any]:
        leaves, structure = jax.tree.flatten_with_path(self.programs.forms())
        return [(getattr(path[-1], "name", ""), form) for path, form in leaves], structure

    def _stored(self, store: Store, tile: Tile) -> Results | None:
        forms, structure = self._forms
        arrays = store.read(tile, forms)
        if arrays is None:
            return None
        *leaves, scores = arrays
        if [leaf.shape[3:] for leaf in leaves] != [form.shape[3:] for _, form in forms]:
            return None  # An SVM has a multiplier for each row, and divided rows are padded.
        return *jax.tree.unflatten(structure, leaves), scores  # pyright: ignore[reportReturnType]

    def _all_folds(self, done: Iterator[Results]) -> Results:
        size, count = self.shape.folds, len(self.job.folds)
        parts = itertools.islice(done, math.ceil(count / size))
        return jax.tree.map(lambda *leaves: join(leaves, 1, size, count), *parts)

    def _apart(self, paths: Paths, first: int, results: Results) -> Iterator[Outcome]:
        for run, path in enumerate(paths):
            for step, candidate in enumerate(path[first : first + self.shape.steps]):
                lanes = functools.partial(of_candidate, run, step, len(self.job.folds))
                yield Outcome(candidate, *jax.tree.map(lanes, results))


def tile_outcomes(job: Job, family: Family, containing: int | None, store: Store | None) -> Iterator[Outcome]:
    return Tiles(job, family).outcomes(containing, store)


def _padded(items: Any, first: int, size: int) -> list[Any]:
    return [items[min(index, len(items) - 1)] for index in range(first, first + size)]


def _batches(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, size)), [])
