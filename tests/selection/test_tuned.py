import jax
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.tree import DecisionTreeClassifier

import jaxclass as jc
from tests.support import KEY, NearestMean, Spy, Threshold, blobs, compilations, grouped, newton

X, Y = blobs()
RIVALS = (
    jc.grid(jc.logistic, l2=[3.0, 0.3, 0.003])
    + jc.grid(jc.tree, depth=[1, 2, 3])
    + jc.grid(NearestMean, shrink=[0.0, 0.5])
)
pytestmark = pytest.mark.filterwarnings("ignore:The best")


@pytest.mark.slow
def test_it_chooses_across_families_as_cross_validate_does():
    model, names = jc.tuned(RIVALS), set()
    for rows, y in (blobs(), blobs(seed=3), (X, (np.abs(X[:, 0]) < 0.7).astype(int))):
        cv, fitted = jc.cross_validate(RIVALS, rows, y, seed=4), jc.fit(model, rows, y, seed=4)
        assert fitted.model == cv.best_model
        np.testing.assert_allclose(fitted.predict_proba(rows), cv.refit().predict_proba(rows), atol=5e-3)
        names.add(cv.best["model"])
    assert len(names) > 1
    assert "x0" in fitted.tree_text([f"x{i}" for i in range(4)])


@pytest.mark.slow
def test_nested_scores_and_winners_equal_a_loop_of_exact_fits():
    l2, outer, inner = [30.0, 1.0, 0.01], np.arange(103) % 3, np.arange(103) // 35

    def loss(train, test, l2):
        w, b = newton(X[train], Y[train], l2)
        return np.logaddexp(0, (1 - 2 * Y[test]) * (X[test] @ w - b)).mean()

    folds = jc.Folds(inner[None].astype(np.int32), np.zeros(3, np.int32))
    model = jc.tuned(jc.grid(jc.logistic, l2=l2, tolerance=1e-9), folds, metric="log_loss")
    cv = jc.cross_validate(model, X, Y, outer)
    for fold in range(3):
        train = outer != fold
        means = [np.mean([loss(train & (inner != k), train & (inner == k), v) for k in range(3)]) for v in l2]
        np.testing.assert_allclose(cv.params(0, fold).scores, means, atol=1e-3)
        assert cv.winners()[fold]["l2"] == l2[np.argmin(means)]
        assert cv.scores["log_loss"][0, fold] == pytest.approx(
            loss(train, ~train, l2[np.argmin(means)]), abs=1e-3
        )


def test_stages_agree_with_scikit_learn_under_jit():
    data = jc.data(np.round(X[:, :1] * 3), Y)
    choice, _ = jax.jit(jc.tuned(jc.grid(jc.tree, depth=[1, 2], criterion="gini")).fit)(data, KEY)
    folds = PredefinedSplit(jc.kfold(data, 5).ids[0])
    theirs = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 2]}, cv=folds).fit(
        np.asarray(data.X), Y
    )
    np.testing.assert_allclose(choice.scores, 1 - theirs.cv_results_["mean_test_score"], atol=1e-6)


@pytest.mark.parametrize(("rule", "metric"), [("best", "auc"), ("one_se", "error")])
def test_rules_and_metrics_on_ragged_runs(rule, metric):
    random = np.random.default_rng(0)
    rows = [{"cut": cut, "penalty": p, "slope": s} for cut, p, s in random.normal(size=(12, 3)) / 3]
    grid = jc.candidates(Threshold, rows) + jc.grid(Threshold, penalty=[0.1, 0.2])
    for seed in range(5):
        cv = jc.cross_validate(grid, *blobs(seed=seed), metric=metric, rule=rule)
        assert jc.fit(jc.tuned(grid, metric=metric, rule=rule), *blobs(seed=seed)).model == cv.best_model


def test_new_values_compile_nothing_and_are_reported():
    jc.cross_validate(jc.tuned(jc.grid(Threshold, cut=[0.0, 9.0])), X, Y)
    with compilations() as events:
        cv = jc.cross_validate(jc.tuned(jc.grid(Threshold, cut=[8.0, 0.1])), X, (X[:, 0] > 0).astype(int))
    assert not events
    assert cv.winners() == [{"cut": 0.1}] * 5


def test_a_failed_candidate_is_reported_and_cannot_win():
    with pytest.warns(jc.FitWarning, match="candidates in `tuned` that could not be scored"):
        assert jc.fit(jc.tuned(jc.grid(Threshold, cut=[np.nan, 1.0])), X, Y).model.cut == 1
    with pytest.raises(FloatingPointError, match="could not be scored"):
        jc.fit(jc.tuned(jc.grid(Threshold, cut=[np.nan, np.nan], slope=[1.0, 2.0])), X, Y)


@pytest.mark.parametrize(
    "model", [jc.tuned(jc.grid(Spy, slope=[-1.0, 1.0]), 2), jc.calibrated(Spy(), folds=2)]
)
@pytest.mark.slow
def test_no_group_is_on_both_sides_of_an_inner_split(model):
    rows, y, groups = grouped()
    assert not jc.cross_validate(model, rows, y, 3, groups=groups).scores["error"].any()
    with pytest.raises(FloatingPointError):
        jc.cross_validate(model, rows, y, groups // 2)


def test_bad_arguments():
    rows, y, _groups = grouped()
    with pytest.raises(ValueError, match="folds of tuned"):
        jc.tuned(RIVALS, "loo")
    with pytest.raises(ValueError, match="metric must be"):
        jc.tuned(RIVALS, metric="eror")
    with pytest.raises(ValueError, match="in one group"):
        jc.cross_validate(jc.tuned(Spy(), jc.time_folds(24, 4)), rows, y, 3, groups=np.arange(24) // 3)
    with pytest.raises(ValueError, match="nested"):
        jc.cross_validate(Threshold(), X, Y).winners()
