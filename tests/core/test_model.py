import dataclasses

import jax
import numpy as np
import pytest

import jaxclass as jc
from jaxclass.core.model import leaf_roles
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
    assert leaf_roles(jc.one_vs_rest(jc.adaboost())) == ["inner stages", None, "stages"]


def test_a_class_without_apply_is_refused():
    with pytest.raises(TypeError, match="no `apply`"):
        jc.model(type("Half", (), {"fit": lambda self, data, key: None}))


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
