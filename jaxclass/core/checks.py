"""What is refused, how the user is warned, and how messages name things. Traced values pass unchecked."""

import numbers
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np


class FitWarning(UserWarning):
    """The result is complete, but needs care: a fit did not converge, a fold lacked a class, and the like."""


def warn(notes: Sequence[str]) -> None:
    """Warn once, at the user's line."""
    if not notes:
        return
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("jaxclass."):
        frame = frame.f_back
        level += 1
    warnings.warn("\n".join(notes), FitWarning, stacklevel=level)


def is_concrete(tree: Any) -> bool:
    """Whether the host can read every leaf, as it cannot under `jit`, `vmap` or `grad`."""
    try:
        for leaf in jax.tree.leaves(tree):
            np.asarray(leaf)
    except jax.errors.TracerArrayConversionError:
        return False
    return True


def is_traced(value: Any) -> bool:
    """Whether an argument, or one of a tuple, holds a tracer. A list may be long, and is not searched."""
    if isinstance(value, list):
        return False
    if isinstance(value, tuple):
        return any(map(is_traced, value))
    return not is_concrete([leaf for leaf in jax.tree.leaves(value) if isinstance(leaf, jax.Array)])


def require_count(name: str, value: Any, least: int) -> None:
    """Refuse anything but a whole number from `least` up."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, but is {value!r}")


def require_seed(seed: Any) -> None:
    """Refuse a seed that does not fit in 32 bits."""
    if not is_concrete(seed):
        return
    value = np.asarray(seed)
    if value.shape or value.dtype.kind not in "iu" or not 0 <= value < 2**32:
        raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, but is {seed!r}")


def number(
    name: str, value: Any, *, positive: bool = False, whole: bool = False, optional: bool = False
) -> Any:
    """`value` as a plain number that is finite and not negative."""
    if (optional and value is None) or not is_concrete(value):
        return value
    array = np.asarray(value)
    kind = int if whole else float
    if array.ndim:
        raise ValueError(
            f"{name} must be one number, but has shape {array.shape}; "
            f"to try several, pass a list to jc.grid(..., {name}=[...])"
        )
    if (
        array.dtype.kind not in "iuf"
        or not 0 <= array < np.inf
        or kind(array) != array
        or (positive and not array)
    ):
        noun = "whole" if whole else "finite"
        least = "above 0" if positive else "0 or more"
        raise ValueError(f"{name} must be a {noun} number, {least}, but is {value!r}")
    return min(int(array), 2**31 - 1) if whole else float(array)


def stage_count(name: str, value: Any) -> int:
    """A number of levels, rounds or trees. It sets shapes, so it cannot be traced."""
    if not is_concrete(value):
        raise TypeError(f"{name} sets shapes, so it cannot be traced; to try several, use jc.grid")
    return number(name, value, positive=True, whole=True)


def sides(name: str, value: Any) -> tuple[int, int]:
    """A height and a width, from both or from the side of a square."""
    height, width = value if np.shape(value) == (2,) else (value, value)
    return stage_count(name, height), stage_count(name, width)


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, but is {value!r}")


def label(classes: np.ndarray, number: Any) -> str:
    """A class as the user wrote it."""
    return repr(classes[[number]].tolist()[0])


def on_one_line(name: object) -> str:
    """As it is, or in quotes if it holds a line break or the like."""
    return str(name) if str(name).isprintable() else repr(str(name))


def listed(items: Iterable[str]) -> str:
    """The first ten, and a count of the rest."""
    items = list(items)
    return ", ".join(items[:10]) + (f", and {len(items) - 10} more" if len(items) > 10 else "")
