"""The rounds of AdaBoost, for any weak classifier."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxclass.core.data import Data
from jaxclass.core.model import Info, Params
from jaxclass.functional.objectives import empirical_risk

_LEAST_ERROR = 1e-12  # Keeps a perfect classifier's vote finite.
_MOST_LOG_ODDS = 8.0  # Of one round of real AdaBoost: a pure leaf is no proof.
# Below the heaviest row's. Deep trees would otherwise drive all weight onto a few rows, and ignore the rest.
_LEAST_LOG_WEIGHT = -20.0
_SAME_SCORES = 1e-5
_SAME_ERRORS = 1e-6

Scores = Float[Array, "n classes"]
# Of row weights and the round's number: a weak classifier's parameters, its Info, and its training scores.
Fitter = Callable[[Array, Array], tuple[Params, Info, Scores]]


class Voting(NamedTuple):
    is_real: bool
    learning_rate: ArrayLike

    def ballots(self, scores: Scores, vote: Array) -> Scores:
        """What a weak classifier with these scores adds to the ensemble's."""
        if self.is_real:
            return jnp.clip(self.learning_rate * (scores - scores[:, :1]), -vote, vote).astype(scores.dtype)
        return vote * (_choice(scores)[:, None] == jnp.arange(scores.shape[1]))


class History(NamedTuple):
    """An entry for each round, of which the first `done` vote."""

    members: Params
    info: Info
    vote: Float[Array, " rounds"]
    error: Float[Array, " rounds"]
    done: Int[Array, ""]


class _State(NamedTuple):
    history: History
    log_factor: Float[Array, " n"]  # Of each row's weight.
    scores: Scores
    going: Array


def _choice(scores: Scores) -> Int[Array, " n"]:
    """The class with the highest score, or the first of those that only rounding tells apart."""
    return jnp.argmax(scores >= scores.max(1, keepdims=True) - _SAME_SCORES, 1)


def adaboost(fit: Fitter, voting: Voting, data: Data, rounds: int) -> History:
    live = data.weight > 0
    dtype = data.weight.dtype
    present = jnp.sum(data.class_totals() > 0)
    rate = jnp.asarray(voting.learning_rate, dtype)

    def one_round(state: _State) -> _State:
        done = state.history.done
        highest = jnp.where(live, state.log_factor, -jnp.inf).max()
        factor = jnp.exp(jnp.maximum(state.log_factor - highest, _LEAST_LOG_WEIGHT))
        weight = jnp.where(live, data.weight / data.weight.max() * factor, 0)
        params, info, scores = fit(weight, done)
        scores = jnp.where(live[:, None], scores, 0).astype(dtype)
        wrong = _choice(scores) != data.y
        error = empirical_risk(wrong, weight)
        if voting.is_real:
            vote = rate * jnp.minimum(jnp.abs(scores[:, 1] - scores[:, 0]).max(), _MOST_LOG_ODDS)
            change = (1 - 2 * data.y) * voting.ballots(scores, vote)[:, 1] / 2
        else:
            vote = rate * jnp.log((1 - error) / jnp.maximum(error, _LEAST_ERROR) * (present - 1))
            change = vote * wrong
        failed = info.failed | jnp.isnan(scores).any()
        useful = (error < 1 - 1 / present - _SAME_ERRORS) & ~failed
        total = state.scores + voting.ballots(scores, vote)
        perfect = (error == 0) & jnp.all((total.argmax(1) == data.y) | ~live)
        entry = params, dataclasses.replace(info, failed=failed), jnp.where(useful, vote, 0), error
        entries = jax.tree.map(lambda past, new: past.at[done].set(new), tuple(state.history[:-1]), entry)
        return _State(
            History(*entries, done=done + useful), state.log_factor + change, total, useful & ~perfect
        )

    params, info, _ = jax.eval_shape(fit, data.weight, jnp.int32(0))
    members, each = jax.tree.map(lambda leaf: jnp.zeros((rounds, *leaf.shape), leaf.dtype), (params, info))
    blank = History(members, each, jnp.zeros(rounds, dtype), jnp.zeros(rounds, dtype), jnp.int32(0))
    scores = jnp.zeros((len(live), data.n_classes), dtype)
    start = _State(blank, scores[:, 0], scores, present > 1)
    return jax.lax.while_loop(
        lambda state: state.going & (state.history.done < rounds), one_round, start
    ).history
