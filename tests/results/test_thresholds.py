"""Thresholds against a search by brute force, and the estimates that count their tuning."""

import copy
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot
from sklearn import metrics as sk

import jaxclass as jc
from jaxclass.selection.thresholds import Goal, tune
from tests.support import blobs, real, scaled_logistic

X, Y = blobs()
COST = np.array([[0.0, 1.0], [6.0, 0.5]])
MERITS = {
    "f1": sk.f1_score,
    "mcc": sk.matthews_corrcoef,
    "error": sk.accuracy_score,
    "balanced_error": sk.balanced_accuracy_score,
    "cost": lambda y, said, sample_weight: -np.average(COST[y, said], weights=sample_weight),
}


@pytest.fixture(scope="module")
def cv():
    return jc.cross_validate(jc.grid(jc.logistic, l2=[1.0, 0.1]), X, Y)


def rates(y, said, weight):
    tn, fp, fn, tp = sk.confusion_matrix(y, said, sample_weight=weight).ravel()
    return {"recall": tp / (tp + fn), "specificity": tn / (tn + fp), "precision": tp / max(tp + fp, 1e-9)}


@pytest.mark.parametrize("seed", range(4))
def test_the_threshold_is_the_best_of_all_with_ties_and_weights(seed):
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(40) % 3 == 0).astype(int)
    h = np.round(2 * y + 1.5 * random.normal(size=40)) * (60 if seed % 2 else 1)  # Posteriors round to 1.
    h[np.argmax(y)] = h.max() + 1
    weight = random.integers(1, 4, 40).astype(float)
    scores = np.column_stack([np.zeros(40), h])
    every = [(h > cut).astype(int) for cut in [-np.inf, *np.unique(h)]]

    for name, merit in MERITS.items():
        found = tune(Goal(name, cost=COST if name == "cost" else None), scores, y, weight)
        best = max(merit(y, said, sample_weight=weight) for said in every)
        assert merit(y, (h > found.cut).astype(int), sample_weight=weight) == pytest.approx(best)
    for name, other in {"recall": "specificity", "precision": "recall", "specificity": "recall"}.items():
        ours = rates(y, (h > tune(Goal(name, 0.8), scores, y, weight).cut).astype(int), weight)
        reaching = [each for each in (rates(y, said, weight) for said in every) if each[name] >= 0.8]
        assert ours[name] >= 0.8 and ours[other] == pytest.approx(max(each[other] for each in reaching))


def test_a_refit_keeps_its_threshold_in_every_decision_and_in_no_posterior(cv, tmp_path):
    threshold = cv.threshold(recall=0.97)
    assert sk.recall_score(Y, cv.out_of_fold()[:, 1] > threshold) >= 0.97
    cv.refit(threshold=threshold).save(tmp_path / "model")
    fitted = jc.load(tmp_path / "model")
    plain = cv.refit()
    said = plain.predict_proba(X)[:, 1] > threshold

    def alarms(scores, y, weight):
        return jnp.average(scores.argmax(1), weights=weight)

    assert fitted.threshold == threshold and plain.threshold is None
    assert (fitted.predict(X) == said).all() and (plain.predict(X) != said).any()
    assert (fitted.predict_proba(X) == plain.predict_proba(X)).all()
    assert fitted.evaluate(X, Y).value == pytest.approx(np.mean(said != Y))
    assert fitted.evaluate(X, Y, metric="recall").value == pytest.approx(sk.recall_score(Y, said))
    assert fitted.evaluate(X, Y, metric=alarms).value == pytest.approx(said.mean())
    assert fitted.evaluate(X, Y, metric="log_loss") == plain.evaluate(X, Y, metric="log_loss")
    assert fitted.error_coverage(X, Y)["error"].iloc[-1] == pytest.approx(np.mean(said != Y))
    assert (fitted.plot_confusion(X, Y).images[0].get_array() == sk.confusion_matrix(Y, said)).all()
    pyplot.close("all")


def test_a_plain_number_is_a_threshold_too(cv):
    assert (cv.refit(threshold=0.5).predict(X) == cv.refit().predict(X)).all()
    assert cv.refit(threshold=0).predict(X).all() and not cv.refit(threshold=1).predict(X).any()
    assert cv.estimate(threshold=0.5).value == pytest.approx(cv.estimate().value, abs=1e-6)


def test_a_threshold_survives_copying_and_comes_from_saved_results_too(cv, tmp_path):
    threshold = cv.threshold("mcc")
    for again in copy.deepcopy(threshold), pickle.loads(pickle.dumps(threshold)):
        assert (again, again.cut, again.goal) == (threshold, threshold.cut, threshold.goal)
    cv.save(tmp_path / "results")
    assert jc.load(tmp_path / "results").threshold("mcc") == threshold


def test_the_test_part_is_scored_at_the_threshold():
    parts = jc.split(Y, (0.4, 0.3, 0.3))
    cv = jc.cross_validate(jc.logistic(0.1), X, Y, parts)
    said = cv.refit().predict_proba(X[parts.test])[:, 1] > 0.1
    assert cv.test(threshold=0.1).value == pytest.approx(np.mean(said != Y[parts.test]))


def test_on_noise_the_estimate_does_not_keep_what_tuning_gained():
    tuned, honest = [], []
    for seed in range(30):
        noise = np.random.default_rng(seed).normal(size=X.shape)
        cv = jc.cross_validate(jc.logistic(0.1), noise, Y)
        threshold = cv.threshold("mcc")
        tuned.append(sk.matthews_corrcoef(Y, cv.out_of_fold()[:, 1] > threshold))
        honest.append(cv.estimate(metric="mcc", threshold=threshold, resamples=100).value)
    assert np.mean(tuned) > 0.1 and abs(np.mean(honest)) < 0.05


def test_the_precision_recall_curve_is_scikit_learns(cv):
    fitted = cv.refit()
    h = np.diff(fitted.scores(X))[:, 0]
    ax = fitted.plot_precision_recall(X, Y)
    precision, recall, _ = sk.precision_recall_curve(Y, h)
    np.testing.assert_allclose(ax.lines[0].get_xydata()[1:], np.column_stack([recall, precision])[-2::-1])
    assert f"{sk.average_precision_score(Y, h):.3f}" in ax.get_legend().get_texts()[0].get_text()
    assert cv.plot_precision_recall().get_xlabel() == "recall"
    pyplot.close("all")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda cv: cv.threshold("auc"), "best f1, mcc"),
        (lambda cv: cv.threshold("f1", recall=0.9), "one goal"),
        (lambda cv: cv.threshold(recall=90), "recall must be"),
        (lambda cv: cv.refit(threshold="f1"), "from 0 to 1"),
        (lambda cv: cv.refit(threshold=np.nan), "from 0 to 1"),
        (lambda _: jc.cross_validate(jc.logistic(), *blobs(classes=3)).threshold(), "two classes"),
        (
            lambda cv: cv.estimate(threshold=jc.cross_validate(jc.logistic(9.0), X, Y).threshold()),
            "another result",
        ),
        (lambda _: tune(Goal("precision", 0.9), np.eye(2), np.array([1, 0]), np.ones(2)), "the most is 0.5"),
    ],
)
def test_what_is_no_threshold_is_refused(cv, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(cv)


@pytest.mark.real_data
@pytest.mark.optimized
@pytest.mark.filterwarnings("ignore::jaxclass.FitWarning")
def test_a_wanted_recall_holds_on_the_test_file_of_adult():
    X, y, X_test, y_test = real("adult")
    cv = jc.cross_validate(scaled_logistic(1e-4), X, y)
    fitted = cv.refit(threshold=cv.threshold(recall=0.9))
    assert 0.88 < sk.recall_score(y_test, fitted.predict(X_test), pos_label=cv.classes[1]) < 0.92
