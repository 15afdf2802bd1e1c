"""The diagonal of each lane's Hessian, about the mean of its rows weighted by curvature."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.sparse import Sparse
from jaxclass.core.views import multiply
from jaxclass.solvers.batch import TINY, Batch


class Diagonal(NamedTuple):
    total: Float[Array, "lanes outputs 1"]  # The intercept's curvature.
    mean: Float[Array, "lanes outputs d"]
    spread: Float[Array, "lanes outputs d"]  # The loss's part of the diagonal.


def diagonal(lanes: Batch, curvature: Float[Array, "lanes outputs n"]) -> Diagonal:
    X, row_scale = lanes.X, lanes.problem.row_scale
    total = jnp.maximum(curvature.sum(-1, keepdims=True), TINY)
    factor = 1 if row_scale is None else row_scale[:, None]
    squares = X.map(jnp.square) if isinstance(X, Sparse) else X**2
    mean = multiply(curvature / total * factor, X)
    square = multiply(curvature * factor**2, squares)
    # The floor keeps rounding noise in a constant column from being taken for a direction.
    return Diagonal(total, mean, jnp.maximum(square - total * mean**2, 10 * jnp.finfo(X.dtype).eps * square))
