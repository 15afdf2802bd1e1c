"""Rows that different fits held out, ranked together."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import jaxclass as jc
from tests.support import blobs

X, Y = blobs()
Y = (X[:, 0] + X[:, 1] > 0.5).astype(int)
PENALIZED = jc.logistic(l2=1e4)


def limit(area=roc_auc_score):
    """A strong penalty leaves each fit the difference of its classes' means."""
    return area(Y, X @ (X[Y == 1].mean(0) - X[Y == 0].mean(0)))


@pytest.fixture(scope="module")
def left_out():
    return jc.cross_validate(PENALIZED, X, Y, "loo", metric="auc")


def test_a_fits_own_shift_of_the_prior_is_no_signal(left_out):
    assert roc_auc_score(Y, left_out.out_of_fold()[:, 1]) < 0.05
    assert left_out.scores["auc"].mean() == pytest.approx(limit(), abs=0.01)
    assert left_out.estimate(metric="auc").value == pytest.approx(limit(), abs=0.01)
    precision = left_out.scores["average_precision"].mean()
    assert precision == pytest.approx(limit(average_precision_score), abs=0.02)


def test_so_it_is_for_a_ranking_of_the_users_and_for_the_roc_curve(left_out):
    def gini(scores, y, weight):
        return 2 * jc.metrics.auc(scores, y, weight) - 1

    assert left_out.rescore(gini).scores["gini"].mean() == pytest.approx(2 * limit() - 1, abs=0.02)
    curve = max(left_out.plot_roc().lines, key=lambda line: len(line.get_xdata()))
    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(limit(), abs=0.01)


def test_saved_results_keep_their_levels(left_out, tmp_path):
    left_out.save(tmp_path / "results")
    assert jc.load(tmp_path / "results").estimate(metric="auc") == left_out.estimate(metric="auc")


@pytest.mark.slow
def test_the_approximation_and_a_permutation_test_rank_alike():
    cv = jc.approximate_loo(PENALIZED, X, Y, metric="auc")
    assert cv.scores["auc"].mean() == pytest.approx(limit(), abs=0.01)
    test = jc.permutation_test(PENALIZED, X, Y, 9, metric="auc", pooled=True)
    assert test.score == pytest.approx(limit(), abs=0.02)


def test_taking_out_the_shift_gives_no_labels_away():
    random = np.random.default_rng(0)
    noise = [random.permutation(Y) for _ in range(8)]
    values = [jc.cross_validate(PENALIZED, X, y, "loo", metric="auc").scores["auc"].mean() for y in noise]
    assert 0.35 < np.mean(values) < 0.55
