"""Dates as text are read rightly, or refused with advice that works."""

import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from jts import frames
from tests.frames.tables import DRIFT, LIBRARIES, make_days, make_random_walk, table, to_pandas

DAYS = make_days(61)
WEEKS = pd.date_range("2023-01-02", periods=61, freq="W-MON")
QUARTERS = pd.date_range("2015", periods=21, freq="QS")


def get_next_time(text, **options):
    return frames.forecast(make_random_walk(text), 1, **DRIFT, **options).ds[0]


def format_quarters(template):
    return pd.Index([template.format(year=date.year, quarter=date.quarter) for date in QUARTERS])


@pytest.mark.parametrize(
    ("dates", "text"),
    [
        (QUARTERS, format_quarters("Q{quarter} {year}")),
        (QUARTERS, format_quarters("{year}-q{quarter}")),
        (WEEKS, WEEKS.strftime("%G-W%V")),
        (DAYS, DAYS.strftime("%a %b %d %T %Y")),
        (DAYS, DAYS.strftime("%Y%m%d %R")),
        (DAYS.tz_localize("UTC"), DAYS.strftime("%F %T UTC")),
        (WEEKS + pd.Timedelta(days=2), WEEKS.strftime("%G-W%V-3")),
        (DAYS + pd.Timedelta(hours=15), DAYS.strftime("%m/%d/%Y 3:00\u202fPM")),
    ],
)
def test_certain_text_is_read(dates, text):
    assert get_next_time(text[:-1]) == dates[-1]


@pytest.mark.parametrize(
    ("dates", "text"),
    [
        (DAYS, DAYS.strftime("%d%m%Y")),
        (DAYS, DAYS.strftime("%m%d%Y").astype(int)),
        (DAYS, DAYS.strftime("%y%m%d")),
        (DAYS, DAYS.strftime("%d-%b-%y")),
        (DAYS, DAYS.strftime("%Y%m%d00").astype(int)),
        (WEEKS, WEEKS.strftime("%G%V").astype(int)),
        (WEEKS, WEEKS.strftime("%G-%V")),
        (QUARTERS, format_quarters("{year}-{quarter}")),
        (QUARTERS, format_quarters("{quarter}/{year}")),
        (QUARTERS, format_quarters("{year}{quarter}")),
        *(
            (months, months.strftime("%b-%y"))
            for months in (pd.date_range(year, periods=61, freq="MS") for year in ("1949", "1966"))
        ),
    ],
)
def test_uncertain_text_is_refused_with_a_format_that_works(dates, text):
    with pytest.raises(ValueError, match="date_format='") as caught:
        get_next_time(text[:-1])
    date_format = re.search("date_format='(.*?)'", str(caught.value))[1]
    assert get_next_time(text[:-1], date_format=date_format) == dates[-1]


def test_fiscal_years_are_not_read_as_months():
    with pytest.raises(ValueError, match="'2000-01', which may be a span of two years"):
        get_next_time([f"{year}-{(year + 1) % 100:02}" for year in range(2000, 2010)])


def test_dates_without_a_year_are_refused():
    text = make_days(20).strftime("%b %d")
    with pytest.raises(ValueError, match=r"no four-digit year. Write that year\.$"):
        get_next_time(text)
    with pytest.raises(ValueError, match="has no year"):
        get_next_time(text, date_format="%b %d")


@pytest.mark.parametrize("numbers", [45292 + np.arange(9), 1704067200 + 86400 * np.arange(9)])
def test_encoded_days_are_refused_with_their_conversion(numbers):
    with pytest.raises(ValueError, match="may be a date") as caught:
        frames.forecast(make_random_walk(numbers), 1)
    conversion = re.search(r"pd.to_datetime\(.*?\)", str(caught.value))[0]
    assert list(eval(conversion, {"pd": pd, "column": numbers})) == list(make_days(9))
    assert get_next_time(numbers[:-1]) == numbers[-1]  # With period=, they are counts.


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "dates",
    [
        pd.bdate_range("2024-01-01", periods=31, tz="Asia/Tokyo"),
        pd.bdate_range("2024-01-01", periods=31, tz="Asia/Kolkata"),
        pd.date_range("2024-03-20", periods=21, tz="Europe/Berlin"),
        pd.date_range("2024-03-20", periods=21, tz="Europe/London"),
        pd.bdate_range("2024-10-21 16:00", periods=21, tz="America/New_York", normalize=False),
    ],
)
def test_local_days_with_offsets(library, dates):
    result = frames.forecast(
        LIBRARIES[library](make_random_walk(dates[:-1].astype(str))), 1, **DRIFT
    )
    assert to_pandas(result).ds[0] == dates[-1]


def test_later_tables_may_change_the_format_or_the_offset():
    fitted = frames.fit(make_random_walk(make_days(20).strftime("%d/%m/%Y")), **DRIFT)
    for text, expected in [("2024-02-01", "2024-02-02"), ("01/02/2024", "2024-02-02")]:
        assert fitted.update(table([text])).forecast(1).ds[0] == pd.Timestamp(expected)
    local = pd.date_range("2024-03-20", periods=20, tz="Europe/Berlin").astype(str)
    fitted = frames.fit(make_random_walk(local[:8]), **DRIFT).update(table(local[8:]))
    assert fitted.forecast(1).ds[0].strftime("%F %R") == "2024-04-09 00:00"


def test_an_early_year_is_read_or_its_limit_is_named():
    text = [f"{year}-01-01" for year in range(1659, 1669)]
    if pd.__version__.startswith("2."):
        with pytest.raises(ValueError, match="years 1678 to 2261"):
            get_next_time(text)
        text = np.array(text, "datetime64[s]")
    assert get_next_time(text).year == 1669


def test_threads_leave_the_warning_filters_alone():
    text = make_days(20).strftime("%d/%m/%Y")
    tables = [make_random_walk(text) for _ in range(40)]
    frames.forecast(tables[0], 1, **DRIFT)
    filters, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda df: frames.forecast(df, 1, **DRIFT), tables))
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == filters
