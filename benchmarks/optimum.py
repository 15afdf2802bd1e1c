"""How far a fit is from the optimum, judged in NumPy and float64."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse
from scipy.special import entr, expit, log_softmax

import jaxclass as jc
from benchmarks.workloads import FOLDS, Workload, focal

_CERTIFIED_GAP = 1e-6


def _loss_and_slope(loss: Callable | None, h: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row. `h` is [values, n] for two classes, or [values, n, classes]."""
    if h.ndim == 3:
        log_p, true = log_softmax(h, axis=-1), np.eye(h.shape[-1])[y]
        return -(log_p * true).sum(-1), np.exp(log_p) - true
    sign = 2.0 * y - 1
    log_loss, miss = np.logaddexp(0, -sign * h), expit(-sign * h)
    if loss is focal:
        return miss**2 * log_loss, -sign * miss**2 * (miss + 2 * (1 - miss) * log_loss)
    return log_loss, -sign * miss


class Optimum:
    """The minimum of every lane's objective.

    jaxclass proposes it, in float64 at a tight tolerance. It is not trusted: an l2-strongly convex objective
    is within |gradient|^2 / (2 l2) of its minimum, and NumPy checks that bound to a millionth. Under an
    L1 penalty it checks the duality gap.
    """

    def __init__(self, workload: Workload, X: Any, y: np.ndarray, ids: np.ndarray, tolerance: float) -> None:
        self.workload, self.X, self.y, self.ids = workload, X, np.unique(y, return_inverse=True)[1], ids
        with jax.enable_x64(True), warnings.catch_warnings(action="ignore", category=jc.FitWarning):
            w, b = workload.hyperplanes(
                jc.cross_validate(workload.grid(tolerance=tolerance), X, y, folds=ids)
            )
        self.minimum = np.empty((workload.values, FOLDS))
        for fold in range(FOLDS):
            self.minimum[:, fold], bound = self._evaluate(fold, w[:, fold], b[:, fold])
            if not (worst := np.max(bound / self.minimum[:, fold])) <= _CERTIFIED_GAP:
                raise RuntimeError(f"the reference for {workload.name} is only certified to {worst:.1e}")

    def _evaluate(self, fold: int, w: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X, y, strength = (
            self.X[self.ids != fold].astype(float),
            self.y[self.ids != fold],
            self.workload.strengths,
        )
        if self.workload.standardized:
            X = (X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1)
        h = (
            np.stack([X @ each for each in w])
            if issparse(X)
            else np.einsum("nd,vd...->vn...", X, w, optimize=True)
        )
        loss, slope = _loss_and_slope(self.workload.loss, h - b[:, None], y)
        flat = w.reshape(len(w), -1)
        for_w = slope @ X if slope.ndim == 2 else np.einsum("nd,vn...->vd...", X, slope, optimize=True)
        for_w, for_b = for_w.reshape(flat.shape) / len(y), slope.mean(1).reshape(len(w), -1)
        if self.workload.penalty == "l1":
            value = loss.mean(1) + strength * np.abs(w).sum(1)
            feasible = np.abs(slope) * np.minimum(strength / np.abs(for_w).max(1), 1)[:, None]
            return value, value - np.mean(entr(feasible) + entr(1 - feasible), 1) + np.abs(for_b[:, 0] * b)
        squared = ((for_w + strength[:, None] * flat) ** 2).sum(1) + (for_b**2).sum(1)
        return loss.mean(1) + strength / 2 * (flat**2).sum(1), squared / (2 * strength)

    def gap(self, w: np.ndarray, b: np.ndarray) -> float:
        """The largest relative excess among lanes [values, folds]. Later folds may be left out."""
        values = [self._evaluate(fold, w[:, fold], b[:, fold])[0] for fold in range(w.shape[1])]
        return float(np.max(np.stack(values, axis=1) / self.minimum[:, : len(values)] - 1))
