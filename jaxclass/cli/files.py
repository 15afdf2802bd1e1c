"""The command's input files, as X and y. Every cell is read as text, and the column rules give the types."""

import argparse
from typing import Any, NamedTuple

import numpy as np
import pandas

from jaxclass.cli import labels, spellings, stray_rows
from jaxclass.cli.cells import Cells, column, folded, is_unnamed, read_cells
from jaxclass.core.checks import listed, warn
from jaxclass.datasets.readers import read_libsvm
from jaxclass.inputs.columns import Column, as_numbers, composed, describe, encode
from jaxclass.inputs.features import Features

# pandas' marks of a missing value, but for None, which is an ordinary label or category.
_MISSING = {"", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null"}
_MISSING |= {"NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
_LARGEST_EXACT_INTEGER = 2**53  # In float64.


class Training(NamedTuple):
    X: Any
    y: Any
    groups: Any = None


def training_table(options: argparse.Namespace) -> Training:
    cells = read_cells(options, [options.target], least_width=2)
    texts = cells.texts
    target = column(texts, options.target)
    group = options.groups and column(texts, options.groups)
    categories = {column(texts, name) for name in options.categories}
    unused = {target, group, *(column(texts, name) for name in options.drop)}
    if not options.no_header:
        stray_rows.require_header(texts, target, options.file)
    if f"{target}.1" in texts:  # As pandas renames the second.
        raise ValueError(f"{options.file} seems to have two columns named {target!r}; rename one")

    missing = pandas.DataFrame({name: _is_missing(series, options) for name, series in texts.items()})
    filled = ~missing.all(axis=1)
    texts = texts.loc[filled].reset_index(drop=True)
    missing = missing.loc[filled].reset_index(drop=True)
    unused |= {name for name in texts if is_unnamed(name) and missing[name].all()}
    used = texts.mask(missing).drop(columns=[name for name in texts if name in unused])
    if used.empty:
        raise ValueError(f"{options.file} has no features beside {target!r}")
    stray_rows.require_no_units(used.drop(columns=list(categories - unused)), options.file)

    kinds = {name: "category" if name in categories else _kind(used[name]) for name in used}
    X = _typed(used, kinds, cells, options)
    X = X.astype(dict.fromkeys(categories - unused, "category"))
    totals = stray_rows.about_totals(X, options.file)
    if totals:
        raise ValueError(f"{totals}; delete it")

    for name in filter(None, (target, group)):
        labels.require_filled(texts, name, missing[name])
    y = labels.typed(texts[target])
    if target in categories:
        y = y.astype(str)
    else:
        labels.require_no_quantity(y)
    labels.require_one_spelling(y)
    return Training(X, y, labels.typed(texts[group]) if group else None)


def new_rows(options: argparse.Namespace, features: Features) -> pandas.DataFrame:
    """The columns that a model was trained on, each read as the kind that it had there."""
    schema = features.schema or [Column(name, "number", gaps=False) for name in features.columns or ()]
    first_forms = {each.name: each for each in reversed(schema) if each.is_used}
    needed = list(reversed(first_forms.values()))
    wanted = [] if options.no_header else [str(each.name) for each in needed]
    cells = read_cells(options, wanted, least_width=len(needed) or features.shape[0])
    texts = cells.texts
    if not schema:  # It was trained on an array, so columns go by position.
        if not options.no_header:
            stray_rows.require_header(texts, None, options.file)
        names = [name for name in texts if not is_unnamed(name) or any(texts[name])]
        needed = [Column(name, "number", gaps=False) for name in names]
    elif options.no_header:
        texts = _named_by_position(texts, list(dict.fromkeys(str(each.name) for each in schema)))

    used = {}
    for each in needed:
        series = pandas.Series(texts[column(texts, str(each.name))])
        if each.kind in ("category", "code"):
            used[each.name] = _categories(series, each, options)
        else:
            used[each.name] = series.mask(_is_missing(series, options))
    X = _typed(pandas.DataFrame(used), {each.name: each.kind for each in needed}, cells, options)
    totals = stray_rows.about_totals(X, options.file)
    warn([f"A line is written for every row, though {totals}."] if totals else [])
    return X


def libsvm(path: str, n_features: int | None = None) -> Training:
    X, y = read_libsvm(path, n_features=n_features)
    return Training(X, y if (y % 1).any() else y.astype(int))


def _named_by_position(texts: pandas.DataFrame, names: list[str]) -> pandas.DataFrame:
    """A file of just the model's columns has them in order. Any other must have them where training did."""
    ends_in_separator = texts.shape[1] == len(names) + 1 and not any(texts.iloc[:, -1])
    if texts.shape[1] == len(names) or ends_in_separator:
        return texts.iloc[:, : len(names)].set_axis(names, axis=1)
    return texts


def _categories(texts: pandas.Series, trained: Column, options: argparse.Namespace) -> pandas.Series:
    """A mark of a missing value that training kept as a category is that category."""
    known = texts.isin(trained.categories)
    texts = texts.mask(_is_missing(texts, options) & ~known)
    if trained.as_written:
        return _in_letter_case_of(trained, texts)
    # pandas typed the training cells, so None was missing, and a code such as 1,50 was the number 1.5.
    texts = texts.mask((texts == "None") & ~known)
    plain = texts.str.replace(options.decimal or ".", ".", regex=False)
    return plain if np.isfinite(as_numbers(plain.dropna())).all() else texts


def _in_letter_case_of(trained: Column, texts: pandas.Series) -> pandas.Series:
    by_folded = {category.casefold(): category for category in trained.categories}
    if len(by_folded) < len(trained.categories):  # Letter case tells these categories apart.
        return texts
    known = set(trained.categories)
    new = [text for text in texts.dropna().unique() if composed(text) not in known]
    matched = {text: by_folded[folded(text)] for text in new if folded(text) in by_folded}
    pairs = listed(f"{text!r} as {category!r}" for text, category in matched.items())
    warn([f"Column {trained.name!r} differs from training in letter case; taking {pairs}."] if pairs else [])
    return texts.map(lambda text: matched.get(text, text))


def _is_missing(texts: pandas.Series, options: argparse.Namespace) -> pandas.Series:
    marks = (_MISSING - set(options.keep)) | set(options.missing)
    codes = as_numbers(options.missing)
    if np.isfinite(codes).any():  # The mark -999 stands for -999.0 too.
        distinct = texts.unique()
        values = as_numbers([text.replace(",", ".") for text in distinct])
        marks |= set(distinct[np.isin(values, codes)])
    return texts.isin(marks)


def _kind(texts: pandas.Series) -> str:
    """Among numbers or dates, None is Python's missing value."""
    texts = texts.mask(texts == "None")
    return "number" if _floats(texts) is not None else describe(texts, np.ones(len(texts), bool)).kind


def _floats(texts: pandas.Series) -> np.ndarray | None:
    """The short way, for a column of nothing but plain numbers."""
    try:
        values = texts.to_numpy(float, na_value=np.nan)
    except ValueError:
        return None
    return None if "_" in "".join(texts.dropna().to_numpy()) else values  # Python reads 1_0 as 10.


def _typed(
    texts: pandas.DataFrame, kinds: dict[Any, str], cells: Cells, options: argparse.Namespace
) -> pandas.DataFrame:
    """Numbers as numbers, and dates in a spelling that the column rules read. Other columns stay texts."""
    columns = dict(texts.items())
    for name, kind in kinds.items():
        if kind in ("number", "date"):
            columns[name] = columns[name].mask(columns[name] == "None")
        if kind == "date":
            columns[name] = spellings.plain_dates(columns[name], options.date_format)
    numeric = {name: columns[name] for name, kind in kinds.items() if kind == "number"}
    marks = spellings.number_marks(numeric, options, cells.comma_separated)
    return pandas.DataFrame(columns | {name: _numbers(series, marks) for name, series in numeric.items()})


def _numbers(texts: pandas.Series, marks: spellings.Marks) -> np.ndarray:
    values = None if "." in marks.thousands else _floats(texts)
    if values is None:
        values = encode(Column(texts.name, "number", gaps=True), marks.plain(texts))[0][:, 0]
    # Only a column of integers is checked for being row numbers.
    whole = (np.abs(values) < _LARGEST_EXACT_INTEGER).all() and not (values % 1).any()
    return values.astype(np.int64) if whole else values
