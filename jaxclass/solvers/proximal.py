"""A smooth loss with an L1 penalty, by accelerated proximal gradients. Zeros are exact.

Each lane centres and scales the features by its own curvature, finds its own step length, and restarts
its momentum when that leads uphill. Work goes in rounds: one checks every feature, and then iterates,
on a few hundred likely columns if those can hold all that matter. A lane is converged once its duality gap
confirms it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.data import Matrix
from jaxclass.core.sparse import Sparse
from jaxclass.solvers.diagonal import Diagonal, diagonal
from jaxclass.solvers.duality import balanced, duality_gap
from jaxclass.solvers.problem import (
    TINY,
    VANISHED,
    Batch,
    ModelLoss,
    Problem,
    Solution,
    batch,
    dot,
    each,
    proven_tolerance,
)

_WORKING_SET = 192  # Columns that a round works on, if all that are in use fit in three quarters of it.
_FIRST_ROUND = 100  # Iterations. Each later round may take as many as all before it.
_MOST_REFUTED = 12  # Estimates that the duality gap did not confirm, after which a lane gives up.


class _Metric(NamedTuple):
    """Coordinates in which the intercept is taken at the mean, and every curvature is about 1."""

    mean: Float[Array, "lanes outputs d+1"]  # 0 for the intercept.
    size: Float[Array, "lanes outputs d+1"]
    threshold: Float[Array, "lanes 1 d+1"]

    def centred(self, gradient: Array) -> Array:
        return gradient - self.mean * gradient[..., -1:]

    def shifted(self, theta: Array, sign: int) -> Array:
        """To these coordinates (+1), or back (-1)."""
        last = jnp.arange(theta.shape[-1]) == theta.shape[-1] - 1
        return theta + sign * last * jnp.sum(self.mean * theta, -1, keepdims=True)


def _metric(lanes: Batch, curvature: Diagonal) -> _Metric:
    mean = jnp.pad(curvature.mean, ((0, 0), (0, 0), (0, 1)))
    size = jnp.concatenate([curvature.spread, curvature.total], -1) + lanes.penalty
    is_w = jnp.arange(size.shape[-1]) < size.shape[-1] - 1
    threshold = jnp.where(lanes.scale == 0, jnp.inf, each(lanes.problem.l1) * jnp.abs(lanes.unscale)) * is_w
    return _Metric(mean, jnp.maximum(size, TINY), threshold)


def _shrink(value: Array, threshold: Array) -> Array:
    return value - jnp.clip(value, -threshold, threshold)


def _lasso(metric: _Metric, theta: Array) -> Array:
    return jnp.sum(jnp.where(theta != 0, metric.threshold * jnp.abs(theta), 0), (1, 2))


def _is_close(metric: _Metric, theta: Array, slope: Array, value: Array, tolerance: Array) -> Array:
    """The gap is at most the least subgradient's length, `slope`, times the distance to the optimum.

    That distance is taken as the length of w. The true gap falls as the square of this bound.
    """
    distance = jnp.sqrt(dot(metric.size[..., :-1] * theta[..., :-1], theta[..., :-1]) + jnp.abs(value))
    share = jnp.maximum(jnp.sqrt(tolerance) / 2, 100 * jnp.finfo(value.dtype).eps)
    return slope * distance <= share * jnp.abs(value)


class _Rounds(NamedTuple):
    solution: Solution
    stiffness: Array
    aim: Array  # The tolerance of the iterations, which tightens until the duality gap is small.
    refuted: Array
    active: Array


def minimize_lasso(loss: ModelLoss, X: Matrix, problem: Problem, start: Solution) -> Solution:
    """Solve every lane of `problem`, which has an `l1`, over the one X."""
    lanes = batch(loss, X, problem)
    at_zero = lanes.risk_at_zero()
    free = problem.free[..., None]

    def one_round(state: _Rounds) -> _Rounds:
        before = state.solution
        stiffness = state.stiffness
        z = lanes.margins(before.theta)
        risk, residual = lanes.risk_and_residual(z)
        keep = (risk <= at_zero) | (before.iterations > 0)  # A guess that is worse than none is dropped.
        curvature = diagonal(lanes, lanes.curvature(jnp.where(each(keep), z, 0)))
        metric = _metric(lanes, curvature)
        theta = jnp.where(each(keep), before.theta, 0)
        dual = jax.vmap(balanced)(residual)
        pull = lanes.pull_back(dual)
        gradient = free * (pull + lanes.penalty * theta).at[..., -1].set(residual.sum(-1))
        least = jnp.where(
            theta != 0, gradient + metric.threshold * jnp.sign(theta), _shrink(gradient, metric.threshold)
        )
        value = risk + lanes.regularizer(theta) + _lasso(metric, theta)
        slope = jnp.sqrt(dot(least, least / metric.size))
        close = keep & _is_close(metric, theta, slope, value, problem.tolerance)
        gap = duality_gap(loss, lanes, theta, z, dual, pull, curvature.magnitude)
        room = proven_tolerance(problem) * jnp.abs(value) / gap
        converged = close & (jnp.abs(room) >= 1)
        refuted = state.refuted + (close & ~converged)
        # The gap falls as the slope does, and so as the root of the tolerance.
        aim = state.aim * jnp.where(close & ~converged, jnp.clip(jnp.nan_to_num(room / 2), 0.03, 0.5) ** 2, 1)
        vanished = (problem.l1 == 0) & (problem.l2 == 0) & (value <= VANISHED * at_zero)
        active = (
            ~(converged | vanished)
            & (before.iterations < problem.max_iterations)
            & (refuted < _MOST_REFUTED)
            & (jnp.isfinite(value) | ~keep)
        )
        allowed = jnp.minimum(
            jnp.maximum(before.iterations, _FIRST_ROUND), problem.max_iterations - before.iterations
        )
        aiming = lanes._replace(problem=problem._replace(tolerance=aim))
        inputs = aiming, metric, theta, stiffness, jnp.where(active, allowed, 0)
        if isinstance(X, Sparse) or X.shape[1] < 4 * _WORKING_SET:
            theta, stiffness, steps = _accelerate(*inputs)
        else:
            in_use = jnp.any(theta != 0, (0, 1))[:-1]
            urge = jnp.where(
                each(active), (jnp.abs(gradient) - metric.threshold) * jax.lax.rsqrt(metric.size), -jnp.inf
            )
            urge = jnp.where(in_use, jnp.inf, jnp.nan_to_num(urge.max((0, 1))[:-1], nan=-jnp.inf))
            theta, stiffness, steps = jax.lax.switch(
                jnp.where(active.any(), 1 + (in_use.sum() > _WORKING_SET * 3 // 4), 0),
                [
                    lambda: (theta, stiffness, jnp.zeros_like(allowed)),
                    lambda: _on_columns(jax.lax.top_k(urge, _WORKING_SET)[1], *inputs),
                    lambda: _accelerate(*inputs),
                ],
            )
        after = Solution(theta, value, before.iterations + steps, converged & ~vanished, vanished)
        return _Rounds(after, stiffness, aim, refuted, active)

    first = _Rounds(
        solution=start._replace(theta=jnp.where(free, start.theta * lanes.scale, 0)),
        stiffness=jnp.full_like(at_zero, 4),
        aim=problem.tolerance / 4,
        refuted=jnp.zeros_like(start.iterations),
        active=jnp.ones_like(start.converged),
    )
    solution = jax.lax.while_loop(lambda state: state.active.any(), one_round, first).solution
    return solution._replace(theta=solution.theta * lanes.unscale)


def _on_columns(
    columns: Array, lanes: Batch, metric: _Metric, theta: Array, stiffness: Array, allowed: Array
) -> tuple[Array, Array, Array]:
    """`_accelerate` with all other coefficients, which are 0, left out."""
    kept = jnp.append(columns, lanes.X.shape[1])
    few = lanes._replace(X=lanes.X[:, columns], penalty=lanes.penalty[..., kept])
    metric = jax.tree.map(lambda leaf: leaf[..., kept], metric)
    found, stiffness, steps = _accelerate(few, metric, theta[..., kept], stiffness, allowed)
    return theta.at[..., kept].set(found), stiffness, steps


class _Motion(NamedTuple):
    theta: Array
    z: Array
    last_step: Array
    last_shift: Array  # Of z.
    age: Array  # Steps since the momentum was last dropped.
    stiffness: Array  # The inverse of the step length.
    steps: Array
    running: Array


def _accelerate(
    lanes: Batch, metric: _Metric, theta: Array, stiffness: Array, allowed: Array
) -> tuple[Array, Array, Array]:
    free = lanes.problem.free[..., None]
    tolerance = lanes.problem.tolerance

    def iterate(state: _Motion) -> _Motion:
        momentum = each(state.age / (state.age + 3))
        ahead = state.theta + momentum * state.last_step
        z_ahead = state.z + momentum * state.last_shift
        risk, residual = lanes.risk_and_residual(z_ahead)
        gradient = free * metric.centred(lanes.pull_back(residual) + lanes.penalty * ahead)
        length = 1 / (each(state.stiffness) * metric.size)
        new = _shrink(ahead - length * gradient, length * metric.threshold)
        z = lanes.margins(metric.shifted(new, -1))
        move = new - ahead

        # Slopes measure the curvature met, long after differences of float32 values are noise.
        size = dot(move, metric.size * move)
        _, reached = lanes.risk_and_residual(z)
        curvature = dot(reached - residual, z - z_ahead) + dot(move, lanes.penalty * move)
        taken = state.running & (curvature <= state.stiffness * size)
        uphill = dot(move, metric.size * (new - state.theta)) < 0
        value = risk + lanes.regularizer(new) + _lasso(metric, new)
        close = taken & _is_close(metric, new, state.stiffness * jnp.sqrt(size), value, tolerance)
        steps = state.steps + state.running
        return _Motion(
            jnp.where(each(taken), new, state.theta),
            jnp.where(each(taken), z, state.z),
            jnp.where(each(taken), new - state.theta, state.last_step),
            jnp.where(each(taken), z - state.z, state.last_shift),
            jnp.where(taken, jnp.where(uphill, 0, state.age + 1), state.age * jnp.isfinite(risk)),
            jnp.clip(state.stiffness * jnp.where(taken, 0.93, 1 + state.running), 1e-6, 1e30),
            steps,
            state.running & ~close & (steps < allowed),
        )

    z = lanes.margins(theta)
    centred = metric.shifted(theta, 1)
    start = _Motion(
        centred,
        z,
        jnp.zeros_like(centred),
        jnp.zeros_like(z),
        jnp.zeros_like(stiffness),
        stiffness,
        jnp.zeros_like(allowed),
        allowed > 0,
    )
    end = jax.lax.while_loop(lambda state: state.running.any(), iterate, start)
    return jnp.where(each(allowed > 0), metric.shifted(end.theta, -1), theta), end.stiffness, end.steps
