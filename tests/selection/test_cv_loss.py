import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclass as jc
from tests.support import NearestMean, blobs, focal, log_objective, newton, scaled_logistic


def reference(X, y, folds, l2):
    held_out = [np.asarray(folds.held_out(fold)) for fold in range(len(folds))]
    return np.mean([log_objective(*newton(X[~h], y[~h], l2), X[h], y[h], 0) for h in held_out])


@pytest.mark.parametrize(("d", "classes"), [(4, 2), (4, 3), (300, 2)])
@pytest.mark.slow
def test_value_and_gradient_match_finite_differences_of_an_independent_fit(d, classes):
    X, y = blobs(d=d, classes=classes)
    if d > len(y):
        X = np.random.default_rng(0).normal(size=X.shape) + 0.2 * y[:, None]
    data = jc.data(X, y)
    folds = jc.kfold(data, 5)
    ours = jax.value_and_grad(lambda l2: jc.cv_loss(jc.logistic(l2=l2), data, folds))
    for l2 in (0.2, 1e-3):
        below, at, above = (reference(X, y, folds, l2 * factor) for factor in (0.999, 1, 1.001))
        np.testing.assert_allclose(ours(l2), [at, (above - below) / (0.002 * l2)], rtol=1e-2)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "make",
    [
        lambda value: scaled_logistic(value, tolerance=1e-18),
        lambda value: jc.linear(focal, 0.01, gamma=value, tolerance=1e-18),
        NearestMean,
    ],
    ids=["chain", "loss setting", "a user's model"],
)
@pytest.mark.slow
def test_gradients_reach_any_traced_setting(make):
    data = jc.data(*blobs())
    folds = jc.kfold(data, 3)
    both = jax.jit(jax.vmap(jax.value_and_grad(lambda value: jc.cv_loss(make(value), data, folds))))
    values, slopes = both(0.3 + jnp.array([-1e-4, 0, 1e-4]))
    assert slopes[1] == pytest.approx(float(values[2] - values[0]) / 2e-4, rel=1e-3)


@pytest.mark.slow
def test_a_failed_fit_gives_nan_and_says_so():
    data = jc.data(*blobs())
    folds = jc.kfold(data, 5)
    loss, info = jax.jit(lambda l2: jc.cv_loss(jc.logistic(l2), data, folds, with_info=True))(-1.0)
    assert np.isnan(loss)
    assert info.failed.all()


def test_folds_of_other_data_are_refused():
    with pytest.raises(ValueError, match=r"50 rows.*103"):
        jc.cv_loss(jc.logistic(), jc.data(*blobs()), jc.kfold(jc.data(*blobs(50))))


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("maps", "classes"),
    [((), 2), ((jc.standardize(),), 3), ((jc.pca(2),), 2)],
    ids=["bare", "softmax", "pca"],
)
@pytest.mark.slow
def test_the_derivative_in_a_weight_of_0_is_the_one_sided_one(maps, classes):
    data = jc.data(*blobs(classes=classes))
    model = jc.chain(*maps, jc.logistic(0.1, tolerance=1e-18))

    def loss(weight):
        params, _ = model.fit(data.replace(weight=weight), jax.random.key(0))
        return jc.metrics.log_loss(model.apply(params, data.X), data.y)

    both = jax.jit(jax.value_and_grad(loss))
    weight = data.weight.at[:4].set(0)
    value, slopes = both(weight)
    differences = [(both(weight.at[row].set(1e-4))[0] - value) / 1e-4 for row in range(4)]
    np.testing.assert_allclose(slopes[:4], differences, rtol=1e-2)


@pytest.mark.slow
def test_a_row_of_weight_0_whose_loss_overflows_spoils_no_derivative():
    X, y = blobs()
    X[:2] = [[1e4], [-1e4]]
    y[:2] = 1
    weight = np.arange(len(y)) >= 2

    def slope(data):
        def size(l2):
            params, _ = jc.linear(lambda h, y: jnp.exp(-y * h), l2).fit(data, jax.random.key(0))
            return jnp.sum(params.w**2)

        return float(jax.grad(size)(0.1))

    assert slope(jc.data(X, y, weight)) == pytest.approx(slope(jc.data(X[2:], y[2:])), rel=1e-2)
