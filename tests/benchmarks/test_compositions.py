import jax.numpy as jnp
import pytest

import jaxclass as jc
from benchmarks import compositions
from benchmarks.compositions import Mixture, refusal
from tests.support import NearestMean

PLAIN = Mixture("floats", "names", "none", "mine", "plain", "count", "equal")


def with_model(monkeypatch, change):
    @jc.model
    class Changed(NearestMean):
        def fit(self, data, key):
            return NearestMean().fit(change(data), key)

    monkeypatch.setitem(compositions.MODELS, "mine", lambda size: Changed())


def test_a_refusal_is_given_in_its_own_words():
    assert "one_vs_rest" in refusal(PLAIN._replace(model="linear"))


def test_a_leak_is_no_refusal(monkeypatch):
    with_model(monkeypatch, lambda data: data.replace(weight=jnp.ones_like(data.weight)))
    with pytest.raises(AssertionError, match="held-out rows leak"):
        refusal(PLAIN)


def test_an_error_from_jax_is_no_refusal(monkeypatch):
    with_model(monkeypatch, lambda data: data.replace(weight=data.weight + jnp.ones(2)))
    with pytest.raises(TypeError, match="incompatible shapes"):
        refusal(PLAIN)
