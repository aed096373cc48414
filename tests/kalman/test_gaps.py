"""Missing steps while a state is diffuse cost no digits."""

import dataclasses
import decimal

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jts import kalman
from tests.kalman.dense import Joint

# The eigenvalues are about 0.96, 0.55 and 0.44.
TRANSITION = np.array([[0.7, 0.2, 0.1], [0.25, 0.65, 0.0], [0.0, 0.1, 0.6]])
MODEL = kalman.StateSpace(
    TRANSITION, 0.3 * np.eye(3), [[1, 0, 0]], [[0.2]], transition_offset=[1, 0, 0]
)
Y = np.random.default_rng(0).normal(size=13)
GAPS = np.array([0, 3, 40, 200])
# Trailing NaN changes neither the likelihood nor the smoothed states.
LEADING, INTERIOR = (
    np.array([np.r_[Y[:i], [np.nan] * k, Y[i:], [np.nan] * (200 - k)] for k in GAPS])[..., None]
    for i in (0, 1)
)
PANEL = np.concatenate([LEADING, INTERIOR])
each_dtype = pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-8), (np.float32, 1e-3)])


def filter_exactly(y, transition=TRANSITION):
    """The textbook filter in 500 digits, from a variance of 1e220: the likelihood and last mean."""
    with decimal.localcontext(prec=500):
        convert = np.vectorize(decimal.Decimal, [object])
        transition, mean, kappa = (
            convert(transition),
            convert(np.zeros(3)),
            decimal.Decimal("1e220"),
        )
        noise, offset = convert(MODEL.transition_cov), convert(MODEL.transition_offset)
        cov, determinant, squares = kappa * convert(np.eye(3)), kappa**-3, 0
        for value in np.ravel(y):
            if not np.isnan(value):
                variance, error = cov[0, 0] + decimal.Decimal(0.2), decimal.Decimal(value) - mean[0]
                determinant, squares = determinant * variance, squares + error**2 / variance
                last = mean = mean + cov[0] * error / variance
                cov = cov - np.outer(cov[0], cov[0]) / variance
            mean, cov = transition @ mean + offset, transition @ cov @ transition.T + noise
        constant = (len(Y) - 3) * np.log(2 * np.pi)
        return -(float(determinant.ln() + squares) + constant) / 2, last.astype(float)


EXPECTED_LOGLIK, EXPECTED_MEAN = map(np.array, zip(*map(filter_exactly, PANEL), strict=True))
LAST_STEPS = (np.arange(len(PANEL)), np.tile(GAPS, 2) + len(Y) - 1)


@each_dtype
def test_likelihood(dtype, atol):
    assert_allclose(kalman.loglik(MODEL, PANEL, dtype=dtype), EXPECTED_LOGLIK, atol=atol, rtol=0)


@each_dtype
def test_streaming(dtype, atol):
    state = None
    for y in PANEL.swapaxes(0, 1):
        state = kalman.step(MODEL, state, y, dtype=dtype).state
    assert_allclose(state.loglik, EXPECTED_LOGLIK, atol=atol, rtol=0)


def test_smoothed_states():
    mean, cov = kalman.smooth(MODEL, PANEL)
    assert_allclose(mean[LAST_STEPS], EXPECTED_MEAN, atol=1e-8)
    # Three missing steps are few enough for the dense Gaussian.
    expected_mean, expected_cov, *_ = Joint(MODEL, 16).given(LEADING[1, :16])
    for row, k in list(enumerate(GAPS))[1:]:
        assert_allclose(mean[row, k - 3 : k + 13], expected_mean, rtol=1e-7)
        assert_allclose(cov[row, k - 3 : k + 13], expected_cov, rtol=1e-6)
    y = np.r_[Y[:1], [np.nan] * 12, Y[1:], [np.nan] * 188][:, None]
    expected_mean, expected_cov, *_ = Joint(MODEL, 25).given(y[:25])
    mean, cov = kalman.smooth(MODEL, np.concatenate([y[None], PANEL[1:]]))
    assert_allclose(mean[0, :25], expected_mean, rtol=1e-5)
    assert_allclose(cov[0, :25], expected_cov, rtol=1e-5, atol=1e-5)


def test_gradient(x64):
    def compute_loglik(transition, y):
        return kalman.loglik(dataclasses.replace(MODEL, transition=transition), y)

    gradient = jax.jit(jax.grad(compute_loglik))
    change = 1e-6 * np.random.default_rng(1).normal(size=(3, 3))
    for y in PANEL[[2, 6]]:
        high, low = (filter_exactly(y, TRANSITION + sign * change)[0] for sign in (1, -1))
        assert_allclose(np.sum(gradient(TRANSITION, y) * change), (high - low) / 2, rtol=1e-6)


def test_a_state_that_is_never_observed_adds_no_determinant():
    model = dataclasses.replace(MODEL, transition=np.diag([0.9, 0.5, 0.95]))
    alone = kalman.StateSpace([[0.9]], [[0.3]], [[1]], [[0.2]], transition_offset=[1])
    expected = Joint(alone, len(Y)).condition(Y[:, None])[0] - GAPS * np.log(0.9)
    assert_allclose(kalman.loglik(model, PANEL)[:4], expected, atol=1e-9)
