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


def focal(h: jax.Array, y: jax.Array) -> jax.Array:
    """The log-loss times (1 - p)^2, which jaxclass does not have built in."""
    return jnp.exp(2 * jax.nn.log_sigmoid(-y * h)) * jax.nn.softplus(-y * h)


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    load: Callable[[], jc.datasets.Dataset]
    values: int  # Of l2, from 1e-1 to 1e-5.
    peers: dict[str, float] = dataclasses.field(default_factory=dict)  # Where each one's tuning starts.
    loss: Callable[..., jax.Array] | None = None
    standardized: bool = False

    @property
    def l2(self) -> np.ndarray:
        return np.logspace(-1, -5, self.values)

    def grid(self, **settings: Any) -> jc.Grid:
        def model(l2: float) -> jc.Model:
            last = jc.linear(self.loss, l2, **settings) if self.loss else jc.logistic(l2, **settings)
            return jc.chain(jc.standardize(), last) if self.standardized else last

        return jc.grid(model, l2=self.l2)

    def hyperplanes(self, cv: jc.CrossValidation) -> tuple[np.ndarray, np.ndarray]:
        """Every lane's w and b, with the leading axes [values, folds]."""
        lanes = [[cv.params(value, fold) for fold in range(FOLDS)] for value in range(self.values)]
        lanes = [[lane[-1] if self.standardized else lane for lane in row] for row in lanes]
        w = np.array([[lane.w for lane in row] for row in lanes], float)
        # After `standardize`, b is that of the standardized features.
        return w, np.array([[lane.b for lane in row] for row in lanes], float)


def eights(rows: int) -> jc.datasets.Dataset:
    X, y, _, _ = jc.datasets.load("mnist")
    return jc.datasets.Dataset(X[:rows].copy(), (y[:rows] == 8).astype(int))


def breast_cancer() -> jc.datasets.Dataset:
    from sklearn.datasets import load_breast_cancer

    return jc.datasets.Dataset(*map(np.asarray, load_breast_cancer(return_X_y=True)))


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(
            "dense",
            functools.partial(eights, 60_000),
            20,
            {"newton-cholesky": 2e-3, "newton-cg": 2e-5, "glmnet": 5e-7},
        ),
        Workload(
            "softmax", functools.partial(jc.datasets.load, "mnist"), 10, {"newton-cg": 2e-5, "lbfgs": 2e-5}
        ),
        Workload("custom", functools.partial(eights, 20_000), 20, {"optax": 5e-5}, loss=focal),
        Workload("small", breast_cancer, 20, {"newton-cholesky": 2e-4, "lbfgs": 1e-5}, standardized=True),
    )
}
