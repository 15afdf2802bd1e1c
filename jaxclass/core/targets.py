"""Several labels a row: one two-class fit for each column of y, as lanes."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.data import Data, weigh_classes
from jaxclass.core.model import Info, Model, Tiling, fit_from, model, require_model, static, summary

_TOGETHER = 6  # Targets solved at once.


@model
class EachTarget:
    """Its parameters are those of `base`, with a leading axis of targets."""

    base: Model
    own: tuple[int, ...] = static(())  # The leaves of `base` that hold a value for each target.
    class_factors: Float[Array, " 2"] | None = None
    balanced: bool = False

    def _own_leaves(self) -> dict[int, Array]:
        leaves = jax.tree.leaves(self.base)
        return {index: jnp.asarray(leaves[index]) for index in self.own}

    def _with(self, own: dict[int, Array]) -> Model:
        leaves, structure = jax.tree.flatten(self.base)
        return jax.tree.unflatten(structure, [own.get(index, leaf) for index, leaf in enumerate(leaves)])

    def fit(self, data: Data, key: Array, start: Any = None) -> tuple[Any, Info]:
        if data.y.ndim != 2:
            raise ValueError(
                f"each_target() needs y of shape [rows, targets], but y has shape {data.y.shape}"
            )

        def one(y: Array, own: dict[int, Array], start: Any) -> tuple[Any, Info]:
            alone = weigh_classes(data.replace(y=y), self.class_factors, self.balanced)
            return fit_from(self._with(own), alone, key, start)

        count = data.y.shape[1]
        groups = -(-count // _TOGETHER)
        numbers = jnp.minimum(jnp.arange(groups * -(-count // groups)), count - 1).reshape(groups, -1)
        inputs = jnp.asarray(data.y, jnp.int32).T, self._own_leaves(), start
        fits = jax.lax.map(lambda some: jax.vmap(one)(*jax.tree.map(lambda a: a[some], inputs)), numbers)
        params, each = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:count], fits)
        return params, summary(each)

    def apply(self, params: Any, X: Any) -> Float[Array, "n targets 2"]:
        def one(own: dict[int, Array], fitted: Any) -> Array:
            return self._with(own).apply(fitted, X)

        if not jax.tree.leaves((self.own, params)):
            raise ValueError("a model for a matrix of labels must have parameters, or all targets are alike")
        return jax.vmap(one, out_axes=1)(self._own_leaves(), params)

    def _tiling(self, data: Data) -> Tiling:
        return Tiling(lanes=max(30 // min(data.y.shape[-1], _TOGETHER), 1))


def each_target(model: Model) -> EachTarget:
    """Fit a two-class model to each column of a 0/1 matrix y. Its scores are `[n, targets, 2]`.

    `fit` and `cross_validate` wrap a model in this by themselves; the pure layer does not.

    >>> import jax, numpy as np, jaxclass as jc
    >>> data = jc.data(np.eye(4), [[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]])
    >>> jc.each_target(jc.logistic()).fit(data, jax.random.key(0))[0].w.shape
    (3, 4)
    """
    require_model(model, "each_target()")
    return EachTarget(model)
