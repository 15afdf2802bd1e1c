"""One fit of each tree model, and its predictions, beside a peer's: `python -m benchmarks.single_fits`."""

import functools
import importlib
import os
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import jaxclass as jc
from benchmarks import report
from benchmarks.boosting_peers import with_categories
from benchmarks.timing import timed
from benchmarks.workloads import clusters, digits


class Pair(NamedTuple):
    name: str
    rows: jc.datasets.Dataset
    ours: jc.Model
    peer: Any


def pairs() -> Iterator[Pair]:
    mnist = digits(20_000)
    eights = jc.datasets.Dataset(
        mnist.X[:10_000], mnist.y[:10_000] == 8, mnist.X_test, np.asarray(mnist.y_test) == 8
    )
    letter = jc.datasets.load("letter")
    forest = RandomForestClassifier(100, n_jobs=-1, random_state=0)
    yield Pair("`tree(12)`, MNIST", mnist, jc.tree(12), DecisionTreeClassifier(max_depth=12, random_state=0))
    yield Pair("`adaboost(200)`, MNIST", eights, jc.adaboost(200), AdaBoostClassifier(n_estimators=200))
    yield Pair("`forest()`, MNIST", mnist, jc.forest(), forest)
    yield Pair("`forest()`, Letter", letter, jc.forest(), forest)
    yield Pair("`forest()`, RCV1", jc.datasets.load("rcv1"), jc.forest(), forest)
    if not find_spec("lightgbm"):
        return
    lightgbm = importlib.import_module("lightgbm").LGBMClassifier(verbose=-1)
    X, y, X_test, y_test = jc.datasets.load("adult")
    adult = jc.datasets.Dataset(with_categories(X), y, with_categories(X_test), y_test)
    X, y, _, _ = clusters(rows=60_000)
    generated = jc.datasets.Dataset(X[:50_000], y[:50_000], X[50_000:], y[50_000:])
    for name, rows in {
        "Adult": adult,
        "generated": generated,
        "Letter": letter,
        "RCV1": jc.datasets.load("rcv1"),
    }.items():
        yield Pair(f"`gradient_boosting()`, {name}", rows, jc.gradient_boosting(), lightgbm)


def quickest(call: Callable[[], Any]) -> tuple[float, Any]:
    """Of three calls, unless one takes some seconds."""
    seconds, result = timed(call)
    return min([seconds, *(timed(call)[0] for _ in range(2 if seconds < 3 else 0))]), result


def measure(pair: Pair) -> list[str]:
    X, y, X_test, y_test = pair.rows
    if hasattr(X, "indices"):  # scikit-learn's trees take no others.
        for part in (X, X_test):
            part.indices = part.indices.astype(np.int32)
            part.indptr = part.indptr.astype(np.int32)
    fits = functools.partial(jc.fit, pair.ours, X, y), functools.partial(pair.peer.fit, X, y)
    first, fitted = timed(fits[0])
    fitted.predict_proba(X_test)
    fit_seconds, models = zip(*map(quickest, fits), strict=True)
    predict_seconds = [quickest(functools.partial(model.predict_proba, X_test))[0] for model in models]
    return [
        pair.name,
        f"{first:.2g} s",
        *(", ".join(f"{each:.2g} s" for each in seconds) for seconds in (fit_seconds, predict_seconds)),
        ", ".join(f"{np.mean(model.predict(X_test) != y_test):.1%}" for model in models),
    ]


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAXCLASS_CACHE"] = ""
    header = "Model and data|First fit|Warm fit: ours, peer's|Prediction|Test error"
    print(*report.table(header, []), sep="\n")
    for pair in pairs():
        print(report.table(header, [measure(pair)])[-1], flush=True)


if __name__ == "__main__":
    main()
