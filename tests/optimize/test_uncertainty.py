"""Standard errors, covariances, draws and criteria, against closed forms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jts import optimize

pytestmark = pytest.mark.filterwarnings("ignore::jts.SeriesWarning")

RNG = np.random.default_rng(0)
X = np.c_[np.ones(10), 2000 + np.arange(10.0)]
Y = RNG.normal(size=10) * np.array([[1], [1e9], [np.nan]])


class Regression(eqx.Module):
    coef: jax.Array = optimize.parameter(rank=1)
    variance: jax.Array = optimize.parameter(optimize.positive)


def compute_loss(model, x, y):
    return -jax.scipy.stats.norm.logpdf(y, x @ model.coef, jnp.sqrt(model.variance)).sum()


@pytest.fixture(scope="module")
def regression():
    start = Regression([0.0, 0.0], np.array([1, 1e18, 1]))
    fit = optimize.fit(compute_loss, start, X, Y, ranks=(None, 1), nobs=10)
    return fit, optimize.estimate_uncertainty(compute_loss, fit, X, Y, ranks=(None, 1))


def test_a_regression_in_any_units(regression):
    fit, uncertainty = regression
    variance = np.linalg.lstsq(X, Y[0])[1][0] / 10
    assert_allclose(fit.bic[0], 10 * (np.log(2 * np.pi * variance) + 1) + 3 * np.log(10))
    assert uncertainty.names == ["coef[0]", "coef[1]", "variance"]
    assert_allclose(uncertainty.covariance[0, :2, :2], variance * np.linalg.inv(X.T @ X), rtol=1e-4)
    expected = variance * np.sqrt(2 / 10) * np.array([1, 1e18, np.nan])
    assert_allclose(uncertainty.stderr.variance, expected, rtol=1e-4)


def test_draws_are_normal_within_the_constraints(regression):
    uncertainty = regression[1]
    draws = uncertainty.sample(jax.random.key(0), 4000)
    assert draws.coef.shape == (4000, 3, 2) and np.isnan(draws.coef[:, 2]).all()
    assert_allclose(np.cov(draws.coef[:, 0].T), uncertainty[0].covariance[:2, :2], rtol=0.1)
    mean, std = uncertainty.model.variance[0], uncertainty.stderr.variance[0]
    truncated = stats.truncnorm(-mean / std, np.inf, mean, std)
    assert draws.variance[:, 0].min() > 0
    assert stats.kstest(draws.variance[:, 0], truncated.cdf).pvalue > 0.01


class Counts(eqx.Module):
    probs: jax.Array = optimize.parameter(optimize.simplex, rank=1)
    rates: jax.Array = optimize.parameter(optimize.positive, rank=1)


def test_probabilities_a_boundary_and_a_fixed_value():
    def compute_total(model, y):
        poisson = model.rates - jnp.array([0, 4, 9]) * jnp.log(model.rates)
        return jnp.sum(poisson - y * jnp.log(model.probs))

    y, fixed = np.array([10.0, 30, 60]), {"rates": [np.nan, np.nan, 5.0]}
    fit = optimize.fit(compute_total, Counts(np.ones(3) / 3, np.ones(3)), y, fixed=fixed, nobs=100)
    uncertainty, probs = optimize.estimate_uncertainty(compute_total, fit, y, fixed=fixed), y / 100
    assert_array_equal(fit.num_params, 4)
    expected = (np.diag(probs) - np.outer(probs, probs)) / 100
    assert_allclose(uncertainty.covariance[:3, :3], expected, rtol=1e-4)
    assert_allclose(uncertainty.stderr.rates, [np.nan, 2, np.nan], rtol=1e-4)
