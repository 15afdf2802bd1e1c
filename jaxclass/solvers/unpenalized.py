"""Slopes for the duality gap of a fit with unpenalized features.

Such a feature's conjugate is finite only if the rows' slopes u are orthogonal to it, as they must be to the
intercept's column of ones. With a for a row's values in those columns, take u' = u + |u| a.delta, where

    (sum |u| a a') delta = -sum u a

No slope changes sign while |a.delta| < 1. Conjugate gradients find delta, so the columns are never gathered.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.joined import Compressed
from jaxclass.solvers.diagonal import Diagonal
from jaxclass.solvers.losses import SoftmaxLoss
from jaxclass.solvers.problem import TINY, Batch, dot, each, unpenalized

Slopes = Float[Array, "lanes outputs n"]
Theta = Float[Array, "lanes outputs d+1"]

_MOST_STEPS = 200
_AIM = 2  # Times what rounding X would leave of a product with the slopes.
_ORTHOGONAL = 16  # Likewise, with room for the rounding of the product itself.


class Dual(NamedTuple):
    slopes: Slopes
    pull: Theta  # Their `pull_back`.
    feasible: Bool[Array, " lanes"]


class _Search(NamedTuple):
    slopes: Slopes
    imbalance: Theta
    direction: Theta
    decrement: Float[Array, " lanes"]
    running: Bool[Array, " lanes"]
    steps: Int[Array, ""]


def orthogonal(lanes: Batch, slopes: Slopes, pull: Theta, curvature: Diagonal, wanted: Array) -> Dual:
    """From `balanced` slopes and their `pull_back`. Only the `wanted` lanes are corrected."""
    features = jax.vmap(unpenalized)(lanes.problem)[:, None]
    columns = jnp.pad(features, ((0, 0), (0, 0), (0, 1)), constant_values=True)
    noise = _rounding(lanes, slopes)

    def is_orthogonal(pull: Theta, margin: int) -> Array:
        return jnp.all((jnp.abs(pull) <= margin * noise) | ~columns, (1, 2)) | ~features.any((1, 2))

    def precondition(imbalance: Theta) -> Theta:
        centred = imbalance[..., :-1] - curvature.mean * imbalance[..., -1:]
        w = jnp.where(features, centred / jnp.maximum(curvature.spread, TINY), 0)
        c = imbalance[..., -1:] / curvature.total - jnp.sum(curvature.mean * w, -1, keepdims=True)
        return jnp.concatenate([w, c], -1)

    def iterate(search: _Search) -> _Search:
        newton = precondition(search.imbalance)
        decrement = dot(search.imbalance, newton)
        direction = each(decrement / search.decrement) * search.direction - newton
        along = lanes.margins(direction)
        change = _change(lanes, slopes, along)
        length = decrement / dot(change, along)
        usable = each(search.running & jnp.isfinite(length))
        moved = jnp.where(usable, search.slopes + each(length) * change, search.slopes)
        imbalance = columns * lanes.pull_back(moved)
        running = usable[:, 0, 0] & ~is_orthogonal(imbalance, _AIM)
        return _Search(moved, imbalance, direction, decrement, running, search.steps + 1)

    start = _Search(
        slopes=slopes,
        imbalance=columns * pull,
        direction=jnp.zeros_like(pull),
        decrement=jnp.ones(len(pull), pull.dtype),
        running=wanted & ~is_orthogonal(pull, _AIM),
        steps=jnp.int32(0),
    )
    end = jax.lax.while_loop(
        lambda search: search.running.any() & (search.steps < _MOST_STEPS), iterate, start
    )
    corrected = _within_domain(lanes, slopes, end.slopes)
    pull = lanes.pull_back(corrected)
    return Dual(corrected, pull, is_orthogonal(pull, _ORTHOGONAL))


def _rounding(lanes: Batch, slopes: Slopes) -> Theta:
    """How far rounding X can move X'u. A root mean square would overstate it beside an outlier."""
    X = lanes.X.map(jnp.abs) if isinstance(lanes.X, Compressed) else jnp.abs(lanes.X)
    return jnp.finfo(slopes.dtype).eps / 2 * lanes._replace(X=X).pull_back(jnp.abs(slopes))


def _change(lanes: Batch, slopes: Slopes, along: Slopes) -> Slopes:
    """u' - u, for a.delta = `along`. In a softmax, each rival's slope follows its lead on the true class."""
    if not isinstance(lanes.loss, SoftmaxLoss):
        return jnp.abs(slopes) * along
    true = slopes < 0
    lead = along - jnp.sum(true * along, 1, keepdims=True)
    return _with_true_class(jnp.maximum(slopes, 0) * lead, true)


def _with_true_class(rivals: Slopes, true: Array) -> Slopes:
    """A softmax's slopes sum to 0 in each row."""
    return rivals - true * rivals.sum(1, keepdims=True)


def _within_domain(lanes: Batch, before: Slopes, after: Slopes) -> Slopes:
    """With the signs of `before`, and scaled down until no row's slope is steeper than the steepest was."""
    if isinstance(lanes.loss, SoftmaxLoss):
        after = _with_true_class(jnp.where(before > 0, jnp.maximum(after, 0), 0), before < 0)
    else:
        after = jnp.where(jnp.sign(after) == jnp.sign(before), after, 0)
    weight = jnp.where(lanes.problem.weight > 0, lanes.problem.weight, 1)[:, None]

    def steepest(slopes: Slopes) -> Array:
        return jnp.max(jnp.abs(slopes) / weight, (1, 2), keepdims=True)

    return after * jnp.minimum(steepest(before) / jnp.maximum(steepest(after), TINY), 1)
