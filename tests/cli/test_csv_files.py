"""The command's reading of CSV files, with nothing fitted."""

import dataclasses
import gzip
import os
import threading

import numpy as np
import pandas as pd
import pytest

import jaxclass as jc
from jaxclass.cli import files
from jaxclass.cli.labels import positive_label
from jaxclass.cli.main import _parser
from jaxclass.inputs.features import learn_features
from jaxclass.inputs.task import read_table

CLEAN = "id,mass,place,y\n1,1.5,café,no\n2,,bar,yes\n3,-2000.25,,no\n"
# id, mass, and the indicators of bar, café and a missing place.
VALUES = [[1, 1.5, 0, 1, 0], [2, np.nan, 1, 0, 0], [3, -2000.25, 0, 0, 1]]
SEMICOLONS = CLEAN.replace(",", ";")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def options(content, *flags):
    with open("rows", "wb") as file:
        file.write(content.encode())
    return _parser().parse_args(["rows", *flags])


def training(content, *flags):
    return files.training_table(options(content, *(() if "--target" in flags else ("--target", "y")), *flags))


def values(content, *flags):
    return read_table(training(content, *flags).X, None).values


def features(X):
    return learn_features(read_table(X, None), np.ones(len(X), bool), missing=True)


def predicting(learned, content, *flags):
    """The values that the model would get, and the remarks on them."""
    return learned.read(files.new_rows(options(content, *flags), learned))


def table(cells, separator=";"):
    return f"x{separator}y\n" + "".join(f"{cell}{separator}{'ab'[k % 2]}\n" for k, cell in enumerate(cells))


@pytest.mark.parametrize(
    "content",
    [
        SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        f"{HEADER}\n" + BODY.replace("\n", ",\n"),
        f"{HEADER}\n".replace(",", ";") + BODY.replace(",", ";").replace("\n", ";\n"),
        "\n" + SEMICOLONS,
        ";;;\n" + SEMICOLONS + ";;;\n ; ; ;\n",
        "\ufeff" + SEMICOLONS.replace("id;mass", '"id";"mass"'),
        SEMICOLONS.replace("\n", "\r"),
        SEMICOLONS.replace(".", ","),
        SEMICOLONS.replace("1.5", "1,5").replace("2000.25", "2.000,25"),
        SEMICOLONS.replace("1.5", "1,5").replace("-2000.25", "\u22122\xa0000,25"),
        CLEAN.replace("-2000.25", '"-2,000.25"'),
        CLEAN.replace("café", "cafe\u0301"),
        CLEAN.replace("café", '"café" '),
        CLEAN.replace(",,bar", ",None,bar").replace(",,no", ",NA,no"),
        CLEAN.replace(HEADER, HEADER.upper()),
    ],
    ids=range(17),
)
def test_variants_need_no_flag_in_training_or_in_prediction(content):
    np.testing.assert_array_equal(values(content), VALUES)
    assert training(content).y.tolist() == ["no", "yes", "no"]
    new, remarks = predicting(features(training(CLEAN).X), content)
    np.testing.assert_array_equal(new, VALUES)
    assert not remarks


@pytest.mark.parametrize(
    ("separator", "name"),
    [(";", "mass, in kg"), ("\t", "mass, in kg"), (",", "the 'dry' mass"), (",", "a;b")],
)
def test_a_name_may_hold_another_separator(separator, name):
    content = CLEAN.replace(",", separator).replace("mass", name)
    assert list(training(content).X) == ["id", name, "place"]


@pytest.mark.parametrize("name", ["size", "body mass"])
def test_a_file_of_one_column_has_no_separator(name):
    learned = features(pd.DataFrame({name: [1.0, 2.0]}))
    np.testing.assert_array_equal(predicting(learned, f"{name}\n1.5\n\nNA\n3\n")[0], [[1.5], [np.nan], [3]])


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", ":"])
def test_a_byte_order_mark_is_no_part_of_the_first_cell(separator):
    content = "\ufeff" + CLEAN.replace(",", separator)
    assert list(training(content).X) == ["id", "mass", "place"]
    if separator != ":":
        assert list(training(content, "--encoding", "utf-8").X) == ["id", "mass", "place"]
        bare = "\ufeff" + "yes,1\nno,2\nyes,3\n".replace(",", separator)
        assert training(bare, "--no-header", "--target", "1").y.tolist() == ["yes", "no", "yes"]


def test_compressed_files_and_pipes():
    with gzip.open("rows.gz", "wt", encoding="utf-8") as file:
        file.write(SEMICOLONS)
    os.mkfifo("pipe")

    def fill():
        with open("pipe", "wb") as pipe:
            pipe.write(SEMICOLONS.encode())

    threading.Thread(target=fill, daemon=True).start()
    for name in ("rows.gz", "pipe"):
        X = files.training_table(_parser().parse_args([name, "--target", "y"])).X
        np.testing.assert_array_equal(read_table(X, None).values, VALUES)


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ("1.1 1.10 1.2", ["1.1", "1.10", "1.2"]),
        ("007 7 12", ["007", "7", "12"]),
        ("+1 -1", ["+1", "-1"]),
        ("None Mild", ["None", "Mild"]),
        ("TRUE FALSE", ["TRUE", "FALSE"]),
        ("True False", [True, False]),
        ("10 2", [10, 2]),
        ("1 1.0 0", [1, 1, 0]),
        ("0.5 1.5", [0.5, 1.5]),
        ("café cafe\u0301 bar", ["café", "café", "bar"]),
    ],
)
def test_labels_and_groups_are_kept_as_written(written, labels):
    _, y, groups = training(
        "x,g,y\n" + "".join(f"1,{each},{each}\n" for each in written.split()), "--groups", "g"
    )
    assert repr(y.tolist()) == repr(groups.tolist()) == repr(labels)


def test_the_positive_label():
    assert positive_label(["-1", "+1"], None) == positive_label(["-1", "+1"], "1") == "+1"
    assert positive_label(["1.1", "1.10"], "1.10") == "1.10"
    assert positive_label(np.array([-1, 1]), "+1") == 1
    assert positive_label(["no", "yes"], None) is None


def test_codes_are_kept_as_written():
    learned = features(training(table(["007", "7", "1.1", "None"]), "--categories", "x").X)
    assert learned.names == ["x=007", "x=1.1", "x=7", "x=None"]
    new, (remark,) = predicting(learned, "x\n007\n7\n7.0\n1.10\n")
    assert new.astype(int).tolist() == [[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    assert "'1.10' in 1 rows" in remark
    assert predicting(learned, "x\nNone\n")[0].tolist() == [[0, 0, 0, 1]]


def test_na_can_be_kept_and_a_model_remembers_it():
    content = "x,y\nNA,NA\nEU,EU\n,EU\n"
    X, y, _ = training(content, "--keep", "NA")
    assert y.tolist() == ["NA", "EU", "EU"]
    np.testing.assert_array_equal(predicting(features(X), content)[0], [[0, 1, 0], [1, 0, 0], [0, 0, 1]])


def test_categories_in_another_letter_case_are_matched_with_a_remark():
    with pytest.warns(jc.FitWarning, match="'CAFÉ' as 'café'"):
        new, _ = predicting(features(training(CLEAN).X), CLEAN.upper())
    np.testing.assert_array_equal(new, VALUES)


def test_columns_of_an_older_model_are_read_as_pandas_typed_them():
    content = "code;rate;grade\n007;1,50;None\n12;2,5;A\n;2,5;B\n"
    options(content)
    frame = pd.read_csv("rows", sep=";", decimal=",").astype("category")
    learned = features(frame)
    schema = tuple(dataclasses.replace(column, as_written=False) for column in learned.schema)
    new, remarks = predicting(dataclasses.replace(learned, schema=schema), content, "--decimal", ",")
    np.testing.assert_array_equal(new, read_table(frame, None).values)
    assert not remarks


def test_only_blank_rows_are_skipped_in_prediction():
    learned = features(pd.DataFrame({"a": [1.0, np.nan], "b": ["u", None]}))
    new, _ = predicting(learned, "a,b\n1,u\nNA,NA\n\n,\n2,u\n")
    np.testing.assert_array_equal(new, [[1, 1, 0], [np.nan, 0, 1], [2, 1, 0]])


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (["1,234", "950"], ["--decimal", ","], [1.234, 950]),
        (["1,234", "950"], ["--thousands", ","], [1234, 950]),
        (["1.234", "950"], ["--thousands", "."], [1234, 950]),
        (["1.234", "950"], ["--decimal", "."], [1.234, 950]),
        (["1.234", "0.5"], [], [1.234, 0.5]),
        (["1,234", "0,5"], [], [1.234, 0.5]),
        (["1.234.567", "1.234"], ["--decimal", ","], [1234567, 1234]),
        (["12,34,567", "1'234"], [], [1234567, 1234]),
        (["-999,0", "1,5"], ["--missing", "-999"], [np.nan, 1.5]),
        (["13/01/1970", "02/01/1970 6:00 PM"], [], [12, 1.75]),
        (["1/13/1970", "2/1/1970"], [], [12, 31]),
        (["02/01/70", "1970-01-03"], ["--date-format", "%d/%m/%y"], [1, 2]),
    ],
)
def test_numbers_and_dates_of_other_locales(cells, flags, expected):
    np.testing.assert_array_equal(values(table(cells), *flags)[:, 0], expected)


@pytest.mark.parametrize(
    "text",
    [
        "23 Sep 2024",
        "23-SEP-2024",
        "23SEP2024:00:00:00",
        "Sept. 23, 2024",
        "Monday, September 23rd, 2024 12:00 AM",
        "Mon, 23 Sep 2024 00:00:00 GMT",
        "Mon Sep 23 02:00:00 +0200 2024",
        "2024/9/23",
        "2024-09-23 00:00:00 UTC",
    ],
)
def test_dates_that_can_mean_only_one_day(text):
    days = np.datetime64("2024-09-23", "D").astype(int)
    assert read_table(pd.DataFrame({"day": [text]}), None).values.tolist() == [[days]]


@pytest.mark.parametrize("text", ["23-Sep-24", "31 Feb 2024", "23 octobre 2024", "2024/23/09"])
def test_other_dates_are_refused_as_dates(text):
    with pytest.raises(ValueError, match="holds dates, but row 0"):
        read_table(pd.DataFrame({"day": [text]}), None)


QUOTED = 'x\tnote\ty\n1\tfine\ta\n2\t"so-so\tb\n3\tfine\ta\n4\t{}\tb\n'


@pytest.mark.parametrize("later", ['a 15" screen', 'all 15"', "none"])
@pytest.mark.parametrize("separator", ["\t", ","])
def test_a_stray_quotation_mark_loses_no_rows(later, separator):
    content = QUOTED.format(later).replace("\t", separator)
    for flags in [], ["--sep", separator]:
        with pytest.raises(ValueError, match=r"quotation mark.*--no-quotes"):
            training(content, *flags)
    assert training(content, "--no-quotes").X["note"].tolist() == ["fine", '"so-so', "fine", later]


def test_a_cell_may_have_several_lines():
    notes = ["Dear Sir,\nthank you", "Well, now\nthen, again\nand so on"]
    assert training(table([f'"{note}"' for note in notes], ",")).X["x"].tolist() == notes


def test_a_file_with_no_header():
    content = "R;0,5;0,5\nM;1,5;2\nR;2,5;3\n"
    X, y, _ = training(content, "--no-header", "--target", "1")
    assert y.tolist() == ["R", "M", "R"]
    assert X.to_numpy().tolist() == [[0.5, 0.5], [1.5, 2], [2.5, 3]]
    for new in "M;1,5;2\n", "1.5,2\n":
        assert predicting(features(X), new, "--no-header")[0].tolist() == [[1.5, 2]]
    for learned in features(X), features(X.to_numpy()):
        with pytest.raises(ValueError, match="--no-header"):
            predicting(learned, "1.5,2\n2.5,3\n")


@pytest.mark.parametrize(
    ("content", "target"),
    [
        ("x,spam\n1,spam\n2,ham\n", "spam"),
        ("0,1,2\n5,6,2\n7,8,1\n", "2"),
        ("400.5,401,y\n1,2,a\n3,4,b\n", "y"),
    ],
)
def test_headers_that_resemble_rows(content, target):
    assert len(training(content, "--target", target).y) == 2


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("0.8,0.8,R\n1.4,0.2,M\n0.5,0.4,R\n", ["--target", "R"], "no header.*--no-header --target 3"),
        ("p,x,s\ne,x,y\np,b,s\n", ["--target", "p"], "no header.*--no-header --target 1"),
        ("x,y\n1,NA\n2,EU\n", [], "'NA' in row 0.*--keep NA"),
        ("x,y\n1,0\n2,1\n3,1\n4,1\n10,3\n", [], "last row.*totals"),
        ("n,x,y\nu,1,a\nv,2,b\nTotal,3,\n", [], "empty in row 2, which has 'Total'.*totals"),
        ("x,y\ncm,\n1,a\n2,b\n", [], "'cm' above numbers.*units"),
        ("Sales;;\n\nx;z;y\n1;2;a\n", [], "--skip-rows 1"),
        ("x,y\n1,2,a\n2,3,b\n", [], "more cells than its header"),
        ("x;y\n1;a\n2;b;c\n", [], "more cells than its header|Expected 2 fields"),
        ("x,y\n", [], "no rows"),
        (table(["1,234", "950"]), [], "'1,234'.*--decimal , or --thousands ,"),
        (table(["1.234", "950"]), [], "'1.234'.*--thousands ."),
        (table(["1.234", "9,5"]), ["--decimal", ","], "'1.234'.*--thousands ."),
        (table(["1.234", "1.5"]), ["--thousands", "."], "'1.5'.*one way"),
        ("x,y\n" + "".join(f"{k},{k}.50\n" for k in range(30)), [], "quantity"),
    ],
    ids=range(15),
)
def test_what_is_ambiguous_or_stray_is_named(content, flags, cause):
    with pytest.raises(ValueError, match=cause):
        training(content, *flags)
