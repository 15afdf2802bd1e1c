"""The calls of the CPU kernels. Each stands for the wide form of the same name."""

import ctypes
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, UInt8

from jaxclass.core.views import Affine
from jaxclass.models.trees.grow import Form, Grown, Limits, no_nodes
from jaxclass.models.trees.nodes import Nodes
from jaxclass.models.trees.reweighting import Voting
from jaxclass.models.trees.rounds import LONGEST_STEP, Rounds
from jaxclass.models.trees.targets import NEWTON, Sample
from jaxclass.native import library
from jaxclass.native.matrix import matrix_arguments, sparse_entries

_CRITERIA = ("gini", "entropy", NEWTON)
_ALIGNMENT = 64
_GROWN = (
    *("feature", "coefficient", "threshold", "missing_right", "saw_missing", "left", "level", "weight"),
    *("gain", "nudge", "listed"),
)

Table = UInt8[Array, "blocks 64"]  # Only the kernels can read it.


def binned(X: Affine, weight: Float[Array, " n"], bins: int | None, category: np.ndarray) -> Table:
    arguments = matrix_arguments(X, category)
    counts = np.array([min(bins or 0, len(X)), category.max() * category.any()], np.int32)
    dimensions = (ctypes.c_int64 * 6)(*X.shape, sparse_entries(arguments), *counts, X.dtype.itemsize)
    kernels: Any = library.loaded()
    table = jax.ShapeDtypeStruct(
        (kernels.jaxclass_table_bytes(dimensions) // _ALIGNMENT, _ALIGNMENT), np.uint8
    )
    return library.call("jaxclass_bin", X.dtype, [*arguments, weight, *counts], table)


def grow(form: Form, table: Table, sample: Sample, limits: Limits, seed: Array) -> Grown:
    dtype = sample.weight.dtype
    arguments = [
        *_growth_arguments(form, table, sample.weight, sample.l2, limits),
        sample.copies,
        np.zeros(0, np.int32) if sample.label is None else sample.label,
        np.zeros(0, dtype) if sample.gradient is None else sample.gradient,
        np.zeros(0, dtype) if sample.curvature is None else sample.curvature,
        seed,
    ]
    results = _tree_results(form, 1, dtype), jax.ShapeDtypeStruct(sample.weight.shape, np.int32)
    arrays, leaf = library.call("jaxclass_grow", dtype, arguments, results)
    return _grown(form, arrays, ())._replace(leaf=leaf)


def boost(form: Form, table: Table, weight: Array, label: Array, limits: Limits, rounds: Rounds) -> Grown:
    """With the log-loss. The trees lead with `[rounds, outputs]`, and tell no row's leaf."""
    dtype = weight.dtype
    arguments = [
        *_growth_arguments(form, table, weight, rounds.l2, limits),
        label,
        rounds.units.astype(jnp.int32),
        rounds.start,
        rounds.seeds,
        jnp.asarray(rounds.learning_rate, dtype),
        jnp.asarray(LONGEST_STEP, dtype),
        jnp.asarray(rounds.rows, jnp.float32),
    ]
    trees = len(rounds.seeds), len(rounds.start)
    return _grown(
        form,
        library.call("jaxclass_boost", dtype, arguments, _tree_results(form, math.prod(trees), dtype)),
        trees,
    )


def adaboost(
    form: Form, table: Table, weight: Array, label: Array, limits: Limits, voting: Voting, seeds: Array
) -> tuple[Grown, Array, Array, Array]:
    """The trees, their votes and errors, and how many vote."""
    dtype = weight.dtype
    arguments = [
        *_growth_arguments(form, table, weight, 0.0, limits),
        label,
        seeds,
        voting.is_real,
        jnp.asarray(voting.learning_rate, dtype),
    ]
    each = jax.ShapeDtypeStruct(seeds.shape, dtype)
    results = _tree_results(form, len(seeds), dtype), each, each, jax.ShapeDtypeStruct((), np.int32)
    arrays, votes, errors, done = library.call("jaxclass_adaboost", dtype, arguments, results)
    return _grown(form, arrays, seeds.shape), votes, errors, done


def _growth_arguments(
    form: Form, table: Table, weight: Array, l2: ArrayLike, limits: Limits
) -> list[ArrayLike]:
    criterion = np.int32(_CRITERIA.index(form.criterion))
    return [
        table,
        weight,
        criterion,
        jnp.asarray(l2, weight.dtype),
        limits.min_leaf,
        limits.depth,
        limits.tried,
    ]


def _tree_results(form: Form, count: int, dtype: jnp.dtype) -> list[jax.ShapeDtypeStruct]:
    """The fields in `_GROWN`, and then `levels`, `converged` and `failed`."""
    blank = jax.eval_shape(lambda: no_nodes(form, dtype))
    blank = dataclasses.replace(blank, listed=jax.ShapeDtypeStruct((form.room, form.words), np.uint32))
    of_one = [*(getattr(blank, name) for name in _GROWN), np.int32(0), np.True_, np.True_]
    return [jax.ShapeDtypeStruct((count, *part.shape), part.dtype) for part in of_one]


def _grown(form: Form, arrays: list[Array], trees: tuple[int, ...]) -> Grown:
    *of_nodes, levels, converged, failed = (array.reshape((*trees, *array.shape[1:])) for array in arrays)
    fields: dict[str, Any] = dict(zip(_GROWN, of_nodes, strict=True))
    if not form.words:
        fields["listed"] = None
    return Grown(Nodes(**fields, origin=None, depth=None), jnp.zeros(0, jnp.int32), levels, converged, failed)


def out_of_bag(grown: Grown, copies: Array, label: Array, weight: Array) -> Float[Array, " trees"]:
    dtype = grown.nodes.weight.dtype
    arguments = [grown.nodes.weight, grown.leaf, copies, label.astype(jnp.int32), weight.astype(dtype)]
    return library.call("jaxclass_out_of_bag", dtype, arguments, jax.ShapeDtypeStruct((len(copies),), dtype))


def sum_of_leaves(
    trees: Nodes, X: Affine, category: Array | None, values: Array, as_shares: bool, count: Array
) -> Float[Array, "n outputs"]:
    dtype = X.dtype
    arguments = [
        *matrix_arguments(X, category),
        jnp.asarray(X.shift, dtype),
        trees.feature,
        jnp.asarray(trees.coefficient, dtype),
        jnp.asarray(trees.threshold, dtype),
        trees.missing_right,
        np.zeros((*trees.left.shape, 0), np.uint32) if trees.listed is None else trees.listed,
        trees.left,
        trees.level,
        trees.depth,
        jnp.asarray(values, dtype),
        as_shares,
        count,
    ]
    return library.call(
        "jaxclass_predict", dtype, arguments, jax.ShapeDtypeStruct((len(X), values.shape[-1]), dtype)
    )
