"""The compiled programs for one shape of tile, and a call of them."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxclass.core.chain import Chain
from jaxclass.core.model import Info, can_warm_start
from jaxclass.core.rows import Streamed
from jaxclass.selection.compiling import compile_aside, working_bytes
from jaxclass.selection.families import Family
from jaxclass.selection.job import Job, Tile
from jaxclass.selection.placements import Placement
from jaxclass.selection.programs import anchor_tile, fit_tile, score_shape, score_tile
from jaxclass.selection.shapes import Shape
from jaxclass.selection.stacks import cut_like, take
from jaxclass.selection.threads import require_threads

Results = tuple[Any, Info, np.ndarray]  # Parameters, Info and held-out scores.


class TilePrograms:
    """Making one compiles them. `bytes` is their working memory on a device, or 0 if that is not known."""

    def __init__(self, job: Job, family: Family, shape: Shape) -> None:
        self._job, self._family, self._model = job, family, family.model(family.runs[0][0])
        self._blank = Tile(
            np.full((shape.runs, shape.steps), family.runs[0][0]), np.arange(shape.folds, dtype=np.int32)
        )
        self._static: dict[str, Any] = {"layout": family.layout, "shape": tuple(shape)}
        self.no_guess, self.anchor, self.lowered, self.bytes = None, None, None, 0
        if isinstance(job.data.X, Streamed):
            self._fit = functools.partial(fit_tile, balanced=job.balanced, **self._static)
            self._score = functools.partial(score_tile, row_shape=score_shape(job.data), **self._static)
            return

        start = self._compile_anchor()
        self._fitting = self._trace_fit(job.placed, start)
        longer = len(family.runs[0]) > shape.steps and not family.staged
        if start is None and longer and can_warm_start(self._model):
            self.no_guess = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.forms()[0])
            self._fitting = self._trace_fit(job.placed, self.no_guess)
        inputs = family.stacked(self._blank.candidates), self.forms()[0], *self._block(self._blank, 0)
        scoring = job.placement.trace(
            score_tile, None, job.placed[0].X, *inputs, row_shape=score_shape(job.data), **self._static
        )
        compiling = compile_aside(scoring)
        self.lowered = self._fitting.lower()
        require_threads(self.lowered, len(set(job.placement.devices) & set(jax.local_devices())))
        self._fit, self._score = self.lowered.compile(), compiling.result()
        self.bytes = max(working_bytes(self._fitting, self._fit), working_bytes(scoring, self._score))

    def forms(self) -> tuple[Any, Info]:
        """The shapes of a tile's parameters and Info."""
        data, folds = self._job.placed
        if isinstance(data.X, Streamed):
            return self._job.placement.forms(self._trace_fit((data.replace(X=data.X.form), folds), None))
        return self._job.placement.forms(self._fitting)

    def _trace_fit(self, shared: Any, start: Any) -> Any:
        inputs = self._family.stacked(self._blank.candidates), *self._fit_inputs(self._blank, start)
        return self._job.placement.trace(
            fit_tile, self._model, shared, *inputs, balanced=self._job.balanced, **self._static
        )

    def _compile_anchor(self) -> Any:
        """The shapes of a start from the fit to all rows, if every fold's fit is close to that."""
        job, last = self._job, self._model.steps[-1] if isinstance(self._model, Chain) else self._model
        if not hasattr(last, "_anchor") or job.data.X.ndim != 2 or job.placement.parts > 1:
            return None
        rows = np.count_nonzero(job.data.weight)
        dropped = rows - job.held_out.sizes(job.held_out.training_counts).min()
        if not rows > 50 * dropped > 0:
            return None
        inputs = self._family.stacked(self._blank.candidates), job.data, job.class_factors
        most = int(rows // (10 * dropped))  # Coefficients.
        anchoring = anchor_tile.trace(*inputs, balanced=job.balanced, most=most, **self._static)
        if not jax.tree.leaves(anchoring.out_info):
            return None
        self.anchor = compile_aside(anchoring)
        return Placement().forms(anchoring)

    def anchored(self, candidates: np.ndarray) -> Any:
        inputs = self._family.stacked(candidates), self._job.data, self._job.class_factors
        return None if self.anchor is None else self.anchor.result()(*inputs)

    def _fit_inputs(self, tile: Tile, start: Any) -> tuple[Any, ...]:
        return tile.folds, np.uint32(self._job.seed), self._job.class_factors, start

    def _guess(self, tile: Tile, start: Any) -> Any:
        if start is None:
            return self.no_guess
        guess = start if len(tile.folds) == len(self._job.folds) else take(start, 1, tile.folds)
        return guess if self.no_guess is None else jax.tree.map(cut_like, guess, self.no_guess)

    def _block(self, tile: Tile, first: int) -> tuple[Any, Any]:
        table = self._job.held_out
        present = None if table.training_counts.all() else table.training_counts[tile.folds] > 0
        return table.rows[tile.folds, first : first + table.block], present

    def __call__(self, tiles: Sequence[Tile], starts: Sequence[Any]) -> list[Results]:
        """Fit and score as many tiles as the placement runs at once, or fewer."""
        where, table, (data, folds) = self._job.placement, self._job.held_out, self._job.placed
        leaves = where.pack([self._family.stacked(tile.candidates) for tile in tiles])
        inputs = [self._fit_inputs(t, self._guess(t, s)) for t, s in zip(tiles, starts, strict=True)]
        params, info = self._fit((data, folds), leaves, *where.pack(inputs))
        blocks = [
            where.unpack(
                self._score(data.X, leaves, params, *where.pack([self._block(t, row) for t in tiles]))
            )
            for row in range(0, table.rows.shape[1], table.block)
        ]
        fitted = where.unpack((params, info))
        return [(*fitted[i], np.concatenate([block[i] for block in blocks], 3)) for i in range(len(tiles))]
