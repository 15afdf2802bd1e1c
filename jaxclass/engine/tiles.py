"""Plan a family's tiles: their shape, their compiled programs, and how many run at once."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.data import Data
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Params, Tiling, Traits
from jaxclass.core.rows import Streamed
from jaxclass.core.views import is_sparse
from jaxclass.engine.grid import Family
from jaxclass.engine.programs import (
    Shape,
    anchor_tile,
    compile_aside,
    cut_like,
    fit_tile,
    score_tile,
    take,
    working_bytes,
)
from jaxclass.engine.resources import Placement, Resources, require_threads
from jaxclass.engine.task import Task

MAX_FOLDS = 256  # In a tile. Each holds a few vectors of all rows.
_DENSE_LANES = 25  # Fewer waste the matrix products. More lose warm starts, and wait for the slowest.
_SPARSE_LANES = 5  # Sparse products gain less from width than from good starts.
_ACCELERATOR_WIDTH = 4  # Times a CPU's lanes.
_NO_SAVING = 1.05  # The ratio of a tile's memory to that of one with at least a third fewer lanes.
_ROWS_FOR_EACH_DROPPED = 50  # With as many, every fold's fit is close to the fit to all rows,
_ROWS_FOR_EACH_COEFFICIENT = 10  # if there are also as many for each coefficient and dropped row.


class Tile(NamedTuple):
    """Some candidates on some folds. The last of each repeats, to fill a shape."""

    candidates: np.ndarray  # [runs, steps]
    folds: np.ndarray


class TileResults(NamedTuple):
    params: Params
    info: Info
    scores: np.ndarray  # Of the held-out rows.


class TilePrograms:
    """The programs for one shape of tile. Making one compiles them.

    Attributes:
        bytes: Their working memory on a device, or 0 if that is not known.
        no_guess: Zeros in the form of a start, if tiles start from earlier ones along a path.
        anchor: The program that makes starts from the fit to all rows, if tiles start from that.
    """

    def __init__(self, task: Task, placement: Placement, family: Family, shape: Shape) -> None:
        self.shape = shape
        self.bytes = 0
        self.no_guess: Params = None
        self.anchor: Future[Any] | None = None
        self.lowered = None
        self._task = task
        self._placement = placement
        self._family = family
        self._model = family.model(family.first)
        self._blank = Tile(
            np.full((shape.runs, shape.steps), family.first), np.arange(shape.folds, dtype=np.int32)
        )
        self._static: dict[str, Any] = {"layout": family.layout, "shape": shape}
        if isinstance(task.data.X, Streamed):
            self._fit = functools.partial(fit_tile, **self._static)
            self._score = functools.partial(score_tile, row_shape=task.data.score_shape, **self._static)
        else:
            self._compile()

    def _compile(self) -> None:
        data, folds = self._task.placed(self._placement)
        traits = Traits.of(self._model)
        start = self._compile_anchor() if traits.anchor else None
        self._fitting = self._trace_fit(data, folds, start)
        params, _ = self.forms()
        has_later_steps = self._family.length > self.shape.steps and not self._family.staged
        if start is None and has_later_steps and traits.takes_start:
            self.no_guess = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), params)
            self._fitting = self._trace_fit(data, folds, self.no_guess)
            params, _ = self.forms()

        own = self._family.stacked(self._blank.candidates), params, *self._block(self._blank, 0)
        scoring = self._placement.trace(
            score_tile, None, data.X, *own, row_shape=data.score_shape, **self._static
        )
        compiling = compile_aside(scoring)
        self.lowered = self._fitting.lower()
        require_threads(self.lowered, len(set(self._placement.devices) & set(jax.local_devices())))
        self._fit = self.lowered.compile()
        self._score = compiling.result()
        self.bytes = max(working_bytes(self._fitting, self._fit), working_bytes(scoring, self._score))

    def forms(self) -> tuple[Params, Info]:
        """The shapes of a tile's parameters and Info."""
        data, folds = self._task.placed(self._placement)
        if isinstance(data.X, Streamed):
            return self._placement.forms(self._trace_fit(data.replace(X=data.X.form), folds, None))
        return self._placement.forms(self._fitting)

    def _trace_fit(self, data: Data, folds: Folds, start: Params) -> Any:
        own = self._family.stacked(self._blank.candidates), *self._fit_inputs(self._blank, start)
        return self._placement.trace(fit_tile, self._model, (data, folds), *own, **self._static)

    def _compile_anchor(self) -> Params:
        """The shapes of a start from the fit to all rows, if every fold's fit is close to that."""
        data = self._task.training_data
        table = self._task.held_out
        rows = np.count_nonzero(data.weight)
        dropped = rows - table.sizes(table.training_counts).min()
        if data.X.ndim != 2 or self._placement.parts > 1 or not rows > _ROWS_FOR_EACH_DROPPED * dropped > 0:
            return None
        most = int(rows // (_ROWS_FOR_EACH_COEFFICIENT * dropped))
        anchoring = anchor_tile.trace(
            self._family.stacked(self._blank.candidates), data, most=most, **self._static
        )
        if not jax.tree.leaves(anchoring.out_info):
            return None
        self.anchor = compile_aside(anchoring)
        return Placement().forms(anchoring)

    def anchored(self, candidates: np.ndarray) -> Params:
        if self.anchor is None:
            return None
        return self.anchor.result()(self._family.stacked(candidates), self._task.training_data)

    def _fit_inputs(self, tile: Tile, start: Params) -> tuple[np.ndarray, np.uint32, Params]:
        return tile.folds, np.uint32(self._task.seed), start

    def _guess(self, tile: Tile, start: Params) -> Params:
        """This tile's part of a start for all folds."""
        if start is None:
            return self.no_guess
        guess = start if len(tile.folds) == len(self._task.folds) else take(start, 1, tile.folds)
        return guess if self.no_guess is None else cut_like(np, guess, self.no_guess)

    def _block(self, tile: Tile, first: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Held-out rows of each fold, and the classes that it trains on, unless every fold has all."""
        table = self._task.held_out
        present = None if table.training_counts.all() else table.training_counts[tile.folds] > 0
        return table.rows[tile.folds, first : first + table.block], present

    def __call__(self, tiles: Sequence[Tile], starts: Sequence[Params]) -> list[TileResults]:
        """Fit and score as many tiles as the placement runs at once, or fewer."""
        placement = self._placement
        table = self._task.held_out
        data, folds = self._task.placed(placement)
        leaves = placement.pack([self._family.stacked(tile.candidates) for tile in tiles])
        guesses = map(self._guess, tiles, starts)
        own = placement.pack(list(map(self._fit_inputs, tiles, guesses)))
        params, info = self._fit((data, folds), leaves, *own)

        blocks = []
        for first in range(0, table.rows.shape[1], table.block):
            rows = placement.pack([self._block(tile, first) for tile in tiles])
            blocks.append(placement.unpack(self._score(data.X, leaves, params, *rows)))
        fitted = placement.unpack((params, info))
        scores = [np.concatenate([block[index] for block in blocks], axis=3) for index in range(len(tiles))]
        return [TileResults(*fit, scores=each) for fit, each in zip(fitted, scores, strict=False)]


def cut_for(width: int, family: Family) -> Family:
    """With few paths for `width` devices, each is cut into pieces that start afresh."""
    if family.staged or len(family.runs) >= 4 * width:
        return family
    size = math.ceil(family.length / (width // math.gcd(width, len(family.runs))))
    pieces = [run[first : first + size] for run in family.runs for first in range(0, len(run), size)]
    return dataclasses.replace(family, runs=sorted(pieces, key=len, reverse=True))


def wished(task: Task, resources: Resources, family: Family) -> Tiling:
    """The lanes that suit the model, the data and the device, before memory is counted."""
    wish = Traits.of(family.model(family.first)).tiles_for(task.data) or Tiling(_usual_lanes(task.data))
    if wish.whole_fits:
        stages = family.length if family.staged else 1
        return wish._replace(lanes=_whole_fits(task, resources, family, wish.lanes) * stages)
    if family.staged:  # A whole run, if its held-out scores fit.
        score_bytes = task.held_out.weight.nbytes * math.prod(task.data.score_shape)
        lanes = min(family.length, max(resources.max_bytes // score_bytes, 1)) * len(task.folds)
    else:
        width = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_WIDTH
        lanes = max(width * wish.lanes, len(task.folds))
    return wish._replace(lanes=resources.max_lanes or lanes)


def _usual_lanes(data: Data) -> int:
    """Past four classes, each of which is a column of the products, fewer lanes make them as wide."""
    lanes = _SPARSE_LANES if is_sparse(data.X) else _DENSE_LANES
    return min(lanes, 4 * lanes // data.n_classes)


def _whole_fits(task: Task, resources: Resources, family: Family, wanted: int) -> int:
    if isinstance(task.data.X, Streamed):
        return 1
    if resources.max_lanes or jax.default_backend() != "cpu":
        return resources.max_lanes or wanted
    # On a CPU, only fits that draw the same batches gain from a tile.
    firsts = [family.model(run[0]) for run in family.runs]
    seeds = {tuple(np.asarray(seed).tobytes() for seed in Traits.of(model).seeds) for model in firsts}
    fits = len(family.runs) * (1 if family.staged else family.length)
    return 1 if len(seeds) > 1 else min(wanted, fits)


def fill(whole: Shape, wish: Tiling, staged: bool) -> Shape:
    """A part of `whole`: first stages, which are free; then folds, neighbours on a path, and more paths."""
    before_folds = _even(whole.steps, wish.lanes) if staged else 1
    if wish.whole_fits:
        before_folds = whole.runs * whole.steps
    folds = _even(whole.folds, min(wish.lanes // before_folds, MAX_FOLDS))
    steps = _even(whole.steps, wish.lanes // folds)
    # Each path builds its own Gram matrix, so beside one a second path could only add padding.
    runs = 1 if wish.shared_bytes else _even(whole.runs, wish.lanes // (folds * steps))
    return Shape(runs, folds, steps)


def _even(total: int, most: int) -> int:
    """The part size, at most `most`, that splits `total` with the least padding."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


def share_of_a_device(task: Task, placement: Placement, family: Family) -> Shape:
    devices_for_a_run = max(placement.width // len(family.runs), 1)
    return Shape(
        runs=math.ceil(len(family.runs) / placement.width),
        folds=math.ceil(len(task.folds) / devices_for_a_run),
        steps=family.length,
    )


def programs_that_fit(task: Task, resources: Resources, family: Family, wish: Tiling) -> TilePrograms:
    """Compile smaller and smaller tiles, until XLA's own count of their memory is allowed."""
    whole = share_of_a_device(task, resources.placement, family)
    allowed = min(resources.max_bytes + (0 if resources.strict else wish.shared_bytes), resources.free_bytes)
    wider = None
    while True:
        programs = TilePrograms(task, resources.placement, family, fill(whole, wish, family.staged))
        needed = programs.bytes
        lanes = math.prod(programs.shape)
        fits = lanes // programs.shape.steps if family.staged else lanes
        if needed <= allowed:
            return programs
        if not resources.strict:
            if wider and wider.bytes <= min(_NO_SAVING * needed, resources.free_bytes):
                return wider  # Its lanes share that memory, and the work of filling it.
            if fits == 1 and needed <= resources.free_bytes:
                return programs
        if lanes == 1:
            raise too_large(f"one fit of candidate {family.first}", needed, resources, wish.shared_bytes)
        wider = programs
        shared = wish.shared_bytes if wish.shared_bytes < min(allowed, needed) else 0
        affordable = int(lanes * (allowed - shared) // (needed - shared))
        least = lanes // fits if fits > 1 else 1
        wish = wish._replace(lanes=max(least, min(lanes * 2 // 3, affordable)))


def too_large(what: str, needed: int, resources: Resources, shared_bytes: int = 0) -> MemoryError:
    if needed > resources.free_bytes:
        limit = f"the device has only {int(resources.free_bytes):,} free;"
    else:
        limit = f"max_bytes is {resources.max_bytes:,}; raise max_bytes, or"
    gram = "set gram_bytes=0, or " if shared_bytes else ""
    return MemoryError(
        f"{what} needs {needed:,} bytes beside X, but {limit} {gram}"
        "use a smaller model, or fewer rows or features"
    )


def require_room_for(what: str, needed: int, resources: Resources) -> None:
    """Refuse a program that cannot be made smaller."""
    if needed > min(resources.max_bytes if resources.strict else math.inf, resources.free_bytes):
        raise too_large(what, needed, resources)
