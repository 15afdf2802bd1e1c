"""Drop the padding that static shapes force on fitted parameters."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxclass.core.precision import float64_if, float_dtype, holds_float64
from jaxclass.core.sparse import Sparse
from jaxclass.edge.packing import pack, unpack
from jaxclass.models.kernel_svm import SupportRows
from jaxclass.models.trees.ensembles import Ensemble
from jaxclass.models.trees.nodes import Nodes


def compact(params: Any) -> Any:
    """`params`, cut down to the support rows, the nodes and the members that predictions use.

    Unless the user has enabled float64, such arrays stay on the host, as JAX would cut them short.
    """
    cutters = {SupportRows: _support_only, Nodes: _grown_only, Ensemble: _voters_only}

    def cut(node: Any) -> Any:
        return next((cutter(node) for kind, cutter in cutters.items() if isinstance(node, kind)), node)

    retried = holds_float64(params) and float_dtype() != np.float64
    with float64_if(retried):
        params = jax.tree.map(cut, params, is_leaf=lambda node: isinstance(node, tuple(cutters)))
    return jax.device_get(params) if retried else params


def _head(tree: Any, axis: int, count: int) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf).take(np.arange(count), axis), tree)


def _grown_only(nodes: Nodes) -> Nodes:
    nodes = jax.tree.map(np.asarray, nodes)
    left = np.where(nodes.level < nodes.depth[..., None], nodes.left, 0)
    table = dataclasses.replace(nodes, left=left, origin=None, depth=None)
    table = _head(table, left.ndim - 1, left.max() + 2 if left.any() else 1)
    gain = table.gain * (table.left > 0)[..., None]
    return jax.device_put(dataclasses.replace(table, gain=gain, origin=nodes.origin, depth=nodes.depth))


def _voters_only(ensemble: Ensemble) -> Ensemble:
    each = {name: getattr(ensemble, name) for name in ensemble.by_member}
    each = _head(each, np.ndim(ensemble.count), max(int(np.max(ensemble.count)), 1))
    return dataclasses.replace(ensemble, **jax.device_put(compact(each)))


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
