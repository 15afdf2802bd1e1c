"""A category as the shares of the classes among its training rows (Micci-Barreca 2001), cross-fitted."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.checks import number
from jaxclass.core.data import Data, Matrix, positive_classes
from jaxclass.core.folds import Folds
from jaxclass.core.inner_folds import inner_folds
from jaxclass.core.model import Info, Traits, model, static
from jaxclass.core.views import as_array, multiply
from jaxclass.features.impute import one_fold_at_a_time
from jaxclass.functional import draws

_FOLDS = 5
_LEAST_SMOOTHING = 0.5  # Rows. Even where categories look pure, a single row is not certain.
_ONLY_THE_PRIOR = 1e30
_BEYOND_CHANCE = 1.64  # Standard deviations, which noise passes one time in twenty.


class Shares(NamedTuple):
    table: Float[Array, "columns levels+1 outputs"]  # The last level is for any category that is not known.
    smoothing: Float[Array, "columns outputs"]

    def names_after(self, names: list[Any]) -> list[Any]:
        return [each for name in names for each in share_names(name, self.table.shape[-1])]


def share_names(name: Any, outputs: int) -> list[Any]:
    return [name] if outputs == 1 else [f"{name}[{output}]" for output in range(outputs)]


class _Tally(NamedTuple):
    """Of each category in one column."""

    rows: Float[Array, "levels 1"]
    excess: Float[Array, "levels outputs"]  # The rows of a class, less those that its prior would give.

    def departure(self, smoothing: Float[Array, " outputs"]) -> Float[Array, "levels outputs"]:
        """(rows of the class + smoothing * prior) / (rows + smoothing), less the prior."""
        return self.excess / jnp.where(self.rows > 0, self.rows + smoothing, 1)


class _Labels(NamedTuple):
    weight: Float[Array, " n"]  # It averages 1 over the training rows.
    prior: Float[Array, " outputs"]
    residual: Float[Array, "n outputs"]

    @staticmethod
    def of(data: Data) -> "_Labels":
        y = data.y if data.y.ndim == 2 else data.y[:, None] == positive_classes(data)
        y = y.astype(data.X.dtype)
        weight = data.user_weight.astype(y.dtype)
        share = weight / weight.sum()
        prior = multiply(share, y)
        return _Labels(share * jnp.sum(weight > 0), prior, y - prior)

    def tally(self, code: Int[Array, " n"], levels: int, among: Bool[Array, " n"] | bool = True) -> _Tally:
        weight = (self.weight * among)[:, None]
        return _Tally(*(jax.ops.segment_sum(part, code, levels) for part in (weight, weight * self.residual)))


def _estimated_smoothing(tally: _Tally, prior: Float[Array, " outputs"]) -> Float[Array, " outputs"]:
    """The variance within categories over that between them, by a one-way analysis of variance.

    Categories that differ only as by chance all get the prior. A later scaler would magnify any less.
    """
    variance = prior * (1 - prior)
    n = jnp.maximum(tally.rows.sum(), 1)
    freedom = jnp.sum(tally.rows > 0) - 1
    squares = jnp.sum(tally.excess * tally.departure(jnp.zeros_like(prior)), 0)
    repeats = n - jnp.sum(tally.rows**2) / n - freedom
    excess = squares - freedom * variance
    # By chance, each category of several rows adds a chi-square variable of one degree of freedom.
    several = jnp.maximum(jnp.sum(tally.rows > 1.5), 1)
    differ = excess > _BEYOND_CHANCE * variance * jnp.sqrt(2 * several)
    between = jnp.where(differ, excess, 1) / jnp.maximum(repeats, 1)
    return jnp.where(differ, jnp.maximum((variance - between) / between, _LEAST_SMOOTHING), _ONLY_THE_PRIOR)


def _cross_fitting_folds(data: Data, key: Array) -> Folds:
    """Groups stay whole, and time runs forward. Stratifying would cost a sort, and the prior is shared."""
    if data.time is not None:
        return inner_folds(data, _FOLDS, key)
    unit = jnp.arange(len(data.y)) if data.group is None else data.group
    ids = draws.derived_seed(draws.seed_of(key), unit) % _FOLDS
    return Folds(ids[None].astype(jnp.int32), jnp.zeros(_FOLDS, jnp.int32))


@model
class TargetEncode:
    """X holds the numbers of categories, below `levels`.

    With `copies`, it has each column that many times, and the output is just as wide.
    """

    smoothing: ArrayLike | None = None
    levels: int | None = static(None)
    copies: int | None = static(None)

    def traits(self) -> Traits:
        return Traits(
            takes_missing=True,
            random=True,
            counts_rows=True,
            padded_rows=True,
            tiling=one_fold_at_a_time,
            cross_fitted=self._cross_fitted,
        )

    def _codes(self, X: Matrix, levels: int) -> Int[Array, "columns n"]:
        code = jnp.round(as_array(X)[:, :: self.copies].T)
        return jnp.where((code >= 0) & (code < levels), code, levels).astype(jnp.int32)

    def _features(self, shares: Float[Array, "columns n outputs"]) -> Float[Array, "n features"]:
        spare = 0 if self.copies is None else self.copies - shares.shape[-1]
        return jax.lax.collapse(jnp.pad(shares, ((0, 0), (0, 0), (0, spare))).swapaxes(0, 1), 1)

    def fit(self, data: Data, key: Array) -> tuple[Shares, Info]:
        levels = self.levels
        if levels is None:
            raise ValueError(
                'target_encode() must be told its columns, as in jc.columns({"zip": jc.target_encode()}), '
                "and be the first map for them"
            )
        labels = _Labels.of(data)

        def of_column(code: Array) -> Shares:
            tally = labels.tally(code, levels)
            smoothing = self.smoothing
            if smoothing is None:
                smoothing = _estimated_smoothing(tally, labels.prior)
            smoothing = jnp.full_like(labels.prior, smoothing)
            return Shares(labels.prior + jnp.pad(tally.departure(smoothing), ((0, 1), (0, 0))), smoothing)

        return jax.vmap(of_column)(self._codes(data.X, levels)), Info()

    def apply(self, params: Shares, X: Matrix) -> Float[Array, "n features"]:
        code = self._codes(X, params.table.shape[1] - 1)
        return self._features(jnp.take_along_axis(params.table, code[..., None], axis=1))

    def _cross_fitted(self, params: Shares, data: Data, key: Array) -> Float[Array, "n features"]:
        """Each row gets the shares among the other folds. One that no fold holds out gets the prior."""
        levels = params.table.shape[1] - 1
        labels = _Labels.of(data)
        folds = _cross_fitting_folds(data, key)
        codes = self._codes(data.X, levels)

        def add_fold(fold: Array | int, shares: Array) -> Array:
            def of_column(code: Array, smoothing: Array) -> Array:
                tally = labels.tally(code, levels, folds.training(fold))
                return jnp.take(tally.departure(smoothing), code, 0, fill_value=0)

            return shares + folds.held_out(fold)[:, None] * jax.vmap(of_column)(codes, params.smoothing)

        priors = jnp.broadcast_to(labels.prior, (*codes.shape, len(labels.prior)))
        return self._features(jax.lax.fori_loop(0, _FOLDS, add_fold, priors))


def target_encode(smoothing: ArrayLike | None = None) -> TargetEncode:
    """Category -> (its rows of the class + smoothing * prior) / (its rows + smoothing). For `columns`.

    Two classes give one feature, and more give one for each. A category that training lacks gets the prior.
    The next step trains on shares from five inner folds, so that no row's feature holds its own label.

    Args:
        smoothing: In rows. By default each column's is estimated, from how much its categories differ.

    >>> import pandas, jaxclass as jc
    >>> X = pandas.DataFrame({"zip": [10115, 80331] * 20})
    >>> model = jc.chain(jc.columns({"zip": jc.target_encode()}), jc.logistic(l2=0.01))
    >>> jc.fit(model, X, ["north", "south"] * 20).predict(X[:2]).tolist()
    ['north', 'south']
    """
    return TargetEncode(number("smoothing", smoothing, optional=True))
