"""The duality gap: a proof of how far a lane can be from its optimum.

Take any slopes u for the rows that sum to 0, and let v = -X'u. Then J(theta) - min J is at most the sum of
the Fenchel-Young gaps f(x) + f*(u) - u x of all its terms, each of which is 0 only if u is that term's slope.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.solvers import group_lasso
from jaxclass.solvers.problem import TINY, Batch, Groups, ModelLoss, Problem, each, strengths, unpenalized

_GAP_ULPS = 20  # What rounding may leave of the difference of two long sums.
_NORM_ULPS = 32  # What rounding may add to a group's length.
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
    if problem.groups is not None:
        return _group_gap(problem, problem.groups, w, slope, error)
    l1, l2 = strengths(problem)
    excess = jnp.maximum(jnp.abs(slope) + error - l1, 0)
    conjugate = _ridge_conjugate(excess, l2)
    return jnp.sum(l2 * w**2 / 2 + l1 * jnp.abs(w) + conjugate - slope * w)


def _ridge_conjugate(slope: Array, l2: Array) -> Array:
    return jnp.where(slope == 0, 0, slope**2 / (2 * l2))


def _group_gap(problem: Problem, groups: Groups, w: Array, slope: Array, error: Array | float) -> Array:
    """The conjugate is at most the ridge's, of whatever a subgradient of the norm leaves of the slope.

    Each group takes the better of two: the slope, scaled down to a subgradient at 0; and the gradient at w.
    """
    l1, l2 = strengths(problem)
    size = jnp.abs(slope) + error
    beyond_zero = size * (1 - 1 / jnp.maximum(steepness(problem, size), 1))[groups.member]
    length = group_lasso.lengths(groups, l1 * w)
    gradient = l1 * (l1 * w / jnp.maximum(length, TINY)[groups.member])
    beyond_gradient = jnp.abs(slope - gradient) + error
    conjugate = jnp.minimum(
        group_lasso.totals(groups, _ridge_conjugate(beyond_zero, l2)),
        group_lasso.totals(groups, _ridge_conjugate(beyond_gradient, l2)),
    )
    return jnp.sum(l2 * w**2 / 2 - slope * w) + jnp.sum(length + conjugate)


def steepness(problem: Problem, size: Float[Array, "outputs d"]) -> Array:
    """The size of each coefficient's slope, or each group's, as a share of the most that l1 can hold at 0."""
    l1, _ = strengths(problem)
    shares = jnp.where(size == 0, 0, size / l1)
    return shares if problem.groups is None else group_lasso.lengths(problem.groups, shares)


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
    """From `balanced` slopes `dual`, and their `pull_back`. All is in the units of the Batch.

    With `factors`, the slopes must also be orthogonal to the unpenalized features.
    """
    w = (theta * lanes.unscale)[..., :-1]
    scale = lanes.scale[..., :-1]
    slope = -pull[..., :-1] * scale
    error = jnp.where(scale == 0, 0, rounding(dual, magnitude) * jnp.abs(scale))
    if lanes.problem.factors is not None:
        penalized = ~jax.vmap(unpenalized)(lanes.problem)[:, None]
        slope = jnp.where(penalized, slope, 0)
        error = jnp.where(penalized, error, 0)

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
    eps = jnp.finfo(w.dtype).eps
    size = jnp.abs(slope) + error
    if lanes.problem.factors is None:
        limit = lanes.problem.l1
        steepest = jnp.max(size, (1, 2)) * (1 + 4 * eps)
    else:
        limit = 1
        shares = jax.vmap(steepness)(lanes.problem, size)
        steepest = shares.reshape(len(shares), -1).max(1) * (1 + _NORM_ULPS * eps)
    within = jnp.minimum(limit / jnp.maximum(steepest, TINY), 1)
    return jax.vmap(gap)(jnp.stack([whole, within])).min(0)
