"""A network's loss, and the values of it by which a fit is judged."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxclass.core.data import Data
from jaxclass.core.model import hyperparameters, static
from jaxclass.core.user_code import call_traced, split_keywords
from jaxclass.functional import losses, predictions

_MARGINS = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)  # Of the true class, where a loss may be least.


@hyperparameters
class UserLoss:
    """A function of one example's scores and class number, with its settings."""

    function: Callable[..., Array] = static()
    fixed: tuple[tuple[str, Any], ...] = static()
    traced: dict[str, Any] = dataclasses.field(default_factory=dict)

    def of_one(self, scores: Float[Array, " classes"], y: Int[Array, ""]) -> Float[Array, ""]:
        value = jnp.asarray(call_traced(self.function, scores, y, **self.traced, **dict(self.fixed)))
        if value.shape:
            raise ValueError(
                f"a loss must give one number for one example, but gave shape {value.shape}; a network "
                "gives it a score for each class and the class number, as jc.losses.softmax takes them"
            )
        return value.astype(scores.dtype)


def row_losses(
    loss: UserLoss | None, scores: Float[Array, "n classes"], y: Int[Array, " n"]
) -> Float[Array, " n"]:
    """None stands for the log-loss."""
    return losses.softmax(scores, y) if loss is None else jax.vmap(loss.of_one)(scores, y)


class Baselines(NamedTuple):
    """The mean loss on the training rows, of three classifiers that need no training."""

    perfect: Array | float  # It knows every label. A loss is measured from here, as it need not start at 0.
    blind: Array | float  # It gives all classes the same score.
    guess: Array  # It gives the classes' shares, or is blind if that costs less.


def baselines(loss: UserLoss | None, data: Data) -> Baselines:
    totals = data.class_totals()
    shares = totals / totals.sum()
    if loss is None:
        entropy = jnp.sum(jax.scipy.special.entr(shares))
        return Baselines(perfect=0.0, blind=math.log(data.n_classes), guess=entropy)

    def of_each_class(scores: Float[Array, "*true classes"]) -> Float[Array, " true"]:
        scores = jnp.broadcast_to(scores, (data.n_classes, data.n_classes))
        if data.n_classes == 2:  # The network then has one output.
            scores = predictions.class_scores(scores[:, 1] - scores[:, 0])
        return row_losses(loss, scores, jnp.arange(data.n_classes, dtype=data.y.dtype))

    def mean(each: Float[Array, " true"]) -> Float[Array, ""]:
        return jnp.sum(jnp.where(shares > 0, shares * each, 0))

    correct = jnp.array(_MARGINS)[:, None, None] * jnp.eye(data.n_classes)
    perfect = mean(jnp.nanmin(jax.vmap(of_each_class)(correct), 0))
    blind = mean(of_each_class(jnp.zeros(data.n_classes)))
    guess = jnp.fmin(mean(of_each_class(jnp.log(shares))), blind)
    return Baselines(perfect, blind, guess)


def setting_names(loss: object) -> set[str]:
    """Of the parameters that follow the scores and the label."""
    return set(list(inspect.signature(loss).parameters)[2:]) if callable(loss) else set()


def read_loss(caller: str, loss: Callable[..., Array] | None, settings: dict[str, Any]) -> UserLoss | None:
    if loss is None or loss is losses.softmax:
        if settings:
            raise TypeError(f"{caller} has no setting {', '.join(settings)}, and no loss of yours to take it")
        return None
    if not callable(loss):
        raise TypeError(f"loss must be a function of (h, y), such as jc.losses.softmax, but is {loss!r}")
    return UserLoss(loss, *split_keywords(caller, loss, ["h", "y"], settings))
