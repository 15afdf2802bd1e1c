"""Features that the training rows leave undefined: missing values, and categories that none of them has."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclass.core.checks import one_of
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Tiling, Traits, model, static
from jaxclass.core.params import LinearForm, with_length
from jaxclass.core.views import Affine, as_view, is_sparse, multiply, parts_of, side_by_side

_SMALL = 2**18  # Entries of X, up to which one call for all folds saves more than their copies cost.
_MOST_SORTED = 2**22  # Entries at a time.


def one_fold_at_a_time(data: Data) -> Tiling | None:
    """The wish of a map that gives each fold other values: a tile then holds one such matrix."""
    is_small = not is_sparse(data.X) and math.prod(data.X.shape) <= _SMALL
    return None if is_small else Tiling(lanes=0, fold_by_fold=True)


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


class Flagged(NamedTuple):
    fill: Means
    had_gaps: Bool[Array, " d"]

    def names_after(self, names: list[Any]) -> list[Any]:
        numbers = names[: len(self.had_gaps)]
        return [*numbers, *(f"{name} is missing" for name in numbers), *names[len(numbers) :]]


def _means(X: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, " d"]:
    share = weight / weight.sum()
    known = ~jnp.isnan(X)
    mass = multiply(share, known.astype(X.dtype))
    return multiply(share, jnp.where(known, X, 0)) / jnp.where(mass > 0, mass, 1)


def _medians(X: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, " d"]:
    """Where the weight divides evenly between two values, it is halfway between them."""
    rounding = 2 * jnp.finfo(weight.dtype).eps

    def of_column(x: Array) -> Array:
        order = jnp.argsort(x)
        running = jnp.cumsum(jnp.where(jnp.isnan(x), 0, weight)[order])
        half = running[-1] / 2
        lower = x[order[jnp.argmax(running >= half * (1 - rounding))]]
        upper = x[order[jnp.argmax(running > half * (1 + rounding))]]
        return jnp.where(half > 0, (lower + upper) / 2, 0)

    return jax.lax.map(of_column, X.T, batch_size=max(_MOST_SORTED // len(X), 1))


@model
class Impute:
    """Its parameters are for the dense columns alone, if a table's texts follow them."""

    strategy: str = static("mean")
    flags: bool = static(False)

    def traits(self) -> Traits:
        return Traits(
            takes_missing=True,
            sums_over_rows=self.strategy == "mean",
            keeps_columns=not self.flags,
            padded_rows=True,
            padded_columns=not self.flags,
            tiling=one_fold_at_a_time,
        )

    def fit(self, data: Data, key: Array) -> tuple[Means | Flagged, Info]:
        X, *_ = parts_of(as_view(data.X))
        if is_sparse(X):
            return Means(X.shift, multiply(data.weight / data.weight.sum(), X.base) * X.scale), Info()
        centre = _medians if self.strategy == "median" else _means
        fill = Means(X.shift, centre(X.base, data.weight) * X.scale)
        if not self.flags:
            return fill, Info()
        return Flagged(fill, multiply(data.weight, jnp.isnan(X.base).astype(X.dtype)) > 0), Info()

    def apply(self, params: Means | Flagged, X: Matrix) -> Affine:
        X, *texts = parts_of(as_view(X))
        if is_sparse(X):
            return X
        means = params.fill if isinstance(params, Flagged) else params
        fill = (means.origin - X.shift + means.offset) / jnp.where(X.scale == 0, 1, X.scale)
        missing = jnp.isnan(X.base)
        filled = Affine(jnp.where(missing, fill, X.base), X.scale, X.shift)
        flags = [as_view(missing.astype(X.dtype)) * params.had_gaps] if isinstance(params, Flagged) else []
        return side_by_side([filled, *flags, *texts])


def impute(strategy: str = "mean", *, flags: bool = False) -> Impute:
    """NaN -> the weighted "mean" or "median" of that feature in the training rows, or 0 if they have none.

    A table gets the mean by itself.

    Args:
        flags: After the features, add one for each that is 1 where it is missing. It stays 0 for a feature
            that no training row lacks.

    >>> import jax, jaxclass as jc
    >>> data = jc.data([[1.0], [float("nan")], [5.0]], [0, 1, 1])
    >>> params, _ = jc.impute(flags=True).fit(data, jax.random.key(0))
    >>> jc.as_array(jc.impute(flags=True).apply(params, data.X)).tolist()
    [[1.0, 0.0], [3.0, 1.0], [5.0, 0.0]]
    """
    one_of("strategy", strategy, ("mean", "median"))
    return Impute(strategy, bool(flags))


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
        numbers, *_ = parts_of(as_view(data.X))
        width = numbers.shape[1]
        rows = multiply((data.weight > 0).astype(numbers.dtype), numbers)
        seen = (rows > 0) | ~self.indicator[:width]
        return Seen(jnp.pad(seen, (0, data.X.shape[1] - width), constant_values=True)), Info()

    def apply(self, params: Seen, X: Matrix) -> Affine:
        return as_view(X) * params.columns
