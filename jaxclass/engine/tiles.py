"""Plan a family's tiles: their shape, their compiled programs, and how many run at once."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.data import Data, backend
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Params, Tiling, Traits
from jaxclass.core.params import Ladder, trimmed, with_length
from jaxclass.core.rows import Streamed
from jaxclass.core.views import is_sparse
from jaxclass.engine.cache import Program, Request
from jaxclass.engine.grid import Family
from jaxclass.engine.padding import Padding, fits_within_one
from jaxclass.engine.programs import (
    Shape,
    anchor_tile,
    cut_like,
    fit_tile,
    score_tile,
    take,
)
from jaxclass.engine.resources import Placement, Resources, require_threads
from jaxclass.engine.task import Task

MAX_FOLDS = 256  # In a tile. Each holds a few vectors of all rows.
_DENSE_LANES = 25  # Fewer waste the matrix products. More lose warm starts, and wait for the slowest.
_SPARSE_LANES = 5  # Sparse products gain less from width than from good starts.
_ROWS_OF_ALL_LANES = 2**22
_COARSE_FOLDS = 5  # The usual count, and half of the next most usual.
_COARSE_STEPS = Ladder(1, least=16)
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
    """The programs for one shape of tile. Making one starts to compile them.

    Attributes:
        fitting: The program that fits, unless X stays on disk.
        no_guess: Zeros in the form of a start, if tiles start from earlier ones along a path.
        anchor: The program that makes starts from the fit to all rows, if tiles start from that.
    """

    def __init__(self, task: Task, placement: Placement, family: Family, shape: Shape) -> None:
        self.shape = shape
        self.fitting: Program | None = None
        self.no_guess: Params = None
        self.anchor: Program | None = None
        self._scoring: Program | None = None
        self._task = task
        self._placement = placement
        self._family = family
        self._model = family.model(family.first)
        self._wish = Traits.of(self._model).tiles_for(task.data)
        self._padding = padding_for(task, placement, family)
        self._block_size = self._padding.block(task.held_out.block, len(task.folds))
        self._blank = Tile(np.full((shape.runs, shape.steps), family.first), np.zeros(shape.folds, np.int32))
        self._static: dict[str, Any] = {"layout": family.layout, "shape": shape}
        if not isinstance(task.data.X, Streamed):
            self._compile()

    @property
    def compiled(self) -> list[Program]:
        return [program for program in (self.anchor, self.fitting, self._scoring) if program]

    @property
    def bytes(self) -> int:
        """Their working memory on a device, or 0 if that is not known. It waits for the compiler."""
        if self.fitting is None or self._scoring is None:
            return 0
        return max(self.fitting.bytes + uncounted_bytes(self._wish), self._scoring.bytes)

    def _compile(self) -> None:
        data, folds = self._task.placed(self._placement, self._padding)
        traits = Traits.of(self._model)
        start = self._compile_anchor() if traits.anchor else None
        # A coarse tile takes a start even if it is the only one, so that a longer path finds it compiled.
        has_later_steps = self._family.length > (1 if self._padding.coarse else self.shape.steps)
        has_path = "path" in self._family.layout.roles and not self._family.staged
        wants_start = traits.takes_start and not (self._wish and self._wish.walks_paths)
        if start is None and has_later_steps and has_path and wants_start:
            params, _ = self._placement.of_one_tile(self._fit_request(data, folds, None).forms())
            start = self.no_guess = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), params)
        self.fitting = self._fit_request(data, folds, start).compile()
        require_threads(self.fitting, len(self._placement.local_devices))

        params, _ = self._placement.of_one_tile(self.fitting.forms)
        own = self._family.stacked(self._blank.candidates), params, *self._block(self._blank, 0)
        scoring = self._placement.request(
            score_tile, data.X, *own, row_shape=data.score_shape, **self._static
        )
        self._scoring = scoring.suited_to(self._model).compile()

    def forms(self) -> tuple[Params, Info]:
        """The shapes of a tile's parameters and Info, as a call gives them."""
        data, folds = self._task.placed(self._placement, self._padding)
        if self.fitting is None:
            return self._fit_request(data.replace(X=data.X.form), folds, None).forms()
        forms = self._placement.of_one_tile(self.fitting.forms)
        params, info = jax.tree.map(lambda form: np.broadcast_to(np.zeros((), form.dtype), form.shape), forms)
        blanks = self._padding.taken_from(params, self._task.data.X), info
        return jax.tree.map(lambda blank: jax.ShapeDtypeStruct(blank.shape, blank.dtype), blanks)

    def _fit_request(self, data: Data, folds: Folds, start: Params) -> Request:
        own = self._family.stacked(self._blank.candidates), *self._fit_inputs(self._blank, start)
        request = self._placement.request(fit_tile, (data, folds), *own, **self._static)
        fits = _count_of_fits(self._task, self._family) * fits_within_one(Traits.of(self._model), data)
        return request.suited_to(self._model, fits)

    def _compile_anchor(self) -> Params:
        """The shapes of a start from the fit to all rows, if every fold's fit is close to that."""
        table = self._task.held_out
        rows = np.count_nonzero(self._task.data.weight)
        dropped = rows - table.sizes(table.training_counts).min()
        is_whole = self._task.data.X.ndim == 2 and self._placement.parts == 1
        if not is_whole or not rows > _ROWS_FOR_EACH_DROPPED * dropped > 0:
            return None
        data, _ = self._task.placed(Placement(), self._padding)
        most = int(len(data.y) // (_ROWS_FOR_EACH_COEFFICIENT * dropped))
        leaves = self._family.stacked(self._blank.candidates)
        anchor = anchor_tile.on(leaves, data, most=most, **self._static).compile()
        if not jax.tree.leaves(anchor.forms):
            return None
        self.anchor = anchor
        return anchor.forms

    def anchored(self, candidates: np.ndarray) -> Params:
        if self.anchor is None:
            return None
        data, _ = self._task.placed(Placement(), self._padding)
        return self.anchor(self._family.stacked(candidates), data)

    def _fit_inputs(self, tile: Tile, start: Params) -> tuple[np.ndarray, np.uint32, Params]:
        return tile.folds, np.uint32(self._task.seed), start

    def _guess(self, tile: Tile, start: Params) -> Params:
        """This tile's part of a start for all folds."""
        if start is None:
            return self.no_guess
        guess = start if len(tile.folds) == len(self._task.folds) else take(start, 1, tile.folds)
        return guess if self.no_guess is None else cut_like(np, self._padding.in_params(guess), self.no_guess)

    def _block(self, tile: Tile, first: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Held-out rows of each fold, and the classes that it trains on, unless every fold has all."""
        table = self._task.held_out
        present = None if table.training_counts.all() else table.training_counts[tile.folds] > 0
        return with_length(table.rows[tile.folds, first:], self._block_size), present

    def __call__(self, tiles: Sequence[Tile], starts: Sequence[Params]) -> list[TileResults]:
        """Fit and score as many tiles as the placement runs at once, or fewer."""
        placement = self._placement
        data, folds = self._task.placed(placement, self._padding)
        fit = self.fitting or functools.partial(fit_tile, **self._static)
        score = self._scoring or functools.partial(score_tile, row_shape=data.score_shape, **self._static)
        leaves = placement.pack([self._family.stacked(tile.candidates) for tile in tiles])
        guesses = map(self._guess, tiles, starts)
        own = placement.pack(list(map(self._fit_inputs, tiles, guesses)))
        params, info = fit((data, folds), leaves, *own)

        blocks = []
        width = self._task.held_out.rows.shape[1]
        for first in range(0, width, self._block_size):
            rows = placement.pack([self._block(tile, first) for tile in tiles])
            blocks.append(placement.unpack(score(data.X, leaves, params, *rows)))
        results = []
        for place, (padded, infos) in enumerate(placement.unpack((params, info))[: len(tiles)]):
            scores = np.concatenate([block[place] for block in blocks], axis=3)[:, :, :, :width]
            fitted = trimmed(self._padding.taken_from(padded, self._task.data.X))
            results.append(TileResults(fitted, infos, scores))
        return results


def uncounted_bytes(wish: Tiling | None) -> int:
    """What a CPU kernel needs beyond XLA's count."""
    return wish.shared_bytes if wish and wish.walks_paths else 0


def _count_of_fits(task: Task, family: Family) -> int:
    return len(task.folds) * (len(family.runs) if family.staged else len(family.leaves)) * task.passes


def padding_for(task: Task, placement: Placement, family: Family) -> Padding:
    return task.padding(placement, family.model(family.first), _count_of_fits(task, family))


def cut_for(width: int, family: Family) -> Family:
    """With few paths for `width` devices, each is cut into pieces that start afresh."""
    if family.staged or len(family.runs) >= 4 * width:
        return family
    size = math.ceil(family.length / (width // math.gcd(width, len(family.runs))))
    pieces = [run[first : first + size] for run in family.runs for first in range(0, len(run), size)]
    return dataclasses.replace(family, runs=sorted(pieces, key=len, reverse=True))


def wished(task: Task, resources: Resources, family: Family) -> Tiling:
    """The lanes that suit the model, the data and the device, before memory is counted."""
    wish = Traits.of(family.model(family.first)).tiles_for(task.data) or Tiling(0)
    wish = wish._replace(lanes=wish.lanes or _usual_lanes(task.data))
    if wish.whole_fits:
        stages = family.length if family.staged else 1
        return wish._replace(lanes=_whole_fits(task, resources, family, wish.lanes) * stages)
    if family.staged:  # A whole run, if its held-out scores fit.
        score_bytes = task.held_out.weight.nbytes * math.prod(task.data.score_shape)
        lanes = min(family.length, max(resources.max_bytes // score_bytes, 1)) * len(task.folds)
    else:
        width = 1 if backend() == "cpu" else _ACCELERATOR_WIDTH
        lanes = max(width * wish.lanes, 1 if wish.fold_by_fold else len(task.folds))
    return wish._replace(lanes=resources.max_lanes or lanes)


def _usual_lanes(data: Data) -> int:
    """Past four classes, each of which is a column of the products, fewer lanes make them as wide."""
    lanes = _SPARSE_LANES if is_sparse(data.X) else _DENSE_LANES
    lanes = min(lanes, 4 * lanes // data.n_classes)
    # Each holds about ten vectors of all rows, which would dwarf a tall and narrow X.
    return min(lanes, max(_ROWS_OF_ALL_LANES // len(data.y), math.prod(data.X.shape[1:]) // 4, 1))


def _whole_fits(task: Task, resources: Resources, family: Family, wanted: int) -> int:
    if isinstance(task.data.X, Streamed):
        return 1
    if resources.max_lanes or backend() != "cpu":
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
    most_folds = 1 if wish.fold_by_fold else MAX_FOLDS
    folds = _even(whole.folds, min(wish.lanes // before_folds, most_folds))
    steps = _even(whole.steps, wish.lanes // folds)
    # Each path builds its own Gram matrix, so beside one a second path could only add padding.
    is_alone = wish.shared_bytes and not wish.walks_paths
    runs = 1 if is_alone else _even(whole.runs, wish.lanes // (folds * steps))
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


def _lanes_to_divide(task: Task, resources: Resources, family: Family, wish: Tiling) -> tuple[Shape, Tiling]:
    """Those of a device. Where the work is negligible, they are the same for any count of folds or values."""
    whole = share_of_a_device(task, resources.placement, family)
    is_free = resources.placement.width == 1 and not resources.max_lanes and not resources.strict
    has_own_wish = family.staged or wish.whole_fits or wish.shared_bytes or wish.fold_by_fold
    if not is_free or has_own_wish or whole.folds > _DENSE_LANES:
        return whole, wish
    if not padding_for(task, resources.placement, family).coarse:
        return whole, wish
    beside = max(wish.lanes // _COARSE_FOLDS, 1)
    if wish.walks_paths:  # Repeats cost the kernel nothing, but each is scored.
        beside = min(beside, _COARSE_STEPS.above(whole.steps if whole.steps > 1 else whole.runs))
    if whole.steps > 1:
        return Shape(1, _COARSE_FOLDS, beside), Tiling(_COARSE_FOLDS * beside)
    return Shape(beside if whole.runs > 1 else 1, _COARSE_FOLDS, 1), Tiling(_COARSE_FOLDS * beside)


def start_compiling(task: Task, resources: Resources, family: Family) -> None:
    """The programs that `programs_that_fit` will try first."""
    whole, wish = _lanes_to_divide(task, resources, family, wished(task, resources, family))
    TilePrograms(task, resources.placement, family, fill(whole, wish, family.staged))


def programs_that_fit(task: Task, resources: Resources, family: Family, wish: Tiling) -> TilePrograms:
    """Compile smaller and smaller tiles, until XLA's own count of their memory is allowed."""
    whole, wish = _lanes_to_divide(task, resources, family, wish)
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
