"""Feature maps that each take some features of X, with their outputs side by side."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import jax
from jax import Array

from jaxclass.core.data import Data, Matrix
from jaxclass.core.fitting import fit_checked, training_features
from jaxclass.core.model import Info, Model, Params, Traits, model, static, summary_of
from jaxclass.core.views import Affine, as_view, is_sparse, parts_of, side_by_side

Spans = tuple[tuple[int, int], ...]  # The start and stop of runs of features. A text is taken whole.


class Widths(NamedTuple):
    """Of one map's output."""

    dense: int
    sparse: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Branches:
    fits: tuple[Params, ...]
    widths: tuple[Widths, ...] = dataclasses.field(metadata={"static": True})

    def places(self) -> list[list[int]]:
        """Where each map's output lies in the whole, which has all dense features first."""
        sizes = [each.dense for each in self.widths] + [each.sparse for each in self.widths]
        runs = list(itertools.starmap(range, itertools.pairwise(itertools.accumulate(sizes, initial=0))))
        count = len(self.widths)
        return [[*dense, *sparse] for dense, sparse in zip(runs[:count], runs[count:], strict=True)]


@model
class Parallel:
    """With `keeps_columns`, the maps take all features in order, and each gives as many as it takes."""

    maps: tuple[Model, ...]
    inputs: tuple[Spans, ...] = static()
    keeps_columns: bool = static(False)

    def traits(self) -> Traits:
        each = list(map(Traits.of, self.maps))
        return Traits.around(
            *each,
            takes_missing=True,
            keeps_columns=self.keeps_columns,
            only_applies=True,
            padded_rows=True,
            cross_fitted=self._cross_fitted if any(one.cross_fitted for one in each) else None,
        )

    def _data_of_each(self, data: Data) -> list[Data]:
        return [data.replace(X=_taken(data.X, spans)) for spans in self.inputs]

    def fit(self, data: Data, key: Array) -> tuple[Branches, Info]:
        fits = []
        infos = []
        widths = []
        for number, (step, own) in enumerate(zip(self.maps, self._data_of_each(data), strict=True)):
            fitted, info = fit_checked(step, own, jax.random.fold_in(key, number))
            fits.append(fitted)
            infos.append(info)
            widths.append(_widths(as_view(step.apply(fitted, own.X))))
        return Branches(tuple(fits), tuple(widths)), summary_of(infos)

    def apply(self, params: Branches, X: Matrix) -> Affine:
        branches = zip(self.maps, params.fits, self.inputs, strict=True)
        return side_by_side([step.apply(fitted, _taken(X, spans)) for step, fitted, spans in branches])

    def _cross_fitted(self, params: Branches, data: Data, key: Array) -> Affine:
        keys = map(functools.partial(jax.random.fold_in, key), range(len(self.maps)))
        each = map(training_features, self.maps, params.fits, self._data_of_each(data), keys)
        return side_by_side(list(each))


def _widths(X: Affine) -> Widths:
    sparse = sum(part.shape[1] for part in parts_of(X) if is_sparse(part))
    return Widths(X.shape[1] - sparse, sparse)


def _taken(X: Matrix, spans: Spans) -> Affine:
    numbers, *texts = parts_of(as_view(X))
    starts = itertools.accumulate((text.shape[1] for text in texts), initial=numbers.shape[1])
    text_at = dict(zip(starts, texts, strict=False))

    def run(start: int, stop: int) -> Affine:
        if start >= numbers.shape[1]:
            return text_at[start]
        return Affine(numbers.base[:, start:stop], numbers.scale[start:stop], numbers.shift[start:stop])

    return run(*spans[0]) if len(spans) == 1 else side_by_side(list(itertools.starmap(run, spans)))
