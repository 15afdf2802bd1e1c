"""Each fold's held-out rows as a padded table, made once on the host."""

import dataclasses

import numpy as np

from jaxclass.core.data import Data
from jaxclass.core.folds import UNUSED, Folds

_BLOCK_ENTRIES = 2**20  # Of X, gathered at a time for each fold.


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """Tables are `[folds, width]`, and the width is a whole number of blocks. Padding has weight 0."""

    rows: np.ndarray
    real: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    block: int
    repeat: np.ndarray
    scored_counts: np.ndarray  # [folds, classes]: rows of positive weight.
    training_counts: np.ndarray


def held_out(data: Data, folds: Folds) -> HeldOut:
    ids, y, weight = np.asarray(folds.ids), np.asarray(data.y), np.asarray(data.weight)
    layer, row = np.nonzero(ids >= 0)
    order = np.argsort(ids[layer, row], kind="stable")
    fold, row = ids[layer, row][order], row[order]
    sizes = np.bincount(fold, minlength=len(folds))

    # The block comes from the mean size, which no seed changes, so that a new seed compiles nothing.
    mean_size = max(-(-len(row) // len(folds)), 1)
    blocks = -(-mean_size * int(np.prod(data.X.shape[1:])) // _BLOCK_ENTRIES)
    block = -(-mean_size // blocks)
    real = np.arange(-(-sizes.max() // block) * block) < sizes[:, None]
    rows = np.zeros(real.shape, np.int32)
    rows[real] = row

    live, classes = weight > 0, data.n_classes
    scored = np.bincount((fold * classes + y[row])[live[row]], minlength=len(folds) * classes)
    scored = scored.reshape(len(folds), classes)
    used = np.stack([np.bincount(y[live & (layer != UNUSED)], minlength=classes) for layer in ids])
    repeat = np.asarray(folds.repeat)
    return HeldOut(rows, real, y[rows], weight[rows] * real, block, repeat, scored, used[repeat] - scored)
