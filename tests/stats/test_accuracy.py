import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import jts
from jts import stats

NAN = np.nan


def test_each_measure_matches_its_formula():
    actual, forecast = [4, NAN, 0, 1], [1, NAN, 0, 5]
    assert_allclose(stats.mae(actual, forecast), 7 / 3)
    assert_allclose(stats.rmse(actual, forecast), np.sqrt(25 / 3))
    assert_allclose(stats.smape(actual, forecast), 200 * (3 / 5 + 4 / 6) / 3)
    assert_allclose(stats.mase(actual, forecast, [NAN, 1, 2, 4, NAN, 9], 2), (7 / 3) / 4)
    assert_allclose(stats.coverage(actual, 0, [3, NAN, 1, 1]), 2 / 3)


def test_a_failed_forecast_or_an_empty_scale_gives_no_score():
    assert np.isnan(stats.rmse([[1, 2], [NAN, NAN]], [[1, NAN], [1, 1]])).all()
    assert np.isnan(stats.coverage([1, 2], [0, NAN], [3, 3]))
    assert np.isnan(stats.mase([1], [2], [[5, 5, 5], [NAN, NAN, 5], [1, 2, np.inf]])).all()
    assert np.isnan(stats.mase([1], [2], [1, 2, 3], period=12))


@pytest.mark.parametrize("measure", [stats.mae, stats.rmse, stats.smape])
def test_gradients_are_finite_at_gaps_and_exact_forecasts(measure):
    actual = np.array([[1, NAN, 0], [2, 3, NAN]])
    forecast = np.array([[1.0, 7, 0], [1, 1, 1]])
    gradient = jax.jit(jax.grad(lambda f: measure(actual, f).sum()))(forecast)
    assert np.isfinite(gradient).all() and gradient[0, 1] == 0 and gradient[1, 0] < 0


def test_a_forecast_object_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="mean or median"):
        stats.mae([1], jts.Forecast.normal(np.ones(1), np.ones(1)))


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_mase_is_undefined_for_a_history_that_is_constant_up_to_rounding(scale):
    history = scale * np.array([[0.1 + 0.2, 0.3, NAN, 0.3], [0.3 + 1e-9, 0.3, NAN, 0.3]])
    assert_allclose(stats.mase([scale], [0], history), [NAN, 1e9], rtol=1e-6)


def test_scaled_and_signed_errors_by_hand():
    actual, forecast = [5.0, np.nan, -6], [4.0, 0, -3]
    assert stats.bias(actual, forecast) == 1
    assert stats.wape(actual, forecast) == pytest.approx(4 / 11)
    assert np.isnan(stats.wape([0.0], [1.0]))
    assert stats.rmsse(actual, forecast, [1, 2, 5]) == pytest.approx(1)
    assert stats.pinball_loss(actual, forecast, 0.9) == pytest.approx((0.9 + 0.3) / 2)


def test_crps_equals_the_closed_form_of_a_normal_distribution():
    z = np.linspace(-6, 6, 41)
    expected = 3 * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    actual = stats.crps(10 + 3 * z[:, None], jts.Forecast.normal([10.0], 9.0))
    assert_allclose(actual, expected, rtol=1e-3)
