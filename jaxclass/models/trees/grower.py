"""The one grower of all trees: a fold's rows are binned once, and any number of trees grow from them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, UInt8

from jaxclass.core.checks import is_concrete, number, require_count, stage_count
from jaxclass.core.data import Data, backend, require_one_label
from jaxclass.core.model import Info, Tiling
from jaxclass.core.stages import Stages
from jaxclass.core.views import Affine, as_view, is_sparse
from jaxclass.models.trees import kernels
from jaxclass.models.trees.bins import binned
from jaxclass.models.trees.grow import Form, Grown, Limits, grow
from jaxclass.models.trees.nodes import Nodes, floored_log, posteriors
from jaxclass.models.trees.reweighting import History, Voting, adaboost
from jaxclass.models.trees.rounds import Derivatives, Rounds, boost
from jaxclass.models.trees.targets import NEWTON, Sample
from jaxclass.native import library

T = TypeVar("T")

UNLIMITED = 10**9  # A depth that no tree reaches, and that int32 holds.
FEATURE_NAMES = {None: math.inf, "sqrt": -1.0}  # As traced values.
_SHARE_ROUNDING = 1e-6  # So that 0.7 of 10 features is 7 in float32.
_MOST_DENSIFIED = 2**27  # Entries of a sparse X, in the wide form: 512 MiB.
_MOST_TOGETHER = 2**26  # Sums and gains of the trees that the wide form grows at once.
_ACCELERATOR_FITS = 64


class Growth(NamedTuple):
    """How trees are to grow. The fields are as in `tree`."""

    criterion: str
    depth: Stages
    min_leaf: ArrayLike
    features: Any
    bins: int | None
    categories: tuple[int, ...]
    terms: int = 1
    max_nodes: int | None = None


class Grower:
    """It uses the CPU kernels or the wide forms, which grow the same trees."""

    def __init__(self, growth: Growth, data: Data, name: str) -> None:
        require_one_label(data, name)
        self._native = library.in_use()
        X: Affine = jax.lax.stop_gradient(jax.tree.map(jnp.asarray, as_view(data.X)))
        if not self._native and is_sparse(X) and math.prod(X.shape) > _MOST_DENSIFIED:
            raise ValueError(
                f"without the CPU kernels, {name} makes a sparse X dense, and takes up to "
                f"{_MOST_DENSIFIED:,} entries, but X has shape {X.shape}; use fewer columns, or "
                "jc.chain(jc.pca(...), ...)"
            )
        category = _category_numbers(() if is_sparse(X) else growth.categories, X.shape[1])
        columns = int(np.sum(category <= 1))
        self.dtype = X.dtype
        self.origin = X.shift
        self.category = jnp.asarray(category) if category.any() else None
        self.weight = jax.lax.stop_gradient(data.weight).astype(X.dtype)
        self.label = data.y.astype(jnp.int32)
        self.all_rows: UInt8[Array, " n"] = jnp.ones(len(X), jnp.uint8)
        self._columns = columns
        self._form = _form(growth, len(X), columns, data.n_classes, int(category.max()))
        self._limits = Limits(
            depth=jnp.asarray(growth.depth.count, jnp.int32),
            tried=_columns_to_try(growth.features, columns),
            min_leaf=jax.lax.stop_gradient(jnp.asarray(growth.min_leaf, X.dtype)),
        )
        bins = growth.bins if self._form.terms == 1 else None
        self._table: Any = (kernels.binned if self._native else binned)(X, self.weight, bins, category)

    def one(self, sample: Sample, seed: Array) -> Grown:
        return self._grow(self._form, sample, seed)

    def many(self, sample_for: Callable[[T], Sample], each: T, seeds: Array) -> Grown:
        """A tree for each seed and each slice of `each`, together."""
        work = len(self.weight) * (self._form.channels + self._columns)
        together = len(seeds) if self._native else min(max(_MOST_TOGETHER // work, 1), len(seeds))

        def grow_one(own: tuple[T, Array]) -> Grown:
            return self._grow(self._form._replace(together=together), sample_for(own[0]), own[1])

        if together == len(seeds):
            return jax.vmap(grow_one)((each, seeds))
        return jax.lax.map(grow_one, (each, seeds), batch_size=together)

    def boosted(self, rounds: Rounds, derivatives: Derivatives, is_log_loss: bool) -> Grown:
        """A kernel knows the log-loss, and so runs all rounds at once. JAX differentiates any other."""
        if self._native and is_log_loss:
            return self._with_depth(
                kernels.boost(self._form, self._table, self.weight, self.label, self._limits, rounds)
            )
        return boost(self.many, derivatives, self.weight, rounds)

    def reweighted(self, voting: Voting, data: Data, seeds: Array) -> History:
        """AdaBoost, with a round for each seed."""
        if self._native:
            grown, *votes = kernels.adaboost(
                self._form, self._table, self.weight, self.label, self._limits, voting, seeds
            )
            return History(self._with_depth(grown).nodes, Info(grown.converged, grown.failed), *votes)

        def fit(weight: Array, number: Array) -> tuple[Nodes, Info, Array]:
            grown = self.one(Sample(weight, self.all_rows, self.label), seeds[number])
            scores = floored_log(posteriors(grown.nodes.weight[grown.leaf]))
            return grown.nodes, Info(grown.converged, grown.failed), scores

        return adaboost(fit, voting, data.replace(weight=self.weight), len(seeds))

    def _grow(self, form: Form, sample: Sample, seed: Array) -> Grown:
        grow_tree = kernels.grow if self._native else grow
        return self._with_depth(
            grow_tree(form, self._table, jax.lax.stop_gradient(sample), self._limits, seed)
        )

    def _with_depth(self, grown: Grown) -> Grown:
        depth = jnp.broadcast_to(self._limits.depth, grown.levels.shape)
        return grown._replace(nodes=dataclasses.replace(grown.nodes, depth=depth))

    def completed(self, nodes: Nodes) -> Nodes:
        """With the `origin` and `category` of X for each of these trees."""
        trees = jnp.shape(nodes.depth)
        of_X = {"origin": self.origin, "category": self.category}
        return dataclasses.replace(
            nodes, **jax.tree.map(lambda part: jnp.broadcast_to(part, (*trees, *part.shape)), of_X)
        )


def _category_numbers(categories: tuple[int, ...], d: int) -> np.ndarray:
    """`Nodes.category`. A column of one indicator is as good as a number."""
    numbers = [np.arange(1, size + 1) if size > 1 else np.zeros(1) for size in categories]
    if categories and sum(map(len, numbers)) != d:
        raise ValueError(f"the categories take {sum(map(len, numbers))} features, but X has {d}")
    return np.concatenate(numbers).astype(np.int32) if categories else np.zeros(d, np.int32)


def _form(growth: Growth, n: int, columns: int, classes: int, most_categories: int) -> Form:
    depth = min(growth.depth.most, 31)
    leaves = min(2**depth, n, ((growth.max_nodes or 2 * n) + 1) // 2)
    return Form(
        criterion=growth.criterion,
        channels=2 if growth.criterion == NEWTON else classes,
        terms=min(growth.terms, columns),
        words=most_categories // 32 + 1 if most_categories else 0,
        room=2 * leaves - 1,
        widest=min(2 ** (depth - 1), leaves),
        together=1,
    )


def _columns_to_try(features: Any, columns: int) -> Array:
    is_named = features is None or isinstance(features, str)
    value = jax.lax.stop_gradient(jnp.asarray(FEATURE_NAMES[features] if is_named else features, float))
    count = jnp.where(value < 1, jnp.floor(value * (1 + _SHARE_ROUNDING) * columns), value)
    count = jnp.where(value == FEATURE_NAMES["sqrt"], math.isqrt(columns), count)
    return jnp.clip(count, 1, columns).astype(jnp.int32)


def fits_of_trees(data: Data) -> Tiling:
    """On a CPU each core takes a fit, whose rows then stay in its cache."""
    return Tiling(1 if backend() == "cpu" else _ACCELERATOR_FITS, whole_fits=True)


def read_depth(depth: int | None) -> int:
    return UNLIMITED if depth is None else min(stage_count("depth", depth), UNLIMITED)


def read_min_leaf(min_leaf: ArrayLike) -> Any:
    share = number("min_leaf", min_leaf)
    if is_concrete(share) and share > 0.5:
        raise ValueError(
            f"min_leaf is a share of the weight, at most 0.5, but is {share:g}; try {share:g} / n"
        )
    return share


def read_features(features: Any) -> Any:
    """Once traced, a value below 1 is a share and any other a count. So the share 1.0 becomes None."""
    if features is None:
        return None
    if not is_concrete(features):
        is_all = jnp.issubdtype(features.dtype, jnp.floating) & (jnp.abs(features - 1) <= _SHARE_ROUNDING)
        return jnp.where(is_all, FEATURE_NAMES[None], features)
    if isinstance(features, str):
        if features != "sqrt":
            raise ValueError(f"features must be 'sqrt', a count, a share or None, but is {features!r}")
        return features
    if not isinstance(features, float | np.floating):
        require_count("features", features, 1)
        return min(int(features), UNLIMITED)
    if not 0 < features <= 1:
        raise ValueError(f"features must be a whole count, or a share above 0 and up to 1, but is {features}")
    return None if features >= 1 - _SHARE_ROUNDING else float(features)


def read_bins(bins: int | None) -> int | None:
    if bins is None:
        return None
    require_count("bins", bins, 2)
    return int(bins)
