import subprocess
import sys

import jax
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import jaxclass as jc
from jaxclass.engine.grid import families
from jaxclass.models.trees.nodes import posteriors
from jaxclass.native import library
from tests.support import blobs

X, Y = blobs(4000, 9, classes=3)


@pytest.mark.slow
def test_a_forest_is_as_good_as_scikit_learns_and_knows_its_error():
    fitted = jc.fit(jc.forest(60), X[:1000], Y[:1000])
    peer = RandomForestClassifier(60, random_state=0).fit(X[:1000], Y[:1000])
    error = np.mean(fitted.predict(X[1000:]) != Y[1000:])
    assert error == pytest.approx(1 - peer.score(X[1000:], Y[1000:]), abs=0.01)
    assert float(fitted.params.out_of_bag_error) == pytest.approx(error, abs=0.03)
    np.testing.assert_allclose(fitted.importances(), peer.feature_importances_, atol=0.04)

    members = [jax.tree.map(lambda leaf, t=t: leaf[t], fitted.params.members) for t in range(60)]
    posterior = jax.jit(lambda nodes: posteriors(nodes.weight[nodes.leaves(X[-9:])]))
    np.testing.assert_allclose(
        fitted.predict_proba(X[-9:]), np.mean(list(map(posterior, members)), 0), atol=1e-5
    )
    assert len({int(nodes.feature[0, 0]) for nodes in members}) > 4


@pytest.mark.slow
def test_out_of_bag_rows_were_not_seen():
    noise = np.random.default_rng(0).integers(0, 3, 1000)
    fitted = jc.fit(jc.forest(60), X[:1000], noise)
    assert np.mean(fitted.predict(X[:1000]) != noise) < 0.01
    assert float(fitted.params.out_of_bag_error) == pytest.approx(2 / 3, abs=0.05)
    other = jc.fit(jc.forest(60), X[:1000], noise, seed=1)
    assert not np.array_equal(other.params.out_of_bag, fitted.params.out_of_bag)


@pytest.mark.slow
def test_out_of_bag_error_draws_whole_groups_and_ignores_class_weights():
    """A group's rows are near copies with one random label, so new groups can only be guessed."""
    groups = np.arange(1000) // 5
    rows = X[groups] + X[1000:2000] / 100
    labels = np.random.default_rng(0).choice(3, 200, p=[0.8, 0.1, 0.1])[groups]
    fitted = jc.fit(jc.forest(60), rows, labels, groups=groups, class_weight="balanced")
    assert float(fitted.params.out_of_bag_error) == pytest.approx(np.mean(labels != 0), abs=0.05)


def test_constant_columns_do_not_end_a_branch():
    padded = np.column_stack([np.zeros((1000, 8)), np.arange(1000) % 3])
    fitted = jc.fit(jc.forest(60), padded, padded[:, -1])
    np.testing.assert_allclose(fitted.predict_proba(padded[:3]), np.eye(3), atol=1e-6)


@pytest.mark.slow
def test_the_number_of_trees_is_a_path():
    cv = jc.cross_validate(jc.grid(jc.forest, trees=range(1, 21), depth=4), X[:200], Y[:200])
    alone = jc.cross_validate(jc.forest(5, 4), X[:200], Y[:200])
    np.testing.assert_allclose(cv.out_of_fold(4), alone.out_of_fold(), atol=1e-6)
    assert cv.params(4, 0).out_of_bag_error == alone.params(0, 0).out_of_bag_error


def test_a_random_search_is_one_program_and_equals_separate_fits():
    rows = [(3, "sqrt", 0.0), (None, 0.5, 0.01), (6, None, 0.05), (2, 2, 0.0)]
    points = [
        {"trees": 4, "depth": depth, "features": features, "min_leaf": least}
        for depth, features, least in rows
    ]
    grid = jc.candidates(jc.forest, points)
    assert len(families(grid.models)) == 1
    cv = jc.cross_validate(grid, X[:200], Y[:200])
    alone = jc.cross_validate(grid.models[2], X[:200], Y[:200])
    np.testing.assert_allclose(cv.out_of_fold(2), alone.out_of_fold(), atol=1e-6)
    assert [int(cv.params(candidate, 0).members.level.max()) for candidate in (0, 3)] == [3, 2]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not library.in_use(), reason="needs the CPU kernels, on Linux")
def test_memory_follows_the_nodes_grown():
    """Room for all possible nodes would take 3 GB. These trees have a few dozen."""
    script = """
import numpy as np, jaxclass as jc
from benchmarks.ours import peak_bytes
y = np.arange(50_000) % 20
assert jc.fit(jc.forest(300), y[:, None], y).params.members.left.shape == (300, 39)
print(peak_bytes())
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 1e9


def test_forests_that_would_not_fit_in_memory_are_fitted_again_when_asked_for(monkeypatch):
    grid = jc.grid(jc.forest, trees=20, min_leaf=[0.0, 1e-3, 2e-3])
    kept = jc.cross_validate(grid, X[:200], Y[:200])
    monkeypatch.setattr("jaxclass.engine.resources._ENOUGH_FOR_A_CPU", 500_000)
    dropped = jc.cross_validate(grid, X[:200], Y[:200])
    assert kept._outcomes.has_all_params
    assert not dropped._outcomes.has_all_params
    np.testing.assert_array_equal(dropped.scores["auc"], kept.scores["auc"])
    np.testing.assert_array_equal(dropped.params(1, 3).members.left, kept.params(1, 3).members.left)
