"""Time workloads on whatever device JAX finds, beside one fit at a time in JAX and in PyTorch."""

import argparse
import collections
import dataclasses
import functools
import importlib
import json
import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import generated, report, torch_loops
from benchmarks.peers import Task
from benchmarks.timing import afresh, matrix_rate, timed
from benchmarks.tuning import CORES
from benchmarks.workloads import FOLDS, WORKLOADS, Workload

_IN_TORCH = {"dense": torch_loops.logistic, "softmax": torch_loops.logistic, "mlp": torch_loops.perceptrons}
_ALONE = ("dense", "softmax", "custom", "small", "sparse", "lasso", "kernel", "tree", "gradient", "mlp")

MINUTES = 8  # That each command for an accelerator may take.
_REHEARSED_ROWS = 400
_REHEARSED_VALUES = 3  # Of a workload's penalty, rounds or depth; and of its targets and permutations.
_SWEPT = "dense"


def force_accelerator_forms() -> None:
    """The CPU runs what an accelerator would, except inside `jax.default_device`."""
    jax.default_backend = lambda: "gpu"


class Job(NamedTuple):
    workload: Workload
    X: Any
    y: np.ndarray
    data: str  # Where it is from.


def _load(name: str, rehearse: bool) -> Job:
    """A rehearsal is cut short, as a CPU is slow at the accelerator's forms."""
    workload = WORKLOADS[name]
    try:
        X, y, *_ = workload.load()
        data = "as defined"
    except FileNotFoundError:
        X, y, *_ = workload.load(generated.load)
        data = "generated"
    if not rehearse:
        return Job(workload, X, y, data)
    force_accelerator_forms()
    short = dataclasses.replace(
        workload,
        values=min(workload.values, _REHEARSED_VALUES),
        step=1,
        permutations=min(workload.permutations, _REHEARSED_VALUES),
    )
    y = y if y.ndim == 1 else y[:, :_REHEARSED_VALUES]
    return Job(short, X[:_REHEARSED_ROWS], y[:_REHEARSED_ROWS], f"{data}, cut short")


def _device() -> dict[str, Any]:
    return report.machine() | {"backend": jax.devices()[0].platform, "flops": matrix_rate()}


def _in_jax(name: str, rehearse: bool, alone: bool) -> dict[str, Any]:
    """`alone` runs one fit at a time: compiled once, warm-started, and with all stages from one fit."""
    workload, X, y, data = _load(name, rehearse)
    options = {"max_lanes": workload.values if workload.counted else 1} if alone else {}
    run = functools.partial(workload.run, X, y, **options)
    cold, _ = timed(run)
    warm, cv = timed(run)
    found = {"data": data, "cold": cold, "warm": warm}
    if workload.permutations:
        return found | {"error": cv.score}
    if name in ("dense", "softmax", "custom"):  # Two products with X for each step of each fit.
        outputs = 1 if len(cv.classes) == 2 else len(cv.classes)
        found["flops"] = 4 * X.size * outputs * int(np.sum(cv.info.iterations)) / warm
    errors = cv.scores["error"]
    return found | {
        "error": float(errors.mean(1).min()),
        "first_fold": float(errors[:, 0].min()),
        "ids": np.asarray(cv.folds.ids[0]),
    }


def _in_torch(name: str, rehearse: bool, ids: np.ndarray, backend: str) -> dict[str, Any]:
    workload, X, y, _ = _load(name, rehearse)
    on_card = backend == "gpu" and importlib.import_module("torch").cuda.is_available()
    device = "cuda" if on_card else "cpu"
    seconds, errors = _IN_TORCH[name](Task(workload, X, y, ids), 0, device, CORES)
    return {"seconds": FOLDS * seconds, "first_fold": min(errors), "device": device}


def _by_width(widths: list[int], rehearse: bool) -> dict[int, float]:
    """Warm seconds for tiles of so many lanes."""
    workload, X, y, _ = _load(_SWEPT, rehearse)
    runs = {width: functools.partial(workload.run, X, y, max_lanes=width) for width in widths}
    return {width: min(timed(run)[0] for _ in range(2)) for width, run in runs.items()}


def jobs(
    names: list[str], widths: list[int], results: dict[str, Any], backend: str, rehearse: bool = False
) -> Iterator[tuple[str, str, Callable[[], Any]]]:
    """Each workload, side and call, the most telling first. PyTorch takes its folds from the `results`."""
    yield from ((name, "lanes", functools.partial(_in_jax, name, rehearse, alone=False)) for name in names)
    if widths:
        yield _SWEPT, "widths", functools.partial(_by_width, widths, rehearse)
    for name in names:
        if name in _IN_TORCH and "lanes" in results[name] and find_spec("torch"):
            ids = results[name]["lanes"]["ids"]
            yield name, "torch", functools.partial(_in_torch, name, rehearse, ids, backend)
    for name in names:
        if name in _ALONE:
            yield name, "alone", functools.partial(_in_jax, name, rehearse, alone=True)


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
    names = options.names or [name for name, workload in WORKLOADS.items() if not workload.edits]
    options.out.mkdir(parents=True, exist_ok=True)
    allowed = 60 * options.minutes
    deadline = time.monotonic() + allowed - 20  # Python and JAX took some seconds to start.
    device = afresh(_device) | {"rehearsal": options.rehearse}
    results: dict[str, Any] = collections.defaultdict(dict)
    unfinished = {}
    for name, side, call in jobs(names, options.widths, results, device["backend"], options.rehearse):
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
