import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import TimeSeriesSplit

import jaxclass as jc
from tests.support import NearestMean, Threshold, blobs

X, Y = blobs()


@pytest.mark.parametrize("seed", range(5))
def test_a_split_is_stratified_and_keeps_groups_whole(seed):
    random = np.random.default_rng(seed)
    y, groups = random.choice(list("abc"), 400, p=[0.7, 0.25, 0.05]), random.integers(60, size=400)
    parts = jc.split(y, seed=seed)
    assert sorted(np.concatenate(parts)) == list(range(400))
    for part, share in zip(parts, (0.7, 0.15, 0.15), strict=True):
        assert len(part) == round(400 * share)
        assert all(abs(np.sum(y[part] == c) - share * np.sum(y == c)) < 2 for c in "abc")
    parts = jc.split(y, seed=seed, groups=groups)
    assert sum(len(set(groups[part])) for part in parts) == len(set(groups))
    assert abs(len(parts.train) - 280) <= np.bincount(groups).max()


def test_the_test_part_reaches_neither_the_choice_nor_the_refit():
    parts, grid = jc.split(Y), jc.grid(NearestMean, shrink=[0.0, 0.9])
    cv = jc.cross_validate(grid, X, Y, parts)
    alone = jc.fit(NearestMean(), X[parts.train], Y[parts.train])
    assert cv.scores["error"][0, 0] == pytest.approx(
        np.mean(alone.predict(X) != Y, where=np.isin(range(103), parts.validation))
    )
    assert cv.test() == cv.refit().evaluate(X[parts.test], Y[parts.test])
    wild, flipped = X.copy(), Y.copy()
    wild[parts.test], flipped[parts.test] = 1e6 * X[parts.test], 1 - Y[parts.test]
    again = jc.cross_validate(grid, wild, flipped, parts)
    np.testing.assert_array_equal(again.scores["log_loss"], cv.scores["log_loss"])
    np.testing.assert_array_equal(again.refit().params, cv.refit().params)


@pytest.mark.parametrize("gap", [0, 3])
def test_time_folds_equal_scikit_learns_in_any_order_of_rows(gap):
    times = np.random.default_rng(0).permutation(50)
    folds = jc.time_folds(np.datetime64("2020-01-01") + times.repeat(2).astype("timedelta64[D]"), 4, gap=gap)
    for fold, (past, future) in enumerate(TimeSeriesSplit(4, gap=gap).split(times)):
        np.testing.assert_array_equal(folds.training(fold), np.isin(times, past).repeat(2))
        np.testing.assert_array_equal(folds.held_out(fold), np.isin(times, future).repeat(2))


MONTHS = ["Jan", "Feb", "Mar"]


@pytest.mark.parametrize(
    "times",
    [
        pd.Categorical(MONTHS, MONTHS, ordered=True),
        pd.Series(MONTHS, dtype=pd.CategoricalDtype(["Dec", *MONTHS], ordered=True)),
        pd.Categorical([12, 1, 2], [12, 1, 2], ordered=True),
        ["week 9", "week 10", "week 11"],
        ["2023/12/1", "2024/2/1", "2024/10/1"],
        ["2023Q4", "2024Q1", "2024Q2"],
        ["2024-01-02T01:00+05:00", "2024-01-01T22:00Z", "2024-01-02"],
    ],
)
def test_times_are_ordered_by_meaning_and_not_by_spelling(times):
    folds = jc.time_folds(times, 2)
    assert folds.ids.tolist() == [[-1, 0, -2], [-1, -1, 1]]


@pytest.mark.parametrize("folds", [jc.time_folds(103, 10), TimeSeriesSplit(10)])
def test_time_folds_are_one_repeat(folds, tmp_path):
    cv = jc.cross_validate(Threshold(), X, Y, folds)
    assert cv.table()["error_se"][0] == pytest.approx(cv.scores["error"].std(ddof=1) / np.sqrt(10))
    cv.save(tmp_path / "results")
    pd.testing.assert_frame_equal(jc.load(tmp_path / "results", Threshold()).table(), cv.table())
    pooled = jc.cross_validate(Threshold(), X, Y, folds, metric="auc", pooled=True)
    np.testing.assert_allclose(pooled.scores["auc"], roc_auc_score(Y[13:], X[13:, 0]), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jc.split(Y, (70, 15, 15)), "add up to 1"),
        (lambda: jc.split(Y, groups=Y), "2 groups leave none"),
        (lambda: jc.time_folds(["1/1/2024", "2/1/2024", "10/1/2024"], 2), "ambiguous, such as '1/1/2024'"),
        (lambda: jc.time_folds(pd.Categorical(MONTHS), 2), "ordered=True"),
        (lambda: jc.time_folds(["2024-01-01 9:00 AM", "2024-01-01 1:00 PM"], 1), "ambiguous"),
        (lambda: jc.time_folds([1, 1, 2], 2), "2 distinct times are too few"),
        (lambda: jc.time_folds([1.0, np.nan, 2.0], 1), "times has nan at row 1"),
        (lambda: jc.cross_validate(NearestMean(), X, Y, jc.Split([0, 1], [2], [1])), "row 1 twice"),
        (
            lambda: jc.cross_validate(NearestMean(), X, Y, jc.split(Y), groups=np.arange(103) // 2),
            "its group",
        ),
        (lambda: jc.cross_validate(NearestMean(), X, Y).test(), "no test rows"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
