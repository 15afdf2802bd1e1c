"""Precision, recall, specificity and MCC against scikit-learn's, with their influence functions."""

import numpy as np
import pytest
from sklearn import metrics as sk

import jaxclass as jc
from jaxclass.selection.influence import _of_confusion
from tests.support import blobs

NAMES = ["precision", "recall", "specificity", "mcc"]


def expected(name, y, said, weight):
    if y.ndim == 2:
        return np.mean([expected(name, *pair, weight) for pair in zip(y.T, said.T, strict=True)])
    if name == "mcc":
        return sk.matthews_corrcoef(y, said, sample_weight=weight)
    classes = [1] if y.max() == 1 else np.unique(y)
    if name == "specificity":
        return np.mean([sk.recall_score(y != each, said != each, sample_weight=weight) for each in classes])
    score = getattr(sk, f"{name}_score")
    return np.mean(
        [score(y == each, said == each, sample_weight=weight, zero_division=0) for each in classes]
    )


@pytest.mark.parametrize("shape", [(2,), (4,), (3, 2)])
@pytest.mark.parametrize("name", NAMES)
def test_values_and_influences(name, shape):
    random = np.random.default_rng(len(name))
    y = random.integers(shape[-1], size=(60, *shape[:-1]))
    scores = (random.normal(size=(60, *shape)) + np.eye(shape[-1])[y]).astype(np.float32)
    weight = random.uniform(0.5, 2, 60)
    said = scores.argmax(-1)
    value = expected(name, y, said, weight)
    assert getattr(jc.metrics, name)(scores, y, weight) == pytest.approx(value, abs=1e-6)
    influence = _of_confusion(name, said, y, weight, shape[-1]).influence
    for row in range(3):
        slope = (expected(name, y, said, weight + 1e-5 * (np.arange(60) == row)) - value) / 1e-5
        assert influence[row] == pytest.approx(slope, abs=1e-5)


def test_a_constant_prediction_has_values_and_an_unusable_score_has_none():
    y = np.array([0, 1, 1])
    assert [float(getattr(jc.metrics, name)(-np.ones(3), y)) for name in NAMES] == [0, 0, 1, 0]
    assert all(np.isnan(getattr(jc.metrics, name)(np.array([np.nan, 1, 1]), y)) for name in NAMES)


def test_mcc_keeps_a_rare_class_beside_a_billion_rows():
    y, said, weight = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), np.array([1e9, 3, 2, 5])
    assert jc.metrics.mcc(np.float32(said - 0.5), y, weight) == pytest.approx(5 / np.sqrt(8 * 7), 1e-5)


def test_an_estimate_of_mcc_may_be_negative():
    X, y = blobs()
    fitted = jc.fit(jc.logistic(0.1), X, y)
    found = fitted.evaluate(X, 1 - y, metric="mcc")
    assert found.value == pytest.approx(sk.matthews_corrcoef(1 - y, fitted.predict(X)), abs=1e-6)
    assert -1 <= found.low < found.value < found.high < 0


def test_results_that_chose_by_a_function_of_such_a_name_still_open(tmp_path, monkeypatch):
    def recall(scores, y, weight):
        return 1 - jc.metrics.error(scores, y, weight)

    with monkeypatch.context() as before_it_was_built_in:
        before_it_was_built_in.delitem(jc.selection.scoring.METRICS, "recall")
        cv = jc.cross_validate(jc.logistic(0.1), *blobs(), metric=recall)
        cv.save(tmp_path / "results")
    loaded = jc.load(tmp_path / "results", [recall])
    np.testing.assert_array_equal(loaded.scores[loaded.metric], cv.scores["recall"])
