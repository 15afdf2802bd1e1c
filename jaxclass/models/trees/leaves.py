"""Predict: each row's sum, over the first few trees, of what its leaf holds."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.data import Matrix
from jaxclass.core.rows import in_blocks
from jaxclass.core.views import Affine, as_array, as_view, is_sparse
from jaxclass.models.trees import kernels
from jaxclass.models.trees.nodes import Nodes, collapsed, posteriors
from jaxclass.native import library

_MOST_ENTRIES = 2**23  # Of running sums, or of a sparse X made dense, held at a time.


def sum_of_leaves(
    trees: Nodes, X: Matrix, values: Float[Array, "trees nodes outputs"] | None, count: ArrayLike
) -> Float[Array, "n outputs"]:
    """With no `values`, the leaves' posteriors. Lanes that differ in `count` alone share the running sums.

    The trees have a leading axis, on which `origin` and `category` may have the length 1.
    """
    trees = jax.tree.map(jnp.asarray, trees)
    X = X if isinstance(X, Affine) else jnp.asarray(X)
    d = trees.origin.shape[-1]
    if math.prod(X.shape[1:]) != d:
        raise ValueError(f"the trees take rows of {d} features, but X has the shape {X.shape}")
    if not len(X):
        return jnp.zeros((0, (trees.weight if values is None else values).shape[-1]), trees.threshold.dtype)
    view: Any = as_view(X) - trees.origin[0]
    if not is_sparse(view):
        view = dataclasses.replace(
            view, base=jnp.asarray(view.base, jnp.result_type(view.base, trees.threshold))
        )
    category = None if trees.category is None else trees.category[0]
    trees = dataclasses.replace(trees, origin=None, category=None)
    add_up = kernels.sum_of_leaves if library.in_use() else _wide_sum_of_leaves
    held = trees.weight if values is None else values
    return add_up(trees, view, category, held, values is None, jnp.asarray(count, jnp.int32))


@functools.partial(jax.jit, static_argnames="as_shares")
def _wide_sum_of_leaves(
    trees: Nodes, X: Affine, category: Array | None, values: Array, as_shares: bool, count: Array
) -> Float[Array, "n outputs"]:
    def of_rows(rows: Array) -> Array:
        x = collapsed(as_array(X[rows]), category)
        leaves = jax.vmap(lambda tree: tree.walk(x, category))(trees)
        held = jnp.take_along_axis(values, leaves[..., None], 1)
        running = jnp.cumsum(posteriors(held) if as_shares else held, 0)
        return jnp.where(count > 0, running[count - 1], 0)

    width = max(len(values) * values.shape[-1], X.shape[1])
    return in_blocks(of_rows, len(X), max(_MOST_ENTRIES // width, 1))[: len(X)]
