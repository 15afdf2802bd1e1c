"""Preconditioned nonlinear conjugate gradients, with all lanes in the same two matrix products.

Work goes in rounds. A round builds a preconditioner where the lanes stand, then iterates. A lane stops
when its estimated gap to the optimum is within tolerance, and is converged once that is confirmed on its own
rows. Otherwise it waits for the next round.

The estimate is Newton's decrement. On tall data it is confirmed by the length of the gradient, where the
penalty makes that a bound, or else by an `audit` of the preconditioner. Where curvature hangs on single rows,
or there is no factor, it takes the duality gap.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclass.core.data import Matrix
from jaxclass.native.library import unless_interrupted
from jaxclass.solvers import preconditioner
from jaxclass.solvers.audit import Audit, audit
from jaxclass.solvers.duality import balanced, duality_gap
from jaxclass.solvers.problem import (
    HIDDEN,
    TINY,
    VANISHED,
    Batch,
    ModelLoss,
    Problem,
    Solution,
    batch,
    dot,
    each,
    is_factored,
    project,
    proven_tolerance,
)

_FIRST_ROUND = 10  # Iterations. Each later round may take as many as all before it.
_SHORTEST = 1e-5  # A shorter step shows that curvature has far outgrown the preconditioner.
_AIM = 0.625  # Of the proven tolerance, as the last step may still raise the gradient.
_LOOK_AHEAD = 8  # Newton steps. A factor that is still fresh may be this many times too stiff.
_MOST_REFUTED = 40  # Estimates, after which a lane gives up. An outlier's margin gains 1 or more with each.

_FLAT = 0.15  # A step is good once the slope has fallen to this share of the first.
_MAX_TRIALS = 30  # Each may grow a step tenfold, so they span most of float32's range.


class Point(NamedTuple):
    step: Float[Array, " lanes"]
    value: Float[Array, " lanes"]
    slope: Float[Array, " lanes"]
    residual: Array  # The loss's gradient in the margins, which the next iteration needs.


class _Descent(NamedTuple):
    theta: Array
    z: Array
    regularizer: Array
    point: Point
    direction: Array
    stretch: Array  # The ratio of the last best step to the predicted one.
    newton: Array  # The preconditioned gradient of the step before,
    decrement: Array  # and its product with that gradient.
    steps: Array
    running: Array
    close: Array
    bounded: Array  # It is close, and the penalty alone bounds its gap within the proven tolerance.


class _Rounds(NamedTuple):
    solution: Solution
    active: Array
    unserved: Array  # Lanes that the last preconditioner did not fit.
    refuted: Array  # How often a lane's estimate was not confirmed.


def minimize_lanes(loss: ModelLoss, X: Matrix, problem: Problem, start: Solution) -> Solution:
    """Solve every lane of `problem` over the one X."""
    lanes = batch(loss, X, problem)
    at_zero = lanes.risk_at_zero()
    theta = project(start.theta * lanes.scale, problem.free)
    everyone = jnp.ones_like(start.converged)
    solution = jax.lax.while_loop(
        lambda state: state.active.any(),
        lambda state: _round(loss, lanes, at_zero, state),
        _Rounds(start._replace(theta=theta), everyone, ~everyone, jnp.zeros_like(start.iterations)),
    ).solution
    return solution._replace(theta=solution.theta * lanes.unscale)


def _round(loss: ModelLoss, lanes: Batch, at_zero: Array, state: _Rounds) -> _Rounds:
    problem = lanes.problem
    before, active, unserved, refuted = state
    z = lanes.margins(before.theta)
    # A guess that is worse than no guess, or not finite, is dropped.
    good_start = lanes.risk(z) + lanes.regularizer(before.theta) <= at_zero
    keep = each(good_start | (before.iterations > 0))
    theta = jnp.where(keep, before.theta, 0)
    z = jnp.where(keep, z, 0)

    # Lanes that a mixture could not serve take turns to have the preconditioner made from their own rows.
    led = unserved.any()
    leader = led & (jnp.arange(len(active)) == jnp.argmax(unserved))
    members = jnp.where(led, leader, active)[:, None] & problem.free
    curvature = lanes.curvature(z)
    built = preconditioner.build(lanes, curvature, members)
    if built.trusted is None:
        trusted = jnp.ones_like(active)
        taking_part = active
    else:
        trusted = leader | preconditioner.in_every_output(built.trusted, problem.free)
        taking_part = active & (trusted | ~led)
    allowed = jnp.minimum(
        jnp.maximum(before.iterations, _FIRST_ROUND * (3 if built.whitener is None else 1)),
        problem.max_iterations - before.iterations,
    )
    floor = jnp.where((problem.l2 == 0) & (at_zero > 0), VANISHED * at_zero, -1)
    needs_gap = _needs_gap(loss, lanes)
    most_gap = jnp.where(problem.l2 > 0, _AIM * proven_tolerance(problem), jnp.inf) if needs_gap else None
    allowed = jnp.where(taking_part, allowed, 0)
    # With no factor the products are sparse or wide, and memory is better spent on lanes.
    row_curvature = None if built.whitener is None else curvature
    end = descend(lanes, built, theta, z, allowed, floor, most_gap, row_curvature)

    vanished = taking_part & (jnp.abs(end.point.value) <= floor)
    resolved = built.is_resolved(problem.free)
    if needs_gap:
        small = jax.lax.cond(
            end.close.any(), lambda: _gap_is_small(loss, lanes, built, end), lambda: end.close
        )
        proven = end.close & small & (problem.l2 != 0)  # With no penalty, no gap is finite.
    else:
        proven = end.bounded & resolved
    found = jax.lax.cond(
        jnp.any(end.close & ~proven),
        lambda: audit(built, lanes, _lasting_curvature(lanes, end)),
        lambda: Audit(jnp.ones_like(proven), proven),
    )
    if built.trusted is not None:
        trusted &= leader | found.fitted
    trusted |= proven
    audit_suffices = problem.l2 == 0 if needs_gap else True
    confirmed = proven | (found.lasts & audit_suffices)
    settled = end.close & trusted & confirmed
    converged = settled & (proven | (resolved & found.fitted)) & ~vanished
    refuted += end.close & trusted & ~confirmed
    stuck = trusted & (end.steps == 1) & (end.point.step == 0)
    after = Solution(
        end.theta,
        end.point.value,
        before.iterations + end.steps,
        before.converged | converged,
        before.vanished | vanished,
    )
    spent = (after.iterations >= problem.max_iterations) | ~jnp.isfinite(after.objective)
    active = active & ~(settled | vanished | stuck | spent | (refuted >= _MOST_REFUTED))
    return _Rounds(after, active, active & ~trusted, refuted)


def _needs_gap(loss: ModelLoss, lanes: Batch) -> bool:
    if lanes.problem.tilt is not None:  # A linear solve, whose quadratic model is exact.
        return False
    n, d = lanes.X.shape
    return loss.has_corner or n < 2 * d or not is_factored(lanes.X, lanes.problem)


def _lasting_curvature(lanes: Batch, end: _Descent) -> Array:
    """What each row keeps of it over several more of Newton's steps."""
    ahead = end.z - _LOOK_AHEAD * lanes.margins(end.newton)
    return jnp.minimum(lanes.curvature(end.z), lanes.curvature(ahead))


def _gap_is_small(
    loss: ModelLoss, lanes: Batch, built: preconditioner.Preconditioner, end: _Descent
) -> Array:
    dual = jax.vmap(balanced)(end.point.residual)
    magnitude = built.magnitude(lanes.penalty)
    gap = duality_gap(loss, lanes, end.theta, end.z, dual, lanes.pull_back(dual), magnitude)
    return gap <= proven_tolerance(lanes.problem) * jnp.abs(end.point.value)


def descend(
    lanes: Batch,
    built: preconditioner.Preconditioner,
    theta: Array,
    z: Array,
    allowed: Array,
    floor: Array,
    most_gap: Array | None = None,
    row_curvature: Array | None = None,
) -> _Descent:
    """Iterate until each lane is close, has taken its `allowed` steps, or has fallen to `floor`.

    To be close, the gap that the penalty alone bounds must also be within the share `most_gap` of J.
    With the `row_curvature` at the start, most line searches end at their first trial.
    """
    problem = lanes.problem
    tolerance = jnp.maximum(problem.tolerance, 1e3 * jnp.finfo(z.dtype).eps ** 2)
    is_penalized = jnp.all(lanes.penalty[..., :-1] > TINY, (1, 2))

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
        rise = dot(pull, direction)
        curvature = dot(lanes.penalty * direction, direction)

        def regularizer(step: Array) -> Array:
            return state.regularizer + step * (rise + step * curvature / 2)

        def evaluate(step: Array) -> Point:
            risk, residual = lanes.risk_and_residual(state.z + each(step) * along)
            return Point(
                step, risk + regularizer(step), dot(residual, along) + rise + step * curvature, residual
            )

        origin = state.point._replace(slope=jnp.where(usable, jnp.where(remember, carried, 0) - decrement, 0))
        if row_curvature is None:
            predicted = jnp.ones_like(curvature)
        else:
            predicted = -origin.slope / (dot(row_curvature * along, along) + curvature)
        guess = state.stretch * predicted
        guess = jnp.where((guess > 0) & (guess < jnp.inf), guess, state.point.step)
        point = line_search(evaluate, origin, guess, usable)
        best = point.step * origin.slope / (origin.slope - point.slope)  # By the secant.

        # Newton's decrement, corrected by the step really taken. Many steps mean a poor preconditioner,
        # whose estimate is too hopeful.
        steps = state.steps + state.running
        gap = decrement / 2 * jnp.maximum(point.step, 1) * jnp.maximum(steps.astype(z.dtype) / 4, 1)
        bound = built.most_gap(gradient, lanes.penalty)
        gap = jnp.minimum(gap * built.safety.max(0), jnp.maximum(gap, bound))
        close = state.running & (jnp.abs(gap) <= tolerance * jnp.abs(point.value))
        if most_gap is not None:
            close &= ~(bound > most_gap * jnp.abs(point.value))
        running = (
            usable & ~close & (steps < allowed) & (point.step > _SHORTEST) & (jnp.abs(point.value) > floor)
        )
        is_bounded = is_penalized & (bound <= HIDDEN * tolerance * jnp.abs(point.value))
        return _Descent(
            theta=state.theta + each(point.step) * direction,
            z=state.z + each(point.step) * along,
            regularizer=regularizer(point.step),
            point=point._replace(step=jnp.where(state.running, point.step, state.point.step)),
            direction=direction,
            stretch=best / predicted,
            newton=jnp.where(each(state.running), newton, state.newton),
            decrement=decrement,
            steps=steps,
            running=running,
            close=state.close | close,
            bounded=state.bounded | (close & is_bounded),
        )

    risk, residual = lanes.risk_and_residual(z)
    one = jnp.ones_like(risk)
    nowhere = jnp.zeros_like(theta)
    nobody = jnp.zeros_like(is_penalized)
    regularizer = lanes.regularizer(theta)
    start = _Descent(
        theta=theta,
        z=z,
        regularizer=regularizer,
        point=Point(one, risk + regularizer, one, residual),
        direction=nowhere,
        stretch=one,
        newton=nowhere,
        decrement=one,
        steps=jnp.zeros_like(allowed),
        running=allowed > 0,
        close=nobody,
        bounded=nobody,
    )
    return jax.lax.while_loop(lambda state: unless_interrupted(state.running.any(), lanes.X), iterate, start)


class _Search(NamedTuple):
    point: Point
    trial: Array
    low: Array  # Rows of (step, slope): the longest step known to be too short,
    high: Array  # and the shortest known to be too long.
    done: Array
    trials: Array


def line_search(
    evaluate: Callable[[Array], Point], origin: Point, guess: Array, running: Bool[Array, " lanes"]
) -> Point:
    """A point near the minimum along each lane's line; its step is 0 where none was found.

    It steers by slopes, which stay accurate long after differences of float32 values are noise.
    """
    ceiling = origin.value + 100 * jnp.finfo(guess.dtype).eps * jnp.abs(origin.value)

    def try_once(search: _Search) -> _Search:
        point = evaluate(search.trial)
        sound = (point.value <= ceiling) & jnp.isfinite(point.slope)
        flat = sound & (jnp.abs(point.slope) <= -_FLAT * origin.slope)
        done = search.done | flat | (search.trial == search.low[0])
        short = sound & (point.slope < 0)
        here = jnp.stack([point.step, point.slope])
        low = jnp.where(short, here, search.low)
        high = jnp.where(short, search.high, here)
        give_up = (search.trials >= _MAX_TRIALS) | (low[0] >= 0.999 * high[0])
        trial = jnp.where(give_up, low[0], _next_trial(low, high, origin.slope))
        return _Search(point, jnp.where(done, search.trial, trial), low, high, done, search.trials + 1)

    first = jnp.where(running & (origin.slope < 0), guess, 0)
    low = jnp.stack([jnp.zeros_like(guess), origin.slope])
    start = _Search(origin, first, low, jnp.full_like(low, jnp.inf), jnp.zeros_like(running), jnp.int32(0))
    return jax.lax.while_loop(lambda search: ~search.done.all(), try_once, start).point


def _next_trial(low: Array, high: Array, first_slope: Array) -> Array:
    short, falling = low
    long, rising = high
    beyond = short / jnp.clip(1 - falling / first_slope, 0.1, 0.9)
    share = jnp.where((rising > 0) & (rising < jnp.inf), falling / (falling - rising), 0.1)
    between = short + (long - short) * jnp.clip(share, jnp.where(short > 0, 0.1, 1e-3), 0.9)
    wide = (short > 0) & (long > 10 * short)
    return jnp.where(long == jnp.inf, beyond, jnp.where(wide, jnp.sqrt(short) * jnp.sqrt(long), between))
