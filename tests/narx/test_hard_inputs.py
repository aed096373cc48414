"""Short series, lags for each input, many horizons and interrupts."""

import signal
import threading

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import narx
from jts.narx import _fit, _interrupt

KEY = jax.random.key(0)


def test_short_fits_flag_interpolation_and_their_intervals_cover():
    y = 50 + 10 * np.random.default_rng(0).normal(size=(60, 215, 1))
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT"):
        fit = narx.fit(y[:, :15], key=KEY)
    is_ok = fit.status == jts.Status.OK
    assert is_ok.mean() > 0.8 and fit.model.noise_std[is_ok].min() > 10 / 3
    # The data are white noise, so each of the 200 later values is a possible next one.
    lower, upper = narx.forecast(fit[is_ok], y[is_ok, :15], 1, key=KEY).interval(0.95)
    assert 0.92 < np.mean((lower < y[is_ok, 15:]) & (y[is_ok, 15:] < upper)) < 0.98


def test_each_input_may_have_its_own_lags(tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 2))
    y = 2 * np.roll(x[:, 0], 1) - np.roll(x[:, 1], 1) + 3 * np.roll(x[:, 1], 2)
    options = {"y_lags": [], "hidden": [], "key": KEY}
    fit = narx.fit(y, x, x_lags=[[1], [1, 2]], **options)
    assert (fit.num_params, fit.model.max_lag) == (4, 2)
    jts.save(tmp_path / "model.jts", fit.model)
    assert_allclose(narx.predict(jts.load(tmp_path / "model.jts"), y, x)[2:], y[2:], atol=1e-8)
    with pytest.raises(ValueError, match="3 lists of lags, but x has 2 inputs"):
        narx.fit(y, x, x_lags=[[1], [1], [2]], **options)


def test_nearby_horizons_share_a_compilation(compilations):
    network = narx.MLP((np.array([[0.5, 1.0]]),), (np.zeros(1),))
    model = narx.NARX(network, [0], [1], [0], [1], [0], y_lags=[1], x_lags=[0])
    for horizon in range(17, 25):
        inputs = {"x": np.ones(3), "x_future": np.zeros(horizon)}
        forecast = narx.forecast(model, np.ones(3), horizon, key=KEY, paths=2, **inputs)
        assert_allclose(forecast.mean, 0.5 ** np.arange(1, horizon + 1))
        assert horizon == 17 or not compilations
        compilations.clear()
    with pytest.raises(ValueError, match="exceeds the limit"):
        narx.forecast(model, np.ones(3), 10**9, key=KEY)


class ScaledLinear(eqx.Module):
    weight: jax.Array
    gain: float = 2.0

    def __call__(self, taps):
        return self.gain * self.weight @ taps


def test_an_interruptible_fit_is_right_and_ends_on_sigint(monkeypatch, caplog):
    monkeypatch.setattr(_fit, "_MIN_INTERRUPTIBLE_WORK", 0)
    x = np.random.default_rng(0).normal(size=40)
    options = {"y_lags": [], "x_lags": [0], "network": ScaledLinear(np.ones((1, 1))), "key": KEY}
    network = narx.fit(3 * x, x, **options).model.network
    assert network.gain == 2  # A Python float is no weight.
    assert_allclose(network.weight, 0.5)

    is_cancelled, polls = threading.Event(), []

    class InterruptingSet(set):
        def __iter__(self):
            polls.append(len(self))
            if len(polls) == 1:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert is_cancelled.wait(30)
            return super().__iter__()

        def add(self, call_id):
            super().add(call_id)
            is_cancelled.set()

    monkeypatch.setattr(_interrupt, "_cancelled_ids", InterruptingSet())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            narx.fit(3 * x, x, **options)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert 0 < len(polls) < 11  # The phase-in of weight decay alone takes 11 steps.
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("horizon", [1, 8])
def test_pooled_experiments_share_one_network_and_no_taps(horizon):
    # Each decays exactly from its own start, so a step across two of them would have an error.
    experiments = [
        start * 0.8 ** np.arange(length) for start, length in [(5, 10), (-3, 10), (1, 6)]
    ]
    y = jts.stack(experiments)
    fit = narx.fit(y, period=1, pool=True, y_lags=[1], hidden=[], horizon=horizon)
    assert fit.status.shape == () and fit.nobs == 9 + 9 + 5
    assert_allclose(narx.simulate(fit, [2.0], steps=3), 2 * 0.8 ** np.arange(4), atol=1e-8)
