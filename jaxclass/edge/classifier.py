"""One model fitted to all rows, taking the user's X and giving the user's labels."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclass.core.data import Data, weigh_classes
from jaxclass.core.folds import require_seed
from jaxclass.core.model import Info, Model, require_model
from jaxclass.core.views import Affine
from jaxclass.edge import notes
from jaxclass.edge.features import Features
from jaxclass.edge.inputs import Prepared, class_factors, label, prepare
from jaxclass.functional.predictions import posterior
from jaxclass.selection.compiling import host_program
from jaxclass.selection.grid import Grid
from jaxclass.selection.programs import class_scores, fit_checked

_BLOCK_ENTRIES = 2**22


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A fitted model, from `jaxclass.fit` or `CrossValidation.refit`.

    Attributes:
        model: The Model, with its hyper-parameters.
        params: What its `fit` returned.
        info: How the fit went, as Python scalars.
        classes: The labels in sorted order, which is the order of the columns of scores.
    """

    model: Model
    params: Any
    info: Info
    classes: np.ndarray
    _features: Features
    _present: np.ndarray | None

    def __repr__(self) -> str:
        return f"<Classifier of {len(self.classes)} classes: {self.model!r}>"

    def scores(self, X: Any) -> np.ndarray:
        """The model's scores, `[n, classes]`."""
        encoded = self._features.read(X)
        n = len(encoded)
        # Blocks of a power of two bound both the memory and the number of shapes that are compiled.
        size = 1 << min(
            (n - 1).bit_length(), (_BLOCK_ENTRIES // int(np.prod(encoded.shape[1:]))).bit_length()
        )
        blocks = [
            np.asarray(self._block(encoded, np.minimum(np.arange(first, first + size), n - 1)))
            for first in range(0, n, size)
        ]
        scores = np.concatenate(blocks)[:n]
        if not (finite := np.isfinite(scores.max(1))).all():
            raise FloatingPointError(f"the model's scores for row {np.argmin(finite)} of X are not finite")
        return scores

    def _block(self, X: np.ndarray | Affine, rows: np.ndarray) -> Array:
        return _scores(self.model, self.params, X[rows], len(self.classes), self._present)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posteriors, `[n, classes]`: the softmax of the scores."""
        return np.array(posteriors(self.scores(X)))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row; ties go to the first class."""
        return self.classes[self.scores(X).argmax(1)]


posteriors = jax.jit(posterior)
_scores = jax.jit(class_scores, static_argnums=3)


def fit(
    model: Model, X: Any, y: Any, weights: Any = None, seed: int = 0, *, class_weight: Any = None
) -> Classifier:
    """Fit one model to all rows. It warns if the fit did not converge, and raises if it failed.

    `weights` and `class_weight` are as in `cross_validate`.

    >>> import jaxclass as jc
    >>> jc.fit(jc.logistic(), [[0.0], [1.0], [4.0], [5.0]], ["low", "low", "high", "high"]).predict([[3.0]])
    array(['high'], dtype='<U4')
    """
    if isinstance(model, Grid):
        raise TypeError(
            "fit() takes one Model; to choose from a grid, use jc.cross_validate(grid, X, y).refit()"
        )
    require_model(model, "fit()")
    require_seed(seed)
    prepared = prepare(X, y, weights, None)
    classifier, remarks = fit_prepared(model, prepared, seed, *class_factors(class_weight, prepared.classes))
    notes.warn(remarks)
    return classifier


def fit_prepared(
    model: Model, prepared: Prepared, seed: int, factors: np.ndarray | None, balanced: bool
) -> tuple[Classifier, list[str]]:
    data, classes, features = prepared
    present = np.bincount(np.asarray(data.y), np.asarray(data.weight), len(classes)) > 0
    mask = None if present.all() else present
    params, info, usable = _fit(model, data, np.uint32(seed), factors, mask, balanced)
    info = jax.tree.map(lambda leaf: np.asarray(leaf).item(), info)
    if info.failed or not usable:
        raise FloatingPointError(f"the fit failed, with values that are not finite: {model!r}")
    remarks = notes.about_fits(info)
    remarks += [
        f"Class {label(classes, c)} has no weight, so is never predicted." for c in np.flatnonzero(~present)
    ]
    return Classifier(model, params, info, classes, features, mask), remarks


@host_program("balanced")
def _fit(
    model: Model, data: Data, seed: Any, factors: Any, present: Any, balanced: bool
) -> tuple[Any, Info, Array]:
    params, info = fit_checked(model, weigh_classes(data, factors, balanced), jax.random.key(seed))
    one_row = data.X[jnp.argmax(data.weight)[None]]
    return params, info, jnp.isfinite(class_scores(model, params, one_row, data.n_classes, present).max())
