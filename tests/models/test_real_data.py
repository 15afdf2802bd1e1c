"""Accuracy at the defaults on public data, against float64 optima found without jaxclass."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import jaxclass as jc
from benchmarks.optimum import Optimum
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
    X, y, X_test, y_test = real("mnist")
    workload = WORKLOADS["softmax"]
    cv = jc.cross_validate(workload.grid(), X, y)
    assert cv.converged.all()
    assert np.mean(cv.refit().predict(X_test) != y_test) <= 0.077
    optimum = Optimum(workload, X, y, np.asarray(cv.folds.ids[0]), tolerance=1e-12)
    assert optimum.gap(*workload.hyperplanes(cv)) < 1e-4
