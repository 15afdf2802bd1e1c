"""Posteriors that mean what they say: scores rescaled by a map fitted to out-of-fold ones."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclass.core.data import Data, require_one_label
from jaxclass.core.folds import kfold, require_count, seed_of
from jaxclass.core.model import Info, Model, model, require_model, static, summary
from jaxclass.core.settings import one_of
from jaxclass.functional.predictions import floor_absent, log_posterior

_NEWTON_STEPS = 50
_LEAST_SLOPE = 1e-3


class Calibration(NamedTuple):
    """The new scores are slope * log posterior + offset."""

    base: Any
    slope: Float[Array, ""]
    offset: Float[Array, " classes"]
    present: Bool[Array, " classes"]


@model
class Calibrated:
    base: Model
    method: str = static()
    folds: int = static()

    random = True

    @jax.jit
    def fit(self, data: Data, key: Array) -> tuple[Calibration, Info]:
        require_one_label(data, "calibrated()")
        fold_of = kfold(data, self.folds, seed_of(key)).ids[0]

        def lane(fold: Array) -> tuple[Any, Info, Array, Array]:
            """The last lane holds nothing out."""
            training = data.replace(weight=data.weight * (fold_of != fold))
            params, info = self.base.fit(training, jax.random.fold_in(key, fold))
            present = training.class_totals() > 0
            return params, info, self._logs(params, data.X, present), present

        params, each, logs, present = jax.vmap(lane)(jnp.arange(self.folds + 1))
        # A row says nothing of the scale if its own class was missing from the fit that scored it.
        weight = data.weight * present[fold_of, data.y]
        logs = jnp.where(weight[:, None] > 0, logs[fold_of, jnp.arange(len(weight))], 0)
        slope, offset, settled = _rescale(logs, data.replace(weight=weight), self.method == "platt")
        params, last = jax.tree.map(lambda leaf: leaf[-1], (params, each))
        info = dataclasses.replace(summary(each), objective=last.objective)
        info = dataclasses.replace(
            info, converged=info.converged & settled, failed=info.failed | ~jnp.isfinite(slope)
        )
        return Calibration(params, slope, offset, present[-1]), info

    def _logs(self, params: Any, X: Any, present: Array) -> Float[Array, "n classes"]:
        scores = self.base.apply(params, X)
        if not isinstance(scores, Array) or scores.shape[1:] != present.shape:
            raise ValueError("calibrated() needs a classifier, not a feature map")
        logs = log_posterior(floor_absent(scores, present))
        return jnp.where(jnp.isneginf(logs), -100, logs)

    def apply(self, params: Calibration, X: Any) -> Float[Array, "n classes"]:
        scores = params.slope * self._logs(params.base, X, params.present) + params.offset
        scores = floor_absent(scores, params.present)
        return scores - scores[:, :1] if scores.shape[1] == 2 else scores


def _rescale(logs: Float[Array, "n classes"], data: Data, offsets: bool) -> tuple[Array, Array, Array]:
    """The slope and offsets of the least log-loss, by Newton's method, and whether it converged.

    As in Platt (1999), a class of m rows gets the target (m + 1) / (m + 2), which keeps the slope finite.
    """
    member, share = jax.nn.one_hot(data.y, data.n_classes, dtype=logs.dtype), data.weight / data.weight.sum()
    counts = data.replace(weight=(data.weight > 0).astype(logs.dtype)).class_totals()
    present, doubt = counts > 0, 1 / (counts[data.y, None] + 2)
    target = member * (1 - doubt) + doubt * (present - member) / jnp.maximum(present.sum() - 1, 1)
    free = jnp.append(True, present & (jnp.cumsum(present) > 1) & offsets)

    def loss(theta: Array) -> Array:
        z = log_posterior(jnp.where(present, theta[0] * logs + theta[1:], -jnp.inf))
        return -jnp.sum(share[:, None] * target * jnp.where(present, z, 0))

    def newton(theta: Array) -> tuple[Array, Array]:
        p = jax.nn.softmax(jnp.where(present, theta[0] * logs + theta[1:], -jnp.inf))
        weighted, centred = share[:, None] * p, logs - jnp.sum(p * logs, 1, keepdims=True)
        cross = jnp.sum(weighted * centred, 0)
        classes = jnp.diag(weighted.sum(0)) - jnp.matmul(weighted.T, p, precision="highest")
        H = jnp.block([[jnp.sum(weighted * centred**2), cross], [cross[:, None], classes]])
        H = H * free * free[:, None] + jnp.diag(1e-6 * jnp.diag(H) + 1e-12 + ~free)
        gradient = jax.grad(loss)(theta) * free
        return (step := jnp.linalg.solve(H, gradient)), jnp.sum(gradient * step)

    def improve(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        theta, length, _, count = state
        step, decrement = newton(theta)
        better = loss(theta - length * step) <= loss(theta) + 1e-6
        return theta - better * length * step, jnp.where(better, 1, length / 4), decrement, count + 1

    start: Any = jnp.zeros(len(free), logs.dtype), jnp.ones((), logs.dtype), jnp.array(jnp.inf, logs.dtype), 0
    theta, _, decrement, _ = jax.lax.stop_gradient(
        jax.lax.while_loop(lambda state: (state[2] > 1e-8) & (state[3] < _NEWTON_STEPS), improve, start)
    )
    theta = theta - newton(theta)[0]  # From the optimum, one more step carries the whole derivative.
    contested = present.sum() > 1
    slope = jnp.where(contested, theta[0] if offsets else jnp.maximum(theta[0], _LEAST_SLOPE), 1)
    return slope, jnp.where(contested, theta[1:], 0), (decrement <= 1e-8) | ~contested


def calibrated(model: Model, method: str = "platt", folds: int = 5) -> Calibrated:
    """Fit `model`, and rescale its scores to the least log-loss on out-of-fold ones.

    Args:
        method: "platt" fits a slope, and an offset for each class. "temperature" fits a positive slope
            alone, and so never changes a prediction.
        folds: Dealt from the training rows, as by `kfold`. They run as lanes beside the fit itself.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> bool(jc.fit(jc.calibrated(jc.logistic(l2=1.0)), *load_iris(return_X_y=True)).params.slope > 2)
    True
    """
    require_model(model, "calibrated()")
    one_of("method", method, ("platt", "temperature"))
    require_count("folds of calibrated()", folds, 2)
    return Calibrated(model, method, int(folds))
