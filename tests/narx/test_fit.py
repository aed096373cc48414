import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import Status, narx
from tests.narx.systems import KEY, rmse, simulate_running_sum, simulate_saturating

SMALL = {"y_lags": [1], "x_lags": [1], "hidden": [3], "key": KEY}


@pytest.mark.parametrize(("lag", "low", "high"), [(1, 2.8, 3.05), (0, 0, 1e-6)])
@pytest.mark.optimized
def test_running_sum_on_fresh_data(lag, low, high):
    # Shifting x gives input lag 0 the compilation of lag 1.
    training, (y, x) = ((y, np.roll(x, lag - 1)) for y, x in map(simulate_running_sum, (0, 1)))
    fit = narx.fit(*training, y_lags=[1], x_lags=[1], hidden=[1], key=KEY)
    assert fit.status == Status.OK
    assert low <= rmse(narx.predict(fit.model, y, x), y) < high
    assert low <= fit.noise_std[0] < high


@pytest.mark.optimized
def test_logarithm_of_the_running_sum():
    y, x = np.stack([simulate_running_sum(seed, 100) for seed in range(10)], 1)[..., None]
    # Padding to 1,000 steps shares the compilations of the test above.
    y, x = np.pad([np.log(2 * y), x], [(0, 0), (0, 0), (900, 0), (0, 0)], constant_values=np.nan)
    fit = narx.fit(y[:5], x[:5], y_lags=[1], x_lags=[1], hidden=[1], key=KEY)
    seen, fresh = (narx.predict(fit.model, y[s], x[s]) for s in (slice(5), slice(5, 10)))
    assert max(map(rmse, seen, y[:5])) < 0.0523
    assert np.median(list(map(rmse, fresh, y[5:]))) < 0.0523


def test_a_linear_model_with_several_outputs_and_gaps_is_least_squares():
    rng = np.random.default_rng(0)
    y, x = np.cumsum(rng.normal(size=(90, 2)), 0), rng.normal(size=(90, 3))
    y[20, 0] = x[50, 2] = np.nan
    plain = jts.optimize.levenberg_marquardt()
    fit = narx.fit(y, x, y_lags=[1, 4], x_lags=[0], hidden=[], optimizer=plain, key=KEY)
    design = np.column_stack([np.ones(86), y[3:-1], y[:-4], x[4:]])
    expected = jts.linear.fit(design, y[4:])
    assert fit.nobs == expected.nobs.sum() and fit.effective_params == 16
    assert_allclose(narx.predict(fit.model, y, x)[4:], design @ expected.coef, atol=1e-7)
    assert_allclose(fit.noise_std, expected.noise_std, rtol=1e-9)


@pytest.mark.optimized
def test_finds_the_noise_level_and_redundant_weights_do_not_count():
    fit = narx.fit(*simulate_saturating(0, process=0.05), **SMALL | {"hidden": [15]})
    y, x = simulate_saturating(1)
    assert fit.num_params == 63 and 3 < fit.effective_params < 63 / 3
    assert_allclose(fit.noise_std, 0.05, rtol=0.1)
    assert rmse(narx.predict(fit.model, y, x), y) < 0.015


@pytest.mark.optimized
def test_simulation_error_removes_the_bias_of_a_noisy_sensor():
    noisy, (y, x) = simulate_saturating(0, sensor=0.3), simulate_saturating(1)
    one_step, whole = (narx.fit(*noisy, **SMALL, horizon=h) for h in (1, 250))
    assert whole.status == Status.OK
    assert_allclose(whole.noise_std, 0.3, rtol=0.1)
    errors = [rmse(narx.simulate(fit.model, y[:1], x), y) for fit in (one_step, whole)]
    assert errors[1] < errors[0] / 3


def test_units_and_left_padding_do_not_matter(compilations):
    y, x = simulate_saturating(0, 200, process=0.05)
    plain = narx.fit(y, x, **SMALL)
    compilations.clear()
    padded = [np.append([np.nan] * 31, series) for series in (1e8 * y + 1e10, 1e-8 * x - 1e-7)]
    changed = narx.fit(*padded, **SMALL, max_steps=900)
    assert not compilations
    assert_allclose(changed.effective_params, plain.effective_params, rtol=1e-5)
    predicted = (narx.predict(changed.model, *padded)[31:] - 1e10) / 1e8
    assert_allclose(predicted, narx.predict(plain.model, y, x), atol=1e-6)


def test_bad_series_fail_alone():
    y, x = simulate_saturating(0, process=0.05)
    panel = np.tile(y, (5, 1))
    panel[1, 9], panel[2], panel[3, 3:], panel[4] = np.inf, 4.1, np.nan, np.nan
    with pytest.warns(jts.SeriesWarning, match="4 of 5"):
        fit = narx.fit(panel[..., None], x, **SMALL)
    assert_array_equal(fit.status, [0, Status.INVALID, Status.CONSTANT, *[Status.TOO_SHORT] * 2])
    predicted = narx.predict(fit.model, y, x)[:, 1:]
    alone = narx.fit(y, x, **SMALL)
    assert_allclose(predicted[0], narx.predict(alone.model, y, x)[1:], atol=1e-6)
    assert_array_equal(predicted[2], 4.1)
    assert np.isnan(predicted[[1, 3, 4]]).all() and fit.noise_std[2] == 0


def test_restarts_are_chosen_on_the_held_out_end():
    y, x = simulate_saturating(0, process=0.05)
    with pytest.warns(jts.SeriesWarning, match="NOT_CONVERGED"):  # Stopped early, restarts differ.
        fits = [
            narx.fit(y, x, **SMALL, restarts=n, validation=0.2, max_steps=3) for n in (1, 3, 15)
        ]
    scores = [fit.validation_error for fit in fits]
    assert scores[0] >= scores[1] >= scores[2] and scores[0] > scores[2]
    model = fits[2].model
    assert fits[2].nobs == 199
    assert_allclose(model.y_mean, y[:200].mean())
    assert_allclose(
        rmse(narx.predict(model, y, x)[200:], y[200:]), model.y_scale * scores[2] ** 0.5
    )


def test_any_module_any_optimizer_and_fixed_weights():
    network = eqx.nn.MLP(2, 1, 8, 1, jnp.tanh, key=KEY)
    options = {"y_lags": [1], "x_lags": [1], "network": network, "key": KEY, "horizon": 4}
    with pytest.warns(jts.SeriesWarning, match="NOT_CONVERGED"):
        fit = narx.fit(
            *simulate_saturating(0), **options, optimizer=optax.adam(0.02), fixed="layers.1.bias"
        )
    y, x = simulate_saturating(1)
    assert rmse(narx.simulate(fit.model, y[:1], x), y) < 0.15
    assert_array_equal(fit.model.network.layers[1].bias, network.layers[1].bias)
    assert fit.num_params == 32


def test_nar_under_jit_in_float32():
    y = np.full(300, 0.3)
    for t in range(1, 300):
        y[t] = 3.9 * y[t - 1] * (1 - y[t - 1])
    fit = jax.jit(lambda y: narx.fit(y, y_lags=[1], hidden=[3], key=KEY))(y[:200])
    assert fit.objective.dtype == jnp.float32 and fit.status == Status.OK
    assert_allclose(narx.simulate(fit.model, y[:250], steps=3), y[:253], atol=0.01)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"y_lags": [0, 1]}, ValueError, "y_lags must be at least 1"),
        ({"x_lags": 3}, TypeError, "x_lags must list the lags"),
        ({"x_lags": [1, 1]}, ValueError, "repeat"),
        ({"x": np.ones(9)}, ValueError, r"x must have shape \(..., 250, k\)"),
        ({"y": np.ones((3, 250)), "x": None}, ValueError, r"pass y\[..., None\]"),
        ({"key": 0}, TypeError, "jax.random.key"),
        ({"validation": 20}, ValueError, r"validation must be a number in \[0, 1\)"),
        ({"bounds": (1, 0)}, ValueError, "low < high"),
        ({"activation": "tansig"}, ValueError, "activation must be one of"),
        ({"hidden": [100, 100]}, ValueError, "lbfgs"),
        ({"network": eqx.nn.Identity()}, ValueError, "2 taps to a vector of 1"),
    ],
)
def test_invalid_arguments_raise(options, error, message):
    y, x = simulate_saturating(0)
    with pytest.raises(error, match=message):
        narx.fit(**{"y": y, "x": x, **SMALL, **options})
