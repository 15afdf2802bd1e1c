"""A file's labels and groups, kept as they are written."""

import re
from typing import Any

import numpy as np
import pandas

from jaxclass.core.checks import listed
from jaxclass.inputs.columns import as_numbers, composed
from jaxclass.inputs.labels import read_labels, spelled_alike

_TRUTH = {"true": True, "false": False}
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,17})(\.0+)?")  # Those of 18 digits fit in int64.


def require_filled(texts: pandas.DataFrame, name: str, missing: pandas.Series) -> None:
    if not missing.any():
        return
    row = int(missing.to_numpy().argmax())
    text = texts[name].iloc[row]
    if text:
        raise ValueError(
            f"column {name!r} has {text!r} in row {row}, which marks a missing value; if it is a value like "
            f"any other, pass --keep {text}, or else drop the row"
        )
    cells = listed(f"{cell!r:.30}" for cell in texts.iloc[row] if cell)
    raise ValueError(
        f"column {name!r} is empty in row {row}, which has {cells}; fill it in, or drop the row if it "
        "holds totals, units or a note"
    )


def typed(texts: pandas.Series) -> pandas.Series:
    """Numbers or truth values, if they print as they were written. 1 beside 1.0 is one value."""
    texts = texts.map(composed)
    distinct = texts.unique().tolist()
    values: list[Any]
    if all(text.lower() in _TRUTH for text in distinct):
        values = [_TRUTH[text.lower()] for text in distinct]
    elif all(map(_WHOLE_NUMBER.fullmatch, distinct)):
        values = [int(text.partition(".")[0]) for text in distinct]
    else:
        values = as_numbers(distinct).tolist()
        return texts.astype(float) if _print_as(values, distinct) and np.isfinite(values).all() else texts
    if _print_as(values, distinct) or len(set(values)) < len(values):
        return texts.map(dict(zip(distinct, values, strict=True)))
    return texts


def _print_as(values: list[Any], texts: list[str]) -> bool:
    return list(map(str, values)) == texts


def require_one_spelling(y: pandas.Series) -> None:
    alike = spelled_alike(map(str, y.unique()))
    if alike:
        raise ValueError(f"column {y.name!r} has labels that differ only in case or spelling, {alike}")


def require_no_quantity(y: pandas.Series) -> None:
    """Prices such as 1.50 stay texts, in which the check of labels would see no quantity."""
    values = as_numbers(y.astype(str))
    if np.isfinite(values).all() and (values % 1).any() and np.ptp(values) > 0:
        read_labels(values, len(y))


def positive_label(y: Any, name: str | None) -> Any:
    """The label that --positive names. By default it is the larger of two numbers, such as +1 beside -1."""
    labels = pandas.Series(y).drop_duplicates().tolist()
    texts = list(map(str, labels))
    values = as_numbers(texts)
    if name is None:
        return labels[values.argmax()] if len(labels) == 2 and abs(values[0] - values[1]) > 0 else None
    if composed(name) in texts:
        return labels[texts.index(composed(name))]
    equal = np.flatnonzero(values == as_numbers([name]))
    return labels[equal[0]] if len(equal) == 1 else name
