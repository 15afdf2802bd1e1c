"""A linear model with its own L2 penalty on each feature, or on each group of features."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.checks import is_concrete
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Model, Traits, model, require_model
from jaxclass.core.views import as_view
from jaxclass.models.linear.any_loss import Linear
from jaxclass.models.linear.hyperplanes import Hyperplanes
from jaxclass.models.linear.logistic import Logistic
from jaxclass.models.linear.svm import Svm


@model
class FeaturePenalties:
    """A penalty of l2 on w is one of 1 on the weight of x / sqrt(l2). The parameters are in x's own units."""

    base: Any
    l2: Any
    groups: Any

    def traits(self) -> Traits:
        return Traits.around(Traits.of(self.base), padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[Hyperplanes, Info]:
        X = as_view(data.X)
        l2 = jnp.asarray(self.l2)
        l2 = l2 if self.groups is None else l2[self.groups]
        if l2.shape != X.shape[1:]:
            name = "l2" if self.groups is None else "groups"
            raise ValueError(f"X has {X.shape[1]} features, but feature_penalties() has {len(l2)} in {name}")
        unit = jax.lax.rsqrt(l2.astype(X.dtype))
        params, info = self.base.fit(data.replace(X=X * unit), key)
        return dataclasses.replace(params, w=(params.w.T * unit).T, origin=X.shift), info

    def apply(self, params: Hyperplanes, X: Matrix) -> Float[Array, "n classes"]:
        return params.scores(X)


def feature_penalties(model: Model, l2: Any, groups: Any = None) -> FeaturePenalties:
    """`logistic`, `linear` or `svm` with the penalty sum_j l2_j w_j^2 / 2, in place of its own `l2`.

    Args:
        l2: A positive penalty for each feature, or for each group.
        groups: Each feature's group, as any values that sort; `l2` follows their sorted order.

    >>> import jaxclass as jc
    >>> model = jc.feature_penalties(jc.logistic(), l2=[0.1, 1000.0])
    >>> jc.fit(model, [[-1.0, -1.0], [1.0, 1.0]], [0, 1]).params.w.round(1).tolist()[1]
    0.0
    """
    require_model(model, "feature_penalties()")
    if not isinstance(model, Logistic | Linear | Svm) or getattr(model, "l1", None) is not None:
        raise TypeError(f"feature_penalties() needs logistic, linear or svm with no l1, but got {model!r}")
    if is_concrete(l2):
        l2 = np.asarray(l2)
        if l2.dtype.kind not in "iuf" or not np.all((l2 > 0) & (l2 < np.inf)):
            raise ValueError(f"l2 must hold finite numbers above 0, but is {l2!r}")
    l2 = l2.astype(float) if hasattr(l2, "astype") else jnp.asarray(l2)
    if l2.ndim != 1:
        raise ValueError(
            f"l2 must be a list with a number for each feature or group, but has shape {l2.shape}"
        )
    if groups is not None:
        names, groups = np.unique(np.ravel(groups), return_inverse=True)
        if len(names) != len(l2):
            raise ValueError(f"there are {len(names)} groups, but l2 has {len(l2)} penalties")
    base: Any = model
    return FeaturePenalties(dataclasses.replace(base, l2=1.0), l2, groups)
