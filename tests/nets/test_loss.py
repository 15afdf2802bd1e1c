import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxclass as jc
from jaxclass.engine.grid import families
from tests.support import blobs

X, Y = blobs(classes=3)


def squared(h, y, target=1.0):
    return jnp.sum((h - target * jax.nn.one_hot(y, len(h))) ** 2) / 2


def moved(h, y, factor, offset):
    return factor * jc.losses.softmax(h, y) + offset


def line(n_classes, rngs, use_bias=True):
    return nnx.Linear(4, n_classes, use_bias=use_bias, rngs=rngs)


def test_a_squared_loss_gives_least_squares_and_is_saved_by_name(tmp_path):
    settings = {"learning_rate": 0.3, "l2": 0, "epochs": 200, "optimizer": optax.sgd}
    model = jc.net(line, loss=squared, target=3.0, use_bias=False, **settings)
    fitted = jc.fit(model, X, Y)
    w, squares, *_ = np.linalg.lstsq(X, 3 * np.eye(3)[Y])
    np.testing.assert_allclose(fitted.scores(X), X @ w, atol=1e-4)
    assert fitted.info.objective == pytest.approx(squares.sum() / 2 / len(Y), rel=1e-4)

    fitted.save(tmp_path / "net.jaxclass")
    with pytest.raises(ValueError, match=r"needs your own .*squared"):
        jc.load(tmp_path / "net.jaxclass")
    loaded = jc.load(tmp_path / "net.jaxclass", jc.net(line, loss=squared))
    assert loaded.model.loss.traced == {"target": 3.0}
    np.testing.assert_array_equal(loaded.scores(X), fitted.scores(X))


@pytest.mark.filterwarnings("ignore::jaxclass.FitWarning")
def test_a_fit_is_judged_alike_wherever_its_loss_starts_and_whatever_its_unit():
    X, y = blobs()
    rates = [1e-6, 0.03, 1e4]  # It does not move; it learns; it diverges.
    losses = {"loss": moved, "factor": [0.01, 1.0, 100.0], "offset": [-50.0, 0.0, 50.0]}
    grid = jc.grid(jc.mlp, **losses, hidden=8, learning_rate=rates, l2=0.0, seed=1)
    assert len(families(grid.models)) == 1
    info = jc.cross_validate(grid, 5 * X, y, 2).info
    assert info.converged.all(1).tolist() == [False, True, False] * 9
    assert info.diverged.any(1).tolist() == [False, False, True] * 9


@pytest.mark.slow
def test_a_changed_global_is_followed():
    level = [0.0]

    def loss(h, y):
        return jc.losses.softmax(h, y) + level[0]

    model = jc.mlp((), learning_rate=0.1, loss=loss)
    before = jc.fit(model, X, Y).info.objective
    level[0] = 2.0
    assert jc.fit(model, X, Y).info.objective == pytest.approx(before + 2)


def test_mistakes_are_named():
    def with_bias(h, y, use_bias):
        return h[y]

    assert jc.mlp(loss=jc.losses.softmax) == jc.mlp()
    with pytest.raises(TypeError, match="loss must be a function"):
        jc.net(line, loss="focal")
    with pytest.raises(TypeError, match="no setting gamma"):
        jc.mlp(gamma=2.0)
    with pytest.raises(TypeError, match="cannot call moved"):
        jc.net(line, loss=moved, factor=1.0)
    with pytest.raises(TypeError, match="both the module and the loss take use_bias"):
        jc.net(line, loss=with_bias, use_bias=False)
    with pytest.raises(ValueError, match="one number for one example"):
        jc.fit(jc.mlp(loss=jc.losses.logistic), X, Y)
