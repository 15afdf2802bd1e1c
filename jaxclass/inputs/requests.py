"""What the candidates ask of each column of a table, so that it is read once in each form they need."""

import dataclasses
import difflib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxclass.core.checks import listed
from jaxclass.core.model import Model
from jaxclass.features.columns import Columns, first_step, first_to_see_X, kind_read_by
from jaxclass.features.tfidf import WORDS, Tfidf
from jaxclass.inputs.columns import Column, as_categories, describe, holds_texts, holds_times

Terms = set[tuple[str, int]]  # Analyzers, and lengths of n-grams.

_REMEDIES = {
    "text": "holds prose; begin its map with jc.tfidf()",
    "code": "has many categories; begin its map with jc.target_encode() or jc.one_hot()",
    "identifier": "has a text of its own in nearly every row; drop it, or begin its map with jc.tfidf()",
}


@dataclasses.dataclass
class Request:
    """For one column.

    Attributes:
        as_usual: Some candidate takes it in its default form.
        kinds: The forms that maps ask for.
        terms: What those maps count, if "text" is among them.
        numbers_for: A map that was given for it by name, and takes only numbers.
    """

    as_usual: bool = False
    kinds: set[str] = dataclasses.field(default_factory=set)
    terms: Terms = dataclasses.field(default_factory=set)
    numbers_for: Model | None = None

    def add(self, step: Model | None, by_name: bool) -> None:
        kind = kind_read_by(step)
        if step is None or kind is None:
            self.as_usual = True
            self.numbers_for = step if by_name and step is not None else self.numbers_for
            return
        self.kinds.add(kind)
        first = first_step(step)
        if isinstance(first, Tfidf):
            self.terms |= first.wanted

    def forms(self, series: Any, live: np.ndarray) -> list[Column]:
        """A text's terms are yet to be counted."""
        usual = [describe(series, live)] if self.as_usual else []
        if self.numbers_for is not None and usual[0].kind in _REMEDIES:
            raise ValueError(
                f"{type(first_step(self.numbers_for)).__name__} takes numbers, but column {series.name!r} "
                + _REMEDIES[usual[0].kind]
            )
        shared = {column.kind for column in usual} - {"code"}  # The usual code is stored once for each class.
        asked = [_asked_form(series, live, kind) for kind in sorted(self.kinds - shared)]
        return usual + asked or [Column(series.name, "dropped", gaps=False)]

    def terms_of(self, column: Column) -> Terms:
        return self.terms if column.asked else self.terms | WORDS


def requests_for(names: Sequence[Hashable], models: Sequence[Model]) -> dict[Hashable, Request]:
    firsts = [first for model in models for first in first_to_see_X(model)]
    as_usual = not firsts or not all(isinstance(first, Columns) for first in firsts)
    requests = {name: Request(as_usual) for name in names}
    for columns in (first for first in firsts if isinstance(first, Columns)):
        named = [name for together in (*columns.names, columns.dropped) for name in together]
        _require_known(named, names)
        for name, request in requests.items():
            if not columns.is_left_out(name):
                request.add(columns.map_of(name), by_name=name in named)
    return requests


def terms_for_texts(models: Sequence[Model]) -> Terms:
    """What to count in a list of texts."""
    firsts = [first for model in models for first in first_to_see_X(model)]
    terms = set().union(*(first.wanted if isinstance(first, Tfidf) else WORDS for first in firsts or [None]))
    if terms != WORDS and not all(isinstance(first, Tfidf) for first in firsts):
        raise ValueError("where one candidate counts n-grams, every candidate must begin with jc.tfidf(...)")
    return terms


def _require_known(named: Sequence[Hashable], names: Sequence[Hashable]) -> None:
    unknown = [name for name in named if name not in names]
    if not unknown:
        return
    by_folded = {str(name).casefold(): name for name in names}
    close = difflib.get_close_matches(str(unknown[0]).casefold(), by_folded, n=1)
    hint = f"did you mean {by_folded[close[0]]!r}?" if close else f"it has {listed(map(repr, names))}"
    raise ValueError(f"columns() names {unknown[0]!r}, which X does not have; {hint}")


def _asked_form(series: Any, live: np.ndarray, kind: str) -> Column:
    name = series.name
    series = series[live]
    if kind == "text":
        if not holds_texts(series):
            raise ValueError(f"tfidf takes texts, but column {name!r} holds {_other_than_text(series)}")
        return Column(name, "text", series.hasnans, asked=True)
    is_quantity = series.dtype.kind == "f" and bool((series.dropna() % 1).any())
    if is_quantity or holds_times(series):
        raise ValueError(
            f"{'target_encode' if kind == 'code' else 'one_hot'} takes categories, but column {name!r} holds "
            f"{'fractions' if is_quantity else 'times'}; cut it into ranges, or make it a category"
        )
    return dataclasses.replace(as_categories(series, kind), asked=True)


def _other_than_text(series: Any) -> str:
    if series.dtype.kind != "O":
        return "times" if holds_times(series) else "numbers"
    return f"{next(cell for cell in series.dropna() if not isinstance(cell, str))!r:.40}"
