"""From counts of words to weights, with the vocabulary and rarity of the training rows alone."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.checks import number
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Traits, model, static
from jaxclass.core.sparse import Sparse
from jaxclass.core.views import Affine, as_array, as_view, is_sparse, multiply


class Rarity(NamedTuple):
    idf: Float[Array, " words"]  # 0 for a word outside the vocabulary.


def _occurs(count: Array) -> Array:
    return (count != 0).astype(count.dtype)


def _damped(count: Array) -> Array:
    size = jnp.abs(count)
    return jnp.where(size > 1, jnp.sign(count) * (1 + jnp.log(jnp.maximum(size, 1))), count)


@model
class Tfidf:
    min_rows: ArrayLike = 1
    max_share: ArrayLike = 1.0
    log_counts: bool = static(True)

    traits = Traits(counts_rows=True, keeps_columns=True)

    def fit(self, data: Data, key: Array) -> tuple[Rarity, Info]:
        X = as_view(data.X)
        live = (data.weight > 0).astype(X.dtype)
        plain = True
        if is_sparse(X):
            rows = live @ X.base.map(_occurs) * X.scale
            # An earlier step may drop words, but once it has rescaled them they are no longer counts.
            plain = jnp.all((X.shift == 0) & ((X.scale == 0) | (X.scale == 1))) & (X.base.row_scale is None)
        else:
            rows = multiply(live, _occurs(as_array(X)))
        n = live.sum()
        kept = (rows >= jnp.maximum(self.min_rows, 1)) & (rows <= self.max_share * n)
        return Rarity(kept * (1 + jnp.log((1 + n) / (1 + rows)))), Info(failed=~(kept.any() & plain))

    def apply(self, params: Rarity, X: Matrix) -> Any:
        counts = X.base if is_sparse(X) else as_array(as_view(X))
        if self.log_counts:
            counts = counts.map(_damped) if isinstance(counts, Sparse) else _damped(counts)
        squared = multiply(counts.map(jnp.square) if isinstance(counts, Sparse) else counts**2, params.idf**2)
        shrink = jnp.where(squared > 0, squared, 1) ** -0.5
        rows = (
            dataclasses.replace(counts, row_scale=shrink)
            if isinstance(counts, Sparse)
            else counts * shrink[:, None]
        )
        return Affine(rows, params.idf, jnp.zeros(rows.shape[1], rows.dtype))


def tfidf(*, min_rows: ArrayLike = 1, max_share: ArrayLike = 1.0, log_counts: bool = True) -> Tfidf:
    """Counts c -> (1 + log c) idf, each row then scaled to length 1. A sparse X stays sparse.

    idf = 1 + log((1 + n) / (1 + rows with the word)), counting training rows whatever their weight.

    Args:
        min_rows: Drop words that are in fewer training rows than this,
        max_share: and those in more than this share of them. A fit that is left with none fails.
        log_counts: Use 1 + log c, not c.

    >>> import jaxclass as jc
    >>> texts = ["good fun", "good plot", "dull plot", "dull, no fun"]
    >>> jc.fit(jc.chain(jc.tfidf(), jc.logistic()), texts, [1, 1, 0, 0]).predict(["So dull!"]).tolist()
    [0]
    """
    share = number("max_share", max_share, positive=True)
    if isinstance(share, float) and share > 1:
        raise ValueError(f"max_share is a share of the rows, at most 1, but is {max_share!r}")
    return Tfidf(number("min_rows", min_rows, whole=True), share, bool(log_counts))
