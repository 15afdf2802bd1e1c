"""The problem that the linear solvers minimize, and what they return.

With theta = (w, c) of shape [outputs, d + 1], and margins z = (w * scale) X' + c of shape [outputs, n]:

    J(theta) = sum_i weight_i loss(z_i) + l2/2 |w|^2 + l1 |w|_1 - tilt . theta

A `row_scale` multiplies the rows of X.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.sparse import Sparse
from jaxclass.core.views import multiply
from jaxclass.functional import penalties

VANISHED = 1e-6  # With no penalty, a loss below this share of that at theta = 0 means separable classes.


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

    def derivatives(
        self, z: Float[Array, "outputs n"], args: Any, barrier: Float[Array, " n"], least: Array
    ) -> Derivatives:
        """With any corner rounded by a logarithmic barrier of this weight, and a tail flat past `least`."""
        ...

    def fenchel_gap(self, z: Float[Array, "outputs n"], slope: Array, args: Any) -> Float[Array, " n"]:
        """loss(z) + conjugate(slope) - slope . z, which is inf for a slope that the loss never has."""
        ...


class Problem(NamedTuple):
    """One lane's problem. A loss of several outputs must not change when they all shift alike."""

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


class Solution(NamedTuple):
    theta: Float[Array, "outputs d+1"]
    objective: Float[Array, ""]
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]
    vanished: Bool[Array, ""]  # With no penalty, the loss fell to nothing.


def starting_at(theta: Float[Array, "outputs d+1"]) -> Solution:
    no = jnp.zeros((), bool)
    return Solution(theta, jnp.zeros((), theta.dtype), jnp.zeros((), jnp.int32), no, no)


def margins(X: Any, theta: Float[Array, "*outputs d+1"], problem: Problem) -> Array:
    """w X' + c, but 0 on rows of weight 0, where no loss can then overflow."""
    w = theta[..., :-1].reshape(-1, X.shape[1])
    z = (multiply(X, w.T).T if isinstance(X, Sparse) else multiply(w, X.T)).reshape(*theta.shape[:-1], -1)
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


def objective(loss: Loss, X: Array | Sparse, problem: Problem, theta: Array) -> Float[Array, ""]:
    """J of one lane with no tilt, written plainly for automatic differentiation."""
    z, w = margins(X, theta * per_coefficient(problem.scale, 1), problem), theta[:, :-1]
    lasso = 0 if problem.l1 is None else problem.l1 * penalties.l1(w)
    return jnp.sum(problem.weight * loss.value(z, problem.args)) + problem.l2 * penalties.l2(w) + lasso
