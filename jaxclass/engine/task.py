"""The Task: the user's rows, labels and folds, checked and on the device, which all candidates share."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from jaxclass.core.data import ClassWeights, Data, Matrix, cast, float64_if
from jaxclass.core.folds import UNUSED, Folds, repeat_numbers
from jaxclass.core.model import Model, Params, Traits
from jaxclass.core.views import is_sparse
from jaxclass.engine.padding import Padding
from jaxclass.engine.resources import Placement

Encoding = TypeVar("Encoding")

_BLOCK_ENTRIES = 2**20  # Of X, gathered at a time for each fold.


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """Each fold's held-out rows, as tables `[folds, width]` of whole blocks. Padding has weight 0."""

    rows: np.ndarray
    real: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    block: int
    repeat: np.ndarray  # Of each fold. A repeat holds no row out twice.
    scored_counts: np.ndarray  # [folds, *targets, classes]: rows of positive weight.
    training_counts: np.ndarray

    @property
    def repeats(self) -> int:
        return len(np.unique(self.repeat))

    def sizes(self, counts: np.ndarray) -> np.ndarray:
        """The rows of each fold, from its `scored_counts` or `training_counts`."""
        return counts.sum(-1).reshape(len(counts), -1)[:, 0]


def held_out(data: Data, folds: Folds) -> HeldOut:
    ids = np.asarray(folds.ids)
    y = np.asarray(data.y)
    weight = np.asarray(data.weight)
    layer, row = np.nonzero(ids >= 0)
    order = np.argsort(ids[layer, row], kind="stable")
    fold = ids[layer, row][order]
    row = row[order]
    sizes = np.bincount(fold, minlength=len(folds))

    # The block comes from the mean size, which no seed changes, so that a new seed compiles nothing.
    mean_size = max(-(-len(row) // len(folds)), 1)
    blocks = -(-mean_size * math.prod(data.X.shape[1:]) // _BLOCK_ENTRIES)
    block = mean_size if is_sparse(data.X) else -(-mean_size // blocks)  # Sparse products take all rows.
    real = np.arange(-(-sizes.max() // block) * block) < sizes[:, None]
    rows = np.zeros(real.shape, np.int32)
    rows[real] = row

    live = weight > 0
    scored = _count(fold[live[row]], y[row[live[row]]], len(folds), data.n_classes)
    layer, row = np.nonzero(live & (ids != UNUSED))
    used = _count(layer, y[row], len(ids), data.n_classes)
    own_layer = np.asarray(folds.repeat)
    return HeldOut(
        rows=rows,
        real=real,
        y=y[rows],
        weight=weight[rows] * real,
        block=block,
        repeat=repeat_numbers(np, ids)[own_layer],
        scored_counts=scored,
        training_counts=used[own_layer] - scored,
    )


def _count(part: np.ndarray, y: np.ndarray, parts: int, classes: int) -> np.ndarray:
    """The rows of each class in each part, `[parts, *targets, classes]`."""
    counts = [
        np.bincount(part * classes + column, minlength=parts * classes).reshape(parts, classes)
        for column in np.atleast_2d(y.T)
    ]
    return counts[0] if y.ndim == 1 else np.stack(counts, axis=1)


class Rewrite:
    """A change that a task makes to each of the user's models before it is run."""

    def model(self, model: Model) -> Model:
        raise NotImplementedError

    def for_all_rows(self, model: Model) -> Model:
        """The model for a single fit, which will predict new rows."""
        return self.model(model)

    def own_params(self, model: Model, params: Params) -> Params:
        """Those of `model`, from those of the rewritten one."""
        return params


class TestRows(NamedTuple):
    """The part of a Split that takes no part in fitting or choosing."""

    rows: np.ndarray
    weight: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Task(Generic[Encoding]):
    """For a single fit, there is one fold, which holds nothing out.

    Attributes:
        data: With the user's own weights. Its X is the one that the rewritten models take.
        classes: The user's labels, by class number.
        features: How X was encoded, to read new rows in the same way.
        targets: The names of the columns of a matrix of labels.
        class_factors, balanced: What `class_weight` asked for.
        float64_X: Gives X with all its digits, if `data` lacks some.
        needs_float64: Those digits are known to matter.
        before_precomputing: The same task on the user's own X, if `data` has stored features in its place.
        notes: What the user should know about the input.
        passes: How many such tasks the whole job has, as a permutation test has many.
    """

    data: Data
    folds: Folds
    held_out: HeldOut
    seed: int
    classes: np.ndarray
    features: Encoding
    targets: np.ndarray | None = None
    class_factors: np.ndarray | None = None
    balanced: bool = False
    rewrites: tuple[Rewrite, ...] = ()
    float64_X: Callable[[], Matrix] | None = None
    needs_float64: bool = False
    before_precomputing: "Task[Encoding] | None" = None
    test: TestRows | None = None
    notes: tuple[str, ...] = ()
    passes: int = 1
    _placed: dict[tuple[Placement, Padding], tuple[Data, Folds]] = dataclasses.field(
        default_factory=dict, init=False
    )

    @property
    def as_read(self) -> "Task[Encoding]":
        return self.before_precomputing or self

    def replace(self, **changes: Any) -> "Task[Encoding]":
        """A copy, whose table of held-out rows follows any new data or folds."""
        data = changes.get("data", self.data)
        folds = changes.get("folds", self.folds)
        return dataclasses.replace(self, **changes | {"held_out": held_out(data, folds)})

    def rewritten(self, model: Model, in_folds: bool = True) -> Model:
        for rewrite in self.rewrites:
            model = rewrite.model(model) if in_folds else rewrite.for_all_rows(model)
        return model

    def own_params(self, model: Model, params: Params) -> Params:
        """Those of the user's `model`, from those of the rewritten one in a fold."""
        forms = itertools.accumulate(self.rewrites, lambda form, rewrite: rewrite.model(form), initial=model)
        for rewrite, before in reversed(list(zip(self.rewrites, forms, strict=False))):
            params = rewrite.own_params(before, params)
        return params

    @functools.cached_property
    def training_data(self) -> Data:
        """With the class weights. For a matrix of labels, the model weighs each column's classes itself."""
        if self.data.y.ndim == 2 or (self.class_factors is None and not self.balanced):
            return self.data
        y = np.asarray(self.data.y)
        weight = np.asarray(self.data.weight)
        factors: Any = self.class_factors
        if self.balanced:
            totals = np.bincount(y, weight, self.data.n_classes)
            factors = np.divide(totals.mean(), totals, np.ones_like(totals), where=totals > 0)
        factors = factors.astype(weight.dtype)
        weight, factors = jax.device_put((weight * factors[y], factors))
        return self.data.replace(
            weight=weight, class_weights=ClassWeights(self.data.y, factors, self.balanced)
        )

    def padding(self, placement: Placement, model: Model, fits: int) -> Padding:
        """For so many fits of this model. Rows that are divided among devices have padding of their own."""
        return Padding() if placement.parts > 1 else Padding.of(Traits.of(model), self.data, fits)

    def placed(self, placement: Placement, padding: Padding) -> tuple[Data, Folds]:
        """The training data and the folds on the devices, where all families share them."""
        if (placement, padding) not in self._placed:
            padded = padding.added_to(self.training_data, self.folds)
            self._placed[placement, padding] = placement.place(*padded)
        return self._placed[placement, padding]

    @contextlib.contextmanager
    def in_float64_if(self, needed: bool) -> Iterator["Task[Encoding]"]:
        """This task, or the same for a second and last try in float64, which is then enabled."""
        with float64_if(needed):
            yield self._in_float64 if needed and self.data.provisional else self

    @functools.cached_property
    def _in_float64(self) -> "Task[Encoding]":
        X = cast(self.data.X, np.float64) if self.float64_X is None else self.float64_X()
        rest = cast(self.data.replace(X=None), np.float64)
        return dataclasses.replace(self, data=rest.replace(X=X, provisional=False))
