"""Fit every convex model, and trees, to hard data, and compare with independent answers in float64.

    python -m benchmarks.hard_fits [MODEL...] [--draws 2000] [--first-seed 0]

It fails if a fit is flagged converged while more than 1e-3 off, or if under 99% converge.
"""

import argparse
import collections
import dataclasses
import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import jaxclass as jc
from benchmarks import hard_data
from benchmarks.hard_optima import Objective, minimum
from benchmarks.hard_trees import shortfall

MOST_EXCESS = 1e-3
LEAST_CONVERGED = 0.99
_FOLDS = 3


class Kind(NamedTuple):
    make: Callable[..., jc.Model]  # Of the penalty.
    loss: str
    l2: float = 1.0  # The shares of the penalty.
    l1: float = 0.0
    classes: int = 2


KINDS = {
    "logistic": Kind(jc.logistic, "log"),
    "softmax": Kind(jc.logistic, "log", classes=3),
    "unpenalized": Kind(lambda penalty: jc.logistic(0 * penalty), "log", l2=0),
    "lasso": Kind(lambda penalty: jc.logistic(l1=penalty), "log", l2=0, l1=1),
    "softmax lasso": Kind(lambda penalty: jc.logistic(l1=penalty), "log", l2=0, l1=1, classes=3),
    "elastic net": Kind(lambda penalty: jc.logistic(penalty, penalty), "log", l1=1),
    "exponential": Kind(functools.partial(jc.linear, jc.losses.exponential), "exponential"),
    "squared hinge": Kind(functools.partial(jc.svm, loss="squared_hinge"), "squared_hinge"),
    "squared hinge lasso": Kind(
        lambda penalty: jc.linear(jc.losses.squared_hinge, l1=penalty), "squared_hinge", l2=0, l1=1
    ),
    "hinge": Kind(jc.svm, "hinge"),
    "kernel": Kind(jc.kernel_svm, "hinge"),
}


TREES = ("gini", "entropy")


class Form(NamedTuple):
    """How a table reaches the model. There are few, as each compiles anew."""

    rows: int
    features: int
    in_folds: bool = False
    standardized: bool = False
    sparse: bool = False


FORMS = [
    Form(200, 6),
    Form(2500, 8),
    Form(30, 70),
    Form(300, 5, sparse=True),
    Form(150, 40, in_folds=True, standardized=True),
    Form(2400, 6, in_folds=True),
]


class Result(NamedTuple):
    kind: str
    seed: int
    flaws: list[str]
    converged: bool
    separable: bool
    excess: float  # Over the independent answer, as a share of it.


def attempt(name: str, form: Form, seed: int) -> Result:
    return _attempt_tree(name, form, seed) if name in TREES else _attempt_convex(name, form, seed)


def _attempt_tree(criterion: str, form: Form, seed: int) -> Result:
    X, y, weight, flaws = hard_data.draw(np.random.default_rng(seed), form.rows, form.features, 3)
    fitted = jc.fit(jc.tree(4, criterion=criterion), X, y, weight)
    excess = shortfall(fitted, hard_data.as_meant(X), y, weight)
    return Result(criterion, seed, flaws, bool(fitted.info.converged), False, excess)


def _attempt_convex(name: str, form: Form, seed: int) -> Result:
    kind = KINDS[name]
    random = np.random.default_rng(seed)
    rows = min(form.rows, 200 if form.in_folds else 120) if name == "kernel" else form.rows
    X, y, weight, flaws = hard_data.draw(random, rows, form.features, kind.classes)
    penalty = 10 ** random.uniform(-6 if kind.l1 == 0 else -4, -1)
    params, info, training = _fit(kind, form, penalty, X, y, weight)
    X, y, weight = hard_data.as_meant(X)[training], y[training], weight[training]
    if form.standardized:
        scaler, params = params
        X = (X - _exact(scaler.origin) - _exact(scaler.offset)) / _exact(scaler.scale)
        if name != "kernel":  # The stored origin is this, rounded in a way that cancels in predictions.
            params = dataclasses.replace(params, origin=-_exact(scaler.offset) / _exact(scaler.scale))
    J = Objective(kind.loss, X, y, weight, kind.l2 * penalty, kind.l1 * penalty)
    if name == "kernel":
        J, w, intercept = _in_feature_space(J, params, np.flatnonzero(training))
        h = J.X @ w + intercept
    else:
        w = _exact(params.w).reshape(X.shape[1], -1)
        h = ((X.astype(np.longdouble) - _exact(params.origin)) @ w - _exact(params.bias)).astype(float)
    excess = J.at(h, w) / max(minimum(J, w.shape[1]), 1e-300) - 1
    return Result(name, seed, flaws, bool(info.converged), bool(info.separable), excess)


def _exact(value: Any) -> np.ndarray:
    return np.asarray(value, float)


def _fit(kind: Kind, form: Form, penalty: float, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Any:
    """The parameters and Info of one fit, and the rows that it trained on."""

    def model(penalty: float) -> jc.Model:
        return jc.chain(jc.standardize(), kind.make(penalty)) if form.standardized else kind.make(penalty)

    given = csr_array(X) if form.sparse else X
    with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
        if not form.in_folds:
            fitted = jc.fit(model(penalty), given, y, weight)
            return fitted.params, fitted.info, np.ones(len(y), bool)
        grid = jc.grid(model, penalty=[100 * penalty, 10 * penalty, penalty])
        cv = jc.cross_validate(grid, given, y, _FOLDS, weights=weight)
    return cv.params(2, 0), jax.tree.map(lambda leaf: leaf[2, 0], cv.info), np.asarray(cv.folds.training(0))


def _in_feature_space(
    J: Objective, params: Any, rows: np.ndarray
) -> tuple[Objective, np.ndarray, np.ndarray]:
    """The same problem and fit, over features whose inner products are the RBF kernel."""
    values, vectors = np.linalg.eigh(np.exp(-float(params.gamma) * cdist(J.X, J.X, "sqeuclidean")))
    features = vectors[:, values > 1e-13] * np.sqrt(values[values > 1e-13])
    used = np.asarray(params.coefficients) != 0
    w = (
        features[np.searchsorted(rows, np.asarray(params.support)[used])].T
        @ _exact(params.coefficients)[used]
    )
    return J._replace(X=features), w[:, None], -_exact(params.b)


def is_wrong(result: Result) -> bool:
    return result.converged and not result.excess <= MOST_EXCESS


def main(draws: int, first_seed: int, models: list[str]) -> int:
    cases = [(name, form) for name in KINDS for form in FORMS]
    cases += [(name, form) for name in TREES for form in FORMS[:2]]
    results = collections.defaultdict(list)
    for number, (name, form) in enumerate(cases):
        if models and name not in models:
            continue
        for seed in range(first_seed + number, first_seed + draws, len(cases)):
            result = attempt(name, form, seed)
            results[name].append(result)
            if is_wrong(result) or not (result.converged or result.separable):
                print(form, result, flush=True)
        jax.clear_caches()  # A process has room for only so many programs.

    every = [result for each in results.values() for result in each]
    print("| Model | Draws | Separable | Converged | Wrong | Worst excess |\n|---|---|---|---|---|---|")
    for name, each in (results | {"all": every}).items():
        excesses = [result.excess for result in each if result.converged]
        separable = sum(result.separable for result in each)
        counts = len(each), separable, len(excesses), sum(map(is_wrong, each))
        print("|", " | ".join([name, *map(str, counts), f"{max(excesses, default=0):.1e}"]), "|")
    with_optimum = [result.converged for result in every if not result.separable]
    return int(any(map(is_wrong, every)) or np.mean(with_optimum) < LEAST_CONVERGED)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="only these models' share of the draws")
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    sys.exit(main(**vars(parser.parse_args())))
