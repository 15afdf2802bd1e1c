import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import jaxclass as jc
from tests.support import TIGHT, compilations, counts, newton

COUNTS, Y = counts(90, 300, 3)
LABELS = np.array(["art", "law", "war"])[Y]
TEXTS = [
    " ".join(
        [*(f"Wörd{word}," for word in row.indices.repeat(row.data.astype(int))), label * (number % 4 > 0)]
    )
    for number, (row, label) in enumerate(zip(COUNTS, LABELS, strict=True))
]
MODEL = jc.chain(jc.tfidf(), jc.logistic(0.01))


def test_each_fold_has_the_vocabulary_and_idf_of_its_own_rows():
    model = jc.chain(jc.tfidf(min_rows=2, max_share=0.8), jc.logistic(0.003, tolerance=TIGHT))
    cv, texts = jc.cross_validate(model, TEXTS, LABELS, 3), np.array(TEXTS)
    for fold in range(3):
        rows = np.asarray(cv.folds.training(fold))
        peer = TfidfVectorizer(min_df=2, max_df=0.8, sublinear_tf=True).fit(texts[rows])
        idf = cv.params(0, fold)[0].idf
        np.testing.assert_allclose(idf[idf > 0], peer.idf_, rtol=1e-5)
        w, b = newton(peer.transform(texts[rows]).toarray(), Y[rows], 0.003)
        expected = jc.predictions.posterior(peer.transform(texts[~rows]) @ w - b)
        np.testing.assert_allclose(cv.out_of_fold()[~rows], expected, atol=1e-3)


@pytest.mark.parametrize(
    "last", [jc.logistic(0.01), jc.svm(0.01), jc.one_vs_rest(jc.logistic(0.01))], ids=range(3)
)
def test_predicting_from_strings_and_the_weightiest_words(last):
    fitted = jc.fit(jc.chain(jc.tfidf(), last), pd.Series(TEXTS, index=range(5, 95)), LABELS)
    assert fitted.top_words(1) == {label: [label] for label in ("art", "law", "war")}
    assert fitted.predict(["WAR, unheard-of!", "law"]).tolist() == ["war", "law"]
    np.testing.assert_allclose(*fitted.predict_proba(["", "only new words"]))


def test_the_words_of_two_classes_and_of_targets():
    assert jc.fit(MODEL, TEXTS, LABELS == "law").top_words(1)[True] == ["law"]
    fitted = jc.fit(MODEL, TEXTS, pd.get_dummies(LABELS))
    assert fitted.top_words(1) == {label: [label] for label in ("art", "law", "war")}


def test_texts_of_other_lengths_compile_nothing():
    fitted = jc.fit(MODEL, TEXTS, LABELS)
    fitted.predict(TEXTS[:1])
    with compilations() as events:
        fitted.predict([" ".join(TEXTS[:9])])
    assert not events


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["ab", None], "row 1 has None"),
        ([np.nan, "ab"], "row 0 has nan"),
        ([b"ab", b"cd"], "decode"),
        (["", "a"], "none has a word"),
    ],
)
def test_bad_texts(texts, message):
    with pytest.raises(ValueError, match=message):
        jc.fit(MODEL, texts, [0, 1])


def test_misuse_is_named():
    with pytest.raises(ValueError, match="list of strings"):
        jc.fit(MODEL, TEXTS, LABELS).predict("one text")
    with pytest.raises(FloatingPointError, match="min_rows=99"):
        jc.fit(jc.chain(jc.tfidf(min_rows=99), jc.logistic(0.01)), TEXTS, LABELS)
    with pytest.raises(ValueError, match="max_share"):
        jc.tfidf(max_share=50)
