"""Which labels may change places, so that the true labeling is one among equals if X says nothing of y."""

import math
from typing import Any

import numpy as np

from jaxclass.core.data import Data
from jaxclass.core.folds import UNUSED, Folds


class Shuffler:
    """Units are rows, or groups if each has one label. A unit's label moves only within its block.

    Folds may have been dealt by label, so each is a block, unless they are `blind` to the labels or hold
    one unit each. A group of mixed labels is a block too.
    """

    def __init__(self, data: Data, folds: Folds, blind: bool = False) -> None:
        y, ids = np.asarray(data.y), np.asarray(folds.ids)
        self._n = len(y)
        self._rows = rows = np.flatnonzero((np.asarray(data.weight) > 0) & (ids != UNUSED).any(0))
        label, block = _numbered(y[rows]), _numbered(ids.T[rows])
        group = np.zeros_like(rows) if data.group is None else _numbered(np.asarray(data.group)[rows])
        self.by_group = data.group is not None and _numbered(np.c_[group, label]).max() == group.max()
        self._unit = group if self.by_group else np.arange(len(rows))
        first = np.unique(self._unit, return_index=True)[1]
        if blind or block.max() == self._unit.max():
            block = np.zeros_like(block)
        self._block = (block if self.by_group else _numbered(np.c_[block, group]))[first]
        self._source, self._label = rows[first], label[first]

    def arrangements(self) -> float:
        """How many different labelings there are, up to about 1e100."""
        within, alike = np.bincount(self._block), np.bincount(_numbered(np.c_[self._block, self._label]))
        logarithm = sum(map(math.lgamma, within + 1)) - sum(map(math.lgamma, alike + 1))
        return round(math.exp(min(logarithm, 230)))

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """For each row, the row whose label it gets."""
        moved, result = np.empty_like(self._source), np.arange(self._n)
        order = np.lexsort((random.random(len(moved)), self._block))
        moved[np.argsort(self._block, kind="stable")] = self._source[order]
        result[self._rows] = moved[self._unit]
        return result


def _numbered(rows: Any) -> np.ndarray:
    return np.unique(rows, axis=0, return_inverse=True)[1].reshape(-1)
