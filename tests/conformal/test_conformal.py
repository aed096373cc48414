"""Split-conformal intervals against order statistics and their coverage guarantee."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jts
from jts import baselines, conformal
from jts._core.regressor_names import replace_regressor_names


def test_intervals_are_order_statistics_of_the_backtest_errors():
    y = np.random.default_rng(0).normal(size=(3, 60)).cumsum(-1)
    fit = conformal.fit(y, model=baselines.fit_naive, horizon=2)
    forecast = jts.forecast(fit, y, 2)
    for step, end in [(1, -1), (2, None)]:
        errors = np.sort(np.abs(y[:, step:] - y[:, :-step])[:, :end][:, -39:])
        for level, rank in [(0.95, 38), (0.8, 32), (0.81, 33)]:
            expected = y[:, -1] + np.array([[-1], [1]]) * errors[:, rank - 1]
            assert_allclose(forecast[:, step - 1].interval(level), expected)
    assert_allclose(forecast.cdf(forecast.mean + fit.model.errors[..., 37] + 1e-9), 0.975)
    assert np.isinf(forecast.interval(0.99)).all()
    with pytest.raises(ValueError, match="horizon must be at most"):
        jts.forecast(fit, y, 3)


def test_intervals_cover_where_the_model_is_wrong():
    y = np.random.default_rng(0).standard_cauchy(size=(4000, 51))
    fit = conformal.fit(y[:, :-1], model=baselines.fit_naive, horizon=1)
    lower, upper = jts.forecast(fit, y[:, :-1], 1).interval(0.8)
    assert abs(jts.stats.coverage(y[:, -1:], lower, upper).mean() - 0.8) < 0.02


def test_a_table_with_a_series_that_is_too_short():
    y = np.random.default_rng(0).normal(size=70)
    df = pd.DataFrame(
        {"unique_id": np.repeat(["long", "short"], [60, 10]), "ds": range(70), "y": y}
    )
    model = functools.partial(conformal.fit, model=baselines.fit_naive)
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT.*short"):
        result = jts.frames.forecast(df, 1, model=model)
    assert list(np.isfinite(result["hi-95"])) == [True, False]


def test_steps_count_from_the_last_observation():
    y = np.random.default_rng(0).normal(size=(2, 60)).cumsum(-1)
    fit = conformal.fit(y, model=baselines.fit_naive, horizon=3)
    expected = jts.forecast(fit, y, 3)
    stale = jts.stack([y[0], [*y[1], np.nan, np.nan]])
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT"):
        forecast = jts.forecast(fit, stale, 2)
    assert_allclose(forecast[0].interval(), expected[0, :2].interval())
    assert_allclose(forecast[1, 0].interval(), expected[1, 2].interval())
    assert forecast[1, 1].interval() == (-np.inf, np.inf)


def test_a_calibrated_model_keeps_its_regressor_names_and_degrees_of_freedom():
    y = np.arange(30.0) ** 2
    past = jts.backtest(baselines.fit_naive, jts.forecast, y, 1, origins=9)
    model = replace_regressor_names(jts.sarima.SARIMA(ar=[0.5], beta=[1, 2]), ("price", "promo"))
    calibrated = conformal.calibrate(model, past)
    assert (calibrated.regressor_names, calibrated.arma_term_count) == (("price", "promo"), 1)
    assert jts.mstl.MSTL(model, [1], periods=(4,)).arma_term_count == 1
