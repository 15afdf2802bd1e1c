"""Approximate leave-one-out: every fold's outcome from one fit to all rows."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclass.core.chain import Chain, steps_of, up_to_last
from jaxclass.core.data import Data, weigh_classes
from jaxclass.core.model import Info, Model
from jaxclass.functional.predictions import floor_absent
from jaxclass.selection.compiling import host_program
from jaxclass.selection.families import Family
from jaxclass.selection.job import Job, Outcome
from jaxclass.selection.sharing import sparing_vmap


def approximate_outcomes(job: Job, family: Family, containing: int | None, store: Any) -> Iterator[Outcome]:
    table, folds = job.held_out, len(job.folds)
    for candidate in family.leaves if containing is None else [containing]:
        inputs = job.data, job.class_factors, table.rows, table.training_counts > 0
        *fit, scores = jax.tree.map(np.asarray, _left_out(family.model(candidate), *inputs, job.balanced))
        params, info = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (folds, *leaf.shape)), fit)
        yield Outcome(candidate, params, info, scores)


def approximate_levels(job: Job, model: Model, outcome: Outcome) -> np.ndarray:
    """How leaving each row out moves all scores: as it does those of the model with no features."""
    table = job.held_out
    present = table.training_counts > 0
    last, _ = steps_of(model)[-1]
    data = job.data.replace(X=np.zeros((len(job.data.y), 1), table.weight.dtype))
    *_, scores = _left_out(last, data, job.class_factors, table.rows, present, job.balanced)
    return np.where(present & (present.sum(1, keepdims=True) > 1), scores[:, 0], np.nan)


@host_program("balanced")
def _left_out(
    model: Model, data: Data, factors: Any, rows: Array, present: Array, balanced: bool
) -> tuple[Any, Info, Array]:
    data, key = weigh_classes(data, factors, balanced), jax.random.key(0)
    maps, last, features = up_to_last(model, data, key)
    if not hasattr(last, "_left_out"):
        raise TypeError(
            f"approximate_loo() needs jc.logistic or jc.linear, not {type(last).__name__}; "
            'for any model, use cross_validate(..., folds="loo")'
        )
    if _read_labels(model, data, key):
        raise ValueError(
            "approximate_loo() fits feature maps to all rows, so one that reads the labels would leak them; "
            'use cross_validate(..., folds="loo")'
        )
    params, info, scores = last._left_out(features)
    params = (*maps, params) if isinstance(model, Chain) else params
    return params, info, floor_absent(scores[rows], present[:, None])


def _read_labels(model: Model, data: Data, key: Array) -> bool:
    """Whether the feature maps' parameters would be batched, if only the labels were."""

    def maps(y: Array) -> Any:
        return up_to_last(model, data.replace(y=y), key)[0]

    both = jax.eval_shape(sparing_vmap(maps, 2), jnp.stack([data.y, data.y]))
    return any(len(leaf) == 2 for leaf in jax.tree.leaves(both))
