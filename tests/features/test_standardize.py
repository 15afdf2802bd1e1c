import jax
import numpy as np
import pytest

import jaxclass as jc
from tests.support import KEY, blobs

fit = jax.jit(lambda data: jc.standardize().fit(data, KEY)[0])


@pytest.mark.parametrize("shape", [(103, 4), (1500, 100)])
def test_weighted_moments(shape):
    X, y = blobs(*shape)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    moments, copies = fit(jc.data(X, y, weights)), X.repeat(weights, 0)
    np.testing.assert_allclose(moments.mean, copies.mean(0), atol=1e-5)
    np.testing.assert_allclose(moments.scale, copies.std(0), rtol=1e-5)


def test_units_and_offsets_do_not_matter():
    X, y = blobs()
    X[:, 0] = np.arange(len(X))
    data = jc.data(X * [1, 1e-20, 1e25, 1] + [1.7e9, 0, 0, -1e4], y)
    scaled = jc.as_array(jc.standardize().apply(fit(data), data.X))
    np.testing.assert_allclose(scaled, (X - X.mean(0)) / X.std(0), atol=1e-4)


def test_a_constant_column_is_only_centred():
    X, y = blobs()
    X[:, 1:3] = [0.1, 0]
    data = jc.data(X, y)
    moments = fit(data)
    assert moments.scale[1:3].tolist() == [1, 1]
    np.testing.assert_allclose(jc.as_array(jc.standardize().apply(moments, data.X))[:, 1:3], 0, atol=1e-7)
