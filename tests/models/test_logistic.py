import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.datasets import load_breast_cancer, load_iris

import jaxclass as jc
from tests.support import TIGHT, blobs, gap, log_objective, newton


def test_two_classes_have_h_equal_to_w_x_minus_b():
    X, y = blobs()
    fitted = jc.fit(jc.logistic(0.01, tolerance=TIGHT), X + 3, y)
    w, b = newton(X + 3, y, 0.01)
    assert (fitted.params.w.shape, fitted.params.b.shape) == ((4,), ())
    np.testing.assert_allclose([*fitted.params.w, fitted.params.b], [*w, b], atol=1e-3)
    np.testing.assert_allclose(fitted.scores(X), np.column_stack([0 * y, X @ w - b]), atol=2e-3)
    np.testing.assert_allclose(fitted.predict_proba(X)[:, 1], expit(X @ w - b), atol=1e-3)


@pytest.mark.slow
def test_more_classes_use_softmax():
    X, y = blobs(classes=3)
    fitted = jc.fit(jc.logistic(0.01, tolerance=TIGHT), X, y)
    w, b = newton(X, y, 0.01)
    assert (fitted.params.w.shape, fitted.params.b.shape) == ((4, 3), (3,))
    np.testing.assert_allclose(fitted.predict_proba(X), softmax(X @ w - b, 1), atol=1e-3)


def test_the_solver_minimizes_the_public_objective():
    X, y = blobs()
    fitted = jc.fit(jc.logistic(0.01), X, y)
    value = jc.objectives.regularized(fitted.params.w, fitted.params.b, X, 2 * y - 1, l2=0.01)
    assert fitted.info.objective == pytest.approx(float(value), rel=1e-5)


def test_unscaled_breast_cancer():
    X, y = load_breast_cancer(return_X_y=True)
    fitted = jc.fit(jc.logistic(1 / 569), X, y)
    value = log_objective(fitted.params.w, fitted.params.b, X, y, 1 / 569)
    assert value == pytest.approx(53.794611 / 569, rel=1e-4)
    assert (fitted.predict(X) == y).sum() == 545


def test_separable_classes_with_no_penalty_are_reported():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(jc.FitWarning, match="separable"):
        fitted = jc.fit(jc.logistic(0), X, y == 0)
    assert fitted.info.separable
    assert not fitted.info.converged
    assert np.isfinite(fitted.params.w).all()
    assert (fitted.predict(X) == (y == 0)).all()


@pytest.mark.slow
def test_overlapping_classes_need_no_penalty():
    X, y = blobs()
    X[:, 2], X[:, 3] = X[:, 1], 0
    fitted = jc.fit(jc.logistic(0), X, y)
    lowest = log_objective(*newton(X[:, :2], y, 0), X[:, :2], y, 0)
    assert log_objective(fitted.params.w, fitted.params.b, X, y, 0) == pytest.approx(lowest, rel=1e-4)


def test_consecutive_unix_times_predict_as_tame_units_do():
    X, y = blobs()
    X[:, 0] = np.argsort(np.argsort(y + X[:, 0]))
    times = X + np.array([1.7e9, 0, 0, 0])
    model = jc.logistic(0.01, tolerance=TIGHT)
    tame, wild = jc.fit(model, X, y), jc.fit(model, times, y)
    np.testing.assert_allclose(wild.predict_proba(times), tame.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("unit", [1e-12, 1e-7, 1e7, 1e12])
def test_a_change_of_units_is_a_change_of_penalty(unit):
    X, y = blobs()
    fitted = jc.fit(jc.logistic(0.01 * unit**2), X * unit, y)
    value = log_objective(fitted.params.w * unit, fitted.params.b, X, y, 0.01)
    assert value == pytest.approx(log_objective(*newton(X, y, 0.01), X, y, 0.01), rel=1e-4)


def test_images_are_flattened():
    X, y = blobs()
    assert gap(jc.fit(jc.logistic(0.01), X.reshape(-1, 2, 2), y).params, X, y, 0.01) < 1e-4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"l2": -1}, "l2 must be"),
        ({"l2": np.nan}, "l2 must be"),
        ({"l2": "0.1"}, "l2 must be"),
        ({"l2": [0.1, 1]}, "jc.grid"),
        ({"tolerance": -1}, "tolerance"),
        ({"max_iterations": 2.5}, "whole"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        jc.logistic(**settings)


@pytest.mark.parametrize("classes", [2, 3])
def test_w_and_b_give_the_scores_beside_a_column_of_unix_times(classes):
    X, y = blobs(classes=classes)
    X[:, 0] = 30 * X[:, 0] + 1.7e9
    fitted = jc.fit(jc.logistic(0.01), X, y)
    h = X @ np.asarray(fitted.params.w, float) - fitted.params.b
    np.testing.assert_allclose(h, fitted.scores(X)[:, 1] if classes == 2 else fitted.scores(X), atol=1e-4)
