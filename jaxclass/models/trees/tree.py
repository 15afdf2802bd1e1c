"""The classification tree."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.checks import is_concrete, number, one_of, require_count, stage_count
from jaxclass.core.data import Data, Matrix, require_one_label
from jaxclass.core.model import Info, Params, Traits, model, stages, static
from jaxclass.core.stages import Count, as_stages
from jaxclass.core.views import Affine, as_array, as_view, is_sparse
from jaxclass.functional.impurities import GAINS
from jaxclass.models.trees.bins import bins, ranks
from jaxclass.models.trees.grow import grow
from jaxclass.models.trees.nodes import Nodes, floored_log
from jaxclass.models.trees.rules import Growth

UNLIMITED = 10**9  # A depth that no tree reaches, and that int32 holds.
_MAX_SPARSE_ENTRIES = 2**27  # 512 MiB, once they are dense.
_MAX_CELLS = 2**29  # Of one node's histograms.

Fitter = Callable[[Array, Array], tuple[Params, Info]]  # Of row weights and a key.


@model
class Tree:
    depth: Count = stages(UNLIMITED)
    criterion: str = "gini"
    terms: int = static(1)
    min_leaf: ArrayLike = 0.0
    features: int | float | str | None = static(None)
    bins: int = static(64)
    max_nodes: int | None = static(None)

    traits = Traits(takes_missing=True, padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[Nodes, Info]:
        deepest = dataclasses.replace(self, depth=self.depth.most)
        nodes, info = with_trees(_one_tree, deepest, data, key)
        depth = jnp.asarray(self.depth.count, jnp.int32)
        converged = (depth <= info.iterations) | info.converged
        levels = jnp.minimum(info.iterations, depth)
        return dataclasses.replace(nodes, depth=depth), Info(converged, info.failed, iterations=levels)

    def apply(self, params: Nodes, X: Matrix) -> Float[Array, "n classes"]:
        return floored_log(params.posterior(X))

    def _growth(self, n: int, d: int, classes: int) -> Growth:
        share = isinstance(self.features, float)
        tried: Any = (
            math.isqrt(d) if self.features == "sqrt" else d if self.features is None else self.features
        )
        tried = max(int(tried * d), 1) if share else min(tried, d)
        if (self.bins + 1) * tried * classes > _MAX_CELLS:
            raise ValueError(
                f"a tree takes bins x features x classes up to {_MAX_CELLS:,}, but this is {self.bins} x "
                f"{tried} x {classes}; lower bins= or features="
            )
        depth = as_stages(self.depth).most
        leaves = min(2 ** min(depth, 31), n, ((self.max_nodes or UNLIMITED) + 1) // 2)
        widest = max(min(2 ** min(depth - 1, 31), n // 2, leaves), 1)
        return Growth(GAINS[self.criterion], self.bins, tried, min(self.terms, tried), 2 * leaves - 1, widest)


def _one_tree(fit: Fitter, tree: Tree, data: Data, key: Array) -> tuple[Nodes, Info]:
    return fit(data.weight, key)


@functools.partial(jax.jit, static_argnums=(0, 4))
def with_trees(
    job: Callable[..., Any], tree: Tree, data: Data, key: Array, options: tuple[Any, ...] = ()
) -> Any:
    """`job(fit, tree, data, key, *options)`, where `fit(weight, key)` grows `tree` on rows binned once.

    Under `vmap`, lanes share the ranks of X and then take turns, as their loops differ in length.
    """
    require_one_label(data, "a tree")
    X = as_view(data.X)
    if is_sparse(X) and math.prod(X.shape) > _MAX_SPARSE_ENTRIES:
        raise ValueError(
            f"a tree makes a sparse X dense, and takes up to {_MAX_SPARSE_ENTRIES:,} entries, but X has "
            f"shape {X.shape}; use fewer columns, or jc.chain(jc.pca(...), ...)"
        )
    data = jax.lax.stop_gradient(data.replace(X=Affine(as_array(X.base), X.scale, X.shift)))

    @jax.custom_batching.sequential_vmap
    def lane(tree: Tree, data: Data, rank: Array, key: Array) -> Any:
        return _lane(job, tree, data, rank, key, options)

    return lane(jax.lax.stop_gradient(tree), data, ranks(data.X.base), key)


@functools.partial(jax.jit, static_argnums=(0, 5))
def _lane(job: Callable[..., Any], tree: Tree, data: Data, rank: Array, key: Array, options: Any) -> Any:
    growth = tree._growth(len(data.y), len(rank), data.n_classes)
    binned = bins(rank, data.X.scale, data.weight > 0, growth.bins, listing=growth.features == len(rank))

    def fit(weight: Array, key: Array) -> tuple[Nodes, Info]:
        return grow(
            growth, data.replace(weight=weight), binned, as_stages(tree.depth).count, tree.min_leaf, key
        )

    return job(fit, tree, data, key, *options)


def tree(
    depth: int | None = None,
    criterion: str = "gini",
    split: str = "axis",
    *,
    min_leaf: ArrayLike = 0.0,
    features: int | float | str | None = None,
    terms: int = 10,
    bins: int = 64,
    max_nodes: int | None = None,
) -> Tree:
    """Split each node by the rule that lowers its impurity most (Breiman et al. 1984). NaN is missing.

    Args:
        depth: The most rules on the way to a leaf, or None for no limit. One fit gives all smaller depths.
        criterion: The impurity, "gini" or "entropy".
        split: "axis" for rules on one feature. "oblique" also tries a weighted sum of several.
        min_leaf: The least share of the training weight in a leaf, from 0 to 0.5.
        features: How many to draw at each node: a count, a share such as 0.3, "sqrt", or None for all.
        terms: The most features in an oblique rule.
        bins: The most parts that a feature is cut into. With no more distinct values, the search is exact.
        max_nodes: Room for nodes. A fit that needs more is flagged as not converged. By default none does.

    >>> import jaxclass as jc
    >>> xor = jc.fit(jc.tree(depth=2), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    >>> xor.predict([[0.1, 0.9], [0.9, 0.9]]).tolist()
    [1, 0]
    """
    one_of("criterion", criterion, tuple(GAINS))
    one_of("split", split, ("axis", "oblique"))
    min_leaf = number("min_leaf", min_leaf)
    if is_concrete(min_leaf) and min_leaf > 0.5:  # pyright: ignore[reportOperatorIssue]
        raise ValueError(
            f"min_leaf is a share of the weight, at most 0.5, but is {min_leaf:g}; try {min_leaf:g} / n"
        )
    if isinstance(features, float):
        if not 0 < features <= 1:
            raise ValueError(
                f"features must be a whole count, or a share above 0 and up to 1, but is {features}"
            )
        features = None if features == 1 else float(features)  # As static values, 1.0 and 1 would be equal.
    elif isinstance(features, str):
        if features != "sqrt":
            raise ValueError(f"features must be 'sqrt', a count, a share or None, but is {features!r}")
    elif features is not None:
        require_count("features", features, 1)
    require_count("terms", terms, 2)
    require_count("bins", bins, 2)
    if max_nodes is not None:
        require_count("max_nodes", max_nodes, 1)
    depth = UNLIMITED if depth is None else min(stage_count("depth", depth), UNLIMITED)
    return Tree(
        depth, criterion, int(terms) if split == "oblique" else 1, min_leaf, features, int(bins), max_nodes
    )


def tree_for(ensemble: str, depth: int | None, **settings: Any) -> Tree:
    """`tree`, with an unknown setting refused in the name of the function that the user called."""
    known = inspect.signature(tree).parameters
    if unknown := [name for name in settings if name not in known]:
        raise TypeError(
            f"{ensemble}() has no setting {unknown[0]!r}; "
            f"beside its own, it takes a tree's: {', '.join(known)}"
        )
    return tree(depth, **settings)
