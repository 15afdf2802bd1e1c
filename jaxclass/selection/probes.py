"""What a user's metric is like, found by calling it on made-up scores."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_LEAST_ROWS = 64
_MARGIN = 4.0  # Of a confident score: a posterior of 0.98 between two classes.
_FAINTNESS = 1e-3  # Enough to order rows in float32, and too little to change a prediction.


class Probe(NamedTuple):
    """A metric's values on five kinds of scores. Faint ones differ far less between rows than classes."""

    right: float
    wrong: float
    random: float
    faintly_right: float
    faintly_wrong: float

    def sign(self) -> int | None:
        """1 if right scores give a lower value than wrong and random ones, -1 if a higher, else None."""
        others = np.array([self.wrong, self.random])
        others = others[~np.isnan(others)]  # A value such as precision may be undefined on wrong scores.
        if not len(others) or np.isclose(self.right, others, rtol=1e-4, atol=0).any():
            return None
        if (self.right < others).all():
            return 1
        return -1 if (self.right > others).all() else None

    def ranks(self) -> bool:
        """Whether the order of the rows decides the value, however little their scores differ."""
        return abs(self.faintly_right - self.faintly_wrong) > abs(self.right - self.wrong) / 2


def probe(function: Callable[..., Array], shape: tuple[int, ...]) -> Probe:
    """`shape` is that of one row's scores."""
    *targets, classes = shape
    random = np.random.default_rng(0)
    rows = max(_LEAST_ROWS, 2 * classes)
    y = np.resize(np.arange(classes, dtype=np.int32), (*targets, rows))
    y = random.permuted(y, axis=-1).T
    right = _MARGIN * (y[..., None] == np.arange(classes))
    level = np.linspace(0, 1, classes)

    def value(scores: np.ndarray) -> float:
        return float(function(jnp.asarray(scores), jnp.asarray(y), jnp.ones(rows)))

    with jax.ensure_compile_time_eval():  # `tuned` asks while it is being traced.
        return Probe(
            right=value(right),
            wrong=value(-right),
            random=value(random.normal(size=right.shape)),
            faintly_right=value(level + _FAINTNESS * right),
            faintly_wrong=value(level - _FAINTNESS * right),
        )
