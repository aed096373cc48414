"""Models that hold a user's functions: parameters, fits, files, inputs and errors."""

import dataclasses
import io

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import kalman, nonlinear
from tests.nonlinear.models import KEY, LINEAR, PENDULUM, PENDULUM_Y, X, Y, convert_linear_model


class Decay(eqx.Module):
    rate: float
    power: int = 1

    def __call__(self, state):
        return self.rate * state**self.power


def build_decay_model(rate):
    return nonlinear.StateSpace(Decay(rate), [[1.0]], jnp.positive, [[0.5]], [0.0], [[1.0]])


def build_linear_decay(rate):
    return kalman.StateSpace([[rate]], [[1.0]], [[1.0]], [[0.5]], [0.0], [[1.0]])


def compute_loss(model, y):
    return -nonlinear.loglik(model, y)


FIXED = ("transition_cov", "observation_cov", "initial_mean", "initial_cov")
PANEL = np.random.default_rng(0).normal(size=(2, 30)).cumsum(1) / 2


def compute_exact_slope(rate, y):
    above, below = (kalman.loglik(build_linear_decay(rate + h), y) for h in (1e-5, -1e-5))
    return (above - below) / 2e-5


def test_the_fit_of_a_panel_is_a_batch_of_models_that_saves():
    start = build_decay_model(0.5)
    fit = jts.optimize.fit(compute_loss, start, PANEL, fixed=FIXED)
    assert_array_equal(fit.status, jts.Status.OK)
    for rate, y in zip(fit.model.transition.rate, PANEL, strict=True):
        assert abs(compute_exact_slope(rate, y)) < 1e-3
    jts.save(file := io.BytesIO(), fit)
    with pytest.raises(ValueError, match="like="):
        jts.load(file)
    loaded = jts.load(file, like=start)
    assert_allclose(nonlinear.loglik(loaded, PANEL[..., None]), -fit.objective)


def compute_particle_loss(model, y, reference, key):
    return -nonlinear.loglik(model, y, method="particle", key=key, reference=reference)


@pytest.mark.slow
def test_the_driver_fits_the_particle_likelihood():
    """The estimate loses under 0.1 of log-likelihood, which is half a standard error."""
    model, rates = build_decay_model(0.5), []
    for key in jax.random.split(KEY, 12):
        fit = jts.optimize.fit(compute_particle_loss, model, PANEL[0], model, key, fixed=FIXED)
        assert fit.status == jts.Status.OK
        model = fit.model
        rates.append(model.transition.rate)
    exact = jts.optimize.fit(compute_loss, model, PANEL[0], fixed=FIXED)
    assert compute_loss(build_decay_model(np.mean(rates[6:])), PANEL[0]) < exact.objective + 0.1


def test_plain_grad_takes_a_network_and_a_closure(x64):
    network = eqx.nn.MLP(1, 1, 2, 1, jnp.tanh, key=KEY)
    model = dataclasses.replace(build_decay_model(0.5), transition=network)
    assert_allclose(model.transition(np.ones(1)), network(np.ones(1)))

    def compute_loglik(weight):
        def move(state):
            return network(state) + weight

        return nonlinear.loglik(dataclasses.replace(model, transition=move), PANEL[0])

    gradient = jax.grad(nonlinear.loglik)(model, PANEL[0])
    assert_allclose(gradient.transition.layers[1].bias[0], jax.grad(compute_loglik)(0.0))


def test_a_function_that_tree_at_replaces_is_used():
    model = eqx.tree_at(lambda model: model.transition, build_decay_model(0.1), Decay(0.5))
    expected = kalman.loglik(build_linear_decay(0.5), PANEL[0])
    assert_allclose(nonlinear.loglik(model, PANEL[0]), expected)


def test_a_missing_input_hides_only_the_observations_that_use_it(x64):
    def move(state, x):
        return jnp.tanh(state) + x[0]

    def observe(state, x):
        return jnp.array([state[0], state[1] * jnp.log(x[1])])

    model = dataclasses.replace(PENDULUM, transition=move, observation=observe)
    x, y = np.hstack([X, np.exp(X)]), Y.copy()
    y[3, 1] = np.nan
    compute_gradient = jax.jit(jax.value_and_grad(nonlinear.loglik))
    expected = compute_gradient(model, y, x)
    x[3, 1] = x[-1, 0] = np.nan
    jax.tree.map(assert_allclose, compute_gradient(model, Y, x), expected)
    result = nonlinear.filter(model, Y, x)
    assert_array_equal(np.argwhere(np.isnan(result.prediction)), [[3, 1]])


def test_simulations_have_the_moments_of_the_model():
    paths = 4000
    actual = nonlinear.simulate(convert_linear_model(LINEAR), len(X), X, key=KEY, paths=paths)
    expected = kalman.filter(LINEAR, np.nan * Y, X, mask=np.ones(len(Y), bool))
    for draws, mean, variance in (
        (actual.y, expected.prediction, expected.prediction_variance),
        (actual.states, expected.mean, np.diagonal(expected.cov, 0, 1, 2)),
    ):
        scores = (draws - mean) / np.sqrt(variance)
        assert_allclose(scores.mean(0), 0, atol=4 / np.sqrt(paths))
        assert_allclose(scores.var(0), 1, atol=4 * np.sqrt(2 / paths))


def test_a_state_that_leaves_the_domain_gives_a_warning():
    model = dataclasses.replace(PENDULUM, initial_mean=[[0.8, 0.0], [0.8, 1e4]])
    with pytest.warns(jts.SeriesWarning, match=r"INVALID \(1, at 1\)"):
        result = nonlinear.filter(model, PENDULUM_Y)
    assert_allclose(result.mean[0], nonlinear.filter(PENDULUM, PENDULUM_Y).mean)


LOGPDF = {"observation": None, "observation_cov": None, "observation_logpdf": jnp.subtract}


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"transition": np.eye(2)}, {}, "transition must be a function"),
        ({"transition": jnp.sum}, {}, r"transition must return shape \(2,\)"),
        ({"observation": jnp.diag}, {}, r"observation must return shape \(2,\)"),
        ({"transition": lambda state, x: state}, {}, r"transition must accept \(state\)"),
        ({"observation": lambda state: state}, {"x": X}, r"observation must accept \(state, x\)"),
        ({"initial_mean": [0.0]}, {}, "initial_mean must have shape"),
        ({"initial_cov": None}, {}, "initial_cov must be given"),
        ({"transition_cov": -np.eye(2)}, {}, "transition_cov must be symmetric"),
        ({"observation_logpdf": jnp.subtract}, {}, "Give either"),
        (LOGPDF, {}, "needs method='particle'"),
        (LOGPDF, {"method": "particle", "key": KEY}, "needs observation_sampler"),
        ({}, {"method": "particle"}, "key must be one JAX key"),
        ({}, {"key": KEY}, "key applies only"),
        ({}, {"method": nonlinear.Particle(10**9), "key": KEY}, "Lower count"),
        ({}, {"method": nonlinear.Unscented(beta=0, kappa=-1)}, "negative variances"),
    ],
)
def test_errors_name_the_argument(fields, options, message):
    options = options | ({"x_future": X[:1]} if "x" in options else {})
    with pytest.raises((TypeError, ValueError), match=message):
        nonlinear.forecast(dataclasses.replace(PENDULUM, **fields), PENDULUM_Y, 1, **options)
