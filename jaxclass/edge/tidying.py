"""The steps that go unseen before a model of a DataFrame, so that each fold is encoded by its own rows."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxclass.core.chain import Chain
from jaxclass.core.data import Data, weigh_classes
from jaxclass.core.model import Model, takes_missing
from jaxclass.core.views import Affine
from jaxclass.edge.features import Features
from jaxclass.features.impute import Impute, SeenCategories


def tidied(model: Model, features: Features) -> Model:
    """`model` after the steps that these features need. They join its chain, which keeps its last step."""
    steps = steps_before(model, features)
    return Chain((*steps, *(model.steps if isinstance(model, Chain) else [model]))) if steps else model


def own_params(model: Model, features: Features, params: Any) -> Any:
    """Those of `model`, from those of `tidied(model)`."""
    if not (count := len(steps_before(model, features))):
        return params
    return params[count:] if isinstance(model, Chain) else params[count]


def steps_before(model: Model, features: Features) -> list[Model]:
    schema = features.schema or ()
    indicator: Any = np.array([column.kind == "category" for column in schema for _ in column.names])
    steps: list[Model] = [SeenCategories(indicator)] if indicator.any() else []
    return [*steps, Impute()] if features.gaps and not takes_missing(model) else steps


def for_one_fit(
    model: Model, features: Features, data: Data, factors: Any, balanced: bool
) -> tuple[Features, Data]:
    """A fit to all rows has seen every category, and the host can fill in for it, now and at prediction."""
    if features.schema is None or takes_missing(model):
        return dataclasses.replace(features, missing=takes_missing(model)), data
    stored = np.asarray(data.X.base if isinstance(data.X, Affine) else data.X)
    weight, known = np.asarray(weigh_classes(data, factors, balanced).weight), ~np.isnan(stored)
    fill = weight @ np.where(known, stored, 0) / np.maximum(weight @ known, np.finfo(weight.dtype).tiny)
    features = dataclasses.replace(features, fill=fill)
    return features, data.replace(X=jax.device_put(features.filled(data.X))) if features.gaps else data
