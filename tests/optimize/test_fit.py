import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import Status, optimize

Y = np.random.default_rng(0).normal(3, 2, (100, 40)) * np.linspace(0.2, 3, 100)[:, None]


class Normal(eqx.Module):
    mean: jax.Array = optimize.parameter()
    variance: jax.Array = optimize.parameter(optimize.positive)


def compute_loss(model, y):
    return jnp.sum((y - model.mean) ** 2 / model.variance + jnp.log(model.variance)) / 2


def compute_rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("optimizer", [None, optimize.lbfgs(), optax.lbfgs(), optax.adam(0.1)])
def test_each_series_reaches_its_own_optimum(optimizer):
    fit = optimize.fit(compute_loss, Normal(0, 1), Y, optimizer=optimizer, max_steps=20_000)
    assert_array_equal(fit.status, Status.OK)
    assert_allclose([fit.model.mean, fit.model.variance], [Y.mean(1), Y.var(1)], rtol=1e-4)
    assert len(set(fit.steps)) > 1


def test_refilled_lanes_take_the_same_steps_as_a_loop(x64):
    def run(y):
        return optimize.fit(compute_loss, Normal(0, 1), y)

    looped, lanes = run(Y), jax.jit(jax.vmap(run))(Y)
    assert_array_equal(lanes.steps, looped.steps)
    assert_allclose(lanes.model.variance, looped.model.variance)


@pytest.mark.parametrize("size", [2, 120])
def test_rosenbrock(size):
    assert_allclose(
        optimize.fit(compute_rosenbrock, np.full(size, -1.0), max_steps=3000).model, 1, atol=1e-4
    )


@pytest.mark.parametrize(
    ("start", "fixed"),
    [(Normal(1, 1), "mean"), (Normal(0, 1), {"mean": 1.0}), (Normal(1, 1), "mask")],
)
def test_fixed_by_name_value_or_mask(start, fixed):
    if fixed == "mask":
        fixed = jax.tree.unflatten(jax.tree.structure(start), [True, False])
    fit = optimize.fit(compute_loss, start, Y, fixed=fixed)
    assert_array_equal(fit.model.mean, 1)
    assert_allclose(fit.model.variance, np.mean((Y - 1) ** 2, 1), rtol=1e-5)


def test_a_fit_warm_starts_each_series():
    cold = optimize.fit(compute_loss, Normal(0, 1), Y)
    warm = optimize.fit(compute_loss, cold, Y)
    assert warm.steps.mean() < cold.steps.mean() / 4
    failed = jax.tree.map(lambda x: np.r_[np.nan, x[1:]], cold.model)
    cold = eqx.tree_at(lambda fit: fit.model, cold, failed)
    assert_array_equal(
        optimize.fit(compute_loss, Normal(0, 1), Y, start=cold).steps,
        [cold.steps[0], *warm.steps[1:]],
    )


def test_a_bad_series_fails_alone_and_an_early_stop_returns_an_accepted_point():
    y = Y.copy()
    y[3, 0] = np.nan
    with pytest.warns(jts.SeriesWarning, match="INVALID"):
        fit = optimize.fit(compute_loss, Normal(0, 1), y)
    assert_array_equal(np.flatnonzero(fit.status), [3])
    assert fit.steps[3] == 1
    with pytest.warns(jts.SeriesWarning, match="NOT_CONVERGED"):
        early = optimize.fit(compute_loss, Normal(0, 1), Y, max_steps=4)
    assert_allclose(jax.vmap(compute_loss)(early.model, Y), early.objective, rtol=1e-5)


def test_a_network_with_functions_among_its_leaves_and_shared_data():
    def error(network, x, y):
        return jnp.mean((jax.vmap(network)(x)[:, 0] - y) ** 2)

    x = np.linspace(-1, 1, 20)[:, None]
    network = eqx.nn.MLP(1, 1, 3, 1, jnp.tanh, key=jax.random.key(0))
    y = np.array([x[:, 0] ** 2, np.tanh(2 * x[:, 0])])
    with pytest.raises(ValueError, match="ranks="):
        optimize.fit(error, network, x, y)
    fit = optimize.fit(
        error, network, x, y, ranks=(None, 1), optimizer=optimize.bfgs(tolerance=1e-8)
    )
    assert_allclose(jax.vmap(fit[1].model)(x)[:, 0], y[1], atol=0.01)
