"""One model fitted to many labelings of the same rows, as lanes, when only its scores are wanted."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.chain import Chain
from jaxclass.core.data import Data, weigh_classes
from jaxclass.core.model import Info, Model, Tiling, all_models, is_model, model, static
from jaxclass.core.views import as_array, as_view, is_sparse, multiply
from jaxclass.selection.families import Family
from jaxclass.selection.held_out import held_out
from jaxclass.selection.job import Job
from jaxclass.selection.pooling import at_one_level, fold_levels
from jaxclass.selection.programs import class_scores, fit_checked
from jaxclass.selection.retries import with_retries
from jaxclass.selection.scoring import Metric, measure
from jaxclass.selection.sharing import sparing_vmap
from jaxclass.selection.threads import in_threads
from jaxclass.selection.tiles import Tiles, tile_outcomes
from jaxclass.selection.tuned import Tuned

_MOST_BLUR = 2e-4  # Of a feature's size. A log-loss changes by no larger a share than its margin does.
_TILE_ENTRIES = 2**17  # Of the margins of all lanes.


@model
class InSpan:
    """`base` on a wide X's coordinates in the span of its rows, which all labelings share.

    It gives the same scores, from parameters of n numbers in place of d.
    """

    base: Model

    def fit(self, data: Data, key: Array, start: Any = None) -> tuple[tuple[Any, Any], Info]:
        rotation = None
        blurred = False
        view = as_view(data.X)
        if not is_sparse(view) and view.shape[1] >= 2 * len(view):
            basis, triangle = jnp.linalg.qr((view.base * view.scale).T)
            blurred = _is_blurred(view.base * view.scale, data.weight)
            rotation, data = (basis, view.shift), data.replace(X=triangle.T)
        params, info = fit_checked(self.base, data, key, None if start is None else start[1])
        converged = jnp.where(blurred, False, info.converged)
        imprecise = jnp.logical_or(info.imprecise, blurred)
        return (rotation, params), dataclasses.replace(info, converged=converged, imprecise=imprecise)

    def apply(self, params: tuple[Any, Any], X: Any) -> Array:
        rotation, fitted = params
        if rotation is not None:
            X = multiply(as_array(as_view(X) - rotation[1]), rotation[0])
        return self.base.apply(fitted, X)


def _is_blurred(X: Float[Array, "n d"], weight: Float[Array, " n"]) -> Array:
    """A rotation spreads each row's rounding error over all features, so a huge one drowns the usual ones."""
    squares = jnp.where(weight[:, None] > 0, X**2, 0)
    columns = jnp.sqrt(squares.sum(0) / jnp.sum(weight > 0))
    usual = jnp.exp(jnp.mean(jnp.log(columns), where=columns > 0))
    return jnp.finfo(X.dtype).eps * jnp.sqrt(squares.mean(1).max()) > _MOST_BLUR * usual


@model
class EachLabeling:
    """A fit for each column of y. Whatever they have in common, in params and Info, has an axis of 1."""

    base: Model
    class_factors: Any
    balanced: bool = static()
    count: int = static()

    def fit(self, data: Data, key: Array, start: Any = None) -> tuple[Any, Info]:
        def one(y: Array, start: Any) -> tuple[Any, Info]:
            alone = weigh_classes(data.replace(y=y), self.class_factors, self.balanced)
            params, info = fit_checked(self.base, alone, key, start)
            return (params, alone.class_totals() > 0), info

        return sparing_vmap(one, self.count)(data.y.T, None if start is None else start[0])

    def apply(self, params: Any, X: Any) -> Float[Array, "n labelings classes"]:
        def one(fitted: Any, present: Array) -> Array:
            return class_scores(self.base, fitted, X, present.shape, present)

        return sparing_vmap(one, self.count)(*params).swapaxes(0, 1)

    def _tiling(self, data: Data) -> Tiling:
        return Tiling(lanes=1)


def for_relabeling(tree: Any) -> Any:
    """The model, made to share more between labelings: the span of a wide X, and `tuned`'s inner folds.

    `InSpan` has other parameters than its base, so it goes only into wrappers that never read them. Those
    say so with `_only_applies = True`.
    """

    def convert(node: Any, spanned: bool) -> Any:
        if not is_model(node):
            return node
        if spanned and getattr(node, "_turns_with_X", False):
            return InSpan(node)
        spanned &= isinstance(node, Chain) or getattr(node, "_only_applies", False)
        inner = jax.tree.map(
            lambda each: convert(each, spanned),
            node,
            is_leaf=lambda each: each is not node and is_model(each),
        )
        return dataclasses.replace(inner, stratified=False) if isinstance(inner, Tuned) else inner

    return convert(tree, True)


def sweep(
    job: Job, family: Family, labelings: np.ndarray, metric: Metric, pooled: bool
) -> Iterator[tuple[slice, int, np.ndarray, Info]]:
    """Some rows of `labelings`, a candidate, and its metric and Info `[folds, those labelings]`.

    The family's models are EachLabeling, and `metric` gives a value for each column of y.
    """
    size = _together(job, family, len(labelings))

    def part_from(first: int) -> Job:
        y = labelings[np.minimum(np.arange(first, first + size), len(labelings) - 1)].T.astype(np.int32)
        data = job.data.replace(y=jax.device_put(y))
        return dataclasses.replace(job, data=data, held_out=held_out(data, job.folds), strict=size > 1)

    def run(first: int) -> list[tuple[slice, int, np.ndarray, Info]]:
        part = part_from(first)
        real = min(size, len(labelings) - first)
        results = []
        for outcome in with_retries(tile_outcomes, part, _with_count(family, size)):
            candidate, _, info, scores = outcome
            if pooled and metric.ranks:
                model = _with_count(family, size).model(candidate)
                scores = at_one_level(scores, fold_levels(part, model, outcome))
            values = measure([metric], scores, part.held_out, pooled)[0][:, :real]
            info = jax.tree.map(lambda leaf, to=values.shape: np.broadcast_to(leaf[:, :real], to), info)
            results.append((slice(first, first + real), candidate, values, info))
        return results

    while True:
        try:
            with part_from(0).in_float64_if(job.needs_float64) as part:
                workers = Tiles(part, _with_count(family, size)).side_by_side()
            break
        except MemoryError:
            if size == 1:
                raise
            size = max(size // 4, 1)
    for results in in_threads(run, ((first,) for first in range(0, len(labelings), size)), workers):
        yield from results


def _together(job: Job, family: Family, total: int) -> int:
    """Enough labelings to make small problems worth a call, and large ones' products wide."""
    first = family.model(family.runs[0][0])
    inner = (each.count or len(each.folds or ()) for each in all_models(first) if isinstance(each, Tuned))
    lanes = min(len(job.folds), 256) * math.prod(inner) * (job.data.n_classes - 1)
    room = _TILE_ENTRIES * (1 if jax.default_backend() == "cpu" else 64)
    most = max(room // (lanes * len(job.data.y)), 25 // lanes, 1)
    return -(-total // -(-total // most))


def _with_count(family: Family, count: int) -> Family:
    structure = jax.tree.structure(dataclasses.replace(family.model(family.runs[0][0]), count=count))
    return dataclasses.replace(family, layout=dataclasses.replace(family.layout, structure=structure))
