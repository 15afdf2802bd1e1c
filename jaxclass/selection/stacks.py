"""Results of tiles on the host. Arrays lead with [runs, folds, steps], where a length of 1 stands for all."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np


def join(parts: Sequence[np.ndarray], axis: int, size: int, total: int) -> np.ndarray:
    """Parts of `size` lanes each, end to end, up to `total`. What they all share stays one array."""
    if len(parts) == 1:
        return parts[0]
    if all(part.shape[axis] == 1 and np.array_equal(part, parts[0]) for part in parts):
        return parts[0]
    shape = np.max([part.shape for part in parts], 0)
    shape[axis] = size
    whole = np.concatenate([np.broadcast_to(part, shape) for part in parts], axis)
    return whole[(slice(None),) * axis + (slice(total),)]


def take(tree: Any, axis: int, index: Any) -> Any:
    """Index an axis of lanes and keep it. One of length 1 stands for all."""
    index = (slice(None),) * axis + (slice(index, index + 1) if isinstance(index, int) else index,)
    return jax.tree.map(lambda leaf: leaf if leaf.shape[axis] == 1 else leaf[index], tree)


def cut_like(leaf: np.ndarray, form: np.ndarray) -> np.ndarray:
    return np.broadcast_to(leaf[tuple(map(slice, form.shape))], form.shape)


def of_candidate(run: int, step: int, folds: int, leaf: np.ndarray) -> np.ndarray:
    leaf = leaf[run % leaf.shape[0], :, step % leaf.shape[2]]
    return leaf if len(leaf) == folds else np.broadcast_to(leaf, (folds, *leaf.shape[1:]))


def extrapolate(trail: list[tuple[np.ndarray, Any]], positions: np.ndarray, form: Any) -> Any:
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
