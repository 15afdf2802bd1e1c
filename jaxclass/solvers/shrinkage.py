"""The penalty that `l1` multiplies, with its proximal map: the lasso, the group lasso or the user's own.

All is in the units of the Batch, and `threshold` is the penalty's strength on each coefficient.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.solvers import group_lasso
from jaxclass.solvers.problem import Batch, each, per_coefficient, sparse_factors

Theta = Float[Array, "lanes outputs d+1"]
Threshold = Float[Array, "lanes 1 d+1"]


def thresholds(lanes: Batch) -> Threshold:
    """0 for the intercept and for unpenalized features, and inf for those that are left out."""
    problem = lanes.problem
    threshold = each(problem.l1) * jnp.abs(lanes.unscale)
    if problem.factors is not None:
        threshold *= per_coefficient(jax.vmap(sparse_factors)(problem), 0)
    is_w = jnp.arange(threshold.shape[-1]) < threshold.shape[-1] - 1
    return jnp.where(lanes.scale == 0, jnp.inf, threshold) * is_w


def soft_threshold(value: Array, threshold: Array) -> Array:
    return value - jnp.clip(value, -threshold, threshold)


def penalty(lanes: Batch, threshold: Threshold, theta: Theta) -> Float[Array, " lanes"]:
    problem = lanes.problem
    if problem.own_penalty is not None:
        return problem.l1 * jax.vmap(problem.own_penalty.value)((theta * lanes.unscale)[..., :-1])
    if problem.groups is not None:
        return jax.vmap(group_lasso.norm)(problem.groups, theta[..., :-1], threshold[..., :-1])
    return jnp.sum(jnp.where(theta != 0, threshold * jnp.abs(theta), 0), (1, 2))


def proximal_map(lanes: Batch, threshold: Threshold, theta: Theta, step: Theta) -> Theta:
    """The x that minimizes penalty(x) + sum (x - theta)^2 / (2 step).

    The user's own map takes one step for all of w, so `step` must then be the same in the problem's units.
    """
    problem = lanes.problem
    w = theta[..., :-1]
    if problem.own_penalty is not None:
        unscale = lanes.unscale[..., :-1]
        own_step = problem.l1 * (step[..., :-1] * unscale**2)[:, 0, 0]
        shrunk = jax.vmap(problem.own_penalty.prox)(w * unscale, own_step)
        return theta.at[..., :-1].set(shrunk * lanes.scale[..., :-1])
    if problem.groups is not None:
        shrunk = jax.vmap(group_lasso.shrink)(problem.groups, w, step[..., :-1], threshold[..., :-1])
        return theta.at[..., :-1].set(shrunk)
    return soft_threshold(theta, step * threshold)
