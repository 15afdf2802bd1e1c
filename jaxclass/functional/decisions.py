"""From predictions to classes. Ties go to the first class."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

__all__ = ["abstaining", "confidence", "maximum_a_posteriori", "minimum_cost", "sign"]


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


def confidence(posterior: Float[ArrayLike, "*n classes"]) -> Float[Array, "*n"]:
    """The largest posterior less the second largest.

    >>> float(confidence(jnp.array([0.125, 0.625, 0.25])))
    0.375
    """
    top = jax.lax.top_k(jnp.asarray(posterior), 2)[0]
    return top[..., 0] - top[..., 1]


def abstaining(posterior: Float[ArrayLike, "*n classes"], threshold: ArrayLike) -> Int[Array, "*n"]:
    """The most probable class where `confidence` reaches the threshold, and -1 elsewhere.

    >>> abstaining(jnp.array([[0.1, 0.9], [0.45, 0.55]]), 0.5).tolist()
    [1, -1]
    """
    return jnp.where(confidence(posterior) >= threshold, maximum_a_posteriori(posterior), -1)


def minimum_cost(
    posterior: Float[ArrayLike, "*n classes"], cost: Float[ArrayLike, "true predicted"]
) -> Int[Array, "*n"]:
    """argmin_k sum_c p(y = c | x) cost[c, k], which is Bayes' decision.

    >>> int(minimum_cost(jnp.array([0.8, 0.2]), jnp.array([[0.0, 1.0], [9.0, 0.0]])))
    1
    """
    return jnp.argmin(jnp.matmul(jnp.asarray(posterior), jnp.asarray(cost), precision="highest"), axis=-1)
