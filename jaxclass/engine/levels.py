"""Held-out scores of different folds on one scale, so that they can be ranked together."""

import jax
import numpy as np
from jax import Array

from jaxclass.core.fitting import class_scores, sparing_vmap
from jaxclass.core.model import Model, Params
from jaxclass.engine.cache import HostProgram
from jaxclass.engine.padding import rows_of
from jaxclass.engine.task import Task
from jaxclass.functional.levels import own_levels

_REFERENCE_ROWS = 64  # All fits score the same ones, so that few are enough to compare them.
_TOGETHER = 32  # Folds in one call.


def fold_levels(task: Task, model: Model, params: Params) -> np.ndarray:
    """Each fold's mean scores on the same rows, or NaN where they are no shift to take out."""
    live = np.flatnonzero(task.data.weight)
    rows = live[:: -(-len(live) // _REFERENCE_ROWS)]
    X = rows_of(task.data.X, np.resize(rows, _REFERENCE_ROWS))
    count = len(task.folds)
    size = min(count, _TOGETHER)

    def scores_of(folds: np.ndarray) -> np.ndarray:
        # What all folds share, such as the X of a kernel machine, stays one array.
        some = jax.tree.map(lambda leaf: leaf[folds] if leaf.strides[0] else leaf[:1], params)
        scores = _scores(model, some, X, shape=task.data.score_shape, size=size)
        return np.broadcast_to(scores, (size, *scores.shape[1:]))[:, : len(rows)]

    chunks = np.minimum(np.arange(0, count, size)[:, None] + np.arange(size), count - 1)
    scores = np.concatenate(list(map(scores_of, chunks)))[:count]
    present = task.held_out.training_counts > 0
    present &= np.isfinite(scores).all(1) & (present.sum(-1, keepdims=True) > 1)
    with np.errstate(over="ignore", invalid="ignore"):
        level, shifted = own_levels(np, scores, np.full(len(rows), 1 / len(rows), scores.dtype), present)
    return np.where(shifted, level, np.nan)


def at_one_level(scores: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
    """Scores `[folds, width, ...]`, with each fold's own level replaced by the mean of all."""
    if levels is None:
        return scores
    shifted = ~np.isnan(levels)
    common = np.nansum(levels, 0) / np.maximum(shifted.sum(0), 1)
    moved = scores - levels[:, None] + common.astype(scores.dtype)
    return np.where(shifted[:, None], moved, scores)


@HostProgram
def _scores(model: Model, params: object, X: object, *, shape: tuple[int, ...], size: int) -> Array:
    return sparing_vmap(lambda fitted: class_scores(model, fitted, X, shape, None), size)(params)
