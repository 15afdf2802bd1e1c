"""Find each peer's best showing: the loosest tolerance that passes, on threads or on processes."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np

from benchmarks.edits import edits
from benchmarks.optimum import Optimum
from benchmarks.peers import Task, fit_path, grid_search
from benchmarks.workloads import FOLDS

_LADDER = [digit * 10.0**power for power in range(-2, -12, -1) for digit in (5, 2, 1)]
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def loosest(start: float, required: float, attempt: Callable[[float], dict[str, Any]]) -> dict[str, Any]:
    """Walk the ladder from `start` to where failing turns into passing, or until time runs out."""
    rung, tried = int(np.argmin(np.abs(np.log(np.array(_LADDER) / start)))), {}
    while rung not in tried and 0 <= rung < len(_LADDER):
        result = tried[rung] = {"tolerance": float(f"{_LADDER[rung]:.0e}")} | attempt(_LADDER[rung])
        print("   ", result, file=sys.stderr, flush=True)
        result["passed"] = result["gap"] is not None and result["gap"] <= required
        rung += -1 if result["passed"] or result["gap"] is None else 1
    finished = [result for result in tried.values() if result["passed"]]
    return min(finished, key=lambda r: r["seconds"]) if finished else tried[max(tried)]


def path_peers(task: Task, optimum: Optimum) -> list[dict[str, Any]]:
    """Warm-started paths, timed on one fold for each process and multiplied up.

    A peer is stopped, with no gap, once it is slower than the fastest so far.
    """
    results, fastest = [], np.inf
    for peer, start in task.workload.peers.items():
        print(f"  {peer}", file=sys.stderr)
        # glmnet and skglm have no threads, and JAX's cannot be limited.
        at_once = min(CORES, FOLDS)
        modes = {"glmnet": [at_once], "skglm": [at_once], "optax": [1]}.get(peer, sorted({1, at_once}))

        def attempt(
            tolerance: float, processes: int, peer: str = peer, limit: float = np.inf
        ) -> dict[str, Any]:
            run = joblib.delayed(fit_path)
            calls = [run(peer, task, fold, tolerance, limit * processes / FOLDS) for fold in range(processes)]
            fits: Any = joblib.Parallel(processes)(calls)
            seconds = np.mean([fit.seconds for fit in fits]) * FOLDS / processes + fits[0].once
            timed_out = any(fit.w is None for fit in fits)
            gap = None if timed_out else optimum.gap(fits[0].w[:, None], fits[0].b[:, None])
            return {"peer": peer, "processes": processes, "seconds": float(seconds), "gap": gap}

        try:
            quickest = functools.partial(attempt, processes=modes[-1], limit=fastest)
            best = loosest(start, task.workload.required_gap, quickest)
        except FileNotFoundError as missing:
            print(f"    skipped: {missing}", file=sys.stderr)
            continue
        fastest = min(fastest, best["seconds"]) if best["passed"] else fastest
        for processes in modes[:-1]:
            other = attempt(best["tolerance"], processes, limit=fastest)
            print("   ", other, file=sys.stderr, flush=True)
            if (
                other["seconds"] < best["seconds"]
                and other["gap"] is not None
                and other["gap"] <= task.workload.required_gap
            ):
                best, fastest = best | other | {"passed": True}, min(fastest, other["seconds"])
        results.append(best)
    return results


def search_peers(task: Task, optimum: Optimum) -> list[dict[str, Any]]:
    """GridSearchCV with each solver, on all folds. Times are medians of three."""
    results = []
    for solver, start in task.workload.peers.items():

        def attempt(tolerance: float, jobs: int = 1, solver: str = solver) -> dict[str, Any]:
            runs = [
                grid_search(task, FOLDS, jobs, solver=solver, tol=tolerance, max_iter=10_000)
                for _ in range(3)
            ]
            gap = optimum.gap(*runs[0][1:]) if jobs == 1 else None
            seconds = float(np.median([run[0] for run in runs]))
            return {"peer": f"GridSearchCV, {solver}", "processes": jobs, "seconds": seconds, "gap": gap}

        best = loosest(start, task.workload.required_gap, attempt)
        spread = attempt(best["tolerance"], CORES)
        results.append(best | spread | {"gap": best["gap"]} if spread["seconds"] < best["seconds"] else best)
    return results


def after_edits(task: Task, run: dict[str, Any]) -> dict[str, Any]:
    """Our worst gap on any edit, and GridSearchCV's time for all, as it was tuned on the original."""
    tasks = [
        Task(*edit, run[f"ids{number}"]) for number, edit in enumerate(edits(task.workload, task.X, task.y))
    ]
    gaps = [
        Optimum(*each, 1e-12).gap(run[f"w{number}"], run[f"b{number}"]) for number, each in enumerate(tasks)
    ]
    if not max(gaps) <= task.workload.required_gap:
        raise SystemExit(f"edits: jaxclass did not reach the optimum; its gap is {max(gaps):.1e}")
    peers = []
    for solver, peer in zip(task.workload.peers, search_peers(task, Optimum(*task, 1e-12)), strict=True):
        settings = {"solver": solver, "tol": peer["tolerance"], "max_iter": 10_000}
        seconds = sum(grid_search(each, FOLDS, peer["processes"], **settings)[0] for each in tasks)
        peers.append(peer | {"seconds": seconds})
    return {"gap": max(gaps), "peers": peers}


def everyday(task: Task, optimum: Optimum) -> dict[str, Any]:
    """GridSearchCV at scikit-learn's defaults; on one fold, multiplied up, unless the data is small."""
    seconds, w, b = grid_search(task, FOLDS if task.X.size < 10**5 else 1, 1)
    return {"seconds": seconds, "gap": optimum.gap(w, b)}
