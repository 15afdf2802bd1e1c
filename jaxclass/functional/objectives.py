"""What training minimizes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.functional import losses, penalties, predictions

__all__ = ["empirical_risk", "regularized"]


def empirical_risk(loss: Float[ArrayLike, " n"], weight: Float[ArrayLike, " n"] | None = None) -> Array:
    """sum_i weight_i loss_i / sum_i weight_i. A row of weight 0 is skipped even if its loss is NaN.

    >>> float(empirical_risk(jnp.array([1.0, 3.0, jnp.nan]), jnp.array([3.0, 1.0, 0.0])))
    1.5
    """
    loss = jnp.asarray(loss)
    weight = jnp.ones_like(loss) if weight is None else jnp.asarray(weight)
    dtype = jnp.result_type(loss, weight, jnp.float32)
    loss = jnp.where((weight > 0) | jnp.isfinite(loss), loss, 0)
    with jax.enable_x64(True):  # Some of XLA's sums drift in float32, by 1e-4 over a million rows.
        weight = weight.astype(jnp.float64)
        return (jnp.sum(weight * loss) / weight.sum()).astype(dtype)


def regularized(
    w: Float[Array, "d *classes"],
    b: Float[ArrayLike, "*classes"],
    X: Any,
    y: ArrayLike,
    weight: Float[ArrayLike, " n"] | None = None,
    *,
    loss: Callable[[Any, Any], Array] = losses.logistic,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
) -> Float[Array, ""]:
    """J(w, b) = the weighted mean of loss(w.x - b, y), + l2/2 |w|^2 + l1 |w|_1. b is not penalized.

    y is +1 or -1, or class numbers with `loss=losses.softmax`.

    >>> X, y = jnp.array([[1.0], [-1.0]]), jnp.array([1, -1])
    >>> float(regularized(jnp.array([0.5]), 0.0, X, y, loss=losses.hinge, l2=2.0))
    0.75
    """
    risk = empirical_risk(loss(predictions.linear(X, w, b), y), weight)
    return risk + l2 * penalties.l2(w) + l1 * penalties.l1(w)
