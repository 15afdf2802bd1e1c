"""Time workloads on whatever device JAX finds, beside one fit at a time in JAX and in PyTorch."""

import argparse
import collections
import functools
import importlib
import json
import multiprocessing
import os
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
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


MINUTES = 8  # That each command for an accelerator may take.
_REHEARSAL = "JAXCLASS_BENCHMARK_REHEARSAL"  # A variable, so that new processes see it.
_REHEARSED_ROWS = 1000
_SWEPT = "dense"


def force_accelerator_forms() -> None:
    """The CPU runs what an accelerator would, except inside `jax.default_device`."""
    jax.default_backend = lambda: "gpu"


def _start_cold() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAXCLASS_CACHE"] = ""
    if _REHEARSAL in os.environ:
        force_accelerator_forms()


def afresh(function: Callable[..., Any], *arguments: Any, seconds: float | None = None) -> Any:
    """In a process of its own, which starts cold and gives the device's memory back, or is ended in time."""
    with multiprocessing.get_context("spawn").Pool(1, _start_cold) as pool:
        return pool.apply_async(function, arguments).get(seconds)


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    begun = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
        result = function()
    return time.perf_counter() - begun, result


def _load(name: str) -> tuple[Any, Any, str]:
    try:
        X, y, *_ = WORKLOADS[name].load()
        kind = "real"
    except FileNotFoundError:
        X, y, *_ = WORKLOADS[name].load(generated.load)
        kind = "generated"
    if _REHEARSAL in os.environ:
        return X[:_REHEARSED_ROWS], y[:_REHEARSED_ROWS], f"{kind}, cut short"
    return X, y, kind


def matrix_rate() -> float:
    """Operations a second, for float32 products in full precision."""
    size = 2048 if jax.devices()[0].platform == "cpu" else 8192
    A, product = jnp.ones((size, size)), jax.jit(lambda A: jnp.matmul(A, A, precision="highest"))
    return 2 * size**3 / min(timed(lambda: product(A).block_until_ready())[0] for _ in range(6))


def _device() -> dict[str, Any]:
    return report.machine() | {"backend": jax.devices()[0].platform, "flops": matrix_rate()}


def _in_jax(name: str, alone: bool) -> dict[str, Any]:
    """`alone` runs one fit at a time: compiled once, warm-started, and with all stages from one fit."""
    workload, (X, y, kind) = WORKLOADS[name], _load(name)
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


def _by_width(widths: list[int]) -> dict[int, float]:
    """Warm seconds for tiles of so many lanes."""
    X, y, _ = _load(_SWEPT)
    runs = {width: functools.partial(WORKLOADS[_SWEPT].run, X, y, max_lanes=width) for width in widths}
    return {width: min(timed(run)[0] for _ in range(2)) for width, run in runs.items()}


def jobs(
    names: list[str], widths: list[int], results: dict[str, Any], backend: str
) -> Iterator[tuple[str, str, Callable[[], Any]]]:
    """Each workload, side and call, the most telling first. PyTorch takes its folds from the `results`."""
    yield from ((name, "lanes", functools.partial(_in_jax, name, False)) for name in names)
    if widths:
        yield _SWEPT, "widths", functools.partial(_by_width, widths)
    for name in names:
        if name in _IN_TORCH and "lanes" in results[name] and find_spec("torch"):
            yield name, "torch", functools.partial(_in_torch, name, results[name]["lanes"]["ids"], backend)
    without_shuffles = (name for name in names if not WORKLOADS[name].permutations)
    yield from ((name, "alone", functools.partial(_in_jax, name, True)) for name in without_shuffles)


def _without_folds(results: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _without_folds(value) if isinstance(value, dict) else value
        for name, value in results.items()
        if name != "ids"
    }


def table(results: dict[str, Any], device: dict[str, Any]) -> str:
    rows = []
    for name, found in results.items():
        if "lanes" not in found:
            continue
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"any of {', '.join(WORKLOADS)}; all by default")
    add("--out", type=Path, default=Path("build"), help="for the JSON (default: build)")
    add("--widths", type=int, nargs="*", default=[5, 25, 100], help=f"lanes in a tile of `{_SWEPT}`")
    add(
        "--minutes", type=float, default=MINUTES, help=f"for all; one run gets a quarter (default: {MINUTES})"
    )
    add("--rehearse", action="store_true", help="run the accelerator's forms on the CPU, on few rows")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload named {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")
    if options.rehearse:
        os.environ[_REHEARSAL] = "1"
    options.out.mkdir(parents=True, exist_ok=True)
    allowed = 60 * options.minutes
    deadline = time.monotonic() + allowed - 5
    device = afresh(_device) | {"rehearsal": options.rehearse}
    results: dict[str, Any] = collections.defaultdict(dict)
    unfinished = {}
    for name, side, call in jobs(
        options.names or list(WORKLOADS), options.widths, results, device["backend"]
    ):
        seconds = min(deadline - time.monotonic(), allowed / 4)
        try:
            if seconds <= 0:
                raise multiprocessing.TimeoutError
            results[name][side] = afresh(call, seconds=seconds)
        except multiprocessing.TimeoutError:
            unfinished[f"{name}, {side}"] = "out of time"
        except Exception:  # The other workloads are still worth their turn.
            unfinished[f"{name}, {side}"] = traceback.format_exc()
        found = _without_folds(results)
        print(f"{name}, {side}: {unfinished.get(f'{name}, {side}') or found[name][side]}", flush=True)
        figures = {"device": device, "workloads": found, "unfinished": unfinished}
        (options.out / "accelerator.json").write_text(json.dumps(figures, indent=2) + "\n")
    print(table(results, device))


if __name__ == "__main__":
    main()
