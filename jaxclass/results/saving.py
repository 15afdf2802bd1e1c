"""What a file holds of a CrossValidation."""

import os
from typing import Any

import numpy as np

from jaxclass.core.model import Info
from jaxclass.engine.grid import Grid
from jaxclass.results.estimates import ranks_across_folds
from jaxclass.results.scores import Outcomes, Scores
from jaxclass.selection.scoring import METRICS
from jaxclass.storage.files import save_parts


def save_results(
    path: str | os.PathLike[str], grid: Grid, scores: Scores, info: Info, best_index: Any, notes: list[str]
) -> None:
    outcomes = scores.outcomes
    task = outcomes.task
    metric, rule, pooled, _ = scores.criterion
    held_out = {outcome.candidate: outcome.scores[task.held_out.real] for outcome in outcomes}
    plain = {
        "info": info,
        "best_index": best_index,
        "notes": notes,
        "folds": task.folds,
        "classes": task.classes,
        "targets": task.targets,
        "features": task.features,
        "rows": {"y": task.data.y, "weight": task.data.weight, "group": task.data.group},
        "class_factors": task.class_factors,
        "balanced": task.balanced,
        "scores": dict(scores),
        "held_out": [held_out[candidate] for candidate in range(len(grid))],
        "levels": _levels(outcomes, pooled, best_index),
        "remarks": task.notes,
        "pooled": pooled,
        "rule": rule,
        "sign": metric.sign,
        "seed": np.asarray(task.seed).item(),
    }
    params = None
    if outcomes.has_all_params:
        params = [
            task.own_params(model, outcomes.whole(index).params) for index, model in enumerate(grid.models)
        ]
    with_code = {
        "model": grid,
        "metric": metric.name if metric.name in METRICS else metric.function,
        "params": params,
    }
    save_parts(path, "CrossValidation", plain, with_code)


def _levels(outcomes: Outcomes, pooled: bool | None, best_index: Any) -> dict[int, np.ndarray]:
    """What ranking across folds needs of X: only the winner's, if no other is worth fitting again."""
    if outcomes.has_all_params or ranks_across_folds(outcomes.task.held_out, pooled):
        for outcome in outcomes.for_ranking():
            outcomes.levels_of(outcome.candidate, outcome)
    elif not np.ndim(best_index):
        outcomes.levels_of(best_index)
    return outcomes.levels
