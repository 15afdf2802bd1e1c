"""The random forest."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxclass.core.checks import stage_count
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Traits, model, stages
from jaxclass.core.stages import Count, as_stages
from jaxclass.functional.draws import derived_seed, seed_of, uniform
from jaxclass.functional.objectives import empirical_risk
from jaxclass.models.trees import kernels
from jaxclass.models.trees.ensembles import Ensemble
from jaxclass.models.trees.grow import Grown
from jaxclass.models.trees.grower import Grower
from jaxclass.models.trees.leaves import sum_of_leaves
from jaxclass.models.trees.nodes import floored_log, posteriors
from jaxclass.models.trees.targets import Sample
from jaxclass.models.trees.tree import Tree, tree_for
from jaxclass.native import library

_TIE = 1e-5  # Votes that differ by a smaller share are equal, so that rounding does not decide.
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

    def traits(self) -> Traits:
        return Traits.around(Traits.of(self.base), random=True, padded_rows=True)

    @library.compiled
    def fit(self, data: Data, key: Array) -> tuple[Trees, Info]:
        trees = as_stages(self.trees)
        grower = Grower(self.base.growth(), data, "a forest")
        seeds = derived_seed(seed_of(key), jnp.arange(trees.most))
        copies = jax.vmap(functools.partial(_bootstrap, data))(derived_seed(seeds, 0))
        grown = grower.many(
            lambda own: Sample(grower.weight, own, grower.label), copies, derived_seed(seeds, 1)
        )
        count = jnp.asarray(trees.count, jnp.int32)
        unused = jnp.arange(trees.most) >= count
        info = Info(converged=jnp.all(grown.converged | unused), failed=grown.failed[0], iterations=count)
        judge = kernels.out_of_bag if library.in_use() else out_of_bag
        errors = judge(grown, copies, data.y, data.user_weight)
        return Trees(grower.completed(grown.nodes), count, errors), info

    def apply(self, params: Trees, X: Matrix) -> Float[Array, "n classes"]:
        return floored_log(sum_of_leaves(params.members, X, None, params.count) / params.count)


def _bootstrap(data: Data, seed: Array) -> UInt8[Array, " n"]:
    """How often each row is drawn: a Poisson count, which the rows of a group share."""
    chance = uniform(seed, jnp.arange(len(data.y)) if data.group is None else data.group)
    copies: Any = sum((chance > share).astype(jnp.uint8) for share in _POISSON_CDF)
    return jnp.where(jnp.any((copies > 0) & (data.weight > 0)), copies, 1)


def out_of_bag(
    grown: Grown, copies: UInt8[Array, "trees n"], label: Array, weight: Array
) -> Float[Array, " trees"]:
    """The error after each tree, with each row judged by the trees so far that did not draw it."""
    sums = grown.nodes.weight

    def add_tree(votes: Array, tree: Array) -> tuple[Array, Array]:
        votes += jnp.where(copies[tree, :, None] == 0, posteriors(sums[tree, grown.leaf[tree]]), 0)
        own = jnp.take_along_axis(votes, label[:, None], 1)
        comes_first = jnp.arange(votes.shape[1]) < label[:, None]
        is_ahead = (votes > own * (1 + _TIE)) | (comes_first & (votes >= own * (1 - _TIE)))
        return votes, empirical_risk(is_ahead.any(1), weight * (votes.sum(1) > 0))

    no_votes = jnp.zeros((len(label), sums.shape[-1]), sums.dtype)
    return jax.lax.scan(add_tree, no_votes, jnp.arange(len(copies)))[1]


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
