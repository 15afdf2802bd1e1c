"""The laws that every Model obeys, as one check to run in your own tests."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclass.core.data import Data
from jaxclass.core.folds import kfold
from jaxclass.core.model import Info, Model, all_models, is_model, leaf_roles, require_model
from jaxclass.core.views import Affine, as_array, is_sparse
from jaxclass.edge.classifier import Classifier, posteriors
from jaxclass.edge.compacting import compact
from jaxclass.edge.inputs import Prepared, prepare
from jaxclass.edge.packing import pack, unpack
from jaxclass.selection.compiling import host_program
from jaxclass.selection.families import families
from jaxclass.selection.held_out import held_out
from jaxclass.selection.job import Job, Outcome
from jaxclass.selection.programs import fit_checked
from jaxclass.selection.tiles import Tiles

__all__ = ["check_model"]

_CLOSE = 1e-3


def check_model(model: Model, X: Any = None, y: Any = None) -> None:
    """Raise AssertionError, naming the law, if a classifier or feature map breaks one (docs/models.md).

    Without X and y it uses made-up rows of two classes, and of three unless `fit` refuses those with a
    ValueError. Any field named `tolerance` is tightened first. Two class attributes grant exemptions:
    `counts_rows = True` from "weight k is k copies", and `random = True` from that and from equality
    with a fit on sliced rows.

    >>> import jaxclass as jc
    >>> jc.testing.check_model(jc.standardize())
    """
    require_model(model, "check_model()")
    if (X is None) != (y is None):
        raise ValueError("check_model needs both X and y, or neither")
    model = jax.tree_util.tree_map_with_path(
        lambda key, leaf: 0 * leaf + 1e-9 if getattr(key[-1], "name", None) == "tolerance" else leaf,
        model,
    )
    X = np.asarray(X) if isinstance(X, np.memmap) else X
    for prepared in _examples(model) if X is None else [prepare(X, y, None, None, [model])]:
        data = prepared.data
        if prepared.targets is not None:
            raise ValueError("check_model needs one label a row; check the two-class model itself")
        features = jax.eval_shape(lambda d: model.apply(fit_checked(model, d, _key())[0], d.X), data)
        classifies = not isinstance(features, Affine) and features.shape == (len(data.y), data.n_classes)
        case = _Case(model, data, classifies)
        _check_weights(case)
        _check_lanes(case)
        _check_no_retrace(case)
        if classifies:
            _check_tiles(case)
            _check_missing_class(case)
            _check_predictions(case, prepared)


def _examples(model: Model) -> Iterator[Prepared]:
    random = np.random.default_rng(0)
    for classes in (2, 3):
        y = np.arange(90) % classes
        X = (random.normal(size=(90, 5)) + 0.7 * random.normal(size=(classes, 5))[y]) * [1, 2, 0.5, 1, 3] + 1
        prepared = prepare(X, y, None, None, [model])
        try:
            jax.eval_shape(model.fit, prepared.data, _key())
        except ValueError:
            if classes == 2:
                raise
        else:
            yield prepared


def _key() -> Array:
    return jax.random.key(0)


def _declares(tree: Any, attribute: str) -> bool:
    return any(getattr(type(model), attribute, False) is True for model in all_models(tree))


@host_program()
def _fit_and_apply(model: Model, data: Data, X: Any, key: Array) -> tuple[Array, Any, Info]:
    params, info = fit_checked(model, data, key)
    return as_array(model.apply(params, X)), params, info


class _Case(NamedTuple):
    model: Model
    data: Data
    classifies: bool

    def output(self, data: Data, model: Model | None = None) -> Array:
        """What the model, fitted to `data`, gives for the original rows."""
        return _fit_and_apply(model or self.model, data, self.data.X, _key())[0]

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


def _check_weights(case: _Case) -> None:
    data, n = case.data, len(case.data.y)
    kept = np.asarray(kfold(data, 3).training(0))
    masked = case.weighted(kept)
    clean = case.output(masked)
    base = data.X.base if isinstance(data.X, Affine) else data.X
    if is_sparse(data.X):
        source = np.where(kept, np.arange(n), np.arange(n)[::-1])
        wild = pack(unpack(base)[source].multiply(np.where(kept, 1, 1e6)[:, None]).tocsr(), base.dtype, True)
    else:
        wild = jnp.where(
            kept.reshape(-1, *[1] * (base.ndim - 1)),
            base,
            (1e6 if base.dtype.itemsize > 2 else 3) * (base[::-1] + 1),
        )
    wild = Affine(wild, data.X.scale, data.X.shift) if isinstance(data.X, Affine) else wild
    corrupt = masked.replace(X=wild, y=jnp.where(kept, data.y, (data.y + 1) % data.n_classes))
    case.require_same(case.output(corrupt), clean, "a row of weight 0 does not exist")

    # They add up to n, so that the copied rows need no program of their own.
    copies = kept + np.random.default_rng(0).multinomial(n - kept.sum(), kept / kept.sum())
    weighted = case.output(case.weighted(copies))
    for factor in (2.0**-10, 2.0**10):
        case.require_same(
            case.output(case.weighted(copies * factor)), weighted, "rescaling weights changes nothing"
        )
    if _declares(case.model, "random"):
        return
    case.require_same(case.output(case.rows(np.flatnonzero(kept))), clean, "a fold equals a fit on its rows")
    if not _declares(case.model, "counts_rows"):
        case.require_same(
            case.output(case.rows(np.arange(n).repeat(copies))), weighted, "weight k is k copies"
        )


def _check_lanes(case: _Case) -> None:
    weights = jax.vmap(kfold(case.data, 3).training)(jnp.arange(3))
    together = jax.vmap(lambda weight: case.output(case.weighted(weight)))(weights)
    for weight, lane in zip(weights, together, strict=True):
        case.require_same(lane, case.output(case.weighted(weight)), "a lane equals the same fit run alone")


def _check_no_retrace(case: _Case) -> None:
    # Equal structure and leaf types are what `jit` looks for before it traces again.
    leaves, structure = jax.tree.flatten(case.model)
    again = jax.tree.structure(jax.tree.unflatten(structure, [leaf * 1 for leaf in leaves]))
    case.require(
        again == structure, "new traced values compile nothing (a static field is unequal to itself)"
    )
    *_, info = _fit_and_apply(case.model, case.data, case.data.X, _key())
    case.require(all(leaf.shape == () for leaf in jax.tree.leaves(info)), "each field of Info is one value")
    case.require(not info.failed, "a fit on ordinary data does not fail")


def _outcomes(models: list[Model], data: Data) -> list[Outcome]:
    folds = kfold(data, 3)
    job = Job(data, folds, held_out(data, folds), 0, None, False, 2**40, False, max_lanes=2)
    found = [outcome for family in families(models) for outcome in Tiles(job, family).outcomes()]
    return sorted(found, key=lambda outcome: outcome.candidate)


def _remade(tree: Any) -> Any:
    """`tree` as its constructors would make it, with no room for more stages than it has."""
    tree = jax.tree.map(
        lambda node: _remade(node) if is_model(node) else node,
        tree,
        is_leaf=lambda n: n is not tree and is_model(n),
    )
    vars(tree).pop("_most", None)
    return tree


def _along_paths(model: Model) -> list[Model]:
    """The model, and two simpler ones if it has penalties or stages."""
    leaves, structure = jax.tree.flatten(model)
    roles = leaf_roles(model)

    def simpler(factor: int) -> Model:
        changed = [
            v * factor if role == "path" else min(v, 10 // factor) if role == "stages" and factor > 1 else v
            for v, role in zip(leaves, roles, strict=True)
        ]
        return _remade(jax.tree.unflatten(structure, changed))

    return [simpler(factor) for factor in ((1, 3, 10) if any(roles) else (1,))]


def _check_tiles(case: _Case) -> None:
    models, folds = _along_paths(case.model), kfold(case.data, 3)
    table = held_out(case.data, folds)
    for model, outcome in zip(models, _outcomes(models, case.data), strict=True):
        for fold in range(3):
            key = jax.random.fold_in(_key(), fold)
            alone, *_ = _fit_and_apply(model, case.weighted(folds.training(fold)), case.data.X, key)
            law = "paths and tiles equal separate fits, and `apply` treats each row by itself"
            case.require_same(outcome.scores[fold], alone[table.rows[fold]], law)


def _check_missing_class(case: _Case) -> None:
    outcome, *_ = _outcomes(_along_paths(case.model), case.weighted(case.data.y != 0))
    posterior = np.asarray(posteriors(outcome.scores))
    case.require(np.isfinite(posterior).all(), "a lane that lacks a class gives the others finite scores")
    case.require(np.all(outcome.info.converged), "a lane that lacks a class counts as converged")


def _check_predictions(case: _Case, prepared: Prepared) -> None:
    scores, params, info = _fit_and_apply(case.model, case.data, case.data.X, _key())
    features = dataclasses.replace(prepared.features, words=None, schema=None)
    classifier = Classifier(case.model, compact(params), info, prepared.classes, None, features, None)
    X = np.asarray(case.data.X, float)
    case.require_same(classifier.scores(X), scores, "predict_proba is the softmax of `apply`")
