"""Read what `tuned` chose out of fitted parameters."""

from typing import Any

import jax
import numpy as np

from jaxclass.core.chain import Chain
from jaxclass.core.model import Model
from jaxclass.selection.tuned import Choice, Tuned


def settled(model: Model, params: Any) -> tuple[Model, Any]:
    """The same classifier, with the winner in place of a `tuned` that is the model or a step of its chain."""
    if isinstance(model, Chain) and any(isinstance(step, Tuned | Chain) for step in model.steps):
        steps, fits = zip(*map(settled, model.steps, params), strict=True)
        return Chain(steps), fits
    if not isinstance(model, Tuned):
        return model, params
    family = [int(params.winner) in np.asarray(stack.candidates) for stack in model.stacks].index(True)
    return settled(model.grid.models[int(params.winner)], params.fits[family])


def winners(model: Model, params: Any) -> list[Any]:
    """The chosen keywords, in lists that follow the leading axes of `params`."""
    tuners, choices = _outermost(model, Tuned), _outermost(params, Choice)
    if len(tuners) != 1:
        raise ValueError("winners() is for nested cross-validation: cross_validate(jc.tuned(grid), X, y)")
    return np.array(tuners[0].grid.settings, object)[np.asarray(choices[0].winner)].tolist()


def _outermost(tree: Any, kind: type) -> list[Any]:
    return [
        node for node in jax.tree.leaves(tree, lambda node: isinstance(node, kind)) if isinstance(node, kind)
    ]
