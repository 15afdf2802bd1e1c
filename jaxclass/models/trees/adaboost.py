"""AdaBoost: a vote of weak classifiers, each fitted with more weight on the rows that those before missed."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.checks import one_of, stage_count
from jaxclass.core.data import Data, Matrix, require_one_label
from jaxclass.core.model import Info, Model, Traits, model, require_model, stages
from jaxclass.core.params import shares
from jaxclass.core.stages import Count
from jaxclass.functional.objectives import empirical_risk
from jaxclass.models.trees.ensembles import Ensemble
from jaxclass.models.trees.nodes import Nodes, floored_log
from jaxclass.models.trees.tree import Fitter, Tree, tree_for, with_trees

_LEAST_ERROR = 1e-12  # Keeps a perfect classifier's vote finite.
_MOST_LOG_ODDS = 8.0  # Of one round of real AdaBoost: a pure leaf is no proof.
# Below the heaviest row's. Deep trees would otherwise drive all weight onto a few rows, and ignore the rest.
_LEAST_LOG_WEIGHT = -20.0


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
        gains = self.gains()
        vote = np.asarray(self.vote)
        if isinstance(model, AdaBoost) and model.variant == "real":
            # Its vote is the log-odds of its most confident leaf, however few rows that holds.
            return _weight_of_rounds(jax.tree.map(np.asarray, self.members), vote) @ gains
        return vote @ shares(gains)


def _weight_of_rounds(nodes: Nodes, vote: np.ndarray) -> np.ndarray:
    """The total weight that each round of real AdaBoost is fitted to, or 0 if it does not vote.

    That is the exponential loss so far. A tree records its gains as if the total were 1.
    """
    leaves = nodes.weight.astype(float) * (nodes.left == 0)[..., None]
    first, second = np.moveaxis(np.maximum(leaves, np.finfo(float).tiny), -1, 0)
    log_odds = np.clip(np.log(second) - np.log(first), -vote[:, None], vote[:, None])
    shrinkage = np.sum(first * np.exp(log_odds / 2) + second * np.exp(-log_odds / 2), 1)
    return np.cumprod([1, *shrinkage[:-1]]) * (vote > 0)


@model
class AdaBoost:
    base: Model
    rounds: Count = stages(50)
    variant: str = "discrete"

    def traits(self) -> Traits:
        return Traits.around(Traits.of(self.base), padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[Votes, Info]:
        require_one_label(data, "adaboost")
        if self.variant == "real" and data.n_classes > 2:
            raise ValueError(
                f"real AdaBoost takes two classes, but there are {data.n_classes}; "
                'use variant="discrete", or jc.one_vs_rest(...)'
            )
        options = self.rounds.most, self.variant
        if isinstance(self.base, Tree):
            votes, each = with_trees(_boost, self.base, data, key, options)
        else:
            votes, each = _boost(
                lambda weight, key: self.base.fit(data.replace(weight=weight), key),
                self.base,
                data,
                key,
                *options,
            )
        count = jnp.minimum(votes.count, self.rounds.count)
        asked = jnp.arange(len(votes.vote)) < self.rounds.count
        failed = jnp.any(each.failed & asked)
        converged = jnp.all(each.converged | (jnp.arange(len(asked)) >= count)) & ~failed
        info = Info(converged, failed, iterations=count, imprecise=jnp.any(each.imprecise & asked))
        return dataclasses.replace(votes, count=count), info

    def apply(self, params: Votes, X: Matrix) -> Float[Array, "n classes"]:
        def cast(member: tuple[Any, Array], X: Matrix) -> Array:
            return _ballots(self.base.apply(member[0], X), member[1], self.variant)

        scores = params.summed(cast, (params.members, params.vote), X, dense=isinstance(self.base, Tree))
        scores = jnp.where(params.count > 0, scores, floored_log(params.prior))
        return scores - scores[:, :1] if len(params.prior) == 2 else scores


def _choice(scores: Array) -> Array:
    """The class with the highest score, or the first of those that only rounding tells apart."""
    return jnp.argmax(scores >= scores.max(1, keepdims=True) - 1e-5, 1)


def _ballots(scores: Array, vote: Array, variant: str) -> Float[Array, "n classes"]:
    """What a weak classifier with these scores adds to the ensemble's."""
    if variant == "real":
        return jnp.clip(scores - scores[:, :1], -vote, vote)
    return vote * (_choice(scores)[:, None] == jnp.arange(scores.shape[1]))


class _Rounds(NamedTuple):
    history: tuple[Any, Info, Array, Array]  # Each round's parameters, Info, vote and error.
    done: Array
    log_factor: Float[Array, " n"]  # Of each row's weight.
    scores: Float[Array, "n classes"]
    going: Array


def _boost(fit: Fitter, base: Model, data: Data, key: Array, rounds: int, variant: str) -> tuple[Votes, Info]:
    live = data.weight > 0
    totals = data.class_totals()
    dtype = data.weight.dtype
    present = jnp.sum(totals > 0)

    def one_round(state: _Rounds) -> _Rounds:
        highest = jnp.where(live, state.log_factor, -jnp.inf).max()
        factor = jnp.exp(jnp.maximum(state.log_factor - highest, _LEAST_LOG_WEIGHT))
        weight = jnp.where(live, data.weight / data.weight.max() * factor, 0)
        params, info = fit(weight, jax.random.fold_in(key, state.done))
        scores = jnp.where(live[:, None], base.apply(params, data.X), 0).astype(dtype)
        wrong = _choice(scores) != data.y
        error = empirical_risk(wrong, weight)
        if variant == "real":
            vote = jnp.minimum(jnp.abs(scores[:, 1] - scores[:, 0]).max(), _MOST_LOG_ODDS)
            change = (1 - 2 * data.y) * _ballots(scores, vote, variant)[:, 1] / 2
        else:
            vote = jnp.log((1 - error) / jnp.maximum(error, _LEAST_ERROR) * (present - 1))
            change = vote * wrong
        failed = info.failed | jnp.isnan(scores).any()
        useful = (error < 1 - 1 / present - 1e-6) & ~failed
        total = state.scores + _ballots(scores, vote, variant)
        perfect = (error == 0) & jnp.all((total.argmax(1) == data.y) | ~live)
        entry = params, dataclasses.replace(info, failed=failed), jnp.where(useful, vote, 0), error
        history = jax.tree.map(lambda past, new: past.at[state.done].set(new), state.history, entry)
        return _Rounds(history, state.done + useful, state.log_factor + change, total, useful & ~perfect)

    one = (*jax.eval_shape(fit, data.weight, key), totals[0], totals[0])
    if getattr(jax.eval_shape(base.apply, one[0], data.X), "shape", None) != (len(live), data.n_classes):
        raise ValueError(
            f"adaboost needs a classifier as its base, but {type(base).__name__} gives no scores"
        )
    history = jax.tree.map(lambda leaf: jnp.zeros((rounds, *leaf.shape), leaf.dtype), one)
    scores = jnp.zeros((len(live), data.n_classes), dtype)
    end = jax.lax.while_loop(
        lambda state: state.going & (state.done < rounds),
        one_round,
        _Rounds(history, jnp.int32(0), scores[:, 0], scores, present > 1),
    )
    members, each, vote, error = end.history
    return Votes(members, end.done, vote, error, totals / totals.sum()), each


def adaboost(
    rounds: int = 50,
    depth: int | None = 1,
    base: Model | None = None,
    variant: str = "discrete",
    **settings: Any,
) -> AdaBoost:
    """Boosting (Freund and Schapire 1996). It stops at zero error, or at one no better than chance.

    Args:
        rounds: The most weak classifiers. One fit gives all smaller numbers.
        depth, settings: Of the weak `tree`.
        base: Any classifier, in place of that tree.
        variant: "discrete" gives a classifier of error e the vote ln((1 - e) / e) + ln(classes - 1), as in
            SAMME (Zhu et al. 2009). "real" adds up log-odds (Friedman et al. 2000), for two classes.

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
    weak = tree_for("adaboost", depth, **settings) if base is None else base
    return AdaBoost(weak, stage_count("rounds", rounds), variant)
