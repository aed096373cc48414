"""Dates are checked against pandas' own ranges, and gaps against the drift that they imply."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jts import frames
from tests.frames.tables import (
    DRIFT,
    LIBRARIES,
    W,
    make_days,
    make_random_walk,
    shuffle_rows,
    table,
    to_pandas,
)

FREQUENCIES = [
    *("YS", "YE", "YE-JUN", "2YS", "QS", "QE", "QS-FEB", "BQE", "MS", "ME", "2MS", "BMS", "BME"),
    *("W", "W-WED", "2W-MON", "4W", "B", "D", "3D", "30D", "6h", "h", "15min", "min", "s"),
]


def assert_dates_continue(dates, horizon=7, convert=lambda df: df, drop=(), **options):
    """Check that the forecast of all but the last dates is dated as they are."""
    y = np.arange(len(dates) - horizon) + np.resize([0, 0.5], len(dates) - horizon)
    df = table(dates[:-horizon], y).drop(list(drop))
    result = to_pandas(frames.forecast(convert(shuffle_rows(df)), horizon, **DRIFT, **options))
    assert list(result.ds) == list(dates[-horizon:])
    assert_allclose(result.forecast[0], y[-1] + y[-1] / (len(y) - 1))


@pytest.mark.parametrize("freq", FREQUENCIES)
@pytest.mark.parametrize("start", ["1961-11-20", "2023-12-30 09:30"])
def test_every_frequency_is_inferred_and_accepted(freq, start):
    dates = pd.date_range(start, periods=27, freq=freq)
    assert_dates_continue(dates, drop=[3, 4, 11])
    assert_dates_continue(dates, freq=freq)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("freq", ["h", "30min", "6h", "D", "B", "W", "MS"])
def test_daylight_saving(library, freq):
    for change in ("2024-03-31 03:00", "2024-10-27 03:00"):
        around = pd.date_range(end=change, periods=30, freq=freq, tz="Europe/Berlin")
        for start in (around[-8], around[-22]):  # In the history, and then in the forecast.
            dates = pd.date_range(start, periods=27, freq=freq)
            assert_dates_continue(dates, convert=LIBRARIES[library])


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2024-03-28", periods=27, freq="6h").tz_localize("Europe/Berlin"),
        pd.date_range("2024-03-20", periods=27, tz="UTC").tz_convert("Europe/Berlin"),
        pd.date_range("2024-03-20", periods=27, tz="dateutil/Europe/London"),
        pd.date_range(
            "2024-03-20", periods=27, tz=datetime.timezone(datetime.timedelta(hours=5.5))
        ),
        make_days(27, "2018-10-25").tz_localize("America/Sao_Paulo", nonexistent="shift_forward"),
        pd.DatetimeIndex([pd.Timestamp("2021-01-30") + pd.DateOffset(months=i) for i in range(27)]),
        pd.DatetimeIndex([pd.Timestamp("2021-02-28") + pd.DateOffset(months=i) for i in range(27)]),
        pd.period_range("2020Q1", periods=27, freq="Q"),
        pd.period_range("2020-01-01", periods=27, freq="W"),
        pd.Index(range(1990, 2017)),
        pd.Index(range(-50, 85, 5)),
    ],
    ids=["wall 6h", "UTC days", "dateutil", "offset", "no midnight", "30th", "28th", *"QWij"],
)
def test_other_calendars(dates):
    assert_dates_continue(dates, drop=[5])


def test_holidays_and_other_working_weeks():
    calendar = pd.offsets.CustomBusinessDay(
        weekmask="1111110", holidays=["2024-01-10", "2024-01-29"]
    )
    assert_dates_continue(pd.date_range("2024-01-01", periods=27, freq=calendar), freq=calendar)


@pytest.mark.parametrize(("freq", "name"), [("MS", "M"), ("ME", "1mo"), ("W-MON", "W"), ("h", "H")])
def test_older_and_polars_names(freq, name):
    assert_dates_continue(pd.date_range("2024-01-01", periods=27, freq=freq), freq=name)


@pytest.mark.parametrize("start", make_days(7))  # From one of these, days 4 and 5 are a weekend.
def test_gaps_and_order(start):
    df = table(make_days(8, start), W)
    for variant in (df, df.drop([3, 4]), df[::-1]):
        assert_allclose(frames.forecast(variant, 1, **DRIFT).forecast, 23.7143, atol=5e-5)


def test_each_series_keeps_its_own_day_of_the_month():
    starts = pd.date_range("2024-01-01", periods=8, freq="MS")
    ends, middles = starts + pd.offsets.MonthEnd(), starts + pd.Timedelta(days=14)
    df = pd.concat([table(starts, W, "a"), table(ends, W, "b"), table(middles, W, "c")])
    actual = frames.forecast(df, 2, **DRIFT).ds.dt.strftime("%F")
    assert list(actual) == [
        f"2024-{day}" for day in ["09-01", "10-01", "09-30", "10-31", "09-15", "10-15"]
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        "%F",
        " %F %T",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d %b %Y",
        "%d-%b-%Y",
        "%A, %B %d, %Y",
        "%m/%d/%Y 12:00:00 AM",
        "%F 12:00 AM",
    ],
)
def test_dates_as_text(spelling):
    result = frames.forecast(table(make_days(8, "2024-01-09").strftime(spelling), W), 1, **DRIFT)
    assert result.ds[0] == pd.Timestamp("2024-01-17")
    assert_allclose(result.forecast, 23.7143, atol=5e-5)


def test_months_quarters_and_offsets_as_text():
    months = pd.date_range("2024-01-01", periods=8, freq="MS")
    hours = pd.date_range("2024-10-26 23:00", periods=9, freq="h", tz="Europe/Berlin")
    for text, expected in [
        *(
            (months.strftime(f), "2024-09-01")
            for f in ("%Y-%m", "%b %Y", "%Y-%b", "%m/%Y", "%YM%m")
        ),
        (pd.period_range("2020Q1", periods=8, freq="Q").astype(str), "2022-01-01"),
        (hours[:-1].astype(str), hours[-1]),
    ]:
        assert frames.forecast(table(text, W), 1, **DRIFT).ds[0] == pd.Timestamp(expected)


@pytest.mark.parametrize(
    ("spelling", "kind", "message"),
    [
        ("%y/%m/%d", str, "'24/01/01', which is ambiguous"),
        ("%d/%m/%Y", str, "'01/02/2024', which is ambiguous"),
        ("%Y%m%d", int, "20240101, which may"),
    ],
)
def test_ambiguous_dates_need_a_format(spelling, kind, message):
    months = pd.date_range("2024-01-01", periods=8, freq="MS")
    df = table(months.strftime(spelling).astype(kind), W)
    with pytest.raises(ValueError, match=f"series 'a', ds is {message}.*date_format='{spelling}'"):
        frames.forecast(df, 1, **DRIFT)
    assert frames.forecast(df, 1, date_format=spelling, **DRIFT).ds[0] == pd.Timestamp("2024-09-01")


@pytest.mark.parametrize(
    ("freq", "row", "wrong_date"),
    [
        ("MS", 5, "2024-06-15"),
        ("MS", 0, "2024-01-02"),
        ("ME", 2, "2024-03-30"),
        ("QS", 2, "2024-08-01"),
        ("W-MON", 2, "2024-01-14"),
        ("D", 4, "2024-01-05 12:00:00"),
        ("B", 4, "2024-01-06"),
        ("h", 29, "2024-01-02 05:07:00"),
    ],
)
def test_a_date_off_the_grid_is_named(freq, row, wrong_date):
    dates = pd.date_range("2024-01-01", periods=30, freq=freq)
    bad = make_random_walk(dates, "b")
    bad.loc[row, "ds"] = pd.Timestamp(wrong_date)
    for arguments in (None, freq):
        with pytest.raises(
            ValueError, match=f"series 'b', ds is {wrong_date}, which is off the grid"
        ):
            frames.forecast(pd.concat([make_random_walk(dates), bad]), 1, freq=arguments)


@pytest.mark.parametrize(
    ("freq", "wrong_date"), [("min", "9024-01-01"), ("D", "1024-01-05"), ("MS", "2042-06-01")]
)
def test_a_far_off_date_is_named_and_allocates_nothing(freq, wrong_date):
    df = make_random_walk(pd.date_range("2024-01-01", periods=30, freq=freq, unit="us"))
    df.loc[4, "ds"] = pd.Timestamp(wrong_date)
    tracemalloc.start()
    with pytest.raises(ValueError, match=f"series 'a', ds is {wrong_date}, .*max_gap="):
        frames.forecast(df, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_a_long_gap_is_real_if_the_user_or_the_other_series_say_so():
    whole = make_random_walk(make_days(125), "b")
    paused = whole.drop(range(5, 120)).assign(unique_id="a")
    both = frames.forecast(pd.concat([paused, whole]), 1, **DRIFT).forecast
    assert_allclose([both[0], *frames.forecast(paused, 1, max_gap=115, **DRIFT).forecast], both[1])
    with pytest.raises(ValueError, match="max_gap=115"):
        frames.forecast(paused, 1, max_gap=114)
    with pytest.raises(ValueError, match="Aggregate"):
        frames.forecast(table([1, 2, 3, 10**12]), 1, max_gap=10**13)


@pytest.mark.parametrize(
    ("freq", "message"),
    [
        ("ME", "ds is 2024-01-01, which is off the grid of freq='ME'"),
        ("D", "too fine"),
        ("QS", "ds is 2024-02-01, which is off the grid"),
        (1, "holds dates"),
        ("SMS", "freq must be"),
        ("monthly", "freq must be"),
    ],
)
def test_a_given_frequency_is_checked(freq, message):
    with pytest.raises(ValueError, match=message):
        frames.forecast(table(pd.date_range("2024-01-01", periods=8, freq="MS")), 1, freq=freq)


def test_frequencies_that_are_mixed_or_unknown_are_refused():
    weekly = make_random_walk(pd.date_range("2024-01-01", periods=6, freq="W"), "b")
    with pytest.raises(ValueError, match="series 'b'.*7 steps apart"):
        frames.forecast(pd.concat([make_random_walk(make_days(30)), weekly]), 1)
    with pytest.raises(ValueError, match="Pass freq="):
        frames.forecast(table(make_days(1)), 1)


def test_the_default_period_follows_the_frequency():
    periods = {"YS": 1, "QS": 4, "ME": 12, "W": 52, "D": 7, "B": 5, "h": 24, "15min": 96, "min": 60}
    for freq, period in periods.items():
        fitted = frames.fit(make_random_walk(pd.date_range("2024", periods=20, freq=freq)), **DRIFT)
        assert fitted.data.panel.grid.period == period


def test_months_as_spreadsheet_day_numbers_are_refused_with_the_conversion():
    make_days = (
        pd.date_range("2024-01-01", periods=30, freq="MS") - pd.Timestamp("1899-12-30")
    ).days
    with pytest.raises(ValueError, match="spreadsheet's day numbers"):
        frames.forecast(make_random_walk(make_days), 1)


@pytest.mark.parametrize(
    ("dates", "freq"),
    [
        *((pd.period_range("2020", periods=27, freq=name), name) for name in ("W-SUN", "Q-MAR")),
        (pd.period_range("2020", periods=27, freq="M"), pd.offsets.MonthEnd()),
        (pd.date_range("2024", periods=27, freq="90min"), "1h30m"),
        (pd.date_range("2024", periods=27, freq="36h"), pd.DateOffset(days=1, hours=12)),
        (pd.date_range("2024", periods=27, freq="MS"), pd.DateOffset(months=1)),
        (pd.date_range("2024", periods=27, freq="18MS"), "1y6mo"),
        (pd.Index(range(0, 54, 2)), "2i"),
    ],
)
def test_compound_and_period_frequencies(dates, freq):
    assert_dates_continue(dates, freq=freq)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("freq", ["250ns", "1500ns", "s", "D"])
def test_nanoseconds_are_kept(library, freq):
    dates = pd.date_range("2024-03-20 00:00:00.000000123", periods=27, freq=freq, tz="CET")
    assert_dates_continue(dates, convert=LIBRARIES[library], drop=[5])
    assert_dates_continue(dates, convert=LIBRARIES[library], freq=freq)


@pytest.mark.parametrize("library", LIBRARIES)
def test_times_beyond_the_range_of_their_type_are_refused(library):
    years = pd.date_range("2250", periods=8, freq="YS", unit="ns")
    for ds in (years, np.arange(2**31 - 9, 2**31 - 1, dtype=np.int32)):
        with pytest.raises(ValueError, match="horizon=6 after .* out of the range of the type"):
            frames.forecast(LIBRARIES[library](table(ds, W)), 6, **DRIFT)
    assert_dates_continue(
        pd.date_range("2240", periods=27, freq="YS", unit="us"), convert=LIBRARIES[library]
    )
