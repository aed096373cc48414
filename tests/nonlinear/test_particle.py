"""The particle filter against quadrature and `kalman`, within its Monte Carlo error."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jts
from jts import kalman, nonlinear
from jts.nonlinear import _resampling
from tests.nonlinear.models import KEY, LINEAR, MASK, X, Y, convert_linear_model
from tests.nonlinear.reference import run_quadrature

REPEATS = 100
METHOD = nonlinear.Particle(501)


def move_intensity(state, xp=jnp):
    return 1.5 * xp.tanh(state)


def compute_count_logpdf(y, state):
    return y * state - jnp.exp(state) - jax.scipy.special.gammaln(y + 1)


def compute_joint_logpdf(y, state):
    return jnp.nansum(compute_count_logpdf(y, state))


def sample_counts(key, state):
    """Arrivals of a Poisson process, which compile faster than `jax.random.poisson`."""
    return jnp.sum(jnp.tri(40) @ jax.random.exponential(key, (40, 2)) < jnp.exp(state), 0)


COUNT_MODEL = nonlinear.StateSpace(
    move_intensity,
    [[0.3]],
    initial_mean=[0.2],
    initial_cov=[[1.0]],
    observation_logpdf=compute_count_logpdf,
    observation_sampler=sample_counts,
)
COUNTS = np.array([[1, 0], [0, np.nan], [0, 0], [np.nan] * 2, [3, 2], [6, 4], [np.nan, 2], [1, 3]])
GRID = np.linspace(-7, 7, 701)


def repeat_series(y):
    return np.broadcast_to(y, (REPEATS, *y.shape))


def assert_unbiased(estimates, expected):
    """Within 4.5 standard errors, which must themselves be small."""
    errors = np.std(estimates, 0) / np.sqrt(len(estimates))
    assert np.all(np.abs(np.mean(estimates, 0) - expected) <= 4.5 * errors)
    assert np.all(errors < 0.03 * np.abs(expected).max())


def filter_counts_on_grid(counts):
    moves = stats.norm.pdf(GRID, move_intensity(GRID, np)[:, None], np.sqrt(0.3))
    likelihoods = np.nanprod(stats.poisson.pmf(counts[..., None], np.exp(GRID)), 1)
    return run_quadrature(GRID, stats.norm.pdf(GRID, 0.2), moves, likelihoods)


@pytest.mark.parametrize("logpdf", [compute_count_logpdf, compute_joint_logpdf])
def test_counts_agree_with_quadrature(logpdf):
    model = dataclasses.replace(COUNT_MODEL, observation_logpdf=logpdf)
    probabilities, loglik = filter_counts_on_grid(COUNTS)
    result = nonlinear.filter(model, repeat_series(COUNTS), method=METHOD, key=KEY)
    means = probabilities @ GRID
    assert_unbiased(result.mean[..., 0], means)
    assert_unbiased(result.cov[..., 0, 0], probabilities @ GRID**2 - means**2)
    assert_unbiased(np.exp(result.loglik - loglik), 1.0)
    sizes = result.effective_sample_size
    assert 1 < sizes.min() < METHOD.count / 2 < sizes.max() <= METHOD.count * (1 + 1e-12)


def test_count_forecasts_agree_with_quadrature():
    probabilities = filter_counts_on_grid(np.vstack([COUNTS, np.full((2, 2), np.nan)]))[0][-2:]
    result = nonlinear.forecast(COUNT_MODEL, repeat_series(COUNTS), 2, method=METHOD, key=KEY)
    assert result.paths.shape == (REPEATS, 2, 2, METHOD.count)
    assert_unbiased(result.mean[..., 0], probabilities @ np.exp(GRID))
    assert_unbiased(result.cdf(0)[..., 1], probabilities @ np.exp(-np.exp(GRID)))


def test_an_impossible_observation_has_no_likelihood_and_spares_other_series():
    model = dataclasses.replace(
        COUNT_MODEL, observation_logpdf=lambda y, state: jnp.log(jnp.abs(y - state) < 9) * 1.0
    )
    y = np.array([[0.0, 1.0, 0.0], [0.0, 99.0, 0.0]])[..., None]
    with pytest.warns(jts.SeriesWarning, match="1 of 2 series"):
        result = nonlinear.filter(model, y, method=METHOD, key=KEY)
    assert_allclose(result.loglik, [0, -np.inf], atol=1e-12)


def test_a_linear_model_agrees_with_kalman():
    expected = kalman.filter(LINEAR, Y, X, mask=MASK)
    model = convert_linear_model(LINEAR)
    result = nonlinear.filter(model, repeat_series(Y), X, mask=MASK, method=METHOD, key=KEY)
    assert_unbiased(result.mean, expected.mean)
    assert_unbiased(result.cov, expected.cov)
    assert_unbiased(np.exp(result.loglik - expected.loglik), 1.0)
    unpadded = nonlinear.filter(model, Y[MASK], X[MASK], method=METHOD, key=KEY)
    assert_allclose(unpadded.mean, result.mean[0, MASK])


@pytest.mark.slow
def test_a_reference_gives_a_smooth_unbiased_likelihood_and_the_gradient_is_consistent(x64):
    def build_linear(scale):
        return dataclasses.replace(LINEAR, transition_cov=scale * LINEAR.transition_cov)

    def estimate_loglik(scale, reference=None):
        model, y = convert_linear_model(build_linear(scale)), repeat_series(Y)
        return nonlinear.loglik(model, y, X, method=METHOD, key=KEY, reference=reference)

    def compute_loglik(scale):
        return kalman.filter(build_linear(scale), Y, X, mask=np.ones(len(Y), bool)).loglik

    reference = convert_linear_model(LINEAR)
    assert_unbiased(np.exp(estimate_loglik(1.5, reference) - compute_loglik(1.5)), 1.0)
    gradients = jax.jit(jax.jacfwd(estimate_loglik))(1.0)
    assert_unbiased(gradients, (compute_loglik(1 + 1e-6) - compute_loglik(1 - 1e-6)) / 2e-6)
    above, below = (estimate_loglik(1 + step, reference) for step in (1e-6, -1e-6))
    assert_allclose((above - below) / 2e-6, gradients, atol=1e-6)


@pytest.mark.parametrize(
    "find_ancestors",
    [_resampling._find_ancestors_in_sequence, _resampling._find_ancestors_in_parallel],
)
def test_resampling_inverts_the_cumulative_weights(find_ancestors, x64):
    rng, find_ancestors = np.random.default_rng(0), jax.jit(find_ancestors)
    for offset in (0.0, *rng.uniform(size=20), 1 - 2**-24):
        weights = rng.exponential(size=40) ** 3 * (rng.uniform(size=40) < 0.5)
        points = (np.arange(40) + offset) / 40 * weights.sum()
        expected = np.searchsorted(weights.cumsum(), points, "right")
        assert_array_equal(find_ancestors(weights, offset), expected)
