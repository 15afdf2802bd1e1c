"""What a file holds of a Classifier, and of a CrossValidation."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxclass.edge.out_of_fold import ranks_across_folds
from jaxclass.edge.saving import archive
from jaxclass.edge.saving.encoding import Encoder
from jaxclass.edge.saving.probes import probe_functions, probe_scores
from jaxclass.selection.scoring import METRICS

if TYPE_CHECKING:
    from jaxclass.edge.classifier import Classifier
    from jaxclass.edge.results import CrossValidation


def _save(
    path: str | os.PathLike[str], fitted: "Classifier | None", model: Any, plain: dict[str, Any], **rest: Any
) -> None:
    """`model` and `rest` may hold the user's code, which `load` gets back from the user."""
    encode = Encoder()
    content = {name: encode(value) for name, value in plain.items()}
    if encode.foreign:
        raise TypeError(
            f"labels and column names of the type {next(iter(encode.foreign))} cannot be saved; "
            "use texts, numbers or dates"
        )
    content |= {name: encode(value) for name, value in ({"model": model} | rest).items()}
    needs = {name: len(alike) for name, alike in encode.foreign.items()}
    index = {"kind": "Classifier" if fitted else "CrossValidation", "needs": needs, "content": content}
    if needs:
        scores = probe_scores(fitted) if fitted else None
        index["probes"] = encode({"functions": probe_functions(encode.foreign), "scores": scores})
    archive.write(path, index, encode.arrays)


def save_classifier(fitted: "Classifier", path: str | os.PathLike[str]) -> None:
    plain = {name: getattr(fitted, name) for name in ("info", "classes", "targets")}
    plain |= {"features": fitted._features, "present": fitted._present}
    _save(path, fitted, fitted.model, plain, params=fitted.params)


def _levels(cv: "CrossValidation") -> dict[int, np.ndarray]:
    """What ranking across folds needs of X: only the winner's, if no other is worth fitting again."""
    rankings = cv.scores._rankings
    if cv._outcomes.has_all_params or ranks_across_folds(cv._outcomes.job.held_out, cv._setup.pooled):
        for outcome in rankings:
            rankings.levels_of(outcome.candidate, outcome)
    elif not np.ndim(cv.best_index):
        rankings.levels_of(cv.best_index)
    return rankings.levels


def save_results(cv: "CrossValidation", path: str | os.PathLike[str]) -> None:
    setup, job = cv._setup, cv._outcomes.job
    data, classes, features, targets, remarks, *_ = setup.prepared
    held_out = {outcome.candidate: outcome.scores[job.held_out.real] for outcome in cv._outcomes}
    plain = {name: getattr(cv, name) for name in ("info", "best_index", "notes", "folds")} | {
        "classes": classes,
        "targets": targets,
        "features": features,
        "rows": {name: getattr(data, name) for name in ("y", "weight", "group")},
        "scores": dict(cv.scores),
        "held_out": [held_out[candidate] for candidate in range(len(cv.grid))],
        "levels": _levels(cv),
        "remarks": remarks,
        "pooled": setup.pooled,
        "rule": setup.rule,
        "sign": setup.metric.sign,
        "seed": np.asarray(job.seed).item(),
    }
    metric = setup.metric.name if setup.metric.name in METRICS else setup.metric.function
    params = list(map(cv._all_params, range(len(cv.grid)))) if cv._outcomes.has_all_params else None
    _save(path, None, cv.grid, plain, metric=metric, params=params)
