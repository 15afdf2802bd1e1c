"""Rows, labels and weights, as one pytree."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Data:
    """What `fit` receives. Make one with `jaxclass.data`.

    Attributes:
        X: Features: an array, or a lazy view of one.
        y: Class numbers, from 0 to `n_classes - 1`; or a 0/1 matrix `[n, targets]`, of two classes each.
        weight: Row weights. A row of weight 0 does not exist, so a fold is only a vector of weights.
        group: Group numbers, or None.
        n_classes: Static, so it may set shapes.
        provisional: The caller will repeat a fit that reports `imprecise`, so the fit need not compile its
            own fallback solver.
    """

    X: Any
    y: Int[Array, "n *targets"]
    weight: Float[Array, " n"]
    group: Int[Array, " n"] | None = None
    n_classes: int = dataclasses.field(default=2, metadata={"static": True})
    provisional: bool = dataclasses.field(default=False, metadata={"static": True})

    def replace(self, **changes: Any) -> "Data":
        """A copy with some fields changed; the arrays are shared."""
        return dataclasses.replace(self, **changes)

    def class_totals(self) -> Float[Array, "*targets classes"]:
        """The summed weight of each class."""
        member = self.y.T[..., None, :] == jnp.arange(self.n_classes)[:, None]
        return jnp.where(member, self.weight, 0).sum(-1)


def require_one_label(data: Data, name: str) -> None:
    if data.y.ndim != 1:
        raise ValueError(
            f"{name} takes one label a row; for a matrix of labels, wrap it in jc.each_target(...)"
        )


def signs(data: Data) -> Array:
    """Two classes as the y of the formulas: -1 and +1."""
    return jnp.where(data.y == 1, 1.0, -1.0)


def against_the_rest(data: Data, positive: Array) -> Data:
    return data.replace(y=(data.y == positive).astype(data.y.dtype), n_classes=2)


def weigh_classes(data: Data, factors: Float[Array, " classes"] | None, balanced: bool) -> Data:
    """Multiply each row's weight by its class's factor; `balanced` gives every class the same total."""
    if balanced:
        totals = data.class_totals()
        factors = totals.sum() / data.n_classes / jnp.where(totals > 0, totals, 1)
    return data if factors is None else data.replace(weight=data.weight * factors[data.y])
