"""From numbers to floats for the device, in training and prediction alike, and what that rounds away."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import numpy as np

from jaxclass.core.data import float_dtype
from jaxclass.core.joined import Joined
from jaxclass.core.packing import pack
from jaxclass.core.views import Affine
from jaxclass.features.encoding import Slot
from jaxclass.features.tfidf import Section
from jaxclass.inputs.arrays import (
    Table,
    UserRows,
    as_frame,
    as_pandas,
    as_table,
    column_names,
    is_frame,
    is_scipy,
    is_text,
    place,
)
from jaxclass.inputs.columns import Schema, in_stored_order
from jaxclass.inputs.frames import about_new_gaps, as_matrix
from jaxclass.inputs.text import count_known

_LARGEST = 1e18  # Its square still fits in float32.
_SAMPLE_ENTRIES = 2**19  # Of X, from which medians are taken: 4 MB of float64.
_MOST_MAGNIFIED = 2**50  # What a column's unit may make of its farthest value.
_SUMS_ROUNDING = 64 * np.finfo(np.float64).eps  # What the user's own arithmetic may leave on a constant.

_SAMPLE_ROWS = 1024
# Among that many values of any smooth distribution, the chance of such a crowd is below 1e-7.
_CROWD = 8  # Distinct values,
_CROWDED_WITHIN = 64  # within this many steps of float32.
_COARSE = 2**23  # Past it, float32 holds no fractions.
_NOTICEABLE = 1e-4  # Of a column's range: a tenth of the 1e-3 to which fits are held.
_COLLINEAR = 1e-5  # A combination this small beside its columns keeps under two digits.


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
    missing: bool  # Whether a dense X may hold NaN.
    offset: np.ndarray | None = None
    unit: np.ndarray | None = None
    raw: bool = False  # Whether the model casts its own batches, so that bytes and floats stay as they are.
    schema: Schema | None = None  # Of a DataFrame, whose dense features `columns` names.
    gaps: bool = False  # Whether that had missing numbers.
    fill: np.ndarray | None = None  # What stands in for those, as it is stored.
    sections: tuple[Section, ...] = ()  # Of the `words`.
    constant: np.ndarray | None = None  # The value of each column that varies only by rounding, or NaN.
    noise: float = 0.0  # That rounding, as a share of the value.
    texts: tuple[int, ...] = ()  # The widths of a table's texts, which follow the columns that have offsets.
    imputed: bool = False  # Whether a map fills in a table's gaps, in place of `fill`.

    @property
    def names(self) -> list[Any]:
        if self.words is not None:
            return self.words.tolist()
        if self.schema is not None:
            return [name for column in in_stored_order(self.schema) for name in column.names]
        return list(self.columns or (f"x{number}" for number in range(math.prod(self.shape))))

    @property
    def fills_gaps(self) -> bool:
        return self.imputed or self.fill is not None

    @property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(column.slot for column in in_stored_order(self.schema))

    def by_column(self, asked: bool = True) -> dict[Any, list[int]]:
        """The features that each of the user's columns became, with or without those `asked` for."""
        if self.schema is None:
            return {name: [place] for place, name in enumerate(self.names)}
        places: dict[Any, list[int]] = {column.name: [] for column in self.schema}
        first = 0
        for column in in_stored_order(self.schema):
            if asked or not column.asked:
                places[column.name] += range(first, first + column.width)
            first += column.width
        return places

    def filled(self, encoded: Any) -> Any:
        if self.fill is None:
            return encoded
        if isinstance(encoded, Affine):
            return dataclasses.replace(encoded, base=self.filled(encoded.base))
        return np.where(np.isnan(encoded), self.fill, encoded)

    def centred(self, rows: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Dense rows less the offsets, with the rounding noise of constant columns taken off."""
        rows = self._without_noise(rows, columns)
        return rows if self.offset is None else rows - self.offset[columns]

    def _without_noise(self, values: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        if self.constant is None:
            return values
        constant = self.constant[columns]
        return np.where(np.abs(values - constant) <= self.noise * np.abs(constant), constant, values)

    def encode(self, values: Any, for_training: bool = True) -> Any:
        """`values` as a NumPy array of floats, or as a view."""
        dtype = float_dtype()
        if isinstance(values, Joined):
            return self._encode_joined(values, for_training)
        if is_scipy(values):
            return self._encode_sparse(values, for_training)
        if self.offset is None or self.unit is None:
            self._require_within(values, values)
            as_it_is = self.raw and values.dtype in (np.uint8, np.float16, np.float32, np.float64)
            return values if as_it_is else values.astype(dtype, copy=False)
        base = np.empty(values.shape, dtype)
        with np.errstate(over="ignore"):
            for first in range(0, len(values), 4096):
                base[first : first + 4096] = self.centred(values[first : first + 4096]) / self.unit
        self._require_within(base, values)
        return Affine(base, self.unit.astype(dtype), self.offset.astype(dtype))  # pyright: ignore[reportArgumentType]

    def _require_within(self, values: np.ndarray, shown: np.ndarray) -> None:
        if values.dtype == np.uint8 or not values.size:
            return
        if float(values.min()) > -_LARGEST and float(values.max()) < _LARGEST:
            return
        stray = ~(np.abs(values) < np.float64(_LARGEST)) & ~(self.missing & np.isnan(values))
        if stray.any():
            index = np.unravel_index(stray.argmax(), stray.shape)
            raise _out_of_range(shown[index], index, self.columns)

    def _encode_joined(self, values: Joined, for_training: bool) -> Affine:
        dtype = float_dtype()
        numbers = self.encode(values.numbers)
        scale: Any = np.ones(values.shape[1], dtype)
        shift: Any = np.zeros(values.shape[1], dtype)
        if isinstance(numbers, Affine):
            scale[: numbers.shape[1]] = numbers.scale
            shift[: numbers.shape[1]] = numbers.shift
            numbers = numbers.base
        texts = tuple(pack(text, dtype, for_training) for text in values.texts)
        return Affine(Joined(numbers, texts), scale, shift)

    def _encode_sparse(self, matrix: Any, for_training: bool) -> Affine:
        from scipy.sparse import csr_array

        dtype = float_dtype()
        n, d = matrix.shape
        unit = np.ones(d)
        offset = np.zeros(d)
        if self.offset is not None and self.unit is not None:
            unit = self.unit
            offset = self.offset
            matrix = csr_array(matrix, dtype=np.float64, copy=True)
            matrix.data = self._without_noise(matrix.data, matrix.indices)
            matrix = matrix - csr_array(np.ones((n, 1))) @ csr_array(offset[None])
            matrix = matrix.multiply(1 / unit).tocsr()
        if matrix.nnz and not -_LARGEST < float(matrix.data.min()) <= float(matrix.data.max()) < _LARGEST:
            entry = np.argmin(np.abs(matrix.data) < _LARGEST)
            index = np.searchsorted(matrix.indptr, entry, "right") - 1, matrix.indices[entry]
            raise _out_of_range(matrix.data[entry] * unit[index[1]] + offset[index[1]], index, self.columns)
        return Affine(
            pack(matrix, dtype, for_training), *jax.device_put((unit.astype(dtype), offset.astype(dtype)))
        )

    def _takes_as_a_table(self, X: UserRows) -> bool:
        """An array can stand for a table whose columns have no other names than their places."""
        if not isinstance(X, np.ndarray | jax.Array | list):
            return False
        names = list(dict.fromkeys(column.name for column in self.schema or ()))
        return bool(names) and names == list(range(len(names))) and not is_text(X)

    def read(self, X: UserRows) -> tuple[Any, list[str]]:
        """New rows, checked, and remarks on them. A DataFrame's columns are taken by name."""
        X = as_pandas(X)
        if self._takes_as_a_table(X):
            X = as_frame(X, width=len(self.by_column()))
        if self.schema is not None and (is_text(X) or (hasattr(X, "iloc") and not is_frame(X))):
            kind = "Series" if hasattr(X, "iloc") else "flat list or array"
            raise ValueError(f"X must be a DataFrame, but is a {kind}; for one row, write X.iloc[[0]]")
        if (is_frame(X) or type(X) in (list, tuple)) and not len(X):
            raise ValueError("X has no rows")
        if (self.words is not None) != is_text(X):
            wanted = (
                "numbers, but got texts" if self.words is None else "texts, so X must be a list of strings"
            )
            raise ValueError(f"the model was trained on {wanted}")
        if self.words is not None:
            return count_known(X, self.words, self.sections), []
        if self.schema is not None and is_frame(X):
            values, remarks = as_matrix(X, self.schema)
            return values, remarks + (about_new_gaps(X, self.schema) if self.fills_gaps else [])
        if any(column.kind != "number" for column in self.schema or ()) and len(X):
            raise ValueError(
                "the model was trained on a DataFrame with categories, dates or texts, so X must be one, "
                f"or an Arrow Table, but is a {type(X).__name__}"
            )
        if self.columns is not None and column_names(X) is not None:
            if missing := [name for name in self.columns if name not in X.columns]:
                raise ValueError(f"X lacks the columns {missing}, which the model was trained on")
            X = X[list(self.columns)]
        return self.as_in_training(as_table(X).values), []

    def as_in_training(self, values: Any) -> Any:
        if values.shape[1:] != self.shape:
            raise ValueError(
                f"the model was trained on rows of shape {self.shape}, but got {values.shape[1:]}"
            )
        if self.sparse == is_scipy(values) and not self.texts:
            return values
        from scipy.sparse import csr_array

        if self.texts:
            starts = itertools.accumulate(self.texts[:-1], initial=self.shape[0] - sum(self.texts))
            numbers, *texts = np.split(values, list(starts), axis=1)
            return Joined(numbers, tuple(map(csr_array, texts)))
        return csr_array(values.astype(float)) if self.sparse else values.toarray()


def learn_features(table: Table, live: np.ndarray, missing: bool, raw: bool = False) -> Features:
    """Find offsets and units from evenly spaced rows of positive weight. Medians ignore outliers."""
    values = table.values
    if isinstance(values, Joined):
        of_numbers = learn_features(table._replace(values=values.numbers), live, missing)
        texts = tuple(text.shape[1] for text in values.texts)
        return dataclasses.replace(of_numbers, shape=values.shape[1:], texts=texts)
    plain = Features(values.shape[1:], table.columns, table.words, is_scipy(values), missing, raw=raw)
    if table.schema is not None:
        plain = dataclasses.replace(
            plain, missing=True, schema=table.schema, gaps=bool(np.isnan(values).any())
        )
    if table.words is not None:
        return dataclasses.replace(plain, sections=table.sections)
    if raw or values.ndim != 2 or not values.shape[1]:
        return plain
    d = values.shape[1]
    sample, columns = _sample_of(values, live, _SAMPLE_ENTRIES)
    if np.any(np.abs(sample) >= 1e37):
        return plain
    suspect = ~_is_ordinary(sample)
    sample = sample[:, suspect]
    columns = columns[suspect]
    median = _median(sample)
    distance = np.abs(sample - median)
    noise = max(4 * np.finfo(values.dtype if values.dtype.kind == "f" else float).eps, _SUMS_ROUNDING)
    noisy = _is_noise(sample, distance, noise * np.abs(median))
    if noisy.any():
        constant = np.full(d, np.nan)
        constant[columns[noisy]] = median[noisy]
        plain = dataclasses.replace(plain, constant=constant, noise=float(noise))
        distance[(distance <= noise * np.abs(median)) & noisy] = 0
    spread = _median(distance)
    spread = np.where(spread > 0, spread, np.fmax.reduce(distance))
    spread = np.where(spread > 0, spread, 1)
    offset = np.zeros(d)
    offset[columns] = np.where(np.abs(median) > 64 * spread, median, 0).astype(float_dtype())
    unit = np.ones(d)
    unit[columns] = _units(values, columns, spread)
    if offset.any() or (unit != 1).any() or noisy.any():
        return dataclasses.replace(plain, offset=offset, unit=unit)
    return plain


def _sample_of(values: Any, live: np.ndarray, most_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced live rows in float64, and the numbers of their columns.

    Of a sparse X, it has only the columns that are mostly filled, as no other can have an offset.
    """
    rows = np.flatnonzero(live)
    d = values.shape[1]
    count = min(max(_SAMPLE_ENTRIES // d, 64), most_rows)
    sample = values[rows[:: max(len(rows) // count, 1)]]
    if not is_scipy(values):
        return sample.astype(np.float64), np.arange(d)
    columns = np.flatnonzero(2 * np.bincount(sample.indices, minlength=d) > sample.shape[0])
    return sample[:, columns].toarray().astype(np.float64), columns


def _is_ordinary(sample: np.ndarray) -> np.ndarray:
    """Whether a column's quartiles show that it needs no offset or unit. One sort settles most columns."""
    ordered = np.sort(np.ascontiguousarray(sample.T))
    middle = (len(sample) - 1) // 2
    reach = middle // 2
    low, median, high, top = ordered[:, [middle - reach, middle, middle + reach, -1]].T
    least_spread = np.minimum(median - low, high - median)
    is_near_zero = np.abs(median) <= 64 * least_spread
    return is_near_zero & (least_spread > 2.0**-29) & (top - ordered[:, 0] < 2.0**29)


def _is_noise(sample: np.ndarray, distance: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """Whether most of a column is within `rounding` of its median, and some of that differs from it.

    Whole numbers are exact, however large.
    """
    near = distance <= rounding
    noisy = (2 * near.sum(0) > np.sum(~np.isnan(sample), 0)) & np.any(near & (distance > 0), 0)
    noisy[noisy] = np.any(near[:, noisy] & (sample[:, noisy] != np.round(sample[:, noisy])), 0)
    return noisy


def _units(values: Any, columns: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """A power of two for each column of an extreme spread, and 1 for the rest."""
    exponent = np.round(np.log2(spread))
    exponent = np.where(np.abs(exponent) > 30, exponent.clip(-120, 120), 0)
    tiny = exponent < 0
    if tiny.any():  # Magnifying such a column must not carry an outlier out of range.
        whole = values[:, columns[tiny]]
        largest = np.fmax.reduce(np.abs(whole.toarray() if is_scipy(whole) else whole), dtype=float)
        exponent[tiny] = np.ceil(np.log2(largest / _MOST_MAGNIFIED)).clip(exponent[tiny], 0)
    return 2**exponent


def _median(sample: np.ndarray) -> np.ndarray:
    """The lower one, ignoring NaN. Sorting rows is several times faster than `np.median` down columns."""
    middle = (np.sum(~np.isnan(sample), 0) - 1) // 2
    return np.sort(np.ascontiguousarray(sample.T))[np.arange(len(middle)), middle]


def _out_of_range(value: Any, index: Any, columns: Any) -> ValueError:
    remedy = (
        "it is too large beside the others: rescale it"
        if np.isfinite(value)
        else "fill it in or drop the row"
    )
    remedy += ", or put jc.impute() first; trees take NaN in a dense X as it is" if np.isnan(value) else ""
    return ValueError(f"X has {value} at {place(index, columns)}; {remedy}")


def is_rounded(values: Any, features: Features) -> bool:
    """Whether X is stored with fewer digits than it came with."""
    return not (features.raw or features.words is not None or np.can_cast(values.dtype, float_dtype()))


def loses_digits(values: Any, features: Features, live: np.ndarray, every_digit: bool = False) -> bool:
    """Whether rounding would merge a cluster of values, or blur the difference of two large columns.

    A model that reads `every_digit`, as `time % 60` does, gets X with its offsets put back.
    """
    values = values.numbers if features.texts else values
    if values.ndim != 2 or not values.shape[1]:
        return False
    sample, columns = _sample_of(values, live, _SAMPLE_ROWS)
    centred = features.centred(sample, columns)
    if every_digit and _is_coarse(sample, centred):
        return True
    rounded = centred[:, np.any(_rounding(centred) > 0, 0)]
    return _has_crowd(rounded) or _has_small_difference(rounded)


def _rounding(values: np.ndarray) -> np.ndarray:
    return np.abs(values.astype(np.float32) - values)


def _is_coarse(sample: np.ndarray, centred: np.ndarray) -> bool:
    """Whether rounding moves a value by a half, or by a noticeable share of its column's range."""
    return bool(np.any(_rounding(sample) > np.fmin(_NOTICEABLE * np.fmax.reduce(np.abs(centred)), 0.49)))


def _has_crowd(sample: np.ndarray) -> bool:
    ordered = np.sort(np.ascontiguousarray(sample.T))
    steps = np.diff(ordered)
    near = (steps > 0) & (steps <= _crowded_width(ordered[:, 1:]))
    for column in ordered[near.sum(1) >= _CROWD - 1]:
        distinct = np.unique(column)
        last = distinct[_CROWD - 1 :]
        if np.any(last - distinct[: len(last)] <= _crowded_width(last)):
            return True
    return False


def _crowded_width(values: np.ndarray) -> np.ndarray:
    return _CROWDED_WITHIN * np.finfo(np.float32).eps / 2 * np.abs(values)


def _has_small_difference(sample: np.ndarray) -> bool:
    large = sample[:, np.sum(np.abs(sample) > _COARSE, 0) >= _CROWD]
    large = large[~np.isnan(large).any(1)]
    if min(large.shape) < 2:
        return False
    large = large - large.mean(0)
    lengths = np.linalg.norm(large, axis=0)
    return bool(np.linalg.svd(large / np.where(lengths > 0, lengths, 1), compute_uv=False)[-1] < _COLLINEAR)
