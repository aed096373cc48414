"""Every result equals that of one dense joint Gaussian."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jts import kalman
from tests.kalman.dense import Joint, random_case

MIXED = ("diffuse", "known", "stationary", "diffuse")
CASES = {
    "one diffuse state": random_case(0, 1, 1, "diffuse"),
    "known start, full noise": random_case(1, 3, 2, "known"),
    "stationary start": random_case(2, 2, 3, "stationary"),
    "noiseless, diffuse": random_case(3, 4, 1, "diffuse", noise_rank=0),
    "large state, singular noise": random_case(5, 17, 3, "known", steps=5, noise_rank=2),
    "mixed, varying, singular noise": random_case(4, 4, 3, MIXED, varying=True, noise_rank=1),
}
each_case = pytest.mark.parametrize("name", CASES)
TIGHT = {"rtol": 1e-8, "atol": 1e-8}


def assert_same_cov(actual, expected):
    finite = np.isfinite(np.diag(expected))
    assert np.array_equal(np.isfinite(np.diag(actual)), finite)
    assert_allclose(actual[finite][:, finite], expected[finite][:, finite], **TIGHT)


@each_case
def test_filter(name):
    model, y, x = CASES[name]
    joint, filtered = Joint(model, len(y), x), kalman.filter(model, y, x)
    assert_allclose(filtered.loglik, joint.condition(y)[0], **TIGHT)
    for t in range(len(y)):
        mean, cov, *_ = joint.given(y, t + 1)
        assert_allclose(filtered.mean[t], mean[t], **TIGHT)
        assert_same_cov(filtered.cov[t], cov[t])
        *_, prediction, variance = joint.given(y, t)
        assert_allclose(filtered.prediction[t], prediction[t], **TIGHT)
        assert_allclose(filtered.prediction_variance[t], variance[t], **TIGHT)
        first = (y[t, 0] - prediction[t, 0]) / np.sqrt(variance[t, 0])
        first = first if np.isfinite(variance[t, 0]) else np.nan
        assert_allclose(filtered.innovations[t, 0], first, **TIGHT)


@each_case
def test_smooth(name):
    model, y, x = CASES[name]
    expected = Joint(model, len(y), x).given(y)
    mean, cov = kalman.smooth(model, y, x)
    assert_allclose(mean, expected[0], **TIGHT)
    assert_allclose(cov, expected[1], **TIGHT)


@pytest.mark.parametrize("name", list(CASES)[1::4])
def test_forecast(name):
    model, y, x = CASES[name]
    *_, mean, variance = Joint(model, len(y), x).given(y, 8)
    forecast = kalman.forecast(model, y[:8], 4, x=x[:8], x_future=x[8:])
    assert_allclose(forecast.mean, mean[8:], **TIGHT)
    assert_allclose(forecast.variance, variance[8:], **TIGHT)


def test_streaming_equals_filtering_again():
    model, y, x = CASES["mixed, varying, singular noise"]
    expected_all, state = kalman.filter(model, y, x), None
    for t in range(len(y)):
        *outputs, state = kalman.step(model, state, y[t], x[t])
        for actual, expected in zip(outputs, expected_all, strict=False):
            assert_allclose(actual, expected[t], **TIGHT)
    assert_allclose(state.loglik, expected_all.loglik, **TIGHT)
    early = kalman.filter(model, y[:1], x[:1])
    assert_allclose(kalman.step(model, early.state, y[1], x[1]).mean, expected_all.mean[1], **TIGHT)


def test_parallel_equals_sequential():
    model, y, x = CASES["mixed, varying, singular noise"]
    for function in (kalman.filter, kalman.smooth):
        actual, expected = (function(model, y, x, parallel=flag) for flag in (True, False))
        for left, right in zip(actual[:5], expected[:5], strict=True):
            assert_allclose(left, right, **TIGHT)
        if function is kalman.filter:
            assert_allclose(actual.loglik, expected.loglik, **TIGHT)


def test_parallel_with_an_observation_that_one_step_leaves_certain():
    model = kalman.StateSpace([[1, 1], [0, 1]], [[0, 0], [0, 1]], [[1, 0]], [[0]])
    y = np.random.default_rng(0).normal(size=700).cumsum().cumsum()
    expected = -np.sum(np.log(2 * np.pi) + np.diff(y, 2) ** 2) / 2
    assert_allclose(kalman.loglik(model, y, parallel=True), expected, **TIGHT)


def test_gradient_and_hessian_with_missing_values(x64):
    model, y, x = CASES["mixed, varying, singular noise"]
    rng = np.random.default_rng(0)
    perturbations = rng.normal(size=len(jax.tree.leaves(model))) / 10

    def perturb_model(size):  # Scaling keeps each covariance valid.
        leaves, structure = jax.tree.flatten(model)
        return structure.unflatten(
            [a * (1 + size * b) for a, b in zip(leaves, perturbations, strict=True)]
        )

    slope = jax.grad(lambda size: kalman.loglik(perturb_model(size), y, x))
    actual = jax.jit(lambda size: jax.jvp(slope, (size,), (1.0,)))(0.0)
    h = 1e-3
    low, mid, high = (Joint(perturb_model(size), len(y), x).condition(y)[0] for size in (-h, 0, h))
    assert_allclose(actual, [(high - low) / (2 * h), (high - 2 * mid + low) / h**2], rtol=1e-4)


def test_posterior_draws_have_the_joint_moments():
    model, y, x = CASES["mixed, varying, singular noise"]
    _, mean, cov = Joint(model, len(y), x).condition(y)
    draws = kalman.sample_states(model, y, x, key=jax.random.key(0), paths=20_000).reshape(
        20_000, -1
    )
    assert_sample_matches(draws, mean[:48], cov[:48, :48])


def test_simulations_have_the_joint_moments():
    model, y, x = CASES["mixed, varying, singular noise"]
    joint = Joint(model, len(y), x)
    paths = kalman.simulate(model, len(y), x, key=jax.random.PRNGKey(0), paths=20_000)
    draws = np.concatenate([part.reshape(20_000, -1) for part in paths], 1)
    assert_sample_matches(draws, joint.mean, joint.cov)


def assert_sample_matches(draws, mean, cov):
    std, error = np.sqrt(np.abs(np.diag(cov))) + 1e-6, 5 / np.sqrt(len(draws))
    assert np.all(np.abs(draws.mean(0) - mean) < error * std)
    assert np.all(np.abs(np.cov(draws.T) - cov) < 1.5 * error * np.outer(std, std))
