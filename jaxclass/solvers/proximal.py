"""A smooth loss with a penalty that has a proximal map, by accelerated proximal gradients. Zeros are exact.

Each lane centres and scales the features by its own curvature, finds its own step length, and restarts
its momentum when that leads uphill. Work goes in rounds: one tests every lane, and then iterates. A lane is
converged once its duality gap confirms it. The user's own penalty has no known conjugate, so there the
length of a subgradient stands in for the gap.

On a CPU, a round of the elastic net with one output takes a Newton step of `coordinates` in place of those.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.data import Matrix
from jaxclass.native.library import unless_interrupted
from jaxclass.solvers import coordinates, shrinkage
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
    is_many_class,
    proven_tolerance,
    unpenalized,
)
from jaxclass.solvers.unpenalized import orthogonal

_FIRST_ROUND = 100  # Iterations. Each later round may take as many as all before it.
_MOST_REFUTED = 12  # Estimates that the duality gap did not confirm, after which a lane gives up.
_FLATTEST = 1e-8  # The least curvature that a subgradient is measured by, as a share of the largest.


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
    return _Metric(mean, jnp.maximum(size, TINY), shrinkage.thresholds(lanes))


def _uniform(lanes: Batch, metric: _Metric) -> _Metric:
    """With the largest curvature for all of w, in the problem's units, as the user's proximal map needs."""
    largest = jnp.max((metric.size * lanes.scale**2)[..., :-1], (1, 2), keepdims=True)
    return metric._replace(size=metric.size.at[..., :-1].set(largest * lanes.unscale[..., :-1] ** 2))


def _subgradient(lanes: Batch, metric: _Metric, theta: Array, gradient: Array, stiffness: Array) -> Array:
    """J's least. Beyond the elastic net, the penalty's part is taken one proximal step ahead."""
    if lanes.problem.is_elastic_net:
        at_zero = shrinkage.soft_threshold(gradient, metric.threshold)
        return jnp.where(theta != 0, gradient + metric.threshold * jnp.sign(theta), at_zero)
    step = 1 / (each(jnp.maximum(stiffness, 1)) * metric.size)
    ahead = theta - step * gradient
    return gradient + (ahead - shrinkage.proximal_map(lanes, metric.threshold, ahead, step)) / step


def _distance(size: Array, theta: Array, value: Array) -> Array:
    """To the optimum, which is taken as the length of w."""
    return jnp.sqrt(dot(size[..., :-1] * theta[..., :-1], theta[..., :-1]) + jnp.abs(value))


def _is_close(metric: _Metric, theta: Array, slope: Array, value: Array, tolerance: Array) -> Array:
    """The gap is at most the least subgradient's length, `slope`, times the distance to the optimum.

    The true gap falls as the square of this bound.
    """
    share = jnp.maximum(jnp.sqrt(tolerance) / 2, 100 * jnp.finfo(value.dtype).eps)
    return slope * _distance(metric.size, theta, value) <= share * jnp.abs(value)


def _balanced(loss: ModelLoss, residual: Float[Array, "lanes outputs n"]) -> Array:
    if is_many_class(loss, residual.shape[1]):
        return jax.vmap(jax.vmap(balanced))(residual[:, :, None])[:, :, 0]
    return jax.vmap(balanced)(residual)


def _may_vanish(problem: Problem) -> Array:
    """Whether some feature of a lane has no penalty, and so could separate the classes at no cost."""
    if problem.factors is None:
        return (problem.l1 == 0) & (problem.l2 == 0)
    return jax.vmap(unpenalized)(problem).any(-1)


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
        natural = _metric(lanes, curvature)
        metric = natural if problem.own_penalty is None else _uniform(lanes, natural)
        theta = jnp.where(each(keep), before.theta, 0)
        dual = _balanced(loss, residual)
        pull = lanes.pull_back(dual)
        gradient = free * (pull + lanes.penalty * theta).at[..., -1].set(residual.sum(-1))
        least = _subgradient(lanes, metric, theta, gradient, stiffness)
        value = risk + lanes.regularizer(theta) + shrinkage.penalty(lanes, metric.threshold, theta)
        slope = jnp.sqrt(dot(least, least / metric.size))
        close = keep & _is_close(metric, theta, slope, value, problem.tolerance)
        if not problem.is_elastic_net:  # A guess lacks the zeros that the proximal map gives.
            close &= before.iterations > 0
        if problem.own_penalty is not None:
            # In the uniform metric, a flat direction would pass for one that is settled.
            size = jnp.maximum(natural.size, _FLATTEST * metric.size)
            gap = jnp.sqrt(dot(least, least / size)) * _distance(size, theta, value)
        elif problem.factors is not None:
            dual, pull, feasible = orthogonal(lanes, dual, pull, curvature, close)
            gap = duality_gap(loss, lanes, theta, z, dual, pull, curvature.magnitude)
            gap = jnp.where(feasible, gap, jnp.inf)
        else:
            gap = duality_gap(loss, lanes, theta, z, dual, pull, curvature.magnitude)
        room = proven_tolerance(problem) * jnp.abs(value) / gap
        converged = close & (jnp.abs(room) >= 1)
        refuted = state.refuted + (close & ~converged)
        # The gap falls as the slope does, and so as the root of the tolerance.
        aim = state.aim * jnp.where(close & ~converged, jnp.clip(jnp.nan_to_num(room / 2), 0.03, 0.5) ** 2, 1)
        vanished = _may_vanish(problem) & (value <= VANISHED * at_zero)
        active = (
            ~(converged | vanished)
            & (before.iterations < problem.max_iterations)
            & (refuted < _MOST_REFUTED)
            & (jnp.isfinite(value) | ~keep)
        )
        allowed = jnp.minimum(
            jnp.maximum(before.iterations, _FIRST_ROUND), problem.max_iterations - before.iterations
        )
        allowed = jnp.where(active, allowed, 0)
        if theta.shape[1] == 1 and coordinates.is_at_hand(X, problem):
            urge = (jnp.abs(gradient) - metric.threshold) * jax.lax.rsqrt(metric.size)
            theta, steps = coordinates.newton_step(lanes, metric.threshold, theta, urge, allowed)
        else:
            aiming = lanes._replace(problem=problem._replace(tolerance=aim))
            theta, stiffness, steps = _accelerate(aiming, metric, theta, stiffness, allowed)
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
        new = shrinkage.proximal_map(lanes, metric.threshold, ahead - length * gradient, length)
        z = lanes.margins(metric.shifted(new, -1))
        move = new - ahead

        # Slopes measure the curvature met, long after differences of float32 values are noise.
        size = dot(move, metric.size * move)
        _, reached = lanes.risk_and_residual(z)
        curvature = dot(reached - residual, z - z_ahead) + dot(move, lanes.penalty * move)
        taken = state.running & (curvature <= state.stiffness * size)
        uphill = dot(move, metric.size * (new - state.theta)) < 0
        value = risk + lanes.regularizer(new) + shrinkage.penalty(lanes, metric.threshold, new)
        close = taken & _is_close(metric, new, state.stiffness * jnp.sqrt(size), value, tolerance)
        steps = state.steps + state.running
        return _Motion(
            theta=jnp.where(each(taken), new, state.theta),
            z=jnp.where(each(taken), z, state.z),
            last_step=jnp.where(each(taken), new - state.theta, state.last_step),
            last_shift=jnp.where(each(taken), z - state.z, state.last_shift),
            age=jnp.where(taken, jnp.where(uphill, 0, state.age + 1), state.age * jnp.isfinite(risk)),
            stiffness=jnp.clip(state.stiffness * jnp.where(taken, 0.93, 1 + state.running), 1e-6, 1e30),
            steps=steps,
            running=state.running & ~close & (steps < allowed),
        )

    z = lanes.margins(theta)
    centred = metric.shifted(theta, 1)
    start = _Motion(
        theta=centred,
        z=z,
        last_step=jnp.zeros_like(centred),
        last_shift=jnp.zeros_like(z),
        age=jnp.zeros_like(stiffness),
        stiffness=stiffness,
        steps=jnp.zeros_like(allowed),
        running=allowed > 0,
    )
    end = jax.lax.while_loop(lambda state: unless_interrupted(state.running.any(), lanes.X), iterate, start)
    return jnp.where(each(allowed > 0), metric.shifted(end.theta, -1), theta), end.stiffness, end.steps
