"""Logistic regression on sets that no workload uses: `python -m benchmarks.other_data [NAME...]`."""

import functools
import sys
import warnings
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.special import log_softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import jaxclass as jc
from benchmarks import report, tuning
from benchmarks.timing import afresh, timed

L2 = 1e-4
NAMES = ("a9a", "w8a", "letter", "newsgroups", "cifar10")


def load(name: str) -> tuple[Any, np.ndarray]:
    X, y, _, _ = jc.datasets.load(name)
    if name == "newsgroups":
        X = TfidfVectorizer(min_df=5).fit_transform(X)
    elif name == "letter":
        X = (X - X.mean(0)) / X.std(0)
    elif name == "cifar10":  # Aeroplanes against the rest.
        X, y = X[:10_000].reshape(10_000, -1) / np.float32(255), y[:10_000] == 0
    return X, np.unique(y, return_inverse=True)[1]


def objective(X: Any, y: np.ndarray, w: Any, b: Any) -> float:
    """In float64, for h = w.x - b."""
    w = np.asarray(w, float)
    h = X @ w - np.asarray(b, float)
    log_p = log_softmax(h if h.ndim == 2 else np.stack([0 * h, h], 1), 1)
    return float(L2 / 2 * np.sum(w**2) - log_p[np.arange(len(y)), y].mean())


def _quickest_peer(X: Any, y: np.ndarray, minimum: float) -> dict[str, Any]:
    def attempt(solver: str, tolerance: float) -> dict[str, Any]:
        peer: Any = LogisticRegression(solver=solver, tol=tolerance, max_iter=10_000)
        peer.set_params(C=1 / (L2 * len(y)))
        with warnings.catch_warnings(action="ignore"):
            seconds = timed(lambda: peer.fit(X, y))[0]
        gap = objective(X, y, np.squeeze(peer.coef_.T), -np.squeeze(peer.intercept_)) / minimum - 1
        return {"peer": solver, "seconds": seconds, "gap": gap}

    outputs = 1 if y.max() == 1 else y.max() + 1
    solvers = ["newton-cg", "lbfgs"] + ["newton-cholesky"] * bool(X.shape[1] * outputs < 5000)
    required = 1e-3 if issparse(X) else 1e-4
    tuned = [tuning.loosest(2e-4, required, functools.partial(attempt, solver)) for solver in solvers]
    return min((peer for peer in tuned if peer["passed"]), key=lambda peer: peer["seconds"])


def measure(name: str) -> list[str]:
    X, y = load(name)
    grid = jc.grid(jc.logistic, l2=np.logspace(-1, -5, 10))
    (cold, _), (warm, cv) = (
        timed(lambda: jc.cross_validate(grid, X, y, 5, progress=False)) for _ in range(2)
    )
    fits = [timed(lambda: jc.fit(jc.logistic(L2), X, y)) for _ in range(3)]
    seconds, ours = min(fit[0] for fit in fits), fits[0][1].params
    tight = jc.fit(jc.logistic(L2, tolerance=1e-8), X, y).params
    minimum = objective(X, y, tight.w, tight.b)
    peer = _quickest_peer(X, y, minimum)
    return [
        f"`{name}`",
        f"{X.shape[0]:,} x {X.shape[1]:,}{', sparse' * issparse(X)}; {y.max() + 1}",
        f"{cold:.2g} s, {warm:.2g} s",
        f"{cv.converged.sum()} of {cv.converged.size}",
        f"{seconds:.2g} s ({objective(X, y, ours.w, ours.b) / minimum - 1:.0e})",
        f"{peer['seconds']:.2g} s ({peer['gap']:.0e}), {peer['peer']}",
    ]


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        raise SystemExit(f"no set named {', '.join(unknown)}; there are {', '.join(NAMES)}")
    header = "Set|Shape; classes|Grid: cold, warm|Converged|One fit, warm (gap)|scikit-learn (gap)"
    print(*report.table(header, []), sep="\n")
    for name in names or NAMES:
        print(report.table(header, [afresh(measure, name)])[-1], flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
