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

from jaxclass.core.sparse import Sparse
from jaxclass.core.views import as_array
from jaxclass.solvers.batch import TINY, Batch
from jaxclass.solvers.diagonal import diagonal as hessian_diagonal

T = TypeVar("T")

_OWN_FACTOR_FLOPS = 2**27  # Up to this many multiply-adds, every lane can have its own factor.
_MAX_FACTOR_WIDTH = 4096
_MAX_SPARSE_WIDTH = 1024
_MAX_ENTRIES = 2**26  # Of all the factors together, and of one sample of rows.
_ALIKE = 4.0  # The ratio of diagonals within which a lane may judge convergence by a shared factor.
_STALE = 8.0  # The loss of curvature in any one feature that calls for a new preconditioner.
_MOST_DOUBT = 1000.0


class Sample(NamedTuple):
    rows: Int[Array, " m"]
    multiplier: Float[Array, " m"]  # How many rows each one stands for.


class Preconditioner(NamedTuple):
    """Each field leads with the axis of outputs."""

    total: Float[Array, "outputs lanes 1"]  # The intercept's curvature.
    mean: Float[Array, "outputs lanes d"]
    diagonal: Float[Array, "outputs lanes d"]
    whitener: Float[Array, "outputs 1_or_lanes d d"] | None  # The inverse of a Cholesky factor.
    trusted: Bool[Array, "outputs lanes"] | None  # A shared whitener came from curvature like the lane's.
    doubt: Float[Array, "outputs lanes"]  # How many times it may understate a lane's gap.
    sample: Sample | None
    centre: Float[Array, "outputs 1_or_lanes d"] | None

    def solve(self, gradient: Float[Array, "lanes outputs d+1"]) -> Float[Array, "lanes outputs d+1"]:
        """Roughly the Hessian's inverse times `gradient`."""
        gradient = gradient.swapaxes(0, 1)
        for_w, for_c = gradient[..., :-1], gradient[..., -1:]
        w = for_w - self.mean * for_c
        if self.whitener is None:
            w = w / self.diagonal
        else:
            unit = jax.lax.rsqrt(self.diagonal)
            grouped = (w * unit).reshape(*self.whitener.shape[:2], -1, w.shape[-1])
            w = ((self.whitener @ grouped.mT).mT @ self.whitener).reshape(w.shape) * unit
        c = for_c / self.total - jax.lax.collapse(self.mean * w, 0, 2).sum(-1).reshape(for_c.shape)
        return jnp.concatenate([w, c], axis=-1).swapaxes(0, 1)

    def most_gap(self, gradient: Array, penalty: Float[Array, "lanes 1 d+1"]) -> Float[Array, " lanes"]:
        """The gap if nothing but the penalty curved in w, which bounds it for a convex loss."""
        for_w = gradient[..., :-1] - self.mean.swapaxes(0, 1) * gradient[..., -1:]
        return jnp.sum(for_w**2 / jnp.maximum(penalty[..., :-1], TINY), (1, 2)) / 2


def is_wide(X: Any, row_scale: Array | None) -> bool:
    """Whether X is sparse, and a factor would cost more than the iterations that it saves."""
    return isinstance(X, Sparse) and (X.shape[1] > _MAX_SPARSE_WIDTH or row_scale is not None)


def build(
    batch: Batch,
    curvature: Float[Array, "lanes outputs n"],
    members: Bool[Array, "lanes outputs"],
    own_flops: int = _OWN_FACTOR_FLOPS,
) -> Preconditioner:
    """Precondition every lane. Only the `members` shape what is shared."""
    X, penalty = batch.X, batch.penalty[:, 0, :-1]
    if is_wide(X, batch.problem.row_scale):
        total, mean, spread = (part.swapaxes(0, 1) for part in hessian_diagonal(batch, curvature))
        size = jnp.maximum(penalty + spread, TINY)
        return Preconditioner(total, mean, size, None, None, _MOST_DOUBT + 0 * total[..., 0], None, None)
    (n, d), (lanes, outputs) = X.shape, members.shape
    m = min(n, max(3 * d, 2048), max(_MAX_ENTRIES // d, 1024))
    factored = d <= _MAX_FACTOR_WIDTH and outputs * d * d <= _MAX_ENTRIES
    own = lanes == 1 or (m == n and lanes * n * d <= min(own_flops // (outputs * d), _MAX_ENTRIES // 4))
    total = jnp.maximum(curvature.sum(-1), TINY)
    members = members | (lanes == 1)
    vote = members.astype(X.dtype) / jnp.maximum(members.sum(0), 1)
    mixture = None if m == n else jnp.einsum("lo,lon->on", vote / total, curvature)
    log_ridge = jnp.log(jnp.fmin(jnp.fmax(penalty[:, None] / total[..., None], TINY), 1 / TINY))
    ridge = jnp.exp(log_ridge if own else jnp.sum(vote[..., None] * log_ridge, 0, keepdims=True))
    reach = None if mixture is None else _reach(X, mixture.mean(0), ridge[0].mean(0), m)

    def for_output(output: Array) -> Preconditioner:
        sample = None if mixture is None or reach is None else _draw(mixture[output], reach, m)
        rows, weight = _gather(X, curvature[:, output], sample)
        mass = jnp.maximum(weight.sum(-1, keepdims=True), TINY)
        share = weight / mass if own else (vote[:, output] @ (weight / mass))[None]
        centre = share @ rows
        centred = rows - centre[:, None]
        mean, diagonal = _moments(centred, centre, weight, penalty)
        if own or not factored:
            shared = diagonal / mass
        else:
            shared = _moments(centred, centre, share, ridge[:, output])[1]
        if not factored:
            return Preconditioner(
                mass, mean, diagonal, None, None, _MOST_DOUBT + 0 * mass[:, 0], sample, centre
            )
        whitener, jitter_share = _whitener(centred, share, shared)
        # Along nearly collinear features, the curvature that the factor sees is mostly its jitter.
        doubt = jnp.maximum(1 - jitter_share, _MOST_DOUBT**-0.5) ** -2 + 0 * mass[:, 0]
        if own:
            return Preconditioner(mass, mean, diagonal, whitener, None, doubt, sample, centre)

        # With few rows for each coefficient, every lane's Hessian hangs on its own rows.
        coefficients = d - jnp.sum(whitener[0] ** 2 * (ridge[0, output] / shared))
        crowding = coefficients * jnp.sum((curvature[:, output] / total[:, output, None]) ** 2, -1)
        doubt = jnp.minimum(doubt + _MOST_DOUBT * crowding**4, _MOST_DOUBT)

        # The lane's curvature in a few random directions, in each of which the factor expects d.
        probes = (_signs((4, d), X.dtype) @ whitener[0])[:, None] * jax.lax.rsqrt(diagonal)
        found = jnp.sum(weight * (probes @ centred[0].T) ** 2, -1) + jnp.sum(penalty * probes**2, -1)
        ratio = diagonal / mass / shared
        trusted = jnp.maximum(ratio.mean(-1), (1 / ratio).mean(-1)) <= _ALIKE
        trusted &= jnp.maximum(found / d, d / found).max(0) <= _ALIKE
        return Preconditioner(mass, mean, diagonal, whitener, trusted, doubt, sample, centre)

    return _for_each(for_output, outputs)


def is_stale(
    built: Preconditioner, batch: Batch, curvature: Float[Array, "lanes outputs n"]
) -> Bool[Array, "lanes outputs"]:
    """Whether curvature has fallen so far that `built` now understates the distance to the optimum."""
    X, penalty, centres = batch.X, batch.penalty[:, 0, :-1], built.centre
    if centres is None:
        return _STALE * curvature.sum(-1) < built.total[..., 0].T

    def for_output(output: Array) -> Array:
        rows, weight = _gather(X, curvature[:, output], jax.tree.map(lambda a: a[output], built.sample))
        centre = centres[output]
        _, diagonal = _moments(rows - centre[:, None], centre, weight, penalty)
        return jnp.any(_STALE * diagonal < built.diagonal[output], -1)

    return _for_each(for_output, curvature.shape[1]).T


def _for_each(function: Callable[[Any], T], outputs: int) -> T:
    if outputs == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(0))
    return jax.lax.map(function, jnp.arange(outputs))


def _signs(shape: Any, dtype: Any) -> np.ndarray:
    return np.random.default_rng(0).choice([-1, 1], shape).astype(dtype)


def _reach(X: Array, curvature: Float[Array, " n"], ridge: Float[Array, " d"], m: int) -> Float[Array, " n"]:
    """Roughly each row's squared length in standardized features, from a few random projections."""
    rows, weight = as_array(X[:: 2 * len(X) // m]), curvature[:: 2 * len(X) // m]
    weight = weight / jnp.maximum(weight.sum(), TINY)
    mean = weight @ rows
    unit = jax.lax.rsqrt(weight @ (rows - mean) ** 2 + ridge + (1e-3 * mean) ** 2)
    probes = unit * _signs((8, X.shape[1]), X.dtype)
    return jnp.minimum(
        jnp.mean(
            (((X @ probes.T).T if isinstance(X, Sparse) else probes @ X.T) - (probes @ mean)[:, None]) ** 2, 0
        ),
        1 / TINY,
    )


def _draw(curvature: Float[Array, " n"], reach: Array, m: int) -> Sample:
    """Systematic sampling, half by curvature and half by leverage, so that rare features are seen."""
    leverage = jnp.minimum(curvature * reach, 1)
    by_curvature, by_leverage = (part / jnp.maximum(part.sum(), TINY) for part in (curvature, leverage))
    chance = by_curvature + by_leverage + 1e-3 / len(curvature)
    running = jnp.cumsum(chance)
    spacing = running[-1] / m
    rows = jnp.searchsorted(running, (jnp.arange(m, dtype=running.dtype) + 0.5) * spacing)
    return Sample(rows, spacing / chance[rows])


def _gather(X: Array, curvature: Float[Array, "lanes n"], sample: Sample | None) -> tuple[Array, Array]:
    if sample is None:
        return as_array(X), curvature
    return as_array(X[sample.rows]), curvature[:, sample.rows] * sample.multiplier


def _moments(
    centred: Float[Array, "groups m d"], centre: Array, weight: Float[Array, "lanes m"], penalty: Array
) -> tuple[Float[Array, "lanes d"], Float[Array, "lanes d"]]:
    """Each lane's weighted mean, and the diagonal of its Hessian about that mean."""
    mass = jnp.maximum(weight.sum(-1, keepdims=True), TINY)
    share = (weight / mass).reshape(len(centred), -1, weight.shape[-1])
    offset, square = ((share @ power).reshape(len(weight), -1) for power in (centred, centred**2))
    mean = centre + offset
    # The floor keeps rounding noise in a constant column from being taken for a direction.
    noise = 10 * jnp.finfo(weight.dtype).eps * (square + mean**2)
    return mean, mass * jnp.maximum(square - offset**2, noise) + jnp.maximum(penalty, TINY)


def _whitener(centred: Float[Array, "groups m d"], share: Array, diagonal: Array) -> tuple[Array, Array]:
    """The inverse Cholesky factor of the correlations, and the jitter's largest share of a pivot."""
    d = centred.shape[-1]
    scaled = centred * jnp.sqrt(share)[..., None] * jax.lax.rsqrt(diagonal)[:, None]
    identity = jnp.eye(d, dtype=centred.dtype)
    jitter = 2 * (d + 8) * jnp.finfo(centred.dtype).eps
    correlation = jnp.where(identity > 0, 1 + jitter, scaled.mT @ scaled)
    factor = jax.lax.linalg.cholesky(correlation, symmetrize_input=False)
    inverse = jax.lax.linalg.triangular_solve(
        factor, jnp.broadcast_to(identity, factor.shape), left_side=True, lower=True
    )
    inverse = jnp.where(jnp.isfinite(inverse[:, -1:, -1:]), inverse, identity)
    return inverse, jitter * jnp.max(jnp.sum(inverse**2, -1), -1)
