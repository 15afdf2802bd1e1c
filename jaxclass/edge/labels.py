"""Check what the user gives for each row: labels, groups and weights."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxclass.core.precision import float_dtype
from jaxclass.edge.columns import composed
from jaxclass.edge.targets import label_matrix
from jaxclass.edge.wording import label

_FEW_CLASSES = 20  # So many numbers are always classes.
_ROWS_OF_A_CLASS = 10  # And so are those with this many rows on average.
_LEAST_ROWS_OF_A_CLASS = 2.5  # With fewer on average, a third of them or more have one row.
_SHARE_SEEN_ONCE = 1 / 8  # Of the distinct values. Classes of five rows on average have 3% of one row.


def count_rows(y: Any) -> int:
    if not hasattr(y, "__len__") or not (n := (getattr(y, "shape", None) or [len(y)])[0]):
        raise ValueError(f"y must have a label for each row, but is {y!r}")
    return n


def known_labels(y: Any, n: int, classes: np.ndarray, targets: np.ndarray | None) -> np.ndarray:
    """New rows' labels, as the class numbers or the 0/1 matrix of a fitted model."""
    if targets is not None:
        if not (matrix := label_matrix(y, n)) or len(matrix[1]) != len(targets):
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


def respelled(y: Any, n: int, classes: np.ndarray) -> np.ndarray:
    """The labels y, in the Unicode forms of `classes`."""
    distinct, place = ranks("y", y, n)
    return np.array(as_known(distinct.tolist(), classes), object)[place]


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


def read_labels(y: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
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


def class_numbers(y: Any, n: int, n_classes: int) -> np.ndarray:
    array = _one_per_row("y", y, n)
    if (stray := ~np.isin(array, np.arange(n_classes))).any():
        row = int(np.argmax(stray))
        raise ValueError(
            f"with n_classes={n_classes}, y must be 0 to {n_classes - 1}, but row {row} has {array[row]}"
        )
    return array.astype(np.int32)


def row_weights(weights: Any, n: int) -> np.ndarray:
    if weights is None:
        return np.ones(n, float_dtype())
    try:
        array = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as problem:
        raise ValueError(f"weights must be one number for each row: {problem}") from None
    array = _one_per_row("weights", array, n)
    if (bad := ~(np.isfinite(array) & (array >= 0))).any():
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
    labels = classes.tolist()
    class_weight = dict(zip(as_known(class_weight, classes), class_weight.values(), strict=True))
    for key, factor in class_weight.items():
        if key not in labels:
            raise ValueError(f"class_weight names {key!r}, but the classes are {labels}")
        if np.asarray(factor).dtype.kind not in "iuf" or not 0 < factor < np.inf:
            raise ValueError(f"class_weight must be positive and finite, but is {factor!r} for {key!r}")
    return np.array([class_weight.get(name, 1) for name in labels], float_dtype()), False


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
