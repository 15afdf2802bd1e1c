"""X as the arrays that `matrix.h` reads."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxclass.core.sparse import Sparse
from jaxclass.core.views import Affine


def matrix_arguments(X: Affine, category: ArrayLike | None) -> list[ArrayLike]:
    """Those of a `Matrix`. They leave out the shift of X."""
    numbers = np.zeros(X.shape[1], np.int32) if category is None else jnp.asarray(category, jnp.int32)
    return [*feature_arguments(X.base, X.scale), numbers]


def feature_arguments(base: Array | Sparse, scale: ArrayLike) -> list[ArrayLike]:
    """Those of `Features`."""
    real = base.dtype
    scale = jnp.asarray(scale, real)
    if not isinstance(base, Sparse):
        no_columns = np.zeros((0, base.shape[1]), np.int32)
        return [base, no_columns, np.zeros((0, 2), np.int32), np.zeros(0, real), scale]

    values = jax.lax.collapse(jnp.asarray(base.by_row.value), 0, 2)
    for function in base.entrywise:
        values = function(values)
    columns = jax.lax.collapse(jnp.asarray(base.by_row.column), 0, 2)
    columns = columns if base.used is None else jnp.asarray(base.used)[columns]
    first = jnp.asarray(base.by_row.first)
    chunks = jnp.stack([first[:-1], first[1:]], axis=1)
    chunks = chunks if base.selected is None else chunks[base.selected]
    row_scale = jnp.ones(len(base), real) if base.row_scale is None else base.row_scale
    return [values.astype(real), columns, chunks, jnp.asarray(row_scale, real), scale]
