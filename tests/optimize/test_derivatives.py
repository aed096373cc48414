"""The derivative of a fit is that of its optimum."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jts import Status, optimize
from jts._core.execution._jaxprs import iterate_equations

pytestmark = [
    pytest.mark.filterwarnings("ignore::jts.SeriesWarning"),
    pytest.mark.usefixtures("x64"),
]

Y = np.random.default_rng(0).normal(3, 2, (3, 12))


class Normal(eqx.Module):
    mean: jax.Array = optimize.parameter()
    variance: jax.Array = optimize.parameter(optimize.positive)


def compute_loss(model, y):
    return jnp.sum((y - model.mean) ** 2 / model.variance + jnp.log(model.variance)) / 2


def test_the_gradient_is_exact_and_nan_for_a_failed_series_alone():
    def compute_total(y):
        fit = optimize.fit(compute_loss, Normal(0, 1), y)
        return jnp.sum(fit.model.mean + fit.model.variance + fit.objective)

    y = Y.copy()
    y[1, 0] = np.inf
    gradient = jax.grad(compute_total)(y)
    expected = jax.grad(lambda y: jnp.sum(y.mean(1) + y.var(1) + 6 * jnp.log(y.var(1))))(Y)
    assert_allclose(gradient[::2], expected[::2], rtol=1e-4)
    assert np.isnan(gradient[1]).all()


def test_a_gradient_runs_the_search_once():
    def compute_total(y):
        return optimize.fit(compute_loss, Normal(0, 1), y).model.mean.sum()

    equations = iterate_equations(jax.make_jaxpr(jax.grad(compute_total))(Y))
    assert sum(equation.primitive.name == "while" for equation in equations) == 1


def test_derivatives_of_second_order_in_fixed_and_closed_over_values():
    def fit_variance(values):
        def compute_scaled_loss(model, y):
            return compute_loss(model, values[1] * y)

        options = {"fixed": {"mean": values[0]}}
        return optimize.fit(compute_scaled_loss, Normal(0, 1), Y[0], **options).model.variance

    values = jnp.array([1.0, 2.0])
    expected = jax.hessian(lambda values: jnp.mean((values[1] * Y[0] - values[0]) ** 2))(values)
    assert_allclose(jax.jit(jax.hessian(fit_variance))(values), expected, rtol=1e-4)


@pytest.mark.parametrize("max_steps", [2, 1000], ids=["not converged", "singular"])
def test_no_isolated_optimum_gives_nan(max_steps):
    def fit_factor(y):
        fit = optimize.fit(
            lambda p, y: jnp.sum((y - p.prod()) ** 2), np.array([1.0, 2.0]), y, max_steps=max_steps
        )
        return fit.model[:, 0], fit.status

    _, change, status = jax.jvp(fit_factor, (Y,), (np.ones_like(Y),), has_aux=True)
    assert_array_equal(status == Status.OK, max_steps > 2)
    assert np.isnan(change).all()


def test_a_zero_of_the_l1_penalty_stays_zero():
    def threshold(y):
        options = {"optimizer": optimize.owlqn(1.0), "max_steps": 99}
        return optimize.minimize(lambda p, y: jnp.sum((p - y) ** 2) / 2, y, y, **options).params

    assert_allclose(jax.jacfwd(threshold)(jnp.array([3.0, 0.5, -2.0])), np.diag([1, 0, 1]))
