"""Texts as counts of words or n-grams. Which count, and how much, is for `tfidf` to learn in each fold."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxclass.features.tfidf import WORDS, Section

_LETTERS_AND_DIGITS = re.compile(r"\w\w+")
_JOINERS = "\u200c\u200d"  # The zero-width non-joiner and joiner spell Persian and Indic words.
_HYPHENATION_HINTS = re.compile("[\u00ad\u2060]")  # The soft hyphen and the word joiner spell nothing.


@functools.cache
def _word_pattern() -> re.Pattern[str]:
    """Unicode counts combining marks and joiners as parts of words (UTS #18, annex C), but `re` does not."""
    # Only the first two planes, and the variation selectors of plane 14, have marks.
    characters = map(chr, itertools.chain(range(0x20000), range(0xE0100, 0xE01F0)))
    marks = "".join(each for each in characters if unicodedata.category(each).startswith("M"))
    return re.compile(rf"\w(?:[{_JOINERS}]*[\w{marks}])+")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", _HYPHENATION_HINTS.sub("", text.lower()))


def words_of(text: str) -> list[str]:
    """Lower-cased runs of two or more letters, digits or marks."""
    if text.isascii():
        return _LETTERS_AND_DIGITS.findall(text.lower())
    return _word_pattern().findall(_folded(text))


def _word_ngrams(length: int, text: str) -> list[str]:
    words = words_of(text)
    if length == 1:
        return words
    return [" ".join(words[at : at + length]) for at in range(len(words) - length + 1)]


def _character_ngrams(length: int, text: str) -> list[str]:
    text = " ".join(_folded(text).split())
    return [text[at : at + length] for at in range(len(text) - length + 1)]


class Counts(NamedTuple):
    matrix: Any  # CSR.
    terms: np.ndarray
    sections: tuple[Section, ...]


def _counter(analyzer: Any, terms: Sequence[str] | np.ndarray | None) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(analyzer=analyzer, vocabulary=terms, dtype=np.float32)  # pyright: ignore[reportArgumentType]


def _analyzer(name: str, length: int) -> Callable[[str], list[str]]:
    return functools.partial(_word_ngrams if name == "word" else _character_ngrams, length)


def _require_texts(texts: Any) -> None:
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            remedy = "decode it" if isinstance(text, bytes) else 'write "" for a missing text'
            raise ValueError(f"X holds texts, but row {row} has {text!r:.40}; {remedy}")


def _joined(matrices: list[Any]) -> Any:
    from scipy.sparse import hstack

    return matrices[0] if len(matrices) == 1 else hstack(matrices, "csr")


def count_terms(texts: Any, wanted: Collection[tuple[str, int]] = WORDS, where: str = "X") -> Counts:
    """Of all terms that occur, for each analyzer and length that is `wanted`."""
    _require_texts(texts)
    matrices = []
    terms = []
    sections = []
    for name, length in sorted(wanted):
        analyzer = _analyzer(name, length)
        count = 0
        if any(map(analyzer, texts)):
            counter = _counter(analyzer, None)
            matrices.append(counter.fit_transform(texts))
            terms.append(counter.get_feature_names_out())
            count = len(terms[-1])
        sections.append(Section(name, length, count))
    if not matrices:
        term = "a word of two or more letters or digits" if wanted == WORDS else "a term of the wanted length"
        raise ValueError(f"{where} holds texts, but none has {term}")
    return Counts(_joined(matrices), np.concatenate(terms), tuple(sections))


def count_known(texts: Any, terms: Sequence[str] | np.ndarray, sections: tuple[Section, ...]) -> Any:
    """CSR counts of the terms of training.

    Files of format 1 have no `sections`. Their words are scikit-learn's, which end at a combining mark.
    """
    _require_texts(texts)
    if not sections:
        return _counter("word", terms).transform(texts)
    matrices = []
    first = 0
    for section in sections:
        if section.terms:
            own = terms[first : first + section.terms]
            matrices.append(_counter(_analyzer(section.analyzer, section.length), own).transform(texts))
        first += section.terms
    return _joined(matrices)
