"""The peers of `loo` and `permute`, which are timed on a part of the job and multiplied up."""

import copy
import time
import warnings
from typing import Any

import jax
import joblib
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxclass as jc
from benchmarks import tuning
from benchmarks.optimum import Optimum
from benchmarks.peers import Task
from benchmarks.tuning import CORES
from benchmarks.workloads import FOLDS
from jaxclass.core.folds import seed_of

REQUIRED = 1e-3  # The most by which a held-out score may differ from a tight refit's.
_ROWS, _PERMUTATIONS = 100, 10


def _logistic(solver: str, tolerance: float) -> Any:
    return LogisticRegression(solver=solver, tol=tolerance, max_iter=10_000, warm_start=True)


def _refits(task: Task, rows: np.ndarray, solver: str, tolerance: float) -> tuple[float, np.ndarray]:
    """Seconds for each row, and its scores `[rows, values]` from fits that start at those to all rows."""
    X, y, strengths, scores = task.X.astype(float), task.y, task.workload.strengths, []
    with warnings.catch_warnings(action="ignore"):
        Z = StandardScaler().fit_transform(X)
        starts = [
            _logistic("newton-cholesky", 1e-10).set_params(C=1 / (l2 * len(y))).fit(Z, y) for l2 in strengths
        ]
        begun = time.perf_counter()
        for row in rows:
            Z, labels, held_out = task._replace(X=X, ids=np.arange(len(y))).split(row)
            for l2, start in zip(strengths, starts, strict=True):
                model = copy.copy(start).set_params(solver=solver, tol=tolerance, C=1 / (l2 * len(labels)))
                scores.append(model.fit(Z, labels).decision_function(held_out)[0])
    return (time.perf_counter() - begun) / len(rows), np.reshape(scores, (len(rows), -1))


def leave_one_out(task: Task, runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Ours is checked on the peer's rows, and on the 20 whose fits took us the most iterations."""
    rows = np.linspace(0, len(task.y) - 1, _ROWS).astype(int)
    checked = np.append(rows, np.argsort(runs[0]["iterations"].sum(0))[-20:])
    tight = _refits(task, checked, "newton-cholesky", 1e-13)[1]
    ours = max(float(np.abs(run["held_out"].T[checked] - tight).max()) for run in runs)
    if not ours <= REQUIRED:
        raise SystemExit(f"loo: a held-out score is {ours:.1e} from a tight refit's")

    def attempt(solver: str, tolerance: float) -> dict[str, Any]:
        calls = (
            joblib.delayed(_refits)(task, some, solver, tolerance) for some in np.array_split(rows, CORES)
        )
        done: Any = joblib.Parallel(CORES)(calls)
        gap = float(np.abs(np.concatenate([scores for _, scores in done]) - tight[:_ROWS]).max())
        seconds = float(np.mean([each for each, _ in done])) * len(task.y) / CORES
        return {"peer": solver, "processes": CORES, "seconds": seconds, "gap": gap}

    peers = [
        tuning.loosest(start, REQUIRED, lambda tolerance, solver=solver: attempt(solver, tolerance))
        for solver, start in task.workload.peers.items()
    ]
    return {"gap": ours, "peers": peers}


class _Logistic(LogisticRegression):
    """C is 1 / l2, whatever the number of rows, so that the refit has the penalty that was chosen."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Any:
        return super().fit(X, y, np.full(len(y), 1 / len(y)))


class _Tuned(ClassifierMixin, BaseEstimator):
    """Scales each inner fold once, and warm-starts down the path. X's first column is the row's number."""

    def __init__(self, strengths: Any, inner: Any, solver: str | None, tolerance: float) -> None:
        self.strengths, self.inner, self.solver, self.tolerance = strengths, inner, solver, tolerance

    def fit(self, X: Any, y: Any) -> "_Tuned":
        ids, X, self.classes_ = self.inner[tuple(X[:, 0].astype(int))], X[:, 1:], np.unique(y)
        with warnings.catch_warnings(action="ignore"):
            if self.solver is None:
                grid = {"_logistic__C": 1 / self.strengths}
                search = GridSearchCV(
                    make_pipeline(StandardScaler(), _Logistic()), grid, cv=PredefinedSplit(ids)
                )
                self.fitted_: Any = search.fit(X, y)
                return self
            errors = np.mean([self._path(X, y, ids != fold) for fold in range(FOLDS)], 0)
            last = _logistic(self.solver, self.tolerance)
            last.set_params(C=1 / (self.strengths[errors.round(9).argmin()] * len(y)))
            self.fitted_ = make_pipeline(StandardScaler(), last).fit(X, y)
        return self

    def _path(self, X: Any, y: Any, train: np.ndarray) -> list[float]:
        Z, model = (
            np.asarray(StandardScaler().fit(X[train]).transform(X)),
            _logistic(str(self.solver), self.tolerance),
        )
        rows, held_out = Z[train], Z[~train]
        fits = (model.set_params(C=1 / (l2 * len(rows))).fit(rows, y[train]) for l2 in self.strengths)
        return [float(np.mean(fitted.predict(held_out) != y[~train])) for fitted in fits]

    def predict(self, X: Any) -> Any:
        return self.fitted_.predict(X[:, 1:])


def permutations(task: Task, runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Each solver gets the loosest tolerance that passes on the outer folds' paths, and our inner folds."""
    workload, inner = task.workload, {}
    data = jc.data(task.X, task.y).replace(y=np.zeros(len(task.y), int))
    for fold in range(FOLDS):
        seed, train = seed_of(jax.random.fold_in(jax.random.key(0), fold)), task.ids != fold
        inner[tuple(np.flatnonzero(train))] = np.asarray(
            jc.kfold(data.replace(weight=train), FOLDS, seed).ids[0]
        )[train]
    X, ours = np.column_stack([np.arange(len(task.y)), task.X]), float(runs[0]["errors"].item())

    def timed(name: str, solver: str | None, tolerance: float) -> dict[str, Any]:
        model = _Tuned(workload.strengths, inner, solver, tolerance)
        begun = time.perf_counter()
        score = permutation_test_score(
            model, X, task.y, cv=PredefinedSplit(task.ids), n_permutations=_PERMUTATIONS, n_jobs=CORES
        )[0]
        # It scores the true labels first, on one core.
        seconds = (time.perf_counter() - begun) * (workload.permutations + 1) / (_PERMUTATIONS + CORES)
        return {
            "peer": name,
            "seconds": seconds,
            "error": 1 - float(score),
            "our_error": ours,
            "passed": True,
        }

    paths = tuning.path_peers(task, Optimum(workload, task.X, task.y, task.ids, 1e-14))
    peers = [
        timed(f"warm {path['peer']} at {path['tolerance']:.0e}", path["peer"], path["tolerance"])
        for path in paths
        if path["passed"]
    ]
    peers.append(timed("GridSearchCV at its defaults", None, 0))
    if any(ours > peer["error"] + 0.005 for peer in peers):
        raise SystemExit(f"permute: jaxclass errs on {ours:.2%}, which is more than a peer: {peers}")
    return {"peers": peers}


COMPARISONS = {"loo": leave_one_out, "permute": permutations}
