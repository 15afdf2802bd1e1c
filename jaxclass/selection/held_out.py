"""Each fold's held-out rows as a padded table, made once on the host."""

import dataclasses

import numpy as np

from jaxclass.core.data import Data
from jaxclass.core.folds import UNUSED, Folds, repeat_numbers
from jaxclass.core.views import is_sparse

_BLOCK_ENTRIES = 2**20  # Of X, gathered at a time for each fold.


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """Tables are `[folds, width]`, and the width is a whole number of blocks. Padding has weight 0."""

    rows: np.ndarray
    real: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    block: int
    repeat: np.ndarray  # Of each fold. A repeat holds no row out twice.
    scored_counts: np.ndarray  # [folds, *targets, classes]: rows of positive weight.
    training_counts: np.ndarray

    @property
    def repeats(self) -> int:
        return len(np.unique(self.repeat))

    def sizes(self, counts: np.ndarray) -> np.ndarray:
        """The rows of each fold, from its `scored_counts` or `training_counts`."""
        return counts.sum(-1).reshape(len(counts), -1)[:, 0]


def held_out(data: Data, folds: Folds) -> HeldOut:
    ids, y, weight = np.asarray(folds.ids), np.asarray(data.y), np.asarray(data.weight)
    layer, row = np.nonzero(ids >= 0)
    order = np.argsort(ids[layer, row], kind="stable")
    fold, row = ids[layer, row][order], row[order]
    sizes = np.bincount(fold, minlength=len(folds))

    # The block comes from the mean size, which no seed changes, so that a new seed compiles nothing.
    mean_size = max(-(-len(row) // len(folds)), 1)
    blocks = -(-mean_size * int(np.prod(data.X.shape[1:])) // _BLOCK_ENTRIES)
    block = mean_size if is_sparse(data.X) else -(-mean_size // blocks)  # Sparse products take all rows.
    real = np.arange(-(-sizes.max() // block) * block) < sizes[:, None]
    rows = np.zeros(real.shape, np.int32)
    rows[real] = row

    live = weight > 0
    scored = _count(fold[live[row]], y[row[live[row]]], len(folds), data.n_classes)
    layer, row = np.nonzero(live & (ids != UNUSED))
    used = _count(layer, y[row], len(ids), data.n_classes)
    own_layer = np.asarray(folds.repeat)
    repeat = repeat_numbers(np, ids)[own_layer]
    return HeldOut(rows, real, y[rows], weight[rows] * real, block, repeat, scored, used[own_layer] - scored)


def _count(part: np.ndarray, y: np.ndarray, parts: int, classes: int) -> np.ndarray:
    """The rows of each class in each part, `[parts, *targets, classes]`."""
    columns = y.reshape(len(y), -1 if y.size else 1).T
    counts = [
        np.bincount(part * classes + each, minlength=parts * classes).reshape(parts, -1) for each in columns
    ]
    return counts[0] if y.ndim == 1 else np.stack(counts, axis=1)
