import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy.special import softmax

import jaxclass as jc
from jaxclass.nets.convolutions import fast_on_cpu
from jaxclass.nets.modules import Frozen
from tests.support import KEY, SmallNet, bars, blobs

X, Y = bars()


def test_a_users_module_learns_and_comes_back_as_a_module():
    fitted = jc.fit(jc.net(SmallNet, learning_rate=0.03, batch=16, preprocess=jc.images.normalize), X, Y)
    fresh, labels = bars(seed=1)
    assert np.mean(fitted.predict(fresh) == labels) > 0.95
    module = fitted.model.module(fitted.params)
    np.testing.assert_allclose(softmax(module(fresh / 255), 1), fitted.predict_proba(fresh), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*did not converge")  # So few steps may not beat a guess.
def test_batch_statistics_are_those_of_the_training_rows():
    def module(n_classes, rngs):
        return nnx.Sequential(nnx.BatchNorm(4, momentum=0.0, rngs=rngs), nnx.Linear(4, n_classes, rngs=rngs))

    X, y = blobs(64)
    kept = np.arange(64) % 2 == 0
    fitted = jc.fit(jc.net(module, epochs=1, batch=32), np.where(kept[:, None], X, 1e6), y, kept)
    np.testing.assert_allclose(fitted.params.statistics["layers.0.mean"], X[kept].mean(0), atol=1e-5)
    np.testing.assert_allclose(fitted.params.statistics["layers.0.var"], X[kept].var(0), atol=1e-5)


def test_training_a_built_module_equals_a_plain_flax_loop_and_leaves_it_alone():
    module, optimizer = (
        SmallNet(3, nnx.Rngs(0), dropout=0.0),
        optax.sgd(optax.linear_schedule(0.5, 0.1, 3), 0.9),
    )
    before = np.array(module.conv.kernel[...])
    fitted = jc.fit(jc.net(module, optimizer=optimizer, l2=0, epochs=3, preprocess=jc.images.normalize), X, Y)
    np.testing.assert_array_equal(module.conv.kernel[...], before)

    @nnx.jit
    def step(module, state):
        loss = optax.softmax_cross_entropy_with_integer_labels
        state.update(module, nnx.grad(lambda module: loss(module(X / 255), Y).mean())(module))

    state = nnx.Optimizer(module, optimizer, wrt=nnx.Param)
    for _ in range(3):
        step(module, state)
    module.eval()
    np.testing.assert_allclose(fitted.scores(X), module(X / 255), atol=1e-4)


@pytest.mark.slow
def test_a_streamed_convolutional_network_equals_one_in_memory(tmp_path):
    np.save(tmp_path / "X.npy", X)
    model = jc.net(SmallNet, epochs=2, batch=16, preprocess=jc.images.normalize)
    whole, streamed = (jc.fit(model, rows, Y) for rows in (X, np.load(tmp_path / "X.npy", mmap_mode="r")))
    np.testing.assert_allclose(streamed.predict_proba(X), whole.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("make", [functools.partial(jc.net, SmallNet), jc.mlp], ids=["net", "mlp"])
@pytest.mark.slow
def test_bfloat16_computes_coarsely_but_keeps_float32_weights(make):
    model = make(learning_rate=0.03, batch=16, preprocess=jc.images.normalize, bfloat16=True)
    fitted = jc.fit(model, X, Y)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(fitted.params)} == {"float32"}
    assert np.mean(fitted.predict(X) == Y) > 0.95
    assert "bf16" in str(jax.make_jaxpr(model.apply)(fitted.params, X))


def test_auxiliary_heads_join_the_loss_by_their_weight():
    class Heads(nnx.Module):
        def __init__(self, n_classes, rngs):
            self.main, self.side = (
                nnx.Linear(4, n_classes, kernel_init=nnx.initializers.zeros, rngs=rngs) for _ in "ab"
            )

        def __call__(self, x):
            return self.main(x), self.side(x)

    learned = jc.fit(jc.net(Heads, optimizer=optax.sgd, learning_rate=1.0, epochs=1), *blobs()).params.learned
    assert np.abs(learned["main.kernel"]).max() > 0.05
    np.testing.assert_allclose(learned["side.kernel"], 0.3 * learned["main.kernel"], atol=1e-6)


@pytest.mark.parametrize("settings", [{"strides": 2}, {"feature_group_count": 2}, {"kernel_dilation": 2}])
def test_laying_out_convolutions_changes_no_gradient(settings):
    graph, state = nnx.split(nnx.Conv(4, 6, (3, 2), **settings, rngs=nnx.Rngs(0)))
    slopes = jax.grad(lambda state, x: jnp.sum(jnp.sin(nnx.merge(graph, state)(x))), (0, 1))
    x = jax.random.normal(KEY, (2, 3, 7, 6, 4))
    ours, plain = (jax.jit(jax.vmap(f, (None, 0)))(state, x) for f in (fast_on_cpu(slopes), slopes))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), ours, plain)


@pytest.mark.slow
def test_a_frozen_network_runs_once_for_all_folds_and_candidates(monkeypatch):
    module = SmallNet(6, nnx.Rngs(0))
    module.eval()
    frozen, features = jc.nets.frozen(module, jc.images.normalize), np.asarray(module(X / 255))
    seen, apply = [], Frozen.apply
    monkeypatch.setattr(
        Frozen, "apply", lambda self, params, X: seen.append(len(X)) or apply(self, params, X)
    )
    cv = jc.cross_validate(jc.grid(lambda l2: jc.chain(frozen, jc.logistic(l2)), l2=[1e-2, 1e-4]), X, Y)
    fitted = cv.refit()
    assert seen == [len(X)]
    plain = jc.cross_validate(jc.grid(jc.logistic, l2=[1e-2, 1e-4]), features, Y)
    np.testing.assert_allclose(cv.scores["log_loss"], plain.scores["log_loss"], atol=1e-3)
    np.testing.assert_allclose(fitted.predict_proba(X), plain.refit().predict_proba(features), atol=1e-2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.net("resnet18"), "needs a flax.nnx module"),
        (lambda: jc.net(SmallNet, width=3), "cannot call SmallNet.width=3."),
        (lambda: jc.net(SmallNet(3, nnx.Rngs(0)), rate=3), "has no setting rate"),
        (lambda: jc.net(SmallNet(5, nnx.Rngs(0))), "build it with n_classes=3"),
        (lambda: jc.net(jc.nets.lenet5), "of side 28 or 32"),
        (lambda: jc.nets.frozen(SmallNet), "needs a built"),
    ],
)
def test_misuse_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jc.fit(make(), X, Y)
