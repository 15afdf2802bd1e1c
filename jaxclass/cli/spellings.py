"""Numbers and dates as a file's locale writes them, spelled again for the column rules."""

import argparse
import re
from typing import NamedTuple

import numpy as np
import pandas

from jaxclass.inputs.columns import as_numbers

_SPACES = " \xa0\u202f'\u2019"  # These group thousands, and never mark decimals.
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(,?[ T].*)?")


class Marks(NamedTuple):
    """A decimal mark, and the characters that may group thousands."""

    decimal: str
    thousands: str

    @property
    def pattern(self) -> re.Pattern[str]:
        # India groups all but the last three digits in twos.
        group = f"[{re.escape(self.thousands)}]"
        whole = rf"\d*|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
        return re.compile(rf"(?=.*\d)[-+\u2212]?({whole})({re.escape(self.decimal)}\d*)?([eE][-+]?\d+)?")

    def plain(self, texts: pandas.Series) -> pandas.Series:
        """Each number that is written with these marks, as Python writes it. Other texts stay."""
        table = str.maketrans(dict.fromkeys(self.thousands) | {self.decimal: ".", "\u2212": "-"})
        pattern = self.pattern
        return texts.map(
            lambda text: text.translate(table) if pattern.fullmatch(text) else text, na_action="ignore"
        )


_POINT = Marks(decimal=".", thousands="," + _SPACES)
_COMMA = Marks(decimal=",", thousands="." + _SPACES)


def number_marks(
    columns: dict[str, pandas.Series], options: argparse.Namespace, comma_separated: bool
) -> Marks:
    """The marks of a file, from its flags and its columns of numbers. The cell 1,234 settles nothing."""
    texts = {name: series.dropna().to_numpy() for name, series in columns.items()}
    if options.thousands is not None:
        decimal = options.decimal or ("," if options.thousands == "." else ".")
        given = Marks(decimal, options.thousands + _SPACES)
        _require_grouping_only(texts, given)
        return given
    decimal = options.decimal or _decimal_mark(texts, comma_separated)
    other = "," if decimal == "." else "."
    grouped = Marks(decimal, other + _SPACES)
    pattern = grouped.pattern
    doubtful = None
    for name, cells in texts.items():
        marked = [text for text in cells if other in text]
        if not marked or not all(map(pattern.fullmatch, marked)):
            continue
        if any(decimal in text or text.count(other) > 1 for text in marked):
            _require_grouping_only(texts, grouped)
            return grouped
        doubtful = doubtful or (name, marked[0])
    if doubtful:
        raise _ambiguous(*doubtful, other)
    if decimal == "." and not comma_separated and options.sep is None and options.decimal is None:
        _require_no_thousands_points(texts)
    return Marks(decimal, _SPACES)


def _decimal_mark(texts: dict[str, np.ndarray], comma_separated: bool) -> str:
    if comma_separated:  # There, "1,2" may as well be a list.
        return "."
    with_comma = _COMMA.pattern.fullmatch
    with_point = _POINT.pattern.fullmatch
    for cells in texts.values():
        if any("," in text and with_comma(text) and not with_point(text) for text in cells):
            return ","
    return "."


def _require_grouping_only(texts: dict[str, np.ndarray], marks: Marks) -> None:
    """Where a point groups thousands, 1.5 beside 1.234 must not be read as 1.5 beside 1234."""
    pattern = marks.pattern
    for name, cells in texts.items():
        for text in cells:
            if marks.thousands[0] in text and not pattern.fullmatch(text) and np.isfinite(as_numbers([text])):
                raise ValueError(
                    f"column {name!r} has {text!r}, but other numbers have a point between thousands; "
                    "write all numbers one way"
                )


def _require_no_thousands_points(texts: dict[str, np.ndarray]) -> None:
    """Beside 950, and with no number such as 0.5 anywhere, 12.345 may well be a whole number."""
    pattern = _COMMA.pattern
    if any("." in text and not pattern.fullmatch(text) for cells in texts.values() for text in cells):
        return
    for name, cells in texts.items():
        marked = [text for text in cells if "." in text]
        if 0 < len(marked) < len(cells):
            raise _ambiguous(name, marked[0], ".")


def _ambiguous(name: str, text: str, mark: str) -> ValueError:
    return ValueError(
        f"column {name!r} has {text!r}, where {mark!r} may mark decimals or thousands; "
        f"pass --decimal {mark} or --thousands {mark}"
    )


def plain_dates(texts: pandas.Series, formats: list[str]) -> pandas.Series:
    """Dates in one of the `formats`, or with an order of day and month that the column shows, year first."""
    for form in formats:
        times = pandas.to_datetime(texts, format=form, utc=True, errors="coerce")
        texts = texts.mask(times.notna(), times.dt.strftime("%Y-%m-%d %H:%M:%S.%f"))
    if formats:
        return texts
    found = [match for match in map(_YEAR_LAST.fullmatch, texts.dropna().unique()) if match]
    day_first = any(int(match[1]) > 12 for match in found)
    month_first = any(int(match[3]) > 12 for match in found)
    if day_first == month_first:
        return texts
    template = r"\4/\3/\1\5" if day_first else r"\4/\1/\3\5"
    respelled = {match[0]: match.expand(template) for match in found}
    return texts.map(lambda text: respelled.get(text, text))
