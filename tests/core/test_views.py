import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclass as jc
from jaxclass.core.views import Affine

RANDOM = np.random.default_rng(0)
BASE, SCALE, SHIFT = RANDOM.normal(size=(6, 3)), np.array([2.0, -1.0, 0.5]), np.array([1.0, 0.0, -3.0])
LEFT, RIGHT = RANDOM.normal(size=(2, 6)), RANDOM.normal(size=(3, 2))

EXPRESSIONS = [
    lambda X: X @ RIGHT,
    lambda X: X @ RIGHT[:, 0],
    lambda X: LEFT @ X,
    lambda X: jnp.asarray(LEFT) @ X,
    lambda X: LEFT[0] @ X,
    lambda X: X.T @ LEFT.T,
    lambda X: X[1:4],
    lambda X: X[np.array([5, 0])],
    lambda X: X[:, 1],
    lambda X: X[2],
    lambda X: (3 - X) / SCALE + 1,
    lambda X: X * BASE - X,
    lambda X: jnp.asarray(BASE) * X,
    lambda X: X / X,
    lambda X: abs(X) ** 2,
    lambda X: X > 0,
    lambda X: X.sum(0),
    lambda X: jnp.tanh(X),
    lambda X: jnp.sum(X, 1),
    lambda X: jnp.einsum("nd,dk->nk", X, RIGHT),
]


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=map(str, range(len(EXPRESSIONS))))
def test_a_view_acts_as_its_array(expression):
    view = Affine(*map(jnp.asarray, (BASE, SCALE, SHIFT)))
    expected = expression(BASE * SCALE + SHIFT)
    np.testing.assert_allclose(jc.as_array(expression(view)), expected, atol=1e-5)
    np.testing.assert_allclose(jc.as_array(jax.jit(expression)(view)), expected, atol=1e-5)


def test_lanes_that_scale_differently_hold_one_copy_of_X():
    def lane(X, scale, left):
        view = Affine(X, scale, scale)
        return view @ (left @ view).T

    shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((2000, 500), (20, 500), (20, 2, 2000))]
    program = jax.jit(jax.vmap(lane, (None, 0, 0))).lower(*shapes).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2000 * 500 * 4
