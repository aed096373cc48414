import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from jts import sarima
from jts.sarima import SARIMA
from tests.sarima import dense
from tests.sarima.cases import HORIZON, LENGTH, MODELS, build_panel, take_history


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_forecasts_equal_a_dense_gaussian(model):
    y, x = build_panel(model)
    future = None if x is None else x[LENGTH:]
    forecast = sarima.forecast(model, y, HORIZON, x=take_history(x), x_future=future)
    for i, row in enumerate(y):
        mean, cov = dense.forecast(model, row, HORIZON, x)
        assert_allclose(forecast.mean[i], mean, rtol=1e-8, atol=1e-8)
        assert_allclose(forecast.variance[i], np.diag(cov), rtol=1e-8)


def test_residuals_and_fitted_values_are_the_cholesky_innovations():
    model = MODELS["drift"]
    y = build_panel(model)[0]
    for row, errors, fitted in zip(
        y, sarima.residuals(model, y), sarima.fitted(model, y), strict=True
    ):
        mean, cov, anchors = dense.compute_conditional(model, row)
        rest = np.setdiff1d(np.flatnonzero(~np.isnan(row)), anchors)
        root = np.linalg.cholesky(cov[np.ix_(rest, rest)])
        standard = linalg.solve_triangular(root, (row - mean)[rest], lower=True)
        assert_array_equal(np.flatnonzero(~np.isnan(errors)), rest)
        assert_allclose(errors[rest], standard * np.sqrt(model.sigma2), atol=1e-9)
        assert_allclose((row - fitted)[rest], standard * np.diag(root), atol=1e-9)


def test_a_season_that_was_never_seen_has_no_forecast():
    y = np.tile([1.0, 2.0, np.nan, 4.0], 5)
    forecast = sarima.forecast(SARIMA(seasonal=(0, 1, 0), period=4), y, 4)
    assert_array_equal(forecast.mean, y[:4])


def test_a_missing_regressor_is_a_missing_value():
    model = MODELS["arma"]
    y, x = build_panel(model)
    x[[20, 21, 35, LENGTH + 2], 0] = np.nan
    forecast = sarima.forecast(
        model, y[[0, 1, 1, 1]], HORIZON, x=take_history(x), x_future=x[LENGTH:]
    )
    assert_array_equal(forecast.mean[0], forecast.mean[1])
    assert_array_equal(np.isnan(forecast.mean[0]), np.arange(HORIZON) == 2)


def test_forecasts_can_be_differentiated(small, x64):
    def third_step(model):
        return sarima.forecast(model, small["A"], 3).mean[2]

    gradient = jax.jit(jax.grad(third_step))(SARIMA([0.5], mean=50.0))
    assert_allclose([gradient.ar[0], gradient.mean], [0.75 * (small["A"][-1] - 50), 0.875])


def test_paths_that_continue_a_history_have_its_joint_distribution():
    model = MODELS["drift"]
    y = build_panel(model)[0][3]
    paths = sarima.simulate(model, HORIZON, key=jax.random.key(0), y=y, paths=40_000)
    mean, cov = dense.forecast(model, y, HORIZON)
    standard = linalg.solve_triangular(np.linalg.cholesky(cov), (paths - mean).T, lower=True)
    assert_allclose(standard.mean(1), 0, atol=0.025)
    assert_allclose(np.cov(standard), np.eye(HORIZON), atol=0.03)


def test_unconditional_draws_are_stationary_from_the_first_step():
    model = MODELS["arma"]
    x = build_panel(model)[1][:5]
    paths = sarima.simulate(model, 5, key=jax.random.key(1), x=x, paths=40_000)
    assert_allclose(paths.mean(0), dense.compute_regression(model, x, 5), atol=0.05)
    assert_allclose(
        np.cov(paths.T), linalg.toeplitz(dense.compute_autocovariances(model, 5)), atol=0.12
    )


def test_integrated_draws_start_from_zero_and_each_series_has_its_own():
    model = SARIMA(drift=[0.0, 0.0], order=(0, 1, 0))
    paths = sarima.simulate(model, 4, key=jax.random.key(2), paths=20_000)
    assert_allclose(paths.var(0), [[1, 2, 3, 4]] * 2, rtol=0.05)
    assert abs(np.corrcoef(paths[:, :, 0].T)[0, 1]) < 0.03


def test_future_regressors_are_required():
    y, x = build_panel(MODELS["arma"])
    with pytest.raises(ValueError, match="x_future has 0"):
        sarima.forecast(MODELS["arma"], y, 3, x=take_history(x))
    with pytest.raises(ValueError, match=r"x_future must have shape \(..., 3, k\)"):
        sarima.forecast(MODELS["arma"], y, 3, x=take_history(x), x_future=x[:4])


def test_paths_come_first_so_that_they_broadcast_with_a_batch_of_models():
    models = sarima.SARIMA(mean=[0.0, 100.0])
    paths = sarima.simulate(models, 4, key=jax.random.key(0), paths=3)
    assert paths.shape == (3, 2, 4)
    assert np.all(np.abs(paths - [[0], [100]]) < 6)


@pytest.mark.parametrize(
    "terms",
    [
        {"ar": [0.6], "ma": [0.3, -0.2], "sar": [-0.5], "mean": 2.0},
        {"ma": [-0.4], "sma": [0.5], "drift": 0.5, "order": (0, 0, 1), "seasonal": (0, 1, 1)},
    ],
)
def test_long_simulations_have_the_distribution_of_short_ones(terms, monkeypatch):
    """Draws are affine in the normals, so zero and the unit vectors give the exact moments."""
    model, x = sarima.SARIMA(**terms, beta=[1.5], sigma2=2.0, period=3), np.cos(np.arange(8))

    def compute_moments(min_steps, time_axis):
        def draw_unit_vectors(key, shape, dtype):
            return np.eye(*shape, k=1 if time_axis == 0 else -1)

        monkeypatch.setattr("jts.sarima._long_simulation.MIN_STEPS", min_steps)
        monkeypatch.setattr("jts.sarima._predict.draw_standard_normals", draw_unit_vectors)
        draws = sarima.simulate(model, 8, key=jax.random.key(0), x=x, paths=16)
        return np.vstack([draws[0], (draws - draws[0]).T @ (draws - draws[0])])

    np.testing.assert_allclose(compute_moments(1, 1), compute_moments(9, 0), atol=1e-10)


def test_one_path_of_one_model_has_the_draws_of_a_batch_of_one():
    keys = jax.random.split(jax.random.key(0), 2)
    expected = sarima.simulate(SARIMA([[0.5]]), 4, key=keys[1])[0]
    assert_allclose(sarima.simulate(SARIMA([0.5]), 4, key=keys[1]), expected, rtol=1e-12)
    with jax.enable_x64(True):
        mapped = jax.vmap(lambda key: sarima.simulate(SARIMA([0.5]), 4, key=key))(keys)
    assert_allclose(np.asarray(mapped)[1], expected, rtol=1e-12)
