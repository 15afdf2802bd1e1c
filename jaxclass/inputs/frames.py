"""A DataFrame as one matrix, with what the user should know about its columns."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxclass.core.checks import listed
from jaxclass.core.joined import Joined, numbers_of
from jaxclass.core.model import Model
from jaxclass.inputs.arrays import Table, require_distinct
from jaxclass.inputs.columns import Column, Schema, encode, in_stored_order, texts_of
from jaxclass.inputs.labels import UserColumn, spelled_alike
from jaxclass.inputs.requests import Request, requests_for
from jaxclass.inputs.text import count_known, count_terms

_MOST_ENTRIES = 2**29  # Of the indicators of all categories.
_MOST_PURE_INDICATORS = 1000  # Of one column.
_LEAST_ROWS = 50  # Fewer may count upward by chance.
_LEAST_MINORITY = 5  # With fewer rows outside y's commonest class, a column may equal y by chance.


def frame_table(frame: Any, live: np.ndarray, models: Sequence[Model]) -> Table:
    """Encoded by what its `live` rows hold, in the forms that these models need."""
    require_distinct(list(frame.columns))
    requests = requests_for(list(frame.columns), models)
    schema = list(_read_schema(frame, live, requests))
    counted = {}
    for place, column in enumerate(schema):
        if column.kind == "text":
            wanted = requests[column.name].terms_of(column)
            counts = count_terms(texts_of(frame[column.name]), wanted, f"column {column.name!r}")
            counted[column.name] = counts.matrix.sorted_indices()
            schema[place] = dataclasses.replace(column, terms=tuple(counts.terms), sections=counts.sections)
    return _table(frame, tuple(schema), counted)


def numeric_table(frame: Any, live: np.ndarray) -> tuple[Table, list[str]]:
    """For the pure layer, which has no step to encode texts or codes; and a remark on any left out."""
    require_distinct(list(frame.columns))
    usual = _read_schema(frame, live, requests_for(list(frame.columns), ()))
    schema = tuple(map(_without_a_map, usual))
    lost = [repr(new.name) for old, new in zip(usual, schema, strict=True) if old.is_used != new.is_used]
    cause = f"only jc.fit and the studies encode prose, or over {_MOST_PURE_INDICATORS:,} categories"
    if not any(column.is_used for column in schema):
        raise ValueError(f"X has no features but {listed(lost)}, and {cause}")
    _require_features(schema, len(frame))
    return _table(frame, schema, {}), [f"Left out, as {cause}: {listed(lost)}."] if lost else []


def _without_a_map(column: Column) -> Column:
    if column.kind == "code" and len(column.categories) <= _MOST_PURE_INDICATORS:
        return dataclasses.replace(column, kind="category")
    return Column(column.name, "identifier", column.gaps) if column.kind in ("code", "text") else column


def _table(frame: Any, schema: Schema, counted: dict[Hashable, Any]) -> Table:
    values, _ = as_matrix(frame, schema, counted)
    return Table(values, columns=_dense_names(schema), schema=schema)


def _dense_names(schema: Schema) -> tuple[Any, ...]:
    return tuple(name for column in in_stored_order(schema) if column.kind != "text" for name in column.names)


def with_copies(table: Table, count: int) -> Table:
    """With each default code as wide as its target encoding, which then moves no other feature."""

    def is_copied(column: Column) -> bool:
        return column.kind == "code" and not column.asked

    if count == 1 or table.schema is None or not any(map(is_copied, table.schema)):
        return table
    dense = [column for column in in_stored_order(table.schema) if column.kind != "text"]
    times = [count if is_copied(column) else 1 for column in dense for _ in column.names]
    numbers = np.repeat(numbers_of(table.values), times, axis=1)
    schema = tuple(
        dataclasses.replace(each, copies=count) if is_copied(each) else each for each in table.schema
    )
    values = Joined(numbers, table.values.texts) if isinstance(table.values, Joined) else numbers
    return Table(values, columns=_dense_names(schema), schema=schema)


def _read_schema(frame: Any, live: np.ndarray, requests: dict[Hashable, Request]) -> Schema:
    if _is_plain(frame) and all(each.as_usual and not each.kinds for each in requests.values()):
        gaps = frame.isna().to_numpy()[live].any(0).tolist()
        return tuple(Column(name, "number", gap) for name, gap in zip(frame.columns, gaps, strict=True))
    schema = tuple(form for name, series in frame.items() for form in requests[name].forms(series, live))
    _require_features(schema, len(frame))
    return schema


def _require_features(schema: Schema, n: int) -> None:
    if not any(column.is_used for column in schema):
        names = [column.name for column in schema if column.kind == "identifier"]
        raise ValueError(
            f"X has no features: nearly every row of {names} has a text of its own; "
            "to count words, pass that column alone, as X[name]"
            if names
            else "columns() leaves no features: all are dropped"
        )
    indicated = [column for column in schema if column.kind == "category"]
    entries = n * sum(len(column.categories) for column in indicated)
    if entries > _MOST_ENTRIES:
        widest = max(indicated, key=lambda column: len(column.categories))
        raise ValueError(
            f"the indicators of categories would take {entries:,} entries, past the limit of "
            f"{_MOST_ENTRIES:,}; column {widest.name!r} has the most, {len(widest.categories):,}, so give it "
            "jc.target_encode() in jc.columns"
        )


def _is_plain(frame: Any) -> bool:
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes)


def as_matrix(
    frame: Any, schema: Schema, counted: dict[Hashable, Any] | None = None
) -> tuple[Any, list[str]]:
    """The features of the schema's columns, taken by name, and remarks on values that are new.

    Texts that are already `counted` are not read again.
    """
    used = in_stored_order(schema)
    needed = list(dict.fromkeys(column.name for column in used))
    if lacking := [name for name in needed if name not in frame.columns]:
        raise ValueError(f"X lacks the columns {lacking}, which the model was trained on")
    frame = frame[needed]
    require_distinct(list(frame.columns))
    if _is_plain(frame) and all(column.kind == "number" for column in used):
        values = frame.to_numpy()
        return values.astype(float) if values.dtype == object else values, []
    parts = [np.zeros((len(frame), 0), bool)]
    texts = []
    remarks = []
    for column in used:
        series = frame[column.name]
        if column.kind == "text":
            texts.append(counted[column.name] if counted else _counts(column, series))
            continue
        part, unseen = encode(column, series)
        parts.append(part)
        remarks += _about_unseen(column, unseen)
    numbers = np.hstack(parts)
    return Joined(numbers, tuple(texts)) if texts else numbers, remarks


def _counts(column: Column, series: Any) -> Any:
    return count_known(texts_of(series), column.terms, column.sections).sorted_indices()


def _about_unseen(column: Column, counts: dict[str, int]) -> list[str]:
    if not counts:
        return []
    return [
        f"Column {column.name!r} has categories that training did not see, which count as none of the "
        f"known ones: {listed([f'{text!r} in {count} rows' for text, count in counts.items()])}."
    ]


def about_new_gaps(frame: Any, schema: Schema) -> list[str]:
    whole = [each.name for each in schema if not each.gaps and each.kind in ("number", "date", "category")]
    counts = frame[list(dict.fromkeys(whole))].isna().sum()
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
            f"Left out as identifiers, with a text of their own in nearly every row: {listed(names)}. To use "
            "one, give it a map in jc.columns; if it marks rows that belong together, pass it as groups."
        )
    frame = frame[[column.name for column in schema if column.kind == "number"]]
    integers = [name for name, dtype in frame.dtypes.items() if dtype.kind in "iu"]
    counters = frame[integers if len(frame) >= _LEAST_ROWS else []].dropna(axis=1)
    dense = counters.columns[(counters.max() / 1.0 - counters.min()).between(len(frame) - 1, 2 * len(frame))]
    if names := [repr(name) for name in dense if frame[name].is_unique]:
        remarks.append(
            f"Used as features, but they look like row numbers: {listed(names)}. Drop any that is."
        )
    for column in schema:
        if column.kind == "category" and (alike := spelled_alike(column.categories)):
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
