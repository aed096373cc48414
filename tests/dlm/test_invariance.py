"""Results that must not depend on units, parametrisation, padding or the series' length."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import Status, dlm

LEVEL = dlm.Level() + dlm.Noise()
NOISE = np.random.default_rng(0).normal(size=(3, 64))
T = np.arange(64)


def test_criteria_use_the_likelihood_of_orthonormal_contrasts():
    y, x = NOISE[0].cumsum() + NOISE[1] + 2 * NOISE[2], NOISE[2]
    fit = dlm.fit(
        LEVEL + dlm.Regression(), y, x=np.array([1, 1e-9, 1e9])[:, None, None] * x[:, None]
    )
    contrasts = np.linalg.svd(np.c_[np.ones(64), x])[0][:, 2:]
    model = fit[0].model
    cov = model["level"].variance * np.minimum.outer(T, T) + model["noise"].variance * np.eye(64)
    cov, z = contrasts.T @ cov @ contrasts, contrasts.T @ y
    deviance = np.linalg.slogdet(2 * np.pi * cov)[1] + z @ np.linalg.solve(cov, z)
    assert_allclose(fit.marginal_loglik, -deviance / 2, rtol=1e-9)
    assert_allclose(fit.aic, deviance * 64 / 62 - 2 + 2 * 4, rtol=1e-9)


def test_differences_of_criteria_do_not_depend_on_the_units_of_y():
    y = np.array([[1], [1e-9], [1e9]]) * (NOISE[0].cumsum() + NOISE[1])
    small, large = (
        dlm.fit(LEVEL, y),
        dlm.fit(LEVEL + dlm.Regression(), y, x=np.tile(NOISE[2, :, None], (3, 1, 1))),
    )
    assert np.all(small.nobs != large.nobs)
    for name in ("aic", "aicc", "bic"):
        differences = getattr(large, name) - getattr(small, name)
        assert_allclose(differences, differences[0], atol=1e-6)


def test_a_fixed_season_has_the_same_criteria_in_both_forms():
    y = np.tile(NOISE[0].cumsum() + NOISE[1] + np.resize([3, 0, -1, -2], 64), (2, 1))
    y[1, 1::4] = np.nan
    dummy, waves = (
        dlm.fit(LEVEL + dlm.Seasonal(4, trigonometric=flag), y, fixed={"seasonal": 0})
        for flag in (False, True)
    )
    assert_allclose(dummy.bic, waves.bic, rtol=1e-9)


@pytest.mark.parametrize("harmonics", [(2, 4), (None, None)])
def test_a_harmonic_that_two_seasons_share_belongs_to_the_shorter(harmonics):
    short, long = 10 * np.sin(2 * np.pi * T / 6), 4 * np.cos(2 * np.pi * T / 18)
    model = dlm.Level(0) + dlm.Seasonal(18, 0, harmonics=harmonics[1], name="long")
    model += dlm.Seasonal(6, 0, harmonics=harmonics[0], name="short") + dlm.Noise()
    parts = dlm.decompose(model, 50 + short + long)
    assert_allclose([parts["short"].mean, parts["long"].mean], [short, long], atol=1e-8)


def test_two_seasons_of_one_period_are_refused():
    with pytest.raises(ValueError, match="two seasons of period 4"):
        dlm.loglik(dlm.Seasonal(4) + dlm.Seasonal(4), NOISE[0])


def test_a_nearly_deterministic_cycle_has_its_period():
    t, periods = np.arange(240), np.array([7.3, 55])
    y = 0.05 * t + 3 * np.sin(2 * np.pi * t / periods[:, None])
    y += 0.5 * np.random.default_rng(0).normal(size=240)
    fit = dlm.fit(dlm.Trend() + dlm.Cycle() + dlm.Noise(), y)
    assert_array_equal(fit.status, Status.OK)
    assert_allclose(fit.model["cycle"].period, periods, rtol=0.01)


def test_a_fitted_intervention_keeps_its_date_in_a_ragged_panel():
    y = 2 * np.maximum(T - 39, 0) + 0.01 * NOISE[0]
    model = dlm.Level() + dlm.Intervention(-12, "slope") + dlm.Noise()
    fit = dlm.fit(model, jts.stack([y[:52], y[10:52]]))
    together = dlm.forecast(fit.model, jts.stack([y, y[10:]]), 2).mean
    assert_allclose(together, [[50, 52]] * 2, atol=0.1)
    assert_allclose(dlm.forecast(fit[1].model, y[10:], 2).mean, together[1])


def test_a_positive_intervention_index_ignores_padding():
    model = LEVEL + dlm.Intervention(20)
    together = dlm.loglik(model, jts.stack([NOISE[0], NOISE[1, :40]]))
    assert_allclose(together[1], jts.kalman.loglik(model.state_space(steps=40), NOISE[1, :40]))


def test_a_growing_series_and_horizon_share_compilations(compilations):
    y = np.resize(NOISE[0].cumsum() + NOISE[1], 1110)
    for length, horizon in (1100, 17), (1101, 18), (1110, 24):
        compilations.clear()
        forecast = dlm.forecast(dlm.fit(LEVEL, y[:length]).model, y[:length], horizon)
        dlm.forecast(LEVEL, y[: length - 1050], horizon)
        assert forecast.mean.shape == (horizon,)
        assert length == 1100 or not compilations
