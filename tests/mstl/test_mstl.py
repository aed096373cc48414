import functools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import Status, baselines, mstl

TIME = np.arange(72)
SEASONS = 3.0 * (TIME % 3) + 2 * (TIME % 7)
fit_mstl = functools.partial(mstl.fit, period=(3, 7), trend=baselines.fit_naive)


def test_forecasts_match_r(small):
    expected = np.loadtxt(Path(__file__).parent / "reference.csv", delimiter=",", skiprows=1)
    y = small["B"] + SEASONS[:60]
    fit = fit_mstl(y)
    forecast = jts.forecast(fit, y, 12)
    assert fit.model.label == "MSTL[3,7] + Naive"
    assert_allclose(np.column_stack([forecast.mean, forecast.interval()[1]]), expected, rtol=1e-9)


def test_a_period_that_is_too_long_is_left_out(small):
    y = np.where(TIME[:60] < 46, np.nan, small["A"] + SEASONS[:60])
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT"):
        fit = fit_mstl(y, period=(7, 3))
    expected = jts.forecast(fit_mstl(y, period=3), y, 12)
    assert fit.status == Status.TOO_SHORT and fit.model.label == "MSTL[3] + Naive"
    assert_allclose(jts.forecast(fit, y, 12).interval(), expected.interval())


def test_a_history_that_is_too_short_for_a_fitted_season_gives_no_forecast(small):
    fit = fit_mstl(small["A"])
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT"):
        forecast = jts.forecast(fit, np.where(TIME[:60] < 46, np.nan, small["A"]), 12)
    assert np.isnan(forecast.mean).all()


def test_period_one_gives_the_trend_model(small):
    y = small["B"]
    expected = jts.forecast(baselines.fit_naive(y), y, 2)
    assert_allclose(jts.forecast(fit_mstl(y, period=1), y, 2).interval(), expected.interval())


def test_a_start_reaches_the_trend_function_if_it_takes_one(small):
    fit, starts = fit_mstl(small["B"]), []

    def fit_trend(y, start):
        starts.append(start)
        return baselines.fit_naive(y)

    assert fit_mstl(small["B"], start=fit).objective == fit.objective
    fit_mstl(small["B"], trend=fit_trend, start=fit)
    assert starts[0].sigma2 == fit.model.trend.sigma2


def test_a_seasonal_regressor_is_separated_from_the_seasons():
    generator = np.random.default_rng(0)
    driver = generator.normal(size=72) + 5 * (TIME % 3 == 0)
    x = np.column_stack([driver, np.ones(72), TIME % 7, TIME])
    y = 50 + SEASONS + 2 * driver + 0.01 * generator.normal(size=72)
    with pytest.warns(jts.SeriesWarning, match="COLLINEAR"):
        fit = fit_mstl(y[:60], x=x[:60])
    assert_allclose(fit.model.beta, [2, 0, 0, 0], rtol=0.01)
    forecast = jts.forecast(fit, y[:60], 12, x=x[:60], x_future=x[60:])
    assert_allclose(forecast.mean, y[60:], atol=0.3)


def test_gaps_change_the_forecast_little():
    y = 50 + SEASONS + 0.05 * np.random.default_rng(0).normal(size=72)
    history = np.where(np.isin(TIME, [5, 20, 21, 40]), np.nan, y)[:60]
    assert_allclose(jts.forecast(fit_mstl(history), history, 12).mean, y[60:], atol=0.2)


def test_a_trend_distribution_that_is_not_normal_is_shifted(small):
    y = small["A"] + SEASONS[:60]
    fit = fit_mstl(y, trend=functools.partial(jts.intermittent.fit, method="tsb"))
    seasons = jts.stats.mstl(y, (3, 7)).seasons
    trend = jts.forecast(fit.model.trend, y - seasons.sum(0), 3)
    forecast = jts.forecast(fit, y, 3)
    assert_allclose(
        forecast.quantile(0.9), trend.quantile(0.9) + seasons[0, -3:] + seasons[1, -7:-4]
    )
    assert_allclose(forecast.cdf(forecast.quantile(0.9)), 0.9)
