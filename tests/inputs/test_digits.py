"""What float32 would lose is kept, by every entry point, without being asked for."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import expit, softmax

import jaxclass as jc
from jaxclass.core.data import narrowed_scores
from jaxclass.engine import resources
from jaxclass.engine.tiles import TilePrograms
from jaxclass.inputs.task import read_task
from tests.support import blobs, newton, scaled_logistic

RANDOM = np.random.default_rng(0)
TOOK = RANDOM.exponential(60, 300).round()
Y = (RANDOM.random(300) < expit((TOOK - 60) / 15)) * 1
TIMES = 1.7e9 + RANDOM.uniform(0, 2e8, (300, 1)).round() + np.c_[0 * TOOK, TOOK]
GRID = jc.grid(jc.logistic, l2=[0.1, 0.01])


def exact_posteriors(rows, l2):
    """From the same problem, in the coordinates (end + start, end - start) / sqrt(2)."""
    turned = np.c_[TIMES.sum(1) - 3.6e9, TOOK] / np.sqrt(2)
    w, b = newton(turned[rows], Y[rows], l2)
    return expit(turned @ w - b)


@pytest.mark.slow
def test_a_minute_between_two_unix_times_is_fitted_predicted_and_saved(tmp_path):
    fitted = jc.fit(jc.logistic(0.01), TIMES, Y)
    np.testing.assert_allclose(fitted.predict_proba(TIMES)[:, 1], exact_posteriors(Y >= 0, 0.01), atol=5e-3)
    assert fitted.predict_proba(TIMES).dtype == np.float32
    fitted.save(tmp_path / "model")
    np.testing.assert_array_equal(jc.load(tmp_path / "model").scores(TIMES), fitted.scores(TIMES))


@pytest.mark.slow
def test_folds_refits_and_training_scores_keep_those_digits(tmp_path, monkeypatch):
    X = TIMES.copy()
    cv = jc.cross_validate(GRID, X, Y, 3, checkpoint=tmp_path)
    X[:] = 0
    training = np.asarray(cv.folds.training(0))
    expected = exact_posteriors(training, 0.01)
    np.testing.assert_allclose(cv.out_of_fold(1)[~training, 1], expected[~training], atol=5e-3)
    assert cv.training_scores()[1, 0] == pytest.approx(
        np.mean((expected > 0.5)[training] != Y[training]), abs=0.006
    )
    assert np.mean(cv.refit().predict(TIMES) != Y) < 0.2
    monkeypatch.setattr(TilePrograms, "__call__", lambda *_: pytest.fail("a tile ran"))
    resumed = jc.cross_validate(GRID, TIMES, Y, 3, checkpoint=tmp_path)
    np.testing.assert_array_equal(resumed.out_of_fold(), cv.out_of_fold())


@pytest.mark.slow
def test_the_other_entry_points_keep_them_too():
    model = jc.logistic(0.01)
    frame = pd.DataFrame({"start": TIMES[:, 0], "end": TIMES[:, 1], "kind": ["a", "b"] * 150})
    assert jc.cross_validate(model, frame, Y, jc.split(Y)).test().value < 0.2
    assert jc.approximate_loo(model, TIMES, Y, metric="auc").scores["auc"].mean() > 0.9
    assert jc.permutation_test(model, TIMES, Y, 3).score < 0.2
    assert jc.tune_by_gradient(jc.logistic, {"l2": 0.1}, *prices(), steps=2).loss < 0.4


@pytest.mark.slow
def test_rows_that_a_fold_does_not_use_cost_it_no_digits():
    x = np.random.default_rng(1).normal(size=(300, 2))
    y = x[:, 0] > 0.3 * x[::-1, 1]
    folds = [(np.arange(50), np.arange(50, 100))]
    near, far = (
        jc.cross_validate(jc.logistic(0.01), x + shift * (np.arange(300) >= 100)[:, None], y, folds)
        for shift in (0, 1e9)
    )
    np.testing.assert_allclose(far.out_of_fold(), near.out_of_fold(), atol=5e-3)


def prices():
    """Two columns whose difference, the signal, is too small for a float32 solver to resolve."""
    common = np.random.default_rng(2).uniform(0, 4e6, 300).round()
    return np.c_[common, common + TOOK], Y


@pytest.mark.slow
def test_only_candidates_that_need_it_are_run_again_and_a_checkpoint_keeps_both_tries(tmp_path, monkeypatch):
    X, y = prices()
    grid = GRID + jc.tree(1)
    cv = jc.cross_validate(grid, X, y, 3, checkpoint=tmp_path)
    assert cv.converged.all()
    assert (cv.params(1, 0).w.dtype, cv.params(2, 0).threshold.dtype) == (np.float64, np.float32)
    for fold in range(3):
        rows = np.asarray(cv.folds.training(fold))
        w, _ = newton(np.c_[X.sum(1), TOOK][rows] / np.sqrt(2), y[rows], 0.01)
        np.testing.assert_allclose(cv.params(1, fold).w, np.array([-1, 1]) * w[1] / np.sqrt(2), rtol=0.02)
    monkeypatch.setattr(TilePrograms, "__call__", lambda *_: pytest.fail("a tile ran"))
    resumed = jc.cross_validate(grid, X, y, 3, checkpoint=tmp_path)
    np.testing.assert_array_equal(resumed.scores["log_loss"], cv.scores["log_loss"])


def test_with_no_room_for_float64_the_first_try_stands_and_is_flagged(monkeypatch):
    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr("jaxclass.inputs.task.Float64Source._read_again", refuse)
    with pytest.warns(jc.FitWarning, match="did not converge"):
        assert not jc.cross_validate(GRID, *prices(), 3).converged.all()


def test_an_x_that_was_changed_since_is_not_read_again():
    X, y = blobs()
    task = read_task([jc.logistic()], X, y, 2)[0]
    before = X.copy()
    X[5] = 7
    np.testing.assert_allclose(task.float64_X(), before, rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_tables_stay_in_float32(seed):
    random = np.random.default_rng(seed)
    n = 10 ** (1 + seed)
    columns = [
        random.normal(60, 1, n),
        random.lognormal(16, 1, n),
        random.lognormal(16, 2, n).round(2),
        random.uniform(1.5e9, 1.7e9, n).round(),
        random.integers(1990, 2025, n),
        random.integers(9, size=n) * 0.1 + random.integers(9, size=n) * 0.1,
        np.where(random.random(n) < 0.2, np.nan, random.random(n)),
    ]
    assert not read_task([jc.tree()], np.transpose(columns), np.arange(n) % 2, 2)[0].needs_float64


@pytest.mark.slow
def test_a_users_map_gets_every_digit_of_a_time():
    late = TIMES[:, 0] % 60 >= 30
    fitted = jc.fit(jc.chain(jc.feature_map(lambda z: z % 60), jc.logistic()), TIMES[:, :1], late)
    np.testing.assert_array_equal(fitted.predict(TIMES[:, :1]), late)


@pytest.mark.slow
def test_small_principal_components_survive_beside_a_large_one():
    X, y = blobs()
    X[:, 0] = 6e4 + 2e4 * X[:, 0]
    components, _ = jc.fit(jc.chain(jc.pca(4), jc.logistic(0.1)), X, y).params
    exact = np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2 / len(X)
    np.testing.assert_allclose(components.variances, exact, rtol=1e-4)


def test_huge_scores_keep_their_posteriors_in_float32():
    scores = np.array([[1e9, -1e9, 1e9 + 4], [1, 2, 3]])
    np.testing.assert_allclose(softmax(narrowed_scores(scores, np.float32), 1), softmax(scores, 1), atol=1e-6)


def test_the_pure_layer_says_that_it_cannot_keep_them():
    with pytest.warns(jc.FitWarning, match="jax_enable_x64"):
        jc.data(TIMES, Y)


@pytest.mark.parametrize(("total", "dtype"), [(1, float), (0.3, float), (-1e12 / 7, float), (1, np.float32)])
def test_a_column_that_varies_only_by_rounding_is_constant(total, dtype):
    X, y = blobs()
    shares = np.random.default_rng(0).dirichlet(np.ones(5), len(X)).astype(dtype)
    X = np.c_[X[:, :3].astype(dtype), (shares * dtype(total)).sum(1)]
    assert np.ptp(X[:, 3]) > 0
    assert abs(jc.fit(scaled_logistic(0.1), X, y).coefficients().iloc[3]) < 1e-4
    for given in (X, csr_array(X)):
        assert np.ptp(np.asarray(jc.as_array(jc.data(given, y).X.base))[:, 3]) == 0


def test_whole_numbers_are_never_noise_and_a_tiny_column_may_hold_a_code():
    X, y = blobs()
    X[:, 0] = 2**52 + y
    X[:, 1] = 1 + 1e-13 * X[:, 1]
    X[7, 1] = 999999999
    stored = np.asarray(read_task([jc.logistic()], X, y, 2)[0].data.X.base)
    np.testing.assert_array_equal(stored[:, 0] - stored[:, 0].min(), y)
    assert len(np.unique(stored[:, 1])) == len(np.unique(X[:, 1]))


def test_one_fit_of_too_much_is_refused_before_it_runs(monkeypatch):
    monkeypatch.setattr(resources, "free_on_device", lambda where: 20_000)
    with pytest.raises(MemoryError, match=r"the fit needs [\d,]+ bytes beside X.* 20,000 free"):
        jc.fit(jc.kernel_svm(), *blobs())
