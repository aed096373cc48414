"""A fit with status OK is at an optimum, in any units."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import Status, dlm, kalman, optimize, sarima

pytestmark = pytest.mark.filterwarnings("ignore::jts.SeriesWarning")

seeded = settings(max_examples=20, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**31)
scales = st.floats(-12, 12).map(lambda exponent: 10**exponent)


def compute_improvement(loss, start):
    """How much SciPy lowers a loss from `start`, in coordinates of size about 1."""
    start = np.asarray(start, float)
    simplex = start + 0.01 * np.eye(len(start) + 1, len(start), -1)
    options = {"initial_simplex": simplex, "maxfev": 100}
    result = scipy.optimize.minimize(loss, start, method="Nelder-Mead", options=options)
    return loss(start) - result.fun


def compute_squared_error(mean, y):
    return jnp.sum((y - mean) ** 2)


def compute_poisson_loss(coef, x, counts, weight, offset):
    return weight * (offset + jnp.sum(jnp.exp(coef @ x) - counts * (coef @ x)))


def build_from_std(params):
    return kalman.StateSpace([[1.0]], params[None, :1] ** 2, [[1.0]], params[None, 1:] ** 2)


def build_from_log_variance(params):
    return build_from_std(jnp.exp(params / 2))


def compute_local_level_loss(stds, y):
    """The negative log-likelihood of the differences, as a dense Gaussian."""
    size, changes = len(y) - 1, np.diff(y)
    cov = (stds[0] ** 2 + 2 * stds[1] ** 2) * np.eye(size)
    cov -= stds[1] ** 2 * (np.eye(size, k=1) + np.eye(size, k=-1))
    return (np.linalg.slogdet(2 * np.pi * cov)[1] + changes @ np.linalg.solve(cov, changes)) / 2


def draw_local_level(seed):
    steps, noise = np.random.default_rng(seed).normal(size=(2, 60))
    return steps.cumsum() + 2 * noise


@pytest.mark.parametrize("optimizer", [None, optimize.lbfgs()], ids=["bfgs", "lbfgs"])
def test_a_mean_in_any_units(optimizer):
    y, scale = 5 + np.random.default_rng(0).normal(size=50), 10.0 ** np.arange(-12, 13, 3)
    fit = optimize.fit(compute_squared_error, 0.0, scale[:, None] * y, optimizer=optimizer)
    assert_array_equal(fit.status, Status.OK)
    assert_allclose(fit.model / scale, y.mean(), rtol=1e-6)


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.1), optax.lbfgs()], ids=range(3))
def test_a_constant_in_a_float32_loss_changes_nothing(optimizer):
    options = {"ranks": [0], "optimizer": optimizer, "dtype": np.float32}
    fit = optimize.fit(lambda a, offset: offset + (a - 1) ** 2, 0.0, [0, 1e4, -1e8], **options)
    assert_array_equal(fit.status, Status.OK)
    assert_allclose(fit.model, 1, atol=1e-3)


def test_an_optimizer_that_stalls_is_not_converged():
    fit = optimize.fit(compute_squared_error, 0.0, np.full(3, 5e-9), optimizer=optax.sgd(1e-20))
    assert fit.status == Status.NOT_CONVERGED


def test_a_narrow_valley_and_a_saddle_point():
    t = np.arange(50.0)
    y = 3 + t / 2 + np.random.default_rng(0).normal(size=50)
    fit = optimize.fit(
        lambda b, x, y: compute_squared_error(b[0] + b[1] * x, y), np.zeros(2), t + 1e6, y
    )
    assert_allclose(fit.model[1], np.polyfit(t, y, 1)[0], rtol=1e-5)
    fit = optimize.fit(lambda root, y: compute_squared_error(root**2, y), 0.0, y)
    assert_allclose(fit.model**2, y.mean(), rtol=1e-5)


@seeded
@given(seeds, st.tuples(scales, scales, scales), scales, st.sampled_from([0, 1e3, -1e6]))
def test_scipy_cannot_improve_a_regression(seed, units, weight, offset):
    rng = np.random.default_rng(seed)
    x = np.vstack([np.ones(40), rng.normal(size=(2, 40))])
    counts = rng.poisson(np.exp(np.array([1, 0.5, -0.3]) @ x)).astype(float)
    data = np.array(units)[:, None] * x, counts, weight, float(offset)
    fit = optimize.fit(compute_poisson_loss, np.zeros(3), *data, ranks=[None] * 4)
    assert fit.status == Status.OK

    def compute_loss(coef):
        return np.sum(np.exp(coef @ x) - counts * (coef @ x))

    assert compute_improvement(compute_loss, fit.model * units) < 1e-6


@seeded
@given(seeds, scales, st.booleans())
def test_scipy_cannot_improve_a_kalman_fit(seed, scale, is_log):
    y = draw_local_level(seed)
    fit = kalman.fit(build_from_log_variance if is_log else build_from_std, np.ones(2), scale * y)
    stds = (np.exp(fit.model / 2) if is_log else fit.model) / scale
    assert fit.status == Status.OK
    assert compute_improvement(lambda stds: compute_local_level_loss(stds, y), stds) < 1e-5


@seeded
@given(seeds, scales, st.sampled_from([3, 6, 500]))
def test_scipy_cannot_improve_a_sarima_fit(seed, scale, max_steps):
    y = draw_local_level(seed)
    fit = sarima.fit(scale * y, (0, 1, 1), max_steps=max_steps)

    def compute_loss(params):
        ma, sigma2 = params[0], np.exp(params[1])
        cov = sigma2 * ((1 + ma**2) * np.eye(59) + ma * (np.eye(59, k=1) + np.eye(59, k=-1)))
        return (np.linalg.slogdet(cov)[1] + np.diff(y) @ np.linalg.solve(cov, np.diff(y))) / 2

    start = [fit.model.ma[0], np.log(fit.model.sigma2 / scale**2)]
    if fit.status == Status.OK:
        assert compute_improvement(compute_loss, start) < 1e-5
    else:
        assert max_steps < 500


@seeded
@given(seeds, scales)
def test_scipy_cannot_improve_a_dlm_fit(seed, scale):
    y = draw_local_level(seed)
    fit = dlm.fit(dlm.Level() + dlm.Noise(), scale * y)
    stds = np.sqrt([fit.model["level"].variance, fit.model["noise"].variance]) / scale
    assert fit.status == Status.OK
    assert compute_improvement(lambda stds: compute_local_level_loss(stds, y), stds) < 1e-5


def test_a_preconditioner_gets_the_keywords_of_update():
    keywords = set()

    def update(updates, state, params=None, **extra_args):
        keywords.update(extra_args)
        return updates, state

    search = optimize.line_search(optax.GradientTransformationExtraArgs(lambda _: (), update))
    optimize.fit(compute_squared_error, 0.0, np.arange(3.0), optimizer=search)
    assert keywords == {"value", "grad", "value_fn"}


def test_build_gets_only_arrays():
    def build(params):
        return build_from_std(jnp.stack([params["q"].clip(0), params["r"].clip(0)]))

    with jax.enable_x64(True):
        fit = jax.eval_shape(lambda y: kalman.fit(build, {"q": 1.0, "r": 1.0}, y), np.ones(9))
    assert fit.model["q"].shape == ()


def test_masked_entries_are_missing():
    def loss(mean, data):
        return compute_squared_error(mean, jnp.where(jnp.isnan(data["y"]), mean, data["y"]))

    y = np.ma.masked_equal([50, 52, -9999, 51, 49, 48], -9999)
    assert_allclose(optimize.fit(loss, 0.0, {"y": y}).model, 50)


FITS = {
    "optimize.least_squares": lambda y: optimize.least_squares(jnp.subtract, 0.0, y).objective,
    "narx.fit": lambda y: jts.narx.fit(y, key=jax.random.key(0)).objective,
}


@pytest.mark.parametrize("name", FITS)
def test_differentiating_a_fit_raises(name):
    with pytest.raises(TypeError, match=f"jts.{name} is not differentiable"):
        jax.grad(FITS[name])(jnp.arange(9.0))


def test_a_fit_of_constants_may_sit_inside_a_differentiated_function():
    @jax.jit
    def scale_mean(weight, y):
        return weight * optimize.least_squares(jnp.subtract, 0.0, y).model

    assert_allclose(jax.grad(scale_mean)(2.0, jnp.arange(9.0)), 4, rtol=1e-5)
    with pytest.raises(TypeError, match="stop_gradient"):
        jax.grad(scale_mean, 1)(2.0, jnp.arange(9.0))


def test_a_kink_that_is_not_a_minimum_is_not_ok():
    def compute_absolute_error(coef, x, y):
        return jnp.sum(jnp.abs(y - jnp.sum(x * coef, 1)))

    rng = np.random.default_rng(0)
    x = np.stack([np.ones((30, 20)), 30 + rng.normal(size=(30, 20))], -1)
    y = x.sum(-1) + rng.standard_t(3, (30, 20))
    fit = optimize.fit(compute_absolute_error, np.zeros(2), x, y, ranks=(2, 1))
    duals = [
        scipy.optimize.linprog(-b, A_eq=a.T, b_eq=np.zeros(2), bounds=(-1, 1))
        for a, b in zip(x, y, strict=True)
    ]
    is_ok = fit.status == Status.OK
    assert is_ok.mean() > 0.8
    assert_allclose(fit.objective[is_ok], -np.array([dual.fun for dual in duals])[is_ok], rtol=1e-7)
