"""Simulations in which the truth is known: `python -m benchmarks.honesty [NAME...]`."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import ndtr, ndtri

import jaxclass as jc


class Plane(NamedTuple):
    w: Any
    b: Any


@jc.model
class OneFeature:
    """The nearer class mean along one column, so that a grid has many unrelated candidates."""

    column: int = 0

    def fit(self, data: jc.Data, key: jax.Array) -> tuple[Plane, jc.Info]:
        member = jax.nn.one_hot(data.y, 2).T * data.weight
        low, high = member @ data.X[:, self.column] / (member.sum(1) + 1e-9)
        return Plane(
            (high - low) * jax.nn.one_hot(self.column, data.X.shape[1]), (high**2 - low**2) / 2
        ), jc.Info()

    def apply(self, params: Plane, X: Any) -> jax.Array:
        return jc.predictions.class_scores(X @ params.w - params.b)


def gaussians(
    random: np.random.Generator, n: int, mean: np.ndarray, group_size: int = 1
) -> tuple[Any, Any, Any]:
    """Balanced classes N(+-mean, I). A group has one label, and shares half of its rows' variance."""
    group, d = np.arange(n) // group_size, len(mean)
    y = random.permutation(np.arange(n // group_size) % 2)[group]
    noise = (random.normal(size=(n, d)) + random.normal(size=(n // group_size, d))[group]) / np.sqrt(2)
    return noise + np.outer(2 * y - 1, mean), y, group if group_size > 1 else None


def true_error(params: Any, mean: np.ndarray) -> float:
    w, b = np.asarray(params.w, float), float(params.b)
    return float(np.mean(ndtr((np.array([b, -b]) - w @ mean) / np.linalg.norm(w))))


def _means(trial: Callable[[np.random.Generator, int], dict[str, Any]], repeats: int) -> dict[str, float]:
    trials = [trial(np.random.default_rng(seed), seed) for seed in range(repeats)]
    return {
        name: float((np.median if "width" in name else np.mean)([each[name] for each in trials]))
        for name in trials[0]
    }


def noise(repeats: int = 500) -> dict[str, float]:
    grid = jc.grid(OneFeature, column=range(200))
    nested = jc.tuned(grid)

    def trial(random: np.random.Generator, seed: int) -> dict[str, Any]:
        X, y, _ = gaussians(random, 100, np.zeros(200))
        cv = jc.cross_validate(grid, X, y, seed=seed)
        return {
            "best": cv.scores["error"][cv.best_index].mean(),
            "corrected": cv.estimate().value,
            "nested": jc.cross_validate(nested, X, y, seed=seed).scores["error"].mean(),
        }

    return _means(trial, repeats)


DESIGNS = {
    "features": (jc.grid(OneFeature, column=range(200)), np.linspace(0.3, 0.6, 200)),
    "penalties": (jc.grid(jc.logistic, l2=np.logspace(1, -3, 10)), np.full(20, 0.22)),
}


def coverage(design: str, n: int, group_size: int, repeats: int = 500) -> dict[str, float]:
    """The naive interval is the normal one about the best score, as if its n rows were a test set."""
    grid, mean = DESIGNS[design]

    def trial(random: np.random.Generator, seed: int) -> dict[str, Any]:
        X, y, groups = gaussians(random, n, mean, group_size)
        cv = jc.cross_validate(grid, X, y, seed=seed, groups=groups)
        truth, best = true_error(cv.refit().params, mean), cv.scores["error"][cv.best_index].mean()
        ours, half = cv.estimate(), ndtri(0.95) * np.sqrt(best * (1 - best) / n)
        return {
            "covers": ours.low <= truth <= ours.high,
            "naive covers": abs(best - truth) <= half,
            "width": ours.high - ours.low,
            "naive width": 2 * half,
        }

    return _means(trial, repeats)


def intervals() -> dict[str, Any]:
    return _for_each_design(coverage)


def _for_each_design(simulate: Callable[[str, int, int], Any]) -> dict[str, Any]:
    sizes = (100, 1), (1000, 1), (100, 5), (1000, 10)
    return {
        f"{design}, n={n}, groups of {size}": simulate(design, n, size)
        for design in DESIGNS
        for n, size in sizes
    }


def blend_on_noise(repeats: int = 200) -> dict[str, float]:
    grid, _ = DESIGNS["features"]

    def trial(random: np.random.Generator, seed: int) -> dict[str, Any]:
        X, y, _ = gaussians(random, 100, np.zeros(200))
        ours = jc.cross_validate(grid, X, y, seed=seed).estimate(blend=True)
        return {"estimate": ours.value, "covers": ours.low <= 0.5 <= ours.high}

    return _means(trial, repeats)


def blend_coverage(design: str, n: int, group_size: int, repeats: int = 50) -> dict[str, float]:
    """A blend is not linear, so its true error is counted on 20,000 new rows."""
    grid, mean = DESIGNS[design]
    X_new, y_new, _ = gaussians(np.random.default_rng([0, 1]), 20_000, mean)

    def trial(random: np.random.Generator, seed: int) -> dict[str, Any]:
        X, y, groups = gaussians(random, n, mean, group_size)
        cv = jc.cross_validate(grid, X, y, seed=seed, groups=groups)
        truth = np.mean(cv.blend().predict(X_new) != y_new)
        ours = cv.estimate(blend=True)
        return {
            "covers": ours.low <= truth <= ours.high,
            "excess": ours.value - truth,
            "width": ours.high - ours.low,
        }

    return _means(trial, repeats)


def blends() -> dict[str, Any]:
    return {"noise": blend_on_noise()} | _for_each_design(blend_coverage)


def rejections(kind: str, repeats: int = 1000) -> float:
    """How often p <= 0.05 on noise, with 99 permutations and a choice among three penalties."""
    grid = jc.grid(jc.logistic, l2=[10.0, 0.3, 0.01])
    model = jc.tuned(grid, 3) if kind == "nested" else grid

    def trial(random: np.random.Generator, seed: int) -> dict[str, Any]:
        X, y, groups = gaussians(random, 60, np.zeros(5), 3 if "groups" in kind else 1)
        if kind == "mixed groups":  # X and y both depend on the group, but not on each other within it.
            X, y = X + y[:, None], (random.random(60) < 0.25 + 0.5 * y).astype(int)
        if kind == "nearly pure groups":  # Of unequal sizes, and only positive ones have stray labels.
            groups = random.integers(12, size=60)
            X = X + random.normal(size=(12, 5))[groups]
            y = (groups % 2 == 1) & (random.random(60) > 0.1)
        if kind == "five targets":
            y = random.random((60, 5)) < np.linspace(0.3, 0.5, 5)
        weights = None
        if kind == "weights by label":
            weights = np.where(y, 1, 3) * random.lognormal(0, 0.5, 60)
        test = jc.permutation_test(model, X, y, 99, seed=seed, groups=groups, weights=weights)
        return {"rejects": np.min(test.p) <= 0.05}

    return _means(trial, repeats)["rejects"]


def permutations() -> dict[str, float]:
    kinds = "stratified", "nested", "groups", "nearly pure groups", "mixed groups", "five targets"
    weighted = {"weights by label": rejections("weights by label", 300)}
    return {kind: rejections(kind) for kind in kinds} | weighted


def conformal(repeats: int = 200) -> dict[str, float]:
    """Four overlapping classes: 200 rows to fit, 200 to calibrate and 2,000 to count the coverage."""
    grid = jc.grid(jc.logistic, l2=[1.0, 0.1, 0.01])

    def trial(random: np.random.Generator, seed: int) -> dict[str, Any]:
        y = random.integers(4, size=2400)
        X = random.normal(size=(2400, 10)) + 1.5 * np.eye(4, 10)[y]
        cv = jc.cross_validate(grid, X[:200], y[:200], seed=seed)
        sets = {"split": cv.refit().conformal(X[200:400], y[200:400]), "out of fold": cv.conformal()}
        return {name: each.contains(X[400:])[np.arange(2000), y[400:]].mean() for name, each in sets.items()}

    return _means(trial, repeats)


FEATURE_GROUPS = np.arange(200) // 10


def by_group(l2: Any) -> jc.Model:
    return jc.feature_penalties(jc.logistic(), l2, FEATURE_GROUPS)


def penalties(repeats: int = 20) -> dict[str, float]:
    """True errors from 300 rows, where 2 of 20 groups of features are informative."""
    mean, grid = 0.3 * (FEATURE_GROUPS < 2), jc.grid(jc.logistic, l2=np.logspace(2, -3, 21))

    def trial(random: np.random.Generator, seed: int) -> dict[str, Any]:
        X, y, _ = gaussians(random, 300, mean)
        fits = [jc.fit(model, X, y) for model in grid.models]
        single = min(true_error(fitted.params, mean) for fitted in fits)  # Chosen with the truth in hand.
        descent = jc.tune_by_gradient(by_group, {"l2": np.full(20, 0.3)}, X, y, seed=seed)
        tuned = true_error(descent.refit().params, mean)
        return {"best single l2": single, "by group": tuned, "wins": tuned < single}

    return _means(trial, repeats)


RUNS = {run.__name__: run for run in (noise, intervals, blends, permutations, conformal, penalties)}


def main(names: list[str]) -> None:
    if set(names) - set(RUNS):
        raise SystemExit(f"the names are {', '.join(RUNS)}")
    warnings.simplefilter("ignore", jc.FitWarning)
    for name in names or RUNS:
        begun = time.perf_counter()
        for key, value in RUNS[name]().items():
            print(f"{name}: {key}: {value}")
        print(f"{name} took {time.perf_counter() - begun:.0f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
