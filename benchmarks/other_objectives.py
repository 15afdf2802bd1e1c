"""Peers that minimize something a little different, and so are compared by their held-out error."""

import itertools
import re
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.datasets import dump_svmlight_file
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from benchmarks import boosting_peers, torch_loops
from benchmarks.peers import Task
from benchmarks.tuning import CORES
from benchmarks.workloads import BATCH, EPOCHS, FOLDS, HIDDEN


def is_as_good(metric: str, ours: float, peers: float) -> bool:
    """Within half a point of the peer's cross-validated error, or 2% of its log-loss."""
    return ours <= (1.02 * peers if metric == "log_loss" else peers + 0.005)


def _in_parallel(name: str, one_fold: Callable[[Task, int], tuple[float, Any]], task: Task) -> dict[str, Any]:
    """One fold for each process, multiplied up. The error is the best candidate's on those folds."""
    processes = min(CORES, FOLDS)
    runs: Any = joblib.Parallel(processes)(joblib.delayed(one_fold)(task, fold) for fold in range(processes))
    seconds, errors = zip(*runs, strict=True)
    return {
        "peer": name,
        "processes": processes,
        "folds": processes,
        "seconds": float(np.mean(seconds) * FOLDS / processes),
        "error": float(np.mean(errors, 0).min()),
    }


def _liblinear_topics(task: Task, fold: int) -> tuple[float, Any]:
    begun = time.perf_counter()
    X, Y, held_out = task.split(fold)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    truth, errors = task.y[task.ids == fold], []
    for l2 in task.workload.strengths:
        model, guess = (
            LinearSVC(C=1 / (l2 * len(Y)), tol=0.1),
            np.zeros_like(truth),
        )  # LIBLINEAR's own default.
        with warnings.catch_warnings(action="ignore"):
            for topic in np.flatnonzero(Y.any(0)):
                model.fit(X, Y[:, topic])
                guess[:, topic] = held_out @ model.coef_[0] + model.intercept_ > 0
        errors.append(np.mean(guess != truth))
    return time.perf_counter() - begun, errors


def _svc(task: Task, fold: int) -> tuple[float, Any]:
    """On a precomputed kernel, which is eight times as quick as with its own."""
    begun = time.perf_counter()
    X, y, held_out = task.split(fold)
    errors = []
    for gamma in task.workload.axes["gamma"]:
        gram = rbf_kernel(X, X, gamma).astype(float)
        to_held_out = rbf_kernel(held_out, X, gamma).astype(float)
        for l2 in task.workload.strengths:
            fitted = SVC(C=1 / (l2 * len(y)), kernel="precomputed").fit(gram, y)
            errors.append(1 - fitted.score(to_held_out, task.y[task.ids == fold]))
    return time.perf_counter() - begun, errors


def _tree_search(task: Task, fold: int) -> tuple[float, Any]:
    begun, split = time.perf_counter(), (np.flatnonzero(task.ids != fold), np.flatnonzero(task.ids == fold))
    depths = {"max_depth": task.workload.strengths}
    search = GridSearchCV(DecisionTreeClassifier(random_state=0), depths, cv=[split], refit=False)
    errors = 1 - search.fit(task.X, task.y).cv_results_["mean_test_score"]
    return time.perf_counter() - begun, errors


def _staged_boosting(task: Task, fold: int) -> tuple[float, Any]:
    begun = time.perf_counter()
    (X, y, held_out), truth = task.split(fold), task.y[task.ids == fold]
    fitted = AdaBoostClassifier(n_estimators=task.workload.values, random_state=0).fit(X, y)
    errors = [np.mean(guess != truth) for guess in fitted.staged_predict(held_out)]
    return time.perf_counter() - begun, errors


def _forests(task: Task, fold: int) -> tuple[float, Any]:
    begun = time.perf_counter()
    X, y, held_out = task.split(fold)
    errors = []
    for point in task.workload.drawn:
        settings: Any = {
            "max_depth": point["depth"],
            "max_features": point["features"],
            "min_weight_fraction_leaf": point["min_leaf"],
        }
        fitted = RandomForestClassifier(task.workload.step, random_state=0, **settings).fit(X, y)
        errors.append(1 - fitted.score(held_out, task.y[task.ids == fold]))
    return time.perf_counter() - begun, errors


def _boosters(task: Task) -> list[dict[str, Any]]:
    peers = {"LightGBM": boosting_peers.lightgbm, "XGBoost": boosting_peers.xgboost}
    found = [
        _in_parallel(name, one_fold, task) for name, one_fold in peers.items() if find_spec(name.lower())
    ]
    return [peer | {"metric": "log_loss"} for peer in found]


def _rates_and_penalties(task: Task) -> Iterator[tuple[float, float]]:
    return itertools.product(task.workload.axes["learning_rate"], task.workload.strengths)


def _mlp_classifier(task: Task, fold: int) -> tuple[float, Any]:
    begun = time.perf_counter()
    (X, y, held_out), errors = task.split(fold), []
    for rate, l2 in _rates_and_penalties(task):
        settings: Any = {"alpha": l2 * BATCH, "batch_size": BATCH, "max_iter": EPOCHS, "random_state": 0}
        with warnings.catch_warnings(action="ignore"):
            fitted = MLPClassifier((HIDDEN,), learning_rate_init=rate, **settings).fit(X, y)
        errors.append(1 - fitted.score(held_out, task.y[task.ids == fold]))
    return time.perf_counter() - begun, errors


def _perceptrons(task: Task) -> list[dict[str, Any]]:
    peers = {"MLPClassifier": _mlp_classifier} | (
        {"PyTorch": torch_loops.perceptrons} if find_spec("torch") else {}
    )
    return [_in_parallel(name, one_fold, task) for name, one_fold in peers.items()]


def _liblinear_search(task: Task) -> list[dict[str, Any]]:
    """With its own folds and values of C. Reading the file is taken off; the rest is split over cores."""
    if (program := shutil.which("liblinear-train")) is None:
        return []
    with tempfile.TemporaryDirectory() as folder:
        dump_svmlight_file(task.X, task.y, str(Path(folder) / "rows"), zero_based=False)

        def timed(*options: str) -> tuple[float, str]:
            begun = time.perf_counter()
            done = subprocess.run(
                [program, "-s", "0", "-B", "1", *options, "rows"],
                cwd=folder,
                capture_output=True,
                text=True,
                check=True,
            )
            return time.perf_counter() - begun, done.stdout

        first = FOLDS / (FOLDS - 1) / len(task.y) / task.workload.strengths[0]
        (reading, _), (seconds, output) = timed("-e", "1e9"), timed("-C", "-v", str(FOLDS), "-c", str(first))
    error = 1 - float(re.findall(r"CV accuracy = ([\d.]+)", output)[-1]) / 100
    return [
        {
            "peer": "liblinear -C",
            "processes": CORES,
            "folds": FOLDS,
            "seconds": (seconds - reading) / CORES,
            "error": error,
        }
    ]


PEERS: dict[str, Callable[[Task], list[dict[str, Any]]]] = {
    "sparse": _liblinear_search,
    "topics": lambda task: [_in_parallel("LIBLINEAR", _liblinear_topics, task)],
    "kernel": lambda task: [_in_parallel("SVC on a precomputed kernel", _svc, task)],
    "tree": lambda task: [_in_parallel("GridSearchCV of a tree", _tree_search, task)],
    "boost": lambda task: [_in_parallel("AdaBoostClassifier, staged", _staged_boosting, task)],
    "forest": lambda task: [_in_parallel("RandomForestClassifier", _forests, task)],
    "gradient": _boosters,
    "gradient50": _boosters,
    "mlp": _perceptrons,
}
