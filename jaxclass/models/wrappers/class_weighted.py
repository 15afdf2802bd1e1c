"""Class weights that belong to one candidate, so that a grid can vary them."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxclass.core.checks import number
from jaxclass.core.data import Data, Matrix, weigh_classes
from jaxclass.core.fitting import fit_checked
from jaxclass.core.model import Info, Model, Params, Traits, model, static


@model
class ClassWeighted:
    """Its parameters are those of `base`. With no `labels`, it balances the classes.

    Attributes:
        numbers: The class number of each label, once y has been read.
    """

    base: Model
    factors: tuple[ArrayLike, ...]
    labels: tuple[Hashable, ...] = static()
    numbers: tuple[int, ...] = dataclasses.field(default=(), metadata={"role": "static"}, repr=False)

    def traits(self) -> Traits:
        base = Traits.of(self.base)
        return Traits.around(
            base,
            takes_start=base.takes_start,
            draws_batches=base.draws_batches,
            sums_over_rows=base.sums_over_rows,
            only_applies=True,
            padded_rows=True,
            padded_columns=True,
        )

    def fit(self, data: Data, key: Array, start: Params = None) -> tuple[Params, Info]:
        if len(self.numbers) != len(self.labels):
            raise ValueError("class_weight names labels, so it must be run by jc.fit or a study")
        factors = jnp.ones(data.n_classes, data.weight.dtype)
        for class_number, factor in zip(self.numbers, self.factors, strict=True):
            factors = factors.at[class_number].set(factor)
        return fit_checked(self.base, weigh_classes(data, factors, balanced=not self.labels), key, start)

    def apply(self, params: Params, X: Matrix) -> Any:
        return self.base.apply(params, X)


def class_weighted(base: Model, class_weight: Any) -> Model:
    if class_weight == {}:
        return base
    if isinstance(class_weight, str) and class_weight == "balanced":
        return ClassWeighted(base, factors=(), labels=())
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be None, "balanced" or a dict by label, but is {class_weight!r}')
    factors = tuple(number("class_weight", factor, positive=True) for factor in class_weight.values())
    return ClassWeighted(base, factors, tuple(class_weight))
