"""The problem that the linear solvers minimize, alone and as a batch of lanes, and which solver it suits.

With theta = (w, c) of shape [outputs, d + 1], and margins z = (w * scale) X' + c of shape [outputs, n]:

    J(theta) = sum_i weight_i loss(z_i) + l2/2 |w|^2 + l1 |w|_1 - tilt . theta

A `row_scale` multiplies the rows of X. With `factors` f, the penalties are l2/2 sum_j f_j w_j^2 and
l1 |f w|_1. In place of that norm, `groups` have sum_g sqrt(size_g) |f w|_g, and `own_penalty` has its value.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.data import Data, Matrix
from jaxclass.core.joined import Compressed
from jaxclass.core.views import is_joined, is_sparse, multiply
from jaxclass.functional import penalties
from jaxclass.native import library

VANISHED = 1e-6  # With no penalty, a loss below this share of that at theta = 0 means separable classes.
HIDDEN = 40.0  # The factor by which an estimate may fall short and still be within the proven tolerance.

TINY = 1e-30  # A floor for divisors, whose reciprocal still fits in float32.
_LARGEST_PENALTY = 1 / TINY
_MAX_FACTOR_WIDTH = 4096  # Features. A factor takes time in their cube.
_MAX_SPARSE_WIDTH = 1024  # Lower, as the sparse iterations that a factor saves are cheap.
_MAX_FACTOR_ENTRIES = 2**26  # Of all the factors together.
_MAX_ROWS = 4096  # For the span, whose QR factor takes time in their square.
_MOST_UNKNOWNS = 2048  # A step takes time in their cube.
_MOST_ENTRIES = 2**25  # Of the basis of a wide X.
_EARLY = 500  # Iterations.


class Derivatives(NamedTuple):
    """Of each row's loss in its margins. The Hessian is root' root."""

    slope: Float[Array, "outputs n"]
    root: Float[Array, "n outputs outputs"]

    @classmethod
    def of_one_output(cls, slope: Float[Array, " n"], curvature: Float[Array, " n"]) -> "Derivatives":
        return cls(slope[None], jnp.sqrt(curvature)[:, None, None])


class Loss(Protocol):
    """A loss of each row's margins, which is all that the quick solvers descend. It must be hashable."""

    def value(self, z: Float[Array, "outputs n"], args: Any) -> Float[Array, " n"]: ...

    def curvature(self, z: Float[Array, "outputs n"], args: Any) -> Float[Array, "outputs n"]:
        """The diagonal of each row's Hessian, or a stand-in that is not negative."""
        ...


class ModelLoss(Loss, Protocol):
    """A model's own loss, whose optimum has to be proven."""

    @property
    def has_corner(self) -> bool:
        """Whether its slope or its curvature jumps."""
        ...

    @property
    def is_softmax(self) -> bool: ...

    def derivatives(
        self, z: Float[Array, "outputs n"], args: Any, barrier: Float[Array, " n"], least: Array
    ) -> Derivatives:
        """With any corner rounded by a logarithmic barrier of this weight, and a tail flat past `least`."""
        ...

    def fenchel_gap(self, z: Float[Array, "outputs n"], slope: Array, args: Any) -> Float[Array, " n"]:
        """loss(z) + conjugate(slope) - slope . z, which is inf for a slope that the loss never has."""
        ...


def is_many_class(loss: ModelLoss, outputs: int) -> bool:
    """Whether it has several outputs and is no softmax, so that nothing is known of how they go together."""
    return outputs > 1 and not loss.is_softmax


class Groups(NamedTuple):
    member: Int[Array, " d"]  # Each feature's group.
    size: Float[Array, " groups"]  # In features.


class OwnPenalty(Protocol):
    """A penalty that is known only by its value and its proximal map. It must be a pytree."""

    def value(self, w: Float[Array, "outputs d"]) -> Float[Array, ""]: ...

    def prox(self, w: Float[Array, "outputs d"], step: Float[Array, ""]) -> Float[Array, "outputs d"]: ...


class Problem(NamedTuple):
    """One lane's problem. Only the proximal solver takes them all: see `smooth.needs_proximal`."""

    args: Any  # Passed to the loss.
    weight: Float[Array, " n"]  # Sums to 1.
    l2: Float[Array, ""]
    scale: Float[Array, " d"]
    free: Bool[Array, " outputs"]  # The other outputs keep theta = 0.
    tolerance: Float[Array, ""]  # On the gap to the optimum, relative to J.
    max_iterations: Int[Array, ""]
    tilt: Float[Array, "outputs d+1"] | None = None
    row_scale: Float[Array, " n"] | None = None
    l1: Any = None
    factors: Float[Array, " d"] | None = None  # Finite. A feature is left out by a scale of 0.
    groups: Groups | None = None  # They come with `l1` and `factors`.
    own_penalty: OwnPenalty | None = None  # It comes with `l1`, and with no scale of 0.
    gap_to_prove: Float[Array, ""] | None = None  # Where it does not follow from `tolerance`.

    @property
    def is_elastic_net(self) -> bool:
        """Whether the penalty is a sum over single coefficients, as Newton's method needs."""
        return self.groups is None and self.own_penalty is None


class Solution(NamedTuple):
    theta: Float[Array, "outputs d+1"]
    objective: Float[Array, ""]
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]
    vanished: Bool[Array, ""]  # With no penalty, the loss fell to nothing.


def starting_at(theta: Float[Array, "outputs d+1"]) -> Solution:
    no = jnp.zeros((), bool)
    return Solution(theta, jnp.zeros((), theta.dtype), jnp.zeros((), jnp.int32), no, no)


def strengths(problem: Problem) -> tuple[Any, Array]:
    """One lane's l1 and l2: on all features alike, or on each."""
    l1 = 0 if problem.l1 is None else problem.l1
    if problem.factors is None:
        return l1, problem.l2
    return l1 * sparse_factors(problem), problem.l2 * problem.factors


def sparse_factors(problem: Problem) -> Float[Array, " d"]:
    """What multiplies each coefficient in the norm that one lane's l1 weighs."""
    factors = jnp.ones_like(problem.scale) if problem.factors is None else problem.factors
    if problem.groups is None:
        return factors
    return factors * jnp.sqrt(problem.groups.size)[problem.groups.member]


def unpenalized(problem: Problem) -> Bool[Array, " d"]:
    """One lane's features that are in use and have no penalty."""
    l1, l2 = strengths(problem)
    return (l1 == 0) & (l2 == 0) & (problem.scale != 0)


def margins(X: Matrix, theta: Float[Array, "*outputs d+1"], problem: Problem) -> Array:
    """w X' + c, but 0 on rows of weight 0, where no loss can then overflow."""
    w = theta[..., :-1].reshape(-1, X.shape[1])
    # XLA's library repacks the right factor, which for a single w takes longer than the product.
    z = multiply(X, w.T).T if isinstance(X, Compressed) or len(w) == 1 else multiply(w, X.T)
    z = z.reshape(*theta.shape[:-1], -1)
    z = z if problem.row_scale is None else z * problem.row_scale[..., None, :]
    return jnp.where(problem.weight[..., None, :] > 0, z + theta[..., -1:], 0)


def per_coefficient(for_w: Float[Array, "*lanes d"], for_c: float) -> Float[Array, "*lanes 1 d+1"]:
    """A factor for each feature and one for the intercept, shaped to multiply theta."""
    return jnp.concatenate([for_w, jnp.full_like(for_w[..., :1], for_c)], axis=-1)[..., None, :]


def project(theta: Float[Array, "*lanes outputs d+1"], free: Bool[Array, "*lanes outputs"]) -> Array:
    """Keep the free outputs. Several are made to sum to 0, as they do at the optimum."""
    mask = free[..., None]
    theta = jnp.where(mask, theta, 0)
    if free.shape[-1] == 1:
        return theta
    return theta - mask * theta.sum(-2, keepdims=True) / jnp.maximum(mask.sum(-2, keepdims=True), 1)


def objective(
    loss: Loss, X: Array | Compressed, problem: Problem, theta: Array, rows: Bool[Array, " n"] | None = None
) -> Float[Array, ""]:
    """J of one lane with an elastic net and no tilt, written plainly for automatic differentiation.

    Only `rows` get their margins: by default, those of positive weight.
    """
    in_use = problem if rows is None else problem._replace(weight=rows)
    z = margins(X, theta * per_coefficient(problem.scale, 1), in_use)
    w = theta[:, :-1]
    weighted = w if problem.factors is None else problem.factors * w
    lasso = 0 if problem.l1 is None else problem.l1 * penalties.l1(weighted)
    return jnp.sum(problem.weight * loss.value(z, problem.args)) + ridge(problem, w) + lasso


def ridge(problem: Problem, w: Float[Array, "outputs d"]) -> Float[Array, ""]:
    """One lane's L2 penalty."""
    if problem.factors is None:
        return problem.l2 * penalties.l2(w)
    return problem.l2 * jnp.sum(problem.factors * w**2) / 2


class Batch(NamedTuple):
    """The problems with `scale` moved into the penalty, so that all act on the same X.

    Its theta is the problem's times `scale`, and the problem's is its own times `unscale`.
    """

    loss: Loss
    X: Matrix
    problem: Problem
    penalty: Float[Array, "lanes 1 d+1"]
    tilt: Array | float
    scale: Float[Array, "lanes 1 d+1"]
    unscale: Float[Array, "lanes 1 d+1"]

    def margins(self, theta: Array) -> Float[Array, "lanes outputs n"]:
        return margins(self.X, theta, self.problem)

    def risk(self, z: Array) -> Float[Array, " lanes"]:
        return jnp.sum(self.problem.weight * jax.vmap(self.loss.value)(z, self.problem.args), -1)

    def risk_and_residual(self, z: Array) -> tuple[Array, Array]:
        risk, backward = jax.vjp(self.risk, z)
        return risk, backward(jnp.ones_like(risk))[0]

    def curvature(self, z: Array) -> Float[Array, "lanes outputs n"]:
        curvature = self.problem.weight[:, None] * jax.vmap(self.loss.curvature)(z, self.problem.args)
        curvature = jnp.where(curvature > 0, curvature, 0)  # One lane's NaN must not reach what all share.
        # Past the margin a squared hinge is flat, and gives a step no length.
        return jnp.where(curvature.sum(-1, keepdims=True) > 0, curvature, 1e-3 * self.problem.weight[:, None])

    def regularizer(self, theta: Array) -> Float[Array, " lanes"]:
        return dot(self.penalty * theta / 2 - self.tilt, theta)

    def pull_back(self, residual: Array) -> Float[Array, "lanes outputs d+1"]:
        """The transpose of `margins`."""
        row_scale = self.problem.row_scale
        scaled = residual if row_scale is None else residual * row_scale[:, None]
        for_w = multiply(scaled.reshape(-1, len(self.X)), self.X).reshape(*residual.shape[:2], -1)
        return jnp.concatenate([for_w, residual.sum(-1, keepdims=True)], axis=-1)

    def gradient(self, theta: Array, residual: Array) -> Array:
        return project(self.pull_back(residual) + self.penalty * theta - self.tilt, self.problem.free)

    def risk_at_zero(self) -> Float[Array, " lanes"]:
        return self.risk(jnp.zeros((*self.problem.free.shape, len(self.X)), self.X.dtype))


def batch(loss: Loss, X: Matrix, problem: Problem) -> Batch:
    scale = per_coefficient(problem.scale, 1)
    unscale = jnp.where(scale == 0, 0, 1 / scale)
    l2 = each(problem.l2)
    if problem.factors is not None:
        l2 *= per_coefficient(problem.factors, 0)
    penalty = jnp.minimum(l2 * unscale * unscale, _LARGEST_PENALTY)
    penalty = jnp.where(scale == 0, _LARGEST_PENALTY, penalty) * (jnp.arange(scale.shape[-1]) < X.shape[1])
    tilt = 0.0 if problem.tilt is None else problem.tilt * unscale
    return Batch(loss, X, problem, penalty, tilt, scale, unscale)


def dot(a: Array, b: Array) -> Float[Array, " lanes"]:
    return jnp.sum(a * b, (1, 2))


def each(per_lane: Array) -> Array:
    """A value for each lane, shaped to multiply theta or the margins."""
    return per_lane[:, None, None]


def is_wide(X: Matrix) -> bool:
    """Whether the span of the rows is at most half of the space of features."""
    n, d = X.shape
    return d >= 2 * n


def is_factored(X: Array | Compressed, problem: Problem) -> bool:
    """Whether a factor costs less than the iterations that it saves."""
    d = X.shape[1]
    if isinstance(X, Compressed) and (d > _MAX_SPARSE_WIDTH or problem.row_scale is not None):
        return False
    return d <= _MAX_FACTOR_WIDTH and problem.free.shape[-1] * d * d <= _MAX_FACTOR_ENTRIES


def suits_the_span(X: Array | Compressed) -> bool:
    return not isinstance(X, Compressed) and is_wide(X) and len(X) <= _MAX_ROWS


def may_suit_the_dual(data: Data) -> bool:
    """For the CPU's kernel, as a first try. Narrower data has a factor, which takes fewer passes."""
    return data.provisional and is_sparse(data.X) and data.X.shape[1] > _MAX_SPARSE_WIDTH and library.in_use()


def suits_the_dual(data: Data) -> bool:
    """It has no preconditioner, so beside words it cannot take numbers in their own units."""
    return may_suit_the_dual(data) and (not is_joined(data.X) or data.X.base.standardized)


def newton_unknowns(X: Array | Compressed, outputs: int) -> int | None:
    """The size of the system that a step of the sturdy solver solves, or None if that is too large."""
    n, d = X.shape
    if is_wide(X) and outputs * n * d > _MOST_ENTRIES:
        return None
    size = outputs * ((n if is_wide(X) else d) + 1)
    return size if size <= _MOST_UNKNOWNS else None


def proven_tolerance(problem: Problem) -> Array:
    """The gap that a lane must prove, as a share of J. A bound is far looser than an estimate."""
    if problem.gap_to_prove is not None:
        return problem.gap_to_prove
    return jnp.maximum(HIDDEN * problem.tolerance, 8e-4)


def needs_fallback(X: Array | Compressed, problem: Problem, finished: Array, iterations: Array) -> Array:
    """Whether a lane has a sound problem but no proof, and was not asked to stop early."""
    sound = problem.free.any() & (problem.l2 >= 0) & (True if problem.l1 is None else problem.l1 >= 0)
    if newton_unknowns(X, len(problem.free)) is None or not problem.is_elastic_net:
        sound &= iterations < problem.max_iterations  # The quick solver would only run out again.
    return sound & ~finished & ~stopped_early(iterations, problem.max_iterations)


def stopped_early(iterations: Array, max_iterations: Array) -> Array:
    """Whether the user cut a fit short, with fewer iterations than any solver needs for a hard problem."""
    return (iterations >= max_iterations) & (max_iterations < _EARLY)


def with_patience(X: Array | Compressed, problem: Problem) -> Problem:
    """The problem for a quick solver, which gives up once the sturdy one would have been quicker.

    Newton's method takes up to 100 steps, each worth at least half an iteration for every unknown.
    """
    unknowns = newton_unknowns(X, len(problem.free))
    if unknowns is None or not problem.is_elastic_net:
        return problem
    return problem._replace(max_iterations=jnp.minimum(problem.max_iterations, 3000 + 50 * unknowns))
