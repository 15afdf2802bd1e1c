"""Newton's method for small two-class logistic problems, each lane with its own Hessian.

It is one loop with no branch, and compiles in a fraction of the general solver's time. A lane that it cannot
prove is left to a second try.

The proof is a duality gap. Take as dual point the slopes that the Newton step predicts for the rows. If the
step moves the margin of every row that has curvature by less than 1, the log-loss does have those slopes.
The gap is then a sum of Kullback-Leibler divergences, each below its chi-square, whose sum is within Newton's
decrement.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.data import Matrix
from jaxclass.core.joined import Compressed
from jaxclass.solvers.conjugate import minimize_lanes
from jaxclass.solvers.losses import LogLoss
from jaxclass.solvers.problem import TINY, VANISHED, ModelLoss, Problem, Solution, is_wide, proven_tolerance

_MOST_FLOPS = 2**27  # Multiply-adds for the Hessians of all lanes. Past it, sharing a factor pays.
_WIDEST = 128  # Features. Past it, LAPACK factors a Hessian far sooner.
_MOST_TRIALS = 100  # An outlier's margin gains about 1 with each, and its curvature underflows before 100.
_FARTHEST = 0.9  # That a margin may move. Any limit under 1 would do.
_ROUNDING = 1e-2  # The share of the gap that a step is taken to leave, however short it is.
_AT_ZERO = math.log(2)  # The objective.
_MOST_SAFETY = 1000.0  # By which the curvature that rounding invents may exceed the penalty.


def first_try(loss: ModelLoss, X: Matrix, problem: Problem, start: Solution) -> Solution:
    """Solve every lane, by Newton's method where that suits them and otherwise by the general solver."""
    if suits(loss, X, len(problem.l2)):
        return minimize_logistic(X, problem, start)
    return minimize_lanes(loss, X, problem, start)


def suits(loss: ModelLoss, X: Matrix, lanes: int) -> bool:
    n, d = X.shape
    is_small = d <= _WIDEST and lanes * n * d * d <= _MOST_FLOPS
    return is_small and not isinstance(X, Compressed) and not is_wide(X) and isinstance(loss, LogLoss)


class _Newton(NamedTuple):
    """The step from one point."""

    step: Float[Array, "lanes d+1"]
    decrement: Float[Array, " lanes"]
    safety: Float[Array, " lanes"]  # A factor on both, for rounding. It is inf if none would do.


class _State(NamedTuple):
    theta: Float[Array, "lanes d+1"]  # The best point so far, as (w, c).
    value: Float[Array, " lanes"]
    step: Float[Array, "lanes d+1"]  # To the next point to try.
    trials: Int[Array, " lanes"]
    converged: Bool[Array, " lanes"]
    running: Bool[Array, " lanes"]


def minimize_logistic(X: Float[Array, "n d"], problem: Problem, start: Solution) -> Solution:
    """Every lane of `problem`, whose `args` are the labels as +1 and -1."""
    y = problem.args
    weight = problem.weight
    eps = float(np.finfo(X.dtype).eps)
    is_w = np.arange(X.shape[1] + 1) < X.shape[1]
    A = jnp.pad(X, ((0, 0), (0, 1)), constant_values=1)
    # The scale moves into the penalty, so that all lanes act on the same X. Features of scale 0 stay at 0.
    scale = jnp.pad(problem.scale, ((0, 0), (0, 1)), constant_values=1)
    unscale = jnp.where(scale == 0, 0, 1 / scale)
    penalty = jnp.minimum(problem.l2[:, None] * unscale**2, 1 / TINY) * is_w
    tolerance = jnp.maximum(problem.tolerance, 1e3 * eps**2)
    most_trials = jnp.minimum(problem.max_iterations, _MOST_TRIALS)

    def has_vanished(value: Array) -> Array:
        return (problem.l2 == 0) & (value <= VANISHED * _AT_ZERO)

    def advance(state: _State) -> _State:
        theta = state.theta + state.step
        lead = jnp.where(weight > 0, y * jnp.inner(theta, A), 0)
        odds = jnp.exp(-jnp.abs(lead))
        loss = jnp.maximum(-lead, 0) + jnp.log1p(odds)
        value = jnp.sum(weight * loss, 1) + jnp.sum(penalty * theta * theta, 1) / 2
        residual = -y * weight * jnp.where(lead > 0, odds, 1) / (1 + odds)
        curvature = weight * odds / (1 + odds) ** 2
        newton = _newton(A, scale != 0, residual @ A + penalty * theta, curvature, penalty)

        move = jnp.where(curvature > 0, jnp.abs(jnp.inner(newton.step, A)), 0).max(1)
        better = state.running & (value <= state.value * (1 + 100 * eps))
        # What a whole step leaves of the gap is of the second order in its largest move.
        left = newton.decrement * jnp.minimum(move**2 / 2 + _ROUNDING, 1)
        close = better & (move <= _FARTHEST) & (left <= tolerance * value)
        close &= newton.decrement <= proven_tolerance(problem) * value
        rounding = (newton.safety - 1) * newton.decrement
        proven = close & (newton.safety * move <= _FARTHEST) & (rounding <= tolerance * value)
        hopeless = close & (newton.safety == np.inf)
        value = jnp.where(better, value - jnp.where(proven, newton.decrement / 2, 0), state.value)
        trials = state.trials + state.running
        return _State(
            theta=jnp.where(better[:, None], theta + jnp.where(proven[:, None], newton.step, 0), state.theta),
            value=value,
            # A point that is worse than the best is tried again, a quarter as far out.
            step=jnp.where(better[:, None], newton.step, state.step / 4),
            trials=trials,
            converged=state.converged | proven,
            running=state.running & ~proven & ~hopeless & ~has_vanished(value) & (trials < most_trials),
        )

    # The guess is the first step from 0, so one that is worse than no guess is shrunk.
    guess = start.theta[:, 0] * scale
    first = _State(
        theta=jnp.zeros_like(guess),
        value=jnp.full_like(start.objective, _AT_ZERO),
        step=jnp.where(jnp.isfinite(guess), guess, 0),
        trials=start.iterations,
        converged=start.converged,
        running=problem.free[:, 0] & (most_trials > 0),
    )
    end = lax.while_loop(lambda state: state.running.any(), advance, first)
    vanished = has_vanished(end.value)
    return Solution(
        (end.theta * unscale)[:, None], end.value, end.trials, end.converged & ~vanished, vanished
    )


class _Elimination(NamedTuple):
    """Right of its diagonal, `rows` holds what remains of the matrix, and left of it the inverse so far."""

    rows: Float[Array, "lanes d d"]
    pivot_row: Float[Array, "lanes 1 d"]  # Still to be subtracted,
    multiples: Float[Array, "lanes d 1"]  # this many times from each row.


def _inverse_factor(matrix: Float[Array, "lanes d d"]) -> Float[Array, "lanes d d"]:
    """The inverse of the Cholesky factor, by elimination in place.

    At this size LAPACK is no quicker, takes a tenth of a second to set up, and leaves threads spinning.
    A step's large operation has no branch and no index, so that XLA vectorizes it.
    """
    d = matrix.shape[-1]
    place = np.arange(d)

    def eliminate(pivot: Array, state: _Elimination) -> _Elimination:
        rows = state.rows - state.multiples * state.pivot_row
        row = lax.dynamic_index_in_dim(rows, pivot, 1, allow_negative_indices=False)
        size = lax.dynamic_index_in_dim(row, pivot, 2, allow_negative_indices=False)
        multiples = jnp.where(place > pivot, row / size, 0).mT
        with_identity = row + (place == pivot)  # The column that is cleared then takes the inverse's.
        return _Elimination(rows, with_identity, multiples)

    nothing = jnp.zeros_like(matrix[:, :1])
    rows = lax.fori_loop(0, d, eliminate, _Elimination(matrix, nothing, nothing.mT)).rows
    identity = np.eye(d, dtype=matrix.dtype)
    pivots = jnp.sum(rows * identity, 2, keepdims=True)
    return jnp.where(place < place[:, None], rows, identity) * lax.rsqrt(pivots)


def _newton(
    A: Float[Array, "n d+1"],
    used: Bool[Array, "lanes d+1"],
    gradient: Float[Array, "lanes d+1"],
    curvature: Float[Array, "lanes n"],
    penalty: Float[Array, "lanes d+1"],
) -> _Newton:
    """About each lane's own mean, where the intercept parts from w, and from the features' correlations."""
    d = A.shape[1] - 1
    eps = float(np.finfo(A.dtype).eps)
    identity = np.eye(d, dtype=A.dtype)
    sums = curvature @ A
    mass = jnp.maximum(sums[:, d:], TINY)
    mean = sums[:, :d] / mass
    slope = gradient[:, d:]
    penalty = jnp.maximum(penalty[:, :d], TINY)
    root = (A.T[:d] - mean[:, :, None]) * jnp.sqrt(curvature)[:, None]
    hessian = jnp.einsum("lan,lbn->lab", root, root)

    # The floor keeps rounding noise in a constant column from being taken for a direction.
    noise = 10 * eps * mass * mean**2
    diagonal = jnp.sum(hessian * identity, 2) + noise + penalty
    unit = jnp.where(used[:, :d], lax.rsqrt(diagonal), 0)
    jitter = 2 * (d + 8) * eps  # Rounding, which grows with the width, could otherwise break the factor.
    correlation = jnp.where(identity > 0, 1 + jitter, hessian * unit[:, None] * unit[:, :, None])
    whitener = _inverse_factor(correlation)

    whitened = jnp.sum(whitener * (unit * (gradient[:, :d] - slope * mean))[:, None], 2)
    for_w = -unit * jnp.sum(whitener * whitened[:, :, None], 1)
    for_c = -slope / mass - jnp.sum(mean * for_w, 1, keepdims=True)
    decrement = jnp.sum(whitened**2, 1) + (slope**2 / mass)[:, 0]

    # Jitter and noise invent curvature. Its share of the whole, in any direction, is at most this trace.
    invented = jitter + noise * unit**2
    share = jnp.sum(invented[:, None] * whitener**2, (1, 2))
    over_penalty = jnp.max(invented * diagonal / penalty, 1)
    by_penalty = jnp.where(over_penalty <= _MOST_SAFETY, 1 + over_penalty, np.inf)
    safety = jnp.where(share < 0.5, 1 / (1 - share), by_penalty)
    return _Newton(jnp.concatenate([for_w, for_c], 1), decrement, safety)
