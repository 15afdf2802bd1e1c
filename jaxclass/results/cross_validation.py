"""What `cross_validate` returns."""

import dataclasses
import functools
import operator
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxclass.core.checks import require_count, warn
from jaxclass.core.data import holds_float64
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Model, Params, Traits
from jaxclass.engine.grid import Family, Grid, as_grid, require_size, written
from jaxclass.engine.levels import at_one_level
from jaxclass.engine.resources import Resources
from jaxclass.engine.task import Task
from jaxclass.inputs.features import Features
from jaxclass.inputs.source import Source, has_same_X
from jaxclass.models.wrappers.each_target import with_own_settings
from jaxclass.results import confidence, fates, reports
from jaxclass.results.blend import Blend, fit_blend
from jaxclass.results.blend_weights import blend_weights, estimate_blend
from jaxclass.results.classifier import Classifier, fit_classifier
from jaxclass.results.coefficients import named_by_fold
from jaxclass.results.estimates import Estimate, OutOfFold, on_test_rows, ranks_across_folds, require_options
from jaxclass.results.fitted_lanes import FittedLanes
from jaxclass.results.goals import read_goal
from jaxclass.results.importances import importances
from jaxclass.results.outsiders import read_outsiders
from jaxclass.results.plots import grids, predictions
from jaxclass.results.saving import save_results
from jaxclass.results.scores import Outcomes, Scores, decide, run_and_score
from jaxclass.selection.bootstrap import scored
from jaxclass.selection.choice import Simplicity, margins, simplicity, standard_error
from jaxclass.selection.scoring import Criterion, Metric, as_metric, read_criterion
from jaxclass.selection.thresholds import Goal, Threshold, as_threshold, tune
from jaxclass.selection.tuned import winners
from jaxclass.storage.checkpoints import Checkpoint, open_checkpoint

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The scores of every candidate on every fold, and the choice among them.

    Attributes:
        grid: The candidates, in the order of the rows of every array here.
        metric: The name of the metric that chose.
        scores: Metric name -> `[candidates, folds]`. The winner's are optimistic; `estimate` corrects that.
        info: Each lane's Info, with fields `[candidates, folds]`.
        best_index: The chosen candidate's place in the grid; with `per_target`, an array of each target's.
        notes: The remarks that the warning carried.
    """

    grid: Grid
    metric: str
    scores: Scores
    info: Info
    best_index: Any
    notes: list[str]
    _source: Source | None = None

    def __repr__(self) -> str:
        values = self.scores[self.metric]
        head = f"<CrossValidation of {len(values)} candidates x {values.shape[1]} folds"
        if np.ndim(self.best_index):
            return f"{head}: a choice for each of {len(self.best_index)} targets>"
        chosen = ", ".join(written(self.best)) or type(self.best_model).__name__
        caveat = " (optimistic, as it won; see .estimate())" if len(values) > 1 else ""
        return f"{head}: {chosen}, {self.metric} {values[self.best_index].mean():.4g}{caveat}>"

    def __str__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._summary(10).html()

    def summary(self, top: int = 10) -> str:
        """The best candidates, the honest estimate and the warnings, as `print` and notebooks show them."""
        require_count("top", top, 1)
        return self._summary(top).text()

    def _summary(self, top: int) -> reports.Summary:
        table = self._table(training=False, may_refit=False)
        return reports.of_results(table, self._metric(), len(self.folds), top, self._verdict, self.notes)

    @functools.cached_property
    def _verdict(self) -> list[str]:
        model = self.grid.models[np.ravel(self.best_index)[0]]
        schema = self._task.features.schema
        lines = fates.about_columns(model, schema) if schema else []
        lines += reports.about_direction(self._metric())
        if np.ndim(self.best_index):
            return [
                *lines,
                "Each target has its own choice, in .best. "
                "The scores are optimistic; jc.tuned gives honest ones.",
            ]
        if len(self.grid) > 1:
            score = self.scores[self.metric][self.best_index].mean()
            chosen = ", ".join(written(self.best))
            lines.append(f"Chosen: {chosen}. Its {self.metric}, {score:.4g}, is optimistic, as it won.")
        return lines + reports.about_estimate(lambda: self.estimate(metric=self.metric), self._task)

    @property
    def _outcomes(self) -> Outcomes:
        return self.scores.outcomes

    @property
    def _task(self) -> Task[Features]:
        return self._outcomes.task

    @property
    def _lanes(self) -> FittedLanes:
        return FittedLanes(self.grid, self._outcomes)

    def _metric(self, metric: Any = None) -> Metric:
        if metric is None or metric == self.metric:
            return self.scores.criterion.metric
        return as_metric(metric, self._task.data.score_shape)

    def _require_X(self, purpose: str) -> None:
        if self._outcomes.kind is None:
            is_refit = purpose == "a refit"
            call = "fit(cv.best_model, X, y)" if is_refit else "cross_validate(cv.grid, X, y, cv.folds)"
            raise ValueError(
                f"saved results hold no X for {purpose}; use jc.{call}, with any weights, seed, class_weight "
                "and positive that the cross-validation had"
            )

    def _one_winner(self, name: str) -> int:
        if np.ndim(self.best_index):
            raise ValueError(
                f"{name}() needs one winner, not one for each target; cross_validate(jc.tuned(grid), ...) "
                "chooses for each target inside every fold"
            )
        return self.best_index

    def _candidate(self, candidate: int | None, caller: str) -> int:
        return (
            self._one_winner(caller) if candidate is None else _index("candidate", candidate, len(self.grid))
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `jaxclass.load`. It has all but X, so what it gives cannot fit again."""
        save_results(path, self.grid, self.scores, self.info, self.best_index, self.notes)

    def rescore(self, metric: Any = None, *, rule: str | None = None) -> "CrossValidation":
        """Choose again by another metric or rule, from the scores that are kept."""
        before = self.scores.criterion
        criterion = read_criterion(
            self._task, self._metric(metric), rule or before.rule, before.pooled, before.per_target
        )
        scores = Scores(self._outcomes, criterion)
        info = scores.measure()
        best_index, notes = decide(self.grid, scores, info)
        warn([note for note in notes if note not in self.notes])
        return CrossValidation(
            self.grid, criterion.metric.name, scores, info, best_index, notes, self._source
        )

    def extend(self, grid: Grid | Model, *, progress: bool | None = None) -> "CrossValidation":
        """A new result, with these candidates after the present ones. Only those that are new are fitted.

        The folds and other arguments stay the same, and `estimate` counts every candidate that was tried.
        """
        if self._source is None:
            raise ValueError("saved results hold no X to extend; a checkpoint= serves a larger grid later on")
        whole = self.grid.extended(as_grid(grid, "extend()"))
        require_size(len(whole))
        task, resources = self._source.read_again(whole.models, self._task)
        store = open_checkpoint(self._source.checkpoint, self._source.X, whole, task, resources)
        batches = self._outcomes.batches + (store.inherited if store else [])
        outcomes = Outcomes(task, resources, whole.models, self._outcomes.kind, batches)
        outcomes.adopt(self._outcomes, with_params=has_same_X(task, self._task))
        return search(whole, self._source, outcomes, self.scores.criterion, store, progress)

    @property
    def best(self) -> dict[str, Any]:
        """The chosen candidate's keywords. With `per_target`, each has a list of the targets' values."""
        settings = self.grid.settings
        if not np.ndim(self.best_index):
            return settings[self.best_index]
        chosen = [settings[index] for index in self.best_index]
        return {name: [each.get(name) for each in chosen] for each in chosen for name in each}

    @property
    def best_model(self) -> Model:
        """The chosen Model, not yet fitted."""
        if np.ndim(self.best_index):
            return with_own_settings([self.grid.candidates[index].model for index in self.best_index])
        return self.grid.candidates[self.best_index].model

    @property
    def converged(self) -> np.ndarray:
        """`[candidates, folds]`: whether each fit met its tolerance."""
        return np.asarray(self.info.converged)

    @property
    def failed(self) -> np.ndarray:
        """`[candidates, folds]`: whether a fit or its score is not finite, which bars its candidate."""
        return np.asarray(self.info.failed)

    @property
    def classes(self) -> np.ndarray:
        """The labels in the order of the columns of posteriors: sorted, or with `positive` last."""
        return self._task.classes

    @property
    def folds(self) -> Folds:
        """The folds that were used. Pass them as `folds=`, or as scikit-learn's `cv=`, for the same rows."""
        return self._task.folds

    def params(self, candidate: int | None, fold: int) -> Params:
        """One lane's fitted parameters. The candidate None is the chosen one."""
        return self._lanes.params(self._candidate(candidate, "params"), _index("fold", fold, len(self.folds)))

    def coefficients(self, candidate: int | None = None) -> "pandas.DataFrame":
        """Every fold's coefficients of the chosen candidate, or another: a column for each fold.

        The rows and units are those of `Classifier.coefficients`. With many classes or targets, the columns
        are pairs (label, fold), so that `[label]` gives one label's.
        """
        if candidate is None and np.ndim(self.best_index):
            index = int(self.best_index[0])
            tables = self._lanes.coefficients_by_target(self.best_index)
        else:
            index = self._candidate(candidate, "coefficients")
            tables = self._lanes.coefficients(index)
        return named_by_fold(tables, self._lanes.coefficient_names(index), self._lanes.outputs)

    def out_of_fold(self, candidate: int | None = None) -> np.ndarray:
        """Each row's posteriors `[n, classes]` from the fit that held it out, for the chosen candidate.

        Over repeats they are averaged. A row that no fold holds out has NaN. For a matrix of labels, it
        is each target's chance of being 1, `[n, targets]`.
        """
        if candidate is None and np.ndim(self.best_index):
            winners, place = np.unique(self.best_index, return_inverse=True)
            each = np.stack([self._outcomes.posteriors(index) for index in winners])
            return each[place, :, np.arange(len(place))].T
        return self._outcomes.posteriors(self._candidate(candidate, "out_of_fold"))

    def table(self, training: bool = False) -> "pandas.DataFrame":
        """One row for each candidate, in grid order: its settings, mean scores and flags.

        The column ending in `_se` is the standard error over folds of the metric that chose. With
        `training`, that metric on the training rows stands beside it. For candidates with an `l1`, `nonzero`
        is the mean count of coefficients that are not 0, over all classes and without intercepts. If the
        parameters were too large to keep, counting fits those candidates again.
        """
        return self._table(training, may_refit=self._outcomes.kind is not None)

    def _table(self, training: bool, may_refit: bool) -> "pandas.DataFrame":
        held_out = self._task.held_out
        spread = standard_error(self.scores[self.metric], held_out.repeats)
        has_one_value = self.scores.criterion.pools(held_out) and held_out.repeats == 1
        candidates = np.arange(len(self.grid))
        with_l1 = self._families_with_l1
        can_count = may_refit or all(map(self._outcomes.keeps_params_of, with_l1))
        columns = {
            self.metric: self.scores[self.metric].mean(1),
            f"{self.metric}_se": np.full_like(spread, np.nan) if has_one_value else spread,
            **({f"training_{self.metric}": self.training_scores().mean(1)} if training else {}),
            **{name: values.mean(1) for name, values in self.scores.items()},
            **({"nonzero": self._nonzero} if with_l1 and can_count else {}),
            "converged": self.converged.all(1),
            "failed": self.failed.any(1),
            "chosen": np.isin(candidates, self.best_index),
        }
        return reports.with_settings(self.grid, candidates, columns)

    @property
    def _families_with_l1(self) -> list[Family]:
        models = self.grid.models
        return [family for family in self._outcomes.families if Traits.of(models[family.first]).elastic_net]

    @functools.cached_property
    def _nonzero(self) -> np.ndarray:
        return np.where(self.failed.any(1), np.nan, self._lanes.nonzero(self._families_with_l1))

    def training_scores(self, metric: Any = None) -> np.ndarray:
        """`[candidates, folds]`: the metric that chose, or another, on each fit's own training rows."""
        self._require_X("training scores")
        return np.where(self.failed, np.nan, self._outcomes.on_training_rows(self._metric(metric)))

    def winners(self, candidate: int | None = None) -> list[Any]:
        """In a nested cross-validation, the keywords that `tuned` chose in each outer fold."""
        index = self._candidate(candidate, "winners")
        return winners(self.grid.models[index], self._outcomes.whole(index).params)

    def _out_of_fold(self, resamples: int, seed: int) -> OutOfFold:
        eligible = ~self.failed.any(1)
        return OutOfFold(
            self._task, self._outcomes.each_scores, eligible, self.scores.criterion.pooled, resamples, seed
        )

    def estimate(
        self,
        level: float = 0.9,
        *,
        metric: Any = "error",
        threshold: float | None = None,
        blend: bool = False,
        resamples: int | None = None,
        seed: int = 0,
    ) -> Estimate:
        """The chosen model's error on new rows, without the bias of having been chosen, and an interval.

        The out-of-fold scores are resampled, by group if there are groups. Each resample chooses again, and
        its winner is scored on the rows that it missed (Tsamardinos, Greasidou and Borboudakis 2018). It
        also tunes again a `threshold` that came from the method of that name.

        Args:
            blend: Estimate what `blend()` gives instead. Each resample then blends again.
            resamples: By default 1,000, or 200 for a blend.
        """
        resamples = (200 if blend else 1000) if resamples is None else resamples
        require_options(level, resamples, seed)
        if blend:
            _require_no_threshold(threshold)
            return estimate_blend(self._out_of_fold(resamples, seed), self._task, self._metric(metric), level)
        self._one_winner("estimate")
        cut = self._given(threshold)
        if cut is not None and cut.goal is not None and self._tuned(cut.goal).cut != cut.cut:
            raise ValueError(
                "this threshold was tuned for another result, so its tuning cannot be repeated here; use "
                "this one's .threshold(...), or pass float(threshold) if other rows chose it"
            )
        out_of_fold = self._out_of_fold(resamples, seed)
        slack, simple = self._preferences(out_of_fold)
        return out_of_fold.estimate(self._metric(metric), self._metric(), slack, simple, level, cut)

    def _preferences(self, out_of_fold: OutOfFold) -> tuple[Any, Simplicity]:
        """How far behind the best a candidate may be in each resample, and which of those wins."""
        slack = margins(self.scores[self.metric], self.scores.criterion.rule, self._task.held_out.repeats)
        return slack, simplicity(self.grid.models)

    def threshold(
        self,
        metric: str | None = None,
        *,
        cost: Any = None,
        recall: float | None = None,
        precision: float | None = None,
        specificity: float | None = None,
    ) -> Threshold:
        """The posterior above which the winner should predict the positive class, from out-of-fold scores.

        Give one goal. Pass the result as `threshold=` to `refit`, `estimate` or `test`.

        Args:
            metric: The best "f1" (the default), "mcc", "error" or "balanced_error".
            cost: The least cost, given as in `Classifier.predict`.
            recall: At least this, with the fewest false positives.
            precision, specificity: At least this, with the most recall.
        """
        self._require_two_classes()
        rates = {"recall": recall, "precision": precision, "specificity": specificity}
        return self._tuned(read_goal(metric, cost, rates, self.classes))

    def _tuned(self, goal: Goal) -> Threshold:
        levelled = ranks_across_folds(self._task.held_out, self.scores.criterion.pooled)
        return tune(goal, *self._held_out("threshold", levelled))

    def _given(self, threshold: float | None) -> Threshold | None:
        if threshold is None:
            return None
        self._require_two_classes()
        return as_threshold(threshold)

    def _require_two_classes(self) -> None:
        if self._task.targets is not None:
            raise ValueError("a threshold needs one label a row")
        if len(self.classes) > 2:
            raise ValueError(
                f"a threshold needs two classes, but y has {len(self.classes)}; use predict(X, cost=...)"
            )

    def importances(
        self,
        candidate: int | None = None,
        level: float = 0.9,
        *,
        metric: Any = None,
        columns: Any = None,
        shuffles: int = 5,
        resamples: int = 1000,
        seed: int = 0,
    ) -> "pandas.DataFrame":
        """How much worse the held-out score gets when each of your columns is shuffled, largest first.

        Every fold's own fit of the winner, or of another candidate, scores its held-out rows again.
        `low` and `high` come from resampling those rows, or groups.

        Args:
            metric: By default the one that chose.
            columns: The names of those to shuffle. By default all, if there are at most 1,000.
            shuffles: How many to average for each column.
        """
        require_options(level, resamples, seed)
        require_count("shuffles", shuffles, 1)
        self._require_X("importances")
        index = self._candidate(candidate, "importances")
        if self.failed[index].any():
            raise ValueError(f"candidate {index} failed, so it has no importances")
        return importances(
            self._outcomes,
            index,
            columns,
            self._metric(metric),
            pooled=self.scores.criterion.pooled,
            shuffles=shuffles,
            level=level,
            resamples=resamples,
            seed=seed,
        )

    def compare(
        self,
        against: int | str | None = None,
        level: float = 0.9,
        *,
        others: Mapping[str, Any] | None = None,
        metric: Any = None,
        resamples: int = 1000,
        seed: int = 0,
    ) -> "pandas.DataFrame":
        """Each candidate's score less the winner's, or that of candidate `against`, with a paired interval.

        The last row, "majority", always guesses the commonest class. Scores are pooled over the folds, but
        for AUC and average precision. Intervals are for one pair at a time, and flatter a winner that was
        chosen among many.

        Args:
            others: By name, other tools' out-of-fold posteriors on `folds`, in the form of `out_of_fold()`.
                Each gets a row, and `against` may name one.
        """
        require_options(level, resamples, seed)
        outsiders = read_outsiders(others, self._task, self._source and self._source.X)
        names = [*range(len(self.grid)), *outsiders, "majority"]
        index = self._place_to_compare(against, names)
        out_of_fold = self._out_of_fold(resamples, seed)
        columns = out_of_fold.differences(self._metric(metric), index, level, list(outsiders.values()))
        candidates = np.array([name if isinstance(name, int) else -1 for name in names])
        return reports.with_settings(self.grid, candidates, columns).set_axis(names)

    def _place_to_compare(self, against: int | str | None, names: list[int | str]) -> int:
        if isinstance(against, Mapping):
            raise TypeError("pass other tools' posteriors as compare(others={...})")
        if isinstance(against, str):
            if against not in names:
                raise ValueError(f"against is {against!r}, but the named rows are {names[len(self.grid) :]}")
            return names.index(against)
        index = self._candidate(against, "compare")
        if self.failed[index].any():
            raise ValueError(f"candidate {index} failed, so nothing can be compared against it")
        return index

    def refit(self, *, threshold: float | None = None) -> Classifier:
        """Fit the chosen model to all rows but a Split's test part, with the same weights and seed.

        With a `threshold`, it predicts the positive class where its posterior is above that.
        """
        self._require_X("a refit")
        given = self._given(threshold)
        fitted, notes = fit_classifier(self.best_model, self._task, self._room_to_refit)
        warn(notes)
        return fitted if given is None else dataclasses.replace(fitted, _cut=given.cut)

    def blend(self) -> Blend:
        """A weighted mean of the candidates' posteriors, with each member fitted as by `refit`.

        Members are added one at a time, with replacement, each time the one that most lowers the out-of-fold
        log-loss, whatever metric chose. `estimate(blend=True)` says how good the result is.
        """
        self._require_X("a blend")
        weights = blend_weights(self._out_of_fold(resamples=0, seed=0), self._task)
        fitted, notes = fit_blend(self.grid, weights, self._task, self._room_to_refit)
        warn(notes)
        return fitted

    @property
    def _room_to_refit(self) -> Resources:
        """`max_bytes` bounded fits to a fold's rows, so a fit to all is held only to what is free."""
        return dataclasses.replace(self._outcomes.resources, strict=False)

    def test(
        self,
        level: float = 0.9,
        *,
        metric: Any = "error",
        threshold: float | None = None,
        blend: bool = False,
        resamples: int = 1000,
        seed: int = 0,
    ) -> Estimate:
        """With `folds=jc.split(y)`: the score of `refit()` or `blend()` on the test part, and an interval."""
        require_options(level, resamples, seed)
        self._require_X("a test")
        test = self._task.test
        measure = self._metric(metric)
        if test is None or not len(test.rows):
            raise ValueError("there are no test rows; pass folds=jc.split(y), or use refit().evaluate(X, y)")
        if blend:
            _require_no_threshold(threshold)
        fitted = self.blend() if blend else self.refit(threshold=threshold)
        with self._task.as_read.in_float64_if(holds_float64(fitted.params)) as task:
            data = task.data
        rows = scored(np.asarray(data.y)[test.rows], test.weight, test.rows, data.group)
        scores = fitted._as_measured(measure, fitted._scores_of(data.X, test.rows))
        return on_test_rows(measure, scores, rows, level, resamples, seed)

    def _held_out(self, caller: str, levelled: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The winner's out-of-fold scores, with their labels and weights."""
        if self._task.targets is not None:
            raise ValueError(f"{caller}() needs one label a row")
        scores = self._outcomes.scores(self.best_index)
        if levelled:
            scores = at_one_level(scores, self._outcomes.levels_of(self.best_index))
        table = self._task.held_out
        live = table.weight > 0
        return scores[live], table.y[live], table.weight[live]

    def error_coverage(self) -> "pandas.DataFrame":
        """For each threshold of confidence: the share of held-out rows that reach it, and their error."""
        return confidence.error_coverage(*self._held_out("error_coverage"))

    def conformal(self, level: float = 0.9) -> confidence.Conformal:
        """Prediction sets for `refit()`, from the out-of-fold scores. Their coverage is close, not proven."""
        held_out = self._held_out("conformal")
        table = self._task.held_out
        rows = len(np.unique(table.rows[table.weight > 0]))
        return confidence.conformal(self.refit().scores, self.classes, *held_out, rows, level)

    def _to_plot(self, name: str | None, training: bool = False) -> grids.GridScores:
        metric = self._metric(name or None)
        each = self.scores[metric.name]
        if np.isnan(each).any(1).all():
            raise ValueError(f"no candidate has {metric.name} in every fold; cross-validate with pooled=True")
        on_training = self.training_scores(metric.name) if training else None
        return grids.GridScores.of(self.grid, metric, each, on_training, self._task.held_out.repeats)

    def plot(
        self, x: str | None = None, *, metric: str | None = None, training: bool = False, ax: Any = None
    ) -> "Axes":
        """Held-out scores along the setting `x`, with their standard errors and the two rules' choices.

        By default `x` is the setting of most numbers, such as the epochs or rounds. Each combination of the
        others has a curve. If no number varies in all candidates, it ranks the best ones. A random search
        gets a scatter plot for each setting; the first Axes is returned. With a matrix of labels, scores
        and choices are those of all targets together, even with `per_target`.
        """
        names = [candidate.name for candidate in self.grid.candidates]
        return grids.scores(self.grid.settings, names, self._to_plot(metric, training), x, ax)

    def plot_heatmap(
        self, x: str | None = None, y: str | None = None, *, metric: str | None = None, ax: Any = None
    ) -> "Axes":
        """The mean score for each pair of two settings' values, at the best of any other settings."""
        return grids.heat_map(self.grid.settings, self._to_plot(metric), x, y, ax)

    def plot_coefficients(
        self, x: str | None = None, *, label: Any = None, top: int = 8, ax: Any = None
    ) -> "Axes":
        """A linear model's coefficients along `x`, averaged over folds, with the `top` largest named.

        `label` picks the class or target, by default the last.
        """
        require_count("top", top, 1)
        outputs = self._lanes.outputs
        winner = self.best_index
        if np.ndim(winner):  # Each target has its own.
            winner = int(winner[outputs.index(label) if label in outputs else -1])
        curve = grids.curve_through(self.grid.settings, x, winner)
        paths = np.stack([self._lanes.mean_coefficients(index)[:-1] for index in curve.members])
        names = self._lanes.coefficient_names(curve.winner)
        return grids.coefficient_paths(curve, paths, names, outputs, label, top, ax)

    def plot_confusion(self, *, ax: Any = None) -> "Axes":
        """`Classifier.plot_confusion` of the winner's out-of-fold scores."""
        return predictions.confusion(*self._held_out("plot_confusion"), self.classes, ax)

    def plot_roc(self, *, ax: Any = None) -> "Axes":
        """`Classifier.plot_roc` of the winner's out-of-fold scores."""
        return predictions.roc(*self._held_out("plot_roc", levelled=True), self.classes, ax)

    def plot_precision_recall(self, *, ax: Any = None) -> "Axes":
        """`Classifier.plot_precision_recall` of the winner's out-of-fold scores."""
        held_out = self._held_out("plot_precision_recall", levelled=True)
        return predictions.precision_recall(*held_out, self.classes, ax)

    def plot_reliability(self, *, bins: int = 10, ax: Any = None) -> "Axes":
        """`Classifier.plot_reliability` of the winner's out-of-fold scores."""
        return predictions.reliability(*self._held_out("plot_reliability"), self.classes, bins, ax)


def search(
    grid: Grid,
    source: Source,
    outcomes: Outcomes,
    criterion: Criterion,
    store: Checkpoint | None,
    progress: bool | None,
) -> CrossValidation:
    """Run, score and choose."""
    scores, info = run_and_score(outcomes, criterion, store, progress)
    best_index, notes = decide(grid, scores, info)
    notes += store.notes if store else []
    warn(notes)
    return CrossValidation(grid, criterion.metric.name, scores, info, best_index, notes, source)


def _require_no_threshold(threshold: float | None) -> None:
    if threshold is not None:
        raise ValueError("a threshold is for the winner, not a blend, which decides by predict(X, cost=...)")


def _index(name: str, value: int, count: int) -> int:
    if np.ndim(value):
        raise TypeError(f"{name} must be one number, but is {value!r}")
    if not -count <= operator.index(value) < count:
        raise IndexError(f"there is no {name} {value}; they are numbered from 0 to {count - 1}")
    return operator.index(value) % count
