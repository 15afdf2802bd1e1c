"""Time workloads on whatever device JAX finds, beside one fit at a time in JAX and in PyTorch."""

import argparse
import dataclasses
import importlib
import json
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxclass as jc
from benchmarks import generated, report, torch_loops
from benchmarks.peers import Task
from benchmarks.tuning import CORES
from benchmarks.workloads import FOLDS, WORKLOADS

_IN_TORCH = {"dense": torch_loops.logistic, "softmax": torch_loops.logistic, "mlp": torch_loops.perceptrons}


def _forget_the_cache() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAXCLASS_CACHE"] = ""


def afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, which starts cold, and gives the device's memory back."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _forget_the_cache) as pool:
        return pool.submit(function, *arguments).result()


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    begun = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
        result = function()
    return time.perf_counter() - begun, result


def _load(name: str) -> tuple[Any, Any, str]:
    try:
        return *WORKLOADS[name].load()[:2], "real"
    except FileNotFoundError:
        return *WORKLOADS[name].load(generated.load)[:2], "generated"


def matrix_rate() -> float:
    """Operations a second, for float32 products in full precision."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    A, product = jnp.ones((size, size)), jax.jit(lambda A: jnp.matmul(A, A, precision="highest"))
    return 2 * size**3 / min(timed(lambda: product(A).block_until_ready())[0] for _ in range(6))


def _device() -> dict[str, Any]:
    return report.machine() | {"backend": jax.default_backend(), "flops": matrix_rate()}


def _in_jax(name: str, alone: bool, values: int | None = None) -> dict[str, Any]:
    """`alone` runs one fit at a time: compiled once, warm-started, and with all stages from one fit."""
    workload, (X, y, kind) = WORKLOADS[name], _load(name)
    workload = dataclasses.replace(workload, values=values or workload.values)
    options = {"max_lanes": workload.values if workload.counted else 1} if alone else {}
    (cold, _), (warm, cv) = (timed(lambda: workload.run(X, y, **options)) for _ in range(2))
    found = {"data": kind, "cold": cold, "warm": warm}
    if workload.permutations:
        return found | {"error": cv.score}
    if name in ("dense", "softmax", "custom"):  # Two products with X for each step of each fit.
        outputs = 1 if len(cv.classes) == 2 else len(cv.classes)
        found["flops"] = 4 * X.size * outputs * int(np.sum(cv.info.iterations)) / warm
    errors = cv.scores["error"]
    return found | {
        "error": errors.mean(1).min(),
        "first_fold": errors[:, 0].min(),
        "ids": np.asarray(cv.folds.ids[0]),
    }


def _in_torch(name: str, ids: np.ndarray, backend: str) -> dict[str, Any]:
    X, y, _ = _load(name)
    on_card = backend == "gpu" and importlib.import_module("torch").cuda.is_available()
    device = "cuda" if on_card else "cpu"
    seconds, errors = _IN_TORCH[name](Task(WORKLOADS[name], X, y, ids), 0, device, CORES)
    return {"seconds": FOLDS * seconds, "first_fold": min(errors), "device": device}


def measure(name: str, backend: str) -> dict[str, Any]:
    found = {"lanes": afresh(_in_jax, name, False)}
    if not WORKLOADS[name].permutations:
        found["alone"] = afresh(_in_jax, name, True)
    ids, *_ = [side.pop("ids", None) for side in found.values()]
    if name in _IN_TORCH and find_spec("torch"):
        found["torch"] = afresh(_in_torch, name, ids, backend)
    return found


def table(results: dict[str, Any], device: dict[str, Any]) -> str:
    rows = []
    for name, found in results.items():
        ours, alone, torch = found["lanes"], found.get("alone"), found.get("torch")
        times = [f"{side['cold']:.3g} s, {side['warm']:.3g} s" if side else "-" for side in (ours, alone)]
        in_torch = "-"
        if torch:
            errors = f"error {torch['first_fold']:.2%} against our {ours['first_fold']:.2%}"
            in_torch = f"{torch['seconds']:.3g} s on {torch['device']} ({errors})"
        share = f"{ours['flops'] / device['flops']:.0%}" if "flops" in ours else "-"
        rows.append([f"`{name}`", ours["data"], *times, in_torch, share, f"{ours['error']:.2%}"])
    header = "Workload|Data|Lanes: cold, warm|One at a time: cold, warm|PyTorch|Share of the rate|Error"
    about = f"{device['hardware']}; {device['versions']}; {device['flops'] / 1e9:,.0f} GFLOP/s in float32."
    return "\n".join([about, "", *report.table(header, rows)])


def plot(curves: dict[str, list[float]], lanes: list[int], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((5.5, 3.6), layout="constrained")
    ax = figure.subplots()
    for name, seconds in curves.items():
        ax.loglog(lanes, seconds, "o-", label=name)
    ax.set(xlabel="fits (5 folds x values of l2)", ylabel="seconds, warm", title=title)
    ax.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(WORKLOADS)}; all by default"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("build"), help="for the JSON and the plot (default: build)"
    )
    parser.add_argument(
        "--values",
        type=int,
        nargs="*",
        default=[1, 4, 16, 64],
        help="the grids of `dense` to plot; none for no plot",
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload named {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")
    if min(options.values, default=1) < 1:
        parser.error("--values must be at least 1")
    options.out.mkdir(parents=True, exist_ok=True)
    device, results, curves = afresh(_device), {}, {}

    def save() -> None:
        figures = {"device": device, "workloads": results, "values": options.values, "curves": curves}
        (options.out / "accelerator.json").write_text(json.dumps(figures, indent=2) + "\n")

    for name in options.names or WORKLOADS:
        results[name] = measure(name, device["backend"])
        print(
            f"{name}, on {results[name]['lanes']['data']} data: {results[name]['lanes']['warm']:.3g} s",
            flush=True,
        )
        save()
    print(table(results, device), flush=True)
    if options.values:
        runs = {
            alone: [afresh(_in_jax, "dense", alone, values) for values in options.values]
            for alone in (False, True)
        }
        curves |= {
            "one at a time" if alone else "lanes": [run["warm"] for run in runs[alone]] for alone in runs
        }
        save()
        title = f"dense, {runs[False][0]['data']} data: {device['hardware'].partition(';')[0]}"
        plot(curves, [FOLDS * values for values in options.values], title, options.out / "lanes.png")


if __name__ == "__main__":
    main()
