"""Summaries, rescoring and plots."""

import html.parser

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_auc_score

import jaxclass as jc
from tests.support import NearestMean, Threshold, blobs, compilations, scaled_logistic

pytestmark = pytest.mark.filterwarnings("ignore:The best")
X, Y = blobs()
NAMES = np.array(["<b>x</b>", r"$\nope$"])
FRAME = pd.DataFrame(X, columns=["<i>a</i>", "_b", r"$\c$", "d"])


@pytest.fixture(scope="module")
def cv():
    return jc.cross_validate(jc.grid(scaled_logistic, l2=[30.0, 1.0, 0.003, 0.001]), FRAME, NAMES[Y])


def drawn(plot, *args, **options):
    figure = Figure()
    ax = plot(*args, ax=figure.subplots(), **options)
    figure.draw_without_rendering()
    return ax


def test_a_ranking_has_room_for_long_settings():
    def model(a_long_name, another_long_name, a_third_long_name, the_same_in_all):
        return Threshold(cut=a_long_name + another_long_name + a_third_long_name)

    axis = [0.001234, 0.5678]
    grid = jc.grid(model, a_long_name=axis, another_long_name=axis, a_third_long_name=axis, the_same_in_all=1)
    ax = jc.cross_validate(grid + NearestMean(), X, Y).plot()
    ax.figure.draw_without_rendering()  # It warns if the labels leave the axes no room.
    assert ax.get_position().width > 0.4
    assert not [label for label in ax.get_yticklabels() if "the_same" in label.get_text()]
    pyplot.close(ax.figure)


def test_the_summary_ranks_and_gives_the_honest_estimate(cv):
    lines = cv.summary(top=2).splitlines()
    assert lines[3].startswith(str(cv.best_index)) and lines[3].endswith("*") and not lines[5]
    assert f"new rows: {cv.estimate().value:.4g}" in str(cv)
    assert f"commonest class gives {min(Y.mean(), 1 - Y.mean()):.4g}" in str(cv)


def test_users_text_stays_text_in_html():
    def make(note):
        return NearestMean()

    y = np.where(np.arange(103) == 0, "<b>x</b>", NAMES[1])
    with pytest.warns(jc.FitWarning):
        cv = jc.cross_validate(jc.grid(make, note=["<script>", "<u>"]), FRAME, y)
    for page, texts in (cv._repr_html_(), ["<script>", "<u>"]), (cv.refit()._repr_html_(), ["<i>a</i>"]):
        parser, seen = html.parser.HTMLParser(), []
        parser.handle_data = seen.append
        parser.feed(page)
        assert all(text in "".join(seen) and text not in page for text in ["<b>x</b>", *texts])


def test_a_line_break_in_a_name_quotes_only_that_name():
    cv = jc.cross_validate(NearestMean(), FRAME.rename(columns={"d": "two\nlines"}), Y)
    assert r"Numbers: <i>a</i>, _b, $\c$, 'two\nlines'" in str(cv).splitlines()


def test_lanes_and_axes_are_asked_for_one_at_a_time(cv):
    np.testing.assert_array_equal(cv.params(None, 1)[-1].w, cv.params(cv.best_index, 1)[-1].w)
    with pytest.raises(TypeError, match="candidate must be one number"):
        cv.params(np.array([0, 1]), 0)
    with pytest.raises(ValueError, match="two different settings"):
        cv.plot_heatmap("l2", "l2")
    with pytest.raises(ValueError, match="X has no rows"):
        cv.refit().predict([])


def test_rescoring_fits_nothing_and_equals_a_fresh_choice(cv, monkeypatch):
    fresh = jc.cross_validate(cv.grid, FRAME, NAMES[Y], metric="log_loss", rule="one_se")
    monkeypatch.setattr(cv._outcomes, "plan", None)
    again = cv.rescore("log_loss", rule="one_se")
    assert again.best == fresh.best != cv.rescore("log_loss").best
    assert (again.metric, cv.metric) == ("log_loss", "error")
    pd.testing.assert_frame_equal(again.table(), fresh.table())


def test_the_curve_shows_the_scores_and_both_choices(cv):
    ax = drawn(cv.plot, training=True)
    held_out, training, _, best, simplest = ax.lines
    np.testing.assert_allclose(held_out.get_ydata(), cv.scores["error"].mean(1)[::-1])
    np.testing.assert_allclose(training.get_ydata(), cv.training_scores().mean(1)[::-1])
    assert best.get_xdata()[0] == cv.best["l2"] and ax.get_xscale() == "log"
    assert simplest.get_xdata()[0] == cv.rescore(rule="one_se").best["l2"]
    with pytest.raises(ValueError, match=r"'gamma' does not vary.*\['l2'\]"):
        cv.plot("gamma")


def test_heat_map_and_ranking():
    grid = jc.grid(Threshold, slope=[3.0, 0.5], penalty=[0.0, 1.0, 2.0])
    cv = jc.cross_validate(grid, X, Y, metric="log_loss")
    shown = drawn(cv.plot_heatmap).images[0].get_array()
    np.testing.assert_allclose(shown, cv.scores["log_loss"].mean(1).reshape(2, 3)[::-1])
    cv = jc.cross_validate(grid + NearestMean(), X, Y)
    assert drawn(cv.plot).get_yticklabels()[0].get_text() == "model=NearestMean"


def test_coefficient_paths(cv):
    with compilations() as events:
        ax = drawn(cv.plot_coefficients)
    each = [cv.params(3, fold) for fold in range(5)]
    expected = np.mean([line.w / scaler.scale for scaler, line in each], 0)
    order = np.argsort(-np.abs(expected))
    np.testing.assert_allclose([line.get_ydata()[0] for line in ax.lines[:4]], expected[order], rtol=1e-5)
    assert [text.get_text().replace(r"\$", "$") for text in ax.get_legend().texts] == list(
        FRAME.columns[order]
    )
    assert not events


def test_plots_of_predictions_agree_with_scikit_learn(cv):
    y, p = (NAMES[Y] == cv.classes[1]).astype(int), cv.out_of_fold()[:, 1]
    np.testing.assert_array_equal(
        drawn(cv.plot_confusion).images[0].get_array(), confusion_matrix(y, p > 0.5)
    )
    false, true = drawn(cv.plot_roc).lines[0].get_data()
    assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(y, p))
    said, right = drawn(cv.plot_reliability, bins=5).lines[0].get_data()
    np.testing.assert_allclose(
        [right, said], calibration_curve(y, p, n_bins=5, strategy="uniform"), atol=1e-6
    )


def test_the_boundary_and_margins_lie_where_h_is_0_and_1():
    fitted = jc.fit(jc.svm(0.1, loss="squared_hinge"), X[:, :2], NAMES[Y])
    contours = drawn(fitted.plot_boundary, X[:, :2], NAMES[Y]).collections[:3]
    for contour, level in zip(contours, (0, -1, 1), strict=True):
        points = contour.get_paths()[0].vertices
        np.testing.assert_allclose(points @ fitted.params.w - fitted.params.b, level, atol=1e-3)
    assert drawn(fitted.plot_confusion, X[:, :2], NAMES[Y]).images[0].get_array().sum() == 103
