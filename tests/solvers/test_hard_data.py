"""Fits that must be right, and not only flagged, on data that defeats a plain float32 solver."""

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from scipy.special import expit
from sklearn.svm import SVC

import jaxclass as jc
from benchmarks import hard_fits
from benchmarks.hard_optima import Objective, minimum
from jaxclass.solvers.duality import is_closed
from tests.support import KEY, focal

N, D = hard_fits.FORMS[0][:2]  # So that all share their programs.


def gaussian(seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(N, D))
    return X, (random.random(N) < expit(X @ np.linspace(2, -1, D))) * 1


def one_cell(X, y):
    X[y.argmax(), 0] = 999999


def code_in_one_class(X, y):
    X[np.flatnonzero(y)[::10], 0] = 999999999


def one_row(X, y):
    X[y.argmax()] = 1e12 * np.linspace(2, -1, D)


def excess(params, J):
    w = np.asarray(params.w, float)[:, None]
    h = (J.X - np.asarray(params.origin, float)) @ w - float(params.bias)
    return J.at(h, w) / minimum(J, 1) - 1


@pytest.mark.parametrize(
    ("model", "loss", "l2", "l1"),
    [
        (jc.logistic(), "log", 1e-4, 0),
        (jc.logistic(l1=1e-3), "log", 0, 1e-3),
        (jc.svm(loss="squared_hinge"), "squared_hinge", 1e-4, 0),
    ],
)
@pytest.mark.slow
def test_an_outlier_on_the_right_side_does_not_hide_its_column(model, loss, l2, l1):
    for flaw in (one_cell, code_in_one_class, one_row):
        X, y = gaussian()
        flaw(X, y)
        fitted = jc.fit(model, X, y)
        assert fitted.info.converged
        assert excess(fitted.params, Objective(loss, X, y, np.ones(N), l2, l1)) < 1e-3
        assert np.mean(fitted.predict(X) != y) < 0.25


@pytest.mark.slow
def test_the_pure_layer_falls_back_by_itself_and_with_a_users_loss():
    X, y = gaussian()
    one_row(X, y)
    params, info = jax.jit(jc.linear(focal, gamma=0.0).fit)(jc.data(X, y), KEY)
    assert info.converged
    assert excess(params, Objective("log", X, y, np.ones(N), 1e-4)) < 1e-3


@pytest.mark.slow
def test_l1_finds_a_signal_in_the_difference_of_two_prices():
    X, y = gaussian()
    X[:, -1] = np.random.default_rng(1).uniform(0, 1e4, N)
    X[:, 0] += X[:, -1]
    fitted = jc.fit(jc.logistic(l1=1e-4), X, y)
    assert fitted.info.converged
    assert excess(fitted.params, Objective("log", X, y, np.ones(N), 0, 1e-4)) < 1e-3
    assert fitted.params.w[0] > 1


@pytest.mark.parametrize("column", ["year", "constant", "cities"])
@pytest.mark.slow
def test_rbf_distances_do_not_cancel(column):
    random = np.random.default_rng(0)
    X = random.normal(size=(120, D))
    y = X[:, 0] * X[:, 1] > 0
    X[:, -1] = {
        "year": random.integers(1960, 2025, 120) // 32 * 32,
        "constant": 123456789012,
        "cities": random.choice([-3400, 4070, 5150], 120) + X[:, -1],
    }[column]
    fitted = jc.fit(jc.kernel_svm(1e-3, gamma=0.3, tolerance=1e-5), X, y)
    centred = X - X[0]
    peer = SVC(C=1 / (1e-3 * 120), gamma=0.3, tol=1e-6).fit(centred, y)
    assert fitted.info.converged
    assert 0 <= fitted.info.gap <= 1e-5
    np.testing.assert_allclose(fitted.scores(X)[:, 1], peer.decision_function(centred), atol=0.02)


def test_a_negative_duality_gap_is_no_proof():
    assert is_closed(np.float32([-1e-3, 0, 1e-4, 1e-2]), 5e-4).tolist() == [False, True, True, False]


@pytest.mark.slow
def test_a_hard_margin_far_smaller_than_the_features_is_found():
    X = np.random.default_rng(0).normal(size=(N, D)) * [1, 1, 1, 1, 1, 1e4]
    y = X[:, 0] > 0
    X[:, 0] = np.where(y, 1e-4, -1e-4) * (1 + np.abs(X[:, 0]))
    fitted = jc.fit(jc.hard_margin_svm(), X, y)
    assert fitted.info.converged
    assert np.min(np.where(y, 1, -1) * fitted.scores(X)[:, 1]) == pytest.approx(1, abs=1e-3)
    assert fitted.params.margin == pytest.approx(np.abs(X[:, 0]).min(), rel=0.2)


@pytest.mark.slow
def test_one_code_does_not_flatten_calibrated_posteriors():
    X, y = gaussian()
    X[y.argmin(), 0] = 999
    posteriors = jc.fit(jc.calibrated(jc.logistic(0.01)), X, y).predict_proba(X)[:, 1]
    plain = jc.fit(jc.logistic(0.01), X, y).predict_proba(X)[:, 1]
    assert np.mean((posteriors > 0.5) != y) < np.mean((plain > 0.5) != y) + 0.03
    assert posteriors.std() > 0.1


def test_a_network_worse_than_the_class_shares_is_not_converged():
    X, y = gaussian()
    X[:, -1] = 1.7e9 + 1e6 * X[:, -1]
    with pytest.warns(jc.FitWarning, match="did not converge.*standardize"):
        assert not jc.fit(jc.mlp(8, epochs=3), X, y).info.converged


@pytest.mark.slow
def test_a_wide_sparse_fit_proves_as_small_a_gap_as_any():
    X = random_array((300, 1500), density=0.02, random_state=1, format="csr")
    X.data[X.indptr[3] : X.indptr[4]] = 999999
    y = np.arange(300) % 2
    fitted = jc.fit(jc.svm(1e-2, loss="squared_hinge"), X, y)
    assert fitted.info.converged
    assert fitted.info.gap < 8e-4


def test_a_sparse_table_with_an_outlier_is_solved_too():
    X, y = gaussian()
    code_in_one_class(X, y)
    fitted = jc.fit(jc.logistic(), csr_array(X), y)
    assert excess(fitted.params, Objective("log", X, y, np.ones(N), 1e-4)) < 1e-3
    np.testing.assert_allclose(fitted.predict_proba(csr_array(X)), fitted.predict_proba(X), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "form", "seed"),
    [
        pytest.param("unpenalized", 5, 577, id="an outlier that is drawn many times"),
        pytest.param("exponential", 1, 107, id="a factor whose rounding exceeds its jitter"),
    ],
)
def test_a_factor_from_a_sample_of_rows_is_checked(name, form, seed):
    result = hard_fits.attempt(name, hard_fits.FORMS[form], seed)
    assert result.converged
    assert result.excess < 1e-3


_SHARED = ("logistic", "unpenalized", "lasso", "elastic net", "squared hinge", "gini")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in _SHARED else pytest.mark.slow)
        for name in [*hard_fits.KINDS, *hard_fits.TREES]
    ],
)
@pytest.mark.slow
def test_seeded_hard_tables_agree_with_an_independent_answer(name):
    results = [hard_fits.attempt(name, hard_fits.FORMS[0], seed) for seed in range(5000, 5008)]
    assert not list(filter(hard_fits.is_wrong, results))
    assert all(result.converged or result.separable for result in results)
