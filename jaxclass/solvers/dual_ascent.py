"""An L2 penalty on a wide sparse X, by the CPU's kernel of coordinate ascent on the dual.

It is a first try. Lanes that it does not prove, and all lanes on other devices, go to `multipliers` or
`conjugate`, which find the same optima.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxclass.core.data import Data, Matrix
from jaxclass.core.joined import Compressed, Joined
from jaxclass.core.model import Tiling
from jaxclass.core.sparse import Sparse
from jaxclass.core.views import multiply
from jaxclass.native import library
from jaxclass.native.matrix import feature_arguments, sparse_entries
from jaxclass.solvers.losses import Hinge, LogLoss, SquaredHinge
from jaxclass.solvers.multipliers import Certified, uncertified
from jaxclass.solvers.problem import ModelLoss, Problem

LOSSES = (Hinge(), SquaredHinge(), LogLoss())  # As the kernel numbers them.
_MOST_PASSES = 400  # A problem that needs more is too ill-conditioned for single coordinates.
_AS_A_COMPILE = 2**30  # Visits to entries. A small X gets that many, before other solvers are compiled.
_TILE_ENTRIES = 2**25  # Of the coefficients and multipliers of all lanes.
_MOST_LANES = 1024


def tiling(data: Data, outputs: int) -> Tiling:
    lanes = min(_TILE_ENTRIES // sum(data.X.shape), _MOST_LANES)
    return Tiling(max(lanes // outputs, 1), walks_paths=True)


def ascend(loss: ModelLoss, X: Matrix, problem: Problem) -> Certified:
    """One lane, until its duality gap is within the tolerance. `problem.args` holds y, as +1 or -1."""
    if isinstance(X, Sparse):
        return _ascend(loss, dataclasses.replace(X, row_scale=problem.row_scale), problem)
    # Numbers far from 0 would make all rows point one way, and single coordinates would crawl.
    mean = multiply(problem.weight, X.numbers)
    found = _ascend(loss, Joined(X.numbers - mean, X.texts), problem)
    level = multiply(mean, (found.theta[0, :-1] * problem.scale)[: len(mean)])
    return found._replace(theta=found.theta.at[0, -1].add(-level))


def _ascend(loss: ModelLoss, X: Compressed, problem: Problem) -> Certified:
    n, d = X.shape
    features = feature_arguments(X, problem.scale)
    passes = max(_MOST_PASSES, _AS_A_COMPILE // max(sparse_entries(features), 1))
    arguments = [
        *features,
        np.int32(LOSSES.index(loss)),
        jnp.asarray(problem.args, X.dtype),
        problem.weight,
        problem.l2,
        problem.tolerance,
        jnp.minimum(problem.max_iterations, passes),
    ]
    theta = jax.ShapeDtypeStruct((1, d + 1), X.dtype)
    multipliers = jax.ShapeDtypeStruct((n,), X.dtype)
    *results, _ = jax.eval_shape(uncertified, theta, multipliers)
    found = library.call("jaxclass_dual_ascent", X.dtype, arguments, results)
    return Certified(*found, inseparable=jnp.zeros((), bool))
