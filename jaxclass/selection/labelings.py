"""One model fitted to many labelings of the same rows, as lanes, when only its scores are wanted."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxclass.core.data import Data, Matrix, backend, weigh_classes
from jaxclass.core.fitting import class_scores, fit_checked, map_labels, sparing_vmap
from jaxclass.core.model import (
    Info,
    Model,
    Params,
    Tiling,
    Traits,
    inner_models,
    model,
    static,
    with_inner_models,
)
from jaxclass.core.views import as_array, as_view, is_sparse, multiply
from jaxclass.engine.grid import Family
from jaxclass.engine.levels import at_one_level
from jaxclass.engine.padding import inner_fits
from jaxclass.engine.resources import Resources
from jaxclass.engine.running import Outcome, Tiles, in_threads, plan_family, run_family
from jaxclass.engine.task import Rewrite, Task
from jaxclass.engine.tiles import MAX_FOLDS
from jaxclass.selection.scoring import Criterion, measure
from jaxclass.selection.tuned import Tuned
from jaxclass.solvers import span
from jaxclass.solvers.problem import is_wide

_TILE_ENTRIES = 2**17  # Of the margins of all lanes, on a CPU, where more would leave its cache.
_ACCELERATOR_ENTRIES = 2**23  # 32 MB of them.
_LEAST_LANES = 25  # For wide matrix products.


@model
class InSpan:
    """`base` on a wide X's coordinates in the span of its rows, which all labelings share.

    It gives the same scores, from parameters of n numbers in place of d.
    """

    base: Model

    def traits(self) -> Traits:
        base = Traits.of(self.base)
        return Traits.around(base, takes_start=base.takes_start, padded_rows=True)

    def fit(self, data: Data, key: Array, start: Params = None) -> tuple[tuple[Any, Params], Info]:
        rotation = None
        blurred = False
        view = as_view(data.X)
        if not is_sparse(view) and is_wide(view):
            scaled = view.base * view.scale
            basis, coordinates = span.of_rows(scaled)
            blurred = span.is_blurred(scaled, data.weight)
            rotation = basis, view.shift
            data = data.replace(X=coordinates)
        params, info = fit_checked(self.base, data, key, None if start is None else start[1])
        converged = jnp.where(blurred, False, info.converged)
        imprecise = jnp.logical_or(info.imprecise, blurred)
        return (rotation, params), dataclasses.replace(info, converged=converged, imprecise=imprecise)

    def apply(self, params: tuple[Any, Params], X: Matrix) -> Array:
        rotation, fitted = params
        if rotation is not None:
            basis, origin = rotation
            X = multiply(as_array(as_view(X) - origin), basis)
        return self.base.apply(fitted, X)


@model
class EachLabeling:
    """A fit for each column of y. Whatever they have in common, in params and Info, has an axis of 1."""

    base: Model
    class_factors: Any
    balanced: bool = static()
    count: int = static(1)

    def traits(self) -> Traits:
        base = Traits.of(self.base)
        return Traits.around(
            base,
            takes_start=base.takes_start,
            tiling=lambda data: Tiling(lanes=1),
            padded_rows=True,
            padded_columns=True,
        )

    def fit(self, data: Data, key: Array, start: Params = None) -> tuple[Params, Info]:
        def one(alone: Data, start: Params) -> tuple[Params, Info]:
            alone = weigh_classes(alone, self.class_factors, self.balanced)
            params, info = fit_checked(self.base, alone, key, start)
            return (params, alone.class_totals() > 0), info

        return map_labels(one, data, None if start is None else start[0], sparing=True)

    def apply(self, params: Params, X: Matrix) -> Float[Array, "n labelings classes"]:
        def one(fitted: Params, present: Array) -> Array:
            return class_scores(self.base, fitted, X, present.shape, present)

        return sparing_vmap(one, self.count)(*params).swapaxes(0, 1)


class ForLabelings(Rewrite):
    """Fit each column of y, sharing the span of a wide X and the inner folds of `tuned` between them."""

    def __init__(self, task: Task) -> None:
        self._class_weight = task.class_factors, task.balanced

    def model(self, model: Model) -> Model:
        return EachLabeling(_sharing(model, True), *self._class_weight)


def _sharing(model: Model, unread: bool) -> Model:
    """`unread` says that no wrapper reads its parameters, which InSpan changes."""
    traits = Traits.of(model)
    if unread and traits.rotation_invariant:
        return InSpan(model)
    inner = [_sharing(each, unread and traits.only_applies) for each in inner_models(model)]
    model = with_inner_models(model, inner)
    return dataclasses.replace(model, stratified=False) if isinstance(model, Tuned) else model


class Swept(NamedTuple):
    """Some candidates on some labelings."""

    candidates: Int[np.ndarray, " candidates"]
    labelings: Int[np.ndarray, " labelings"]
    values: Float[np.ndarray, "candidates folds labelings"]  # Of the metric.
    info: Info  # In the same shape.


def sweep(
    task: Task,
    resources: Resources,
    family: Family,
    labelings: np.ndarray,
    wanted: np.ndarray,
    criterion: Criterion,
) -> Iterator[Swept]:
    """Cross-validate a family of EachLabeling on the `wanted` rows of `labelings`, a few at a time.

    The criterion's metric gives a value for each column of y.
    """
    pooled = criterion.pools(task.held_out)
    reweighs = has_unequal_weights(task.data)

    def plan(numbers: np.ndarray, size: int) -> Tiles:
        y = labelings[np.pad(numbers, (0, size - len(numbers)), mode="edge")].T.astype(np.int32)
        weight = _weights_under(task.data, labelings, numbers[0]) if reweighs else task.data.weight
        data = task.data.replace(y=jax.device_put(y), weight=jax.device_put(weight))
        part = task.replace(data=data, passes=math.ceil(len(wanted) / size))
        return plan_family(
            part,
            dataclasses.replace(resources, strict=resources.strict or size > 1),
            _with_count(family, size),
        )

    def measured(tiles: Tiles, real: int, outcome: Outcome) -> tuple[np.ndarray, Info]:
        scores = outcome.scores
        if pooled and criterion.metric.ranks:
            scores = at_one_level(
                scores, tiles.levels(tiles.task, tiles.family.model(outcome.candidate), outcome)
            )
        (values,) = measure([criterion.metric], scores, tiles.task.held_out, pooled)[..., :real]
        return values, jax.tree.map(lambda leaf: np.broadcast_to(leaf[:, :real], values.shape), outcome.info)

    def run(numbers: np.ndarray) -> Swept:
        tiles = plan(numbers, size)
        results = {outcome.candidate: measured(tiles, len(numbers), outcome) for outcome in run_family(tiles)}
        values, info = jax.tree.map(lambda *each: np.stack(each), *results.values())
        return Swept(np.array(list(results)), numbers, values, info)

    size = 1 if reweighs else _together(task, family, len(wanted))  # The labelings of a call share weights.
    while True:
        try:
            workers = plan(wanted[:size], size).side_by_side()
            break
        except MemoryError:
            if size == 1:
                raise
            size = max(size // 4, 1)
    parts = (wanted[first : first + size] for first in range(0, len(wanted), size))
    return in_threads((functools.partial(run, numbers) for numbers in parts), workers)


def has_unequal_weights(data: Data) -> bool:
    weight = np.asarray(data.weight)
    return bool(np.ptp(weight[weight > 0]))


def _weights_under(data: Data, labelings: np.ndarray, number: int) -> Float[np.ndarray, " n"]:
    """Weights by which each class of this labeling has the mean weight that it has under the true labels.

    If weights that go with the labels stayed behind, the true labeling would stand out whatever X was.
    """
    weight = np.asarray(data.weight)
    live = weight > 0
    targets = math.prod(data.y.shape[1:])
    true = labelings[number % targets, live]
    shuffled = labelings[number, live]

    def means(y: np.ndarray, values: np.ndarray) -> np.ndarray:
        counts = np.bincount(y, minlength=data.n_classes)
        return np.bincount(y, values, data.n_classes) / np.maximum(counts, 1)

    wanted = means(true, weight[live])
    own_part = weight[live] / wanted[true]
    result = np.zeros_like(weight)
    result[live] = own_part * wanted[shuffled] / means(shuffled, own_part)[shuffled]
    return result


def _together(task: Task, family: Family, total: int) -> int:
    """Enough labelings to make small problems worth a call, and large ones' products wide."""
    traits = Traits.of(family.model(family.first))
    lanes = min(len(task.folds), MAX_FOLDS) * inner_fits(traits) * (task.data.n_classes - 1)
    room = _TILE_ENTRIES if backend() == "cpu" else _ACCELERATOR_ENTRIES
    most = max(room // (lanes * len(task.data.y)), _LEAST_LANES // lanes, 1)
    return math.ceil(total / math.ceil(total / most))


def _with_count(family: Family, count: int) -> Family:
    first: Any = family.model(family.first)
    structure = jax.tree.structure(dataclasses.replace(first, count=count))
    return dataclasses.replace(family, layout=dataclasses.replace(family.layout, structure=structure))
