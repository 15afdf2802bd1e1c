import jax.numpy as jnp
import pytest

import jaxclass as jc
from jaxclass.engine.grid import families
from tests.support import Threshold, focal, scaled_logistic


def test_the_last_axis_changes_fastest():
    grid = jc.grid(Threshold, cut=range(2), slope=jnp.array([1.0, 2.0]), penalty=3)
    assert [(model.cut, model.slope) for model in grid.models] == [(0, 1), (0, 2), (1, 1), (1, 2)]
    assert grid.settings[1] == {"cut": 0, "slope": 2.0, "penalty": 3}


def test_tuples_and_strings_are_not_axes():
    grid = jc.grid(lambda shape, name, cut: Threshold(cut), shape=(3, 4), name="ab", cut=[1])
    assert grid.settings == [{"shape": (3, 4), "name": "ab", "cut": 1}]


def test_grids_add_and_name_their_functions():
    grid = jc.grid(jc.logistic, l2=[1.0]) + jc.candidates(Threshold, [{"cut": 2}, {"slope": 3}])
    assert grid.settings == [
        {"model": "logistic", "l2": 1.0},
        {"model": "Threshold", "cut": 2},
        {"model": "Threshold", "slope": 3},
    ]


def test_traced_static_and_path_settings_are_told_apart():
    grid = jc.grid(jc.linear, loss=focal, l2=[1e-3, 1e-1, 1e-2], gamma=[0, 2.0])
    grid += jc.grid(scaled_logistic, l2=[0.1, 1.0]) + jc.grid(jc.linear, loss=[jc.losses.exponential])
    runs = [sorted(family.runs) for family in families(grid.models)]
    assert runs == [[[2, 4, 0], [3, 5, 1]], [[7, 6]], [[8]]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.grid(jc.logistic(), l2=[1]), "without calling"),
        (lambda: jc.grid(jc.logistic, l2=[]), "l2 has no values"),
        (lambda: jc.grid(jc.logistic, C=[1]), "'C'"),
        (lambda: jc.grid(lambda l2: l2, l2=[1]), "needs a Model"),
        (lambda: jc.grid(Threshold, cut=range(10**6), slope=range(10**6)), "100,000"),
        (lambda: jc.candidates(jc.logistic, []), "one or more dicts"),
        (lambda: jc.candidates(jc.logistic, iter(lambda: {"l2": 1}, None)), "100,000"),
    ],
)
def test_misuse_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
