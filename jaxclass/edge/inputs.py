"""Check the user's rows, labels and weights on the host, and make Data of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclass.core.data import Data
from jaxclass.core.folds import is_concrete, require_count
from jaxclass.core.model import Model, draws_batches, takes_missing
from jaxclass.core.rows import Streamed
from jaxclass.edge.columns import is_frame
from jaxclass.edge.features import Features, float_dtype, learn_features
from jaxclass.edge.frames import about_columns, about_order, spelled_alike
from jaxclass.edge.memory import require_room
from jaxclass.edge.tables import Table, learn_table
from jaxclass.edge.targets import label_matrix
from jaxclass.edge.wording import label
from jaxclass.selection.placements import Placement

_DEFAULT = Placement()


class Prepared(NamedTuple):
    data: Data
    classes: np.ndarray
    features: Features
    targets: np.ndarray | None  # The names of the columns of a matrix of labels.
    remarks: tuple[str, ...] = ()


def data(X: Any, y: Any, weights: Any = None, groups: Any = None, *, n_classes: int | None = None) -> Data:
    """Check X, y, weights and groups, and put them on the device as Data, for the pure layer.

    Labels become their ranks in sorted order, and a 0/1 matrix stays as it is. With `n_classes`, they must
    be class numbers already; that also allows a traced y. Traced arguments cannot be checked. NaN in a dense
    X is kept, for trees; other models then report a failed fit.

    >>> data([[0.5], [1.5], [2.5]], ["dog", "cat", "dog"]).y.tolist()
    [1, 0, 1]
    """
    table = None if _is_traced(X) else read_table(X, None if _is_traced(weights) else weights)
    n = len(X) if table is None else table.values.shape[0]
    if _is_traced(y) and n_classes is None:
        raise ValueError("traced labels cannot be counted; pass n_classes=, with y as class numbers")
    if not _is_traced(y) and (matrix := label_matrix(y, n)):
        y, n_classes = matrix[0], 2
    elif n_classes is None:
        classes, y = _labels(y, n)
        n_classes = len(classes)
    else:
        require_count("n_classes", n_classes, 2)
        y = y.astype(jnp.int32) if _is_traced(y) else _class_numbers(y, n, n_classes)
    weight = weights if _is_traced(weights) else row_weights(weights, n)
    if table is not None:
        live = np.ones(n, bool) if _is_traced(weight) else weight > 0
        X = learn_features(table, live, missing=True).encode(table.values)
    group = groups if groups is None or _is_traced(groups) else ranks("groups", groups, n)[1]
    return _on_device(X, y, weight, group, n_classes)


def prepare(
    X: Any,
    y: Any,
    weights: Any,
    groups: Any,
    models: Sequence[Model],
    positive: Any = None,
    where: Placement = _DEFAULT,
) -> Prepared:
    """Like `data`, for these models, keeping what is needed to take new rows and give labels back."""
    if _is_traced((X, y, weights, groups)):
        raise TypeError(
            "this runs on the host, not under jit, vmap or grad; use model.fit or jc.cv_loss there"
        )
    table = read_table(X, weights)
    n, given = table.values.shape[0], y
    remarks = about_order(X, y=y, weights=weights, groups=groups)
    weight = row_weights(weights, n)
    if matrix := label_matrix(y, n):
        (y, targets), classes = matrix, np.arange(2)
        if not np.ptp(y[weight > 0], axis=0).any():
            raise ValueError("every target of y has only one class among the rows of positive weight")
    else:
        (classes, y), targets = _labels(y, n), None
        if len(seen := np.unique(y[weight > 0])) < 2:
            raise ValueError(
                f"only one class, {label(classes, seen[0])}, has rows of positive weight; two are needed"
            )
        if alike := spelled_alike(name for name in classes.tolist() if isinstance(name, str)):
            remarks.append(f"y has {alike} as different classes. Spell them one way.")
    if positive is not None:
        classes, y = _positive_last(positive, classes, y)
    group = None if groups is None else ranks("groups", groups, n)[1]
    raw = all(map(draws_batches, models))
    streamed = raw and isinstance(X, np.memmap) and targets is None
    if not streamed:
        require_room(
            table.values, min(table.values.dtype.itemsize if raw else 8, float_dtype().itemsize), where
        )
    features = learn_features(table, weight > 0, all(map(takes_missing, models)), raw)
    values = features.encode(table.values)
    if streamed:
        values = Streamed(values)
    remarks += about_columns(X, table.schema, given) if table.schema else []
    stays = where.parts > 1  # On the host, as no one device need have room for it.
    placed = _on_device(None if stays else values, y, weight, group, len(classes))
    return Prepared(placed.replace(X=values) if stays else placed, classes, features, targets, tuple(remarks))


def read_table(X: Any, weights: Any) -> Table:
    return learn_table(X, row_weights(weights, len(X)) if is_frame(X) and len(X) else None)


def _positive_last(positive: Any, classes: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = classes.tolist()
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


def _on_device(X: Any, y: Any, weight: Any, group: Any, n_classes: int) -> Data:
    return jax.device_put(Data(_own_copy(X) if isinstance(X, np.ndarray) else X, y, weight, group, n_classes))


def _own_copy(X: np.ndarray) -> jax.Array:
    """A CPU may share memory with the user's array, whatever `may_alias` says."""
    placed = jax.device_put(X)
    if isinstance(placed, jax.core.Tracer) or placed.unsafe_buffer_pointer() == X.ctypes.data:
        placed = jax.device_put(placed, may_alias=False)
    return jax.block_until_ready(placed)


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
    (distinct, place), known = ranks("y", y, n), {name: i for i, name in enumerate(classes.tolist())}
    if stray := [name for name in distinct.tolist() if name not in known]:
        raise ValueError(f"y has the label {stray[0]!r}, but the model's classes are {list(known)[:20]}")
    return np.array([known[name] for name in distinct.tolist()], np.int32)[place]


def _is_traced(value: Any) -> bool:
    if isinstance(value, list):
        return False
    if isinstance(value, tuple):
        return any(map(_is_traced, value))
    return not is_concrete([leaf for leaf in jax.tree.leaves(value) if isinstance(leaf, jax.Array)])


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
    return distinct, place.astype(np.int32)


def _labels(y: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    classes, place = ranks("y", y, n)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {label(classes, 0)}; two are needed")
    if len(classes) > max(n // 2, 20) and classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            f"y has {len(classes)} distinct fractional values in {n} rows: a quantity, not classes"
        )
    return classes, place


def _class_numbers(y: Any, n: int, n_classes: int) -> np.ndarray:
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
    for key, factor in class_weight.items():
        if key not in labels:
            raise ValueError(f"class_weight names {key!r}, but the classes are {labels}")
        if np.asarray(factor).dtype.kind not in "iuf" or not 0 < factor < np.inf:
            raise ValueError(f"class_weight must be positive and finite, but is {factor!r} for {key!r}")
    return np.array([class_weight.get(name, 1) for name in labels], float_dtype()), False
