"""What kind of X the user gave, and any that is no DataFrame as a table of real numbers."""

import collections
import sys
from collections.abc import Collection
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxclass.core.packing import unpack
from jaxclass.core.views import Affine, is_sparse
from jaxclass.features.tfidf import WORDS, Section
from jaxclass.inputs.columns import Schema
from jaxclass.inputs.text import count_terms

UserRows: TypeAlias = Any  # The user's X: an array, a sparse matrix, a table or a list of texts.


def is_scipy(X: UserRows) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def is_frame(X: UserRows) -> bool:
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


def as_pandas(value: Any) -> Any:
    """A table or column of polars or Arrow as one of pandas, so that all take one path. Others stay."""
    if isinstance(value, np.ndarray | jax.Array | list | tuple | int | None) or hasattr(value, "iloc"):
        return value
    import narwhals

    wrapped = narwhals.from_native(value, pass_through=True, allow_series=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    return wrapped.to_pandas() if isinstance(wrapped, narwhals.DataFrame | narwhals.Series) else value


def as_frame(X: UserRows, width: int | None = None) -> Any:
    """A dense matrix as a table whose columns are named by their places."""
    import pandas

    if is_scipy(X) or is_text(X) or np.ndim(X) != 2:
        raise ValueError("the model goes by columns, so X must be a table, or a dense array [rows, features]")
    if width not in (None, np.shape(X)[1]):
        raise ValueError(f"the model was trained on rows of shape {(width,)}, but got {np.shape(X)[1:]}")
    return pandas.DataFrame(np.asarray(X) if isinstance(X, jax.Array) else X)


def is_text(X: UserRows) -> bool:
    """Whether X is a flat list, array or Series with strings in it."""
    flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    return flat and any(isinstance(item, str | bytes) for item in X)


class Table(NamedTuple):
    """The user's X as real numbers: an array, a SciPy CSR matrix, or both as a Joined."""

    values: Any
    columns: tuple[Any, ...] | None = None
    words: np.ndarray | None = None  # What each column counts, if X was texts.
    sections: tuple[Section, ...] = ()  # Of those `words`.
    schema: Schema | None = None  # If X was a DataFrame. `columns` then names the dense features.


def as_table(X: UserRows, terms: Collection[tuple[str, int]] = WORDS) -> Table:
    """X as a real matrix with rows and features. In texts, it counts these `terms`."""
    if is_text(X):
        counts = count_terms(X, terms)
        return Table(counts.matrix, words=counts.terms, sections=counts.sections)
    if is_sparse(X) and not X.shift.any():
        X = unpack(X.base).multiply(np.asarray(X.scale))
    if is_scipy(X):
        return Table(_canonical(X))
    columns = column_names(X)
    require_distinct(list(columns or ()))
    try:
        values = np.asarray(X, np.float64) if isinstance(X, Affine) else np.asarray(X)
    except ValueError:
        row = next((i for i in range(len(X)) if np.shape(X[i]) != np.shape(X[0])), 0)
        raise ValueError(
            f"row {row} of X has shape {np.shape(X[row])}, but row 0 has {np.shape(X[0])}"
        ) from None
    if values.ndim and not len(values):
        raise ValueError("X has no rows")
    if values.ndim < 2:
        raise ValueError(
            f"X must be numbers of shape [rows, features], but has shape {values.shape}; "
            "write X[:, None] for one feature, or X[None] for one row"
        )
    if not values.size:
        raise ValueError("X has no features")
    if values.dtype.kind in "cmM":
        raise TypeError(f"X must hold real numbers, but holds {values.dtype}")
    if values.dtype.kind not in "biuf":
        values = _parse(values, columns)
    return Table(np.where(X.mask, np.nan, values) if np.ma.is_masked(X) else values, columns)


def _canonical(X: UserRows) -> Any:
    """CSR with each entry listed once. The user's matrix is not changed."""
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have rows and features, but has shape {X.shape}")
    if X.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, but holds {X.dtype}")
    X = X.tocsr()
    if not X.has_canonical_format:
        X = X.astype(np.result_type(X.dtype, np.float32), copy=True)
        X.sum_duplicates()
    return X


def column_names(X: UserRows) -> tuple[Any, ...] | None:
    return tuple(X.columns) if hasattr(X, "columns") else None


def require_distinct(names: list[Any]) -> None:
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"X has two columns named {twice[0]!r}")


def place(index: Any, columns: tuple[Any, ...] | None) -> str:
    row, *rest = map(int, index)
    column = rest[0] if len(rest) == 1 else tuple(rest)
    return f"row {row}, column {column if columns is None else repr(columns[rest[0]])}"


def _parse(cells: np.ndarray, columns: tuple[Any, ...] | None) -> np.ndarray:
    from pandas import isna

    cells = np.where(isna(cells), np.nan, cells) if cells.dtype == object else cells
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        for index, cell in np.ndenumerate(cells.astype(object)):
            try:
                float(cell)
            except (TypeError, ValueError):
                raise ValueError(f"X must hold numbers, but {place(index, columns)} has {cell!r}") from None
        raise
