"""Solve problems that each lack a few rows of one that is solved already, the anchor.

Lanes take Newton steps with the anchor's Hessian. The anchor has seen their held-out rows, so a lane may
stop only once its own gradient proves those rows' margins settled. That proof needs the lane's Hessian to
be most of the anchor's, also after its steps; any other lane is solved by itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.solvers import direct
from jaxclass.solvers.conjugate import minimize_lanes
from jaxclass.solvers.leverage import hessian_at
from jaxclass.solvers.problem import ModelLoss, Problem, Solution, batch, per_coefficient, project

T = TypeVar("T")

TIGHT = 1e-10  # The tolerance at which a held-out margin has about four digits.
_MOST_LOST = 0.4  # Of the anchor's curvature, in any direction.
_SLOWEST = 0.3  # Each decrement must be under this share of the last.
_MARGIN_ERROR = 25  # Times the tolerance.
_BLOCK = 32  # Lanes in a step. Few need a second step, so wider blocks would be mostly padding.


class Anchor(NamedTuple):
    """In the units of a Batch, which no lane's scale changes."""

    theta: Float[Array, "outputs d+1"]
    whitener: Float[Array, "all outputs d+1"]
    weight: Float[Array, " n"]
    penalty: Float[Array, " d"]
    leverage: Float[Array, " n"]  # At least the share of curvature that goes with the row.
    hat: Float[Array, " n"]  # The square of how far a step of decrement 1 can move the row's margins.
    pull: Float[Array, " n"]  # The size of the row's weighted slope.


def anchor(loss: ModelLoss, X: Array, problem: Problem, solution: Solution) -> Anchor:
    whitener, hat, curvature, residual = hessian_at(loss, X * problem.scale, problem, solution.theta)
    scale = per_coefficient(problem.scale, 1)
    return Anchor(
        solution.theta * scale,
        whitener * scale,
        problem.weight,
        problem.l2 / problem.scale**2,
        jnp.where(solution.converged, jnp.sum(hat * curvature, (1, 2)), jnp.nan),
        jnp.trace(hat, axis1=1, axis2=2),
        jnp.abs(residual).sum(0),
    )


class _Progress(NamedTuple):
    solution: Solution
    decrement: Array


def minimize_nearby(
    loss: ModelLoss, shared: tuple[Array, Anchor], problem: Problem, start: Solution
) -> Solution:
    X, near = shared
    whitener = near.whitener.reshape(len(near.whitener), -1)
    eps = jnp.finfo(X.dtype).eps
    kept = problem.weight / jnp.where(near.weight > 0, near.weight, 1)
    eased = jnp.where(near.penalty > 0, 1 - problem.l2[:, None] / problem.scale**2 / near.penalty, 0)
    lost = jnp.maximum(1 - kept, 0) @ near.leverage + jnp.maximum(eased.max(-1), 0)
    hat = (problem.weight == 0).astype(X.dtype) @ near.hat

    def step(inputs: tuple[Problem, Array], state: _Progress) -> tuple[_Progress, Array]:
        part, hat = inputs
        before = state.solution
        lanes = batch(loss, X, part)
        risk, residual = lanes.risk_and_residual(lanes.margins(before.theta))
        whitened = lanes.gradient(before.theta, residual).reshape(len(risk), -1) @ whitener.T
        decrement = jnp.sum(whitened**2, -1)
        newton = (whitened @ whitener).reshape(before.theta.shape)
        value = risk + lanes.regularizer(before.theta) - decrement / 2
        shrinking = decrement <= _SLOWEST * state.decrement
        settled = decrement * hat <= jnp.maximum(_MARGIN_ERROR * part.tolerance, 1e3 * eps) ** 2
        close = settled & (decrement <= jnp.maximum(part.tolerance, eps) * value)
        # A row whose slope has halved may have lost its curvature too, as an outlier does once it is let go.
        faded = (2 * jnp.abs(residual).sum(1) < near.pull).astype(X.dtype) @ near.leverage
        shrinking &= faded <= _MOST_LOST
        close &= shrinking
        theta = before.theta - project(newton, part.free)
        steps = before.iterations + 1
        after = _Progress(Solution(theta, value, steps, close, before.vanished), decrement)
        return after, shrinking & ~close & (steps < part.max_iterations)

    def afresh(part: Problem, state: Solution) -> tuple[Solution, Array]:
        part = part._replace(tolerance=jnp.minimum(part.tolerance, TIGHT))
        nothing = jax.tree.map(jnp.zeros_like, state)
        if direct.suits(loss, X, lanes=1):  # Its proof holds from any start.
            found = direct.minimize_logistic(X, part, nothing._replace(theta=state.theta))
        else:
            found = minimize_lanes(loss, X, part, nothing)
        return found, jnp.zeros_like(found.converged)

    begun = _Progress(start._replace(theta=start.theta + near.theta), jnp.full_like(hat, jnp.inf))
    found = _in_turns(step, _BLOCK, (problem, hat), begun, lost <= _MOST_LOST).solution
    scale = per_coefficient(problem.scale, 1)
    found = found._replace(theta=jnp.where(scale == 0, 0, found.theta / scale))
    return _in_turns(afresh, 1, problem, found, ~found.converged)


def _in_turns(
    advance: Callable[[Any, T], tuple[T, Array]], size: int, inputs: Any, state: T, active: Array
) -> T:
    """Advance `size` active lanes at a time until none is left, so that finished ones cost nothing."""

    def turn(carried: tuple[T, Array]) -> tuple[T, Array]:
        state, active = carried
        chosen = jnp.flatnonzero(active, size=min(size, len(active)), fill_value=len(active))
        results = advance(*jax.tree.map(lambda a: a.at[chosen].get(mode="clip"), (inputs, state)))
        return jax.tree.map(lambda a, new: a.at[chosen].set(new, mode="drop"), carried, results)

    def any_active(carried: tuple[T, Array]) -> Array:
        _, active = carried
        return active.any()

    state, _ = jax.lax.while_loop(any_active, turn, (state, active))
    return state
