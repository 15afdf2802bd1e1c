"""Many classes from a two-class model, with the classes as lanes."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.data import Data, against_the_rest
from jaxclass.core.model import Info, Model, fit_from, model, require_model, summary


@model
class OneVsRest:
    """Its parameters are those of `base`, with a leading axis of classes (of length 1 for two classes)."""

    base: Model

    _only_applies = True

    def fit(self, data: Data, key: Array, start: Any = None) -> tuple[Any, Info]:
        if data.y.ndim == 2:
            raise ValueError("for a matrix of labels, use jc.each_target(model), not one_vs_rest(model)")

        def one(positive: Array, start: Any) -> tuple[Any, Info]:
            two_classes = against_the_rest(data, positive)
            return fit_from(self.base, two_classes, jax.random.fold_in(key, positive), start)

        classes = jnp.arange(1 if data.n_classes == 2 else 0, data.n_classes)
        params, each = jax.vmap(one)(classes, start)
        return params, summary(each)

    def apply(self, params: Any, X: Any) -> Float[Array, "n classes"]:
        scores = jax.vmap(lambda fitted: self.base.apply(fitted, X))(params)
        if len(scores) == 1:
            return scores[0]
        return jax.nn.log_sigmoid(scores[..., 1] - scores[..., 0]).T


def one_vs_rest(model: Model) -> OneVsRest:
    """Fit `model` once for each class against all others. Posteriors are normalized to sum to 1.

    >>> import numpy as np, jaxclass as jc
    >>> fitted = jc.fit(jc.one_vs_rest(jc.linear(jc.losses.squared_hinge)), np.eye(3), ["a", "b", "c"])
    >>> fitted.predict([[0.0, 0.9, 0.1]]).tolist()
    ['b']
    """
    require_model(model, "one_vs_rest()")
    return OneVsRest(model)
