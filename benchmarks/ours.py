"""Time jaxclass in this fresh process: `python -m benchmarks.ours NAME [RESULT.npz]`.

With no file to write, it only fills the program cache, from other data of the workload's size.
"""

import resource
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxclass as jc
from benchmarks import edits
from benchmarks.workloads import FOLDS, WORKLOADS, Workload


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage would report the parent's peak if that is higher.
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def size_in_bytes(X: Any) -> int:
    if hasattr(X, "columns"):
        return int(X.memory_usage().sum())
    return sum(part.nbytes for part in ((X.data, X.indices, X.indptr) if hasattr(X, "indptr") else (X,)))


def main(name: str, out: str | None = None) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    workload = WORKLOADS[name]
    warnings.simplefilter("error" if workload.permutations and out else "ignore", jc.FitWarning)
    dataset = workload.load()

    def timed(X: Any, y: np.ndarray) -> tuple[float, Any]:
        if workload.edits:
            return edits.run(workload, X, y)
        begun = time.perf_counter()
        result = workload.run(X, y)
        return time.perf_counter() - begun, result

    X, y, _, _ = dataset
    if out is None:
        rows = np.random.default_rng(0).integers(len(y), size=len(y))
        timed(X.iloc[rows] if hasattr(X, "iloc") else X[rows], y[rows])
        return
    opening, _ = timed(X, y)
    peak = peak_bytes()
    warm, result = timed(X, y)
    if warm < 1:
        warm = np.median([timed(X, y)[0] for _ in range(5)])
    findings = (
        _edits_findings(workload, dataset, result) if workload.edits else _findings(workload, dataset, result)
    )
    np.savez(out, opening=opening, warm=warm, peak_bytes=peak, **findings)


def _edits_findings(workload: Workload, dataset: jc.datasets.Dataset, results: list[Any]) -> dict[str, Any]:
    found = _findings(workload, dataset, workload.run(dataset.X, dataset.y))
    for number, (edit, cv) in enumerate(
        zip(edits.edits(workload, dataset.X, dataset.y), results, strict=True)
    ):
        found[f"w{number}"], found[f"b{number}"] = edit.workload.hyperplanes(cv)
        found[f"ids{number}"] = cv.folds.ids[0]
    return found | {"converged": all(cv.converged.all() for cv in results)}


def _findings(workload: Workload, dataset: jc.datasets.Dataset, cv: Any) -> dict[str, Any]:
    """What the checks of accuracy and the tables need."""
    X, y, X_test, y_test = dataset
    found: dict[str, Any] = {"result_bytes": 0, "test_error": np.nan, "best": np.nan, "converged": True}
    if workload.permutations:  # A fit that did not converge would have raised.
        return found | {"errors": [[cv.score]], "ids": jc.kfold(jc.data(X, y), FOLDS).ids[0]}
    found |= {"errors": cv.scores[workload.metric], "ids": cv.folds.ids[0], "converged": cv.converged.all()}
    found["best"] = cv.best[workload.penalty]
    if workload.folds == "loo":
        found["held_out"] = [cv._outcomes.scores(value)[:, 0, 1] for value in range(workload.values)]
        found["iterations"] = cv.info.iterations
    elif not workload.model:
        found["w"], found["b"] = workload.hyperplanes(cv)
    if y.ndim == 2:
        found["result_bytes"] = cv.params(0, 0).w.nbytes * cv.converged.size
    if X_test is not None:
        found["test_error"] = np.mean(cv.refit().predict(X_test) != y_test)
    return found


if __name__ == "__main__":
    main(*sys.argv[1:])
