"""Rows of a CSV file that are not what their place says: data as the header, or units and totals as data."""

import re

import numpy as np
import pandas

from jaxclass.core.checks import listed
from jaxclass.inputs.columns import as_numbers

_SAMPLE = 1000  # Rows enough to show what a column holds.
_TOTAL_TOLERANCE = 1e-3  # A spreadsheet sums numbers before it rounds them for export.


def require_header(texts: pandas.DataFrame, target: str | None, file: str) -> None:
    """Refuse a header that reads as one more row. A column named spam may well hold the label spam."""
    names = list(texts.columns)
    if names in ([str(first + k) for k in range(len(names))] for first in (0, 1)):
        return
    alike = texts if target is None else texts.loc[texts[target].isin(_as_first_written(target))]
    if np.all(alike.to_numpy() == names):  # Files that were joined repeat their header.
        return
    fitting = 0
    for name, series in texts.head(_SAMPLE).items():
        spellings = _as_first_written(str(name))
        occurs = series.isin(spellings).any()
        is_number = _are_numbers(spellings).any()
        holds_numbers = _are_numbers(series.tolist()).mean() > 0.5
        if holds_numbers and not (is_number or occurs):
            return
        fitting += holds_numbers or occurs
    if 2 * fitting > len(names):
        remedy = "pass --no-header"
        remedy += "" if target is None else f" --target {names.index(target) + 1}"
        raise ValueError(f"{file} seems to have no header, as its first line is like the others; {remedy}")


def _as_first_written(name: str) -> list[str]:
    """pandas names an empty cell "Unnamed: 3", and the second of two equal cells "x.1"."""
    return [""] if name.startswith("Unnamed: ") else [name, re.sub(r"\.\d+$", "", name)]


def _are_numbers(texts: list[str]) -> np.ndarray:
    """Whatever their marks of decimals and thousands."""
    return np.isfinite(as_numbers([re.sub(r"[.,'\u2019\u2212\s]", "", text) for text in texts]))


def require_no_units(texts: pandas.DataFrame, file: str) -> None:
    """Refuse a first row that has words, and no number, where all other rows have numbers."""
    units = []
    for _, series in texts.head(_SAMPLE).items():
        below = series.iloc[1:].dropna().tolist()
        first = series.iloc[0]
        if below and isinstance(first, str) and _are_numbers(below).all():
            if _are_numbers([first])[0]:
                return
            units.append(repr(first))
    if units:
        raise ValueError(
            f"the first row of {file} has {listed(units)} above numbers, like a row of units or a second "
            "header; delete it, or name a mark of missing values with --missing"
        )


def about_totals(features: pandas.DataFrame, file: str) -> str | None:
    """A remark if the last row holds the sums of the rows above it, in most columns that can show that."""
    values = features.select_dtypes("number").to_numpy(float)
    above = np.nan_to_num(values[:-1], posinf=0, neginf=0)
    last = values[-1]
    # A few small counts are often the sum of two or three others, by chance.
    telling = np.isfinite(last) & (np.count_nonzero(above, axis=0) > 3) & (above != last).all(0)
    sums = telling & np.isclose(last, above.sum(0), rtol=_TOTAL_TOLERANCE, atol=0)
    if 2 * sums.sum() < max(telling.sum(), 1):
        return None
    return f"the last row of {file} holds the totals of the rows above it"
