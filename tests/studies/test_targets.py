import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit
from sklearn.metrics import f1_score

import jaxclass as jc
from tests.support import TIGHT, NearestMean, blobs, gap, newton

pytestmark = pytest.mark.filterwarnings("ignore:The best")
X = blobs()[0]
RANDOM = np.random.default_rng(1)
Y = 1 * (X @ RANDOM.normal(size=(4, 11)) * np.linspace(0, 2, 11) + RANDOM.logistic(size=(103, 11)) > 0.5)
IDS, L2 = np.arange(103) % 3, [3.0, 0.1, 0.003]
GRID = jc.grid(jc.logistic, l2=L2, tolerance=TIGHT)


def out_of_fold(l2):
    p = np.empty(Y.shape)
    for fold, target in np.ndindex(3, 11):
        w, b = newton(X[fold != IDS], Y[fold != IDS, target], l2)
        p[fold == IDS, target] = expit(X[fold == IDS] @ w - b)
    return p


@pytest.mark.slow
def test_all_targets_share_one_choice():
    cv = jc.cross_validate(GRID, X, scipy.sparse.csr_matrix(Y), IDS, metric="micro_f1")
    np.testing.assert_allclose(cv.out_of_fold(2), out_of_fold(L2[2]), atol=1e-3)
    truth, guess = Y[IDS == 1], cv.out_of_fold(2)[IDS == 1] > 0.5
    for average in ("micro", "macro"):
        assert cv.scores[f"{average}_f1"][2, 1] == pytest.approx(f1_score(truth, guess, average=average))
    assert cv.scores["error"][2, 1] == pytest.approx(np.mean(truth != guess))
    fitted = cv.refit()
    w, b = newton(X, Y[:, 10], cv.best["l2"])
    np.testing.assert_allclose(fitted.scores(X)[:, 10], X @ w - b, atol=5e-3)
    np.testing.assert_array_equal(fitted.predict(X), fitted.predict_proba(X) > 0.5)


@pytest.mark.slow
def test_each_target_may_have_its_own_choice():
    cv = jc.cross_validate(GRID, X, Y, IDS, metric="log_loss", per_target=True)
    p = np.array([out_of_fold(l2) for l2 in L2])
    losses = np.mean([-np.log(np.where(Y, p, 1 - p))[:, fold == IDS].mean(1) for fold in range(3)], 0)
    assert cv.best["l2"] == [L2[index] for index in losses.argmin(0)]
    assert len(set(cv.best["l2"])) > 1
    np.testing.assert_allclose(cv.out_of_fold(), p[losses.argmin(0), :, np.arange(11)].T, atol=1e-3)
    expected = [newton(X, Y[:, target], l2)[0] for target, l2 in enumerate(cv.best["l2"])]
    np.testing.assert_allclose(cv.refit().params.w, expected, atol=2e-3)
    assert "11 targets" in repr(cv)


def test_one_vs_rest_and_class_weights_act_on_each_target():
    fitted = jc.fit(jc.one_vs_rest(jc.logistic(0.1)), X, Y.astype(bool), class_weight="balanced")
    last = type(fitted.params)(*(leaf[10] for leaf in vars(fitted.params).values()))
    assert gap(last, X, Y[:, 10], 0.1, 1 / np.bincount(Y[:, 10])[Y[:, 10]]) < 1e-4


@pytest.mark.parametrize(
    "model", [jc.logistic(), jc.svm(0.1), jc.kernel_svm(1e-3), NearestMean()], ids=range(4)
)
@pytest.mark.slow
def test_a_target_with_no_positives_is_named_and_predicted_0(model):
    labels = pd.DataFrame({"common": Y[:, 9], "once": np.arange(103) == 0, "never": 0})
    with pytest.warns(jc.FitWarning, match="constant: 'once', 'never'"):
        cv = jc.cross_validate(model, X, labels, IDS, metric="macro_f1", per_target=True)
    assert cv.converged.all()
    assert cv.out_of_fold()[:, 2].max() < 1e-9
    with pytest.warns(jc.FitWarning, match="constant: 'never'"):
        assert cv.refit().predict(X).any(0)[[0, 2]].tolist() == [True, False]


def test_rare_labels_are_spread_over_the_folds():
    labels = np.column_stack([Y[:, 0], np.arange(103) < 5, np.arange(103) > 92])
    ids = np.asarray(jc.kfold(jc.data(X, labels), 5).ids[0])
    assert [np.bincount(ids[labels[:, t] == 1]).tolist() for t in (1, 2)] == [[1] * 5, [2] * 5]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (2 * Y - 1, {}, r"row 0, column \d+ has -1"),
        (Y[:, :1], {}, "ravel"),
        (Y[:50], {}, "103 rows, but y has 50"),
        (0 * Y, {}, "only one class"),
        ([["a"], ["a", "b"]] * 51 + [[]], {}, "MultiLabelBinarizer"),
        (Y[:, 0], {"per_target": True}, "needs a matrix"),
    ],
)
def test_bad_labels(y, options, message):
    with pytest.raises(ValueError, match=message):
        jc.cross_validate(GRID, X, y, **options)


def test_the_pure_layer_names_the_wrapper():
    data = jc.data(X, Y)
    with pytest.raises(ValueError, match="each_target"):
        jc.cv_loss(jc.logistic(), data, jc.kfold(data))
    model = jc.each_target(NearestMean())
    expected = jc.cross_validate(model, X, Y).scores["log_loss"].mean()
    assert jc.cv_loss(model, data, jc.kfold(data)) == pytest.approx(expected, rel=1e-5)
