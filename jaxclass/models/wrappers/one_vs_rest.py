"""Many classes from a two-class model, with the classes as lanes."""

import jax
from jaxtyping import Array, Float

from jaxclass.core.data import Data, Matrix, against_the_rest, positive_classes
from jaxclass.core.fitting import fit_checked, map_labels
from jaxclass.core.model import Info, Model, Params, Traits, model, require_model, summary


@model
class OneVsRest:
    """Its parameters are those of `base`, with a leading axis of classes (of length 1 for two classes)."""

    base: Model

    def traits(self) -> Traits:
        base = Traits.of(self.base)
        return Traits.around(
            base,
            takes_start=base.takes_start,
            sums_over_rows=base.sums_over_rows,
            only_applies=True,
            padded_rows=True,
            padded_columns=True,
            each_label=self.base,
        )

    def fit(self, data: Data, key: Array, start: Params = None) -> tuple[Params, Info]:
        if data.y.ndim == 2:
            raise ValueError("for a matrix of labels, use jc.each_target(model), not one_vs_rest(model)")

        def one(two_classes: Data, positive: Array, start: Params) -> tuple[Params, Info]:
            return fit_checked(self.base, two_classes, jax.random.fold_in(key, positive), start)

        classes = positive_classes(data)
        params, each = map_labels(one, against_the_rest(data, classes), classes, start)
        return params, summary(each)

    def apply(self, params: Params, X: Matrix) -> Float[Array, "n classes"]:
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
