"""Feature maps x = phi(z) with nothing to learn."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.checks import require_count
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Params, Traits, model, static
from jaxclass.core.user_code import call_traced, split_keywords
from jaxclass.core.views import as_array, as_view

_MAX_MONOMIALS = 100_000
_LARGEST = 1e17  # Its square still fits in float32.


def _within_range(features: Array, weight: Array) -> Info:
    return Info(failed=jnp.any((weight > 0) & ~jnp.all(jnp.abs(features) < _LARGEST, 1)))


@model
class Polynomial:
    degree: int = static(2)

    traits = Traits(reads_every_digit=True, padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[tuple[()], Info]:
        largest = jnp.abs(as_array(as_view(data.X))).max(1, keepdims=True)
        return (), _within_range(largest**self.degree, data.weight)

    def apply(self, params: Params, X: Matrix) -> Float[Array, "n monomials"]:
        X = as_view(X)
        count = math.comb(X.shape[1] + self.degree, self.degree) - 1
        if count > _MAX_MONOMIALS:
            raise ValueError(
                f"polynomial(degree={self.degree}) of {X.shape[1]} features makes {count:,}, past the "
                f"limit of {_MAX_MONOMIALS:,}; put pca or select_best before it, or use kernel_svm"
            )
        X = as_array(X)
        parts = []
        for degree in range(1, self.degree + 1):
            factors = np.array(list(itertools.combinations_with_replacement(range(X.shape[1]), degree)))
            parts.append(math.prod(X[:, column] for column in factors.T))
        # Only rows of weight 0 are clipped in a fit that has not failed.
        return jnp.clip(jnp.nan_to_num(jnp.concatenate(parts, 1)), -_LARGEST, _LARGEST)


@model
class FeatureMap:
    function: Callable[..., Array] = static()
    fixed: tuple[tuple[str, Any], ...] = static()
    traced: dict[str, Any] = dataclasses.field(default_factory=dict)

    traits = Traits(reads_every_digit=True, padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[tuple[()], Info]:
        return (), _within_range(self.apply((), data.X), data.weight)

    def apply(self, params: Params, X: Matrix) -> Float[Array, "n features"]:
        def one(z: Array) -> Array:
            x = call_traced(self.function, z, **self.traced, **dict(self.fixed))
            return jnp.ravel(jnp.asarray(x, z.dtype))

        return jax.vmap(one)(as_array(X))


def polynomial(degree: int = 2) -> Polynomial:
    """z -> all products of 1 to `degree` of its features, by degree. The result is dense.

    >>> import numpy as np
    >>> polynomial(2).apply((), np.array([[2.0, 3.0]])).tolist()
    [[2.0, 3.0, 4.0, 6.0, 9.0]]
    """
    require_count("degree", degree, 1)
    return Polynomial(int(degree))


def feature_map(function: Callable[..., Array], **settings: Any) -> FeatureMap:
    """z -> `function(z, **settings)`, for a JAX function of one row. Settings that are numbers are traced.

    It sees one row at a time, so it cannot leak. To learn from the rows, write a Model.

    >>> def waves(z, rate):
    ...     return jnp.concatenate([z, jnp.cos(rate * z)])
    >>> feature_map(waves, rate=2.0).apply((), jnp.zeros((1, 1))).tolist()
    [[0.0, 1.0]]
    """
    if not callable(function):
        raise TypeError(f"feature_map() needs a function of one row, but got {function!r}")
    return FeatureMap(function, *split_keywords("feature_map()", function, ["z"], settings))
