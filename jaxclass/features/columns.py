"""A feature map for each of a table's columns, by name."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, NoReturn

import jax
from jax import Array

from jaxclass.core.chain import Chain, steps_of
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import (
    Info,
    Model,
    Params,
    Traits,
    inner_models,
    model,
    require_model,
    static,
    with_inner_models,
)
from jaxclass.core.views import Affine
from jaxclass.features.encoding import Keep, Slot, default_encoding, spans_of
from jaxclass.features.parallel import Branches, Parallel
from jaxclass.features.target_encode import TargetEncode
from jaxclass.features.tfidf import Tfidf

Names = tuple[Hashable, ...]


@model
class OneHot(Keep):
    """The indicators are made as the table is read, and `Keep` then takes its place."""

    def fit(self, data: Data, key: Array) -> NoReturn:
        raise ValueError(
            'one_hot() must be told its columns, as in jc.columns({"zip": jc.one_hot()}), and be the first '
            "map for them"
        )


def first_step(whole: Model) -> Model:
    return steps_of(whole)[0][0]


def kind_read_by(whole: Model | None) -> str | None:
    """The kind of Slot that a map needs, or None if it takes numbers."""
    kinds: dict[type, str] = {Tfidf: "text", TargetEncode: "code", OneHot: "category"}
    return None if whole is None else kinds.get(type(first_step(whole)))


def first_to_see_X(whole: Model) -> list[Model]:
    """The models that get X as it was read. Within `tuned` there may be several."""
    inner = [] if isinstance(whole, Columns) else inner_models(whole)
    inner = inner[:1] if isinstance(whole, Chain) else inner
    return [first for each in inner for first in first_to_see_X(each)] or [whole]


def with_first(
    whole: Model, change: Callable[[Model, Model | None], Model], after: Model | None = None
) -> Model:
    """With `change(first, the step after it)` in the place of each that is `first_to_see_X`."""
    inner = [] if isinstance(whole, Columns) else inner_models(whole)
    if not inner:
        return change(whole, after)
    if isinstance(whole, Chain):
        first, *others = whole.steps
        return Chain((with_first(first, change, others[0] if others else after), *others))
    return with_inner_models(whole, [with_first(each, change, after) for each in inner])


class Layout(NamedTuple):
    """What `Columns` is told about X.

    Attributes:
        gaps: Numbers may be missing.
        passes_gaps: The next step takes them as they are.
    """

    slots: tuple[Slot, ...]
    gaps: bool
    passes_gaps: bool


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ColumnFits:
    branches: Branches
    layout: Layout = dataclasses.field(metadata={"static": True})


@model
class Columns:
    """`maps` go with `names`. None stands for the default encoding alone."""

    maps: tuple[Model | None, ...]
    rest: Model | None
    names: tuple[Names, ...] = static()
    dropped: Names = static(())
    drops_rest: bool = static(False)
    layout: Layout | None = dataclasses.field(default=None, metadata={"role": "static"}, repr=False)

    def traits(self) -> Traits:
        if self.layout is None:
            return Traits.around(*map(Traits.of, inner_models(self)), takes_missing=True)
        traits = Traits.of(self.spelled_out(self.layout))
        return dataclasses.replace(traits, cross_fitted=traits.cross_fitted and self._cross_fitted)

    def is_left_out(self, name: Hashable) -> bool:
        return name in self.dropped or (self.drops_rest and not any(name in names for names in self.names))

    def map_of(self, name: Hashable) -> Model | None:
        """The one that is given for this column by name, or else `rest`."""
        pairs = zip(self.names, self.maps, strict=True)
        return next((step for names, step in pairs if name in names), self.rest)

    def spelled_out(self, layout: Layout) -> Parallel:
        """Each map with the features that it takes, and with any default encoding before it."""
        slots = layout.slots
        named = {name for names in self.names for name in names}
        others = {slot.name for slot in slots if slot.name not in named and not self.is_left_out(slot.name)}
        maps = []
        inputs = []
        for names, step in zip((*self.names, others), (*self.maps, self.rest), strict=True):
            kind = kind_read_by(step)
            chosen = [
                number
                for number, slot in enumerate(slots)
                if slot.name in names and (slot.kind == kind if kind else not slot.asked)
            ]
            chosen = chosen[-1:] if kind else chosen  # The one that was asked for, if there are two.
            if chosen:
                maps.append(_chain_for(step, [slots[number] for number in chosen], layout))
                inputs.append(spans_of(slots, chosen))
        if not maps:
            raise ValueError("columns() leaves no features: all are dropped, or left out as identifiers")
        return Parallel(tuple(maps), tuple(inputs))

    def fit(self, data: Data, key: Array) -> tuple[ColumnFits, Info]:
        if self.layout is None:
            raise ValueError(
                "columns() finds its columns by name, so it must be the first step, and be run by jc.fit or "
                "a study such as jc.cross_validate"
            )
        branches, info = self.spelled_out(self.layout).fit(data, key)
        return ColumnFits(branches, self.layout), info

    def apply(self, params: ColumnFits, X: Matrix) -> Affine:
        return self.spelled_out(params.layout).apply(params.branches, X)

    def _cross_fitted(self, params: ColumnFits, data: Data, key: Array) -> Matrix:
        cross_fitted: Any = Traits.of(self.spelled_out(params.layout)).cross_fitted
        return cross_fitted(params.branches, data, key)


class Branch(NamedTuple):
    """A fitted map of `Columns`, with the places of the features that it takes and gives."""

    model: Model
    params: Params
    inputs: list[int]
    outputs: list[int]

    @property
    def steps(self) -> list[tuple[Model, Params]]:
        return steps_of(self.model, self.params)


def branches_of(columns: Columns, fitted: ColumnFits) -> list[Branch]:
    whole = columns.spelled_out(fitted.layout)
    inputs = [[place for span in spans for place in range(*span)] for spans in whole.inputs]
    return list(map(Branch, whole.maps, fitted.branches.fits, inputs, fitted.branches.places()))


def _chain_for(step: Model | None, slots: list[Slot], layout: Layout) -> Chain:
    if step is None:
        return Chain((default_encoding(slots, layout.gaps and not layout.passes_gaps),))
    if kind_read_by(step) is None:
        return Chain((default_encoding(slots, layout.gaps and not Traits.of(step).takes_missing), step))
    (slot,) = slots

    def told(first: Model, after: Model | None) -> Model:
        if isinstance(first, TargetEncode):
            return dataclasses.replace(first, levels=slot.levels)
        return first.in_table(slot.sections) if isinstance(first, Tfidf) else Keep()

    return Chain((with_first(step, told),))


def columns(maps: Mapping[Any, Model | str | None], rest: Model | str | None = None) -> Columns:
    """Give columns of a table their own feature maps, and set the results side by side. It comes first.

    A map that takes numbers gets them as any model would: with indicators for categories, and gaps filled in.

    Args:
        maps: By the name of a column, or a tuple of names that are mapped together: a feature map or a chain
            of them, "drop", or None for the default. A text's map begins with `tfidf`.
        rest: The same for all other columns together, after their defaults.

    >>> import pandas, jaxclass as jc
    >>> X = pandas.DataFrame({"review": ["very good", "good? not very"] * 5, "price": range(10)})
    >>> maps = jc.columns({"review": jc.tfidf(ngrams=2)}, rest=jc.standardize())
    >>> jc.fit(jc.chain(maps, jc.logistic()), X, [1, 0] * 5).coefficients().idxmax()
    'review: very good'
    """
    if not isinstance(maps, Mapping):
        raise TypeError(f'columns() needs a dict, such as {{"body": jc.tfidf()}}, but got {maps!r:.60}')
    entries: list[tuple[Names, Model | None]] = []
    dropped: list[Hashable] = []
    seen: set[Hashable] = set()
    for key, given in maps.items():
        names = key if isinstance(key, tuple) else (key,)
        for name in names:
            if name in seen:
                raise ValueError(f"columns() names {name!r} twice; put its maps in one jc.chain(...)")
            seen.add(name)
        step = _read_map(given, f"the map for {key!r} in columns()")
        if given == "drop":
            dropped += names
        elif kind_read_by(step):
            entries += [((name,), step) for name in names]
        else:
            entries.append((names, step))
    for_rest = _read_map(rest, "rest= of columns()")
    if kind_read_by(for_rest):
        raise ValueError("rest= takes a map of numbers; name each column for tfidf, target_encode or one_hot")
    return Columns(
        maps=tuple(step for _, step in entries),
        rest=for_rest,
        names=tuple(names for names, _ in entries),
        dropped=tuple(dropped),
        drops_rest=rest == "drop",
    )


def _read_map(given: Any, where: str) -> Model | None:
    if isinstance(given, str) and given not in ("drop", "passthrough"):
        raise ValueError(f'{where} must be a feature map, "drop" or None, but is {given!r}')
    if given is None or isinstance(given, str):
        return None
    require_model(given, where)
    return given


def one_hot() -> OneHot:
    """A 0/1 feature for each value of a column, be they many, or whole numbers. For `columns`.

    >>> import pandas, jaxclass as jc
    >>> X = pandas.DataFrame({"floor": [1, 2, 3] * 4})
    >>> model = jc.chain(jc.columns({"floor": jc.one_hot()}), jc.logistic(l2=0.01))
    >>> jc.fit(model, X, [0, 1, 0] * 4).coefficients().idxmax()
    'floor=2'
    """
    return OneHot()
