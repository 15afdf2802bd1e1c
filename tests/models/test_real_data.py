"""Accuracy at the defaults on public data, against float64 optima found without jaxclass."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import f1_score
from sklearn.preprocessing import MinMaxScaler

import jaxclass as jc
from benchmarks.workloads import WORKLOADS
from tests.support import gap, real

pytestmark = pytest.mark.filterwarnings("ignore:The best l2")
L2 = np.logspace(-1, -5, 10)


def require_optimal_lanes(X, y):
    cv = jc.cross_validate(jc.grid(jc.logistic, l2=L2), X, y)
    assert cv.converged.all()
    y = np.searchsorted(cv.classes, y)
    for fold in range(5):
        rows = np.asarray(cv.folds.training(fold))
        assert max(gap(cv.params(i, fold), X[rows], y[rows], l2) for i, l2 in enumerate(L2)) < 1e-4


def test_raw_breast_cancer():
    require_optimal_lanes(*load_breast_cancer(return_X_y=True))


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["a9a", "golub", "spambase"])
def test_raw_tables(name):
    X, y, _, _ = real(name)
    require_optimal_lanes(X.toarray() if name == "a9a" else X, y)


@pytest.mark.real_data
def test_mnist_softmax():
    """Finding these lanes' float64 optima takes minutes, so the benchmark checks their gaps."""
    X, y, X_test, y_test = real("mnist")
    workload = WORKLOADS["softmax"]
    cv = jc.cross_validate(workload.grid(), X, y)
    assert cv.converged.all()
    assert np.mean(cv.refit().predict(X_test) != y_test) <= 0.077


@pytest.mark.real_data
def test_rcv1():
    X, y, X_test, y_test = real("rcv1")
    cv = jc.cross_validate(jc.grid(jc.logistic, l2=np.logspace(-2, -7, 20)), X, y)
    assert cv.converged.all()
    assert np.mean(cv.refit().predict(X_test) == y_test) >= 0.963


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore:These targets")
def test_rcv1_topics():
    X, y, X_test, y_test = real("rcv1_topics")
    grid = jc.grid(jc.svm, loss="squared_hinge", l2=np.logspace(-3, -5, 3))
    cv = jc.cross_validate(grid, X, y, folds=2, metric="micro_f1")
    assert f1_score(y_test, cv.refit().predict(X_test), average="micro") >= 0.72


@pytest.mark.real_data
def test_newsgroups_from_raw_posts():
    X, y, X_test, y_test = real("newsgroups")
    fitted = jc.fit(jc.chain(jc.tfidf(), jc.svm(1e-4, loss="squared_hinge")), X, y)
    assert np.mean(fitted.predict(X_test) == y_test) >= 0.85
    assert "hockey" in fitted.top_words(5)["rec.sport.hockey"]


@pytest.mark.real_data
def test_svmguide1():
    X, y, X_test, y_test = real("svmguide1")
    scaler = MinMaxScaler((-1, 1)).fit(X.toarray())
    fitted = jc.fit(jc.kernel_svm(l2=1 / (2 * len(y)), gamma=2), scaler.transform(X.toarray()), y)
    assert np.mean(fitted.predict(scaler.transform(X_test.toarray())) == y_test) == pytest.approx(
        0.96875, abs=1e-3
    )


@pytest.mark.real_data
def test_mnist_rbf():
    X, y, X_test, y_test = real("mnist")
    fitted = jc.fit(jc.kernel_svm(l2=1e-5, gamma=0.02), X[:10_000], y[:10_000])
    assert np.mean(fitted.predict(X_test) != y_test) <= 0.033


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "model", "bar"),
    [
        ("letter", jc.tree(), 0.135),
        ("letter", jc.adaboost(100, depth=20), 0.036),
        ("mnist", jc.tree(12, "entropy"), 0.125),
    ],
    ids=["letter-tree", "letter-boosted", "mnist-tree"],
)
def test_trees(name, model, bar):
    X, y, X_test, y_test = real(name)
    assert np.mean(jc.fit(model, X, y).predict(X_test) != y_test) <= bar


@pytest.mark.filterwarnings("ignore:The best")
def test_boosting_on_adult_ranks_as_well_as_lightgbm():
    X, y, X_test, y_test = real("adult")
    cv = jc.cross_validate(
        jc.grid(jc.gradient_boosting, depth=[4, 6], rounds=range(20, 301, 20)), X, y, metric="log_loss"
    )
    assert cv.refit().evaluate(X_test, y_test, metric="auc", resamples=20).value >= 0.926
