import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

import jaxclass as jc
from jaxclass.engine.grid import families
from tests.support import blobs, messy, newton

X, Y = blobs()
X = X * [1, 30, 0.01, 2] + [0, 5, 1, 1.7e9]
WEIGHTS = np.arange(103) % 4


def l1s(path):
    return np.array([each["l1"] for each in path.settings])


def largest_slope(X, y, weights=None, standardize=True):
    """The largest weighted covariance of a feature with a class's indicator."""
    d = X.shape[1]
    covariance = np.cov(X.T, np.eye(y.max() + 1)[y].T, aweights=weights, ddof=0)
    deviation = np.sqrt(np.diag(covariance)[:d, None]) if standardize else 1
    return np.abs(covariance[:d, d:] / deviation).max()


@pytest.mark.parametrize(("classes", "standardize"), [(2, True), (3, False)])
def test_it_starts_where_the_first_coefficient_enters(classes, standardize):
    y = blobs(classes=classes)[1]
    path = jc.lasso_path(X, y, 2, 0.5, lowest=0.99, standardize=standardize, weights=WEIGHTS)
    assert l1s(path)[0] == pytest.approx(largest_slope(X, y, WEIGHTS, standardize), rel=1e-4)
    first, second = (jc.fit(model, X, y, WEIGHTS).coefficients()[:-1] for model in path.models)
    assert not np.count_nonzero(first)
    assert np.count_nonzero(second)


def test_it_starts_where_the_first_penalized_group_enters():
    frame = pd.DataFrame(blobs(d=6)[0], columns=list("abcdef"))
    factors = {"a": 0, "b": 0.5, "f": np.inf}
    path = jc.lasso_path(frame, Y, 2, lowest=0.98, factors=factors, groups={"b": 0, "c": 0, "f": 0})
    Z = ((frame - frame.mean()) / frame.std(ddof=0)).to_numpy()
    w, b = newton(Z[:, :1], Y, 0)
    slope = (expit(Z[:, :1] @ w - b) - Y) @ Z / len(Y)
    least = max(np.hypot(slope[1] / 0.5, slope[2]) / np.sqrt(2), *np.abs(slope[3:5]))
    assert l1s(path)[0] == pytest.approx(least, rel=2e-3)
    first, second = (jc.fit(model, frame, Y).coefficients()[:-1] for model in path.models)
    assert np.flatnonzero(first).tolist() == [0]
    assert np.count_nonzero(second) > 1


def test_sparse_rows_class_weights_targets_and_tables():
    def largest(*rows, **options):
        return pytest.approx(l1s(jc.lasso_path(*rows, **options))[0], rel=1e-4)

    few = np.where(np.abs(X[:, :3]) > 1, X[:, :3], 0)
    assert largest(csr_array(few), Y) == largest_slope(few, Y)
    assert largest(X, Y, class_weight={1: 5}) == largest_slope(X, Y, 1 + 4 * Y)
    targets = np.column_stack([np.arange(103) % 2, Y])
    assert largest(X, targets) == max(largest_slope(X, target) for target in targets.T)
    frame, y = messy()
    frame = frame[["size", "colour"]].fillna({"colour": "red"})
    numbers = pd.get_dummies(frame.fillna({"size": frame["size"].mean()})).to_numpy(float)
    assert largest(frame, y) == largest_slope(numbers, np.asarray(y == "yes", int))


def test_the_values_are_one_path_as_deep_as_glmnets():
    path = jc.lasso_path(X, Y, mix=0.2, tolerance=1e-3)
    np.testing.assert_allclose(l1s(path) / l1s(path)[0], np.logspace(0, -4, 50))
    last = path.models[7].steps[-1]
    assert (last.l2, last.tolerance) == (pytest.approx(4 * last.l1), 1e-3)
    (family,) = families(path.models)
    assert family.runs == [list(range(50))]
    three_rows = np.isin(np.arange(103), [Y.argmin(), Y.argmax(), 50])
    wide = l1s(jc.lasso_path(X, Y, weights=three_rows * 1.0))
    assert wide[-1] / wide[0] == pytest.approx(0.01)


def test_results_read_as_one_curve_and_the_rule_takes_the_largest_l1_within_reach():
    with pytest.warns(jc.FitWarning, match="smaller values of l1"):
        jc.cross_validate(jc.lasso_path(X, Y, 10, 0.3, lowest=0.9), X, Y, metric="log_loss")
    cv = jc.cross_validate(jc.lasso_path(X, Y, 10, 0.3), X, Y, metric="log_loss", rule="one_se")
    table = cv.table()
    best = table.loc[table["log_loss"].idxmin()]
    within = table[table["log_loss"] <= best["log_loss"] + best["log_loss_se"]]
    assert cv.best == {"l1": within["l1"].max(), "mix": 0.3, "standardize": True}
    assert list(table)[:2] == ["l1", "log_loss"]
    ax = cv.plot()
    assert (ax.get_xlabel(), ax.get_xscale(), len(ax.lines[0].get_xdata())) == ("l1", "log", 10)
    plt.close(ax.figure)


def test_there_is_no_advice_to_go_past_the_top():
    y = np.random.default_rng(4).permutation(Y)
    cv = jc.cross_validate(jc.lasso_path(X, y, 10, 0.3), X, y, metric="log_loss")
    assert (cv.best_index, cv.notes) == (0, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "count must be"),
        ({"count": 10**9}, "100,000 candidates"),
        ({"mix": 0}, "for L2 alone"),
        ({"mix": 1.5}, "up to 1"),
        ({"mix": [0.5, 1]}, "add their paths"),
        ({"lowest": 1}, "between 0 and 1"),
        ({"standardize": "no"}, "True or False"),
        ({"l2": 0.1}, "sets l1 and l2 itself"),
        ({"depth": 3}, "depth"),
        ({"X": np.full((103, 4), 0.1)}, "no feature's mean differs"),
        ({"y": Y[:50]}, "103"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.lasso_path(**{"X": X, "y": Y} | options)
