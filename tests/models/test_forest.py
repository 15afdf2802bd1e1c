import jax
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import jaxclass as jc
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
    posterior = jax.jit(lambda nodes: nodes.posterior(X[-9:]))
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


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.slow
def test_the_number_of_trees_is_a_path():
    cv = jc.cross_validate(jc.grid(jc.forest, trees=range(1, 21), depth=4), X[:200], Y[:200])
    alone = jc.cross_validate(jc.forest(5, 4), X[:200], Y[:200])
    np.testing.assert_allclose(cv.out_of_fold(4), alone.out_of_fold(), atol=1e-6)
    assert cv.params(4, 0).out_of_bag_error == alone.params(0, 0).out_of_bag_error
