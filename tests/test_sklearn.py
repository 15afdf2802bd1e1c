import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxclass as jc
from jaxclass.sklearn import Classifier
from tests.support import NearestMean, blobs, messy, scaled_logistic

X, Y = blobs()
IDS = np.arange(103) % 3


@jc.model
class Bayes:
    """It compiles in no time for each check's shapes, and heeds the weights of the classes."""

    def fit(self, data, key):
        return (NearestMean().fit(data, key)[0], jnp.log(data.class_totals() / data.weight.sum())), jc.Info()

    def apply(self, params, X):
        return NearestMean().apply(params[0], X) / 100 + params[1]


ROUNDING = "it asks for seven digits, and the arithmetic is float32"
EXCEPTIONS = {f"check_sample_weight_equivalence_on_{kind}_data": ROUNDING for kind in ("dense", "sparse")}


@parametrize_with_checks([Classifier(Bayes())], expected_failed_checks=lambda _: EXCEPTIONS)
@pytest.mark.filterwarnings("ignore::jaxclass.FitWarning")
@pytest.mark.slow
def test_estimator_checks(estimator, check):
    check(estimator)


def test_searches_equal_cross_validate():
    l2, folds = [3.0, 0.01], PredefinedSplit(np.arange(102) % 2)
    ours = jc.cross_validate(jc.grid(scaled_logistic, l2=l2), X[:102], Y[:102], folds).scores["log_loss"]
    search = GridSearchCV(
        Classifier(scaled_logistic(1.0)), {"model__1__l2": l2}, cv=folds, scoring="neg_log_loss", refit=False
    )
    np.testing.assert_allclose(
        -search.fit(X[:102], Y[:102]).cv_results_["mean_test_score"], ours.mean(1), atol=2e-3
    )
    with pytest.raises(ValueError, match="no model__C"):
        Classifier(jc.logistic()).set_params(model__C=1)


def test_pipelines_and_frames():
    ours = jc.cross_validate(jc.chain(jc.standardize(), NearestMean()), X, Y, IDS).scores["error"][0]
    theirs = cross_val_score(
        make_pipeline(StandardScaler(), Classifier(NearestMean())), X, Y, cv=PredefinedSplit(IDS)
    )
    np.testing.assert_allclose(1 - theirs, ours, atol=1e-6)
    frame, y = messy()
    predicted = Classifier(NearestMean()).fit(frame, y).predict(frame.iloc[:, ::-1])
    np.testing.assert_array_equal(predicted, jc.fit(NearestMean(), frame, y).predict(frame))
