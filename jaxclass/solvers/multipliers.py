"""The hinge loss and the hard margin, by the method of multipliers.

Each is the largest value of `a (1 - y h)` over a multiplier a, from 0 to 1 or from 0 up. Charging
`width/2 (a - a_old)^2` for moving a makes that a smooth loss. A round descends it and keeps the new
multipliers, which give a lower bound on the optimum. A lane stops when it is close to that bound.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.data import Matrix
from jaxclass.solvers import preconditioner
from jaxclass.solvers.conjugate import descend
from jaxclass.solvers.diagonal import Diagonal, diagonal
from jaxclass.solvers.duality import balanced, is_closed, reported, rounding
from jaxclass.solvers.problem import Batch, Problem, batch, dot, each

_ROUND = 20  # Iterations, at first.
_OWN_FACTOR_FLOPS = 2**31  # Curvature sits on a few rows, which differ from lane to lane.
_MARGIN_ULPS = 2  # Of a margin's terms: its rounding error, with that of X and of theta.
_NARROWEST = 0.03  # Of the hinge's rounded corner, in units of the margin.


class Certified(NamedTuple):
    theta: Float[Array, "1 d+1"]
    multipliers: Float[Array, " n"]
    objective: Float[Array, ""]
    gap: Float[Array, ""]  # Above the dual objective, as a share of `objective`.
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]
    inseparable: Bool[Array, ""]


def uncertified(theta: Array, multipliers: Array) -> Certified:
    unknown = jnp.full((), jnp.inf, theta.dtype)
    no = jnp.zeros((), bool)
    return Certified(theta, multipliers, unknown, unknown, jnp.zeros((), jnp.int32), no, no)


class _Corner(NamedTuple):
    """The `args` of a `_Rounded` loss."""

    y: Float[Array, " n"]
    old: Float[Array, " n"]  # The multipliers.
    width: Float[Array, ""]
    tail: Float[Array, ""]  # How far past a multiplier's bounds its row keeps some curvature.


@dataclasses.dataclass(frozen=True)
class _Rounded:
    cap: float

    def unclipped(self, z: Array, args: _Corner) -> Array:
        return args.old + (1 - args.y * z[0]) / args.width

    def value(self, z: Array, args: _Corner) -> Array:
        new = jax.lax.stop_gradient(jnp.clip(self.unclipped(z, args), 0, self.cap))
        return new * (1 - args.y * z[0]) - args.width / 2 * new * (new - 2 * args.old)

    def curvature(self, z: Array, args: _Corner) -> Array:
        """With tails, for the rows that are about to enter the corner."""
        wanted = self.unclipped(z, args)
        outside = jnp.abs(wanted - jnp.clip(wanted, 0, self.cap)) / args.tail
        return (jnp.where(outside > 0, 0.3 / (1 + outside) ** 3, 1) / args.width)[None]


class _Rounds(NamedTuple):
    result: Certified
    width: Float[Array, " lanes"]
    shortfall: Float[Array, " lanes"]  # Of the margins, by how far the last round moved the multipliers.
    active: Bool[Array, " lanes"]


def minimize_hinge(hard: bool, X: Matrix, problem: Problem, start: Certified) -> Certified:
    """`problem.args` holds y, as +1 or -1. A hard margin minimizes |w|^2 / 2, whatever `l2` is."""
    y = problem.args
    loss = _Rounded(jnp.inf if hard else 1.0)
    lanes = batch(loss, X, problem)
    columns = diagonal(lanes, problem.weight[:, None])
    variance = columns.spread

    def typical(multipliers: Array) -> Array:
        """The corner spans width x multiplier in margins, and on separable rows multipliers are small."""
        mass = problem.weight * multipliers
        return jnp.sum(mass * multipliers, -1) / jnp.maximum(mass.sum(-1), 1e-30) + 1e-30

    def one_round(state: _Rounds) -> _Rounds:
        before, width, shortfall, active = state
        tail = jnp.maximum(typical(before.multipliers), _NARROWEST / width)
        args = _Corner(y, before.multipliers, width, tail)
        accuracy = jnp.clip(before.gap, problem.tolerance, 1) / 20
        rounded = lanes._replace(problem=problem._replace(args=args, tolerance=accuracy**2))
        z = lanes.margins(before.theta)
        built = preconditioner.build(
            rounded, rounded.curvature(z), active[:, None] & problem.free, _OWN_FACTOR_FLOPS
        )
        allowed = jnp.minimum(_ROUND + before.iterations // 4, problem.max_iterations - before.iterations)
        wary = built._replace(safety=jnp.full_like(built.safety, 1e6))
        end = descend(rounded, wary, before.theta, z, jnp.where(active, allowed, 0), -jnp.ones_like(width))

        multipliers = jnp.clip(jax.vmap(loss.unclipped)(end.z, args), 0, loss.cap) * (problem.weight > 0)
        after = _certify(lanes, columns, hard, end.theta, end.z, multipliers)
        after = after._replace(iterations=before.iterations + end.steps)
        after = jax.tree.map(lambda new, old: jnp.where(active, new.T, old.T).T, after, before)
        moved = jnp.sum(problem.weight * jnp.abs(multipliers - before.multipliers), -1) * width
        if hard:
            width = jnp.where(moved > shortfall / 4, width / 5, width)
        else:
            narrower = jnp.maximum(width / jnp.where(width > 2, 8, 2), _NARROWEST / typical(multipliers))
            width = jnp.where(end.steps < allowed, jnp.minimum(narrower, width), width)
        spent = (after.iterations >= problem.max_iterations) | ~jnp.isfinite(end.point.value)
        return _Rounds(after, width, moved, active & ~(after.converged | after.inseparable | spent))

    theta = jnp.nan_to_num(start.theta * lanes.scale) * problem.free[..., None]
    start = start._replace(theta=theta, multipliers=jnp.clip(jnp.nan_to_num(start.multipliers), 0, loss.cap))
    # So wide that, were the rows separable, the multipliers would still be well above rounding error.
    spread = jnp.sum(variance * lanes.scale[..., :-1] ** 2, (1, 2)) * jnp.sum(problem.weight**2, -1)
    width = jnp.maximum(1e-2 * spread / problem.l2, 1)
    width = jnp.minimum(width, 0.3 / typical(start.multipliers))
    first = _Rounds(start, width, shortfall=jnp.zeros_like(width), active=problem.free[:, 0])
    result = jax.lax.while_loop(lambda state: state.active.any(), one_round, first).result
    if hard:
        # The hyperplane is stretched until the nearest rows are exactly on the margin.
        nearest = _nearest(lanes, lanes.margins(result.theta))
        stretch = jnp.where(nearest > 0, 1 / nearest, 1)
        multipliers = result.multipliers * problem.weight * (stretch / problem.l2)[:, None]
        result = result._replace(theta=result.theta * each(stretch), multipliers=multipliers)
    return result._replace(theta=result.theta * lanes.unscale)


def _nearest(lanes: Batch, z: Array) -> Array:
    return jnp.min(jnp.where(lanes.problem.weight > 0, lanes.problem.args * z[:, 0], jnp.inf), -1)


def _terms(theta: Array, columns: Diagonal) -> Array:
    """The size of what a typical row's margin is the sum of."""
    return dot(jnp.abs(theta[..., :-1]), columns.magnitude) + jnp.abs(theta[:, 0, -1])


def _certify(
    lanes: Batch, columns: Diagonal, hard: bool, theta: Array, z: Array, multipliers: Array
) -> Certified:
    problem = lanes.problem
    y = problem.args
    variance = columns.spread
    dual = jax.vmap(balanced)((y * problem.weight * multipliers)[:, None])
    pull = lanes.pull_back(dual)
    most_pull = (jnp.abs(pull[..., :-1]) + rounding(dual, columns.magnitude)) * lanes.scale[..., :-1]
    length = dot(most_pull, most_pull)
    total = jnp.abs(dual).sum((1, 2))
    # Every margin counts as the least that it may be, for the rounding error of its terms.
    z = z - y[:, None] * each(_MARGIN_ULPS * jnp.finfo(z.dtype).eps * _terms(theta, columns))
    inseparable = jnp.zeros(len(y), bool)
    if not hard:
        # With a small penalty, the hinge of rows just short of the margin is most of the gap.
        clearing = (1 + 1e-6) / jnp.clip(_nearest(lanes, z), 0.5, 1)
        stretch = jnp.stack([jnp.ones_like(clearing), jnp.full_like(clearing, 1 + 1e-4), clearing])
        hinge = jnp.sum(problem.weight * jax.nn.relu(1 - stretch[..., None] * y * z[:, 0]), -1)
        candidates = hinge + stretch**2 * lanes.regularizer(theta)
        objective = candidates.min(0)
        theta = theta * each(stretch[candidates.argmin(0), jnp.arange(len(y))])
        gap = 1 - (total - length / (2 * problem.l2)) / objective
    else:
        nearest = _nearest(lanes, z)
        objective = lanes.regularizer(theta) / problem.l2 / jnp.where(nearest > 0, nearest, 1) ** 2
        gap = jnp.where(nearest > 0, 1 - total**2 / (2 * length) / objective, 1)
        # The multipliers weigh the rows of each class into one point. If the two meet, nothing separates.
        counts = (variance > 0) & (lanes.scale[..., :-1] != 0)
        distance = jnp.sqrt(jnp.sum(jnp.where(counts, pull[..., :-1] ** 2 / variance, 0), (1, 2))) / total
        inseparable = (nearest <= 0) & (distance < 0.3 * jnp.sqrt(jnp.finfo(z.dtype).eps))
    gap = jnp.where(jnp.isnan(gap), 1, gap)
    converged = is_closed(gap, problem.tolerance)
    return Certified(
        theta, multipliers, objective, reported(gap), jnp.zeros(len(y), jnp.int32), converged, inseparable
    )
