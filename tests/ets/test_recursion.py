"""Given parameters: against R, against ARIMA twins, and against simulation."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import ets
from jts.ets._form import FORMS
from tests.ets.cases import PERIOD, REFERENCE, Y, build_model, compute_r_constant

FILTERED = REFERENCE["filtered"]
HORIZON, PATH_COUNT = 8, 20_000


@pytest.mark.parametrize("form", FORMS)
def test_states_and_likelihood_equal_r(form):
    model = build_model(form)
    parts = ets.decompose(model, Y)
    slope = [] if model.beta is None else [parts.slope[-1]]
    season = [] if model.gamma is None else parts.season[: -PERIOD - 1 : -1]
    assert_allclose([parts.level[-1], *slope, *season], FILTERED[form]["last"], rtol=1e-10)
    model = dataclasses.replace(model, sigma2=np.mean(parts.remainder**2))
    deviance = -2 * ets.loglik(model, Y) - compute_r_constant(len(Y))
    assert_allclose(deviance, FILTERED[form]["lik"][0], rtol=1e-10)


@pytest.mark.parametrize("form", [form for form in FORMS if "mean" in FILTERED[form]])
def test_moments_equal_r(form):
    forecast = jts.forecast(build_model(form), Y, HORIZON)
    exact_steps = PERIOD if form.endswith("M") else HORIZON
    for name in ("mean", "variance"):
        actual, expected = getattr(forecast, name), FILTERED[form][name]
        assert_allclose(actual[:exact_steps], expected[:exact_steps], rtol=1e-10)
        assert_allclose(actual, expected, rtol=2e-3)


@pytest.mark.optimized
@pytest.mark.parametrize("form", ["ANA", "MNA", "AAM", "MAdM", "AMA", "MMdM"])
def test_moments_match_sample_paths(form):
    model = build_model(form)
    forecast = jts.forecast(model, Y, HORIZON)
    paths = jts.sample_paths(model, Y, HORIZON, key=jax.random.key(0), paths=PATH_COUNT)
    assert_allclose(paths.mean(0), forecast.mean, rtol=5e-3)
    assert_allclose(paths.var(0), forecast.variance, rtol=0.05)


@pytest.mark.parametrize(
    ("form", "twin"),
    [
        ("ANN", jts.sarima.SARIMA(ma=[0.4 - 1], order=(0, 1, 1), sigma2=4.0)),
        ("AAN", jts.sarima.SARIMA(ma=[0.4 + 0.1 - 2, 1 - 0.4], order=(0, 2, 2), sigma2=4.0)),
        (
            "AAdN",
            jts.sarima.SARIMA(
                [0.9], [0.4 + 0.9 * 0.1 - 1 - 0.9, (1 - 0.4) * 0.9], order=(1, 1, 2), sigma2=4.0
            ),
        ),
        (
            "ANA",
            jts.sarima.SARIMA(
                ma=[0.4, 0.4, 0.4, 0.4 + 0.2 - 1], seasonal=(0, 1, 0), period=4, sigma2=4.0
            ),
        ),
    ],
    ids=str,
)
def test_additive_forms_equal_their_arima_twins(form, twin):
    y = np.tile(Y, 20)[:500]  # Long enough for both to forget their starts.
    actual, expected = (jts.forecast(model, y, HORIZON) for model in (build_model(form), twin))
    assert_allclose(actual.mean, expected.mean, rtol=1e-8)
    assert_allclose(actual.variance, expected.variance, rtol=1e-8)


def test_a_prediction_below_zero_is_rejected():
    model = ets.ETS("MAN", alpha=0.0, beta=0.0, initial_level=10.0, initial_slope=-6.0)
    assert ets.loglik(model, [5.0, 3, 2, 1]) == -np.inf


def test_a_missing_step_has_an_error_of_zero():
    model, y = build_model("MAdM"), Y.copy()
    y[11] = jts.predict_in_sample(model, Y).mean[11]
    with_gap = np.where(np.arange(len(y)) == 11, np.nan, y)
    assert_allclose(ets.decompose(model, with_gap).level, ets.decompose(model, y).level)
    terms, complete = (ets.loglik(model, values, per_step=True) for values in (with_gap, y))
    assert_allclose(terms, np.where(np.isnan(with_gap), 0, complete))
    assert_allclose(terms.sum(), ets.loglik(model, with_gap))


def test_missing_steps_at_the_end_lengthen_the_horizon():
    model, y = build_model("MAdM"), np.r_[np.nan, Y, np.full(3, np.nan)]
    actual, expected = jts.forecast(model, y, 5), jts.forecast(model, Y, HORIZON)[3:]
    assert_allclose([actual.mean, actual.variance], [expected.mean, expected.variance])
    options = {"key": jax.random.key(0), "paths": 3}
    paths = jts.sample_paths(model, y, 5, **options)
    assert_allclose(paths, jts.sample_paths(model, Y, HORIZON, **options)[:, 3:])


def test_fitted_values_are_one_step_forecasts():
    model = build_model("MAdM")
    fitted = jts.predict_in_sample(model, Y)
    forecast = jts.forecast(model, jts.stack([Y[:t] for t in range(len(Y))]), 1)[:, 0]
    assert_allclose([fitted.mean, fitted.variance], [forecast.mean, forecast.variance])


def test_the_constructor_names_a_wrong_term():
    with pytest.raises(ValueError, match="'AAN' needs beta"):
        ets.ETS("AAN", alpha=0.5, initial_level=0.0, initial_slope=0.0)
    with pytest.raises(ValueError, match="'ANN' has no phi"):
        build_model("ANN", phi=0.9)
    with pytest.raises(ValueError, match="initial_season must have a last axis"):
        build_model("ANA", initial_season=1.0)
