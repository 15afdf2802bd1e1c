"""Whether larger or smaller values of a user's metric are better."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jax import Array


@dataclasses.dataclass(frozen=True)
class Directed:
    """A metric with its direction. Times `sign`, lower is better."""

    function: Callable[..., Array]
    sign: int

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        return self.function(*args, **kwargs)


def maximize(metric: Callable[..., Array]) -> Directed:
    """Say that larger values of your own JAX function of `(scores, y, weight)` are better.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> accuracy = jc.maximize(lambda scores, y, weight: 1 - jc.metrics.error(scores, y, weight))
    >>> grid = jc.grid(jc.logistic, l2=[10.0, 0.01])
    >>> jc.cross_validate(grid, *load_iris(return_X_y=True), metric=accuracy).best
    {'l2': 0.01}
    """
    return _directed(metric, -1)


def minimize(metric: Callable[..., Array]) -> Directed:
    """Say that smaller values of your own JAX function of `(scores, y, weight)` are better.

    >>> import jax.numpy as jnp, jaxclass as jc
    >>> alarms = jc.minimize(lambda scores, y, weight: jnp.average(scores.argmax(1), weights=weight))
    >>> float(alarms(jnp.eye(2), jnp.arange(2), jnp.ones(2)))
    0.5
    """
    return _directed(metric, 1)


def _directed(metric: Callable[..., Array], sign: int) -> Directed:
    if not callable(metric):
        raise TypeError(
            f"a direction is for a function of (scores, y, weight), but got {metric!r}; "
            "a built-in metric knows its own, so pass its name as it is"
        )
    return Directed(metric.function if isinstance(metric, Directed) else metric, sign)
