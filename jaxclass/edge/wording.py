"""How messages name labels, settings and long lists."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def label(classes: np.ndarray, number: Any) -> str:
    """A class as the user wrote it."""
    return repr(classes[[number]].tolist()[0])


def written(settings: dict[str, object]) -> list[str]:
    """Each setting as name=value."""
    return [
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={getattr(value, '__name__', value)}"
        for name, value in settings.items()
    ]


def listed(items: Iterable[str]) -> str:
    """The first ten, and a count of the rest."""
    items = list(items)
    return ", ".join(items[:10]) + (f", and {len(items) - 10} more" if len(items) > 10 else "")
