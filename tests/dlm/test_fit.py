import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import Status, dlm, kalman

LEVEL = dlm.Level() + dlm.Noise()
MONTHLY = dlm.Trend() + dlm.Seasonal(12) + dlm.Noise()


@pytest.mark.optimized
@pytest.mark.slow
def test_m3_fits_are_no_worse_than_statsmodels():
    from bench.families.dlm import fit_statsmodels, load_m3

    series = load_m3("monthly")[5::36]
    panel = jts.stack(series)
    fit = dlm.fit(MONTHLY, panel)
    assert not fit.status.any()
    assert np.all(fit.loglik > np.array([fit_statsmodels(12, y) for y in series]) - 0.01)
    # The differenced likelihood that the fit used equals the filter's.
    assert_allclose(fit.loglik, dlm.loglik(fit.model, panel), rtol=1e-9)
    assert_allclose(fit.residuals, dlm.residuals(fit.model, panel), atol=1e-6)
    assert (fit.model["seasonal"].variance == 0).any()
    assert np.all(dlm.fit(fit, panel).loglik > fit.loglik - 1e-4)  # A start for each series.


def test_units_padding_and_bad_neighbours_change_nothing(small):
    y = small["B"] + 2 * small["e"]
    gapped, with_inf = y.copy(), y.copy()
    gapped[20:24], with_inf[7] = np.nan, np.inf
    rows = [y, 1e8 * y, 1e-8 * y, y + 1e6, np.append(y, np.nan), gapped]
    panel = jts.stack([*rows, with_inf, [4.25] * 30, [8.5], [np.nan]])
    with pytest.warns(jts.SeriesWarning, match="4 of 10"):
        fit = dlm.fit(LEVEL, panel)
    failures = [Status.INVALID, Status.CONSTANT, Status.TOO_SHORT, Status.TOO_SHORT]
    assert fit.status.tolist() == [Status.OK] * 6 + failures
    assert "OK 6, CONSTANT 1" in dlm.summary(fit)
    for name in LEVEL.names:
        actual = fit.model[name].variance
        assert_allclose(actual[:5] / [1, 1e16, 1e-16, 1, 1], actual[0], rtol=1e-5)
    assert_allclose(fit.loglik[:6], dlm.loglik(fit.model, panel)[:6], rtol=1e-10)
    forecast = dlm.forecast(fit.model, panel, 1)
    assert_allclose(forecast.mean[6:, 0], [np.nan, 4.25, 8.5, np.nan])
    assert_allclose(forecast.variance[6:, 0], [np.nan, 0, np.nan, np.nan])


def test_a_traced_fit_in_single_precision_agrees(small):
    y = small["B"] + 2 * small["e"]
    traced, concrete = jax.jit(dlm.fit)(LEVEL, y), dlm.fit(LEVEL, y)
    assert traced.loglik.dtype == np.float32 and traced.status == Status.OK
    assert_allclose(traced.loglik, concrete.loglik, rtol=1e-5)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-2), traced.model, concrete.model)


def test_regressors_for_missing_values_give_the_filters_optimum(small):
    y = small["B"] + 2 * small["e"] + np.resize([3, 0, -1, -2], 60)
    y[[1, 20, 21, 58]] = np.nan
    fit = dlm.fit(LEVEL + dlm.Seasonal(4), y)
    assert fit.nobs == 52
    assert_allclose(fit.objective, -dlm.loglik(fit.model, y), rtol=1e-10)
    leaves, structure = jax.tree.flatten(fit.model)
    perturbations = 1e-3 * np.vstack([np.eye(3), -np.eye(3)])
    nearby = structure.unflatten(list(np.maximum(leaves + perturbations, 0).T))
    assert np.all(dlm.loglik(nearby, y) <= fit.loglik + 1e-9)


def test_long_series_reach_the_optimum_of_their_arima_twin_whatever_their_last_steps(compilations):
    steps, noise = np.random.default_rng(0).normal(size=(2, 5000))
    y = np.tile(0.2 * steps.cumsum() + noise, (3, 1))
    y[1, -2500:] = np.nan
    y[2, -2500:] = y[2, -2501]
    fit, twin = dlm.fit(LEVEL, y), jts.sarima.fit(y, (0, 1, 1))
    assert not fit.status.any()
    assert_allclose(fit.loglik, twin.loglik, atol=1e-3)
    # Float32 cannot resolve the differenced form at this length, so the float64 kernel runs.
    compilations.clear()
    single = dlm.fit(LEVEL, y, dtype=np.float32)
    assert not compilations and single.loglik.dtype == single.residuals.dtype == np.float32
    assert_allclose(single.loglik, fit.loglik, rtol=1e-7)


def test_a_variance_fixed_above_zero(small):
    y = small["B"] + 2 * small["e"]
    fit = dlm.fit(LEVEL, y, fixed={"noise": 7.0})
    assert fit.model["noise"].variance == 7 and fit.num_params == 1
    nearby = dlm.Level(fit.model["level"].variance * np.array([0.999, 1.001])) + dlm.Noise(7.0)
    assert np.all(dlm.loglik(nearby, y) < fit.loglik)


def test_late_and_collinear_regressors(small):
    step = np.arange(60.0) >= 40
    y = small["B"] + 2 * small["e"] + 9 * step
    x = np.stack([np.column_stack([step, other]) for other in (0 * y, 0 * y + 3, 2 * step - 1)])
    with pytest.warns(jts.SeriesWarning, match="COLLINEAR"):
        fit = dlm.fit(LEVEL + dlm.Regression(2), y, x=x)
    alone = dlm.fit(LEVEL + dlm.Intervention(40), y)
    assert alone.nobs == 58 and np.flatnonzero(np.isnan(alone.residuals)).tolist() == [0, 40]
    assert_allclose(fit.loglik, alone.loglik, rtol=1e-9)
    assert_allclose(fit.coef, [[alone.coef[0], 0]] * 3, rtol=1e-5)
    assert np.all(fit.num_params == alone.num_params) and np.isnan(fit.stderr[:, 1]).all()
    text = dlm.summary(alone)
    assert "intervention" in text and f"{alone.coef[0]:.5g}" in text
    assert f"{jts.stats.ljung_box(alone.residuals, 10, fitted=1).pvalue:.6g}" in text


def test_a_cycle_is_found_far_from_its_default_period():
    truth = dlm.Level(0.05) + dlm.Cycle(6, 0.3, damping=0.95) + dlm.Noise(0.5)
    y = kalman.simulate(truth.state_space(), 380, key=jax.random.key(1)).y[:, 0]
    fit = dlm.fit(dlm.Level() + dlm.Cycle() + dlm.Noise(), y)
    assert fit.status == Status.OK and fit.loglik > dlm.loglik(truth, y)
    assert_allclose(fit.model["cycle"].period, 6, rtol=0.05)


def test_an_autoregression_matches_r(small):
    fit = dlm.fit(dlm.AR(), small["A"] - 50.08454)
    assert_allclose(fit.model["ar"].coefficients, [0.54252], atol=1e-4)
    assert_allclose(fit.loglik, -92.1318, atol=1e-4)


def test_the_driver_leaves_a_variance_of_zero_where_it_is_in_any_units():
    y = 1e-4 * np.random.default_rng(0).normal(size=30).cumsum()
    fit = dlm.fit(LEVEL, y)
    again = jts.optimize.fit(lambda model, y: -dlm.loglik(model, y), fit, y)
    assert again.model["noise"].variance == fit.model["noise"].variance == 0
    assert_allclose(again.objective, fit.objective, rtol=1e-9)
