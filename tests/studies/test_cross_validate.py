import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestCentroid

import jaxclass as jc
from tests.support import TIGHT, NearestMean, Threshold, blobs, gap, newton, scaled_logistic

EDGE = pytest.mark.filterwarnings("ignore:The best")
L2 = [30.0, 1.0, 0.03]
GRID = jc.grid(jc.logistic, l2=L2, tolerance=TIGHT)
IDS = np.arange(103) % 5


def out_of_fold(X, y, l2, weights_of=lambda rows: None):
    p = np.empty(len(y))
    for fold in range(5):
        rows = fold != IDS
        w, b = newton(X[rows], y[rows], l2, weights_of(rows))
        p[~rows] = expit(X[~rows] @ w - b)
    return p


def by_fold(values, weights=None):
    weights = np.ones(len(values)) if weights is None else weights
    return np.bincount(IDS, values * weights) / np.bincount(IDS, weights)


@EDGE
def test_scores_choice_table_and_refit_match_a_loop_of_fits():
    X, y = blobs()
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    labels = np.array(["no", "yes"])[y]
    cv = jc.cross_validate(GRID, X, labels, folds=IDS, weights=weights, metric="log_loss")
    p = np.array([out_of_fold(X, y, l2, weights.__getitem__) for l2 in L2])
    log_loss = np.array([by_fold(-np.log(np.where(y, each, 1 - each)), weights) for each in p])
    np.testing.assert_allclose(cv.scores["log_loss"], log_loss, atol=1e-4)
    np.testing.assert_allclose(cv.scores["error"], [by_fold((each > 0.5) != y, weights) for each in p], 1e-6)
    best = log_loss.mean(1).argmin()
    assert (cv.best["l2"], cv.best_model.l2, cv.best_index) == (L2[best], L2[best], best)
    assert cv.converged.tolist() == [[True] * 5] * 3
    np.testing.assert_allclose(cv.out_of_fold(), np.column_stack([1 - p[best], p[best]]), atol=1e-3)
    auc = roc_auc_score(y[IDS == 2], p[1, IDS == 2], sample_weight=weights[IDS == 2])
    assert cv.scores["auc"][1, 2] == pytest.approx(auc)

    table = cv.table()
    assert table["l2"].tolist() == L2
    assert table["chosen"].idxmax() == best
    np.testing.assert_allclose(table["log_loss_se"], pd.DataFrame(log_loss).sem(axis=1), atol=1e-4)
    fitted = cv.refit()
    assert gap(fitted.params, X, y, L2[best], weights) < 1e-6
    assert fitted.classes.tolist() == ["no", "yes"]


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_users_model_goes_through_unchanged(offset):
    X, y = blobs(classes=3)
    X[:, 0] += offset
    cv = jc.cross_validate(jc.grid(NearestMean, shrink=[0.0, 0.5]), X, y, folds=IDS)
    for fold in range(5):
        peer = NearestCentroid().fit(X[fold != IDS], y[fold != IDS])
        np.testing.assert_allclose(cv.params(1, fold), peer.centroids_ / 2, atol=1e-3)
        if not offset:
            assert cv.scores["error"][0, fold] == pytest.approx(
                1 - peer.score(X[fold == IDS], y[fold == IDS])
            )


@EDGE
@pytest.mark.parametrize("class_weight", ["balanced", {1: 4}])
@pytest.mark.slow
def test_class_weights_shape_training_but_not_scoring(class_weight):
    X, y = blobs()
    y[:60] = 0

    def weights_of(rows):
        return (1 / np.bincount(y[rows]) if class_weight == "balanced" else np.array([1, 4]))[y[rows]]

    cv = jc.cross_validate(GRID, X, y, folds=IDS, class_weight=class_weight)
    p = out_of_fold(X, y, L2[2], weights_of)
    np.testing.assert_allclose(cv.scores["log_loss"][2], by_fold(-np.log(np.where(y, p, 1 - p))), atol=1e-4)
    assert gap(cv.refit().params, X, y, cv.best["l2"], weights_of(y >= 0)) < 1e-6


@pytest.mark.filterwarnings("ignore::jaxclass.FitWarning")  # About the folds that train on the wild rows.
@pytest.mark.parametrize(("n", "d"), [(103, 4), (6000, 30), (30, 100)])
@pytest.mark.parametrize("make", [jc.logistic, scaled_logistic])
@pytest.mark.slow
def test_wild_held_out_rows_leave_their_fold_unchanged(make, n, d):
    X, y = blobs(n, d)
    X[:, 4:] = np.random.default_rng(1).normal(size=(n, d - 4))
    ids, grid = np.arange(n) % 5, jc.grid(make, l2=[1.0, 0.01], tolerance=1e-8)
    wild_X, wild_y = np.where((ids == 0)[:, None], 1e6 * X, X), np.where(ids == 0, 1 - y, y)
    clean, wild = jc.cross_validate(grid, X, y, ids), jc.cross_validate(grid, wild_X, wild_y, ids)
    assert wild.converged[:, 0].all()
    for index, model in enumerate(grid.models):
        one, other = (jc.predictions.posterior(model.apply(cv.params(index, 0), X)) for cv in (clean, wild))
        np.testing.assert_allclose(other, one, atol=1e-3)


@pytest.mark.parametrize("model", [jc.logistic(), jc.one_vs_rest(jc.linear()), NearestMean()])
@pytest.mark.slow
def test_a_class_missing_from_a_fold(model):
    y = np.arange(12) // 4
    with pytest.warns(jc.FitWarning, match="class 2 in fold 2") as caught:
        cv = jc.cross_validate(model, blobs(12)[0], y, folds=y)
    assert len(caught) == 1
    assert cv.converged.all()
    assert cv.scores["error"].tolist() == [[1, 1, 1]]
    posterior = cv.out_of_fold()
    np.testing.assert_allclose(posterior.sum(1), 1, rtol=1e-6)
    np.testing.assert_allclose(posterior[np.arange(12), y], 1e-12, rtol=1e-3)


def test_weights_reach_the_score():
    X, y = np.array([[1, 1, -1, 1, 1, -1]]).T, [1, 1, 0, 0, 1, 0]
    cv = jc.cross_validate(Threshold(), X, y, folds=[0, 0, 0, 0, 1, 1], weights=[1, 1, 1, 7, 1, 1])
    assert cv.scores["error"][0, 0] == pytest.approx(0.7)


TEN = np.arange(10.0)[:, None], np.arange(10) >= 5, np.arange(10) % 2


def test_a_nan_candidate_is_flagged_and_cannot_win():
    with pytest.warns(jc.FitWarning, match=r"2 of 6 fits \(first: candidate 1.*failed"):
        cv = jc.cross_validate(jc.grid(Threshold, cut=[1.5, np.nan, 3.5]), *TEN)
    np.testing.assert_allclose(cv.scores["error"].mean(1), [0.3, np.nan, 0.1])
    assert cv.best == {"cut": 3.5}
    assert cv.table()["failed"].tolist() == [False, True, False]
    with pytest.raises(FloatingPointError, match="Every candidate failed"):
        jc.cross_validate(jc.grid(Threshold, cut=[np.nan, np.nan]), *TEN)


@pytest.mark.parametrize(("cuts", "direction"), [([0.5, 1.5, 2.5], "larger"), ([8.5, 6.5, 7.5], "smaller")])
def test_a_best_value_on_the_edge_is_said_with_its_direction(cuts, direction):
    with pytest.warns(jc.FitWarning, match=f"Extend the grid to {direction} values of cut"):
        jc.cross_validate(jc.grid(Threshold, cut=cuts), *TEN)


def test_no_edge_is_reported_inside_the_grid_or_on_a_plateau():
    assert not jc.cross_validate(jc.grid(Threshold, cut=[0.5, 4.5, 8.5]), *TEN).notes
    assert not jc.cross_validate(jc.grid(Threshold, cut=[4.2, 4.5, 8.5]), *TEN).notes


def test_an_edge_is_reported_only_if_its_gain_stands_out_from_the_noise():
    def search(l2):
        cv = jc.cross_validate(jc.grid(jc.logistic, l2=l2, tolerance=1e-8), *blobs(), metric="log_loss")
        losses = cv.scores["log_loss"].mean(1)
        assert losses[0] > losses[1] > losses[2]
        return cv

    assert not search([1.02, 1.01, 1.0]).notes
    with pytest.warns(jc.FitWarning, match="smaller values of l2"):
        search([100.0, 10.0, 1.0])


def test_a_penalty_of_1_is_an_edge_and_a_depth_of_1_is_none():
    with pytest.warns(jc.FitWarning, match="smaller values of l2"):
        jc.cross_validate(jc.grid(jc.logistic, l2=[100, 10, 1]), *blobs(), metric="log_loss")
    noise = np.random.default_rng(0).normal(size=(200, 4)), np.arange(200) % 2
    cv = jc.cross_validate(jc.grid(jc.tree, depth=[1, 4, 8]), *noise, metric="log_loss")
    assert cv.best == {"depth": 1} and not cv.notes


def test_where_every_candidate_guesses_the_log_loss_shows_the_way():
    X, y = blobs()
    rare = (y == 1) & (X[:, 0] > np.median(X[y == 1, 0]))
    with pytest.warns(jc.FitWarning, match="log_loss is still improving. Extend the grid to smaller"):
        cv = jc.cross_validate(jc.grid(jc.logistic, l2=[1000.0, 100.0, 10.0]), X, rare)
    np.testing.assert_allclose(cv.scores["error"].mean(1), rare.mean(), rtol=0.01)


def test_no_edge_is_reported_where_no_row_is_wrong():
    cv = jc.cross_validate(jc.grid(Threshold, cut=4.5, slope=[1.0, 2.0, 4.0]), *TEN, metric="log_loss")
    assert cv.best["slope"] == 4 and not cv.notes


@pytest.mark.parametrize("model", [jc.logistic(), jc.chain(jc.standardize(), jc.tree()), Threshold()])
def test_a_models_own_fit_sends_X_and_y_to_jc_fit(model):
    with pytest.raises(TypeError, match=r"use jc.fit\(model, X, y\)"):
        model.fit(*blobs())


def test_a_dict_is_sent_to_jc_grid():
    with pytest.raises(TypeError, match=r"pass jc.grid"):
        jc.cross_validate({"l2": [1.0, 0.1]}, *blobs())


def test_an_iteration_cap_flags_each_lane_and_warns_once():
    grid = jc.grid(jc.logistic, l2=np.logspace(1, -6, 7), max_iterations=2)
    with pytest.warns(jc.FitWarning, match="did not converge") as caught:
        cv = jc.cross_validate(grid, *blobs())
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert cv.converged.shape == cv.scores["error"].shape == (7, 5)
    assert np.isfinite(cv.scores["log_loss"]).all()
    assert cv.info.iterations.max() == 2
    assert not cv.converged[4].any()


def test_the_one_standard_error_rule_takes_a_larger_penalty():
    grid = jc.candidates(Threshold, [{"cut": 3.5 - step, "penalty": 1.0 + step} for step in range(3)])
    with pytest.warns(jc.FitWarning, match="edge"):
        best, simple = (jc.cross_validate(grid, *TEN, rule=rule).best_index for rule in ("best", "one_se"))
    assert (best, simple) == (0, 1)


def test_metrics_where_more_is_better_and_the_users_own():
    grid = jc.grid(Threshold, slope=[-1.0, 1.0], cut=4.5)
    assert jc.cross_validate(grid, *TEN, metric="auc").best["slope"] == 1

    def accuracy(scores, y, weight):
        return 1 - jc.metrics.error(scores, y, weight)

    cv = jc.cross_validate(grid, *TEN, metric=accuracy)
    assert cv.best["slope"] == 1
    assert cv.scores["accuracy"].tolist() == [[0, 0], [1, 1]]


def test_auc_with_too_few_positives_offers_fewer_folds_or_pooling():
    X, y = np.arange(20.0)[:, None], np.isin(np.arange(20), [10, 18, 19])
    with pytest.raises(ValueError, match=r"at most 3 folds.*pooled=True"):
        jc.cross_validate(Threshold(), X, y, folds=5, metric="auc")
    cv = jc.cross_validate(Threshold(), X, y, folds=5, metric="auc", pooled=True)
    np.testing.assert_allclose(cv.scores["auc"], roc_auc_score(y, X[:, 0]))


def test_auc_under_leave_one_out_is_pooled():
    cv = jc.cross_validate(Threshold(), [[0.2], [0.6], [0.5], [0.9]], [0, 0, 1, 1], "loo", metric="auc")
    assert cv.scores["auc"].mean() == 0.75


def test_families_compete():
    X, y = blobs()
    cv = jc.cross_validate(jc.grid(Threshold, cut=[99.0]) + jc.grid(NearestMean, shrink=[0.0]), X, y)
    assert cv.best == {"model": "NearestMean", "shrink": 0.0}
    assert cv.table()["model"].tolist() == ["Threshold", "NearestMean"]
    assert cv.refit().params.shape == (2, 4)


def test_the_progress_bar_counts_fits_and_is_otherwise_silent(capsys):
    jc.cross_validate(Threshold(), *TEN)
    assert capsys.readouterr() == ("", "")
    jc.cross_validate(Threshold(), *TEN, progress=True)
    assert "2/2" in capsys.readouterr().err


def test_a_result_does_not_follow_later_changes_to_X():
    X, y = blobs()
    memory = np.empty(X.size + 16, np.float32)
    aligned = memory[-memory.ctypes.data % 64 // 4 :][: X.size].reshape(X.shape)  # JAX can adopt this.
    aligned[:], X = X, aligned
    expected = X[y == 0].mean(0)
    cv = jc.cross_validate(NearestMean(), X, y)
    X[:] = 0
    np.testing.assert_allclose(cv.refit().params[0], expected, atol=1e-5)


def test_lookups_out_of_range():
    cv = jc.cross_validate(Threshold(), *TEN)
    with pytest.raises(IndexError, match="no fold 2"):
        cv.params(0, 2)
    with pytest.raises(KeyError, match="accuracy"):
        cv.scores["accuracy"]
