"""Generated systems, and a model whose weights are known."""

import jax
import numpy as np

from jts import narx

KEY = jax.random.key(0)


def rmse(a, b):
    return np.sqrt(np.nanmean((a - b) ** 2))


def simulate_running_sum(seed, steps=1000):
    x = np.round(10 * np.random.default_rng(seed).uniform(size=steps))
    return np.cumsum(x + 5), x


def simulate_saturating(seed, steps=250, process=0.0, sensor=0.0):
    """A slow first-order system with a saturating input."""
    rng = np.random.default_rng(seed)
    x = np.repeat(rng.uniform(-2, 2, steps), 5)[:steps]
    y = np.zeros(steps)
    for t in range(1, steps):
        y[t] = 0.9 * y[t - 1] + 0.3 * np.tanh(2 * x[t - 1]) + process * rng.normal()
    return y + sensor * rng.normal(size=steps), x


def build_autoregression(coefficient, noise_std=1.0):
    network = narx.MLP((np.array([[coefficient]]),), (np.zeros(1),))
    return narx.NARX(network, [0], [1], noise_std=[noise_std], y_lags=[1])


def draw_model(seed=0, y_lags=(1, 3), x_lags=(0, 2)):
    """Two outputs and three inputs."""
    rng = np.random.default_rng(seed)
    taps = 2 * len(y_lags) + 3 * len(x_lags)
    weights = (rng.normal(size=(4, taps)), rng.normal(size=(2, 4)) / 4)
    biases = (rng.normal(size=4), rng.normal(size=2))
    network = narx.MLP(weights, biases, rng.normal(size=(2, taps)) / 10)
    return narx.NARX(network, [1, -2], [2, 0.5], [0, 1, 2], [1, 2, 3], y_lags=y_lags, x_lags=x_lags)


def compute_reference_step(model, y, x, t):
    """The definition of the model, in NumPy."""
    y_taps = [(y[t - lag] - model.y_mean) / model.y_scale for lag in model.y_lags]
    x_taps = [(x[t - lag] - model.x_mean) / model.x_scale for lag in model.x_lags]
    taps, net = np.concatenate(y_taps + x_taps), model.network
    hidden = np.tanh(net.weights[0] @ taps + net.biases[0])
    return model.y_mean + model.y_scale * (
        net.weights[1] @ hidden + net.biases[1] + net.skip @ taps
    )
