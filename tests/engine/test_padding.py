"""Tables of about one size share their programs, and the padding shows nowhere."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxclass as jc
from jaxclass.engine.padding import Ladder, Padding, block_of_rows
from tests.support import TIGHT, blobs, compilations, newton, scaled_logistic

pytestmark = pytest.mark.filterwarnings("ignore:The best")


def whole_job(n=103, d=4, values=6, **options):
    X, y = blobs(n, d, seed=n)
    cv = jc.cross_validate(jc.grid(scaled_logistic, l2=np.logspace(0, -3, values)), X, y, **options)
    str(cv)
    cv.scores["auc"], cv.out_of_fold(), cv.training_scores(), cv.error_coverage()
    fitted = cv.refit()
    fitted.predict(X[: n // 2], abstain_below=0.1), fitted.predict_proba(X[:1]), fitted.evaluate(X, y)


def test_edits_compile_nothing():
    whole_job()
    with compilations() as events:
        whole_job(n=97)
        whole_job(n=128, d=7)
        whole_job(d=1, values=2)
        whole_job(values=23)
        for folds in (2, 3, 10):
            whole_job(folds=folds)
        whole_job(class_weight="balanced")
        whole_job(class_weight={0: 3}, weights=np.arange(103) % 3)
    assert events == []


def test_edits_of_a_frame_compile_nothing():
    def job(n, kinds):
        X, y = blobs(n)
        frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 1, np.nan, X[:, 1])})
        frame["kind"] = pd.Categorical(np.arange(n) % kinds)
        return jc.cross_validate(jc.grid(scaled_logistic, l2=[1, 0.1]), frame, y).refit().predict(frame)

    job(103, 3)
    with compilations() as events:
        job(111, 5)
    assert events == []


@pytest.mark.parametrize("seed", range(4))
def test_padded_fits_are_those_of_the_table_itself(seed):
    random = np.random.default_rng(seed)
    n, d, folds = random.integers([97, 1, 2], [129, 9, 9])
    X, y = blobs(n, d, seed=seed)
    weights = random.integers(0, 4, n)
    l2 = np.logspace(0, -3, 2 + 2 * seed)
    grid = jc.grid(jc.logistic, l2=l2, tolerance=TIGHT)
    cv = jc.cross_validate(grid, X, y, folds, weights=weights, class_weight={1: 2})
    assert cv.scores["error"].shape == cv.info.iterations.shape == (len(l2), folds)
    assert (cv.folds.ids.shape, cv.out_of_fold().shape) == ((1, n), (n, 2))
    for fold in range(folds):
        w, _ = newton(X, y, l2[-1], weights * (1 + y) * (np.asarray(cv.folds.ids[0]) != fold))
        np.testing.assert_allclose(cv.params(-1, fold).w, w, atol=1e-3)
        assert cv.params(-1, fold).w.shape == (d,)
    assert cv.refit().params.w.shape == (d,)


def test_parameters_of_rows_have_the_tables_length():
    X, y = blobs()
    cv = jc.cross_validate(jc.svm(0.1), X, y)
    assert cv.params(0, 0).multipliers.shape == cv.refit().params.multipliers.shape == (103,)


def test_a_users_metric_sees_no_padding():
    def careless(scores, y, weight):
        return jnp.mean(scores.argmax(1) != y)

    cv = jc.cross_validate(jc.logistic(0.1), *blobs(100), metric=careless)
    np.testing.assert_allclose(cv.scores["careless"], cv.scores["error"], atol=1e-6)


def test_too_few_rows_are_refused_by_their_own_number():
    with pytest.raises(ValueError, match=r"shape \(7, 14\)"):
        jc.fit(jc.chain(jc.polynomial(), jc.pca(10), jc.logistic()), *blobs(7))


@pytest.mark.parametrize("rungs", [1, 2, 4, 16])
def test_a_ladder_adds_at_most_one_step(rungs):
    sizes = np.arange(1, 5000)
    padded = np.array([Ladder(rungs).above(int(size)) for size in sizes])
    assert np.all((sizes <= padded) & (padded < sizes * (1 + 1 / rungs) + 1))
    assert len(set(padded[2048:4096])) == rungs


def test_large_jobs_are_padded_by_under_a_tenth():
    traits = jc.Traits.of(jc.logistic())
    for n, d in np.random.default_rng(0).integers([20_000, 100], [10**5, 2000], (50, 2)).tolist():
        X = np.broadcast_to(np.float32(0), (n, d))
        padding = Padding.of(traits, jc.Data(X, np.zeros(n, int), np.ones(n)), fits=100)
        assert n * d <= (padding.rows or n) * (padding.columns or d) < 1.04 * n * d


def test_predictions_on_any_number_of_rows_take_few_programs():
    assert len({block_of_rows(n, 30, 2**22) for n in range(1, 60_000)}) == 2


class Centre(NamedTuple):
    mean: jax.Array

    def with_columns(self, count):
        return Centre(np.pad(self.mean, [(0, 0)] * (self.mean.ndim - 1) + [(0, count)])[..., :count])


@jc.model
class Centred:
    flaw: str = "none"

    traits = jc.Traits(padded_rows=True, padded_columns=True)

    def fit(self, data, key):
        mean = data.weight @ data.X / data.weight.sum()
        return mean if self.flaw == "no method" else Centre(mean), jc.Info()

    def apply(self, params, X):
        mean = params if self.flaw == "no method" else params.mean
        return (X - mean) / (X.shape[1] if self.flaw == "counts columns" else 1)


def test_check_model_holds_a_model_to_its_claim():
    jc.testing.check_model(Centred())
    with pytest.raises(AssertionError, match=r"padding changes nothing.*outputs differ"):
        jc.testing.check_model(Centred("counts columns"))
    with pytest.raises(AssertionError, match=r"padding changes nothing.*with_columns"):
        jc.testing.check_model(Centred("no method"))


def test_a_users_model_that_claims_it_shares_programs_too():
    def fit(n, d):
        return jc.cross_validate(jc.chain(Centred(), jc.logistic(0.1)), *blobs(n, d)).params(0, 0)

    fit(103, 4)
    with compilations() as events:
        centre, _ = fit(110, 6)
    assert "backend_compile_duration" not in dict(events)
    assert centre.mean.shape == (6,)
