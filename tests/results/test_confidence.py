import numpy as np
import pandas
import pytest
from scipy.special import expit

import jaxclass as jc
from benchmarks import honesty
from tests.support import NearestMean, Threshold, blobs

X, Y = blobs()
LABELS = np.array(["well", "sick"])[(X[:, 0] + X[:, 1] < 0).astype(int)]
P = expit(X[:, 0])  # Threshold's posterior of "well", the second class.


def test_abstaining_and_its_curve():
    fitted = jc.fit(Threshold(), X, LABELS)
    np.testing.assert_allclose(fitted.confidence(X), np.abs(2 * P - 1), atol=1e-6)
    rows = np.round(X, 1)
    curve = fitted.error_coverage(rows, LABELS)
    assert curve["threshold"].is_unique
    for threshold, coverage, error in curve.to_numpy()[::4]:
        answers = fitted.predict(rows, abstain_below=threshold)
        assert (answers.count() / 103, np.mean(answers != LABELS)) == pytest.approx((coverage, error))
    pandas.testing.assert_frame_equal(jc.cross_validate(Threshold(), rows, LABELS).error_coverage(), curve)


def test_costs_move_the_threshold():
    fitted, expected = jc.fit(Threshold(), X, LABELS), np.where(P > 0.8, "well", "sick")
    frame = pandas.DataFrame([[0, 1], [4, 0]], ["well", "sick"], ["well", "sick"])
    for cost in ([[0, 4], [1, 0]], {("sick", "well"): 4}, frame):
        np.testing.assert_array_equal(fitted.predict(X, cost=cost), expected)
    for cost, cause in (([1, 4], "2 x 2"), ({("ill", "well"): 4}, "pairs of")):
        with pytest.raises(ValueError, match=cause):
            fitted.predict(X, cost=cost)


def test_a_conformal_set_is_cut_at_the_right_order_statistic():
    rows, y = blobs(classes=3)
    fitted = jc.fit(NearestMean(), rows, y)
    sets, true = fitted.conformal(rows[:29], y[:29]), fitted.predict_proba(rows)[np.arange(103), y]
    assert sets.threshold == pytest.approx(np.sort(true[:29])[2], abs=1e-6)
    assert sum(label in each for label, each in zip(y[:29], sets.predict(rows[:29]), strict=True)) == 27
    with pytest.raises(ValueError, match="need 9 or more"):
        fitted.conformal(rows[:8], y[:8])


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.slow
def test_conformal_sets_cover():
    assert all(0.88 <= share <= 0.93 for share in honesty.conformal(repeats=20).values())
