"""Time jaxclass in this fresh process: `python -m benchmarks.ours NAME RESULT.npz`."""

import resource
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxclass as jc
from benchmarks.workloads import FOLDS, WORKLOADS


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage would report the parent's peak if that is higher.
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def size_in_bytes(X: Any) -> int:
    return sum(part.nbytes for part in ((X.data, X.indices, X.indptr) if hasattr(X, "indptr") else (X,)))


def main(name: str, out: str) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    warnings.simplefilter("ignore", jc.FitWarning)
    workload = WORKLOADS[name]
    X, y, X_test, y_test = workload.load()

    def timed() -> tuple[float, jc.CrossValidation]:
        begun = time.perf_counter()
        cv = jc.cross_validate(workload.grid(), X, y, folds=FOLDS, progress=False)
        return time.perf_counter() - begun, cv

    cold = timed()[0]
    peak = peak_bytes()
    warm, cv = timed()
    if warm < 1:
        warm = np.median([timed()[0] for _ in range(5)])
    w, b = (np.nan, np.nan) if workload.model else workload.hyperplanes(cv)
    np.savez(
        out,
        w=w,
        b=b,
        ids=cv.folds.ids[0],
        converged=cv.converged.all(),
        errors=cv.scores["error"],
        cold=cold,
        warm=warm,
        peak_bytes=peak,
        result_bytes=0 if y.ndim == 1 else cv.params(0, 0).w.nbytes * cv.converged.size,
        test_error=np.nan if X_test is None else np.mean(cv.refit().predict(X_test) != y_test),
        best=cv.best[workload.penalty],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
