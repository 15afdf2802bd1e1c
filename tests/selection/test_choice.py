import numpy as np

from jaxclass.selection.choice import choose, simplicity
from tests.support import Threshold


def pick(losses, penalties=None, rule="best"):
    models = [Threshold(penalty=penalty) for penalty in penalties or [0.0] * len(losses)]
    return choose(np.array(losses, float).reshape(len(losses), -1), simplicity(models), rule, repeats=1)


def test_nan_never_wins():
    assert pick([0.3, np.nan, 0.1]) == 2
    assert pick([[np.nan, 0.0], [0.5, 0.5]], [9.0, 1.0], "one_se") == 1


def test_ties_go_to_the_larger_penalty_and_then_to_grid_order():
    assert pick([0.2, 0.2, 0.2, 0.3], [0.1, 5.0, 5.0, 9.0]) == 1
    assert pick([[0.1, 0.2, 0.3], [0.3, 0.2, 0.1]], [2.0, 1.0]) == 0
    assert pick([np.inf, np.inf]) == 0


def test_one_standard_error():
    # The best has mean 0.2 and standard error 0.1.
    losses = [[0.1, 0.3], [0.29, 0.29], [0.31, 0.31]]
    assert pick(losses, [1.0, 2.0, 3.0]) == 0
    assert pick(losses, [1.0, 2.0, 3.0], "one_se") == 1
