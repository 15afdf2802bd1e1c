import numpy as np
import pytest

import jaxclass as jc
from benchmarks import honesty
from tests.support import Threshold, blobs, newton

X, Y = blobs()


def test_feature_penalties_solve_their_objective_in_the_original_units():
    rows, l2 = X + np.array([0, 1000, 0, 0]), np.array([1.0, 0.01, 1.0, 0.1])
    model = jc.feature_penalties(jc.logistic(tolerance=1e-9), [0.01, 0.1, 1.0], groups=list("cacb"))
    w, b = newton(X / np.sqrt(l2), Y, 1.0)
    fitted = jc.fit(model, rows, Y)
    np.testing.assert_allclose(fitted.params.w, w / np.sqrt(l2), atol=1e-3)
    np.testing.assert_allclose(fitted.scores(rows)[:, 1], X / np.sqrt(l2) @ w - b, atol=2e-3)


@pytest.mark.slow
@pytest.mark.optimized
def test_group_penalties_beat_any_single_one():
    errors = honesty.penalties()
    assert errors["by group"] < errors["best single l2"]
    assert errors["wins"] >= 0.75


def test_the_function_is_read_anew_for_each_call():
    y, cut = X[:, 0] > 0, 0.0

    def make(slope):
        return Threshold(cut, slope)

    for cut in (0.0, 1.0):
        expected = jc.cross_validate(Threshold(cut, 2.0), X, y).scores["log_loss"].mean()
        assert jc.tune_by_gradient(make, {"slope": 2.0}, X, y, steps=1).loss == pytest.approx(
            expected, rel=1e-5
        )


def test_it_reaches_the_minimum_of_a_fine_grid():
    y = X[:, 0] + X[:, 1] > 0
    cv = jc.cross_validate(jc.grid(Threshold, slope=np.logspace(-1, 1, 101)), X, y, metric="log_loss")
    descent = jc.tune_by_gradient(Threshold, {"slope": 0.1}, X, y, steps=80)
    assert descent.best["slope"] == pytest.approx(cv.best["slope"], rel=0.04)
    assert descent.losses.min() == pytest.approx(cv.scores["log_loss"].mean(1).min(), abs=1e-4)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jc.tune_by_gradient(Threshold, {"slope": 1.0, "penalty": 1.0}, X, Y), "no slope in penalty"),
        (lambda: jc.tune_by_gradient(jc.logistic, {"l2": 0}, X, Y), "must start above 0"),
        (lambda: jc.tune_by_gradient(jc.svm, {"l2": 0.1}, X, Y), "has no derivative"),
        (lambda: jc.feature_penalties(jc.tree(), [1.0]), "needs logistic"),
        (lambda: jc.feature_penalties(jc.logistic(), [1.0], [0, 1]), "2 groups, but l2 has 1"),
        (lambda: jc.fit(jc.feature_penalties(jc.logistic(), [1.0, 2.0]), X, Y), "X has 4 features"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()
