import numpy as np
import pytest
from scipy.special import expit, softmax

import jaxclass as jc
from tests.support import blobs, newton, scaled_logistic


def refitted(X, y, row, l2, scale=False, weight=None):
    rest, weight = np.arange(len(y)) != row, np.ones(len(y)) if weight is None else weight
    if scale:
        mean = np.average(X[rest], 0, weight[rest])
        X = (X - mean) / np.sqrt(np.average((X[rest] - mean) ** 2, 0, weight[rest]))
    w, b = newton(X[rest], y[rest], l2, weight[rest])
    h = X[row] @ w - b
    return softmax(h) if np.ndim(h) else expit([-h, h])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow
def test_it_equals_separate_refits_even_for_rows_that_sway_the_fit(classes):
    X, y = blobs(300, 4, classes)
    weight = np.random.default_rng(0).integers(1, 3, 300).astype(float)
    X[:, 3] *= np.where(np.arange(300) == 1, 1, 0.01)  # Row 1 all but owns a feature,
    X[1, 3], X[2] = 5, 30 * X[2]  # and row 2 is far out.
    cv = jc.cross_validate(jc.grid(scaled_logistic, l2=[0.1, 1e-5]), X, y, "loo", weights=weight)
    assert np.median(cv.info.iterations) <= 4  # The lanes did start from the fit to all rows.
    for candidate, l2 in enumerate([0.1, 1e-5]):
        expected = [refitted(X, y, row, l2, True, weight) for row in range(40)]
        np.testing.assert_allclose(cv.out_of_fold(candidate)[:40], expected, atol=2e-4)

    X[5], y[5] = 1e6 * X[5], (y[5] + 1) % classes
    again = jc.cross_validate(jc.grid(scaled_logistic, l2=[0.1, 1e-5]), X, y, "loo", weights=weight)
    np.testing.assert_allclose(again.params(0, 5)[1].w, cv.params(0, 5)[1].w, atol=1e-3)


def test_with_few_rows_it_equals_refits_too():
    X, y = blobs(30)
    cv = jc.cross_validate(jc.logistic(0.01, tolerance=1e-9), X, y, "loo")
    np.testing.assert_allclose(cv.out_of_fold(), [refitted(X, y, row, 0.01) for row in range(30)], atol=1e-3)


@pytest.mark.parametrize(
    ("n", "d", "classes", "l2"), [(103, 4, 2, 0.01), (103, 4, 3, 0.01), (40, 90, 2, 3.0)]
)
@pytest.mark.slow
def test_the_approximation_closes_most_of_the_distance_to_the_refits(n, d, classes, l2):
    X, y = blobs(n, d, classes)
    cv = jc.approximate_loo(jc.logistic(l2), X, y)
    exact = np.array([refitted(X, y, row, l2) for row in range(n)])
    w, b = newton(X, y, l2)
    trained = softmax(X @ w - b, 1) if classes > 2 else expit(np.outer(X @ w - b, [-1, 1]))
    assert np.abs(cv.out_of_fold() - exact).mean() < 0.06 * np.abs(trained - exact).mean()
    np.testing.assert_allclose(cv.params(0, 7).w, w, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (jc.tree(), "needs jc.logistic or jc.linear"),
        (jc.logistic(l1=0.1), "smooth penalty"),
        (jc.chain(jc.standardize(), jc.select_best(2), jc.logistic()), "would leak"),
    ],
)
def test_the_approximation_refuses_what_it_cannot_do(model, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        jc.approximate_loo(model, *blobs())
