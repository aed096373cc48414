import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import kalman, sarima
from jts.sarima import SARIMA
from tests.sarima import dense
from tests.sarima.cases import MODELS, build_panel, take_history


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_equals_a_dense_gaussian(model):
    y, x = build_panel(model)
    expected = [dense.loglik(model, row, take_history(x)) for row in y]
    assert_allclose(sarima.loglik(model, y, take_history(x)), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", ["arma", "airline", "drift"])
def test_equals_the_general_kalman_filter(name):
    model = MODELS[name]
    y, x = build_panel(model)
    general = kalman.loglik(model.state_space(), y[:2, :, None], x=take_history(x))
    assert_allclose(sarima.loglik(model, y, take_history(x))[:2], general, rtol=0, atol=1e-8)


def test_near_and_at_a_unit_root():
    values = sarima.loglik(SARIMA(ar=[[0.9999997], [1.0], [-1.5]]), [1, 2, 1.5, 2.5, 2])
    assert_allclose(values, [-13.007861, -np.inf, -np.inf], atol=1e-6)


@pytest.mark.parametrize("period", [168, 365])
def test_a_long_season_is_many_short_autoregressions(period):
    y = np.random.default_rng(0).normal(size=(4, period))
    errors = np.r_[y[:1] * np.sqrt(1 - 0.6**2), y[1:] - 0.6 * y[:-1]]
    expected = (period * np.log(1 - 0.6**2) - np.sum(errors**2 + np.log(2 * np.pi))) / 2
    assert_allclose(
        sarima.loglik(SARIMA(sar=[0.6], period=period), y.ravel()), expected, rtol=1e-12
    )


def test_gradient_and_hessian_match_differences_with_and_without_holes(x64):
    model = MODELS["drift"]
    y = build_panel(model)[0]
    flat, unravel = jax.flatten_util.ravel_pytree(model)

    def score(flat, y):
        return sarima.loglik(unravel(flat), y)

    both = jax.jit(lambda flat, y: (jax.grad(score)(flat, y), jax.hessian(score)(flat, y)))
    step = 1e-6 * np.random.default_rng(1).normal(size=flat.size)
    for row in y[[0, 2]]:
        gradient, hessian = both(flat, row)
        slope = dense.loglik(unravel(flat + step), row) - dense.loglik(unravel(flat - step), row)
        assert_allclose(2 * gradient @ step, slope, rtol=1e-5)
        assert_allclose(
            2 * hessian @ step, both(flat + step, row)[0] - both(flat - step, row)[0], rtol=1e-5
        )


def test_jit_and_vmap_agree_with_a_concrete_call(x64):
    model = MODELS["airline"]
    y = build_panel(model)[0]
    traced = jax.jit(jax.vmap(sarima.loglik, (None, 0)))(model, y)
    assert_allclose(traced, sarima.loglik(model, y), rtol=1e-12)


def test_plain_grad_in_float32_keeps_its_digits_at_a_high_level(small):
    model = SARIMA([0.5], order=(1, 1, 0))
    low, high = (jax.grad(sarima.loglik)(model, small["B"] + level) for level in (0, 1e9))
    assert high.ar.dtype == np.float32
    assert_allclose(jax.tree.leaves(high)[0], jax.tree.leaves(low)[0], rtol=1e-4)
    w = np.diff(small["B"])
    exact = -0.5 / 0.75 + 0.5 * w[0] ** 2 + (w[1:] - 0.5 * w[:-1]) @ w[:-1]
    assert_allclose(high.ar[0], exact, rtol=1e-4)


def test_model_and_data_axes_broadcast(small):
    y = jts.stack([small["A"], small["A"][10:], small["e"]])
    values = sarima.loglik(SARIMA(ar=[[[0.2]], [[0.7]]], mean=50.0), y)
    assert values.shape == (2, 3)
    assert_allclose(values[1, 1], dense.loglik(SARIMA([0.7], mean=50.0), small["A"][10:]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SARIMA([0.5], order=(2, 0, 0)), "2 ar terms"),
        (lambda: SARIMA(mean=1.0, order=(0, 1, 0)), "mean needs"),
        (lambda: SARIMA(sar=[0.5]), "period above 1"),
        (lambda: SARIMA(sar=[0.5], period=8760), "fourier"),
        (lambda: sarima.loglik(MODELS["arma"], np.ones(9)), "2 regressors"),
        (lambda: sarima.loglik(MODELS["arma"], np.ones(9), np.ones((8, 2))), "x must have shape"),
        (lambda: sarima.loglik(SARIMA([[0.1], [0.2]]), np.ones((3, 9))), "must broadcast"),
        (lambda: sarima.loglik(SARIMA(), [[1, 2], [3]]), "jts.stack"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
