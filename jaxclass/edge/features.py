"""From the user's X to a checked JAX array, the same way in training and in prediction."""

import dataclasses
import sys
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.views import Affine, is_sparse
from jaxclass.edge.packing import pack, unpack
from jaxclass.edge.text import count_words, is_text

_LARGEST = 1e18  # Its square still fits in float32.
_SAMPLE_ENTRIES = 2**19


def float_dtype() -> np.dtype:
    """float32, or float64 once the user has enabled it in JAX."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def is_scipy(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


class Table(NamedTuple):
    """The user's X as real numbers: an array, or a SciPy CSR matrix."""

    values: Any
    columns: tuple[Any, ...] | None = None
    words: np.ndarray | None = None  # What each column counts, if X was texts.


@dataclasses.dataclass(frozen=True)
class Features:
    """What training saw: the shape of a row, the column names or words, and each column's offset and unit.

    A column such as a Unix time does not survive float32, so it is stored as (x - offset) / unit, in a
    view that still stands for x.
    """

    shape: tuple[int, ...]
    columns: tuple[Any, ...] | None
    words: np.ndarray | None
    sparse: bool
    offset: np.ndarray | None = None
    unit: np.ndarray | None = None

    def encode(self, values: Any, for_training: bool = True) -> Any:
        """`values` as a NumPy array of floats, or as a view. They must be finite."""
        dtype = float_dtype()
        if is_scipy(values):
            return self._encode_sparse(values, for_training)
        if self.offset is None or self.unit is None:
            _require_within(values, self.columns, _LARGEST)
            return values.astype(dtype, copy=False)
        base = np.empty(values.shape, dtype)
        with np.errstate(over="ignore"):
            for first in range(0, len(values), 4096):
                base[first : first + 4096] = (values[first : first + 4096] - self.offset) / self.unit
        _require_within(base, self.columns, _LARGEST, shown=values)
        return Affine(base, self.unit.astype(dtype), self.offset.astype(dtype))  # pyright: ignore[reportArgumentType]

    def _encode_sparse(self, matrix: Any, for_training: bool) -> Affine:
        from scipy.sparse import csr_array

        dtype, (n, d) = float_dtype(), matrix.shape
        unit, offset = np.ones(d), np.zeros(d)
        if self.offset is not None and self.unit is not None:
            unit, offset = self.unit, self.offset
            matrix = (
                (matrix - csr_array(np.ones((n, 1))) @ csr_array(offset[None])).multiply(1 / unit).tocsr()
            )
        if matrix.nnz and not -_LARGEST < float(matrix.data.min()) <= float(matrix.data.max()) < _LARGEST:
            entry = np.argmin(np.abs(matrix.data) < _LARGEST)
            index = np.searchsorted(matrix.indptr, entry, "right") - 1, matrix.indices[entry]
            raise _out_of_range(matrix.data[entry] * unit[index[1]] + offset[index[1]], index, self.columns)
        return Affine(
            pack(matrix, dtype, for_training), *jax.device_put((unit.astype(dtype), offset.astype(dtype)))
        )

    def read(self, X: Any) -> Any:
        """New rows, checked, and sparse if training's were. A DataFrame's columns are taken by name."""
        if (self.words is not None) != is_text(X):
            wanted = (
                "numbers, but got texts" if self.words is None else "texts, so X must be a list of strings"
            )
            raise ValueError(f"the model was trained on {wanted}")
        if self.words is not None:
            return count_words(X, self.words)[0]
        if self.columns is not None and _columns(X) is not None:
            if missing := [name for name in self.columns if name not in X.columns]:
                raise ValueError(f"X lacks the columns {missing}, which the model was trained on")
            X = X[list(self.columns)]
        values = numbers(X).values
        if values.shape[1:] != self.shape:
            raise ValueError(
                f"the model was trained on rows of shape {self.shape}, but got {values.shape[1:]}"
            )
        if self.sparse == is_scipy(values):
            return values
        return (
            sys.modules["scipy.sparse"].csr_array(values.astype(float)) if self.sparse else values.toarray()
        )


def learn_features(table: Table, live: np.ndarray) -> Features:
    """Find offsets and units from evenly spaced rows of positive weight. Medians ignore outliers."""
    values = table.values
    plain = Features(values.shape[1:], table.columns, table.words, is_scipy(values))
    if values.ndim != 2 or table.words is not None:
        return plain
    rows, d = np.flatnonzero(live), values.shape[1]
    sample, columns = values[rows[:: max(len(rows) // max(_SAMPLE_ENTRIES // d, 64), 1)]], np.arange(d)
    if plain.sparse:  # Only a column that is mostly filled can have an offset.
        columns = np.flatnonzero(2 * np.bincount(sample.indices, minlength=d) > sample.shape[0])
        sample = sample[:, columns].toarray()
    sample = sample.astype(np.float64)
    if not np.all(np.abs(sample) < 1e37):
        return plain
    median = _median(sample)
    distance = np.abs(sample - median)
    spread = _median(distance)
    spread = np.where(spread > 0, spread, distance.max(0))
    spread = np.where(spread > 0, spread, 1)
    offset, unit, exponent = np.zeros(d), np.ones(d), np.round(np.log2(spread))
    offset[columns] = np.where(np.abs(median) > 64 * spread, median, 0).astype(float_dtype())
    unit[columns] = np.where(np.abs(exponent) > 30, 2 ** exponent.clip(-120, 120), 1)
    return (
        dataclasses.replace(plain, offset=offset, unit=unit) if offset.any() or (unit != 1).any() else plain
    )


def _median(sample: np.ndarray) -> np.ndarray:
    """The lower one. Sorting rows is several times faster than `np.median` down columns."""
    return np.sort(np.ascontiguousarray(sample.T))[:, (len(sample) - 1) // 2]


def numbers(X: Any) -> Table:
    """X as a real matrix with rows and features."""
    if is_text(X):
        counts, words = count_words(X, None)
        return Table(counts, None, words)
    if is_sparse(X) and not X.shift.any():
        X = unpack(X.base).multiply(np.asarray(X.scale))
    if is_scipy(X):
        return Table(_canonical(X))
    columns = _columns(X)
    if columns is not None and len(set(columns)) < len(columns):
        raise ValueError(f"X has two columns named {next(c for c in columns if columns.count(c) > 1)!r}")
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


def _canonical(X: Any) -> Any:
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


def _columns(X: Any) -> tuple[Any, ...] | None:
    return tuple(X.columns) if hasattr(X, "columns") else None


def _place(index: Any, columns: tuple[Any, ...] | None) -> str:
    row, *rest = map(int, index)
    column = rest[0] if len(rest) == 1 else tuple(rest)
    return f"row {row}, column {column if columns is None else repr(columns[rest[0]])}"


def _parse(cells: np.ndarray, columns: tuple[Any, ...] | None) -> np.ndarray:
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        for index, cell in np.ndenumerate(cells.astype(object)):
            try:
                float(cell)
            except (TypeError, ValueError):
                raise ValueError(f"X must hold numbers, but {_place(index, columns)} has {cell!r}") from None
        raise


def _require_within(values: np.ndarray, columns: Any, limit: float, shown: np.ndarray | None = None) -> None:
    if -limit < float(values.min()) and float(values.max()) < limit:
        return
    index = tuple(np.argwhere(~(np.abs(values.astype(np.float64)) < limit))[0])
    raise _out_of_range((values if shown is None else shown)[index], index, columns)


def _out_of_range(value: float, index: Any, columns: Any) -> ValueError:
    remedy = (
        "it is too large beside the others: rescale it"
        if np.isfinite(value)
        else "fill it in or drop the row"
    )
    return ValueError(f"X has {value} at {_place(index, columns)}; {remedy}")
