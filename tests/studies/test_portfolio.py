import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

import jaxclass as jc
from tests.support import blobs, counts, reviews

EVERY = ["logistic", "lasso", "kernel_svm", "forest", "gradient_boosting", "mlp"]


def families(grid):
    return list(dict.fromkeys(each["model"] for each in grid.settings))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (blobs(), EVERY),
        (blobs(30_000, 50), ["logistic", "lasso", "gradient_boosting"]),
        (reviews(), ["logistic", "gradient_boosting"]),
        (counts(classes=5), ["logistic"]),
    ],
    ids=["small", "large", "prose", "sparse"],
)
def test_families_that_would_be_slow_are_left_out(rows, expected):
    assert families(jc.portfolio(*rows)) == expected


def test_it_can_be_printed_added_to_and_edited_and_ignores_which_row_has_which_label():
    X, y = blobs()
    grid = jc.portfolio(X, y)
    assert grid.settings == jc.portfolio(X, y[::-1]).settings
    assert "forest (1): trees 100" in str(grid)
    edited = grid.where(lambda each: each["model"] == "lasso") + jc.grid(jc.tree, depth=[1, 2])
    assert families(edited) == ["lasso", "tree"]


def test_gaps_in_an_array_are_filled_and_texts_are_weighed():
    X, y = blobs()
    X[3, 1] = np.nan
    assert all(jc.Traits.of(model).takes_missing for model in jc.portfolio(X, y).models)
    frame, y = reviews()
    assert jc.portfolio(list(frame["body"]), y).models[0].steps[0] == jc.tfidf()


@pytest.mark.slow
def test_the_blend_beats_scikit_learns_boosting_on_new_rows():
    X, y = make_moons(2300, noise=0.3, random_state=0)
    cv = jc.cross_validate(jc.portfolio(X[:300], y[:300]), X[:300], y[:300], 3, metric="log_loss")
    theirs = HistGradientBoostingClassifier(max_iter=40).fit(X[:300], y[:300]).predict_proba(X[300:])
    assert log_loss(y[300:], cv.blend().predict_proba(X[300:])) < log_loss(y[300:], theirs)
