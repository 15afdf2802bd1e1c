import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn import metrics as theirs

from jaxclass import metrics
from jaxclass.selection.scoring import METRICS, row_losses

SCALARS = [name for name in metrics.__all__ if name not in ("confusion_matrix", "error_coverage")]


def expected(scores, y, weight):
    p, guess, classes = softmax(scores, 1), scores.argmax(1), scores.shape[1]
    truth, ranking = (y, p[:, 1]) if classes == 2 else (np.eye(classes)[y], p)
    weighted = {"sample_weight": weight}
    return {
        "error": theirs.zero_one_loss(y, guess, **weighted),
        "log_loss": theirs.log_loss(y, p, **weighted),
        "brier": theirs.mean_squared_error(truth, ranking, **weighted) * (1 if classes == 2 else classes),
        "balanced_error": 1 - theirs.balanced_accuracy_score(y, guess, **weighted),
        "f1": theirs.f1_score(y, guess, average="binary" if classes == 2 else "macro", **weighted),
        "auc": theirs.roc_auc_score(truth, ranking, **weighted),
        "average_precision": theirs.average_precision_score(truth, ranking, **weighted),
        "confusion_matrix": theirs.confusion_matrix(y, guess, **weighted),
    }


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(5))
def test_weighted_metrics_with_ties_match_scikit_learn(classes, seed):
    random = np.random.default_rng(seed)
    scores = random.normal(size=(12, classes))[random.integers(0, 12, 80)]
    y, weight = random.integers(0, classes, 80), random.random(80) * (random.random(80) > 0.2)
    for name, value in expected(scores, y, weight).items():
        ours = jax.jit(getattr(metrics, name))(scores, y, weight)
        np.testing.assert_allclose(ours, value, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", SCALARS)
def test_nan_counts_only_with_weight(name):
    metric, h, y = jax.jit(getattr(metrics, name)), np.array([1.0, -1, 2, np.nan]), np.array([1, 0, 0, 1])
    assert np.isnan(metric(h, y, np.ones(4)))
    assert metric(h, y, np.array([1.0, 1, 1, 0])) == pytest.approx(float(metric(h[:3], y[:3])))


def test_signed_labels_and_bare_predictions():
    h = np.array([2.0, -1.0, 0.0, 3.0])
    assert metrics.error(h, np.array([1, -1, 1, -1])) == metrics.error(h, np.array([1, 0, 1, 0])) == 0.5


def test_auc_ranks_scores_whose_posteriors_round_to_1():
    assert metrics.auc(np.array([40.0, 50.0, 60.0]), np.array([0, 1, 1])) == 1


def test_confident_classes_are_ranked_by_their_log_odds():
    random = np.random.default_rng(0)
    y = random.integers(0, 4, 80)
    scores = (100 * (random.normal(size=(80, 4)) + np.eye(4)[y])).astype(np.float32)
    odds = np.column_stack([scores[:, c] - logsumexp(np.delete(scores, c, 1), 1) for c in range(4)])
    for name, peer in (("auc", theirs.roc_auc_score), ("average_precision", theirs.average_precision_score)):
        ours = jax.jit(getattr(metrics, name))(scores, y, np.ones(80))
        assert ours == pytest.approx(peer(np.eye(4)[y], odds), abs=1e-6)


def test_millions_of_weights_add_up_as_in_float64():
    """The rows repeat 80 distinct ones, so the answer is that of those 80, by their counts."""
    random = np.random.default_rng(0)
    scores = random.normal(size=(80, 2)).astype(np.float32)
    y = random.integers(0, 2, 80)
    rows = np.sort(random.integers(0, 80, 2_000_000))
    weight = np.full(len(rows), 0.1, np.float32)
    wanted = expected(scores.astype(float), y, 0.1 * np.bincount(rows))
    measure = jax.jit(lambda *rows: {name: getattr(metrics, name)(*rows) for name in wanted})
    for name, ours in measure(scores[rows], y[rows], weight).items():
        np.testing.assert_allclose(ours, wanted[name], rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("unit", [1e-30, 1e37])
def test_the_unit_of_the_weights_changes_no_mean(unit):
    h = np.linspace(-9, 9, 80, dtype=np.float32)
    y = np.arange(80) % 2
    loss = jax.jit(metrics.log_loss)(h, y, np.full(80, unit))
    assert loss == pytest.approx(np.logaddexp(0, (1 - 2 * y) * h).mean(), rel=1e-6)


def test_a_mean_that_is_summed_in_float64_has_its_derivatives():
    h = np.array([0.5, -1, 2], np.float32)
    y = np.array([1, 0, 0])
    share = np.array([0.5, 0.3, 0.2], np.float32)
    p = 1 / (1 + np.exp(-h))
    gradient = jax.jit(jax.grad(jax.jit(metrics.log_loss)))(h, y, 7 * share)
    np.testing.assert_allclose(gradient, share * (p - y), rtol=1e-5)
    hessian = jax.jit(jax.hessian(metrics.log_loss))(h, y, 7 * share)
    np.testing.assert_allclose(hessian, np.diag(share * p * (1 - p)), rtol=1e-5)


def test_float64_scores_are_not_rounded_into_ties():
    y = np.array([0, 1, 1])
    assert metrics.auc(1 - np.array([3e-12, 2e-12, 1e-12]), y) == 1
    assert metrics.error(1e9 + np.eye(2)[y], y) == 0
    assert jax.jit(lambda: metrics.f1(1e9 + np.eye(2)[y], y))() == 1


def test_unequal_lengths_are_refused():
    with pytest.raises(ValueError, match=r"\(3, 2\), \(2,\)"):
        metrics.error(np.zeros(3), np.zeros(2, int))


@pytest.mark.parametrize("k", [1, 2, 5])
def test_top_k_error(k):
    random = np.random.default_rng(k)
    scores, y, weight = random.normal(size=(60, 8)), np.arange(60) % 8, random.uniform(size=60)
    expected = 1 - theirs.top_k_accuracy_score(y, scores, k=k, sample_weight=weight)
    assert metrics.top_k_error(scores, y, weight, k=k) == pytest.approx(expected, abs=1e-6)


def test_ties_do_not_flatter_the_top_five():
    assert metrics.top5_error(np.zeros((100, 10)), np.arange(100) % 10) == pytest.approx(0.5)


def test_nan_spoils_the_error_coverage_curve_only_with_weight():
    h, y = np.array([1.0, -1, 2, np.nan]), np.array([1, 0, 0, 1])
    assert np.isnan(metrics.error_coverage(h, y, np.ones(4))[1]).all()
    assert metrics.error_coverage(h, y, np.array([1.0, 1, 1, 0]))[2][-1] == pytest.approx(1 / 3)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("name", ["error", "log_loss"])
def test_the_hosts_row_losses_are_the_metrics_terms(name, classes):
    random = np.random.default_rng(classes)
    scores = np.float32(random.normal(size=(60, classes)) * random.choice([0, 1, 50], (60, 1)))
    scores[np.arange(20), random.integers(classes, size=20)] = [np.inf, -np.inf, np.nan, 1e30] * 5
    y = random.integers(classes, size=60)
    metric = METRICS[name]
    terms = jax.vmap(metric.function)(scores[:, None], y[:, None])
    np.testing.assert_allclose(row_losses(metric, scores, y), terms, rtol=1e-5, atol=1e-7)
