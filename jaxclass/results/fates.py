"""What a model makes of each of a table's columns."""

import collections
from typing import Any

from jaxclass.core.chain import steps_of
from jaxclass.core.checks import listed, on_one_line
from jaxclass.core.model import Model
from jaxclass.features.columns import Columns, first_to_see_X, kind_read_by
from jaxclass.inputs.columns import Schema

_HEADINGS = {
    "number": "Numbers",
    "date": "Dates",
    "category": "Categories",
    "code": "Target-encoded categories",
    "text": "Texts, as TF-IDF",
    "identifier": "Left out as identifiers",
    "dropped": "Dropped",
}


def _columns_of(model: Model) -> Columns:
    first, *_ = first_to_see_X(model)
    return first if isinstance(first, Columns) else Columns(maps=(), rest=None, names=())


def kinds(model: Model, schema: Schema) -> dict[Any, str]:
    columns = _columns_of(model)
    usual = {column.name: column.kind for column in reversed(schema)}
    return {
        name: "dropped" if columns.is_left_out(name) else kind_read_by(columns.map_of(name)) or usual[name]
        for name in dict.fromkeys(column.name for column in schema)
    }


def about_columns(model: Model, schema: Schema) -> list[str]:
    """A line for each kind of column, and for each of the user's maps that follows."""
    columns = _columns_of(model)
    alike = collections.defaultdict(list)
    for name, kind in kinds(model, schema).items():
        given = None if kind in ("identifier", "dropped") else columns.map_of(name)
        steps = [] if given is None else steps_of(given)[bool(kind_read_by(given)) :]
        then = "".join(f", then {type(step).__name__}" for step, _ in steps)
        alike[kind, then].append(on_one_line(name))
    in_order = sorted(alike, key=lambda fate: list(_HEADINGS).index(fate[0]))
    return [f"{_HEADINGS[kind]}{then}: {listed(alike[kind, then])}" for kind, then in in_order]
