"""The classification tree."""

import dataclasses
import inspect
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.checks import one_of, require_count
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Traits, model, number_or_name, stages, static
from jaxclass.core.stages import Count, Stages, as_stages
from jaxclass.functional.draws import seed_of
from jaxclass.functional.impurities import GAINS
from jaxclass.models.trees.grower import (
    FEATURE_NAMES,
    UNLIMITED,
    Grower,
    Growth,
    fits_of_trees,
    read_bins,
    read_depth,
    read_features,
    read_min_leaf,
)
from jaxclass.models.trees.leaves import sum_of_leaves
from jaxclass.models.trees.nodes import Nodes, floored_log
from jaxclass.models.trees.targets import Sample
from jaxclass.native import library


@model
class Tree:
    depth: Count = stages(UNLIMITED)
    criterion: str = "gini"
    terms: int = static(1)
    min_leaf: ArrayLike = 0.0
    features: Any = number_or_name(None, FEATURE_NAMES)
    bins: int | None = static(None)
    max_nodes: int | None = static(None)
    categories: tuple[int, ...] = static(())

    def traits(self) -> Traits:
        return Traits(
            takes_missing=True,
            padded_rows=True,
            tiling=fits_of_trees,
            bulky=True,
            with_categories=lambda sizes: dataclasses.replace(self, categories=sizes),
        )

    def growth(self) -> Growth:
        return Growth(
            criterion=self.criterion,
            depth=as_stages(self.depth),
            min_leaf=self.min_leaf,
            features=self.features,
            bins=self.bins,
            categories=self.categories,
            terms=self.terms,
            max_nodes=self.max_nodes,
        )

    @library.compiled
    def fit(self, data: Data, key: Array) -> tuple[Nodes, Info]:
        count = as_stages(self.depth)
        grower = Grower(self.growth()._replace(depth=Stages(count.most, count.most)), data, "a tree")
        grown = grower.one(Sample(grower.weight, grower.all_rows, grower.label), seed_of(key))
        depth = jnp.asarray(count.count, jnp.int32)
        converged = (depth <= grown.levels) | grown.converged
        nodes = dataclasses.replace(grower.completed(grown.nodes), depth=depth)
        return nodes, Info(converged, grown.failed, iterations=jnp.minimum(grown.levels, depth))

    def apply(self, params: Nodes, X: Matrix) -> Float[Array, "n classes"]:
        alone = jax.tree.map(lambda part: jnp.asarray(part)[None], params)
        return floored_log(sum_of_leaves(alone, X, None, 1))


def tree(
    depth: int | None = None,
    criterion: str = "gini",
    split: str = "axis",
    *,
    min_leaf: ArrayLike = 0.0,
    features: int | float | str | None = None,
    terms: int = 10,
    bins: int | None = None,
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
        bins: The most parts that a feature is cut into, or None to try every cut, as oblique trees do.
        max_nodes: Room for nodes. A fit that needs more is flagged as not converged. By default none does.

    >>> import jaxclass as jc
    >>> xor = jc.fit(jc.tree(depth=2), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    >>> xor.predict([[0.1, 0.9], [0.9, 0.9]]).tolist()
    [1, 0]
    """
    one_of("criterion", criterion, tuple(GAINS))
    one_of("split", split, ("axis", "oblique"))
    require_count("terms", terms, 2)
    if max_nodes is not None:
        require_count("max_nodes", max_nodes, 1)
    return Tree(
        depth=read_depth(depth),
        criterion=criterion,
        terms=int(terms) if split == "oblique" else 1,
        min_leaf=read_min_leaf(min_leaf),
        features=read_features(features),
        bins=read_bins(bins),
        max_nodes=max_nodes,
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
