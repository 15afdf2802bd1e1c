import numpy as np
import pytest
from sklearn.metrics import log_loss

import jaxclass as jc
from benchmarks import honesty
from tests.support import NearestMean, blobs, messy, scaled_logistic

X, Y = blobs(classes=3)
COLUMNS = jc.grid(honesty.OneFeature, column=range(8))


def caruana(posteriors, y, weight):
    """Greedy selection with replacement, as the paper states it."""
    chosen, history = [], []
    for _ in range(25):
        means = [np.mean([posteriors[each] for each in [*chosen, new]], 0) for new in range(len(posteriors))]
        losses = [np.average(-np.log(mean[np.arange(len(y)), y]), weights=weight) for mean in means]
        chosen.append(np.argmin(losses))
        history.append(min(losses))
    kept = chosen[: np.argmin(np.round(history, 6)) + 1]
    return np.bincount(kept, minlength=len(posteriors)) / len(kept)


@pytest.mark.parametrize("class_weight", [None, {1: 4.0}])
def test_weights_are_caruanas_and_posteriors_the_mean_of_the_refitted_members(class_weight):
    rows, y, _ = honesty.gaussians(np.random.default_rng(0), 100, np.linspace(0.4, 0.9, 8))
    options = {"weights": 1.0 + np.arange(100) % 3, "class_weight": class_weight}
    cv = jc.cross_validate(COLUMNS, rows, y, **options)
    weight = options["weights"] * np.where((y == 1) & bool(class_weight), 4, 1)
    expected = caruana([cv.out_of_fold(each).astype(float) for each in range(8)], y, weight)
    blend = cv.blend()
    assert len(blend.members) > 1
    np.testing.assert_allclose(blend.members["weight"].reindex(range(8), fill_value=0), expected)
    each = [jc.fit(model, rows, y, **options).predict_proba(rows) for model in COLUMNS.models]
    np.testing.assert_allclose(blend.predict_proba(rows), np.tensordot(expected, each, 1), atol=1e-5)


def test_a_blend_of_unlike_families_saves_with_its_members_and_takes_the_raw_table(tmp_path):
    frame, y = messy()
    cv = jc.cross_validate(
        jc.grid(scaled_logistic, l2=[0.01]) + jc.gradient_boosting(30, depth=2), frame, y, 3
    )
    blend = cv.blend()
    blend.save(tmp_path / "model")
    loaded = jc.load(tmp_path / "model")
    assert loaded.members.equals(blend.members)
    assert set(blend.members["model"]) == {"scaled_logistic", "GradientBoosting"}
    assert "weight" in str(loaded) and "<table" in loaded._repr_html_()
    new, labels = messy(seed=1)
    np.testing.assert_array_equal(loaded.predict_proba(new), blend.predict_proba(new))
    found = loaded.evaluate(new, labels, metric="log_loss").value
    assert found == pytest.approx(log_loss(labels, blend.predict_proba(new)), rel=1e-5)
    cv.save(tmp_path / "results")
    assert jc.load(tmp_path / "results").estimate(blend=True) == cv.estimate(blend=True)


def test_with_one_candidate_a_blend_is_that_candidate():
    cv = jc.cross_validate(jc.logistic(0.1), X, Y)
    np.testing.assert_allclose(cv.blend().predict_proba(X), cv.refit().predict_proba(X), atol=1e-6)
    for metric in ("error", "log_loss", "auc"):
        alone = cv.estimate(metric=metric, resamples=200)
        assert cv.estimate(metric=metric, blend=True).value == pytest.approx(alone.value, abs=1e-5)


def test_a_failed_candidate_is_no_member_and_the_test_part_scores_the_blend():
    parts = jc.split(Y)
    grid = jc.grid(NearestMean, shrink=[np.nan, 0.0, 0.5])
    with pytest.warns(jc.FitWarning, match="failed"):
        cv = jc.cross_validate(grid, X, Y, folds=parts)
    blend = cv.blend()
    assert 0 not in blend.members.index
    assert cv.test(blend=True).value == np.mean(blend.predict(X[parts.test]) != Y[parts.test])


@pytest.mark.slow
def test_a_matrix_of_labels_is_blended_and_the_mixture_obeys_the_laws():
    grid = jc.grid(jc.logistic, l2=[0.01]) + jc.grid(NearestMean, shrink=[0.0])
    cv = jc.cross_validate(grid, X, np.column_stack([Y == 0, Y == 1]))
    assert cv.blend().predict(X).shape == (103, 2)
    assert cv.estimate(blend=True).value < 0.4
    jc.testing.check_model(jc.cross_validate(grid, X, Y).blend().model)


@pytest.mark.slow
def test_on_noise_the_estimate_is_not_optimistic():
    means = honesty.blend_on_noise(repeats=20)
    assert abs(means["estimate"] - 0.5) < 0.04
    assert means["covers"] >= 0.85


@pytest.mark.slow
def test_small_folds_hide_no_leak_and_those_of_one_row_are_refused():
    grid, _ = honesty.DESIGNS["features"]
    values = []
    for seed in range(12):
        rows, y, _ = honesty.gaussians(np.random.default_rng(seed), 50, np.zeros(200))
        values.append(jc.cross_validate(grid, rows, y, seed=seed).estimate(blend=True, resamples=40).value)
    assert abs(np.mean(values) - 0.5) < 0.04
    with pytest.raises(ValueError, match="two rows, or groups, in every fold"):
        jc.cross_validate(NearestMean(), X, Y, "loo").estimate(blend=True)
