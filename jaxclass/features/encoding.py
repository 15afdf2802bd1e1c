"""Where a table's columns lie in X, and the maps that they get when nothing is asked."""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from jax import Array

from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Model, Params, Traits, model
from jaxclass.core.params import Ladder, LinearForm
from jaxclass.core.views import Affine, as_view
from jaxclass.features.impute import Impute
from jaxclass.features.parallel import Parallel, Spans
from jaxclass.features.target_encode import TargetEncode
from jaxclass.features.tfidf import Section, Tfidf

_LEVELS = Ladder(4, least=32)


class Slot(NamedTuple):
    """One form of a column in X. A column has several if candidates read it in different ways.

    Attributes:
        kind: "number" for what is used as it is, dates too; "category" for indicators; "code" for the number
            of a category; or "text" for counts of terms.
        asked: Only a map that asked for this form takes it.
        levels: A bound on the codes.
    """

    name: Hashable
    kind: str
    width: int
    asked: bool = False
    levels: int = 0
    sections: tuple[Section, ...] = ()


def spans_of(slots: Sequence[Slot], chosen: Sequence[int]) -> Spans:
    """Of the slots with these numbers. Dense neighbours make one run."""
    starts = list(itertools.accumulate((slot.width for slot in slots), initial=0))
    spans: list[tuple[int, int]] = []
    for number in chosen:
        start = starts[number]
        if spans and spans[-1][1] == start and slots[number].kind != "text":
            start, _ = spans.pop()
        spans.append((start, starts[number + 1]))
    return tuple(spans)


def room_for_levels(count: int) -> int:
    """Rounded up, so that columns of about as many categories share their programs."""
    return _LEVELS.above(count)


class Unchanged(NamedTuple):
    def linear_form_before(self, form: LinearForm) -> LinearForm:
        return form


@model
class Keep:
    traits = Traits(takes_missing=True, keeps_columns=True, padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[Unchanged, Info]:
        return Unchanged(), Info()

    def apply(self, params: Params, X: Matrix) -> Affine:
        return as_view(X)


@model
class Silence(Keep):
    """Zeros, in the place of what only another candidate reads."""

    def apply(self, params: Params, X: Matrix) -> Affine:
        return as_view(X) * 0


def default_encoding(slots: Sequence[Slot], fills: bool) -> Parallel:
    """Codes are target-encoded, texts become TF-IDF, and with `fills`, a missing number becomes the mean."""

    def treatment(number: int) -> Hashable:
        slot = slots[number]
        if slot.kind == "text":
            return number
        return "asked" if slot.asked else slot.kind == "code"

    def map_for(alike: list[Slot]) -> Model:
        first = alike[0]
        if first.asked:
            return Silence()
        if first.kind == "text":
            return Tfidf().in_table(first.sections)
        if first.kind == "code":
            return TargetEncode(levels=max(slot.levels for slot in alike), copies=first.width)
        return Impute() if fills else Keep()

    runs = [list(run) for _, run in itertools.groupby(range(len(slots)), treatment)]
    maps = tuple(map_for([slots[number] for number in run]) for run in runs)
    return Parallel(maps, tuple(spans_of(slots, run) for run in runs), keeps_columns=True)
