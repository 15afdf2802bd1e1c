import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, softmax

import jaxclass as jc
from jaxclass.engine.tiles import TilePrograms
from tests.support import Threshold, blobs, messy, scaled_logistic

pytestmark = pytest.mark.filterwarnings("ignore:The best")
X, Y = blobs()
X = X * [1, 30, 0.01, 2] + 3
PATH = jc.grid(scaled_logistic, l2=0.0, l1=[0.6, 0.1, 0.01])


def held_out_predictions(cv, table, X):
    """Each row's h, from the column of the fold that held it out."""
    fold = np.asarray(cv.folds.ids)[0]
    return (X @ table.to_numpy()[:-1] + table.to_numpy()[-1])[np.arange(len(X)), fold]


def test_a_fold_is_a_classifier_on_its_rows_and_survives_saving(tmp_path):
    frame, y = messy()
    frame = frame.drop(columns="day")
    cv = jc.cross_validate(PATH, frame, y, 3)
    training = np.asarray(cv.folds.training(2))
    alone = jc.fit(PATH.models[1], frame, y, training * 1.0).coefficients()
    pd.testing.assert_series_equal(cv.coefficients(1)[2], alone, check_names=False, rtol=0.02)
    cv.save(tmp_path / "cv.jaxclass")
    loaded = jc.load(tmp_path / "cv.jaxclass")
    pd.testing.assert_frame_equal(loaded.coefficients(), cv.coefficients(cv.best_index))
    pd.testing.assert_frame_equal(loaded.table(), cv.table())


def test_many_classes_have_a_table_each_and_all_are_counted():
    X, y = blobs(classes=3)
    cv = jc.cross_validate(PATH, X, np.array(["a", "b", "c"])[y], 3)
    table = cv.coefficients(1)
    h = np.column_stack([held_out_predictions(cv, table[label], X) for label in "abc"])
    np.testing.assert_allclose(softmax(h, 1), cv.out_of_fold(1), atol=1e-5)
    counts = cv.table()["nonzero"]
    assert 0 == counts[0] < counts[1] == np.count_nonzero(table[:-1]) / 3 < 12


@pytest.mark.slow
def test_each_target_has_those_of_its_own_winner():
    targets = pd.DataFrame({"signal": Y, "noise": np.arange(103) % 2})
    cv = jc.cross_validate(PATH, X, targets, 3, metric="log_loss", per_target=True)
    assert cv.best_index[0] != cv.best_index[1]
    h = np.column_stack([held_out_predictions(cv, cv.coefficients()[name], X) for name in targets])
    np.testing.assert_allclose(expit(h), cv.out_of_fold(), atol=1e-4)
    assert cv.table()["nonzero"][2] == np.count_nonzero(cv.coefficients(2)[:-1]) / 3
    for name, l1 in zip(targets, cv.best["l1"], strict=True):
        winner = cv.plot_coefficients(label=name, ax=Figure().subplots()).lines[-1]
        assert winner.get_xdata()[0] == l1


@pytest.mark.slow
def test_each_target_of_a_nested_fold_has_those_of_its_own_winner():
    targets = pd.DataFrame({"signal": Y, "noise": np.arange(103) % 2})
    cv = jc.cross_validate(jc.tuned(PATH, 2), X, targets, 3)
    h = np.column_stack([held_out_predictions(cv, cv.coefficients()[name], X) for name in targets])
    np.testing.assert_allclose(expit(h), cv.out_of_fold(), atol=1e-4)


@pytest.mark.slow
def test_a_nested_fold_has_those_of_its_own_winner():
    cv = jc.cross_validate(jc.tuned(PATH, 2), X, Y, 3)
    h = held_out_predictions(cv, cv.coefficients(), X)
    np.testing.assert_allclose(expit(h), cv.out_of_fold()[:, 1], atol=1e-4)
    assert cv.table()["nonzero"][0] == np.count_nonzero(cv.coefficients()[:-1]) / 3


def test_only_candidates_with_an_l1_are_counted():
    assert "nonzero" not in jc.cross_validate(Threshold(), X, Y, 3).table()
    cv = jc.cross_validate(PATH + Threshold(), X, Y, 3)
    assert cv.table()["nonzero"].isna().tolist() == [False, False, False, True]
    assert "nonzero" in str(cv)
    with pytest.raises(ValueError, match="only a linear model has coefficients"):
        cv.coefficients(3)


def test_parameters_that_were_not_kept_are_fitted_again_only_on_request(tmp_path, monkeypatch):
    expected = jc.cross_validate(PATH, X, Y, 3).table()["nonzero"]
    cv = jc.cross_validate(PATH, X, Y, 3)
    cv.scores.outcomes._params.clear()
    with monkeypatch.context() as patch:
        patch.delattr(TilePrograms, "__call__")
        assert "nonzero" not in str(cv)
    pd.testing.assert_series_equal(cv.table()["nonzero"], expected)
    cv.save(tmp_path / "cv.jaxclass")
    loaded = jc.load(tmp_path / "cv.jaxclass")
    assert "nonzero" not in loaded.table()
    with pytest.raises(ValueError, match="saved without their parameters"):
        loaded.coefficients()
