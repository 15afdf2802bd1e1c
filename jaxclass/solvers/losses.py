"""The built-in convex losses, with what the solvers need to minimize them and to prove that they have.

Margins z have the shape [outputs, n]. For two classes, `args` is y, as +1 or -1.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float, Int

from jaxclass.functional import losses
from jaxclass.solvers.problem import Derivatives

Margins = Float[Array, "outputs n"]
PerRow = Float[Array, " n"]
Labels = tuple[Int[Array, " n"], Bool[Array, " classes"]]  # With the classes that are present.


@dataclasses.dataclass(frozen=True)
class LogLoss:
    has_corner = False
    is_softmax = False

    def value(self, z: Margins, args: PerRow) -> PerRow:
        return losses.logistic(z[0], args)

    def curvature(self, z: Margins, args: PerRow) -> Margins:
        odds = jnp.exp(-jnp.abs(z))
        return odds / (1 + odds) ** 2

    def derivatives(self, z: Margins, args: PerRow, barrier: PerRow, least: Array) -> Derivatives:
        wrong = 1 / (1 + jnp.exp(args * z[0]))
        counts = wrong > least
        return Derivatives.of_one_output(-args * wrong * counts, self.curvature(z, args)[0] * counts)

    def fenchel_gap(self, z: Margins, slope: Margins, args: PerRow) -> PerRow:
        wrong = _at_most_one(-args * slope[0])
        conjugate = xlogy(wrong, wrong) + jnp.where(wrong == 1, 0, (1 - wrong) * jnp.log1p(-wrong))
        return self.value(z, args) + _or_infinite(conjugate) - slope[0] * z[0]


@dataclasses.dataclass(frozen=True)
class SoftmaxLoss:
    has_corner = False
    is_softmax = True

    def value(self, z: Margins, args: Labels) -> PerRow:
        return _softmax_loss(z, args)

    def curvature(self, z: Margins, args: Labels) -> Margins:
        """p (1 - p), with 1 - p summed from the other classes where p rounds to 1."""
        odds = _odds(z, args)
        total = odds.sum(0)
        minor = jnp.where(odds < 1, odds, 0).sum(0)
        return odds * jnp.maximum(total - odds, jnp.where(odds < 1, 0, minor)) / total**2

    def derivatives(self, z: Margins, args: Labels, barrier: PerRow, least: Array) -> Derivatives:
        """The Hessian diag(p) - p p' has the root diag(sqrt(p)) (I - 1 p')."""
        odds = _odds(z, args)
        p = jnp.where(odds > least, odds, 0) / odds.sum(0)
        true = _is_true(z, args)
        rivals = jnp.where(true, 0, p)
        slope = rivals - true * rivals.sum(0)
        root = jnp.sqrt(p.T)[:, :, None] * (jnp.eye(len(z)) - p.T[:, None, :])
        return Derivatives(slope, root)

    def fenchel_gap(self, z: Margins, slope: Margins, args: Labels) -> PerRow:
        """The conjugate is the negative entropy of the distribution `slope` + onehot(y)."""
        true = _is_true(z, args)
        rivals = jnp.where(true, 0, slope)
        wrong = _at_most_one(rivals.sum(0))
        conjugate = xlogy(rivals, rivals).sum(0) + jnp.where(wrong == 1, 0, (1 - wrong) * jnp.log1p(-wrong))
        lead = z - jnp.where(true, z, 0).sum(0)
        return self.value(z, args) + _or_infinite(conjugate) - jnp.sum(rivals * lead, 0)


@dataclasses.dataclass(frozen=True)
class Exponential:
    has_corner = False
    is_softmax = False

    def value(self, z: Margins, args: PerRow) -> PerRow:
        return losses.exponential(z[0], args)

    def curvature(self, z: Margins, args: PerRow) -> Margins:
        return jnp.exp(jnp.minimum(-args * z, losses.STEEPEST_EXPONENT))

    def derivatives(self, z: Margins, args: PerRow, barrier: PerRow, least: Array) -> Derivatives:
        curvature = self.curvature(z, args)[0]
        curvature = jnp.where(curvature > least, curvature, 0)
        return Derivatives.of_one_output(-args * curvature, curvature)

    def fenchel_gap(self, z: Margins, slope: Margins, args: PerRow) -> PerRow:
        multiplier = -args * slope[0]
        conjugate = xlogy(multiplier, multiplier) - multiplier
        return self.value(z, args) + _or_infinite(conjugate) - slope[0] * z[0]


@dataclasses.dataclass(frozen=True)
class SquaredHinge:
    has_corner = True
    is_softmax = False

    def value(self, z: Margins, args: PerRow) -> PerRow:
        return losses.squared_hinge(z[0], args)

    def curvature(self, z: Margins, args: PerRow) -> Margins:
        return jnp.where(args * z < 1, 2, 0).astype(z.dtype)

    def derivatives(self, z: Margins, args: PerRow, barrier: PerRow, least: Array) -> Derivatives:
        """Of the least s^2 - barrier log(s - shortfall) over the slack s."""
        shortfall = 1 - args * z[0]
        radius = jnp.sqrt(shortfall**2 + 2 * barrier)
        multiplier = jnp.where(shortfall > 0, shortfall + radius, 2 * barrier / (radius - shortfall))
        return Derivatives.of_one_output(-args * multiplier, multiplier / radius)

    def fenchel_gap(self, z: Margins, slope: Margins, args: PerRow) -> PerRow:
        shortfall = 1 - args * z[0]
        multiplier = -args * slope[0]
        gap = (jnp.maximum(shortfall, 0) - multiplier / 2) ** 2 + multiplier * jnp.maximum(-shortfall, 0)
        return jnp.where(multiplier >= 0, gap, jnp.inf)


@dataclasses.dataclass(frozen=True)
class Hinge:
    has_corner = True
    is_softmax = False

    def value(self, z: Margins, args: PerRow) -> PerRow:
        return losses.hinge(z[0], args)

    def curvature(self, z: Margins, args: PerRow) -> Margins:
        return jnp.zeros_like(z)

    def derivatives(self, z: Margins, args: PerRow, barrier: PerRow, least: Array) -> Derivatives:
        """Of the least s - barrier (log s + log(s - shortfall)) over the slack s."""
        half = (1 - args * z[0]) / 2
        radius = jnp.hypot(half, barrier)
        smaller = barrier / (barrier + radius + jnp.abs(half))
        multiplier = jnp.where(half > 0, 1 - smaller, smaller)
        return Derivatives.of_one_output(-args * multiplier, barrier / (barrier + radius) / radius / 4)

    def fenchel_gap(self, z: Margins, slope: Margins, args: PerRow) -> PerRow:
        multiplier = _at_most_one(-args * slope[0])
        gap = self.value(z, args) - multiplier * (1 - args * z[0])
        return jnp.where((multiplier >= 0) & (multiplier <= 1), gap, jnp.inf)


def _softmax_and_slope(z: Margins, args: Labels) -> tuple[PerRow, Margins]:
    """`losses.softmax` and its gradient, in half the passes over z. A tiny loss keeps its digits."""
    y, present = args
    true = _is_true(z, args)
    top = jax.lax.stop_gradient(jnp.where(present[:, None], z, -jnp.inf).max(0))
    lag = jnp.take_along_axis(z, y[None], 0, mode="promise_in_bounds")[0] - top
    odds = jnp.exp(jnp.where(true | ~present[:, None], -jnp.inf, z - top))
    rivals = odds.sum(0)
    excess = rivals + jnp.expm1(lag)  # Of the sum of all odds, over 1.
    return jnp.log1p(excess) - lag, jnp.where(true, -rivals, odds) / (1 + excess)


@jax.custom_jvp
def _softmax_loss(z: Margins, args: Labels) -> PerRow:
    return _softmax_and_slope(z, args)[0]


@_softmax_loss.defjvp
def _softmax_change(primals: tuple[Margins, Labels], tangents: Any) -> tuple[PerRow, PerRow]:
    value, slope = _softmax_and_slope(*primals)
    return value, jnp.sum(slope * tangents[0], 0)


def _odds(z: Margins, args: Labels) -> Margins:
    """Of each class against the likeliest."""
    z = jnp.where(args[1][:, None], z, -jnp.inf)
    return jnp.exp(z - z.max(0))


def _is_true(z: Margins, args: Labels) -> Bool[Array, "classes n"]:
    return args[0] == jnp.arange(len(z))[:, None]


def _at_most_one(share: PerRow) -> PerRow:
    """Forgive the rounding of a few operations."""
    return jnp.where(share <= 1 + 8 * jnp.finfo(share.dtype).eps, jnp.minimum(share, 1), share)


def _or_infinite(conjugate: PerRow) -> PerRow:
    """Outside a conjugate's domain, its logarithms give NaN."""
    return jnp.where(jnp.isnan(conjugate), jnp.inf, conjugate)


def usable_curvature(value: Array, slope: Array, second: Array) -> Array:
    """The size of a user's loss's second derivative, kept from 0 wherever the loss has a slope."""
    # Where the loss is straight, Newton's step has no length; the distance to a loss of 0 lends one.
    least = 0.01 * jnp.abs(slope) * (jnp.abs(slope) / (jnp.abs(value) + jnp.abs(slope) + 1e-30))
    return jnp.where(jnp.isfinite(second), jnp.maximum(jnp.abs(second), least), least)
