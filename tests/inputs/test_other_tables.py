"""Tables of polars and Arrow give what pandas' give."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import jaxclass as jc
from tests.support import messy, scaled_logistic

FRAME, Y = messy()
MODEL = scaled_logistic(0.1)
POLARS = pl.from_pandas(FRAME)
ARROW = pa.Table.from_pandas(FRAME, preserve_index=False).replace_schema_metadata()
TABLES = {
    "polars": POLARS,
    "lazy": POLARS.lazy(),
    "milliseconds": POLARS.with_columns(pl.col("day").cast(pl.Datetime("ms"))),
    "nanoseconds": POLARS.with_columns(pl.col("day").cast(pl.Datetime("ns"))),
    "zone": POLARS.with_columns(pl.col("day").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")),
    "date and enum": POLARS.cast({"day": pl.Date, "colour": pl.Enum(["red", "unused", "green", "blue"])}),
    "decimal": POLARS.cast({"size": pl.Decimal(9, 1), "colour": pl.Categorical}),
    "arrow": ARROW,
    "dictionary": ARROW.set_column(1, "colour", ARROW["colour"].dictionary_encode()),
    "date32": ARROW.set_column(3, "day", ARROW["day"].cast(pa.date32())),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_model_trained_on_one_predicts_from_another(table):
    expected = jc.fit(MODEL, FRAME, Y)
    fitted = jc.fit(MODEL, table, pl.Series(Y))
    assert fitted.columns == expected.columns
    np.testing.assert_allclose(fitted.predict_proba(FRAME), expected.predict_proba(FRAME), atol=1e-6)
    np.testing.assert_allclose(expected.predict_proba(table), expected.predict_proba(FRAME), atol=1e-6)


@pytest.mark.parametrize(
    "column", [pl.Series, lambda values: pa.chunked_array([values])], ids=["polars", "arrow"]
)
def test_labels_weights_and_groups_may_be_their_columns(column):
    weights, groups = np.arange(90) % 3 + 1, np.arange(90) // 3
    expected = jc.cross_validate(MODEL, FRAME, Y, weights=weights, groups=groups)
    shuffled_index = FRAME.set_axis(np.arange(90)[::-1])  # Their columns have no index, and go by position.
    cv = jc.cross_validate(
        MODEL, shuffled_index, column(list(Y)), weights=column(weights), groups=column(groups)
    )
    np.testing.assert_array_equal(cv.out_of_fold(), expected.out_of_fold())
    assert cv.refit().evaluate(ARROW, column(list(Y))) == expected.refit().evaluate(FRAME, Y)


def test_a_column_of_texts_and_a_table_of_labels():
    texts = [f"{label} word{row % 7}" for row, label in enumerate(Y)]
    labels = pa.table({"yes": list(Y == "yes"), "seventh": np.arange(90) % 7 == 0})
    fitted = jc.fit(jc.chain(jc.tfidf(), jc.logistic()), pl.Series(texts), labels)
    assert fitted.targets.tolist() == ["yes", "seventh"]
    assert fitted.predict(pa.chunked_array([["no word0"]])).tolist() == [[0, 1]]


def test_their_mistakes_are_named_as_those_in_pandas_are():
    with pytest.raises(ValueError, match="'bought' of X is y itself"):
        jc.fit(MODEL, POLARS.with_columns(pl.Series(Y)), pl.Series(Y))
    with pytest.raises(ValueError, match=r"lacks the columns \['day'\]"):
        jc.fit(MODEL, FRAME, Y).predict(ARROW.drop_columns("day"))
    with pytest.raises(ValueError, match="'tags' must hold one plain value"):
        jc.fit(MODEL, POLARS.with_columns(tags=pl.concat_list("size", "size")), Y)


def test_a_duration_is_in_days_and_is_no_row_number():
    days = np.arange(90) % 24
    expected = jc.fit(MODEL, FRAME.assign(waited=days), Y).predict_proba(FRAME.assign(waited=days))
    frame = FRAME.assign(waited=days.astype("timedelta64[D]"))
    np.testing.assert_allclose(
        jc.fit(MODEL, frame, Y).predict_proba(pl.from_pandas(frame)), expected, atol=1e-6
    )
