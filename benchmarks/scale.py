"""Time and memory at ten times the rows and ten times the lanes: `python -m benchmarks.scale [NAME...]`."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxclass as jc
from benchmarks import generated, report
from benchmarks.ours import peak_bytes, size_in_bytes
from benchmarks.timing import afresh, timed


class Family(NamedTuple):
    grid: Callable[[int], jc.Grid]  # Of so many candidates.
    rows: int
    candidates: int = 4
    load: Callable[[int], jc.datasets.Dataset] = functools.partial(generated.pixels, d=100, classes=2)
    folds: int | str = 5
    quadratic: bool = False


def _path(model: Any, name: str, first: float, last: float) -> Callable[[int], jc.Grid]:
    return lambda count: jc.grid(model, **{name: np.logspace(first, last, count)})


FAMILIES = {
    "logistic": Family(_path(jc.logistic, "l2", -1, -5), 100_000, 20),
    "softmax": Family(
        _path(jc.logistic, "l2", -1, -5), 20_000, 10, functools.partial(generated.pixels, d=100)
    ),
    "lasso": Family(_path(jc.logistic, "l1", -2, -4), 20_000, 10),
    "sparse": Family(_path(jc.logistic, "l2", -2, -6), 20_000, 10, generated.stories),
    "svm": Family(_path(jc.svm, "l2", -1, -3), 10_000),
    "kernel": Family(_path(jc.kernel_svm, "l2", -1, -4), 1000, quadratic=True),
    "tree": Family(lambda count: jc.grid(jc.tree, depth=8, min_leaf=np.logspace(-2, -4, count)), 20_000, 2),
    "forest": Family(lambda count: jc.grid(jc.forest, trees=range(1, count + 1), depth=8), 10_000, 10),
    "adaboost": Family(lambda count: jc.grid(jc.adaboost, rounds=range(1, count + 1)), 10_000, 40),
    "mlp": Family(_path(lambda rate: jc.mlp(64, learning_rate=rate, epochs=3), "rate", -2, -4), 20_000),
    "loo": Family(_path(jc.logistic, "l2", -1, -3), 1200, 2, folds="loo", quadratic=True),
}


def measure(name: str, more_rows: int, more_lanes: int) -> dict[str, float]:
    family = FAMILIES[name]
    (X, y, _, _), grid = family.load(family.rows * more_rows), family.grid(family.candidates * more_lanes)
    run = functools.partial(jc.cross_validate, grid, X, y, family.folds, progress=False)
    cold, peak = timed(run)[0], peak_bytes()
    beside = jc.plan(grid, X, y, family.folds).result_bytes + (4 * len(y) ** 2 if name == "kernel" else 0)
    return {"cold": cold, "warm": timed(run)[0], "peak": peak, "bound": 4 * size_in_bytes(X) + beside + 1e9}


def row(name: str) -> tuple[list[str], bool]:
    family = FAMILIES[name]
    base, rows, lanes = (afresh(measure, name, *more) for more in ((1, 1), (10, 1), (1, 10)))
    cells = [name, f"{family.rows:,} x {family.candidates}", f"{base['cold']:.2g} s, {base['warm']:.2g} s"]
    for run in (rows, lanes):
        cells.append(f"{run['cold'] / base['cold']:.1f}x, {run['warm'] / base['warm']:.1f}x")
        cells.append(f"{run['peak'] / 1e9:.2f} ({run['bound'] / 1e9:.2f})")
    quick = (
        rows["cold"] <= (120 if family.quadratic else 12) * base["cold"]
        and lanes["cold"] <= 12 * base["cold"]
    )
    return cells, quick and all(run["peak"] <= run["bound"] for run in (base, rows, lanes))


def wide_grid() -> tuple[str, bool]:
    X, y, _, _ = generated.pixels(100_000, 100, 2)
    grid = jc.grid(jc.logistic, l2=np.logspace(0, -6, 1000))
    seconds, cv = timed(lambda: jc.cross_validate(grid, X, y, 10, max_bytes=1e9, progress=False))
    job = f"{cv.converged.sum():,} of 10 folds x 1,000 candidates on {X.nbytes / 1e6:.0f} MB converged"
    return f"{job} in {seconds:.0f} s, with a peak of {peak_bytes() / 1e9:.2f} GB", peak_bytes() < 2.5e9


def main(names: list[str]) -> None:
    if unknown := set(names) - {*FAMILIES, "wide"}:
        raise SystemExit(f"no family named {', '.join(unknown)}; there are {', '.join(FAMILIES)} and wide")
    header = (
        "Family|Rows x candidates|Cold, warm|10x rows: time|Peak (bound), GB|10x lanes: time|Peak (bound), GB"
    )
    print(*afresh(report.machine).values(), *report.table(header, []), sep="\n")
    missed = []
    for name in names or [*FAMILIES, "wide"]:
        found, met = afresh(wide_grid) if name == "wide" else row(name)
        print(found if name == "wide" else f"| {' | '.join(found)} |", flush=True)
        missed += [] if met else [name]
    if missed:
        raise SystemExit(f"past a bound: {', '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
