"""Priors on the first states, fitted values and sample paths, against the dense Gaussian."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import Status, dlm, kalman
from tests.kalman.dense import Joint

RNG = np.random.default_rng(0)
X = RNG.normal(size=(24, 1))
Y = 50 + RNG.normal(size=20).cumsum() + RNG.normal(size=20) + 2 * X[:20, 0]
Y[[1, 9]] = np.nan
EXTENDED = np.append(Y, [np.nan] * 4)[:, None]
MODEL = (
    dlm.Trend(0.3, 0.01, initial_mean=[48, 0.5], initial_variance=[9, 1])
    + dlm.Seasonal(3, 0.1, initial_variance=2)
    + dlm.Regression(initial_mean=1, initial_variance=4)
    + dlm.Intervention(12)
    + dlm.Noise(0.5)
)


@pytest.fixture(scope="module")
def joint():
    state_space = MODEL.state_space(X)
    assert state_space.starts == ("known",) * 5 + ("diffuse",)
    assert_allclose(state_space.initial_mean, [48, 0.5, 0, 0, 1, 0])
    assert_allclose(state_space.initial_cov, np.diag([9, 1, 2, 2, 4, 0]))
    return Joint(state_space, 24)


def test_likelihood_and_components_with_priors(joint):
    assert_allclose(dlm.loglik(MODEL, Y, X[:20]), joint.condition(EXTENDED)[0], rtol=1e-10)
    trend = dlm.decompose(MODEL, Y, X[:20])["trend"]
    means, covs, *_ = joint.given(EXTENDED)
    assert_allclose([trend.mean, trend.variance], [means[:20, 0], covs[:20, 0, 0]], rtol=1e-9)


def test_fitted_values(joint):
    actual = jts.predict_in_sample(MODEL, Y, x=X[:20])
    expected = np.array([np.array(joint.given(EXTENDED, t)[2:])[:, t, 0] for t in range(20)])
    expected[12] = np.nan  # The intervention is still diffuse.
    assert_allclose(np.c_[actual.mean, actual.variance], expected, rtol=1e-9)


def test_sample_paths_have_the_joint_moments(joint):
    _, mean, cov = joint.condition(EXTENDED)
    options = {"key": jax.random.key(0), "paths": 20_000, "x": X[:20], "x_future": X[20:]}
    paths = jts.sample_paths(MODEL, Y, 4, **options)
    assert_allclose(paths.mean(0), mean[-4:], atol=0.06)
    assert_allclose(np.cov(paths.T), cov[-4:, -4:], rtol=0.06)


def test_a_fit_keeps_the_prior_in_any_units():
    scales = np.array([1, 1e3])
    level = dlm.Level(initial_mean=45 * scales, initial_variance=4 * scales**2)
    fit = dlm.fit(level + dlm.Noise(), Y * scales[:, None])
    assert (fit.status == Status.OK).all() and (fit.num_params[0], fit.nobs[0]) == (2, 18)
    assert_allclose(fit.model["level"].initial_mean, level.initial_mean)
    assert_allclose(fit.model["noise"].variance / scales**2, fit.model["noise"].variance[0], 1e-5)

    def compute_dense_loglik(step, noise):
        state_space = kalman.StateSpace([[1]], [[step]], [[1]], [[noise]], [45], [[4]])
        return Joint(state_space, 20).condition(Y[:, None])[0]

    best = np.array([fit.model[name].variance[0] for name in fit.model.names])
    assert_allclose(fit.loglik[0], compute_dense_loglik(*best), rtol=1e-10)
    for change in 0.01 * np.vstack([np.eye(2), -np.eye(2)]):
        assert compute_dense_loglik(*best * (1 + change)) < fit.loglik[0]


def test_an_incomplete_prior_is_refused():
    with pytest.raises(ValueError, match="needs initial_variance"):
        dlm.Level(initial_mean=1)
    with pytest.raises(ValueError, match=r"\[level, slope\]"):
        dlm.Trend(initial_mean=1, initial_variance=1)
