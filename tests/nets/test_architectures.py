import jax
import numpy as np
import pytest
from flax import nnx

import jaxclass as jc
from tests.support import real


def unbuilt(name, **settings):
    return nnx.eval_shape(lambda: getattr(jc.nets, name)(rngs=nnx.Rngs(0), **settings))


# The counts of the ResNets are torchvision's, and AlexNet's that of its Caffe definition.
@pytest.mark.parametrize(
    ("name", "parameters", "multiply_adds"),
    [
        ("lenet5", 61_706, 0.4165e6),
        ("resnet20", 269_722, 40.5e6),
        ("alexnet", 60_965_224, 0.724e9),
        ("resnet18", 11_689_512, 1.81e9),
        ("resnet34", 21_797_672, 3.66e9),
        ("resnet50", 25_557_032, 4.09e9),
        ("resnet101", 44_549_160, 7.80e9),
        ("resnet152", 60_192_808, 11.51e9),
    ],
)
def test_sizes_are_the_published_ones(name, parameters, multiply_adds):
    assert jc.nets.cost(unbuilt(name)) == (parameters, pytest.approx(multiply_adds, rel=0.005))


def test_googlenet_has_its_auxiliary_heads_in_training_only():
    parameters, multiply_adds = jc.nets.cost(unbuilt("googlenet", auxiliary=False))
    assert 6.6e6 <= parameters <= 7e6
    assert multiply_adds == pytest.approx(1.5e9, rel=0.06)

    def both_modes(x):
        module = jc.nets.googlenet(7, rngs=nnx.Rngs(0))
        training = module(x)
        module.eval()
        return training, module(x)

    training, evaluating = jax.eval_shape(both_modes, np.zeros((2, 224, 224, 3), np.float32))
    assert ([head.shape for head in training], evaluating.shape) == ([(2, 7)] * 3, (2, 7))


def test_channels_first_are_refused():
    with pytest.raises(ValueError, match=r"takes images \[n, height, width, 3\]"):
        jc.fit(jc.net(jc.nets.resnet20), np.zeros((2, 3, 32, 32)), [0, 1])


@pytest.mark.real_data
def test_lenet_learns_digits_in_one_epoch():
    X, y, X_test, y_test = real("mnist")
    fitted = jc.fit(jc.net(jc.nets.lenet5, epochs=1, batch=32), X[:10_000], y[:10_000])
    assert np.mean(fitted.predict(X_test) != y_test) < 0.07
