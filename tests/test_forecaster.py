"""The generic functions, on a user's own forecaster and on the built-in ones."""

import functools

import jax
import numpy as np
import pytest

import jts
from jts import Status


class Autoregression(jts.Forecaster):
    """`y[t] = slope y[t - 1] + x[t] + noise`, with only the required method."""

    slope: np.ndarray

    def forecast(self, y, horizon, *, x=None, x_future=None):
        assert horizon == 1 or x is None
        powers = self.slope[..., None] ** np.arange(horizon + 1)
        mean = y[..., -1:] * powers[..., 1:] + (0 if x is None else x_future[..., 0])
        return jts.Forecast.normal(mean, np.cumsum(powers[..., :-1] ** 2, -1))


MODEL = Autoregression(np.array([0.5, -0.8]))
Y, X = np.array([1.0, 2, np.nan, 4, 3]), np.array([1.0, 0, 2, 5, 7])


def test_the_default_fitted_values_use_only_earlier_steps():
    expected = MODEL.slope[:, None] * np.r_[np.nan, Y[:-1]]
    np.testing.assert_allclose(jts.predict_in_sample(MODEL, Y).mean, expected)
    np.testing.assert_allclose(jts.predict_in_sample(MODEL, Y, x=X).mean, expected + X)


def test_the_default_paths_have_the_joint_distribution():
    paths = jts.sample_paths(MODEL, Y, 3, key=jax.random.key(0), paths=20_000)
    expected = jts.forecast(MODEL, Y, 3)
    np.testing.assert_allclose(paths.mean(0), expected.mean, atol=0.04)
    np.testing.assert_allclose(paths.var(0), expected.variance, rtol=0.04)
    np.testing.assert_allclose(np.cov(paths[:, 1, :2].T)[0, 1], -0.8, atol=0.04)
    options = {"key": jax.random.key(0), "paths": 20_000, "x": X, "x_future": [10.0, 0, 0]}
    shift = jts.sample_paths(MODEL, Y, 3, **options) - paths
    np.testing.assert_allclose(shift[0], 10 * MODEL.slope[:, None] ** np.arange(3))


def test_a_forecast_confirms_the_cause_of_a_failure():
    model = jts.sarima.SARIMA(order=(0, 2, 0))
    y = [[1.0, 2, 3], [np.nan, np.nan, 1], [1, np.inf, 2]]
    with pytest.warns(jts.SeriesWarning, match="2 of 3"):
        forecast = jts.forecast(model, y, 2)
    assert forecast.status[:, 0].tolist() == [Status.OK, Status.TOO_SHORT, Status.INVALID]


@pytest.mark.parametrize(
    "model",
    [jts.sarima.SARIMA(ma=[-0.5], order=(0, 1, 1), box_cox=0.5), jts.dlm.Level() + jts.dlm.Noise()],
    ids=lambda model: model.label,
)
def test_a_family_agrees_with_the_defaults(model):
    predicted = jts.predict_in_sample(model, Y)[1:]
    expected = jts.Forecaster.predict_in_sample(model, Y)[1:]
    np.testing.assert_allclose(predicted.interval(), expected.interval())
    paths = jts.sample_paths(model, Y, 2, key=jax.random.key(0), paths=4000)
    np.testing.assert_allclose(paths.var(0), jts.forecast(model, Y, 2).variance, rtol=0.15)


def test_a_summary_takes_any_forecaster():
    y = np.random.default_rng(0).normal(size=60)
    text = jts.summary(Autoregression(np.array(0.5)), y)
    expected = jts.stats.ljung_box(y[1:] - 0.5 * y[:-1], 10).statistic
    assert text.startswith("Autoregression") and f"Ljung-Box {expected:.2f} on 10 lags" in text
    fit = jts.Fit(MODEL, np.zeros(2), np.array([0, 2]), np.zeros(2))
    assert jts.summary(fit).split("\n")[1:] == [
        "       2  Autoregression",
        "status: OK 1, TOO_SHORT 1",
    ]


def test_wrong_arguments_and_results_are_refused_by_name():
    class Broken(jts.Forecaster):
        def forecast(self, y, horizon):
            return y

    with pytest.raises(TypeError, match="model must be a jts.Forecaster"):
        jts.forecast(np.ones(3), Y, 2)
    with pytest.raises(TypeError, match="Broken.forecast must return a jts.Forecast"):
        jts.forecast(Broken(), Y, 2)
    with pytest.raises(ValueError, match="x and x_future must be given together"):
        jts.forecast(MODEL, Y, 1, x=X)


@pytest.mark.parametrize(
    "fit_function",
    [
        functools.partial(jts.ets.fit, form="MNN"),
        functools.partial(jts.dlm.fit, jts.dlm.Level() + jts.dlm.Regression() + jts.dlm.Noise()),
        functools.partial(jts.sarima.fit, order=(0, 1, 1)),
        functools.partial(jts.mstl.fit, period=1, trend=jts.baselines.fit_naive),
    ],
    ids=["ets", "dlm", "sarima", "mstl"],
)
def test_a_fitted_value_uses_the_regressors_where_y_is_missing(fit_function, small):
    x = small["x1"][:, None]
    y = np.where(np.arange(60) == 50, np.nan, small["A"] + 5 * x[:, 0])
    fit = fit_function(y, x=x)
    expected = jts.forecast(fit, y[:50], 1, x=x[:50], x_future=x[50:51])[0]
    np.testing.assert_allclose(
        jts.predict_in_sample(fit, y, x=x)[50].interval(), expected.interval()
    )
