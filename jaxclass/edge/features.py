"""From the user's X to a checked JAX array, the same way in training and in prediction."""

import dataclasses
import sys
from typing import Any

import jax
import numpy as np

from jaxclass.core.views import Affine

_LARGEST = 1e18  # Its square still fits in float32.
_SAMPLE_ENTRIES = 2**19


def float_dtype() -> np.dtype:
    """float32, or float64 once the user has enabled it in JAX."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


@dataclasses.dataclass(frozen=True)
class Features:
    """What training saw: the shape of a row, the column names, and each column's offset and unit.

    A column such as a Unix time does not survive float32, so it is stored as (x - offset) / unit, in a
    view that still stands for x.
    """

    shape: tuple[int, ...]
    columns: tuple[Any, ...] | None
    offset: np.ndarray | None = None
    unit: np.ndarray | None = None

    def encode(self, values: np.ndarray) -> Any:
        """`values` as a NumPy array of floats, or a view of one. They must be finite."""
        dtype = float_dtype()
        if self.offset is None or self.unit is None:
            _require_within(values, self.columns, _LARGEST)
            return values.astype(dtype, copy=False)
        base = np.empty(values.shape, dtype)
        with np.errstate(over="ignore"):
            for first in range(0, len(values), 4096):
                base[first : first + 4096] = (values[first : first + 4096] - self.offset) / self.unit
        _require_within(base, self.columns, _LARGEST, shown=values)
        return Affine(base, self.unit.astype(dtype), self.offset.astype(dtype))  # pyright: ignore[reportArgumentType]

    def read(self, X: Any) -> Any:
        """New rows, encoded. A DataFrame's columns are taken by name."""
        if self.columns is not None and _columns(X) is not None:
            if missing := [name for name in self.columns if name not in X.columns]:
                raise ValueError(f"X lacks the columns {missing}, which the model was trained on")
            X = X[list(self.columns)]
        values, _ = numbers(X)
        if values.shape[1:] != self.shape:
            raise ValueError(
                f"the model was trained on rows of shape {self.shape}, but got {values.shape[1:]}"
            )
        return self.encode(values)


def learn_features(values: np.ndarray, columns: tuple[Any, ...] | None, live: np.ndarray) -> Features:
    """Find offsets and units from evenly spaced rows of positive weight. Medians ignore outliers."""
    plain = Features(values.shape[1:], columns)
    if values.ndim != 2:
        return plain
    rows = np.flatnonzero(live)
    sample = values[rows[:: max(len(rows) // max(_SAMPLE_ENTRIES // values.shape[1], 64), 1)]].astype(
        np.float64
    )
    if not np.all(np.abs(sample) < 1e37):
        return plain
    median = np.median(sample, 0)
    distance = np.abs(sample - median)
    spread = np.median(distance, 0)
    spread = np.where(spread > 0, spread, distance.max(0))
    spread = np.where(spread > 0, spread, 1)
    offset = np.where(np.abs(median) > 64 * spread, median, 0).astype(float_dtype()).astype(np.float64)
    exponent = np.round(np.log2(spread))
    unit = np.where(np.abs(exponent) > 30, 2 ** exponent.clip(-120, 120), 1)
    return (
        dataclasses.replace(plain, offset=offset, unit=unit) if offset.any() or (unit != 1).any() else plain
    )


def numbers(X: Any) -> tuple[np.ndarray, tuple[Any, ...] | None]:
    """X as a real array with rows and features, and its column names if it has any."""
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X):
        raise TypeError("X is a sparse matrix, and jaxclass takes dense arrays; pass X.toarray()")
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
    return (np.where(X.mask, np.nan, values) if np.ma.is_masked(X) else values), columns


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
    value = (values if shown is None else shown)[index]
    remedy = (
        "it is too large beside the others: rescale it"
        if np.isfinite(value)
        else "fill it in or drop the row"
    )
    raise ValueError(f"X has {value} at {_place(index, columns)}; {remedy}")
