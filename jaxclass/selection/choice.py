"""Which candidate wins. Lower losses are better, and NaN never wins.

`xp` is NumPy on the host and jax.numpy under `jit`. Leading axes are separate choices.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.model import Model, leaf_roles

RULES = ("best", "one_se")


class Simplicity(NamedTuple):
    """For each candidate. Only models with the same kinds of settings compare; a higher rank is simpler."""

    kind: Any
    rank: Any


def simplicity(models: Sequence[Model]) -> Simplicity:
    strengths = list(map(_strength, models))
    kinds = {kind: number for number, kind in enumerate({kind for kind, _ in strengths})}
    ranks = {strength: number for number, strength in enumerate(sorted(set(strengths)))}
    return Simplicity(*np.array([(kinds[each[0]], ranks[each]) for each in strengths], np.int32).T)


def _strength(model: Model) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """The roles of a model's penalties and counts of stages, and values that are larger if it is simpler."""
    pairs = [
        (role, leaf) for role, leaf in zip(leaf_roles(model), jax.tree.leaves(model), strict=True) if role
    ]
    pairs.sort(key=lambda pair: pair[0] != "path")
    values = (float(np.mean(leaf)) * (1 if role == "path" else -1) for role, leaf in pairs)
    return tuple(role for role, _ in pairs), tuple(values)


def beats(loss: Any, other: Any, xp: Any = np) -> Any:
    """Whether `loss` is lower than `other` by more than rounding."""
    return (loss < other) & ~xp.isclose(loss, other, rtol=5e-7, atol=0)


def standard_error(losses: np.ndarray, repeats: int) -> np.ndarray:
    """Of the mean over folds, the last axis. Repeats reuse the rows, so they do not shrink it."""
    folds = losses.shape[-1]
    if folds == 1:
        return np.full(losses.shape[:-1], np.nan)
    with np.errstate(invalid="ignore"):
        return losses.std(-1, ddof=1) / np.sqrt(folds / repeats)


def over_measured_folds(losses: Any, xp: Any = np) -> tuple[Any, Any]:
    """The mean and standard error of `[..., candidates, folds]`, skipping folds that are NaN for all."""
    measured = ~xp.isnan(losses).all(-2, keepdims=True)
    count = measured.sum(-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = xp.where(measured, losses, 0).sum(-1) / count
        squares = xp.where(measured, (losses - mean[..., None]) ** 2, 0).sum(-1)
        return mean, xp.sqrt(squares / (count - 1) / count)


def pick(means: Any, margins: Any, simple: Simplicity, xp: Any = np) -> Any:
    """The simplest candidate whose mean is within the lowest one's margin. Both are `[..., candidates]`."""

    def lowest(among: Any) -> tuple[Any, Any]:
        least = xp.where(among, means, xp.inf).min(-1, keepdims=True)
        return least, xp.argmax(among & ~beats(least, means, xp), -1, keepdims=True)

    usable, kind = ~xp.isnan(means), xp.asarray(simple.kind)
    least, best = lowest(usable)
    margin = xp.nan_to_num(xp.take_along_axis(xp.broadcast_to(margins, means.shape), best, -1))
    close = usable & ~beats(least + margin, means, xp) & (kind == kind[best])
    rank = xp.where(close, simple.rank, -1)
    return lowest(close & (rank == rank.max(-1, keepdims=True)))[1][..., 0]


def margins(losses: np.ndarray, rule: str, repeats: int) -> Any:
    """How far above each candidate's mean a simpler one may be, and still win."""
    return standard_error(losses, repeats) if rule == "one_se" else 0.0


def choose(losses: np.ndarray, simple: Simplicity, rule: str, repeats: int) -> int:
    """The winner, from `[candidates, folds]`."""
    return int(pick(losses.mean(1), margins(losses, rule, repeats), simple))
