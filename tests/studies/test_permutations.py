import numpy as np
import pandas as pd
import pytest

import jaxclass as jc
from benchmarks import honesty
from jaxclass.studies.shuffles import Shuffler
from tests.support import NearestMean, Spy, Threshold, blobs, grouped, newton, scaled_logistic


@pytest.mark.slow
def test_each_permutation_equals_exact_fits_on_wide_data_with_the_choice_made_again():
    (X, y), l2, ids = blobs(30, 70, 3), [10.0, 0.1], np.arange(30) % 3
    grid = jc.grid(scaled_logistic, l2=l2, tolerance=1e-9)
    result = jc.permutation_test(grid, X, y, 3, ids, metric="log_loss")
    shuffler, random = (
        Shuffler(jc.data(X, y), jc.Folds(ids[None], np.zeros(3, int))),
        np.random.default_rng(0),
    )

    def loss(y, train, l2):
        Z = (X - X[train].mean(0)) / X[train].std(0)
        w, b = newton(Z[train], y[train], l2)
        return jc.metrics.log_loss(Z[~train] @ w - b, y[~train])

    labelings = [y, *(y[shuffler.draw(random)] for _ in range(3))]
    means = np.array([[np.mean([loss(y, ids != k, v) for k in range(3)]) for v in l2] for y in labelings])
    assert len(set(means.argmin(1))) == 2
    np.testing.assert_allclose([result.score, *result.null], means.min(1), atol=1e-3)
    assert result.p == 0.25


@pytest.mark.slow
def test_a_true_null_is_seldom_rejected():
    assert honesty.rejections("stratified", repeats=100) <= 0.09


def test_labels_move_within_folds_and_mixed_groups_and_never_from_rows_of_no_weight():
    y, groups, weight = np.arange(48) % 2, np.arange(48) // 4, np.arange(48) != 5
    for given in (None, groups):
        data = jc.data(np.eye(48), y, weight, given)
        folds = jc.kfold(data, 3)
        rows, ids = Shuffler(data, folds).draw(np.random.default_rng(0)), np.asarray(folds.ids[0])
        assert sorted(rows) == list(range(48))
        assert (rows[5], (ids[rows] == ids).all(), (y[rows] != y).any()) == (5, True, True)
        assert (groups[rows] == groups).all() == (given is not None)


@pytest.mark.slow
def test_labels_move_between_groups_that_have_one_each():
    X, y, groups = grouped(12)
    result = jc.permutation_test(jc.tuned(jc.grid(Spy, slope=[-1.0, 1.0]), 2), X, y, 199, 3, groups=groups)
    assert result.score == 0
    assert result.p <= 0.02
    with pytest.warns(jc.FitWarning, match="in only 8 ways"):
        jc.permutation_test(Spy(), *grouped()[:2], 99, grouped()[2] // 2, groups=grouped()[2])


def test_leave_one_out_and_a_metric_that_is_maximized():
    X, y = blobs(24)
    result = jc.permutation_test(NearestMean(), X + 2 * y[:, None], y, 39, "loo", metric="auc")
    assert result.p == 1 / 40
    assert result.score > 0.9 > result.null.max()


@pytest.mark.slow
def test_many_targets_are_corrected_together():
    X, _y = blobs()
    targets = np.column_stack([X[:, 0] > 0.5, np.random.default_rng(0).random((103, 80)) < 0.4])
    result = jc.permutation_test(NearestMean(), X, targets, 199)
    assert result.null.shape == (199, 81)
    np.testing.assert_allclose(result.p_uncorrected, (1 + (result.null <= result.score + 1e-7).sum(0)) / 200)
    assert result.p[0] == 1 / 200
    assert result.p_uncorrected[1:].min() < 0.05 < result.p[1:].min()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"permutations": 10**9}, "use fewer permutations"),
        ({"folds": blobs()[1]}, "no label can move"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ValueError, match=cause):
        jc.permutation_test(NearestMean(), *blobs(), **options)


def test_a_few_stray_labels_do_not_hide_a_signal_between_groups():
    X, y, groups = grouped(20, 10)
    y[[0, 10, 25]] ^= 1
    result = jc.permutation_test(Spy(), X, y, 99, groups=groups)
    assert result.score == pytest.approx(0.015)
    assert result.p == 0.01


def test_groups_hand_on_their_stray_labels():
    X, y, groups = grouped(20, 10)
    y[[0, 10, 25]] ^= 1
    data = jc.data(X, y, groups=groups)
    moved = y[Shuffler(data, jc.kfold(data), blind=True).draw(np.random.default_rng(0))]
    assert sorted(np.bincount(groups, moved)) == sorted(np.bincount(groups, y))
    assert np.mean(moved != y) > 0.2


@pytest.mark.slow
def test_a_true_null_is_seldom_rejected_on_nearly_pure_groups():
    assert honesty.rejections("nearly pure groups", repeats=60) <= 0.1


@pytest.mark.slow
def test_a_wrapper_that_reads_its_models_parameters_can_be_tested():
    X, y = blobs(30, 70)
    ids = np.arange(30) % 3
    model = jc.feature_penalties(jc.logistic(), np.full(70, 0.5))
    result = jc.permutation_test(model, X, y, 3, ids, metric="log_loss")

    def loss(train):
        w, b = newton(X[train], y[train], 0.5)
        return jc.metrics.log_loss(X[~train] @ w - b, y[~train])

    assert result.score == pytest.approx(np.mean([loss(ids != fold) for fold in range(3)]), abs=2e-3)


def test_each_candidates_p_is_corrected_for_all_of_them():
    grid = jc.grid(honesty.OneFeature, column=range(20))
    alarms = 0
    for seed in range(30):
        X, y, _ = honesty.gaussians(np.random.default_rng(seed), 60, np.zeros(20))
        alarms += jc.permutation_test(grid, X, y, 39, seed=seed, metric="log_loss").candidate_p.min() <= 0.05
    assert alarms <= 4  # Uncorrected, about 19 would be expected.

    X[:, 3] += 3 * y
    test = jc.permutation_test(grid, X, y, 39, metric="log_loss")
    assert np.flatnonzero(test.candidate_p <= 0.05).tolist() == [3]
    assert test.scores[3] == test.score


def test_weights_that_go_with_the_labels_follow_the_shuffle():
    X, y = blobs()
    ids = np.arange(len(y)) % 3
    result = jc.permutation_test(Threshold(), X, y, 9, ids, weights=1 + 2 * y)
    shuffler = Shuffler(jc.data(X, y), jc.Folds(ids[None], np.zeros(3, int)))
    random = np.random.default_rng(0)

    def error(y):
        wrong = (X[:, 0] > 0) != y
        return np.mean([np.average(wrong[ids == k], weights=1 + 2 * y[ids == k]) for k in range(3)])

    expected = [error(y), *(error(y[shuffler.draw(random)]) for _ in range(9))]
    np.testing.assert_allclose([result.score, *result.null], expected, 1e-5)


def test_each_target_keeps_its_own_classes_weights():
    X, y = blobs()
    Y = np.column_stack([X[:, 1] > 0, y])
    weights = np.where(y, 3.0, 1.0) * np.random.default_rng(0).lognormal(0, 0.3, len(y))
    weights[:5] = 0
    always_one = Threshold(cut=-100.0)
    result = jc.permutation_test(always_one, X, Y, 9, weights=weights, pooled=True)
    shares = np.average(1 - Y, 0, weights)
    np.testing.assert_allclose([result.score, *result.null], np.tile(shares, (10, 1)), 1e-5)


@pytest.mark.slow
def test_a_true_null_is_seldom_rejected_when_weights_depend_on_the_label():
    assert honesty.rejections("weights by label", repeats=20) <= 0.15


def test_a_groups_target_beside_a_rows_is_refused_by_name():
    X, y, groups = grouped(20, 6)
    Y = pd.DataFrame({"diagnosis": y, "relapse": np.arange(120) % 2, "never": 0})
    with pytest.raises(ValueError, match=r"groups \('diagnosis'\).*within them \('relapse'\)"):
        jc.permutation_test(NearestMean(), X, Y, groups=groups)
