import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import jaxclass as jc
from jaxclass.cli.choice import ties_to_log_loss
from jaxclass.cli.main import main
from jaxclass.studies.portfolio import NAMES, default_grid, outline_of
from tests.support import blobs, messy

X, Y = messy()
FRAME = X.assign(bought=Y)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """The command's output, or its one line of error."""
    monkeypatch.chdir(tmp_path)

    def run(content, *arguments):
        (tmp_path / "rows").write_bytes(content.encode() if isinstance(content, str) else content)
        try:
            main(["rows", *arguments])
        except SystemExit as end:
            (line,) = capsys.readouterr().err.splitlines()
            assert end.code
            return line
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_no_arguments_print_the_table_the_choice_and_the_test_error():
    done = subprocess.run([sys.executable, "-m", "jaxclass"], capture_output=True, text=True, check=True)
    chosen = re.search(r"Chosen: l2 = (\S+)", done.stdout)[1]
    assert re.search(rf"^ *{chosen} .* True$", done.stdout, re.MULTILINE)
    assert 0 < float(re.search(r"Test error: ([\d.]+)%", done.stdout)[1]) < 5


def test_files_as_people_save_them_give_the_clean_result(run):
    clean = run(CLEAN, "--target", "bought")
    assert clean.startswith("90 rows, 7 features, 2 classes") and "Honest estimate" in clean
    for content, *flags in [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"),),
        (f"\n{HEADER}\n\n,,,,\n{BODY},,,,\n\n",),
        (CLEAN.replace(",", " , ").replace("\n", " \n"),),
        (CLEAN.replace("\n", ",\n"),),
        (CLEAN.replace("bought", "Bought"),),
        (CLEAN.replace(",", "\t"), "--sep", r"\t"),
        (FRAME.to_csv(index=False, sep=";", decimal=","), "--sep", ";", "--decimal", ","),
        (FRAME.to_csv(index=False, sep=";", decimal=","),),
        ("Sales\n" + CLEAN, "--skip-rows", "1"),
        (CLEAN.encode("utf-16"), "--encoding", "utf-16"),
        (FRAME.to_csv(index=False, na_rep="n.a."), "--missing", "n.a."),
    ]:
        assert run(content, "--target", "bought", *flags) == clean


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (CLEAN.replace(",", ";"), ["--sep", ","], "only one column.*--sep"),
        (FRAME.assign(day="01/02/2024").to_csv(index=False), [], "'day' holds dates.*--date-format"),
        (CLEAN + "Total,,,,\n", [], "row 90 has 'Total'.*totals"),
        (FRAME.to_csv(index=False, decimal=","), [], "'size' holds numbers, but row 0 has '51,3'.*decimal"),
        ("Sales\n" + CLEAN, [], "more cells than its header, 'Sales'.*--skip-rows"),
        ("Sales,,,,\n" + CLEAN, [], "no column 'bought' among 'Sales'.*--skip-rows"),
        (CLEAN.encode("utf-16"), [], "codec.*--encoding"),
        (CLEAN + HEADER, [], "'size' holds numbers, but row 90 has 'size'"),
        (CLEAN + "50,red\n", [], "'bought' is empty in row 90"),
        (CLEAN.replace("yes", "Yes", 1), [], "differ only in case"),
        (CLEAN.replace("member", "bought"), [], "two columns named 'bought'"),
        ("", [], "cannot be read as CSV"),
        (CLEAN, ["--model", "magic"], "invalid choice"),
        (CLEAN, ["--positive", "maybe"], "positive is 'maybe'"),
        (CLEAN, ["--save", "rows"], "would be overwritten"),
        (CLEAN, ["--save", "nowhere/model"], "cannot be written"),
        (CLEAN, ["--load", "rows"], "--target does not go with --load"),
    ],
    ids=lambda value: "" if len(value) > 60 else None,
)
def test_errors_are_one_line_that_names_the_cause(run, content, flags, cause):
    assert re.match(f"jaxclass: .*{cause}", run(content, "--target", "bought", *flags))


def test_saving_and_predicting(run):
    content = FRAME.replace({"yes": "=1+1"}).assign(extra=0).to_csv(index=False)
    run(content, "--target", "bought", "--drop", "extra", "--positive", "=1+1", "--save", "model")
    run(
        X.iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False),
        "--load",
        "model",
        "--output",
        "out.csv",
    )
    table, expected = pd.read_csv("out.csv"), jc.load("model").predict_proba(X)
    assert list(table) == ["prediction", "p(no)", "p(=1+1)"]
    np.testing.assert_allclose(table.iloc[:, 1:], expected, rtol=1e-5)
    assert table["prediction"].tolist() == np.where(expected[:, 1] > 0.5, "'=1+1", "no").tolist()


@pytest.mark.slow
def test_libsvm(run, tmp_path):
    X, y = blobs()
    dump_svmlight_file(X, 2 * y - 1, str(tmp_path / "all"), zero_based=False)
    assert "103 rows, 4 features" in run(
        (tmp_path / "all").read_bytes(), "--model", "tree", "--save", "model"
    )
    label = run("1 1:0.5\n", "--load", "model").splitlines()[1].split(",")[0]
    assert label == str(jc.load("model").predict([[0.5, 0, 0, 0]])[0]) and label in ("1", "-1")
    assert run("1 1:0.5 9:3\n", "--load", "model") == run("1 1:0.5\n", "--load", "model")


def test_auto_saves_a_blend_that_predicts(run, monkeypatch):
    monkeypatch.setattr(
        sys.modules[default_grid.__module__], "suitable", lambda outline: ["logistic", "forest"]
    )
    summary = run(CLEAN, "--target", "bought", "--model", "auto", "--save", "model")
    assert "Honest estimate of the blend's error" in summary
    blend = jc.load("model")
    assert set(blend.members["model"]) <= {"logistic", "forest"}
    assert [line.split(",")[0] for line in run(CLEAN, "--load", "model").split()[1:]] == list(
        blend.predict(FRAME)
    )


def test_only_trees_go_unscaled():
    outline = outline_of(np.eye(4), [0, 0, 1, 1])
    plain = {name for name in NAMES if not hasattr(default_grid(name, outline).models[0], "steps")}
    assert plain == {"tree", "forest", "adaboost", "gradient_boosting"}


def test_tied_errors_go_to_the_better_log_loss_in_the_summary_the_estimate_and_the_file(run):
    y = np.arange(90) % 2
    frame = pd.DataFrame({"x": 10 * y + np.random.default_rng(0).normal(size=90), "y": y})
    summary = run(frame.to_csv(index=False), "--target", "y", "--save", "model")
    plain = jc.cross_validate(default_grid("logistic", outline_of(frame[["x"]], y)), frame[["x"]], y)
    assert not plain.scores["error"].any()
    log_losses = plain.scores["log_loss"].mean(1)
    best = plain.grid.settings[log_losses.argmin()]["l2"]
    fitted = jc.load("model")
    assert f"Chosen: l2={best:.4g}." in summary
    assert fitted.model.steps[-1].l2 == pytest.approx(best)
    assert fitted.predict_proba(frame).max(1).min() > 0.99
    assert ties_to_log_loss(plain).estimate(metric="log_loss").value < 0.01 < log_losses[plain.best_index]


@pytest.mark.parametrize(("name", "candidate"), [("svm", 1), ("kernel_svm", 0), ("adaboost", -1)])
@pytest.mark.slow
def test_margins_are_calibrated(name, candidate):
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 20))
    y = X[:, 0] + random.normal(size=4000) > 0
    fitted = jc.fit(default_grid(name, outline_of(X[:600], y[:600])).models[candidate], X[:600], y[:600])
    log_odds = np.diff(fitted.scores(X[600:]))
    # On new rows, no rescaling improves much on calibrated log-odds.
    rescaled = LogisticRegression().fit(log_odds, y[600:]).predict_proba(log_odds)
    assert log_loss(y[600:], fitted.predict_proba(X[600:])) < log_loss(y[600:], rescaled) + 0.02


def test_parquet_gives_what_csv_gives_and_either_model_reads_both(run, capsys):
    expected = run(CLEAN, "--target", "bought", "--save", "model")
    FRAME.to_parquet("rows.PARQUET")
    main(["rows.PARQUET", "--target", "Bought", "--save", "model"])
    assert capsys.readouterr().out == expected
    main(["rows.PARQUET", "--load", "model"])
    assert capsys.readouterr().out == run(CLEAN, "--load", "model")
    X.to_csv("text.parquet")
    for arguments, message in [
        (["rows.PARQUET"], "--target"),
        (["rows.PARQUET", "--target", "bought", "--sep", ";"], "--sep is for CSV"),
        (["text.parquet", "--load", "model"], "cannot be read as Parquet"),
    ]:
        with pytest.raises(SystemExit):
            main(arguments)
        assert message in capsys.readouterr().err


def test_a_threshold_is_estimated_saved_and_used(run):
    printed = run(CLEAN, "--target", "bought", "--threshold", "Recall=0.98", "--save", "model")
    threshold = jc.load("model").threshold
    assert f"'yes' is predicted above a posterior of {threshold:.4g}" in printed
    assert "Honest estimate of recall there" in printed
    rows = [line.split(",") for line in run(CLEAN, "--load", "model").splitlines()[1:]]
    assert all((label == "yes") == (float(chance) > threshold) for label, _, chance in rows)
    assert any(threshold < float(chance) < 0.5 for _, _, chance in rows)
    assert "such as recall=0.9" in run(CLEAN, "--target", "bought", "--threshold", "recall")
    assert "two classes" in run(FRAME.dropna().to_csv(index=False), "--target", "colour", "--threshold", "f1")
