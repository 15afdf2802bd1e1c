"""Permutation importances against shuffles by hand, and against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jaxclass as jc
from jaxclass.results import importances
from jaxclass.results.importances import draw_donors
from tests.support import blobs, messy, real, scaled_logistic

X, Y = blobs()


@pytest.mark.parametrize("sparse", [False, True])
def test_they_are_the_rise_in_held_out_loss_under_each_folds_own_fit(sparse, monkeypatch):
    monkeypatch.setattr(importances, "_BLOCK_ENTRIES", 700)
    values = X * (np.abs(X) > 0.5)
    weight = np.arange(103) % 4
    given = csr_array(values) if sparse else values
    cv = jc.cross_validate(jc.logistic(0.1), given, Y, metric="log_loss", weights=weight)
    ids = np.asarray(cv.folds.ids[0])
    w = np.stack([cv.params(0, fold).w for fold in range(5)])[ids]
    b = np.stack([cv.params(0, fold).b for fold in range(5)])[ids]

    def loss(rows):
        return np.average(np.logaddexp(0, (1 - 2 * Y) * (np.sum(rows * w, 1) - b)), weights=weight)

    donors = draw_donors(cv._task, 3, seed=0)
    table = cv.importances(shuffles=3)
    for column in range(4):
        shuffled = [np.where(np.arange(4) == column, values[each], values) for each in donors]
        expected = np.mean(list(map(loss, shuffled))) - loss(values)
        assert table.loc[f"x{column}", "importance"] == pytest.approx(expected, abs=1e-5)
    assert table["importance"].is_monotonic_decreasing
    assert (table["low"] < table["importance"]).all() and (table["importance"] < table["high"]).all()
    for each in donors:  # A row gives its value as often as its weight says.
        gives = np.bincount(each[weight > 0], minlength=103)
        assert np.abs(gives - weight * gives.sum() / weight.sum()).max() < 1


@pytest.mark.filterwarnings("ignore:Left out as identifiers")
@pytest.mark.parametrize("model", [scaled_logistic(0.1), jc.forest(10, depth=3)], ids=["linear", "forest"])
def test_a_table_has_a_row_for_each_of_the_users_columns(model):
    frame, y = messy(300)
    frame = frame.assign(name=[f"n{row}" for row in range(300)], same=1.0)
    cv = jc.cross_validate(model, frame, y, metric="auc")
    table = cv.importances()
    assert list(table.index[:2]) == ["size", "colour"] and set(table.index) == set(frame)
    assert table.loc["colour", "low"] > 0.01 and abs(table.loc["member", "importance"]) < 0.02
    assert not table.loc[["name", "same"]].to_numpy().any()
    pd.testing.assert_frame_equal(cv.importances(columns=["colour"]), table.loc[["colour"]], atol=1e-6)


def test_a_column_that_is_constant_within_each_fold_still_counts():
    group = np.arange(103) % 10
    rows = np.column_stack([group % 2, X[:, 1:]])
    table = jc.cross_validate(jc.logistic(0.01), rows, group % 2, folds=group).importances()
    assert table.loc["x0", "importance"] == pytest.approx(0.5, abs=0.1)


def test_what_cannot_be_shuffled_is_refused(tmp_path, monkeypatch):
    cv = jc.cross_validate(jc.logistic(0.1), X, Y)
    with pytest.raises(ValueError, match="no column 'x9'"):
        cv.importances(columns=["x9"])
    monkeypatch.setattr(importances, "_MOST_UNASKED", 3)
    with pytest.raises(ValueError, match="4 columns, past the limit of 3"):
        cv.importances()
    cv.save(tmp_path / "results")
    with pytest.raises(ValueError, match="hold no X"):
        jc.load(tmp_path / "results").importances()


@pytest.mark.real_data
@pytest.mark.optimized
@pytest.mark.filterwarnings("ignore::jaxclass.FitWarning")
def test_on_adult_the_top_five_are_in_scikit_learns_order():
    """Both sides have the same fits and held-out rows, as from the fifth place on the columns nearly tie."""
    X, y, _, _ = real("adult")
    texts = list(X.select_dtypes(exclude="number"))
    indicators = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer((indicators, texts), remainder="passthrough")
    peer = make_pipeline(encoder, StandardScaler(), LogisticRegression(max_iter=1000))
    cv = jc.cross_validate(scaled_logistic(2 / len(y)), X, y, folds=2, metric="auc")
    theirs = pd.Series(0.0, X.columns)
    for fold in range(2):
        held_out = np.asarray(cv.folds.held_out(fold))
        peer.fit(X[~held_out], y[~held_out])
        found = permutation_importance(peer, X[held_out], y[held_out], scoring="roc_auc", random_state=0)
        theirs += found.importances_mean / 2
    ours = cv.importances()["importance"]
    assert list(ours.index[:5]) == list(theirs.nlargest(5).index)
    np.testing.assert_allclose(ours[X.columns], theirs, rtol=0.05, atol=1e-3)
