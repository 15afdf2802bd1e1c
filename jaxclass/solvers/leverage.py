"""The whole Hessian at an optimum, and what it says about leaving a row out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.rows import in_blocks
from jaxclass.solvers import span
from jaxclass.solvers.problem import Loss, Problem, margins


class Hessian(NamedTuple):
    """H^-1 = whitener' whitener. With A_i the map from theta to row i's margins, `hat` is A_i H^-1 A_i'.

    Times the row's curvature, that is its leverage.
    """

    whitener: Float[Array, "all outputs d+1"]
    hat: Float[Array, "n outputs outputs"]
    curvature: Float[Array, "n outputs outputs"]  # Each row's weighted Hessian in its margins,
    residual: Float[Array, "outputs n"]  # and its weighted gradient.


def hessian_at(loss: Loss, X: Float[Array, "n d"], problem: Problem, theta: Array) -> Hessian:
    """J's curvature at `theta`, for an X that is scaled already."""
    n, d = X.shape
    outputs = len(theta)
    live = problem.weight[:, None] > 0
    z = margins(X, theta, problem)
    eye = jnp.eye(outputs, dtype=X.dtype)
    slopes = jax.grad(lambda z: jnp.sum(problem.weight * loss.value(z, problem.args)))
    residual, change = jax.linearize(slopes, z)
    by_output = jax.vmap(lambda unit: change(jnp.broadcast_to(unit[:, None], z.shape)))(eye)
    curvature = by_output.transpose(2, 0, 1)

    mass = jnp.abs(jnp.trace(curvature, axis1=1, axis2=2))
    mean = mass @ X / jnp.maximum(mass.sum(), jnp.finfo(X.dtype).tiny)
    A = jnp.where(live, jnp.column_stack([X - mean, jnp.ones(n, X.dtype)]), 0)
    blocks = jax.lax.map(lambda each: (A.T * each) @ A, curvature.reshape(n, -1).T)
    blocks = blocks.reshape(outputs, outputs, d + 1, d + 1)
    of_penalty = jnp.diag(jnp.append(jnp.full(d, problem.l2), 0))
    H = blocks + eye[..., None, None] * of_penalty
    if outputs > 1:  # A shift of all margins changes nothing, so curvature along it is ours to choose.
        shift = jnp.outer(problem.free, problem.free)[..., None, None]
        H += jnp.trace(blocks) / outputs**2 * shift
    H = H.swapaxes(1, 2).reshape(outputs * (d + 1), -1)

    unit = jnp.where(jnp.diag(H) > 0, jax.lax.rsqrt(jnp.diag(H)), 0)
    identity = jnp.eye(len(H), dtype=X.dtype)
    correlation = jnp.where(identity > 0, 1 + 20 * jnp.finfo(X.dtype).eps, H * unit * unit[:, None])
    inverse = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(correlation), identity, lower=True)
    whitener = (inverse * unit).reshape(-1, *theta.shape)

    def hat(rows: Array) -> Array:
        whitened = jnp.einsum("pod,nd->nop", whitener, A[rows])
        return whitened @ whitened.mT

    each = in_blocks(hat, n, max(2**22 // whitener[..., 0].size, 1))[:n]
    return Hessian(whitener.at[..., -1].add(-whitener[..., :-1] @ mean), each, curvature, residual)


def left_out_margins(loss: Loss, X: Float[Array, "n d"], problem: Problem, theta: Array) -> Array:
    """Each row's margins `[outputs, n]` after one Newton step from the optimum toward the fit without it.

    Rad and Maleki (2020), with one more term: J is a mean, so the row takes its share of the penalty along.
    """
    if X.shape[1] > len(X):
        basis, X = span.of_rows(X)
        theta = span.rotated(theta, basis)
    whitener, hat, curvature, residual = hessian_at(loss, X, problem, theta)
    pull = jnp.tensordot(whitener, problem.l2 * theta.at[:, -1].set(0))
    eased = problem.weight * margins(X, jnp.tensordot(pull, whitener, 1), problem)
    push = hat @ residual.T[..., None] + eased.T[..., None]
    change = jnp.linalg.solve(jnp.eye(len(theta)) - hat @ curvature, push)
    return margins(X, theta, problem) + change[..., 0].T
