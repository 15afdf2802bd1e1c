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
