import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import jaxclass as jc
from tests.support import NearestMean, blobs, compilations

X, Y = blobs(20, 3)
FRAME = pd.DataFrame(X, columns=["age", "mass", "height"])


def changed(array, index, value):
    array = np.array(array, type(value) if isinstance(value, float) else object)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": changed(X, (7, 2), np.inf)}, "inf at row 7, column 2"),
        ({"X": changed(X, (7, 2), np.nan)}, "nan at row 7, column 2"),
        ({"X": changed(X, (7, 2), 1e300)}, "row 7, column 2; it is too large"),
        ({"X": np.ma.masked_array(X, X[3, 1] == X)}, "row 3, column 1"),
        ({"X": changed(X, (4, 1), "n.a.")}, "row 4, column 1 has 'n.a.'"),
        ({"X": FRAME.assign(mass=changed(X[:, 1], 4, "n.a."))}, "'mass' holds numbers, but row 4 has 'n.a.'"),
        ({"X": FRAME.assign(mass="1,5")}, "'mass' holds numbers, but row 0 has '1,5'"),
        ({"X": FRAME.assign(mass=["?"] * 17 + ["1", "2", "3"])}, "'mass' holds numbers, but row 0 has '[?]'"),
        ({"X": FRAME.assign(mass=[f"${k},000" for k in range(20)])}, "'mass' holds numbers"),
        ({"X": FRAME.assign(mass=["3 kg", "4.5kg"] * 10)}, "'mass' holds numbers"),
        ({"X": FRAME.assign(day="01/02/2024")}, "'day' holds dates, but row 0 has '01/02/2024'"),
        ({"X": FRAME.assign(day=["2024-01-02"] * 19 + ["2024-02-31"])}, "'day' holds dates, but row 19"),
        ({"X": FRAME.assign(kind="a", mass=changed(X[:, 1], 4, np.inf))}, "inf at row 4, column 'mass'"),
        ({"X": FRAME.assign(tags=[["a"]] * 20)}, "'tags' must hold one plain value"),
        ({"positive": "yes"}, r"positive is 'yes', but the classes are \[0, 1\]"),
        ({"positive": 1, "y": np.arange(20) % 3}, "needs two classes"),
        ({"X": FRAME.set_axis(["a", "b", "a"], axis=1)}, "two columns named 'a'"),
        ({"X": [[1, 2], [3]], "y": [0, 1]}, "row 1 of X has shape"),
        ({"X": X[:, 0]}, r"X\[:, None\]"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": X[:, :0]}, "no features"),
        ({"X": X + 1j}, "real numbers"),
        ({"y": Y[:19]}, "20 rows, but y has 19"),
        ({"y": changed(Y, 5, np.nan)}, "y has nan at row 5"),
        ({"y": changed(Y, 5, None)}, "y has None at row 5"),
        ({"y": ["a", "b", np.nan, "b"] * 5}, "y has nan at row 2"),
        ({"y": ["a", 1] * 10}, "cannot be sorted"),
        ({"y": ["cat"] * 20}, "only one class, 'cat'"),
        ({"X": blobs(50)[0], "y": np.linspace(0, 1, 50)}, "a quantity"),
        ({"weights": changed(Y + 1, 3, np.nan)}, "row 3 has nan"),
        ({"weights": changed(Y + 1, 3, -1.0)}, "row 3 has -1"),
        ({"weights": changed(Y + 1, 3, "heavy")}, "weights must be.*'heavy'"),
        ({"weights": np.zeros(20)}, "all weights are zero"),
        ({"weights": Y}, "only one class, 1, has rows of positive weight"),
        ({"weights": np.ones(3)}, "weights has 3"),
        ({"class_weight": {"dog": 2}}, "names 'dog'"),
        ({"class_weight": {1: -2}}, "positive"),
        ({"seed": -1}, "seed"),
        ({"model": jc.logistic}, r"call it: logistic\(\)"),
        ({"model": LogisticRegression()}, "needs a Model"),
    ],
)
@pytest.mark.parametrize("function", [jc.cross_validate, jc.fit])
def test_bad_input_is_named_before_anything_compiles(function, change, message):
    with compilations() as events, pytest.raises((ValueError, TypeError), match=message):
        function(**{"model": jc.logistic(), "X": X, "y": Y} | change)
    assert not events


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "accuracy"}, "one of error, log_loss"),
        ({"metric": lambda y_true, y_pred: 0}, r"\(scores, y, weight\)"),
        ({"rule": "1se"}, "one_se"),
        ({"max_bytes": "1GB"}, "max_bytes"),
        ({"max_lanes": 0}, "max_lanes"),
        ({"groups": changed(Y, 2, np.nan)}, "groups has nan at row 2"),
        ({"model": jc.standardize()}, "needs a classifier after it"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.cross_validate(**{"model": jc.logistic(), "X": X, "y": Y} | options)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-1, 1]),
        np.array([2**40, 2**40 + 2**32]),
        np.array([False, True]),
        np.array([0.5, 1.5]),
        np.array(["ham", "spam"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_come_back_as_given(classes):
    predicted = jc.fit(NearestMean(), X, classes[Y]).predict(X)
    assert predicted.dtype == classes.dtype
    np.testing.assert_array_equal(predicted, classes[jc.fit(NearestMean(), X, Y).predict(X)])


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, jnp.asarray, np.asfortranarray, pd.DataFrame, np.uint8]
)
def test_kinds_of_X(convert):
    whole = np.round(np.abs(X) * 10)
    fitted = jc.fit(NearestMean(), convert(whole), pd.Series(Y, index=range(100, 120)))
    np.testing.assert_allclose(fitted.params[1], whole[Y == 1].mean(0), rtol=1e-5)


@pytest.mark.parametrize("factor", [1e-60, 1e60])
def test_weights_past_the_range_of_float32(factor):
    means = jc.fit(NearestMean(), X, Y, factor * (1 + np.arange(20) % 3)).params
    np.testing.assert_allclose(means, jc.fit(NearestMean(), X, Y, 1 + np.arange(20) % 3).params, atol=1e-6)


def test_the_host_functions_say_that_they_cannot_be_traced():
    with pytest.raises(TypeError, match="cv_loss"):
        jax.jit(lambda X: jc.cross_validate(NearestMean(), X, Y))(X)


def test_traced_labels_need_a_class_count():
    with pytest.raises(ValueError, match="n_classes"):
        jax.jit(lambda y: jc.data(X, y))(Y)
    assert jax.jit(lambda y: jc.data(X, y, n_classes=3))(Y).class_totals().tolist() == [10, 10, 0]


@pytest.mark.parametrize("offset", [0, 4])
def test_a_later_change_to_the_users_array_does_not_reach_the_data(offset):
    memory = np.zeros(64 + offset + 4 * 600, np.uint8)
    first = -memory.ctypes.data % 64 + offset  # A CPU shares memory only if it is aligned.
    values = memory[first : first + 4 * 600].view(np.float32).reshape(200, 3)
    data = jc.data(values, np.arange(200) % 2)
    values += 1
    assert not np.asarray(data.X).any()
