"""Run the frozen networks that begin chains once, and give the chains their features in place of X."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclass.core.chain import Chain
from jaxclass.core.data import Data
from jaxclass.core.model import Info, Model, model, static
from jaxclass.core.targets import EachTarget


@model
class Columns:
    """Stands in for one of the maps whose features are stored side by side."""

    start: int = static()
    stop: int = static()

    def fit(self, data: Data, key: Array) -> tuple[tuple[()], Info]:
        return (), Info()

    def apply(self, params: Any, X: Any) -> Any:
        return X[:, self.start : self.stop]


def _head(model: Any) -> Any:
    """The map that sees X first, if it asks to be precomputed."""
    if isinstance(model, Chain):
        return _head(model.steps[0])
    if isinstance(model, EachTarget) and not model.own:
        return _head(model.base)
    return model if getattr(model, "precomputed", False) else None


def _with_head(model: Any, head: Columns) -> Any:
    if isinstance(model, Chain):
        return Chain((_with_head(model.steps[0], head), *model.steps[1:]))
    return (
        dataclasses.replace(model, base=_with_head(model.base, head))
        if isinstance(model, EachTarget)
        else head
    )


def _same(one: Any, other: Any) -> bool:
    (ones, structure), (others, other_structure) = jax.tree.flatten(one), jax.tree.flatten(other)
    pairs = zip(ones, others, strict=True)
    return structure == other_structure and all(a is b or np.array_equal(a, b) for a, b in pairs)


class Precomputed(NamedTuple):
    maps: list[tuple[Any, Columns]]
    features: Any

    def shorten(self, model: Model, data: Data) -> tuple[Model, Data]:
        """A model and data that give the same parameters, with less work if that is possible."""
        columns = next((columns for known, columns in self.maps if _same(known, _head(model))), None)
        return (
            (model, data) if columns is None else (_with_head(model, columns), data.replace(X=self.features))
        )


def precompute(models: Sequence[Model], X: Any) -> Precomputed:
    """Nothing is stored unless every model begins with such a map, as all must share one X."""
    heads, maps = list(map(_head, models)), []
    if any(head is None for head in heads):
        return Precomputed([], None)
    for head in heads:
        maps += [] if any(_same(head, known) for known in maps) else [head]
    parts = [each.apply((), X) for each in maps]
    features = jnp.concatenate(parts, 1)
    if not (finite := np.isfinite(features).all(1)).all():
        raise FloatingPointError(f"the frozen network's features of row {np.argmin(finite)} are not finite")
    ends = itertools.accumulate((part.shape[1] for part in parts), initial=0)
    return Precomputed(
        list(zip(maps, itertools.starmap(Columns, itertools.pairwise(ends)), strict=True)), features
    )
