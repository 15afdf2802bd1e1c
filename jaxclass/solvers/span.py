"""With far more features than rows, the optimal w lies in the span of the rows: solve there."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.solvers.problem import Problem, margins, project

_MOST_BLUR = 2e-4  # A log-loss changes by no larger a share than its margin does.


class Span(NamedTuple):
    """X = coordinates @ basis', where the basis is orthonormal."""

    basis: Float[Array, "d n"]
    coordinates: Float[Array, "n n"]


def of_rows(X: Float[Array, "n d"]) -> Span:
    basis, triangle = jnp.linalg.qr(X.T)
    return Span(basis, triangle.T)


def rotated(theta: Array, basis: Array) -> Array:
    """With w in another basis, and the intercept as it is."""
    return jnp.concatenate([theta[..., :-1] @ basis, theta[..., -1:]], axis=-1)


def solve_in_span(
    inner: tuple[Callable[..., Any], Any], shared: tuple[Array, Array], problem: Problem, start: Any
) -> Any:
    """With w = basis @ a, it is the same problem in a, with the rows' n coordinates as features."""
    solver, options = inner
    X, scale = shared
    basis, coordinates = of_rows(X * scale)
    tilt = None if problem.tilt is None else rotated(problem.tilt, basis)
    reduced = problem._replace(scale=jnp.ones((len(problem.l2), len(X)), X.dtype), tilt=tilt)
    solution = solver(options, coordinates, reduced, start._replace(theta=rotated(start.theta, basis)))
    theta = rotated(solution.theta, basis.T)
    if problem.tilt is not None and tilt is not None:
        # Outside the span only the penalty curves.
        l2 = problem.l2[:, None, None]
        theta += project(problem.tilt - rotated(tilt, basis.T), problem.free) / jnp.where(l2 > 0, l2, jnp.inf)
    theta = jnp.where(jnp.append(scale, 1) == 0, 0, theta)
    if problem.tilt is not None:
        return solution._replace(theta=theta)
    inside = margins(coordinates, solution.theta, problem)
    outside = margins(X, theta * jnp.append(scale, 1), problem)
    return solution._replace(theta=theta, converged=solution.converged & is_faithful(inside, outside))


def is_faithful(inside: Array, outside: Array) -> Array:
    """Whether margins `[..., outputs, n]` in the span are those of X itself.

    The rotation spreads each row's rounding error over all its features, so a huge one drowns the others.
    """
    return jnp.all(jnp.abs(inside - outside) <= _MOST_BLUR * jnp.maximum(jnp.abs(inside), 1), (-2, -1))


def is_blurred(X: Float[Array, "n d"], weight: Float[Array, " n"]) -> Array:
    """As `is_faithful`, but foreseen from the sizes of X, where there are no margins to compare."""
    squares = jnp.where(weight[:, None] > 0, X**2, 0)
    columns = jnp.sqrt(squares.sum(0) / jnp.sum(weight > 0))
    usual = jnp.exp(jnp.mean(jnp.log(columns), where=columns > 0))
    return jnp.finfo(X.dtype).eps * jnp.sqrt(squares.mean(1).max()) > _MOST_BLUR * usual
