"""With far more features than rows, the optimal w lies in the span of the rows: solve there."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jaxtyping import Array

from jaxclass.core.sparse import Sparse
from jaxclass.solvers.lanes import as_lane
from jaxclass.solvers.problem import Problem, margins, project

T = TypeVar("T")

_MAX_ROWS = 4096
_MOST_BLUR = 2e-4  # A log-loss changes by no larger a share than its margin does.


def is_smaller(X: Array | Sparse) -> bool:
    n, d = X.shape
    return not isinstance(X, Sparse) and d >= 2 * n and n <= _MAX_ROWS


def solve(solver: Callable[..., T], options: Any, X: Any, problem: Problem, start: T) -> T:
    """One lane of `solver`, whose results have a `theta`, in the span of the rows where that is smaller."""
    if not is_smaller(X):
        return as_lane(solver, options, X, problem, start)
    # The span depends on the scale, so only lanes that share a scale can share it.
    return as_lane(_in_span, (solver, options), (X, problem.scale), problem._replace(scale=None), start)


def _in_span(
    inner: tuple[Callable[..., Any], Any], shared: tuple[Array, Array], problem: Problem, start: Any
) -> Any:
    """With (X * scale)' = Q R and w = Q a, it is the same problem in a, with the n features R'."""
    (solver, options), (X, scale) = inner, shared
    Q, R = jnp.linalg.qr((X * scale).T)

    def rotate(theta: Array, basis: Array) -> Array:
        return jnp.concatenate([theta[..., :-1] @ basis, theta[..., -1:]], axis=-1)

    tilt = None if problem.tilt is None else rotate(problem.tilt, Q)
    reduced = problem._replace(scale=jnp.ones((len(problem.l2), len(X)), X.dtype), tilt=tilt)
    solution = solver(options, R.T, reduced, start._replace(theta=rotate(start.theta, Q)))
    theta = rotate(solution.theta, Q.T)
    if problem.tilt is not None and tilt is not None:
        # Outside the span only the penalty curves.
        l2 = problem.l2[:, None, None]
        theta += project(problem.tilt - rotate(tilt, Q.T), problem.free) / jnp.where(l2 > 0, l2, jnp.inf)
    theta = jnp.where(jnp.append(scale, 1) == 0, 0, theta)
    if problem.tilt is not None:
        return solution._replace(theta=theta)
    inside = margins(R.T, solution.theta, problem)
    outside = margins(X, theta * jnp.append(scale, 1), problem)
    return solution._replace(theta=theta, converged=solution.converged & is_faithful(inside, outside))


def is_faithful(inside: Array, outside: Array) -> Array:
    """Whether margins `[..., outputs, n]` in the span are those of X itself.

    The rotation spreads each row's rounding error over all its features, so a huge one drowns the others.
    """
    return jnp.all(jnp.abs(inside - outside) <= _MOST_BLUR * jnp.maximum(jnp.abs(inside), 1), (-2, -1))
