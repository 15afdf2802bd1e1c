"""An L2 penalty on a wide sparse X, by the CPU's kernel of coordinate ascent on the dual.

It is a first try. Lanes that it does not prove, and all lanes on other devices, go to `multipliers` or
`conjugate`, which find the same optima.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Tiling
from jaxclass.core.sparse import Sparse
from jaxclass.native import library
from jaxclass.native.matrix import feature_arguments
from jaxclass.solvers.losses import Hinge, LogLoss, SquaredHinge
from jaxclass.solvers.multipliers import Certified, uncertified
from jaxclass.solvers.problem import ModelLoss, Problem

LOSSES = (Hinge(), SquaredHinge(), LogLoss())  # As the kernel numbers them.
_MOST_PASSES = 400  # A problem that needs more is too ill-conditioned for single coordinates.
_TILE_ENTRIES = 2**25  # Of the coefficients and multipliers of all lanes.
_MOST_LANES = 1024


def tiling(data: Data, outputs: int) -> Tiling:
    lanes = min(_TILE_ENTRIES // sum(data.X.shape), _MOST_LANES)
    return Tiling(max(lanes // outputs, 1), walks_paths=True)


def ascend(loss: ModelLoss, X: Matrix, problem: Problem) -> Certified:
    """One lane, until its duality gap is within the tolerance. `problem.args` holds y, as +1 or -1."""
    assert isinstance(X, Sparse)
    n, d = X.shape
    arguments = [
        *feature_arguments(dataclasses.replace(X, row_scale=problem.row_scale), problem.scale),
        np.int32(LOSSES.index(loss)),
        jnp.asarray(problem.args, X.dtype),
        problem.weight,
        problem.l2,
        problem.tolerance,
        jnp.minimum(problem.max_iterations, _MOST_PASSES),
    ]
    theta = jax.ShapeDtypeStruct((1, d + 1), X.dtype)
    multipliers = jax.ShapeDtypeStruct((n,), X.dtype)
    *results, _ = jax.eval_shape(uncertified, theta, multipliers)
    found = library.call("jaxclass_dual_ascent", X.dtype, arguments, results)
    return Certified(*found, inseparable=jnp.zeros((), bool))
