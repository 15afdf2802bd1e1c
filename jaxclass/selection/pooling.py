"""Held-out scores of different folds on one scale, so that they can be ranked together."""

import jax
import numpy as np
from jax import Array

from jaxclass.core.model import Model
from jaxclass.core.precision import holds_float64
from jaxclass.functional.levels import own_levels
from jaxclass.selection.compiling import host_program
from jaxclass.selection.job import Job, Outcome
from jaxclass.selection.programs import class_scores, score_shape
from jaxclass.selection.sharing import sparing_vmap

_REFERENCE_ROWS = 64  # All fits score the same ones, so that few are enough to compare them.
_TOGETHER = 32  # Folds in one call.


def fold_levels(job: Job, model: Model, outcome: Outcome) -> np.ndarray:
    """The level of each fold's scores, `[folds, *targets, classes]`; NaN where it is to stay as it is."""
    with job.in_float64_if(holds_float64(outcome.params)) as precise:
        return _levels(precise, model, outcome).astype(outcome.scores.dtype)


def _levels(job: Job, model: Model, outcome: Outcome) -> np.ndarray:
    live = np.flatnonzero(job.data.weight)
    X = job.data.X[live[:: -(-len(live) // _REFERENCE_ROWS)]]
    count = len(job.folds)
    size = min(count, _TOGETHER)

    def scores_of(folds: np.ndarray) -> np.ndarray:
        # What all folds share, such as the X of a kernel machine, stays one array.
        params = jax.tree.map(lambda leaf: leaf[folds] if leaf.strides[0] else leaf[:1], outcome.params)
        scores = _scores(model, params, X, shape=score_shape(job.data), size=size)
        return np.broadcast_to(scores, (size, *scores.shape[1:]))

    chunks = np.minimum(np.arange(0, count, size)[:, None] + np.arange(size), count - 1)
    scores = np.concatenate(list(map(scores_of, chunks)))[:count]
    present = job.held_out.training_counts > 0
    present &= np.isfinite(scores).all(1) & (present.sum(-1, keepdims=True) > 1)
    with np.errstate(over="ignore", invalid="ignore"):
        level, shifted = own_levels(np, scores, np.full(len(X), 1 / len(X), scores.dtype), present)
    return np.where(shifted, level, np.nan)


def at_one_level(scores: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
    """Scores `[folds, width, ...]`, with each fold's own level replaced by the mean of all."""
    if levels is None:
        return scores
    shifted = ~np.isnan(levels)
    common = np.nansum(levels, 0) / np.maximum(shifted.sum(0), 1)
    moved = scores - levels[:, None] + common.astype(scores.dtype)
    return np.where(shifted[:, None], moved, scores)


@host_program("shape", "size")
def _scores(model: Model, params: object, X: object, *, shape: tuple[int, ...], size: int) -> Array:
    return sparing_vmap(lambda fitted: class_scores(model, fitted, X, shape, None), size)(params)
