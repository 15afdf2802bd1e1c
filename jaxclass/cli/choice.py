"""The command's choice: the best by its metric, and among equals the best by log-loss."""

import dataclasses
from typing import Any

import numpy as np

from jaxclass.results.cross_validation import CrossValidation
from jaxclass.results.estimates import OutOfFold
from jaxclass.results.scores import about_the_grid
from jaxclass.selection.choice import Simplicity, pick
from jaxclass.selection.scoring import METRICS


class _ChosenByLogLoss(CrossValidation):
    def _preferences(self, out_of_fold: OutOfFold) -> tuple[Any, Simplicity]:
        """Each resample breaks its ties as the choice itself did, by the log-loss of the rows it drew."""
        return np.zeros(len(self.grid)), _preference(out_of_fold.resampled(METRICS["log_loss"]).drawn)


def ties_to_log_loss(cv: CrossValidation) -> CrossValidation:
    """Choose again. The simplest of the tied has the largest penalty, and so posteriors near one half."""
    means = METRICS[cv.metric].sign * np.where(cv.failed, np.nan, cv.scores[cv.metric]).mean(1)
    best = int(pick(means, 0.0, _preference(cv.scores["log_loss"].mean(1))))
    outdated = about_the_grid(cv.grid, cv.scores, cv.best_index)
    remarks = [note for note in cv.notes if note not in outdated]
    remarks += about_the_grid(cv.grid, cv.scores, best)
    fields = {field.name: getattr(cv, field.name) for field in dataclasses.fields(cv) if field.init}
    return _ChosenByLogLoss(**fields | {"best_index": best, "notes": remarks})


def _preference(log_losses: np.ndarray) -> Simplicity:
    """Ranks for `pick`, along the last axis. Equal losses go to the earlier candidate, the simpler one."""
    count = log_losses.shape[-1]
    places = np.argsort(np.argsort(log_losses, kind="stable"))
    return Simplicity(kind=np.zeros(count, int), rank=count - places)
