"""The group lasso's norm, sum_g |threshold * w|_g, for one lane.

`w` is `[outputs, d]`, and a group has its features' coefficients for all outputs. A threshold of 0 leaves a
coefficient unpenalized, and one of inf holds it at 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.solvers.problem import TINY, Groups

Coefficients = Float[Array, "outputs d"]

_MOST_STEPS = 30  # Newton's method takes one for a group of equal curvatures, and a few for most others.


def totals(groups: Groups, terms: Coefficients) -> Float[Array, " groups"]:
    return jax.ops.segment_sum(terms.sum(0), groups.member, len(groups.size))


def lengths(groups: Groups, w: Coefficients) -> Float[Array, " groups"]:
    return jnp.sqrt(totals(groups, w**2))


def norm(groups: Groups, w: Coefficients, threshold: Array) -> Float[Array, ""]:
    return lengths(groups, jnp.where(w != 0, threshold * w, 0)).sum()


class _Root(NamedTuple):
    radius: Float[Array, " groups"]
    steps: Int[Array, ""]
    moving: Bool[Array, ""]


def shrink(groups: Groups, w: Coefficients, step: Coefficients, threshold: Array) -> Coefficients:
    """The proximal map in a diagonal metric: the x that minimizes norm(x) + sum (x - w)^2 / (2 step).

    It is x = w r / (r + offset), with offset = step threshold^2. Each group's radius r = |threshold x| is the
    root of the secular equation |threshold w / (r + offset)| = 1, or 0 if there is none. The reciprocal of
    that length is concave in r, so Newton's method climbs to the root from any lower bound.
    """
    penalized = (threshold > 0) & (threshold < jnp.inf)
    target = jnp.where(penalized, threshold * w, 0)
    offset = jnp.maximum(step * threshold**2, TINY)

    def climb(root: _Root) -> _Root:
        divisor = root.radius[groups.member] + offset
        terms = (target / divisor) ** 2
        square = totals(groups, terms)
        decline = totals(groups, terms / divisor)
        rise = jnp.where(square > 1, square * (jnp.sqrt(square) - 1) / decline, 0)
        # A step leaves an error of about its own square.
        moving = jnp.any(rise > jnp.sqrt(jnp.finfo(w.dtype).eps) * root.radius)
        return _Root(root.radius + rise, root.steps + 1, moving)

    # No single term may exceed 1.
    least = jax.ops.segment_max((jnp.abs(target) - offset).max(0), groups.member, len(groups.size))
    start = _Root(jnp.maximum(least, 0), jnp.int32(0), jnp.array(True))
    root = jax.lax.while_loop(lambda root: root.moving & (root.steps < _MOST_STEPS), climb, start)
    radius = root.radius[groups.member]
    return jnp.where(threshold == 0, w, w * (radius / (radius + offset)))
