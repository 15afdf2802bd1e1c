"""A DataFrame as one matrix, with what the user should know about its columns."""

from typing import Any

import numpy as np

from jaxclass.core.wording import listed
from jaxclass.inputs.arrays import Table, require_distinct
from jaxclass.inputs.columns import Column, Schema, describe, encode
from jaxclass.inputs.labels import UserColumn, spelled_alike

_MOST_ENTRIES = 2**29  # Of the indicators of all categories.
_LEAST_ROWS = 50  # Fewer may count upward by chance.
_LEAST_MINORITY = 5  # With fewer rows outside y's commonest class, a column may equal y by chance.


def frame_table(frame: Any, live: np.ndarray) -> Table:
    """Encoded by what its `live` rows hold."""
    require_distinct(list(frame.columns))
    schema = read_schema(frame, live)
    values, _ = as_matrix(frame, schema)
    return Table(values, columns=tuple(name for column in schema for name in column.names), schema=schema)


def read_schema(frame: Any, live: np.ndarray) -> Schema:
    if _is_plain(frame):
        gaps = frame.isna().to_numpy()[live].any(0).tolist()
        return tuple(Column(name, "number", gap) for name, gap in zip(frame.columns, gaps, strict=True))
    schema = tuple(describe(series, live) for _, series in frame.items())
    if not any(column.names for column in schema):
        raise ValueError(
            f"X has no features: nearly every row of {list(frame.columns)} has a text of its own; "
            "to count words, pass that column alone, as X[name]"
        )
    widest = max(schema, key=lambda column: len(column.categories))
    entries = len(frame) * sum(len(column.categories) for column in schema)
    if entries > _MOST_ENTRIES:
        raise ValueError(
            f"the categories would take {entries:,} entries, past the limit of {_MOST_ENTRIES:,}; "
            f"column {widest.name!r} has the most, {len(widest.categories)}"
        )
    return schema


def _is_plain(frame: Any) -> bool:
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes)


def as_matrix(frame: Any, schema: Schema) -> tuple[np.ndarray, list[str]]:
    """The features of the schema's columns, taken by name, and remarks on values that are new."""
    used = [column for column in schema if column.kind != "identifier"]
    if lacking := [column.name for column in used if column.name not in frame.columns]:
        raise ValueError(f"X lacks the columns {lacking}, which the model was trained on")
    frame = frame[[column.name for column in used]]
    require_distinct(list(frame.columns))
    if _is_plain(frame) and all(column.kind == "number" for column in used):
        values = frame.to_numpy()
        return values.astype(float) if values.dtype == object else values, []
    parts, unseen = zip(*(encode(column, frame[column.name]) for column in used), strict=True)
    return np.hstack(parts), [
        f"Column {column.name!r} has categories that training did not see, which count as none of the "
        f"known ones: {listed([f'{text!r} in {count} rows' for text, count in counts.items()])}."
        for column, counts in zip(used, unseen, strict=True)
        if counts
    ]


def about_new_gaps(frame: Any, schema: Schema) -> list[str]:
    whole = [column.name for column in schema if not column.gaps and column.kind != "identifier"]
    counts = frame[whole].isna().sum()
    places = listed([f"{name!r} in {count} rows" for name, count in counts[counts > 0].items()])
    return (
        [f"Values are missing where training had none missing, and are filled in: {places}."]
        if places
        else []
    )


def about_columns(frame: Any, schema: Schema) -> list[str]:
    remarks = []
    if names := [repr(column.name) for column in schema if column.kind == "identifier"]:
        remarks.append(
            f"Left out as identifiers, with too many distinct texts: {listed(names)}. To use one, make it "
            "a category; if it marks rows that belong together, pass it as groups."
        )
    integers = [name for name, dtype in frame.dtypes.items() if dtype.kind in "iu"]
    counters = frame[integers if len(frame) >= _LEAST_ROWS else []].dropna(axis=1)
    dense = counters.columns[(counters.max() / 1.0 - counters.min()).between(len(frame) - 1, 2 * len(frame))]
    if names := [repr(name) for name in dense if frame[name].is_unique]:
        remarks.append(
            f"Used as features, but they look like row numbers: {listed(names)}. Drop any that is."
        )
    for column in schema:
        if alike := spelled_alike(column.categories):
            remarks.append(f"Column {column.name!r} has {alike} as different categories. Spell them one way.")
    return remarks


def require_no_label_column(frame: Any, y: UserColumn) -> None:
    """Refuse a column that has y's values, or that has y's name and is y in another coding."""
    import pandas

    named = hasattr(y, "iloc") and (y.ndim == 2 or y.name is not None)
    labels = pandas.DataFrame(y if named else np.asarray(y.toarray() if hasattr(y, "toarray") else y))
    head = _cells(frame.iloc[:_LEAST_ROWS])
    for name, target in labels.items():
        codes = target.factorize()[0]
        copies = []
        if named and name in frame.columns and np.array_equal(frame[name].factorize()[0], codes):
            copies.append(name)
        if np.bincount(codes).max() <= len(codes) - _LEAST_MINORITY:
            values = _cells(target)
            suspects = frame.columns[(head == values[:_LEAST_ROWS, None]).all(0)]
            copies += [each for each in suspects if (_cells(frame[each]) == values).all()]
        if copies:
            raise ValueError(
                f"column {copies[0]!r} of X is y itself, so the scores would mean nothing; "
                f"pass X.drop(columns=[{copies[0]!r}])"
            )


def _cells(values: Any) -> np.ndarray:
    """As Python objects, with None for a gap, so that any two can be compared."""
    return np.where(values.isna(), None, values.astype(object))
