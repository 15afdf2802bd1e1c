import jax
import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.calibration import _sigmoid_calibration

import jaxclass as jc
from tests.support import NearestMean, Threshold, blobs, scipy_minimum


def test_platt_equals_scikit_learns_on_out_of_fold_scores():
    X, y = blobs()
    fitted, held_out = (
        jc.fit(jc.calibrated(NearestMean(0.7)), X, y),
        jc.cross_validate(NearestMean(0.7), X, y),
    )
    a, b = _sigmoid_calibration(np.diff(np.log(held_out.out_of_fold().astype(float)))[:, 0], y)
    h = np.diff(held_out.refit().scores(X))[:, 0]
    np.testing.assert_allclose(fitted.scores(X), np.column_stack([0 * h, -a * h - b]), atol=2e-3)


def test_a_temperature_minimizes_the_log_loss_and_changes_no_prediction():
    X, y = blobs(classes=3)
    fitted, cv = (
        jc.fit(jc.calibrated(NearestMean(0.7), "temperature"), X, y),
        jc.cross_validate(NearestMean(0.7), X, y),
    )
    doubt = 1 / (np.bincount(y)[y, None] + 2)
    target, logs = np.where(np.eye(3)[y], 1 - doubt, doubt / 2), np.log(cv.out_of_fold().astype(float))
    best = scipy_minimum(lambda slope: -np.sum(target * log_softmax(slope * logs, 1)), 1)
    assert fitted.params.slope == pytest.approx(best.x[0], rel=1e-3)
    np.testing.assert_array_equal(fitted.predict(X), cv.refit().predict(X))


@pytest.mark.slow
def test_any_scale_of_scores_gives_the_same_posteriors_and_so_no_gradient():
    X, _ = blobs()
    y = X[:, 0] > 0  # Separable.
    one, *others = (
        jc.fit(jc.calibrated(Threshold(slope=s)), X, y).predict_proba(X) for s in (1.0, 1e-2, 1e3)
    )
    np.testing.assert_allclose(others, [one, one], atol=1e-3)
    data = jc.data(*blobs())
    slope = jax.grad(lambda s: jc.cv_loss(jc.calibrated(Threshold(slope=s)), data, jc.kfold(data, 3)))(2.0)
    assert abs(slope) < 1e-4


@pytest.mark.parametrize("method", ["platt", "temperature"])
@pytest.mark.slow
def test_a_class_of_one_row_stays_rare(method):
    X, y = blobs(seed=1)
    y[0] = 2
    fitted = jc.fit(jc.calibrated(jc.logistic(l2=0.1), method), X * 0.3, y)
    assert fitted.predict_proba(X * 0.3)[:, 2].mean() == pytest.approx(0.01, abs=0.01)


@pytest.mark.slow
def test_a_class_of_one_group_keeps_its_share():
    X, y = blobs(classes=3)
    groups = np.where(y == 2, -1, np.arange(103))
    fitted = jc.fit(jc.calibrated(jc.logistic(l2=0.1)), X, y, groups=groups)
    assert fitted.predict_proba(X)[:, 2].mean() == pytest.approx(np.mean(y == 2), abs=0.01)


@pytest.mark.slow
def test_a_strong_penalty_is_undone_and_never_reverses_the_ranking():
    X, y = blobs(seed=1)
    mild, strong = (jc.fit(jc.calibrated(jc.logistic(l2)), X, y).predict_proba(X) for l2 in (10.0, 1e4))
    assert np.ptp(strong[:, 1]) > 0.5
    np.testing.assert_allclose(strong, mild, atol=0.05)


def test_scores_that_mislead_keep_their_order_and_give_the_base_rate():
    X, _ = blobs()
    y = X[:, 0] < -0.8
    posterior = jc.fit(jc.calibrated(Threshold()), X, y).predict_proba(X)[:, 1]
    np.testing.assert_array_equal(np.argsort(posterior), np.argsort(X[:, 0]))
    np.testing.assert_allclose(posterior, y.mean(), atol=0.02)
    constant = jc.fit(jc.calibrated(Threshold(slope=0.0)), X, y).predict_proba(X)[:, 1]
    np.testing.assert_allclose(constant, y.mean(), atol=0.02)
