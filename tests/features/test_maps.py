import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import SelectKBest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures

import jaxclass as jc
from tests.support import KEY, blobs, counts

X, Y = blobs(103, 6, 3)
WEIGHTS = np.random.default_rng(0).integers(0, 3, 103)


@jax.jit
def _mapped(model, data):
    params, info = model.fit(data, KEY)
    return jc.as_array(model.apply(params, data.X)), info


def mapped(model, X=X, y=Y, weights=None):
    features, info = _mapped(model, jc.data(X, y, weights))
    assert info.converged
    assert not info.failed
    return np.asarray(features)


@pytest.mark.slow
def test_polynomial():
    expected = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    np.testing.assert_allclose(mapped(jc.polynomial(3)), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="past the limit"):
        mapped(jc.polynomial(50))
    with pytest.raises(FloatingPointError):
        jc.fit(jc.chain(jc.polynomial(3), jc.standardize(), jc.logistic()), X * 1e7, Y)


@pytest.mark.parametrize(
    ("width", "convert"), [(6, np.asarray), (6, scipy.sparse.csr_matrix), (1100, np.asarray)]
)
def test_pca(width, convert):
    X = (blobs(103, width, 3)[0] + 1) / np.arange(1, width + 1) ** 0.5
    expected = PCA(3, svd_solver="full").fit(X.repeat(WEIGHTS, 0)).transform(X)
    np.testing.assert_allclose(mapped(jc.pca(3), convert(X), Y, WEIGHTS), expected, atol=2e-3)


def test_pca_drops_directions_that_the_training_rows_lack():
    features = mapped(jc.pca(4), weights=np.arange(103) < 3)
    assert features.any(0).tolist() == [True, True, False, False]


def test_select_best():
    expected = SelectKBest(k=3).fit(X.repeat(WEIGHTS, 0), Y.repeat(WEIGHTS)).transform(X)
    np.testing.assert_allclose(mapped(jc.select_best(3), weights=WEIGHTS), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="there are 6"):
        mapped(jc.select_best(7))


def test_selection_on_pure_noise_does_not_leak():
    model, errors = jc.chain(jc.select_best(20), jc.logistic(0.01)), []
    for seed in range(8):
        noise = np.random.default_rng(seed).normal(size=(100, 5000))
        errors.append(jc.cross_validate(model, noise, np.arange(100) % 2).scores["error"].mean())
    assert np.mean(errors) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(("model", "close"), [(jc.fourier(20_000, 0.1), 0.04), (jc.nystroem(200, 0.1), 2e-3)])
def test_inner_products_approach_the_kernel(model, close):
    features = mapped(model, X + 1e5)
    np.testing.assert_allclose(features @ features.T, rbf_kernel(X, gamma=0.1), atol=close)


def test_landmarks_are_training_rows():
    params, _ = jc.nystroem(40).fit(jc.data(X, Y, np.arange(103) < 30), KEY)
    distances = np.abs(np.asarray(params.rows)[:, None] - X).sum(2)
    assert set(distances.argmin(1)) == set(range(30))


@pytest.mark.parametrize("log_counts", [True, False])
@pytest.mark.parametrize("dense", [True, False])
def test_tfidf(log_counts, dense):
    X, y = counts()
    X = X[:, np.asarray(X.sum(0)).ravel() > 0]
    expected = TfidfTransformer(sublinear_tf=log_counts).fit_transform(X).toarray()
    np.testing.assert_allclose(
        mapped(jc.tfidf(log_counts=log_counts), X.toarray() if dense else X, y), expected, atol=1e-6
    )


def test_a_users_function_with_a_traced_setting():
    def waves(z, rate):
        return jnp.cos(rate * z)

    z = np.linspace(-6, 6, 103)[:, None]
    grid = jc.grid(
        lambda rate: jc.chain(jc.feature_map(waves, rate=rate), jc.logistic()), rate=[1.0, 3.0, 5.0]
    )
    assert jc.cross_validate(grid, z, np.cos(3 * z[:, 0]) > 0).best == {"rate": 3.0}
