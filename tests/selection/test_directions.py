import functools

import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.metrics

import jaxclass as jc
from jaxclass.selection.scoring import as_metric
from tests.support import Threshold, blobs

X = blobs()[0]
Y = (X[:, 0] > 0).astype(int)
SLOPES = jc.grid(Threshold, slope=[-1.0, 1.0])
CUTS = jc.grid(Threshold, cut=[0.0, 1.0])


def accuracy(scores, y, weight):
    return jnp.average(scores.argmax(-1) == y, 0, weight).mean()


def precision(scores, y, weight):
    return jnp.average(y, weights=weight * scores.argmax(1))


def alarms(scores, y, weight):
    """Blind to the labels, so that neither direction is evident."""
    return jnp.average(scores.argmax(1), weights=weight)


def gini(scores, y, weight):
    return 2 * jc.metrics.auc(scores, y, weight) - 1


@pytest.mark.parametrize(
    ("function", "shape", "sign", "ranks"),
    [
        (accuracy, (2,), -1, False),
        (accuracy, (40,), -1, False),
        (accuracy, (3, 2), -1, False),
        (precision, (2,), -1, False),
        (alarms, (2,), 1, False),
        (gini, (2,), -1, True),
        (lambda *rows: -jc.metrics.log_loss(*rows), (2,), -1, False),
        (lambda *rows: 1 - accuracy(*rows), (2,), 1, False),
    ],
)
def test_made_up_scores_show_what_a_metric_is_like(function, shape, sign, ranks):
    metric = as_metric(function, shape)
    assert (metric.sign, metric.ranks) == (sign, ranks)


@pytest.mark.parametrize("metric", [accuracy, jc.maximize(accuracy)])
def test_the_best_wins_where_larger_is_better(metric):
    cv = jc.cross_validate(SLOPES, X, Y, metric=metric)
    assert cv.best == {"slope": 1}
    assert "Larger accuracy is better" in str(cv)
    assert cv.estimate(metric=metric).value == 1
    assert jc.cross_validate(SLOPES, X, Y).rescore(metric).best == {"slope": 1}


def test_tuned_and_permutation_tests_follow_the_direction():
    assert jc.fit(jc.tuned(SLOPES, metric=jc.maximize(accuracy)), X, Y).model.slope == 1
    test = jc.permutation_test(SLOPES, X, Y, 19, metric=accuracy)
    assert (test.score, test.p) == (1, 0.05)


@pytest.mark.parametrize(
    ("direction", "cut", "word"), [(jc.maximize, 0, "Larger"), (jc.minimize, 1, "Smaller")]
)
def test_a_direction_that_is_not_evident_is_taken_as_given(direction, cut, word):
    cv = jc.cross_validate(CUTS, X, Y, metric=direction(alarms))
    assert cv.best == {"cut": cut}
    assert f"{word} alarms is better" in str(cv)


@pytest.mark.parametrize(
    ("metric", "remedy"),
    [(jc.minimize(accuracy), "jc.maximize"), (jc.maximize(jc.metrics.error), "jc.minimize")],
)
def test_a_direction_that_punishes_perfect_scores_is_refused(metric, remedy):
    with pytest.raises(ValueError, match=f"would choose the worst candidate.*use {remedy}"):
        jc.cross_validate(SLOPES, X, Y, metric=metric)


@pytest.mark.parametrize(
    "metric",
    [
        sklearn.metrics.get_scorer("roc_auc"),
        sklearn.metrics.make_scorer(np.mean),
        sklearn.metrics.accuracy_score,
        functools.partial(sklearn.metrics.fbeta_score, beta=2),
        jc.maximize(sklearn.metrics.f1_score),
    ],
)
def test_scorers_of_scikit_learn_are_refused_by_name(metric):
    with pytest.raises(TypeError, match=r"of scikit-learn.*use one of error"):
        jc.cross_validate(SLOPES, X, Y, metric=metric)
    with pytest.raises(TypeError, match="of scikit-learn"):
        jc.tuned(SLOPES, metric=metric)
