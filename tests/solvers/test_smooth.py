"""The solver's answers, batching and derivatives, reached through `logistic`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclass as jc
from tests.support import KEY, TIGHT, blobs, gap, newton


@jax.jit
def lanes(data, weights, l2):
    return jax.vmap(lambda weight, l2: jc.logistic(l2).fit(data.replace(weight=weight), KEY))(weights, l2)


def lane(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def awkward(n, d, classes, seed):
    """Correlated, heavy-tailed and rare features in wild units, with unequal classes."""
    random = np.random.default_rng(seed)
    X = random.standard_t(3, (n, d)) + random.choice([0, 3]) * random.normal(size=(n, 1))
    X *= random.random((n, d)) < random.choice([0.05, 1, 1], d)
    scores = X @ random.normal(size=(d, classes)) / np.sqrt(d) * random.choice([0.3, 3])
    y = (scores + random.normal(size=classes) + random.gumbel(size=(n, classes))).argmax(1)
    y[: 4 * classes] = np.arange(4 * classes) % classes
    return (X + random.choice([0, 0, 5], d)) * 10 ** random.uniform(-2, 3, d), y


@pytest.mark.parametrize(
    ("n", "d", "classes"), [(200, 12, 2), (5000, 30, 2), (3000, 8, 4), (400, 300, 2), (30, 300, 2)]
)
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_every_lane_reaches_the_optimum_in_float32(n, d, classes, seed):
    X, y = awkward(n, d, classes, seed)
    random = np.random.default_rng(seed)
    weights = random.choice([0.0, 1, 1, 3], (4, n))
    weights[:, :classes], l2 = 1, 10 ** random.uniform(-5, 0, 4)
    params, info = lanes(jc.data(X, y), weights, l2)
    assert info.converged.all()
    for index in range(4):
        assert gap(lane(params, index), X, y, l2[index], weights[index]) < 1e-4


@pytest.mark.slow
def test_lanes_with_nothing_in_common_still_converge():
    X, y = blobs(6000, 30)
    X[:2000] *= np.logspace(-3, 3, 30)
    X[2000:4000] = X[2000:4000] * 1e-3 + 100 * X[2000:4000, :1]
    weights = 1.0 * (np.arange(6000) // 2000 == np.arange(3)[:, None])
    params, info = lanes(jc.data(X, y), weights, np.full(3, 1e-3))
    assert info.converged.all()
    assert max(gap(lane(params, index), X, y, 1e-3, weights[index]) for index in range(3)) < 1e-4


@pytest.mark.slow
def test_a_finished_lane_stays_put_beside_a_slow_one():
    X, y = blobs()
    data = jc.data(X, y)
    optimum, _ = jc.logistic(1.0, tolerance=TIGHT).fit(data, KEY)
    starts = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), optimum)

    def fit(l2, tolerance, start):
        return jc.logistic(l2, tolerance=tolerance).fit(data, KEY, start)

    params, info = jax.vmap(fit)(jnp.array([1.0, 1e-6]), jnp.array([1e-5, 0.0]), starts)
    assert info.iterations[0] == 1 < 5 < info.iterations[1]
    np.testing.assert_allclose(params.w[0], optimum.w, atol=1e-5)


@pytest.mark.slow
def test_a_broken_lane_does_not_infect_its_neighbours():
    X, y = blobs(5000, 30)
    params, info = lanes(jc.data(X, y), np.ones((4, 5000)), np.array([0.01, np.nan, -1.0, 0.001]))
    assert info.failed.tolist() == [False, True, True, False]
    assert info.converged.tolist() == [True, False, False, True]
    assert gap(lane(params, 3), X, y, 0.001) < 1e-4


@pytest.mark.slow
def test_a_useless_start_is_dropped():
    X, y = blobs()
    data = jc.data(X, y)
    params, _ = jc.logistic(0.01).fit(data, KEY)
    for factor in (np.nan, -1e20):
        start = type(params)(params.w * factor, params.bias, params.origin, params.present)
        assert gap(jc.logistic(0.01).fit(data, KEY, start)[0], X, y, 0.01) < 1e-4


@pytest.mark.usefixtures("float64")
@pytest.mark.slow
def test_float64_is_used_when_enabled():
    X, y = blobs()
    params, info = jc.logistic(0.01, tolerance=1e-22).fit(jc.data(X, y), KEY)
    assert info.converged
    assert params.w.dtype == np.float64
    np.testing.assert_allclose(params.w, newton(X, y, 0.01)[0], rtol=1e-6)
    assert abs(gap(params, X, y, 0.01)) < 1e-13


def test_nested_vmaps_become_one_call_of_the_solver():
    data = jc.data(*blobs())

    def fit(weight, l2):
        return jc.logistic(l2).fit(data.replace(weight=weight), KEY)[0].w

    nested = jax.vmap(jax.vmap(fit, (0, None)), (None, 0))
    text = jax.jit(nested).lower(np.ones((5, 103)), np.ones(3)).as_text()
    assert "(tensor<15x103xf32>, tensor<103x4xf32>) -> tensor<15x4xf32>" in text


@pytest.mark.slow
def test_vmap_over_X_itself():
    X, y = blobs()
    stack = np.stack([X, 2 * X[:, ::-1]])
    params = jax.vmap(lambda X: jc.logistic(0.01).fit(jc.data(X, y), KEY)[0])(stack)
    assert max(gap(lane(params, index), stack[index], y, 0.01) for index in range(2)) < 1e-4


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("n", "d", "classes"), [(40, 3, 2), (40, 3, 3), (12, 40, 2)])
@pytest.mark.slow
def test_the_optimum_is_differentiable_in_the_penalty_weights_and_features(n, d, classes):
    X, y = blobs(n, d, classes)
    random = np.random.default_rng(0)
    nudge, weights = random.normal(size=X.shape), random.random(n)

    def inputs(t):
        return X + t[2] * nudge, y, 0.05 + t[0], 1 + t[1] * weights

    def ours(t):
        X, y, l2, weight = inputs(t)
        return jc.logistic(l2, tolerance=1e-18).fit(jc.data(X, y, weight), KEY)[0].w

    differences = [(newton(*inputs(step))[0] - newton(*inputs(-step))[0]) / 2e-3 for step in 1e-3 * np.eye(3)]
    jacobian = jax.jit(jax.jacfwd(ours))(np.zeros(3))
    np.testing.assert_allclose(jacobian, np.stack(differences, -1), rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_products_ask_for_full_precision_on_accelerators(platform):
    fit = jax.jit(lambda data: jc.chain(jc.standardize(), jc.logistic()).fit(data, KEY))
    text = fit.trace(jc.data(*blobs(5000, 30))).lower(lowering_platforms=(platform,)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
