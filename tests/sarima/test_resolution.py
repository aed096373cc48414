"""Extreme units under a Box-Cox transform, and roots near the unit circle in float32."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jts import Status, sarima
from tests.sarima import dense

pytestmark = pytest.mark.filterwarnings("ignore::jts.SeriesWarning")

WALK = np.random.default_rng(0).normal(size=60).cumsum()


@pytest.mark.parametrize("power", [-2, -1, 0, 1, 2])
def test_a_box_cox_forecast_scales_with_the_data(power):
    y, scales = 100 + WALK, 10.0 ** np.array([[-15], [-12], [0], [5], [12]])
    fit = sarima.fit(scales * y, (0, 1, 0), box_cox=power)
    assert_array_equal(fit.status, Status.OK)
    z = special.boxcox(y, power)
    upper = z[-1] + stats.norm.ppf(0.9) * np.sqrt(np.mean(np.diff(z) ** 2))
    forecast = sarima.forecast(fit.model, scales * y, 1)
    assert_allclose(forecast.median / scales, y[-1], rtol=1e-12)
    assert_allclose(forecast.quantile(0.9) / scales, special.inv_boxcox(upper, power), rtol=1e-9)
    assert_allclose(forecast.variance / scales**2, forecast.variance[2, 0], rtol=1e-9)


@pytest.mark.parametrize("power", [-2, -0.7, 0, 1.5, 2])
def test_a_transformed_mean_keeps_its_digits_in_any_units(power):
    scales = 10.0 ** np.array([[-15], [-9], [0], [9], [15]])
    y, z = scales * (100 + WALK), special.boxcox(100 + WALK, power)
    fit = sarima.fit(y, (0, 0, 0), box_cox=power)
    assert_array_equal(fit.status, Status.OK)
    assert_allclose(sarima.loglik(fit, y), fit.loglik, rtol=1e-9)
    expected = special.inv_boxcox(stats.norm(z.mean(), z.std()).ppf(0.9), power)
    assert_allclose(sarima.forecast(fit, y[:, 9:], 1).quantile(0.9) / scales, expected, rtol=1e-9)


def test_the_float32_likelihood_near_two_unit_roots():
    roots = np.float32([[0.995], [0.998], [0.999]]).astype(float)
    model = sarima.SARIMA(ar=roots, sar=roots, period=12)
    expected = sarima.loglik(model, WALK)
    first = sarima.SARIMA(ar=roots[0], sar=[0.9], period=12)
    assert_allclose(sarima.loglik(first, WALK), dense.loglik(first, WALK), atol=1e-6)
    assert_allclose(jax.jit(lambda model: sarima.loglik(model, WALK))(model), expected, atol=1e-3)


def test_a_float32_fit_is_accurate_or_not_ok():
    rng = np.random.default_rng(0)
    seasons = np.tile(rng.normal(size=(40, 4)), 15) * np.geomspace(1, 300, 40)[:, None]
    y = seasons + rng.normal(size=(40, 60)).cumsum(1)
    fit = sarima.fit(y, (1, 0, 0), (1, 0, 0), 4, dtype=np.float32)
    is_ok = fit.status == Status.OK
    assert is_ok[:5].all() and not is_ok.all()
    assert_allclose(fit.loglik[is_ok], sarima.loglik(fit.model, y)[is_ok], atol=0.05)


def test_the_likelihood_is_smooth_where_a_seasonal_root_nearly_cancels():
    """Across steps of 1e-13 in a coefficient, any change above 1e-5 is rounding error."""
    sar = 1 - 1e-6 + 1e-13 * np.arange(8)[:, None]
    model = sarima.SARIMA([1.28, -0.32], [-1.41, 0.53], sar, [-0.9995], period=12)
    assert np.ptp(sarima.loglik(model, WALK)) < 1e-5
