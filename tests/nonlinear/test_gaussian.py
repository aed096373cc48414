"""The Gaussian methods, against `kalman`, textbook recursions and direct optimisation."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from jts import kalman, nonlinear
from jts.nonlinear._methods import Moments
from tests.nonlinear import reference
from tests.nonlinear.models import (
    LINEAR,
    MASK,
    PENDULUM,
    PENDULUM_Y,
    STEPS,
    X,
    Y,
    convert_linear_model,
    measure_position,
    swing_pendulum,
)

SCALE = 1e-9
LINEAR_MODELS = [
    LINEAR,
    dataclasses.replace(LINEAR, transition_cov=np.diag([0, 0.2]), initial_cov=np.zeros((2, 2))),
    dataclasses.replace(LINEAR, observation_cov=np.diag([0, 0.8])),
    dataclasses.replace(LINEAR, observation_cov=np.zeros((2, 2))),
]
FIELDS = ("mean", "cov", "prediction", "prediction_variance", "innovations", "loglik")


@pytest.mark.parametrize("method", ["extended", nonlinear.Unscented(iterations=3)], ids=str)
def test_a_linear_model_equals_kalman(method):
    for linear in LINEAR_MODELS:
        model = convert_linear_model(linear)
        x = np.where(MASK[:, None], X, np.nan)
        actual = nonlinear.filter(model, Y, x, mask=MASK, method=method)
        expected = kalman.filter(linear, Y, X, mask=MASK)
        for name in FIELDS:
            rows = MASK if name == "prediction" else ...
            assert_allclose(
                getattr(actual, name)[rows], getattr(expected, name)[rows], atol=1e-8, err_msg=name
            )
        actual = nonlinear.smooth(model, Y, x, mask=MASK, method=method)
        for pair in zip(actual, kalman.smooth(linear, Y, X, mask=MASK), strict=True):
            assert_allclose(*pair, atol=1e-8)


def test_rounding_errors_in_a_zero_covariance_give_no_huge_slope(x64):
    point = Moments(np.zeros(2), np.array([[1e-30, 1e-17], [1e-17, -1e-17]]))
    slopes = nonlinear.Unscented().linearize(lambda state: state, point).matrix
    assert_allclose(slopes, np.diag([1, 0]), atol=1e-12)


def test_forecasts_and_likelihood_terms_equal_kalman():
    model = convert_linear_model(LINEAR)
    inputs = {"x": X, "x_future": X[:3], "mask": MASK}
    actual, expected = (
        nonlinear.forecast(model, Y, 3, **inputs),
        kalman.forecast(LINEAR, Y, 3, **inputs),
    )
    assert_allclose([actual.mean, actual.variance], [expected.mean, expected.variance])
    terms = nonlinear.loglik(model, Y, X, mask=MASK, per_step=True)
    assert_allclose(terms, kalman.loglik(LINEAR, Y, X, mask=MASK, per_step=True))


def test_results_do_not_depend_on_units():
    method, model = nonlinear.Unscented(iterations=3), convert_linear_model(LINEAR)
    names = ("transition_cov", "observation_cov", "initial_cov")
    covs = {name: SCALE**2 * getattr(model, name) for name in names}
    small = dataclasses.replace(model, initial_mean=SCALE * model.initial_mean, **covs)
    actual = nonlinear.smooth(small, SCALE * Y, SCALE * X, mask=MASK, method=method)
    assert_allclose(
        actual.mean / SCALE, nonlinear.smooth(model, Y, X, mask=MASK, method=method).mean
    )


@pytest.mark.parametrize(
    ("method", "transform"),
    [
        ("extended", reference.transform_extended),
        (
            nonlinear.Unscented(alpha=0.7, beta=1.5, kappa=1),
            functools.partial(reference.transform_unscented, alpha=0.7, beta=1.5, kappa=1),
        ),
    ],
    ids=["extended", "unscented"],
)
def test_a_pendulum_equals_the_textbook_recursions(method, transform):
    filtered, smoothed, loglik = reference.run_gaussian(
        transform, swing_pendulum, measure_position, PENDULUM, PENDULUM_Y
    )
    result = nonlinear.filter(PENDULUM, PENDULUM_Y, method=method)
    actual = result.mean, result.cov, result.loglik
    actual += nonlinear.smooth(PENDULUM, PENDULUM_Y, method=method)
    for pair in zip(actual, (*filtered, loglik, *smoothed), strict=True):
        assert_allclose(*pair, atol=1e-12)


def test_a_filter_continues_from_its_next_state():
    whole = nonlinear.filter(PENDULUM, np.tile(PENDULUM_Y, (2, 1)))
    first = nonlinear.filter(PENDULUM, PENDULUM_Y)
    model = dataclasses.replace(PENDULUM, initial_mean=first.next_mean, initial_cov=first.next_cov)
    second = nonlinear.filter(model, PENDULUM_Y)
    assert_allclose(second.mean, whole.mean[STEPS:])
    assert_allclose(first.loglik + second.loglik, whole.loglik)


def test_the_iterated_smoother_finds_the_posterior_mode():
    def whiten(cov, error):
        observed = ~np.isnan(error)
        return np.linalg.solve(np.linalg.cholesky(cov[np.ix_(observed, observed)]), error[observed])

    def compute_residuals(path):
        path = path.reshape(STEPS, 2)
        shocks = path[1:] - swing_pendulum(path[:-1].T, np).T
        errors = PENDULUM_Y - measure_position(path.T, np).T
        return np.concatenate(
            [whiten(PENDULUM.initial_cov, path[0] - PENDULUM.initial_mean)]
            + [whiten(PENDULUM.transition_cov, shock) for shock in shocks]
            + [whiten(PENDULUM.observation_cov, error) for error in errors]
        )

    mode = optimize.least_squares(compute_residuals, np.zeros(2 * STEPS), ftol=1e-15, gtol=1e-15)
    actual = nonlinear.smooth(PENDULUM, PENDULUM_Y, method=nonlinear.Extended(iterations=20))
    assert_allclose(actual.mean.ravel(), mode.x, atol=1e-6)
    variances = np.diag(np.linalg.inv(mode.jac.T @ mode.jac))
    assert_allclose(np.diagonal(actual.cov, 0, 1, 2).ravel(), variances, rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "y"), [(jnp.arctan, 0.0), (jnp.log, -2.0)], ids=["diverges", "leaves the domain"]
)
def test_the_iterated_filter_converges_where_full_steps_fail(function, y):
    def compute_cost(state):
        return (state - 2) ** 2 / 25 + (y - getattr(np, function.__name__)(state)) ** 2 / 0.01

    model = nonlinear.StateSpace(jnp.positive, [[1.0]], function, [[0.01]], [2.0], [[25.0]])
    mode = optimize.minimize_scalar(compute_cost, bounds=(1e-6, 2), options={"xatol": 1e-9}).x
    assert_allclose(nonlinear.filter(model, [y], method="iterated").mean[0, 0], mode, atol=1e-4)


def test_posterior_linearisation_is_a_fixed_point():
    prior_mean, prior_variance, noise_variance, y = 0.5, 1.0, 0.1, 4.0
    model = nonlinear.StateSpace(
        jnp.positive, [[1.0]], jnp.exp, [[noise_variance]], [prior_mean], [[prior_variance]]
    )
    result = nonlinear.filter(model, [y], method=nonlinear.Unscented(iterations=25))
    mean, cov = result.mean[0], result.cov[0]
    value, variance, cross = reference.transform_unscented(
        lambda state, xp: xp.exp(state), mean, cov, 1, 2, 0
    )
    slope = cross / cov
    gain = prior_variance * slope / (slope**2 * (prior_variance - cov) + variance + noise_variance)
    assert_allclose(mean, prior_mean + gain[0] * (y - value - slope[0] * (prior_mean - mean)), 1e-6)
    assert_allclose(cov, prior_variance * (1 - gain * slope), 1e-6)
