"""Newton's method for small problems, against an independent optimum."""

import itertools

import jax
import numpy as np
import pytest

import jaxclass as jc
from tests.support import KEY, blobs, gap, log_objective, newton


@jax.jit
def first_tries(data, weights, l2):
    """As the host makes them, with no fallback."""

    def lane(weight, l2):
        return jc.logistic(l2).fit(data.replace(weight=weight, provisional=True), KEY)

    return jax.vmap(lane)(weights, l2)


def lanes_of(X, y, weights, l2):
    params, info = first_tries(jc.Data(np.float32(X), np.int32(y), np.ones(len(y))), weights, np.array(l2))
    return [jax.tree.map(lambda leaf, lane=lane: leaf[lane], params) for lane in range(len(l2))], info


@pytest.mark.parametrize("seed", range(12))
def test_it_proves_ordinary_fits_in_any_units(seed):
    random = np.random.default_rng(seed)
    X, y = blobs(120, 6, seed=seed)
    X = (X + random.choice([0, 2]) * X[:, :1]) * 10 ** random.uniform(-2, 3, 6)
    X[:, 5] = random.choice([0, 1]) * X[:, 5]
    weights = random.choice([0.0, 1, 1, 3], (4, 120))
    l2 = 10 ** random.uniform(-6, 0, 4)
    fits, info = lanes_of(X, y, weights, l2)
    assert info.converged.all()
    assert info.iterations.max() < 20
    for fit, weight, strength in zip(fits, weights, l2, strict=True):
        assert gap(fit, X, y, strength, weight) < 2e-5


@pytest.mark.parametrize("seed", range(12))
def test_what_it_cannot_prove_it_hands_on(seed):
    """An outlier, and in every other draw two columns whose difference is the signal."""
    random = np.random.default_rng(seed)
    X, y = blobs(120, 6, seed=seed)
    X[0, 0] = 10.0 ** random.integers(3, 8)
    if seed % 2:
        X[:, 2] = X[:, 1] + 10.0 ** -random.integers(2, 6) * (y + random.normal(size=120) / 2)
    X = np.float32(X).astype(float)
    l2 = [1e-1, 1e-4, 1e-8, 1e-12]
    fits, info = lanes_of(X, y, np.ones((4, 120)), l2)
    np.testing.assert_array_equal(info.imprecise, ~info.converged)
    assert info.converged[0]
    for fit, strength in itertools.compress(zip(fits, l2, strict=True), info.converged):
        least = log_objective(*newton(X, y, strength), X, y, strength)
        assert log_objective(fit.w, fit.b, X, y, strength) < least * (1 + 1e-4)
