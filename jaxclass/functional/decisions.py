"""From predictions to classes. Ties go to the first class."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

__all__ = ["maximum_a_posteriori", "sign"]


def sign(h: Float[ArrayLike, "*n"]) -> Int[Array, "*n"]:
    """+1 where h > 0, and -1 elsewhere.

    >>> sign(jnp.array([-2.0, 0.0, 3.0])).tolist()
    [-1, -1, 1]
    """
    return jnp.where(jnp.asarray(h) > 0, 1, -1)


def maximum_a_posteriori(posterior: Float[ArrayLike, "*n classes"]) -> Int[Array, "*n"]:
    """argmax_c p(y = c | x). Scores give the same answer as their posteriors.

    >>> int(maximum_a_posteriori(jnp.array([0.2, 0.4, 0.4])))
    1
    """
    return jnp.argmax(jnp.asarray(posterior), axis=-1)
