"""X as the arrays that `matrix.h` reads."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxclass.core.sparse import Sparse
from jaxclass.core.views import Affine


def matrix_arguments(X: Affine, category: ArrayLike | None) -> list[ArrayLike]:
    """They leave out the shift of X."""
    base = X.base
    d = X.shape[1]
    by_feature = [
        jnp.asarray(X.scale, X.dtype),
        np.zeros(d, np.int32) if category is None else jnp.asarray(category, jnp.int32),
    ]
    if not isinstance(base, Sparse):
        return [
            base,
            np.zeros((0, d), np.int32),
            np.zeros((0, 2), np.int32),
            np.zeros(0, X.dtype),
            *by_feature,
        ]

    values = jax.lax.collapse(jnp.asarray(base.by_row.value), 0, 2)
    for function in base.entrywise:
        values = function(values)
    columns = jax.lax.collapse(jnp.asarray(base.by_row.column), 0, 2)
    columns = columns if base.used is None else jnp.asarray(base.used)[columns]
    first = jnp.asarray(base.by_row.first)
    chunks = jnp.stack([first[:-1], first[1:]], axis=1)
    chunks = chunks if base.selected is None else chunks[base.selected]
    row_scale = jnp.ones(len(X), X.dtype) if base.row_scale is None else base.row_scale
    return [values.astype(X.dtype), columns, chunks, jnp.asarray(row_scale, X.dtype), *by_feature]
