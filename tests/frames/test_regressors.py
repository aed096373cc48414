"""Text and categorical regressors, calendar terms and holidays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jts import frames
from tests.frames.forecasters import fit_regression
from tests.frames.tables import LIBRARIES, make_days, table, to_pandas

DAYS = make_days(60, "2024-06-01")
EVENTS = table(DAYS, [10, 15, 8, 10] * 15).assign(event=[None, "sale", "rain", None] * 15)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", [object, "category"])
def test_levels_become_indicators_and_a_null_is_the_reference(library, kind):
    convert = LIBRARIES[library]
    fitted = frames.fit(convert(EVENTS.astype({"event": kind})), x="event", model=fit_regression)
    assert_allclose(to_pandas(fitted.table())[["beta_event=rain", "beta_event=sale"]], [[-2, 5]])
    assert list(to_pandas(fitted.get_history()).event.fillna("")[:3]) == ["", "sale", "rain"]
    plan = to_pandas(fitted.build_future(2))
    result = fitted.forecast(2, future=convert(plan.assign(event=["sale ", None])))
    assert_allclose(to_pandas(result).forecast, [15, 10])
    unseen = convert(plan.assign(event=["sale", "fair"], y=0))
    for call in (lambda: fitted.forecast(2, future=unseen), lambda: fitted.update(unseen)):
        with pytest.raises(ValueError, match="2024-08-01, event is 'fair', a level that the fit"):
            call()


@pytest.mark.parametrize("values", [["1,5", "2,5"], ["$3", "$4"], ["1.5", "n/a"], ["5%", "7%"]])
def test_misformatted_numbers_are_no_categories(values):
    with pytest.raises(ValueError, match="which is not a number"):
        frames.fit(EVENTS.assign(price=values * 30), x="price", model=fit_regression)


@pytest.mark.parametrize("spelling", ["SALE", "sale.", "\uff53ale"])
def test_two_spellings_of_a_level_are_refused(spelling):
    df = EVENTS.assign(event=EVENTS.event.mask(EVENTS.index == 1, spelling))
    with pytest.raises(ValueError, match="event has the levels.*'sale'"):
        frames.fit(df, x="event", model=fit_regression)


def test_calendar_terms_and_holidays_need_no_future():
    pytest.importorskip("holidays")
    is_holiday = DAYS.isin(pd.to_datetime(["2024-06-19", "2024-07-04"]))
    df = table(DAYS.tz_localize("America/Denver"), 10 + DAYS.day_of_week - 7 * is_holiday)
    result = frames.forecast(df, 40, calendar="day_of_week", holidays="US", model=fit_regression)
    is_labor_day = result.ds == "2024-09-02"
    assert_allclose(result.forecast, 10 + result.ds.dt.day_of_week - 7 * is_labor_day)


@pytest.mark.parametrize(
    ("freq", "expected"),
    [("MS", [2, 0, 1, 1, 4]), ("ME", [2, 0, 1, 1, 4]), ("QE", [3, 5]), ("W-MON", [2, 0])],
)
def test_a_longer_step_counts_its_holidays(freq, expected):
    """Bavaria in 2024."""
    pytest.importorskip("holidays")
    received = []
    df = table(pd.date_range("2024-01-01", periods=len(expected), freq=freq))
    frames.fit(
        df, freq=freq, holidays="DE-BY", model=lambda y, x: received.append(x) or fit_regression(y)
    )
    assert list(received[0].ravel()) == expected


def test_the_annual_cycle_is_three_harmonics():
    weeks = pd.date_range("2021-01-04", periods=110, freq="7D")
    y = np.cos(4 * np.pi * (weeks.day_of_year - 1) / 365)
    result = frames.forecast(
        table(weeks[:100], y[:100]), 10, calendar="day_of_year", model=fit_regression
    )
    assert_allclose(result.forecast, y[100:], atol=1e-10)


def test_wrong_options_are_named():
    pytest.importorskip("holidays")
    for df, options, message in [
        (EVENTS, {"calendar": "weekday"}, "calendar must be one of"),
        (EVENTS, {"holidays": "Narnia"}, "holidays must be an ISO 3166 code"),
        (table(range(9)), {"calendar": "month"}, "need dates, but ds holds integers"),
        (table(range(200)).assign(z=lambda df: "n" + df.ds.astype(str)), {"x": "z"}, "200 levels"),
    ]:
        with pytest.raises(ValueError, match=message):
            frames.fit(df, model=fit_regression, **options)
