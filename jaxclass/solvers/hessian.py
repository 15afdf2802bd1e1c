"""Newton's equation for one lane, solved from a QR factor of the Hessian's square root.

The Hessian itself is never formed, as that would square the condition number. An outlier of 1e12, or two
columns that agree to ten digits, then still leave float64 some digits.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxclass.core.data import rows_at_a_time
from jaxclass.core.joined import Compressed
from jaxclass.core.views import as_array
from jaxclass.solvers import span
from jaxclass.solvers.problem import Derivatives, Problem, is_wide

Rows = Callable[[Int[Array, " m"]], Float[Array, "1_or_outputs m d"]]

_BLOCK = 4096  # Rows of the square root that join the factor at a time.
_NULL = 1e-14  # A smaller share of the largest singular value is rounding error, some 50 ulps of it.


def newton_step(
    X: Array | Compressed, problem: Problem, loss: Derivatives, slope: Array, curvature: Array
) -> Float[Array, "outputs d+1"]:
    """-H^-1 g, where the penalty has this `slope` and `curvature` in w, of shape `[outputs, d]`."""
    residual = problem.weight * loss.slope
    root = jnp.sqrt(problem.weight)[:, None, None] * loss.root

    def rows(numbers: Array) -> Array:
        features = as_array(X[numbers]) * problem.scale
        features = features if problem.row_scale is None else features * problem.row_scale[numbers, None]
        return jnp.where(problem.weight[numbers, None] > 0, features, 0)[None]

    if not is_wide(X):
        return _solve(rows, residual, root, slope, curvature)

    # In units where the penalty's curvature is 1, nothing else curves outside the span of the rows.
    unit = jax.lax.rsqrt(jnp.maximum(curvature, 1e-60))
    basis, coordinates = jax.vmap(_span)(rows(jnp.arange(len(X))) * unit[:, None])
    inside = jnp.einsum("odn,od->on", basis, slope * unit)
    outside = slope * unit - jnp.einsum("odn,on->od", basis, inside)
    step = _solve(lambda numbers: coordinates[:, numbers], residual, root, inside, jnp.ones_like(inside))
    for_w = (jnp.einsum("odn,on->od", basis, step[:, :-1]) - outside) * unit
    return jnp.column_stack([for_w, step[:, -1]])


def _span(X: Float[Array, "n d"]) -> tuple[Float[Array, "d n"], Float[Array, "n n"]]:
    """A basis of the rows, and their coordinates. With the largest features first, QR spares the smallest."""
    order = jnp.argsort(-jnp.abs(X).max(0))
    basis, coordinates = span.of_rows(X[:, order])
    # What a repeated row has beyond the earlier ones is rounding error, and no feature.
    lengths = jnp.linalg.norm(coordinates, axis=1, keepdims=True)
    return basis[jnp.argsort(order)], jnp.where(jnp.abs(coordinates) > _NULL * lengths, coordinates, 0)


def _solve(rows: Rows, residual: Array, root: Array, slope: Array, curvature: Array) -> Array:
    outputs, n = residual.shape
    size = min(n, rows_at_a_time(max(_BLOCK // outputs, 1), n))

    def add_block(block: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        factor, gradient = sums
        numbers = block * size + jnp.arange(size)
        real = numbers < n
        numbers = jnp.minimum(numbers, n - 1)
        features = jnp.pad(rows(numbers), ((0, 0), (0, 0), (0, 1)), constant_values=1) * real[:, None]
        stacked = root[numbers][..., None] * features.swapaxes(0, 1)[:, None]
        factor = jnp.linalg.qr(jnp.vstack([stacked.reshape(size * outputs, -1), factor]), mode="r")
        return factor, gradient + jnp.sum(residual[:, numbers, None] * features, 1)

    no_intercept = (0, 0), (0, 1)
    penalty = jnp.diag(jnp.sqrt(jnp.pad(curvature, no_intercept)).ravel()), jnp.pad(slope, no_intercept)
    factor, gradient = jax.lax.fori_loop(0, -(-n // size), add_block, penalty)

    # Directions with no curvature, as of a repeated column with no penalty, get no step.
    length = jnp.linalg.norm(factor, axis=0)
    unit = jnp.where(length > 0, 1 / length, 0)
    _, values, directions = jnp.linalg.svd(jnp.nan_to_num(factor * unit))
    inverse = jnp.where(values > _NULL * values[0], values**-2, 0)
    step = unit * (directions.T @ (inverse * (directions @ (unit * gradient.ravel()))))
    return -step.reshape(gradient.shape)
