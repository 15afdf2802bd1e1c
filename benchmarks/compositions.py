"""Random mixtures of input, labels, feature map, model, folds, weights, search and ending.

`python -m benchmarks.compositions [FIRST [COUNT]]` tries those seeds. Each mixture must be refused by
jaxclass itself, or else cross-validate without a leak, and give a model that can be saved.
"""

import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars
import pyarrow
import scipy.sparse
from sklearn.model_selection import ShuffleSplit

import jaxclass as jc

N = 60
ROWS = np.arange(N)


def _frame(X: np.ndarray) -> pd.DataFrame:
    kind = np.array(["low", "middle", "high"])[np.minimum(X[:, 0] // 2, 2).astype(int)]
    return pd.DataFrame(
        {"kind": kind, "gappy": np.where(ROWS % 7, X[:, 1], np.nan), "c": X[:, 2], "flag": X[:, 3] > 2}
    )


def _texts(X: np.ndarray) -> list[str]:
    return [" ".join(np.repeat(["ant", "bee", "cat", "dog", "eel", "fox"], row.astype(int))) for row in X]


def _prose(X: np.ndarray) -> pd.DataFrame:
    """With a text, and a category of too many values for indicators."""
    return _frame(X).assign(body=_texts(X), shop=[f"s{row % 40}" for row in ROWS])


def _by_column() -> Any:
    maps = {"gappy": jc.impute("median", flags=True), "kind": jc.target_encode(), "c": "drop"}
    return jc.columns(maps, rest=jc.standardize())


def _squared_margins(h: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.sum(jnp.maximum(1 + h - h[y], 0) ** 2) - 1


POSITIVE = jc.Penalty(value=jnp.sum, prox=lambda w, step: jnp.maximum(w - step, 0))
INPUTS: dict[str, Callable[[np.ndarray], Any]] = {
    "floats": lambda X: X,
    "jax": jnp.asarray,
    "offset": lambda X: X + 1e9 * (np.arange(6) == 2),
    "gaps": lambda X: np.where((ROWS[:, None] + np.arange(6)) % 11, X, np.nan),
    "wide": lambda X: np.sin(X @ np.random.default_rng(0).normal(size=(6, 130)) / 8),
    "images": lambda X: X.astype(np.uint8).reshape(N, 3, 2, 1),
    "sparse": scipy.sparse.csr_array,
    "frame": _frame,
    "texts": _texts,
    "prose": _prose,
    "codes": lambda X: _prose(X).drop(columns="body"),
    "polars": lambda X: polars.from_pandas(_prose(X)),
    "arrow": lambda X: pyarrow.table(_prose(X)),
}
LABELS: dict[str, Callable[[np.ndarray], Any]] = {
    "two": lambda y: 2 * (y == 0) - 1,
    "names": lambda y: np.array(["b", "c", "a"])[y],
    "matrix": lambda y: np.column_stack([y == 0, y > 1]).astype(int),
}
MAPS: dict[str, Callable[[], list[Any]]] = {
    "none": list,
    "standardize": lambda: [jc.standardize()],
    "impute": lambda: [jc.impute(), jc.standardize()],
    "select_best": lambda: [jc.select_best(3)],
    "pca": lambda: [jc.pca(2)],
    "polynomial": lambda: [jc.standardize(), jc.select_best(3), jc.polynomial()],
    "fourier": lambda: [jc.fourier(8)],
    "nystroem": lambda: [jc.nystroem(8)],
    "tfidf": lambda: [jc.tfidf()],
    "ngrams": lambda: [jc.tfidf(ngrams=2)],
    "median": lambda: [jc.impute("median", flags=True)],
    "columns": lambda: [_by_column()],
    "characters": lambda: [jc.columns({"body": jc.tfidf(ngrams=(2, 3), analyzer="char")})],
    "one_hot": lambda: [jc.columns({"shop": jc.one_hot()}, rest="drop")],
    "function": lambda: [jc.feature_map(jnp.tanh)],
}
MODELS: dict[str, Callable[[int], Any]] = {  # Of a size, 1 or 2.
    "logistic": lambda size: jc.logistic(0.3**size, tolerance=1e-8),
    "lasso": lambda size: jc.logistic(0.01, 0.1**size, tolerance=1e-8),
    "linear": lambda size: jc.linear(jc.losses.squared_hinge, 0.3**size, tolerance=1e-8),
    "factors": lambda size: jc.logistic(0.01, 0.1**size, factors={0: 2.0}, tolerance=1e-8),
    "groups": lambda size: jc.logistic(0.01, 0.1**size, groups={0: "a", 1: "a"}, tolerance=1e-8),
    "penalty": lambda size: jc.linear(jc.losses.softmax, 0.1, 0.1**size, penalty=POSITIVE, tolerance=1e-8),
    "class_loss": lambda size: jc.linear(_squared_margins, 0.3**size, tolerance=1e-8),
    "svm": lambda size: jc.svm(0.3**size),
    "kernel": lambda size: jc.kernel_svm(0.1**size),
    "tree": lambda size: jc.tree(size + 1),
    "oblique": lambda size: jc.tree(size, split="oblique"),
    "forest": lambda size: jc.forest(2 * size, 3),
    "adaboost": lambda size: jc.adaboost(3 * size),
    "gradient": lambda size: jc.gradient_boosting(3 * size, depth=2),
    "mlp": lambda size: jc.mlp(4, epochs=size, batch=16),
    "boosted_loss": lambda size: jc.gradient_boosting(size, depth=2, rows=0.7, loss=jc.losses.exponential),
    "network_loss": lambda size: jc.mlp(4, epochs=size, batch=16, loss=_squared_margins),
}
WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "plain": lambda model: model,
    "one_vs_rest": jc.one_vs_rest,
    "calibrated": lambda model: jc.calibrated(model, folds=2),
    "ensemble": lambda model: jc.ensemble(model, 2),
    "tuned": lambda model: jc.tuned(jc.grid(lambda: model), 2, metric="log_loss"),
}
FOLDS: dict[str, dict[str, Any]] = {
    "count": {"folds": 3},
    "ids": {"folds": ROWS // 25},
    "groups": {"folds": 3, "groups": ROWS // 4},
    "loo": {"folds": "loo"},
    "splitter": {"folds": ShuffleSplit(1, test_size=0.3, random_state=0)},
    "time": {"folds": jc.time_folds(ROWS, 2)},
}
WEIGHTS: dict[str, dict[str, Any]] = {
    "equal": {},
    "uneven": {"weights": 0.5 + ROWS % 4},
    "zeros": {"weights": 1.0 * (ROWS % 5 != 1)},
    "balanced": {"class_weight": "balanced"},
}
# From a function of `size`, and one that cross-validates a grid.
SEARCHES: dict[str, Callable[[Any, Any], jc.CrossValidation]] = {
    "grid": lambda model, run: run(jc.grid(model, size=[1, 2])),
    "sample": lambda model, run: run(jc.sample(model, 2, size=[1, 2])),
    "extend": lambda model, run: run(jc.grid(model, size=[1])).extend(jc.grid(model, size=[1, 2])),
    "class_weight": lambda model, run: run(jc.grid(model, size=1, class_weight=[None, "balanced"])),
}


def _with_importances(cv: jc.CrossValidation) -> jc.Classifier:
    assert np.isfinite(cv.importances(shuffles=1).to_numpy()).all(), "an importance is not finite"
    return cv.refit()


def _blended(cv: jc.CrossValidation) -> jc.Classifier:
    assert 0 <= cv.estimate(blend=True, resamples=20).value <= 1, "the blend has no estimate"
    return cv.blend()


ENDINGS: dict[str, Callable[[jc.CrossValidation], jc.Classifier]] = {
    "refit": jc.CrossValidation.refit,
    "blend": _blended,
    "threshold": lambda cv: cv.refit(threshold=cv.threshold()),
    "importances": _with_importances,
}


class Mixture(NamedTuple):
    input: str
    labels: str
    map: str
    model: str
    wrapper: str
    folds: str
    weights: str
    search: str = "grid"
    ending: str = "refit"


def mixture(seed: int) -> Mixture:
    random = np.random.default_rng(seed)
    wrappers = [*WRAPPERS, "plain", "plain"]
    tables = INPUTS, LABELS, MAPS, MODELS, wrappers, FOLDS, WEIGHTS, SEARCHES, ENDINGS
    return Mixture(*(str(random.choice(list(table))) for table in tables))


def _exercise(mix: Mixture) -> None:
    random = np.random.default_rng(0)
    y = ROWS % 3
    counts = random.poisson(random.uniform(0.5, 5, (3, 6))[y]).astype(float)
    X = INPUTS[mix.input](counts)
    options = FOLDS[mix.folds] | WEIGHTS[mix.weights]

    def model(size: int) -> jc.Model:
        return WRAPPERS[mix.wrapper](jc.chain(*MAPS[mix.map](), MODELS[mix.model](size)))

    def search(X: Any, y: np.ndarray) -> jc.CrossValidation:
        labels = LABELS[mix.labels](y)
        return SEARCHES[mix.search](model, lambda grid: jc.cross_validate(grid, X, labels, **options))

    cv = search(X, y)
    assert not cv.failed.any(), "a fit failed"

    # One held-out row stays as a probe. The others change, and so do all their labels.
    held = np.asarray(cv.folds.held_out(0))
    probe = np.flatnonzero(held & (options.get("weights", 1) > 0))[0]
    other = np.where((held & (probe != ROWS))[:, None], 3 * counts[:, ::-1] + 1, counts)
    options["folds"] = cv.folds
    again = search(INPUTS[mix.input](other), (y + held) % 3)
    before = cv.out_of_fold(1)[probe]
    after = again.out_of_fold(1)[probe]
    np.testing.assert_allclose(
        after, before, rtol=0, atol=0.01, equal_nan=False, err_msg="held-out rows leak"
    )

    fitted = ENDINGS[mix.ending](cv)
    posteriors = fitted.predict_proba(X)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "model.jaxclass"
        fitted.save(file)
        loaded = jc.load(file, cv.grid)
    np.testing.assert_array_equal(loaded.predict_proba(X), posteriors)
    np.testing.assert_array_equal(loaded.predict(X), fitted.predict(X))
    assert np.isfinite(posteriors).all(), "a posterior is not finite"


def refusal(mix: Mixture) -> str | None:
    """None if the mixture works, or the message that jaxclass refuses it with. Any other ending is raised."""
    try:
        with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
            _exercise(mix)
    except (TypeError, ValueError) as problem:
        last = traceback.extract_tb(problem.__traceback__)[-1]
        if Path(jc.__file__).parent in Path(last.filename).parents and (last.line or "").startswith("raise"):
            return str(problem)
        raise
    return None


def main(first: int = 0, count: int = 100) -> None:
    jax.config.update("jax_disable_most_optimizations", True)  # Compiling is nearly all of the work.
    endings: Counter[str] = Counter()
    for seed in range(first, first + count):
        try:
            message = refusal(mixture(seed))
            ending = "refused" if message else "works"
        except Exception:
            ending, message = "broken", traceback.format_exc(-4)
        endings[ending] += 1
        print(seed, *mixture(seed), "->", ending, message or "", flush=True)
        jax.clear_caches()
    print(dict(endings))
    sys.exit(endings["broken"] > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
