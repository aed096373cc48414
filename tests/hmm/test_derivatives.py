"""Derivatives of Baum-Welch fits, and continuing from a fit."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jts import Status, hmm

pytestmark = pytest.mark.filterwarnings("ignore::jts.SeriesWarning")

RNG = np.random.default_rng(0)
Y = (RNG.normal(size=(2, 60)) + 3 * (np.arange(60) // 10 % 2))[..., None]
START = hmm.HMM([0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]], hmm.Gaussian([0.0, 3.0], 1.0))


def test_the_derivative_in_the_data_and_a_fixed_probability(x64):
    def estimate(y, stay, tolerance):
        fixed = {"transition": [[stay, np.nan], [np.nan, np.nan]]}
        fit = hmm.fit(START, y, fixed=fixed, tolerance=tolerance)
        return fit.model, fit.loglik

    # EM locates an optimum to about 1e-8, which a shorter step would amplify.
    change, step = RNG.normal(size=Y.shape), 1e-3
    above, below = (estimate(Y + h * change, 0.9 + h / 10, 0.0) for h in (step, -step))
    expected = jax.tree.map(lambda a, b: (a - b) / (2 * step), above, below)
    result = jax.jvp(lambda *inputs: estimate(*inputs, 1e-8), (Y, 0.9), (change, 0.1))[1]
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-5), result, expected)


def test_a_series_that_failed_starts_afresh():
    y = np.array([Y[0], Y[1] * np.inf, Y[1] * np.nan, Y[1] * 0])
    failed = hmm.fit(2, y, restarts=0)
    assert np.all(failed.status[1:] != Status.OK)
    fit = hmm.fit(2, Y[[0, 1, 1, 1]], start=failed)
    assert_array_equal(fit.status, Status.OK)
    assert fit.steps[0] <= 2
    assert_allclose(fit.loglik[1:], hmm.fit(2, Y[[0, 1, 1, 1]], restarts=0).loglik[1:])
