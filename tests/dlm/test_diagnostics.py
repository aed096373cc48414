"""Disturbances, residual tests, sums of components, Box-Cox transforms and dated events."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

import jts
from jts import Status, dlm
from tests.kalman.dense import Joint

LEVEL = dlm.Level() + dlm.Noise()
NILE = nile.load().data["volume"].to_numpy()
YEARS = np.arange(1871, 1971)


@pytest.fixture(scope="module")
def nile_fits():
    fit = dlm.fit(LEVEL, NILE)
    variances = [fit.model["noise"].variance, fit.model["level"].variance]
    return fit, UnobservedComponents(NILE, "llevel", use_exact_diffuse=True).smooth(variances)


def test_nile_disturbances_equal_statsmodels_and_find_the_break_and_the_outlier(nile_fits):
    fit, peer = nile_fits
    level, noise = dlm.smooth_disturbances(fit, NILE).values()
    assert_allclose(noise.mean, peer.smoothed_measurement_disturbance[0], atol=1e-7)
    assert_allclose(noise.variance, peer.smoothed_measurement_disturbance_cov[0, 0])
    assert_allclose(level.mean[1:], peer.smoothed_state_disturbance[0, :-1], atol=1e-7)
    assert_allclose(level.variance[1:], peer.smoothed_state_disturbance_cov[0, 0, :-1])
    assert YEARS[np.nanargmax(np.abs(level.auxiliary_residual))] == 1899
    assert YEARS[np.nanargmax(np.abs(noise.auxiliary_residual))] == 1913


def test_residual_tests_equal_statsmodels(nile_fits):
    fit, peer = nile_fits
    tests = dlm.diagnose_residuals(fit, 9)
    assert_allclose(
        tests.independence.statistic, peer.test_serial_correlation(None, lags=9)[0, 0, -1]
    )
    assert_allclose(tuple(tests.homoscedasticity), peer.test_heteroskedasticity(None)[0])
    assert_allclose(tuple(tests.normality), peer.test_normality(None)[0, :2])
    assert "Q(9)" in str(tests) and "H(33)" in str(tests) and "r(1)" in str(tests)
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT"):
        panel = dlm.diagnose_residuals(jts.stack([fit.residuals, [1.0]]), 9, fitted=1)
    assert str(panel[0]) == str(tests) and "2 series" in str(panel)
    assert panel.homoscedasticity.status[1] == Status.TOO_SHORT


@pytest.mark.slow
def test_an_auxiliary_residual_is_the_z_statistic_of_an_intervention():
    y = np.where(np.arange(100) % 9 == 4, np.nan, NILE)
    model = dlm.Trend(0, 3) + dlm.Noise(15000)  # A variance of 0 still has residuals.
    result = dlm.smooth_disturbances(model, y)
    assert list(result) == ["trend", "trend.slope", "noise"]
    times = np.arange(100)
    shapes = np.stack([times >= 28, np.maximum(times - 28, 0), times == 28])[..., None]
    size = dlm.states(model + dlm.Regression(), y, shapes * 1.0)["regression"][:, -1, 0]
    actual = [part.auxiliary_residual[28] for part in result.values()]
    assert_allclose(actual, size.mean / np.sqrt(size.variance))
    assert np.all(result["trend"].mean[1:] == 0) and np.isnan(result["noise"][2][4])


@pytest.mark.slow
def test_a_shock_that_an_intervention_absorbs_has_no_residual():
    model = dlm.Level(1500) + dlm.Intervention(28) + dlm.Noise(15000)
    residuals = dlm.smooth_disturbances(model, NILE)["level"].auxiliary_residual
    assert np.flatnonzero(np.isnan(residuals)).tolist() == [0, 28]


def test_sums_of_components_have_the_dense_band(small):
    y, x = np.where(np.arange(12) == 5, np.nan, small["B"][:12]), 3 + small["x1"][:12]
    model = dlm.Level(0.3) + dlm.Regression() + dlm.Noise(0.5)
    groups = {"signal": ["level", "regression"], "adjusted": ["level", "noise"]}
    parts = dlm.decompose(model, y, x, groups=groups)
    _, mean, cov = Joint(model.state_space(x), 12).condition(y[:, None])
    identity = np.eye(len(mean))
    effect = x[:, None] * identity[1:24:2]
    expected = {"signal": identity[:24:2] + effect, "adjusted": identity[24:] - effect}
    for name, rows in expected.items():
        assert_allclose(parts[name].mean, rows @ mean)
        assert_allclose(parts[name].variance, np.sum(rows @ cov * rows, 1))
    with pytest.raises(ValueError, match="distinct components"):
        dlm.decompose(model, y, x, groups={"sum": ["level", "petrol"]})


@pytest.mark.parametrize("power", [0.0, 0.5])
def test_box_cox_equals_transforming_the_data(power):
    values = jts.stats.box_cox(NILE, power)
    fit, plain = dlm.fit(LEVEL, NILE, box_cox=power), dlm.fit(LEVEL, values)
    assert_allclose([fit.loglik, dlm.loglik(fit, NILE)], plain.loglik)
    assert_allclose(*(f.model["level"].variance for f in (fit, plain)), rtol=1e-5)
    normal = dlm.forecast(fit.model.replace_box_cox(None), values, 3)
    expected = jts.Forecast.normal(normal.mean, normal.variance, box_cox=power)
    actual = jts.forecast(fit, NILE, 3)
    assert_allclose([actual.mean, *actual.interval()], [expected.mean, *expected.interval()])
    assert_allclose(sum(part.mean for part in dlm.decompose(fit, NILE).values()), values)
    with pytest.raises(ValueError, match="Box-Cox"):
        jts.compare_fits({"transformed": fit, "plain": dlm.fit(LEVEL, NILE)})
    assert dlm.fit(LEVEL, NILE, start=fit).model.box_cox == power


def test_box_cox_ignores_units_and_isolates_a_negative_value():
    panel = np.stack([NILE, 1e-12 * NILE, NILE - 500])
    with pytest.warns(jts.SeriesWarning, match="INVALID"):
        fit = dlm.fit(LEVEL, panel, box_cox=2)
    assert fit.status.tolist() == [Status.OK, Status.OK, Status.INVALID]
    upper = dlm.forecast(fit, panel, 3).interval()[1]
    assert_allclose(upper[1], 1e-12 * upper[0], rtol=1e-5)
    chosen = dlm.fit(LEVEL, NILE, box_cox="auto").model.box_cox
    assert_allclose(chosen, jts.stats.box_cox_lambda(NILE, 1, lower=0, upper=2))


@pytest.mark.parametrize(
    ("index", "date"),
    [
        (pd.date_range("1871", periods=100, freq="YE", tz="Africa/Cairo"), "1899"),
        (pd.period_range("1871", periods=100, freq="Y"), pd.Timestamp("1899-03-01")),
        (YEARS, "1899"),
    ],
)
@pytest.mark.slow
def test_a_dated_intervention_follows_the_index(index, date):
    y = pd.Series(np.where(YEARS < 1873, np.nan, NILE), index)
    fit = dlm.fit(LEVEL + dlm.Intervention(date), y)
    expected = dlm.fit(LEVEL + dlm.Intervention(26), y.to_numpy())
    assert_allclose(fit.coef, expected.coef)
    assert_allclose(dlm.loglik(fit, y.to_numpy()), expected.loglik)
    assert np.flatnonzero(dlm.decompose(fit, y.iloc[3:])["intervention"].mean)[0] == 25
    with pytest.raises(ValueError, match="not in the index of y"):
        jts.forecast(fit, y.iloc[40:], 1)
    with pytest.raises(ValueError, match="pandas Series"):
        dlm.fit(LEVEL + dlm.Intervention(date), NILE)


def test_differenced_residuals_equal_the_filters():
    model = dlm.Trend(1000, 3) + dlm.Seasonal(4, 50) + dlm.Noise(15000)
    y = np.append(NILE[:-1], np.nan)
    expected = jts.kalman.filter(model.state_space(), y).innovations[:, 0]
    assert_allclose(dlm.residuals(model, np.append(np.nan, y))[1:], expected, atol=1e-9)
