import numpy as np
import pytest
from scipy.special import expit
from sklearn import model_selection as splitters

import jaxclass as jc
from tests.support import NearestMean, blobs, newton

X, Y = blobs(60)
GROUPS = np.array(list("abcdef")).repeat(10)


def require_fits_on(cv, splits):
    splits = list(splits)
    assert len(splits) == len(cv.folds)
    for fold, (training, testing) in enumerate(splits):
        means = np.array([X[training][Y[training] == c].mean(0) for c in (0, 1)])
        np.testing.assert_allclose(cv.params(0, fold), means, atol=1e-5)
        guess = np.linalg.norm(X[testing, None] - means, axis=2).argmin(1)
        assert cv.scores["error"][0, fold] == pytest.approx(np.mean(guess != Y[testing]))


@pytest.mark.parametrize(
    "splitter",
    [
        splitters.StratifiedKFold(4),
        splitters.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        splitters.ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0),
        splitters.TimeSeriesSplit(3, gap=2),
        splitters.PredefinedSplit(np.where(np.arange(60) < 45, -1, 0)),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_scikit_learn_splitters(splitter):
    cv = jc.cross_validate(NearestMean(), X, Y, splitter)
    require_fits_on(cv, splitter.split(X, Y))
    tested = np.isin(np.arange(60), np.concatenate([testing for _, testing in splitter.split(X, Y)]))
    np.testing.assert_allclose(cv.out_of_fold().sum(1), np.where(tested, 1, np.nan), rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"folds": GROUPS},
        {"folds": "loo", "groups": GROUPS},
        {"folds": splitters.LeaveOneGroupOut(), "groups": GROUPS},
    ],
)
def test_ways_to_leave_one_group_out(options):
    cv = jc.cross_validate(NearestMean(), X, Y, **options)
    require_fits_on(cv, splitters.LeaveOneGroupOut().split(X, Y, GROUPS))


def test_a_count_keeps_groups_whole_in_every_repeat():
    cv = jc.cross_validate(NearestMean(), X, Y, 3, groups=GROUPS, repeats=2)
    held_out = [np.asarray(cv.folds.held_out(fold)) for fold in range(6)]
    assert all(not set(GROUPS[rows]) & set(GROUPS[~rows]) for rows in held_out)
    require_fits_on(cv, [(~rows, rows) for rows in held_out])
    again = jc.cross_validate(NearestMean(), X, Y, cv.folds)
    np.testing.assert_array_equal(again.scores["error"], cv.scores["error"])


def test_leave_one_out_is_exact_at_the_defaults():
    cv = jc.cross_validate(jc.logistic(0.01), X, Y, "loo")
    fits = [newton(np.delete(X, row, 0), np.delete(Y, row), 0.01) for row in range(60)]
    expected = [expit(x @ w - b) for x, (w, b) in zip(X, fits, strict=True)]
    np.testing.assert_allclose(cv.out_of_fold()[:, 1], expected, atol=1e-3)


class Leaky:
    def split(self, X, y):
        yield np.arange(40), np.arange(39, 60)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 61}, "there are 60"),
        ({"folds": 7, "groups": GROUPS}, "7 groups"),
        ({"folds": "five"}, "folds must be"),
        ({"folds": [0, 1]}, "60 rows, but folds has 2"),
        ({"folds": np.zeros(60)}, "same id"),
        ({"folds": np.arange(60) % 2, "groups": GROUPS}, "rows 0 and 1 are in one group"),
        ({"folds": GROUPS, "weights": GROUPS != "b"}, "fold 1 holds out no row"),
        ({"folds": GROUPS, "repeats": 2}, "repeats"),
        ({"folds": Leaky()}, "row 39"),
    ],
)
def test_bad_folds(options, message):
    with pytest.raises(ValueError, match=message):
        jc.cross_validate(NearestMean(), X, Y, **options)


@pytest.mark.parametrize("holder", [list, iter])
def test_pairs_of_row_numbers(holder):
    pairs = list(splitters.ShuffleSplit(3, random_state=0).split(X))
    require_fits_on(jc.cross_validate(NearestMean(), X, Y, holder(pairs)), pairs)


@pytest.mark.parametrize("held_out", [[60], [-1], [7.5], [True, False]])
def test_pairs_must_hold_row_numbers(held_out):
    with pytest.raises(ValueError, match="fold 0 must be two lists of row numbers, from 0 to 59"):
        jc.cross_validate(NearestMean(), X, Y, [(range(10, 50), held_out)])


def test_a_splitter_that_was_not_called():
    with pytest.raises(TypeError, match=r"call it, as in KFold\(5\)"):
        jc.cross_validate(NearestMean(), X, Y, splitters.KFold)
