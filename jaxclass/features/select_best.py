"""Keep the features whose class means differ most."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxclass.core.checks import require_count
from jaxclass.core.data import Data, Matrix, require_one_label
from jaxclass.core.model import Info, Traits, model, static
from jaxclass.core.params import LinearForm
from jaxclass.core.views import Affine, as_view, is_sparse, moments, multiply


class Selection(NamedTuple):
    columns: Int[Array, " k"]  # In their original order.
    explained: Float[Array, " d"]  # The share of each feature's variance that lies between the classes.

    def linear_form_before(self, form: LinearForm) -> LinearForm:
        kept_width = len(form.w) == len(self.explained)  # As a sparse X does.
        w = np.zeros((len(self.explained), form.w.shape[1]))
        w[self.columns] = form.w[self.columns] if kept_width else form.w
        origin = np.zeros(len(w))
        origin[self.columns] = form.origin[self.columns] if kept_width else form.origin
        return LinearForm(w, form.b, origin)


@model
class SelectBest:
    k: int = static(10)

    traits = Traits(padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[Selection, Info]:
        require_one_label(data, "select_best")
        X = as_view(data.X)
        if X.shape[1] < self.k:
            raise ValueError(f"select_best(k={self.k}) needs {self.k} features, but there are {X.shape[1]}")
        share = (data.weight / data.weight.sum()).astype(X.dtype)
        member = (data.y == jnp.arange(data.n_classes)[:, None]) * share
        prior = member.sum(1, keepdims=True)
        mean, variance = moments(X, data.weight)
        between = jnp.sum(prior * (multiply(member, X.base) / jnp.where(prior > 0, prior, 1) - mean) ** 2, 0)
        varies = (variance > 0) & (X.scale != 0)
        explained = jnp.where(varies, between / jnp.where(varies, variance, 1), 0)
        return Selection(jnp.sort(jax.lax.top_k(explained, self.k)[1]), explained), Info()

    def apply(self, params: Selection, X: Matrix) -> Affine:
        X = as_view(X)
        if is_sparse(X):
            return X * jnp.zeros(X.shape[1], X.dtype).at[params.columns].set(1)
        return Affine(X.base[:, params.columns], X.scale[params.columns], X.shift[params.columns])


def select_best(k: int = 10) -> SelectBest:
    """Keep the k features with the largest F statistic (one-way analysis of variance) in the training rows.

    A sparse X keeps its width, with the other columns set to 0, so that folds still share it.

    >>> import jaxclass as jc
    >>> X = [[5, 0], [7, 1], [7, 8], [5, 9]]
    >>> jc.fit(jc.chain(jc.select_best(1), jc.logistic()), X, [0, 0, 1, 1]).params[0].columns.tolist()
    [1]
    """
    require_count("k", k, 1)
    return SelectBest(int(k))
