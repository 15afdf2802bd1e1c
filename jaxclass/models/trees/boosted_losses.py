"""The losses of gradient boosting, with their first two derivatives in each score."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.data import Data, signs
from jaxclass.core.user_code import Keywords, call_traced, split_keywords
from jaxclass.functional import losses
from jaxclass.models.trees.nodes import floored_log
from jaxclass.models.trees.rounds import Scores
from jaxclass.solvers.losses import usable_curvature

_STEPS_TO_THE_CONSTANT = 30  # Together they can move a score by about 18.


class BoostedLoss(NamedTuple):
    function: Callable[..., Array] | None  # None for the log-loss.
    fixed: tuple[tuple[str, Any], ...]
    traced: dict[str, Any]
    data: Data

    def best_constant(self) -> Float[Array, " outputs"]:
        totals = self.data.class_totals()
        prior = floored_log(totals / totals.sum())
        log_odds = prior[1:] - prior[0] if len(prior) == 2 else prior
        if self.function is None:
            return log_odds
        one_of_each = self._replace(data=self.data.replace(y=jnp.arange(len(prior))))

        def newton_step(step: Array, scores: Array) -> Array:
            derivatives = one_of_each.derivatives(
                jnp.broadcast_to(scores[:, None], (len(scores), len(prior)))
            )
            gradient, curvature = (
                jnp.sum(jnp.where(totals > 0, totals * each, 0), 1) for each in derivatives
            )
            longest = 2 / (1 + step / 4)  # It shrinks, or a loss that is mostly straight would oscillate.
            return scores - jnp.where(gradient == 0, 0, jnp.clip(gradient / curvature, -longest, longest))

        return jax.lax.fori_loop(0, _STEPS_TO_THE_CONSTANT, newton_step, jnp.zeros_like(log_odds))

    def derivatives(self, scores: Scores) -> tuple[Scores, Scores]:
        """The gradient, and a curvature that is not negative."""
        outputs = len(scores)
        gradient, curvature = (self._of_log_loss if self.function is None else self._of_function)(scores)
        # All scores move at once, though only their differences count (Friedman et al. 2000, section 5).
        return gradient, curvature if outputs == 1 else curvature * (outputs / (outputs - 1))

    def _of_log_loss(self, scores: Scores) -> tuple[Scores, Scores]:
        if len(scores) == 1:
            y = signs(self.data).astype(scores.dtype)
            odds = jnp.exp(-jnp.abs(scores))
            likelier = 1 / (1 + odds)
            return -y * jnp.where(y * scores > 0, odds * likelier, likelier), odds * likelier**2
        posterior = jax.nn.softmax(scores, 0)
        return posterior - (self.data.y == jnp.arange(len(scores))[:, None]), posterior * (1 - posterior)

    def _of_function(self, scores: Scores) -> tuple[Scores, Scores]:
        def of_example(own: Array, y: Array) -> tuple[Array, Array]:
            value, gradient = jax.value_and_grad(self._value)(own, y)
            second = jnp.diagonal(jax.hessian(self._value)(own, y))
            return gradient, usable_curvature(value, gradient, second)

        y = signs(self.data).astype(scores.dtype) if len(scores) == 1 else self.data.y
        return jax.vmap(of_example, (1, 0), 1)(scores, y)

    def _value(self, scores: Float[Array, " outputs"], y: Array) -> Array:
        function: Any = self.function
        own = scores[0] if len(scores) == 1 else scores
        value = jnp.asarray(call_traced(function, own, y, **self.traced, **dict(self.fixed)))
        if value.shape:
            remedy = "; for a loss of two classes, use jc.one_vs_rest(...)" if len(scores) > 1 else ""
            raise ValueError(
                f"a loss must give one number for one example, but gave shape {value.shape}{remedy}"
            )
        return value.astype(scores.dtype)


def read_loss(loss: Any, settings: dict[str, Any]) -> tuple[Callable[..., Any] | None, Keywords]:
    if loss is None or loss is losses.logistic or loss is losses.softmax:
        if settings:
            raise TypeError(
                f"gradient_boosting() has no setting {next(iter(settings))!r}; it takes rounds, "
                "learning_rate, depth, l2, min_leaf, rows, features, loss and bins"
            )
        return None, Keywords((), {})
    if not callable(loss):
        raise TypeError(f"loss must be a function of (h, y), such as jc.losses.exponential, but is {loss!r}")
    if loss is losses.hinge or loss is losses.zero_one:
        raise ValueError(f"gradient_boosting() needs a smooth loss, and {loss.__name__} is not")
    return loss, split_keywords("gradient_boosting()", loss, ["h", "y"], settings)
