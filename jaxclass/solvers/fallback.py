"""Solve again, by the sturdy solver in float64, the lanes that a quick solver could not prove."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.data import cast
from jaxclass.core.joined import Compressed
from jaxclass.core.views import multiply, squares
from jaxclass.solvers import newton
from jaxclass.solvers.lanes import as_lane
from jaxclass.solvers.losses import Hinge
from jaxclass.solvers.multipliers import Certified
from jaxclass.solvers.problem import (
    ModelLoss,
    Problem,
    Solution,
    margins,
    newton_unknowns,
    objective,
    per_coefficient,
    proven_tolerance,
)

T = TypeVar("T")

_MOST_COPIED = 2**26  # Entries of a float32 X. XLA sets aside room for the copy even if no lane needs it.
_ON_THE_MARGIN = 1e-4  # The barrier leaves support rows within about 1e-8 of it.


def is_possible(X: Array | Compressed, outputs: int) -> bool:
    stored = max(leaf.size for leaf in jax.tree.leaves(X))
    return newton_unknowns(X, outputs) is not None and (X.dtype == jnp.float64 or stored <= _MOST_COPIED)


def smooth(
    loss: ModelLoss, X: Array | Compressed, problem: Problem, found: Solution, needed: Array
) -> Solution:
    return as_lane(_where_needed, (_smooth, loss), X, (problem, needed), found, in_float64=True)


def hinge(hard: bool, X: Array | Compressed, problem: Problem, found: Certified, needed: Array) -> Certified:
    return as_lane(_where_needed, (_hinge, hard), X, (problem, needed), found, in_float64=True)


def _where_needed(
    options: tuple[Callable[..., T], object], X: Array | Compressed, lanes: tuple[Problem, Array], found: T
) -> T:
    solver, setting = options

    def again(problem: Problem, before: T) -> T:
        after = solver(setting, *cast((X, problem), jnp.float64), before)
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, before)

    def lane(inputs: tuple[tuple[Problem, Array], T]) -> T:
        (problem, needed), before = inputs
        return jax.lax.cond(needed, again, lambda _, before: before, problem, before)

    return jax.lax.map(lane, (lanes, found))


class _Stored(NamedTuple):
    """An optimum as the caller's precision holds it."""

    theta: Float[Array, "outputs d+1"]
    objective: Float[Array, ""]
    gap: Float[Array, ""]  # As a share of `objective`.
    lower_bound: Float[Array, ""]
    steps: Int[Array, ""]
    vanished: Bool[Array, ""]
    slope: Float[Array, "outputs n"]


def _minimize(loss: ModelLoss, X: Array | Compressed, problem: Problem, start: Array) -> _Stored:
    """Rounding theta to float32 may undo the optimum, so the gap is that of the rounded one."""
    found = newton.minimize(loss, X, problem, start.astype(jnp.float64))
    # A slight stretch keeps rows that are exactly on the margin from being rounded to its wrong side.
    stretches = jnp.array([1, 1 + 100 * jnp.finfo(start.dtype).eps])
    thetas = (stretches[:, None, None] * found.theta).astype(start.dtype).astype(jnp.float64)
    values = jax.lax.map(functools.partial(objective, loss, X, problem), thetas)
    best = values.argmin()
    excess = jnp.maximum(values[best] - found.lower_bound, 0)
    gap = jnp.where(excess == 0, 0, excess / jnp.abs(values[best]))
    return _Stored(
        thetas[best], values[best], gap, found.lower_bound, found.steps, found.vanished, found.slope
    )


def _smooth(loss: ModelLoss, X: Array | Compressed, problem: Problem, before: Solution) -> Solution:
    found = _minimize(loss, X, problem, before.theta)
    converged = (found.gap <= proven_tolerance(problem)) & ~found.vanished
    return Solution(found.theta, found.objective, found.steps, converged, found.vanished)


def _hinge(hard: bool, X: Array | Compressed, problem: Problem, before: Certified) -> Certified:
    if hard:
        problem = problem._replace(l2=_negligible_l2(X, problem))
    found = _minimize(Hinge(), X, problem, before.theta)
    lead = problem.args * margins(X, found.theta * per_coefficient(problem.scale, 1), problem)[0]
    live = problem.weight > 0
    multipliers = jnp.where(live & (lead < 1 + _ON_THE_MARGIN), -problem.args * found.slope[0], 0)
    gap = jnp.fmin(found.gap, 1)
    converged = gap <= jnp.maximum(problem.tolerance, 1e3 * jnp.finfo(before.theta.dtype).eps)
    if not hard:
        return Certified(
            found.theta, multipliers, found.objective, gap, found.steps, converged, jnp.array(False)
        )
    inseparable = converged & jnp.any(live & (lead < 1 - _ON_THE_MARGIN))
    inseparable |= found.lower_bound > problem.weight.max() / 2  # A row on the wrong side costs its weight.
    multipliers *= problem.weight / problem.l2
    half_square = found.objective / problem.l2
    return Certified(
        found.theta, multipliers, half_square, gap, found.steps, converged & ~inseparable, inseparable
    )


def _negligible_l2(X: Array | Compressed, problem: Problem) -> Array:
    """A soft margin is the hard one once l2 is below margin^2 / n, and float64 sees none below 1e-15."""
    size = multiply(problem.weight, squares(X)) * problem.scale**2
    return 1e-30 * jnp.min(size, where=size > 0, initial=1.0) * problem.weight.max()
