"""How messages name labels and long lists."""

from collections.abc import Iterable
from typing import Any

import numpy as np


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
