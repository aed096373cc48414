"""One forecast origin, the grid of future rows, and ids in several columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jts
from jts import frames
from tests.frames.forecasters import IDS, fit_last_value, fit_regression, make_sales
from tests.frames.tables import LIBRARIES, make_panel, shuffle_rows, table, to_pandas

SALES = make_sales()
RAGGED = SALES.drop(index=range(27, 30)).assign(price=lambda df: df.y % 1)
LAST = {"id_col": IDS, "model": fit_last_value}


@pytest.mark.parametrize("library", LIBRARIES)
def test_ids_in_several_columns_keep_their_types(library, tmp_path):
    df = SALES.astype({"item": "category"}).assign(day=pd.Timestamp("2020-02-29"))
    converted, ids = LIBRARIES[library](shuffle_rows(df)), [*IDS, "day"]
    fitted = frames.fit(converted, **LAST | {"id_col": ids})
    result = to_pandas(fitted.forecast(1))
    expected = df.groupby(ids, observed=True, as_index=False).last()
    assert list(result.dtypes[:3].astype(str)) == list(to_pandas(converted)[ids].dtypes.astype(str))
    assert result[ids].to_numpy().tolist() == expected[ids].to_numpy().tolist()
    assert_allclose(result.forecast, expected.y)
    assert fitted[20, "b", df.day[0]].model.variance == fitted.fit.model.variance[4]
    jts.save(tmp_path / "fit.jts", fitted)
    assert jts.load(tmp_path / "fit.jts", like=fitted).forecast(1).equals(fitted.forecast(1))


def test_ids_in_a_pandas_index_stay_there():
    result = frames.forecast(SALES.set_index([*IDS, "ds"]).y, 1, **LAST)
    assert result.index.names == [*IDS, "ds"]


def test_wrong_ids_in_several_columns_are_named():
    for df, message in [
        (pd.concat([SALES, SALES.tail(1)]), r"series \(20, 'c'\), ds is 2024-07-22, in duplicate"),
        (SALES.assign(item=SALES.item.mask(SALES.index == 5)), "store or item is missing.*row 5"),
        (SALES.assign(item=SALES.item.mask(SALES.index == 5, "a ")), "item has the ids 'a' and"),
    ]:
        with pytest.raises(ValueError, match=message):
            frames.fit(df, **LAST)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_series_that_stops_early_is_forecast_from_the_common_origin(library):
    convert, options = LIBRARIES[library], {"id_col": IDS, "x": "price", "model": fit_regression}
    future = frames.build_future(convert(RAGGED), 2, as_of="2024-07-22", **options)
    assert list(to_pandas(future).ds.astype(str)) == ["2024-07-29", "2024-08-05"] * 6
    plan = convert(to_pandas(future).assign(price=0.5))
    with pytest.raises(ValueError, match=r"no row for series \(3, 'a'\).*as_of='2024-07-22'"):
        frames.forecast(convert(RAGGED), 2, future=plan, **options)
    result = frames.forecast(convert(RAGGED), 2, future=plan, as_of="2024-07-28", **options)
    assert_frame_equal(to_pandas(result)[[*IDS, "ds"]], to_pandas(future))
    fitted = frames.fit(convert(RAGGED), **options)
    assert fitted.build_future(2, as_of="2024-07-22").equals(future)
    later = fitted.forecast(2, future=plan, as_of="2024-07-22")
    assert_allclose(to_pandas(later).forecast, to_pandas(result).forecast)


def test_rows_after_as_of_are_not_seen():
    cutoff = pd.Timestamp("2024-05-06")
    for function in (frames.forecast, frames.backtest):
        expected = function(SALES[SALES.ds <= cutoff], 2, **LAST)
        assert_frame_equal(function(SALES, 2, as_of=cutoff, **LAST), expected)
    assert frames.backtest(RAGGED, 2, as_of="2024-07-22", **LAST).cutoff.nunique() == 3


def test_a_series_that_starts_after_as_of_fails_alone():
    df = pd.concat([table(range(9), id="a"), table(range(7, 9), id="b")])
    with pytest.warns(jts.SeriesWarning, match="1 of 2"):
        result = frames.forecast(df, 1, as_of=5, model=fit_last_value)
    assert list(result.ds) == [6, 6] and list(result.forecast.isna()) == [False, True]


@pytest.mark.parametrize(
    ("start", "freq", "zone", "as_of", "expected"),
    [
        ("2020-01-31", "ME", None, "2020-06-29", "2020-06-30"),
        ("2020-01-31", "ME", None, "2020-06-30", "2020-07-31"),
        ("2024-01-01", "B", None, "2024-01-14", "2024-01-15"),
        ("2024-03-25", "D", "Europe/Berlin", "2024-04-01", "2024-04-02"),
        ("2024-03-31", "h", "Europe/Berlin", "2024-03-31 05:30", "2024-03-31 06:00"),
    ],
)
def test_as_of_is_rounded_down_to_the_grid(start, freq, zone, as_of, expected):
    df = table(pd.date_range(start, periods=12, freq=freq, tz=zone))
    assert frames.build_future(df, 1, as_of=as_of).ds[0] == pd.Timestamp(expected, tz=zone)


def test_a_wrong_as_of_is_named():
    for as_of in (7, "01/02/2021", "soon", ["2021-01-01"], np.nan):
        with pytest.raises(ValueError, match="as_of"):
            frames.build_future(make_panel([20]), 1, as_of=as_of)
    with pytest.raises(ValueError, match="as_of=1000000000000 needs"):
        frames.build_future(table(range(9)), 1, as_of=10**12)


def test_a_future_with_some_id_columns_serves_the_series_that_agree_in_them():
    fitted = frames.fit(RAGGED, id_col=IDS, x="price", model=fit_regression, as_of="2024-07-22")
    plan = fitted.build_future(1).assign(price=[1, 2, 3] * 2)
    by_item = plan.drop(columns="store").drop_duplicates()
    assert_frame_equal(fitted.forecast(1, future=by_item), fitted.forecast(1, future=plan))
