"""The main job: check the input, run every lane, choose."""

import dataclasses
import numbers
from typing import Any

import jax
import numpy as np

from jaxclass.core.folds import require_count, require_seed
from jaxclass.core.model import Info, Model
from jaxclass.core.views import is_sparse
from jaxclass.edge import notes
from jaxclass.edge.inputs import class_factors, prepare
from jaxclass.edge.outcomes import Outcomes
from jaxclass.edge.precomputing import precompute
from jaxclass.edge.results import CrossValidation
from jaxclass.edge.scores import Scores, is_pooled, require_defined
from jaxclass.edge.splits import resolve_folds
from jaxclass.edge.targets import choose_for_each, lift
from jaxclass.selection.choice import RULES, choose
from jaxclass.selection.families import families
from jaxclass.selection.grid import Grid, as_grid
from jaxclass.selection.held_out import held_out
from jaxclass.selection.programs import score_shape
from jaxclass.selection.scoring import Metric, as_metric
from jaxclass.selection.tiles import Job

_DEFAULT_BYTES = 512 * 2**20


def cross_validate(
    model: Model | Grid,
    X: Any,
    y: Any,
    folds: Any = 5,
    seed: int = 0,
    *,
    weights: Any = None,
    class_weight: Any = None,
    groups: Any = None,
    repeats: int = 1,
    metric: Any = "error",
    pooled: bool | None = None,
    rule: str = "best",
    per_target: bool = False,
    max_bytes: float | None = None,
    max_lanes: int | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """Score a Model, or every candidate of a grid, on held-out rows, and choose the best.

    Args:
        model: A Model or a grid.
        X: Numbers `[n, features]` (an array, a DataFrame or a SciPy sparse matrix), which are used as
            given; or a list of texts, which become counts of words.
        y: A label for each row; any values that sort. Or a 0/1 matrix `[n, targets]`, to fit a two-class
            model to each column.
        folds: A count (stratified and shuffled), a fold id for each row, "loo" (leave one row out, or
            one group), Folds, a scikit-learn splitter, or pairs of training and held-out row numbers.
        seed: Shuffles the folds, and makes each fold's random key.
        weights: Row weights, for training and for scoring. A row of weight 0 does not exist.
        class_weight: A dict of factors by label, or "balanced" within each fold. For training only.
        groups: A group for each row. No group is ever on both sides of a fold.
        repeats: Deal the folds this many times.
        metric: What to choose by: "error", "log_loss", "brier", "top5_error", "balanced_error",
            "auc", "average_precision", "f1", "micro_f1", "macro_f1", or a JAX function of
            `(scores, y, weight)` to minimize.
        pooled: Measure all held-out rows of a repeat together, not fold by fold. By default only
            leave-one-out is pooled, for the metrics that one row cannot give.
        rule: "best" takes the best mean. "one_se" takes the simplest model within one standard error.
        per_target: With a matrix of labels, choose a candidate for each target, not one for all.
        max_bytes: The working memory of a tile, and again of the results that are kept. By default
            512 MiB, or twice X if that is more.
        max_lanes: The most fits in one tile. It changes speed and memory, not results.
        progress: Show a progress bar. By default one appears after 3 seconds in a terminal or notebook.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> cv = jc.cross_validate(jc.grid(jc.logistic, l2=[10.0, 0.01]), *load_iris(return_X_y=True))
    >>> cv.best, cv.scores["error"].shape
    ({'l2': 0.01}, (2, 5))
    """
    grid = as_grid(model, "cross_validate()")
    _check_options(seed, rule, max_bytes, max_lanes)
    prepared = prepare(X, y, weights, groups, grid.models)
    data, classes = prepared.data, prepared.classes
    factors, balanced = class_factors(class_weight, classes)
    folds, table = resolve_folds(folds, data, seed, repeats, X)
    chooser = as_metric(metric, score_shape(data))
    require_defined(chooser, table, is_pooled(chooser, table, pooled), classes)
    if rule == "one_se" and (len(folds.ids) if is_pooled(chooser, table, pooled) else len(folds)) < 2:
        raise ValueError('rule="one_se" needs the spread of several scores, but these folds give only one')

    models: list[Model] = grid.models
    if prepared.targets is not None:
        models = [lift(model, factors, balanced) for model in models]
    if per_target and prepared.targets is None:
        raise ValueError("per_target=True needs a matrix of labels")
    if per_target and len(families(models)) > 1:
        raise ValueError(
            "per_target=True needs candidates of one shape, so they cannot differ in their model or in a "
            "static setting, such as a kernel, a number of components or the depth of an ensemble's trees"
        )

    precomputed = precompute(models, data.X)
    if precomputed.maps:
        models, data = (
            [precomputed.shorten(model, data)[0] for model in models],
            data.replace(X=precomputed.features),
        )
        table = held_out(data, folds)

    stored = sum(leaf.nbytes for leaf in jax.tree.leaves(data.X))  # A sparse X is stored twice.
    budget = int(max_bytes or max(_DEFAULT_BYTES, stored // 2 if is_sparse(data.X) else 2 * stored))
    job = Job(data, folds, table, seed, factors, balanced, budget, max_bytes is not None, max_lanes)
    outcomes = Outcomes(job, models)
    scores = Scores(outcomes, len(grid), chooser, pooled, per_target)
    info = _run(outcomes, scores, chooser, progress)

    losses = chooser.sign * np.where(info.failed, np.nan, scores[chooser.name])
    remarks = notes.about_fits(info, grid)
    if prepared.targets is None:
        remarks += notes.about_absent_classes(table.training_counts, classes)
    else:
        remarks += notes.about_constant_targets(table.training_counts, prepared.targets, by_fold=True)
    if not (eligible := ~np.isnan(losses).any(1)).any():
        raise FloatingPointError("\n".join(["Every candidate failed, so none can be chosen.", *remarks]))
    best, chosen = (choose(losses, grid.models, each, len(folds.ids)) for each in ("best", rule))
    remarks += notes.about_edges(grid, losses.mean(1), best, chooser.name)
    if per_target:
        each = chooser.sign * np.stack([scores._by_target[index] for index in range(len(grid))])
        chosen = choose_for_each(each, eligible, grid.models, rule, len(folds.ids), chosen)
    notes.warn(remarks)
    return CrossValidation(grid, chooser.name, scores, info, chosen, remarks, outcomes, prepared, precomputed)


def _check_options(seed: Any, rule: Any, max_bytes: Any, max_lanes: Any) -> None:
    require_seed(seed)
    if rule not in RULES:
        raise ValueError(f'rule must be "best" or "one_se", but is {rule!r}')
    if max_bytes is not None and not (isinstance(max_bytes, numbers.Real) and 1 <= float(max_bytes) < np.inf):
        raise ValueError(f"max_bytes must be a positive number of bytes, such as 2e9, but is {max_bytes!r}")
    if max_lanes is not None:
        require_count("max_lanes", max_lanes, 1)


def _run(outcomes: Outcomes, scores: Scores, chooser: Metric, progress: bool | None) -> Info:
    """Fit and measure every lane, and gather the Info of all."""
    infos, lowest = {}, np.inf
    for outcome in outcomes.run(progress):
        failed = scores._add(outcome)
        converged = np.asarray(outcome.info.converged, bool) & ~failed
        infos[outcome.candidate] = dataclasses.replace(outcome.info, converged=converged, failed=failed)
        if (loss := chooser.sign * scores[chooser.name][outcome.candidate].mean()) < lowest:
            lowest = loss
            outcomes.favour(outcome)
    return jax.tree.map(lambda *rows: np.stack(rows), *(infos[index] for index in range(len(infos))))
