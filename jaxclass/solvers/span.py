"""With far more features than rows, the optimal w lies in the span of the rows: solve there."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jaxtyping import Array

from jaxclass.core.sparse import Sparse
from jaxclass.solvers.lanes import as_lane
from jaxclass.solvers.problem import Problem, project

T = TypeVar("T")

_MAX_ROWS = 4096


def solve(solver: Callable[..., T], options: Any, X: Any, problem: Problem, start: T) -> T:
    """One lane of `solver`, whose results have a `theta`, in the span of the rows where that is smaller."""
    n, d = X.shape
    if isinstance(X, Sparse) or d < 2 * n or n > _MAX_ROWS:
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
    return solution._replace(theta=jnp.where(jnp.append(scale, 1) == 0, 0, theta))
