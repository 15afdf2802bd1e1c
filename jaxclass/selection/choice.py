"""Which candidate wins. Lower losses are better, and NaN never wins.

`xp` is NumPy on the host and jax.numpy under `jit`. Leading axes are separate choices.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.model import Model, Traits, leaf_roles

RULES = ("best", "one_se")


class Simplicity(NamedTuple):
    """For each candidate. Only models with the same `kind` of settings compare.

    The larger `l1` is simpler, and then the higher `rank`. `l1_ratio` is l1 / (l1 + l2).
    """

    kind: Any
    rank: Any
    l1: Any = 0.0
    l1_ratio: Any = 0.0


def simplicity(models: Sequence[Model]) -> Simplicity:
    strengths = list(map(_strength, models))
    kinds = {kind: number for number, kind in enumerate(dict.fromkeys(kind for kind, _ in strengths))}
    ranks = {strength: number for number, strength in enumerate(sorted(set(strengths)))}
    kind, rank = np.array([(kinds[each[0]], ranks[each]) for each in strengths], np.int32).T
    l1, l2 = np.array(list(map(_elastic_net, models)), np.float32).T
    return Simplicity(kind, rank, l1, l1 / np.where(l1 > 0, l1 + l2, 1))


def _mean(setting: Any) -> float:
    return setting if type(setting) is float else float(np.mean(setting))


def _elastic_net(model: Model) -> tuple[float, float]:
    """The sums of its L1 penalties, and of the L2 penalties beside them."""
    pairs = Traits.of(model).elastic_net
    return sum(_mean(l1) for l1, _ in pairs), sum(_mean(l2) for _, l2 in pairs)


def _strength(model: Model) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """The roles of a model's penalties and counts of stages, and values that are larger if it is simpler."""
    pairs = [
        (role, leaf) for role, leaf in zip(leaf_roles(model), jax.tree.leaves(model), strict=True) if role
    ]
    pairs.sort(key=lambda pair: pair[0] != "path")
    values = (_mean(leaf) * (1 if role == "path" else -1) for role, leaf in pairs)
    return tuple(role for role, _ in pairs), tuple(values)


def beats(loss: Any, other: Any, xp: ModuleType = np) -> Any:
    """Whether `loss` is lower than `other` by more than rounding."""
    return (loss < other) & ~xp.isclose(loss, other, rtol=5e-7, atol=0)


def standard_error(losses: np.ndarray, repeats: int) -> np.ndarray:
    """Of the mean over folds, the last axis. Repeats reuse the rows, so they do not shrink it."""
    folds = losses.shape[-1]
    if folds == 1:
        return np.full(losses.shape[:-1], np.nan)
    with np.errstate(invalid="ignore"):
        return losses.std(-1, ddof=1) / np.sqrt(folds / repeats)


def over_measured_folds(losses: Any, xp: ModuleType = np) -> tuple[Any, Any]:
    """The mean and standard error of `[..., candidates, folds]`, skipping folds that are NaN for all."""
    measured = ~xp.isnan(losses).all(-2, keepdims=True)
    count = measured.sum(-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = xp.where(measured, losses, 0).sum(-1) / count
        squares = xp.where(measured, (losses - mean[..., None]) ** 2, 0).sum(-1)
        return mean, xp.sqrt(squares / (count - 1) / count)


def pick(means: Any, margins: Any, simple: Simplicity, xp: ModuleType = np) -> Any:
    """The simplest candidate whose mean is within the lowest one's margin. Both are `[..., candidates]`.

    Beside an `l1`, a larger `l2` keeps more features. So the margin admits no candidate whose penalty is
    less of an L1 than the winner's.
    """

    def at(values: Any, index: Any) -> Any:
        return xp.take_along_axis(xp.broadcast_to(values, means.shape), index, -1)

    def lowest(among: Any) -> Any:
        least = xp.where(among, means, xp.inf).min(-1, keepdims=True)
        return among & ~beats(least, means, xp)

    def highest(values: Any, among: Any) -> Any:
        return among & (values == xp.where(among, values, -1).max(-1, keepdims=True))

    def simplest(among: Any) -> Any:
        return xp.argmax(lowest(highest(simple.rank, highest(simple.l1, among))), -1, keepdims=True)

    usable = ~xp.isnan(means)
    tied = lowest(usable)
    first = xp.argmax(tied, -1, keepdims=True)
    alike = usable & (simple.kind == at(simple.kind, first))
    winner = simplest(alike & tied)
    limit = xp.where(usable, means, xp.inf).min(-1, keepdims=True) + xp.nan_to_num(at(margins, first))
    as_sparse = ~beats(simple.l1_ratio, at(simple.l1_ratio, winner), xp)
    return simplest(alike & as_sparse & ~beats(limit, means, xp))[..., 0]


def margins(losses: np.ndarray, rule: str, repeats: int) -> Any:
    """How far above each candidate's mean a simpler one may be, and still win."""
    return standard_error(losses, repeats) if rule == "one_se" else 0.0


def choose(losses: np.ndarray, simple: Simplicity, rule: str, repeats: int) -> int:
    """The winner, from `[candidates, folds]`."""
    return int(pick(losses.mean(1), margins(losses, rule, repeats), simple))


def choose_for_each(
    losses: np.ndarray, eligible: np.ndarray, simple: Simplicity, rule: str, repeats: int, joint: int
) -> np.ndarray:
    """Each target's winner, from `[candidates, folds, targets]`.

    Folds that cannot measure a target are skipped for it. If none can, it takes the joint winner.
    """
    winners = np.full(losses.shape[2], joint)
    for target, each in enumerate(np.moveaxis(losses, 2, 0)):
        measured = ~np.isnan(each[eligible]).any(0)
        if measured.any():
            usable = np.where(eligible[:, None], each[:, measured], np.nan)
            winners[target] = choose(usable, simple, rule, repeats)
    return winners
