"""The mean posterior of several fits of one model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclass.core.checks import stage_count
from jaxclass.core.data import Data, Matrix, require_one_label
from jaxclass.core.model import Info, Model, Traits, model, require_model, static, summary
from jaxclass.functional.predictions import floor_absent, log_posterior


class Members(NamedTuple):
    members: Any  # The parameters of `base`, with a leading axis of members.
    present: Bool[Array, " classes"]


@model
class Averaged:
    base: Model
    members: int = static()

    def traits(self) -> Traits:
        base = Traits.of(self.base)
        return Traits.around(
            base,
            random=True,
            draws_batches=base.draws_batches,
            only_applies=True,
            padded_rows=True,
            padded_columns=True,
        )

    def fit(self, data: Data, key: Array) -> tuple[Members, Info]:
        require_one_label(data, "ensemble()")
        numbers = jnp.arange(self.members)
        params, each = jax.vmap(lambda number: self.base.fit(data, jax.random.fold_in(key, number)))(numbers)
        return Members(params, data.class_totals() > 0), summary(each)

    def apply(self, params: Members, X: Matrix) -> Float[Array, "n classes"]:
        scores = jax.vmap(lambda member: self.base.apply(member, X), axis_size=self.members)(params.members)
        if getattr(scores, "shape", ())[2:] != params.present.shape:
            raise ValueError("ensemble() averages posteriors, so it needs a classifier, not a feature map")
        return jax.nn.logsumexp(log_posterior(floor_absent(scores, params.present)), 0, b=1 / self.members)


def ensemble(model: Model, members: int = 7) -> Averaged:
    """Fit `model` several times, as lanes with different random keys, and average the posteriors.

    >>> import jaxclass as jc
    >>> fitted = jc.fit(jc.ensemble(jc.mlp(4, epochs=1), members=3), [[0.0], [1.0]], [0, 1])
    >>> fitted.params.members[0].W.shape
    (3, 4, 1)
    """
    require_model(model, "ensemble()")
    return Averaged(model, stage_count("members", members))
