"""The two pure programs of a tile. Its lanes have the axes [runs, folds, path steps]."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.data import Data, weigh_classes
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Model, fit_from
from jaxclass.core.views import Affine
from jaxclass.functional.predictions import floor_absent
from jaxclass.selection.compiling import host_program
from jaxclass.selection.families import Layout


def fit_checked(model: Model, data: Data, key: Array, start: Any = None) -> tuple[Any, Info]:
    """`fit`, refusing a result of the wrong form."""
    result = fit_from(model, data, key, start)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Info)):
        raise TypeError(f"{type(model).__name__}.fit must return (params, jc.Info(...))")
    return result


def class_scores(
    model: Model, params: Any, X: Any, n_classes: int, present: Bool[Array, " classes"] | None
) -> Float[Array, "n classes"]:
    """`apply`, refusing anything but class scores. Classes that training lacked get their fixed posterior."""
    scores = model.apply(params, X)
    if isinstance(scores, Affine) or jnp.shape(scores) != (len(X), n_classes):
        raise ValueError(
            f"{type(model).__name__}.apply must give scores of shape [rows, {n_classes}], but for {len(X)} "
            f"rows gave {jnp.shape(scores)}; a feature map needs a classifier after it, in jc.chain(...)"
        )
    scores = jnp.asarray(scores, jnp.promote_types(scores.dtype, jnp.float32))
    return scores if present is None else floor_absent(scores, present)


def _over_lanes(
    layout: Layout, shape: tuple[int, int], per_fold: Callable[[Any], Callable[[Model, Any], Any]]
) -> Callable[[list[Array], Any, Any], Any]:
    """Map `per_fold(fold)(model, lane)`, leaving unbatched whatever the lanes of an axis have in common."""
    by_run = [None if role == "constant" else 0 for role in layout.roles]
    by_step = [0 if role == "path" else None for role in layout.roles]

    def one_fold(leaves: list[Array], fold: Any, lanes: Any) -> Any:
        function = per_fold(fold)

        def one_lane(leaves: list[Array], lane: Any) -> Any:
            return function(jax.tree.unflatten(layout.structure, leaves), lane)

        return jax.vmap(one_lane, (by_step, 0), axis_size=shape[1])(leaves, lanes)

    return jax.vmap(jax.vmap(one_fold, (None, 0, 0)), (by_run, None, 0), axis_size=shape[0])


@host_program("layout", "shape", "balanced")
def fit_tile(
    leaves: list[Array],
    data: Data,
    folds: Folds,
    numbers: Int[Array, " folds"],
    seed: Array,
    class_factors: Array | None,
    start: Any,
    *,
    layout: Layout,
    shape: tuple[int, int],
    balanced: bool,
) -> tuple[Any, Info]:
    """Every lane's parameters and Info."""

    def per_fold(fold: Array) -> Callable[[Model, Any], Any]:
        training = data.replace(weight=data.weight * folds.training(fold))
        training = weigh_classes(training, class_factors, balanced)
        key = jax.random.fold_in(jax.random.key(seed), fold)
        return lambda model, start: fit_checked(model, training, key, start)

    return _over_lanes(layout, shape, per_fold)(leaves, numbers, start)


@host_program("layout", "shape", "n_classes")
def score_tile(
    leaves: list[Array],
    params: Any,
    X: Any,
    rows: Int[Array, "folds block"],
    present: Bool[Array, "folds classes"] | None,
    *,
    layout: Layout,
    shape: tuple[int, int],
    n_classes: int,
) -> Float[Array, "runs folds steps block classes"]:
    """Every lane's scores on one block of its fold's held-out rows."""

    def per_fold(fold: tuple[Array, Array | None]) -> Callable[[Model, Any], Any]:
        block = X[fold[0]]
        return lambda model, params: class_scores(model, params, block, n_classes, fold[1])

    return _over_lanes(layout, shape, per_fold)(leaves, (rows, present), params)
