"""The weighted mean of the posteriors of several models."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.data import Data, Matrix
from jaxclass.core.fitting import fit_checked
from jaxclass.core.model import Info, Model, Traits, model, summary_of
from jaxclass.functional.predictions import floor_absent, log_posterior
from jaxclass.models.wrappers.averaging import Members


@model
class Mixture:
    """The `members` of its parameters are a tuple."""

    members: tuple[Model, ...]
    weights: tuple[ArrayLike, ...]

    def traits(self) -> Traits:
        each = list(map(Traits.of, self.members))
        takes_missing = all(member.takes_missing for member in each)
        return Traits.around(*each, takes_missing=takes_missing, only_applies=True, padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[Members, Info]:
        params, infos = zip(*(fit_checked(member, data, key) for member in self.members), strict=True)
        return Members(params, data.class_totals() > 0), summary_of(infos)

    def apply(self, params: Members, X: Matrix) -> Float[Array, "n classes"]:
        logs = []
        for member, fitted, weight in zip(self.members, params.members, self.weights, strict=True):
            scores = floor_absent(member.apply(fitted, X), params.present)
            logs.append(log_posterior(scores) + jnp.log(weight))
        return jax.nn.logsumexp(jnp.stack(logs), 0)
