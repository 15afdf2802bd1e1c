"""Centre and scale each feature by the training rows, without copying X."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Traits, model
from jaxclass.core.params import LinearForm, with_length
from jaxclass.core.views import Affine, as_view, is_joined, moments, parts_of


class Moments(NamedTuple):
    """The mean is kept in two parts, so that a large one does not swallow the digits of the data."""

    origin: Float[Array, " d"]
    offset: Float[Array, " d"]
    scale: Float[Array, " d"]

    @property
    def mean(self) -> Float[Array, " d"]:
        return self.origin + self.offset

    def with_columns(self, count: int) -> "Moments":
        scale = with_length(self.scale, count, fill=1)
        return Moments(with_length(self.origin, count), with_length(self.offset, count), scale)

    def linear_form_before(self, form: LinearForm) -> LinearForm:
        scale = np.asarray(self.scale, float)
        moved = form.origin * scale + self.offset
        # `apply` carries X's own origin forward, rounded. That cancels in predictions, so it must here too.
        is_carried = np.abs(moved) <= 4 * np.finfo(self.offset.dtype).eps * np.abs(self.offset)
        return LinearForm(form.w / scale[:, None], form.b, self.origin + np.where(is_carried, 0, moved))


@model
class Standardize:
    traits = Traits(sums_over_rows=True, keeps_columns=True, padded_rows=True, padded_columns=True)

    def fit(self, data: Data, key: Array) -> tuple[Moments, Info]:
        X = as_view(data.X)
        if is_joined(X):
            numbers, *_ = parts_of(X)
            own, info = self.fit(data.replace(X=numbers), key)
            words = 0, X.shape[1] - numbers.shape[1]
            scale = jnp.pad(own.scale, words, constant_values=1)
            return Moments(jnp.pad(own.origin, words), jnp.pad(own.offset, words), scale), info
        mean, variance = moments(X, data.weight)
        varies = (variance > 0) & (X.scale != 0)
        deviation = jnp.sqrt(jnp.where(varies, variance, 1)) * jnp.abs(X.scale)
        return Moments(X.shift, mean * X.scale, jnp.where(varies, deviation, 1)), Info()

    def apply(self, params: Moments, X: Matrix) -> Affine:
        view = (as_view(X) - params.origin - params.offset) / params.scale
        if is_joined(view):
            return dataclasses.replace(view, base=dataclasses.replace(view.base, standardized=True))
        return view


def standardize() -> Standardize:
    """x -> (x - mean) / scale, with the weighted mean and standard deviation of the training rows.

    A constant feature is only centred. The output is a lazy view, so K folds hold one X between them,
    and a sparse X stays sparse. The words of a table's texts are left as they are, as scaling would undo
    their TF-IDF.

    >>> import jax, jaxclass as jc
    >>> data = jc.data([[1.0], [5.0]], [0, 1])
    >>> params, _ = jc.standardize().fit(data, jax.random.key(0))
    >>> jc.as_array(jc.standardize().apply(params, data.X)).tolist()
    [[-1.0], [1.0]]
    """
    return Standardize()
