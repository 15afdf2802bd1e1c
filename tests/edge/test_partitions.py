import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

import jaxclass as jc
from tests.support import NearestMean, blobs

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
    folds = jc.time_folds(np.datetime64("2020-01-01") + times.repeat(2), 4, gap=gap)
    for fold, (past, future) in enumerate(TimeSeriesSplit(4, gap=gap).split(times)):
        np.testing.assert_array_equal(folds.training(fold), np.isin(times, past).repeat(2))
        np.testing.assert_array_equal(folds.held_out(fold), np.isin(times, future).repeat(2))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jc.split(Y, (70, 15, 15)), "add up to 1"),
        (lambda: jc.split(Y, groups=Y), "2 groups leave none"),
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
