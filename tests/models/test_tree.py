import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import adjusted_rand_score, f1_score
from sklearn.tree import DecisionTreeClassifier

import jaxclass as jc
from benchmarks.hard_trees import shortfall
from jaxclass.native import library
from tests.support import KEY, blobs, compilations


def weighted_rows(seed, n=60, d=4, classes=3):
    """Fewer rows than bins, with weights under which no gains tie.

    They are whole, or rounding would lead scikit-learn to split pure nodes.
    """
    return *blobs(n, d, classes, seed), np.random.default_rng(seed).integers(500, 2000, n)


@pytest.mark.parametrize(
    ("criterion", "depth", "d", "min_leaf"),
    [("gini", None, 4, 0), ("entropy", 3, 40, 0), ("gini", None, 4, 0.1)],
)
@pytest.mark.slow
def test_partitions_match_scikit_learn(criterion, depth, d, min_leaf):
    for seed in range(8):
        X, y, weights = weighted_rows(seed, d=d)
        fitted = jc.fit(jc.tree(depth, criterion, min_leaf=min_leaf), X, y, weights)
        peer = DecisionTreeClassifier(criterion=criterion, max_depth=depth, min_weight_fraction_leaf=min_leaf)
        peer.fit(X, y, weights)
        assert adjusted_rand_score(peer.apply(X), fitted.params.leaves(X)) == 1
        assert len(fitted.params.left) == peer.tree_.node_count
        assert fitted.info.iterations == peer.get_depth()
        np.testing.assert_allclose(fitted.predict_proba(X), peer.predict_proba(X), atol=1e-5)


def test_many_rows_of_few_values_are_split_exactly():
    random = np.random.default_rng(0)
    X = random.integers(0, 50, (3000, 4)) ** 3.0
    y = (np.cbrt(X) @ [1, -1, 0.5, 0] + random.normal(0, 10, 3000) > 12).astype(int)
    fitted, peer = jc.fit(jc.tree(3), X, y), DecisionTreeClassifier(max_depth=3).fit(X, y)
    new = random.uniform(0, 50**3, (500, 4))
    np.testing.assert_allclose(fitted.predict_proba(new), peer.predict_proba(new), atol=1e-5)


def test_more_values_than_bins_still_reach_pure_leaves():
    X, y = blobs(3000)
    assert np.mean(jc.fit(jc.tree(bins=64), X, y).predict(X) != y) < 0.002
    assert np.array_equal(jc.fit(jc.tree(), X, y).predict(X), y)


def test_many_rows_of_many_values_are_split_as_scikit_learn_splits_them():
    X, y, weights = weighted_rows(0, n=3000)
    fitted, peer = jc.fit(jc.tree(5), X, y, weights), DecisionTreeClassifier(max_depth=5).fit(X, y, weights)
    np.testing.assert_allclose(fitted.predict_proba(X), peer.predict_proba(X), atol=1e-5)


def test_a_class_in_a_narrow_range_is_isolated():
    X, new = np.random.default_rng(0).random((2, 20_000, 3))
    y, truth = (np.abs(rows[:, 1] - 0.5) < 0.0025 for rows in (X, new))
    assert f1_score(truth, jc.fit(jc.tree(), X, y).predict(new)) > 0.97


@pytest.mark.parametrize("bins", [8, 10**9])
def test_binned_cuts_are_the_best_that_the_bins_allow(bins):
    X, y, weights = weighted_rows(0)
    assert shortfall(jc.fit(jc.tree(bins=bins), X, y, weights), X, y, weights) < 1e-4


def test_a_frequent_value_gets_a_bin_to_itself():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 1)) * (random.random((3000, 1)) < 0.7)
    assert np.array_equal(jc.fit(jc.tree(2, bins=16), X, X[:, 0] == 0).predict(X), X[:, 0] == 0)


def test_only_the_wide_form_makes_a_sparse_X_dense(monkeypatch):
    y = np.arange(20_000) % 2
    X = scipy.sparse.csr_array((np.ones(20_000), (np.arange(20_000), y * 999_999)), (20_000, 10**6))
    if library.in_use():
        assert np.array_equal(jc.fit(jc.tree(), X, y).predict(X[:9]), y[:9])
    monkeypatch.setenv("JAXCLASS_NATIVE", "0")
    with pytest.raises(ValueError, match="makes a sparse X dense"):
        jc.fit(jc.tree(), X, y)


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.slow
def test_a_depth_path_is_one_fit_that_equals_separate_ones():
    X, y = blobs(classes=3)
    cv = jc.cross_validate(jc.grid(jc.tree, depth=[4, 1, None, 2]), X, y)
    held_out = np.asarray(cv.folds.held_out(1))
    for candidate in (0, 1):
        alone = jc.fit(cv.grid.models[candidate], X[~held_out], y[~held_out])
        np.testing.assert_allclose(
            cv.out_of_fold(candidate)[held_out], alone.predict_proba(X[held_out]), atol=1e-6
        )
        np.testing.assert_array_equal(cv.params(candidate, 1).left, alone.params.left)
    assert np.shares_memory(cv._outcomes.whole(0).params.left, cv._outcomes.whole(3).params.left)
    with compilations() as events:
        jc.cross_validate(jc.grid(jc.tree, depth=[7, 30, None, 9]), X, y, seed=1)
    assert not events
    tiled = jc.cross_validate(cv.grid, X, y, max_lanes=3)
    np.testing.assert_array_equal(tiled.scores["error"], cv.scores["error"])


def test_ties_go_to_fewer_levels():
    X, _ = blobs(classes=3)
    y = np.arange(len(X)) % 3
    X[:, 0] = y
    assert jc.cross_validate(jc.grid(jc.tree, depth=[4, 1, None, 2]), X, y).best == {"depth": 2}


def test_great_depth_needs_only_the_nodes_grown():
    X, y = np.arange(60.0)[:, None], np.arange(60) % 2
    fitted = jc.fit(jc.tree(depth=100), X, y)
    assert (fitted.info.iterations, len(fitted.params.left)) == (59, 119)
    np.testing.assert_array_equal(fitted.predict(X), y)


def test_too_little_room_is_flagged_only_at_the_depths_that_need_more():
    with pytest.warns(jc.FitWarning, match="max_nodes"):
        cv = jc.cross_validate(jc.grid(jc.tree, depth=[2, 3, 6], max_nodes=7), *blobs(classes=3))
    assert cv.converged[0].all()
    assert not cv.converged[2].any()


@pytest.mark.slow
def test_units_change_nothing():
    random = np.random.default_rng(0)
    X = np.column_stack([np.arange(200.0), random.normal(size=200)])
    y = (np.sin(X[:, 0] / 9) + X[:, 1] / 2 > 0).astype(int)
    new = X + np.array([0.25, 0.01])
    tame = jc.fit(jc.tree(), X, y).predict(new)
    for change in (lambda X: X * 1e-7, lambda X: X * 1e25, lambda X: X + np.array([1.7e9, 0])):
        np.testing.assert_array_equal(jc.fit(jc.tree(), change(X), y).predict(change(new)), tame)


def test_missing_values_go_where_they_fit():
    x = np.array([1, 2, 3, 4, 5, 6, np.nan, np.nan])[:, None]
    for y in ([0, 0, 1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0, 1, 1]):
        np.testing.assert_array_equal(jc.fit(jc.tree(1), x, y).predict(x), y)
    complete = np.arange(8.0)[:, None]
    for y in ([0, 0, 0, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 1, 1, 1]):
        assert jc.fit(jc.tree(1), complete, y).predict([[np.nan]]) == np.median(y)


@pytest.mark.slow
def test_missing_values_match_scikit_learn():
    for seed in range(8):
        X, y, weights = weighted_rows(seed)
        X[np.random.default_rng(seed).random(X.shape) < 0.2] = np.nan
        peer = DecisionTreeClassifier(max_depth=3).fit(X, y, weights)
        np.testing.assert_allclose(
            jc.fit(jc.tree(3), X, y, weights).predict_proba(X), peer.predict_proba(X), atol=1e-5
        )


def test_only_trees_take_missing_values():
    X, y = blobs()
    X[7, 2] = np.nan
    for model in (
        jc.grid(jc.tree) + jc.logistic(),
        jc.chain(jc.standardize(), jc.tree()),
        jc.adaboost(base=jc.svm()),
    ):
        with pytest.raises(ValueError, match="nan at row 7, column 2"):
            jc.cross_validate(model, X, y)
    assert jc.logistic().fit(jc.data(X, y), KEY)[1].failed
    X[9, 1] = np.inf
    with pytest.raises(ValueError, match="inf at row 9, column 1"):
        jc.fit(jc.tree(), X, y)


@pytest.mark.slow
def test_a_slanted_boundary_picks_the_oblique_rule():
    X = np.random.default_rng(0).normal(size=(600, 4)) * [1, 100, 1, 1]
    y = X @ [1, -0.01, 1, 0] > 0
    cv = jc.cross_validate(jc.grid(jc.tree, split=["axis", "oblique"], depth=[1, 2, 4, 8]), X, y)
    axis, oblique = cv.scores["error"].mean(1).reshape(2, -1).min(1)
    assert cv.best["split"] == "oblique"
    assert oblique < 0.05 < 0.1 < axis
    root = cv.params(4, 0)
    direction = np.zeros(4)
    direction[np.asarray(root.feature[0])] = root.coefficient[0]
    np.testing.assert_allclose(direction / direction[0] * [1, 100, 1, 1], [1, -1, 1, 0], atol=0.2)


@pytest.mark.slow
def test_sparse_rows_give_the_same_tree():
    X, y, weights = weighted_rows(0, d=40)
    X[X < 0.5] = 0
    dense, sparse = (
        jc.fit(jc.tree(3, "entropy"), each, y, weights) for each in (X, scipy.sparse.csr_array(X))
    )
    np.testing.assert_allclose(sparse.predict_proba(X), dense.predict_proba(X), atol=1e-6)


def test_float64_tells_closer_values_apart(float64):
    X = np.array([[0], [1], [1 + 1e-12], [2], [3]])
    assert jc.fit(jc.tree(), X, [0, 0, 1, 1, 1]).predict(X).tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.tree(0), "depth must be a whole number, above 0"),
        (lambda: jc.tree(2.5), "depth must be a whole"),
        (lambda: jc.tree([1, 2]), "jc.grid"),
        (lambda: jax.jit(jc.tree)(3), "cannot be traced"),
        (lambda: jc.tree(criterion="Gini"), "'gini' or 'entropy'"),
        (lambda: jc.tree(split="slanted"), "'axis' or 'oblique'"),
        (lambda: jc.tree(min_leaf=5), "share of the weight"),
        (lambda: jc.tree(features=1.5), "features must be"),
        (lambda: jc.tree(bins=1), "bins must be"),
        (lambda: jc.adaboost(learning_rate=0), "learning_rate must be"),
        (lambda: jc.forest(0), "trees must be"),
        (lambda: jc.adaboost(variant="gentle"), "'discrete' or 'real'"),
        (lambda: jc.adaboost(depth=2, base=jc.logistic()), "depth is for the default tree"),
        (lambda: jc.fit(jc.adaboost(base=jc.standardize()), *blobs()), "needs a classifier"),
        (lambda: jc.fit(jc.adaboost(variant="real"), *blobs(classes=3)), "two classes"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize("side", [-1, 1])
def test_a_class_rarer_than_a_bin_is_found_in_a_tail(side):
    X = np.random.default_rng(0).normal(size=(10_000, 4))
    y = side * X[:, 0] > 2.5  # 0.6% of the rows, where 64 equal bins would hold 1.6% each.
    predicted = jc.fit(jc.tree(depth=2), X[:5000], y[:5000]).predict(X[5000:])
    assert f1_score(y[5000:], predicted) > 0.75


def large_table(rate):
    """A million rows, with 20 values a column so that the bins are exact. The first column is noise."""
    random = np.random.default_rng(0)
    X = random.integers(0, 20, (1_000_000, 3)).astype(np.float32)
    odds = np.exp((X[:, 1] + X[:, 2] / 2) / 8)
    return X, random.random(len(X)) < rate * odds / odds.mean()


@pytest.mark.slow
def test_one_positive_in_a_thousand_is_split_on_the_signal():
    X, y = large_table(0.001)
    fitted = jc.fit(jc.tree(3), X, y)
    peer = DecisionTreeClassifier(max_depth=3).fit(X, y)
    np.testing.assert_allclose(fitted.predict_proba(X[:2000]), peer.predict_proba(X[:2000]), rtol=1e-5)


def test_a_million_equal_weights_give_the_unweighted_tree():
    X, y = large_table(0.3)
    plain = jc.fit(jc.tree(3), X, y).params
    weighted = jc.fit(jc.tree(3), X, y, np.full(len(y), 0.7)).params
    assert len(weighted.left) == 15
    np.testing.assert_array_equal(weighted.feature, plain.feature)
    np.testing.assert_array_equal(weighted.threshold, plain.threshold)
    np.testing.assert_allclose(weighted.weight, plain.weight, rtol=1e-6)


@pytest.mark.parametrize(("criterion", "depth", "d"), [("gini", None, 4), ("entropy", 3, 40)])
def test_light_classes_and_wide_weights_get_the_best_cuts(criterion, depth, d):
    for seed in range(4):
        X, y, weights = weighted_rows(seed, d=d)
        wide = 10 ** np.random.default_rng(seed).uniform(-4, 4, len(y))
        for weight in (wide, weights * np.where(y == 0, 1, 1e-8), weights * 1e-20):
            assert shortfall(jc.fit(jc.tree(depth, criterion), X, y, weight), X, y, weight) < 1e-4


def test_the_judge_of_trees_catches_a_poor_cut_and_an_early_leaf():
    X, y, weights = weighted_rows(0)
    fitted = jc.fit(jc.tree(), X * [1, 1, 1, 0], y, weights)
    assert shortfall(fitted, X * [1, 1, 1, 0], y, weights) < 1e-4
    assert shortfall(fitted, np.column_stack([X[:, :3], y]), y, weights) > 0.1
    stunted = dataclasses.replace(fitted.params, left=np.where(fitted.params.level < 1, 1, 0))
    assert shortfall(dataclasses.replace(fitted, params=stunted), X, y, weights) == 1


@pytest.mark.parametrize(
    "model", [jc.forest(3), jc.adaboost(3, None, variant="real")], ids=["forest", "real"]
)
@pytest.mark.slow
def test_ensembles_keep_the_digits_of_float64(model, float64):
    X = np.repeat([[0], [1], [1 + 1e-12], [2]], 10, 0)
    y = np.repeat([0, 0, 1, 1], 10)
    params = jax.tree.map(np.asarray, jax.jit(model.fit)(jc.data(X, y), KEY)[0])
    assert params.members.threshold.dtype == np.float64
    np.testing.assert_array_equal(jax.jit(model.apply)(params, X).argmax(1), y)


def test_pandas_na_is_a_missing_value():
    table = pd.DataFrame({"a": [1, 2, None, 4] * 5, "b": [0.5, 1.5] * 10}).convert_dtypes()
    y = [0, 0, 1, 0] * 5
    assert jc.fit(jc.tree(depth=1), table, y).predict(table).tolist() == y


@pytest.mark.parametrize("make", [jc.forest, jc.adaboost])
def test_an_ensemble_names_itself_for_an_unknown_setting(make):
    with pytest.raises(TypeError, match=rf"{make.__name__}\(\) has no setting 'n_estimators'.*criterion"):
        make(n_estimators=3)
