import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import Status, theta
from tests.theta.reference import PATH, SERIES

Y = np.stack(SERIES)


def load_peer_model(form):
    rows = json.loads(PATH.read_text())[form]
    peer = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
    offset = peer["initial_smoothed"] - peer["first"] / peer["theta"]
    parameters = peer["alpha"], 1 - 1 / peer["theta"], offset, np.ones(4), peer["is_seasonal"]
    return theta.Theta(*parameters, period=12, dynamic=form == "DOTM"), peer["forecast"]


@pytest.mark.parametrize("form", ["DOTM", "STM"])
def test_forecasts_match_statsforecast_at_its_parameters(form):
    model, expected = load_peer_model(form)
    assert 0 < model.is_seasonal.sum() < 4
    assert_allclose(jts.forecast(model, Y, 12).mean, expected, rtol=1e-9)


def compute_loss(model):
    """The mean squared one-step error of the adjusted series."""
    predicted = jts.predict_in_sample(dataclasses.replace(model, sigma2=np.ones(4)), Y)
    return np.nanmean((Y - predicted.mean) ** 2 / predicted.variance, -1)


def test_the_fit_is_a_minimum_and_no_worse_than_statsforecast():
    fit, peer = theta.fit(Y, 12), load_peer_model("DOTM")[0]
    # The peer has only the test of the autocorrelation.
    assert np.all(fit.model.is_seasonal >= peer.is_seasonal) and not fit.model.is_seasonal.all()
    assert_allclose(compute_loss(fit.model), fit.model.sigma2, rtol=1e-9)
    assert np.all(fit.objective <= compute_loss(peer))
    bounds = {"alpha": (0.1, 0.99), "drift_weight": (0, 1), "initial_offset": (-np.inf, np.inf)}
    for name, (low, high) in bounds.items():
        for factor in (0.99, 1.01):
            value = np.clip(factor * getattr(fit.model, name), low, high)
            loss = compute_loss(dataclasses.replace(fit.model, **{name: value}))
            assert np.all(loss >= fit.objective * (1 - 1e-9))


def test_a_given_theta_is_held_and_a_start_gives_the_same_fit():
    fit = theta.fit(Y, 12, theta=2)
    assert np.all(fit.model.drift_weight == 0.5) and np.all(fit.num_params == 3)
    assert_allclose(theta.fit(Y, 12, theta=2, start=fit).objective, fit.objective, rtol=1e-9)


def test_noise_has_no_season(small):
    y = 5 + 0.1 * small["e"][:48]
    fit = theta.fit(np.pad(y, (12, 0), constant_values=np.nan), 12)
    assert fit.model.label == "DynamicTheta"
    assert_allclose(jts.forecast(fit, y, 12).mean, 5, atol=0.1)


def test_a_trend_hides_no_smooth_season_and_makes_none():
    time, shocks = np.arange(60), np.random.default_rng(0).normal(size=(200, 60))
    trend = 100 + time + 2 * shocks.cumsum(1)
    y = trend * (1 + 0.2 * np.sin(2 * np.pi * time / 12))
    y[:50, :24] = y[50:100, 3::7] = np.nan
    assert theta.fit(y, 12).model.is_seasonal.all()
    assert theta.fit(trend, 12).model.is_seasonal.mean() < 0.02


def test_statuses_and_exact_series():
    time = np.arange(60.0)
    season = np.tile([0, 4, 9, 3, -2, 1, 0, 0, 7, 5, 5, 2], 6)
    y = jts.stack([[4.25] * 30, 3 + 2 * time[:20], season[:60], [8.5, 9], [*time[1:], np.inf]])
    with pytest.warns(jts.SeriesWarning):
        fit = theta.fit(y, 12)
        forecast = jts.forecast(fit, y, 12)
    assert fit.status.tolist() == [*[Status.CONSTANT] * 3, Status.TOO_SHORT, Status.INVALID]
    assert_allclose(forecast.mean[:3], [[4.25] * 12, 3 + 2 * time[20:32], season[60:]], atol=1e-9)
    assert np.isnan(forecast.mean[3:]).all()


def test_float32_keeps_the_variation_at_a_large_offset(small):
    y = 1e9 + small["B"]
    single, double = theta.fit(y, dtype="float32"), theta.fit(y)
    assert single.model.sigma2.dtype == np.float32
    assert_allclose(single.model.sigma2, double.model.sigma2, rtol=1e-4)
