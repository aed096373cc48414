import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts.optimize import least_squares, levenberg_marquardt

BAYESIAN = levenberg_marquardt(weight_decay="bayesian")
TIMES = np.linspace(0, 4, 30)
DECAYING = 5 * np.exp(-0.7 * TIMES) + 0.05 * np.random.default_rng(0).normal(size=30)
START = {"size": 1.0, "rate": 1.0}


def compute_decay_errors(model, t, y):
    return model["size"] * jnp.exp(-model["rate"] * t) - y


def compute_linear_errors(weights, x, y):
    return x @ weights - y


def fit_with_scipy(t, y):
    def residuals(p):
        return p[0] * np.exp(-p[1] * t) - y

    return scipy.optimize.least_squares(residuals, [1, 1], xtol=1e-14, ftol=1e-14, gtol=1e-14)


def stack_estimates(fit):
    return np.stack([fit.model["size"], fit.model["rate"]], -1)


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("optimizer", [None, jts.optimize.bfgs()], ids=["default", "bfgs"])
def test_matches_scipy_with_missing_data(by_row, optimizer):
    t, y = TIMES.copy(), DECAYING.copy()
    t[0] = y[1] = np.nan
    fit = least_squares(compute_decay_errors, START, t, y, by_row=by_row, optimizer=optimizer)
    expected = fit_with_scipy(t[2:], y[2:])
    assert (fit.status, fit.nobs, fit.effective_params) == (jts.Status.OK, 28, 2)
    assert_allclose(stack_estimates(fit), expected.x, rtol=1e-7 if optimizer is None else 1e-5)
    assert_allclose(fit.objective, 2 * expected.cost, rtol=1e-8)
    assert_allclose(fit.noise_std, np.sqrt(2 * expected.cost / 26), rtol=1e-8)


def test_units_do_not_matter():
    plain = least_squares(compute_decay_errors, START, TIMES, DECAYING)
    scaled = least_squares(
        compute_decay_errors, {"size": 1e9, "rate": 1e-9}, TIMES * 1e9, DECAYING * 1e9
    )
    assert_allclose(stack_estimates(scaled), stack_estimates(plain) * [1e9, 1e-9], rtol=1e-8)


def test_rosenbrock():
    def residuals(p):
        return 10 * (p[1] - p[0] ** 2), 1 - p[0]

    fit = least_squares(residuals, np.array([-1.2, 1]))
    assert_allclose(fit.model, 1, rtol=1e-12)
    assert fit.status == jts.Status.OK and fit.steps < 50


def test_batches_fixed_values_and_failures():
    y = np.stack([DECAYING, 2 * DECAYING, np.full(30, np.nan), np.full(30, np.inf)])
    with pytest.warns(jts.SeriesWarning, match="2 of 4"):
        fit = least_squares(
            compute_decay_errors, START, TIMES, y, ranks=(None, 1), fixed={"rate": 0.5}
        )
    shape = np.exp(-0.5 * TIMES)
    assert_allclose(fit.model["size"][:2], y[:2] @ shape / (shape @ shape), rtol=1e-8)
    assert_array_equal(fit.model["rate"], 0.5)
    assert_array_equal(fit.status, [0, 0, jts.Status.TOO_SHORT, jts.Status.INVALID])
    assert fit[0].num_params == fit[0].effective_params == 1


def test_a_start_that_gives_nan_is_not_taken_for_missing_data():
    with pytest.warns(jts.SeriesWarning, match="INVALID"):
        least_squares(lambda p, t: jnp.log(t - p), np.array(1.0), TIMES)


def test_vmap_in_float32():
    fit = jax.jit(jax.vmap(lambda y: least_squares(compute_decay_errors, START, TIMES, y)))(
        np.stack([DECAYING, 3 * DECAYING])
    )
    assert fit.objective.dtype == jnp.float32 and not fit.status.any()
    assert_allclose(
        stack_estimates(fit), fit_with_scipy(TIMES, DECAYING).x * [[1, 1], [3, 1]], rtol=1e-4
    )


@pytest.mark.parametrize(("rows", "size"), [(60, 12), (20, 30)], ids=["tall", "wide"])
def test_bayesian_regularisation_maximises_the_exact_evidence(rows, size):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, size)) * np.geomspace(3, 0.01, size)
    y = x @ rng.normal(size=size) + 0.5 * rng.normal(size=rows)

    def log_evidence(log_variances):
        prior, noise = np.exp(log_variances)
        covariance = prior * x @ x.T + noise * np.eye(rows)
        logdet = np.linalg.slogdet(2 * np.pi * covariance)[1]
        return -(logdet + y @ np.linalg.solve(covariance, y)) / 2

    best = scipy.optimize.minimize(lambda v: -log_evidence(v), [0, 0], method="Powell", tol=1e-13)
    prior, noise = np.exp(best.x)
    inverse = np.linalg.inv(x.T @ x + noise / prior * np.eye(size))
    fit = least_squares(
        compute_linear_errors, np.zeros(size), x, y, by_row=True, optimizer=BAYESIAN
    )
    assert fit.status == jts.Status.OK
    assert_allclose(fit.log_evidence, -best.fun, rtol=1e-9)
    assert_allclose(fit.weight_decay, noise / prior, rtol=1e-4)
    assert_allclose(fit.noise_std**2, noise, rtol=1e-4)
    assert_allclose(fit.effective_params, np.trace(inverse @ x.T @ x), rtol=1e-4)
    assert_allclose(fit.model, inverse @ x.T @ y, atol=1e-4)


def test_fixed_weight_decay_is_ridge_regression_over_many_blocks():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(5001, 40)), rng.normal(size=5001)
    ridge = levenberg_marquardt(weight_decay=300.0)
    fit = least_squares(compute_linear_errors, np.ones(40), x, y, by_row=True, optimizer=ridge)
    assert_allclose(fit.model, np.linalg.solve(x.T @ x + 300 * np.eye(40), x.T @ y), atol=1e-8)


def test_regularisation_keeps_a_large_mlp_from_overfitting():
    def residuals(mlp, x, y):
        return mlp(x) - y

    x, grid = np.linspace(-2, 2, 40), np.linspace(-2, 2, 200)
    y = np.sin(2 * x) + 0.15 * np.random.default_rng(3).normal(size=40)
    mlp = eqx.nn.MLP("scalar", "scalar", 20, 1, jnp.tanh, key=jax.random.key(0))

    def error(fit):
        return np.std(jax.vmap(fit.model)(grid) - np.sin(2 * grid))

    regularised = least_squares(residuals, mlp, x, y, by_row=True, optimizer=BAYESIAN)
    with pytest.warns(jts.SeriesWarning, match="NOT_CONVERGED"):
        plain = least_squares(residuals, mlp, x, y, by_row=True, max_steps=300)
    assert regularised.status == jts.Status.OK and regularised.effective_params < 10
    assert plain.objective < regularised.objective / 2
    assert error(regularised) < 0.08 < error(plain)


def test_refusals():
    with pytest.raises(TypeError, match="least_squares"):
        jts.optimize.fit(lambda p: p**2, 1.0, optimizer=levenberg_marquardt())
    with pytest.raises(ValueError, match="weight_decay"):
        levenberg_marquardt(weight_decay="bayes")
    with pytest.raises(ValueError, match="same, non-zero number of rows"):
        least_squares(compute_decay_errors, START, TIMES, DECAYING[1:], by_row=True)
    with pytest.raises(TypeError, match="by itself"):
        chained = optax.chain(levenberg_marquardt(), optax.scale(0.5))
        least_squares(compute_decay_errors, START, TIMES, DECAYING, optimizer=chained)
