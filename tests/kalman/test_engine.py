"""A nonlinear filter can be built from the engine's `predict` and `update`."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from jts.kalman import engine

NOISE_COV, SENSOR_COV = np.diag([1e-4, 1e-2]), np.array([[0.1]])


def linearize_pendulum(state, xp):
    """The next state and its Jacobian."""
    angle, velocity = state
    following = xp.array([angle + 0.1 * velocity, velocity - xp.sin(angle)])
    return following, xp.array([[1, 0.1], [-xp.cos(angle), 1]])


def linearize_sensor(state, xp):
    return xp.sin(state[:1]), xp.array([[xp.cos(state[0]), 0]])


def run_extended_step(belief, y):
    mean = belief.columns[:, 0]
    prediction, rows = linearize_sensor(mean, jnp)
    step = engine.Step(None, NOISE_COV, rows, SENSOR_COV, None, prediction - rows @ mean, y)
    result = engine.update(belief, step)
    mean = result.posterior.columns[:, 0]
    following, jacobian = linearize_pendulum(mean, jnp)
    step = step._replace(transition=jacobian, transition_offset=following - jacobian @ mean)
    return engine.predict(result.posterior, step), (mean, engine.score_update(result, step).loglik)


def test_an_extended_filter_equals_the_textbook_one(x64):
    y = np.sin(np.cos(np.arange(20) / 3)) + np.random.default_rng(0).normal(0, 0.3, 20)
    mean, cov = np.array([1.0, 0]), 0.2 * np.eye(2)
    start = engine.build_belief(jnp.array(mean)[:, None], jnp.array(cov))
    means, terms = jax.lax.scan(run_extended_step, start, y[:, None, None])[1]
    for t in range(20):
        prediction, rows = linearize_sensor(mean, np)
        variance, error = (rows @ cov @ rows.T + SENSOR_COV).item(), y[t] - prediction[0]
        gain = cov @ rows[0] / variance
        mean, cov = mean + gain * error, cov - variance * np.outer(gain, gain)
        assert_allclose(means[t], mean, atol=1e-12)
        assert_allclose(terms[t], -(np.log(2 * np.pi * variance) + error**2 / variance) / 2)
        mean, jacobian = linearize_pendulum(mean, np)
        cov = jacobian @ cov @ jacobian.T + NOISE_COV
