"""What fitted parameters may offer to the host. Each method is optional, and is never traced.

`compacted`, beside the Model, calls one more.
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from jaxclass.core.model import Model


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
class HasImportances(Protocol):
    def importances(self, model: Model) -> np.ndarray:
        """A number for each feature, none negative. `model` is the one that was fitted."""
        ...


def shares(values: np.ndarray) -> np.ndarray:
    """Of the total along the last axis, or 0 where that is."""
    total = values.sum(-1, keepdims=True, dtype=float)
    return values / np.where(total > 0, total, 1)
