"""From features to scores, and from scores to posteriors."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.fitting import floor_absent

__all__ = ["class_scores", "floor_absent", "linear", "log_posterior", "mlp", "posterior"]


def linear(x: Any, w: Float[Array, "d *classes"], b: ArrayLike) -> Array:
    """h(x, w, b) = w.x - b, for one row or a matrix of rows.

    >>> float(linear(jnp.array([1.0, 2.0]), jnp.array([3.0, 1.0]), 4.0))
    1.0
    """
    with jax.default_matmul_precision("highest"):
        return x @ w - b


def mlp(
    x: Float[ArrayLike, "*n d"],
    layers: Sequence[tuple[Any, Any]],
    activation: Callable[[Array], Array] = jax.nn.relu,
) -> Float[Array, "*n outputs"]:
    """x_j = s(W_j x_(j-1) + b_j) for each layer (W, b) but the last, which has no s. x is a row or rows.

    >>> absolute = [(jnp.array([[1.0], [-1.0]]), jnp.zeros(2)), (jnp.ones((1, 2)), jnp.zeros(1))]
    >>> mlp(jnp.array([-3.0]), absolute).tolist()
    [3.0]
    """
    z = jnp.asarray(x)
    for index, (W, b) in enumerate(layers):
        z = (activation(z) if index else z) @ W.T + b
    return z


def class_scores(h: Float[ArrayLike, "*n"]) -> Float[Array, "*n 2"]:
    """The two-class scores (0, h), whose softmax gives the second class 1 / (1 + exp(-h)).

    >>> class_scores(jnp.array([2.0])).tolist()
    [[0.0, 2.0]]
    """
    h = jnp.asarray(h)
    return jnp.stack([jnp.zeros_like(h), h], axis=-1)


def posterior(scores: Float[ArrayLike, "*n classes"]) -> Float[Array, "*n classes"]:
    """p(y = c | x) = exp(s_c) / sum_k exp(s_k).

    >>> posterior(jnp.zeros(2)).tolist()
    [0.5, 0.5]
    """
    return jax.nn.softmax(jnp.asarray(scores), axis=-1)


def log_posterior(scores: Float[ArrayLike, "*n classes"]) -> Float[Array, "*n classes"]:
    """The logarithm of `posterior`, finite even where that underflows.

    >>> log_posterior(jnp.array([0.0, -500.0])).tolist()
    [0.0, -500.0]
    """
    return jax.nn.log_softmax(jnp.asarray(scores), axis=-1)
