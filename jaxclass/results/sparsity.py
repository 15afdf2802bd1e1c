"""How many coefficients an L1 penalty has left."""

import operator

import jax
import numpy as np

from jaxclass.core.chain import steps_of
from jaxclass.core.model import Model, Params, Traits
from jaxclass.models.linear.hyperplanes import Hyperplanes
from jaxclass.results.classifier import with_winners
from jaxclass.results.coefficients import coefficients


def mean_nonzero(model: Model, params: Params, folds: int) -> float:
    """How many weights of the last step are not 0, or NaN if it is not linear. `params` lead with folds."""
    planes = _hyperplanes(model, params)
    if planes is not None:  # All folds at once, as leave-one-out has many.
        return float(np.count_nonzero(planes.w) / folds)
    fits = (with_winners(model, jax.tree.map(operator.itemgetter(fold), params)) for fold in range(folds))
    try:
        return sum(np.count_nonzero(coefficients(*fit, through_maps=False)[:-1]) for fit in fits) / folds
    except ValueError:
        return np.nan


def _hyperplanes(model: Model, params: Params) -> Hyperplanes | None:
    """Those of the last step, with any leading axes."""
    last, fitted = steps_of(model, params)[-1]
    base = Traits.of(last).each_label
    if base is not None:
        return _hyperplanes(base, fitted)
    return fitted if isinstance(fitted, Hyperplanes) else None
