"""Where each workload's time goes on a CPU: `python -m benchmarks.profiles [NAME...]`."""

import collections
import re
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import report
from benchmarks.timing import afresh, matrix_rate, timed
from benchmarks.workloads import BATCH, EPOCHS, FOLDS, HIDDEN, WORKLOADS

Span = tuple[float, float]
_KINDS = {  # By the names of XLA's kernels; the first match counts.
    "Serial loops": "^call",  # A loop of small steps is compiled whole, and runs on one core.
    "Products": "dot|ynn|convolution",
    "Factoring": "lapack|cholesky|triangular|qr|solve",
    "Gather, scatter, sort": "gather|scatter|sort|top_?k",
    "Element-wise": "",
}


def covered(spans: Iterable[Span]) -> float:
    """The length of their union."""
    total, reached = 0.0, -np.inf
    for begin, end in sorted(spans):
        total, reached = total + max(end - max(begin, reached), 0), max(end, reached)
    return total


def _kernels(folder: str) -> dict[str, list[Span]]:
    spans = collections.defaultdict(list)
    for plane in jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb")))).planes:
        for line in plane.lines:
            for event in line.events:
                name = event.name
                if "hlo_op" in dict(event.stats) and not re.match("while|cond", name):
                    kind = next(kind for kind, pattern in _KINDS.items() if re.search(pattern, name))
                    spans[kind].append((event.start_ns / 1e9, event.end_ns / 1e9))
    return spans


def _bandwidth() -> float:
    a, total = jnp.ones(2**27), jax.jit(jnp.sum)
    return a.nbytes / min(timed(lambda: total(a).block_until_ready())[0] for _ in range(6))


def _least(name: str, X: Any, y: np.ndarray, result: Any) -> tuple[float, float]:
    """The operations and the bytes read that the method cannot do without."""
    workload, training = WORKLOADS[name], (FOLDS - 1) * X.shape[0]
    if name == "kernel":
        return 2 * len(workload.axes["gamma"]) * len(X) * X.size, 0
    if name == "mlp":
        return 4 * len(result.grid) * EPOCHS * -(-training // BATCH) * BATCH * X.shape[1] * HIDDEN, 0
    if workload.counted:  # A byte for each entry, at each level or round.
        return 0, workload.values * training * X.shape[1]
    if workload.permutations:
        return 0, 0
    outputs = y.shape[1] if y.ndim == 2 else len(result.classes) if len(result.classes) > 2 else 1
    products = 2 * outputs * int(np.sum(result.info.iterations))
    return (0, 4 * products * X.nnz) if hasattr(X, "nnz") else (2 * products * X.size, 0)


def profile(name: str) -> dict[str, Any]:
    workload, stages = WORKLOADS[name], collections.defaultdict(list)
    X, y, _, _ = workload.load()

    def note(event: str, duration_secs: float, **_: Any) -> None:
        now = time.perf_counter()
        stages["compile" if "backend_compile" in event else "trace"].append((now - duration_secs, now))

    jax.monitoring.register_event_duration_secs_listener(note)
    cold = timed(lambda: workload.run(X, y))[0]
    tracing, both = covered(stages["trace"]), covered(stages["trace"] + stages["compile"])
    warm = timed(lambda: workload.run(X, y))[0]
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            watched, result = timed(lambda: workload.run(X, y))
        spans = _kernels(folder)
    busy = covered(span for kind in spans.values() for span in kind) / watched
    sums = np.array([sum(end - begin for begin, end in spans[kind]) for kind in _KINDS])
    shares = [*(busy * sums / sums.sum()), 1 - busy]
    return {
        "times": [cold, tracing, both - tracing, warm],
        "shares": shares,
        "least": _least(name, X, y, result),
    }


def main(names: list[str]) -> None:
    if unknown := set(names) - set(WORKLOADS):
        raise SystemExit(f"no workload named {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")
    rates = np.array([afresh(matrix_rate), afresh(_bandwidth)])
    print(*report.machine().values(), f"{rates[0] / 1e9:.0f} GFLOP/s, {rates[1] / 1e9:.0f} GB/s\n", sep="; ")
    header = f"Workload|Cold|Tracing|Compiling|Warm|{'|'.join(_KINDS)}|Host|Share of the rate"
    print(*report.table(header, []), sep="\n")
    for name in names or WORKLOADS:
        found = afresh(profile, name)
        shares = np.array(found["least"]) / rates / found["times"][-1]
        reached = f"{shares.max():.0%} of {('FLOP/s', 'GB/s')[shares.argmax()]}" if shares.any() else "-"
        cells = [f"{s:.2g} s" for s in found["times"]] + [f"{share:.0%}" for share in found["shares"]]
        print(report.table(header, [[f"`{name}`", *cells, reached]])[-1], flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
