"""What the user should know about a result, said in one warning."""

import numbers
import sys
import warnings

import numpy as np

from jaxclass.core.model import Info
from jaxclass.edge.wording import label, listed, written
from jaxclass.selection.choice import beats
from jaxclass.selection.grid import Grid


class FitWarning(UserWarning):
    """The result is complete, but needs care: a fit did not converge, a fold lacked a class, and the like."""


def warn(notes: list[str]) -> None:
    """Warn once, at the user's line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("jaxclass."):
        frame, level = frame.f_back, level + 1
    if notes:
        warnings.warn("\n".join(notes), FitWarning, stacklevel=level)


def about_fits(info: Info, grid: Grid | None = None) -> list[str]:
    """The fields of `info` are `[candidates, folds]` over a grid, or scalars for one fit."""
    converged, failed, separable = map(np.asarray, (info.converged, info.failed, info.separable))
    inseparable, diverged = np.asarray(info.inseparable), np.asarray(info.diverged)
    kinds = (
        (inseparable, "found the classes not separable. Such a candidate cannot be chosen"),
        (diverged, "diverged. Such a candidate cannot be chosen; lower learning_rate, or scale X"),
        (
            failed & ~inseparable & ~diverged,
            "failed, with no finite result. Such a candidate cannot be chosen",
        ),
        (
            np.asarray(info.rejected),
            "had candidates in `tuned` that could not be scored: their inner fits failed, or the inner folds "
            "lack the rows or groups that the metric needs",
        ),
        (separable & ~failed, "found the classes separable, so that there is no one optimum. Use l2 > 0"),
        (
            ~(converged | failed | separable),
            "did not converge. Raise max_iterations or the penalty, or make your loss smooth; for a network, "
            "standardize, or change learning_rate or epochs; for trees, raise max_nodes",
        ),
    )
    notes = []
    for flags, text in kinds:
        if flags.any() and grid is None:
            notes.append(f"The fit {text}.")
        elif flags.any() and grid is not None:
            candidate, fold = np.argwhere(flags)[0]
            where = ", ".join([f"candidate {candidate}", *written(grid.settings[candidate]), f"fold {fold}"])
            notes.append(f"{flags.sum()} of {flags.size} fits (first: {where}) {text}.")
    return notes


def about_absent_classes(training_counts: np.ndarray, classes: np.ndarray) -> list[str]:
    pairs = listed(
        f"class {label(classes, c)} in fold {fold}" for fold, c in np.argwhere(training_counts == 0)
    )
    return [f"Missing from the training rows: {pairs}. There its rows count as errors."] if pairs else []


def about_constant_targets(counts: np.ndarray, targets: np.ndarray, by_fold: bool) -> list[str]:
    """`counts` are the training rows, `[folds, targets, 2]`."""
    names = listed(label(targets, number) for number in np.flatnonzero((counts == 0).any((0, 2))))
    where = "some fold's training rows, where they are" if by_fold else "the training rows, and are"
    return [f"These targets have one class in {where} predicted as constant: {names}."] if names else []


def about_edges(grid: Grid, means: np.ndarray, best: int, metric: str) -> list[str]:
    """Axes of three or more numbers on which the best value is the last, and beats its neighbour."""
    winner, notes = grid.candidates[best], []
    for name, value in winner.settings.items():
        lowest: dict[float, float] = {}
        for candidate, mean in zip(grid.candidates, means, strict=True):
            setting = candidate.settings.get(name)
            if candidate.name == winner.name and isinstance(setting, numbers.Real):
                lowest[float(setting)] = float(np.fmin(mean, lowest.get(float(setting), np.nan)))
        axis = sorted(lowest)
        if len(axis) < 3 or not isinstance(value, numbers.Real) or value == 0:
            continue
        at_least_count = isinstance(value, numbers.Integral) and value == 1 and value == axis[0]
        for (end, neighbour, *_), direction in ((axis, "smaller"), (axis[::-1], "larger")):
            if value == end and not at_least_count and beats(means[best], lowest[neighbour]):
                notes.append(
                    f"The best {name}, {end:.4g}, is on the edge of the grid, where {metric} is still "
                    f"improving. Extend the grid to {direction} values of {name}."
                )
    return notes
