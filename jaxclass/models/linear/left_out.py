"""Leave-one-out for smooth linear models, from the optimum over all rows."""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxclass.core.data import Data, count_of_outputs
from jaxclass.core.model import Info
from jaxclass.core.views import as_array, is_sparse
from jaxclass.functional import predictions
from jaxclass.models.linear.hyperplanes import Hyperplanes, Posed, pose, report, treats_features_alike
from jaxclass.solvers.leverage import left_out_margins
from jaxclass.solvers.nearby import TIGHT, Anchor, anchor
from jaxclass.solvers.problem import ModelLoss, Solution, is_many_class
from jaxclass.solvers.smooth import minimize

_MOST_ANCHORED = 1024  # Coefficients.
_MOST_APPROXIMATED = 4096  # Coefficients. The Hessian's inverse takes time in their cube.
_MOST_ENTRIES = 2**28  # Of a sparse X that is made dense: 1 GiB.


class Smooth(Protocol):
    """`logistic` or `linear`."""

    @property
    def l1(self) -> ArrayLike | None: ...

    def loss_on(self, data: Data) -> tuple[ModelLoss, Any]:
        """The loss of the margins, and its arguments."""
        ...


def _solved(model: Smooth, loss: ModelLoss, args: Any, data: Data) -> tuple[Posed, Solution]:
    posed = pose(model, args, data, None)
    problem = posed.problem._replace(tolerance=jnp.minimum(posed.problem.tolerance, TIGHT))
    return posed, minimize(loss, posed.X, problem, posed.guess, not data.provisional)


def anchor_for(model: Smooth, data: Data, most: int) -> Anchor | None:
    """A start for fits that each lack a few rows, unless there are more than `most` coefficients."""
    coefficients = count_of_outputs(data.n_classes) * (data.X.shape[1] + 1)
    if is_sparse(data.X) or coefficients > min(most, _MOST_ANCHORED):
        return None
    loss, args = model.loss_on(data)
    posed, solution = _solved(model, loss, args, data)
    with jax.default_matmul_precision("highest"):
        return anchor(loss, posed.X, posed.problem, solution)


def leave_one_out(model: Smooth, data: Data) -> tuple[Hyperplanes, Info, Array]:
    """The fit, and roughly the scores that each row would get from a fit without it."""
    if model.l1 is not None:
        raise ValueError('approximate_loo() needs a smooth penalty; with l1, use folds="loo"')
    if not treats_features_alike(model):
        raise ValueError(
            'approximate_loo() needs one penalty for all features; with factors, use folds="loo"'
        )
    loss, args = model.loss_on(data)
    outputs = count_of_outputs(data.n_classes)
    if is_many_class(loss, outputs):
        raise ValueError('approximate_loo() takes your own loss for two classes; with more, use folds="loo"')
    posed, solution = _solved(model, loss, args, data)
    problem = posed.problem
    n, d = posed.X.shape
    if outputs * min(n, d) > _MOST_APPROXIMATED or (is_sparse(data.X) and n * d > _MOST_ENTRIES):
        raise ValueError(
            f"approximate_loo() inverts the whole Hessian, which is too large for {n:,} rows, {d:,} "
            f"features and {data.n_classes} classes; use cross_validate"
        )
    X = as_array(posed.X) * problem.scale
    if problem.row_scale is not None:
        X *= problem.row_scale[:, None]
    with jax.default_matmul_precision("highest"):
        z = left_out_margins(loss, X, problem._replace(row_scale=None), solution.theta)
    params, info = report(posed, solution)
    scores = predictions.class_scores(z[0]) if len(z) == 1 else z.T
    return params, dataclasses.replace(info, failed=info.failed | jnp.isnan(z).any()), scores
