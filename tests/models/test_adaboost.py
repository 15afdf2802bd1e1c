import jax
import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

import jaxclass as jc
from tests.support import KEY, NearestMean, blobs


@pytest.mark.parametrize(("classes", "depth"), [(2, 1), (3, 2)])
@pytest.mark.slow
def test_votes_match_scikit_learn(classes, depth):
    for seed in range(5):
        X, y = blobs(60, 4, classes, seed)
        weights = np.random.default_rng(seed).uniform(0.5, 2, 60)
        fitted = jc.fit(jc.adaboost(20, depth), X, y, weights)
        peer = AdaBoostClassifier(DecisionTreeClassifier(max_depth=depth), n_estimators=20).fit(X, y, weights)
        np.testing.assert_allclose(fitted.params.vote, peer.estimator_weights_, atol=1e-4)
        np.testing.assert_allclose(fitted.params.error, peer.estimator_errors_, atol=1e-5)

        share = sum(
            vote * np.eye(classes)[tree.predict(X)]
            for tree, vote in zip(peer, peer.estimator_weights_, strict=True)
        ) / sum(peer.estimator_weights_)
        true = np.eye(classes, dtype=bool)[y]
        np.testing.assert_allclose(
            fitted.margins(X, y), share[true] - np.where(true, 0, share).max(1), atol=1e-4
        )


@pytest.mark.slow
def test_real_adaboost_adds_up_log_odds():
    X, y = blobs(60)
    weights = np.random.default_rng(0).uniform(0.5, 2, 60)
    fitted, total = jc.fit(jc.adaboost(6, variant="real"), X, y, weights), np.zeros(60)
    for _ in range(6):
        p = (
            DecisionTreeClassifier(max_depth=1)
            .fit(X, y, weights * np.exp((0.5 - y) * total))
            .predict_proba(X)
        )
        total += np.clip(np.log((p[:, 1] + 1e-30) / (p[:, 0] + 1e-30)), -8, 8)
    np.testing.assert_allclose(fitted.scores(X)[:, 1], total, atol=1e-3)


@pytest.mark.slow
def test_nested_spheres():
    """The example of section 10.1 and figure 10.2 in The Elements of Statistical Learning."""
    X = np.random.default_rng(0).normal(size=(12_000, 10))
    y = np.sum(X**2, 1) > 9.34
    stump, discrete, real = (
        np.mean(jc.fit(model, X[:2000], y[:2000]).predict(X[2000:]) != y[2000:])
        for model in (jc.tree(1), jc.adaboost(400), jc.adaboost(400, variant="real"))
    )
    assert stump == pytest.approx(0.46, abs=0.015)
    assert discrete <= 0.13
    assert real <= 0.065


@pytest.mark.parametrize("variant", ["discrete", "real"])
@pytest.mark.slow
def test_boosting_to_zero_error(variant):
    X, _ = blobs()
    for y, rounds in ((X[:, 0] > 0, 1), (X[:, 0] + X[:, 1] > 0, 100)):
        fitted = jc.fit(jc.adaboost(100, variant=variant, bins=128), X, y)
        assert fitted.info.iterations == len(fitted.params.vote) == rounds
        assert np.isfinite(fitted.params.vote).all()
        assert (fitted.margins(X, y) > 0).all()
        np.testing.assert_array_equal(fitted.predict(X), y)


@pytest.mark.slow
def test_chance_stops_at_once_and_leaves_the_prior():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    fitted = jc.fit(jc.adaboost(), X, y)
    assert (fitted.info.iterations, fitted.info.converged) == (0, True)
    np.testing.assert_allclose(fitted.predict_proba(X), 0.5)
    np.testing.assert_array_equal(fitted.margins(X, y), 0)


def test_any_model_can_be_the_base():
    X, y = blobs()
    fitted, weights = jc.fit(jc.adaboost(3, base=NearestMean()), X, y), np.ones(len(y))
    for vote in fitted.params.vote:
        means = np.array([np.average(X[y == c], 0, weights[y == c]) for c in (0, 1)])
        wrong = np.linalg.norm(X[:, None] - means, axis=2).argmin(1) != y
        odds = weights[~wrong].sum() / weights[wrong].sum()
        assert vote == pytest.approx(np.log(odds), abs=1e-4)
        weights *= odds**wrong
    assert fitted.info.iterations == 3


@jc.model
class ImpreciseOnceReweighted(NearestMean):
    def fit(self, data, key):
        means, _ = NearestMean.fit(self, data, key)
        return means, jc.Info(imprecise=data.weight.min() < data.weight.max())


@pytest.mark.parametrize(("rounds", "imprecise"), [(1, False), (2, True)])
def test_an_imprecise_round_is_passed_on(rounds, imprecise):
    model = jc.adaboost(rounds, base=ImpreciseOnceReweighted())
    assert jax.jit(model.fit)(jc.data(*blobs()), KEY)[1].imprecise == imprecise


@pytest.mark.slow
def test_rounds_are_a_path_beside_other_axes():
    X, y = blobs(classes=3)
    cv = jc.cross_validate(jc.grid(jc.adaboost, min_leaf=[0.0, 0.2], rounds=range(1, 31)), X, y)
    held_out = np.asarray(cv.folds.held_out(2))
    alone = jc.fit(jc.adaboost(7, min_leaf=0.2), X[~held_out], y[~held_out])
    np.testing.assert_allclose(cv.out_of_fold(36)[held_out], alone.predict_proba(X[held_out]), atol=1e-5)
    np.testing.assert_allclose(cv.params(36, 2).vote, alone.params.vote, atol=1e-5)


@pytest.mark.slow
def test_each_target_may_choose_its_own_rounds():
    X = np.random.default_rng(0).integers(0, 5, (200, 3))
    Y = np.column_stack([X[:, 0] > 1, (X[:, 1] > 0) & (X[:, 1] < 4)])
    cv = jc.cross_validate(jc.grid(jc.adaboost, rounds=[1, 20]), X, Y, per_target=True)
    assert cv.best == {"rounds": [1, 20]}
    np.testing.assert_array_equal(cv.refit().predict(X), Y)


def test_shrinkage_matches_scikit_learn():
    X, y = blobs(60, 4, 3)
    weights = np.random.default_rng(0).uniform(0.5, 2, 60)
    fitted = jc.fit(jc.adaboost(20, learning_rate=0.3), X, y, weights)
    peer = AdaBoostClassifier(n_estimators=20, learning_rate=0.3).fit(X, y, weights)
    np.testing.assert_allclose(fitted.params.vote, peer.estimator_weights_, atol=1e-4)
    np.testing.assert_array_equal(fitted.predict(X), peer.predict(X))
