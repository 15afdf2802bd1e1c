"""Optima of the convex objectives in NumPy and float64, by a method that shares nothing with jaxclass's.

Corners are rounded by softplus and by a hyperbola, ever more finely, with damped Newton steps at each stage.
The result is the objective of an actual point, so a fit that is above it is certainly off by that much.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax

_ROUNDINGS = 10.0 ** -np.arange(0, 10, 0.5)
_LENGTHS = 2.0 ** np.arange(4, -60, -1)


class Objective(NamedTuple):
    """Of theta `[features + 1, outputs]`, whose last row is the intercept."""

    loss: str  # "log", "exponential", "squared_hinge" or "hinge".
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    l2: float
    l1: float = 0.0

    def at(self, h: np.ndarray, w: np.ndarray, rounding: float = 0.0) -> float:
        """From the margins `[n, outputs]`."""
        penalty = self.l2 / 2 * np.sum(w**2) + self.l1 * np.hypot(w, rounding).sum()
        return float(np.average(self._losses(h, rounding), weights=self.weight) + penalty)

    def _losses(self, h: np.ndarray, rounding: float) -> np.ndarray:
        if h.shape[1] > 1:
            return -log_softmax(h, 1)[np.arange(len(h)), self.y]
        lead = (2 * self.y - 1) * h[:, 0]
        if self.loss == "log":
            return np.logaddexp(0, -lead)
        if self.loss == "exponential":
            return np.exp(np.minimum(-lead, 30)) * (1 + np.maximum(-lead - 30, 0))
        shortfall = rounding * np.logaddexp(0, (1 - lead) / rounding) if rounding else np.maximum(1 - lead, 0)
        return shortfall if self.loss == "hinge" else shortfall**2

    def derivatives(self, h: np.ndarray, rounding: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's slope `[n, outputs]`, and a root of its Hessian `[n, outputs, outputs]`."""
        if h.shape[1] > 1:
            p, eye = np.exp(log_softmax(h, 1)), np.eye(h.shape[1])
            return p - eye[self.y], np.sqrt(p)[..., None] * (eye - p[:, None])
        sign = 2 * self.y - 1
        lead = sign * h[:, 0]
        inside = expit((1 - lead) / rounding)
        corner = inside * expit((lead - 1) / rounding) / rounding
        shortfall = rounding * np.logaddexp(0, (1 - lead) / rounding)
        steepness, curvature = {
            "log": (expit(-lead), expit(-lead) * expit(lead)),
            "exponential": (np.exp(np.minimum(-lead, 30)),) * 2,
            "hinge": (inside, corner),
            "squared_hinge": (2 * shortfall * inside, 2 * inside**2 + 2 * shortfall * corner),
        }[self.loss]
        return (-sign * steepness)[:, None], np.sqrt(curvature)[:, None, None]


def minimum(J: Objective, outputs: int) -> float:
    centred = J.X - np.median(J.X, 0)
    A = np.column_stack([centred, np.ones(len(centred))])
    theta = np.zeros((A.shape[1], outputs))
    lowest = np.inf
    for rounding in _ROUNDINGS if J.l1 or "hinge" in J.loss else _ROUNDINGS[:1]:
        for _ in range(300):
            before = J.at(A @ theta, theta[:-1], rounding)
            theta = _improved(J, A, theta, rounding)
            # An outlier holds progress back for as long as its margin creeps, so gains must really vanish.
            if J.at(A @ theta, theta[:-1], rounding) >= before * (1 - 1e-15):
                break
        lowest = min(lowest, J.at((A.astype(np.longdouble) @ theta).astype(float), theta[:-1]))
    return lowest


def _improved(J: Objective, A: np.ndarray, theta: np.ndarray, rounding: float) -> np.ndarray:
    h = A @ theta
    share = J.weight / J.weight.sum()
    slope, root = J.derivatives(h, rounding)
    penalized = (np.arange(len(theta)) < len(theta) - 1)[:, None]
    hyperbola = np.hypot(theta, rounding)
    gradient = A.T @ (share[:, None] * slope) + penalized * (J.l2 + J.l1 / hyperbola) * theta
    ridge = penalized * (J.l2 + J.l1 * rounding**2 / hyperbola**3)
    rows = np.einsum("n,nko,nd->nkdo", np.sqrt(share), root, A).reshape(-1, theta.size)
    factor = np.linalg.qr(np.vstack([rows, np.diag(np.sqrt(ridge).ravel())]), "r")
    unit = 1 / np.maximum(np.linalg.norm(factor, axis=0), 1e-100)
    inverse = unit[:, None] * np.linalg.pinv(factor * unit, rcond=1e-14)
    step = -(inverse @ (inverse.T @ gradient.ravel())).reshape(theta.shape)
    # A shift of all intercepts changes no softmax, but would take the margins' digits.
    if theta.shape[1] > 1:
        step[-1] -= step[-1].mean()
    along = A @ step
    best, lowest = 0.0, J.at(h, theta[:-1], rounding)
    for length in _LENGTHS:
        value = J.at(h + length * along, (theta + length * step)[:-1], rounding)
        if value < lowest:
            best, lowest = length, value
        elif best:
            break
    return theta + best * step
