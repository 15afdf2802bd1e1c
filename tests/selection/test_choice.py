import numpy as np
import pytest

import jaxclass as jc
from jaxclass.selection.choice import choose, simplicity
from tests.support import Threshold, real, scaled_logistic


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


def test_one_standard_error_never_trades_l1_for_l2():
    def winner(penalties):
        losses = np.array([[0.1, 0.3], *[[0.25, 0.25]] * (len(penalties) - 1)])
        models = [jc.logistic(l1=l1, l2=l2) for l1, l2 in penalties]
        return choose(losses, simplicity(models), "one_se", repeats=1)

    assert winner([(0.1, 0.01), (0.001, 10.0), (0.1, 1.0), (0.2, 1.0)]) == 0
    assert winner([(0.1, 0.01), (0.2, 0.02), (0.3, 0.001), (0.001, 10.0)]) == 2
    assert winner([(0.1, 0.01), (0.2, 0.02), (0.3, 0.03)]) == 2
    assert winner([(0.0, 0.01), (0.0, 1.0)]) == 1


def test_kinds_are_numbered_in_grid_order():
    models = [jc.tree(2), jc.logistic(), jc.logistic(l1=0.1), jc.tree(3)]
    assert simplicity(models).kind.tolist() == [0, 1, 2, 0]


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore::jaxclass.FitWarning")
def test_one_standard_error_keeps_no_more_genes_than_the_best():
    X, y = real("golub")[:2]
    grid = jc.grid(scaled_logistic, l2=[1.0, 0.1, 0.001], l1=[0.2, 0.1, 0.03])
    cv = jc.cross_validate(grid, X, y, metric="log_loss")
    best, simplest = (cv.rescore(rule=rule).refit().params[1].w for rule in ("best", "one_se"))
    assert np.count_nonzero(simplest) <= np.count_nonzero(best)
