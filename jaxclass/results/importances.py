"""Held-out permutation importance: what a fit loses when one of the user's columns is shuffled."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.checks import listed
from jaxclass.core.data import Matrix, holds_float64, narrowed_scores
from jaxclass.core.joined import Joined
from jaxclass.core.model import Params
from jaxclass.core.packing import pack, unpack
from jaxclass.core.rows import Streamed
from jaxclass.core.sparse import Sparse
from jaxclass.core.views import Affine
from jaxclass.engine.levels import at_one_level
from jaxclass.engine.padding import block_of_rows
from jaxclass.engine.task import Task
from jaxclass.inputs.features import Features
from jaxclass.results.classifier import scores_of_block
from jaxclass.results.estimates import OutOfFold, percentiles
from jaxclass.results.scores import Outcomes
from jaxclass.selection.scoring import Metric

if TYPE_CHECKING:
    import pandas

_MOST_UNASKED = 1000  # Columns. Each costs several predictions of all rows.
_BLOCK_ENTRIES = 2**22  # Of X in one call, and of the scores that are held at a time.


class _Lanes(NamedTuple):
    """Each is the held-out rows with one column's values taken from other rows."""

    swapped: np.ndarray  # [lanes, features]: those of that column.
    shuffle: np.ndarray  # [lanes]


def _wanted_columns(features: Features, wanted: Any) -> dict[Any, list[int]]:
    """The features that each of the user's columns became, or each of the `wanted` ones."""
    every = features.by_column()
    if wanted is None:
        if len(every) > _MOST_UNASKED:
            raise ValueError(
                f"X has {len(every):,} columns, past the limit of {_MOST_UNASKED:,} for importances(); "
                "name those that you want, in columns=[...]"
            )
        return every
    wanted = [wanted] if isinstance(wanted, str | int) else list(wanted)
    if not wanted:
        raise ValueError("columns= names no column")
    unknown = [name for name in wanted if name not in every]
    if unknown:
        raise ValueError(f"X has no column {unknown[0]!r}; it has {listed(map(repr, every))}")
    return {name: every[name] for name in wanted}


def draw_donors(task: Task, shuffles: int, seed: int) -> np.ndarray:
    """`[shuffles, n]`: the row from which each held-out one takes its value.

    Any held-out row may give it, as one fold may have a single row, or a single value. A row gives as often
    as its weight says, so with equal weights this is a permutation.
    """
    table = task.held_out
    rows = np.unique(table.rows[table.weight > 0])
    running = np.cumsum(np.asarray(task.data.weight, float)[rows])
    random = np.random.default_rng([seed, 2])
    donors = np.zeros((shuffles, len(task.data.y)), np.int32)
    for shuffle in donors:
        marks = (np.arange(len(rows)) + random.uniform(0.01, 0.99)) * running[-1] / len(rows)
        shuffle[rows] = random.permutation(rows[np.searchsorted(running, marks)])
    return donors


class _Mixer:
    """Makes rows of X in which some features come from other rows."""

    def __init__(self, X: Matrix) -> None:
        self._view = X if isinstance(X, Affine) else None
        base: Any = X if self._view is None else X.base
        self._joined = base if isinstance(base, Joined) else None
        parts = [base] if self._joined is None else self._joined.parts
        self._parts: list[Any] = [
            unpack(part) if isinstance(part, Sparse) else np.asarray(part) for part in parts
        ]
        self.width = math.ceil(sum(part.size for part in self._parts) / len(X)) or 1

    def __call__(self, rows: np.ndarray, donors: np.ndarray, swapped: np.ndarray, lane: np.ndarray) -> Matrix:
        spans = [slice(None)] if self._joined is None else self._joined.spans
        base, *texts = (
            _mixed(part[rows], part[donors], swapped[:, span], lane)
            for part, span in zip(self._parts, spans, strict=True)
        )
        if self._joined is not None:
            base = Joined(base, tuple(texts))
        return base if self._view is None else Affine(base, self._view.scale, self._view.shift)


def _mixed(own: Any, given: Any, swapped: np.ndarray, lane: np.ndarray) -> Any:
    from scipy.sparse import csr_array, vstack

    if isinstance(own, np.ndarray):
        return np.where(swapped[lane], given, own)
    if np.array_equal(swapped.any(1), swapped.all(1)):  # A mask would be dense.
        both: Any = vstack([own, given], "csr")
        mixed = both[np.arange(len(lane)) + len(lane) * swapped[lane, 0]]
    else:
        mask = csr_array(swapped)[lane]
        mixed = own - own.multiply(mask) + given.multiply(mask)
    return pack(mixed, own.dtype, for_training=False)


def shuffled_scores(
    outcomes: Outcomes, candidate: int, columns: list[list[int]], donors: np.ndarray
) -> Iterator[np.ndarray]:
    """Tables of held-out scores: with nothing shuffled, and then for each column and each shuffle."""
    table = outcomes.task.held_out
    params = outcomes.whole(candidate).params
    model = outcomes.model(candidate)
    shape = outcomes.task.data.score_shape
    with outcomes.task.in_float64_if(holds_float64(params)) as task:
        mix = _Mixer(task.data.X)

    def of_fold(fold: int, lanes: _Lanes) -> np.ndarray:
        rows = table.rows[fold, table.weight[fold] > 0]
        fitted: Params = jax.tree.map(operator.itemgetter(fold), params)
        present = None if table.training_counts.all() else table.training_counts[fold] > 0
        total = len(lanes.shuffle) * len(rows)
        size = block_of_rows(
            len(lanes.shuffle) * table.rows.shape[1], mix.width, _BLOCK_ENTRIES, at_once=True
        )
        blocks = []
        for first in range(0, total, size):
            lane, place = np.divmod(np.minimum(np.arange(first, first + size), total - 1), len(rows))
            X = mix(rows[place], donors[lanes.shuffle[lane], rows[place]], lanes.swapped, lane)
            blocks.append(np.asarray(scores_of_block(model, fitted, X, present, shape=shape)))
        scores = narrowed_scores(np.concatenate(blocks)[:total], table.weight.dtype)
        return scores.reshape(-1, len(rows), *shape)

    pairs = [([], 0), *itertools.product(columns, range(len(donors)))]
    features = np.arange(task.data.X.shape[1])
    together = max(_BLOCK_ENTRIES // max(table.rows.size * math.prod(shape), len(features)), 1)
    for first in range(0, len(pairs), together):
        some, shuffles = zip(*pairs[first : first + together], strict=True)
        swapped = np.array([np.isin(features, each) for each in some])
        lanes = _Lanes(swapped, np.array(shuffles))
        scores = np.zeros((len(some), *table.rows.shape, *shape), table.weight.dtype)
        with outcomes.task.in_float64_if(holds_float64(params)):
            for fold in range(len(table.rows)):
                scores[:, fold, table.weight[fold] > 0] = of_fold(fold, lanes)
        yield from scores


def importances(
    outcomes: Outcomes,
    candidate: int,
    wanted: Any,
    metric: Metric,
    *,
    pooled: bool | None,
    shuffles: int,
    level: float,
    resamples: int,
    seed: int,
) -> "pandas.DataFrame":
    import pandas

    task = outcomes.task
    if len(task.features.shape) != 1 or isinstance(task.data.X, Streamed) or task.before_precomputing:
        raise ValueError("importances() needs a table in memory, and no frozen network before the model")
    every = _wanted_columns(task.features, wanted)
    used = {name: features for name, features in every.items() if features}
    donors = draw_donors(task, shuffles, seed)

    def each_scores(levelled: bool) -> Iterator[tuple[int, np.ndarray]]:
        levels = outcomes.levels_of(candidate) if levelled else None
        for lane, scores in enumerate(shuffled_scores(outcomes, candidate, list(used.values()), donors)):
            yield lane, at_one_level(scores, levels)

    def loss_by_column(values: np.ndarray) -> np.ndarray:
        changes = metric.sign * (values[..., 1:] - values[..., :1])
        return changes.reshape(*values.shape[:-1], len(used), shuffles).mean(-1) + 0.0  # Never -0.

    eligible = np.ones(1 + len(used) * shuffles, bool)
    whole, drawn, _ = OutOfFold(task, each_scores, eligible, pooled, resamples, seed).resampled(metric)
    table = np.zeros((len(every), 3))
    if used:
        ends = percentiles(loss_by_column(drawn), level, metric)
        table[[name in used for name in every]] = np.column_stack([loss_by_column(whole), *ends])
    index = pandas.Index(list(every), name="column", tupleize_cols=False)
    frame = pandas.DataFrame(table, index, pandas.Index(["importance", "low", "high"]))
    return frame.sort_values("importance", ascending=False, kind="stable")
