"""Could labels that have nothing to do with X have scored as well?"""

import dataclasses
import os
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxclass.core.checks import require_count, warn
from jaxclass.core.folds import is_count, kfold
from jaxclass.core.model import Info, Model
from jaxclass.engine.grid import Grid, as_grid, families
from jaxclass.engine.resources import Resources
from jaxclass.engine.task import Task
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.features import Features
from jaxclass.inputs.labels import UserColumn
from jaxclass.inputs.rewrites import ForEachTarget
from jaxclass.inputs.task import read_task
from jaxclass.models.wrappers.each_target import lift
from jaxclass.results.reports import about_fits
from jaxclass.results.scores import progress_bar
from jaxclass.selection.choice import beats, over_measured_folds
from jaxclass.selection.labelings import ForLabelings, Swept, sweep
from jaxclass.selection.scoring import Criterion, for_each_column, for_each_target, read_criterion
from jaxclass.storage.checkpoints import LabelingsCheckpoint
from jaxclass.storage.fingerprints import fingerprint_if_needed
from jaxclass.studies.shuffles import Shuffler, require_targets_move_alike

_MOST_FITS = 10**8
_MOST_LABELS = 2**31
_FLAGS = ("failed", "separable", "inseparable", "diverged", "rejected")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PermutationTest:
    """With a matrix of labels, every field but `metric` has a last axis of targets.

    Attributes:
        metric: Its name.
        score: The best candidate's cross-validated score. For a grid it is optimistic, and so is `null`.
        null: The same for each permutation.
        p: The share of labelings, the true one among them, that score at least as well. Over several
            targets it is corrected, so that the chance of any false rejection is at most the level.
        p_uncorrected: Each target's p, as if it were the only one.
        scores: Each candidate's cross-validated score, in grid order.
        candidate_p: Each candidate's p, corrected for all candidates and targets together. It is NaN for one
            that could not be scored.
    """

    metric: str
    score: Any
    null: np.ndarray
    p: Any
    p_uncorrected: Any
    scores: np.ndarray
    candidate_p: np.ndarray

    def __repr__(self) -> str:
        head = f"<PermutationTest of {len(self.null)} permutations"
        if np.ndim(self.p):
            return f"{head} and {len(self.p)} targets: the least corrected p is {self.p.min():.3g}>"
        return (
            f"{head}: {self.metric} {self.score:.4g} against {np.nanmean(self.null):.4g}, p = {self.p:.3g}>"
        )


def permutation_test(
    model: Model | Grid,
    X: UserRows,
    y: UserColumn,
    permutations: int = 999,
    folds: Any = 5,
    seed: int = 0,
    *,
    weights: UserColumn = None,
    class_weight: Any = None,
    positive: Any = None,
    groups: UserColumn = None,
    repeats: int = 1,
    metric: Any = "error",
    pooled: bool | None = None,
    max_bytes: float | None = None,
    max_lanes: int | None = None,
    devices: Any = None,
    shard: str = "lanes",
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> PermutationTest:
    """Cross-validate, and choose the best candidate, again for each of many shuffles of the labels.

    Labels move within each fold, which keeps stratified folds so. They move between groups if nearly all
    rows of each group agree, and otherwise within groups. Each class keeps its mean weight.
    Pass `tuned(grid)` for a nested score.
    The other arguments are as in `cross_validate`. A `checkpoint` also serves more permutations.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> jc.permutation_test(jc.logistic(0.01), *load_iris(return_X_y=True), permutations=19).p
    0.05
    """
    require_count("permutations", permutations, 1)
    grid = as_grid(model, "permutation_test()")
    task, resources = read_task(
        grid.models,
        X,
        y,
        folds,
        seed,
        weights=weights,
        class_weight=class_weight,
        positive=positive,
        groups=groups,
        repeats=repeats,
        max_bytes=max_bytes,
        max_lanes=max_lanes,
        devices=devices,
        shard=shard,
    )
    criterion = read_criterion(task, metric, pooled=pooled)
    _require_feasible(task, len(grid), permutations)
    require_targets_move_alike(task.data, task.folds, task.targets)
    fingerprint = fingerprint_if_needed(checkpoint, X, grid, task, resources, criterion)
    task, shuffler = _with_shuffler(task, is_count(folds), permutations)
    labelings = _labelings(task, shuffler, permutations)
    columns = labelings.reshape(-1, len(task.data.y))

    store = None
    if checkpoint is not None and fingerprint is not None:
        store = LabelingsCheckpoint(checkpoint, fingerprint, resources.placement, task, columns)
    tally = _Tally(len(grid), len(task.folds), len(columns), criterion.metric.sign)
    _sweep_all(grid, task, resources, criterion, columns, tally, store, progress)

    by_candidate = np.moveaxis(tally.mean_losses().reshape(*labelings.shape[:-1], -1), -1, 1)
    losses = np.fmin.reduce(by_candidate, axis=1)
    notes = [f"On some labelings, {note}" for note in about_fits(tally.info(), grid)]
    if np.isnan(losses[0]).any():
        raise FloatingPointError("\n".join(["No candidate could be scored on the true labels.", *notes]))
    warn([*task.notes, *notes, *_about_resolution(losses, shuffler.arrangements())])
    values = criterion.metric.sign * losses
    p, p_uncorrected = _p_values(losses)
    return PermutationTest(
        metric=criterion.metric.name,
        score=_plain(values[0]),
        null=values[1:],
        p=_plain(p),
        p_uncorrected=_plain(p_uncorrected),
        scores=criterion.metric.sign * by_candidate[0],
        candidate_p=_candidate_p_values(by_candidate),
    )


def _plain(values: np.ndarray) -> Any:
    return values if values.ndim else float(values)


def _require_feasible(task: Task, candidates: int, permutations: int) -> None:
    y = np.asarray(task.data.y)
    fits = (permutations + 1) * y[0].size * len(task.folds) * candidates
    if fits > _MOST_FITS or permutations * y.size > _MOST_LABELS:
        raise ValueError(
            f"a permutation test may have {_MOST_FITS:,} fits and {_MOST_LABELS:,} shuffled labels, but "
            f"this has {fits:,} and {permutations * y.size:,}; use fewer permutations"
        )


def _with_shuffler(task: Task[Features], dealt: bool, permutations: int) -> tuple[Task[Features], Shuffler]:
    """Folds that were `dealt` by label are dealt again, blind to it, if they leave labels too little room."""
    shuffler = Shuffler(task.data, task.folds)
    repeats = task.held_out.repeats
    if dealt and (shuffler.by_group or repeats > 1 or shuffler.arrangements() < 10 * permutations):
        unlabelled = task.data.replace(y=np.zeros(len(task.data.y), np.int32))
        task = task.replace(folds=kfold(unlabelled, len(task.folds) // repeats, task.seed, repeats=repeats))
        shuffler = Shuffler(task.data, task.folds, blind=True)
    if shuffler.arrangements() == 1:
        raise ValueError("no label can move, as each fold has only one class; give folds= a count")
    return task, shuffler


def _labelings(task: Task, shuffler: Shuffler, permutations: int) -> Int[np.ndarray, "labelings *targets n"]:
    """The true one comes first."""
    random = np.random.default_rng(task.seed)
    y = np.asarray(task.data.y).astype(np.min_scalar_type(task.data.n_classes))
    return np.stack([y.T, *(y[shuffler.draw(random)].T for _ in range(permutations))])


class _Tally:
    """Every candidate's loss on every labeling, and the flags that any of its fits raised."""

    def __init__(self, candidates: int, folds: int, labelings: int, sign: int) -> None:
        self.done = np.zeros((candidates, labelings), bool)
        self._sign = sign
        self._losses = np.empty((labelings, candidates, folds), np.float32)
        self._converged = np.ones((candidates, folds), bool)
        self._flags = {name: np.zeros((candidates, folds), bool) for name in _FLAGS}

    def add(self, swept: Swept) -> None:
        losses = np.where(swept.info.failed, np.nan, self._sign * swept.values)
        self._losses[np.ix_(swept.labelings, swept.candidates)] = np.moveaxis(losses, 2, 0)
        self.done[np.ix_(swept.candidates, swept.labelings)] = True
        self._converged[swept.candidates] &= np.all(swept.info.converged, 2)
        for name, flag in self._flags.items():
            flag[swept.candidates] |= np.any(getattr(swept.info, name), 2)

    def mean_losses(self) -> np.ndarray:
        """`[labelings, candidates]`."""
        means, _ = over_measured_folds(self._losses.astype(float))
        return means

    def info(self) -> Info:
        return Info(self._converged, **self._flags)


def _sweep_all(
    grid: Grid,
    task: Task,
    resources: Resources,
    criterion: Criterion,
    labelings: np.ndarray,
    tally: _Tally,
    store: LabelingsCheckpoint | None,
    progress: bool | None,
) -> None:
    # Each column of a matrix of labels is one more labeling, so the models stay as for one label a row.
    has_targets = task.targets is not None
    models = [lift(model).base for model in grid.models] if has_targets else grid.models
    rewrites = [rewrite for rewrite in task.rewrites if not isinstance(rewrite, ForEachTarget)]
    task = dataclasses.replace(task, rewrites=(*rewrites, ForLabelings(task)))
    by_column = (for_each_target if has_targets else for_each_column)(criterion.metric)

    for swept in store.read() if store else ():
        tally.add(swept)
    with progress_bar(int(np.sum(~tally.done)) * len(task.folds), progress) as bar:
        for family in families(list(map(task.rewritten, models))):
            wanted = np.flatnonzero(~tally.done[list(family.leaves)].all(0))
            if not len(wanted):
                continue
            for swept in sweep(
                task, resources, family, labelings, wanted, criterion._replace(metric=by_column)
            ):
                if store:
                    store.write(swept)
                tally.add(swept)
                bar.update(swept.values.size)


def _about_resolution(losses: np.ndarray, arrangements: float) -> list[str]:
    notes = []
    lost = np.isnan(losses).sum()
    if lost:
        notes.append(f"{lost} shuffled labelings could not be scored, and count against the true one.")
    if arrangements < min(100, len(losses) - 1):
        notes.append(
            f"The labels can be arranged in only {arrangements} ways, so p cannot be much below "
            f"{1 / arrangements:.2g}. More groups, or larger folds, would allow more."
        )
    return notes


def _candidate_p_values(losses: Float[np.ndarray, "labelings candidates *targets"]) -> np.ndarray:
    is_scored = ~np.isnan(losses[0])
    p = np.full(is_scored.shape, np.nan)
    p[is_scored], _ = _p_values(losses[:, is_scored])
    return p


def _p_values(losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corrected by the most extreme target of each permutation (Westfall and Young 1993), and uncorrected.

    Targets differ in their base rates, so each is first standardized over all labelings alike.
    """
    alone = np.mean(~beats(losses[0], losses), 0)
    if losses.ndim == 1:
        return alone, alone
    spread = np.nanstd(losses, 0)
    z = (losses - np.nanmean(losses, 0)) / np.where(spread > 1e-6, spread, np.inf)
    return np.maximum(np.mean(~(z.min(1, keepdims=True) > z[0] + 1e-5), 0), alone), alone
