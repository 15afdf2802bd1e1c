"""Every built-in Model keeps the laws, and the check catches models that do not."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

import jaxclass as jc
from tests.support import NearestMean, SmallNet, Threshold, bars, blobs, counts, focal, messy, scaled_logistic


@pytest.mark.parametrize(
    "model",
    [
        jc.logistic(0.01),
        jc.linear(focal, 0.01, gamma=2.0),
        jc.standardize(),
        jc.tfidf(),
        jc.select_best(2),
        jc.pca(3),
        jc.polynomial(),
        jc.fourier(20),
        jc.nystroem(20),
        jc.feature_map(jnp.tanh),
        NearestMean(0.1),
        jc.chain(jc.standardize(), NearestMean()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_models_keep_the_laws(model):
    jc.testing.check_model(model)


@pytest.mark.parametrize(
    "model", [scaled_logistic(0.01), jc.one_vs_rest(jc.linear(jc.losses.squared_hinge, 0.01))]
)
@pytest.mark.slow
def test_composed_models_keep_the_laws_on_given_data(model):
    jc.testing.check_model(model, *blobs(classes=3))


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (jc.logistic(0.01, 0.01), blobs(classes=3)),
        (jc.svm(0.1), blobs()),
        pytest.param(jc.svm(0.1, loss="squared_hinge"), blobs(), marks=pytest.mark.slow),
        pytest.param(jc.hard_margin_svm(), blobs(60, 30), marks=pytest.mark.slow),
        (jc.kernel_svm(0.01), blobs(classes=3)),
        pytest.param(jc.chain(jc.tfidf(), jc.logistic(0.01)), counts(), marks=pytest.mark.slow),
        (jc.tuned(jc.grid(NearestMean, shrink=[0.0, 0.5]) + Threshold(), 3), blobs()),
        (jc.calibrated(NearestMean()), blobs(classes=3)),
        (jc.feature_penalties(jc.logistic(), [0.1, 0.01, 1.0, 0.1]), blobs()),
    ],
    ids=["l1", "svm", "squared", "hard", "kernel", "sparse", "tuned", "calibrated", "penalties"],
)
def test_other_solvers_keep_the_laws(model, rows):
    jc.testing.check_model(model, *rows)


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (jc.tree(bins=16), 3),
        pytest.param(jc.tree(4, "entropy", "oblique", min_leaf=0.05), 3, marks=pytest.mark.slow),
        (jc.forest(5), 3),
        (jc.adaboost(10, 2), 3),
        pytest.param(jc.adaboost(10, variant="real"), 2, marks=pytest.mark.slow),
        pytest.param(jc.adaboost(4, base=NearestMean()), 2, marks=pytest.mark.slow),
        (jc.gradient_boosting(10, depth=3, l2=1e-3, min_leaf=0.03, bins=16), 3),
        pytest.param(
            jc.gradient_boosting(10, rows=0.7, loss=jc.losses.exponential), 2, marks=pytest.mark.slow
        ),
    ],
    ids=["tree", "oblique", "forest", "discrete", "real", "base", "gradient", "own loss"],
)
def test_trees_and_ensembles_keep_the_laws(model, classes):
    jc.testing.check_model(model, *blobs(classes=classes))


@pytest.mark.slow
@pytest.mark.parametrize("model", [jc.tree(3), jc.gradient_boosting(3, depth=2)], ids=["tree", "gradient"])
def test_they_do_so_on_categories_in_the_wide_form(model, monkeypatch):
    monkeypatch.setenv("JAXCLASS_NATIVE", "0")
    frame, y = messy()
    jc.testing.check_model(model, frame.drop(columns="day"), y)


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (jc.mlp(8, epochs=4, batch=16), blobs(classes=3)),
        (jc.net(SmallNet, epochs=4, batch=16, augment=jc.images.shift_and_flip), bars()),
        (jc.ensemble(jc.mlp(8, epochs=2), 2), blobs()),
        (jc.nets.frozen(SmallNet(4, nnx.Rngs(0))), bars()),
    ],
    ids=["mlp", "net", "ensemble", "frozen"],
)
def test_networks_keep_the_laws(model, rows):
    jc.testing.check_model(model, *rows)


def faulty(change_data=lambda data: data, change_X=lambda X: X, **attributes):
    class Faulty:
        def fit(self, data, key):
            return NearestMean().fit(change_data(data), key)

        def apply(self, means, X):
            return NearestMean().apply(means, change_X(X))

    return jc.model(type("Faulty", (Faulty,), attributes))()


def unweighted(data):
    return data.replace(weight=1.0 * (data.weight > 0))


@pytest.mark.parametrize(
    ("model", "law"),
    [
        (faulty(lambda data: data.replace(X=data.X - data.X.mean(0))), "weight 0"),
        (
            faulty(
                lambda data: data.replace(X=data.X * jnp.mean(data.y * jnp.arange(len(data.y)) ** 2.0) / 1e3)
            ),
            "weight 0",
        ),
        (faulty(lambda data: data.replace(weight=jnp.minimum(data.weight, 2))), "rescaling"),
        (faulty(unweighted), "k copies"),
        (faulty(lambda data: data.replace(X=data.X * len(data.y) / 90)), "a fit on its rows"),
        (faulty(change_X=lambda X: X - X.mean(0)), "each row by itself"),
    ],
)
def test_broken_laws_are_named(model, law):
    with pytest.raises(AssertionError, match=law):
        jc.testing.check_model(model)


@jc.model
class Recompiling(NearestMean):
    label: str = jc.static("")

    def __post_init__(self):
        object.__setattr__(self, "label", f"shrunk by {self.shrink}")


class Centres(NamedTuple):
    means: jax.Array


def with_params(**methods):
    """NearestMean, whose parameters have these methods."""
    kind = type("Centres", (Centres,), methods)

    @jc.model
    class Held:
        def fit(self, data, key):
            return kind(NearestMean().fit(data, key)[0]), jc.Info()

        def apply(self, params, X):
            return NearestMean().apply(params.means, X)

    return Held()


@pytest.mark.parametrize(
    ("model", "law"),
    [
        (Recompiling(0.1), "compile nothing"),
        (with_params(compact=lambda self: Centres(self.means.round())), "predict_proba is the softmax"),
        (with_params(linear_form=lambda self: jc.LinearForm(self.means.T, 0.0)), "linear form"),
        (
            jc.chain(
                jc.standardize(), with_params(linear_form=lambda self: jc.LinearForm(self.means.T, 0.0))
            ),
            "linear form",
        ),
    ],
)
def test_faults_that_only_the_host_would_show_are_named(model, law):
    with pytest.raises(AssertionError, match=law):
        jc.testing.check_model(model, *blobs())


def test_declared_exemptions_hold():
    jc.testing.check_model(faulty(unweighted, counts_rows=True))

    @jc.model
    class Bootstrap:
        random = True

        def fit(self, data, key):
            draws = jax.random.exponential(key, data.weight.shape)
            return NearestMean().fit(data.replace(weight=data.weight * draws), key)

        def apply(self, means, X):
            return NearestMean().apply(means, X)

    jc.testing.check_model(Bootstrap())
