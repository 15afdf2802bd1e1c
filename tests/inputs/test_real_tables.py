import numpy as np
import pandas as pd
import pytest

import jaxclass as jc
from tests.support import real_folder, scaled_logistic

pytestmark = [pytest.mark.real_data, pytest.mark.filterwarnings("ignore::jaxclass.FitWarning")]
ADULT = [
    "age",
    "work",
    "fnlwgt",
    "school",
    "years",
    "marital",
    "job",
    "relation",
    "race",
    "sex",
    "gain",
    "loss",
    "hours",
    "country",
    "income",
]


@pytest.mark.parametrize(
    ("file", "options", "target", "encoded", "most_error"),
    [
        ("adult/adult.data", {"names": ADULT}, "income", [], 0.155),
        ("titanic.csv", {}, "Survived", ["Name", "Ticket", "Cabin"], 0.22),
        ("penguins_raw.csv", {}, "Species", ["Individual ID"], 0.02),
        ("bank-additional/bank-additional.csv", {"sep": ";"}, "y", [], 0.095),
    ],
)
def test_from_read_csv_to_a_reloaded_model(file, options, target, encoded, most_error, tmp_path):
    X = pd.read_csv(real_folder("tabular") / file, **options)
    y = X.pop(target)
    cv = jc.cross_validate(jc.grid(scaled_logistic, l2=[1e-2, 1e-4]), X, y)
    fitted = cv.refit()
    fitted.save(tmp_path / "model")
    loaded = jc.load(tmp_path / "model")
    assert cv.scores["error"][cv.best_index].mean() < most_error
    assert [name for name, kind in loaded.columns.items() if kind in ("text", "code")] == encoded
    np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    if target == "income":
        test = pd.read_csv(real_folder("tabular") / "adult/adult.test", names=ADULT, skiprows=1)
        assert np.mean(loaded.predict(test) == test["income"].str.rstrip(".")) >= 0.85


@pytest.mark.real_data
def test_real_adaboost_finds_marriage_most_important_on_adult():
    X = pd.read_csv(real_folder("tabular") / "adult/adult.data", names=ADULT)
    y = X.pop("income")
    leading = jc.fit(jc.adaboost(variant="real"), X, y).importances().nlargest(3).index
    assert leading[0] in ("marital", "relation")
    assert "gain" in leading
    assert {"school", "years"} & set(leading)
