"""What `cross_validate` returns."""

import dataclasses
import operator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Model
from jaxclass.edge import notes
from jaxclass.edge.classifier import Classifier, fit_prepared, posteriors
from jaxclass.edge.compacting import compact
from jaxclass.edge.inputs import Prepared
from jaxclass.edge.outcomes import Outcomes
from jaxclass.edge.precomputing import Precomputed
from jaxclass.edge.scores import Scores
from jaxclass.edge.targets import with_own_settings
from jaxclass.selection.choice import standard_error
from jaxclass.selection.grid import Grid

if TYPE_CHECKING:
    import pandas


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The scores of every candidate on every fold, and the choice among them.

    Attributes:
        grid: The candidates, in the order of the rows of every array here.
        metric: The name of the metric that chose.
        scores: Metric name -> `[candidates, folds]`.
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
    _prepared: Prepared
    _precomputed: Precomputed

    def __repr__(self) -> str:
        values = self.scores[self.metric]
        head = f"<CrossValidation of {len(values)} candidates x {values.shape[1]} folds"
        if np.ndim(self.best_index):
            return f"{head}: a choice for each of {len(self.best_index)} targets>"
        chosen = ", ".join(notes.written(self.best)) or type(self.best_model).__name__
        return f"{head}: {chosen}, {self.metric} {values[self.best_index].mean():.4g}>"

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
        """The labels in sorted order, which is the order of the columns of posteriors."""
        return self._prepared.classes

    @property
    def folds(self) -> Folds:
        """The folds that were used. Pass them as `folds=` to compare another grid on the same rows."""
        return self._outcomes.job.folds

    def params(self, candidate: int, fold: int) -> Any:
        """One lane's fitted parameters."""
        fold = _index("fold", fold, len(self.folds))
        params = self._outcomes.whole(_index("candidate", candidate, len(self.grid))).params
        return compact(jax.tree.map(lambda leaf: leaf[fold].copy(), params))

    def out_of_fold(self, candidate: int | None = None) -> np.ndarray:
        """Each row's posteriors `[n, classes]` from the fit that held it out, for the chosen candidate.

        Over repeats they are averaged. A row that no fold holds out has NaN. For a matrix of labels, it
        is each target's chance of being 1, `[n, targets]`.
        """
        if candidate is None and np.ndim(self.best_index):
            winners, place = np.unique(self.best_index, return_inverse=True)
            return np.stack([self.out_of_fold(index) for index in winners])[place, :, np.arange(len(place))].T
        index = self.best_index if candidate is None else _index("candidate", candidate, len(self.grid))
        table, n = self._outcomes.job.held_out, len(self._prepared.data.y)
        each = np.asarray(posteriors(self._outcomes.scores(index)))[table.real]
        each = each if self._prepared.targets is None else each[..., 1]
        total = np.zeros((n, each.shape[1]), each.dtype)
        np.add.at(total, table.rows[table.real], each)
        times = np.bincount(table.rows[table.real], minlength=n).astype(each.dtype)
        return total / np.where(times > 0, times, np.nan)[:, None]

    def table(self) -> "pandas.DataFrame":
        """One row for each candidate, in grid order: its settings, mean scores and flags.

        The column ending in `_se` is the standard error over folds of the metric that chose.
        """
        import pandas

        rows = [{key: getattr(v, "__name__", v) for key, v in row.items()} for row in self.grid.settings]
        for key in frozenset.intersection(*(candidate.fixed for candidate in self.grid.candidates)):
            if len({repr(row[key]) for row in rows}) == 1:
                rows = [{name: value for name, value in row.items() if name != key} for row in rows]
        results = {
            self.metric: self.scores[self.metric].mean(1),
            f"{self.metric}_se": standard_error(self.scores[self.metric], len(self.folds.ids)),
            **{name: values.mean(1) for name, values in self.scores.items()},
            "converged": self.converged.all(1),
            "failed": self.failed.any(1),
            "chosen": np.isin(np.arange(len(rows)), self.best_index),
        }
        settings = pandas.DataFrame(rows, index=range(len(rows)))
        return settings.rename(columns={name: f"{name}_setting" for name in results}).assign(**results)

    def refit(self) -> Classifier:
        """Fit the chosen model to all rows, with the same weights and seed."""
        job = self._outcomes.job
        fitted, remarks = fit_prepared(
            self.best_model, self._prepared, job.seed, job.class_factors, job.balanced, self._precomputed
        )
        notes.warn(remarks)
        return fitted


def _index(name: str, value: int, count: int) -> int:
    if not -count <= operator.index(value) < count:
        raise IndexError(f"there is no {name} {value}; they are numbered from 0 to {count - 1}")
    return operator.index(value) % count
