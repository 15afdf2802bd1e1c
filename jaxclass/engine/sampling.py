"""Random search."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxclass.core.checks import require_count, require_seed
from jaxclass.core.model import Model
from jaxclass.engine.grid import Grid, build, is_axis, require_size

_PATIENCE = 1000  # Draws in a row that give nothing new, after which few combinations can be left.


def sample(function: Callable[..., Model], count: int, /, seed: int = 0, **settings: Any) -> Grid:
    """Call `function` for `count` different random combinations, or for all if there are fewer.

    A SciPy distribution is drawn from, and so is a list, range or array, evenly. Anything else is passed as
    it is. A larger `count` begins with the same candidates, so `extend` and a checkpoint fit only the rest.

    >>> import jaxclass as jc
    >>> from scipy.stats import loguniform
    >>> len(jc.sample(jc.gradient_boosting, 20, learning_rate=loguniform(0.01, 0.3), depth=range(3, 9)))
    20
    """
    require_count("count", count, 1)
    require_size(count)
    require_seed(seed)
    varying = {name: value for name, value in settings.items() if _is_distribution(value) or is_axis(value)}
    draws = {name: _drawer(name, value, seed) for name, value in varying.items()}
    rows: dict[str, dict[str, Any]] = {}
    repeats = 0
    while len(rows) < count and repeats < _PATIENCE:
        drawn = {name: draw() for name, draw in draws.items()}
        repeats = repeats + 1 if repr(drawn) in rows else 0
        rows.setdefault(repr(drawn), settings | drawn)
    return build(function, list(rows.values()), frozenset(settings.keys() - varying.keys()))


def _is_distribution(value: Any) -> bool:
    return hasattr(value, "rvs") or hasattr(value, "icdf")


def _drawer(name: str, source: Any, seed: int) -> Callable[[], Any]:
    """Each setting has a stream of its own, so that another setting changes none of its values."""
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if hasattr(source, "rvs"):
        if callable(source):
            raise TypeError(f"the distribution of {name} needs its parameters, as in loguniform(1e-5, 1)")
        return lambda: source.rvs(random_state=random)
    if hasattr(source, "icdf"):
        return lambda: source.sample(rng=random)
    if not len(source):
        raise ValueError(f"the axis {name} has no values")
    values = source if isinstance(source, list | range) else np.asarray(source)
    return lambda: values[random.integers(len(values))]
