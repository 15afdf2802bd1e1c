"""What training minimizes."""

from collections.abc import Callable
from typing import Any

from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.data import Matrix
from jaxclass.functional import losses, penalties, predictions
from jaxclass.functional.metrics import empirical_risk

__all__ = ["empirical_risk", "regularized"]


def regularized(
    w: Float[Array, "d *classes"],
    b: Float[ArrayLike, "*classes"],
    X: Matrix,
    y: ArrayLike,
    weight: Float[ArrayLike, " n"] | None = None,
    *,
    loss: Callable[[Any, Any], Array] = losses.logistic,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
) -> Float[Array, ""]:
    """J(w, b) = the weighted mean of loss(w.x - b, y), + l2/2 |w|^2 + l1 |w|_1. b is not penalized.

    y is +1 or -1, or class numbers with `loss=losses.softmax`.

    >>> import jax.numpy as jnp
    >>> X, y = jnp.array([[1.0], [-1.0]]), jnp.array([1, -1])
    >>> float(regularized(jnp.array([0.5]), 0.0, X, y, loss=losses.hinge, l2=2.0))
    0.75
    """
    risk = empirical_risk(loss(predictions.linear(X, w, b), y), weight)
    return risk + l2 * penalties.l2(w) + l1 * penalties.l1(w)
