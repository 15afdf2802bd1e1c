"""Hold a preconditioner to each lane's own curvature, before its estimate of the gap is believed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclass.solvers.diagonal import diagonal
from jaxclass.solvers.preconditioner import (
    Preconditioner,
    for_each_output,
    for_lanes,
    in_every_output,
    moments,
    sampled_rows,
    sampled_weights,
)
from jaxclass.solvers.problem import HIDDEN, TINY, Batch

_STALE = 8.0  # The loss of curvature along any one axis that calls for a new preconditioner.


class Audit(NamedTuple):
    fitted: Bool[Array, " lanes"]  # When it was built, it was not far too stiff along any axis.
    lasts: Bool[Array, " lanes"]  # Nor has curvature fallen so far since that it understates the gap.


class _Axes(NamedTuple):
    """The coordinates in which a factor is the identity. An outlier is long there, in any direction."""

    directions: Float[Array, "1_or_lanes d d"]  # Each axis, in the features.
    rows: Float[Array, "1_or_lanes m d"]  # Of the sample.
    weight: Float[Array, "lanes m"]  # Their curvature in each lane, when the factor was built.


def audit(built: Preconditioner, lanes: Batch, now: Float[Array, "lanes outputs n"]) -> Audit:
    """`now` is the curvature of the rows.

    Rounding in a factor, or an outlier of other lanes, can make it too stiff. The curvature of an outlier
    that holds a lane back does not last.
    """
    free = lanes.problem.free
    penalty = lanes.penalty[:, 0, :-1]
    whitener = built.whitener
    if whitener is None:
        left = jnp.maximum(diagonal(lanes, now).spread + penalty[:, None], TINY)
        is_stale = jnp.any(_STALE * left < built.diagonal.swapaxes(0, 1), -1)
        return Audit(jnp.ones_like(free[:, 0]), ~jnp.any(is_stale & free, -1))

    def for_output(output: Array) -> Audit:
        origin = jax.tree.map(lambda leaf: leaf[output], built.origin)
        directions = whitener[output] * origin.unit[:, None]
        centred = sampled_rows(lanes.X, origin.sample) - origin.centre[:, None]
        axes = _Axes(directions, centred @ directions.mT, origin.weight)
        weight = sampled_weights(now[:, output], origin.sample)
        of_penalty = for_lanes(jnp.maximum(penalty, TINY), directions.mT**2)
        _, before = moments(axes.rows, jnp.zeros(()), axes.weight, of_penalty)
        _, after = moments(axes.rows, jnp.zeros(()), weight, of_penalty)

        fitted = jnp.all(origin.expected <= HIDDEN * built.safety[output][:, None] * before, -1)
        on_an_axis = jnp.any(_STALE * after < before, -1)
        in_all = _STALE * weight.sum(-1) < built.total[output, :, 0]
        return Audit(fitted, ~(on_an_axis | in_all | _has_faded(axes, weight, penalty)))

    by_output = for_each_output(for_output, free.shape[1])
    return Audit(fitted=in_every_output(by_output.fitted, free), lasts=in_every_output(by_output.lasts, free))


def _has_faded(axes: _Axes, weight: Float[Array, "lanes m"], penalty: Array) -> Bool[Array, " lanes"]:
    """Whether curvature has collapsed in the direction of the rows that lost theirs.

    It is found by one step of the power method, from the longest such row.
    """
    lost = jnp.where(_STALE * weight < axes.weight, axes.weight, 0)
    lengths = jnp.where(lost > 0, jnp.sum(axes.rows**2, -1), 0)
    longest = for_lanes(jax.nn.one_hot(lengths.argmax(-1), lost.shape[-1], dtype=lost.dtype), axes.rows)
    direction = for_lanes(lost * for_lanes(_unit(longest), axes.rows.mT), axes.rows)
    direction = _unit(direction)
    squares = for_lanes(direction, axes.rows.mT) ** 2
    of_penalty = jnp.sum(penalty * for_lanes(direction, axes.directions) ** 2, -1)
    return _STALE * (jnp.sum(weight * squares, -1) + of_penalty) < jnp.sum(axes.weight * squares, -1)


def _unit(vectors: Float[Array, "lanes d"]) -> Float[Array, "lanes d"]:
    return vectors / jnp.maximum(jnp.abs(vectors).max(-1, keepdims=True), TINY)
