import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

import jaxclass as jc
from tests.support import blobs

TABLE = pd.DataFrame(
    {"$x^$": [1, 1, 1, 1, 3, 3, 3, np.nan], "time\nstamp": 1.7e9 + np.array([0, 1, 2, 3, 0, 1, 2, 3])}
)
LABELS = ["a", "a", "a", "b", "<c>", "<c>", "<c>", "<c>"]


def test_a_tree_as_text():
    fitted = jc.fit(jc.tree(), TABLE, LABELS)
    assert fitted.tree_text().splitlines() == [
        "$x^$ <= 2",
        "|   'time\\nstamp' <= 1700000002.5: a (p = 1.00, 37.5% of the weight)",
        "|   'time\\nstamp' > 1700000002.5: b (p = 1.00, 12.5% of the weight)",
        "$x^$ > 2 or missing: <c> (p = 1.00, 50% of the weight)",
    ]
    assert fitted.tree_text(["u", "v"], depth=1).startswith("u <= 2: a (p = 0.75, 50% of the weight) ...\n")


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([10115, 20095, 50667, 50668, 80331, 90402], "50667.5"),
        ([19510105, 19700611, 19860314, 19860315, 20020820, 20231130], "19860314.5"),
        ([-33.9, 10.5, 48.8561, 48.8564, 52.5, 60.1], "48.85625"),
        ([-3, -2, -0.1, 0.1, 2, 3], "0"),
        ([0, 1e-9, 2e-9, 3e-9, 1, 2], "2.5e-09"),
    ],
)
def test_a_printed_threshold_has_the_digits_of_the_rule(values, shown):
    fitted = jc.fit(jc.tree(1), np.array(values, float)[:, None], [0, 0, 0, 1, 1, 1])
    assert fitted.tree_text().startswith(f"x0 <= {shown}: 0 ")


def test_a_printed_threshold_parts_neighbouring_floats():
    for low in np.random.default_rng(0).uniform(1, 2, 20).astype(np.float32):
        high = np.nextafter(low, np.float32(2))
        fitted = jc.fit(jc.tree(1), np.array([[-9], [0], [low], [high], [5], [9]]), [0, 0, 0, 1, 1, 1])
        assert float(low) <= float(fitted.tree_text().split()[2].rstrip(":")) < float(high)


def test_a_picture_keeps_names_as_text():
    ax = jc.fit(jc.tree(), TABLE, LABELS).plot_tree()
    ax.figure.savefig(io.BytesIO())  # Read as mathematics, $x^$ would not draw.
    pyplot.close(ax.figure)
    assert (len(ax.texts), len(ax.lines)) == (5, 4)
    assert ax.texts[4].get_text().startswith("$x^$ > 2 or missing\n<c>")


@pytest.mark.slow
def test_an_oblique_rule_reads_as_it_acts():
    X = np.random.default_rng(0).normal(size=(200, 2)) + np.array([1000, 0])
    fitted = jc.fit(jc.tree(1, split="oblique"), X, X[:, 0] - X[:, 1] > 1000)
    rule, verdict = fitted.tree_text().splitlines()[1].split(": ")
    goes_right = eval(rule, {"x0": X[:, 0], "x1": X[:, 1]})
    assert rule.count("*") == 2
    np.testing.assert_array_equal(goes_right == verdict.startswith("True"), fitted.predict(X))


@pytest.mark.slow
def test_importances_match_scikit_learn():
    X, y = blobs(60)
    weights = np.random.default_rng(0).uniform(0.5, 2, 60)
    for model, peer in (
        (jc.tree(2), DecisionTreeClassifier(max_depth=2)),
        (jc.adaboost(20), AdaBoostClassifier(n_estimators=20)),
    ):
        fitted = jc.fit(model, pd.DataFrame(X, columns=list("abcd")), y, weights)
        assert list(fitted.importances().index) == list("abcd")
        np.testing.assert_allclose(
            fitted.importances(), peer.fit(X, y, weights).feature_importances_, atol=1e-4
        )
    assert fitted.tree_text(member=0).startswith("abcd"[peer[0].tree_.feature[0]] + " <= ")
    for call, message in (
        (fitted.tree_text, "20 trees; pick one with member="),
        (lambda: fitted.importances(["a"]), "4 names"),
        (lambda: fitted.margins(X, y + 1), "y has the label 2, but the model's classes are"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_real_adaboost_weighs_importances_by_the_gain():
    X, y = blobs(60)
    weights = np.random.default_rng(0).uniform(0.5, 2, 60)
    total = np.zeros(60)
    gains = np.zeros(4)
    for _ in range(6):
        boosted = weights * np.exp((0.5 - y) * total)
        stump = DecisionTreeClassifier(max_depth=1).fit(X, y, boosted)
        gains += boosted.sum() * stump.tree_.compute_feature_importances(normalize=False)
        p = stump.predict_proba(X) + 1e-30
        total += np.clip(np.log(p[:, 1] / p[:, 0]), -8, 8)
    fitted = jc.fit(jc.adaboost(6, variant="real"), X, y, weights)
    np.testing.assert_allclose(fitted.importances(), gains / gains.sum(), atol=1e-4)


def test_names_do_not_pass_a_step_that_mixes_columns():
    X, y = blobs()
    fitted = jc.fit(jc.chain(jc.pca(4), jc.tree(1)), pd.DataFrame(X, columns=list("abcd")), y)
    assert list(fitted.importances().index) == ["x0", "x1", "x2", "x3"]


def test_other_models_are_refused():
    X, y = blobs()
    fitted = jc.fit(jc.logistic(), X, y)
    for call in (fitted.tree_text, fitted.importances, fitted.plot_tree, lambda: fitted.margins(X, y)):
        with pytest.raises(ValueError, match="the model is a Logistic"):
            call()


def test_a_tree_for_each_label_is_refused():
    X, y = blobs()
    fitted = jc.fit(jc.tree(depth=1), X, np.stack([y == 0, X[:, 0] > 0], axis=1))
    with pytest.raises(ValueError, match="one for each label"):
        fitted.tree_text()
