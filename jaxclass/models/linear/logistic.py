"""Logistic regression, and its softmax form for more than two classes."""

import functools
from typing import Any

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.data import Data, Matrix, require_one_label, signs
from jaxclass.core.model import Info, Tiling, Traits, model, path
from jaxclass.models.linear.hyperplanes import (
    TOLERANCE,
    Hyperplanes,
    fit_hyperplanes,
    solver_settings,
    treats_features_alike,
)
from jaxclass.models.linear.left_out import anchor_for, leave_one_out
from jaxclass.models.linear.per_feature import PerFeature
from jaxclass.solvers import coordinates, dual_ascent
from jaxclass.solvers.losses import LogLoss, SoftmaxLoss
from jaxclass.solvers.problem import ModelLoss, may_suit_the_dual


@model
class Logistic:
    l2: ArrayLike = path(1e-4)
    l1: ArrayLike | None = path(None)
    tolerance: ArrayLike = TOLERANCE
    max_iterations: ArrayLike = 1000
    factors: PerFeature = None
    groups: PerFeature = None

    def traits(self) -> Traits:
        return smooth_traits(self, LogLoss())

    def loss_on(self, data: Data) -> tuple[ModelLoss, Any]:
        require_one_label(data, "logistic")
        return log_loss_on(data)

    def fit(self, data: Data, key: Array, start: Hyperplanes | None = None) -> tuple[Hyperplanes, Info]:
        return fit_hyperplanes(self, *self.loss_on(data), data, start)

    def apply(self, params: Hyperplanes, X: Matrix) -> Float[Array, "n classes"]:
        return params.scores(X)


def _tiling(model: Any, loss: ModelLoss, data: Data) -> Tiling | None:
    """Where a CPU kernel fits the model, it wants many lanes at once."""
    if model.l1 is None:
        has_dual = loss in dual_ascent.LOSSES and data.n_classes == 2 and treats_features_alike(model)
        return dual_ascent.tiling(data, outputs=1) if has_dual and may_suit_the_dual(data) else None
    is_elastic_net = model.groups is None and getattr(model, "penalty", None) is None
    return coordinates.tiling(data) if is_elastic_net and coordinates.has_loss(loss) else None


def smooth_traits(model: Any, loss: ModelLoss | None) -> Traits:
    """Those of `logistic` or `linear`, with a built-in `loss` or else the user's."""
    alike = treats_features_alike(model)
    is_ridge = alike and model.l1 is None
    return Traits(
        takes_start=True,
        sums_over_rows=True,
        padded_rows=True,
        padded_columns=alike,
        rotation_invariant=is_ridge,
        elastic_net=() if model.l1 is None else ((model.l1, model.l2),),
        anchor=functools.partial(anchor_for, model) if is_ridge and loss is not None else None,
        tiling=None if loss is None else functools.partial(_tiling, model, loss),
        leave_one_out=functools.partial(leave_one_out, model),
    )


def log_loss_on(data: Data) -> tuple[ModelLoss, Any]:
    if data.n_classes == 2:
        return LogLoss(), signs(data)
    present = data.class_totals() > 0
    # A row of weight 0 may have a label that no other row has; its loss must still be finite.
    y = jnp.where(present[data.y], data.y, jnp.argmax(present))
    return SoftmaxLoss(), (y, present)


def logistic(
    l2: ArrayLike | None = None,
    l1: ArrayLike | None = None,
    *,
    factors: PerFeature = None,
    groups: PerFeature = None,
    tolerance: ArrayLike = TOLERANCE,
    max_iterations: ArrayLike | None = None,
) -> Logistic:
    """Minimize the mean of log(1 + exp(-y h)) + l2/2 |w|^2 + l1 |w|_1; softmax past two classes.

    Args:
        l2: By default 1e-4, or 0 beside an `l1`. scikit-learn's C is 1 / (l2 * n).
        l1: Makes coefficients exactly 0. Both penalties are paths: their values warm-start one another.
        factors: Multiplies both penalties on each feature: 0 leaves it unpenalized, and inf leaves it out.
            A sequence, or a dict or Series by column name or position, where other features get 1.
        groups: Each feature's group, given in the same ways, for the group lasso: l1 then weighs the sum over
            groups of sqrt(size) |factors * w|. A feature that is not named is a group by itself.
        tolerance: Stop when the estimated gap to the optimum is this share of the objective, and has passed
            the test of convergence (docs/models.md).
        max_iterations: The most that a solver may take. By default 1000, or 20,000 with `l1` or `factors`.

    >>> import jaxclass as jc
    >>> fitted = jc.fit(jc.logistic(l2=0.1), [[-1.0], [1.0]], ["no", "yes"])
    >>> round(float(fitted.params.w[0]), 2)
    1.63
    >>> model = jc.logistic(l1=1.0, factors={1: 0})
    >>> (jc.fit(model, [[0, 0], [0, 2], [1, 1], [1, 3]], [0, 0, 1, 1]).params.w != 0).tolist()
    [False, True]
    """
    return Logistic(**solver_settings(l2, l1, factors, groups, tolerance, max_iterations))
