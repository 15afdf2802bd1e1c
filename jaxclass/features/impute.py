"""Features that the training rows leave undefined: missing values, and categories that none of them has."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Traits, model
from jaxclass.core.params import LinearForm, with_length
from jaxclass.core.views import Affine, as_array, as_view, is_sparse, multiply


class Means(NamedTuple):
    """Kept in two parts, so that a large mean does not swallow the digits of the data."""

    origin: Float[Array, " d"]
    offset: Float[Array, " d"]

    @property
    def mean(self) -> Float[Array, " d"]:
        return self.origin + self.offset

    def with_columns(self, count: int) -> "Means":
        return Means(with_length(self.origin, count), with_length(self.offset, count))

    def linear_form_before(self, form: LinearForm) -> LinearForm:
        return form


@model
class Impute:
    traits = Traits(
        takes_missing=True, sums_over_rows=True, keeps_columns=True, padded_rows=True, padded_columns=True
    )

    def fit(self, data: Data, key: Array) -> tuple[Means, Info]:
        X = as_view(data.X)
        weight = data.weight / data.weight.sum()
        if is_sparse(X):
            return Means(X.shift, multiply(weight, X.base) * X.scale), Info()
        known = ~jnp.isnan(X.base)
        total = multiply(weight, jnp.where(known, X.base, 0))
        mass = multiply(weight, known.astype(X.dtype))
        return Means(X.shift, total / jnp.where(mass > 0, mass, 1) * X.scale), Info()

    def apply(self, params: Means, X: Matrix) -> Affine:
        X = as_view(X)
        if is_sparse(X):
            return X
        fill = (params.origin - X.shift + params.offset) / jnp.where(X.scale == 0, 1, X.scale)
        return Affine(jnp.where(jnp.isnan(X.base), fill, X.base), X.scale, X.shift)


def impute() -> Impute:
    """NaN -> the weighted mean of that feature in the training rows, or 0 if they have no value.

    A DataFrame gets this by itself. Each fold holds its own copy of X.

    >>> import jax, jaxclass as jc
    >>> data = jc.data([[1.0], [float("nan")], [5.0]], [0, 1, 1])
    >>> params, _ = jc.impute().fit(data, jax.random.key(0))
    >>> jc.as_array(jc.impute().apply(params, data.X)).tolist()
    [[1.0], [3.0], [5.0]]
    """
    return Impute()


class Seen(NamedTuple):
    columns: Bool[Array, " d"]

    def with_columns(self, count: int) -> "Seen":
        return Seen(with_length(self.columns, count))


@model
class SeenCategories:
    """Sets to 0 the indicator of any category that no training row has, as if it had no column."""

    indicator: Bool[Array, " d_or_more"]  # Long enough for any padded columns.

    traits = Traits(takes_missing=True, padded_rows=True, padded_columns=True)

    def fit(self, data: Data, key: Array) -> tuple[Seen, Info]:
        ones = jnp.where(self.indicator[: data.X.shape[1]], as_array(data.X), 1)
        return Seen(multiply((data.weight > 0).astype(ones.dtype), ones) > 0), Info()

    def apply(self, params: Seen, X: Matrix) -> Affine:
        return as_view(X) * params.columns
