"""The jobs that are timed, and the peers of each."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxclass as jc

FOLDS = 5
HIDDEN, EPOCHS, BATCH = 128, 5, 128
Source = Callable[[str], jc.datasets.Dataset]


def focal(h: jax.Array, y: jax.Array) -> jax.Array:
    """The log-loss times (1 - p)^2, which jaxclass does not have built in."""
    return jnp.exp(2 * jax.nn.log_sigmoid(-y * h)) * jax.nn.softplus(-y * h)


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    load: Callable[..., jc.datasets.Dataset]  # Of a Source, by default the public sets.
    values: int  # Of the penalty,
    peers: dict[str, float] = dataclasses.field(default_factory=dict)  # Where each one's tuning starts.
    powers: tuple[float, float] = (-1, -5)  # between these powers of ten.
    penalty: str = "l2"
    loss: Callable[..., jax.Array] | None = None
    standardized: bool = False
    required_gap: float = 1e-4
    # A model of its own is judged by cross-validated error, against peers with other objectives.
    model: Callable[..., jc.Model] | None = None
    axes: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # Beside the penalty.
    counted: bool = False  # The axis is no penalty, but the first `values` multiples of `step`.
    step: int = 1
    drawn: tuple[dict[str, float], ...] = ()  # Settings of a random search, in the place of `axes`.
    metric: str = "error"
    folds: int | str = FOLDS
    permutations: int = 0  # Of a nested cross-validation.
    edits: int = 0  # Calls that follow the job and are timed in its place.

    @property
    def strengths(self) -> np.ndarray:
        return (
            self.step * np.arange(1, self.values + 1)
            if self.counted
            else np.logspace(*self.powers, self.values)
        )

    def grid(self, **settings: Any) -> jc.Grid:
        def model(**point: Any) -> jc.Model:
            make = self.model or (functools.partial(jc.linear, self.loss) if self.loss else jc.logistic)
            last = make(**point, **settings)
            return jc.chain(jc.standardize(), last) if self.standardized else last

        if self.drawn:
            return jc.candidates(
                model, [point | {self.penalty: value} for point in self.drawn for value in self.strengths]
            )
        return jc.grid(model, **self.axes, **{self.penalty: self.strengths})

    def run(self, X: Any, y: Any, **options: Any) -> Any:
        if self.permutations:
            nested = jc.tuned(self.grid(), FOLDS)
            return jc.permutation_test(nested, X, y, self.permutations, self.folds, progress=False)
        return jc.cross_validate(
            self.grid(), X, y, folds=self.folds, metric=self.metric, progress=False, **options
        )

    def hyperplanes(self, cv: jc.CrossValidation) -> tuple[np.ndarray, np.ndarray]:
        """Every lane's w and b, with the leading axes [values, folds], in any standardized features."""
        lanes = [[cv.params(value, fold) for fold in range(FOLDS)] for value in range(self.values)]
        lanes = [[lane[-1] if self.standardized else lane for lane in row] for row in lanes]
        w = np.array([[lane.w for lane in row] for row in lanes], float)
        return w, np.array([[lane.b for lane in row] for row in lanes], float)


def public(name: str, source: Source = jc.datasets.load) -> jc.datasets.Dataset:
    return source(name)


def digits(rows: int, source: Source = jc.datasets.load) -> jc.datasets.Dataset:
    X, y, X_test, y_test = source("mnist")
    return jc.datasets.Dataset(X[:rows].copy(), y[:rows], X_test, y_test)


def eights(rows: int, source: Source = jc.datasets.load) -> jc.datasets.Dataset:
    X, y, _, _ = digits(rows, source)
    return jc.datasets.Dataset(X, (y == 8).astype(int))


def breast_cancer(source: Source | None = None) -> jc.datasets.Dataset:
    from sklearn.datasets import load_breast_cancer

    return jc.datasets.Dataset(*map(np.asarray, load_breast_cancer(return_X_y=True)))


def golub(source: Source = jc.datasets.load) -> jc.datasets.Dataset:
    X, y, _, _ = source("golub")
    return jc.datasets.Dataset(X, (y == "AML").astype(int))


def clusters(source: Source | None = None, rows: int = 50_000) -> jc.datasets.Dataset:
    from sklearn.datasets import make_classification

    X, y = make_classification(
        rows, 50, n_informative=20, n_redundant=10, n_clusters_per_class=8, random_state=1
    )
    return jc.datasets.Dataset(np.asarray(X, np.float32), np.asarray(y))


def correlated(rows: int, features: int, source: Source | None = None) -> jc.datasets.Dataset:
    """Features that share a common factor and follow their neighbours. Fifty of them decide the class."""
    random = np.random.default_rng(2)
    X = random.standard_normal((rows, features), np.float32)
    for feature in range(1, features):
        X[:, feature] = 0.6 * X[:, feature - 1] + 0.8 * X[:, feature]
    X += 0.5 * random.standard_normal((rows, 1), np.float32)
    h = X[:, random.choice(features, 50, replace=False)] @ random.normal(size=50)
    return jc.datasets.Dataset(X, (3 * h / h.std() + random.logistic(size=rows) > 0).astype(int))


def _lasso(name: str, rows: int, features: int, largest: float) -> Workload:
    """`largest` is the least l1 that zeroes every coefficient."""
    powers = np.log10(largest), np.log10(largest / 100)
    load = functools.partial(correlated, rows, features)
    return Workload(name, load, 50, {"glmnet": 1e-7, "skglm": 1e-4}, powers, "l1", standardized=True)


def forest_settings(count: int) -> tuple[dict[str, float], ...]:
    random = np.random.default_rng(1)
    return tuple(
        {
            "depth": int(random.integers(8, 31)),
            "features": random.uniform(0.1, 0.6),
            "min_leaf": 10 ** random.uniform(-5, -3),
        }
        for _ in range(count)
    )


def _boosting(name: str, load: Callable[..., jc.datasets.Dataset]) -> Workload:
    axes = {"depth": [4, 6, 8], "learning_rate": [0.03, 0.1, 0.3]}
    return Workload(
        name,
        load,
        30,
        penalty="rounds",
        model=jc.gradient_boosting,
        axes=axes,
        counted=True,
        step=10,
        metric="log_loss",
    )


_partial = functools.partial
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(
            "dense",
            _partial(eights, 60_000),
            20,
            {"newton-cholesky": 2e-3, "newton-cg": 2e-5, "glmnet": 2e-7},
        ),
        Workload("softmax", _partial(public, "mnist"), 10, {"newton-cg": 1e-5, "lbfgs": 1e-5}),
        Workload("custom", _partial(eights, 20_000), 20, {"optax": 5e-5}, loss=focal),
        Workload("small", breast_cancer, 20, {"newton-cholesky": 2e-4, "lbfgs": 1e-5}, standardized=True),
        Workload(
            "edits", breast_cancer, 20, {"newton-cholesky": 2e-4, "lbfgs": 1e-5}, standardized=True, edits=20
        ),
        Workload(
            "sparse",
            _partial(public, "rcv1"),
            20,
            {"newton-cg": 1e-6, "lbfgs": 1e-6},
            (-2, -7),
            required_gap=1e-3,
        ),
        Workload(
            "topics",
            _partial(public, "rcv1_topics"),
            5,
            powers=(-3, -5),
            model=_partial(jc.svm, loss="squared_hinge"),
        ),
        Workload("lasso", golub, 30, {"glmnet": 1e-6, "skglm": 1e-4}, (-0.5, -2.5), "l1", standardized=True),
        _lasso("lasso_wide", 500, 20_000, largest=0.206),
        _lasso("lasso_tall", 5000, 2000, largest=0.137),
        Workload(
            "kernel",
            _partial(digits, 10_000),
            6,
            powers=(-3, -6),
            model=jc.kernel_svm,
            axes={"gamma": [0.01, 0.02, 0.05]},
        ),
        Workload("tree", _partial(digits, 20_000), 12, penalty="depth", model=jc.tree, counted=True),
        Workload("boost", _partial(eights, 10_000), 200, penalty="rounds", model=jc.adaboost, counted=True),
        Workload(
            "forest",
            _partial(public, "letter"),
            1,
            penalty="trees",
            model=jc.forest,
            counted=True,
            step=100,
            drawn=forest_settings(8),
        ),
        _boosting("gradient", _partial(public, "adult")),
        _boosting("gradient50", clusters),
        Workload(
            "mlp",
            _partial(digits, 20_000),
            2,
            powers=(-4, -5),
            model=_partial(jc.mlp, HIDDEN, epochs=EPOCHS, batch=BATCH),
            axes={"learning_rate": [3e-4, 1e-3, 3e-3, 1e-2]},
        ),
        Workload(
            "loo",
            _partial(public, "spambase"),
            5,
            {"newton-cholesky": 1e-7, "newton-cg": 1e-7},
            standardized=True,
            folds="loo",
        ),
        Workload(
            "permute",
            golub,
            10,
            {"lbfgs": 1e-5, "newton-cg": 1e-5},
            (2, -2.5),
            standardized=True,
            permutations=999,
        ),
    )
}
