"""An approximate inverse Hessian for every lane and output, mostly shared.

Each lane centres and scales the features by its own curvature. What remains of the Hessian is a
correlation matrix, which lanes share: it is estimated once from a sample of rows, and factored.
A small problem gets one for each lane instead, and a very wide one gets none.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.joined import Compressed
from jaxclass.core.views import as_array
from jaxclass.solvers.diagonal import diagonal as hessian_diagonal
from jaxclass.solvers.problem import TINY, Batch, is_factored

T = TypeVar("T")

_OWN_FACTOR_FLOPS = 2**27  # Up to this many multiply-adds, every lane can have its own factor.
_MAX_ENTRIES = 2**26  # Of one sample of rows.
_ALIKE = 4.0  # The ratio of diagonals within which a lane may judge convergence by a shared factor.
_MOST_SAFETY = 1000.0  # The safety factor of a bare diagonal, which sees no correlation at all.


class Sample(NamedTuple):
    rows: Int[Array, " m"]
    multiplier: Float[Array, " m"]  # How many rows each one stands for.


class Origin(NamedTuple):
    """What a factor was made from, so that `audit` can hold it to each lane's own curvature."""

    sample: Sample | None
    weight: Float[Array, "lanes m"]  # The curvature of its rows.
    centre: Float[Array, "1_or_lanes d"]
    unit: Float[Array, "1_or_lanes d"]  # It scales the centred features to the correlations.
    expected: Float[Array, "lanes d"]  # The least curvature that the factor assumes along each axis.
    resolved: Bool[Array, " lanes"]  # No curvature is lost in rounding, unless the penalty makes up for it.


class Preconditioner(NamedTuple):
    """Each field leads with the axis of outputs."""

    total: Float[Array, "outputs lanes 1"]  # The intercept's curvature.
    mean: Float[Array, "outputs lanes d"]
    diagonal: Float[Array, "outputs lanes d"]
    whitener: Float[Array, "outputs 1_or_lanes d d"] | None  # The inverse of a Cholesky factor.
    trusted: Bool[Array, "outputs lanes"] | None  # A shared whitener came from curvature like the lane's.
    safety: Float[Array, "outputs lanes"]  # A factor on the estimated gap, for how far it may fall short.
    origin: Origin | None

    def solve(self, gradient: Float[Array, "lanes outputs d+1"]) -> Float[Array, "lanes outputs d+1"]:
        """Roughly the Hessian's inverse times `gradient`."""
        gradient = gradient.swapaxes(0, 1)
        for_w = gradient[..., :-1]
        for_c = gradient[..., -1:]
        w = for_w - self.mean * for_c
        if self.whitener is None:
            w = w / self.diagonal
        else:
            unit = jax.lax.rsqrt(self.diagonal)
            grouped = (w * unit).reshape(*self.whitener.shape[:2], -1, w.shape[-1])
            w = ((self.whitener @ grouped.mT).mT @ self.whitener).reshape(w.shape) * unit
        c = for_c / self.total - jax.lax.collapse(self.mean * w, 0, 2).sum(-1).reshape(for_c.shape)
        return jnp.concatenate([w, c], axis=-1).swapaxes(0, 1)

    def is_resolved(self, free: Bool[Array, "lanes outputs"]) -> Bool[Array, " lanes"]:
        """Whether the precision in use can see the lane's curvature in every direction."""
        if self.origin is None:
            return jnp.ones_like(free[:, 0])
        return in_every_output(self.origin.resolved, free)

    def magnitude(self, penalty: Float[Array, "lanes 1 d+1"]) -> Float[Array, "lanes outputs d"]:
        """Each feature's root mean square, over the rows that have curvature."""
        spread = jnp.maximum(self.diagonal - penalty[:, 0, :-1], 0)
        return jnp.sqrt(spread / self.total + self.mean**2).swapaxes(0, 1)

    def most_gap(self, gradient: Array, penalty: Float[Array, "lanes 1 d+1"]) -> Float[Array, " lanes"]:
        """The gap if nothing but the penalty curved in w, which bounds it for a convex loss."""
        for_w = gradient[..., :-1] - self.mean.swapaxes(0, 1) * gradient[..., -1:]
        return jnp.sum(for_w**2 / jnp.maximum(penalty[..., :-1], TINY), (1, 2)) / 2


def build(
    batch: Batch,
    curvature: Float[Array, "lanes outputs n"],
    members: Bool[Array, "lanes outputs"],
    own_flops: int = _OWN_FACTOR_FLOPS,
) -> Preconditioner:
    """Precondition every lane. Only the `members` shape what is shared."""
    X = batch.X
    penalty = batch.penalty[:, 0, :-1]
    if not is_factored(X, batch.problem):
        total, mean, spread = (part.swapaxes(0, 1) for part in hessian_diagonal(batch, curvature))
        size = jnp.maximum(penalty + spread, TINY)
        safety = jnp.full_like(total[..., 0], _MOST_SAFETY)
        return Preconditioner(total, mean, size, whitener=None, trusted=None, safety=safety, origin=None)
    n, d = X.shape
    lanes, outputs = members.shape
    m = min(n, max(3 * d, 2048), max(_MAX_ENTRIES // d, 1024))
    own = lanes == 1 or (m == n and lanes * n * d <= min(own_flops // (outputs * d), _MAX_ENTRIES // 4))
    total = jnp.maximum(curvature.sum(-1), TINY)
    members = members | (lanes == 1)
    vote = members.astype(X.dtype) / jnp.maximum(members.sum(0), 1)
    mixture = None if m == n else jnp.einsum("lo,lon->on", vote / total, curvature)
    log_ridge = jnp.log(jnp.fmin(jnp.fmax(penalty[:, None] / total[..., None], TINY), 1 / TINY))
    ridge = jnp.exp(log_ridge if own else jnp.sum(vote[..., None] * log_ridge, 0, keepdims=True))
    lengths = None if mixture is None else _squared_lengths(X, mixture.mean(0), ridge[0].mean(0), m)

    def for_output(output: Array) -> Preconditioner:
        sample = None if mixture is None or lengths is None else _draw(mixture[output], lengths, m)
        rows = sampled_rows(X, sample)
        weight = sampled_weights(curvature[:, output], sample)
        mass = jnp.maximum(weight.sum(-1, keepdims=True), TINY)
        share = weight / mass if own else (vote[:, output] @ (weight / mass))[None]
        centre = share @ rows
        centred = rows - centre[:, None]
        mean, diagonal = moments(centred, centre, weight, penalty)
        shared = diagonal / mass if own else moments(centred, centre, share, ridge[:, output])[1]
        whitener = _whitener(centred, share, shared)
        jitter_share = _jitter(X) * jnp.max(jnp.sum(whitener**2, -1), -1)
        resolved = _is_resolved(whitener, mass * _noise(mean), diagonal, penalty)
        # Along nearly collinear features, the curvature that the factor sees is mostly its jitter.
        safety = jnp.maximum(1 - jitter_share, _MOST_SAFETY**-0.5) ** -2
        safety = jnp.broadcast_to(safety, lanes)
        ratio = diagonal / mass / shared
        origin = Origin(sample, weight, centre, jax.lax.rsqrt(shared), mass * jnp.minimum(ratio, 1), resolved)
        if own:
            return Preconditioner(mass, mean, diagonal, whitener, None, safety, origin)

        # With few rows for each coefficient, every lane's Hessian hangs on its own rows. `crowding` is the
        # effective coefficients over Kish's effective rows. The fourth power is a heuristic: it adds 0.1 at
        # ten rows a coefficient, and all of the most at one.
        coefficients = d - jnp.sum(whitener[0] ** 2 * (ridge[0, output] / shared))
        crowding = coefficients * jnp.sum((curvature[:, output] / total[:, output, None]) ** 2, -1)
        safety = jnp.minimum(safety + _MOST_SAFETY * crowding**4, _MOST_SAFETY)

        # The lane's curvature in a few random directions, in each of which the factor expects d.
        probes = (_signs((4, d), X.dtype) @ whitener[0])[:, None] * jax.lax.rsqrt(diagonal)
        found = jnp.sum(weight * (probes @ centred[0].T) ** 2, -1) + jnp.sum(penalty * probes**2, -1)
        trusted = jnp.maximum(ratio.mean(-1), (1 / ratio).mean(-1)) <= _ALIKE
        trusted &= jnp.maximum(found / d, d / found).max(0) <= _ALIKE
        return Preconditioner(mass, mean, diagonal, whitener, trusted, safety, origin)

    return for_each_output(for_output, outputs)


def for_lanes(vectors: Float[Array, "lanes a"], matrices: Float[Array, "1_or_lanes a b"]) -> Array:
    return (vectors.reshape(len(matrices), -1, vectors.shape[-1]) @ matrices).reshape(len(vectors), -1)


def _is_resolved(whitener: Array, noise: Array, diagonal: Array, penalty: Array) -> Bool[Array, " lanes"]:
    """Whether the curvature that the factor invents, by its jitter and noise floor, is a minor part of it.

    Where the penalty is at least 1 / _MOST_SAFETY of that, `safety` allows for it.
    """
    invented = _jitter(whitener) + noise / diagonal
    invented = jnp.where(invented * diagonal > _MOST_SAFETY * penalty, invented, 0)
    return for_lanes(invented, whitener.mT**2).max(-1) < 0.5


def in_every_output(
    holds: Bool[Array, "outputs lanes"], free: Bool[Array, "lanes outputs"]
) -> Bool[Array, " lanes"]:
    """Outputs that are not free do not count."""
    return jnp.all(holds.T | ~free, -1)


def for_each_output(function: Callable[[Any], T], outputs: int) -> T:
    if outputs == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(0))
    return jax.lax.map(function, jnp.arange(outputs))


def _signs(shape: Any, dtype: Any) -> np.ndarray:
    return np.random.default_rng(0).choice([-1, 1], shape).astype(dtype)


def _squared_lengths(
    X: Array, curvature: Float[Array, " n"], ridge: Float[Array, " d"], m: int
) -> Float[Array, " n"]:
    """Roughly each row's squared length in standardized features, from a few random projections."""
    rows = as_array(X[:: 2 * len(X) // m])
    weight = curvature[:: 2 * len(X) // m]
    weight = weight / jnp.maximum(weight.sum(), TINY)
    mean = weight @ rows
    unit = jax.lax.rsqrt(weight @ (rows - mean) ** 2 + ridge + (1e-3 * mean) ** 2)
    probes = unit * _signs((8, X.shape[1]), X.dtype)
    projections = (X @ probes.T).T if isinstance(X, Compressed) else probes @ X.T
    centred = projections - (probes @ mean)[:, None]
    return jnp.minimum(jnp.mean(centred**2, 0), 1 / TINY)


def _draw(curvature: Float[Array, " n"], lengths: Array, m: int) -> Sample:
    """Systematic sampling, half by curvature and half by leverage, so that rare features are seen."""
    leverage = jnp.minimum(curvature * lengths, 1)
    by_curvature, by_leverage = (part / jnp.maximum(part.sum(), TINY) for part in (curvature, leverage))
    chance = by_curvature + by_leverage + 1e-3 / len(curvature)
    running = jnp.cumsum(chance)
    spacing = running[-1] / m
    rows = jnp.searchsorted(running, (jnp.arange(m, dtype=running.dtype) + 0.5) * spacing)
    return Sample(rows, spacing / chance[rows])


def sampled_rows(X: Array, sample: Sample | None) -> Float[Array, "m d"]:
    return as_array(X if sample is None else X[sample.rows])


def sampled_weights(curvature: Float[Array, "lanes n"], sample: Sample | None) -> Float[Array, "lanes m"]:
    return curvature if sample is None else curvature[:, sample.rows] * sample.multiplier


def _noise(size: Array) -> Array:
    """The least variance that can be told in values of this size."""
    return 10 * jnp.finfo(size.dtype).eps * size**2


def _jitter(matrix: Array) -> float:
    """What keeps the rounding error of a Cholesky factor, which grows with its width, from breaking it."""
    return 2 * (matrix.shape[-1] + 8) * float(jnp.finfo(matrix.dtype).eps)


def moments(
    centred: Float[Array, "groups m d"], centre: Array, weight: Float[Array, "lanes m"], penalty: Array
) -> tuple[Float[Array, "lanes d"], Float[Array, "lanes d"]]:
    """Each lane's weighted mean, and the diagonal of its Hessian about that mean."""
    mass = jnp.maximum(weight.sum(-1, keepdims=True), TINY)
    share = (weight / mass).reshape(len(centred), -1, weight.shape[-1])
    offset, square = ((share @ power).reshape(len(weight), -1) for power in (centred, centred**2))
    mean = centre + offset
    # The floor keeps rounding noise in a constant column from being taken for a direction.
    noise = _noise(jnp.sqrt(square + mean**2))
    return mean, mass * jnp.maximum(square - offset**2, noise) + jnp.maximum(penalty, TINY)


def _whitener(centred: Float[Array, "groups m d"], share: Array, diagonal: Array) -> Array:
    """The inverse Cholesky factor of the correlations."""
    d = centred.shape[-1]
    scaled = centred * jnp.sqrt(share)[..., None] * jax.lax.rsqrt(diagonal)[:, None]
    identity = jnp.eye(d, dtype=centred.dtype)
    correlation = jnp.where(identity > 0, 1 + _jitter(centred), scaled.mT @ scaled)
    factor = jax.lax.linalg.cholesky(correlation, symmetrize_input=False)
    inverse = jax.lax.linalg.triangular_solve(
        factor, jnp.broadcast_to(identity, factor.shape), left_side=True, lower=True
    )
    return jnp.where(jnp.isfinite(inverse[:, -1:, -1:]), inverse, identity)
