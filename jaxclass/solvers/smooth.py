"""A smooth loss's solver as a function of one lane: batched by `vmap`, differentiated implicitly."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxclass.core.data import Matrix
from jaxclass.solvers import coordinates, dual_ascent, fallback, span
from jaxclass.solvers.conjugate import minimize_lanes
from jaxclass.solvers.direct import first_try
from jaxclass.solvers.lanes import as_lane, without_derivative
from jaxclass.solvers.problem import (
    Loss,
    ModelLoss,
    Problem,
    Solution,
    is_many_class,
    margins,
    needs_fallback,
    objective,
    per_coefficient,
    project,
    starting_at,
    suits_the_span,
    unpenalized,
    with_patience,
)
from jaxclass.solvers.proximal import minimize_lasso

T = TypeVar("T")


def minimize(
    loss: ModelLoss, X: Matrix, problem: Problem, start: Array, sturdy: bool, by_the_dual: bool = False
) -> Solution:
    """Minimize J from `start`. The minimizer and minimum are differentiable in X and in `problem`.

    With `sturdy`, a lane that the quick solver does not prove goes on to the sturdy one.
    """
    obstacle = _obstacle_to_derivative(loss, problem)
    if obstacle:
        X, problem = without_derivative(obstacle, (X, problem))
    quick = with_patience(X, problem)
    if needs_proximal(loss, problem):
        quick = quick._replace(l1=jnp.zeros_like(quick.l2)) if quick.l1 is None else quick
        solution = _by_proximal_steps(loss, X, quick, start, sturdy)
    elif by_the_dual:
        found = dual_ascent.ascend(loss, X, quick)
        solution = Solution(found.theta, found.objective, found.iterations, found.converged, jnp.array(False))
    else:
        is_first_try = not sturdy and not suits_the_span(X)
        solution = solve_lane(
            first_try if is_first_try else minimize_lanes, loss, X, quick, starting_at(start)
        )
    if sturdy:
        solution = settle(loss, X, problem, solution)
    if problem.factors is not None and loss.is_softmax:
        solution = solution._replace(theta=_centred(problem, solution.theta))
    theta, value = _optimum(loss, X, problem, solution.theta, solution.objective)
    return solution._replace(theta=theta, objective=value)


def _by_proximal_steps(loss: ModelLoss, X: Matrix, problem: Problem, start: Array, sturdy: bool) -> Solution:
    solution = starting_at(start)
    if coordinates.is_at_hand(X, problem) and coordinates.has_loss(loss):
        solution = coordinates.walk_path(loss, X, problem, start)
        if problem.factors is None and not sturdy:
            return solution
    return as_lane(minimize_lasso, loss, X, problem, solution)


def needs_proximal(loss: ModelLoss, problem: Problem) -> bool:
    """The other quick solvers assume one L2 penalty on all features, and one output or a softmax."""
    return problem.l1 is not None or problem.factors is not None or is_many_class(loss, len(problem.free))


def _obstacle_to_derivative(loss: ModelLoss, problem: Problem) -> str | None:
    if not problem.is_elastic_net:
        return "a fit with groups or with a penalty of your own"
    if is_many_class(loss, len(problem.free)):
        return "a fit of your own loss to more than two classes"
    if problem.l1 is not None and len(problem.free) > 1:
        return "a softmax fit with an L1 penalty"
    return None


def _centred(problem: Problem, theta: Array) -> Array:
    """A softmax fixes an unpenalized coefficient only up to a shift of all classes. These sum to 0."""
    return jnp.where(jnp.append(unpenalized(problem), True), project(theta, problem.free), theta)


def solve_lane(solver: Callable[..., T], options: Any, X: Matrix, problem: Problem, start: T) -> T:
    """One lane of `solver`, whose results have a `theta`, in the span of the rows where that is smaller."""
    if not suits_the_span(X):
        return as_lane(solver, options, X, problem, start)
    # The span depends on the scale, so only lanes that share a scale can share it.
    return as_lane(
        span.solve_in_span, (solver, options), (X, problem.scale), problem._replace(scale=None), start
    )


def settle(loss: ModelLoss, X: Matrix, problem: Problem, solution: Solution) -> Solution:
    """`solution` if it is proven, and otherwise the sturdy solver's."""
    if not (problem.is_elastic_net and fallback.is_possible(X, len(problem.free))):
        return solution
    return fallback.smooth(loss, X, problem, solution, is_unproven(X, problem, solution))


def is_unproven(X: Matrix, problem: Problem, solution: Solution) -> Array:
    return needs_fallback(X, problem, solution.converged | solution.vanished, solution.iterations)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(loss: ModelLoss, X: Array, problem: Problem, theta: Array, value: Array) -> tuple[Array, Array]:
    return theta, value


@_optimum.defjvp
def _optimum_jvp(loss: ModelLoss, primals: Any, tangents: Any) -> Any:
    """The gradient stays 0 at the optimum, so H d(theta) = -d(gradient), with theta held fixed."""
    X, problem = primals[:2]
    theta, value = _optimum(loss, *primals)
    moving = 1 if problem.l1 is None else (theta[0, :-1] != 0)  # Zeros stay zeros under a small change.
    J = jax.value_and_grad(functools.partial(objective, loss), argnums=2)
    rows = _rows_with_a_derivative(loss, X, problem, theta)
    _, changes = jax.jvp(lambda *inputs: J(*inputs, theta, rows), primals[:2], tangents[:2])
    value_change, gradient_change = changes

    def hessian_times(direction: Array) -> Array:
        return jax.jvp(lambda at: J(X, problem, at)[1], (theta,), (direction,))[1]

    def inverse_times(_: Any, vector: Array) -> Array:
        size = jnp.maximum(jnp.abs(vector).max(), jnp.finfo(vector.dtype).tiny)
        z = margins(X, theta * per_coefficient(problem.scale, 1), problem)
        quadratic = problem._replace(
            args=(z, problem.args),
            tilt=vector / size,
            scale=problem.scale * moving,
            l1=None,
            tolerance=jnp.minimum(problem.tolerance, 1e-8),
            max_iterations=jnp.maximum(problem.max_iterations, 1000),
        )
        solve = as_lane if needs_proximal(loss, problem) else solve_lane
        solution = solve(minimize_lanes, _Quadratic(loss), X, quadratic, starting_at(jnp.zeros_like(vector)))
        return jnp.where(solution.converged, solution.theta * size, jnp.nan)

    change = jax.lax.custom_linear_solve(hessian_times, -gradient_change, inverse_times, symmetric=True)
    return (theta, value), (change, value_change)


def _rows_with_a_derivative(loss: ModelLoss, X: Array, problem: Problem, theta: Array) -> Array:
    """A row of weight 0 moves the optimum as its weight rises. It is left out only if it would overflow."""
    everyone = problem._replace(weight=jnp.ones_like(problem.weight))
    z = margins(X, theta * per_coefficient(problem.scale, 1), everyone)
    largest = jnp.sqrt(jnp.finfo(z.dtype).max)
    is_tame = (jnp.abs(z).max(0) < largest) & (jnp.abs(loss.value(z, problem.args)) < largest)
    return (problem.weight > 0) | is_tame


@dataclasses.dataclass(frozen=True)
class _Quadratic:
    """The second-order term of a loss about fixed margins, so that the same solver inverts the Hessian."""

    loss: Loss

    def value(self, z: Array, args: Any) -> Array:
        about, inner = args
        gradient = jax.grad(lambda at: self.loss.value(at, inner).sum())
        return jnp.sum(z * jax.jvp(gradient, (about,), (z,))[1], 0) / 2

    def curvature(self, z: Array, args: Any) -> Array:
        return self.loss.curvature(*args)
