"""The changes that the input calls for in the user's models, and how their parameters are changed back."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclass.core.chain import Chain, steps_of
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Model, Params, Traits, inner_models, model, static, with_inner_models
from jaxclass.core.params import with_length
from jaxclass.core.user_code import is_users
from jaxclass.engine.padding import most_columns
from jaxclass.engine.task import Rewrite
from jaxclass.features.columns import Columns, Layout, first_to_see_X, with_first
from jaxclass.features.encoding import Slot, default_encoding
from jaxclass.features.impute import Impute, SeenCategories
from jaxclass.features.tfidf import Tfidf
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.columns import needs_encoding
from jaxclass.inputs.features import Features
from jaxclass.inputs.labels import weighed_classes
from jaxclass.models.linear.per_feature import ByName, Places
from jaxclass.models.wrappers.class_weighted import ClassWeighted
from jaxclass.models.wrappers.each_target import lift


@dataclasses.dataclass(frozen=True)
class ForEachTarget(Rewrite):
    """A matrix of labels gets a two-class fit for each column."""

    class_factors: np.ndarray | None
    balanced: bool

    def model(self, model: Model) -> Model:
        return lift(model, self.class_factors, self.balanced)


@dataclasses.dataclass(frozen=True)
class TellCategories(Rewrite):
    """A model that asks is told which indicators belong together, if it gets them as they are."""

    sizes: tuple[int, ...]

    def model(self, model: Model) -> Model:
        told = Traits.of(model).with_categories
        if told is not None:
            return told(self.sizes)
        return _where_columns_reach(model, self.model, _keeps_indicators)


@dataclasses.dataclass(frozen=True, eq=False)
class TellNames(Rewrite):
    """A setting that names features is told where they are, if its model gets the columns as they are."""

    known: dict[Hashable, Places]

    @staticmethod
    def of(features: Features) -> "TellNames":
        """A column's name stands for all its features. Whole numbers are positions, unless they are names."""
        known: dict[Hashable, Places] = {name: (place,) for place, name in enumerate(features.names)}
        known |= {name: tuple(places) for name, places in features.by_column(asked=False).items() if places}
        if not any(isinstance(name, int | np.integer) for name in known):
            known |= {place: (place,) for place in range(len(features.names))}
        return TellNames(known)

    def model(self, model: Model) -> Model:
        if inner_models(model):
            return _where_columns_reach(model, self.model, _keeps_columns)
        return jax.tree.map(self._placed, model, is_leaf=_is_by_name)

    def _placed(self, node: Any) -> Any:
        return node.placed(self.known) if _is_by_name(node) else node


@dataclasses.dataclass(frozen=True, eq=False)
class TellClasses(Rewrite):
    """A candidate's own class weights are told the numbers of their labels."""

    classes: np.ndarray

    def model(self, model: Model) -> Model:
        model = with_inner_models(model, map(self.model, inner_models(model)))
        if not isinstance(model, ClassWeighted):
            return model
        return dataclasses.replace(model, numbers=tuple(weighed_classes(model.labels, self.classes)))


def _is_by_name(node: object) -> bool:
    return isinstance(node, ByName)


def _where_columns_reach(
    model: Model, rewrite: Callable[[Model], Model], passes_on: Callable[[Model], bool]
) -> Model:
    """With those inner models rewritten whose X has been only through maps that pass its columns on."""
    inner = inner_models(model)
    if not inner or isinstance(model, Columns) or is_users(type(model)):  # The user's wrapper may change X.
        return model
    reached = len(inner)
    if isinstance(model, Chain):
        reached = 1 + len(list(itertools.takewhile(passes_on, inner[:-1])))
    return with_inner_models(model, [*map(rewrite, inner[:reached]), *inner[reached:]])


def _keeps_columns(step: Model) -> bool:
    return all(Traits.of(each).keeps_columns for each, _ in steps_of(step))


def _keeps_indicators(step: Model) -> bool:
    return _keeps_columns(step) and not any(is_users(type(each)) for each, _ in steps_of(step))


@dataclasses.dataclass(frozen=True)
class TellColumns(Rewrite):
    """`columns` is told where a table's columns lie in X, and `tfidf` where its own terms do."""

    features: Features

    def _told(self, gaps: bool, first: Model, after: Model | None) -> Model:
        if isinstance(first, Columns):
            passes_gaps = after is not None and Traits.of(after).takes_missing
            return dataclasses.replace(first, layout=Layout(self._slots, gaps, passes_gaps))
        if isinstance(first, Tfidf) and self.features.sections:
            return first.among(self.features.sections)
        return first

    @functools.cached_property
    def _slots(self) -> tuple[Slot, ...]:
        return self.features.slots

    def model(self, model: Model) -> Model:
        return with_first(model, functools.partial(self._told, self.features.gaps))

    def for_all_rows(self, model: Model) -> Model:
        """New rows may have gaps even if these have none."""
        return with_first(model, functools.partial(self._told, True))


def encoder_for(model: Model, features: Features, gaps: bool) -> Model | None:
    """The step, if any, that makes a table ready for this model."""
    fills = gaps and not Traits.of(model).takes_missing
    if not needs_encoding(features.schema):
        return Impute() if fills else None
    by_name = [isinstance(first, Columns) for first in first_to_see_X(model)]
    if any(by_name) and not all(by_name):
        raise ValueError(
            "in tuned(), all candidates or none must begin with jc.columns(...); jc.columns({}) gives the "
            "defaults"
        )
    return None if any(by_name) else default_encoding(features.slots, fills)


@dataclasses.dataclass(frozen=True)
class EncodeInFolds(Rewrite):
    """Each fold of a table drops the categories that it lacks, and learns its encodings from its own rows."""

    categories: SeenCategories | None
    features: Features

    @staticmethod
    def of(features: Features) -> "EncodeInFolds":
        dense = [slot for slot in features.slots if slot.kind != "text"]
        is_indicator: Any = np.array(
            [slot.kind == "category" for slot in dense for _ in range(slot.width)], bool
        )
        is_indicator = with_length(is_indicator, most_columns(len(is_indicator)))
        return EncodeInFolds(SeenCategories(is_indicator) if is_indicator.any() else None, features)

    def _steps(self, model: Model) -> list[Model]:
        steps = self.categories, encoder_for(model, self.features, self.features.gaps)
        return [step for step in steps if step is not None]

    def for_all_rows(self, model: Model) -> Model:
        """The Classifier holds the encoder apart from the user's model."""
        return model

    def model(self, model: Model) -> Model:
        """The steps join the model's own chain, if it has one."""
        steps = self._steps(model)
        own = model.steps if isinstance(model, Chain) else [model]
        return Chain((*steps, *own)) if steps else model

    def own_params(self, model: Model, params: Params) -> Params:
        count = len(self._steps(model))
        if not count:
            return params
        return params[count:] if isinstance(model, Chain) else params[count]


class Precomputed(Rewrite):
    """The frozen networks that begin the models are run once, and their `features` take the place of X."""

    def __init__(self, models: Sequence[Model], X: Matrix) -> None:
        self._heads: list[Model] = []
        for head in map(_head, models):
            if not any(_same(head, known) for known in self._heads):
                self._heads.append(head)
        parts = [head.apply((), X) for head in self._heads]
        self.features = jnp.concatenate(parts, axis=1)
        finite = np.isfinite(np.asarray(self.features)).all(1)
        if not finite.all():
            raise FloatingPointError(
                f"the frozen network's features of row {np.argmin(finite)} are not finite"
            )
        self._ends = list(itertools.accumulate((part.shape[1] for part in parts), initial=0))

    def model(self, model: Model) -> Model:
        inner = inner_models(model)
        if inner:
            return with_inner_models(model, [self.model(inner[0]), *inner[1:]])
        place = [_same(model, known) for known in self._heads].index(True)
        return Stored(self._ends[place], self._ends[place + 1])


@model
class Stored:
    """Stands in for one of the maps whose features are stored side by side."""

    start: int = static()
    stop: int = static()

    def fit(self, data: Data, key: Array) -> tuple[tuple[()], Info]:
        return (), Info()

    def apply(self, params: Params, X: UserRows) -> Any:
        return X[:, self.start : self.stop]


def _head(model: Model) -> Model:
    """The step that sees X first."""
    inner = inner_models(model)
    return _head(inner[0]) if inner else model


def _same(one: Model, other: Model) -> bool:
    if jax.tree.structure(one) != jax.tree.structure(other):
        return False
    pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    return all(a is b or np.array_equal(a, b) for a, b in pairs)
