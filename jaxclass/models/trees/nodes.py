"""A tree as a table of nodes, and the way of a row through it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.data import Matrix
from jaxclass.core.fitting import ABSENT_LOG_ODDS
from jaxclass.core.model import Model
from jaxclass.core.rows import in_blocks, on_rows
from jaxclass.core.views import Affine, as_array, as_view, is_sparse

UNUSED = 2**31 - 1  # The level of a node that was not grown.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Nodes:
    """Nodes in order of level. A row goes right if sum(coefficient * (x - origin)[feature]) > threshold.

    Attributes:
        feature, coefficient: The terms of each rule. An axis-aligned one has one, with the coefficient 1.
        missing_right: Whether a row goes right when it lacks a term of the rule.
        saw_missing: Whether any training row did. If none did, such rows go to the heavier side.
        left: The left child, with the right one next after it; 0 at a leaf.
        weight: Each class's share of the whole training weight.
        gain: The fall in weighted impurity that is owed to each term.
        depth: Nodes of this level are leaves, whatever was grown below them.
        nudge: How far the threshold lies past the exact middle of the two sides' nearest rows. Only the
            printing of a rule reads it, and takes None as 0.
    """

    feature: Int[Array, "nodes terms"]
    coefficient: Float[Array, "nodes terms"]
    threshold: Float[Array, " nodes"]
    missing_right: Bool[Array, " nodes"]
    saw_missing: Bool[Array, " nodes"]
    left: Int[Array, " nodes"]
    level: Int[Array, " nodes"]
    weight: Float[Array, "nodes classes"]
    gain: Float[Array, "nodes terms"]
    origin: Float[Array, " d"]
    depth: Int[Array, ""]
    nudge: Float[Array, " nodes"] | None = None

    def leaves(self, X: Matrix) -> Int[Array, " n"]:
        """The node at which each row ends."""
        tree = jax.tree.map(jnp.asarray, self)

        def walk(X: Matrix) -> Array:
            view = as_view(X) - tree.origin
            rows = jnp.arange(len(X))

            def goes_on(node: Array) -> Array:
                return (tree.left[node] > 0) & (tree.level[node] < tree.depth)

            def step(node: Array) -> Array:
                value = project(view, rows, tree.feature[node], tree.coefficient[node])
                right = jnp.where(jnp.isnan(value), tree.missing_right[node], value > tree.threshold[node])
                return jnp.where(goes_on(node), tree.left[node] + right, node)

            return jax.lax.while_loop(lambda node: goes_on(node).any(), step, jnp.zeros(len(X), jnp.int32))

        return on_dense_rows(walk, X, len(X))

    def posterior(self, X: Matrix) -> Float[Array, "n classes"]:
        """Each class's share of the weight in each row's leaf."""
        weight = jnp.asarray(self.weight)[self.leaves(X)]
        total = weight.sum(-1, keepdims=True)
        return weight / jnp.where(total > 0, total, 1)

    def compact(self) -> "Nodes":
        """Only the nodes that were grown, down to `depth`."""
        nodes = jax.tree.map(np.asarray, self)
        left = np.where(nodes.level < nodes.depth[..., None], nodes.left, 0)
        table = dataclasses.replace(nodes, left=left, origin=None, depth=None)
        table = first_few(table, left.ndim - 1, left.max() + 2 if left.any() else 1)
        gain = table.gain * (table.left > 0)[..., None]
        return jax.device_put(dataclasses.replace(table, gain=gain, origin=nodes.origin, depth=nodes.depth))

    def gains(self) -> Float[np.ndarray, "trees d"]:
        """The fall in impurity that each of these trees owes to each feature."""
        d = self.origin.shape[-1]
        feature, gain = (np.reshape(part, (np.size(self.depth), -1)) for part in (self.feature, self.gain))
        return np.stack([np.bincount(*tree, minlength=d) for tree in zip(feature, gain, strict=True)])

    def importances(self, model: Model) -> np.ndarray:
        return self.gains().sum(0)


def first_few(tree: Any, axis: int, count: int) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf).take(np.arange(count), axis), tree)


def entries(X: Affine, rows: Int[Array, " n"], feature: Int[Array, "n terms"]) -> Float[Array, "n terms"]:
    return jnp.asarray(X.base)[rows[:, None], feature] * X.scale[feature] + X.shift[feature]


def project(X: Affine, rows: Array, feature: Array, coefficient: Array) -> Float[Array, " n"]:
    """The left side of each row's rule."""
    return jnp.where(coefficient == 0, 0, coefficient * entries(X, rows, feature)).sum(-1)


def floored_log(posterior: Array) -> Array:
    return jnp.maximum(jnp.log(posterior), ABSENT_LOG_ODDS)


def on_dense_rows(function: Callable[[Any], Array], X: Matrix, most: int) -> Array:
    """`function(X)`, on at most `most` rows at a time, and so few that a sparse X can be made dense."""
    if is_sparse(X):
        most = min(most, max(2**20 // X.shape[1], 1))
        return in_blocks(
            lambda rows: function(Affine(as_array(X.base[rows]), X.scale, X.shift)), len(X), most
        )[: len(X)]
    return on_rows(function, X, most)
