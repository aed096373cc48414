"""Vector autoregressions against statsmodels: a fit, and a forecast with its 95% interval."""

import functools

import jax
import numpy as np

import jts
from bench import harness
from bench.harness import Row, measure
from bench.peers.var import forecast_series

HORIZON = 12


def simulate_panel(count, length, k):
    """Stable VAR(2) processes, each with its own coefficients."""
    rng = np.random.default_rng(0)
    first = 0.5 * np.eye(k) + rng.uniform(-0.3, 0.3, (count, k, k)) / k
    y = rng.normal(size=(count, length, k))
    for t in range(2, length):
        y[:, t] += np.einsum("nij,nj->ni", first, y[:, t - 1]) - 0.3 * y[:, t - 2]
    return y + 10


def run_jts(lags, is_auto, y):
    fit = (jts.var.auto if is_auto else jts.var.fit)(y, lags)
    forecast = jts.var.forecast(fit, y, HORIZON)
    return forecast.mean, *forecast.interval()


def compare(count, length, k, lags, is_auto=False):
    y, peers = simulate_panel(count, length, k), {}
    run, quality = functools.partial(run_jts, lags, is_auto), None
    if harness.installed("statsmodels"):
        peer = functools.partial(forecast_series, lags, is_auto, HORIZON)
        expected = np.stack([peer(series) for series in y[:20]], 1)
        if count == 1:
            peers["statsmodels"] = measure(lambda: peer(y[0]))
        else:
            peers["statsmodels"] = harness.measure_on_all_cores(peer, list(y))

        def quality(result):
            return {"largest difference": np.abs(np.array(result)[:, :20] - expected).max()}

    work = f"{'orders up to' if is_auto else 'order'} {lags}, {count} series of {length} x {k}"
    yield Row(work, measure(lambda: run(y), quality=quality), peers)
    with jax.enable_x64(True):
        jitted = jax.jit(run)
        timing = measure(lambda: jitted(y), quality=quality)
    yield Row(f"{work}, under jit", timing, peers)


def panel(quick):
    yield from compare(20 if quick else 1000, 200, 3, 4)


def selection(quick):
    yield from compare(20 if quick else 1000, 200, 3, 8, is_auto=True)


def single(quick):
    yield from compare(1, 200, 3, 4)


CASES = [panel, selection, single]
