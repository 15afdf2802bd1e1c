"""The sturdy solver: Newton's method in float64, one lane at a time, for lanes that the quick ones fail.

The corners of a hinge and of the L1 penalty are rounded by logarithmic barriers, which narrow as the gap
falls, as in an interior-point method. A Newton step predicts a new slope for every term, and those slopes
balance, so they give a duality gap even with no penalty. The gap is infinite while the step would move some
row's margin so far that its slope changed sign, as it does beside an outlier.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.joined import Compressed
from jaxclass.core.views import multiply, squares
from jaxclass.native.library import unless_interrupted
from jaxclass.solvers import hessian
from jaxclass.solvers.duality import loss_gap, penalty_gap
from jaxclass.solvers.problem import (
    VANISHED,
    Derivatives,
    ModelLoss,
    Problem,
    is_wide,
    margins,
    objective,
    per_coefficient,
    ridge,
    strengths,
    unpenalized,
)

_AIM = 1e-9  # Steps are few by then, and so small a gap tells zeros and support rows from the rest.
_MOST_STEPS = 500  # Five times the 100 that `with_patience` expects of a hard lane.
_PATIENCE = 30  # Steps with no better proof, after which a lane that has one stops.
_IMBALANCE = 1e-3  # Of the terms of a sum. A solved equation leaves far less, and an unsolved one all.
# A row with a smaller slope is left out of the Hessian, which can only lower the bound. The first value keeps
# every outlier that can hold a hyperplane in place. An unpenalized fit tries the second on every other step,
# to let go of rows that some feature separates, whose margins would grow for ever.
_LEAST_SLOPES = (1e-22, 1e-10)
# Of a feature's squares. It is far below any curvature that float64 resolves, but keeps rounding error in the
# gradient from carrying coefficients so far along a flat direction that the margins lose their digits.
_DAMPING = 1e-24
# A wide X is rotated in units where each feature's penalty has curvature 1. With less than this in place of
# a penalty, an unpenalized feature would drown the digits of the others.
_WIDE_DAMPING = 1e-10
_OFF_THE_CORNER = 1e-6
_NARROWING = 10  # The next barrier aims at a gap this many times smaller.
_STEP_EXPONENTS = (-80.0, 6.0)  # The line search bisects between these powers of 2,
_BISECTIONS = 56  # down to float64's last digit.


class Optimum(NamedTuple):
    theta: Float[Array, "outputs d+1"]
    lower_bound: Float[Array, ""]  # Of J, or -inf.
    steps: Int[Array, ""]
    vanished: Bool[Array, ""]
    slope: Float[Array, "outputs n"]  # Of each row's loss, as in the proof.


class _State(NamedTuple):
    theta: Array
    barrier: Array
    best: Optimum
    best_gap: Array  # As a share of J.
    idle: Array  # Steps since `best` was found.
    going: Array


def minimize(loss: ModelLoss, X: Array | Compressed, problem: Problem, start: Array) -> Optimum:
    """The best proven point on the way from `start`, or the last point if none was proven."""
    J = functools.partial(objective, loss, X, problem)
    at_zero = J(jnp.zeros_like(start))
    # From exactly on a corner, a step as short as a tiny barrier would be lost in rounding.
    start = start * (1 + _OFF_THE_CORNER) if loss.has_corner else start
    start = jnp.where(J(start) <= at_zero, start, 0)
    l1 = 0 if problem.l1 is None else problem.l1
    corners = loss.has_corner * jnp.sum(problem.weight > 0) + (l1 > 0) * start.size
    corners = jnp.maximum(corners, 1)
    may_separate = (problem.l2 == 0) & (l1 == 0) if problem.factors is None else unpenalized(problem).any()
    floor = jnp.where(may_separate & (at_zero > 0), VANISHED * at_zero, -1)
    aim = jnp.clip(problem.tolerance, 1e-13, _AIM)

    def iterate(state: _State) -> _State:
        least = jnp.array(_LEAST_SLOPES)[state.best.steps % 2 * may_separate]
        line = _newton_line(loss, X, problem, state.theta, state.barrier, least)
        value = J(state.theta)
        gap, slope = _prove(loss, X, problem, line)
        share = jnp.where(gap == 0, 0, gap / jnp.abs(value))
        vanished = jnp.abs(value) <= floor
        steps = state.best.steps + 1
        better = (share < state.best_gap) | (state.best_gap == jnp.inf) | vanished
        here = Optimum(state.theta, value - gap, steps, vanished, slope)
        best = jax.tree.map(functools.partial(jnp.where, better), here, state.best._replace(steps=steps))
        idle = jnp.where(better, 0, state.idle + 1)
        going = (share > aim) & (idle < _PATIENCE) & ~vanished & jnp.isfinite(value)
        return _State(
            theta=state.theta + _step_length(loss, problem, line) * line.direction,
            barrier=jnp.minimum(state.barrier, gap / corners / _NARROWING),
            best=best,
            best_gap=jnp.minimum(share, state.best_gap),
            idle=idle,
            going=going & (steps < jnp.minimum(problem.max_iterations, _MOST_STEPS)),
        )

    unproven = Optimum(start, -jnp.inf, jnp.int32(0), False, jnp.zeros((len(start), len(X))))  # pyright: ignore[reportArgumentType]
    first = _State(start, jnp.abs(J(start)) / corners, unproven, jnp.inf, 0, True)  # pyright: ignore[reportArgumentType]
    best = jax.lax.while_loop(lambda state: unless_interrupted(state.going, X), iterate, first).best
    return best if problem.l1 is None else best._replace(theta=_with_exact_zeros(loss, X, problem, best))


class _Line(NamedTuple):
    """A point, the derivatives of the rounded J there, and Newton's direction."""

    theta: Float[Array, "outputs d+1"]
    z: Float[Array, "outputs n"]
    barrier: Float[Array, ""]
    of_loss: Derivatives
    direction: Float[Array, "outputs d+1"]
    along: Float[Array, "outputs n"]  # What `direction` adds to z.


def _loss_derivatives(
    loss: ModelLoss, problem: Problem, z: Array, barrier: Array, least: Array
) -> Derivatives:
    """Every row has the same barrier in J, whatever its weight."""
    return loss.derivatives(
        z, problem.args, barrier / jnp.where(problem.weight > 0, problem.weight, 1), least
    )


def _penalty_derivatives(problem: Problem, w: Array, barrier: Array) -> tuple[Array, Array]:
    """The slope and curvature of l2/2 w^2, plus the least l1 s - barrier log(s^2 - w^2) over s."""
    l1, l2 = strengths(problem)
    if problem.l1 is None:
        return l2 * w, jnp.full_like(w, l2)
    radius = jnp.hypot(barrier, l1 * w)
    secant = l1**2 / (barrier + radius)
    return (l2 + secant) * w, l2 + secant * barrier / radius


def _newton_line(
    loss: ModelLoss, X: Array | Compressed, problem: Problem, theta: Array, barrier: Array, least: Array
) -> _Line:
    scale = per_coefficient(problem.scale, 1)
    z = margins(X, theta * scale, problem)
    of_loss = _loss_derivatives(loss, problem, z, barrier, least)
    slope, curvature = _penalty_derivatives(problem, theta[:, :-1], barrier)
    pull = _row_factors(problem) ** 2 * problem.weight * jnp.abs(of_loss.slope)
    share = _DAMPING
    if problem.factors is not None and is_wide(X):
        share = jnp.where(unpenalized(problem), _WIDE_DAMPING, _DAMPING)
    damping = share * multiply(pull, squares(X)) * problem.scale**2
    direction = hessian.newton_step(X, problem, of_loss, slope, curvature + damping)
    direction = jnp.where(problem.free[:, None] & (scale != 0), direction, 0)
    return _Line(theta, z, barrier, of_loss, direction, margins(X, direction * scale, problem))


def _row_factors(problem: Problem) -> Array | int:
    return 1 if problem.row_scale is None else problem.row_scale


def _prove(loss: ModelLoss, X: Array | Compressed, problem: Problem, line: _Line) -> tuple[Array, Array]:
    """The duality gap, and the rows' slopes that prove it."""
    w = line.theta[:, :-1]
    of_loss = line.of_loss
    change = jnp.einsum("nko,nkc,cn->on", of_loss.root, of_loss.root, line.along)
    of_rows = of_loss.slope + change
    slope, curvature = _penalty_derivatives(problem, w, line.barrier)
    of_penalty = slope + curvature * line.direction[:, :-1]
    gap = loss_gap(loss, problem, line.z, of_rows) + penalty_gap(problem, w, of_penalty)

    # An outlier's step takes its slope to almost exactly 0, where rounding would decide. Twice it does not.
    holds = loss_gap(loss, problem, line.z, of_rows + change) < jnp.inf
    holds &= _is_balanced(X, problem, of_rows, of_penalty, jnp.abs(of_loss.slope) + jnp.abs(change))
    return jnp.where(holds & ~jnp.isnan(gap), jnp.abs(gap), jnp.inf), of_rows


def _is_balanced(
    X: Array | Compressed, problem: Problem, of_rows: Array, of_penalty: Array, size: Array
) -> Array:
    """Whether the step did solve Newton's equation, as it cannot where there is slope but no curvature."""
    factor = problem.weight * _row_factors(problem)
    pull = multiply(factor * of_rows, X) * problem.scale
    terms = multiply(factor * size, X.map(jnp.abs) if isinstance(X, Compressed) else jnp.abs(X))
    allowed = _IMBALANCE * (terms * jnp.abs(problem.scale) + jnp.abs(of_penalty))
    for_w = jnp.abs(pull + of_penalty) <= allowed
    for_intercept = jnp.abs(of_rows @ problem.weight) <= _IMBALANCE * (size @ problem.weight)
    return jnp.all((for_w | (terms == 0)) & for_intercept[:, None] | ~problem.free[:, None])


def _step_length(loss: ModelLoss, problem: Problem, line: _Line) -> Array:
    """Where the rounded J stops falling along the line."""

    def J(length: Array) -> Array:
        w = (line.theta + length * line.direction)[:, :-1]
        risk = problem.weight @ loss.value(line.z + length * line.along, problem.args)
        return risk + ridge(problem, w)

    def is_short(length: Array) -> Array:
        w = (line.theta + length * line.direction)[:, :-1]
        of_loss = _loss_derivatives(
            loss, problem, line.z + length * line.along, line.barrier, jnp.array(_LEAST_SLOPES[0])
        )
        slope = jnp.sum(problem.weight * of_loss.slope * line.along)
        slope += jnp.sum(_penalty_derivatives(problem, w, line.barrier)[0] * line.direction[:, :-1])
        if loss.has_corner or problem.l1 is not None:
            return slope < 0
        # A loss that is not convex may fall again, beyond a rise.
        return (slope < 0) & (J(length) <= start + 1e-12 * jnp.abs(start))

    def bisect(_: Array, ends: Array) -> Array:
        middle = ends.mean()
        return ends.at[jnp.where(is_short(2**middle), 0, 1)].set(middle)

    start = J(jnp.zeros(()))
    return 2 ** jax.lax.fori_loop(0, _BISECTIONS, bisect, jnp.array(_STEP_EXPONENTS))[0]


def _with_exact_zeros(loss: ModelLoss, X: Array | Compressed, problem: Problem, best: Optimum) -> Array:
    """The barrier leaves an unused coefficient near gap / l1. One on an outlier is as small, but in use."""
    value = objective(loss, X, problem, best.theta)
    size = jnp.abs(best.theta[:, :-1])
    length = jnp.sqrt(multiply(jnp.sign(problem.weight), squares(X))) * jnp.abs(problem.scale)
    l1, _ = strengths(problem)
    unused = (l1 * size <= 10 * (value - best.lower_bound)) & (size * length < 0.1)
    if problem.factors is not None:
        unused &= l1 > 0
    sparser = best.theta.at[:, :-1].multiply(~unused)
    return jnp.where(objective(loss, X, problem, sparser) <= value * (1 + 1e-5), sparser, best.theta)
