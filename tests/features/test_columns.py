"""Tables with prose and many categories, and maps by column, against scikit-learn's transformers."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

import jaxclass as jc
from jaxclass.features.target_encode import TargetEncode
from tests.support import KEY, TIGHT, reviews, scaled_logistic

L2 = 0.01


def their_posteriors(transformers, train, y, new):
    pipeline = make_pipeline(ColumnTransformer(transformers), LogisticRegression(tol=1e-10, max_iter=1000))
    weight = np.full(len(y), 1 / (L2 * len(y)))  # Its penalty is 1, beside a sum of losses.
    return pipeline.fit(train, y, logisticregression__sample_weight=weight).predict_proba(new)


def scaled(step):
    return make_pipeline(step, StandardScaler())


def words(**settings):
    return TfidfVectorizer(sublinear_tf=True, **settings)


def assert_each_fold_agrees(cv, candidate, transformers, X, y):
    for fold in range(len(cv.folds)):
        held = np.asarray(cv.folds.held_out(fold))
        theirs = their_posteriors(transformers, X[~held], y[~held], X[held])
        np.testing.assert_allclose(cv.out_of_fold(candidate)[held], theirs, atol=2e-3)


def test_prose_beside_numbers_is_tfidf_that_standardize_leaves_alone(tmp_path):
    X, y = reviews()
    X = X.drop(columns="shop")
    transformers = [
        ("price", scaled(SimpleImputer()), ["price"]),
        ("kind", scaled(OneHotEncoder(sparse_output=False)), ["kind"]),
        ("body", words(), "body"),
    ]
    cv = jc.cross_validate(scaled_logistic(L2, tolerance=TIGHT), X, y, 3)
    assert_each_fold_agrees(cv, 0, transformers, X, y)
    assert "Texts, as TF-IDF: body" in cv.summary()

    cv.refit().save(tmp_path / "model")
    fitted = jc.load(tmp_path / "model")
    new = reviews(seed=1)[0]
    np.testing.assert_allclose(
        fitted.predict_proba(new), their_posteriors(transformers, X, y, new), atol=2e-3
    )
    assert fitted.columns == {"body": "text", "price": "number", "kind": "category"}
    assert fitted.coefficients().drop(["price", "(intercept)"]).idxmax().startswith("body: good")


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_two_wide_texts_beside_numbers_reach_the_optimum_of_the_dense_matrix(loss):
    X, y = reviews()
    random = np.random.default_rng(0)
    X = X[["price", "body"]].fillna(90)
    X["title"] = [" ".join(f"w{each}" for each in random.integers(3000, size=8)) for _ in y]
    head = jc.logistic(L2) if loss == "logistic" else jc.svm(L2)
    fitted = jc.fit(jc.chain(jc.standardize(), head), X, y)
    parts = [("price", StandardScaler(), ["price"]), ("body", words(), "body"), ("title", words(), "title")]
    dense = ColumnTransformer(parts, sparse_threshold=0).fit_transform(X)
    alone = jc.fit(head, dense, y)
    assert dense.shape[1] > 1024
    np.testing.assert_allclose(fitted.info.objective, alone.info.objective, rtol=2e-3)
    np.testing.assert_allclose(fitted.scores(X), alone.scores(dense), atol=0.1)


def test_the_settings_of_a_columns_maps_are_axes_of_a_grid():
    X, y = reviews()

    def model(ngrams, analyzer):
        maps = {
            "body": jc.tfidf(ngrams=ngrams, analyzer=analyzer),
            "price": jc.chain(jc.impute("median", flags=True), jc.standardize()),
        }
        return jc.chain(jc.columns(maps, rest="drop"), jc.logistic(L2, tolerance=TIGHT))

    settings = [{"ngrams": (1, 2), "analyzer": "word"}, {"ngrams": (2, 3), "analyzer": "char"}]
    cv = jc.cross_validate(jc.candidates(model, settings), X, y, 3)
    for candidate, each in enumerate(settings):
        transformers = [
            ("price", scaled(SimpleImputer(strategy="median", add_indicator=True)), ["price"]),
            ("body", words(ngram_range=each["ngrams"], analyzer=each["analyzer"]), "body"),
        ]
        assert_each_fold_agrees(cv, candidate, transformers, X, y)
    assert "price is missing" in cv.coefficients().index
    assert "Dropped: kind, shop" in cv.summary()


def test_a_text_that_a_fold_leaves_no_words_is_only_ignored():
    X, y = reviews()
    with_words = jc.chain(jc.columns({"body": jc.tfidf(min_rows=999)}), scaled_logistic(L2, tolerance=TIGHT))
    without = jc.fit(scaled_logistic(L2, tolerance=TIGHT), X[["price"]], y)
    found = jc.fit(with_words, X[["price", "body"]], y).predict_proba(X)
    np.testing.assert_allclose(found, without.predict_proba(X), atol=1e-3)


def test_ngrams_of_a_list_of_texts():
    X, y = reviews()
    fitted = jc.fit(jc.chain(jc.tfidf(ngrams=2), jc.logistic(L2, tolerance=TIGHT)), list(X["body"]), y)
    new = reviews(seed=1)[0]
    theirs = their_posteriors([("body", words(ngram_range=(1, 2)), "body")], X, y, new)
    np.testing.assert_allclose(fitted.predict_proba(list(new["body"])), theirs, atol=2e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_target_encoding_is_the_smoothed_share_of_each_class(classes):
    random = np.random.default_rng(0)
    code = random.integers(20, size=(200, 2))
    y = (code[:, 0] + random.integers(2, size=200)) % classes
    new = np.array([[3, 5], [19, 0], [25, 7]])  # 25 is not known.
    model = TargetEncode(4.0, levels=32)
    params, _ = jax.jit(TargetEncode.fit)(model, jc.data(code, y), KEY)
    theirs = TargetEncoder(smooth=4.0).fit(code, y).transform(new)
    np.testing.assert_allclose(model.apply(params, new.astype("float32")), theirs, atol=1e-6)


def test_random_codes_teach_nothing_even_in_training():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"code": [f"c{each}" for each in random.integers(50_000, size=100_000)]})
    y = random.integers(2, size=len(X))
    cv = jc.cross_validate(scaled_logistic(1e-4), X, y)
    assert abs(cv.scores["error"].mean() - 0.5) < 0.01
    # A model that had trained on shares that hold each row's own label would be sure of itself.
    assert abs(cv.scores["log_loss"].mean() - np.log(2)) < 0.002
    assert cv.refit().columns == {"code": "code"}
    assert np.median(cv.coefficients().loc["code"].abs()) < 1e-3


def test_codes_that_matter_are_learned_nearly_as_well_as_can_be():
    random = np.random.default_rng(0)
    code = random.integers(2000, size=100_000)
    chance = expit(random.normal(size=2000) * 2)[code]
    y = random.random(len(code)) < chance
    cv = jc.cross_validate(scaled_logistic(1e-4), pd.DataFrame({"code": [f"c{each}" for each in code]}), y)
    assert cv.scores["error"].mean() < np.minimum(chance, 1 - chance).mean() + 0.01


def test_a_code_that_names_the_group_cannot_leak_through_the_inner_folds():
    random = np.random.default_rng(0)
    groups = np.arange(3000) // 10
    X = pd.DataFrame({"patient": [f"p{each}" for each in groups]})
    y = random.integers(2, size=300)[groups]
    cv = jc.cross_validate(jc.logistic(1e-4), X, y, groups=groups)
    assert np.abs(cv.out_of_fold() - 0.5).max() < 0.15


@pytest.mark.parametrize(
    ("maps", "message"),
    [
        ({"Bodyy": jc.tfidf()}, "'Bodyy', which X does not have; did you mean 'body'"),
        ({"price": jc.tfidf()}, "tfidf takes texts, but column 'price' holds numbers"),
        ({"price": jc.target_encode()}, "target_encode takes categories, but column 'price' holds fractions"),
        ({"body": jc.standardize()}, "Standardize takes numbers, but column 'body' holds prose"),
        ({"shop": jc.pca(2)}, "Pca takes numbers, but column 'shop' has many categories"),
        ({("body", "price", "kind", "shop"): "drop"}, "leaves no features"),
    ],
)
def test_a_wrong_name_or_a_map_that_does_not_suit_is_refused_by_name(maps, message):
    with pytest.raises(ValueError, match=message):
        jc.fit(jc.chain(jc.columns(maps), jc.logistic()), *reviews())


@pytest.mark.parametrize("step", [jc.one_hot(), jc.target_encode()], ids=repr)
def test_a_map_of_categories_must_be_told_its_columns(step):
    with pytest.raises(ValueError, match="must be told its columns"):
        jc.fit(jc.chain(step, jc.logistic()), pd.DataFrame({"floor": [1, 2, 3] * 4}), [0, 1] * 6)


@pytest.mark.slow
def test_maps_by_column_obey_the_laws():
    X, y = reviews()
    maps = {"body": jc.tfidf(ngrams=2), "price": jc.impute("median", flags=True), "kind": jc.target_encode()}
    jc.testing.check_model(jc.chain(jc.columns(maps, rest=jc.standardize()), jc.logistic(0.1)), X, y)


@pytest.mark.parametrize(
    "model", [jc.target_encode(), jc.tfidf(ngrams=2), jc.impute("median", flags=True)], ids=repr
)
def test_new_maps_obey_the_laws_by_themselves(model):
    jc.testing.check_model(model)
