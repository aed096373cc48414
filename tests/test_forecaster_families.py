"""The forecasters agree with their own paths and fitted values, and work in the generic tools."""

import functools
import io

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jts
from jts import baselines, intermittent, mstl, theta

FITS = {
    "seasonal_naive": baselines.fit_seasonal_naive,
    "drift": baselines.fit_drift,
    "mean": baselines.fit_mean,
    "theta": theta.fit,
    "tsb": functools.partial(intermittent.fit, method="tsb"),
    "imapa": intermittent.fit,
    "mstl": functools.partial(mstl.fit, trend=baselines.fit_drift),
}
PERIOD = 12


@pytest.fixture(params=FITS)
def fit_function(request):
    return FITS[request.param]


@pytest.fixture
def y(small):
    season = 1 + 0.3 * np.sin(2 * np.pi * np.arange(60) / PERIOD)
    return np.stack([small["B"] * season, small["A"]])


@pytest.mark.parametrize("name", [name for name in FITS if name != "mstl"])
def test_trailing_gaps_and_fitted_values_agree_with_forecasts(name, y):
    fit = FITS[name](y[1], PERIOD)  # It has no season, which Theta would estimate from all of y.
    expected = jts.forecast(fit, y[1, :55], 12)
    result = jts.forecast(fit, np.append(y[1, :55], [np.nan] * 3), 9)
    assert_allclose(result.interval(), expected[3:].interval())
    assert_allclose(jts.predict_in_sample(fit, y[1])[55].interval(), expected[0].interval())


def test_paths_have_the_moments_of_the_forecast(fit_function, y):
    fit = fit_function(y, PERIOD)
    y = np.where(np.arange(60) < 54, y, np.nan)
    forecast = jts.forecast(fit, y, 12)
    paths = jts.sample_paths(fit, y, 12, key=jax.random.key(0), paths=20_000)
    scores = (paths - forecast.mean) / np.sqrt(forecast.variance)
    for errors in (scores, scores**2 - 1):
        assert np.all(np.abs(errors.mean(0)) < 4.5 * errors.std(0) / np.sqrt(len(paths)))


def test_tables_backtests_summaries_and_files(fit_function, y):
    series = [y[0], y[1, 3:]]
    df = pd.concat(
        pd.DataFrame({"unique_id": index, "ds": np.arange(len(values)), "y": values})
        for index, values in enumerate(series)
    )
    y = jts.stack(series)
    fit = fit_function(y, PERIOD)
    expected = jts.forecast(fit, y, 12)
    table = jts.frames.forecast(df, 12, model=fit_function, period=PERIOD)
    assert_allclose(table["forecast"], expected.mean.ravel())

    fit_seasonal = functools.partial(fit_function, period=PERIOD)
    result = jts.backtest(fit_seasonal, jts.forecast, y, 9, origins=1)
    direct = jts.forecast(fit_seasonal(y[:, :-9]), y[:, :-9], 9)
    assert_allclose(result.forecast.mean[:, 0], direct.mean, rtol=1e-6)

    assert jts.summary(fit[0], y[0]).startswith(fit[0].model.label)
    assert jts.summary(fit).startswith("2 series")
    jts.save(file := io.BytesIO(), (fit, expected))
    loaded_fit, loaded_forecast = jts.load(file)
    assert np.array_equal(jts.forecast(loaded_fit, y, 12).interval(), loaded_forecast.interval())
