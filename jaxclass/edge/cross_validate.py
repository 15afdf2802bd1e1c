"""The main job: check the input, run every lane, choose."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxclass.core.model import Info, Model
from jaxclass.edge import notes
from jaxclass.edge.checkpoints import Checkpoint
from jaxclass.edge.fingerprints import Fingerprint, require_same_on_every_host
from jaxclass.edge.inputs import read_table
from jaxclass.edge.jobs import Setup, set_up
from jaxclass.edge.outcomes import Outcomes
from jaxclass.edge.rankings import Leveller, Rankings
from jaxclass.edge.results import CrossValidation
from jaxclass.edge.scores import Scores
from jaxclass.edge.targets import choose_for_each, lift
from jaxclass.edge.tidying import tidied
from jaxclass.selection.approximate import approximate_levels, approximate_outcomes
from jaxclass.selection.choice import choose, simplicity
from jaxclass.selection.families import families
from jaxclass.selection.grid import Grid, as_grid
from jaxclass.selection.job import Outcome, Store
from jaxclass.selection.pooling import fold_levels
from jaxclass.selection.retries import Runner
from jaxclass.selection.scoring import Metric
from jaxclass.selection.tiles import tile_outcomes


def cross_validate(
    model: Model | Grid,
    X: Any,
    y: Any,
    folds: Any = 5,
    seed: int = 0,
    *,
    weights: Any = None,
    class_weight: Any = None,
    positive: Any = None,
    groups: Any = None,
    repeats: int = 1,
    metric: Any = "error",
    pooled: bool | None = None,
    rule: str = "best",
    per_target: bool = False,
    max_bytes: float | None = None,
    max_lanes: int | None = None,
    devices: Any = None,
    shard: str = "lanes",
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """Score a Model, or every candidate of a grid, on held-out rows, and choose the best.

    Args:
        model: A Model or a grid.
        X: Numbers `[n, features]` (an array or a SciPy sparse matrix), which are used as given; a
            DataFrame, which each fold encodes and fills in; or a list of texts, which become counts of words.
        y: A label for each row; any values that sort. Or a 0/1 matrix `[n, targets]`, to fit a two-class
            model to each column.
        folds: A count (stratified and shuffled), a fold id for each row, "loo" (leave one row out, or
            one group), Folds, a Split, a scikit-learn splitter, or pairs of training and held-out rows.
        seed: Shuffles the folds, and makes each fold's random key.
        weights: Row weights, for training and for scoring. A row of weight 0 does not exist.
        class_weight: A dict of factors by label, or "balanced" within each fold. For training only.
        positive: Which of two labels is y = +1, and so the last of `classes`. By default the larger.
        groups: A group for each row. No group is ever on both sides of a fold.
        repeats: Deal the folds this many times.
        metric: What to choose by: "error", "log_loss", "brier", "top5_error", "balanced_error",
            "auc", "average_precision", "f1", "micro_f1", "macro_f1", or a JAX function of
            `(scores, y, weight)`. It is minimized unless perfect scores give it a larger value than wrong
            and random ones; `maximize` and `minimize` say which.
        pooled: Measure all held-out rows of a repeat together, not fold by fold. By default only
            leave-one-out is pooled, for the metrics that one row cannot give.
        rule: "best" takes the best mean. "one_se" takes the simplest model within one standard error.
        per_target: With a matrix of labels, choose a candidate for each target, not one for all.
        max_bytes: The working memory of a tile, and again of the results that are kept. By default it
            follows the device's free memory; on a CPU it is at most 512 MiB, or twice X if that is more.
        max_lanes: The most fits in one tile. It changes speed and memory, not results.
        devices: "all", which spans the hosts after `jax.distributed.initialize`; a count; or a list.
        shard: "lanes" gives each device all of X and fits of its own. "rows" divides a dense X among them,
            for linear models.
        checkpoint: A folder for finished tiles. The same call goes on from them.
        progress: Show a progress bar. By default one appears after 3 seconds in a terminal or notebook.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> cv = jc.cross_validate(jc.grid(jc.logistic, l2=[10.0, 0.01]), *load_iris(return_X_y=True))
    >>> cv.best, cv.scores["error"].shape
    ({'l2': 0.01}, (2, 5))
    """
    setup = set_up(
        as_grid(model, "cross_validate()"),
        *(X, y, folds, seed),
        weights=weights,
        class_weight=class_weight,
        positive=positive,
        groups=groups,
        repeats=repeats,
        metric=metric,
        pooled=pooled,
        rule=rule,
        max_bytes=max_bytes,
        max_lanes=max_lanes,
        devices=devices,
        shard=shard,
    )
    store, job = None, setup.job
    if checkpoint is not None or job.placement.has_other_hosts:
        fingerprint = Fingerprint(read_table(X, job.data.weight).values, setup)
        require_same_on_every_host(job, fingerprint.digests)
        store = None if checkpoint is None else Checkpoint(checkpoint, fingerprint, job.placement)
    cv = run(setup, progress, per_target, store=store)
    if store:
        cv.notes.extend(store.notes)
    notes.warn(cv.notes)
    return cv


def approximate_loo(
    model: Model | Grid,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    class_weight: Any = None,
    positive: Any = None,
    metric: Any = "error",
    rule: str = "best",
    progress: bool | None = None,
) -> CrossValidation:
    """Like `cross_validate(..., folds="loo")`, but with one fit of each candidate, to all rows.

    A row's held-out scores come from one Newton step toward the fit without it. Candidates must be
    `logistic` or `linear` with no `l1`. Feature maps before them are fitted to all rows, and so may not
    read the labels. Each fold's `params` and `info` are those of the one fit.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> jc.approximate_loo(jc.grid(jc.logistic, l2=[10.0, 0.01]), *load_iris(return_X_y=True)).best
    {'l2': 0.01}
    """
    grid = as_grid(model, "approximate_loo()")
    options: Any = {"weights": weights, "class_weight": class_weight, "positive": positive}
    setup = set_up(grid, X, y, "loo", 0, **options, metric=metric, rule=rule)
    if setup.prepared.targets is not None:
        raise ValueError('approximate_loo() takes one label a row; use cross_validate(..., folds="loo")')
    cv = run(setup, progress, runner=approximate_outcomes, leveller=approximate_levels)
    notes.warn(cv.notes)
    return cv


def run(
    setup: Setup,
    progress: bool | None,
    per_target: bool = False,
    *,
    choosing: bool = True,
    runner: Runner = tile_outcomes,
    leveller: Leveller = fold_levels,
    store: Store | None = None,
) -> CrossValidation:
    """Fit and choose, leaving the remarks for the caller to give. Unless `choosing`, all fits may fail."""
    outcomes = Outcomes(setup.job, runnable(setup, per_target), runner)
    rankings = Rankings(outcomes, leveller, {})
    return judge(setup, outcomes, rankings, outcomes.run(progress, store), per_target, choosing)


def runnable(setup: Setup, per_target: bool) -> list[Model]:
    """The candidates as tiles run them: for each target of a matrix, and after a DataFrame's own steps."""
    models, job, prepared = setup.models, setup.job, setup.prepared
    if prepared.targets is not None:
        models = [lift(model, job.class_factors, job.balanced) for model in models]
    if per_target and prepared.targets is None:
        raise ValueError("per_target=True needs a matrix of labels")
    if per_target and len(families(models)) > 1:
        raise ValueError(
            "per_target=True needs candidates of one shape, so they cannot differ in their model or in a "
            "static setting, such as a kernel, a number of components or the depth of an ensemble's trees"
        )
    return [tidied(model, prepared.features) for model in models]


def judge(
    setup: Setup,
    outcomes: Outcomes,
    rankings: Rankings,
    each: Iterable[Outcome] | None,
    per_target: bool,
    choosing: bool = True,
) -> CrossValidation:
    """Measure `each` of the outcomes as it comes, or else those that are kept, and choose."""
    grid, job, metric, prepared = setup.grid, setup.job, setup.metric, setup.prepared
    scores = Scores(outcomes, rankings, len(grid), metric, setup.pooled, per_target)
    info = _measure(outcomes, scores._each_for(metric) if each is None else each, scores, metric)

    losses = metric.sign * np.where(info.failed, np.nan, scores[metric.name])
    remarks, counts = [*prepared.remarks, *notes.about_fits(info, grid)], job.held_out.training_counts
    if prepared.targets is None:
        remarks += notes.about_absent_classes(counts, prepared.classes)
    else:
        remarks += notes.about_constant_targets(counts, prepared.targets, by_fold=True)
    if not (eligible := ~np.isnan(losses).any(1)).any() and choosing:
        raise FloatingPointError("\n".join(["Every candidate failed, so none can be chosen.", *remarks]))
    simple = simplicity(grid.models)
    repeats = job.held_out.repeats
    best, chosen = (choose(losses, simple, each, repeats) for each in ("best", setup.rule))
    remarks += notes.about_edges(grid, losses.mean(1), best, metric.name) if choosing else []
    if per_target:
        by_target = metric.sign * np.stack([scores._by_target[index] for index in range(len(grid))])
        chosen = choose_for_each(by_target, eligible, simple, setup.rule, repeats, chosen)
    return CrossValidation(grid, metric.name, scores, info, chosen, remarks, outcomes, setup)


def _measure(outcomes: Outcomes, each: Iterable[Outcome], scores: Scores, chooser: Metric) -> Info:
    """Measure every lane, and gather the Info of all."""
    infos, lowest = {}, np.inf
    for outcome in each:
        failed = scores._add(outcome)
        converged = np.asarray(outcome.info.converged, bool) & ~failed
        infos[outcome.candidate] = dataclasses.replace(outcome.info, converged=converged, failed=failed)
        if (loss := chooser.sign * scores[chooser.name][outcome.candidate].mean()) < lowest:
            lowest = loss
            outcomes.favour(outcome)
    return jax.tree.map(lambda *rows: np.stack(rows), *(infos[index] for index in range(len(infos))))
