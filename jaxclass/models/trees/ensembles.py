"""What forests and AdaBoost have in common: members, of which the first few vote."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxclass.core.data import Matrix
from jaxclass.core.model import Model
from jaxclass.core.params import compacted, shares
from jaxclass.core.rows import on_rows
from jaxclass.models.trees.nodes import Nodes, first_few, on_dense_rows

_BLOCK_ENTRIES = 2**20  # Of running sums, held at a time.


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """The first `count` of `members` vote. The fields named in `by_member` lead with an axis of members."""

    members: Any
    count: Int[Array, ""]

    by_member: ClassVar[tuple[str, ...]]

    def compact(self) -> Self:
        """Only the members that vote."""
        each = {name: getattr(self, name) for name in self.by_member}
        each = first_few(each, np.ndim(self.count), max(int(np.max(self.count)), 1))
        return dataclasses.replace(self, **jax.device_put(compacted(each)))

    def gains(self) -> Float[np.ndarray, "members d"]:
        if not isinstance(self.members, Nodes) or np.ndim(self.members.depth) != 1:
            raise ValueError(
                "importances need a tree, a forest or AdaBoost over trees, but its members are none"
            )
        return self.members.gains()

    def importances(self, model: Model) -> np.ndarray:
        return shares(self.gains()).sum(0)

    def summed(
        self, cast: Callable[[Any, Any], Array], members: Any, X: Matrix, dense: bool
    ) -> Float[Array, "n classes"]:
        """The sum of `cast(member, X)`. Lanes that differ in `count` alone share the running sums."""
        first = jax.tree.map(lambda leaf: leaf[0], members)

        def block(X: Matrix) -> Array:
            def add(total: Array, member: Any) -> tuple[Array, Array]:
                total += cast(member, X)
                return total, total

            nothing = jnp.zeros_like(jax.eval_shape(cast, first, X))
            return jax.lax.scan(add, nothing, members)[1][self.count - 1]

        size = len(jax.tree.leaves(members)[0]) * jax.eval_shape(cast, first, X).shape[1]
        return (on_dense_rows if dense else on_rows)(block, X, max(_BLOCK_ENTRIES // size, 64))
