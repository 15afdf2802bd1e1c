import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import pairwise
from sklearn.svm import SVC

import jaxclass as jc
from jaxclass.native import library
from tests.support import blobs

X, Y = blobs(600, 4)


def laplace_of_two_rows(a, b, gamma):
    return jnp.exp(-gamma * jnp.abs(a - b).sum())


def cosine_of_two_rows(a, b):
    return a @ b.T / (jnp.linalg.norm(a) * jnp.linalg.norm(b))


def squared_of_matrices(A, B, offset):
    return (A @ B.T + offset) ** 2


@pytest.mark.parametrize(
    ("settings", "K"),
    [
        ({"gamma": 0.5}, pairwise.rbf_kernel(X, gamma=0.5)),
        ({"gamma": 0.5, "gram_bytes": 0}, pairwise.rbf_kernel(X, gamma=0.5)),
        ({}, pairwise.rbf_kernel(X, gamma=1 / X.var(0).sum())),
        ({"kernel": "linear"}, X @ X.T),
        ({"kernel": "polynomial", "gamma": 0.2, "degree": 2}, pairwise.polynomial_kernel(X, None, 2, 0.2)),
        ({"kernel": laplace_of_two_rows, "gamma": 0.3}, pairwise.laplacian_kernel(X, gamma=0.3)),
        ({"kernel": squared_of_matrices, "offset": 2.0}, (X @ X.T + 2) ** 2),
    ],
    ids=["rbf", "in blocks", "default gamma", "linear", "polynomial", "of two rows", "of matrices"],
)
@pytest.mark.slow
def test_objective_scores_and_support_match_libsvm(settings, K):
    fitted = jc.fit(jc.kernel_svm(1e-3, **settings), X, Y)
    peer = SVC(kernel="precomputed", C=1 / (1e-3 * 600), tol=1e-6).fit(K, Y)
    beta, among = peer.dual_coef_[0], np.ix_(peer.support_, peer.support_)
    lowest = 1e-3 * (np.abs(beta).sum() - beta @ K[among] @ beta / 2)

    support, ours = np.asarray(fitted.params.support), np.asarray(fitted.params.coefficients, float)
    h = K[:, support] @ ours - float(fitted.params.b)
    value = np.maximum(0, 1 - (2 * Y - 1) * h).mean() + 1e-3 / 2 * ours @ K[np.ix_(support, support)] @ ours
    assert value == pytest.approx(lowest, rel=1e-3)
    assert fitted.info.objective == pytest.approx(value, rel=1e-4)
    np.testing.assert_allclose(fitted.scores(X)[:, 1], h, atol=1e-3)
    assert len(set(support) ^ set(peer.support_)) <= 0.1 * len(support)
    np.testing.assert_allclose(fitted.params.rows, X[support], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.optimized
def test_folds_classes_and_penalties_share_one_gram_matrix_and_one_X():
    X, y = blobs(500, 4, 4)
    grid = jc.grid(jc.kernel_svm, gamma=[0.1, 1.0], l2=np.logspace(-1, -4, 4), tolerance=1e-5)
    cv = jc.cross_validate(grid, X, y)
    rows = np.asarray(cv.folds.training(3))
    for index in (1, 7):
        gamma, l2 = grid.settings[index]["gamma"], grid.settings[index]["l2"]
        peers = [SVC(gamma=gamma, C=1 / (l2 * 400), tol=1e-6).fit(X[rows], y[rows] == c) for c in range(4)]
        h = np.column_stack([peer.decision_function(X[~rows]) for peer in peers])
        np.testing.assert_allclose(cv.out_of_fold(index)[~rows], jc.predictions.posterior(h), atol=5e-3)
        assert rows[np.asarray(cv.params(index, 3).support)].all()
    assert cv._outcomes.whole(0).params.rows.base.strides[0] == 0
    gammas_together = 2 if library.in_use() else 1
    assert cv._outcomes.plan(cv._outcomes.families[0]).shape == (gammas_together, 5, 4)


def test_a_tolerance_below_the_noise_of_float32_is_given_up_promptly():
    X, y = blobs(500, 4, 4)
    first_try = jc.data(X, y == 0).replace(provisional=True)
    _, info = jax.jit(lambda model: model.fit(first_try, None))(jc.kernel_svm(1e-4, 1.0, tolerance=1e-5))
    assert info.imprecise
    assert info.iterations < 20


@pytest.mark.slow
def test_an_offset_changes_nothing_under_the_rbf_kernel():
    model = jc.kernel_svm(1e-3, 0.5, tolerance=1e-5)
    np.testing.assert_allclose(
        jc.fit(model, X + 1e6, Y).scores(X + 1e6), jc.fit(model, X, Y).scores(X), atol=2e-2
    )


def test_a_kernel_of_two_rows_is_not_given_matrices_although_it_takes_them():
    K = pairwise.cosine_similarity(X)
    peer = SVC(kernel="precomputed", C=1 / (0.01 * 600), tol=1e-6).fit(K, Y)
    fitted = jc.fit(jc.kernel_svm(0.01, kernel=cosine_of_two_rows, tolerance=1e-5), X, Y)
    np.testing.assert_allclose(fitted.scores(X)[:, 1], peer.decision_function(K), atol=0.02)


def test_a_cap_on_iterations_is_reported():
    with pytest.warns(jc.FitWarning, match="did not converge"):
        assert jc.fit(jc.kernel_svm(1e-5, 0.5, max_iterations=1), X, Y).info.gap > 1e-3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "sigmoid"}, "one of rbf"),
        ({"gamma": "scale"}, "gamma must be"),
        ({"degree": 2}, "degree"),
        ({"kernel": "polynomial", "degree": 0.5}, "degree must be"),
        ({"kernel": "linear", "gamma": 1}, "no such setting"),
        ({"kernel": lambda a, b: a * b}, "one number for two rows"),
    ],
)
def test_misuse_is_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jc.fit(jc.kernel_svm(**settings), X, Y)


def test_a_cost_far_above_the_objective_still_converges():
    fitted = jc.fit(jc.kernel_svm(1e-7, 1.0), [[0], [1]], [0, 1])
    np.testing.assert_allclose(fitted.params.coefficients, np.array([-1, 1]) / (1 - np.exp(-1)), rtol=1e-4)
