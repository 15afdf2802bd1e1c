"""Searches that grow, random ones, class weights as an axis, and other tools on our folds."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from matplotlib import pyplot
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict

import jaxclass as jc
from tests.support import TIGHT, NearestMean, blobs, reviews, scaled_logistic

pytestmark = pytest.mark.filterwarnings("ignore:The best")
X, Y = blobs()
NAMES = np.array(["no", "yes"])[Y]


def penalties(*l2):
    return jc.grid(jc.logistic, l2=list(l2), tolerance=TIGHT)


def fitted_in(tiles):
    return {candidate for tile in tiles for candidate in tile.candidates.ravel()}


@pytest.mark.parametrize(
    "options",
    [
        {"repeats": 2, "metric": "log_loss", "rule": "one_se"},
        {"folds": jc.split(Y), "class_weight": "balanced"},
        {"groups": np.arange(103) // 4, "weights": 1 + Y, "metric": "auc", "pooled": True},
    ],
    ids=["repeats", "split", "groups"],
)
def test_an_extended_result_is_the_whole_grids_with_no_old_fit_run_again(ran, options):
    whole = jc.cross_validate(penalties(10, 1, 0.1, 0.01), X, Y, **options)
    first = jc.cross_validate(penalties(10, 1), X, Y, **options)
    ran.clear()
    grown = first.extend(penalties(1, 0.1, 0.01))
    assert fitted_in(ran) == {2, 3}
    assert (grown.best, grown.grid.settings, len(first.grid)) == (whole.best, whole.grid.settings, 2)
    np.testing.assert_allclose(grown.scores["log_loss"], whole.scores["log_loss"], atol=1e-4)
    np.testing.assert_allclose(grown.coefficients(0), whole.coefficients(0), atol=1e-4)
    assert grown.estimate().value == pytest.approx(whole.estimate().value, abs=2e-3)
    assert fitted_in(ran) == {2, 3}


def test_a_splitter_with_no_seed_keeps_its_folds_and_a_checkpoint_goes_on(tmp_path, ran):
    first = jc.cross_validate(penalties(1), X, Y, KFold(5, shuffle=True), checkpoint=tmp_path)
    grown = first.extend(NearestMean())
    np.testing.assert_array_equal(grown.folds.ids, first.folds.ids)
    assert [each["model"] for each in grown.grid.settings] == ["logistic", "NearestMean"]
    ran.clear()
    jc.cross_validate(grown.grid, X, Y, first.folds, checkpoint=tmp_path)
    assert not ran


@pytest.mark.slow
def test_new_candidates_may_read_a_table_in_other_ways(ran):
    frame, y = reviews()
    pairs = jc.chain(jc.columns({"body": jc.tfidf(ngrams=2)}), scaled_logistic(0.01))
    first = jc.cross_validate(scaled_logistic(0.01), frame, y, 3)
    ran.clear()
    grown = first.extend(pairs)
    assert fitted_in(ran) == {1}
    whole = jc.cross_validate(grown.grid, frame, y, 3)
    np.testing.assert_allclose(grown.scores["log_loss"], whole.scores["log_loss"], atol=3e-3)
    assert grown.coefficients(0).index.equals(whole.coefficients(0).index)


@pytest.mark.parametrize("name", ["X", "y", "weights"])
def test_data_that_was_changed_in_place_is_refused(name):
    given = {"X": X.copy(), "y": Y.copy(), "weights": np.ones(103)}
    cv = jc.cross_validate(penalties(1), **given)
    given[name][7] = 1 - given[name][7]
    with pytest.raises(ValueError, match=f"{name} was changed in place"):
        cv.extend(penalties(0.1))


def test_class_weight_as_an_axis_is_the_argument_of_that_name(tmp_path):
    choices = [None, "balanced", {"no": 3}, {"no": 0.5, "yes": 2}]
    y = np.where(np.arange(103) % 3, NAMES, "yes")
    grid = jc.grid(scaled_logistic, l2=0.1, tolerance=TIGHT, class_weight=choices)
    cv = jc.cross_validate(grid, X, y, positive="no", metric="recall")
    for candidate, choice in enumerate(choices):
        alone = jc.cross_validate(grid.models[0], X, y, positive="no", class_weight=choice)
        np.testing.assert_allclose(cv.out_of_fold(candidate), alone.out_of_fold(), atol=1e-4)
    alone = jc.fit(grid.models[0], X, y, positive="no", class_weight=cv.best["class_weight"])
    np.testing.assert_allclose(cv.refit().coefficients(), alone.coefficients(), atol=1e-4)
    cv.save(tmp_path / "results")
    assert jc.load(tmp_path / "results").grid.settings == grid.settings
    with pytest.raises(ValueError, match="class_weight names 'no', but the classes are"):
        jc.cross_validate(grid, X, Y)
    with pytest.raises(ValueError, match="given twice"):
        jc.cross_validate(grid, X, y, class_weight="balanced")


def test_samples_follow_their_distributions_and_a_larger_one_begins_alike():
    l2 = scipy.stats.loguniform(1e-5, 1)
    settings = {"l2": l2, "max_iterations": [50, 100], "tolerance": 1e-5}
    drawn = jc.sample(jc.logistic, 500, **settings).settings
    assert scipy.stats.kstest([each["l2"] for each in drawn], l2.cdf).pvalue > 0.01
    assert 200 < sum(each["max_iterations"] == 50 for each in drawn) < 300
    assert jc.sample(jc.logistic, 5, **settings).settings == drawn[:5]
    assert jc.sample(jc.logistic, 5, seed=1, **settings).settings != drawn[:5]
    assert sorted(each["depth"] for each in jc.sample(jc.tree, 9, depth=range(1, 4)).settings) == [1, 2, 3]
    with pytest.raises(TypeError, match="l2 needs its parameters"):
        jc.sample(jc.logistic, 5, l2=scipy.stats.loguniform)


def test_a_random_search_is_plotted_as_points_against_each_setting():
    uniform = scipy.stats.loguniform(1e-3, 1)
    cv = jc.cross_validate(jc.sample(jc.logistic, 12, l2=uniform, tolerance=uniform), X, Y)
    panels = cv.plot().figure.axes
    assert [(each.get_xlabel(), each.get_xscale()) for each in panels] == [
        ("l2", "log"),
        ("tolerance", "log"),
    ]
    np.testing.assert_allclose(panels[0].lines[0].get_xydata(), cv.table()[["l2", "error"]])
    pyplot.close("all")


def test_scikit_learn_runs_on_our_folds_and_is_compared_in_pairs():
    cv = jc.cross_validate(penalties(1, 0.01), X, NAMES, metric="log_loss")
    theirs = cross_val_predict(LogisticRegression(), X, NAMES, cv=cv.folds, method="predict_proba")
    for fold, (training, held_out) in enumerate(cv.folds.split()):
        np.testing.assert_array_equal(training, np.flatnonzero(cv.folds.training(fold)))
        np.testing.assert_array_equal(held_out, np.flatnonzero(cv.folds.held_out(fold)))
    reversed_columns = pd.DataFrame(theirs[:, ::-1], columns=["yes", "no"])
    others = {"array": theirs, "positive": theirs[:, 1], "named": reversed_columns, "copy": cv.out_of_fold(0)}
    table = cv.compare(others=others)[["log_loss", "difference", "low", "high"]]
    np.testing.assert_allclose(
        table["log_loss"][["array", "positive", "named"]], log_loss(NAMES, theirs), 1e-5
    )
    np.testing.assert_allclose(table.loc["copy"], table.loc[0], atol=1e-5)
    assert cv.compare("array", others=others)["difference"]["array"] == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.full((103, 2), 0.5), "other tools sort them"),
        (np.full((100, 2), 0.5), r"shape \(103, 2\)"),
        (X[:, 0], "must hold posteriors, from 0 to 1"),
        (np.where(Y, 0.5, np.nan), "has .nan"),
        (Y, "as labels would"),
        (NAMES, "not labels"),
        (pd.Series(np.linspace(0.1, 0.9, 103))[::-1], "row numbers in another order"),
    ],
)
def test_doubtful_posteriors_of_another_tool_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        jc.cross_validate(penalties(1), X, NAMES, positive="no").compare(others={"theirs": given})
