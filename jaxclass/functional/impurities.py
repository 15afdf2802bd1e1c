"""The gain of a split: how far it lowers a node's impurity, times the node's weight.

That is I(left + right) - I(left) - I(right), but where a class is rare, those three agree in most of their
digits. So each gain is written as a sum of terms that are not negative.

A side is the weight of every class, as an array `[classes, *nodes]` or as a list. XLA fuses the plain
additions of a list with the work around them, as it does not a reduction. Neither side may be empty.
"""

import functools
import operator
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

ByClass = Float[Array, "classes *nodes"] | list[Array]
Gain = Callable[[ByClass, ByClass], Float[Array, "*nodes"]]


def over_classes(term: Callable[..., Array], *sides: ByClass) -> Float[Array, "*nodes"]:
    """The sum over the classes of `term`, which takes one class's weight on each of the sides."""
    if isinstance(sides[0], list):
        return functools.reduce(operator.add, map(term, *sides))
    return term(*sides).sum(0)


def size_of(side: ByClass) -> Float[Array, "*nodes"]:
    return over_classes(lambda weight: weight, side)


def gini_gain(left: ByClass, right: ByClass) -> Float[Array, "*nodes"]:
    """For I = W (1 - sum_c p_c^2), where W is the total and p = weight / W.

    It is W_left W_right / W sum_c (p_left,c - p_right,c)^2.

    >>> float(gini_gain(jnp.array([1.0, 0.0]), jnp.array([0.0, 3.0])))
    1.5
    """
    left_size = size_of(left)
    right_size = size_of(right)
    squares = over_classes(lambda a, b: (a * right_size - b * left_size) ** 2, left, right)
    return squares / (left_size * right_size * (left_size + right_size))


def entropy_gain(left: ByClass, right: ByClass) -> Float[Array, "*nodes"]:
    """For I = -W sum_c p_c ln p_c. It is each side's weight times its divergence from the node.

    >>> round(float(entropy_gain(jnp.array([0.5, 0.0]), jnp.array([0.0, 0.5]))), 4)
    0.6931
    """
    left_size = size_of(left)
    right_size = size_of(right)
    size = left_size + right_size

    def of_class(a: Array, b: Array) -> Array:
        share = (a + b) / size
        return _divergence(a, share * left_size) + _divergence(b, share * right_size)

    return over_classes(of_class, left, right)


def _divergence(weight: Array, expected: Array) -> Array:
    """weight ln(weight / expected) - weight + expected. The last two cancel in a sum over the classes."""
    ratio = weight / expected
    return expected * jnp.where(weight > 0, ratio * jnp.log(ratio) - (ratio - 1), 1)


GAINS: dict[str, Gain] = {"gini": gini_gain, "entropy": entropy_gain}
