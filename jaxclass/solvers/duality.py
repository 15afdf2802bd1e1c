"""The duality gap: a proof of how far a lane can be from its optimum.

Take any slopes u for the rows that sum to 0, and let v = -X'u. Then J(theta) - min J is at most the sum of
the Fenchel-Young gaps f(x) + f*(u) - u x of all its terms, each of which is 0 only if u is that term's slope.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.solvers.problem import TINY, Batch, ModelLoss, Problem, each

_GAP_ULPS = 20  # What rounding may leave of the difference of two long sums.
_RIDGE = 1e-4  # Keeps the classes' factors defined where some classes are never confused with the others.


def reported(gap: Array) -> Array:
    """A share of J, with 0 for one that is negative only by the rounding of its two sums."""
    return jnp.where((gap < 0) & (gap >= -_GAP_ULPS * jnp.finfo(gap.dtype).eps), 0, gap)


def is_closed(gap: Array, tolerance: Array) -> Array:
    """Whether a share of J is within tolerance. A negative one shows only that digits were lost."""
    return (reported(gap) >= 0) & (gap <= jnp.maximum(tolerance, _GAP_ULPS * jnp.finfo(gap.dtype).eps))


def loss_gap(
    loss: ModelLoss, problem: Problem, z: Array, slope: Float[Array, "outputs n"]
) -> Float[Array, ""]:
    """The rows' part of one lane's gap. `slope` is that of each row's loss, before it is weighted."""
    gaps = loss.fenchel_gap(z, slope, problem.args)
    return jnp.sum(jnp.where(problem.weight > 0, problem.weight * gaps, 0))


def penalty_gap(problem: Problem, w: Array, slope: Array, error: Array | float = 0.0) -> Float[Array, ""]:
    """The penalty's part of one lane's gap, for slopes that are known to within `error`."""
    l1 = 0 if problem.l1 is None else problem.l1
    excess = jnp.maximum(jnp.abs(slope) + error - l1, 0)
    conjugate = jnp.where(excess == 0, 0, excess**2 / (2 * problem.l2))
    return jnp.sum(problem.l2 * w**2 / 2 + l1 * jnp.abs(w) + conjugate - slope * w)


def balanced(residual: Float[Array, "outputs n"]) -> Float[Array, "outputs n"]:
    """The rows' weighted slopes, scaled down class by class until each output's sum to 0.

    A slope that is scaled down stays in the domain of the loss's conjugate.
    """
    if len(residual) == 1:
        up = jnp.maximum(residual, 0).sum()
        down = jnp.maximum(-residual, 0).sum()
        return residual * (jnp.minimum(up, down) / jnp.maximum(jnp.where(residual > 0, up, down), TINY))
    member = (residual < 0).astype(residual.dtype)  # Only a row's own class has a negative slope.
    flow = member @ residual.T  # From each true class to each rival.
    outflow = jnp.maximum(-jnp.diag(flow), TINY)
    system = _RIDGE * jnp.eye(len(flow), dtype=flow.dtype) - flow.T / outflow
    factor = jnp.maximum(1 + jnp.linalg.solve(system, flow.sum(0)) / outflow, 0) * (outflow > TINY)
    return residual * ((factor / jnp.maximum(factor.max(), TINY)) @ member)


def rounding(dual: Array, magnitude: Array) -> Array:
    """How far X'u can move when X, whose columns have this `magnitude`, is rounded to its precision."""
    return jnp.finfo(dual.dtype).eps / 2 * jnp.abs(dual).sum(-1, keepdims=True) * magnitude


def duality_gap(
    loss: ModelLoss, lanes: Batch, theta: Array, z: Array, dual: Array, pull: Array, magnitude: Array
) -> Float[Array, " lanes"]:
    """From `balanced` slopes `dual`, and their `pull_back`. All is in the units of the Batch."""
    w = (theta * lanes.unscale)[..., :-1]
    scale = lanes.scale[..., :-1]
    slope = -pull[..., :-1] * scale
    error = jnp.where(scale == 0, 0, rounding(dual, magnitude) * jnp.abs(scale))

    def of_rows(lane: tuple[Problem, Array, Array, Array]) -> Array:
        problem, z, dual, factor = lane
        return loss_gap(loss, problem, z, factor * dual / jnp.where(problem.weight > 0, problem.weight, 1))

    def gap(factor: Array) -> Array:
        # Lanes take turns, as the terms would be several more arrays of lanes x rows.
        rows = jax.lax.map(of_rows, (lanes.problem, z, dual, factor))
        return rows + jax.vmap(penalty_gap)(lanes.problem, w, each(factor) * slope, each(factor) * error)

    whole = jnp.ones_like(lanes.problem.l2)
    if lanes.problem.l1 is None:
        return gap(whole)
    # With no l2, the conjugate is finite only once every slope is scaled to within l1.
    steepest = jnp.max(jnp.abs(slope) + error, (1, 2)) * (1 + 4 * jnp.finfo(w.dtype).eps)
    within = jnp.minimum(lanes.problem.l1 / jnp.maximum(steepest, TINY), 1)
    return jax.vmap(gap)(jnp.stack([whole, within])).min(0)
