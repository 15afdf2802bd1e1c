"""The user's code runs as it is now: in memory, in checkpoints and on loading."""

import functools
import os
import subprocess
import sys
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxclass as jc
from jaxclass.storage import fingerprints
from tests.support import KEY, blobs, compilations, newton

X, Y = blobs()


class Weighted:
    def __init__(self, k):
        self.k = k

    def __call__(self, h, y):
        return jax.nn.softplus(-y * h) * jnp.where(y > 0, self.k, 1.0)


def exact_b(k):
    weight = np.where(Y > 0, k, 1.0)
    return newton(X, Y, 0.1 / weight.mean(), weight)[1]


@pytest.mark.slow
def test_a_changed_attribute_of_a_loss_is_seen_and_an_unchanged_one_compiles_nothing():
    loss = Weighted(1.0)
    model = jc.linear(loss, 0.1)
    for loss.k in (1.0, 10.0):
        assert jc.fit(model, X, Y).params.b == pytest.approx(exact_b(loss.k), abs=0.01)
    with compilations() as events:
        jc.fit(model, X, Y)
    assert "backend_compile_duration" not in dict(events)


@pytest.mark.slow
def test_the_pure_layer_sees_it_too():
    loss = Weighted(1.0)
    for loss.k in (1.0, 10.0):
        params, _ = jc.linear(loss, 0.1).fit(jc.data(X, Y), KEY)
        assert params.b == pytest.approx(exact_b(loss.k), abs=0.01)


@jc.model
class Sum:
    """h is the sum of the features, so that only the user's code matters."""

    def fit(self, data, key):
        return (), jc.Info()

    def apply(self, params, X):
        return jc.predictions.class_scores(jc.as_array(X).sum(1))


def log_loss(h):
    return np.mean(np.logaddexp(0, np.where(Y > 0, -h, h)))


def test_a_map_follows_an_array_changed_in_place_and_a_reload():
    W = np.ones((4, 300), np.float32) / 300

    def project(z):
        return z @ W

    def reloaded(z):
        return -z @ W

    model = jc.chain(jc.feature_map(project), Sum())
    fitted = jc.fit(model, X, Y)

    def check(h):
        np.testing.assert_allclose(fitted.scores(X)[:, 1], h, atol=1e-4)
        cv = jc.cross_validate(model, X, Y, 2, pooled=True)
        assert cv.scores["log_loss"].mean() == pytest.approx(log_loss(h), abs=1e-4)

    check(X.sum(1))
    W[0] = 0
    check(X[:, 1:].sum(1))
    project.__code__ = reloaded.__code__
    check(-X[:, 1:].sum(1))


def test_a_named_helper_under_control_flow_and_a_partial_are_followed():
    settings = {"factor": 1.0}

    def scale(z):
        return settings["factor"] * z

    for function in (
        lambda z: jax.lax.cond(z[0] < 9, scale, scale, z),
        jax.tree_util.Partial(scale),
        jax.checkpoint(scale),
    ):
        fitted = jc.fit(jc.chain(jc.feature_map(function), Sum()), X, Y)
        fitted.scores(X)
        settings["factor"] += 1
        np.testing.assert_allclose(fitted.scores(X)[:, 1], settings["factor"] * X.sum(1), atol=1e-4)
        with compilations() as events:
            fitted.scores(X)
        assert "backend_compile_duration" not in dict(events)


def test_a_model_and_a_metric_follow_what_they_read():
    settings = {"slope": 1.0, "factor": 1.0}

    @jc.model
    class Line:
        def fit(self, data, key):
            return jnp.array(settings["slope"]), jc.Info()

        def apply(self, slope, X):
            return jc.predictions.class_scores(slope * X[:, 0])

    def scaled(scores, y, weight):
        return settings["factor"] * jc.metrics.log_loss(scores, y, weight)

    for change in ({}, {"slope": -2.0}, {"factor": 3.0}):
        settings |= change
        cv = jc.cross_validate(Line(), X, Y, 2, metric=scaled, pooled=True)
        expected = settings["factor"] * log_loss(settings["slope"] * X[:, 0])
        assert cv.scores["scaled"].mean() == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_kernel_a_module_and_an_optimizer_follow_what_they_read():
    settings = {"gamma": 0.1, "width": 2, "rate": 0.1}
    svm = jc.kernel_svm(0.1, kernel=lambda a, b: jnp.exp(-settings["gamma"] * jnp.sum((a - b) ** 2)))
    for settings["gamma"] in (0.1, 1.0):
        expected = jc.fit(jc.kernel_svm(0.1, settings["gamma"]), X, Y).scores(X)
        np.testing.assert_allclose(jc.fit(svm, X, Y).scores(X), expected, atol=0.02)

    def module(n_classes, rngs):
        width = settings["width"]
        return nnx.Sequential(nnx.Linear(4, width, rngs=rngs), nnx.Linear(width, n_classes, rngs=rngs))

    net = jc.net(module, optimizer=lambda _: optax.sgd(settings["rate"]))
    jc.fit(net, X, Y)
    settings["width"] = 3
    wider = jc.fit(net, X, Y)
    assert wider.params.learned["layers.0.kernel"].shape == (4, 3)
    settings["rate"] = 0.2
    expected = jc.fit(jc.net(module, optimizer=optax.sgd, learning_rate=0.2), X, Y).scores(X)
    np.testing.assert_allclose(jc.fit(net, X, Y).scores(X), expected, atol=1e-5)


def projecting(first):
    W = np.ones((4, 300), np.float32) / 300
    W[0] *= first
    return jc.chain(jc.feature_map(lambda z: z @ W), Sum())


def test_a_checkpoint_sees_a_large_constant_and_after_an_upgrade_runs_again(tmp_path, monkeypatch):
    def run(first):
        return jc.cross_validate(projecting(first), X, Y, 2, pooled=True, checkpoint=tmp_path)

    run(1)
    with pytest.raises(ValueError, match="differs in your own code"):
        run(0)
    monkeypatch.setattr(fingerprints, "version", lambda name: "newer")
    with pytest.warns(jc.FitWarning, match="were run again"):
        assert run(0).scores["log_loss"].mean() == pytest.approx(log_loss(X[:, 1:].sum(1)), abs=1e-4)
    assert not run(0).notes


def test_loading_refuses_another_function_of_the_same_name(tmp_path):
    path = tmp_path / "model"
    fitted = jc.fit(projecting(1), X, Y)
    fitted.save(path)
    np.testing.assert_array_equal(jc.load(path, projecting(1)).scores(X), fitted.scores(X))
    for other in (projecting(0), jc.chain(jc.feature_map(lambda z, k: z * k, k=2.0), Sum())):
        with pytest.raises(ValueError, match="your <lambda> does not compute what it did"):
            jc.load(path, other)
    forced = jc.load(path, projecting(0), check=False)
    np.testing.assert_allclose(forced.scores(X)[:, 1], X[:, 1:].sum(1), atol=1e-4)

    jc.fit(projecting(1), X[::-1] + 1, Y).save(tmp_path / "other")
    with zipfile.ZipFile(path) as one, zipfile.ZipFile(tmp_path / "other") as other:
        assert all(one.read(name) == other.read(name) for name in one.namelist())  # No trace of the rows.


def test_loading_sees_a_moved_threshold_far_from_0(tmp_path):
    def older_than(age):
        return jc.chain(jc.feature_map(lambda z: jnp.append(jnp.sin(z), z[0] > age)), Sum())

    jc.fit(older_than(50), X + 40, Y).save(tmp_path / "model")
    jc.load(tmp_path / "model", older_than(50))
    with pytest.raises(ValueError, match="does not compute"):
        jc.load(tmp_path / "model", older_than(30))


def test_loading_refuses_another_loss_metric_or_class(tmp_path):
    path = tmp_path / "file"
    jc.fit(jc.linear(Weighted(1.0), 0.1), X, Y).save(path)
    jc.load(path, jc.linear(Weighted(1.0)))
    with pytest.raises(ValueError, match="your Weighted does not"):
        jc.load(path, jc.linear(Weighted(2.0)))

    jc.cross_validate(Sum(), X, Y, 2, metric=lambda *rows: jc.metrics.brier(*rows)).save(path)
    jc.load(path, [Sum(), lambda *rows: jc.metrics.brier(*rows)])
    with pytest.raises(ValueError, match="your <lambda> does not"):
        jc.load(path, [Sum(), lambda *rows: jc.metrics.error(*rows)])

    jc.fit(Sum(), X, Y).save(path)
    negated = {"fit": Sum.fit, "apply": lambda self, params, X: -Sum().apply(params, X)}
    with pytest.raises(ValueError, match="your Sum does not"):
        jc.load(path, jc.model(type("Sum", (), negated))())


@pytest.mark.slow
def test_the_digest_of_a_tuned_grid_does_not_depend_on_the_seed_for_hashes():
    script = """
import jaxclass as jc
from jaxclass.storage.fingerprints import _digest, _encoded
grid = jc.grid(jc.svm, l2=[1, 2], tolerance=0.1, max_iterations=9, loss="hinge") + jc.tree() + jc.mlp()
text, encode = _encoded([jc.tuned(grid)])
print(_digest(text, *encode.arrays))
"""
    digests = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(digests) == 1


def test_a_function_that_takes_the_name_of_ours_is_still_the_users():
    factor = [1.0]

    @functools.wraps(jc.losses.logistic)
    def steeper(h, y):
        return jc.losses.logistic(factor[0] * h, y)

    X, y = blobs()
    for factor[0] in (1.0, 2.0):
        w, _ = newton(factor[0] * X, y, 0.1)
        np.testing.assert_allclose(jc.fit(jc.linear(steeper, 0.1), X, y).params.w, w, atol=1e-2)
