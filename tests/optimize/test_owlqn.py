import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts


def compute_squares(model, x, y):
    return jnp.sum((jnp.sum(x * model["coef"], 1) + model["intercept"] - y) ** 2) / 2


def test_lasso_equals_coordinate_descent():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 25)) + rng.normal(size=(60, 1))
    y = 5 + x[:, :4] @ [3, -2, 1, 0.5] + rng.normal(size=60)
    centred, coef = x - x.mean(0), np.zeros(25)
    for j in np.tile(np.arange(25), 500):
        pull = centred[:, j] @ (y - centred @ coef + centred[:, j] * coef[j])
        coef[j] = (pull - np.clip(pull, -12, 12)) / (centred[:, j] @ centred[:, j])

    optimizer = jts.optimize.owlqn({"coef": 12.0, "intercept": 0.0})
    start = {"coef": rng.normal(size=25), "intercept": -1.0}
    fit = jts.optimize.fit(compute_squares, start, x, y, optimizer=optimizer, ranks=(None, None))
    assert fit.status == jts.Status.OK and fit.steps < 150
    assert 10 < np.sum(coef == 0) < 25
    assert_array_equal(fit.model["coef"] == 0, coef == 0)
    assert_allclose(fit.model["coef"], coef, atol=1e-5)
    residuals = y - y.mean() - centred @ coef
    assert_allclose(fit.objective, residuals @ residuals / 2 + 12 * np.abs(coef).sum(), rtol=1e-10)


def test_a_negative_penalty_is_refused():
    with pytest.raises(ValueError, match="l1"):
        jts.optimize.owlqn(-1.0)
