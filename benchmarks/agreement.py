"""Check every family on the default device against the CPU's answers, on generated data."""

import argparse
import functools
import json
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse

import jaxclass as jc
from benchmarks import report
from benchmarks.accelerator import MINUTES, force_accelerator_forms

_ROWS = 600


def _table(classes: int = 2, d: int = 8) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    y = np.arange(_ROWS) % classes
    return random.normal(size=(_ROWS, d)) + 0.6 * random.normal(size=(classes, d))[y], y


def _counts() -> tuple[Any, np.ndarray]:
    random = np.random.default_rng(0)
    y = np.arange(_ROWS) % 2
    rates = 6 * np.exp(random.normal(size=(2, 2000)) / 2)[y] / np.arange(1, 2001)
    return scipy.sparse.csr_array(random.poisson(rates).astype(float)), y


def _frame() -> tuple[pd.DataFrame, np.ndarray]:
    X, y = _table()
    columns = {
        "size": np.where(np.arange(_ROWS) % 7, X[:, 0], np.nan),
        "kind": np.where(X[:, 1] > 0, "high", "low"),
        "shop": [f"s{value:.0f}" for value in 40 * X[:, 2]],
        "body": [" ".join(f"w{place}x{value:.0f}" for place, value in enumerate(3 * row[3:])) for row in X],
    }
    return pd.DataFrame(columns), y


def _images() -> tuple[np.ndarray, np.ndarray]:
    X, y = _table(3, 28 * 28)
    return X.reshape(-1, 28, 28, 1)[:150], y[:150]  # On a scale of 255, every posterior would be 0 or 1.


def _focal(h: jax.Array, y: jax.Array) -> jax.Array:
    return jax.nn.sigmoid(-y * h) * jnp.logaddexp(0, -y * h)


def _scaled(l2: float) -> jc.Model:
    return jc.chain(jc.standardize(), jc.logistic(l2))


class Case(NamedTuple):
    """`tolerance` bounds the mean gap between posteriors. Rounding may tip a split, or a network's path."""

    grid: Callable[[], Any]
    rows: Callable[[], tuple[Any, np.ndarray]] = _table
    tolerance: float = 2e-3


CASES = {
    "logistic": Case(lambda: jc.grid(_scaled, l2=[0.1, 0.01])),
    "softmax": Case(lambda: jc.grid(_scaled, l2=[0.1, 0.01]), lambda: _table(4, 80)),
    "lasso": Case(lambda: jc.grid(jc.logistic, l1=[0.03, 0.01])),
    "own loss": Case(lambda: jc.linear(_focal, l2=0.01)),
    "svm": Case(lambda: jc.svm(0.01), tolerance=5e-3),
    "kernel svm": Case(lambda: jc.grid(jc.kernel_svm, l2=[0.01, 0.001]), tolerance=5e-3),
    "sparse": Case(lambda: jc.chain(jc.tfidf(), jc.logistic(1e-3)), _counts, 5e-3),
    "table": Case(lambda: _scaled(0.01), _frame),
    "maps": Case(lambda: jc.chain(jc.select_best(6), jc.pca(3), jc.polynomial(), _scaled(0.01))),
    "tree": Case(lambda: jc.grid(jc.tree, depth=[2, 4]), tolerance=0.01),
    "forest": Case(lambda: jc.forest(10, 5), tolerance=0.01),
    "adaboost": Case(lambda: jc.adaboost(10), tolerance=0.01),
    "gradient boosting": Case(lambda: jc.gradient_boosting(10, depth=3), tolerance=0.01),
    "calibrated": Case(lambda: jc.calibrated(jc.logistic(1.0), folds=3)),
    "tuned": Case(lambda: jc.tuned(jc.grid(jc.logistic, l2=[1.0, 0.01]), 3, metric="log_loss")),
    "mlp": Case(lambda: jc.mlp(16, epochs=5), tolerance=0.02),
    "convolutions": Case(lambda: jc.net(jc.nets.lenet5, epochs=2), _images, 0.02),
}


class Posteriors(NamedTuple):
    out_of_fold: np.ndarray
    refitted: np.ndarray  # Of the first candidate.


def _posteriors(case: Case, checkpoint: str | None = None) -> Posteriors:
    X, y = case.rows()
    with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
        cv = jc.cross_validate(case.grid(), X, y, 3, checkpoint=checkpoint, progress=False)
        refitted = jc.fit(cv.grid.models[0], X, y).predict_proba(X)
    return Posteriors(np.array([cv.out_of_fold(each) for each in range(len(cv.grid))]), refitted)


def _use_the_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")
    os.environ["JAXCLASS_CACHE"] = ""


def _expected(name: str) -> Posteriors:
    return _posteriors(CASES[name])


def check(case: Case, on_the_cpu: Callable[[], Posteriors]) -> dict[str, Any]:
    """The gaps from the CPU, from a second run that resumes the first, and from a second refit."""
    with tempfile.TemporaryDirectory() as folder:
        first = _posteriors(case, folder)
        second = _posteriors(case, folder)
    expected = on_the_cpu()
    names = "out of fold", "refit", "resumed", "refitted again"
    pairs = zip(names, (*first, *second), (*expected, *first), strict=True)
    gaps = {name: float(np.abs(found - wanted).mean()) for name, found, wanted in pairs}
    return {"agrees": all(gap <= case.tolerance for gap in gaps.values()), **gaps}


def _check_all(names: list[str], file: Path, rehearse: bool) -> dict[str, Any]:
    """The CPU works out its answers meanwhile, in a process of its own."""
    begun = time.monotonic()
    results: dict[str, Any] = {}
    machine = report.machine() | {"rehearsal": rehearse}
    with multiprocessing.get_context("spawn").Pool(1, _use_the_cpu) as cpu:
        answers = {name: cpu.apply_async(_expected, [name]) for name in names}
        for name, answer in answers.items():
            results[name] = {"agrees": False, "error": "out of time"}
            try:
                if time.monotonic() - begun < 60 * (MINUTES - 1):
                    results[name] = check(CASES[name], functools.partial(answer.get, 60))
            except Exception:  # The other families are still worth their turn.
                results[name]["error"] = traceback.format_exc(-5)
            print(f"{time.monotonic() - begun:.0f} s, {name}: {results[name]}", flush=True)
            file.write_text(json.dumps({"machine": machine, "cases": results}, indent=2) + "\n")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agreement", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--out", type=Path, default=Path("build"), help="for the JSON (default: build)")
    parser.add_argument("--rehearse", action="store_true", help="run the accelerator's forms on the CPU")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no case named {', '.join(unknown)}")
    if options.rehearse:
        force_accelerator_forms()
    elif jax.default_backend() == "cpu":
        parser.error("JAX finds only a CPU, which would agree with itself; pass --rehearse")
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:  # Programs are stored, as they are for a user.
        os.environ["JAXCLASS_CACHE"] = cache
        results = _check_all(options.names or list(CASES), options.out / "agreement.json", options.rehearse)
    sys.exit(not all(each["agrees"] for each in results.values()))


if __name__ == "__main__":
    main()
