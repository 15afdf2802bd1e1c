"""Tell when float32 would lose what a fit needs of X, and make X again in float64."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxclass.core.model import Model, all_models
from jaxclass.core.precision import cast, float_dtype
from jaxclass.edge.features import Features, sample_of
from jaxclass.edge.memory import require_room
from jaxclass.features.fixed_maps import FeatureMap, Polynomial
from jaxclass.selection.placements import Placement

_SAMPLE_ROWS = 1024
# Among that many values of any smooth distribution, the chance of such a crowd is below 1e-7.
_CROWD = 8  # Distinct values,
_CROWDED_WITHIN = 64  # within this many steps of float32.
_COARSE = 2**23  # Past it, float32 holds no fractions.
_NOTICEABLE = 1e-4
_COLLINEAR = 1e-5  # A combination this small beside its columns keeps under two digits.


def is_rounded(values: Any, features: Features) -> bool:
    """Whether X is stored with fewer digits than it came with."""
    return not (features.raw or features.words is not None or np.can_cast(values.dtype, float_dtype()))


def loses_digits(values: Any, features: Features, live: np.ndarray, models: Sequence[Model] = ()) -> bool:
    """Whether rounding would merge a cluster of values, or blur the difference of two large columns.

    A map of whole rows gets X with its offsets put back, and may read any digit, as `time % 60` does.
    """
    if values.ndim != 2:
        return False
    sample, columns = sample_of(values, live, _SAMPLE_ROWS)
    centred = features.centred(sample, columns)
    maps = [
        inner for model in models for inner in all_models(model) if isinstance(inner, FeatureMap | Polynomial)
    ]
    if maps and _is_coarse(sample, centred):
        return True
    rounded = centred[:, np.any(_rounding(centred) > 0, 0)]
    return _has_crowd(rounded) or _has_small_difference(rounded)


def _rounding(values: np.ndarray) -> np.ndarray:
    return np.abs(values.astype(np.float32) - values)


def _is_coarse(sample: np.ndarray, centred: np.ndarray) -> bool:
    """Whether rounding moves a value by a half, or by a noticeable share of its column's range."""
    return bool(np.any(_rounding(sample) > np.fmin(_NOTICEABLE * np.fmax.reduce(np.abs(centred)), 0.49)))


def _has_crowd(sample: np.ndarray) -> bool:
    ordered = np.sort(np.ascontiguousarray(sample.T))
    steps = np.diff(ordered)
    near = (steps > 0) & (steps <= _crowded_width(ordered[:, 1:]))
    for column in ordered[near.sum(1) >= _CROWD - 1]:
        distinct = np.unique(column)
        last = distinct[_CROWD - 1 :]
        if np.any(last - distinct[: len(last)] <= _crowded_width(last)):
            return True
    return False


def _crowded_width(values: np.ndarray) -> np.ndarray:
    return _CROWDED_WITHIN * np.finfo(np.float32).eps / 2 * np.abs(values)


def _has_small_difference(sample: np.ndarray) -> bool:
    large = sample[:, np.sum(np.abs(sample) > _COARSE, 0) >= _CROWD]
    large = large[~np.isnan(large).any(1)]
    if min(large.shape) < 2:
        return False
    large = large - large.mean(0)
    lengths = np.linalg.norm(large, axis=0)
    return bool(np.linalg.svd(large / np.where(lengths > 0, lengths, 1), compute_uv=False)[-1] < _COLLINEAR)


@dataclasses.dataclass(frozen=True, eq=False)
class Float64Source:
    """Makes X in float64 when a fit first needs it.

    Attributes:
        given: The user's own X, or None if `stored` has all its digits. It is not copied.
        features: How it was encoded.
        stored: The X that other fits use.
        where: The devices that need room for it.
    """

    given: Any
    features: Features
    stored: Any
    where: Placement

    def __call__(self) -> Any:
        return self._X

    @functools.cached_property
    def _X(self) -> Any:
        with jax.enable_x64(True):
            X = None if self.given is None else self._read_again()
            X = cast(self.stored, np.float64) if X is None else jax.tree.map(_own, X)
            return X if self.where.parts > 1 else jax.device_put(X)

    def _read_again(self) -> Any:
        """X as the user gave it; or None, if they have changed it since."""
        try:
            values, _ = self.features.read(self.given)
            require_room(values, 8, self.where)
            X = self.features.encode(values)
        except (TypeError, ValueError):
            return None
        pairs = zip(jax.tree.leaves(X), jax.tree.leaves(self.stored), strict=False)
        same = all(np.array_equal(new.astype(old.dtype), old, equal_nan=True) for new, old in pairs)
        return X if same else None


def _own(array: Any) -> Any:
    """A CPU would share the memory of the user's own array."""
    return array.copy() if isinstance(array, np.ndarray) else array
