"""The gain of a split: how far it lowers a node's impurity, times the node's weight.

That is I(left + right) - I(left) - I(right), but where a class is rare, those three agree in most of their
digits. So each gain is written as a sum of terms that are not negative. Neither side may be empty.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

Side = Float[Array, "*nodes classes"]  # The weight of every class.
Gain = Callable[[Side, Side], Float[Array, "*nodes"]]


def gini_gain(left: Side, right: Side) -> Float[Array, "*nodes"]:
    """For I = W (1 - sum_c p_c^2), where W is the total and p = weight / W.

    It is W_left W_right / W sum_c (p_left,c - p_right,c)^2.

    >>> float(gini_gain(jnp.array([1.0, 0.0]), jnp.array([0.0, 3.0])))
    1.5
    """
    left_size = left.sum(-1)
    right_size = right.sum(-1)
    squares = (left * right_size[..., None] - right * left_size[..., None]) ** 2
    return squares.sum(-1) / (left_size * right_size * (left_size + right_size))


def entropy_gain(left: Side, right: Side) -> Float[Array, "*nodes"]:
    """For I = -W sum_c p_c ln p_c. It is each side's weight times its divergence from the node.

    >>> round(float(entropy_gain(jnp.array([0.5, 0.0]), jnp.array([0.0, 0.5]))), 4)
    0.6931
    """
    left_size = left.sum(-1, keepdims=True)
    right_size = right.sum(-1, keepdims=True)
    share = (left + right) / (left_size + right_size)
    return jnp.sum(_divergence(left, share * left_size) + _divergence(right, share * right_size), -1)


def _divergence(weight: Array, expected: Array) -> Array:
    """weight ln(weight / expected) - weight + expected. The last two cancel in a sum over the classes."""
    ratio = weight / expected
    return expected * jnp.where(weight > 0, ratio * jnp.log(ratio) - (ratio - 1), 1)


GAINS: dict[str, Gain] = {"gini": gini_gain, "entropy": entropy_gain}
