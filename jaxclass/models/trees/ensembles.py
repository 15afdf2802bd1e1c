"""What forests and boosting have in common: members, of which the first few count."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Array, Int

from jaxclass.core.model import Model
from jaxclass.core.params import compacted, shares, with_length
from jaxclass.models.trees.nodes import Nodes


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """The first `count` of `members` vote. The fields named in `by_member` lead with an axis of members."""

    members: Any
    count: Int[Array, ""]

    by_member: ClassVar[tuple[str, ...]]

    def compact(self) -> Self:
        """Only the members that vote."""
        count = max(int(np.max(self.count)), 1)
        each = {name: getattr(self, name) for name in self.by_member}
        each = jax.tree.map(lambda leaf: with_length(leaf, count, np.ndim(self.count)), each)
        return dataclasses.replace(self, **jax.device_put(compacted(each)))

    def trees(self) -> Nodes:
        """All of them, along one axis."""
        if not isinstance(self.members, Nodes) or np.ndim(self.members.depth) != 1:
            raise ValueError("this needs a tree, a forest or boosting over trees, but its members are none")
        return self.members

    def importances(self, model: Model) -> np.ndarray:
        return shares(self.trees().gains()).sum(0)
