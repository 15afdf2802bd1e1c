"""How lanes are grouped changes the cost, never the answer."""

import jax
import numpy as np
import pytest

import jaxclass as jc
from jaxclass.engine import cache
from tests.support import KEY, TIGHT, NearestMean, blobs, compilations, focal, scaled_logistic

SEVEN = jc.grid(jc.logistic, l2=np.logspace(0, -3, 7), tolerance=TIGHT)


@pytest.mark.parametrize("lanes", [1, 4, 15])
@pytest.mark.slow
def test_remainder_tiles_equal_one_tile(lanes):
    whole, tiled = (jc.cross_validate(SEVEN, *blobs(), max_lanes=size) for size in (35, lanes))
    np.testing.assert_allclose(tiled.scores["log_loss"], whole.scores["log_loss"], atol=1e-4)
    np.testing.assert_allclose(tiled.params(6, 4).w, whole.params(6, 4).w, atol=1e-3)


def test_a_grid_may_repeat_one_value():
    cv = jc.cross_validate(jc.grid(jc.logistic, l2=[0.1] * 7), *blobs())
    alone = jc.cross_validate(jc.logistic(0.1), *blobs())
    np.testing.assert_allclose(cv.scores["log_loss"], alone.scores["log_loss"].repeat(7, 0), atol=1e-5)


@pytest.mark.slow
def test_a_hand_written_nested_vmap_gives_the_same_scores():
    X, y = blobs()
    data, l2 = jc.data(X, y), np.logspace(0, -3, 7)
    folds = jc.kfold(data, 5, seed=0)

    def lane(weight, l2):
        model = jc.logistic(l2, tolerance=TIGHT)
        params, _ = model.fit(data.replace(weight=weight), KEY)
        scores = model.apply(params, data.X)
        return jc.metrics.error(scores, data.y, 1 - weight), jc.metrics.log_loss(scores, data.y, 1 - weight)

    weights = 1.0 * jax.vmap(folds.training)(np.arange(5))
    error, log_loss = jax.jit(jax.vmap(jax.vmap(lane, (0, None)), (None, 0)))(weights, l2)
    cv = jc.cross_validate(SEVEN, X, y, folds=5, seed=0)
    np.testing.assert_allclose(cv.scores["error"], error, atol=1e-6)
    np.testing.assert_allclose(cv.scores["log_loss"], log_loss, atol=1e-4)


@pytest.mark.slow
def test_ragged_and_shuffled_paths_keep_their_places():
    X, y = blobs()
    rows = [(0.01, 0.0), (0.1, 2.0), (1.0, 0.0), (0.001, 0.0), (0.01, 0.0), (0.003, 1.0), (0.1, 0.0)]
    settings = [{"loss": focal, "l2": l2, "gamma": gamma, "tolerance": TIGHT} for l2, gamma in rows]
    grid = jc.candidates(jc.linear, settings)
    cv = jc.cross_validate(grid, X, y, folds=2, max_lanes=4)
    for index, model in enumerate(grid.models):
        alone = jc.fit(model, X, y, cv.folds.training(1))
        np.testing.assert_allclose(cv.params(index, 1).w, alone.params.w, atol=1e-3)


def test_new_values_seed_and_labels_compile_nothing(monkeypatch):
    X, y = blobs()
    monkeypatch.setenv("JAXCLASS_CACHE", "")
    monkeypatch.setattr(cache, "_PROGRAMS", cache.Recent())
    with compilations() as first:
        jc.cross_validate(jc.grid(scaled_logistic, l2=np.logspace(0, -3, 7)), X, y).refit()
    with compilations() as second:
        grid = jc.grid(scaled_logistic, l2=[9, 5, 4, 3, 2, 1, 0.1], tolerance=1e-3)
        jc.cross_validate(grid, X[::-1], np.where(X[:, 0] > 1, "b", "a"), seed=9).refit()
    assert first
    assert not second


def test_random_keys_depend_on_seed_and_fold_alone():
    @jc.model
    class Dice:
        unused: float = 0.0

        def fit(self, data, key):
            return jax.random.normal(key, (2,)), jc.Info()

        def apply(self, params, X):
            return X[:, :2] * params

    def draws(**options):
        cv = jc.cross_validate(jc.grid(Dice, unused=[0.0, 1.0]), *blobs(), **options)
        return np.array([[cv.params(candidate, fold)[0] for fold in range(5)] for candidate in range(2)])

    whole = draws()
    assert len(np.unique(whole)) == 5
    np.testing.assert_array_equal(draws(max_lanes=2), whole)
    assert not np.isin(draws(seed=1), whole).any()


def test_tiles_shrink_to_max_bytes_and_results_are_remade_on_demand():
    X, y = blobs(4000, 4)
    grid = jc.grid(NearestMean, shrink=np.linspace(0, 0.9, 30))
    roomy, tight = (jc.cross_validate(grid, X, y, max_bytes=size) for size in (None, 150_000))
    tiles = tight._outcomes.plan(tight._outcomes.families[0])
    assert np.prod(tiles.shape) < 25
    assert len(tight._outcomes._kept) < 5
    for name in ("error", "auc"):
        np.testing.assert_allclose(tight.scores[name], roomy.scores[name], atol=1e-6)
    np.testing.assert_allclose(tight.out_of_fold(), roomy.out_of_fold(), atol=1e-6)
    np.testing.assert_allclose(tight.params(20, 3), roomy.params(20, 3), atol=1e-6)


def test_a_budget_too_small_for_one_fit_is_refused():
    with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes.*max_bytes is 10"):
        jc.cross_validate(NearestMean(), *blobs(), max_bytes=10)


@pytest.mark.slow
def test_folds_that_standardize_do_not_copy_X():
    X, y = blobs(40_000, 200)
    cv = jc.cross_validate(scaled_logistic(0.1), X, y, folds=10, max_bytes=X.size * 4 * 1.5)
    assert cv._outcomes.plan(cv._outcomes.families[0]).shape.folds == 10
