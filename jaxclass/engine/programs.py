"""The pure programs of a tile, and the starts that one tile hands to the next.

A tile's arrays lead with the axes [runs, folds, steps], where a length of 1 stands for all lanes alike.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.data import Data, Matrix
from jaxclass.core.fitting import class_scores, fit_checked, fit_fold, sparing_vmap, training_features
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Model, Params, Traits
from jaxclass.core.views import Affine, as_array
from jaxclass.engine.cache import HostProgram
from jaxclass.engine.grid import Layout

T = TypeVar("T")

_FARTHEST = 4  # A guess goes at most this many times as far as the stretch of path that it is made from.


class Shape(NamedTuple):
    """The lanes of a tile along each axis."""

    runs: int
    folds: int
    steps: int


def over_lanes(
    layout: Layout,
    shape: Shape,
    per_fold: Callable[[Any], Callable[[Model, Any], T]],
    leaves: list[Array],
    folds: Any,
    lanes: Any,
) -> T:
    """Map `per_fold(fold)(model, lane)`, where the models are made of `leaves`, with no axis of folds."""

    def one_run(leaves: list[Array], lanes: Any) -> T:
        def one_fold(fold: Any, lanes: Any) -> T:
            function = per_fold(fold)

            def one_lane(leaves: list[Array], lane: Any) -> T:
                return function(jax.tree.unflatten(layout.structure, leaves), lane)

            return sparing_vmap(one_lane, shape.steps)(leaves, lanes)

        return sparing_vmap(one_fold, shape.folds)(folds, lanes)

    return sparing_vmap(one_run, shape.runs)(leaves, lanes)


@HostProgram
def fit_tile(
    shared: tuple[Data, Folds],
    leaves: list[Array],
    numbers: Int[Array, " folds"],
    seed: Array,
    start: Params,
    *,
    layout: Layout,
    shape: Shape,
) -> tuple[Params, Info]:
    """Every lane's parameters and Info."""
    data, folds = shared

    def lane(fold: Array, model: Model, start: Params) -> tuple[Params, Info]:
        fitted = fit_fold(model, data, folds, fold, jax.random.key(seed), start)
        return fitted.params, fitted.info

    return over_lanes(layout, shape, lambda fold: functools.partial(lane, fold), leaves, numbers, start)


@HostProgram
def score_tile(
    X: Matrix,
    leaves: list[Array],
    params: Params,
    rows: Int[Array, "folds block"],
    present: Bool[Array, "folds *targets classes"] | None,
    *,
    layout: Layout,
    shape: Shape,
    row_shape: tuple[int, ...],
) -> Float[Array, "runs folds steps block *targets classes"]:
    """Every lane's scores on one block of its fold's held-out rows."""

    def per_fold(fold: tuple[Array, Array | None]) -> Callable[[Model, Params], Array]:
        rows, present = fold
        block = X[rows]
        return lambda model, params: class_scores(model, params, block, row_shape, present)

    return over_lanes(layout, shape, per_fold, leaves, (rows, present), params)


@HostProgram
def anchor_tile(leaves: list[Array], data: Data, *, layout: Layout, shape: Shape, most: int) -> Params:
    """Each candidate's start for folds that lack only a few rows, or None if the model offers none."""

    def start(model: Model, _: None) -> Params:
        anchor = Traits.of(model).anchor
        return anchor and anchor(data, most)

    return over_lanes(layout, shape._replace(folds=1), lambda _: start, leaves, None, None)


class SingleFit(NamedTuple):
    params: Params
    info: Info
    encoding: Params  # Those of the encoder, if there is one.


@HostProgram
def fit_all_rows(
    data: Data, model: Model, encoder: Model | None, seed: Array, present: Array | None
) -> SingleFit:
    """It has failed if it cannot score one of its own rows."""
    key = jax.random.key(seed)
    encoding = None
    if encoder is not None:
        encoding, _ = encoder.fit(data, key)
        encoded = training_features(encoder, encoding, data, key)
        data = data.replace(X=encoded if isinstance(data.X, Affine) else as_array(encoded))
    params, info = fit_checked(model, data, key)
    one_row = data.X[jnp.argmax(data.weight)[None]]
    scores = class_scores(model, params, one_row, data.score_shape, present)
    failed = jnp.logical_or(info.failed, ~jnp.isfinite(scores.max(-1)).all())
    return SingleFit(params, dataclasses.replace(info, failed=failed), encoding)


def join(parts: Sequence[np.ndarray], axis: int, size: int, total: int) -> np.ndarray:
    """Parts of `size` lanes each, end to end, up to `total`. What they all share stays one array."""
    if len(parts) == 1:
        return take(parts[0], axis, slice(total))
    if all(part.shape[axis] == 1 and np.array_equal(part, parts[0]) for part in parts):
        return parts[0]
    lanes = len(Shape._fields)
    shape = list(map(max, zip(*(part.shape for part in parts), strict=True)))
    shape[axis] = len(parts) * size
    whole = np.zeros(shape, np.result_type(*parts))
    for number, part in enumerate(parts):
        place = [slice(None)] * lanes + list(map(slice, part.shape[lanes:]))  # Some are trimmed more.
        place[axis] = slice(number * size, (number + 1) * size)
        whole[tuple(place)] = part
    return whole[(slice(None),) * axis + (slice(total),)]


def take(tree: Any, axis: int, index: Any) -> Any:
    """Index an axis of lanes and keep it. One of length 1 stands for all."""
    index = (slice(None),) * axis + (slice(index, index + 1) if isinstance(index, int) else index,)
    return jax.tree.map(lambda leaf: leaf if leaf.shape[axis] == 1 else leaf[index], tree)


def cut_like(xp: ModuleType, tree: T, form: T) -> T:
    """With as many lanes on each axis as `form` has."""
    return jax.tree.map(
        lambda leaf, like: xp.broadcast_to(leaf[tuple(map(slice, like.shape))], like.shape), tree, form
    )


class _Stop(NamedTuple):
    position: Float[Array | np.ndarray, " runs"]
    params: Params  # With one step.


class Trail(NamedTuple):
    """Two earlier fits of each fold along a path, from which the next ones start.

    `xp` is NumPy where the host walks the path, and jax.numpy where a compiled loop does, as in `tuned`.
    """

    older: _Stop
    newer: _Stop

    @staticmethod
    def positions(xp: ModuleType, layout: Layout, leaves: list[Any]) -> Float[Any, "runs steps"]:
        """Where a tile's candidates lie along their paths: the logarithm of their varying penalties."""
        along = [leaf for leaf, role in zip(leaves, layout.roles, strict=True) if role == "path"]
        with np.errstate(divide="ignore", invalid="ignore"):
            return sum(xp.log(leaf).reshape(*leaf.shape[:2], -1).mean(-1) for leaf in along)

    @staticmethod
    def after(earlier: "Trail | None", positions: Any, params: Params) -> "Trail":
        """The last of a tile's steps, and one about halfway back."""
        steps = positions.shape[1]

        def stop(step: int) -> _Stop:
            return _Stop(positions[:, step], take(params, 2, step))

        newer = stop(steps - 1)
        if steps > 1:
            return Trail(stop((steps - 2) // 2), newer)
        return Trail(earlier.newer if earlier else newer, newer)

    def guess(self, xp: ModuleType, positions: Any, form: Params) -> Params:
        """The parameters at `positions`, on the line through the two fits, for the steps that `form` has."""
        last = self.newer.position[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            ahead = (positions - last) / (last - self.older.position[:, None])
        ahead = xp.clip(xp.where(xp.isfinite(ahead), ahead, 0), 0, _FARTHEST)

        def extrapolated(old: Any, new: Any, like: Any) -> Any:
            if new.dtype.kind != "f" or old is new:
                return new
            factor = ahead[:, None, : like.shape[2]].astype(new.dtype)
            with np.errstate(over="ignore", invalid="ignore"):
                result = xp.expand_dims(factor, tuple(range(3, new.ndim))) * (new - old)
                result += new
            if xp is np and np.isfinite(result).all():
                return result
            return xp.nan_to_num(result, posinf=0, neginf=0)

        return jax.tree.map(extrapolated, self.older.params, self.newer.params, form)
