"""The elastic net by the CPU's kernels of coordinate descent. `proximal` is their definition."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Tiling
from jaxclass.core.sparse import Sparse
from jaxclass.core.views import is_divided
from jaxclass.native import library
from jaxclass.native.matrix import feature_arguments
from jaxclass.solvers import shrinkage
from jaxclass.solvers.losses import LogLoss
from jaxclass.solvers.problem import Batch, ModelLoss, Problem, Solution, each, proven_tolerance

_TILE_ENTRIES = 2**24  # Of the coefficients of all lanes.
_MOST_LANES = 250
_MOST_PASSES = 200  # Of one Newton step.
_SHORTEST = 1e-9  # Share of a Newton step.


def is_at_hand(X: Matrix, problem: Problem) -> bool:
    return problem.is_elastic_net and library.in_use() and not is_divided(X)


def has_loss(loss: ModelLoss) -> bool:
    """Whether the kernel knows it, and so needs no derivatives from JAX."""
    return isinstance(loss, LogLoss) or loss.is_softmax


def tiling(data: Data) -> Tiling | None:
    """For a model whose fits are all `walk_path`."""
    if not (data.provisional and library.in_use()) or is_divided(data.X):
        return None
    coefficients = int(np.prod(data.X.shape[1:])) * (data.n_classes - 1)
    return Tiling(int(np.clip(_TILE_ENTRIES // max(coefficients, 1), 1, _MOST_LANES)), walks_paths=True)


def _features(X: Matrix, row_scale: Array | None, scale: Array) -> list:
    return feature_arguments(
        dataclasses.replace(X, row_scale=row_scale) if isinstance(X, Sparse) else X, scale
    )


def walk_path(loss: ModelLoss, X: Matrix, problem: Problem, start: Array) -> Solution:
    """One lane. Under `vmap`, lanes that differ only in their penalties start from one another.

    It is proven only if every feature has a penalty.
    """
    real = X.dtype
    label = problem.args[0] if loss.is_softmax else problem.args > 0
    factors = np.ones(X.shape[1], real) if problem.factors is None else problem.factors
    arguments = [
        *_features(X, problem.row_scale, problem.scale),
        problem.free,
        label.astype(jnp.int32),
        problem.weight,
        factors,
        start,
        problem.l1,
        problem.l2,
        problem.tolerance,
        proven_tolerance(problem),
        problem.max_iterations,
    ]
    results = [jax.ShapeDtypeStruct(start.shape, real)]
    results += [jax.ShapeDtypeStruct((), kind) for kind in (real, jnp.int32, bool)]
    found = library.call("jaxclass_lasso", real, arguments, results)
    return Solution(*found, vanished=jnp.zeros((), bool))


def newton_step(
    lanes: Batch,
    threshold: Float[Array, "lanes 1 d+1"],
    theta: Float[Array, "lanes 1 d+1"],
    urge: Float[Array, "lanes 1 d+1"],
    allowed: Int[Array, " lanes"],
) -> tuple[Float[Array, "lanes 1 d+1"], Int[Array, " lanes"]]:
    """A proximal Newton step for any loss of one output, and the iterations that it counts as.

    It moves the coefficients that are not 0, and those of the others that have the most positive `urge`.
    """
    X = lanes.X
    z = lanes.margins(theta)
    risk, residual = lanes.risk_and_residual(z)

    def minimize_model(row_scale: Array | None, *arguments: Array) -> tuple[Array, Array]:
        features = _features(X, row_scale, jnp.ones(X.shape[1], X.dtype))
        results = jax.ShapeDtypeStruct(theta.shape[2:], X.dtype), jax.ShapeDtypeStruct((), jnp.int32)
        return library.call("jaxclass_newton_step", X.dtype, [*features, *arguments], results)

    model = [part[:, 0] for part in (residual, lanes.curvature(z), theta, threshold, lanes.penalty, urge)]
    most = jnp.minimum(allowed, _MOST_PASSES)
    target, passes = jax.vmap(minimize_model)(lanes.problem.row_scale, lanes.problem.weight, *model, most)
    step = target[:, None] - theta
    along = lanes.margins(step)

    def penalty(theta: Array) -> Array:
        return lanes.regularizer(theta) + shrinkage.penalty(lanes, threshold, theta)

    value = risk + penalty(theta)
    ceiling = value + 10 * jnp.finfo(X.dtype).eps * jnp.abs(value)

    def backtrack(state: tuple[Array, Array]) -> tuple[Array, Array]:
        share, _ = state
        reached = lanes.risk(z + each(share) * along) + penalty(theta + each(share) * step)
        is_too_long = (allowed > 0) & ~(reached <= ceiling) & (share > _SHORTEST)
        return jnp.where(is_too_long, share / 2, share), is_too_long.any()

    share, _ = jax.lax.while_loop(lambda state: state[1], backtrack, (jnp.ones_like(value), jnp.array(True)))
    is_found = share > _SHORTEST
    moved = jnp.where(each(is_found), theta + each(share) * step, theta)
    # A lane that has stalled spends all that it was allowed, and so soon gives up.
    return moved, jnp.where(jnp.any(moved != theta, (1, 2)), passes, allowed)
