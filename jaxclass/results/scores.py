"""Every candidate's outcome, and `cv.scores`: each metric of each lane, worked out when first asked for."""

import collections
import dataclasses
import itertools
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.data import holds_float64
from jaxclass.core.model import Info, Model, Params
from jaxclass.engine.grid import Family, Grid, families
from jaxclass.engine.levels import at_one_level
from jaxclass.engine.padding import Padding
from jaxclass.engine.resources import Resources
from jaxclass.engine.running import FamilyPlan, Outcome, Store, Tiles, plan_families, plan_family, run_family
from jaxclass.engine.task import Task
from jaxclass.inputs.features import Features
from jaxclass.results.confidence import posteriors
from jaxclass.results.reports import (
    about_absent_classes,
    about_constant_targets,
    about_edges,
    about_fits,
    error_of_guessing,
)
from jaxclass.selection.choice import choose, choose_for_each, simplicity
from jaxclass.selection.scoring import (
    METRICS,
    Criterion,
    Metric,
    for_each_target,
    measure,
    prepare_to_measure,
    require_choosable,
    training_score,
    unusable,
)


class Outcomes:
    """They are kept while they fit in memory, and run again on demand past that.

    Attributes:
        kind: How the folds are fitted. It is None for results from a file, which have no X.
        batches: The candidates, in parts that share no tile, as they were fitted at different times.
        levels: By candidate, what it takes to rank the held-out rows of different folds together.
    """

    def __init__(
        self,
        task: Task[Features],
        resources: Resources,
        models: list[Model],
        kind: type[FamilyPlan] | None = Tiles,
        batches: Iterable[Iterable[int]] = (),
    ) -> None:
        self.task = task
        self.resources = resources
        self.kind = kind
        self.rewritten = list(map(task.rewritten, models))
        self.batches: list[list[int]] = []
        left = set(range(len(models)))
        for batch in (*batches, range(len(models))):
            if own := sorted(left.intersection(batch)):
                self.batches.append(own)
                left.difference_update(own)
        self.families = [family for batch in self.batches for family in families(self.rewritten, batch)]
        self.levels: dict[int, np.ndarray] = {}
        self._count = len(models)
        self._kept: dict[int, Outcome] = {}  # Without their parameters.
        self._params: dict[int, Params] = {}
        self._spare: Outcome | None = None

    def __len__(self) -> int:
        return self._count

    @property
    def has_all_params(self) -> bool:
        return len(self._params) == len(self)

    def keep(self, outcome: Outcome) -> None:
        self._kept[outcome.candidate] = outcome._replace(params=None)
        if outcome.params is not None:
            self._params[outcome.candidate] = outcome.params

    def adopt(self, earlier: "Outcomes", with_params: bool) -> None:
        """Take over what a search of the first candidates has kept. Its parameters need the same X."""
        self._kept |= earlier._kept
        self.levels |= earlier.levels
        if with_params:
            self._params |= earlier._params
            self._spare = earlier._spare

    def has_scores_of(self, family: Family) -> bool:
        return all(candidate in self._kept for candidate in family.leaves)

    def favour(self, outcome: Outcome) -> None:
        """Keep this one whether or not there is room, in place of the last one so kept."""
        if outcome.params is not None:
            self._spare = outcome

    def plan(self, family: Family) -> FamilyPlan:
        if self.kind is None:
            raise ValueError(
                "these results were saved without their parameters, which did not fit in max_bytes"
            )
        return plan_family(self.task, self.resources, family, self.kind)

    def run(
        self, plans: list[FamilyPlan], store: Store | None, progress: bool | None, needs_params: bool
    ) -> Iterator[Outcome]:
        """Fit every lane, giving each candidate's outcome as it is ready."""
        folds = len(self.task.folds)
        room = self.resources.max_bytes
        counted: set[int] = set()  # Addresses, as lanes may share an array.

        def fresh_bytes(params: Params) -> int:
            leaves = {leaf.ctypes.data: leaf for leaf in jax.tree.leaves(params)}
            fresh = {address: leaf for address, leaf in leaves.items() if address not in counted}
            counted.update(fresh)
            return sum(leaf.nbytes // (1 if leaf.strides[0] else folds) for leaf in fresh.values())

        score_bytes = sum(outcome.scores.nbytes for outcome in self._kept.values())
        param_bytes = sum(map(fresh_bytes, self._params.values()))
        for plan in plans:
            plan.needs_params = needs_params
        with progress_bar(sum(len(plan.family.leaves) for plan in plans) * folds, progress) as bar:
            for outcome in (outcome for plan in plans for outcome in run_family(plan, store=store)):
                score_bytes += outcome.scores.nbytes
                if score_bytes <= room:
                    self.keep(outcome)
                if score_bytes + param_bytes <= room:
                    param_bytes += fresh_bytes(outcome.params)
                if score_bytes + param_bytes > room:  # Scores are asked for more often.
                    self._params.clear()
                bar.update(folds)
                yield outcome

    def __iter__(self) -> Iterator[Outcome]:
        """Every outcome, perhaps without its parameters."""
        for family in self.families:
            if self.has_scores_of(family):
                yield from (self._kept[candidate] for candidate in family.leaves)
            else:
                yield from run_family(self.plan(family))

    def kept(self) -> list[Outcome]:
        """Those of the families that need no fitting, with any parameters."""
        known = (each for family in self.families if self.has_scores_of(family) for each in family.leaves)
        return [self._kept[each]._replace(params=self._params.get(each)) for each in known]

    def keeps_params_of(self, family: Family) -> bool:
        return all(candidate in self._params for candidate in family.leaves)

    def with_params(self, only: list[Family] | None = None) -> Iterator[Outcome]:
        for family in self.families if only is None else only:
            if self.keeps_params_of(family):
                yield from map(self.whole, family.leaves)
            else:
                yield from run_family(self.plan(family))

    def for_ranking(self) -> Iterator[Outcome]:
        """Every outcome, with its parameters if its levels may need them, so that none is fitted twice."""
        return iter(self) if self.kind is None or len(self.levels) == len(self) else self.with_params()

    def _family_of(self, candidate: int) -> Family:
        return next(family for family in self.families if candidate in family.leaves)

    def model(self, candidate: int) -> Model:
        """As it was run."""
        return self._family_of(candidate).model(candidate)

    def scores(self, candidate: int) -> np.ndarray:
        return (self._kept.get(candidate) or self.whole(candidate)).scores

    def whole(self, candidate: int) -> Outcome:
        if candidate in self._params:
            return self._kept[candidate]._replace(params=self._params[candidate])
        if self._spare is None or self._spare.candidate != candidate:
            again = run_family(self.plan(self._family_of(candidate)), containing=candidate)
            self._spare = next(outcome for outcome in again if outcome.candidate == candidate)
        return self._spare

    def levels_of(self, candidate: int, at_hand: Outcome | None = None) -> np.ndarray | None:
        if self.kind is not None and candidate not in self.levels:
            whole = self.whole(candidate) if at_hand is None or at_hand.params is None else at_hand
            self.levels[candidate] = self.kind.levels(self.task, self.model(candidate), whole)
        return self.levels.get(candidate)

    def levelled(self, outcome: Outcome) -> np.ndarray:
        """Its scores, on one scale for all folds."""
        return at_one_level(outcome.scores, self.levels_of(outcome.candidate, outcome))

    def each_scores(self, levelled: bool) -> Iterator[tuple[int, np.ndarray]]:
        for outcome in self.for_ranking() if levelled else self:
            yield outcome.candidate, self.levelled(outcome) if levelled else outcome.scores

    def posteriors(self, candidate: int) -> np.ndarray:
        """Each row's, averaged over the folds that hold it out."""
        table = self.task.held_out
        each = posteriors(self.scores(candidate)[table.real])
        each = each if self.task.targets is None else each[..., 1]
        total = np.zeros((len(self.task.data.y), each.shape[1]), each.dtype)
        np.add.at(total, table.rows[table.real], each)
        times = np.bincount(table.rows[table.real], minlength=len(total)).astype(each.dtype)
        return total / np.where(times > 0, times, np.nan)[:, None]

    def on_training_rows(self, metric: Metric) -> np.ndarray:
        """`[candidates, folds]`."""
        placement = self.resources.placement.for_one_fit
        values = np.zeros((len(self), len(self.task.folds)))
        for outcome in self.with_params():
            model = self.model(outcome.candidate)
            with self.task.in_float64_if(holds_float64(outcome.params)) as task:
                padding = (
                    task.padding(placement, model, len(task.folds)) if metric.name in METRICS else Padding()
                )
                for fold in range(len(task.folds)):
                    params = padding.in_params(jax.tree.map(operator.itemgetter(fold), outcome.params))
                    shared = task.placed(placement, padding)
                    own = model, params, np.int32(fold)
                    call = placement.prepare(training_score, model, shared, *own, function=metric.function)
                    values[outcome.candidate, fold] = call.run()
        return values


def progress_bar(total: int, progress: bool | None) -> Any:
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    shown = watched if progress is None else progress
    return tqdm(total=total, unit="fit", disable=not shown, delay=0 if progress else 3, leave=bool(progress))


class Scores(Mapping[str, np.ndarray]):
    """Metric name -> `[candidates, folds]`, with NaN for a failed lane.

    Iterating gives the metrics worked out so far. Any other built-in one can be looked up, with no refit.
    """

    def __init__(self, outcomes: Outcomes, criterion: Criterion) -> None:
        self.outcomes = outcomes
        self.criterion = criterion
        self.by_target: dict[int, np.ndarray] = {}  # With `per_target`, each candidate's `[folds, targets]`.
        self._table = outcomes.task.held_out
        always = ["error", "log_loss"] + (["micro_f1", "macro_f1"] if self._table.y.ndim == 3 else [])
        self._first = list(dict.fromkeys([criterion.metric, *(METRICS[name] for name in always)]))
        self.known = {metric.name: self._blank() for metric in self._first}
        by_fold = [metric for metric in self._first if not criterion.pools(self._table, metric)]
        if by_fold:
            prepare_to_measure(by_fold, self._table)

    def _blank(self) -> np.ndarray:
        return np.full((len(self.outcomes), len(self._table.rows)), np.nan)

    def measure(self, finished: Iterable[Outcome] | None = None) -> Info:
        """Measure each outcome as it comes, or else those that are kept, and gather the Info of all."""
        chooser = self.criterion.metric
        infos = {}
        lowest = np.inf
        for outcome in self._outcomes_for(chooser) if finished is None else finished:
            self._record(outcome, self.known, self._first)
            if self.criterion.per_target:
                (self.by_target[outcome.candidate],) = self._measure([for_each_target(chooser)], outcome)
            losses = chooser.sign * self.known[chooser.name][outcome.candidate]
            failed = np.isnan(losses)
            converged = np.asarray(outcome.info.converged, bool) & ~failed
            infos[outcome.candidate] = dataclasses.replace(outcome.info, converged=converged, failed=failed)
            if losses.mean() < lowest:
                lowest = losses.mean()
                self.outcomes.favour(outcome)
        return jax.tree.map(lambda *rows: np.stack(rows), *(infos[index] for index in range(len(infos))))

    @property
    def needs_params(self) -> bool:
        """Whether `measure` reads those of each outcome."""
        return self._ranks_across_folds(self.criterion.metric)

    def _ranks_across_folds(self, metric: Metric) -> bool:
        return metric.ranks and self.criterion.pools(self._table, metric)

    def _outcomes_for(self, metric: Metric) -> Iterable[Outcome]:
        return self.outcomes.for_ranking() if self._ranks_across_folds(metric) else self.outcomes

    def _measure(self, metrics: list[Metric], outcome: Outcome) -> np.ndarray:
        """`[metrics, folds]`, of metrics that are all measured in the way of the first."""
        scores = self.outcomes.levelled(outcome) if self._ranks_across_folds(metrics[0]) else outcome.scores
        return measure(metrics, scores, self._table, self.criterion.pools(self._table, metrics[0]))

    def _record(self, outcome: Outcome, into: dict[str, np.ndarray], metrics: list[Metric]) -> None:
        failed = np.asarray(outcome.info.failed, bool) | unusable(outcome.scores, self._table)
        ways = collections.defaultdict(list)
        for metric in metrics:
            ways[self.criterion.pools(self._table, metric), self._ranks_across_folds(metric)].append(metric)
        for alike in ways.values():
            for metric, row in zip(alike, self._measure(alike, outcome), strict=True):
                into[metric.name][outcome.candidate] = np.where(failed, np.nan, row)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(f"no metric {name!r}; there are {', '.join(METRICS | self.known)}")
        if name not in self.known:
            fresh = {name: self._blank()}
            for outcome in self._outcomes_for(METRICS[name]):
                self._record(outcome, fresh, [METRICS[name]])
            self.known |= fresh
        return self.known[name]

    def __contains__(self, name: object) -> bool:
        return name in self.known or name in METRICS

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.known))

    def __len__(self) -> int:
        return len(self.known)

    def __repr__(self) -> str:
        return repr(self.known)


def run_and_score(
    outcomes: Outcomes, criterion: Criterion, store: Store | None, progress: bool | None
) -> tuple[Scores, Info]:
    """Fit the families whose scores are not yet known, and measure all."""
    require_choosable(criterion, outcomes.rewritten)
    scores = Scores(outcomes, criterion)
    unfitted = [family for family in outcomes.families if not outcomes.has_scores_of(family)]
    # All are planned first, so that a family too large is refused before any has run.
    plans = plan_families(outcomes.task, outcomes.resources, unfitted, outcomes.kind or Tiles)
    finished = itertools.chain(outcomes.kept(), outcomes.run(plans, store, progress, scores.needs_params))
    return scores, scores.measure(finished)


class Decision(NamedTuple):
    best_index: Any  # With `per_target`, an array of each target's.
    notes: list[str]


def about_lanes(grid: Grid, task: Task, info: Info) -> list[str]:
    """What the user should know about the input, the fits and the folds."""
    counts = task.held_out.training_counts
    if task.targets is None:
        about_folds = about_absent_classes(counts, task.classes)
    else:
        about_folds = about_constant_targets(counts, task.targets, by_fold=True)
    return [*task.notes, *about_fits(info, grid), *about_folds]


def about_the_grid(grid: Grid, scores: Scores, best: int) -> list[str]:
    """Where to extend it. If every candidate only guesses, the log-loss still shows the way."""
    task = scores.outcomes.task
    metric = scores.criterion.metric
    errors = scores["error"].mean(1)
    if errors[best] == 0:
        return []
    losses = metric.sign * scores[metric.name]
    are_tied = not np.ptp(losses.mean(1))
    if are_tied and task.targets is None and np.allclose(errors, error_of_guessing(task), rtol=0.01):
        metric = METRICS["log_loss"]
        losses = scores[metric.name]
        best = int(losses.mean(1).argmin())
    return about_edges(grid, losses, best, metric.name, task.held_out.repeats)


def decide(grid: Grid, scores: Scores, info: Info) -> Decision:
    metric, rule, _, per_target = scores.criterion
    task = scores.outcomes.task
    notes = about_lanes(grid, task, info)
    losses = metric.sign * scores[metric.name]
    eligible = ~np.isnan(losses).any(1)
    if not eligible.any():
        raise FloatingPointError("\n".join(["Every candidate failed, so none can be chosen.", *notes]))
    simple = simplicity(grid.models)
    repeats = task.held_out.repeats
    notes += about_the_grid(grid, scores, choose(losses, simple, "best", repeats))
    chosen = choose(losses, simple, rule, repeats)
    if per_target:
        by_target = metric.sign * np.stack([scores.by_target[index] for index in range(len(grid))])
        return Decision(choose_for_each(by_target, eligible, simple, rule, repeats, chosen), notes)
    return Decision(chosen, notes)
