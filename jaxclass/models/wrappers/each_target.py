"""Several labels a row: one two-class fit for each column of y, as lanes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.data import Data, Matrix, weigh_classes
from jaxclass.core.fitting import fit_checked, map_labels
from jaxclass.core.model import (
    Info,
    Model,
    Params,
    Tiling,
    Traits,
    inner_models,
    model,
    require_model,
    static,
    summary,
    with_inner_models,
)

_TOGETHER = 6  # Targets solved at once.
_COLUMNS = 30  # Of a tile's matrix products: its lanes times those targets.


@model
class EachTarget:
    """Its parameters are those of `base`, with a leading axis of targets."""

    base: Model
    own: tuple[int, ...] = static(())  # The leaves of `base` that hold a value for each target.
    class_factors: Float[Array, " 2"] | None = None
    balanced: bool = False

    def traits(self) -> Traits:
        base = Traits.of(self.base)
        return Traits.around(
            base,
            takes_start=base.takes_start,
            tiling=self._tiling,
            precomputed=base.precomputed and not self.own,
            sums_over_rows=base.sums_over_rows,
            each_label=self.base,
            padded_rows=True,
            padded_columns=True,
        )

    def _tiling(self, data: Data) -> Tiling:
        wish = Traits.of(self.base).tiles_for(data)
        columns = wish.lanes if wish and wish.walks_paths else _COLUMNS
        return Tiling(max(columns // self._together(data), 1))

    def _together(self, data: Data) -> int:
        """A CPU kernel takes them all, as it needs no memory for those that wait."""
        wish = Traits.of(self.base).tiles_for(data)
        targets = data.y.shape[-1]
        return targets if wish and wish.walks_paths else min(targets, _TOGETHER)

    def _own_leaves(self) -> dict[int, Array]:
        leaves = jax.tree.leaves(self.base)
        return {index: jnp.asarray(leaves[index]) for index in self.own}

    def _with(self, own: dict[int, Array]) -> Model:
        leaves, structure = jax.tree.flatten(self.base)
        return jax.tree.unflatten(structure, [own.get(index, leaf) for index, leaf in enumerate(leaves)])

    def fit(self, data: Data, key: Array, start: Params = None) -> tuple[Params, Info]:
        if data.y.ndim != 2:
            raise ValueError(
                f"each_target() needs y of shape [rows, targets], but y has shape {data.y.shape}"
            )

        def one(alone: Data, own: dict[int, Array], start: Params) -> tuple[Params, Info]:
            alone = weigh_classes(alone, self.class_factors, self.balanced)
            return fit_checked(self._with(own), alone, key, start)

        params, each = map_labels(one, data, self._own_leaves(), start, together=self._together(data))
        return params, summary(each)

    def apply(self, params: Params, X: Matrix) -> Float[Array, "n targets 2"]:
        def one(own: dict[int, Array], fitted: Params) -> Array:
            return self._with(own).apply(fitted, X)

        if not jax.tree.leaves((self.own, params)):
            raise ValueError("a model for a matrix of labels must have parameters, or all targets are alike")
        return jax.vmap(one, out_axes=1)(self._own_leaves(), params)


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


def lift(model: Model, class_factors: Any = None, balanced: bool = False) -> EachTarget:
    """`model` for each target, with these class weights."""
    model = _for_two_classes(model)
    lifted = model if isinstance(model, EachTarget) else EachTarget(model)
    return dataclasses.replace(lifted, class_factors=class_factors, balanced=balanced)


def _for_two_classes(model: Model) -> Model:
    """A target has two classes, so a wrapper such as `one_vs_rest` has nothing to add."""
    base = Traits.of(model).each_label
    if base is not None and not isinstance(model, EachTarget):
        return base
    return with_inner_models(model, map(_for_two_classes, inner_models(model)))


def with_own_settings(models: Sequence[Model]) -> EachTarget:
    """One Model that gives target t the hyper-parameters of `models[t]`, which all have one structure."""
    bases = [lift(model).base for model in models]
    columns = [np.array(column) for column in zip(*map(jax.tree.leaves, bases), strict=True)]
    own = tuple(index for index, column in enumerate(columns) if (column != column[0]).any())
    leaves = [column if index in own else column[0] for index, column in enumerate(columns)]
    return EachTarget(jax.tree.unflatten(jax.tree.structure(bases[0]), leaves), own)
