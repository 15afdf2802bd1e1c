"""Every way of giving `folds=` but a count, turned into checked Folds."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxclass.core.data import Data
from jaxclass.core.folds import ALWAYS_TRAINS, UNUSED, Folds, as_folds
from jaxclass.engine.task import HeldOut, TestRows, held_out
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.labels import UserColumn, count_rows, ranks, row_weights
from jaxclass.inputs.splits import Split, require_made_for
from jaxclass.inputs.times import timeline_of


def read_given_folds(folds: Any, data: Data, X: UserRows) -> tuple[Folds, HeldOut]:
    made = _given(folds, data, X)
    if made.ids.shape[1] != len(data.y):
        raise ValueError(f"the folds are for {made.ids.shape[1]} rows, but X has {len(data.y)}")
    if data.group is not None:
        require_whole_groups(made, data.group, data.weight)
    table = held_out(data, made)
    for counts, verb in ((table.scored_counts, "holds out"), (table.training_counts, "trains on")):
        if not table.sizes(counts).all():
            raise ValueError(f"fold {np.argmin(table.sizes(counts))} {verb} no row of positive weight")
    if made.time is None:
        made = dataclasses.replace(made, time=timeline_of(made))
    return jax.device_put(made), table


def set_aside(
    split: Split, y: UserColumn, weights: UserColumn, groups: UserColumn
) -> tuple[Folds, np.ndarray, TestRows]:
    """The one fold of a Split, and weights under which its test rows do not exist."""
    n = count_rows(y)
    require_made_for(split, n)
    parts = [np.asarray(part) for part in split]
    if not all(part.ndim == 1 and _are_rows(part, n) for part in parts):
        raise ValueError(f"a Split must be three lists of row numbers, from 0 to {n - 1}")
    train, validation, test = (part.astype(int) for part in parts)
    uses = np.bincount(np.concatenate([train, validation, test]), minlength=n)
    if uses.max() > 1:
        raise ValueError(f"the Split lists row {uses.argmax()} twice")
    weight = row_weights(weights, n)
    folds = _from_splits([(train, validation)], n)
    if groups is not None:
        group = ranks("groups", groups, n)[1]
        torn = test[np.isin(group[test], group[np.concatenate([train, validation])])]
        if len(torn):
            raise ValueError(
                f"test row {torn[0]} shares its group with other parts; use jc.split(y, groups=...)"
            )
    test = test[weight[test] > 0]
    return folds, weight * (folds.ids[0] != UNUSED), TestRows(test, weight[test])


def _given(folds: Any, data: Data, X: UserRows) -> Folds:
    if isinstance(folds, Folds):
        return folds
    if isinstance(folds, str) and folds == "loo":
        return _leave_one_out(data)
    if isinstance(folds, str) or folds is None:
        raise ValueError(
            f'folds must be a count, an id for each row, "loo", Folds or a splitter, not {folds!r}'
        )
    if isinstance(folds, type):
        raise TypeError(f"folds is the class {folds.__name__}; call it, as in {folds.__name__}(5)")
    if _are_splits(folds):
        return _from_splits(folds, len(data.y))
    if hasattr(folds, "split"):
        groups = {} if data.group is None else {"groups": np.asarray(data.group)}
        return _from_splits(folds.split(X, np.asarray(data.y), **groups), len(data.y))
    if isinstance(folds, list | tuple) and len(folds) != len(data.y) and np.ndim(folds[0]):
        raise ValueError(
            "folds lists sets of rows; pass [(train, held_out), ...] or jc.Split(train, validation, test)"
        )
    distinct, ids = ranks("folds", folds, len(data.y))
    if len(distinct) < 2:
        raise ValueError("folds gives every row the same id; at least two folds are needed")
    return as_folds([ids], [0] * len(distinct))


def _are_splits(folds: Any) -> bool:
    return isinstance(folds, Iterator) or (isinstance(folds, list | tuple) and all(map(_is_split, folds)))


def _is_split(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and all(np.ndim(side) == 1 for side in item)


def _leave_one_out(data: Data) -> Folds:
    """One fold for each row of positive weight, or for each group."""
    live = np.asarray(data.weight) > 0
    unit = np.arange(len(live)) if data.group is None else np.asarray(data.group)
    distinct = np.unique(unit[live])
    ids = np.where(np.isin(unit, distinct), np.searchsorted(distinct, unit), ALWAYS_TRAINS)
    return as_folds([ids], [0] * len(distinct))


def _are_rows(numbers: np.ndarray, n: int) -> bool:
    return not numbers.size or (numbers.dtype.kind in "iu" and 0 <= numbers.min() <= numbers.max() < n)


def _from_splits(splits: Any, n: int) -> Folds:
    """Splits over the same rows whose held-out parts do not meet share one layer of ids."""
    layers: list[np.ndarray] = []
    repeat: list[int] = []
    for fold, split in enumerate(splits):
        if not _is_split(split) or not all(_are_rows(np.asarray(side), n) for side in split):
            raise ValueError(f"fold {fold} must be two lists of row numbers, from 0 to {n - 1}")
        training, testing = (np.asarray(side, int) for side in split)
        uses = np.bincount(np.concatenate([training, testing]), minlength=n)
        if uses.max() > 1:
            raise ValueError(f"fold {fold} of the splitter lists row {uses.argmax()} twice, or on both sides")
        fresh = np.where(uses > 0, ALWAYS_TRAINS, UNUSED)
        has_same_rows = bool(layers) and (np.minimum(layers[-1], ALWAYS_TRAINS) == fresh).all()
        if not (has_same_rows and (layers[-1][testing] < 0).all()):
            layers.append(fresh)
        layers[-1][testing] = fold
        repeat.append(len(layers) - 1)
    if not layers:
        raise ValueError("the splitter gave no folds")
    return as_folds(layers, repeat)


def require_whole_groups(folds: Folds, group: Any, weight: Any) -> None:
    group = np.asarray(group)
    live = np.asarray(weight) > 0
    for layer in np.asarray(folds.ids):
        rows = np.flatnonzero(live & (layer != UNUSED))
        rows = rows[np.argsort(group[rows], kind="stable")]
        torn = (np.diff(group[rows]) == 0) & (np.diff(layer[rows]) != 0)
        if torn.any():
            pair = rows[np.argmax(torn) :][:2]
            raise ValueError(
                f"rows {pair[0]} and {pair[1]} are in one group, but on both sides of fold "
                f"{layer[pair].max()}; give folds= a count, which keeps groups together"
            )
