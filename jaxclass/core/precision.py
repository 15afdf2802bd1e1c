"""Float64 for one computation, in a process that otherwise works in float32."""

import contextlib
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

T = TypeVar("T")

_HUGE_SCORE = 1e3  # Past it, float32 moves a posterior by more than 1e-4.


def float_dtype() -> np.dtype:
    """float32, or float64 where that is enabled in JAX."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def float64_if(needed: bool) -> contextlib.AbstractContextManager[object]:
    """Enable float64 in this thread; or else leave the user's setting as it is."""
    return jax.enable_x64(True) if needed else contextlib.nullcontext()


def holds_float64(params: object) -> bool:
    """Whether these parameters were fitted in float64, and so are to be applied in it."""
    return any(getattr(leaf, "dtype", None) == np.float64 for leaf in jax.tree.leaves(params))


def cast(tree: T, dtype: DTypeLike) -> T:
    """The same pytree, with its floats in another precision."""
    return jax.tree.map(
        lambda leaf: leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf, tree
    )


def narrowed_scores(scores: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Float64 scores in `dtype`. A row of huge ones is shifted first, so that it keeps its posteriors."""
    if scores.dtype == dtype or scores.shape[-1] == 2:  # Two classes have the scores (0, h).
        return scores.astype(dtype, copy=False)
    top = scores.max(-1, keepdims=True)
    return (scores - np.where(np.isfinite(top) & (np.abs(top) > _HUGE_SCORE), top, 0)).astype(dtype)
