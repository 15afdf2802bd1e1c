"""Check what the user gives for each row: labels, groups and weights."""

import collections
import itertools
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from jaxclass.core.checks import label
from jaxclass.core.data import count_of_outputs, float_dtype
from jaxclass.inputs.arrays import as_pandas, is_scipy
from jaxclass.inputs.columns import composed

_FEW_CLASSES = 20  # So many numbers are always classes.
_ROWS_OF_A_CLASS = 10  # And so are those with this many rows on average.
_LEAST_ROWS_OF_A_CLASS = 2.5  # With fewer on average, a third of them or more have one row.
_SHARE_SEEN_ONCE = 1 / 8  # Of the distinct values. Classes of five rows on average have 3% of one row.
_MADE_FOR = "_row_index"

T = TypeVar("T")

UserColumn: TypeAlias = Any  # The user's value for each row: a list, an array or a pandas Series.


class Labels(NamedTuple):
    y: np.ndarray  # Class numbers, or a 0/1 matrix.
    classes: np.ndarray
    targets: np.ndarray | None = None  # The names of a matrix's columns.
    notes: tuple[str, ...] = ()

    @property
    def outputs(self) -> int:
        """One for two classes, and otherwise one for each class or target."""
        return count_of_outputs(len(self.classes)) if self.targets is None else len(self.targets)


def read_y(y: UserColumn, weight: np.ndarray, positive: Any) -> Labels:
    """The labels to train on, of which the rows of positive weight must have two classes."""
    live = weight > 0
    matrix = label_matrix(y, len(weight))
    if matrix:
        numbers, targets = matrix
        if not np.ptp(numbers[live], axis=0).any():
            raise ValueError("every target of y has only one class among the rows of positive weight")
        labels = Labels(numbers, np.arange(2), targets)
    else:
        classes, numbers = read_labels(y, len(weight))
        seen = np.unique(numbers[live])
        if len(seen) < 2:
            raise ValueError(
                f"only one class, {label(classes, seen[0])}, has rows of positive weight; two are needed"
            )
        alike = spelled_alike(name for name in classes.tolist() if isinstance(name, str))
        notes = (f"y has {alike} as different classes. Spell them one way.",) if alike else ()
        labels = Labels(numbers, classes, notes=notes)
    if positive is None:
        return labels
    classes, numbers = positive_last(positive, labels.classes, labels.y)
    return labels._replace(y=numbers, classes=classes)


def label_matrix(y: UserColumn, n: int) -> tuple[np.ndarray, np.ndarray] | None:
    """y as 0/1 `[n, targets]`, and the targets' names; or None if it has one label a row."""
    y = as_pandas(y)
    try:
        matrix: Any = np.asarray(y.toarray() if is_scipy(y) else y)
    except ValueError:
        matrix = np.empty(0, object)
    if matrix.dtype == object and matrix.ndim == 1 and any(isinstance(row, list | tuple | set) for row in y):
        raise ValueError(
            "y holds a list of labels for each row; make it a 0/1 matrix [rows, targets], "
            "as scikit-learn's MultiLabelBinarizer does"
        )
    if matrix.ndim != 2:
        return None
    if matrix.shape[1] < 2:
        raise ValueError(f"y has shape {matrix.shape}; for one label a row, pass np.ravel(y)")
    if len(matrix) != n:
        raise ValueError(f"X has {n} rows, but y has {len(matrix)}")
    names = np.asarray(getattr(y, "columns", range(matrix.shape[1])))
    stray = _strays(matrix)
    if stray.any():
        row, column = np.argwhere(stray)[0]
        raise ValueError(
            f"a matrix of labels must hold 0 and 1, but row {row}, column {names.tolist()[column]!r} "
            f"has {matrix[row, column]}"
        )
    return matrix.astype(np.int8), names


def _strays(matrix: np.ndarray) -> np.ndarray:
    """Which cells are neither 0 nor 1."""
    if matrix.dtype == object:
        import pandas

        matrix = np.where(pandas.isna(matrix), np.nan, matrix)  # pandas.NA cannot be compared.
    return (matrix != 0) & (matrix != 1)


def require_same_order(**arguments: Any) -> None:
    """Refuse pandas objects that have one index in different orders, as rows are paired by position.

    Folds count as having the index of the column that they were made from.
    """
    indexes = {name: _index_of(value) for name, value in arguments.items()}
    indexes = {name: index for name, index in indexes.items() if index is not None}
    for (first, wanted), (name, index) in itertools.combinations(indexes.items(), 2):
        if index.equals(wanted) or collections.Counter(index) != collections.Counter(wanted):
            continue
        problem = f"{first} and {name} have the same index in different orders"
        if not hasattr(arguments[name], "iloc"):
            raise ValueError(f"{problem}. Make the {name} from rows that are in the order of {first}")
        raise ValueError(
            f"{problem}. To pair their rows by index, "
            f"pass {name}.loc[{first}.index]; to pair them by position, pass {name}.to_numpy()"
        )


def _index_of(value: Any) -> Any:
    """The pandas index of its rows, or None."""
    if hasattr(value, "get_indexer"):  # It is an index itself, as of times.
        return value
    return value.index if hasattr(value, "iloc") else getattr(value, _MADE_FOR, None)


def with_index_of(folds: T, *columns: UserColumn) -> T:
    """`folds`, which now know the index of these columns. It is no field, so JAX and files never see it."""
    indexes = [index for index in map(_index_of, columns) if index is not None]
    vars(folds)[_MADE_FOR] = indexes[0] if indexes else None
    return folds


def spelled_alike(texts: Iterable[str]) -> list[str]:
    """The first distinct texts that differ only in letter case, padding, Unicode form or a final period."""
    spellings = collections.defaultdict(list)
    for text in texts:
        spellings[unicodedata.normalize("NFKC", text).strip().casefold().removesuffix(".")].append(text)
    return next((alike for alike in spellings.values() if len(alike) > 1), [])


def count_rows(y: UserColumn) -> int:
    n = (getattr(y, "shape", None) or [len(y)])[0] if hasattr(y, "__len__") else 0
    if not n:
        raise ValueError(f"y must have a label for each row, but is {y!r}")
    return n


def known_labels(y: UserColumn, n: int, classes: np.ndarray, targets: np.ndarray | None) -> np.ndarray:
    """New rows' labels, as the class numbers or the 0/1 matrix of a fitted model."""
    if targets is not None:
        matrix = label_matrix(y, n)
        if not matrix or len(matrix[1]) != len(targets):
            raise ValueError(f"y must be a 0/1 matrix of {len(targets)} targets, as it was in training")
        names = matrix[1].tolist()
        by_name = set(names) == set(targets.tolist())
        return matrix[0][:, [names.index(name) for name in targets.tolist()]] if by_name else matrix[0]
    distinct, place = ranks("y", y, n)
    known = {name: number for number, name in enumerate(classes.tolist())}
    names = as_known(distinct.tolist(), classes)
    if stray := [name for name in names if name not in known]:
        raise ValueError(f"y has the label {stray[0]!r}, but the model's classes are {list(known)[:20]}")
    return np.array([known[name] for name in names], np.int32)[place]


def as_known(names: Iterable[Any], classes: np.ndarray) -> list[Any]:
    """Each name as `classes` spells it, where the two differ only in Unicode form."""
    texts = [name for name in classes.tolist() if isinstance(name, str)]
    spellings = {composed(text): text for text in texts} | {text: text for text in texts}
    return [
        spellings.get(name, spellings.get(composed(name), name)) if isinstance(name, str) else name
        for name in names
    ]


def _one_per_row(name: str, values: Any, n: int) -> np.ndarray:
    if isinstance(values, str):
        raise ValueError(f"{name} must have one value for each row; for a column, pass X[{values!r}] itself")
    array = np.asarray(values)
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray) and len(set(map(type, values))) > 1:
        array = np.asarray(values, object)  # NumPy would turn a NaN or a number among strings into text.
    if array.ndim != 1:
        raise ValueError(
            f"{name} must have one value for each row, shape ({n},), but has shape {array.shape}"
        )
    if len(array) != n:
        raise ValueError(f"X has {n} rows, but {name} has {len(array)}")
    return array


def ranks(name: str, values: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in sorted order, and each row's place among them."""
    array = _one_per_row(name, values, n)
    if array.dtype.kind == "O":
        import pandas

        missing = pandas.isna(array)
    else:
        missing = ~np.isfinite(array) if array.dtype.kind in "fmM" else np.zeros(n, bool)
    if missing.any():
        row = int(np.argmax(missing))
        raise ValueError(f"{name} has {array[row]} at row {row}; fill it in or drop the row")
    try:
        distinct, place = np.unique(array, return_inverse=True)
    except TypeError:
        row = next((i for i, value in enumerate(array) if type(value) is not type(array[0])), 0)
        raise ValueError(
            f"{name} cannot be sorted: row 0 has {array[0]!r} and row {row} has {array[row]!r}"
        ) from None
    if len(distinct) and isinstance(distinct[0], str):
        distinct, merged = _one_form_each(distinct)
        place = merged[place]
    return distinct, place.astype(np.int32)


def _one_form_each(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The texts, less any that is another Unicode form of a later one; and each one's place among those."""
    forms = list(map(composed, texts.tolist()))
    last = {form: index for index, form in enumerate(forms)}
    kept, place = np.unique([last[form] for form in forms], return_inverse=True)
    return texts[kept], place


def is_categorical(values: Any) -> bool:
    return getattr(getattr(values, "dtype", None), "name", None) == "category"


def read_labels(y: UserColumn, n: int) -> tuple[np.ndarray, np.ndarray]:
    classes, place = ranks("y", y, n)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {label(classes, 0)}; two are needed")
    if not is_categorical(y) and _is_quantity(np.array(classes.tolist()), np.bincount(place)):
        name = "y" if getattr(y, "name", None) is None else f"y, the column {y.name!r},"
        raise ValueError(
            f"{name} has {len(classes)} distinct numbers in {n} rows: a quantity, not classes. Cut it into "
            "ranges; or, if they are classes, pass them as texts or as a pandas category"
        )
    return classes, place


def _is_quantity(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether these are many numbers, with few rows each, that do not count up as class numbers do."""
    if values.dtype.kind not in "iuf" or len(values) <= _FEW_CLASSES:
        return False
    if counts.mean() >= _ROWS_OF_A_CLASS or np.mean(counts == 1) <= _SHARE_SEEN_ONCE:
        return False
    if (values % 1).any() or values[0] < 0:
        return True
    size = float(values[-1]) + 1
    if counts.mean() < _LEAST_ROWS_OF_A_CLASS:  # Then they must leave no number out, from 0 or from 1.
        return bool(len(values) < size - min(values[0], 1))
    # A sample of numbered classes covers each quarter of its range alike. A quantity thins out at an end.
    used = np.histogram(values, 4, (0, size))[0]
    return bool(used.min() < size / 4 / 2)


def class_numbers(y: UserColumn, n: int, n_classes: int) -> np.ndarray:
    array = _one_per_row("y", y, n)
    stray = ~np.isin(array, np.arange(n_classes))
    if stray.any():
        row = int(np.argmax(stray))
        raise ValueError(
            f"with n_classes={n_classes}, y must be 0 to {n_classes - 1}, but row {row} has {array[row]}"
        )
    return array.astype(np.int32)


def row_weights(weights: UserColumn, n: int) -> np.ndarray:
    if weights is None:
        return np.ones(n, float_dtype())
    try:
        array = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as problem:
        raise ValueError(f"weights must be one number for each row: {problem}") from None
    array = _one_per_row("weights", array, n)
    bad = ~(np.isfinite(array) & (array >= 0))
    if bad.any():
        row = int(np.argmax(bad))
        raise ValueError(f"weights must be finite and not negative, but row {row} has {array[row]}")
    if not array.any():
        raise ValueError("all weights are zero, so there are no rows")
    # Only ratios matter, and sums must fit in float32.
    return (array if 1e-9 < array.max() < 1e9 else array / array.max()).astype(float_dtype())


def class_factors(class_weight: Any, classes: np.ndarray) -> tuple[np.ndarray | None, bool]:
    """`class_weight` as (a factor for each class or None, whether to balance)."""
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return None, class_weight is not None
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be "balanced" or a dict by label, but is {class_weight!r}')
    factors = np.ones(len(classes), float_dtype())
    for number, (key, factor) in zip(
        weighed_classes(class_weight, classes), class_weight.items(), strict=True
    ):
        if np.asarray(factor).dtype.kind not in "iuf" or not 0 < factor < np.inf:
            raise ValueError(f"class_weight must be positive and finite, but is {factor!r} for {key!r}")
        factors[number] = factor
    return factors, False


def weighed_classes(keys: Iterable[Any], classes: np.ndarray) -> list[int]:
    """The class number of each label that `class_weight` names."""
    labels = classes.tolist()
    known = as_known(keys, classes)
    if unknown := [key for key in known if key not in labels]:
        raise ValueError(f"class_weight names {unknown[0]!r}, but the classes are {labels}")
    return list(map(labels.index, known))


def positive_last(positive: Any, classes: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = classes.tolist()
    (positive,) = as_known([positive], classes)
    if y.ndim == 2:
        raise ValueError("positive= needs one label a row; in a matrix of labels, 1 is positive")
    if positive not in labels:
        raise ValueError(f"positive is {positive!r}, but the classes are {labels[:20]}")
    if len(labels) > 2:
        raise ValueError(
            f"positive= needs two classes, but y has {len(labels)}; for one against the rest, make the "
            f"labels y == {positive!r}"
        )
    return (classes, y) if labels.index(positive) else (classes[::-1], 1 - y)
