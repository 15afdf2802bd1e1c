"""What `cross_validate` returns."""

import dataclasses
import functools
import operator
import os
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxclass.core.folds import Folds, require_count
from jaxclass.core.model import Info, Model
from jaxclass.core.precision import holds_float64
from jaxclass.edge import confidence, notes, summaries
from jaxclass.edge.classifier import Classifier, posteriors
from jaxclass.edge.coefficients import coefficients
from jaxclass.edge.compacting import compact
from jaxclass.edge.estimates import Estimate, on_test_rows, require_options
from jaxclass.edge.fitting import fit_prepared
from jaxclass.edge.jobs import Setup
from jaxclass.edge.out_of_fold import OutOfFold
from jaxclass.edge.outcomes import Outcomes
from jaxclass.edge.plots import grids, predictions
from jaxclass.edge.saving.writing import save_results
from jaxclass.edge.scores import Scores, is_pooled
from jaxclass.edge.targets import lift, with_own_settings
from jaxclass.edge.tidying import own_params
from jaxclass.edge.winners import winners
from jaxclass.edge.wording import written
from jaxclass.selection.bootstrap import scored
from jaxclass.selection.choice import margins, simplicity, standard_error
from jaxclass.selection.grid import Grid
from jaxclass.selection.pooling import at_one_level
from jaxclass.selection.programs import score_shape, training_score
from jaxclass.selection.scoring import Metric, as_metric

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
    _outcomes: Outcomes
    _setup: Setup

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
        return summaries.of_results(self, 10).html()

    def summary(self, top: int = 10) -> str:
        """The best candidates, the honest estimate and the warnings, as `print` and notebooks show them."""
        require_count("top", top, 1)
        return summaries.of_results(self, top).text()

    @functools.cached_property
    def _verdict(self) -> list[str]:
        return summaries.verdict(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `jaxclass.load`. It has all but X, so what it gives cannot fit again."""
        save_results(self, path)

    def rescore(self, metric: Any = None, *, rule: str | None = None) -> "CrossValidation":
        """Choose again by another metric or rule, from the scores that are kept."""
        from jaxclass.edge.cross_validate import judge

        setup = self._setup.judged_by(self._metric(metric), rule or self._setup.rule)
        cv = judge(setup, self._outcomes, self.scores._rankings, None, np.ndim(self.best_index) > 0)
        notes.warn([note for note in cv.notes if note not in self.notes])
        return cv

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
        return self._setup.prepared.classes

    @property
    def folds(self) -> Folds:
        """The folds that were used. Pass them as `folds=` to compare another grid on the same rows."""
        return self._outcomes.job.folds

    @property
    def _repeats(self) -> int:
        return self._outcomes.job.held_out.repeats

    def params(self, candidate: int, fold: int) -> Any:
        """One lane's fitted parameters."""
        fold = _index("fold", fold, len(self.folds))
        params = self._all_params(_index("candidate", candidate, len(self.grid)))
        return compact(jax.tree.map(lambda leaf: leaf[fold].copy(), params))

    def _all_params(self, candidate: int) -> Any:
        """Those of the user's own model, which lead with the axis of folds."""
        params = self._outcomes.whole(candidate).params
        return (
            params
            if self._setup.loaded
            else own_params(self._model(candidate), self._setup.prepared.features, params)
        )

    def _model(self, candidate: int) -> Model:
        model = self.grid.candidates[candidate].model
        return model if self._setup.prepared.targets is None else lift(model, None, False)

    def _coefficients(self, candidate: int) -> np.ndarray:
        """Their mean over the folds, or over 20 of them."""
        folds = np.unique(np.linspace(0, len(self.folds) - 1, 20).astype(int))
        return np.mean([coefficients(self._model(candidate), self.params(candidate, k)) for k in folds], 0)

    def out_of_fold(self, candidate: int | None = None) -> np.ndarray:
        """Each row's posteriors `[n, classes]` from the fit that held it out, for the chosen candidate.

        Over repeats they are averaged. A row that no fold holds out has NaN. For a matrix of labels, it
        is each target's chance of being 1, `[n, targets]`.
        """
        if candidate is None and np.ndim(self.best_index):
            winners, place = np.unique(self.best_index, return_inverse=True)
            return np.stack([self.out_of_fold(index) for index in winners])[place, :, np.arange(len(place))].T
        index = self.best_index if candidate is None else _index("candidate", candidate, len(self.grid))
        table, n = self._outcomes.job.held_out, len(self._setup.prepared.data.y)
        each = np.asarray(posteriors(self._outcomes.scores(index)))[table.real]
        each = each if self._setup.prepared.targets is None else each[..., 1]
        total = np.zeros((n, each.shape[1]), each.dtype)
        np.add.at(total, table.rows[table.real], each)
        times = np.bincount(table.rows[table.real], minlength=n).astype(each.dtype)
        return total / np.where(times > 0, times, np.nan)[:, None]

    def table(self, training: bool = False) -> "pandas.DataFrame":
        """One row for each candidate, in grid order: its settings, mean scores and flags.

        The column ending in `_se` is the standard error over folds of the metric that chose. With
        `training`, that metric on the training rows stands beside it.
        """
        spread = standard_error(self.scores[self.metric], self._repeats)
        pooled = is_pooled(self._setup.metric, self._outcomes.job.held_out, self._setup.pooled)
        return self._with_settings(
            {
                self.metric: self.scores[self.metric].mean(1),
                f"{self.metric}_se": spread * np.nan if pooled and self._repeats == 1 else spread,
                **({f"training_{self.metric}": self.training_scores().mean(1)} if training else {}),
                **{name: values.mean(1) for name, values in self.scores.items()},
                "converged": self.converged.all(1),
                "failed": self.failed.any(1),
                "chosen": np.isin(np.arange(len(self.grid)), self.best_index),
            },
            np.arange(len(self.grid)),
        )

    def _with_settings(self, results: dict[str, Any], candidates: np.ndarray) -> "pandas.DataFrame":
        """The columns of `results` after those of these candidates' settings. -1 has none."""
        import pandas

        rows = [{key: getattr(v, "__name__", v) for key, v in row.items()} for row in self.grid.settings]
        for key in frozenset.intersection(*(candidate.fixed for candidate in self.grid.candidates)):
            if len({repr(row[key]) for row in rows}) == 1:
                rows = [{name: value for name, value in row.items() if name != key} for row in rows]
        settings = pandas.DataFrame([rows[i] if i >= 0 else {} for i in candidates], range(len(candidates)))
        return settings.rename(columns={name: f"{name}_setting" for name in results}).assign(**results)

    def _metric(self, metric: Any) -> Metric:
        own = metric is None or metric == self.metric
        return self._setup.metric if own else as_metric(metric, score_shape(self._outcomes.job.data))

    def training_scores(self, metric: Any = None) -> np.ndarray:
        """`[candidates, folds]`: the metric that chose, or another, on each fit's own training rows."""
        self._require_X("training scores")
        function = self._metric(metric).function
        values = np.zeros(self.failed.shape)
        for model, outcome in self._outcomes.fits():
            with self._outcomes.job.in_float64_if(holds_float64(outcome.params)) as job:
                for fold in range(len(job.folds)):
                    params = jax.tree.map(operator.itemgetter(fold), outcome.params)
                    own = model, params, np.int32(fold)
                    values[outcome.candidate, fold] = (
                        job.placement.run(training_score, job.placed, *own, function=function)
                        if job.placement.parts > 1
                        else training_score.suited_to(model)((job.data, job.folds), *own, function)
                    )
        return np.where(self.failed, np.nan, values)

    def winners(self, candidate: int | None = None) -> list[Any]:
        """In a nested cross-validation, the keywords that `tuned` chose in each outer fold."""
        index = (
            self._one_winner("winners")
            if candidate is None
            else _index("candidate", candidate, len(self.grid))
        )
        return winners(self.grid.models[index], self._outcomes.whole(index).params)

    def _one_winner(self, name: str) -> int:
        if np.ndim(self.best_index):
            raise ValueError(
                f"{name}() needs one winner, not one for each target; cross_validate(jc.tuned(grid), ...) "
                "chooses for each target inside every fold"
            )
        return self.best_index

    def _out_of_fold(self, resamples: int, seed: int) -> OutOfFold:
        eligible = ~self.failed.any(1)
        return OutOfFold(self._outcomes, self.scores._rankings, eligible, self._setup.pooled, resamples, seed)

    def estimate(
        self, level: float = 0.9, *, metric: Any = "error", resamples: int = 1000, seed: int = 0
    ) -> Estimate:
        """The chosen model's error on new rows, without the bias of having been chosen, and an interval.

        The out-of-fold scores are resampled, by group if there are groups. Each resample chooses again, and
        its winner is scored on the rows that it missed (Tsamardinos, Greasidou and Borboudakis 2018).
        """
        self._one_winner("estimate")
        require_options(level, resamples, seed)
        slack = margins(self.scores[self.metric], self._setup.rule, self._repeats)
        return self._out_of_fold(resamples, seed).estimate(
            self._metric(metric), self._setup.metric, slack, simplicity(self.grid.models), level
        )

    def compare(
        self,
        against: int | None = None,
        level: float = 0.9,
        *,
        metric: Any = None,
        resamples: int = 1000,
        seed: int = 0,
    ) -> "pandas.DataFrame":
        """Each candidate's score less the winner's, or that of candidate `against`, with a paired interval.

        The last row, "majority", always guesses the commonest class. Scores are pooled over the folds, but
        for AUC and average precision. Intervals are for one pair at a time, and flatter a winner that was
        chosen among many.
        """
        require_options(level, resamples, seed)
        index = (
            self._one_winner("compare") if against is None else _index("candidate", against, len(self.grid))
        )
        if self.failed[index].any():
            raise ValueError(f"candidate {index} failed, so nothing can be compared against it")
        columns = self._out_of_fold(resamples, seed).differences(self._metric(metric), index, level)
        table = self._with_settings(columns, np.append(np.arange(len(self.grid)), -1))
        return table.rename(index={len(self.grid): "majority"})

    def test(
        self, level: float = 0.9, *, metric: Any = "error", resamples: int = 1000, seed: int = 0
    ) -> Estimate:
        """With `folds=jc.split(y)`: what `refit()` scores on the test part, with an interval."""
        require_options(level, resamples, seed)
        self._require_X("a test")
        test, data, measure = self._setup.test, self._setup.prepared.data, self._metric(metric)
        if test is None or not len(test.rows):
            raise ValueError("there are no test rows; pass folds=jc.split(y), or use refit().evaluate(X, y)")
        rows = scored(np.asarray(data.y)[test.rows], test.weight, test.rows, data.group)
        fitted, remarks = self._refit()
        notes.warn(remarks)
        source = self._setup.prepared.float64_X
        X = source() if source and holds_float64(fitted.params) else data.X
        return on_test_rows(measure, fitted._scores_of(X, test.rows), rows, level, resamples, seed)

    def _held_out(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The winner's out-of-fold scores, with their labels and weights."""
        if self._setup.prepared.targets is not None:
            raise ValueError(f"{name}() needs one label a row")
        table = self._outcomes.job.held_out
        live = table.weight > 0
        return self._outcomes.scores(self.best_index)[live], table.y[live], table.weight[live]

    def error_coverage(self) -> "pandas.DataFrame":
        """For each threshold of confidence: the share of held-out rows that reach it, and their error."""
        return confidence.error_coverage(*self._held_out("error_coverage"))

    def conformal(self, level: float = 0.9) -> confidence.Conformal:
        """Prediction sets for `refit()`, from the out-of-fold scores. Their coverage is close, not proven."""
        held_out, table = self._held_out("conformal"), self._outcomes.job.held_out
        fitted, remarks = self._refit()
        notes.warn(remarks)
        return confidence.conformal(fitted, *held_out, len(np.unique(table.rows[table.weight > 0])), level)

    def plot(
        self, x: str | None = None, *, metric: str | None = None, training: bool = False, ax: Any = None
    ) -> "Axes":
        """Held-out scores along the setting `x`, with their standard errors and the two rules' choices.

        By default `x` is the setting of most numbers, such as the epochs or rounds. Each combination of the
        others has a curve. If no number varies in all candidates, it ranks the best ones.
        """
        return grids.scores(self, x, metric or self.metric, training, ax)

    def plot_heatmap(
        self, x: str | None = None, y: str | None = None, *, metric: str | None = None, ax: Any = None
    ) -> "Axes":
        """The mean score for each pair of two settings' values, at the best of any other settings."""
        return grids.heat_map(self, x, y, metric or self.metric, ax)

    def plot_coefficients(
        self, x: str | None = None, *, label: Any = None, top: int = 8, ax: Any = None
    ) -> "Axes":
        """A linear model's coefficients along `x`, averaged over folds, with the `top` largest named.

        `label` picks the class or target, by default the last.
        """
        require_count("top", top, 1)
        return grids.coefficient_paths(self, x, label, top, ax)

    def plot_confusion(self, *, ax: Any = None) -> "Axes":
        """`Classifier.plot_confusion` of the winner's out-of-fold scores."""
        return predictions.confusion(*self._held_out("plot_confusion"), self.classes, ax)

    def plot_roc(self, *, ax: Any = None) -> "Axes":
        """`Classifier.plot_roc` of the winner's out-of-fold scores."""
        _, y, weight = self._held_out("plot_roc")
        levels = self.scores._rankings.levels_of(self.best_index)
        scores = at_one_level(self._outcomes.scores(self.best_index), levels)
        return predictions.roc(scores[self._outcomes.job.held_out.weight > 0], y, weight, self.classes, ax)

    def plot_reliability(self, *, bins: int = 10, ax: Any = None) -> "Axes":
        """`Classifier.plot_reliability` of the winner's out-of-fold scores."""
        return predictions.reliability(*self._held_out("plot_reliability"), self.classes, bins, ax)

    def _require_X(self, purpose: str) -> None:
        if self._setup.loaded:
            raise ValueError(
                f"saved results hold no X for {purpose}; use jc.fit(cv.best_model, X, y), with any weights, "
                "seed, class_weight and positive that the cross-validation had"
            )

    def _refit(self) -> tuple[Classifier, list[str]]:
        self._require_X("a refit")
        job, setup = self._outcomes.job, self._setup
        return fit_prepared(
            self.best_model, setup.prepared, job.seed, job.class_factors, job.balanced, setup.precomputed, job
        )

    def refit(self) -> Classifier:
        """Fit the chosen model to all rows but a Split's test part, with the same weights and seed."""
        fitted, remarks = self._refit()
        notes.warn(remarks)
        return fitted


def _index(name: str, value: int, count: int) -> int:
    if not -count <= operator.index(value) < count:
        raise IndexError(f"there is no {name} {value}; they are numbered from 0 to {count - 1}")
    return operator.index(value) % count
