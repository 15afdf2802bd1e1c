import io

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

import jaxclass as jc
from tests.support import NearestMean, messy, newton, scaled_logistic

X, Y = messy()


def encoder(frame, rows):
    """scikit-learn's encoding of all rows, learned from some."""
    frame = frame.assign(day=(frame["day"] - pd.Timestamp(0)).dt.days, colour=frame["colour"].fillna("~"))
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = (SimpleImputer(), ["size"]), (one_hot, ["colour"]), ("passthrough", ["member", "day"])
    return make_column_transformer(*steps).fit(frame[rows]).transform(frame).astype(float)


@jc.model
class Distances:
    """Its scores would change if an unseen category had a column."""

    def fit(self, data, key):
        return NearestMean().fit(data, key)

    def apply(self, means, X):
        return -(((jc.as_array(X)[:, None, :-1] - means[:, :-1]) ** 2).sum(-1) ** 0.5)


def test_each_fold_is_encoded_and_filled_by_its_own_rows():
    frame, ids = X.copy(), np.arange(90) % 3
    frame.loc[0, "colour"], frame.loc[3, "size"] = "violet", 5000
    cv = jc.cross_validate(Distances(), frame, Y, ids)
    for fold in range(3):
        Z = encoder(frame, ids != fold)
        means = np.stack([Z[(ids != fold) & (label == Y)].mean(0) for label in ("no", "yes")])
        expected = jax.nn.softmax(-np.linalg.norm(Z[ids == fold, None, :-1] - means[:, :-1], axis=-1))
        np.testing.assert_allclose(cv.out_of_fold()[ids == fold], expected, atol=2e-3)
        np.testing.assert_allclose(cv.params(0, fold)[:, 0], means[:, 0], rtol=1e-5)


def test_coefficients_have_names_and_original_units_and_positive_turns_them():
    Z = encoder(X, np.ones(90, bool))
    w, b = newton((Z - Z.mean(0)) / Z.std(0), (Y == "yes").to_numpy(int), 0.1)
    expected = np.append(w / Z.std(0), -b - Z.mean(0) @ (w / Z.std(0)))
    fitted = jc.fit(scaled_logistic(0.1, tolerance=1e-9), X, Y)
    names = "size|colour=blue|colour=green|colour=red|colour is missing|member|day|(intercept)"
    assert fitted.coefficients().index.tolist() == names.split("|")
    np.testing.assert_allclose(fitted.coefficients(), expected, rtol=5e-3)
    np.testing.assert_allclose(fitted.scores(X)[:, 1], Z @ expected[:-1] + expected[-1], atol=1e-3)

    turned = jc.fit(fitted.model, X, Y, positive="no")
    assert turned.classes.tolist() == ["yes", "no"] and turned.coefficients().name == "no"
    np.testing.assert_allclose(turned.coefficients(), -expected, rtol=5e-3)
    np.testing.assert_array_equal(turned.predict(X), fitted.predict(X))


@pytest.mark.slow
def test_coefficients_pass_through_linear_maps_and_no_others():
    Z, y = encoder(X, np.ones(90, bool)), np.arange(90) % 3
    maps = jc.standardize(), jc.select_best(5), jc.pca(3)
    fitted = jc.fit(jc.chain(*maps, jc.one_vs_rest(jc.logistic(0.1))), Z, y)
    table = fitted.coefficients().to_numpy()
    np.testing.assert_allclose(fitted.scores(Z), jax.nn.log_sigmoid(Z @ table[:-1] + table[-1]), atol=1e-3)
    assert (table == 0).all(1).sum() == 2
    with pytest.raises(ValueError, match="only a linear model"):
        jc.fit(NearestMean(), Z, y).coefficients()


def test_positive_sets_the_class_of_f1():
    cv = jc.cross_validate(
        NearestMean(), X[["size"]], Y, np.arange(90) % 3, metric="f1", positive="no", pooled=True
    )
    said, true = cv.out_of_fold()[:, 1] > 0.5, (Y == "no").to_numpy()
    assert cv.scores["f1"][0, 0] == pytest.approx(2 * (said & true).sum() / (said.sum() + true.sum()))


def test_a_new_table_is_taken_by_name_and_meaning():
    frame = X.assign(code=pd.Categorical(["1", "2", "07"] * 30))
    fitted = jc.fit(Distances(), frame[["code", *X]], Y)
    expected = fitted.predict_proba(frame)
    through_csv = pd.read_csv(io.StringIO(frame.iloc[:, ::-1].assign(extra="x").to_csv(index=False)))
    assert through_csv["code"].dtype == int
    for same in through_csv, through_csv.astype({"code": float, "member": str}), frame.convert_dtypes():
        np.testing.assert_array_equal(fitted.predict_proba(same), expected)
    np.testing.assert_allclose(fitted.predict_proba(through_csv[4:5]), expected[4:5], atol=1e-6)

    with pytest.warns(jc.FitWarning, match="'colour'.*'pink' in 2 rows, 'grey' in 1 row") as caught:
        assert np.isfinite(fitted.predict_proba(frame[:3].assign(colour=["pink", "grey", "pink"]))).all()
    assert len(caught) == 1 and caught[0].filename == __file__
    with pytest.warns(jc.FitWarning, match="missing where training had none.*'member' in 90 rows"):
        fitted.predict(frame.assign(member=None))
    with pytest.raises(ValueError, match=r"lacks the columns \['day'\]"):
        fitted.predict(frame.drop(columns="day"))
    with pytest.raises(ValueError, match="X must be one"):
        fitted.predict(frame.to_numpy())


def test_doubtful_columns_are_reported():
    frame = X.assign(
        name=[f"row {k}!" for k in range(90)],
        ticket=[f"{'' if k % 4 else 'PC/'}{1000 + k}" for k in range(90)],
        number=range(1, 91),
        shape=["round", "Round", "flat"] * 30,
    )
    with pytest.warns(jc.FitWarning) as caught:
        fitted = jc.fit(NearestMean(), frame, Y)
    (message,) = (str(each.message) for each in caught)
    for part in (
        "nearly every row: 'name', 'ticket'",
        "row numbers: 'number'",
        "['Round', 'round']",
    ):
        assert part in message
    assert fitted.columns["name"] == "identifier" and fitted.params.shape == (2, 11)
    assert len(fitted.predict(frame.drop(columns=["name", "ticket"]))) == 90


def test_limits_on_categories():
    with pytest.raises(ValueError, match=r"no features but 'code', .* over 1,000 categories"):
        jc.data(pd.DataFrame({"code": pd.Categorical(range(1001))}), np.arange(1001) % 2)
    with pytest.raises(ValueError, match="pass that column alone"):
        jc.data(pd.DataFrame({"text": [f"word{k}" for k in range(90)]}), Y)
    with pytest.warns(jc.FitWarning, match="Left out, as only jc.fit .*: 'text'"):
        jc.data(pd.DataFrame({"text": [f"some more words {k}" for k in range(90)], "size": 1.5}), Y)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pd.array([1, None, 3], "Int64"), [[1], [np.nan], [3]]),
        ([True, None, False], [[1], [np.nan], [0]]),
        ([" 1.5", "NA ", ""], [[1.5], [np.nan], [np.nan]]),
        (["1970-01-03", None, "1970-01-01T18:00+06:00"], [[2], [np.nan], [0.5]]),
        (pd.to_timedelta(["12h", None, "2D"]), [[0.5], [np.nan], [2]]),
        (pd.PeriodIndex(["1970-02", None, "1970-01"], freq="M"), [[31], [np.nan], [0]]),
        (["1st", "2nd ", "2nd"], [[1, 0], [0, 1], [0, 1]]),
        (["18-24", None, "25-34"], [[1, 0, 0], [0, 0, 1], [0, 1, 0]]),
    ],
)
def test_kinds_of_column(cells, expected):
    np.testing.assert_array_equal(jc.as_array(jc.data(pd.DataFrame({"x": cells}), [0, 1, 1]).X), expected)


def test_the_test_part_is_filled_from_the_other_rows():
    parts, frame = jc.split(Y), X.copy()
    frame.loc[parts.test[:6], "size"] = [1e6, *[np.nan] * 5]
    cv = jc.cross_validate(NearestMean(), frame[["size"]], Y, parts)
    alone = jc.fit(NearestMean(), frame[["size"]].drop(parts.test), Y.drop(parts.test))
    np.testing.assert_allclose(cv.refit().params, alone.params, rtol=1e-6)
    assert cv.test().value == np.mean(alone.predict(frame.loc[parts.test]) != Y[parts.test])


def test_impute_equals_scikit_learn_far_from_zero():
    values = np.column_stack([X["size"], X["size"][::-1] + 1.7e9])
    data = jc.data(values, Y, weights=np.arange(90) % 2)
    params, _ = jc.impute().fit(data, jax.random.key(0))
    expected = SimpleImputer().fit(values[1::2]).transform(values)
    np.testing.assert_allclose(
        np.asarray(jc.impute().apply(params, data.X), float), expected, rtol=0, atol=1e-3
    )
    jc.testing.check_model(jc.impute(), X[["size", "member"]], Y)


@pytest.mark.parametrize("other", ["CAF\u00c9", "caf\u00e9.", "\uff43af\u00e9"])
def test_two_spellings_of_a_category_are_reported(other):
    frame = pd.DataFrame({"place": ["caf\u00e9", "bar", other, "bar"] * 5})
    with pytest.warns(jc.FitWarning, match="'place' has .* as different categories"):
        jc.fit(jc.logistic(), frame, [0, 1] * 10)


def test_the_unicode_forms_of_an_accent_are_one_category():
    frame = pd.DataFrame({"place": ["caf\u00e9", "bar", "cafe\u0301", "bar"]})
    assert jc.as_array(jc.data(frame, [0, 1, 0, 1]).X).tolist() == [[0, 1], [1, 0]] * 2


def test_slips_with_pandas_are_named():
    frame, labels = X[["size", "colour"]], pd.Series(Y, X.index)
    fitted = jc.fit(NearestMean(), frame, labels)
    with pytest.warns(jc.FitWarning, match=r"y has \['a', 'a '\] as different classes"):
        jc.fit(NearestMean(), frame, ["a", "b", "a "] * 30)
    with pytest.raises(ValueError, match=r"pass X\['colour'\]"):
        jc.fit(NearestMean(), frame, "colour")
    with pytest.raises(ValueError, match="X has no rows"):
        fitted.predict(frame[:0])
    with pytest.raises(ValueError, match=r"X.iloc\[\[0\]\]"):
        fitted.predict(frame.iloc[0])
