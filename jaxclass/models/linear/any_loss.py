"""A two-class linear model with any smooth loss."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.data import Data, Matrix, require_one_label, signs
from jaxclass.core.model import Info, Traits, model, path, static
from jaxclass.core.user_code import call_traced, split_keywords
from jaxclass.functional import losses
from jaxclass.models.linear.hyperplanes import TOLERANCE, Hyperplanes, fit_hyperplanes, solver_settings
from jaxclass.models.linear.left_out import anchor_for, leave_one_out
from jaxclass.solvers.losses import Exponential, LogLoss, SquaredHinge, usable_curvature
from jaxclass.solvers.problem import Derivatives, ModelLoss

_BUILT_IN = {
    losses.logistic: LogLoss(),
    losses.squared_hinge: SquaredHinge(),
    losses.exponential: Exponential(),
}


@dataclasses.dataclass(frozen=True)
class _ExampleLoss:
    """A loss of one example, mapped over the rows."""

    function: Callable[..., Array]
    fixed: tuple[tuple[str, Any], ...]

    has_corner = False

    def _of_one(self, traced: dict[str, Any], h: Array, y: Array) -> Array:
        value = jnp.asarray(call_traced(self.function, h, y, **traced, **dict(self.fixed)))
        if value.shape:
            raise ValueError(f"a loss must give one number for one example, but gave shape {value.shape}")
        return value.astype(h.dtype)

    def value(self, z: Float[Array, "1 n"], args: Any) -> Float[Array, " n"]:
        y, traced = args
        return jax.vmap(functools.partial(self._of_one, traced))(z[0], y)

    def curvature(self, z: Float[Array, "1 n"], args: Any) -> Float[Array, "1 n"]:
        def with_slope(z: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda z: self.value(z, args), (z,), (jnp.ones_like(z),))

        (value, slope), (_, second) = jax.jvp(with_slope, (z,), (jnp.ones_like(z),))
        return usable_curvature(value, slope, second)[None]

    def _slope(self, z: Float[Array, "1 n"], args: Any) -> Float[Array, "1 n"]:
        return jax.grad(lambda z: self.value(z, args).sum())(z)

    def derivatives(self, z: Float[Array, "1 n"], args: Any, barrier: Array, least: Array) -> Derivatives:
        slope = self._slope(z, args)[0]
        curvature = self.curvature(z, args)[0]
        counts = jnp.maximum(jnp.abs(slope), curvature) > least
        return Derivatives.of_one_output(slope * counts, curvature * counts)

    def fenchel_gap(
        self, z: Float[Array, "1 n"], slope: Float[Array, "1 n"], args: Any
    ) -> Float[Array, " n"]:
        """That of the loss's quadratic model, as its conjugate is not known.

        The model fails where it has the slope change sign, while the loss in fact goes flat.
        """
        own = self._slope(z, args)
        curvature = self.curvature(z, args)
        move = (slope - own) / jnp.where(curvature > 0, curvature, 1)
        flattens = (jnp.sign(slope) * jnp.sign(own) < 0) & (self.curvature(z + move, args) < curvature / 4)
        return jnp.where(flattens, jnp.inf, curvature * move**2 / 2)[0]


@model
class Linear:
    loss: Callable[..., Array] = static()
    fixed: tuple[tuple[str, Any], ...] = static()
    traced: dict[str, Any] = dataclasses.field(default_factory=dict)
    l2: ArrayLike = path(1e-4)
    l1: ArrayLike | None = path(None)
    tolerance: ArrayLike = TOLERANCE
    max_iterations: ArrayLike = 1000

    def traits(self) -> Traits:
        is_convex = self.loss in _BUILT_IN
        return Traits(
            takes_start=True,
            sums_over_rows=True,
            padded_rows=True,
            padded_columns=True,
            rotation_invariant=self.l1 is None,
            elastic_net=() if self.l1 is None else ((self.l1, self.l2),),
            anchor=functools.partial(anchor_for, self) if self.l1 is None and is_convex else None,
            leave_one_out=functools.partial(leave_one_out, self),
        )

    def loss_on(self, data: Data) -> tuple[ModelLoss, Any]:
        require_one_label(data, "linear")
        if data.n_classes != 2:
            raise ValueError(
                f"linear() separates two classes, but the labels have {data.n_classes}; "
                "wrap it: jc.one_vs_rest(jc.linear(...))"
            )
        if self.loss in _BUILT_IN:
            return _BUILT_IN[self.loss], signs(data)
        return _ExampleLoss(self.loss, self.fixed), (signs(data), self.traced)

    def fit(self, data: Data, key: Array, start: Hyperplanes | None = None) -> tuple[Hyperplanes, Info]:
        return fit_hyperplanes(self, *self.loss_on(data), data, start)

    def apply(self, params: Hyperplanes, X: Matrix) -> Float[Array, "n 2"]:
        return params.scores(X)


def linear(
    loss: Callable[..., Array] = losses.logistic,
    l2: ArrayLike | None = None,
    l1: ArrayLike | None = None,
    *,
    tolerance: ArrayLike = TOLERANCE,
    max_iterations: ArrayLike | None = None,
    **loss_hyperparameters: Any,
) -> Linear:
    """Minimize the mean of `loss(h, y, **loss_hyperparameters)` + l2/2 |w|^2 + l1 |w|_1, for two classes.

    Args:
        loss: A JAX function of one example's prediction h and label y, which is +1 or -1. Its slope
            must be continuous. If it is not convex, the result is a local minimum.
        l2, l1, tolerance, max_iterations: As for `logistic`.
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
    if loss is losses.softmax:
        raise ValueError("the softmax loss is for more than two classes; use jc.logistic()")
    keywords = split_keywords("linear()", loss, ["h", "y"], loss_hyperparameters)
    return Linear(loss, *keywords, **solver_settings(l2, l1, tolerance, max_iterations))
