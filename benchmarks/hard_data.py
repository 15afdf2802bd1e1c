"""Seeded tables with the flaws of real ones: outliers, codes for missing, offsets, repeats, rare classes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Random = np.random.Generator


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    flaws: list[str]


def _sign(random: Random) -> float:
    return random.choice([-1.0, 1.0])


def outlying_cells(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    for _ in range(random.integers(1, 4)):
        X[random.integers(len(X)), random.integers(3)] = _sign(random) * 10 ** random.uniform(3, 12)


def outlying_row(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    X[random.integers(len(X))] = random.normal(size=X.shape[1]) * 10 ** random.uniform(3, 11.5)


def sentinel(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    """A code for missing, in a tenth of one class or of all."""
    among = y == random.integers(2) if random.random() < 0.5 else True
    X[among & (random.random(len(X)) < 0.1), random.integers(3)] = random.choice([-999, 999999, 999999999])


def offset(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    X[:, random.integers(3)] += 10 ** random.uniform(3, 10)


def near_collinear(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    """The first feature survives only as the difference of two large ones."""
    common = random.normal(size=len(X)) * 10 ** random.uniform(1, 7)
    X[:, 0] += common
    X[:, -1] = common


def near_constant(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    column = random.integers(3)
    X[:, column] = 1 + X[:, column] * 10 ** random.uniform(-16, -4)


def repeated_column(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    X[:, -2] = X[:, 1]


def repeated_rows(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    """Some with their labels, and some with others."""
    source = random.integers(len(X) // 4, size=len(X) // 2)
    X[-len(source) :] = X[source]
    y[-len(source) :] = np.where(random.random(len(source)) < 0.9, y[source], y[-len(source) :])


def wild_units(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    X *= 10 ** random.uniform(-3, 3, X.shape[1])


def rare_class(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    y[np.flatnonzero(y == 1)[max(3, len(y) // 500) :]] = 0


def wide_weights(random: Random, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
    weight *= 10 ** random.uniform(-4, 4, len(weight))


# In the order of use, so that no flaw overwrites or multiplies an outlier.
FLAWS: list[Callable[[Random, np.ndarray, np.ndarray, np.ndarray], None]] = [
    repeated_rows,
    rare_class,
    wide_weights,
    near_collinear,
    near_constant,
    offset,
    wild_units,
    sentinel,
    outlying_cells,
    outlying_row,
    repeated_column,
]


def draw(random: Random, n: int, d: int, classes: int) -> Table:
    """Gaussian rows whose first three features carry the signal, with one to three flaws."""
    X = random.normal(size=(n, d))
    scores = X[:, :3] @ random.normal(size=(3, classes)) * random.choice([1, 3])
    y = (scores + random.gumbel(size=(n, classes))).argmax(1)
    y[: 3 * classes] = np.arange(3 * classes) % classes
    weight = np.ones(n)
    chosen = [
        FLAWS[index] for index in np.sort(random.choice(len(FLAWS), random.integers(1, 4), replace=False))
    ]
    for flaw in chosen:
        flaw(random, X, y, weight)
    return Table(X, y, weight, [flaw.__name__ for flaw in chosen])


def as_meant(X: np.ndarray) -> np.ndarray:
    """X as the judges see it: a column that is mostly one value, but for rounding, has that very value."""
    median = np.quantile(X, 0.5, 0, method="lower")
    near = np.abs(X - median) <= 64 * np.finfo(float).eps * np.abs(median)
    return np.where(near & (near.mean(0) > 0.5), median, X)
