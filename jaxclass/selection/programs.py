"""The pure programs of a tile. Its lanes have the axes [runs, folds, path steps]."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.chain import Chain, up_to_last
from jaxclass.core.data import Data, weigh_classes
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Model, fit_from
from jaxclass.core.views import Affine, as_view
from jaxclass.functional.predictions import floor_absent
from jaxclass.selection.compiling import host_program
from jaxclass.selection.families import Layout
from jaxclass.selection.scoring import measure_one
from jaxclass.selection.sharing import sparing_vmap


def fit_checked(model: Model, data: Data, key: Array, start: Any = None) -> tuple[Any, Info]:
    """`fit`, refusing a result of the wrong form."""
    result = fit_from(model, data, key, start)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Info)):
        raise TypeError(f"{type(model).__name__}.fit must return (params, jc.Info(...))")
    return result


def class_scores(
    model: Model, params: Any, X: Any, shape: tuple[int, ...], present: Bool[Array, "*targets classes"] | None
) -> Float[Array, "n *targets classes"]:
    """`apply`, refusing anything but scores of `shape` a row. Absent classes get their fixed posterior."""
    scores = model.apply(params, X)
    if isinstance(scores, Affine):
        raise ValueError(
            "the model gives features; a feature map needs a classifier after it, in jc.chain(...)"
        )
    if jnp.shape(scores) != (len(X), *shape):
        raise ValueError(
            f"{type(model).__name__}.apply must give scores of shape {(len(X), *shape)} for {len(X)} rows, "
            f"but gave {jnp.shape(scores)}; a feature map needs a classifier after it, in jc.chain(...)"
        )
    scores = jnp.asarray(scores, jnp.promote_types(scores.dtype, jnp.float32))
    return scores if present is None else floor_absent(scores, present)


def score_shape(data: Data) -> tuple[int, ...]:
    return *data.y.shape[1:], data.n_classes


def _over_lanes(
    layout: Layout,
    shape: tuple[int, int, int],
    per_fold: Callable[[Any], Callable[[Model, Any], Any]],
    leaves: list[Array],
    folds: Any,
    lanes: Any,
) -> Any:
    """Map `per_fold(fold)(model, lane)`. Whatever the lanes of an axis have in common has length 1 there."""

    def one_run(leaves: list[Array], lanes: Any) -> Any:
        def one_fold(fold: Any, lanes: Any) -> Any:
            function = per_fold(fold)

            def one_lane(leaves: list[Array], lane: Any) -> Any:
                return function(jax.tree.unflatten(layout.structure, leaves), lane)

            return sparing_vmap(one_lane, shape[2])(leaves, lanes)

        return sparing_vmap(one_fold, shape[1])(folds, lanes)

    return sparing_vmap(one_run, shape[0])(leaves, lanes)


@host_program("layout", "shape", "balanced")
def fit_tile(
    shared: tuple[Data, Folds],
    leaves: list[Array],
    numbers: Int[Array, " folds"],
    seed: Array,
    class_factors: Array | None,
    start: Any,
    *,
    layout: Layout,
    shape: tuple[int, int, int],
    balanced: bool,
) -> tuple[Any, Info]:
    """Every lane's parameters and Info."""
    data, folds = shared

    def per_fold(fold: Array) -> Callable[[Model, Any], Any]:
        training = data.restricted_to(folds.training(fold))
        if data.y.ndim == 1:  # EachTarget weighs each target's classes itself.
            training = weigh_classes(training, class_factors, balanced)
        key = jax.random.fold_in(jax.random.key(seed), fold)
        return lambda model, start: fit_checked(model, training, key, start)

    return _over_lanes(layout, shape, per_fold, leaves, numbers, start)


@host_program("layout", "shape", "balanced", "most")
def anchor_tile(
    leaves: list[Array],
    data: Data,
    class_factors: Array | None,
    *,
    layout: Layout,
    shape: tuple[int, int, int],
    balanced: bool,
    most: int,
) -> Any:
    """Each candidate's start for folds that lack only a few rows, or None if the model offers none."""
    data = weigh_classes(data.replace(X=as_view(data.X)), class_factors, balanced)

    def start(model: Model, _: None) -> Any:
        maps, last, features = up_to_last(model, data, jax.random.key(0))
        # Folds may scale the one X as they like, but with other features the anchor would mean nothing.
        if not isinstance(features.X, Affine) or features.X.base is not data.X.base:
            return None
        anchor = last._anchor(features, most)
        return (*[None] * len(maps), anchor) if isinstance(model, Chain) else anchor

    return _over_lanes(layout, (shape[0], 1, shape[2]), lambda _: start, leaves, None, None)


@host_program("layout", "shape", "row_shape")
def score_tile(
    X: Any,
    leaves: list[Array],
    params: Any,
    rows: Int[Array, "folds block"],
    present: Bool[Array, "folds *targets classes"] | None,
    *,
    layout: Layout,
    shape: tuple[int, int, int],
    row_shape: tuple[int, ...],
) -> Float[Array, "runs folds steps block *targets classes"]:
    """Every lane's scores on one block of its fold's held-out rows."""

    def per_fold(fold: tuple[Array, Array | None]) -> Callable[[Model, Any], Any]:
        block = X[fold[0]]
        return lambda model, params: class_scores(model, params, block, row_shape, fold[1])

    return _over_lanes(layout, shape, per_fold, leaves, (rows, present), params)


@host_program("function")
def training_score(
    shared: tuple[Data, Folds], model: Model, params: Any, fold: Array, function: Any
) -> Array:
    """A metric of one lane on its own training rows."""
    data, folds = shared
    training = data.restricted_to(folds.training(fold))
    scores = class_scores(model, params, data.X, score_shape(data), training.class_totals() > 0)
    return measure_one(function, scores, data.y, training.user_weight)
