"""Derivatives of fits, against central differences of fits that are converged to rounding."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jts import Status, optimize, sarima

pytestmark = [
    pytest.mark.filterwarnings("ignore::jts.SeriesWarning"),
    pytest.mark.usefixtures("x64"),
]

TIGHT = optimize.bfgs(tolerance=1e-15, max_step=0.3, rescale=False, loss_scale=1.0)
# A minimum is located to about 1e-8, and the differences divide that error by the step.
STEP = 1e-3


def compute_slope(function, inputs, changes):
    above, below = (
        function(*jax.tree.map(lambda x, change, h=h: x + h * change, inputs, changes))
        for h in (STEP, -STEP)
    )
    return jax.tree.map(lambda a, b: (a - b) / (2 * STEP), above, below)


def test_the_derivative_in_data_regressors_power_and_a_fixed_term(small):
    def estimate(y, x, power, ar2, optimizer=TIGHT):
        options = {"box_cox": power, "fixed": {"ar": [np.nan, ar2]}}
        fit = sarima.fit(y, (2, 0, 1), x=x, optimizer=optimizer, **options)
        return fit.model, fit.loglik

    inputs = small["A"] + small["x1"], small["x1"], np.array(0.5), np.array(-0.1)
    changes = jax.tree.map(lambda x: np.random.default_rng(x.size).normal(size=x.shape), inputs)
    expected = compute_slope(estimate, inputs, changes)
    result = jax.jvp(lambda *inputs: estimate(*inputs, None), inputs, changes)[1]
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-11), result, expected)


def test_a_unit_root_stays_and_a_failed_series_gives_nan_alone(small):
    def compute_total(y):
        fit = sarima.fit(y, (0, 1, 1))
        return fit.model.ma.sum(), fit

    noise = np.random.default_rng(3).normal(size=60)
    y = np.array([small["B"], noise, np.ones(60), np.full(60, np.nan)])
    gradient, fit = jax.grad(compute_total, has_aux=True)(y)
    assert_array_equal(fit.status, [Status.OK, Status.OK, Status.CONSTANT, Status.TOO_SHORT])
    assert_allclose(fit.model.ma[1], -1, atol=1e-4)
    assert np.all(np.abs(gradient[0]) > 0) and np.isnan(gradient[2:]).all()
    assert_array_equal(gradient[1], 0)


def test_an_automatic_power_is_refused(small):
    with pytest.raises(TypeError, match="box_cox='auto' is not differentiable"):
        jax.grad(lambda y: sarima.fit(y, (0, 1, 1), box_cox="auto").loglik)(small["A"])


def test_auto_differentiates_the_chosen_model(small):
    y = np.array([small["B"], small["B"][::-1]])
    options = {"order": (None, 1, 0), "max_order": (2, 1, 0), "constant": False}
    fit, change = jax.jvp(lambda y: sarima.auto(y, **options), (y,), (np.cos(y),))
    assert_array_equal(fit.model.order, [[1, 1, 0]] * 2)

    def compute_ar(y):
        """The root in (-1, 1) of the cubic that is the exact AR(1) score (Beach & MacKinnon)."""
        w, n = np.diff(y), len(y) - 1
        total, lagged, inner = w @ w, w[1:] @ w[:-1], w[1:-1] @ w[1:-1]
        roots = np.roots([(n - 1) * inner, (2 - n) * lagged, -total - n * inner, n * lagged])
        return roots[np.abs(roots) < 1].real[0]

    expected = [compute_slope(compute_ar, (row,), (np.cos(row),)) for row in y]
    assert_allclose(change.model.ar, np.c_[expected, np.zeros(2)], rtol=1e-4)
