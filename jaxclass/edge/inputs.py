"""Make Data of the user's rows, labels and weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from jaxclass.core.data import Data
from jaxclass.core.folds import is_concrete, require_count
from jaxclass.core.model import Model, draws_batches, takes_missing
from jaxclass.core.precision import float_dtype
from jaxclass.core.rows import Streamed
from jaxclass.edge import notes
from jaxclass.edge.columns import is_frame
from jaxclass.edge.digits import Float64Source, is_rounded, loses_digits
from jaxclass.edge.features import Features, learn_features
from jaxclass.edge.frames import about_columns, require_no_label_column, require_same_order, spelled_alike
from jaxclass.edge.labels import class_numbers, positive_last, ranks, read_labels, row_weights
from jaxclass.edge.memory import require_room
from jaxclass.edge.tables import Table, learn_table
from jaxclass.edge.targets import label_matrix
from jaxclass.edge.wording import label
from jaxclass.selection.placements import Placement

_DEFAULT = Placement()
_DIGITS_LOST = (
    "float32 cannot hold the digits in which some values of X differ, and the pure layer keeps to JAX's "
    "precision. Enable jax_enable_x64, or use jc.fit or jc.cross_validate, which use float64 if need be."
)


class Prepared(NamedTuple):
    data: Data
    classes: np.ndarray
    features: Features
    targets: np.ndarray | None  # The names of the columns of a matrix of labels.
    remarks: tuple[str, ...] = ()
    float64_X: Float64Source | None = None
    needs_float64: bool = False


def data(X: Any, y: Any, weights: Any = None, groups: Any = None, *, n_classes: int | None = None) -> Data:
    """Check X, y, weights and groups, and put them on the device as Data, for the pure layer.

    Labels become their ranks in sorted order, and a 0/1 matrix stays as it is. With `n_classes`, they must
    be class numbers already; that also allows a traced y. Traced arguments cannot be checked. NaN in a dense
    X is kept, for trees; other models then report a failed fit.

    >>> data([[0.5], [1.5], [2.5]], ["dog", "cat", "dog"]).y.tolist()
    [1, 0, 1]
    """
    require_same_order(X=X, y=y, weights=weights, groups=groups)
    table = None if _is_traced(X) else read_table(X, None if _is_traced(weights) else weights)
    n = len(X) if table is None else table.values.shape[0]
    if _is_traced(y) and n_classes is None:
        raise ValueError("traced labels cannot be counted; pass n_classes=, with y as class numbers")
    if not _is_traced(y) and (matrix := label_matrix(y, n)):
        y, n_classes = matrix[0], 2
    elif n_classes is None:
        classes, y = read_labels(y, n)
        n_classes = len(classes)
    else:
        require_count("n_classes", n_classes, 2)
        y = y.astype(jnp.int32) if _is_traced(y) else class_numbers(y, n, n_classes)
    weight = weights if _is_traced(weights) else row_weights(weights, n)
    if table is not None:
        live = np.ones(n, bool) if _is_traced(weight) else weight > 0
        features = learn_features(table, live, missing=True)
        X = features.encode(table.values)
        if is_rounded(table.values, features) and loses_digits(table.values, features, live):
            notes.warn([_DIGITS_LOST])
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
    require_same_order(X=X, y=y, weights=weights, groups=groups)
    table = read_table(X, weights)
    n, given = table.values.shape[0], y
    remarks = []
    weight = row_weights(weights, n)
    if matrix := label_matrix(y, n):
        (y, targets), classes = matrix, np.arange(2)
        if not np.ptp(y[weight > 0], axis=0).any():
            raise ValueError("every target of y has only one class among the rows of positive weight")
    else:
        (classes, y), targets = read_labels(y, n), None
        if len(seen := np.unique(y[weight > 0])) < 2:
            raise ValueError(
                f"only one class, {label(classes, seen[0])}, has rows of positive weight; two are needed"
            )
        if alike := spelled_alike(name for name in classes.tolist() if isinstance(name, str)):
            remarks.append(f"y has {alike} as different classes. Spell them one way.")
    if table.schema:
        require_no_label_column(X, given)
    if positive is not None:
        classes, y = positive_last(positive, classes, y)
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
    remarks += about_columns(X, table.schema) if table.schema else []
    stays = where.parts > 1  # On the host, as no one device need have room for it.
    placed = _on_device(None if stays else values, y, weight, group, len(classes))
    placed = placed.replace(X=values if stays else placed.X, provisional=True)
    rounded = is_rounded(table.values, features)
    source = Float64Source(X if rounded else None, features, placed.X, where)
    needs_float64 = rounded and loses_digits(table.values, features, weight > 0, models)
    return Prepared(placed, classes, features, targets, tuple(remarks), source, needs_float64)


def read_table(X: Any, weights: Any) -> Table:
    return learn_table(X, row_weights(weights, len(X)) if is_frame(X) and len(X) else None)


def _on_device(X: Any, y: Any, weight: Any, group: Any, n_classes: int) -> Data:
    return jax.device_put(Data(_own_copy(X) if isinstance(X, np.ndarray) else X, y, weight, group, n_classes))


def _own_copy(X: np.ndarray) -> jax.Array:
    """A CPU may share memory with the user's array, whatever `may_alias` says."""
    placed = jax.device_put(X)
    if isinstance(placed, Tracer) or placed.unsafe_buffer_pointer() == X.ctypes.data:
        placed = jax.device_put(placed, may_alias=False)
    return jax.block_until_ready(placed)


def _is_traced(value: Any) -> bool:
    if isinstance(value, list):
        return False
    if isinstance(value, tuple):
        return any(map(_is_traced, value))
    return not is_concrete([leaf for leaf in jax.tree.leaves(value) if isinstance(leaf, jax.Array)])
