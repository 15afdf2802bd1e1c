"""Time workloads against their peers, check both sides' accuracy, and record the figures."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import other_objectives, report, resampling, tuning
from benchmarks.optimum import Optimum
from benchmarks.ours import size_in_bytes
from benchmarks.peers import Task
from benchmarks.workloads import WORKLOADS, Workload


def time_ours(workload: Workload, processes: int) -> list[dict[str, Any]]:
    """Each run has two new processes: a first, whose cache is empty, and a later one, whose cache is not."""

    def in_a_new_process(cache: Path, *out: Path) -> None:
        command = [sys.executable, "-m", "benchmarks.ours", workload.name, *out]
        subprocess.run(command, cwd=report.ROOT, env=os.environ | {"JAXCLASS_CACHE": str(cache)}, check=True)

    runs = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_a_new_process(folder / "filled")
        for run in range(processes):
            in_a_new_process(folder / f"empty{run}", folder / "first.npz")
            in_a_new_process(shutil.copytree(folder / "filled", folder / f"later{run}"), folder / "later.npz")
            first, later = (dict(np.load(folder / f"{state}.npz")) for state in ("first", "later"))
            runs.append(
                later
                | {"first": first["opening"], "later": later["opening"], "peak_bytes": first["peak_bytes"]}
            )
    return runs


def compare(workload: Workload, runs: list[dict[str, Any]]) -> dict[str, Any]:
    X, y, _, _ = workload.load()
    first = runs[0]
    result: dict[str, Any] = {
        key: float(np.median([run[key] for run in runs])) for key in (*report.STATES, "peak_bytes", "best")
    }
    result["setting"] = workload.penalty
    result["first_runs"] = [float(run["first"]) for run in runs]
    result["test_error"] = None if np.isnan(first["test_error"]) else float(first["test_error"])
    gram = 4 * len(y) ** 2 if "gamma" in workload.axes else 0
    result["bound_bytes"] = 4 * size_in_bytes(X) + int(first["result_bytes"]) + gram + 10**9
    result["error"] = float(first["errors"].mean(1).min())
    print(f"{workload.name}: {result}", file=sys.stderr, flush=True)
    if not all(run["converged"] for run in runs):
        raise SystemExit(f"{workload.name}: some fits did not converge")

    task = Task(workload, X, y, first["ids"])
    result |= {"gap": None, "peers": [], "everyday": None}
    if workload.name in resampling.COMPARISONS:
        return result | resampling.COMPARISONS[workload.name](task, runs) | {"best": None}
    if workload.edits:
        return result | tuning.after_edits(task, first)
    if workload.model is None:
        optimum = Optimum(
            workload, X, y, first["ids"], tolerance=1e-16 if workload.penalty == "l1" else 1e-12
        )
        result["gap"] = max(optimum.gap(run["w"], run["b"]) for run in runs)
        if not result["gap"] <= workload.required_gap:
            raise SystemExit(
                f"{workload.name}: jaxclass did not reach the optimum; its gap is {result['gap']:.1e}"
            )
        result["peers"] = (tuning.search_peers if workload.name == "small" else tuning.path_peers)(
            task, optimum
        )
        result["everyday"] = (
            None if workload.loss or workload.penalty == "l1" else tuning.everyday(task, optimum)
        )
    for peer in other_objectives.PEERS.get(workload.name, lambda task: [])(task):
        ours = float(first["errors"][:, : peer["folds"]].mean(1).min())
        if not other_objectives.is_as_good(workload.metric, ours, peer["error"]):
            raise SystemExit(
                f"{workload.name}: our score is {ours:.4f}, that of {peer['peer']} {peer['error']:.4f}"
            )
        result["peers"].append(peer | {"our_error": ours, "passed": True})
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(WORKLOADS)}; all by default"
    )
    parser.add_argument("--runs", type=int, default=3, help="fresh processes to time jaxclass in (default 3)")
    parser.add_argument(
        "--no-peers", action="store_true", help="print jaxclass's times only, and record nothing"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload named {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    chosen = [WORKLOADS[name] for name in options.names or WORKLOADS]
    try:
        for workload in chosen:
            workload.load()
    except FileNotFoundError as missing:
        parser.error(str(missing))

    # Ours go first, so that this process does not hold an accelerator's memory while they run.
    timings = [time_ours(workload, options.runs) for workload in chosen]
    for workload, runs in zip(chosen, timings, strict=True):
        if options.no_peers:
            for run in runs:
                print(workload.name, *(f"{state} {run[state]:.3g} s" for state in report.STATES), sep="; ")
        else:
            print(report.record(workload.name, compare(workload, runs)), flush=True)


if __name__ == "__main__":
    main()
