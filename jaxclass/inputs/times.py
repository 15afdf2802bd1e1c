"""The order of the rows in time: from the user's times, or from folds that only train on the past."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxclass.core.data import Timeline
from jaxclass.core.folds import ALWAYS_TRAINS, Folds
from jaxclass.inputs.labels import ranks

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER = re.compile(r"(\d+)")


def time_ranks(times: Any) -> np.ndarray:
    """Each row's place among the distinct times."""
    distinct, place = ranks("times", times, len(times))
    dtype = getattr(times, "dtype", None)
    if dtype is not None and getattr(dtype, "ordered", False):
        order = dtype.categories.get_indexer(distinct)
    elif isinstance(distinct[0], str | bytes):
        order = _text_order([text.strip() for text in distinct.astype(str).tolist()])
    else:
        return place
    return np.unique(order, axis=0, return_inverse=True)[1].reshape(-1)[place].astype(np.int32)


def _text_order(texts: list[str]) -> np.ndarray:
    """Values that sort as the times do. Spelling would put "week 10" before "week 9"."""
    import pandas

    if all(map(_ISO_DATE.match, texts)):
        dates = pandas.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        if not dates.hasnans:
            return dates.tz_localize(None).to_numpy()
    pieces = [_NUMBER.split(text) for text in texts]
    for text, parts in zip(texts, pieces, strict=True):
        words = parts[::2]
        numbers = parts[1::2]
        counts_up = len(numbers) == 1 or (len(numbers) > 1 and len(numbers[0]) == 4)
        if not counts_up or words != pieces[0][::2] or words[0] == "-":
            raise ValueError(
                f"times has texts whose order is ambiguous, such as {text!r}; make them dates with "
                "pd.to_datetime(times, format=...), or give their order with "
                "pd.Categorical(times, categories, ordered=True)"
            )
    return np.array([list(map(int, parts[1::2])) for parts in pieces])


def timeline_of(folds: Folds) -> Timeline | None:
    """An order of the rows in which each of several folds trains only on its past, if there is one."""
    ids = np.asarray(folds.ids)
    if len(folds) < 2 or len(ids) < len(folds):  # Folds that share their ids train on each other's rows.
        return None
    ids = ids[np.asarray(folds.repeat)]
    held_out = ids >= 0
    training = ids == ALWAYS_TRAINS
    for rank in _likely_orders(training, held_out):
        gaps = [rank[now].min() - rank[past].max() - 1 for past, now in zip(training, held_out, strict=True)]
        if min(gaps) >= 0:
            ranked: Any = rank.astype(np.int32)
            return Timeline(ranked, int(min(gaps)))
    return None


def _likely_orders(training: np.ndarray, held_out: np.ndarray) -> Iterator[np.ndarray]:
    """The rows as they stand, or reversed; then as the folds take them up and drop them."""
    rows = np.arange(training.shape[1])
    yield rows
    yield rows[::-1]
    if (training.any(0) & held_out.any(0)).any():
        yield _by_use(training, held_out)
        yield _by_use(training[::-1], held_out[::-1])


def _by_use(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    count = len(training)
    first_trained = np.where(training.any(0), training.argmax(0), count)
    last_trained = count - training[::-1].argmax(0)
    first_held_out = np.where(held_out.any(0), held_out.argmax(0), -1)
    order = np.ravel_multi_index((first_trained, last_trained, first_held_out + 1), (count + 1,) * 3)
    return np.unique(order, return_inverse=True)[1]
