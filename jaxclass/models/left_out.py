"""Leave-one-out for smooth linear models, from the optimum over all rows."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxclass.core.data import Data
from jaxclass.core.model import Info
from jaxclass.core.views import as_array, is_sparse
from jaxclass.functional import predictions
from jaxclass.models.hyperplanes import Hyperplanes, Posed, pose, report
from jaxclass.solvers.leverage import left_out_margins
from jaxclass.solvers.nearby import TIGHT, Anchor, anchor
from jaxclass.solvers.problem import ModelLoss, Solution
from jaxclass.solvers.smooth import minimize

_MOST_ANCHORED = 1024  # Coefficients.
_MOST_APPROXIMATED = 4096
_MOST_ENTRIES = 2**28


class Smooth:
    """What `logistic` and `linear` offer to leave-one-out. Each says what its loss is."""

    l1: Any
    tolerance: Any

    def _loss(self, data: Data) -> tuple[ModelLoss, Any]:
        """The loss of the margins, and its arguments."""
        raise NotImplementedError

    @property
    def _convex(self) -> bool:
        return True

    @property
    def _turns_with_X(self) -> bool:
        """Whether rotating the features leaves the scores as they are."""
        return self.l1 is None

    def _solved(self, data: Data) -> tuple[ModelLoss, Posed, Solution]:
        loss, args = self._loss(data)
        posed = pose(self, args, data, None)
        problem = posed.problem._replace(tolerance=jnp.minimum(posed.problem.tolerance, TIGHT))
        return loss, posed, minimize(loss, posed.X, problem, posed.guess, not data.provisional)

    def _anchor(self, data: Data, most: int) -> Anchor | None:
        """A start for fits that each lack a few rows, unless there are more than `most` coefficients."""
        size = _outputs(data) * (data.X.shape[1] + 1)
        if self.l1 is not None or not self._convex or is_sparse(data.X) or size > min(most, _MOST_ANCHORED):
            return None
        loss, posed, solution = self._solved(data)
        with jax.default_matmul_precision("highest"):
            return anchor(loss, posed.X, posed.problem, solution)

    def _left_out(self, data: Data) -> tuple[Hyperplanes, Info, Array]:
        """The fit, and roughly the scores that each row would get from a fit without it."""
        if self.l1 is not None:
            raise ValueError('approximate_loo() needs a smooth penalty; with l1, use folds="loo"')
        loss, posed, solution = self._solved(data)
        (n, d), problem = posed.X.shape, posed.problem
        if _outputs(data) * min(n, d) > _MOST_APPROXIMATED or (is_sparse(data.X) and n * d > _MOST_ENTRIES):
            raise ValueError(
                f"approximate_loo() inverts the whole Hessian, which is too large for {n:,} rows, {d:,} "
                f"features and {data.n_classes} classes; use cross_validate"
            )
        X = (
            as_array(posed.X)
            * problem.scale
            * (1 if problem.row_scale is None else problem.row_scale[:, None])
        )
        with jax.default_matmul_precision("highest"):
            z = left_out_margins(loss, X, problem._replace(row_scale=None), solution.theta)
        params, info = report(posed, solution)
        scores = predictions.class_scores(z[0]) if len(z) == 1 else z.T
        return params, dataclasses.replace(info, failed=info.failed | jnp.isnan(z).any()), scores


def _outputs(data: Data) -> int:
    return 1 if data.n_classes == 2 else data.n_classes
