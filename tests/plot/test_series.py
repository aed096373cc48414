import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import jts
from jts import plot

W = np.array([10.0, 12, 11, 15, 16, 18, 17, 22])
AHEAD = jts.Forecast.normal(np.array([23.0, 24, 25]), np.array([1.0, 4, 9]))


def get_line(ax, label):
    (actual,) = [line for line in ax.lines if line.get_label() == label]
    return actual


def get_band_ends(band, x):
    points = np.concatenate([path.vertices for path in band.get_paths()])
    return [f(points[points[:, 0] == x, 1]) for f in (np.min, np.max)]


def test_a_fan_draws_the_mean_and_each_interval_after_the_data():
    ax = plot.forecast(AHEAD, W, actual=[21, 26], last=3)
    assert get_line(ax, "observed").get_xydata().tolist() == [[5, 18], [6, 17], [7, 22]]
    assert get_line(ax, "forecast").get_xydata().tolist() == [[8, 23], [9, 24], [10, 25]]
    assert get_line(ax, "actual").get_xydata().tolist() == [[8, 21], [9, 26]]
    assert [band.get_label() for band in ax.collections] == ["80% interval", "95% interval"]
    for band, score in zip(ax.collections, (1.281552, 1.959964), strict=True):
        np.testing.assert_allclose(
            get_band_ends(band, 10), [25 - 3 * score, 25 + 3 * score], rtol=1e-6
        )


def test_a_fan_respects_a_transform():
    ax = plot.forecast(jts.Forecast.normal(np.zeros(2), np.ones(2), box_cox=0.0), level=0.95)
    np.testing.assert_allclose(
        get_band_ends(ax.collections[0], 1), np.exp([-1.959964, 1.959964]), 1e-6
    )


def test_one_step_and_lone_points_are_visible():
    ax = plot.forecast(AHEAD[:1], [1, np.nan, 2, np.nan, 3, 4])
    assert get_line(ax, "observed").get_markevery().tolist() == [
        True,
        False,
        True,
        False,
        False,
        False,
    ]
    assert get_line(ax, "forecast").get_marker() == "o"
    np.testing.assert_allclose(get_line(ax, "95% interval").get_ydata(), [21.040036, 24.959964])


def test_forecasts_share_axes_without_pyplot():
    ax = Figure().subplots()
    for name in ("one", "two"):
        assert plot.forecast(AHEAD, W, level=0.9, label=name, ax=ax) is ax
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["observed", "one", "90% interval", "two"] and not pyplot.get_fignums()
    assert get_line(ax, "one").get_color() != get_line(ax, "two").get_color()


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-01-01", periods=11, freq="MS"),
        pd.date_range("2023-06-30", periods=11, freq="ME"),
        pd.bdate_range("2024-01-03", periods=11),
        pd.date_range("2024-03-23", periods=11, tz="Europe/Paris"),
        pd.period_range("2020Q1", periods=11, freq="Q"),
        pd.Index([day.date() for day in pd.date_range("2024-02-20", periods=11)]),
        pd.RangeIndex(1990, 2001),
        pd.date_range("2024-01-01", periods=11, freq="MS") + pd.Timedelta(days=14),
        pd.DatetimeIndex([pd.Timestamp("2023-11-30") + pd.DateOffset(months=i) for i in range(11)]),
        pd.date_range("2024-03-30 20:00", periods=11, freq="h", tz="Europe/Paris"),
    ],
    ids=[
        "month starts",
        "month ends",
        "business days",
        "zone",
        "periods",
        "dates",
        "years",
        "15th",
        "30th",
        "hours",
    ],
)
def test_the_index_of_a_series_is_carried_on(index):
    carried = plot.forecast(AHEAD, pd.Series(W, index[:8]), ax=Figure().subplots())
    explicit = plot.forecast(AHEAD, W, time=index, ax=Figure().subplots())
    actual, expected = (get_line(ax, "forecast").get_xydata() for ax in (carried, explicit))
    assert actual.tolist() == expected.tolist() and actual[0, 0] > 1000


@pytest.mark.parametrize("freq", ["MS", "W", "h"])
def test_a_forecast_is_in_view_on_an_axis_of_pandas(freq):
    series = pd.Series(W, pd.date_range("2024", periods=8, freq=freq, tz="Europe/Paris"))
    ax = plot.forecast(AHEAD, series, ax=series.plot(ax=Figure().subplots()))
    drawn = ax.lines[0].get_xydata()
    assert get_line(ax, "observed").get_xydata().tolist() == drawn.tolist()
    assert (get_line(ax, "forecast").get_xydata()[:, 0] - drawn[-1, 0]).tolist() == [1, 2, 3]
    assert ax.get_xlim() == (drawn[0, 0], drawn[-1, 0] + 3)


@pytest.mark.parametrize("convert", [pl.Series, pa.array])
def test_zoned_times_are_labelled_in_their_zone(convert):
    hours = pd.Series(pd.date_range("2024-01-01 10:00", periods=8, freq="h", tz="Asia/Tokyo"))
    ax = plot.forecast(AHEAD, W, time=convert(hours), ax=Figure().subplots())
    first = get_line(ax, "forecast").get_xydata()[0, 0]
    assert ax.xaxis.get_major_formatter().format_data_short(first) == "2024-01-01 18:00:00"


def test_an_index_that_is_no_time_axis_gives_steps():
    for index in (list("abcdefgh"), [1, 2, 4, 8, 16, 32, 64, 128], range(8, 0, -1)):
        ax = plot.forecast(AHEAD, pd.Series(W, index), ax=Figure().subplots())
        assert get_line(ax, "forecast").get_xdata().tolist() == [8, 9, 10]


def test_components_get_a_panel_each():
    parts = {"level": jts.Forecast.normal(W - 1, np.ones(8)), "rest": np.ones(8)}
    axes = plot.components(parts, W, time=np.arange(2000, 2008))
    assert [ax.get_ylabel() for ax in axes] == ["observed", "level", "rest"]
    assert [ax.lines[0].get_xydata()[-1].tolist() for ax in axes] == [
        [2007, v] for v in (22, 21, 1)
    ]
    np.testing.assert_allclose(get_band_ends(axes[1].collections[0], 2007), [19.040036, 22.959964])
    axes = plot.components(jts.stats.Decomposition(W, 2 * W, 3 * W, np.array(0)))
    assert [ax.lines[0].get_ydata()[0] for ax in axes] == [10, 20, 30]


def test_states_leave_out_diffuse_steps():
    model = jts.kalman.StateSpace([[1.0, 1], [0, 1]], np.eye(2), [[1.0, 0]], [[2.0]])
    filtered = jts.kalman.filter(model, W)
    smoothed = jts.kalman.Smoothed(np.ones((8, 2)), np.tile(np.diag([1.0, 4.0]), (8, 1, 1)))
    (ax,) = plot.states(filtered, smoothed, which=[1], names=["slope"], actual=np.zeros((8, 2)))
    np.testing.assert_allclose(get_line(ax, "filtered").get_ydata()[:2], [np.nan, 2])
    np.testing.assert_allclose(
        get_band_ends(ax.collections[1], 0), [1 - 3.919928, 1 + 3.919928], 1e-6
    )
    assert ax.get_ylabel() == "slope" and np.isfinite(ax.get_ylim()).all()
    own = jts.Forecast.normal(np.stack([W, -W], 1), np.ones((8, 2)))
    assert [ax.lines[0].get_ydata()[0] for ax in plot.states(own)] == [10, -10]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.forecast(W, AHEAD), "comes before y"),
        (lambda: plot.forecast(jts.Forecast.normal(*np.ones((2, 4, 3)))), r"forecast\[i\]"),
        (lambda: plot.forecast(AHEAD, np.ones((2, 8))), r"y\[i\]"),
        (lambda: plot.forecast(AHEAD, level=95), "such as 0.95"),
        (lambda: plot.forecast(AHEAD, actual=W), "actual has 8 steps"),
        (lambda: plot.forecast(AHEAD, W, time=range(9)), "8 entries, or 11"),
        (lambda: plot.forecast(AHEAD, W, time=W), "no constant step"),
        (lambda: plot.forecast(AHEAD, W, time=list("abcdefgh")), "numbers or dates"),
        (lambda: plot.components({"a": W}, W[1:]), "one length"),
        (lambda: plot.components({"a": W}, axes=Figure().subplots(2)), "needs 1 matplotlib Axes"),
        (lambda: plot.states(jts.Forecast.normal(*np.ones((2, 3, 500)))), "1 to 24 panels"),
        (lambda: plot.states(W), "kalman.filter"),
    ],
)
def test_wrong_input_is_refused_before_a_figure_opens(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
    assert not pyplot.get_fignums()


def test_a_missing_extra_says_what_to_install():
    code = "import sys; sys.modules['matplotlib'] = None; import jts; print('ok'); jts.plot"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "ok\n" and 'pip install ".[plot]"' in result.stderr.splitlines()[-1]


def test_a_model_is_drawn_as_its_forecast():
    model = jts.sarima.SARIMA(drift=1.0, order=(0, 1, 0))
    ax = plot.forecast(model, W, horizon=3)
    assert get_line(ax, "forecast").get_xydata().tolist() == [[8, 23], [9, 24], [10, 25]]
    drawn = plot.residuals(model, y=W)[0].lines[1].get_ydata()
    np.testing.assert_allclose(drawn, [np.nan, *(np.diff(W) - 1)])
