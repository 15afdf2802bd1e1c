"""From counts of words to weights, with the vocabulary and rarity of the training rows alone."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.checks import number, one_of, require_count
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Tiling, Traits, model, static
from jaxclass.core.sparse import Sparse
from jaxclass.core.views import Affine, as_array, as_view, is_joined, is_sparse, multiply

WORDS = frozenset({("word", 1)})  # What is counted when nothing is asked.
_LONGEST = 10  # Words or characters in a term.


class Section(NamedTuple):
    """Neighbouring columns of counts: the terms of so many words or characters. Sections are sorted."""

    analyzer: str
    length: int
    terms: int


class Rarity(NamedTuple):
    idf: Float[Array, " words"]  # 0 for a word outside the vocabulary.


def _occurs(count: Array) -> Array:
    return (count != 0).astype(count.dtype)


def _damped(count: Array) -> Array:
    size = jnp.abs(count)
    return jnp.where(size > 1, jnp.sign(count) * (1 + jnp.log(jnp.maximum(size, 1))), count)


def _tiling(data: Data) -> Tiling | None:
    """The solvers take each fold's row lengths as part of its problem, but only for one text by itself."""
    return Tiling(lanes=0, fold_by_fold=True) if is_joined(data.X) else None


@model
class Tfidf:
    min_rows: ArrayLike = 1
    max_share: ArrayLike = 1.0
    log_counts: bool = static(True)
    ngrams: tuple[int, int] = static((1, 1))
    analyzer: str = static("word")
    terms: tuple[int, int] | None = dataclasses.field(default=None, metadata={"role": "static"}, repr=False)
    may_be_empty: bool = dataclasses.field(default=False, metadata={"role": "static"}, repr=False)

    traits = Traits(counts_rows=True, keeps_columns=True, tiling=_tiling)

    @property
    def wanted(self) -> set[tuple[str, int]]:
        """The analyzer and length of each Section that it reads."""
        least, most = self.ngrams
        return {(self.analyzer, length) for length in range(least, most + 1)}

    def among(self, sections: tuple[Section, ...]) -> "Tfidf":
        """Told which columns hold its own terms, as X also counts those that other candidates want."""
        ends = list(itertools.accumulate((section.terms for section in sections), initial=0))
        own = [number for number, section in enumerate(sections) if section[:2] in self.wanted]
        return dataclasses.replace(self, terms=(ends[own[0]], ends[own[-1] + 1]))

    def in_table(self, sections: tuple[Section, ...]) -> "Tfidf":
        """Other columns can still be used in a fold that leaves this one no terms."""
        return dataclasses.replace(self.among(sections), may_be_empty=True)

    def _require_counts(self, X: Affine) -> None:
        if is_joined(X):
            raise ValueError(
                "the texts of a table become TF-IDF by themselves; for other settings, name the column, "
                'as in jc.columns({"body": jc.tfidf(ngrams=2)})'
            )
        if self.terms is None and self.wanted != WORDS:
            raise ValueError(
                "tfidf() counts n-grams in the texts themselves, so it must be the first map for a list of "
                "texts, or for a column in jc.columns, and be run by jc.fit or a study"
            )

    def fit(self, data: Data, key: Array) -> tuple[Rarity, Info]:
        X = as_view(data.X)
        self._require_counts(X)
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
        if self.terms is not None:
            term = jnp.arange(X.shape[1])
            kept &= (self.terms[0] <= term) & (term < self.terms[1])
        is_usable = (kept.any() | self.may_be_empty) & plain
        return Rarity(kept * (1 + jnp.log((1 + n) / (1 + rows)))), Info(failed=~is_usable)

    def apply(self, params: Rarity, X: Matrix) -> Any:
        counts = X.base if is_sparse(X) else as_array(as_view(X))
        if self.log_counts:
            counts = counts.map(_damped) if isinstance(counts, Sparse) else _damped(counts)
        squared = multiply(counts.map(jnp.square) if isinstance(counts, Sparse) else counts**2, params.idf**2)
        shrink = jnp.where(squared > 0, squared, 1) ** -0.5
        if isinstance(counts, Sparse):
            rows = dataclasses.replace(counts, row_scale=shrink)
        else:
            rows = counts * shrink[:, None]
        return Affine(rows, params.idf, jnp.zeros(rows.shape[1], rows.dtype))


def tfidf(
    *,
    ngrams: int | tuple[int, int] = 1,
    analyzer: str = "word",
    min_rows: ArrayLike = 1,
    max_share: ArrayLike = 1.0,
    log_counts: bool = True,
) -> Tfidf:
    """Counts c -> (1 + log c) idf, each row then scaled to length 1. A sparse X stays sparse.

    idf = 1 + log((1 + n) / (1 + rows with the word)), counting training rows whatever their weight.

    Args:
        ngrams: Count runs of 1 up to this many words as terms; or a pair, of the fewest and the most.
        analyzer: "word", or "char" for runs of characters, which suit typos and scripts with no spaces.
        min_rows: Drop words that are in fewer training rows than this,
        max_share: and those in more than this share of them. A list of texts left with none fails.
        log_counts: Use 1 + log c, not c.

    >>> import jaxclass as jc
    >>> texts = ["good fun", "good plot", "dull plot", "dull, no fun"]
    >>> jc.fit(jc.chain(jc.tfidf(), jc.logistic()), texts, [1, 1, 0, 0]).predict(["So dull!"]).tolist()
    [0]
    """
    share = number("max_share", max_share, positive=True)
    if isinstance(share, float) and share > 1:
        raise ValueError(f"max_share is a share of the rows, at most 1, but is {max_share!r}")
    one_of("analyzer", analyzer, ("word", "char"))
    return Tfidf(
        number("min_rows", min_rows, whole=True), share, bool(log_counts), _lengths(ngrams), analyzer
    )


def _lengths(ngrams: Any) -> tuple[int, int]:
    pair: Any = ngrams if isinstance(ngrams, tuple) and len(ngrams) == 2 else (1, ngrams)
    least, most = pair
    require_count("the least of ngrams", least, 1)
    require_count("ngrams", most, least)
    if most > _LONGEST:
        raise ValueError(f"ngrams may be up to {_LONGEST}, but is {ngrams!r}")
    return int(least), int(most)
