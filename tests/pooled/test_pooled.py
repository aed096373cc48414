"""The pooled network against processes whose predictive distribution is known."""

import functools
import io

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import Status, pooled
from jts._core.paths import MarginalForecaster

pytestmark = pytest.mark.optimized

HORIZON = 4
RNG = np.random.default_rng(0)
SCALES = np.exp(3 * RNG.normal(size=(60, 1)))
WALKS = SCALES * (100 + (0.5 + RNG.normal(size=(60, 64))).cumsum(-1))


@pytest.fixture(scope="module")
def fit():
    return pooled.fit(WALKS, horizon=HORIZON)


def test_it_learns_the_distribution_of_a_random_walk_with_drift(fit):
    y = (0.5 + np.random.default_rng(1).normal(size=(500, 40))).cumsum(-1)
    steps = np.arange(1, 3 * HORIZON + 1)
    forecast = jts.forecast(fit, y, len(steps))
    assert_allclose((forecast.median - y[:, -1:]).mean(0), 0.5 * steps, rtol=0.2)
    lower, upper = forecast.interval(0.8)
    assert_allclose((upper - lower).mean(0), 2 * 1.2816 * np.sqrt(steps), rtol=0.2)


def test_order_units_padding_and_invalid_series_change_nothing(fit):
    expected = jts.forecast(fit, WALKS, HORIZON).interval()
    order = np.random.default_rng(1).permutation(60)
    bad = np.array([[np.nan], [np.inf], [3.0]]) * np.ones(64)
    with pytest.warns(jts.SeriesWarning):
        other = pooled.fit(np.vstack([bad, 1e9 * WALKS[order] - 7]), horizon=HORIZON)
    assert list(other.status[:4]) == [Status.TOO_SHORT, Status.INVALID, Status.CONSTANT, Status.OK]
    padded = np.pad(WALKS, [(0, 0), (5, 0)], constant_values=np.nan)
    assert_allclose(jts.forecast(other[5], padded, HORIZON).interval(), expected, rtol=1e-4)


def test_fitted_values_are_forecasts_of_one_step(fit):
    expected = jts.forecast(fit, WALKS[:3, :-1], 1)[:, 0].interval()
    assert_allclose(jts.predict_in_sample(fit, WALKS[:3])[:, -1].interval(), expected)


def test_a_wild_series_barely_changes_the_others(fit):
    outlying = np.where(np.arange(64) % 9 == 0, 1e30, np.arange(64.0))
    other = pooled.fit(np.vstack([WALKS, outlying]), horizon=HORIZON)
    first, second = (jts.forecast(f, WALKS, HORIZON).median for f in (fit, other))
    assert np.abs((first - second) / SCALES).mean() < 0.3  # One step has a deviation of 1.


def test_regressors_and_gaps():
    rng = np.random.default_rng(2)
    x = (rng.random((60, 64, 1)) < 0.3) * 1.0
    y = 6 * x[..., 0] + rng.normal(size=(60, 64))
    past = np.where(rng.random((60, 60)) < 0.1, np.nan, y[:, :60])
    fit = pooled.fit(past, horizon=HORIZON, x=x[:, :60])
    forecast = jts.forecast(fit, past, HORIZON, x=x[:, :60], x_future=x[:, 60:])
    is_promoted = x[:, 60:, 0] == 1
    effect = forecast.median[is_promoted].mean() - forecast.median[~is_promoted].mean()
    assert_allclose(effect, 6, rtol=0.1)


@pytest.mark.parametrize(
    "network",
    [
        functools.partial(eqx.nn.MLP, width_size=8, depth=1),
        functools.partial(jts.nn.TensorizedLSTM, channels=4, tensor_size=2),
    ],
    ids=["flat", "recurrent"],
)
def test_any_network_trains_and_saves(network):
    first, fit = (pooled.fit(WALKS, horizon=HORIZON, network=network, steps=n) for n in (1, 400))
    assert fit.objective[0] < 0.8 * first.objective[0]
    jts.save(file := io.BytesIO(), fit)
    forecasts = [jts.forecast(f, WALKS, 2).mean for f in (fit, jts.load(file, like=first))]
    np.testing.assert_array_equal(*forecasts)


class Marginals(MarginalForecaster):
    variance: np.ndarray = jts.optimize.parameter()

    def forecast(self, y, horizon):
        return jts.Forecast.normal(np.ones(horizon), self.variance)


def test_paths_of_a_random_walk_have_its_correlation(x64):
    for variance, expected in [
        ([1.0, 2, 3], [[1, 1, 1], [1, 2, 2], [1, 2, 3]]),
        (2.0, 2 * np.eye(3)),
    ]:
        paths = jts.sample_paths(Marginals(variance), [0.0], 3, key=jax.random.key(0), paths=40_000)
        assert_allclose(np.cov(paths.T), expected, atol=0.07)


def test_it_learns_a_season_with_gaps():
    rng = np.random.default_rng(3)
    patterns = np.tile(5 * rng.normal(size=(60, 4)), 17)
    y = np.where(rng.random((60, 64)) < 0.05, np.nan, patterns[:, :64] + rng.normal(size=(60, 64)))
    errors = jts.forecast(pooled.fit(y, 4, horizon=HORIZON), y, HORIZON).median - patterns[:, 64:]
    assert np.abs(errors).mean() < np.sqrt(2 / np.pi)  # That of repeating the last season.
