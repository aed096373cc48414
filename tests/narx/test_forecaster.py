"""A single-output model as a `jts.Forecaster`, and `narx.fit` as a fitting function."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import Status, narx
from tests.narx.systems import KEY, build_autoregression, compute_reference_step, draw_model

SEASON = np.array([[10.0, 14, 7, 12], [300, 100, 500, 150]])
Y = np.tile(SEASON, 12) * (1 + 0.01 * np.random.default_rng(0).normal(size=(2, 48)))
fit_linear = functools.partial(narx.fit, hidden=[])


@pytest.fixture(scope="module")
def fit():
    return fit_linear(Y, period=4)


def test_generic_functions_equal_those_of_the_family(fit):
    assert fit.model.label == "NAR(1,2,4)"
    forecast = jts.forecast(fit, Y, 4)
    assert_allclose(forecast.mean, SEASON, rtol=0.03)
    paths = narx.forecast(fit, Y[..., None], 4, key=KEY).paths[:, :, 0]
    assert_array_equal(forecast.paths, paths)
    assert_array_equal(jts.sample_paths(fit, Y, 4, key=KEY), np.moveaxis(paths, -1, 0))
    fitted = jts.predict_in_sample(fit, Y)
    assert_array_equal(fitted.mean, narx.predict(fit, Y[..., None])[..., 0])
    assert_allclose(fitted.variance[:, -1], fit.noise_std[:, 0] ** 2)
    assert "noise_std" in jts.summary(fit[0])


def test_tables_and_backtests_take_the_fitting_function(fit):
    table = pd.DataFrame(
        {"unique_id": np.repeat(["a", "b"], 48), "ds": np.tile(np.arange(48), 2), "y": Y.ravel()}
    )
    result = jts.frames.forecast(table, 4, model=fit_linear, period=4)
    assert_allclose(result["forecast"], jts.forecast(fit, Y, 4).mean.ravel(), rtol=1e-6)
    backtest = jts.backtest(functools.partial(fit_linear, period=4), jts.forecast, Y, 4, origins=1)
    assert_allclose(backtest.forecast.mean[:, 0], SEASON, rtol=0.03)


def test_start_continues_each_series_and_restarts_a_failed_one(fit):
    start = jax.tree.map(lambda leaf: np.stack([leaf[0], leaf[1] * np.nan]), fit.model)
    options = {"period": 4, "start": start, "restarts": 0}
    with pytest.warns(jts.SeriesWarning, match="NOT_CONVERGED"):
        first_step = fit_linear(Y, max_steps=1, **options)
    assert_allclose(first_step.objective[0], fit.objective[0], rtol=1e-6)
    assert_allclose(fit_linear(Y, **options).objective, fit.objective, rtol=1e-4)
    with pytest.raises(ValueError, match="start must have the lags"):
        fit_linear(Y, period=3, start=fit)


def test_failures_have_statuses(fit):
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT"):
        assert np.isnan(jts.forecast(fit, Y[:, :3], 4).mean).all()
    with pytest.warns(jts.SeriesWarning, match="DIVERGED"):
        status = jts.forecast(build_autoregression(10, 1e-3), [2.0], 8).status
    assert status.tolist() == [Status.OK] * 5 + [Status.DIVERGED] * 3
    with pytest.raises(ValueError, match="model has 2 outputs"):
        jts.forecast(draw_model(), Y, 1)


def test_the_summary_has_the_linear_coefficients_in_the_units_of_the_data():
    x = pd.DataFrame(np.random.default_rng(0).normal([5, -300], [1, 100], (40, 2)))
    x.columns, y = ["flow", "heat"], np.zeros(40)
    for t in range(2, 40):
        y[t] = 7 + 0.5 * y[t - 1] + 2 * x.flow[t] - 0.03 * x.heat[t - 2]
    fit = fit_linear(y, x, y_lags=[1], x_lags=[[0], [2]])
    expected = {"intercept": 7, "y_lag1": 0.5, "flow_lag0": 2, "heat_lag2": -0.03, "noise_std": 0}
    assert fit.get_parameters() == pytest.approx(expected, abs=1e-7)
    rows = [line.split() for line in jts.summary(fit).splitlines()]
    assert ["heat_lag2", "-0.03"] in rows and "tangent" not in jts.summary(fit)


def test_the_coefficients_of_a_network_are_its_tangent_at_the_means():
    model, step = draw_model(), 1e-6
    parameters = model.get_parameters()
    y, x = np.tile(model.y_mean, (4, 1)), np.tile(model.x_mean, (4, 1))
    at_means = compute_reference_step(model, y, x, 3)
    x[1, 2] += step
    slopes = (compute_reference_step(model, y, x, 3) - at_means) / step
    assert_allclose([parameters["y1.x3_lag2"], parameters["y2.x3_lag2"]], slopes, rtol=1e-5)
    assert "tangent" in jts.summary(model)
