"""How mixed a node's classes are, times its weight.

Each takes the weight of every class, as an array `[classes, *nodes]` or as a list. XLA fuses the plain
additions of a list with the work around them, as it does not a reduction.
"""

import functools
import operator
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

ByClass = Float[Array, "classes *nodes"] | list[Array]
Impurity = Callable[[ByClass], Float[Array, "*nodes"]]
_TINY = 1e-30


def over_classes(weight: ByClass, term: Callable[[Array], Array] = lambda w: w) -> Float[Array, "*nodes"]:
    """The sum of `term` over the classes."""
    return (
        functools.reduce(operator.add, map(term, weight)) if isinstance(weight, list) else term(weight).sum(0)
    )


def gini(weight: ByClass) -> Float[Array, "*nodes"]:
    """W (1 - sum_c p_c^2), where W is the total and p = weight / W.

    >>> float(gini(jnp.array([1.0, 3.0])))
    1.5
    """
    total = over_classes(weight)
    return total - over_classes(weight, lambda w: w * w) / jnp.maximum(total, _TINY)


def entropy(weight: ByClass) -> Float[Array, "*nodes"]:
    """-W sum_c p_c ln p_c.

    >>> round(float(entropy(jnp.array([0.5, 0.5, 0.0]))), 4)
    0.6931
    """
    total = over_classes(weight)
    return total * jnp.log(total + _TINY) - over_classes(weight, lambda w: w * jnp.log(w + _TINY))


IMPURITIES: dict[str, Impurity] = {"gini": gini, "entropy": entropy}
