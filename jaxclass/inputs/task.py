"""Read the arguments that all studies share: the user's things in, one Task and its Resources out."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from jaxclass.core.checks import is_traced, require_count, require_seed
from jaxclass.core.data import Data, Matrix, cast, float_dtype
from jaxclass.core.folds import ALWAYS_TRAINS, Folds, as_folds, is_count, kfold, with_time_of
from jaxclass.core.joined import Joined
from jaxclass.core.model import Model, Traits
from jaxclass.core.rows import Streamed
from jaxclass.engine.placements import on_devices
from jaxclass.engine.resources import Placement, Resources, free_on_device, resources_beside
from jaxclass.engine.task import HeldOut, Rewrite, Task, held_out
from jaxclass.features.columns import Columns
from jaxclass.features.tfidf import WORDS
from jaxclass.inputs.arrays import Table, UserRows, as_frame, as_pandas, as_table, is_frame, is_scipy, is_text
from jaxclass.inputs.columns import in_stored_order, needs_encoding
from jaxclass.inputs.features import Features, is_rounded, learn_features, loses_digits
from jaxclass.inputs.folds import read_given_folds, require_whole_groups, set_aside
from jaxclass.inputs.frames import (
    about_columns,
    frame_table,
    require_no_label_column,
    with_copies,
)
from jaxclass.inputs.labels import (
    UserColumn,
    class_factors,
    ranks,
    read_y,
    require_same_order,
    row_weights,
    with_index_of,
)
from jaxclass.inputs.requests import terms_for_texts
from jaxclass.inputs.rewrites import (
    EncodeInFolds,
    ForEachTarget,
    Precomputed,
    TellCategories,
    TellClasses,
    TellColumns,
    TellNames,
)
from jaxclass.inputs.splits import Split
from jaxclass.models.linear.per_feature import ByName
from jaxclass.models.wrappers.class_weighted import ClassWeighted

ALL_ROWS = object()  # As `folds`, for a single fit.


def read_task(
    models: Sequence[Model],
    X: UserRows,
    y: UserColumn,
    folds: Any,
    seed: int = 0,
    *,
    weights: UserColumn = None,
    class_weight: Any = None,
    positive: Any = None,
    groups: UserColumn = None,
    repeats: int = 1,
    max_bytes: float | None = None,
    max_lanes: int | None = None,
    devices: Any = None,
    shard: str = "lanes",
) -> tuple[Task[Features], Resources]:
    """The arguments are those of `cross_validate`."""
    if is_traced((X, y, weights, groups)):
        raise TypeError(
            "this runs on the host, not under jit, vmap or grad; use model.fit or jc.cv_loss there"
        )
    _require_limits(seed, repeats, max_bytes, max_lanes)
    kinds = _one_of_each_structure(models)
    for each in folds, *given_inner_folds(kinds):
        require_same_order(X=X, y=y, weights=weights, groups=groups, folds=each)
    as_given = X, y
    X, y, weights, groups, folds = map(as_pandas, (X, y, weights, groups, folds))
    placement = _read_placement(devices, shard, models)
    traits = list(map(Traits.of, kinds))
    test = None
    if isinstance(folds, Split):
        folds, weights, test = set_aside(folds, y, weights, groups)

    by_columns = _holds(kinds, Columns)
    X = as_frame(X) if by_columns and not is_frame(X) else X
    table = read_table(X, weights, kinds)
    n = table.values.shape[0]
    weight = row_weights(weights, n)
    labels = read_y(y, weight, positive)
    notes = labels.notes
    if table.schema:
        require_no_label_column(
            X.drop(columns=[each.name for each in table.schema if each.kind == "dropped"]), y
        )
        notes += tuple(about_columns(X, table.schema))
        table = with_copies(table, labels.outputs)
    group = None if groups is None else ranks("groups", groups, n)[1]
    factors, balanced = class_factors(class_weight, labels.classes)
    if class_weight is not None and _holds(kinds, ClassWeighted):
        raise ValueError("class_weight is given twice; keep the grid's, or else the call's")

    stays_on_disk = isinstance(X, np.memmap) and labels.targets is None
    with placement.as_default():
        features, stored = _encode(table, weight > 0, traits, placement, stays_on_disk)
        by_row = jax.device_put((labels.y, weight, group))
        data = Data(stored, *by_row, n_classes=len(labels.classes), provisional=True)
        folds, held_out_rows = _read_folds(folds, data, seed, repeats, X, models)

    rounded = is_rounded(table.values, features)
    every_digit = any(each.reads_every_digit for each in traits)
    task = Task(
        data=with_time_of(folds, data),
        folds=with_index_of(folds, *as_given),
        held_out=held_out_rows,
        seed=seed,
        classes=labels.classes,
        features=features,
        targets=labels.targets,
        class_factors=factors,
        balanced=balanced,
        float64_X=Float64Source(X if rounded else None, features, stored, placement),
        needs_float64=rounded and loses_digits(table.values, features, weight > 0, every_digit),
        test=test,
        notes=notes,
    )
    with placement.as_default():
        task = _with_rewrites(task, models, kinds)
        return task, resources_beside(task.data.X, placement, max_bytes, max_lanes)


def _one_of_each_structure(models: Sequence[Model]) -> list[Model]:
    """A grid has many candidates, but most differ only in numbers, which do not change how X is read."""
    return list({jax.tree.structure(model): model for model in models}.values())


def _require_limits(seed: int, repeats: int, max_bytes: float | None, max_lanes: int | None) -> None:
    require_seed(seed)
    require_count("repeats", repeats, 1)
    if max_bytes is not None and not (isinstance(max_bytes, numbers.Real) and 1 <= float(max_bytes) < np.inf):
        raise ValueError(f"max_bytes must be a positive number of bytes, such as 2e9, but is {max_bytes!r}")
    if max_lanes is not None:
        require_count("max_lanes", max_lanes, 1)


def _read_placement(devices: Any, shard: str, models: Sequence[Model]) -> Placement:
    if shard not in ("lanes", "rows"):
        raise ValueError(f'shard must be "lanes" or "rows", but is {shard!r}')
    if devices is None and shard == "rows":
        raise ValueError('shard="rows" needs devices to divide them among, such as devices="all"')
    return Placement() if devices is None else on_devices(devices, shard, models)


def read_table(X: UserRows, weights: UserColumn, models: Sequence[Model] = ()) -> Table:
    """X as numbers, for these models. A DataFrame is encoded by what its rows of positive weight hold."""
    X = as_pandas(X)
    if is_text(X):
        return as_table(X, terms_for_texts(models))
    if not is_frame(X) or 0 in X.shape:
        return as_table(X)
    return frame_table(X, row_weights(weights, len(X)) > 0, models)


def _encode(
    table: Table, live: np.ndarray, traits: list[Traits], placement: Placement, on_disk: bool
) -> tuple[Features, Matrix]:
    """How X is encoded for these models, and the result, where it is to stay."""
    raw = all(each.draws_batches for each in traits) and not needs_encoding(table.schema)
    streamed = raw and on_disk
    if not streamed:
        itemsize = min(table.values.dtype.itemsize if raw else 8, float_dtype().itemsize)
        _require_room(table.values, itemsize, placement)
    features = learn_features(table, live, all(each.takes_missing for each in traits), raw)
    values = features.encode(table.values)
    if streamed:
        return features, Streamed(values)
    # Divided rows stay on the host for now, as no one device need have room for them all.
    return features, values if placement.parts > 1 else on_device(values)


def _require_room(values: Any, itemsize: int, placement: Placement) -> None:
    """Refuse, by its shape alone, an X whose part cannot go on a device."""
    remedy = "use fewer rows or features"
    if isinstance(values, Joined):
        size = values.numbers.size * itemsize + sum(_sparse_bytes(text, itemsize) for text in values.texts)
    elif is_scipy(values):
        size = _sparse_bytes(values, itemsize)
    else:
        size = values.size * itemsize // placement.parts
        remedy += (
            ", or use more devices"
            if placement.parts > 1
            else ', or for a linear model, pass devices and shard="rows"'
        )
    free = free_on_device(placement)
    if size > free:
        raise MemoryError(f"X needs {size:,} bytes on a device, which has only {free:,} free; {remedy}")


def _sparse_bytes(matrix: Any, itemsize: int) -> int:
    """It is stored twice, and each column has a place, a scale and so on."""
    return 2 * (4 + itemsize) * matrix.nnz + 32 * matrix.shape[1]


def on_device(X: Matrix) -> Matrix:
    """A CPU may share memory with the user's array, whatever `may_alias` says, so that gets a copy."""
    placed = jax.device_put(X)
    if not isinstance(X, np.ndarray):
        return placed
    if isinstance(placed, Tracer) or placed.unsafe_buffer_pointer() == X.ctypes.data:
        placed = jax.device_put(placed, may_alias=False)
    return jax.block_until_ready(placed)


def _read_folds(
    folds: Any, data: Data, seed: int, repeats: int, X: UserRows, models: Sequence[Model]
) -> tuple[Folds, HeldOut]:
    if data.group is not None:
        for inner in given_inner_folds(models):
            require_whole_groups(inner, data.group, data.weight)
    if folds is ALL_ROWS:
        made = as_folds([np.full(len(data.y), ALWAYS_TRAINS)], [0])
        return made, held_out(data, made)
    if is_count(folds):
        made = kfold(data, folds, seed, repeats=repeats)
        return made, held_out(data, made)
    if repeats > 1:
        raise ValueError("repeats= reshuffles, so it needs folds= to be a count")
    return read_given_folds(folds, data, X)


def given_inner_folds(models: Sequence[Model]) -> list[Folds]:
    return [inner for model in models for inner in Traits.of(model).inner_folds if isinstance(inner, Folds)]


def _with_rewrites(task: Task[Features], models: Sequence[Model], kinds: Sequence[Model]) -> Task[Features]:
    features = task.features
    rewrites = _tellings(kinds, features, task.classes)
    schema = features.schema or ()
    has_indicators = any(column.kind == "category" for column in schema)
    if has_indicators and not features.texts:  # Beside sparse words, trees take indicators one by one.
        rewrites += _telling_categories(features)
    if task.targets is not None:
        rewrites.append(ForEachTarget(task.class_factors, task.balanced))
    folds_share_X = not (features.gaps or has_indicators or (schema and needs_encoding(schema)))
    if not folds_share_X:
        rewrites.append(EncodeInFolds.of(features))
    task = dataclasses.replace(task, rewrites=tuple(rewrites))
    if not (folds_share_X and all(Traits.of(kind).precomputed for kind in kinds)):
        return task
    stored = Precomputed(models, task.data.X)
    data = task.data.replace(X=stored.features)
    return task.replace(data=data, rewrites=(stored, *rewrites), float64_X=None, before_precomputing=task)


def _holds(models: Sequence[Model], kind: type) -> bool:
    """Whether an instance of it is anywhere in them."""
    nodes = jax.tree.leaves(list(models), lambda node: isinstance(node, kind))
    return any(isinstance(node, kind) for node in nodes)


def _tellings(models: Sequence[Model], features: Features, classes: np.ndarray) -> list[Rewrite]:
    """What the models need to know of X and y to be traced at all."""
    rewrites: list[Rewrite] = []
    has_ngrams = any(section[:2] not in WORDS for section in features.sections)
    if has_ngrams or (features.schema and _holds(models, Columns)):
        rewrites.append(TellColumns(features))
    if _holds(models, ByName):
        rewrites.append(TellNames.of(features))
    if _holds(models, ClassWeighted):
        rewrites.append(TellClasses(classes))
    return rewrites


def _telling_categories(features: Features) -> list[Rewrite]:
    sizes: list[int] = []
    for column in in_stored_order(features.schema):
        sizes += [column.width] if column.kind == "category" else [1] * column.width
    return [TellCategories(tuple(sizes))] if max(sizes) > 1 else []


def told(models: list[Model], features: Features, classes: np.ndarray) -> list[Model]:
    """As a Task would rewrite them, for tracing their fits without one."""
    for rewrite in _tellings(models, features, classes):
        models = list(map(rewrite.model, models))
    return models


@dataclasses.dataclass(frozen=True, eq=False)
class Float64Source:
    """Makes X in float64 when a fit first needs it.

    Attributes:
        given: The user's own X, or None if `stored` has all its digits. It is not copied.
        features: How it was encoded.
        stored: The X that other fits use.
        placement: The devices that need room for it.
    """

    given: Any
    features: Features
    stored: Any
    placement: Placement

    def __call__(self) -> Any:
        return self._X

    @functools.cached_property
    def _X(self) -> Any:
        with jax.enable_x64(True):
            X = None if self.given is None else self._read_again()
            X = cast(self.stored, np.float64) if X is None else jax.tree.map(_own, X)
            return X if self.placement.parts > 1 else jax.device_put(X)

    def _read_again(self) -> Any:
        """X as the user gave it; or None, if they have changed it since."""
        try:
            values, _ = self.features.read(self.given)
            _require_room(values, 8, self.placement)
            X = self.features.encode(values)
        except (TypeError, ValueError):
            return None
        pairs = zip(jax.tree.leaves(X), jax.tree.leaves(self.stored), strict=False)
        same = all(np.array_equal(new.astype(old.dtype), old, equal_nan=True) for new, old in pairs)
        return X if same else None


def _own(array: Any) -> Any:
    """A CPU would share the memory of the user's own array."""
    return array.copy() if isinstance(array, np.ndarray) else array
