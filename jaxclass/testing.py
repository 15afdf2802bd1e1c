"""The laws that every Model obeys, as one check to run in your own tests."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclass.core.chain import steps_of
from jaxclass.core.data import Data, Matrix
from jaxclass.core.fitting import fit_checked
from jaxclass.core.folds import kfold
from jaxclass.core.joined import Joined
from jaxclass.core.model import (
    Info,
    Model,
    Traits,
    inner_models,
    leaf_roles,
    require_model,
    with_inner_models,
)
from jaxclass.core.packing import pack, unpack
from jaxclass.core.params import HasLinearForm, LinearMap
from jaxclass.core.sparse import Sparse
from jaxclass.core.stages import Stages
from jaxclass.core.views import Affine, as_array, is_sparse
from jaxclass.engine.cache import HostProgram
from jaxclass.engine.grid import families
from jaxclass.engine.padding import Padding, with_columns
from jaxclass.engine.resources import Resources
from jaxclass.engine.running import Outcome, Tiles
from jaxclass.engine.task import Task
from jaxclass.features.columns import Columns, OneHot, columns, first_step
from jaxclass.features.target_encode import TargetEncode
from jaxclass.features.tfidf import WORDS, Tfidf
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.features import Features
from jaxclass.inputs.labels import UserColumn
from jaxclass.inputs.task import read_task
from jaxclass.results.classifier import Classifier, compact
from jaxclass.results.coefficients import coefficients
from jaxclass.results.confidence import posteriors

__all__ = ["check_model"]

_CLOSE = 1e-3  # Between posteriors that a law says are equal.
_FOLDS = 3
_ADDED_COLUMNS = 3


def check_model(model: Model, X: UserRows = None, y: UserColumn = None) -> None:
    """Raise AssertionError, naming the law, if a classifier or feature map breaks one (docs/own-models.md).

    Without X and y it uses made-up rows of two classes, and of three unless `fit` refuses those with a
    ValueError. Any field named `tolerance` is tightened first. Two Traits grant exemptions:
    `counts_rows` from "weight k is k copies", and `random` from that and from equality with a fit on
    sliced rows.

    >>> import jaxclass as jc
    >>> jc.testing.check_model(jc.standardize())
    """
    require_model(model, "check_model()")
    if (X is None) != (y is None):
        raise ValueError("check_model needs both X and y, or neither")
    model = jax.tree_util.tree_map_with_path(
        lambda key, leaf: (
            np.full_like(leaf, 1e-9, float) if getattr(key[-1], "name", None) == "tolerance" else leaf
        ),
        model,
    )
    X = np.asarray(X) if isinstance(X, np.memmap) else X
    if X is None and isinstance(model, TargetEncode | OneHot):
        model = columns({0: model})
    for task in _examples(model) if X is None else [_task(model, X, y)]:
        if task.targets is not None:
            raise ValueError("check_model needs one label a row; check the two-class model itself")
        case = _case(task.rewritten(model), task.data)
        _check_weights(case)
        _check_lanes(case)
        _check_info(case)
        _check_no_retrace(case)
        _check_padding(case)
        if case.classifies:
            _check_tiles(case, task)
            _check_missing_class(case, task)
            _check_predictions(case, task)


def _task(model: Model, X: UserRows, y: UserColumn) -> Task[Features]:
    """A frozen map is checked itself, so it is not run beforehand."""
    task, _ = read_task([model], X, y, _FOLDS)
    return task.as_read


def _examples(model: Model) -> Iterator[Task[Features]]:
    random = np.random.default_rng(0)
    for classes in (2, 3):
        y = np.arange(90) % classes
        X = (random.normal(size=(90, 5)) + 0.7 * random.normal(size=(classes, 5))[y]) * [1, 2, 0.5, 1, 3] + 1
        task = _task(model, _as_read_by(first_step(model), X), y)
        try:
            jax.eval_shape(task.rewritten(model).fit, task.data, _key())
        except ValueError:
            if classes == 2:
                raise
        else:
            yield task


def _as_read_by(first: Model, X: np.ndarray) -> UserRows:
    """Made-up numbers as categories or texts, for a map that may need those."""
    whole = X.round().astype(int)
    if isinstance(first, Tfidf) and first.wanted != WORDS:
        return [" ".join(f"word{value}" for value in row) for row in whole]
    return np.column_stack([whole[:, 0], X[:, 1:]]) if isinstance(first, Columns) else X


def _key() -> Array:
    return jax.random.key(0)


@HostProgram
def _fit_and_apply(model: Model, data: Data, X: Matrix, fold: int | Array) -> tuple[Array, Any, Info]:
    """With the key that this fold would get."""
    params, info = fit_checked(model, data, jax.random.fold_in(_key(), fold))
    return as_array(model.apply(params, X)), params, info


@HostProgram
def _as_lanes(model: Model, data: Data, weights: Array) -> Array:
    def lane(weight: Array) -> Array:
        return _fit_and_apply.function(model, data.replace(weight=weight), data.X, 0)[0]

    return jax.vmap(lane)(weights)


class _Case(NamedTuple):
    model: Model
    data: Data
    classifies: bool

    def output(self, data: Data, model: Model | None = None) -> Array:
        """What the model, fitted to `data`, gives for the original rows."""
        return _fit_and_apply(model or self.model, data, self.data.X, 0)[0]

    def weighted(self, weight: Any) -> Data:
        return self.data.replace(weight=jnp.asarray(weight, self.data.weight.dtype))

    def rows(self, index: np.ndarray) -> Data:
        return self.data.replace(X=self.data.X[index], y=self.data.y[index], weight=self.data.weight[index])

    def require(self, holds: Any, law: str) -> None:
        if not holds:
            raise AssertionError(f"{type(self.model).__name__} breaks the law: {law}")

    def require_same(self, one: Any, other: Any, law: str) -> None:
        one, other = (
            np.asarray(posteriors(side) if self.classifies else side, float) for side in (one, other)
        )
        self.require(np.isfinite(one).all() and np.isfinite(other).all(), f"{law} (the output is not finite)")
        gap = np.max(np.abs(one - other) / (1 if self.classifies else 1 + np.abs(other)))
        self.require(gap <= _CLOSE, f"{law} (outputs differ by {gap:.2g})")


def _case(model: Model, data: Data) -> _Case:
    output = jax.eval_shape(lambda data: model.apply(fit_checked(model, data, _key())[0], data.X), data)
    return _Case(
        model, data, not isinstance(output, Affine) and output.shape == (len(data.y), data.n_classes)
    )


def _wild(X: Matrix, kept: np.ndarray) -> Matrix:
    """With other and far larger values in the rows that are not kept."""
    if isinstance(X, Affine):
        return Affine(_wild(X.base, kept), X.scale, X.shift)
    if isinstance(X, Joined):
        return Joined(_wild(X.numbers, kept), tuple(_wild(text, kept) for text in X.texts))
    if isinstance(X, Sparse):
        row = np.arange(len(kept))
        moved = unpack(X)[np.where(kept, row, row[::-1])]
        return pack(moved.multiply(np.where(kept, 1, 1e6)[:, None]).tocsr(), X.dtype, True)
    factor = 1e6 if X.dtype.itemsize > 2 else 3
    return jnp.where(kept.reshape(-1, *[1] * (X.ndim - 1)), X, factor * (X[::-1] + 1))


def _check_weights(case: _Case) -> None:
    data = case.data
    n = len(case.data.y)
    kept = np.asarray(kfold(data, _FOLDS).training(0))
    masked = case.weighted(kept)
    clean = case.output(masked)
    wild = _wild(data.X, kept)
    corrupt = masked.replace(X=wild, y=jnp.where(kept, data.y, (data.y + 1) % data.n_classes))
    case.require_same(case.output(corrupt), clean, "a row of weight 0 does not exist")

    # They add up to n, so that the copied rows need no program of their own.
    copies = kept + np.random.default_rng(0).multinomial(n - kept.sum(), kept / kept.sum())
    weighted = case.output(case.weighted(copies))
    for factor in (2.0**-10, 2.0**10):
        case.require_same(
            case.output(case.weighted(copies * factor)), weighted, "rescaling weights changes nothing"
        )
    if Traits.of(case.model).random:
        return
    case.require_same(case.output(case.rows(np.flatnonzero(kept))), clean, "a fold equals a fit on its rows")
    if not Traits.of(case.model).counts_rows:
        case.require_same(
            case.output(case.rows(np.arange(n).repeat(copies))), weighted, "weight k is k copies"
        )


def _check_lanes(case: _Case) -> None:
    weights = jax.vmap(kfold(case.data, _FOLDS).training)(jnp.arange(_FOLDS))
    together = _as_lanes(case.model, case.data, weights.astype(case.data.weight.dtype))
    for weight, lane in zip(weights, together, strict=True):
        case.require_same(lane, case.output(case.weighted(weight)), "a lane equals the same fit run alone")


def _check_info(case: _Case) -> None:
    *_, info = _fit_and_apply(case.model, case.data, case.data.X, 0)
    case.require(all(leaf.shape == () for leaf in jax.tree.leaves(info)), "each field of Info is one value")
    case.require(not info.failed, "a fit on ordinary data does not fail")


def _check_padding(case: _Case) -> None:
    """A model that claims to tolerate padding must give the same outputs, and the same parameters' shapes."""
    traits = Traits.of(case.model)
    X = case.data.X
    if not traits.padded_rows or is_sparse(X):
        return
    # A fold's rows, padded to the length of all, need no programs of their own.
    folds = kfold(case.data, _FOLDS)
    short = case.rows(np.flatnonzero(folds.training(0)))
    columns = X.shape[1] + _ADDED_COLUMNS if traits.padded_columns and X.ndim == 2 else None
    padding = Padding(len(X), columns)
    padded, _ = padding.added_to(short, folds)
    padded = padded.replace(class_weights=None)
    output, params, _ = _fit_and_apply(case.model, short, X, 0)
    padded_output, padded_params, _ = _fit_and_apply(case.model, padded, with_columns(X, columns), 0)
    law = "padding changes nothing, as its Traits claim"
    case.require_same(np.asarray(padded_output)[:, : output.shape[1]], output, law)

    def shapes(params: Any) -> Any:
        return [np.shape(leaf) for leaf in jax.tree.leaves(compact(params))]

    trimmed = padding.taken_from(padded_params, short.X)
    case.require(shapes(trimmed) == shapes(params), f"{law} (its parameters need with_rows or with_columns)")


def _with_other_values(model: Any) -> Any:
    """Made anew by its constructor, as a grid would make it, with each traced float a little smaller."""
    model = with_inner_models(model, map(_with_other_values, inner_models(model)))
    if not dataclasses.is_dataclass(model) or isinstance(model, type):
        return model
    traced = [
        field.name
        for field in dataclasses.fields(model)
        if field.init and field.metadata.get("role") in (None, "path")
    ]
    values = {name: getattr(model, name) for name in traced}
    return dataclasses.replace(
        model, **{name: 0.9 * value for name, value in values.items() if type(value) is float}
    )


def _check_no_retrace(case: _Case) -> None:
    traces = []
    program = jax.jit(traces.append)
    program(case.model)
    program(_with_other_values(case.model))
    law = "new traced values compile nothing (a static field changes with them, or is unequal to itself)"
    case.require(len(traces) == 1, law)


def _outcomes(models: list[Model], task: Task) -> list[Outcome]:
    resources = Resources(max_bytes=2**40, max_lanes=2)
    found = [outcome for family in families(models) for outcome in Tiles(task, resources, family).outcomes()]
    return sorted(found, key=lambda outcome: outcome.candidate)


def _along_paths(model: Model) -> list[Model]:
    """The model, and two simpler ones if it has penalties or stages."""
    leaves, structure = jax.tree.flatten(model)
    roles = leaf_roles(model)

    def simpler(factor: int) -> Model:
        changed = [
            leaf * factor if role == "path" else min(leaf, 10 // factor) if role == "stages" else leaf
            for leaf, role in zip(leaves, roles, strict=True)
        ]
        # As its constructor would make it, with no room for more stages than it has.
        return jax.tree.map(
            lambda node: node.count if isinstance(node, Stages) else node,
            jax.tree.unflatten(structure, changed),
            is_leaf=lambda node: isinstance(node, Stages),
        )

    return [model, simpler(3), simpler(10)] if any(roles) else [model]


def _check_tiles(case: _Case, task: Task) -> None:
    law = "paths and tiles equal separate fits, and `apply` treats each row by itself"
    models = _along_paths(case.model)
    for model, outcome in zip(models, _outcomes(models, task), strict=True):
        for fold, rows in enumerate(task.held_out.rows):
            alone, *_ = _fit_and_apply(model, case.weighted(task.folds.training(fold)), case.data.X, fold)
            case.require_same(outcome.scores[fold], alone[rows], law)


def _check_missing_class(case: _Case, task: Task) -> None:
    data = case.weighted(case.data.y != 0)
    outcome, *_ = _outcomes(_along_paths(case.model), task.replace(data=data, folds=kfold(data, _FOLDS)))
    posterior = np.asarray(posteriors(outcome.scores))
    case.require(np.isfinite(posterior).all(), "a lane that lacks a class gives the others finite scores")
    case.require(np.all(outcome.info.converged), "a lane that lacks a class counts as converged")


def _check_predictions(case: _Case, task: Task[Features]) -> None:
    """A Classifier holds compacted parameters, and predicts in blocks of another size."""
    scores, params, info = _fit_and_apply(case.model, case.data, case.data.X, 0)
    features = dataclasses.replace(task.features, words=None, schema=None)
    classifier = Classifier(case.model, compact(params), info, task.classes, None, features, None)
    X = np.asarray(case.data.X, float)
    odds = np.exp(np.asarray(scores, float) - np.max(scores, 1, keepdims=True))
    expected = odds / odds.sum(1, keepdims=True)
    gap = np.max(np.abs(classifier.predict_proba(X) - expected))
    case.require(gap <= _CLOSE, f"predict_proba is the softmax of `apply` (they differ by {gap:.2g})")

    predicted = classifier.predict(X)[:, None] == task.classes
    case.require(
        np.all(expected[predicted] >= expected.max(1) - 2 * _CLOSE), "predict is the argmax of `apply`"
    )
    *maps, (last, fitted) = steps_of(case.model, params)
    is_linear = isinstance(fitted, HasLinearForm) and all(isinstance(each, LinearMap) for _, each in maps)
    # A wrapper over labels has its base's parameters, but makes other scores of them.
    if is_linear and Traits.of(last).each_label is None and np.isfinite(X).all():
        table = coefficients(case.model, classifier.params)
        h = X.reshape(len(X), -1) @ table[:-1] + table[-1]
        case.require_same(
            np.pad(h, ((0, 0), (int(h.shape[1] == 1), 0))),
            scores,
            "the linear form gives the scores of `apply`",
        )
