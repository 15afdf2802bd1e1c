"""Made-up stand-ins for the public sets, of the same shapes. They are good for timing, and nothing else."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from jaxclass.datasets import Dataset


def pixels(n: int, d: int = 784, classes: int = 10) -> Dataset:
    """Correlated values from 0 to 1, of which four in five are 0, in overlapping classes."""
    random, X = np.random.default_rng(0), np.empty((n, d), np.float32)
    strokes = (
        random.standard_normal((40, d), np.float32) / np.sqrt(np.arange(5, 45, dtype=np.float32))[:, None]
    )
    y, centres = random.integers(classes, size=n), 0.6 * random.standard_normal((classes, 40), np.float32)
    for first in range(0, n, 4096):
        means = centres[y[first : first + 4096]]
        ink = (means + random.standard_normal(means.shape, np.float32)) @ strokes
        X[first : first + 4096] = np.clip(
            ink + 0.3 * random.standard_normal(ink.shape, np.float32) - 1.5, 0, 1
        )
    return Dataset(X, y)


def stories(n: int, topics: int = 1, d: int = 47_236) -> Dataset:
    """About 75 words a row with Zipf's frequencies, at unit length. Labels follow noisy hyperplanes."""
    random, draws = np.random.default_rng(0), 80
    chance = 1 / np.arange(20, d + 20)
    words = random.choice(d, n * draws, p=chance / chance.sum())
    X: Any = csr_matrix((np.log(words + 20.0), words, np.arange(n + 1) * draws), (n, d))
    X.sum_duplicates()
    X.data /= np.sqrt(X.power(2).sum(1).A1).repeat(np.diff(X.indptr))
    h = X @ (random.normal(size=(d, topics)) * np.sqrt(chance)[:, None])
    h += 0.2 * h.std(0) * random.normal(size=h.shape)
    y = (h > np.quantile(h, 0.5 if topics == 1 else 0.97, axis=0)).astype(np.int8)
    return Dataset(X, y[:, 0] if topics == 1 else y)


def load(name: str) -> Dataset:
    if name == "golub":
        y = np.arange(38) < 11
        X = np.random.default_rng(0).normal(size=(38, 7129)) + np.outer(y, np.arange(7129) < 100)
        return Dataset(X, np.where(y, "AML", "ALL"))
    return {
        "mnist": lambda: pixels(60_000),
        "letter": lambda: pixels(16_000, 16, 26),
        "adult": lambda: pixels(32_561, 14, 2),
        "spambase": lambda: pixels(4601, 57, 2),
        "rcv1": lambda: stories(19_341),
        "rcv1_topics": lambda: stories(3000, 101),
    }[name]()
