import jax
import numpy as np
import pytest
import scipy.optimize
from sklearn.datasets import load_iris
from sklearn.svm import SVC

import jaxclass as jc
from tests.support import KEY, blobs, scipy_minimum


def hinge_objective(w, b, X, y, l2, weight=None, power=1):
    w = np.asarray(w, float)
    return (
        np.average(np.maximum(0, 1 - (2 * y - 1) * (X @ w - float(b))) ** power, weights=weight)
        + l2 / 2 * w @ w
    )


def libsvm_dual(X, y, l2, weight):
    """LIBSVM's dual objective, a lower bound that is within its tolerance of the minimum."""
    peer = SVC(kernel="linear", C=1 / (l2 * weight.sum()), tol=1e-6).fit(X, y, weight)
    return l2 * (np.abs(peer.dual_coef_).sum() - np.sum(peer.coef_**2) / 2)


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize(("n", "d", "noise"), [(103, 4, 0), (2600, 20, 3), (40, 200, 3)])
@pytest.mark.slow
def test_every_lane_matches_libsvm_and_its_gap_is_a_true_bound(n, d, noise):
    X, y = blobs(n, d)
    X += 2 + noise * np.random.default_rng(1).normal(size=X.shape)
    l2, weight = np.logspace(1, -3, 7), np.random.default_rng(0).integers(1, 4, n)
    cv = jc.cross_validate(jc.grid(jc.svm, l2=l2), X, y, weights=weight)
    assert cv.converged.all()
    rows = np.asarray(cv.folds.training(0))
    for index in (0, 3, 6):
        params, training = cv.params(index, 0), (X[rows], y[rows], l2[index], weight[rows])
        value = hinge_objective(params.w, params.b, *training)
        assert cv.info.objective[index, 0] == pytest.approx(value, rel=1e-4)
        assert 1 - libsvm_dual(*training) / value < min(1e-3, cv.info.gap[index, 0] + 1e-4)
        assert rows[params.support].all()


@pytest.mark.slow
def test_the_squared_hinge():
    X, y = blobs()
    fitted = jc.fit(jc.svm(0.01, loss="squared_hinge"), X, y)
    lowest = scipy_minimum(lambda t: hinge_objective(t[:4], t[4], X, y, 0.01, power=2), 5).fun
    assert hinge_objective(fitted.params.w, fitted.params.b, X, y, 0.01, power=2) == pytest.approx(
        lowest, rel=1e-4
    )
    assert 1 - lowest / fitted.info.objective - 1e-6 < fitted.info.gap < 1e-2


def test_more_classes_go_one_against_the_rest():
    X, y = blobs(classes=3)
    params = jc.fit(jc.svm(0.01), X, y).params
    assert (params.w.shape, params.margin.shape) == ((4, 3), (3,))
    for c in range(3):
        value = hinge_objective(params.w[:, c], params.b[c], X, y == c, 0.01)
        assert value == pytest.approx(libsvm_dual(X, y == c, 0.01, np.ones(103)), rel=1e-3)


def separable(n, d, seed, room):
    random = np.random.default_rng(seed)
    X, normal = random.normal(size=(n, d)), random.normal(size=d)
    y = 1 * (X @ normal > 0)
    X += room * np.outer(2 * y - 1, normal / np.linalg.norm(normal))
    return (X + random.normal(size=d)) * 10 ** random.uniform(-0.7, 0.7, d), y


@pytest.mark.parametrize(("n", "d"), [(60, 2), (300, 10), (25, 80)])
@pytest.mark.parametrize(("seed", "room"), [(0, 0.5), (1, 0.05), (2, 0.005), (3, 0.05)])
@pytest.mark.slow
def test_the_hard_margin_matches_a_quadratic_program(n, d, seed, room):
    X, y = separable(n, d, seed, room)
    A, is_w = (2 * y - 1)[:, None] * np.column_stack([X, -np.ones(n)]), np.arange(d + 1) < d
    peer = scipy.optimize.minimize(
        lambda t: (np.log1p(t @ (is_w * t)), 2 * is_w * t / (1 + t @ (is_w * t))),
        scipy.optimize.linprog(np.zeros(d + 1), -A, -np.ones(n), bounds=(None, None)).x,
        jac=True,
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda t: A @ t - 1, "jac": lambda t: A},
        options={"ftol": 1e-15, "maxiter": 3000},
    ).x
    params = jc.fit(jc.hard_margin_svm(), X, y).params
    np.testing.assert_allclose([*params.w, params.b], peer, atol=1e-3 * np.linalg.norm(peer))
    assert params.margin == pytest.approx(1 / np.linalg.norm(peer[:d]), rel=1e-3)
    assert (
        set(np.flatnonzero(A @ peer < 1 + 1e-6))
        <= set(params.support)
        <= set(np.flatnonzero(A @ peer < 1.01))
    )


def test_a_row_of_weight_0_is_no_constraint():
    params = jc.fit(jc.hard_margin_svm(), [[0], [-1], [1], [3]], [1, 0, 1, 1], weights=[0, 1, 1, 1]).params
    np.testing.assert_allclose([params.w[0], params.b], [1, 0], atol=1e-4)
    assert params.support.tolist() == [1, 2]


def contradiction():
    X, y = separable(60, 2, 0, 0.5)
    X[1], y[1] = X[0], 1 - y[0]
    return X, y


@pytest.mark.parametrize(
    "rows",
    [contradiction(), blobs(60, 2), ([[1.0], [1.0]], [0, 1]), (load_iris().data, load_iris().target == 2)],
    ids=["one point with both labels", "overlap", "nothing else", "iris"],
)
@pytest.mark.slow
def test_not_separable_is_said_promptly(rows):
    with pytest.raises(ValueError, match="not separable"):
        jc.fit(jc.hard_margin_svm(), *rows)
    _, info = jc.hard_margin_svm().fit(jc.data(*rows), KEY)
    assert info.inseparable
    assert info.iterations < 500


@pytest.mark.slow
def test_an_inseparable_candidate_loses():
    with pytest.warns(jc.FitWarning, match="not separable"):
        cv = jc.cross_validate(jc.grid(jc.hard_margin_svm) + jc.grid(jc.svm, l2=0.1), *blobs(103, 1))
    assert cv.best["model"] == "svm"


@pytest.mark.parametrize("make", [jc.svm, jc.kernel_svm])
def test_the_hinge_refuses_a_derivative_and_a_penalty_of_0(make):
    data = jc.data(*blobs())
    with pytest.raises(TypeError, match="no derivative"):
        jax.grad(lambda l2: jc.cv_loss(make(l2), data, jc.kfold(data)))(0.1)
    with pytest.raises(ValueError, match="above 0"):
        make(0)
