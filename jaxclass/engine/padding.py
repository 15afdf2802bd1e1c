"""Pad shapes up to a ladder of sizes, so that tables of about one size share their programs.

Added rows are copies of a real one with weight 0, and added columns are zeros. The less work a job is, the
further apart the rungs.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxclass.core.data import ClassWeights, Data, Matrix, Timeline, backend
from jaxclass.core.folds import UNUSED, Folds
from jaxclass.core.model import Params, Traits
from jaxclass.core.params import Ladder, resized
from jaxclass.core.rows import Streamed
from jaxclass.core.views import Affine, is_sparse

# Work is the entries of X, times the fits, times their outputs.
_NEGLIGIBLE_WORK = 2**23  # About a tenth of a second on a core.
_LIGHT_WORK = 2**27  # Less than a compile.
_MOST_COPIED = 2**24  # Entries of X. A larger one is not held twice.
_BEYOND_LINEAR = 16  # Times a linear fit's work, for the others.
_COARSE_ROWS = Ladder(2, least=64)
_FREE_ROWS = 512  # Up to so many, a call's time hardly depends on them.
_COARSE_COLUMNS = Ladder(2, least=8)
_MEDIUM = Ladder(4)  # It adds at most a quarter.
_FINE = Ladder(32)  # At most 3%, which is under a tenth even where work goes with the cube of the rows.
_FOLD_COUNTS = Ladder(1, least=32)
_NEGLIGIBLE_SCORES = 2**14
_FEW_ROWS = 256


@dataclasses.dataclass(frozen=True)
class Padding:
    """The sizes at which a job is compiled. None leaves an axis as it is.

    Attributes:
        coarse: The work is negligible, so tiles too may be larger than the job.
    """

    rows: int | None = None
    columns: int | None = None
    coarse: bool = False

    @staticmethod
    def of(traits: Traits, data: Data, fits: int) -> "Padding":
        X = data.X
        if not traits.padded_rows or isinstance(X, Streamed) or is_sparse(X):
            return Padding()
        entries = math.prod(X.shape)
        if entries > _MOST_COPIED:
            return Padding()
        has_columns = traits.padded_columns and X.ndim == 2
        outputs = fits * fits_within_one(traits, data) * (data.n_classes - 1)
        work = entries * outputs * (1 if has_columns else _BEYOND_LINEAR)
        if work > _LIGHT_WORK:
            return Padding(_FINE.above(len(X)))
        if not has_columns:
            return Padding(max(_MEDIUM.above(len(X)), _COARSE_ROWS.least))
        if work > _NEGLIGIBLE_WORK:
            return Padding(_MEDIUM.above(len(X)), _MEDIUM.above(X.shape[1]))
        rows = (_COARSE_ROWS if len(X) <= _FREE_ROWS else _MEDIUM).above(len(X))
        return Padding(rows, _COARSE_COLUMNS.above(X.shape[1]), coarse=True)

    def added_to(self, data: Data, folds: Folds) -> tuple[Data, Folds]:
        if self.rows is None:
            return data, folds
        weight = np.asarray(data.weight)
        added = self.rows - len(weight)
        rows = np.pad(np.arange(len(weight)), (0, added), constant_values=weight.argmax())

        def longer(array: Any) -> Any:
            return np.asarray(array)[rows]

        def longer_time(time: Timeline | None) -> Timeline | None:
            return jax.tree.map(longer, time)

        classes = data.class_weights
        if classes is None and data.y.ndim == 1:  # So that class weights need no program of their own.
            ones: Any = np.ones(data.n_classes, weight.dtype)
            classes = ClassWeights(data.y, ones, balanced=False)
        data = data.replace(
            X=with_columns(rows_of(data.X, rows), self.columns),
            y=longer(data.y),
            weight=np.pad(weight, (0, added)),
            group=jax.tree.map(longer, data.group),
            class_weights=classes and dataclasses.replace(classes, label=longer(classes.label)),
            time=longer_time(data.time),
        )
        ids: Any = np.pad(folds.ids, ((0, 0), (0, added)), constant_values=UNUSED)
        repeat: Any = np.pad(folds.repeat, (0, _FOLD_COUNTS.above(len(folds)) - len(folds)))
        return jax.device_put((data, Folds(ids, repeat, longer_time(folds.time))))

    def in_params(self, params: Params) -> Params:
        return resized(params, self.rows, self.columns)

    def taken_from(self, params: Params, X: Matrix) -> Params:
        """The parameters of a fit to the padded X, as those of a fit to X."""
        return resized(params, self.rows and len(X), self.columns and X.shape[1])

    def block(self, rows: int, folds: int) -> int:
        """The held-out rows that a fold scores at a time, for at least so many."""
        if self.rows is None:
            return rows
        if self.coarse and folds <= _FOLD_COUNTS.least:
            return self.rows // 4
        # From the padded rows, so that its rungs are theirs.
        share = math.ceil(self.rows / folds)
        return share if rows <= share <= 1.5 * rows else _MEDIUM.above(rows)


def inner_fits(traits: Traits) -> int:
    """How many fits of each inner candidate one fit holds."""
    return math.prod(len(folds) if isinstance(folds, Folds) else folds for folds in traits.inner_folds)


def fits_within_one(traits: Traits, data: Data) -> int:
    """One for each inner fold and each column of labels."""
    return inner_fits(traits) * math.prod(data.y.shape[1:])


def rows_of(X: Matrix, rows: np.ndarray) -> Matrix:
    """`X[rows]`. NumPy gathers them where it can, as JAX would compile that for each shape."""
    if isinstance(X, Affine):
        return dataclasses.replace(X, base=rows_of(X.base, rows))
    is_at_hand = isinstance(X, jax.Array) and (backend() == "cpu" or X.size <= _MOST_COPIED)
    return np.asarray(X)[rows] if is_at_hand else X[rows]


def with_columns(X: Matrix, columns: int | None) -> Matrix:
    if columns is None:
        return X
    added = 0, columns - X.shape[1]
    if not isinstance(X, Affine):
        return np.pad(X, ((0, 0), added))
    scale: Any = np.pad(X.scale, added, constant_values=1)
    shift: Any = np.pad(X.shift, added)
    return Affine(with_columns(X.base, columns), scale, shift)


def most_columns(columns: int) -> int:
    """No ladder pads them to more."""
    return _COARSE_COLUMNS.above(columns)


def columns_to_predict(traits: Traits, X: Matrix) -> int | None:
    """The padded width of new rows, where the model allows one and it costs next to nothing."""
    is_narrow = not is_sparse(X) and X.ndim == 2 and X.shape[1] <= _NEGLIGIBLE_SCORES // _COARSE_ROWS.least
    return _COARSE_COLUMNS.above(X.shape[1]) if traits.padded_columns and is_narrow else None


def table_shape(folds: int, width: int, scores_a_row: int) -> tuple[int, int]:
    """The padded `[folds, width]` of held-out rows, for a metric."""
    coarse = Ladder(1, least=16).above(folds), Ladder(1, least=_FEW_ROWS).above(width)
    if math.prod(coarse) * scores_a_row <= _NEGLIGIBLE_SCORES:
        return coarse
    return _MEDIUM.above(folds), _MEDIUM.above(width)


def block_of_rows(n: int, width: int, most_entries: int, at_once: bool = False) -> int:
    """How many of n rows to take at a time: a power of 16, so that few programs serve any n."""
    most = 2 ** (most_entries // width).bit_length()
    if at_once:  # Each block of a sparse X may have a shape of its own, and each call reads bulky parameters.
        return min(Ladder(1).above(n), most)
    wanted = max(n, min(_NEGLIGIBLE_SCORES // width, _FEW_ROWS))
    return min(16 ** ((wanted.bit_length() - 1) // 4), most)


def row_by_row(program: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """`program(*arrays)`, if it treats each row by itself, through blocks of a few sizes."""
    n = len(arrays[0])
    size = block_of_rows(n, math.prod(arrays[0].shape[1:]), _MOST_COPIED)
    blocks = (np.minimum(np.arange(first, first + size), n - 1) for first in range(0, n, size))
    return np.concatenate([program(*(array[rows] for array in arrays)) for rows in blocks])[:n]
