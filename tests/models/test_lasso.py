import jax
import numpy as np
import pytest
import scipy.optimize
from scipy.special import expit, softmax
from sklearn.datasets import load_breast_cancer

import jaxclass as jc
from tests.support import blobs, log_objective


def split_variables(X, y, l1, l2):
    """The minimum and its w, with w as the difference of two bounded parts, by L-BFGS-B."""
    scale, outputs = X.std(0)[:, None], 1 if y.max() == 1 else y.max() + 1
    Z, size = (X - X.mean(0)) / scale.T, X.shape[1] * outputs

    def objective(t):
        plus, minus, b = t[:size].reshape(-1, outputs), t[size : 2 * size].reshape(-1, outputs), t[2 * size :]
        w, h = (plus - minus) / scale, Z @ (plus - minus) - b
        miss = (expit(h) - y[:, None] if outputs == 1 else softmax(h, 1) - np.eye(outputs)[y]) / len(y)
        slope = Z.T @ miss + l2 * w / scale
        value = log_objective(np.squeeze(plus - minus), np.squeeze(b), Z, y, 0) + l2 / 2 * np.sum(w**2)
        gradient = [(l1 / scale + slope).ravel(), (l1 / scale - slope).ravel(), -miss.sum(0)]
        return value + l1 * np.sum((plus + minus) / scale), np.concatenate(gradient)

    bounds = [(0, None)] * (2 * size) + [(None, None)] * outputs
    options = {"ftol": 1e-14, "gtol": 1e-10, "maxiter": 20_000, "maxfun": 50_000}
    found = scipy.optimize.minimize(
        objective, np.zeros(len(bounds)), jac=True, bounds=bounds, options=options
    )
    return found.fun, np.squeeze((found.x[:size] - found.x[size : 2 * size]).reshape(-1, outputs) / scale)


def mostly_noise(n, d, classes):
    X, y = blobs(n, d, classes)
    X[:, 4:] = np.random.default_rng(1).normal(size=(n, d - 4)) + X[:, :1] / 2
    return X, y


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize(
    ("rows", "l2"),
    [
        (mostly_noise(200, 20, 2), None),
        (mostly_noise(200, 20, 3), None),
        (mostly_noise(40, 900, 2), None),
        (mostly_noise(40, 900, 2), 1.0),
        (load_breast_cancer(return_X_y=True), None),
    ],
    ids=["two classes", "softmax", "wide", "elastic net past the working set", "unscaled"],
)
@pytest.mark.slow
def test_paths_reach_the_minimum_with_exact_zeros(rows, l2):
    (X, y), l1 = rows, np.logspace(0, -3, 10)
    cv = jc.cross_validate(jc.grid(jc.logistic, l2=l2, l1=l1), X, y)
    assert cv.converged.all()
    training = np.asarray(cv.folds.training(1))
    for index in (0, 4, 9):
        lowest, w = split_variables(X[training], y[training], l1[index], l2 or 0)
        params = cv.params(index, 1)
        value = log_objective(params.w, params.b, X[training], y[training], l2 or 0)
        assert value + l1[index] * np.abs(params.w).sum() == pytest.approx(lowest, rel=1e-4)
        assert np.sum((params.w == 0) != (w == 0)) <= 1 + 0.05 * np.count_nonzero(w)


def test_l2_defaults_to_0_beside_an_l1():
    assert (jc.logistic().l2, jc.logistic(l1=0.1).l2, jc.linear(l1=0.1, l2=2).l2) == (1e-4, 0, 2)


def test_a_squared_loss_gives_the_soft_threshold():
    X, y = (
        np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]] * 5) * [1, 0.5],
        np.array([1, 1, 0, 0] * 4 + [1, 0, 0, 0]),
    )
    w = jc.fit(jc.linear(lambda h, y: (h - y) ** 2 / 2, l1=0.2, tolerance=1e-9), X, y).params.w
    assert (w[0], w[1]) == (pytest.approx(0.9 - 0.2, abs=1e-4), 0)


@pytest.mark.usefixtures("float64")
@pytest.mark.slow
def test_the_gradient_in_l1_matches_finite_differences():
    data = jc.data(*mostly_noise(200, 20, 2))
    folds = jc.kfold(data, 3)
    both = jax.value_and_grad(lambda l1: jc.cv_loss(jc.logistic(l1=l1, tolerance=1e-18), data, folds))
    values, slopes = jax.jit(jax.vmap(both))(0.03 + np.array([-1e-5, 0, 1e-5]))
    assert slopes[1] == pytest.approx(float(values[2] - values[0]) / 2e-5, rel=1e-3)
