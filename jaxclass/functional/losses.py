"""Losses of one example, which broadcast over many. With two classes, y is +1 or -1."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxclass.functional.decisions import sign

__all__ = ["exponential", "hinge", "logistic", "softmax", "squared_hinge", "zero_one"]

STEEPEST_EXPONENT = 30.0  # The square of exp(30), 1e26, still fits in float32.


def zero_one(h: Float[ArrayLike, "*n"], y: Float[ArrayLike, "*n"]) -> Float[Array, "*n"]:
    """1 where the sign of h is not y, else 0.

    >>> zero_one(jnp.array([2.0, 0.0]), 1).tolist()
    [0.0, 1.0]
    """
    return (sign(h) != y).astype(jnp.result_type(h, float))


def logistic(h: Float[ArrayLike, "*n"], y: Float[ArrayLike, "*n"]) -> Float[Array, "*n"]:
    """The log-loss, log(1 + exp(-y h)).

    >>> round(float(logistic(0.0, 1)), 4)
    0.6931
    """
    return jax.nn.softplus(-jnp.multiply(y, h))


def hinge(h: Float[ArrayLike, "*n"], y: Float[ArrayLike, "*n"]) -> Float[Array, "*n"]:
    """max(0, 1 - y h), the loss of the support-vector machine.

    >>> float(hinge(0.5, -1))
    1.5
    """
    return jax.nn.relu(1.0 - jnp.multiply(y, h))


def squared_hinge(h: Float[ArrayLike, "*n"], y: Float[ArrayLike, "*n"]) -> Float[Array, "*n"]:
    """max(0, 1 - y h)^2.

    >>> float(squared_hinge(0.5, -1))
    2.25
    """
    return hinge(h, y) ** 2


def exponential(h: Float[ArrayLike, "*n"], y: Float[ArrayLike, "*n"]) -> Float[Array, "*n"]:
    """exp(-y h), the loss of AdaBoost. Below a margin of -30 it follows its tangent, to stay finite.

    >>> float(exponential(0.0, 1))
    1.0
    """
    exponent = -jnp.multiply(y, h)
    steep = exponent > STEEPEST_EXPONENT
    beyond = jnp.where(steep, exponent - STEEPEST_EXPONENT, 0)
    return jnp.exp(jnp.where(steep, STEEPEST_EXPONENT, exponent)) * (1 + beyond)


def softmax(scores: Float[ArrayLike, "*n classes"], y: Int[ArrayLike, "*n"], axis: int = -1) -> Array:
    """-log p(y | x) = log sum_c exp(s_c) - s_y, for a class number y. A score of -inf masks its class.

    >>> round(float(softmax(jnp.array([0.0, -jnp.inf, 0.0]), 0)), 4)
    0.6931
    """
    scores = jnp.asarray(scores, jnp.result_type(scores, float))
    true = jax.nn.one_hot(y, scores.shape[axis], dtype=bool, axis=axis)
    # As a log-loss against the other classes, a loss far below the rounding error of 1 keeps its digits.
    lowest = jnp.finfo(scores.dtype).min
    others = jnp.where(true | (scores < lowest), lowest, scores)
    top = jax.lax.stop_gradient(others.max(axis))
    rivals = top + jnp.log(jnp.exp(others - jnp.expand_dims(top, axis)).sum(axis))
    return jax.nn.softplus(rivals - jnp.where(true, scores, 0).sum(axis))
