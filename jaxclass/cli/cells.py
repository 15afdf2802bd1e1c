"""A CSV file as named columns of texts. What the texts mean is not decided here."""

import argparse
import csv
import io
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas

from jaxclass.core.checks import listed
from jaxclass.inputs.arrays import require_distinct
from jaxclass.inputs.columns import composed

# None is pandas' own guess. It can take a letter or a space for the separator, or a comma within a name, so
# a separator counts only if it gives the columns that are wanted.
_SEPARATORS = (",", ";", "\t", "|", None)
_MOST_TITLE_LINES = 20
_HINT = "check --sep, --skip-rows, --no-header and --encoding"
_QUOTE_HINT = "if quotation marks are plain characters in this file, pass --no-quotes"


class Cells(NamedTuple):
    """`texts` has no padding, no blank rows and no missing values: an empty cell is ""."""

    texts: pandas.DataFrame
    comma_separated: bool


class _Layout(NamedTuple):
    separator: str | None
    skipped: int
    hint: str = _HINT


def read_cells(options: argparse.Namespace, wanted: list[str], least_width: int) -> Cells:
    """The table that has the `wanted` columns, and at least so many in all."""
    path = Path(options.file)
    is_pipe = path.exists() and not path.is_file()
    source = path.read_bytes() if is_pipe else options.file  # The header is read more than once.
    layout = _find_layout(source, options, wanted, least_width)
    try:
        texts = _read(source, options, layout)
    except pandas.errors.ParserWarning:
        header = _names(_header(source, options, layout))
        raise ValueError(
            f"the rows of {options.file} have more cells than its header, {header}; {layout.hint}"
        ) from None
    except (ValueError, LookupError, EOFError, csv.Error) as problem:
        reason = str(problem).strip()
        if re.search("EOF inside string|unexpected end of data|expected after|field limit", reason):
            raise ValueError(f"{options.file} has a stray quotation mark ({reason}); {_QUOTE_HINT}") from None
        raise ValueError(f"{options.file} cannot be read as CSV: {reason}; {layout.hint}") from None
    _require_no_swallowed_rows(texts, layout.separator, options.file)
    texts = _tidied(texts)
    if texts.shape[1] < least_width and texts.shape[1] == 1:
        raise ValueError(f"{options.file} has only one column, {_names(texts)}; {layout.hint}")
    for name in wanted:
        column(texts, name, layout.hint)
    if not len(texts):
        raise ValueError(f"{options.file} has a header, but no rows")
    return Cells(texts, layout.separator == ",")


def column(names: Iterable[str], name: str, hint: str = _HINT) -> str:
    """The column of this name, in any letter case if only one matches. Without a header, 3 stands for V3."""
    names = list(names)
    if name in names:
        return name
    alike = [each for each in names if folded(each) == folded(name)]
    alike = alike or [each for each in names if name.isdigit() and each == f"V{name}"]
    if len(alike) > 1:
        raise ValueError(f"{name!r} could be any of the columns {alike}")
    if not alike:
        raise ValueError(f"there is no column {name!r} among {_names(names)}; {hint}")
    return alike[0]


def is_unnamed(name: str) -> bool:
    return name.startswith("Unnamed: ")


def folded(name: str) -> str:
    return composed(name).strip().casefold()


def _names(names: Iterable[str]) -> str:
    return listed(f"{name!r:.60}" for name in names)


def _read(
    source: str | bytes, options: argparse.Namespace, layout: _Layout, rows: int | None = None
) -> pandas.DataFrame:
    with warnings.catch_warnings(action="ignore", category=pandas.errors.ParserWarning):
        warnings.filterwarnings("error", "Length of header")  # pandas would drop the cells past it.
        texts = pandas.read_csv(
            io.BytesIO(source) if isinstance(source, bytes) else source,
            sep=layout.separator,
            skiprows=layout.skipped,
            nrows=rows,
            header=None if options.no_header else 0,
            encoding=options.encoding,
            quoting=csv.QUOTE_NONE if options.no_quotes else csv.QUOTE_MINIMAL,
            dtype=object,
            na_filter=False,
            index_col=False,
            skipinitialspace=True,
        )
    if options.no_header:
        texts.columns = [f"V{number + 1}" for number in range(texts.shape[1])]
    return texts.where(texts.notna(), "")


def _header(source: str | bytes, options: argparse.Namespace, layout: _Layout) -> list[str]:
    """The names that this layout gives, or none if it is plainly not the file's."""
    try:
        first = _read(source, options, layout, rows=1 if options.no_header else 0)
    except (ValueError, LookupError, EOFError, csv.Error):
        return []
    # With no names to go by, 1,5;2,5 must not be cut at its commas.
    if options.sep is None and re.search("[;\t]", "".join(first.to_numpy().flat)):
        return []
    return list(first.columns)


def _find_layout(
    source: str | bytes, options: argparse.Namespace, wanted: list[str], least_width: int
) -> _Layout:
    """If none fits, the one whose error will say the most. Only empty lines are skipped unasked."""
    separators = _SEPARATORS if options.sep is None else (options.sep.replace("\\t", "\t"),)
    first = options.skip_rows
    all_empty = True
    for skipped in range(first, first + (1 if options.no_header else _MOST_TITLE_LINES)):
        is_empty = False
        for separator in separators:
            layout = _Layout(separator, skipped)
            header = _header(source, options, layout)
            if len(header) >= least_width and _has_all(header, wanted):
                hint = f"if its header is line {skipped + 1}, pass --skip-rows {skipped}; else {_HINT}"
                return layout if all_empty else _Layout(separator, first, hint)
            is_empty |= bool(header) and all(map(is_unnamed, header))
        all_empty &= is_empty
    layouts = [_Layout(separator, first) for separator in separators if separator is not None]
    return max(layouts, key=lambda layout: len(_header(source, options, layout)))


def _has_all(header: list[str], wanted: list[str]) -> bool:
    present = set(map(folded, header))
    return all(folded(name) in present or f"v{name}" in present for name in wanted)


def _tidied(texts: pandas.DataFrame) -> pandas.DataFrame:
    names = [name.strip() for name in texts.columns]
    require_distinct(names)
    cells = np.asarray(np.frompyfunc(str.strip, 1, 1)(texts.to_numpy()))
    return pandas.DataFrame(cells[(cells != "").any(1)], columns=pandas.Index(names), dtype=object)


def _require_no_swallowed_rows(texts: pandas.DataFrame, separator: str | None, file: str) -> None:
    """A cell that begins with a stray quotation mark runs on to the next one, over the rows between."""
    separators = [separator] if separator else [each for each in _SEPARATORS if each]
    for place, (name, series) in enumerate(texts.items()):
        if not re.search("[\r\n]", "".join(series.to_numpy())):
            continue
        for row, text in enumerate(series):
            if any(_reads_as_rows(text, place, each, texts) for each in separators):
                raise ValueError(
                    f"in {file}, a quotation mark in row {row} of column {name!r} swallows the rows after "
                    f"it, up to the next such mark; remove it, or {_QUOTE_HINT}"
                )


def _reads_as_rows(text: str, place: int, separator: str, texts: pandas.DataFrame) -> bool:
    """Whether a cell's lines have the table's width, and some piece is like the cells of its own column."""
    width = texts.shape[1]
    lines = [line.split(separator) for line in text.splitlines() if line.strip()]
    if len(lines) < 2:
        return False
    lines[0] = [""] * (place + 1) + lines[0][1:]
    if not all(len(line) - width in (0, 1) for line in lines[:-1]):  # A row may end in a separator.
        return False
    lines[-1] = lines[-1][:-1]
    sample = texts.head(100).to_numpy()  # Enough to show what a column's cells are like.
    forms = [set(map(_form, cells)) - {""} for cells in sample.T]
    return any(_form(piece) in known for line in lines for piece, known in zip(line, forms, strict=False))


def _form(text: str) -> str:
    """The same for any two numbers, or dates, that are written alike."""
    return re.sub(r"-?\d+([.,]\d+)?", "0", text.strip())
