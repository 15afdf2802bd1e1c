"""The parameters of a cross-validation's lanes in the user's terms: whole, as coefficients, and counted."""

import dataclasses
import operator
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxclass.core.chain import steps_of
from jaxclass.core.model import Model, Params, Traits
from jaxclass.engine.grid import Family, Grid
from jaxclass.models.linear.hyperplanes import Hyperplanes
from jaxclass.models.wrappers.each_target import lift
from jaxclass.results.classifier import compact, with_winners
from jaxclass.results.coefficients import coefficient_names, coefficients
from jaxclass.results.scores import Outcomes

_MOST_AVERAGED = 20  # Folds.


@dataclasses.dataclass(frozen=True)
class FittedLanes:
    grid: Grid
    outcomes: Outcomes

    @property
    def outputs(self) -> list[Any]:
        """The classes, or else the targets."""
        task = self.outcomes.task
        return (task.classes if task.targets is None else task.targets).tolist()

    def params(self, candidate: int, fold: int) -> Params:
        every_fold = self._own(candidate, self.outcomes.whole(candidate).params)
        return compact(jax.tree.map(lambda leaf: leaf[fold].copy(), every_fold))

    def coefficient_names(self, candidate: int) -> list[Any]:
        return coefficient_names(*self._fit(candidate, 0), self.outcomes.task.features.names)

    def coefficients(
        self, candidate: int, folds: Iterable[int] | None = None
    ) -> Float[np.ndarray, "folds features+1 outputs"]:
        folds = range(self._folds) if folds is None else folds
        return np.stack([coefficients(*self._fit(candidate, fold)) for fold in folds])

    def coefficients_by_target(self, winners: np.ndarray) -> Float[np.ndarray, "folds features+1 targets"]:
        """Each target's from its own candidate."""
        each = {candidate: self.coefficients(candidate) for candidate in np.unique(winners)}
        return np.stack([each[candidate][..., target] for target, candidate in enumerate(winners)], axis=-1)

    def mean_coefficients(self, candidate: int) -> Float[np.ndarray, "features+1 outputs"]:
        """Over evenly spaced folds, as leave-one-out has many."""
        folds = np.unique(np.linspace(0, self._folds - 1, _MOST_AVERAGED).astype(int))
        return self.coefficients(candidate, folds).mean(0)

    def nonzero(self, families: list[Family]) -> Float[np.ndarray, " candidates"]:
        """Each candidate's mean count of coefficients that are not 0, or NaN outside these families."""
        counts = np.full(len(self.grid), np.nan)
        for candidate, params, _, _ in self.outcomes.with_params(families):
            own = self._own(candidate, params)
            counts[candidate] = _mean_nonzero(self._model(candidate), own, self._folds)
        return counts

    @property
    def _folds(self) -> int:
        return len(self.outcomes.task.folds)

    def _own(self, candidate: int, params: Params) -> Params:
        return self.outcomes.task.own_params(self.grid.candidates[candidate].model, params)

    def _model(self, candidate: int) -> Model:
        """The one that `params` belong to."""
        model = self.grid.candidates[candidate].model
        return model if self.outcomes.task.targets is None else lift(model)

    def _fit(self, candidate: int, fold: int) -> tuple[Model, Params]:
        return with_winners(self._model(candidate), self.params(candidate, fold))


def _mean_nonzero(model: Model, params: Params, folds: int) -> float:
    """How many weights of the last step are not 0, or NaN if it is not linear. `params` lead with folds."""
    planes = _hyperplanes(model, params)
    if planes is not None:  # All folds at once, as leave-one-out has many.
        return float(np.count_nonzero(planes.w) / folds)
    fits = (with_winners(model, jax.tree.map(operator.itemgetter(fold), params)) for fold in range(folds))
    try:
        return sum(np.count_nonzero(coefficients(*fit, through_maps=False)[:-1]) for fit in fits) / folds
    except ValueError:
        return np.nan


def _hyperplanes(model: Model, params: Params) -> Hyperplanes | None:
    """Those of the last step, with any leading axes."""
    last, fitted = steps_of(model, params)[-1]
    base = Traits.of(last).each_label
    if base is not None:
        return _hyperplanes(base, fitted)
    return fitted if isinstance(fitted, Hyperplanes) else None
