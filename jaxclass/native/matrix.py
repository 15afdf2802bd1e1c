"""X as the arrays that `matrix.h` reads."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxclass.core.joined import Compressed, Joined
from jaxclass.core.sparse import Sparse
from jaxclass.core.views import Affine


def matrix_arguments(X: Affine, category: ArrayLike | None) -> list[ArrayLike]:
    """Those of a `Matrix`. They leave out the shift of X."""
    numbers = np.zeros(X.shape[1], np.int32) if category is None else jnp.asarray(category, jnp.int32)
    return [*feature_arguments(X.base, X.scale), numbers]


def feature_arguments(base: Array | Compressed, scale: ArrayLike) -> list[ArrayLike]:
    """Those of `Features`."""
    real = base.dtype
    if isinstance(base, Sparse):
        base = Joined(np.zeros((len(base), 0), real), (base,))
    if not isinstance(base, Joined):
        no_entries = _Entries(
            value=np.zeros((0, 0), real),
            column=np.zeros((0, 0), np.int32),
            chunks=np.zeros((0, 2), np.int32),
            row_scale=np.zeros(0, real),
        )
        return [base, *no_entries, jnp.asarray(scale, real)]

    width = min(text.by_row.value.shape[-1] for text in base.texts)
    parts: list[_Entries] = []
    for text, span in zip(base.texts, base.spans[1:], strict=True):
        first_chunk = sum(np.shape(part.value)[0] for part in parts)
        parts.append(_entries(text, width, first_chunk, span.start))
    return [base.numbers, *map(jnp.concatenate, zip(*parts, strict=True)), jnp.asarray(scale, real)]


def sparse_entries(arguments: list[ArrayLike]) -> int:
    """The most entries that a kernel visits in a sparse X with these arguments, or 0 if X is dense."""
    numbers, values, *_ = map(np.size, arguments)
    return values + numbers if values else 0


class _Entries(NamedTuple):
    value: Float[ArrayLike, "chunks width"]
    column: Int[ArrayLike, "chunks width"]
    chunks: Int[ArrayLike, "n 2"]  # Where each row begins and ends.
    row_scale: Float[ArrayLike, " n"]


def _entries(X: Sparse, width: int, first_chunk: int, first_column: int) -> _Entries:
    """In chunks of this width, which divides their own, and numbered on from those of earlier parts."""
    value = jnp.reshape(X.by_row.value, (-1, width))
    for function in X.entrywise:
        value = function(value)
    column = jnp.reshape(X.by_row.column, (-1, width))
    column = column if X.used is None else jnp.asarray(X.used)[column]
    first = jnp.asarray(X.by_row.first) * (X.by_row.value.shape[-1] // width) + first_chunk
    chunks = jnp.stack([first[:-1], first[1:]], axis=1)
    return _Entries(
        value=value.astype(X.dtype),
        column=column + first_column,
        chunks=chunks if X.selected is None else chunks[X.selected],
        row_scale=jnp.ones(len(X), X.dtype) if X.row_scale is None else jnp.asarray(X.row_scale, X.dtype),
    )
