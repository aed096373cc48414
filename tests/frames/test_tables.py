"""The same kind of table comes out as went in, and errors name their cause."""

import decimal
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from jts import frames
from tests.frames.tables import (
    DRIFT,
    LIBRARIES,
    W,
    make_days,
    make_panel,
    shuffle_rows,
    table,
    to_pandas,
)

COLUMNS = ["unique_id", "ds", "forecast", "lo-80", "hi-80", "lo-95", "hi-95", "status"]
TWO = pd.concat([table(make_days(), W, "7"), table(make_days(), 2 * W, "3")], ignore_index=True)


@pytest.mark.parametrize("library", LIBRARIES)
def test_libraries_and_row_orders_agree(library):
    df = make_panel([20, 9, 30]).drop([4, 40])
    expected = frames.forecast(df, 3, **DRIFT)
    assert list(expected) == COLUMNS
    for rows in (shuffle_rows(df), df.sort_values("ds")):
        arguments = LIBRARIES[library](rows)
        result = frames.forecast(arguments, 3, **DRIFT)
        assert type(result) is type(arguments)
        assert_frame_equal(to_pandas(result), expected)


@pytest.mark.parametrize(
    ("id_type", "time_type"),
    [
        (object, "datetime64[ns]"),
        ("string", "datetime64[s]"),
        ("category", "timestamp[ms][pyarrow]"),
        (pd.CategoricalDtype(["9", "7", "3"], ordered=True), "date32[pyarrow]"),
        (pd.ArrowDtype(pa.string()), "period[D]"),
        ("uint8", "datetime64[us]"),
        ("Int64", "datetime64[us]"),
        (float, "datetime64[us]"),
    ],
)
def test_pandas_types_are_kept(id_type, time_type):
    df = TWO.astype({"unique_id": id_type, "ds": time_type})
    result = frames.forecast(df, 1, **DRIFT)
    assert list(result.dtypes[:2]) == list(df.dtypes[:2])
    assert list(result.unique_id) == [df.unique_id[8], df.unique_id[0]]
    assert str(result.ds[0])[:10] == "2024-01-09"


def test_python_objects_are_kept():
    df = TWO.assign(ds=TWO.ds.dt.date, unique_id=["7"] * 8 + [7] * 8, y=TWO.y.map(decimal.Decimal))
    result = frames.forecast(df, 1, **DRIFT)
    assert list(result.unique_id) == [7, "7"] and result.ds[0] == make_days(9)[-1].date()
    assert_allclose(result.forecast, [47.4286, 23.7143], atol=5e-5)


@pytest.mark.parametrize(
    ("id_type", "time_type"),
    [
        (pl.Categorical, pl.Date),
        (pl.Enum(["9", "7", "3"]), pl.Datetime("ns", "Asia/Tokyo")),
        (pl.UInt32, pl.Datetime("ms")),
        (pl.String, pl.Int64),
    ],
)
def test_polars_and_arrow_types_are_kept(id_type, time_type):
    df = pl.from_pandas(TWO).cast({"unique_id": id_type, "ds": time_type})
    result = frames.forecast(df, 1, **DRIFT)
    assert result.dtypes[:2] == [id_type, time_type]
    assert list(result["unique_id"].cast(pl.String)) == ["3", "7"]
    arrow = frames.forecast(df.to_arrow(), 1, **DRIFT)
    assert arrow.schema.types[:2] == df.to_arrow().schema.types[:2]
    assert arrow.to_pydict() == result.to_dict(as_series=False)


@pytest.mark.parametrize("library", LIBRARIES)
def test_odd_text_survives_and_names_are_configurable(library):
    ids = ["", " b", "007", "a", "a\0", "a\nb", "c ", "nan", "日本"]
    df = pd.concat([table(make_days(), W, id) for id in ids]).assign(note="ignored")
    df = LIBRARIES[library](df.rename(columns={"unique_id": "shop", "ds": "day", "y": "sold"}))
    result = frames.forecast(
        df, 1, id_col="shop", time_col="day", target_col="sold", level=99.5, **DRIFT
    )
    assert list(to_pandas(result)) == ["shop", "day", "forecast", "lo-99.5", "hi-99.5", "status"]
    assert list(to_pandas(result).shop) == ids


def test_a_pandas_index_comes_back_as_an_index():
    series = pd.Series(W, make_days().rename("day"), name="sales")
    result = frames.forecast(series, 2, level=None, **DRIFT)
    assert list(result) == ["forecast", "status"] and result.index.name == "day"
    assert list(result.index) == list(make_days(2, "2024-01-09"))
    assert_frame_equal(frames.forecast(series.to_frame("y"), 2, level=(), **DRIFT), result)
    assert list(frames.forecast(pd.Series(W), 2, **DRIFT).index) == [8, 9]
    week = pd.Series(W[:5], pd.bdate_range("2024-01-01", periods=5))
    assert frames.forecast(week, 1, **DRIFT).index[0] == pd.Timestamp("2024-01-08")

    expected = frames.forecast(TWO, 2, **DRIFT)
    for keys in ("unique_id", "ds", ["unique_id", "ds"]):
        assert_frame_equal(
            frames.forecast(TWO.set_index(keys), 2, **DRIFT), expected.set_index(keys)
        )


@pytest.mark.parametrize("library", LIBRARIES)
def test_nulls_blank_rows_and_numbers_as_text(library):
    df = table(make_days(), ["10", " 12", "11.0", None, "", "18", "17", "2.2e1"])
    for y in (df.y, pd.array([10, 12, 11, None, None, 18, 17, 22])):
        arguments = LIBRARIES[library](df.assign(y=y).reindex(range(10)))
        assert_allclose(
            to_pandas(frames.forecast(arguments, 1, **DRIFT)).forecast, 23.7143, atol=5e-5
        )


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("ds", "2024-01-02", "series '3', ds is 2024-01-02, in duplicate rows"),
        ("ds", "2024-13-03", "series '3', ds is '2024-13-03', which is not a date"),
        ("ds", "today", "series '3', ds is 'today', which is not a date"),
        ("ds", None, "ds is missing in series '3', at row 10"),
        ("unique_id", None, "unique_id is missing in df, at row 10"),
        ("y", "1,234", "series '3' at 2024-01-03, y is '1,234', which is not a number"),
        ("y", "n/a", "series '3' at 2024-01-03, y is 'n/a'"),
    ],
)
def test_a_bad_cell_is_named(library, column, value, message):
    df = TWO.astype(str)
    df.loc[10, column] = value
    with pytest.raises(ValueError, match=message):
        frames.forecast(LIBRARIES[library](df), 1)


@pytest.mark.parametrize(
    ("df", "options", "error", "message"),
    [
        (TWO, {"time_col": "date"}, ValueError, "no column 'date', which time_col"),
        (TWO, {"id_col": "shop"}, ValueError, "no column 'shop', which id_col"),
        (TWO.drop(columns="unique_id"), {}, ValueError, "duplicate rows.*id_col"),
        (TWO.head(0), {}, ValueError, "no rows"),
        (TWO.assign(y=TWO.ds), {}, ValueError, "not a number"),
        (table([1.0, 1.5, 2.0]), {}, ValueError, "ds is 1.5"),
        (pl.from_pandas(TWO).lazy(), {}, TypeError, "Collect"),
        (W, {}, TypeError, "numpy.ndarray"),
        (TWO, {"level": 0.95}, ValueError, "percentages"),
        (TWO, {"season_length": 12}, TypeError, "season_length= is no option"),
        (TWO, {"x": "y"}, ValueError, "different columns"),
        (TWO, {"x": "price"}, ValueError, "Pass future="),
        (TWO, {"future": TWO}, ValueError, "Name them in x="),
        (TWO, {"model": "arima"}, TypeError, "jts.dlm components"),
    ],
)
def test_wrong_arguments_are_named(df, options, error, message):
    with pytest.raises(error, match=message):
        frames.forecast(df, 1, **options)


def test_the_extra_is_imported_on_first_use_and_named_if_missing():
    code = """
import sys, jts
assert not {"narwhals", "pandas"} & set(sys.modules)
sys.modules["narwhals"] = None
try:
    jts.frames
except ImportError as error:
    assert 'needs narwhals' in str(error) and 'pip install ".[frames]"' in str(error)
else:
    sys.exit("no error")
del sys.modules["narwhals"]
assert jts.frames.forecast and "dask" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("library", LIBRARIES)
def test_rows_of_empty_strings_are_skipped(library):
    df = pd.concat([table(make_days(), W).astype(str), table(["", " "], ["", " "], id="")])
    result = to_pandas(frames.forecast(LIBRARIES[library](df), 1, **DRIFT))
    assert_allclose(result.forecast, [23.7143], atol=5e-5)


def test_duplicate_column_names_matter_only_if_they_are_read():
    df = TWO.assign(a=0, b=1)
    for library in (lambda names: df.set_axis(names, axis=1), pa.table(df).rename_columns):
        result = frames.forecast(library(["unique_id", "ds", "y", "note", "note"]), 1, **DRIFT)
        assert_allclose(result["forecast"], [47.4286, 23.7143], atol=5e-5)
        with pytest.raises(ValueError, match="several columns named 'y'"):
            frames.forecast(library(["unique_id", "ds", "y", "y", "note"]), 1)
