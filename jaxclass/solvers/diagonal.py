"""The diagonal of each lane's Hessian, about the mean of its rows weighted by curvature."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.views import multiply, squares
from jaxclass.solvers.problem import TINY, Batch


class Diagonal(NamedTuple):
    total: Float[Array, "lanes outputs 1"]  # The intercept's curvature.
    mean: Float[Array, "lanes outputs d"]
    spread: Float[Array, "lanes outputs d"]  # The loss's part of the diagonal.

    @property
    def magnitude(self) -> Float[Array, "lanes outputs d"]:
        """Each feature's root mean square."""
        return jnp.sqrt(self.spread / self.total + self.mean**2)


def diagonal(lanes: Batch, curvature: Float[Array, "lanes outputs n"]) -> Diagonal:
    X = lanes.X
    row_scale = lanes.problem.row_scale
    total = jnp.maximum(curvature.sum(-1, keepdims=True), TINY)
    factor = 1 if row_scale is None else row_scale[:, None]
    mean = multiply(curvature / total * factor, X)
    square = multiply(curvature * factor**2, squares(X))
    # The floor keeps rounding noise in a constant column from being taken for a direction.
    return Diagonal(total, mean, jnp.maximum(square - total * mean**2, 10 * jnp.finfo(X.dtype).eps * square))
