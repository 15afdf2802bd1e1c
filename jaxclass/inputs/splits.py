"""Ways to divide rows other than dealing them into folds: three parts, and by time."""

from typing import Any, NamedTuple

import numpy as np

from jaxclass.core.checks import require_count, require_seed
from jaxclass.core.data import Timeline
from jaxclass.core.folds import Folds, forward_ids, row_classes
from jaxclass.core.group_balance import class_counts
from jaxclass.inputs.labels import (
    UserColumn,
    count_rows,
    label_matrix,
    ranks,
    require_same_order,
    with_index_of,
)
from jaxclass.inputs.times import time_ranks


class _Parts(NamedTuple):
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class Split(_Parts):  # A subclass, so that it has room for what it was made from.
    """Row numbers. As `folds=`, the first part trains, the second chooses and the third is kept out."""

    _rows: int | None = None  # One that is written by hand may leave rows out.


def require_made_for(split: Split, n: int) -> None:
    if split._rows not in (None, n):
        raise ValueError(f"the Split is for {split._rows} rows, but there are {n}; make it from these rows")


def split(
    y: UserColumn,
    shares: tuple[float, float, float] = (0.7, 0.15, 0.15),
    seed: int = 0,
    *,
    groups: UserColumn = None,
) -> Split:
    """Shuffled training, validation and test rows, with the classes spread evenly and each group whole.

    >>> [len(part) for part in split(["a", "b"] * 10)]
    [14, 3, 3]
    """
    require_seed(seed)
    require_same_order(y=y, groups=groups)
    parts = np.asarray(shares)
    if (
        parts.shape != (3,)
        or parts.dtype.kind not in "iuf"
        or parts.min() < 0
        or not np.isclose(parts.sum(), 1)
    ):
        raise ValueError(f"shares must be three numbers that add up to 1, but is {shares!r}")
    n = count_rows(y)
    matrix = label_matrix(y, n)
    labels = matrix[0] if matrix else ranks("y", y, n)[1]
    group = None if groups is None else ranks("groups", groups, n)[1]
    part = np.searchsorted(np.cumsum(parts[:2]), places(labels, group, np.ones(n, bool), seed), side="right")
    made = Split(*(np.flatnonzero(part == number) for number in range(3)))
    for name, rows, share in zip(Split._fields, made, parts, strict=True):
        if share and not len(rows):
            units = f"{n} rows" if group is None else f"{group.max() + 1} groups"
            raise ValueError(
                f"{units} leave none for the {name} share of {share}; use larger shares or folds"
            )
    made._rows = n
    return with_index_of(made, y, groups)


def places(y: np.ndarray, group: np.ndarray | None, live: np.ndarray, seed: int) -> np.ndarray:
    """Each row's place, from 0 to 1, in a shuffle of which every stretch is stratified. Others get inf.

    A group's rows share the place of its middle. It counts as the class of which it has the largest share.
    """
    rows = np.flatnonzero(live)
    result = np.full(len(y), np.inf)
    kind = row_classes(np, y, live, int(y.max()) + 1)[0]
    if group is not None:
        place, counts = class_counts(group, kind, live)
        kind = np.argmax(counts / np.maximum(counts.sum(0), 1), 1)[place]
    kind = kind[rows]
    _, first, unit, size = np.unique(rows if group is None else group[rows], True, True, True)

    def middles(order: np.ndarray) -> np.ndarray:
        return (np.cumsum(size[order]) - size[order] / 2) / size[order].sum()

    shuffled = np.random.default_rng(seed).permutation(len(size))
    place = np.zeros(len(size))
    for each in np.unique(kind):
        order = shuffled[kind[first][shuffled] == each]
        place[order] = middles(order)
    order = shuffled[np.argsort(place[shuffled], kind="stable")]
    place[order] = middles(order)
    result[rows] = place[unit]
    return result


def time_folds(times: Any, count: int = 5, *, gap: int = 0) -> Folds:
    """Folds that train on the past. The distinct times are cut into `count + 1` stretches, and each but
    the first is held out in turn. The inner folds of `tuned` and `calibrated` then follow time too.

    Args:
        times: Each row's time: numbers, dates, an ordered Categorical, or texts that begin with the year or
            hold one number. Or the number of rows, if they are in order.
        gap: How many distinct times before each held-out stretch to leave unused.

    >>> folds = time_folds([2003, 2001, 2002, 2002], 2)
    >>> folds.training(0).tolist(), folds.held_out(0).tolist()
    ([False, True, False, False], [False, False, True, True])
    """
    require_count("the number of folds", count, 1)
    require_count("gap", gap, 0)
    if np.ndim(times) == 0:
        require_count("the number of rows", times, 2)
        times = np.arange(times)
    rank: Any = time_ranks(times)
    distinct = int(rank.max()) + 1
    length = distinct // (count + 1)
    start = distinct - count * length
    if not length or start <= gap:
        raise ValueError(f"{distinct} distinct times are too few for {count} folds with a gap of {gap}")
    layers: Any = np.arange(count, dtype=np.int32)
    ids = forward_ids(np, rank, rank, start, length, count, gap)
    return with_index_of(Folds(ids, layers, Timeline(rank, int(gap))), times)
