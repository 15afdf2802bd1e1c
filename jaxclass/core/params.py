"""What fitted parameters may offer to the host. Each method is optional, and is never traced.

Several resize them, to or from the `Ladder` of sizes at which programs are compiled.
"""

import math
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np

from jaxclass.core.model import Model, Params


class LinearForm(NamedTuple):
    """The prediction h = (x - origin) @ w - b, as parameters give it for `Classifier.coefficients`.

    Attributes:
        w: `[features]`, or `[features, classes]`.
        b: A number, or `[classes]`.
        origin: A number, or `[features]`. It keeps the digits of b where features are far from 0.
    """

    w: Any
    b: Any
    origin: Any = 0.0


@runtime_checkable
class HasLinearForm(Protocol):
    def linear_form(self) -> LinearForm: ...


@runtime_checkable
class LinearMap(Protocol):
    def linear_form_before(self, form: LinearForm) -> LinearForm:
        """The same prediction from a feature map's input. `form` is in float64, with every axis."""
        ...


@runtime_checkable
class NamesFeatures(Protocol):
    def names_after(self, names: list[Any]) -> list[Any]:
        """Those of a feature map's output, from those of its input."""
        ...


@runtime_checkable
class HasImportances(Protocol):
    def importances(self, model: Model) -> np.ndarray:
        """A number for each feature, none negative. `model` is the one that was fitted."""
        ...


def shares(values: np.ndarray) -> np.ndarray:
    """Of the total along the last axis, or 0 where that is."""
    total = values.sum(-1, keepdims=True, dtype=float)
    return values / np.where(total > 0, total, 1)


def compacted(params: Params) -> Params:
    """With each part that has a method `compact` replaced by what that gives: the same without padding."""
    return _through("compact", params)


def trimmed(params: Params) -> Params:
    """By the parts' method `trimmed`: for many lanes at once, with less room that none of them uses.

    That room is zeros, so lanes that differ in it can be filled up again to one shape.
    """
    return _through("trimmed", params)


def resized(params: Params, rows: int | None, columns: int | None) -> Params:
    """For an X that is cut or padded to this size, by the parts' methods `with_rows` and `with_columns`."""
    params = params if rows is None else _through("with_rows", params, rows)
    return params if columns is None else _through("with_columns", params, columns)


def _through(method: str, params: Params, *args: int) -> Params:
    def has_it(node: object) -> bool:
        return callable(getattr(node, method, None))

    return jax.tree.map(
        lambda node: getattr(node, method)(*args) if has_it(node) else node, params, is_leaf=has_it
    )


class Ladder(NamedTuple):
    """Its sizes begin at `least`, and double every so many `rungs`, in equal steps."""

    rungs: int
    least: int = 1

    def above(self, size: int) -> int:
        """The first that is at least `size`.

        >>> [Ladder(2).above(size) for size in (3, 5, 512, 569, 769)]
        [3, 6, 512, 768, 1024]
        """
        step = max(2 ** (size.bit_length() - 1) // self.rungs, 1)
        return max(math.ceil(size / step) * step, self.least)


def with_length(array: Any, length: int, axis: int = -1, fill: float = 0) -> Any:
    """Cut or filled up along an axis. Count it from the end, as axes of lanes or targets may come first."""
    array = np.asarray(array)
    kept = (slice(None),) * (axis % array.ndim) + (slice(min(length, array.shape[axis])),)
    if length <= array.shape[axis]:
        return array[kept]
    shape = list(array.shape)
    shape[axis] = length
    longer = np.full(shape, fill, array.dtype)
    longer[kept] = array
    return longer
