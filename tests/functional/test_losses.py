import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import jaxclass as jc
from jaxclass import losses
from tests.support import blobs, log_objective

FORMULAS = {
    losses.logistic: lambda m: np.log1p(np.exp(-m)),
    losses.hinge: lambda m: np.maximum(0, 1 - m),
    losses.squared_hinge: lambda m: np.maximum(0, 1 - m) ** 2,
    losses.exponential: lambda m: np.exp(-m),
    losses.zero_one: lambda m: 1.0 * (m < 0),
}


@pytest.mark.parametrize("loss", FORMULAS)
@pytest.mark.parametrize("y", [-1, 1])
def test_values_and_slopes_follow_the_formula(loss, y):
    h, formula = np.linspace(-5.1, 4.9, 21), FORMULAS[loss]
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(loss), (0, None)))(h, y)
    np.testing.assert_allclose(value, formula(y * h), rtol=1e-5)
    np.testing.assert_allclose(slope, (formula(y * (h + 1e-6)) - formula(y * (h - 1e-6))) / 2e-6, rtol=1e-4)


@pytest.mark.parametrize("loss", [*FORMULAS, lambda h, y: losses.softmax(jnp.array([0, h]), y)])
@pytest.mark.parametrize("h", [-100.0, 100.0])
def test_extreme_margins_are_finite(loss, h):
    assert np.isfinite(jax.value_and_grad(loss)(h, 1)).all()


def test_the_exponential_loss_continues_along_its_tangent():
    value, slope = jax.value_and_grad(losses.exponential)(-100.0, 1)
    np.testing.assert_allclose([value, slope], np.exp(30) * np.array([71, -1]), rtol=1e-5)


def test_the_log_loss_has_its_curvature_at_0():
    assert jax.grad(jax.grad(losses.logistic))(0.0, 1) == pytest.approx(0.25)


def test_a_masked_class_takes_no_part():
    value, gradient = jax.value_and_grad(losses.softmax)(jnp.array([0, -jnp.inf, 0]), 0)
    assert value == pytest.approx(np.log(2))
    np.testing.assert_allclose(gradient, [-0.5, 0, 0.5])


def test_softmax_loss_posterior_and_decision_agree_with_scipy():
    random = np.random.default_rng(0)
    scores, y = 5 * random.normal(size=(50, 4)), random.integers(0, 4, 50)
    expected = -log_softmax(scores, 1)[np.arange(50), y]
    np.testing.assert_allclose(losses.softmax(scores, y), expected, rtol=1e-4)
    posterior = jc.predictions.posterior(scores)
    np.testing.assert_allclose(posterior, softmax(scores, 1), atol=1e-6)
    np.testing.assert_array_equal(jc.decisions.maximum_a_posteriori(posterior), scores.argmax(1))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_objective_is_the_weighted_loss_plus_penalties(classes):
    X, y = blobs(classes=classes)
    random, shape = np.random.default_rng(1), () if classes == 2 else (3,)
    w, b, weight = random.normal(size=(4, *shape)), random.normal(size=shape), random.random(len(y))
    labels, loss = (2 * y - 1, losses.logistic) if classes == 2 else (y, losses.softmax)
    value = jc.objectives.regularized(w, b, X, labels, weight, loss=loss, l2=0.3, l1=0.2)
    assert value == pytest.approx(log_objective(w, b, X, y, 0.3, weight) + 0.2 * np.abs(w).sum(), rel=1e-5)
