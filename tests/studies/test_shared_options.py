"""Every study takes the options of `cross_validate` that make sense for it, and they do the same there."""

import inspect

import numpy as np
import pytest

import jaxclass as jc
from jaxclass.engine.tiles import TilePrograms
from tests.support import NearestMean, blobs, log_objective, newton

X, Y = blobs()
GRID = jc.grid(NearestMean, shrink=[0.0, 0.5])
ROWS = {"weights", "class_weight", "positive", "max_bytes"}
TILES = ROWS | {"groups", "repeats", "max_lanes", "devices", "shard", "checkpoint"}


@pytest.mark.parametrize(
    ("study", "options"),
    [
        (jc.cross_validate, TILES),
        (jc.permutation_test, TILES),
        (jc.learning_curve, TILES),
        (jc.tune_by_gradient, ROWS | {"groups", "repeats"}),
        (jc.fit, ROWS | {"groups", "devices", "shard"}),
        (jc.approximate_loo, ROWS),
    ],
)
def test_the_options_are_there(study, options):
    assert options <= set(inspect.signature(study).parameters)


@pytest.fixture
def calls(monkeypatch):
    """One entry for each call of a tile's programs. The call numbered `calls.stop` is interrupted."""

    class Calls(list):
        stop = None

    made, call = Calls(), TilePrograms.__call__

    def counted(self, *inputs):
        if len(made) == made.stop:
            raise KeyboardInterrupt
        made.append(self)
        return call(self, *inputs)

    monkeypatch.setattr(TilePrograms, "__call__", counted)
    return made


def test_a_permutation_test_resumes_and_grows(tmp_path, calls, monkeypatch):
    monkeypatch.setattr("jaxclass.selection.labelings._together", lambda *_: 5)
    monkeypatch.setattr("jaxclass.engine.running.Tiles.side_by_side", lambda _: 1)

    def run(permutations, **options):
        return jc.permutation_test(GRID, X, Y, permutations, **{"metric": "log_loss"} | options)

    whole = run(29)
    each = len(calls) // 6
    calls.clear()
    calls.stop = 2 * each
    with pytest.raises(KeyboardInterrupt):
        run(19, checkpoint=tmp_path)
    calls.stop = None
    for permutations, parts in ((19, 4), (7, 4), (29, 6), (29, 6)):
        resumed = run(permutations, checkpoint=tmp_path)
        assert len(calls) == parts * each
        assert resumed.score == whole.score
        np.testing.assert_array_equal(resumed.null, whole.null[:permutations])
    for change, name in (({"metric": "brier"}, "metric"), ({"seed": 1}, "seed")):
        with pytest.raises(ValueError, match=f"differs in .*{name}"):
            run(19, checkpoint=tmp_path, **change)


def test_a_larger_test_that_deals_other_folds_takes_nothing_from_the_checkpoint(tmp_path):
    rows = np.r_[np.flatnonzero(Y == 0)[:10], np.flatnonzero(Y == 1)[:10]]
    jc.permutation_test(GRID, X[rows], Y[rows], 99, checkpoint=tmp_path)
    resumed, fresh = (
        jc.permutation_test(GRID, X[rows], Y[rows], 999, checkpoint=each) for each in (tmp_path, None)
    )
    assert resumed.score == fresh.score
    np.testing.assert_array_equal(resumed.null, fresh.null)


def test_a_permutation_checkpoint_sees_a_change_in_the_users_metric(tmp_path):
    def run(factor):
        metric = jc.minimize(lambda *rows: factor * jc.metrics.brier(*rows))
        return jc.permutation_test(GRID, X, Y, 4, metric=metric, checkpoint=tmp_path)

    assert run(1.0).score == run(1.0).score
    with pytest.raises(ValueError, match="your own code"):
        run(2.0)


def test_repeats_of_a_permutation_test_score_like_cross_validation_on_blind_folds():
    found = jc.permutation_test(GRID, X, Y, 19, repeats=2)
    blind = jc.kfold(jc.data(X, 0 * Y, n_classes=2), 5, repeats=2)
    assert found.score == pytest.approx(jc.cross_validate(GRID, X, Y, blind).scores["error"].mean(1).min())
    assert found.p == 0.05
    assert abs(found.null.mean() - 0.5) < 0.06


def test_a_learning_curve_repeats_and_resumes(tmp_path, calls):
    curve = jc.learning_curve(GRID, X, Y, [0.5, 1.0], repeats=2, checkpoint=tmp_path)
    table = jc.cross_validate(GRID, X, Y, repeats=2).table()
    np.testing.assert_allclose(curve[["error", "error_se"]][1::2], table[["error", "error_se"]], atol=1e-6)
    calls.stop = len(calls)
    assert jc.learning_curve(GRID, X, Y, [0.5, 1.0], repeats=2, checkpoint=tmp_path).equals(curve)


@pytest.mark.slow
def test_a_descent_takes_class_weights_and_repeats():
    options = {"class_weight": {1: 4.0}, "repeats": 2}
    descent = jc.tune_by_gradient(jc.logistic, {"l2": 0.1}, X, Y, 3, steps=2, **options)
    cv = jc.cross_validate(jc.logistic(0.1), X, Y, 3, **options)
    assert descent.losses[0] == pytest.approx(cv.scores["log_loss"].mean(), rel=2e-3)
    weight, l2, params = np.where(Y == 1, 4.0, 1), descent.best["l2"], descent.refit().params
    lowest = log_objective(*newton(X, Y, l2, weight), X, Y, l2, weight)
    assert log_objective(params.w, params.b, X, Y, l2, weight) == pytest.approx(lowest, rel=1e-4)


@pytest.mark.parametrize(
    "study",
    [
        lambda **limit: jc.fit(jc.logistic(), X, Y, **limit),
        lambda **limit: jc.approximate_loo(jc.logistic(), X, Y, **limit),
        lambda **limit: jc.tune_by_gradient(jc.logistic, {"l2": 0.1}, X, Y, 3, **limit),
        lambda **limit: jc.learning_curve(GRID, X, Y, **limit),
        lambda **limit: jc.permutation_test(GRID, X, Y, 4, **limit),
    ],
)
@pytest.mark.slow
def test_too_few_bytes_are_refused(study):
    with pytest.raises(MemoryError, match="max_bytes is 10;"):
        study(max_bytes=10)


def test_one_fit_takes_devices_only_for_its_rows():
    with pytest.raises(ValueError, match='shard must be "rows"'):
        jc.fit(jc.logistic(), X, Y, devices="all", shard="lanes")
    with pytest.raises(ValueError, match="has Tree"):
        jc.fit(jc.tree(), X, Y, devices="all")
