import dataclasses

import jax
import numpy as np
import pytest

import jaxclass as jc
from jaxclass.core.model import is_model, leaf_roles
from jaxclass.core.stages import as_stages
from tests.support import KEY, NearestMean, blobs


@jc.model
class Mixed:
    rate: float = 0.5
    penalty: float = jc.path(2.0)
    width: int = jc.static(3)
    rule: str = "gini"
    flag: bool = True
    activation: object = jax.nn.relu

    def fit(self, data, key):
        return (), jc.Info()

    def apply(self, params, X):
        return X


def test_only_numbers_are_leaves():
    assert jax.tree.leaves(Mixed()) == [0.5, 2.0]
    assert jax.tree.structure(Mixed(rate=9.0)) == jax.tree.structure(Mixed())
    for change in ({"width": 4}, {"rule": "entropy"}, {"flag": False}, {"activation": jax.nn.tanh}):
        assert jax.tree.structure(Mixed(**change)) != jax.tree.structure(Mixed())


def test_a_model_is_frozen_and_survives_jit():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Mixed().rate = 1.0
    assert jax.jit(lambda model: model)(Mixed(width=7)) == Mixed(width=7)


def test_paths_are_found_inside_wrappers():
    assert leaf_roles(jc.chain(Mixed(), jc.one_vs_rest(Mixed()))) == [None, "path", None, "path"]
    assert leaf_roles(jc.one_vs_rest(jc.adaboost())) == ["inner stages", None, None, "stages", None]


def test_a_class_without_apply_is_refused():
    with pytest.raises(TypeError, match="no `apply`"):
        jc.model(type("Half", (), {"fit": lambda self, data, key: None}))


def test_fitting_as_in_scikit_learn_names_the_right_call():
    with pytest.raises(TypeError, match=r"use jc.fit\(model, X, y\)"):
        jc.logistic().fit(*blobs())


def test_a_chain_fits_each_step_on_the_output_of_the_last():
    X, y = blobs()
    (_, means), info = jc.chain(jc.standardize(), NearestMean()).fit(jc.data(X, y), KEY)
    Z = (X - X.mean(0)) / X.std(0)
    np.testing.assert_allclose(means, [Z[y == 0].mean(0), Z[y == 1].mean(0)], atol=1e-5)
    assert info.converged


def test_a_chain_names_a_step_that_is_no_model():
    with pytest.raises(TypeError, match=r"step 1 .* standardize\(\)"):
        jc.chain(jc.standardize, jc.logistic())
    with pytest.raises(ValueError, match="at least one"):
        jc.chain()


def replaced(model):
    return dataclasses.replace(model)


def made_anew(model):
    """From its fields, as is every model inside it."""
    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    inner = {name: made_anew(value) for name, value in fields.items() if is_model(value)}
    return type(model)(**fields | inner)


@jc.model
class Remaking:
    """A user's wrapper, which makes its base again inside the fit."""

    base: object
    remake: object = replaced

    def fit(self, data, key):
        return self.remake(self.base).fit(data, key)

    def apply(self, params, X):
        return self.remake(self.base).apply(params, X)


@pytest.mark.parametrize(
    "model",
    [jc.tree(3), jc.mlp(4, epochs=3)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.slow
def test_a_traced_model_that_is_made_again_fits_the_same(model):
    X, y = blobs()
    plain = jc.fit(model, X, y)
    wrapped = jc.fit(Remaking(Remaking(model), made_anew), X, y)
    assert wrapped.info.iterations == plain.info.iterations >= 3
    np.testing.assert_allclose(wrapped.predict_proba(X), plain.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(("model", "name"), [(jc.forest(7, 2), "trees"), (jc.adaboost(7, 2), "rounds")])
def test_an_ensemble_that_is_made_again_keeps_its_room_and_its_trees(model, name):
    def rooms(traced):
        again = made_anew(traced)
        return as_stages(getattr(again, name)).most, as_stages(again.base.depth).most

    assert jax.jit(rooms)(model) == (7, 2)


def test_a_path_of_stages_that_is_made_again_keeps_room_for_the_largest():
    path = dataclasses.replace(jc.tree(), depth=np.array([1, 3]), min_leaf=np.zeros(2), features=np.ones(2))
    assert jax.vmap(lambda tree: as_stages(replaced(tree).depth).most)(path).tolist() == [3, 3]


@pytest.mark.parametrize("depth", [2, 9, 9.0, np.int64(9)])
def test_a_concrete_count_brings_its_own_room(depth):
    def room(tree):
        return as_stages(dataclasses.replace(tree, depth=depth).depth).most

    assert jax.jit(room)(jc.tree(5)) == depth


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda depth: depth + 1, r"Tree.depth sets shapes.*jc.static"),
        (lambda depth: 0, "Tree.depth must be a whole number, above 0, but is 0"),
        (lambda depth: 2.5, "but is 2.5"),
    ],
)
def test_a_count_of_unknown_room_is_refused(change, message):
    wrapper = Remaking(jc.tree(3), lambda tree: dataclasses.replace(tree, depth=change(tree.depth)))
    with pytest.raises((TypeError, ValueError), match=message):
        jc.fit(wrapper, *blobs())


def test_remembering_the_room_keeps_no_tracer_alive():
    with jax.checking_leaks():
        assert jax.jit(lambda tree: as_stages(replaced(tree).depth).most)(jc.tree(5)) == 5
