"""Posteriors that mean what they say: scores rescaled by a map fitted to out-of-fold ones."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.checks import one_of, require_count
from jaxclass.core.data import Data, Matrix, require_one_label
from jaxclass.core.fitting import fit_fold
from jaxclass.core.inner_folds import inner_folds
from jaxclass.core.model import Info, Model, Params, Traits, model, require_model, static, summary
from jaxclass.functional.levels import own_levels
from jaxclass.functional.predictions import floor_absent, log_posterior

_NEWTON_STEPS = 50
_LEAST_DECREMENT = 1e-8  # Twice the log-loss that is left to gain; less is rounding in float32.
_MATCHING_STEPS = 10  # One is nearly enough for a rare class.
# On standardized scores. It moves a posterior by about 1%, which float32 can still put in order.
_LEAST_SLOPE = 1e-2
_WILD = 20  # Times a typical row's lowest log posterior.
_TAME = 30  # A pure leaf of a tree gives ln 1e-12, which is no outlier.
_LEAST_SPREAD = 16  # In roundings of the scores. Less than that is no ranking to scale up.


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

    def traits(self) -> Traits:
        return Traits.around(
            Traits.of(self.base),
            random=True,
            inner_folds=(self.folds,),
            only_applies=True,
            padded_rows=True,
            padded_columns=True,
        )

    @jax.jit
    def fit(self, data: Data, key: Array) -> tuple[Calibration, Info]:
        require_one_label(data, "calibrated()")
        folds = inner_folds(data, self.folds, key)

        def lane(fold: Array) -> tuple[Any, Info, Array, Array]:
            fitted = fit_fold(self.base, data, folds.with_all_rows(), fold, key)
            return (
                fitted.params,
                fitted.info,
                self._logs(fitted.params, data.X, fitted.present),
                fitted.present,
            )

        params, each, logs, present = jax.vmap(lane)(jnp.arange(self.folds + 1))
        logs = jnp.where(data.weight[:, None] > 0, logs, 0)
        share = data.user_weight / data.user_weight.sum()
        rows = _out_of_fold(logs, present, folds.ids.max(0), data.y, share)
        slope, offset, settled = _rescale(rows, self.method == "platt")
        if self.method == "platt":
            untested = present[-1] & (rows.counts() == 0)
            offset = _match_shares(slope * logs[-1], offset, untested, data.replace(weight=share))

        params, last = jax.tree.map(lambda leaf: leaf[-1], (params, each))
        info = summary(each)
        return Calibration(params, slope, offset, present[-1]), dataclasses.replace(
            info,
            objective=last.objective,
            converged=info.converged & settled,
            failed=info.failed | ~jnp.isfinite(slope),
        )

    def _logs(self, params: Params, X: Matrix, present: Array) -> Float[Array, "n classes"]:
        scores = self.base.apply(params, X)
        if not isinstance(scores, Array) or scores.shape[1:] != present.shape:
            raise ValueError("calibrated() needs a classifier, not a feature map")
        logs = log_posterior(floor_absent(scores, present))
        return jnp.where(jnp.isneginf(logs), -100, logs)

    def apply(self, params: Calibration, X: Matrix) -> Float[Array, "n classes"]:
        scores = params.slope * self._logs(params.base, X, params.present) + params.offset
        scores = floor_absent(scores, params.present)
        return scores - scores[:, :1] if scores.shape[1] == 2 else scores


class _HeldOut(NamedTuple):
    """Each row as the fit that held it out saw it. A row that cannot count has no share."""

    logs: Float[Array, "n classes"]
    present: Bool[Array, "n classes"]
    member: Bool[Array, "n classes"]
    share: Float[Array, " n"]

    def counts(self) -> Int[Array, " classes"]:
        return jnp.sum(self.member & (self.share[:, None] > 0), 0)


def _out_of_fold(
    logs: Float[Array, "fits n classes"],
    present: Bool[Array, "fits classes"],
    fold: Int[Array, " n"],
    y: Int[Array, " n"],
    share: Float[Array, " n"],
) -> _HeldOut:
    """Each row's scores from its `fold`, which is negative if it has none, at the level of the last fit."""
    level, shifted = own_levels(jnp, logs, share, present)
    own = logs[fold, jnp.arange(len(y))]
    own = jnp.where(shifted[fold], own - level[fold] + level[-1], own)
    # A row says nothing of the scale if its own class was missing from the fit that scored it.
    share = share * (fold >= 0) * present[fold, y]
    own = jnp.where(present[fold], own, 0)
    wild = _is_wild(own, share)
    share = share * ~wild
    return _HeldOut(
        logs=jnp.where(wild[:, None], 0, own),
        present=present[fold],
        member=y[:, None] == jnp.arange(present.shape[1]),
        share=(share / jnp.where(share.any(), share.sum(), 1)).astype(logs.dtype),
    )


def _is_wild(logs: Float[Array, "n classes"], share: Float[Array, " n"]) -> Bool[Array, " n"]:
    """Whether a row's scores are far beyond the usual ones. One such row would flatten every posterior."""
    depth = jnp.abs(logs).max(1)
    usual = jnp.expm1(jnp.sum(share * jnp.log1p(depth)) / jnp.where(share.any(), share.sum(), 1))
    return depth > jnp.maximum(_WILD * usual, _TAME)


def _rescale(rows: _HeldOut, offsets: bool) -> tuple[Array, Array, Array]:
    """The positive slope and the offsets of the least log-loss, and whether they converged.

    The logs are standardized first, as those of a strongly penalized model differ only in their last digits.
    """
    weight = rows.share[:, None] * rows.present
    total = weight.sum(0)
    logs = rows.logs - jnp.mean(rows.logs, 1, keepdims=True, where=rows.present)
    centre = offsets * jnp.sum(weight * logs, 0) / jnp.where(total > 0, total, 1)
    variance = jnp.sum(weight * (logs - centre) ** 2)
    rounding = jnp.finfo(logs.dtype).eps * jnp.sum(weight * jnp.abs(rows.logs), 0).max()
    varies = variance > (_LEAST_SPREAD * rounding) ** 2
    spread = jnp.sqrt(jnp.where(varies, variance, 1))
    standard = jnp.where(varies & rows.present, (logs - centre) / spread, 0)

    theta, settled = _least_log_loss(rows._replace(logs=standard), offsets)
    slope = jnp.where(varies, theta[0] / spread, 1)
    contested = jnp.sum(rows.counts() > 0) > 1
    return (
        jnp.where(contested, slope, 1),
        jnp.where(contested, theta[1:] - slope * centre, 0),
        settled | ~contested,
    )


class _Newton(NamedTuple):
    theta: Array
    length: Array  # Of the next step.
    decrement: Array
    steps: Array


def _least_log_loss(rows: _HeldOut, offsets: bool) -> tuple[Array, Array]:
    """The slope followed by the offsets, by projected Newton steps, and whether they converged.

    As in Platt (1999), a class of m rows gets the target (m + 1) / (m + 2), which keeps the slope finite.
    """
    logs, present, member, share = rows
    smoothing = jnp.sum(member / (rows.counts() + 2), 1, keepdims=True)
    rivals = present & ~member
    target = jnp.where(
        member, 1 - smoothing, smoothing * rivals / jnp.maximum(rivals.sum(1, keepdims=True), 1)
    )
    target = (target / target.sum(1, keepdims=True)).astype(logs.dtype)
    scored = jnp.any(present & (share[:, None] > 0), 0)
    free_offsets = scored & (jnp.cumsum(scored) > 1) & offsets

    def log_posteriors(theta: Array) -> Array:
        return log_posterior(jnp.where(present, theta[0] * logs + theta[1:], -jnp.inf))

    def loss(theta: Array) -> Array:
        return -jnp.sum(share[:, None] * target * jnp.where(present, log_posteriors(theta), 0))

    def newton(theta: Array) -> tuple[Array, Array]:
        p = jnp.exp(log_posteriors(theta))
        weighted = share[:, None] * p
        centred = logs - jnp.sum(p * logs, 1, keepdims=True)
        cross = jnp.sum(weighted * centred, 0)
        classes = jnp.diag(weighted.sum(0)) - jnp.matmul(weighted.T, p, precision="highest")
        H = jnp.block([[jnp.sum(weighted * centred**2), cross], [cross[:, None], classes]])
        gradient = jax.grad(loss)(theta)
        at_bound = (theta[0] <= _LEAST_SLOPE) & (gradient[0] >= 0)
        free = jnp.append(~at_bound, free_offsets)
        H = H * free * free[:, None] + jnp.diag(1e-6 * jnp.diag(H) + 1e-12 + ~free)
        step = jnp.linalg.solve(H, gradient * free)
        return step, jnp.sum(gradient * step)

    def projected(theta: Array) -> Array:
        return theta.at[0].set(jnp.where(theta[0] > _LEAST_SLOPE, theta[0], _LEAST_SLOPE))

    def improve(state: _Newton) -> _Newton:
        step, decrement = newton(state.theta)
        trial = projected(state.theta - state.length * step)
        better = loss(trial) <= loss(state.theta) + 1e-6
        return _Newton(
            theta=jnp.where(better, trial, state.theta),
            length=jnp.where(better, 1, state.length / 4),
            decrement=decrement,
            steps=state.steps + 1,
        )

    def unfinished(state: _Newton) -> Array:
        return (state.decrement > _LEAST_DECREMENT) & (state.steps < _NEWTON_STEPS)

    start = _Newton(
        theta=projected(jnp.zeros(1 + len(scored), logs.dtype)),
        length=jnp.ones((), logs.dtype),
        decrement=jnp.array(jnp.inf, logs.dtype),
        steps=jnp.int32(0),
    )
    end = jax.lax.stop_gradient(jax.lax.while_loop(unfinished, improve, start))
    step, decrement = newton(end.theta)  # From the optimum, one more step carries the whole derivative.
    theta = jnp.where(jnp.isnan(decrement), jnp.nan, projected(end.theta - step))
    return theta, end.decrement <= _LEAST_DECREMENT


def _match_shares(
    scores: Float[Array, "n classes"], offset: Array, untested: Bool[Array, " classes"], data: Data
) -> Float[Array, " classes"]:
    """Offsets under which each `untested` class has its share of the rows as its mean posterior.

    No fit has both trained on such a class and held some of it out: it has one row, or one group. This is
    iterative proportional fitting, on the training scores.
    """
    shares = data.class_totals()

    def improve(_: Array, offset: Array) -> Array:
        logs = log_posterior(floor_absent(scores + offset, shares > 0))
        mean = jax.nn.logsumexp(logs, 0, b=data.weight[:, None])
        change = jnp.log(jnp.where(untested, shares, 1)) - mean
        return offset + jnp.where(untested, change, 0).astype(offset.dtype)

    return jax.lax.fori_loop(0, _MATCHING_STEPS, improve, offset)


def calibrated(model: Model, method: str = "platt", folds: int = 5) -> Calibrated:
    """Fit `model`, and rescale its scores to the least log-loss on out-of-fold ones.

    Class weights count in the fits of `model`, and not in that log-loss.

    Args:
        method: "platt" fits a positive slope, and an offset for each class. "temperature" fits the slope
            alone, and so never changes a prediction.
        folds: Dealt from the training rows, as by `kfold`, or within time folds as by `time_folds`. They
            run as lanes beside the fit itself.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> bool(jc.fit(jc.calibrated(jc.logistic(l2=1.0)), *load_iris(return_X_y=True)).params.slope > 2)
    True
    """
    require_model(model, "calibrated()")
    one_of("method", method, ("platt", "temperature"))
    require_count("folds of calibrated()", folds, 2)
    return Calibrated(model, method, int(folds))
