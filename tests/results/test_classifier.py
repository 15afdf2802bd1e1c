import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import jaxclass as jc
from tests.support import NearestMean, Threshold, blobs

X, Y = blobs(classes=3)


@pytest.mark.parametrize(("rows", "width"), [(1, 4), (103, 4), (1100, 9000)])
def test_predictions_of_any_number_of_rows(rows, width):
    X, y = blobs(max(rows, 6), width, 3)
    X /= width**0.5
    fitted = jc.fit(NearestMean(), X, y)
    means = np.asarray(fitted.params)
    expected = softmax(X[:rows] @ means.T - (means**2).sum(1) / 2, 1)
    np.testing.assert_allclose(fitted.predict_proba(X[:rows]), expected, atol=1e-5)
    np.testing.assert_array_equal(fitted.predict(X[:rows]), expected.argmax(1))


def test_ties_go_to_the_first_class():
    assert jc.fit(Threshold(), [[1], [-1]], ["b", "a"]).predict([[0]]).tolist() == ["a"]


def test_columns_are_taken_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    fitted = jc.fit(NearestMean(), frame, Y)
    np.testing.assert_array_equal(fitted.scores(frame[list("dcba")].assign(note="x")), fitted.scores(X))
    with pytest.raises(ValueError, match=r"lacks the columns \['c'\]"):
        fitted.predict(frame.drop(columns="c"))


def test_bad_rows_at_prediction():
    fitted = jc.fit(NearestMean(), X, Y)
    with pytest.raises(ValueError, match=r"\(4,\), but got \(3,\)"):
        fitted.predict(X[:, :3])
    with pytest.raises(ValueError, match="nan at row 0, column 1"):
        fitted.predict([[0, np.nan, 0, 0]])


def test_a_class_of_no_weight_is_reported_and_never_predicted():
    with pytest.warns(jc.FitWarning, match="Class 1 has no weight"):
        fitted = jc.fit(NearestMean(), X, Y, Y != 1)
    assert set(fitted.predict(X)) == {0, 2}


def test_a_grid_is_pointed_to_cross_validate():
    with pytest.raises(TypeError, match="cross_validate"):
        jc.fit(jc.grid(jc.logistic, l2=[1]), X, Y)


@pytest.mark.parametrize(
    "model",
    [
        jc.linear(lambda h, y: np.log1p(np.exp(-y * h))),
        jc.linear(lambda h, y: max(0, 1 - y * h) ** 2),
        jc.chain(jc.feature_map(np.tanh), jc.logistic()),
        jc.kernel_svm(kernel=lambda a, b: np.exp(-np.sum((a - b) ** 2))),
    ],
)
def test_a_function_that_cannot_be_traced_is_named(model):
    with pytest.raises(TypeError, match=r"must be written with jax\.numpy"):
        jc.fit(model, [[0.0], [1.0], [2.0]], [0, 1, 1])
