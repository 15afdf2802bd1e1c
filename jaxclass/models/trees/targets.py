"""What a tree is fitted to, and the gain of a cut.

Each row adds whole numbers to some channels: its weight to that of its class, or its gradient and its
curvature to two. Their sums are exact, so they depend neither on the order of the rows nor on the device.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxclass.functional.impurities import GAINS

# A weight may have been rounded to float32 a few times: as it was stored, and as it was multiplied by a
# class's factor. Sums that differ by a smaller share are equal.
WEIGHT_ROUNDING = 2.0**-21
_TIE = 16 * WEIGHT_ROUNDING  # Of a gain, which magnifies that rounding, as it is a difference of shares.
_CLASS_BITS = 62
_NEWTON_BITS = 30  # So that a kernel can add a gradient and a curvature as one number.
# Of a total. With it, a unit and its inverse are finite: in float64, and for Newton's in float32.
_LEAST_CLASS_EXPONENT = -900
_LEAST_NEWTON_EXPONENT = -90

NEWTON = "newton"
GRADIENT = 0
CURVATURE = 1

Sums = Int[Array, "*nodes channels"]


class Sample(NamedTuple):
    """One tree's rows, with their labels, or else with the derivatives of a loss."""

    weight: Float[Array, " n"]
    copies: UInt8[Array, " n"]
    label: Int[Array, " n"] | None = None
    gradient: Float[Array, " n"] | None = None
    curvature: Float[Array, " n"] | None = None
    l2: ArrayLike = 0.0


@dataclasses.dataclass(frozen=True)
class Target:
    """Sizes and gains are shares of the sample's whole weight, in float64."""

    criterion: str
    channel: Int[Array, "n own"]
    amount: Int[Array, "n own"]
    unit: Float[Array, " channels"]
    sampled: Bool[Array, " n"]
    failed: Bool[Array, ""]
    least_size: Float[Array, ""]  # Of a leaf.
    l2: ArrayLike = 0.0
    newton_noise: ArrayLike = 0.0

    def sums(self, place: Int[Array, " n"], count: int) -> Sums:
        """Over the rows in each place below `count`."""
        empty = jnp.zeros((count, len(self.unit)), jnp.int64)
        return empty.at[place[:, None], self.channel].add(self.amount, mode="drop")

    def size(self, sums: Sums) -> Float[Array, "*nodes"]:
        shares = sums * self.unit
        return shares[..., CURVATURE] if self.criterion == NEWTON else shares.sum(-1)

    def is_lighter(self, one: Sums, other: Sums) -> Bool[Array, "*nodes"]:
        return self.size(other) > self.size(one) * (1 + WEIGHT_ROUNDING)

    def can_split(self, sums: Sums) -> Bool[Array, "*nodes"]:
        mixed = sums[..., CURVATURE] > 0 if self.criterion == NEWTON else jnp.sum(sums > 0, -1) > 1
        return mixed & (self.size(sums) >= 2 * self.least_size)

    def noise(self, total: Sums) -> Float[Array, "*nodes"]:
        """The gain that rounding can give to a useless cut.

        For classes it is that of two halves which differ only by so much in the heaviest class.
        """
        if self.criterion == NEWTON:
            return WEIGHT_ROUNDING**2 * self._score(total) + self.newton_noise
        half = total * self.unit / self.size(total)[..., None] / 2
        heaviest = jnp.arange(len(self.unit)) == first_true(half == half.max(-1, keepdims=True))[..., None]
        return GAINS[self.criterion](half, jnp.where(heaviest, half * (1 + WEIGHT_ROUNDING), half))

    def gain(self, left: Sums, total: Sums, noise: Array) -> Float[Array, "*nodes"]:
        """-inf where the cut is not allowed. For classes, it is as if the node's weight were 1."""
        right = total - left
        smaller = jnp.minimum(self.size(left), self.size(right))
        allowed = (smaller > 0) & (smaller >= self.least_size)
        if self.criterion == NEWTON:
            gain = self._score(left) + self._score(right) - self._score(total)
            return jnp.where(allowed & (gain > noise), gain, -jnp.inf)
        unit = self.unit / self.size(total)[..., None]
        gain = GAINS[self.criterion](left * unit, right * unit)
        return jnp.where(allowed, jnp.where(gain > noise, gain, 0), -jnp.inf)

    def _score(self, sums: Sums) -> Float[Array, "*nodes"]:
        """Twice the fall in the loss from one Newton step (Chen and Guestrin 2016)."""
        shares = sums * self.unit
        return shares[..., GRADIENT] ** 2 / (shares[..., CURVATURE] + self.l2)


def beats(gain: Array, other: Array, noise: Array) -> Array:
    """Whether `gain` is clearly the larger."""
    return gain > other * (1 + _TIE) + noise


def first_true(flags: Bool[Array, "*nodes candidates"]) -> Int[Array, "*nodes"]:
    """In 32 bits, as the program is lowered outside the context that enabled 64."""
    return jax.lax.argmax(flags, flags.ndim - 1, jnp.int32)


def first_best(
    gains: Float[Array, "nodes candidates"], noise: Float[Array, " nodes"]
) -> Int[Array, " nodes"]:
    """The first that no other clearly beats, so that rounding does not choose."""
    return first_true(~beats(gains.max(1, keepdims=True), gains, noise[:, None]))


def target_of(
    sample: Sample, live: Bool[Array, " n"], criterion: str, channels: int, min_leaf: Array
) -> Target:
    weight = jnp.where(live, sample.weight.astype(jnp.float64) * sample.copies, 0)
    least_share = min_leaf.astype(jnp.float64) * (1 - WEIGHT_ROUNDING)
    if sample.label is None:
        return _newton_target(sample, weight, least_share)

    sampled = weight > 0
    total = weight.sum()
    label = jnp.where(sampled, sample.label, 0)
    factor = _magnifier(
        jnp.zeros(channels, jnp.float64).at[label].add(weight), _CLASS_BITS, _LEAST_CLASS_EXPONENT
    )
    amount = jnp.maximum((weight * factor[label]).astype(jnp.int64), sampled)
    failed = ~(total > 0) | ~jnp.isfinite(total)
    return Target(
        criterion, label[:, None], amount[:, None], 1 / factor / total, sampled, failed, least_share
    )


def _newton_target(sample: Sample, weight: Array, least_share: Array) -> Target:
    total = weight.sum()
    derivatives = jnp.stack([jnp.asarray(sample.gradient), jnp.asarray(sample.curvature)], axis=1)
    share = (weight / total).astype(derivatives.dtype)
    sampled = share > 0
    weighted = jnp.where(weight[:, None] > 0, share[:, None] * derivatives, 0)
    sizes = jnp.abs(weighted).sum(0, dtype=jnp.float64)
    factor = _magnifier(sizes, _NEWTON_BITS, _LEAST_NEWTON_EXPONENT)
    amount = jnp.rint(weighted * factor).astype(jnp.int64).at[:, CURVATURE].max(sampled)
    curvature = amount[:, CURVATURE].sum() / factor[CURVATURE]
    l2 = jnp.asarray(sample.l2, jnp.float64)
    return Target(
        criterion=NEWTON,
        channel=jnp.broadcast_to(jnp.array([GRADIENT, CURVATURE], jnp.int32), amount.shape),
        amount=amount,
        unit=1 / factor,
        sampled=sampled,
        failed=~(total > 0) | ~jnp.isfinite(total + sizes.sum()),
        least_size=least_share * curvature,
        l2=l2,
        newton_noise=(WEIGHT_ROUNDING * sizes[GRADIENT]) ** 2 / (curvature + l2),
    )


def _magnifier(total: Array, bits: int, least_exponent: int) -> Array:
    """The power of two that brings a total to just under 2^bits, by bisection.

    A table of powers will not do: JAX passes a large constant as an argument, and so cuts it to 32 bits.
    """
    factor = jnp.full_like(total, 2.0 ** (bits - least_exponent))
    for step in (512, 512, 512, 256, 128, 64, 32, 16, 8, 4, 2, 1):
        smaller = factor * 2.0**-step
        factor = jnp.where(total * smaller >= 2.0 ** (bits - 1), smaller, factor)
    return factor
