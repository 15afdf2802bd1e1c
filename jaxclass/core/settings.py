"""Checks of hyper-parameters, made when a Model is. Traced values pass unchecked."""

from typing import Any

import numpy as np

from jaxclass.core.folds import is_concrete


def number(
    name: str, value: Any, *, positive: bool = False, whole: bool = False, optional: bool = False
) -> Any:
    """`value` as a plain number that is finite and not negative."""
    if (optional and value is None) or not is_concrete(value):
        return value
    array, kind = np.asarray(value), int if whole else float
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
        noun, least = "whole" if whole else "finite", "above 0" if positive else "0 or more"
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
