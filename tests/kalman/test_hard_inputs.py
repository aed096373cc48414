import dataclasses
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import jts
from jts import kalman
from tests.kalman.dense import Joint, random_case

LEVEL = kalman.StateSpace([[1]], [[0.5]], [[1]], [[2]])


def test_no_cancellation_under_a_wide_prior_in_float32():
    model = kalman.StateSpace([[1]], [[0]], [[1]], [[0.01]], [0], [[1e6]])
    result = jax.jit(kalman.filter)(model, jnp.array([1.0, 3, 2, 6]))
    assert result.mean.dtype == np.float32
    assert_allclose(result.mean[:, 0], [1, 2, 2, 3], rtol=1e-5)
    assert_allclose(result.cov[:, 0, 0], 0.01 / np.arange(1, 5), rtol=1e-5)


def test_a_wide_prior_on_a_trend_smooths_like_a_diffuse_one():
    diffuse = kalman.StateSpace([[1, 1], [0, 1]], np.diag([1e-3, 1e-5]), [[1, 0]], [[0.01]])
    wide = dataclasses.replace(diffuse, initial_cov=1e12 * np.eye(2))
    y = np.array([np.nan, 1, 3, 2, 6, 5])
    mean, cov, *_ = Joint(diffuse, 6).given(y)
    for dtype, tolerance in ((np.float64, 1e-9), (np.float32, 1e-4)):
        actual = kalman.smooth(wide, y, dtype=dtype)
        assert_allclose(actual.mean, mean, atol=tolerance)
        assert_allclose(actual.cov, cov, atol=tolerance / 100)


def test_part_of_a_row_missing():
    def model(variances):
        return kalman.StateSpace([[1]], [[0]], [[1], [1]], jnp.diag(variances), [0], [[1]])

    y = np.array([[2, np.nan]])
    result = kalman.filter(model(jnp.ones(2)), y)
    assert_allclose(
        [result.mean[0, 0], result.cov[0, 0, 0], result.loglik], [1, 0.5, -2.265512], atol=1e-6
    )
    slope = jax.grad(lambda variances: kalman.loglik(model(variances), y))(jnp.ones(2))
    assert_allclose(slope, [0.25, 0], atol=1e-6)


@pytest.mark.optimized
def test_float32_covariances_stay_positive_over_100000_steps():
    transition = scipy.linalg.block_diag([[1, 1], [0, 1]], [[0, 1], [-1, 0]])
    model = kalman.StateSpace(transition, np.diag([1e-4, 0, 1e-6, 0]), [[1, 0, 1, 0]], [[1e-4]])
    rng = np.random.default_rng(0)
    y = np.where(rng.random(100_000) < 0.1, np.nan, rng.normal(size=100_000) / 100)
    filtered = kalman.filter(model, y, dtype=np.float32)
    for cov in (filtered.cov[20:], kalman.smooth(model, y, dtype=np.float32).cov):
        assert cov.dtype == np.float32 and np.array_equal(cov, cov.mT)
        assert np.linalg.eigvalsh(cov.astype(float)).min() >= 0
    assert_allclose(filtered.loglik, kalman.loglik(model, y), rtol=1e-5)


def test_a_start_that_the_first_steps_barely_determine():
    """With three harmonics of a yearly season, the first seven days are singular to rounding."""
    angles = 2 * np.pi * np.arange(1, 4) / 365.25
    rotations = [[[math.cos(a), math.sin(a)], [-math.sin(a), math.cos(a)]] for a in angles]
    transition = scipy.linalg.block_diag([[1]], *rotations)
    model = kalman.StateSpace(transition, 1e-4 * np.eye(7), [[1] + [1, 0] * 3], [[1]])
    y = np.random.default_rng(0).normal(size=(200, 1))
    joint = Joint(model, 200)
    assert_allclose(kalman.loglik(model, y), joint.condition(y)[0], rtol=1e-9)
    assert_allclose(kalman.smooth(model, y).mean, joint.given(y)[0], atol=1e-7)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_units_do_not_matter(scale):
    model, y, x = random_case(3, 4, 1, "diffuse", noise_rank=0)
    units = np.array([1, scale, 1, 1 / scale])
    scaled = dataclasses.replace(
        model,
        transition=units[:, None] * model.transition / units,
        transition_cov=units[:, None] * model.transition_cov * units,
        transition_offset=units * model.transition_offset,
        transition_input=units[:, None] * model.transition_input,
        observation=model.observation / units,
    )
    expected = kalman.smooth(model, y, x).mean
    assert_allclose(kalman.smooth(scaled, y, x).mean / units, expected, atol=1e-8)


def test_states_that_the_data_never_tell_apart():
    model = kalman.StateSpace(np.eye(3), np.diag([1, 0, 0]), [[1, 0.3, 0]], [[1]])
    y = np.random.default_rng(0).normal(size=(12, 1))
    assert_allclose(kalman.loglik(model, y), Joint(model, 12).condition(y)[0], rtol=1e-10)
    assert np.isinf(np.diagonal(kalman.smooth(model, y).cov, axis1=1, axis2=2)).all()


def test_certain_observations_add_nothing_or_are_impossible():
    twins = kalman.StateSpace([[1]], [[1]], [[1], [3]], np.zeros((2, 2)))
    y = np.array([0.1, 0.7, 1.3])[:, None] * [1, 3]
    actual = kalman.loglik(twins, np.stack([y, y + [0, 1e-3]]))
    assert_allclose(actual, [-np.log(2 * np.pi) - 0.36, -np.inf])


def test_masked_steps_are_skipped_and_bad_series_fail_alone():
    y = np.array([[7, 1, 2, np.inf, 4], [1, 2, 4, 0, 0], [1, np.inf, 2, 3, 4]])[..., None]
    mask = np.array([[0, 1, 1, 0, 1], [1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], bool)
    actual = kalman.loglik(LEVEL, y, mask=mask)
    assert_allclose(actual[:2], kalman.loglik(LEVEL, [1, 2, 4]))
    assert not np.isfinite(actual[2])


def test_an_explosive_state_has_no_stationary_start():
    model = kalman.StateSpace([[[0.9999997]], [[1.0]]], [[1]], [[1]], [[0]], start="stationary")
    assert_allclose(kalman.loglik(model, [1, 2, 1.5, 2.5, 2]), [-13.007861, np.nan], atol=1e-6)


class Variances(eqx.Module):
    level: float = jts.optimize.parameter(jts.optimize.positive)
    noise: float = jts.optimize.parameter(jts.optimize.positive)


def local_level(params):
    return kalman.StateSpace([[1]], [[params.level]], [[1]], [[params.noise]])


def test_fit_reaches_the_published_nile_estimates():
    from statsmodels.datasets import nile

    y = nile.load().data["volume"].to_numpy()
    fit = kalman.fit(local_level, Variances(1e3, 1e3), np.stack([y, 2 * y])[..., None])
    assert_allclose(fit.model.noise, [15099, 4 * 15099], rtol=1e-3)
    assert_allclose(fit.model.level, [1469.1, 4 * 1469.1], rtol=1e-3)
    assert_allclose(fit.loglik[0], -632.5456, atol=1e-4)
    assert (fit.nobs[0], fit.num_params[0], fit.status[0]) == (99, 2, jts.Status.OK)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kalman.StateSpace([[1]], [[1]], [[1]]), "observation_cov"),
        (lambda: kalman.StateSpace([[1]], [[1]], [[1, 0]], [[1]]), "observation must have shape"),
        (lambda: kalman.StateSpace([[1]], [[-1]], [[1]], [[1]]), "positive semi-definite"),
        (lambda: kalman.StateSpace([[1]], [[1]], [[1]], [[1]], start="known"), "initial_cov"),
        (lambda: kalman.loglik(LEVEL, np.ones((3, 5))), r"y\[..., None\]"),
        (lambda: kalman.loglik(LEVEL, [1, 2], x=[1, 2]), "observation_input"),
        (lambda: kalman.loglik(LEVEL, [1, 2], mask=[2, 0]), "mask must be boolean"),
        (
            lambda: kalman.forecast(
                random_case(0, 1, 1, "diffuse", varying=True)[0], np.ones(12), 1, x=np.ones((12, 2))
            ),
            "needs 13",
        ),
    ],
)
def test_refusals_name_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
