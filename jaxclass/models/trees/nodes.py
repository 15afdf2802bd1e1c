"""A tree as a table of nodes, and the way of a row through it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxclass.core.data import Matrix
from jaxclass.core.fitting import ABSENT_LOG_ODDS
from jaxclass.core.model import Model
from jaxclass.core.params import with_length
from jaxclass.core.views import as_array, as_view

_OF_THE_WHOLE = ("origin", "depth", "category")  # The fields with no axis of nodes.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Nodes:
    """Nodes in order of level. A row goes right if sum(coefficient * (x - origin)[feature]) > threshold.

    Attributes:
        feature, coefficient: The terms of each rule. An axis-aligned one has one, with the coefficient 1.
        missing_right: Whether a row goes right when it lacks a term of the rule.
        saw_missing: Whether any training row did. If none did, such rows go to the heavier side.
        left: The left child, with the right one next after it; 0 at a leaf, and in room that is not used.
        weight: Each class's share of the whole training weight; in gradient boosting, that of the curvature.
        gain: The fall in weighted impurity, or in the loss, that is owed to each term.
        depth: Nodes of this level are leaves, whatever was grown below them.
        nudge: How far the threshold lies past the exact middle of the two sides' nearest rows. Only the
            printing of a rule reads it, and takes None as 0.
        category: For each feature that is an indicator of a category, its number in its column, from 1.
            A rule on the first of them is on the whole column.
        listed: For such a rule, a bit for each of those numbers. A category whose bit is set goes the other
            way than `missing_right`. All others, new ones too, go that way.
        value: In gradient boosting, what a row that ends here adds to its score.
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
    origin: Any  # [d]; None while the trees of an ensemble share one.
    depth: Any  # One number.
    nudge: Float[Array, " nodes"] | None = None
    category: Int[Array, " d"] | None = None
    listed: UInt32[Array, "nodes words"] | None = None
    value: Float[Array, " nodes"] | None = None

    def leaves(self, X: Matrix) -> Int[Array, " n"]:
        """The node at which each row ends."""
        tree = jax.tree.map(jnp.asarray, self)
        return tree.walk(collapsed(as_array(as_view(X) - tree.origin), tree.category), tree.category)

    def walk(self, x: Float[Array, "n d"], category: Int[Array, " d"] | None) -> Int[Array, " n"]:
        """`leaves`, for rows that are `collapsed`, and have their origin taken off."""
        rows = jnp.arange(len(x))[:, None]

        def goes_on(node: Array) -> Array:
            return (self.left[node] > 0) & (self.level[node] < self.depth)

        def step(node: Array) -> Array:
            value = project(self.coefficient[node], x[rows, self.feature[node]])
            is_set = None if category is None else category[self.feature[node, 0]] == 1
            listed = None if self.listed is None else self.listed[node]
            right = goes_right(value, self.threshold[node], self.missing_right[node], is_set, listed)
            return jnp.where(goes_on(node), self.left[node] + right, node)

        return jax.lax.while_loop(lambda node: goes_on(node).any(), step, jnp.zeros(len(x), jnp.int32))

    def trimmed(self) -> "Nodes":
        """With less of the room that is not used. Few sizes are kept, as each has its own programs."""
        count = self._count()
        step = max(2 ** count.bit_length() // 8, 64)
        return self._with_room(1 if count == 1 else min(-(-count // step) * step, np.shape(self.left)[-1]))

    def compact(self) -> "Nodes":
        """Only the nodes that were grown, down to `depth`."""
        nodes = self._with_room(self._count())
        left: Any = np.where(nodes.level < np.asarray(nodes.depth)[..., None], nodes.left, 0)
        nodes = dataclasses.replace(nodes, left=left, gain=nodes.gain * (left > 0)[..., None])
        return jax.device_put(nodes._with_room(nodes._count()))

    def _count(self) -> int:
        last = int(np.max(np.asarray(self.left)))
        return last + 2 if last else 1

    def _with_room(self, room: int) -> "Nodes":
        axis = np.ndim(self.left) - 1
        by_node = {name: part for name, part in vars(self).items() if name not in _OF_THE_WHOLE}
        return dataclasses.replace(self, **jax.tree.map(lambda part: with_length(part, room, axis), by_node))

    def gains(self) -> Float[np.ndarray, "trees d"]:
        """The fall in impurity that each of these trees owes to each feature."""
        d = self.origin.shape[-1]
        feature, gain = (np.reshape(part, (np.size(self.depth), -1)) for part in (self.feature, self.gain))
        return np.stack([np.bincount(*tree, minlength=d) for tree in zip(feature, gain, strict=True)])

    def importances(self, model: Model) -> np.ndarray:
        return self.gains().sum(0)


def collapsed(x: Float[Array, "n d"], category: Int[Array, " d"] | None) -> Float[Array, "n d"]:
    """With the number of each row's category, or 0 if it has none, in the place of the first indicator."""
    if category is None:
        return x
    first = jnp.arange(len(category)) - jnp.maximum(category - 1, 0)
    numbers = jnp.zeros(x.shape, category.dtype).at[:, first].max((x != 0) * category)
    return jnp.where(category == 1, numbers.astype(x.dtype), x)


def project(coefficient: Float[Array, "n terms"], x: Float[Array, "n terms"]) -> Float[Array, " n"]:
    """The left side of each row's rule."""
    return jnp.where(coefficient == 0, 0, coefficient * x).sum(-1)


def goes_right(
    value: Float[Array, " n"],
    threshold: Float[Array, " n"],
    missing_right: Bool[Array, " n"],
    is_set: Bool[Array, " n"] | None = None,
    listed: UInt32[Array, "n words"] | None = None,
) -> Bool[Array, " n"]:
    by_number = jnp.where(jnp.isnan(value), missing_right, value > threshold)
    if is_set is None or listed is None:
        return by_number
    code = jnp.where(is_set, value, 0).astype(jnp.uint32)
    is_listed = (listed[jnp.arange(len(value)), code // 32] >> code % 32) & 1 == 1
    return jnp.where(is_set, is_listed != missing_right, by_number)


def posteriors(weight: Float[Array, "*n classes"]) -> Float[Array, "*n classes"]:
    """Each class's share of a node's weight."""
    total = weight.sum(-1, keepdims=True)
    return weight / jnp.where(total > 0, total, 1)


def floored_log(posterior: Array) -> Array:
    return jnp.maximum(jnp.log(posterior), ABSENT_LOG_ODDS)
