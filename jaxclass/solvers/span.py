"""With far more features than rows, the optimal w lies in the span of the rows: solve there."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.solvers.conjugate import minimize_lanes
from jaxclass.solvers.problem import Loss, Problem, Solution, project

_MAX_ROWS = 4096


def span_is_smaller(X: Float[Array, "n d"]) -> bool:
    n, d = X.shape
    return d >= 2 * n and n <= _MAX_ROWS


def minimize_in_span(loss: Loss, shared: tuple[Array, Array], problem: Problem, start: Solution) -> Solution:
    """With (X * scale)' = Q R and w = Q a, it is the same problem in a, with the n features R'."""
    X, scale = shared
    Q, R = jnp.linalg.qr((X * scale).T)

    def rotate(theta: Array, basis: Array) -> Array:
        return jnp.concatenate([theta[..., :-1] @ basis, theta[..., -1:]], axis=-1)

    tilt = None if problem.tilt is None else rotate(problem.tilt, Q)
    reduced = problem._replace(scale=jnp.ones((len(problem.l2), len(X)), X.dtype), tilt=tilt)
    solution = minimize_lanes(loss, R.T, reduced, start._replace(theta=rotate(start.theta, Q)))
    theta = rotate(solution.theta, Q.T)
    if problem.tilt is not None and tilt is not None:
        # Outside the span only the penalty curves.
        l2 = problem.l2[:, None, None]
        theta += project(problem.tilt - rotate(tilt, Q.T), problem.free) / jnp.where(l2 > 0, l2, jnp.inf)
    return solution._replace(theta=theta)
