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
from jaxclass.edge.inputs import Prepared
from jaxclass.edge.outcomes import Outcomes
from jaxclass.edge.scores import Scores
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
        best_index: The chosen candidate's place in the grid.
        notes: The remarks that the warning carried.
    """

    grid: Grid
    metric: str
    scores: Scores
    info: Info
    best_index: int
    notes: list[str]
    _outcomes: Outcomes
    _prepared: Prepared

    def __repr__(self) -> str:
        values = self.scores[self.metric]
        chosen = ", ".join(notes.written(self.best)) or type(self.best_model).__name__
        head = f"<CrossValidation of {len(values)} candidates x {values.shape[1]} folds: {chosen}"
        return f"{head}, {self.metric} {values[self.best_index].mean():.4g}>"

    @property
    def best(self) -> dict[str, Any]:
        """The chosen candidate's keywords."""
        return self.grid.settings[self.best_index]

    @property
    def best_model(self) -> Model:
        """The chosen Model, not yet fitted."""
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
        params = self._outcomes[_index("candidate", candidate, len(self.grid))].params
        return jax.tree.map(lambda leaf: leaf[fold].copy(), params)

    def out_of_fold(self, candidate: int | None = None) -> np.ndarray:
        """Each row's posteriors `[n, classes]` from the fit that held it out, for the chosen candidate.

        Over repeats they are averaged. A row that no fold holds out has NaN.
        """
        index = self.best_index if candidate is None else _index("candidate", candidate, len(self.grid))
        table, n = self._outcomes.job.held_out, len(self._prepared.data.y)
        each = np.asarray(posteriors(self._outcomes[index].scores))[table.real]
        total = np.zeros((n, len(self.classes)), each.dtype)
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
            "chosen": np.arange(len(rows)) == self.best_index,
        }
        settings = pandas.DataFrame(rows, index=range(len(rows)))
        return settings.rename(columns={name: f"{name}_setting" for name in results}).assign(**results)

    def refit(self) -> Classifier:
        """Fit the chosen model to all rows, with the same weights and seed."""
        job = self._outcomes.job
        fitted, remarks = fit_prepared(
            self.best_model, self._prepared, job.seed, job.class_factors, job.balanced
        )
        notes.warn(remarks)
        return fitted


def _index(name: str, value: int, count: int) -> int:
    if not -count <= operator.index(value) < count:
        raise IndexError(f"there is no {name} {value}; they are numbered from 0 to {count - 1}")
    return operator.index(value) % count
