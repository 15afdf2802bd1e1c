"""Labels, weights and groups that cannot be meant as they are given."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

import jaxclass as jc
from jaxclass.sklearn import Classifier
from tests.support import NearestMean, Threshold, blobs

X, Y = blobs()
FRAME = pd.DataFrame(X, columns=list("abcd"))
COMPOSED = "caf\u00e9"
DECOMPOSED = "cafe\u0301"


@pytest.mark.parametrize("name", ["y", "weights", "groups", "folds"])
def test_an_index_in_another_order_is_refused_with_both_remedies(name):
    values = {"y": Y, "weights": np.ones(103), "groups": np.arange(103), "folds": np.arange(103) % 5}
    arguments = values | {name: pd.Series(values[name])[::-1]}
    with pytest.raises(ValueError, match=rf"{name}\.loc\[X\.index\].*{name}\.to_numpy\(\)"):
        jc.cross_validate(Threshold(), FRAME, **arguments)


@pytest.mark.parametrize(
    "call",
    [
        lambda y: jc.fit(Threshold(), FRAME, y),
        lambda y: jc.fit(Threshold(), FRAME, pd.DataFrame({"p": y, "q": 1 - y})),
        lambda y: jc.fit(Threshold(), X, y, weights=FRAME["a"].abs()),
        lambda y: jc.fit(Threshold(), FRAME, Y).evaluate(FRAME, y),
        lambda y: jc.fit(Threshold(), FRAME, Y).conformal(FRAME, y),
        lambda y: jc.data(FRAME, y),
        lambda y: jc.split(y, groups=pd.Series(range(103))),
        lambda y: Classifier().fit(FRAME, y),
    ],
)
def test_every_call_checks_the_order(call):
    with pytest.raises(ValueError, match="the same index in different orders"):
        call(pd.Series(Y)[::-1])


@pytest.mark.parametrize(
    "make",
    [
        lambda frame: jc.time_folds(frame.index.to_series(), 3),
        lambda frame: jc.time_folds(frame.index, 3),
        lambda frame: jc.split(frame["a"] > 0),
        lambda frame: jc.cross_validate(Threshold(), frame, Y, groups=np.arange(103) // 4).folds,
        lambda frame: jc.split(Y, groups=frame["a"].round(1)),
    ],
)
def test_folds_know_the_order_of_the_rows_that_they_were_made_from(make):
    folds = make(FRAME)
    with pytest.raises(ValueError, match="Make the folds from rows that are in the order of X"):
        jc.cross_validate(Threshold(), FRAME[::-1], Y[::-1], folds)
    by_position = jc.cross_validate(Threshold(), X, Y, folds).scores["error"]
    np.testing.assert_array_equal(
        jc.cross_validate(Threshold(), FRAME, Y, folds).scores["error"], by_position
    )


def test_a_split_of_other_rows_or_in_pieces_is_refused():
    with pytest.raises(ValueError, match="the Split is for 101 rows, but there are 103"):
        jc.cross_validate(Threshold(), X, Y, jc.split(Y[2:]))
    with pytest.raises(ValueError, match=r"jc\.Split\(train, validation, test\)"):
        jc.cross_validate(Threshold(), X, Y, tuple(jc.split(Y)))


def test_the_order_of_inner_folds_is_checked_too():
    nested = jc.tuned(jc.grid(Threshold, cut=[0.0, 1.0]), jc.time_folds(FRAME["a"], 3))
    with pytest.raises(ValueError, match="the same index in different orders"):
        jc.fit(nested, FRAME[::-1], Y[::-1])


def test_another_index_altogether_is_paired_by_position():
    assert jc.data(FRAME, pd.Series(Y, range(500, 603))).y.tolist() == Y.tolist()


@pytest.mark.parametrize(
    ("column", "y"),
    [
        (Y, Y),
        (Y == 1, pd.Series(Y, name="label")),
        (np.array(["no", "yes"])[Y], np.array(["no", "yes"])[Y].tolist()),
        (np.array(["no", "yes"])[Y], pd.Series(1 - Y, name="leak")),
        (Y, pd.DataFrame({"first": X[:, 0] > 0, "second": Y})),
    ],
)
def test_a_column_that_is_y_is_refused_by_name(column, y):
    with pytest.raises(ValueError, match="column 'leak' of X is y itself"):
        jc.fit(Threshold(), FRAME.assign(leak=column), y)


def test_a_column_that_only_agrees_with_most_of_y_is_used():
    nearly = np.where(np.arange(103) == 99, 1 - Y, Y)
    assert "nearly" in jc.fit(Threshold(), FRAME.assign(nearly=nearly), Y).columns


def draws(method, *arguments):
    return getattr(np.random.default_rng(0), method)(*arguments, size=442)


@pytest.mark.parametrize(
    "y",
    [
        load_diabetes().target,
        load_diabetes().target.astype(int),
        draws("normal"),
        draws("integers", 300),
        draws("normal", 45, 14).round(),
        draws("lognormal", 3, 1).round(),
        1000 * draws("integers", 100, 900),
    ],
)
def test_a_quantity_is_refused_as_labels(y):
    with pytest.raises(
        ValueError, match=r"the column 'price', has \d+ distinct numbers in 442 rows: a quantity"
    ):
        jc.fit(NearestMean(), np.zeros((442, 1)), pd.Series(y, name="price"))


@pytest.mark.parametrize(
    "y",
    [
        np.arange(442) // 2,
        1000 + 7 * (np.arange(442) % 100),
        draws("integers", 100),
        np.unique(draws("zipf", 1.5), return_inverse=True)[1],
        pd.Categorical(load_diabetes().target),
        load_diabetes().target.astype(str),
    ],
)
def test_many_classes_are_still_classes(y):
    assert jc.data(np.zeros((442, 1)), y).n_classes == len(set(y))


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "Float64", object])
def test_a_gap_in_a_matrix_of_labels_is_named(dtype):
    labels = pd.DataFrame({"first": Y, "second": 1 - Y}).astype(dtype)
    assert jc.fit(NearestMean(), X, labels).targets.tolist() == ["first", "second"]
    labels.loc[7, "second"] = pd.NA
    with pytest.raises(ValueError, match="row 7, column 'second'"):
        jc.fit(NearestMean(), X, labels)


def test_the_unicode_forms_of_a_label_are_one_label():
    mixed = np.where(Y == 0, "tea", np.where(np.arange(103) % 2, COMPOSED, DECOMPOSED))
    fitted = jc.fit(Threshold(), X, mixed, positive=DECOMPOSED, class_weight={DECOMPOSED: 2})
    assert fitted.classes.tolist() == ["tea", COMPOSED]
    assert fitted.evaluate(X, np.where(Y, DECOMPOSED, "tea")).value == np.mean((X[:, 0] > 0) != Y)
    assert set(fitted.predict(X, cost={(DECOMPOSED, "tea"): 1e9})) == {COMPOSED}


def test_a_label_of_one_form_is_given_back_as_it_was_written():
    assert jc.fit(Threshold(), X, np.where(Y, DECOMPOSED, "tea")).classes.tolist() == [DECOMPOSED, "tea"]
