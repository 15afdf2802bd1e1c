"""Which labels may change places, so that the true labeling is one among equals if X says nothing of y."""

import math
from typing import Any

import numpy as np

from jaxclass.core.checks import listed
from jaxclass.core.data import Data
from jaxclass.core.folds import UNUSED, Folds

# A stray is a row whose label is not the commonest of its group. With fewer strays than this share of what
# chance would give, labels belong to the groups. Groups that are 25% or 75% positive have about 0.65.
_MOST_STRAYS = 0.4


class Shuffler:
    """Units are rows, or groups if nearly all rows of each agree. A unit's labels move only within its block.

    Folds may have been dealt by label, so each is a block, unless they are `blind` to the labels or hold
    one unit each. Where rows are the units, each group is a block too.
    """

    def __init__(self, data: Data, folds: Folds, blind: bool = False) -> None:
        y = np.asarray(data.y)
        ids = np.asarray(folds.ids)
        rows = _rows_in_use(data, folds)
        label = _numbered(y[rows])
        block = _numbered(ids.T[rows])
        group = np.zeros_like(rows) if data.group is None else _numbered(np.asarray(data.group)[rows])
        columns = np.atleast_2d(y[rows].T)
        self.by_group = data.group is not None and all(_labels_follow_groups(each, group) for each in columns)
        unit = group if self.by_group else np.arange(len(rows))
        if blind or block.max() == unit.max():
            block = np.zeros_like(block)

        order = np.lexsort((label, unit))
        self._n = len(y)
        self._rows = rows[order]
        self._unit = unit[order]
        self._size = np.bincount(unit)
        self._first = np.cumsum(self._size) - self._size
        self._block = (block if self.by_group else _numbered(np.c_[block, group]))[order][self._first]
        self._label, strays = _commonest(label, unit)
        self._mixed = strays > 0

    def arrangements(self) -> float:
        """How many ways there are to arrange the units' commonest labels, up to about 1e100."""
        within = np.bincount(self._block)
        alike = np.bincount(_numbered(np.c_[self._block, self._label]))
        logarithm = sum(map(math.lgamma, within + 1)) - sum(map(math.lgamma, alike + 1))
        return round(math.exp(min(logarithm, 230)))

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """For each row, the row whose label it gets."""
        donor = np.empty_like(self._first)
        donor[np.argsort(self._block, kind="stable")] = np.lexsort((random.random(len(donor)), self._block))
        donor = donor[self._unit]
        source = self._first[donor]
        if self._mixed:
            source += (self._spread(random) * self._size[donor]).astype(int)
        result = np.arange(self._n)
        result[self._rows] = self._rows[source]
        return result

    def _spread(self, random: np.random.Generator) -> np.ndarray:
        """Evenly spaced places from 0 to 1 for the rows of each unit, in a random order.

        A group so takes over its donor's mix of labels, strays included, whatever their two sizes.
        """
        shuffled = np.lexsort((random.random(len(self._unit)), self._unit))
        turn = shuffled - self._first[self._unit]
        return (turn + random.random(len(self._size))[self._unit]) / self._size[self._unit]


def require_targets_move_alike(data: Data, folds: Folds, targets: np.ndarray | None) -> None:
    """A row's labels move together, and no one shuffle suits both a group's labels and a row's own."""
    if targets is None or data.group is None:
        return
    rows = _rows_in_use(data, folds)
    group = _numbered(np.asarray(data.group)[rows])
    y = np.asarray(data.y)[rows]
    varying = np.flatnonzero(np.ptp(y, 0))
    follows = np.array([_labels_follow_groups(y[:, target], group) for target in varying], bool)
    if follows.any() and not follows.all():
        of_groups = listed(map(repr, targets[varying[follows]].tolist()))
        of_rows = listed(map(repr, targets[varying[~follows]].tolist()))
        raise ValueError(
            f"some targets go with the groups ({of_groups}) and others vary within them ({of_rows}), so they "
            "need different shuffles; test the two kinds separately"
        )


def _rows_in_use(data: Data, folds: Folds) -> np.ndarray:
    return np.flatnonzero((np.asarray(data.weight) > 0) & (np.asarray(folds.ids) != UNUSED).any(0))


def _labels_follow_groups(label: np.ndarray, group: np.ndarray) -> bool:
    """Moving labels within groups, or between groups of one size, does not change the answer."""
    by_chance = np.random.default_rng(0).permutation(np.sort(label))
    return _commonest(label, group)[1] <= _MOST_STRAYS * _commonest(by_chance, np.sort(group))[1]


def _commonest(label: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, int]:
    """Each unit's commonest label, and how many rows of all units have another."""
    pairs, counts = np.unique(np.c_[unit, label], axis=0, return_counts=True)
    order = np.lexsort((-counts, pairs[:, 0]))
    largest = order[np.unique(pairs[order, 0], return_index=True)[1]]
    return pairs[largest, 1], int(len(label) - counts[largest].sum())


def _numbered(rows: Any) -> np.ndarray:
    return np.unique(rows, axis=0, return_inverse=True)[1].reshape(-1)
