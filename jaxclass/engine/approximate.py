"""Approximate leave-one-out: every fold's outcome from one fit to all rows."""

from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from jaxclass.core.chain import steps_of
from jaxclass.core.data import Data
from jaxclass.core.fitting import floor_absent
from jaxclass.core.model import Info, Model, Params, Traits
from jaxclass.engine.cache import HostProgram
from jaxclass.engine.resources import Placement
from jaxclass.engine.running import FamilyPlan, Outcome, Store
from jaxclass.engine.task import Task
from jaxclass.engine.tiles import require_room_for


class OneFit(FamilyPlan):
    def outcomes(self, containing: int | None = None, store: Store | None = None) -> Iterator[Outcome]:
        table = self.task.held_out
        folds = len(self.task.folds)
        for candidate in self.family.leaves if containing is None else [containing]:
            model = self.family.model(candidate)
            own = model, table.rows, table.training_counts > 0
            call = Placement().prepare(_left_out, model, self.task.training_data, *own)
            require_room_for(f"the fit of candidate {candidate}", call.bytes, self.resources)
            *fit, scores = jax.tree.map(np.asarray, call.run())
            params, info = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (folds, *leaf.shape)), fit)
            yield Outcome(candidate, params, info, scores)

    @staticmethod
    def levels(task: Task, model: Model, outcome: Outcome) -> np.ndarray:
        """How leaving each row out moves all scores: as it does those of the model with no features."""
        table = task.held_out
        present = table.training_counts > 0
        last, _ = steps_of(model)[-1]
        data = task.training_data.replace(X=np.zeros((len(task.data.y), 1), table.weight.dtype))
        *_, scores = _left_out(data, last, table.rows, present)
        return np.where(present & (present.sum(1, keepdims=True) > 1), scores[:, 0], np.nan)


@HostProgram
def _left_out(data: Data, model: Model, rows: Array, present: Array) -> tuple[Params, Info, Array]:
    leave_one_out = Traits.of(model).leave_one_out
    if leave_one_out is None:
        last, _ = steps_of(model)[-1]
        raise TypeError(
            f"approximate_loo() needs jc.logistic or jc.linear, not {type(last).__name__}; "
            'for any model, use cross_validate(..., folds="loo")'
        )
    params, info, scores = leave_one_out(data)
    return params, info, floor_absent(scores[rows], present[:, None])
