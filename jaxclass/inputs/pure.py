"""Read the arguments of the pure layer, any of which may be traced, into Data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclass.core.checks import is_traced, require_count, warn
from jaxclass.core.data import Data
from jaxclass.inputs.arrays import Table, UserRows, as_pandas, as_table, is_frame
from jaxclass.inputs.features import is_rounded, learn_features, loses_digits
from jaxclass.inputs.frames import numeric_table
from jaxclass.inputs.labels import (
    UserColumn,
    class_numbers,
    label_matrix,
    ranks,
    read_labels,
    require_same_order,
    row_weights,
)
from jaxclass.inputs.task import on_device

_DIGITS_LOST = (
    "float32 cannot hold the digits in which some values of X differ, and the pure layer keeps to JAX's "
    "precision. Enable jax_enable_x64, or use jc.fit or jc.cross_validate, which use float64 if need be."
)


def data(
    X: UserRows,
    y: UserColumn,
    weights: UserColumn = None,
    groups: UserColumn = None,
    *,
    n_classes: int | None = None,
) -> Data:
    """Check X, y, weights and groups, and put them on the device as Data, for the pure layer.

    Labels become their ranks in sorted order, and a 0/1 matrix stays as it is. With `n_classes`, they must
    be class numbers already; that also allows a traced y. Traced arguments cannot be checked. NaN in a dense
    X is kept, for trees; other models then report a failed fit.

    >>> data([[0.5], [1.5], [2.5]], ["dog", "cat", "dog"]).y.tolist()
    [1, 0, 1]
    """
    require_same_order(X=X, y=y, weights=weights, groups=groups)
    X, y, weights, groups = map(as_pandas, (X, y, weights, groups))
    table = None if is_traced(X) else _read_table(X, None if is_traced(weights) else weights)
    n = len(X) if table is None else table.values.shape[0]
    if is_traced(y) and n_classes is None:
        raise ValueError("traced labels cannot be counted; pass n_classes=, with y as class numbers")
    matrix = None if is_traced(y) else label_matrix(y, n)
    if matrix:
        y, _ = matrix
        n_classes = 2
    elif n_classes is None:
        classes, y = read_labels(y, n)
        n_classes = len(classes)
    else:
        require_count("n_classes", n_classes, 2)
        y = y.astype(jnp.int32) if is_traced(y) else class_numbers(y, n, n_classes)
    weight: Any = weights if is_traced(weights) else row_weights(weights, n)
    if table is not None:
        live = np.ones(n, bool) if is_traced(weight) else weight > 0
        features = learn_features(table, live, missing=True)
        X = features.encode(table.values)
        if is_rounded(table.values, features) and loses_digits(table.values, features, live):
            warn([_DIGITS_LOST])
    group: Any = groups if groups is None or is_traced(groups) else ranks("groups", groups, n)[1]
    return jax.device_put(Data(on_device(X), y, weight, group, n_classes))


def _read_table(X: UserRows, weights: UserColumn) -> Table:
    if not is_frame(X) or 0 in X.shape:
        return as_table(X)
    table, remarks = numeric_table(X, row_weights(weights, len(X)) > 0)
    warn(remarks)
    return table
