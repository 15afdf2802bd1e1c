"""The other tools. Each fits one fold's path and predicts its held-out rows, on the clock."""

import functools
import importlib
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.workloads import FOLDS, Workload


class Task(NamedTuple):
    workload: Workload
    X: Any
    y: np.ndarray
    ids: np.ndarray

    def split(self, fold: int) -> tuple[Any, np.ndarray, Any]:
        X, y, held_out = self.X[self.ids != fold], self.y[self.ids != fold], self.X[self.ids == fold]
        if self.workload.standardized:
            mean, scale = X.mean(0), np.where(X.std(0) > 0, X.std(0), 1)
            X, held_out = (X - mean) / scale, (held_out - mean) / scale
        return X, y, held_out


class Fits(NamedTuple):
    """One fold's fits, with h = w.x - b. `w` is None if the peer ran out of time."""

    seconds: float
    w: np.ndarray | None = None
    b: np.ndarray | None = None
    once: float = 0  # Compilation, which further folds would not repeat.


def fit_path(peer: str, task: Task, fold: int, tolerance: float, limit: float) -> Fits:
    with warnings.catch_warnings(action="ignore"):
        others = {"glmnet": _glmnet, "optax": _optax, "skglm": _skglm}
        return others.get(peer, functools.partial(_scikit_learn, peer))(task, fold, tolerance, limit)


def _hyperplane(fitted: Any) -> tuple[np.ndarray, np.ndarray]:
    return np.squeeze(fitted.coef_.T).astype(float), -np.squeeze(fitted.intercept_).astype(float)


def _scikit_learn(solver: str, task: Task, fold: int, tolerance: float, limit: float) -> Fits:
    begun = time.perf_counter()
    X, y, held_out = task.split(fold)
    model: Any = LogisticRegression(solver=solver, tol=tolerance, max_iter=10_000, warm_start=True)
    fits = []
    for l2 in task.workload.strengths:
        model.set_params(C=1 / (l2 * len(y))).fit(X, y).predict_proba(held_out)
        fits.append(_hyperplane(model))
        if time.perf_counter() - begun > limit:
            return Fits(limit)
    w, b = map(np.array, zip(*fits, strict=True))
    return Fits(time.perf_counter() - begun, w, b)


def _skglm(task: Task, fold: int, tolerance: float, limit: float) -> Fits:
    try:
        skglm = importlib.import_module("skglm")
    except ImportError:
        raise FileNotFoundError("skglm is not installed") from None

    def path() -> Fits:
        begun = time.perf_counter()
        X, y, held_out = task.split(fold)
        X, model, fits = (
            np.asfortranarray(X),
            skglm.SparseLogisticRegression(tol=tolerance, warm_start=True),
            [],
        )
        for l1 in task.workload.strengths:
            fits.append(_hyperplane(model.set_params(alpha=l1).fit(X, y)))
            np.matmul(held_out, fits[-1][0])
        w, b = map(np.array, zip(*fits, strict=True))
        return Fits(time.perf_counter() - begun, w, b)

    path()  # Numba compiles.
    return path()


def _optax(task: Task, fold: int, tolerance: float, limit: float) -> Fits:
    loss, solver = task.workload.loss, optax.lbfgs(memory_size=30)
    assert loss is not None

    def fit(theta: Any, X: Any, y: Any, l2: Any) -> Any:
        def objective(theta: Any) -> jax.Array:
            h = jnp.matmul(X, theta[:-1], precision="highest") - theta[-1]
            return loss(h, y).mean() + l2 / 2 * jnp.sum(theta[:-1] ** 2)

        def step(carry: Any) -> Any:
            theta, state = carry
            value, grad = optax.value_and_grad_from_state(objective)(theta, state=state)
            change, state = solver.update(grad, state, theta, value=value, grad=grad, value_fn=objective)
            return theta + change, state

        def unfinished(carry: Any) -> jax.Array:
            count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (count == 0) | ((count < 2000) & (jnp.linalg.norm(grad) > tolerance))

        return jax.lax.while_loop(unfinished, step, (theta, solver.init(theta)))[0]

    begun = time.perf_counter()
    X, y, held_out = task.split(fold)
    X, y, theta = jnp.asarray(X), jnp.asarray(2 * y - 1, jnp.float32), jnp.zeros(X.shape[1] + 1)
    compiling = time.perf_counter()
    compiled = jax.jit(fit).lower(theta, X, y, np.float32(1)).compile()
    once, fits = time.perf_counter() - compiling, []
    for l2 in task.workload.strengths:
        theta = compiled(theta, X, y, np.float32(l2))
        fits.append(np.asarray(theta))
        np.matmul(held_out, fits[-1][:-1])
        if time.perf_counter() - begun > limit:
            return Fits(limit)
    thetas = np.array(fits, float)
    return Fits(time.perf_counter() - begun - once, thetas[:, :-1], thetas[:, -1], once)


_GLMNET = """
suppressMessages(library(glmnet))
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y"); l2 <- read("l2"); X <- matrix(read("X"), length(y))
cat("ready\\n"); flush(stdout())
glmnet.control(fdev = 0, devmax = 1)
timed <- function() {
    begun <- Sys.time()
    fit <<- glmnet(X, y, "binomial", alpha = %d, lambda = l2, standardize = FALSE, thresh = %g)
    as.numeric(Sys.time() - begun, units = "secs")
}
seconds <- timed()
if (seconds < 1) seconds <- median(replicate(9, timed()))
writeBin(c(seconds, as.matrix(coef(fit))), "out")
"""


def _glmnet(task: Task, fold: int, tolerance: float, limit: float) -> Fits:
    X, y, _ = task.split(fold)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, array in (("X", X.T), ("y", y), ("l2", task.workload.strengths)):
            np.ascontiguousarray(array, float).tofile(folder / file)
        (folder / "fit.R").write_text(_GLMNET % (task.workload.penalty == "l1", tolerance))
        with subprocess.Popen(["Rscript", "fit.R"], cwd=folder, stdout=subprocess.PIPE) as process:
            if process.stdout is None or not process.stdout.readline():
                raise FileNotFoundError("R's glmnet package is not installed")
            try:
                process.wait(None if limit == np.inf else limit + 2)
            except subprocess.TimeoutExpired:
                process.kill()
                return Fits(limit)
        out = np.fromfile(folder / "out")
    coefficients = out[1:].reshape(task.workload.values, -1)
    return Fits(out[0], coefficients[:, 1:], -coefficients[:, 0])


def grid_search(task: Task, folds: int, jobs: int, **settings: Any) -> tuple[float, np.ndarray, np.ndarray]:
    """GridSearchCV's time for all folds, from the first `folds` of them, and every lane's w and b."""
    steps: list[Any] = [("scale", StandardScaler())] if task.workload.standardized else []
    pipeline = Pipeline([*steps, ("last", LogisticRegression(**settings))])
    splits = [(np.flatnonzero(task.ids != fold), np.flatnonzero(task.ids == fold)) for fold in range(folds)]
    # One C serves all folds, whose sizes differ by a row at most.
    C = 1 / task.workload.strengths / len(splits[0][0])
    fits: list[Any] = []

    def score(fitted: Any, X: np.ndarray, y: np.ndarray) -> float:
        fits.append(_hyperplane(fitted[-1]))
        return fitted.score(X, y)

    with warnings.catch_warnings(action="ignore"):
        begun = time.perf_counter()
        GridSearchCV(
            pipeline, {"last__C": C}, cv=splits, scoring=score, refit=bool(task.workload.edits), n_jobs=jobs
        ).fit(task.X, task.y)
        seconds = (time.perf_counter() - begun) * FOLDS / folds
    w, b = (np.array([fit[part] for fit in fits]) for part in (0, 1))
    return seconds, *(part.reshape(len(part) // folds, folds, *part.shape[1:]) for part in (w, b))  # pyright: ignore[reportReturnType]
