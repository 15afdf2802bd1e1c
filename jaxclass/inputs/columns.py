"""What each column of a DataFrame holds, and the numbers that it becomes."""

import dataclasses
import re
import unicodedata
from typing import Any

import numpy as np

from jaxclass.features.encoding import Slot, room_for_levels
from jaxclass.features.target_encode import share_names
from jaxclass.features.tfidf import Section
from jaxclass.inputs import dates
from jaxclass.inputs.text import words_of

MOST_INDICATORS = 100  # A column of more categories is target-encoded.
_MANY_CODES = 1000
_IDENTIFYING = 0.95  # Distinct texts for each filled row, past which too few repeat to learn from.
_WORDS_OF_PROSE = 3  # In a text, on average.
_SAMPLED_TEXTS = 1000
_FEW = 20  # So many distinct texts are always categories.
_PADDED_MISSING = ("NA", "N/A", "NaN", "nan", "NULL", "null")  # pandas knows these only without spaces.
# With a decimal comma, thousands, a currency, a bound or a short unit.
_WRITTEN_NUMBER = (
    r"[^\w]{0,3}\d[\d.,'\u2019 \xa0\u202f]*([eE][-+]?\d+)?[^\w]{0,3}|\d+([.,]\d+ ?|(?: ))[A-Za-z]{1,3}"
)


@dataclasses.dataclass(frozen=True)
class Column:
    """One form in which a column is read.

    Attributes:
        kind: "number", "date", "category" for indicators, "code" for the number of a category, or "text".
            An "identifier" is left out, and so is one that the user has "dropped".
        gaps: Whether training saw missing values.
        as_written: Whether the categories were texts, so that the text "07" is not "7".
        asked: It is not the column's default form, so only a map that asked for it takes it.
        copies: Of a code: one for each feature that it will become.
        terms, sections: What a text's features count.
    """

    name: Any
    kind: str
    gaps: bool
    categories: tuple[str, ...] = ()
    as_written: bool = False
    asked: bool = False
    copies: int = 1
    terms: tuple[str, ...] = ()
    sections: tuple[Section, ...] = ()

    @property
    def is_used(self) -> bool:
        return self.kind not in ("identifier", "dropped")

    @property
    def width(self) -> int:
        return len(self.terms) if self.kind == "text" else len(self.names)

    @property
    def names(self) -> list[Any]:
        """Of the features that it becomes."""
        if self.kind == "text":
            return [f"{self.name}: {term}" for term in self.terms]
        if self.kind == "code":
            return share_names(self.name, self.copies)
        if self.kind != "category":
            return [self.name] if self.is_used else []
        missing = [f"{self.name} is missing"] if self.gaps else []
        return [f"{self.name}={category}" for category in self.categories] + missing

    @property
    def slot(self) -> Slot:
        kind = "number" if self.kind == "date" else self.kind
        levels = room_for_levels(len(self.categories) + self.gaps) if kind == "code" else 0
        return Slot(self.name, kind, self.width, self.asked, levels, self.sections)


Schema = tuple[Column, ...]  # In the order of the user's columns.


def in_stored_order(schema: Schema | None) -> list[Column]:
    """Those that are used, as they lie in X: what needs no map, then codes, what was asked for, and texts."""
    used = (column for column in schema or () if column.is_used)
    return sorted(used, key=lambda column: (column.kind == "text", column.asked, column.kind == "code"))


def needs_encoding(schema: Schema | None) -> bool:
    """Whether X has features that mean nothing to a classifier until a map has read them."""
    return any(column.asked or column.kind in ("code", "text") for column in schema or ())


class UnreadCell(ValueError):
    """A text among numbers or dates. The command gives its own remedy, in terms of its flags."""

    def __init__(self, finding: str, kind: str) -> None:
        super().__init__(finding, kind)
        self.finding = finding
        self.kind = kind

    def __str__(self) -> str:
        remedies = {
            "number": "read the file with its header row, decimal mark and missing-value marks, "
            "or make it a category",
            "date": "write them as 2024-12-31, or use pd.to_datetime",
        }
        return f"{self.finding}; {remedies[self.kind]}"


def describe(series: Any, live: np.ndarray) -> Column:
    """A column's kind and categories, from the rows of positive weight."""
    name = series.name
    series = series[live]
    if series.dtype.kind in "biufc":
        return Column(name, "number", series.hasnans)
    if holds_times(series):
        return Column(name, "date", series.hasnans)
    place, texts = _distinct(series)
    counts = np.bincount(place, minlength=len(texts) + 1)
    gaps = bool(counts[-1])
    counts = counts[:-1]

    def mostly(alike: Any) -> Any:
        return 2 * alike.sum() > len(texts) or 2 * counts[alike].sum() > counts.sum()

    if series.dtype == "category":
        return _of_categories(series, "code" if len(texts) > MOST_INDICATORS else "category", texts, gaps)
    if mostly(np.array(list(map(dates.looks_like_date, texts)), bool)):
        return Column(name, "date", gaps)
    numeric = ~np.isnan(as_numbers(texts)) | _match(texts, _WRITTEN_NUMBER)
    seldom_repeats = len(texts) > max(_FEW, counts.sum() / 2)
    # Codes such as ticket numbers are often all digits, but have many other forms too.
    is_code = (seldom_repeats or len(texts) > _MANY_CODES) and (~numeric).sum() > _FEW / 2
    if not len(texts) or (mostly(numeric) and not is_code):
        return Column(name, "number", gaps)
    if len(texts) <= MOST_INDICATORS and not seldom_repeats:
        return _of_categories(series, "category", texts, gaps)
    if _is_prose(texts):
        return Column(name, "text", gaps)
    if len(texts) > _IDENTIFYING * counts.sum():
        return Column(name, "identifier", gaps)
    return _of_categories(series, "code", texts, gaps)


def as_categories(series: Any, kind: str) -> Column:
    """A "category" or a "code", whatever the cells hold."""
    place, texts = _distinct(series)
    return _of_categories(series, kind, texts, bool(np.any(place == len(texts))))


def _of_categories(series: Any, kind: str, texts: np.ndarray, gaps: bool) -> Column:
    return Column(series.name, kind, gaps, tuple(sorted(set(map(composed, texts)))), holds_texts(series))


def _is_prose(texts: np.ndarray) -> bool:
    """Only spaces part words here, so that an address or a UUID is one."""
    sample = texts[:: -(-len(texts) // _SAMPLED_TEXTS)]
    words = sum(bool(words_of(part)) for text in sample for part in text.split(maxsplit=_FEW))
    return words >= _WORDS_OF_PROSE * len(sample)


def texts_of(series: Any) -> list[str]:
    """A missing text has no words."""
    return ["" if missing else str(cell) for cell, missing in zip(series, series.isna(), strict=True)]


def encode(column: Column, series: Any) -> tuple[np.ndarray, dict[str, int]]:
    """The dense features `[n, names]`, and how often each value occurs that has no indicator."""
    if column.kind in ("number", "date"):
        values = (_days if column.kind == "date" else _numbers)(series)
        return values[:, None], {}
    number, unseen = _category_numbers(column, series)
    if column.kind == "code":  # Among so many categories, new ones are to be expected.
        return np.repeat(number[:, None].astype(np.float32), column.copies, axis=1), {}
    return number[:, None] == np.arange(column.width), unseen


def composed(text: str) -> str:
    """One form for a letter and its accent, which macOS and some keyboards write as two characters."""
    return unicodedata.normalize("NFC", text)


def holds_texts(series: Any) -> bool:
    import pandas

    cells = series.cat.categories if series.dtype == "category" else series
    return pandas.api.types.infer_dtype(cells) in ("string", "empty") or bool(series.isna().all())


def holds_times(series: Any) -> bool:
    return series.dtype.kind in "mM" or series.dtype.name.startswith("period")


def _distinct(series: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the distinct cells, as texts without padding. Past the last means missing."""
    try:
        place, cells = series.factorize()
    except TypeError as problem:
        raise ValueError(
            f"column {series.name!r} must hold one plain value in each cell: {problem}"
        ) from None
    known: dict[str, int] = {}

    def number(cell: str) -> int:
        text = cell.strip()
        missing = not text or (text != cell and text in _PADDED_MISSING)
        return -1 if missing else known.setdefault(text, len(known))

    place = np.array([*(number(str(cell)) for cell in cells), -1])[place]
    return np.where(place < 0, len(known), place), np.array(list(known), object)


def _match(texts: np.ndarray, pattern: str) -> np.ndarray:
    return np.array([re.fullmatch(pattern, text) is not None for text in texts], bool)


def as_numbers(texts: Any) -> np.ndarray:
    """NaN for a text that is no number. True and false are 1 and 0."""

    def number(text: str) -> float:
        try:
            return float({"true": 1, "false": 0}.get(text.lower(), text.replace("_", "?")))
        except ValueError:
            return np.nan

    return np.array(list(map(number, texts)), float)


def _numbers(series: Any) -> np.ndarray:
    if series.dtype.kind == "c":
        raise TypeError(f"X must hold real numbers, but column {series.name!r} holds {series.dtype}")
    if series.dtype.kind in "biuf":
        return series.to_numpy(float, na_value=np.nan)
    place, texts = _distinct(series)
    values = as_numbers(texts)
    unread = np.isnan(values) & ~_match(texts, "(?i)nan")
    _require_read(series, place, texts, unread, "number")
    return np.append(values, [np.nan])[place]


def _days(series: Any) -> np.ndarray:
    """Since 1970 began in UTC; or a duration."""
    import pandas

    if series.dtype.name.startswith("period"):
        series = series.dt.to_timestamp()
    if not holds_times(series):
        place, texts = _distinct(series)
        times = dates.parse(texts)
        _require_read(series, place, texts, times.isna().to_numpy(), "date")
        return np.append(_days(times), [np.nan])[place]
    if series.dtype.kind == "M":
        series = pandas.to_datetime(series, utc=True) - pandas.Timestamp("1970-01-01", tz="UTC")
    return series.dt.total_seconds().to_numpy(float, na_value=np.nan) / 86_400


def _require_read(series: Any, place: np.ndarray, texts: np.ndarray, unread: np.ndarray, kind: str) -> None:
    if unread.any():
        row = int(np.append(unread, False)[place].argmax())
        finding = f"column {series.name!r} holds {kind}s, but row {row} has {texts[place[row]]!r:.60}"
        raise UnreadCell(finding, kind)


def _category_numbers(column: Column, series: Any) -> tuple[np.ndarray, dict[str, int]]:
    """Each row's, or -1; and how often each value occurs that training did not see."""
    place, texts = _distinct(series)
    by_text = {composed(text): i for i, text in enumerate(column.categories)}
    by_text |= {text: i for i, text in enumerate(column.categories)}
    # Where one side held numbers, their spelling is lost: pandas reads the code 07 as 7, or as 7.0.
    by_value = {value: i for i, value in enumerate(as_numbers(column.categories))}
    if column.as_written and holds_texts(series):
        by_value = {}

    def position(text: str, value: float) -> int:
        # A program that has seen a gap writes the code 7 as 7.0.
        for spelling in (text, composed(text), text.removesuffix(".0"), f"{text}.0"):
            if spelling in by_text:
                return by_text[spelling]
        return by_value.get(value, -1)

    found = list(map(position, texts, as_numbers(texts)))
    found.append(len(column.categories) if column.gaps else -1)
    counts = np.bincount(place, minlength=len(found))
    unseen = {text: int(counts[i]) for i, text in enumerate(texts) if found[i] < 0}
    return np.array(found)[place], unseen
