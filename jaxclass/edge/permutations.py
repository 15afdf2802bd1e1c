"""Could labels that have nothing to do with X have scored as well?"""

import dataclasses
from typing import Any

import numpy as np

from jaxclass.core.folds import kfold, require_count
from jaxclass.core.model import Info, Model
from jaxclass.edge import notes
from jaxclass.edge.jobs import Setup, set_up
from jaxclass.edge.outcomes import progress_bar
from jaxclass.edge.scores import is_pooled
from jaxclass.edge.shuffles import Shuffler
from jaxclass.edge.targets import lift
from jaxclass.edge.tidying import tidied
from jaxclass.selection.choice import beats, over_measured_folds
from jaxclass.selection.families import families
from jaxclass.selection.grid import Grid, as_grid
from jaxclass.selection.labelings import EachLabeling, for_relabeling, sweep
from jaxclass.selection.scoring import for_each_column, for_each_target

_MOST_FITS = 10**8
_MOST_LABELS = 2**31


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
    """

    metric: str
    score: Any
    null: np.ndarray
    p: Any
    p_uncorrected: Any

    def __repr__(self) -> str:
        head = f"<PermutationTest of {len(self.null)} permutations"
        if np.ndim(self.p):
            return f"{head} and {len(self.p)} targets: the least corrected p is {self.p.min():.3g}>"
        return (
            f"{head}: {self.metric} {self.score:.4g} against {np.nanmean(self.null):.4g}, p = {self.p:.3g}>"
        )


def permutation_test(
    model: Model | Grid,
    X: Any,
    y: Any,
    permutations: int = 999,
    folds: Any = 5,
    seed: int = 0,
    *,
    weights: Any = None,
    class_weight: Any = None,
    positive: Any = None,
    groups: Any = None,
    metric: Any = "error",
    pooled: bool | None = None,
    max_bytes: float | None = None,
    progress: bool | None = None,
) -> PermutationTest:
    """Cross-validate, and choose the best candidate, again for each of many shuffles of the labels.

    Labels move within each fold, which keeps stratified folds so. They move between groups if nearly all
    rows of each group agree, and otherwise within groups. Pass `tuned(grid)` for a nested score.
    The other arguments are as in `cross_validate`.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> jc.permutation_test(jc.logistic(0.01), *load_iris(return_X_y=True), permutations=19).p
    0.05
    """
    require_count("permutations", permutations, 1)
    options: Any = {"weights": weights, "class_weight": class_weight, "groups": groups, "metric": metric}
    grid = as_grid(model, "permutation_test()")
    setup = set_up(grid, X, y, folds, seed, **options, positive=positive, pooled=pooled, max_bytes=max_bytes)
    labels, dealt = np.asarray(setup.job.data.y), np.isscalar(folds) and not isinstance(folds, str)
    _require_feasible(setup, labels, permutations)
    shuffler = Shuffler(setup.job.data, setup.job.folds)
    if dealt and (shuffler.by_group or shuffler.arrangements() < 10 * permutations):
        unlabelled = setup.job.data.replace(y=np.zeros(len(labels), np.int32))
        setup = setup.on(kfold(unlabelled, len(setup.job.folds), seed))
        shuffler = Shuffler(setup.job.data, setup.job.folds, blind=True)
    if (arrangements := shuffler.arrangements()) == 1:
        raise ValueError("no label can move, as each fold has only one class; give folds= a count")

    random, small = np.random.default_rng(seed), labels.astype(np.min_scalar_type(setup.job.data.n_classes))
    labelings = np.stack([small.T, *(small[shuffler.draw(random)].T for _ in range(permutations))])
    losses, remarks = _lowest_losses(setup, labelings.reshape(-1, len(labels)), progress)
    losses = losses.reshape(labelings.shape[:-1])
    if np.isnan(losses[0]).any():
        raise FloatingPointError("\n".join(["No candidate could be scored on the true labels.", *remarks]))
    if lost := np.isnan(losses).sum():
        remarks.append(f"{lost} shuffled labelings could not be scored, and count against the true one.")
    if arrangements < min(100, permutations):
        remarks.append(
            f"The labels can be arranged in only {arrangements} ways, so p cannot be much below "
            f"{1 / arrangements:.2g}. More groups, or larger folds, would allow more."
        )
    notes.warn([*setup.prepared.remarks, *remarks])
    values = setup.metric.sign * losses
    return PermutationTest(setup.metric.name, _plain(values[0]), values[1:], *map(_plain, _p_values(losses)))


def _plain(values: np.ndarray) -> Any:
    return values if values.ndim else float(values)


def _require_feasible(setup: Setup, y: np.ndarray, permutations: int) -> None:
    fits = (permutations + 1) * y[0].size * len(setup.job.folds) * len(setup.grid)
    if fits > _MOST_FITS or permutations * y.size > _MOST_LABELS:
        raise ValueError(
            f"a permutation test may have {_MOST_FITS:,} fits and {_MOST_LABELS:,} shuffled labels, but "
            f"this has {fits:,} and {permutations * y.size:,}; use fewer permutations"
        )
    weight = np.asarray(setup.job.data.weight)
    pairs = np.unique(np.c_[weight, y][weight > 0], axis=0)
    if (
        np.ptp(pairs[:, 0])
        and len(pairs) == len(np.unique(pairs[:, 1:], axis=0)) < np.count_nonzero(weight) / 2
    ):
        raise ValueError("the weights follow the labels, but would not move with them; use class_weight=")


def _lowest_losses(
    setup: Setup, labelings: np.ndarray, progress: bool | None
) -> tuple[np.ndarray, list[str]]:
    job, models, each = setup.job, setup.models, for_each_column
    if setup.prepared.targets is not None:
        models, each = [lift(model, None, False).base for model in models], for_each_target
    models = [tidied(model, setup.prepared.features) for model in models]
    models = [EachLabeling(for_relabeling(model), job.class_factors, job.balanced, 1) for model in models]
    pooled, shape = is_pooled(setup.metric, job.held_out, setup.pooled), (len(models), len(job.folds))
    losses = np.empty((len(labelings), *shape), np.float32)
    flags = {
        name: np.zeros(shape, bool) for name in ("failed", "separable", "inseparable", "diverged", "rejected")
    }
    converged = np.ones(shape, bool)
    with progress_bar(losses.size, progress) as bar:
        for family in families(models):
            for some, candidate, values, info in sweep(job, family, labelings, each(setup.metric), pooled):
                losses[some, candidate] = np.where(info.failed, np.nan, setup.metric.sign * values).T
                converged[candidate] &= np.all(info.converged, 1)
                for name, flag in flags.items():
                    flag[candidate] |= np.any(getattr(info, name), 1)
                bar.update(values.size)
    remarks = notes.about_fits(Info(converged, **flags), setup.grid)
    lowest = np.fmin.reduce(over_measured_folds(losses.astype(float))[0], 1)
    return lowest, [f"On some labelings, {remark}" for remark in remarks]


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
