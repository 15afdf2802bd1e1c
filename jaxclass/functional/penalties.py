"""Penalties on the weights, before they are multiplied by their strength."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

__all__ = ["l1", "l2"]


def l2(w: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    """The Tikhonov penalty, |w|^2 / 2.

    >>> float(l2(jnp.array([3.0, -4.0])))
    12.5
    """
    return jnp.sum(jnp.square(w)) / 2


def l1(w: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    """The lasso penalty, sum_j |w_j|. Its gradient at 0 is 0.

    >>> float(l1(jnp.array([3.0, -4.0])))
    7.0
    """
    return jnp.sum(jnp.sign(w) * w)
