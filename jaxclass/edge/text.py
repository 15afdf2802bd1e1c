"""Texts as counts of words. Which words count, and how much, is for `tfidf` to learn in each fold."""

from typing import Any

import numpy as np


def is_text(X: Any) -> bool:
    """Whether X is a flat list, array or Series with strings in it."""
    flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    return flat and any(isinstance(item, str | bytes) for item in X)


def count_words(texts: Any, words: np.ndarray | None) -> tuple[Any, np.ndarray]:
    """CSR counts of `words`, or of all that occur: lower-cased runs of two or more letters or digits."""
    from sklearn.feature_extraction.text import CountVectorizer

    for row, text in enumerate(texts):
        if not isinstance(text, str):
            remedy = "decode it" if isinstance(text, bytes) else 'write "" for a missing text'
            raise ValueError(f"X holds texts, but row {row} has {text!r:.40}; {remedy}")
    counter: Any = CountVectorizer(vocabulary=words, dtype=np.float32)  # pyright: ignore[reportArgumentType]
    try:
        return counter.fit_transform(texts), counter.get_feature_names_out() if words is None else words
    except ValueError:
        raise ValueError("X holds texts, but none has a word of two or more letters or digits") from None


def top_words(params: Any, words: np.ndarray, labels: list[Any], count: int) -> dict[Any, list[str]]:
    """For each label, the words with the largest positive weights in a linear model."""
    while type(params) is tuple:  # A chain.
        params = params[-1]
    if not hasattr(params, "w") or params.origin.shape[-1] != len(words):
        raise ValueError(
            "top_words needs a linear model on the words themselves, such as chain(tfidf(), svm())"
        )
    w = np.asarray(params.w)
    w = w.reshape(-1, len(words)) if params.origin.ndim > 1 or w.ndim == 1 else w.T
    w = np.concatenate([-w, w]) if len(w) == 1 else w
    order = np.argsort(-w, axis=1, kind="stable")[:, :count]
    return {
        label: words[top[row[top] > 0]].tolist() for label, row, top in zip(labels, w, order, strict=True)
    }
