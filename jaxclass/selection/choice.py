"""Which candidate wins. Losses are `[candidates, folds]`, lower is better, and NaN never wins."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxclass.core.model import Model, leaf_roles

RULES = ("best", "one_se")


def beats(loss: float | np.ndarray, other: float | np.ndarray) -> np.ndarray:
    """Whether `loss` is lower than `other` by more than rounding."""
    return np.asarray((loss < other) & ~np.isclose(loss, other, rtol=3e-7, atol=0))


def standard_error(losses: np.ndarray, repeats: int) -> np.ndarray:
    """Of the mean over folds. Repeats reuse the rows, so they do not shrink it."""
    folds = losses.shape[-1]
    if folds == 1:
        return np.full(losses.shape[:-1], np.nan)
    with np.errstate(invalid="ignore"):
        return losses.std(-1, ddof=1) / np.sqrt(folds / repeats)


def simplicity(model: Model) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """The roles of a model's penalties and counts of stages, and values that are larger if it is simpler."""
    pairs = [
        (role, leaf) for role, leaf in zip(leaf_roles(model), jax.tree.leaves(model), strict=True) if role
    ]
    pairs.sort(key=lambda pair: pair[0] != "path")
    values = (float(np.mean(leaf)) * (1 if role == "path" else -1) for role, leaf in pairs)
    return tuple(role for role, _ in pairs), tuple(values)


def choose(losses: np.ndarray, models: Sequence[Model], rule: str, repeats: int) -> int:
    """The simplest candidate whose mean ties with the lowest, or is within one standard error of it."""
    means = losses.mean(1)
    lowest = np.nanmin(means)
    best = int(np.argmax(~np.isnan(means) & ~beats(lowest, means)))
    margin = np.nan_to_num(standard_error(losses[best], repeats)) if rule == "one_se" else 0
    close = np.flatnonzero(~np.isnan(means) & ~beats(lowest + margin, means))

    # Models compare only if they have the same kinds of settings.
    strength = {index: simplicity(models[index]) for index in map(int, close)}
    strongest = max(values for values in strength.values() if values[0] == strength[best][0])
    simplest = [index for index, values in strength.items() if values == strongest]
    return next(index for index in simplest if not beats(means[simplest].min(), means[index]))
