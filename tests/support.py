"""Made-up data, independent answers, and the models and losses that a user might write."""

import contextlib
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from flax import nnx
from scipy.special import expit, log_softmax

import jaxclass as jc

KEY = jax.random.key(0)
TIGHT = 1e-9


def blobs(n=103, d=4, classes=2, seed=0):
    """Overlapping classes. Most tests keep this shape, so that they share compiled programs."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(n) % classes)
    return random.normal(size=(n, d)) + 0.8 * random.normal(size=(classes, d))[y], y


def real(name):
    try:
        return jc.datasets.load(name)
    except FileNotFoundError as missing:
        pytest.skip(str(missing))


def log_objective(w, b, X, y, l2, weight=None):
    """J of logistic or softmax regression, in NumPy and float64."""
    w, b = np.asarray(w, float), np.asarray(b, float)
    h = X @ w - b
    loss = np.logaddexp(0, (1 - 2.0 * y) * h) if h.ndim == 1 else -log_softmax(h, 1)[np.arange(len(y)), y]
    return np.average(loss, weights=weight) + l2 / 2 * np.sum(w**2)


def newton(X, y, l2, weight=None):
    """The optimal (w, b) of `log_objective`, by damped Newton steps on the whole Hessian."""
    if X.shape[1] > len(X):
        basis = np.linalg.svd(X, full_matrices=False)[2].T
        w, b = newton(X @ basis, y, l2, weight)
        return basis @ w, b
    share = np.ones(len(y)) / len(y) if weight is None else weight / np.sum(weight)
    A, outputs = np.column_stack([X, -np.ones(len(X))]), 1 if y.max() == 1 else y.max() + 1
    ridge = np.tile(np.append(np.full(X.shape[1], l2), [0]), outputs)
    target = y[:, None] if outputs == 1 else np.eye(outputs)[y]

    def unpack(theta):
        theta = theta.reshape(outputs, -1).T
        return (theta[:-1, 0], theta[-1, 0]) if outputs == 1 else (theta[:-1], theta[-1])

    def value(theta):
        return log_objective(*unpack(theta), X, y, l2, share)

    theta = np.zeros(len(ridge))
    for _ in range(200):
        h = A @ theta.reshape(outputs, -1).T
        p = expit(h) if outputs == 1 else np.exp(log_softmax(h, 1))
        gradient = ((p - target).T * share @ A).ravel() + ridge * theta
        bend = p[:, :, None] * (np.eye(outputs) - p[:, None]) * share[:, None, None]
        hessian = np.block([[A.T * bend[:, c, k] @ A for k in range(outputs)] for c in range(outputs)])
        unit = (np.diag(hessian) + ridge + 1e-300) ** -0.5
        scaled = (hessian + np.diag(ridge)) * unit * unit[:, None]
        step = unit * np.linalg.solve(scaled + 1e-12 * np.eye(len(unit)), unit * gradient)
        if gradient @ step < 1e-14 * value(theta) + 1e-20:
            return unpack(theta)
        while value(theta - step) > value(theta) * (1 + 1e-15):
            step /= 2
        theta -= step
    raise AssertionError("the reference did not converge")


def gap(params, X, y, l2, weight=None):
    """How far `params` is above the optimum, relative to it."""
    lowest = log_objective(*newton(X, y, l2, weight), X, y, l2, weight)
    w = np.asarray(params.w, float)
    b = np.asarray(params.bias, float) + np.asarray(params.origin, float) @ w
    return log_objective(w, b, X, y, l2, weight) / lowest - 1


def scipy_minimum(function, size):
    return scipy.optimize.minimize(function, np.zeros(size), method="BFGS", options={"gtol": 1e-9})


@contextlib.contextmanager
def compilations():
    """Gather what JAX traces or compiles inside the block, but for checks of the code of users."""
    events = []

    def listen(event, seconds, **details):
        if details.get("fun_name") != "check_users_code" and event.endswith(
            ("jaxpr_trace_duration", "backend_compile_duration")
        ):
            events.append((event.rpartition("/")[2], details.get("fun_name")))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def focal(h, y, gamma):
    return jnp.exp(gamma * jax.nn.log_sigmoid(-y * h)) * jax.nn.softplus(-y * h)


def scaled_logistic(l2, **settings):
    return jc.chain(jc.standardize(), jc.logistic(l2, **settings))


@jc.model
class NearestMean:
    shrink: float = 0.0

    def fit(self, data, key):
        member = jax.nn.one_hot(data.y, data.n_classes) * data.weight[:, None]
        means = (member.T @ data.X) / member.sum(0)[:, None]
        return (1 - self.shrink) * means, jc.Info()

    def apply(self, means, X):
        return X @ means.T - (means**2).sum(1) / 2


@jc.model
class Threshold:
    """h = slope * (first feature - cut), with nothing to fit, so that a test can dictate the scores."""

    cut: float = 0.0
    slope: float = 1.0
    penalty: float = jc.path(0.0)

    def fit(self, data, key):
        return (), jc.Info()

    def apply(self, params, X):
        return jc.predictions.class_scores(self.slope * (X[:, 0] - self.cut))


def counts(n=120, d=1500, classes=2, seed=0):
    """Sparse counts of words with Zipf's frequencies; each class favours some. Row 3 is empty."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(n) % classes)
    rates = (
        np.exp(random.normal(size=(classes, d)) / 2)[y] * random.uniform(1, 6, (n, 1)) / np.arange(1, d + 1)
    )
    rates[3] = 0
    return scipy.sparse.csr_matrix(random.poisson(rates).astype(float)), y


def real_folder(name):
    path = Path(os.environ.get("JAXCLASS_DATA", "")).expanduser() / name
    if "JAXCLASS_DATA" not in os.environ or not path.exists():
        pytest.skip(f"set JAXCLASS_DATA to a folder that holds {name}; see docs/data.md")
    return path


def bars(n=48, seed=0):
    """Noisy uint8 images `[n, 6, 6, 1]` of a row, a column or a diagonal."""
    random, y = np.random.default_rng(seed), np.arange(n) % 3
    row = np.eye(6)[2] * np.ones((6, 1))
    return (np.stack([row, row.T, np.eye(6)])[y] * 150 + random.uniform(0, 100, (n, 6, 6))).astype(np.uint8)[
        ..., None
    ], y


class SmallNet(nnx.Module):
    def __init__(self, n_classes, rngs, dropout=0.2):
        self.conv = nnx.Conv(1, 4, (3, 3), use_bias=False, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(4, momentum=0.8, rngs=rngs), nnx.Dropout(dropout, rngs=rngs)
        self.last = nnx.Linear(4, n_classes, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(nnx.relu(self.norm(self.conv(x)))).mean((1, 2)))


@jc.model
class Spy:
    """The first feature names the row's group. Scoring a group that it trained on gives NaN, and so fails."""

    slope: float = 1.0

    def fit(self, data, key):
        return jnp.where(data.weight > 0, data.X[:, 0], -1), jc.Info()

    def apply(self, seen, X):
        leaked = (X[:, :1] == seen).any(1)
        return jc.predictions.class_scores(jnp.where(leaked, jnp.nan, self.slope * X[:, 1]))


def grouped(count=6, size=4):
    """Rows for Spy: each group has one label, which the second feature gives away."""
    groups = np.arange(count * size) // size
    return np.column_stack([groups, groups % 2 - 0.5]), groups % 2, groups


def messy(n=90, seed=0):
    """A table with every kind of column, and labels that depend on its size and colour."""
    random = np.random.default_rng(seed)
    size, colour = random.normal(50, 10, n).round(1), random.choice(["red", "green", "blue"], n)
    y = np.where((size - 50) / 5 + 2 * (colour == "red") + random.normal(size=n) > 1, "yes", "no")
    columns = {
        "size": np.where(np.arange(n) % 9 == 4, np.nan, size),
        "colour": np.where(np.arange(n) % 11 == 5, None, colour),
        "member": random.random(n) < 0.5,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=n), "D"),
    }
    return pd.DataFrame(columns), pd.Series(y, name="bought")


def reviews(n=240, seed=0):
    """A table of prose, a number with gaps, three kinds and many shops; all but the kinds tell the label."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(n) % 2)
    vocabulary = np.array([f"{stem}{k}" for stem in ("good", "bad", "thing", "other") for k in range(10)])
    rates = np.repeat([[1, 2, 2, 2], [2, 1, 2, 2]], 10, axis=1) / 70
    columns = {
        "body": [" ".join(random.choice(vocabulary, random.integers(4, 15), p=rates[c])) for c in y],
        "price": np.where(np.arange(n) % 9 == 4, np.nan, random.normal(100 + 10 * y, 20)),
        "kind": random.choice(["book", "film", "game"], n),
        "shop": [f"s{each}" for each in 2 * random.integers(70, size=n) + (y ^ (random.random(n) < 0.2))],
    }
    return pd.DataFrame(columns), y
