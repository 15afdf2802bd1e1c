"""The random forest."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxclass.core.checks import stage_count
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Traits, model, stages
from jaxclass.core.stages import Count
from jaxclass.functional.objectives import empirical_risk
from jaxclass.models.trees.ensembles import Ensemble
from jaxclass.models.trees.nodes import Nodes, floored_log
from jaxclass.models.trees.tree import Fitter, Tree, tree_for, with_trees

_POISSON_CDF = np.cumsum(np.exp(-1) / np.cumprod([1.0, *range(1, 10)])).astype(np.float32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Trees(Ensemble):
    """`out_of_bag[t]` is the out-of-bag error of the first t + 1 members."""

    out_of_bag: Float[Array, " trees"]

    by_member = ("members", "out_of_bag")

    @property
    def out_of_bag_error(self) -> Array:
        """The weighted error on the training rows, each judged by the trees that did not draw it."""
        return jnp.take_along_axis(self.out_of_bag, jnp.asarray(self.count)[..., None] - 1, -1)[..., 0]


@model
class Forest:
    base: Tree
    trees: Count = stages(100)

    traits = Traits(takes_missing=True, random=True, padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[Trees, Info]:
        members, each, errors = with_trees(_bag, self.base, data, key, (self.trees.most,))
        count = jnp.asarray(self.trees.count, jnp.int32)
        unused = jnp.arange(len(errors)) >= count
        info = Info(converged=jnp.all(each.converged | unused), failed=each.failed[0], iterations=count)
        return Trees(members, count, errors), info

    def apply(self, params: Trees, X: Matrix) -> Float[Array, "n classes"]:
        return floored_log(params.summed(Nodes.posterior, params.members, X, dense=True) / params.count)


def _bootstrap(data: Data, key: Array) -> Int[Array, " n"]:
    """How often each row is drawn: a Poisson count, which the rows of a group share."""

    def of_group(number: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, number), dtype=jnp.float32)

    # In float32 under any setting, so that a seed means one forest.
    if data.group is None:
        chance = jax.random.uniform(key, data.y.shape, jnp.float32)
    else:
        chance = jax.vmap(of_group)(data.group)
    draws = jnp.sum(chance > _POISSON_CDF[:, None], 0)
    return jnp.where(jnp.any(draws * data.weight > 0), draws, 1)


def _bag(fit: Fitter, base: Tree, data: Data, key: Array, trees: int) -> tuple[Nodes, Info, Array]:
    def add_tree(votes: Array, number: Array) -> tuple[Array, tuple[Nodes, Info, Array]]:
        for_rows, for_features = jax.random.split(jax.random.fold_in(key, number))
        draws = _bootstrap(data, for_rows)
        nodes, info = fit(draws * data.weight, for_features)
        votes += jnp.where(draws[:, None] == 0, nodes.posterior(data.X), 0)
        judged = data.user_weight * (votes.sum(1) > 0)
        return votes, (nodes, info, empirical_risk(votes.argmax(1) != data.y, judged))

    no_votes = jnp.zeros((len(data.y), data.n_classes), data.X.dtype)
    return jax.lax.scan(add_tree, no_votes, jnp.arange(trees))[1]


def forest(
    trees: int = 100,
    depth: int | None = None,
    *,
    features: int | float | str | None = "sqrt",
    **settings: Any,
) -> Forest:
    """The mean posterior of trees, each on its own bootstrap and with random features (Breiman 2001).

    A bootstrap multiplies each row's weight by a Poisson count of mean 1. The rows of a group share one.

    Args:
        trees: How many. One fit gives all smaller numbers.
        depth, features, settings: As in `tree`.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> fitted = jc.fit(jc.forest(trees=30), *load_iris(return_X_y=True))
    >>> bool(fitted.params.out_of_bag_error < 0.1)
    True
    """
    return Forest(tree_for("forest", depth, features=features, **settings), stage_count("trees", trees))
