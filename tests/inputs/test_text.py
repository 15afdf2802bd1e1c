import json
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

import jaxclass as jc
from jaxclass.inputs.text import count_terms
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


@pytest.mark.slow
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
@pytest.mark.slow
def test_predicting_from_strings_and_the_weightiest_words(last):
    fitted = jc.fit(jc.chain(jc.tfidf(), last), pd.Series(TEXTS, index=range(5, 95)), LABELS)
    assert fitted.top_words(1) == {label: [label] for label in ("art", "law", "war")}
    assert fitted.predict(["WAR, unheard-of!", "law"]).tolist() == ["war", "law"]
    np.testing.assert_allclose(*fitted.predict_proba(["", "only new words"]))


@pytest.mark.slow
def test_the_words_of_two_classes_and_of_targets():
    assert jc.fit(MODEL, TEXTS, LABELS == "law").top_words(1)[True] == ["law"]
    fitted = jc.fit(MODEL, TEXTS, pd.get_dummies(LABELS))
    assert fitted.top_words(1) == {label: [label] for label in ("art", "law", "war")}


@pytest.mark.slow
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


@pytest.mark.parametrize(
    "text",
    [
        "यह खाना अच्छा है",
        "আমি ভালো আছি",
        "தமிழ் மொழி",
        "كَتَبَ الوَلَدُ",
        "tiếng việt",
        "می\u200cخواهم بروم",  # noqa: RUF001
        "ශ්\u200dරී ලංකා",
        "\U00011013\U00011038 brahmi",
    ],
    ids=range(8),
)
def test_marks_and_joiners_belong_to_their_words_in_either_unicode_form(text):
    matrix, words, _ = count_terms([unicodedata.normalize(form, text) for form in ("NFC", "NFD")])
    assert words.tolist() == sorted(unicodedata.normalize("NFC", text).split())
    assert (matrix.toarray() == 1).all()


def test_invisible_characters_make_no_new_words():
    text = "Hy\u00adphen hyphen\u200d \u200chyphen \u2764\ufe0f\u200d\U0001f525 one\u200btwo"
    assert count_terms([text]).terms.tolist() == ["hyphen", "one", "two"]


def test_a_saved_model_keeps_the_words_that_it_was_trained_with(tmp_path):
    fitted = jc.fit(MODEL, TEXTS, LABELS)
    fitted.save(tmp_path / "new")
    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(tmp_path / "old", "w") as old:
        index = json.loads(new.read("jaxclass.json"))
        del index["content"]["features"]["fields"]["sections"]
        for name in new.namelist():
            old.writestr(name, json.dumps(index) if name == "jaxclass.json" else new.read(name))
    text = "war\u0941law"
    assert CountVectorizer().build_analyzer()(text) == ["war", "law"]
    np.testing.assert_allclose(*jc.load(tmp_path / "old").predict_proba([text, "war law"]))
    np.testing.assert_allclose(*jc.load(tmp_path / "new").predict_proba([text, ""]))
