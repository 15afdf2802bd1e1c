"""Texts as counts of words. Which words count, and how much, is for `tfidf` to learn in each fold."""

import functools
import itertools
import re
import unicodedata
from typing import Any

import numpy as np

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


def _words_with_marks(text: str) -> list[str]:
    if text.isascii():
        return _LETTERS_AND_DIGITS.findall(text.lower())
    text = _HYPHENATION_HINTS.sub("", text.lower())
    return _word_pattern().findall(unicodedata.normalize("NFC", text))


def count_words(texts: Any, words: np.ndarray | None, marks: bool = True) -> tuple[Any, np.ndarray]:
    """CSR counts of `words`, or of all that occur: lower-cased runs of two or more letters, digits or marks.

    Without `marks`, a combining mark ends a word, as it does in scikit-learn.
    """
    from sklearn.feature_extraction.text import CountVectorizer

    for row, text in enumerate(texts):
        if not isinstance(text, str):
            remedy = "decode it" if isinstance(text, bytes) else 'write "" for a missing text'
            raise ValueError(f"X holds texts, but row {row} has {text!r:.40}; {remedy}")
    analyzer = _words_with_marks if marks else "word"
    counter: Any = CountVectorizer(analyzer=analyzer, vocabulary=words, dtype=np.float32)  # pyright: ignore[reportArgumentType]
    try:
        return counter.fit_transform(texts), counter.get_feature_names_out() if words is None else words
    except ValueError:
        raise ValueError("X holds texts, but none has a word of two or more letters or digits") from None
