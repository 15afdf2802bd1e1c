"""Gradient boosting: a sum of trees, each a Newton step on the loss that those before it left."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.checks import is_concrete, number, stage_count
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Model, Traits, hyperparameters, model, number_or_name, stages, static
from jaxclass.core.stages import Count, as_stages
from jaxclass.functional.draws import derived_seed, seed_of
from jaxclass.models.trees.boosted_losses import BoostedLoss, read_loss
from jaxclass.models.trees.ensembles import Ensemble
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
from jaxclass.models.trees.nodes import Nodes
from jaxclass.models.trees.rounds import Rounds
from jaxclass.models.trees.targets import NEWTON
from jaxclass.native import library
from jaxclass.solvers.lanes import without_derivative

_BY_ROWS: dict[str | None, float] = {None: -1.0}  # As a traced value.
# The defaults, in rows. Over eleven tables, settings by rows gave a lower log-loss than the shares tried.
_ROWS_OF_PENALTY = 0.3
_ROWS_OF_A_LEAF = 50
_LEAST_LEAVES = 10  # That the default allows, however few the rows.
_ALWAYS_ROOM = 9  # Levels.


@hyperparameters
class Room:
    """For each tree. One program serves all values up to the largest of a search."""

    depth: Count = stages()
    leaves: Count = stages()
    more_leaves: Count = stages()  # For each thousand rows.

    def nodes(self, n: int) -> int:
        return 2 * (as_stages(self.leaves).most + math.ceil(as_stages(self.more_leaves).most * n / 1000)) - 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Steps(Ensemble):
    """The members lead with `[rounds, outputs]`. Two classes have one output, their log-odds.

    Attributes:
        start: The scores before any round.
        origin, category: Those of all the members.
    """

    start: Float[Array, " outputs"]
    origin: Float[Array, " d"]
    category: Array | None

    by_member = ("members",)

    def trees(self) -> Nodes:
        nodes = jax.tree.map(lambda part: np.reshape(part, (-1, *part.shape[2:])), self.members)
        of_X = {"origin": self.origin, "category": self.category}
        shape = len(nodes.depth), len(self.origin)
        return dataclasses.replace(nodes, **jax.tree.map(lambda part: np.broadcast_to(part, shape), of_X))

    def importances(self, model: Model) -> np.ndarray:
        return np.bincount(np.ravel(self.members.feature), np.ravel(self.members.gain), len(self.origin))


@model
class GradientBoosting:
    rounds: Count = stages()
    learning_rate: ArrayLike = dataclasses.field()
    room: Room = dataclasses.field()
    l2: Any = number_or_name(dataclasses.MISSING, _BY_ROWS)
    min_leaf: Any = number_or_name(dataclasses.MISSING, _BY_ROWS)
    rows: ArrayLike = dataclasses.field()
    features: Any = number_or_name(dataclasses.MISSING, FEATURE_NAMES)
    bins: int | None = static()
    loss: Callable[..., Array] | None = static()
    fixed: tuple[tuple[str, Any], ...] = static()
    traced: dict[str, Any] = dataclasses.field()
    categories: tuple[int, ...] = static(())

    def traits(self) -> Traits:
        return Traits(
            takes_missing=True,
            random=not is_concrete(self.rows) or bool(np.min(self.rows) < 1),
            counts_rows=any(
                each is None or not is_concrete(each) or bool(np.min(each) < 0)
                for each in (self.l2, self.min_leaf)
            ),
            padded_rows=True,
            tiling=fits_of_trees,
            bulky=True,
            with_categories=lambda sizes: dataclasses.replace(self, categories=sizes),
        )

    @library.compiled
    def fit(self, data: Data, key: Array) -> tuple[Steps, Info]:
        rate, l2, traced = without_derivative("gradient_boosting", (self.learning_rate, self.l2, self.traced))
        most = as_stages(self.rounds).most
        one_row = 1 / jnp.maximum(jnp.sum(data.weight > 0), 1)
        growth = Growth(
            criterion=NEWTON,
            depth=as_stages(self.room.depth),
            min_leaf=_or_else(self.min_leaf, jnp.minimum(_ROWS_OF_A_LEAF * one_row, 1 / _LEAST_LEAVES)),
            features=self.features,
            bins=self.bins,
            categories=self.categories,
            max_nodes=self.room.nodes(len(data.y)),
        )
        grower = Grower(growth, data, "gradient_boosting")
        loss = BoostedLoss(self.loss, self.fixed, traced, data)
        rounds = Rounds(
            seeds=derived_seed(seed_of(key), jnp.arange(most)),
            start=loss.best_constant().astype(grower.dtype),
            learning_rate=rate,
            l2=_or_else(l2, _ROWS_OF_PENALTY * one_row),
            rows=self.rows,
            units=jnp.arange(len(data.y)) if data.group is None else data.group,
        )
        rounds = jax.lax.stop_gradient(rounds)
        grown = grower.boosted(rounds, loss.derivatives, is_log_loss=self.loss is None)
        count = jnp.asarray(as_stages(self.rounds).count, jnp.int32)
        used = jnp.arange(most)[:, None] < count
        info = Info(jnp.all(grown.converged | ~used), jnp.any(grown.failed & used), iterations=count)
        trees = rounds.with_values(grown.nodes)
        return Steps(trees, count, rounds.start, grower.origin, grower.category), info

    def apply(self, params: Steps, X: Matrix) -> Float[Array, "n classes"]:
        of_X = jax.tree.map(
            lambda part: jnp.asarray(part)[None], {"origin": params.origin, "category": params.category}
        )

        def of_output(trees: Nodes) -> Array:
            values = jnp.asarray(trees.value)[..., None]
            return sum_of_leaves(dataclasses.replace(trees, **of_X), X, values, params.count)[:, 0]

        scores = params.start + jax.vmap(of_output, 1, 1)(params.members)
        return jnp.pad(scores, ((0, 0), (1, 0))) if len(params.start) == 1 else scores


def _or_else(traced: Array, default: Array) -> Array:
    return jnp.where(traced == _BY_ROWS[None], default, traced)


def gradient_boosting(
    rounds: int = 100,
    learning_rate: ArrayLike = 0.1,
    depth: int | None = 8,
    l2: ArrayLike | None = None,
    min_leaf: ArrayLike | None = None,
    rows: ArrayLike = 1.0,
    features: int | float | str | None = None,
    *,
    loss: Callable[..., Array] | None = None,
    bins: int | None = 255,
    **loss_hyperparameters: Any,
) -> GradientBoosting:
    """Add up trees that are fitted to the loss's first two derivatives (Friedman 2001). NaN is missing.

    A leaf adds -learning_rate G / (H + l2), where G and H are its rows' part of the mean gradient and
    curvature. With more than two classes, a round grows a tree for each.

    Args:
        rounds: How many. One fit gives all smaller numbers.
        learning_rate: The shrinkage of each step.
        depth, features, bins: As in `tree`.
        l2: The penalty on the leaves' values, beside the mean loss. By default 0.3 / n, for n training rows.
        min_leaf: The least share of the training weight in a leaf, with rows weighed by their curvature.
            By default 50 / n, and at most 0.1.
        rows: The share of the rows, or of the groups, that each round draws.
        loss: By default the log-loss. Or a smooth JAX function of one example: `loss(h, y)` with y = +1 or
            -1 for two classes, and `loss(scores, class_number)` for more.
        loss_hyperparameters: Numbers are traced, so a grid over them compiles once.

    >>> import jaxclass as jc
    >>> band = jc.fit(jc.gradient_boosting(rounds=20), [[0], [1], [2], [3], [4]], [0, 1, 1, 1, 0])
    >>> band.predict([[-1], [2], [5]]).tolist()
    [0, 1, 0]
    """
    rows = number("rows", rows, positive=True)
    if is_concrete(rows) and np.max(rows) > 1:
        raise ValueError(f"rows is a share, above 0 and up to 1, but is {rows:g}")
    min_leaf = None if min_leaf is None else read_min_leaf(min_leaf)
    depth = read_depth(depth)
    loss, keywords = read_loss(loss, loss_hyperparameters)
    return GradientBoosting(
        rounds=stage_count("rounds", rounds),
        learning_rate=number("learning_rate", learning_rate, positive=True),
        room=_room(depth, min_leaf),
        l2=number("l2", l2, optional=True),
        min_leaf=min_leaf,
        rows=rows,
        features=read_features(features),
        bins=read_bins(bins),
        loss=loss,
        fixed=keywords.fixed,
        traced=keywords.traced,
    )


def _room(depth: int, min_leaf: Any) -> Room:
    """Most values of `min_leaf` get the same, and so share their programs."""
    if depth <= _ALWAYS_ROOM:
        return Room(depth, 2**depth, 1)
    if min_leaf is None:
        return Room(depth, 2**_ALWAYS_ROOM, 1000 // _ROWS_OF_A_LEAF)
    by_weight = 1 / min_leaf if is_concrete(min_leaf) and min_leaf > 1 / UNLIMITED else UNLIMITED
    return Room(depth, 2 ** min(depth, max(int(by_weight).bit_length(), _ALWAYS_ROOM)), 1)
