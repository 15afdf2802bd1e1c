"""Preconditioned nonlinear conjugate gradients, with all lanes in the same two matrix products.

Work goes in rounds. A round builds a preconditioner where the lanes stand, then iterates. A lane stops
when its estimated gap to the optimum is within tolerance. That estimate rests on the preconditioner,
so it counts only if the preconditioner fits the lane's own rows and is still fresh; otherwise the lane
waits for the next round.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxclass.solvers import preconditioner
from jaxclass.solvers.batch import Batch, batch, dot, each
from jaxclass.solvers.line_search import Point, line_search
from jaxclass.solvers.problem import Loss, Problem, Solution, project

_FIRST_ROUND = 10  # Iterations. Each later round may take as many as all before it.
_SHORTEST = 1e-5  # A shorter step shows that curvature has far outgrown the preconditioner.
_VANISHED = 1e-6  # Of the loss at theta = 0.


class _Descent(NamedTuple):
    theta: Array
    z: Array
    regularizer: Array
    point: Point
    direction: Array
    newton: Array  # The preconditioned gradient of the step before,
    decrement: Array  # and its product with that gradient.
    steps: Array
    running: Array
    close: Array


class _Rounds(NamedTuple):
    solution: Solution
    active: Array
    unserved: Array  # Lanes that the last preconditioner did not fit.


def minimize_lanes(loss: Loss, X: Any, problem: Problem, start: Solution) -> Solution:
    """Solve every lane of `problem` over the one X."""
    lanes = batch(loss, X, problem)
    at_zero, theta = lanes.risk_at_zero(), project(start.theta * lanes.scale, problem.free)
    everyone = jnp.ones_like(start.converged)
    solution = jax.lax.while_loop(
        lambda state: state.active.any(),
        lambda state: _round(lanes, at_zero, state),
        _Rounds(start._replace(theta=theta), everyone, ~everyone),
    ).solution
    return solution._replace(theta=solution.theta * lanes.unscale)


def _round(lanes: Batch, at_zero: Array, state: _Rounds) -> _Rounds:
    problem, (before, active, unserved) = lanes.problem, state
    z = lanes.margins(before.theta)
    # A guess that is worse than no guess, or not finite, is dropped.
    good_start = lanes.risk(z) + lanes.regularizer(before.theta) <= at_zero
    keep = each(good_start | (before.iterations > 0))
    theta, z = jnp.where(keep, before.theta, 0), jnp.where(keep, z, 0)

    # Lanes that a mixture could not serve take turns to have the preconditioner made from their own rows.
    led = unserved.any()
    leader = led & (jnp.arange(len(active)) == jnp.argmax(unserved))
    members = jnp.where(led, leader, active)[:, None] & problem.free
    built = preconditioner.build(lanes, lanes.curvature(z), members)
    if built.trusted is None:
        trusted, taking_part = jnp.ones_like(active), active
    else:
        trusted = leader | jnp.all(built.trusted.T | ~problem.free, -1)
        taking_part = active & (trusted | ~led)
    allowed = jnp.minimum(
        jnp.maximum(before.iterations, _FIRST_ROUND * (3 if built.whitener is None else 1)),
        problem.max_iterations - before.iterations,
    )
    floor = jnp.where((problem.l2 == 0) & (at_zero > 0), _VANISHED * at_zero, -1)
    end = descend(lanes, built, theta, z, jnp.where(taking_part, allowed, 0), floor)

    stale = preconditioner.is_stale(built, lanes, lanes.curvature(end.z)) & problem.free
    vanished = taking_part & (jnp.abs(end.point.value) <= floor)
    converged = end.close & trusted & ~stale.any(-1) & ~vanished
    stuck = trusted & (end.steps == 1) & (end.point.step == 0)
    after = Solution(
        end.theta,
        end.point.value,
        before.iterations + end.steps,
        before.converged | converged,
        before.vanished | vanished,
    )
    spent = (after.iterations >= problem.max_iterations) | ~jnp.isfinite(after.objective)
    active = active & ~(converged | vanished | stuck | spent)
    return _Rounds(after, active, active & ~trusted)


def descend(
    lanes: Batch, built: preconditioner.Preconditioner, theta: Array, z: Array, allowed: Array, floor: Array
) -> _Descent:
    """Iterate until each lane is close, has taken its `allowed` steps, or has fallen to `floor`."""
    problem = lanes.problem
    tolerance = jnp.maximum(problem.tolerance, 1e3 * jnp.finfo(z.dtype).eps ** 2)

    def iterate(state: _Descent) -> _Descent:
        gradient = lanes.gradient(state.theta, state.point.residual)
        newton = project(built.solve(gradient), problem.free)
        decrement = dot(gradient, newton)
        # Polak and Ribiere's rule, restarted whenever it would not lead downhill.
        memory = (decrement - dot(gradient, state.newton)) / state.decrement
        carried = memory * dot(gradient, state.direction)
        remember = (memory > 0) & (carried < decrement / 2)
        direction = jnp.where(each(remember), each(memory) * state.direction, 0) - newton
        usable = state.running & jnp.isfinite(decrement)
        direction = jnp.where(each(usable), direction, 0)
        along = lanes.margins(direction)

        pull = lanes.penalty * state.theta - lanes.tilt
        rise, bend = dot(pull, direction), dot(lanes.penalty * direction, direction)

        def regularizer(step: Array) -> Array:
            return state.regularizer + step * (rise + step * bend / 2)

        def evaluate(step: Array) -> Point:
            risk, residual = lanes.risk_and_residual(state.z + each(step) * along)
            return Point(step, risk + regularizer(step), dot(residual, along) + rise + step * bend, residual)

        origin = state.point._replace(slope=jnp.where(usable, jnp.where(remember, carried, 0) - decrement, 0))
        point = line_search(evaluate, origin, state.point.step, usable)

        # Newton's decrement, corrected by the step really taken. Many steps mean a poor preconditioner,
        # whose estimate is too hopeful.
        steps = state.steps + state.running
        gap = decrement / 2 * jnp.maximum(point.step, 1) * jnp.maximum(steps.astype(z.dtype) / 4, 1)
        gap = jnp.minimum(gap * built.doubt.max(0), jnp.maximum(gap, built.most_gap(gradient, lanes.penalty)))
        close = state.running & (jnp.abs(gap) <= tolerance * jnp.abs(point.value))
        running = (
            usable & ~close & (steps < allowed) & (point.step > _SHORTEST) & (jnp.abs(point.value) > floor)
        )
        return _Descent(
            state.theta + each(point.step) * direction,
            state.z + each(point.step) * along,
            regularizer(point.step),
            point._replace(step=jnp.where(state.running, point.step, state.point.step)),
            direction,
            newton,
            decrement,
            steps,
            running,
            state.close | close,
        )

    risk, residual = lanes.risk_and_residual(z)
    one, nowhere, running = jnp.ones_like(risk), jnp.zeros_like(theta), allowed > 0
    regularizer = lanes.regularizer(theta)
    point = Point(one, risk + regularizer, one, residual)
    start = _Descent(
        theta, z, regularizer, point, nowhere, nowhere, one, 0 * allowed, running, jnp.zeros_like(running)
    )
    return jax.lax.while_loop(lambda state: state.running.any(), iterate, start)
