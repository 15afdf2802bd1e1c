import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import average_precision_score, balanced_accuracy_score, f1_score, roc_auc_score

from jaxclass.selection.influence import pseudo_values

NAMES = "balanced_error", "auc", "average_precision", "f1", "micro_f1", "macro_f1"
WHOLE = [slice(None)]


def draw(shape):
    """Scores with ties, labels and weights of 60 rows."""
    random = np.random.default_rng(0)
    y = random.integers(shape[-1], size=(60, *shape[:-1]))
    scores = random.normal(size=(60, *shape)) + (y[..., None] == np.arange(shape[-1]))
    scores[50:] = scores[:10]
    return scores, y, random.uniform(0.5, 2, 60)


def reference(name, scores, y, weight):
    predicted = scores.argmax(-1)
    classes = scores.shape[-1]
    if name.endswith("f1"):
        binary = name == "f1" and classes == 2 and y.ndim == 1
        average = "binary" if binary else "micro" if name == "micro_f1" else "macro"
        return f1_score(y, predicted, average=average, sample_weight=weight)
    if y.ndim == 2:
        return np.mean([reference(name, scores[:, k], y[:, k], weight) for k in range(y.shape[1])])
    if name == "balanced_error":
        return 1 - balanced_accuracy_score(y, predicted, sample_weight=weight)
    area = roc_auc_score if name == "auc" else average_precision_score
    ranked = range(classes) if classes > 2 else [1]
    return np.mean([area(y == c, softmax(scores, 1)[:, c], sample_weight=weight) for c in ranked])


@pytest.mark.parametrize("shape", [(2,), (4,), (3, 2)])
@pytest.mark.parametrize("name", NAMES)
def test_the_mean_is_the_metric_and_the_spread_its_derivative(name, shape):
    scores, y, weight = draw(shape)
    values = pseudo_values(name, scores, y, weight, WHOLE)
    value = reference(name, scores, y, weight)
    assert np.average(values, weights=weight) == pytest.approx(value)

    change = 1e-6 * np.random.default_rng(1).normal(size=60)
    derivative = reference(name, scores, y, weight + change) - value
    linear = np.average(values, weights=weight + change) - value
    typical = 1e-6 * np.linalg.norm(values - value) / weight.sum()
    assert linear == pytest.approx(derivative, abs=0.1 * typical)  # Bessel's correction is up to 5% here.


@pytest.mark.parametrize("name", ["auc", "average_precision"])
def test_rows_are_ranked_within_their_folds(name):
    scores, y, weight = draw((2,))
    folds = [slice(0, 25), slice(25, 60)]
    scores[folds[0], 1] += 9
    expected = np.mean([reference(name, scores[rows], y[rows], weight[rows]) for rows in folds])
    assert np.average(pseudo_values(name, scores, y, weight, folds), weights=weight) == pytest.approx(
        expected
    )
