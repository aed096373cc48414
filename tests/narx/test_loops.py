import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import Status, narx
from jts.narx._errors import (
    build_rows,
    compute_error_moments,
    compute_errors,
    compute_second_order_slope,
)
from jts.narx._loops import split_windows, standardize
from jts.optimize import levenberg_marquardt
from jts.optimize.engine import Moments, SumOfSquares, accumulate_moments, solve_least_squares
from tests.narx.systems import KEY, build_autoregression, compute_reference_step, draw_model

MODEL = draw_model()
Y, X = np.split(np.random.default_rng(1).normal(size=(30, 5)), [2], 1)


def test_open_loop_follows_the_definition_and_marks_missing_taps():
    y = Y.copy()
    y[10, 1] = np.nan
    expected = [[np.nan] * 2] * 3 + [compute_reference_step(MODEL, y, X, t) for t in range(3, 30)]
    predicted = narx.predict(MODEL, y, X)
    assert_allclose(predicted, expected, rtol=1e-12)
    assert np.flatnonzero(np.isnan(predicted[:, 0])).tolist() == [0, 1, 2, 11, 13]


@pytest.mark.parametrize("bounds", [None, [[0, -np.inf], [1.5, -2]]])
def test_closed_loop_follows_the_definition(bounds):
    model, expected = dataclasses.replace(MODEL, bounds=bounds), Y.copy()
    for t in range(4, 30):
        expected[t] = np.clip(
            compute_reference_step(MODEL, expected, X, t), *(bounds or (None, None))
        )
    simulated = narx.simulate(model, Y[:4], X)
    assert_allclose(simulated, expected, atol=1e-11)
    assert_allclose(simulated[4], narx.predict(model, Y, X)[4], atol=1e-13)
    assert_allclose(narx.simulate(model, Y[:4], X, steps=2), expected[:6], atol=1e-12)


def test_batches_of_models_and_traced_calls():
    models = [MODEL, draw_model(1)]
    both = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    expected = [narx.simulate(model, Y[:3], X[:8]) for model in models]
    assert_allclose(narx.simulate(both, Y[:3], X[:8]), expected, rtol=1e-12)
    traced = jax.jit(jax.vmap(narx.simulate, (0, None, None)))(both, Y[:3], X[:8])
    assert_allclose(traced, expected, atol=1e-4)


def test_gradients_are_finite_with_gaps():
    y = Y.copy()
    y[4, 0] = np.nan

    def loss(model):
        return jnp.nansum(narx.predict(model, y, X)) + jnp.sum(narx.simulate(model, y[:6], X))

    gradient, _ = ravel_pytree(jax.jit(jax.grad(loss))(MODEL))
    assert np.isfinite(gradient).all() and np.all(gradient != 0)


def test_a_diverging_simulation_gets_a_status_and_fails_alone():
    models = jax.tree.map(
        lambda *x: np.stack(x), build_autoregression(0.5), build_autoregression(10)
    )
    with pytest.warns(jts.SeriesWarning, match="DIVERGED"):
        y, status = narx.simulate(models, [2], steps=9, return_status=True)
    assert_array_equal(status, [Status.OK, Status.DIVERGED])
    assert_allclose(y, [2 * 0.5 ** np.arange(10), [*2 * 10.0 ** np.arange(6), *[np.nan] * 4]])


def test_a_missing_input_ends_a_simulation():
    x = X.copy()
    x[20, 0] = np.nan
    with pytest.warns(jts.SeriesWarning, match="INVALID"):
        y = narx.simulate(MODEL, Y[:4], x)
    assert_array_equal(y[:20], narx.simulate(MODEL, Y[:4], X)[:20])
    assert np.isnan(y[20:]).all()


def test_windows_restart_at_the_horizon_or_as_soon_as_they_can():
    can_start = jnp.array([0, 1, 1, 1, 0, 1, 1, 1, 0, 1], bool)
    can_continue = jnp.array([1, 1, 1, 1, 1, 1, 1, 0, 1, 1], bool)
    starts, is_active = split_windows(can_start, can_continue, jnp.int32(3))
    assert np.flatnonzero(starts).tolist() == [1, 5, 9]
    assert np.flatnonzero(~is_active).tolist() == [0, 7, 8]


@pytest.mark.parametrize("horizon", [None, 7])
def test_moments_equal_those_of_the_whole_jacobian(x64, horizon):
    y, x = np.split(np.random.default_rng(2).normal(size=(2001, 5)), [2], 1)  # Several blocks.
    y[::11, 0] = x[::97, 1] = np.nan
    weights, unravel = ravel_pytree(MODEL.network)

    @jax.jit
    def both(weights):
        rows = build_rows(*standardize(MODEL, y, x), MODEL.y_lags, jnp.ones(2001, bool), horizon)

        def compute_flat_errors(weights):
            return compute_errors(unravel(weights), rows, MODEL.y_lags).ravel()

        actual = compute_error_moments(unravel, weights, rows, MODEL.y_lags)
        return actual, compute_flat_errors(weights), jax.jacfwd(compute_flat_errors)(weights)

    actual, e, jacobian = jax.tree.map(np.asarray, both(weights))
    assert_allclose(actual.value, e @ e, rtol=1e-12)
    assert_allclose(actual.slope, e @ jacobian, rtol=1e-9)
    assert_allclose(actual.gram, jacobian.T @ jacobian, rtol=1e-9, atol=1e-8)


def test_the_gram_matrix_of_many_weights_is_assembled_from_its_blocks(x64):
    jacobian = np.random.default_rng(0).normal(size=(5, 257))
    accumulate = jax.jit(lambda j: accumulate_moments(lambda _, j: (None, j[:, 0], j), j, j[0]))
    assert_allclose(accumulate(jacobian).gram, jacobian.T @ jacobian, atol=1e-12)


def test_geodesic_acceleration_follows_a_curved_valley_in_fewer_steps(x64):
    def compute_residuals(w):
        return jnp.array([1000 * (w[1] - w[0] ** 2), 1 - w[0]])

    def compute_moments(w):
        residuals, jacobian = compute_residuals(w), jax.jacfwd(compute_residuals)(w)
        return Moments(residuals @ residuals, residuals @ jacobian, jacobian.T @ jacobian)

    def solve(second_order):
        problem = SumOfSquares(lambda w: compute_moments(w).value, compute_moments, second_order)
        options = {"count": 2, "num_params": 2, "optimizer": levenberg_marquardt()}
        return solve_least_squares(problem, jnp.array([-1.2, 1]), max_steps=1000, **options)

    plain = solve(None)
    accelerated = solve(lambda w, step: compute_second_order_slope(compute_residuals, w, step)[1])
    assert_allclose(accelerated.weights, 1, rtol=1e-8)
    assert accelerated.steps < plain.steps / 3


def simulate_autoregression(innovations):
    y = innovations.copy()
    for t in range(1, len(y)):
        y[t] += 0.8 * y[t - 1]
    return y


@pytest.mark.parametrize("case", ["resampled", "short", "gap at the end"])
def test_forecast_of_an_autoregression(case):
    y = simulate_autoregression(np.random.default_rng(3).normal(size=4000))
    last, elapsed = y[-1], 2 * (case == "gap at the end")
    y[: -5 if case == "short" else 0] = np.nan  # All cases share one compilation.
    y = np.append(y, [np.nan] * elapsed)
    forecast = narx.forecast(build_autoregression(0.8), y, 6, key=KEY, paths=8000)
    ahead = np.arange(1, 7) + elapsed
    mean, variance = last * 0.8**ahead, (1 - 0.64**ahead) / 0.36
    assert_allclose(forecast.mean, mean, atol=0.07)
    assert_allclose(forecast.variance, variance, rtol=0.07)
    assert_allclose(forecast.interval(0.9)[1], mean + 1.645 * variance**0.5, atol=0.15)


def test_intervals_keep_the_skew_of_the_errors():
    y = simulate_autoregression(np.random.default_rng(4).exponential(size=4000) - 1)
    forecast = narx.forecast(build_autoregression(0.8), y, 6, key=KEY, paths=8000)
    ends = np.array(forecast.interval(0.9))[:, 0] - 0.8 * y[-1]
    assert_allclose(ends, -np.log([0.95, 0.05]) - 1, atol=0.15)


def test_sensor_noise_does_not_accumulate_in_the_intervals():
    # The state is 0, so the error is y[t + h] - 0.8^h y[t]. Independent draws would give up to 4.3.
    y = np.random.default_rng(5).normal(size=4000)
    forecast = narx.forecast(build_autoregression(0.8), y, 6, key=KEY, paths=8000)
    assert_allclose(forecast.variance, 1 + 0.64 ** np.arange(1, 7), rtol=0.08)


def test_a_forecast_without_noise_is_the_simulation():
    y = narx.simulate(MODEL, Y[:3], np.tile(X, (2, 1)))
    inputs = {"x": np.tile(X, (2, 1))[:55], "x_future": np.stack([X[25:], X[:5]])}
    forecast = narx.forecast(MODEL, y[:55], 5, **inputs, key=KEY, paths=3)
    assert forecast.paths.shape == (2, 5, 2, 3)
    assert_allclose(forecast.mean[0], y[55:], atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: narx.predict(MODEL, Y), "needs x"),
        (lambda: narx.predict(MODEL, Y.T, X), r"y must have shape \(..., time, 2\)"),
        (lambda: narx.predict(MODEL, Y, X[1:]), r"x must have shape \(..., 30, "),
        (lambda: narx.simulate(MODEL, Y[:2], X), "at least 3 steps"),
        (lambda: narx.simulate(MODEL, Y[:3], X, steps=30), "33 in all"),
        (lambda: narx.simulate(build_autoregression(1), [1]), "how many steps"),
        (lambda: narx.forecast(MODEL, Y, 3, x=X, key=KEY), "needs x_future"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
