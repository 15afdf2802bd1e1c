"""How a Model is called: once, on a fold, and for each of many labels."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching
from jaxtyping import Array, Bool, Float

from jaxclass.core.data import Data, Matrix
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Model, Params, Traits
from jaxclass.core.rows import blocks
from jaxclass.core.views import Affine

T = TypeVar("T")

ABSENT_LOG_ODDS = math.log(1e-12)


def fit_checked(model: Model, data: Data, key: Array, start: Params = None) -> tuple[Params, Info]:
    """`fit`, from `start` if the model can use one, refusing a result of the wrong form."""
    guess = {"start": start} if start is not None and Traits.of(model).takes_start else {}
    result = model.fit(data, key, **guess)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Info)):
        raise TypeError(f"{type(model).__name__}.fit must return (params, jc.Info(...))")
    return result


def training_features(step: Model, params: Params, data: Data, key: Array) -> Matrix:
    """What a feature map that was fitted to `data` with this key passes on for training."""
    cross_fitted = Traits.of(step).cross_fitted
    return step.apply(params, data.X) if cross_fitted is None else cross_fitted(params, data, key)


def floor_absent(
    scores: Float[Array, "*n classes"], present: Bool[Array, " classes"]
) -> Float[Array, "*n classes"]:
    """Give each class that training never saw the posterior 1e-12, whatever its score was.

    >>> scores = floor_absent(jnp.array([0.0, jnp.nan]), jnp.array([True, False]))
    >>> f"{jax.nn.softmax(scores)[1]:.0e}"
    '1e-12'
    """
    total = jax.nn.logsumexp(jnp.where(present, scores, -jnp.inf), axis=-1, keepdims=True)
    return jnp.where(present, scores, total + ABSENT_LOG_ODDS)


def class_scores(
    model: Model,
    params: Params,
    X: Matrix,
    shape: tuple[int, ...],
    present: Bool[Array, "*targets classes"] | None,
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
            f"but gave {jnp.shape(scores)}; a feature map needs a classifier after it, in jc.chain(...), "
            "and a model of two classes needs jc.one_vs_rest(...) for more"
        )
    scores = jnp.asarray(scores, jnp.promote_types(scores.dtype, jnp.float32))
    return scores if present is None else floor_absent(scores, present)


class FoldFit(NamedTuple):
    """A model fitted to one fold. `training` has every row, and the held-out ones have weight 0."""

    model: Model
    params: Params
    info: Info
    training: Data

    @property
    def present(self) -> Bool[Array, "*targets classes"]:
        return self.training.class_totals() > 0

    def scores(self) -> Float[Array, "n *targets classes"]:
        return class_scores(self.model, self.params, self.training.X, self.training.score_shape, self.present)


def fit_fold(
    model: Model, data: Data, folds: Folds, fold: Array, key: Array, start: Params = None
) -> FoldFit:
    """Every cross-validation, outer or inner, fits its folds here."""
    training = data.restricted_to(folds.training(fold))
    params, info = fit_checked(model, training, jax.random.fold_in(key, fold), start)
    return FoldFit(model, params, info, training)


def map_labels(
    function: Callable[..., T], data: Data, *each: Any, together: int | None = None, sparing: bool = False
) -> T:
    """`function(data with one column of y, *slices of each)` for all columns, as lanes.

    Args:
        together: The most columns at a time.
        sparing: Map as `sparing_vmap` does.
    """

    def one(y: Array, *own: Any) -> T:
        return function(data.replace(y=y), *own)

    count = data.y.shape[1]
    inputs = jnp.asarray(data.y, jnp.int32).T, *each
    if sparing:
        return sparing_vmap(one, count)(*inputs)
    if together is None or together >= count:
        return jax.vmap(one)(*inputs)

    def some(columns: Array) -> T:
        return jax.vmap(one)(*jax.tree.map(lambda leaf: leaf[columns], inputs))

    results = jax.lax.map(some, blocks(count, together))
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:count], results)


def sparing_vmap(function: Callable[..., T], size: int) -> Callable[..., T]:
    """`vmap` over leading axes of the length `size` or 1, which does not copy what all lanes share.

    Such a result gets an axis of length 1. A fold's scaler, or the X of a kernel machine, stays one array.
    """

    def mapped(*args: Any) -> T:
        inputs, input_structure = jax.tree.flatten(args)
        output_structure = []

        def one(lane: Array, varying: dict[int, Array], same: dict[int, Array]) -> list[dict[int, Array]]:
            leaves = _in_order(varying | same)
            outputs, structure = jax.tree.flatten(function(*jax.tree.unflatten(input_structure, leaves)))
            output_structure.append(structure)
            outputs = list(map(jnp.asarray, outputs))
            batched = _are_batched(lane, outputs) if size > 1 else [False] * len(outputs)
            varied = {place: leaf for place, leaf in enumerate(outputs) if batched[place]}
            shared = {place: leaf for place, leaf in enumerate(outputs) if not batched[place]}
            return [varied, shared]

        varying = {place: leaf for place, leaf in enumerate(inputs) if len(leaf) > 1}
        same = {place: leaf[0] for place, leaf in enumerate(inputs) if place not in varying}
        call = one if size == 1 else jax.vmap(one, in_axes=(0, 0, None), out_axes=[0, None])
        varied, shared = call(jnp.arange(size), varying, same)
        outputs = varied | {place: leaf[None] for place, leaf in shared.items()}
        return jax.tree.unflatten(output_structure[0], _in_order(outputs))

    return mapped


def _in_order(leaves: dict[int, Array]) -> list[Array]:
    return [leaves[place] for place in range(len(leaves))]


def _are_batched(lane: Array, values: list[Array]) -> list[bool]:
    """By the `vmap` that batches `lane`, which is the innermost."""
    axes: list[int | None] = []
    _report.bind(lane, *values, to=lambda found: axes.extend(found))
    return [axis is not None for axis in axes[1:]]


def _tell(args: Any, axes: Sequence[int | None], *, to: Callable[[Any], None]) -> tuple[list[Any], list[Any]]:
    to(axes)
    return [], []


# It leaves nothing in the program.
_report = Primitive("report_batching")
_report.multiple_results = True
batching.primitive_batchers[_report] = _tell
