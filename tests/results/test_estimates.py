import numpy as np
import pandas
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

import jaxclass as jc
from benchmarks import honesty
from jaxclass.inputs.splits import places
from tests.support import NearestMean, Threshold, blobs, compilations

X, Y = blobs()
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
CUTS = jc.grid(Threshold, cut=[-1.0, 0.0, 0.2, 1.5])
pytestmark = pytest.mark.filterwarnings("ignore:The best")


@pytest.mark.slow
def test_on_noise_the_corrected_and_nested_errors_are_chance():
    means = honesty.noise(repeats=25)
    assert means["best"] < 0.4
    assert (means["corrected"], means["nested"]) == pytest.approx((0.5, 0.5), abs=0.04)


@pytest.mark.parametrize("group_size", [1, 5])
@pytest.mark.slow
def test_intervals_cover_where_naive_ones_do_not(group_size):
    shares = honesty.coverage("features", 100, group_size, repeats=25)
    assert shares["covers"] >= 0.8 > 0.5 > shares["naive covers"]


@pytest.mark.parametrize("metric", ["log_loss", "balanced_error"])
def test_the_estimate_equals_a_plain_bootstrap_of_groups(metric):
    groups, weight = np.arange(103) // 4, np.random.default_rng(1).uniform(size=103)
    cv = jc.cross_validate(CUTS, X, Y, groups=groups, weights=weight, metric=metric)
    h = X[:, :1] - [-1.0, 0.0, 0.2, 1.5]
    wrong, values = (h > 0) != Y[:, None], []
    for picks in np.random.default_rng(0).integers(26, size=(200, 26)):
        drawn = np.bincount(picks, minlength=26)[groups]
        w = weight * drawn
        if metric == "log_loss":
            losses = w @ np.logaddexp(0, (1 - 2 * Y[:, None]) * h)
        else:
            losses = sum(np.average(wrong[c == Y], 0, w[c == Y]) for c in (0, 1))
        values.append(np.average(wrong[:, losses.argmin()], weights=weight * (drawn == 0)))
    ours = cv.estimate(resamples=200)
    assert ours.value == pytest.approx(np.mean(values), abs=1e-5)
    assert ours.low <= np.quantile(values, 0.05) + 1e-6 < np.quantile(values, 0.95) <= ours.high + 1e-6
    assert ours.high - ours.low < 1.2 * np.ptp(np.quantile(values, [0.05, 0.95]))


def test_no_errors_still_leave_room_for_some_and_failures_are_skipped():
    with pytest.warns(jc.FitWarning, match="failed"):
        cv = jc.cross_validate(jc.grid(Threshold, cut=[np.nan, 0.0]), X, X[:, 0] > 0, repeats=2)
    estimate = cv.estimate()
    assert (estimate.value, estimate.low) == (0, 0)
    assert estimate.high == pytest.approx(binomtest(0, 103).proportion_ci(0.9, "wilson").high)
    assert "optimistic" in repr(cv)
    assert np.isnan(cv.compare().loc[0, "difference"])


def test_comparisons_are_paired_and_show_the_majority():
    table = jc.cross_validate(CUTS, X, Y).compare(against=1)
    wrong = (X[:, :1] > [-1.0, 0.0, 0.2, 1.5]) != Y[:, None]
    np.testing.assert_allclose(table["error"], [*wrong.mean(0), min(Y.mean(), 1 - Y.mean())], atol=1e-6)
    assert table.loc[1, ["difference", "low", "high"]].tolist() == [0, 0, 0]
    paired = np.std(1.0 * wrong[:, 2] - wrong[:, 1]) / np.sqrt(103)
    assert table.loc[2, "high"] - table.loc[2, "low"] == pytest.approx(2 * 1.645 * paired, rel=0.2)
    assert table.loc["majority", "low"] > 0


def test_intervals_on_test_rows():
    labels = np.array(["no", "yes"])[Y]
    fitted = jc.fit(Threshold(), X, labels)
    plain, wrong = fitted.evaluate(X, pandas.Series(labels)), np.sum((X[:, 0] > 0) != Y)
    assert (plain.low, plain.high) == pytest.approx(tuple(binomtest(wrong, 103).proportion_ci(0.9)))
    copies = np.arange(103).repeat(9)
    rows, groups = (fitted.evaluate(X[copies], labels[copies], groups=g) for g in (None, copies))
    assert groups.high - groups.low == pytest.approx(3 * (rows.high - rows.low), rel=0.15)
    auc = fitted.evaluate(X, labels, metric="auc")
    assert auc.low < auc.value == pytest.approx(roc_auc_score(Y, X[:, 0]), abs=1e-6)
    with pytest.raises(ValueError, match="y has the label 0, but the model's classes are"):
        fitted.evaluate(X, Y)
    with pytest.raises(ValueError, match="level must be between 0 and 1"):
        fitted.evaluate(X, labels, 90)


def test_training_scores_and_learning_curves_equal_plain_fits():
    def errors(train, test):
        means = np.array([X[train & (c == Y)].mean(0) for c in (0, 1)])
        wrong = ((X[:, None] - means) ** 2).sum(-1).argmin(1) != Y
        return wrong[train].mean(), wrong[test].mean()

    ids = np.arange(103) % 5
    expected = np.array([errors(ids != fold, ids == fold) for fold in range(5)])
    cv = jc.cross_validate(NearestMean(), X, Y, ids)
    np.testing.assert_allclose(cv.training_scores()[0], expected[:, 0], atol=1e-6)
    assert cv.table(training=True)["training_error"][0] == pytest.approx(expected[:, 0].mean())
    curve = jc.learning_curve(jc.grid(NearestMean, shrink=[0.0, 0.5]), X, Y, [0.1, 1.0], ids)
    assert curve["shrink"].tolist() == [0, 0, 0.5, 0.5]
    assert curve["rows"].tolist() == [8, 82.4] * 2
    np.testing.assert_allclose(
        curve.loc[1, ["training_error", "error"]].tolist(), expected.mean(0), atol=1e-6
    )
    few = [places(Y, None, ids != fold, 0) < 0.1 for fold in range(5)]
    expected = np.mean([errors(rows, ids == fold) for fold, rows in enumerate(few)], 0)
    np.testing.assert_allclose(curve.loc[0, ["training_error", "error"]].tolist(), expected, atol=1e-6)
    assert jc.learning_curve(NearestMean(), X, Y, [10, 80], ids)["rows"].tolist() == [10, 80]
    with pytest.raises(ValueError, match="up to the 82 rows"):
        jc.learning_curve(NearestMean(), X, Y, [10, 90], ids)


@pytest.mark.parametrize("metric", ["auc", "average_precision"])
@pytest.mark.slow
def test_rankings_are_not_spoiled_by_each_folds_own_intercept(metric):
    cv = jc.cross_validate(jc.logistic(l2=1e4), X, Y, metric=metric)
    pooled = jc.cross_validate(jc.logistic(l2=1e4), X, Y, metric=metric, pooled=True)
    by_fold, estimate = cv.scores[metric].mean(), cv.estimate(metric=metric)
    assert pooled.scores[metric].mean() == pytest.approx(by_fold, abs=0.03)
    assert cv.compare()[metric][0] == pytest.approx(by_fold, abs=1e-6)
    assert estimate.low < estimate.value == pytest.approx(by_fold, abs=0.01)
    assert pooled.compare()[metric][0] == pytest.approx(pooled.scores[metric].mean(), abs=1e-6)
    assert np.isnan(pooled.table()[f"{metric}_se"][0])


@pytest.mark.parametrize(
    ("metric", "expected"), [("balanced_error", 0.5), ("auc", 0.5), ("macro_f1", 98 / (103 + 98))]
)
def test_a_resample_that_lacks_a_rare_class_does_not_bias_the_estimate(metric, expected):
    cv = jc.cross_validate(Threshold(slope=0.0), X, np.arange(103) < 5)
    assert cv.estimate(metric=metric).value == pytest.approx(expected, abs=0.002)


def test_the_interval_of_auc_is_delongs_on_many_rows():
    random = np.random.default_rng(0)
    y = random.random(6000) < 0.2
    h = random.normal(size=6000) + y
    wins = h[y, None] > h[~y]
    error = np.sqrt(wins.mean(1).var() / y.sum() + wins.mean(0).var() / (~y).sum())
    auc = jc.fit(Threshold(), X[:, :1], Y == 1).evaluate(h[:, None], y, metric="auc")
    assert auc.value == pytest.approx(wins.mean())
    assert auc.high - auc.low == pytest.approx(2 * 1.645 * error, rel=0.1)


def test_printing_compiles_nothing_and_resamples_once(monkeypatch):
    cv = jc.cross_validate(CUTS, X, Y, metric="auc")
    with compilations() as events:
        text = str(cv)
    assert not events
    assert f"{cv.estimate(metric='auc').value:.4g}" in text
    monkeypatch.setattr(type(cv), "estimate", None)
    assert str(cv) == text
