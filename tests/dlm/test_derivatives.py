"""Derivatives and standard errors of fits, against a dense Gaussian likelihood."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from jts import dlm

MODEL = dlm.Level() + dlm.Noise()
NOISE = np.random.default_rng(1).normal(size=(3, 40))
# The second series alternates, so its level has no variance.
Y = np.array([NOISE[0].cumsum() + 2 * NOISE[1], np.resize([1.0, -1.0], 40) + NOISE[2] / 2])


def compute_score(variances, y):
    """The gradient of the log-likelihood of the differences in the two variances."""
    identity = np.eye(len(y) - 1)
    parts = np.array([identity, 2 * identity - np.eye(len(y) - 1, k=1) - np.eye(len(y) - 1, k=-1)])
    precision = np.linalg.inv(np.tensordot(variances, parts, 1))
    weights = precision @ np.diff(y)
    return (parts * (np.outer(weights, weights) - precision)).sum((1, 2)) / 2


def get_variances(model):
    return jax.numpy.stack([model["level"].variance, model["noise"].variance], -1)


def test_the_gradient_of_an_interior_and_of_a_zero_variance(x64):
    def compute_variances(y):
        return get_variances(dlm.fit(MODEL, y).model)

    variances, pull_back = jax.vjp(compute_variances, Y)
    level, noise = (pull_back(np.tile(row, (2, 1)))[0] for row in np.eye(2))
    above, below = (
        optimize.fsolve(compute_score, variances[0], (Y[0] + h * NOISE[2],), xtol=1e-12)
        for h in (1e-4, -1e-4)
    )
    assert_allclose(np.array([level[0], noise[0]]) @ NOISE[2], (above - below) / 2e-4, rtol=1e-4)
    assert variances[1, 0] == 0
    assert_array_equal(level[1], 0)
    assert_allclose(noise[1], 2 * (Y[1] - Y[1].mean()) / 39, rtol=1e-4)


def test_standard_errors_and_forecasts_from_draws(x64):
    fit = dlm.fit(MODEL, Y)
    uncertainty, variances = dlm.estimate_uncertainty(fit, Y), np.array(get_variances(fit.model))
    hessian = optimize.approx_fprime(variances[0], compute_score, 1e-7, Y[0])
    assert_allclose(uncertainty.covariance[0], np.linalg.inv(-hessian), rtol=1e-4)
    expected = [np.nan, variances[1, 1] * np.sqrt(2 / 39)]
    assert_allclose(get_variances(uncertainty.stderr)[1], expected, rtol=1e-4)
    draws = uncertainty.sample(jax.random.key(0), 20)
    assert np.all(dlm.forecast(draws, Y, 2).variance > 0)
    assert_array_equal(draws["level"].variance[:, 1], np.zeros(20))


def test_start_continues_from_a_fit_of_the_same_model(x64):
    fit = dlm.fit(MODEL, Y)
    assert_allclose(dlm.fit(MODEL, Y, start=fit).loglik, fit.loglik)
    with pytest.raises(ValueError, match="start must be"):
        dlm.fit(dlm.Trend() + dlm.Noise(), Y, start=fit)
