"""Drop the padding that static shapes force on fitted parameters."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxclass.core.sparse import Sparse
from jaxclass.edge.packing import pack, unpack
from jaxclass.models.kernel_svm import SupportRows


def compact(params: Any) -> Any:
    """`params`, with each kernel machine cut down to its support rows."""

    def is_padded(node: Any) -> bool:
        return isinstance(node, SupportRows)

    return jax.tree.map(
        lambda node: _support_only(node) if is_padded(node) else node, params, is_leaf=is_padded
    )


def _support_only(params: SupportRows) -> SupportRows:
    axis, base = params.support.ndim - 1, params.rows.base  # Axes of targets may come first.
    needed = np.moveaxis(np.asarray(params.coefficients) != 0, axis, 0)
    keep = np.flatnonzero(needed.reshape(len(needed), -1).any(1))
    keep = keep if len(keep) else np.zeros(1, int)

    def kept(array: Any) -> Any:
        return jax.device_put(np.asarray(array).take(keep, axis))

    if not isinstance(base, Sparse):
        base = kept(base)
    elif axis == 0:
        base = pack(unpack(base)[keep], base.dtype, for_training=True)
    else:
        each = (
            jax.tree.map(lambda leaf, at=at: leaf[at], base) for at in np.ndindex(params.support.shape[:-1])
        )
        rows = np.stack([unpack(one)[keep].toarray() for one in each])
        base = jax.device_put(rows.reshape(*params.support.shape[:-1], *rows.shape[1:]))
    return dataclasses.replace(
        params,
        rows=dataclasses.replace(params.rows, base=base),
        coefficients=kept(params.coefficients),
        support=kept(params.support),
    )
