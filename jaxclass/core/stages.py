"""A count of levels, rounds or epochs, of which one fit gives all smaller values."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from jaxclass.core.checks import is_concrete

Count: TypeAlias = Any  # A `stages` field: a number when the model is made, and Stages in `fit` and `apply`.


def _on_the_count(name: str) -> Callable[..., Any]:
    return lambda self, other: getattr(jnp.asarray(self.count), name)(jnp.asarray(other))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Stages:
    """What a `stages` field holds inside `fit` and `apply`. Binary operators take it as `count`.

    Attributes:
        count: The value of this lane, which may be traced.
        most: The largest value among the lanes that share the fit. It is static, so it may set shapes.
    """

    count: Any
    most: int = dataclasses.field(metadata={"static": True})

    def __jax_array__(self) -> Array:
        return jnp.asarray(self.count)

    __add__ = __radd__ = _on_the_count("__add__")
    __mul__ = __rmul__ = _on_the_count("__mul__")
    __sub__ = _on_the_count("__sub__")
    __rsub__ = _on_the_count("__rsub__")
    __truediv__ = _on_the_count("__truediv__")
    __rtruediv__ = _on_the_count("__rtruediv__")
    __floordiv__ = _on_the_count("__floordiv__")
    __mod__ = _on_the_count("__mod__")
    __pow__ = _on_the_count("__pow__")
    __rpow__ = _on_the_count("__rpow__")
    __lt__ = _on_the_count("__lt__")
    __le__ = _on_the_count("__le__")
    __gt__ = _on_the_count("__gt__")
    __ge__ = _on_the_count("__ge__")
    __eq__ = _on_the_count("__eq__")
    __ne__ = _on_the_count("__ne__")
    __hash__ = object.__hash__


def as_stages(value: Count) -> Stages:
    """`most` is 0 where it is not known, as for the placeholders that JAX puts in pytrees."""
    if isinstance(value, Stages):
        return Stages(value.count, max(value.most, _largest(value.count)))
    return Stages(value, _largest(value))


def as_field(value: Count) -> Count:
    """The plain count, unless that would lose `most`."""
    if isinstance(value, Stages) and value.most <= _largest(value.count):
        return value.count
    return value


def require_stages(field: str, value: Count) -> Stages:
    stages = as_stages(value)
    if stages.most > 0:
        return stages
    if is_concrete(value):
        raise ValueError(f"{field} must be a whole number, above 0, but is {stages.count!r}")
    raise TypeError(
        f"{field} sets shapes, but is a traced value whose largest is not known; keep the model's own "
        "value as it is, or give a Python number, such as a field declared with `= jc.static(...)`"
    )


def _largest(count: object) -> int:
    if type(count) is int:  # A large grid asks thousands of times.
        return max(count, 0)
    if isinstance(count, Tracer) or not isinstance(count, int | float | np.number | np.ndarray | Array):
        return 0
    counts = np.asarray(count)
    is_whole = counts.dtype.kind in "iuf" and np.isfinite(counts).all() and not np.any(counts % 1)
    return int(counts.max(initial=0)) if is_whole else 0
