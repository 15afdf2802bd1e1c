"""One fit of each tree model to MNIST, beside scikit-learn's: `python -m benchmarks.single_fits`."""

import os
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import jaxclass as jc
from benchmarks.workloads import digits


def timed(fit: Callable[..., Any], *arguments: Any) -> tuple[str, Any]:
    begun = time.perf_counter()
    fitted = fit(*arguments)
    return f"{time.perf_counter() - begun:.2g} s", fitted


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAXCLASS_CACHE"] = ""
    pairs = {
        "`tree(depth=12)`": (jc.tree(depth=12), DecisionTreeClassifier(max_depth=12, random_state=0)),
        "`adaboost(rounds=200)`": (jc.adaboost(200), AdaBoostClassifier(n_estimators=200, random_state=0)),
        "`forest(trees=100)`": (jc.forest(100), RandomForestClassifier(100, n_jobs=-1, random_state=0)),
    }
    print("| Model | Cold | Warm | scikit-learn | Test error, ours and theirs |\n" + "| --- " * 5 + "|")
    for name, (model, peer) in pairs.items():
        X, y, X_test, y_test = digits(10_000 if "adaboost" in name else 20_000)
        y, y_test = (y == 8, y_test == 8) if "adaboost" in name else (y, y_test)
        (cold, _), (warm, ours) = timed(jc.fit, model, X, y), timed(jc.fit, model, X, y)
        theirs, _ = timed(peer.fit, X, y)
        errors = ", ".join(f"{np.mean(each.predict(X_test) != y_test):.1%}" for each in (ours, peer))
        print(f"| {name} | {cold} | {warm} | {theirs} | {errors} |", flush=True)


if __name__ == "__main__":
    main()
