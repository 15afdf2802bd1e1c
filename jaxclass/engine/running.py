"""The host's loop: run a family's tiles down their paths, and again in float64 where float32 fell short.

A first try compiles no fallback solver, so well-behaved data pays nothing for one.
"""

import collections
import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from jaxclass.core.chain import Chain
from jaxclass.core.data import backend, holds_float64, narrowed_scores
from jaxclass.core.model import Info, Model, Params, Traits
from jaxclass.core.params import trimmed
from jaxclass.engine.grid import Family
from jaxclass.engine.levels import fold_levels
from jaxclass.engine.padding import Padding
from jaxclass.engine.programs import SingleFit, Trail, fit_all_rows, join
from jaxclass.engine.resources import Resources, blas_threads_for, cores, most_at_once
from jaxclass.engine.task import Task
from jaxclass.engine.tiles import (
    Tile,
    TileResults,
    cut_for,
    programs_that_fit,
    require_room_for,
    start_compiling,
    uncounted_bytes,
    wished,
)

T = TypeVar("T")
Kind = TypeVar("Kind", bound="FamilyPlan")

_MOST_AHEAD = 4  # Families. Tracing is serial, and about a third of the work.
_AS_FITS = 25  # A single fit is padded as a tile would be, as it gains nothing from wide products.

Paths = list[list[int]]  # The runs that share tiles.
Forms = list[tuple[str, jax.ShapeDtypeStruct]]  # The field name and shape of each leaf of a tile's fits.


class Outcome(NamedTuple):
    """One candidate's results, as NumPy arrays that lead with the axis of folds."""

    candidate: int
    params: Params
    info: Info
    scores: np.ndarray  # Of the held-out rows.


class Store(Protocol):
    """Finished tiles, each a list of arrays that lead with [runs, folds, steps], or with 1 for all alike."""

    @property
    def for_retries(self) -> "Store":
        """Another, for the same lanes in float64."""
        ...

    def read(self, tile: Tile, forms: Forms) -> list[np.ndarray] | None: ...

    def write(self, tile: Tile, arrays: list[np.ndarray]) -> None: ...


class FamilyPlan:
    """A way to fit every fold of a family's candidates. Making one compiles what it needs."""

    def __init__(self, task: Task, resources: Resources, family: Family) -> None:
        self.task = task
        self.resources = resources
        self.family = family
        self.needs_params = True  # Or else an outcome may come without them.

    def outcomes(self, containing: int | None = None, store: Store | None = None) -> Iterator[Outcome]:
        """Those of all candidates, or only of those on the way to one. What `store` has is not run."""
        raise NotImplementedError

    @staticmethod
    def prepare(task: Task, resources: Resources, family: Family) -> None:
        """Start to compile what such a plan will need, if that is known."""

    @staticmethod
    def levels(task: Task, model: Model, outcome: Outcome) -> np.ndarray:
        """The level of each fold's scores, `[folds, *targets, classes]`; NaN where it is to stay as it is."""
        with task.in_float64_if(holds_float64(outcome.params)) as precise:
            return fold_levels(precise, model, outcome.params).astype(outcome.scores.dtype)


class _Pending(NamedTuple):
    tile: Tile
    start: Callable[[], Params]  # For all folds. It is made only if the tile has to be run.


class Tiles(FamilyPlan):
    """Fit the folds as lanes, a tile at a time."""

    def __init__(self, task: Task, resources: Resources, family: Family) -> None:
        super().__init__(task, resources, cut_for(resources.placement.width, family))
        wish = wished(task, resources, self.family)
        self.programs = programs_that_fit(task, resources, self.family, wish)
        self.shape = self.programs.shape
        self._is_bulky = Traits.of(family.model(family.first)).bulky
        is_narrow = wish.whole_fits or wish.fold_by_fold or self.programs.anchor is not None
        self.workers = self.side_by_side() if is_narrow and self.programs.no_guess is None else 1

    @staticmethod
    def prepare(task: Task, resources: Resources, family: Family) -> None:
        start_compiling(task, resources, cut_for(resources.placement.width, family))

    def side_by_side(self) -> int:
        """How many such tiles can run at once on one device."""
        fitting = self.programs.fitting
        if self.resources.placement.devices or fitting is None or not self.programs.bytes:
            return 1
        room = min(self.resources.max_bytes, self.resources.free_bytes) // self.programs.bytes
        return max(min(most_at_once(fitting), int(room)), 1)

    def __len__(self) -> int:
        stops = sum(len(self._stops(paths)) for paths in self._paths(None))
        return stops * math.ceil(len(self.task.folds) / self.shape.folds)

    def outcomes(self, containing: int | None = None, store: Store | None = None) -> Iterator[Outcome]:
        every = self._paths(containing)
        if self.programs.no_guess is None:
            yield from self._independently(every, store)
            return
        for together in _batches(every, self.resources.placement.width):
            yield from self._walk(together, store)

    def _independently(self, every: list[Paths], store: Store | None) -> Iterator[Outcome]:
        stops = [(paths, first) for paths in every for first in self._stops(paths)]
        pending = (self._pending(paths, first, self.programs.anchored) for paths, first in stops)
        done = self._run(itertools.chain.from_iterable(pending), store)
        for paths, first in stops:
            yield from self._by_candidate(paths, first, self._all_folds(done))

    def _walk(self, together: list[Paths], store: Store | None) -> Iterator[Outcome]:
        """Go down paths in step, starting each tile from the same folds' earlier fits."""
        trails: dict[int, Trail] = {}  # By place in `together`.

        def positions(candidates: np.ndarray) -> np.ndarray:
            return Trail.positions(np, self.family.layout, self.family.stacked(candidates))

        def start(trail: Trail | None, candidates: np.ndarray) -> Params:
            return trail and trail.guess(np, positions(candidates), self.programs.no_guess)

        for first in self._stops(together[0]):
            going = {place: paths for place, paths in enumerate(together) if first < len(paths[0])}
            pending = [
                each
                for place, paths in going.items()
                for each in self._pending(paths, first, functools.partial(start, trails.get(place)))
            ]
            done = self._run(pending, store)
            for place, paths in going.items():
                results = self._all_folds(done)
                reached = positions(self._candidates(paths, first))
                trails[place] = Trail.after(trails.get(place), reached, results.params)
                yield from self._by_candidate(paths, first, results)

    def _paths(self, containing: int | None) -> list[Paths]:
        every = _batches(self.family.runs, self.shape.runs)
        return [paths for paths in every if containing is None or any(containing in run for run in paths)]

    def _stops(self, paths: Paths) -> range:
        """The step at which each tile along these paths begins."""
        return range(0, len(paths[0]), self.shape.steps)

    def _candidates(self, paths: Paths, first: int) -> np.ndarray:
        return np.array([_padded(run, first, self.shape.steps) for run in _padded(paths, 0, self.shape.runs)])

    def _pending(self, paths: Paths, first: int, start: Callable[[np.ndarray], Params]) -> Iterator[_Pending]:
        """The tiles of all folds, some way along these paths."""
        candidates = self._candidates(paths, first)
        folds = range(len(self.task.folds))
        made_once = functools.cache(functools.partial(start, candidates))
        for fold in folds[:: self.shape.folds]:
            numbers = np.array(_padded(folds, fold, self.shape.folds), np.int32)
            yield _Pending(Tile(candidates, numbers), made_once)

    def _run(self, pending: Iterable[_Pending], store: Store | None) -> Iterator[TileResults]:
        """The results of tiles that do not depend on one another, in order."""

        def looked_up(batch: list[_Pending]) -> Callable[[], list[TileResults]]:
            found = [self._stored(store, each.tile) if store else None for each in batch]
            lacking = [each for each, results in zip(batch, found, strict=True) if not results]
            return functools.partial(
                completed, found, [each.tile for each in lacking], [each.start() for each in lacking]
            )

        def completed(
            found: list[TileResults | None], tiles: list[Tile], starts: list[Params]
        ) -> list[TileResults]:
            with blas_threads_for(self.programs.fitting, self.task.data.X):
                fresh = self.programs(tiles, starts) if tiles else []
            if store:
                for tile, results in zip(tiles, fresh, strict=True):
                    store.write(tile, jax.tree.leaves(results))
            return [self._affordable(results or fresh.pop(0)) for results in found]

        calls = map(looked_up, _batches(pending, self.resources.placement.width))
        for results in in_threads(calls, self.workers):
            while results:  # So that this frame holds none that its reader has dropped.
                yield results.pop(0)

    def _affordable(self, results: TileResults) -> TileResults:
        """Without its parameters, if they are bulky and those of all tiles could not be kept."""
        if self.needs_params or not self._is_bulky or self.resources.strict:
            return results
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(results.params))
        return results._replace(params=None) if size * len(self) > self.resources.max_bytes else results

    @functools.cached_property
    def _forms(self) -> tuple[Forms, Any]:
        leaves, structure = jax.tree.flatten_with_path(self.programs.forms())
        return [(getattr(path[-1], "name", ""), form) for path, form in leaves], structure

    def _stored(self, store: Store, tile: Tile) -> TileResults | None:
        forms, structure = self._forms
        arrays = store.read(tile, forms)
        if arrays is None:
            return None
        *leaves, scores = arrays
        params, info = jax.tree.unflatten(structure, leaves)
        wanted, _ = jax.tree.unflatten(structure, [form for _, form in forms])
        if _shapes_of_a_lane(params) != _shapes_of_a_lane(wanted):
            return None  # An SVM has a multiplier for each row, and divided rows are padded.
        return TileResults(trimmed(params), info, scores)

    def _all_folds(self, done: Iterator[TileResults]) -> TileResults:
        count = len(self.task.folds)
        parts = list(itertools.islice(done, math.ceil(count / self.shape.folds)))
        if any(part.params is None for part in parts):
            parts = [part._replace(params=None) for part in parts]
        return jax.tree.map(lambda *leaves: join(leaves, 1, self.shape.folds, count), *parts)

    def _by_candidate(self, paths: Paths, first: int, results: TileResults) -> Iterator[Outcome]:
        count = len(self.task.folds)

        def for_all_lanes(leaf: np.ndarray) -> np.ndarray:
            """`[runs, steps, folds, ...]`."""
            shape = self.shape.runs, count, self.shape.steps, *leaf.shape[3:]
            return (leaf if leaf.shape == shape else np.broadcast_to(leaf, shape)).swapaxes(1, 2)

        leaves, structure = jax.tree.flatten(results)
        leaves = list(map(for_all_lanes, leaves))
        for run, path in enumerate(paths):
            for step, candidate in enumerate(path[first : first + self.shape.steps]):
                yield Outcome(candidate, *jax.tree.unflatten(structure, [leaf[run, step] for leaf in leaves]))


def _shapes_of_a_lane(params: Params) -> list[tuple[int, ...]]:
    """Whatever room it has to spare."""
    blank = jax.tree.map(lambda leaf: np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape[3:]), params)
    return [leaf.shape for leaf in jax.tree.leaves(trimmed(blank))]


def plan_family(task: Task, resources: Resources, family: Family, kind: type[Kind] = Tiles) -> Kind:
    """A `kind` of FamilyPlan, in float64 if X is known to need it."""
    with resources.placement.as_default(), task.in_float64_if(task.needs_float64) as precise:
        return kind(precise, resources, family)


def plan_families(
    task: Task, resources: Resources, every: list[Family], kind: type[Kind] = Tiles
) -> list[Kind]:
    """Later families are traced while earlier ones compile, a few ahead."""
    with resources.placement.as_default():
        # A GPU's compiler times its kernels on the device, so one compile would mislead another.
        ahead = min(cores(), _MOST_AHEAD) if len(every) > 1 and backend() == "cpu" else 0
    unprepared = collections.deque(every if ahead else ())
    plans = []
    for place, family in enumerate(every):
        while unprepared and len(every) - len(unprepared) <= place + ahead:
            with resources.placement.as_default(), task.in_float64_if(task.needs_float64) as precise:
                kind.prepare(precise, resources, unprepared.popleft())
        plans.append(plan_family(task, resources, family, kind))
    return plans


def run_family(
    plan: FamilyPlan, containing: int | None = None, store: Store | None = None
) -> Iterator[Outcome]:
    """The plan's outcomes. Those that report `imprecise` are run again in float64, and come last."""
    if plan.task.needs_float64:
        yield from _in_float64(plan, containing, store)
        return
    imprecise = set()
    for outcome in plan.outcomes(containing, store):
        if np.any(outcome.info.imprecise):
            imprecise.add(outcome.candidate)
        else:
            yield outcome
    if not imprecise:
        return
    family = plan.family.only(imprecise)
    try:
        with plan.resources.placement.as_default(), plan.task.in_float64_if(True) as precise:
            outcomes = _in_float64(type(plan)(precise, plan.resources, family), containing, store)
    except MemoryError:  # They stay flagged as not converged.
        outcomes = plan_family(plan.task, plan.resources, family, type(plan)).outcomes(containing, store)
    yield from outcomes


def _in_float64(plan: FamilyPlan, containing: int | None, store: Store | None) -> Iterator[Outcome]:
    """Float64 is enabled while an outcome is made, and not while the caller has it."""
    outcomes = plan.outcomes(containing, store and store.for_retries)
    while True:
        with jax.enable_x64(True):
            outcome = next(outcomes, None)
        if outcome is None:
            return
        yield outcome._replace(scores=narrowed_scores(outcome.scores, plan.task.held_out.weight.dtype))


def precisely(attempt: Callable[[Task], tuple[T, Info]], task: Task) -> tuple[T, Info]:
    """`attempt(task)`; or if that will not do, the same in float64."""
    with task.in_float64_if(task.needs_float64) as first:
        result, info = attempt(first)
    if task.needs_float64 or not np.any(info.imprecise):
        return result, info
    with contextlib.suppress(MemoryError), task.in_float64_if(True) as precise:
        return attempt(precise)
    return result, info  # It is flagged as not converged.


def fit_once(
    task: Task, resources: Resources, model: Model, encoder: Model | None, present: np.ndarray | None
) -> SingleFit:
    """Fit all rows."""
    placement = resources.placement.for_one_fit

    def attempt(task: Task) -> tuple[SingleFit, Info]:
        whole = model if encoder is None else Chain((encoder, model))
        padding = task.padding(placement, whole, _AS_FITS)
        data, _ = task.placed(placement, padding)
        call = placement.prepare(fit_all_rows, model, data, model, encoder, np.uint32(task.seed), present)
        wish = Traits.of(model).tiles_for(task.data)
        require_room_for("the fit", call.bytes + uncounted_bytes(wish), resources)
        with blas_threads_for(call.program, task.data.X):
            fitted = jax.block_until_ready(call.run())
        if padding != Padding():
            fitted = jax.device_put(padding.taken_from(fitted, task.data.X))
        return fitted, jax.device_get(fitted.info)

    with resources.placement.as_default():
        fitted, _ = precisely(attempt, task)
    return fitted


def in_threads(calls: Iterable[Callable[[], T]], workers: int) -> Iterator[T]:
    """The result of each call, in order, working only a little ahead of the reader."""
    if workers == 1:
        yield from map(operator.call, calls)
        return
    x64 = jax.config.read("jax_enable_x64")
    device = jax.config.values["jax_default_device"]

    def as_in_this_thread(call: Callable[[], T]) -> T:
        with jax.enable_x64(x64), jax.default_device(device):  # A context holds for one thread.
            return call()

    pool = ThreadPoolExecutor(workers)
    running = collections.deque[Future[T]]()
    try:
        # The calls fill the cores, so LAPACK's own threads would only spin against them.
        with threadpool_limits(1, "blas"):
            for call in calls:
                running.append(pool.submit(as_in_this_thread, call))
                if len(running) > workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _padded(items: Sequence[T], first: int, size: int) -> list[T]:
    return [items[min(index, len(items) - 1)] for index in range(first, first + size)]


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, size)), [])
