"""AdaBoost: a vote of weak classifiers, each fitted with more weight on the rows that those before missed."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.checks import number, one_of, stage_count
from jaxclass.core.data import Data, Matrix, require_one_label
from jaxclass.core.model import Info, Model, Params, Traits, model, require_model, stages
from jaxclass.core.params import shares
from jaxclass.core.rows import on_rows
from jaxclass.core.stages import Count, as_stages
from jaxclass.functional.draws import derived_seed, seed_of
from jaxclass.models.trees import reweighting
from jaxclass.models.trees.ensembles import Ensemble
from jaxclass.models.trees.grower import Grower
from jaxclass.models.trees.leaves import sum_of_leaves
from jaxclass.models.trees.nodes import Nodes, floored_log, posteriors
from jaxclass.models.trees.reweighting import History, Voting
from jaxclass.models.trees.tree import Tree, tree_for
from jaxclass.native import library
from jaxclass.solvers.lanes import without_derivative

_BLOCK_ENTRIES = 2**20  # Of running sums, held at a time.
_BINS = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Votes(Ensemble):
    """With no member that votes, the classes' `prior` decides.

    Attributes:
        vote: Each round's say: its alpha, or for the real variant its largest log-odds on a training row.
        error: Each round's error under its own weights.
    """

    vote: Float[Array, " rounds"]
    error: Float[Array, " rounds"]
    prior: Float[Array, " classes"]

    by_member = ("members", "vote", "error")

    def importances(self, model: Model) -> np.ndarray:
        gains = self.trees().gains()
        vote = np.asarray(self.vote)
        if isinstance(model, AdaBoost) and model.variant == "real":
            # Its vote is the log-odds of its most confident leaf, however few rows that holds.
            return (
                _weight_of_rounds(jax.tree.map(np.asarray, self.members), vote, model.learning_rate) @ gains
            )
        return vote @ shares(gains)


def _weight_of_rounds(nodes: Nodes, vote: np.ndarray, rate: Any) -> np.ndarray:
    """The total weight that each round of real AdaBoost is fitted to, or 0 if it does not vote.

    That is the exponential loss so far. A tree records its gains as if the total were 1.
    """
    leaves = nodes.weight.astype(float) * (nodes.left == 0)[..., None]
    first, second = np.moveaxis(np.maximum(leaves, np.finfo(float).tiny), -1, 0)
    log_odds = np.clip(rate * (np.log(second) - np.log(first)), -vote[:, None], vote[:, None])
    shrinkage = np.sum(first * np.exp(log_odds / 2) + second * np.exp(-log_odds / 2), 1)
    return np.cumprod([1, *shrinkage[:-1]]) * (vote > 0)


@model
class AdaBoost:
    base: Model
    rounds: Count = stages(50)
    variant: str = "discrete"
    learning_rate: ArrayLike = 1.0

    def traits(self) -> Traits:
        return Traits.around(Traits.of(self.base), padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[Votes, Info]:
        require_one_label(data, "adaboost")
        if self.variant == "real" and data.n_classes > 2:
            raise ValueError(
                f"real AdaBoost takes two classes, but there are {data.n_classes}; "
                'use variant="discrete", or jc.one_vs_rest(...)'
            )
        boost = _boost_trees if isinstance(self.base, Tree) else _boost_any
        members, each, vote, error, done = boost(self, data, key)
        count = jnp.minimum(done, self.rounds.count)
        asked = jnp.arange(len(vote)) < self.rounds.count
        failed = jnp.any(each.failed & asked)
        converged = jnp.all(each.converged | (jnp.arange(len(asked)) >= count)) & ~failed
        info = Info(converged, failed, iterations=count, imprecise=jnp.any(each.imprecise & asked))
        totals = data.class_totals()
        return Votes(members, count, vote, error, totals / totals.sum()), info

    def apply(self, params: Votes, X: Matrix) -> Float[Array, "n classes"]:
        if isinstance(self.base, Tree):
            of_nodes = floored_log(posteriors(jnp.asarray(params.members.weight)))
            ballots = jax.vmap(self.voting.ballots)(of_nodes, params.vote)
            scores = sum_of_leaves(params.members, X, ballots, params.count)
        else:
            scores = self._sum_of_ballots(params, X)
        scores = jnp.where(params.count > 0, scores, floored_log(params.prior))
        return scores - scores[:, :1] if len(params.prior) == 2 else scores

    @property
    def voting(self) -> Voting:
        return Voting(self.variant == "real", self.learning_rate)

    def _sum_of_ballots(self, params: Votes, X: Matrix) -> Float[Array, "n classes"]:
        """Lanes that differ in their count alone share the running sums."""

        def of_rows(X: Matrix) -> Array:
            def add(total: Array, member: tuple[Params, Array]) -> tuple[Array, Array]:
                total += self.voting.ballots(self.base.apply(member[0], X), member[1]).astype(total.dtype)
                return total, total

            nothing = jnp.zeros((len(X), len(params.prior)), params.vote.dtype)
            return jax.lax.scan(add, nothing, (params.members, params.vote))[1][params.count - 1]

        return on_rows(of_rows, X, max(_BLOCK_ENTRIES // (len(params.vote) * len(params.prior)), 64))


def _boost_any(boosting: AdaBoost, data: Data, key: Array) -> History:
    base = boosting.base

    def fit(weight: Array, number: Array) -> tuple[Params, Info, Array]:
        params, info = base.fit(data.replace(weight=weight), jax.random.fold_in(key, number))
        scores = base.apply(params, data.X)
        if not isinstance(scores, Array) or scores.shape != (len(data.y), data.n_classes):
            raise ValueError(
                f"adaboost needs a classifier as its base, but {type(base).__name__} gives no scores"
            )
        return params, info, scores

    return reweighting.adaboost(fit, boosting.voting, data, as_stages(boosting.rounds).most)


@library.compiled
def _boost_trees(boosting: AdaBoost, data: Data, key: Array) -> History:
    base: Any = boosting.base
    rate = without_derivative("adaboost over trees", boosting.learning_rate)
    grower = Grower(base.growth(), data, "adaboost")
    seeds = derived_seed(seed_of(key), jnp.arange(as_stages(boosting.rounds).most))
    history = grower.reweighted(boosting.voting._replace(learning_rate=rate), data, seeds)
    return history._replace(members=grower.completed(history.members))


def adaboost(
    rounds: int = 50,
    depth: int | None = 1,
    base: Model | None = None,
    variant: str = "discrete",
    *,
    learning_rate: ArrayLike = 1.0,
    **settings: Any,
) -> AdaBoost:
    """Boosting (Freund and Schapire 1996). It stops at zero error, or at one no better than chance.

    Args:
        rounds: The most weak classifiers. One fit gives all smaller numbers.
        depth, settings: Of the weak `tree`, which has 64 `bins` by default.
        base: Any classifier, in place of that tree.
        variant: "discrete" gives a classifier of error e the vote ln((1 - e) / e) + ln(classes - 1), as in
            SAMME (Zhu et al. 2009). "real" adds up log-odds (Friedman et al. 2000), for two classes.
        learning_rate: The shrinkage of each vote.

    >>> import jaxclass as jc
    >>> band = jc.fit(jc.adaboost(rounds=10), [[0], [1], [2], [3], [4]], [0, 1, 1, 1, 0])
    >>> band.predict([[-1], [2], [5]]).tolist()
    [0, 1, 0]
    """
    one_of("variant", variant, ("discrete", "real"))
    if base is not None:
        require_model(base, "the base of adaboost()")
        if settings or depth != 1:
            raise ValueError(
                f"{next(iter(settings), 'depth')} is for the default tree; set it on the base itself"
            )
    weak = tree_for("adaboost", depth, **{"bins": _BINS} | settings) if base is None else base
    return AdaBoost(
        weak, stage_count("rounds", rounds), variant, number("learning_rate", learning_rate, positive=True)
    )
