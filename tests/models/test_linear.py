import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxclass as jc
from tests.support import TIGHT, blobs, focal, newton, scipy_minimum


def huber(h, y, width):
    miss = jnp.maximum(1 - y * h, 0)
    return jnp.where(miss < width, miss**2 / (2 * width), miss - width / 2)


def numpy_huber(margin):
    miss = np.maximum(1 - margin, 0)
    return np.where(miss < 0.5, miss**2, miss - 0.25)


@pytest.mark.parametrize(
    ("loss", "settings", "of_margin"),
    [
        (jc.losses.squared_hinge, {}, lambda m: np.maximum(0, 1 - m) ** 2),
        (jc.losses.exponential, {}, lambda m: np.exp(-m)),
        (focal, {"gamma": 2.0}, lambda m: expit(-m) ** 2 * np.logaddexp(0, -m)),
        (huber, {"width": 0.5}, numpy_huber),
        (lambda h, y: 1 / (1 + jnp.exp(y * h)), {}, lambda m: expit(-m)),
    ],
    ids=["squared hinge", "exponential", "focal", "huber", "not convex"],
)
@pytest.mark.slow
def test_any_smooth_loss_reaches_the_minimum_that_scipy_finds(loss, settings, of_margin):
    X, y = blobs()
    for l2 in (0.1, 1e-3):

        def objective(theta, l2=l2):
            return of_margin((2 * y - 1) * (X @ theta[:4] - theta[4])).mean() + l2 / 2 * theta[:4] @ theta[:4]

        params = jc.fit(jc.linear(loss, l2, **settings), X, y).params
        assert objective(np.append(params.w, params.b)) <= scipy_minimum(objective, 5).fun * (1 + 1e-4)


def own_hinge(h, y):
    return jnp.maximum(0, 1 - y * h)


@pytest.mark.parametrize("seed", range(4))
def test_a_kinked_loss_reaches_its_minimum_but_is_flagged(seed):
    from sklearn.svm import SVC

    X, y = blobs(seed=seed)
    params, info = jc.linear(own_hinge, 1e-3).fit(jc.data(X, y), None)
    peer = SVC(kernel="linear", C=1 / (1e-3 * len(y)), tol=1e-8).fit(X, y)

    def objective(w, b):
        return np.maximum(0, 1 - (2 * y - 1) * (X @ w - b)).mean() + 1e-3 / 2 * w @ w

    excess = (
        objective(np.asarray(params.w), float(params.b)) / objective(peer.coef_[0], -peer.intercept_[0]) - 1
    )
    assert abs(excess) < 1e-3
    assert info.objective == pytest.approx(objective(np.asarray(params.w), float(params.b)), rel=1e-4)
    assert not info.converged  # A kink leaves no proof.


@pytest.mark.slow
def test_a_loss_that_gives_nan_is_an_error():
    with pytest.raises(FloatingPointError, match="failed"):
        jc.fit(jc.linear(lambda h, y: jnp.log(y * h - 1)), *blobs())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.linear(jc.losses.hinge), "smooth"),
        (lambda: jc.linear("log"), "must be a function"),
        (lambda: jc.linear(focal), "gamma"),
        (lambda: jc.linear(focal, gamma=1, gama=2), "gama"),
        (lambda: jc.fit(jc.linear(), *blobs(classes=3)), "one_vs_rest"),
        (lambda: jc.fit(jc.linear(lambda h, y: jnp.stack([h, y])), *blobs()), "one number"),
    ],
)
def test_misuse_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_one_vs_rest_is_a_fit_for_each_class():
    X, y = blobs(classes=3)
    fitted = jc.fit(jc.one_vs_rest(jc.logistic(0.01, tolerance=TIGHT)), X, y)
    w, b = map(np.array, zip(*(newton(X, 1 * (y == c), 0.01) for c in range(3)), strict=True))
    np.testing.assert_allclose(fitted.params.w, w, atol=1e-3)
    each = expit(X @ w.T - b)
    np.testing.assert_allclose(fitted.predict_proba(X), each / each.sum(1, keepdims=True), atol=1e-3)


def test_one_vs_rest_of_two_classes_is_the_plain_model():
    X, y = blobs()
    w, b = newton(X, y, 0.01)
    fitted = jc.fit(jc.one_vs_rest(jc.logistic(0.01, tolerance=TIGHT)), X, y)
    np.testing.assert_allclose(fitted.predict_proba(X)[:, 1], expit(X @ w - b), atol=1e-3)
