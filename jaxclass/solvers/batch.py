"""Many problems over one X, and the operations on all of them that every solver needs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.views import multiply
from jaxclass.solvers.problem import Loss, Problem, margins, per_coefficient, project

TINY = 1e-30
_LARGEST_PENALTY = 1 / TINY


class Batch(NamedTuple):
    """The problems with `scale` moved into the penalty, so that all act on the same X.

    Its theta is the problem's times `scale`, and the problem's is its own times `unscale`.
    """

    loss: Loss
    X: Any
    problem: Problem
    penalty: Float[Array, "lanes 1 d+1"]
    tilt: Array | float
    scale: Float[Array, "lanes 1 d+1"]
    unscale: Float[Array, "lanes 1 d+1"]

    def margins(self, theta: Array) -> Float[Array, "lanes outputs n"]:
        return margins(self.X, theta, self.problem)

    def risk(self, z: Array) -> Float[Array, " lanes"]:
        return jnp.sum(self.problem.weight * jax.vmap(self.loss.value)(z, self.problem.args), -1)

    def risk_and_residual(self, z: Array) -> tuple[Array, Array]:
        risk, backward = jax.vjp(self.risk, z)
        return risk, backward(jnp.ones_like(risk))[0]

    def curvature(self, z: Array) -> Float[Array, "lanes outputs n"]:
        curvature = self.problem.weight[:, None] * jax.vmap(self.loss.curvature)(z, self.problem.args)
        curvature = jnp.where(curvature > 0, curvature, 0)  # One lane's NaN must not reach what all share.
        # Past the margin a squared hinge is flat, and gives a step no length.
        return jnp.where(curvature.sum(-1, keepdims=True) > 0, curvature, 1e-3 * self.problem.weight[:, None])

    def regularizer(self, theta: Array) -> Float[Array, " lanes"]:
        return dot(self.penalty * theta / 2 - self.tilt, theta)

    def pull_back(self, residual: Array) -> Float[Array, "lanes outputs d+1"]:
        """The transpose of `margins`."""
        row_scale = self.problem.row_scale
        scaled = residual if row_scale is None else residual * row_scale[:, None]
        for_w = multiply(scaled.reshape(-1, len(self.X)), self.X).reshape(*residual.shape[:2], -1)
        return jnp.concatenate([for_w, residual.sum(-1, keepdims=True)], axis=-1)

    def gradient(self, theta: Array, residual: Array) -> Array:
        return project(self.pull_back(residual) + self.penalty * theta - self.tilt, self.problem.free)

    def risk_at_zero(self) -> Float[Array, " lanes"]:
        return self.risk(jnp.zeros((*self.problem.free.shape, len(self.X)), self.X.dtype))


def batch(loss: Loss, X: Any, problem: Problem) -> Batch:
    scale = per_coefficient(problem.scale, 1)
    unscale = jnp.where(scale == 0, 0, 1 / scale)
    penalty = jnp.minimum(each(problem.l2) * unscale * unscale, _LARGEST_PENALTY)
    penalty = jnp.where(scale == 0, _LARGEST_PENALTY, penalty) * (jnp.arange(scale.shape[-1]) < X.shape[1])
    tilt = 0.0 if problem.tilt is None else problem.tilt * unscale
    return Batch(loss, X, problem, penalty, tilt, scale, unscale)


def dot(a: Array, b: Array) -> Float[Array, " lanes"]:
    return jnp.sum(a * b, (1, 2))


def each(per_lane: Array) -> Array:
    """A value for each lane, shaped to multiply theta or the margins."""
    return per_lane[:, None, None]
