"""A linear model with any smooth loss, and any penalty that has a proximal map."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.data import Data, Matrix, float_dtype, require_one_label, signs
from jaxclass.core.model import Info, Traits, model, path, static
from jaxclass.core.user_code import call_traced, digest_to_second_order, split_keywords
from jaxclass.functional import losses
from jaxclass.functional.penalties import Penalty
from jaxclass.models.linear.example_losses import ManyClassLoss, TwoClassLoss, gives_one_number
from jaxclass.models.linear.hyperplanes import (
    PROXIMAL_ITERATIONS,
    TOLERANCE,
    Hyperplanes,
    fit_hyperplanes,
    solver_settings,
)
from jaxclass.models.linear.logistic import log_loss_on, smooth_traits
from jaxclass.models.linear.per_feature import PerFeature
from jaxclass.solvers.losses import Exponential, LogLoss, SquaredHinge
from jaxclass.solvers.problem import ModelLoss

_BUILT_IN = {
    losses.logistic: LogLoss(),
    losses.squared_hinge: SquaredHinge(),
    losses.exponential: Exponential(),
}


def _is_built_in(loss: Callable[..., Array]) -> bool:
    return loss in _BUILT_IN or loss is losses.softmax


@model
class Linear:
    loss: Callable[..., Array] = static()
    fixed: tuple[tuple[str, Any], ...] = static()
    traced: dict[str, Any] = dataclasses.field(default_factory=dict)
    l2: ArrayLike = path(1e-4)
    l1: ArrayLike | None = path(None)
    tolerance: ArrayLike = TOLERANCE
    max_iterations: ArrayLike = 1000
    factors: PerFeature = None
    groups: PerFeature = None
    penalty: Penalty | None = None

    def traits(self) -> Traits:
        if _is_built_in(self.loss):
            return smooth_traits(self, _BUILT_IN.get(self.loss, LogLoss()))
        return dataclasses.replace(smooth_traits(self, None), digest=self._digest)

    def _digest(self) -> str | None:
        """A loss of two classes is only ever called on numbers, so one trace tells all that it does."""
        number = np.zeros((), float_dtype())
        kinds = jax.tree.leaves(jax.tree.map(jax.typeof, self.traced))
        are_real = all(kind.shape == () and jnp.issubdtype(kind.dtype, jnp.floating) for kind in kinds)
        if not (are_real and gives_one_number(self.loss, self.traced | dict(self.fixed), None)):
            return None

        def loss(h: Array, y: Array, traced: dict[str, Any]) -> Array:
            return call_traced(self.loss, h, y, **traced, **dict(self.fixed))

        return digest_to_second_order(loss, number, number, self.traced)

    def loss_on(self, data: Data) -> tuple[ModelLoss, Any]:
        require_one_label(data, "linear")
        if self.loss is losses.softmax:
            return log_loss_on(data)
        if self.loss not in _BUILT_IN and self._takes_class_scores(data.n_classes):
            return ManyClassLoss(self.loss, self.fixed), (data.y, self.traced)
        if data.n_classes != 2:
            raise ValueError(
                f"this loss separates two classes, but the labels have {data.n_classes}; wrap the model, as "
                "jc.one_vs_rest(jc.linear(...)), or give a loss of all the classes' scores"
            )
        if self.loss in _BUILT_IN:
            return _BUILT_IN[self.loss], signs(data)
        return TwoClassLoss(self.loss, self.fixed), (signs(data), self.traced)

    def _takes_class_scores(self, classes: int) -> bool:
        settings = self.traced | dict(self.fixed)
        for_two = gives_one_number(self.loss, settings, None)
        for_many = gives_one_number(self.loss, settings, classes)
        if for_two and for_many:
            name = getattr(self.loss, "__name__", "loss")
            raise ValueError(
                f"{name}(h, y) gives one number both for a single h and for a score for each class, so it is "
                "not clear whether y is a sign or a class number. For two classes, do not sum over h; "
                "for many, use h[y] or len(h)"
            )
        return for_many or (classes > 2 and not for_two)

    def fit(self, data: Data, key: Array, start: Hyperplanes | None = None) -> tuple[Hyperplanes, Info]:
        return fit_hyperplanes(self, *self.loss_on(data), data, start)

    def apply(self, params: Hyperplanes, X: Matrix) -> Float[Array, "n classes"]:
        return params.scores(X)


def linear(
    loss: Callable[..., Array] = losses.logistic,
    l2: ArrayLike | None = None,
    l1: ArrayLike | None = None,
    *,
    factors: PerFeature = None,
    groups: PerFeature = None,
    penalty: Penalty | None = None,
    tolerance: ArrayLike = TOLERANCE,
    max_iterations: ArrayLike | None = None,
    **loss_hyperparameters: Any,
) -> Linear:
    """Minimize the mean of `loss(h, y, **loss_hyperparameters)` + l2/2 |w|^2 + l1 |w|_1.

    Args:
        loss: A JAX function of one example: of a prediction h and a label y that is +1 or -1, or of scores
            h `[classes]` and a class number y. Its slope must be continuous. If it is not convex, the result
            is a local minimum.
        l2, l1, factors, groups, tolerance, max_iterations: As for `logistic`.
        penalty: A `Penalty` in place of |w|_1. `l1` is its strength, by default 1.
        loss_hyperparameters: Numbers are traced, so a grid over them compiles once.

    >>> import jaxclass as jc
    >>> def squared(h, y, target):
    ...     return (h - target * y) ** 2 / 2
    >>> fitted = jc.fit(jc.linear(squared, l2=1.0, target=3.0), [[-1.0], [1.0]], [0, 1])
    >>> round(float(fitted.params.w[0]), 3)
    1.5
    """
    if not callable(loss):
        raise TypeError(f"loss must be a function of (h, y), such as jc.losses.logistic, but is {loss!r}")
    name = getattr(loss, "__name__", "loss")
    if loss in (losses.hinge, losses.zero_one):
        raise ValueError(f"linear() needs a smooth loss, and {name} is not; try jc.svm()")
    keywords = split_keywords("linear()", loss, ["h", "y"], loss_hyperparameters)
    if loss is losses.softmax and loss_hyperparameters:
        raise TypeError(f"in linear(), the softmax loss takes no {', '.join(loss_hyperparameters)}")
    if penalty is not None:
        _require_penalty(penalty, factors, groups)
        l1 = 1.0 if l1 is None else l1
    if max_iterations is None and not (
        _is_built_in(loss) or gives_one_number(loss, loss_hyperparameters, None)
    ):
        max_iterations = PROXIMAL_ITERATIONS
    settings = solver_settings(l2, l1, factors, groups, tolerance, max_iterations)
    return Linear(loss, *keywords, **settings, penalty=penalty)


def _require_penalty(penalty: Any, factors: PerFeature, groups: PerFeature) -> None:
    if not isinstance(penalty, Penalty):
        raise TypeError(
            f"penalty must be jc.Penalty(value, prox), but is {penalty!r}; "
            "the built-in penalties are l1=, l2= and groups="
        )
    penalty.check()
    if factors is not None or groups is not None:
        raise ValueError("factors and groups are for the built-in penalties; put them inside your Penalty")
