"""What the user asks of a threshold."""

import numbers
from typing import Any

import numpy as np

from jaxclass.results.confidence import cost_matrix
from jaxclass.selection.thresholds import MEASURES, RATES, Goal


def read_goal(metric: Any, cost: Any, rates: dict[str, Any], classes: np.ndarray) -> Goal:
    """From the arguments of `CrossValidation.threshold`."""
    asked = {"a metric": metric, "cost": cost, **rates}
    given = [name for name, value in asked.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"a threshold has one goal, but got {' and '.join(given)}")
    if cost is not None:
        return Goal("cost", cost=cost_matrix(cost, classes))
    if given and given[0] in RATES:
        least = rates[given[0]]
        if not isinstance(least, numbers.Real) or not 0 < float(least) <= 1:
            raise ValueError(f"{given[0]} must be above 0 and at most 1, such as 0.9, but is {least!r}")
        return Goal(given[0], float(least))
    if metric is None:
        return Goal("f1")
    if not isinstance(metric, str) or metric not in MEASURES:
        raise ValueError(
            f"a threshold is for the best {', '.join(MEASURES)} or cost=, or for a wanted rate, as in "
            f"recall=0.9; but got {metric!r}"
        )
    return Goal(metric)
