"""Make the scores of different fits comparable, where each has moved all its scores by its own amount.

A fit that lacks some rows of a class lowers that class's score on every row. In a strongly penalized model
that shift outweighs all differences between rows, and it runs against the labels of the rows held out.

`xp` is NumPy on the host and jax.numpy under `jit`.
"""

from types import ModuleType
from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

# Shifts count only where their spread is twice that of all else in which the fits differ. A model that
# remembers its training rows stays well under that, and there a shift would give their labels away.
_LEAST_VARIANCE_RATIO = 4.0


def own_levels(
    xp: ModuleType,
    scores: Float[Array | np.ndarray, "fits rows *classes"],
    share: Float[Array | np.ndarray, " rows"],
    present: Bool[Array | np.ndarray, "fits *classes"],
) -> tuple[Any, Any]:
    """Each fit's mean score on the same rows, and whether it is a shift to take out: `[fits, *classes]`.

    This is a two-way analysis of variance, which compares the effect of the fit with its interaction with
    the row. `share` sums to 1. A fit takes no part for a class that it was not trained on.
    """
    scores = xp.where(xp.expand_dims(present, 1), scores, 0)
    row_share = xp.expand_dims(share, tuple(range(1, scores.ndim - 1)))
    fit_share = present / xp.maximum(xp.sum(present, 0), 1)

    # Measured from one of the scores, the level of a constant fit is exact, so its rows stay tied.
    origin = scores[:, xp.argmax(share)]
    level = origin + xp.sum(row_share * (scores - origin[:, None]), 1)
    shift = level - xp.sum(fit_share * level, 0)
    centred = scores - level[:, None]
    interaction = centred - xp.sum(fit_share[:, None] * centred, 0)

    between = xp.sum(fit_share * shift**2, 0)
    within = xp.sum(fit_share * xp.sum(row_share * interaction**2, 1), 0)
    return level, present & (between > _LEAST_VARIANCE_RATIO * within)
