"""A family that supplies a loss, its starts and its counts gets a complete fit."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from jts import Status
from jts._core.execution import map_series
from jts.optimize import engine


@engine.guard_derivatives
def fit_cauchy(y, *, search_count):
    is_observed = ~jnp.isnan(y)
    values = jnp.where(is_observed, y, 0)
    return engine.fit_model(
        lambda model: jnp.sum(is_observed * jnp.log1p((values - model["location"]) ** 2)),
        lambda free: {"location": free[0]},
        np.array([[-9.0], [40.0], [9.0]]),
        nobs=is_observed.sum(),
        num_params=1,
        is_invalid=jnp.isinf(y).any(),
        is_constant=jnp.nanmax(y) == jnp.nanmin(y),
        max_steps=100,
        search_count=search_count,
    )


Y = np.array([[-10, 10, 10], [-10, -10, 10], [np.nan] * 3, [1, 2, np.inf], [4, 4, np.nan]])


def test_each_series_gets_its_best_start_and_its_status(x64):
    fit = map_series(fit_cauchy, search_count=2)(y=(Y, 1))
    expected = [Status.OK, Status.OK, Status.TOO_SHORT, Status.INVALID, Status.CONSTANT]
    assert_array_equal(fit.status, expected)
    assert_allclose(fit.model["location"][:4], [9.975, -9.975, np.nan, np.nan], atol=1e-3)
    assert_allclose(fit.loglik[2:], [np.nan, np.nan, np.inf])
    assert_array_equal(fit.steps[2:], 0)


def test_the_derivative_is_inherited(x64):
    def locate(y):
        return map_series(fit_cauchy, search_count=2)(y=(y, 1)).model["location"]

    change = jax.jvp(locate, (Y,), (np.ones_like(Y),))[1]
    assert_allclose(change, [1, 1, np.nan, np.nan, np.nan], rtol=1e-6)
