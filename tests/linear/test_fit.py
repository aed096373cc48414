import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import Status, linear


def draw_problem(rows=40, k=3, batch=(), seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(*batch, rows, k))
    return x, x @ np.arange(1.0, k + 1) + rng.normal(size=(*batch, rows))


@pytest.mark.parametrize(
    ("name", "degree", "digits"),
    [("longley", 1, 10), ("pontius", 2, 10), ("wampler1", 5, 8), ("filip", 10, 7)],
)
def test_nist_certified_values(data_dir, name, degree, digits):
    table = np.loadtxt(data_dir / f"nist/{name}.csv", delimiter=",", skiprows=1)
    certified = np.genfromtxt(data_dir / f"nist/{name}_certified.csv", delimiter=",")[1:]
    x, y = linear.polynomial(table[:, 1:], degree), table[:, 0]
    fit, solution = linear.fit(x, y), linear.solve(x, y)
    exact = 1e-8 if name == "wampler1" else 0  # Its certified errors are zero.
    assert fit.rank == solution.rank == x.shape[1]
    assert_allclose(fit.coef, certified[:-2, 1], rtol=10.0**-digits)
    assert_allclose(solution.x, certified[:-2, 1], rtol=10.0**-digits)
    assert_allclose(fit.stderr, certified[:-2, 2], rtol=10.0**-digits, atol=exact)
    assert_allclose(fit.noise_std, certified[-2, 1], rtol=10.0**-digits, atol=exact)


def test_exact_quintic():
    x = linear.polynomial(np.arange(21), 5)
    assert_allclose(linear.fit(x, x.sum(1)).coef, 1, rtol=1e-8)


def test_weights_and_missing_rows_match_statsmodels():
    models = pytest.importorskip("statsmodels.regression.linear_model")
    x, y = draw_problem()
    weights = np.random.default_rng(1).uniform(0.2, 3, 40)
    expected = models.WLS(y[4:], x[4:], weights[4:]).fit()
    x[0, 1], y[1], weights[2], weights[3] = np.nan, np.nan, 0, np.nan
    fit = linear.fit(x, y, weights=weights)
    assert (fit.nobs, fit.dof, fit.status) == (36, 33, Status.OK)
    assert_allclose(fit.coef, expected.params, rtol=1e-12)
    assert_allclose(fit.stderr, expected.bse, rtol=1e-12)
    assert_allclose(fit.covariance, expected.cov_params(), rtol=1e-10)
    new = x[5:9] * 2
    prediction = expected.get_prediction(new, weights=np.ones(4))
    assert_allclose(linear.predict(fit, new), prediction.predicted_mean, rtol=1e-12)
    for noise in (True, False):
        interval = linear.predict_interval(fit, new, 0.9, noise=noise)
        assert_allclose(interval, prediction.conf_int(obs=noise, alpha=0.1).T, rtol=1e-9)
    assert_allclose(
        jax.jit(linear.predict_interval)(fit, new), prediction.conf_int(obs=True).T, atol=1e-4
    )


@pytest.mark.parametrize("ridge", [2.5, [0, 4, 0.5]])
def test_ridge_matches_its_formula(ridge):
    x, y = draw_problem()
    inverse = np.linalg.inv(x.T @ x + ridge * np.eye(3))
    coef, dof = inverse @ x.T @ y, 40 - np.trace(x @ inverse @ x.T)
    fit = linear.fit(x, y, ridge=ridge)
    assert_allclose(fit.coef, coef, rtol=1e-12)
    assert_allclose(fit.dof, dof, rtol=1e-12)
    assert_allclose(fit.covariance, np.sum((y - x @ coef) ** 2) / dof * inverse, rtol=1e-10)


@pytest.mark.parametrize("gaps", [False, True])
def test_outputs_and_batches_equal_single_fits(gaps):
    x, y = draw_problem(batch=(5,))
    y = np.stack([y, y**2], -1)
    if gaps:
        y[1, :5, 0] = y[1, 20:, 1] = np.nan
    fit = linear.fit(x, y)
    assert fit.coef.shape == (5, 3, 2) and linear.predict(fit, x[0, :7]).shape == (5, 7, 2)
    for output in range(2):
        alone = linear.fit(x[1], y[1, :, output])
        for actual, expected in zip(jax.tree.leaves(fit[1]), jax.tree.leaves(alone), strict=True):
            assert_allclose(actual[..., output], expected, rtol=1e-11)
        assert_allclose(fit[1].covariance[..., output], alone.covariance, rtol=1e-11)
        interval = np.array(linear.predict_interval(fit, x))[:, 1, :, output]
        assert_allclose(interval, linear.predict_interval(alone, x[1]), rtol=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_units_do_not_matter(dtype):
    x, y = draw_problem()
    big = 1e200 if dtype == np.float64 else 1e22
    units = np.array([big, 1 / big, 1])
    plain, scaled = linear.fit(x, y), linear.fit(x * units, y * 1e7, dtype=dtype)
    assert scaled.coef.dtype == dtype
    assert_allclose(tuple(scaled), np.array(tuple(plain)) * 1e7 / units, 100 * np.finfo(dtype).eps)


def test_collinear_columns_are_left_out():
    x, y = draw_problem()
    year = 1e6 + x[:, 0]
    design = np.column_stack([np.ones(40), year, 0.7 * (year - 1e6), np.zeros(40), x[:, 1]])
    with pytest.warns(jts.SeriesWarning, match="COLLINEAR"):
        fit = linear.fit(design, y)
    without = linear.fit(design[:, [0, 1, 4]], y)
    assert_allclose(fit.coef, np.insert(without.coef, 2, [0, 0]), rtol=1e-8)
    assert_allclose(fit.stderr, np.insert(without.stderr, 2, [np.nan] * 2), rtol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_two_constants_are_collinear_over_many_rows(dtype):
    x, y = draw_problem(300_000, 1)
    with pytest.warns(jts.SeriesWarning, match="COLLINEAR"):
        fit = linear.fit(np.column_stack([0 * y + 0.1, x, 0 * y + 0.7]), y, dtype=dtype)
    assert fit.rank == 2 and abs(fit.coef[1] - 1) < 0.01


def test_a_bad_regression_fails_alone():
    x, y = draw_problem(batch=(5,))
    y[1, 3], y[2], y[3, 2:], y[4, 3:] = np.inf, np.nan, np.nan, np.nan
    with pytest.warns(jts.SeriesWarning, match="3 of 5"):
        fit = linear.fit(x, y)
    short = Status.TOO_SHORT
    assert_array_equal(fit.status, [Status.OK, Status.INVALID, short, short, Status.OK])
    assert_allclose(fit.coef[0], np.linalg.lstsq(x[0], y[0])[0], rtol=1e-12)
    assert np.isnan(fit.coef[1:3]).all() and np.isnan(fit.stderr[1:]).all()
    assert_allclose(fit.coef[4], np.linalg.solve(x[4, :3], y[4, :3]), rtol=1e-10)


@pytest.mark.parametrize("shift", [0, 30, 1e4], ids=["easy", "near the limit", "ill-conditioned"])
def test_large_problems_equal_the_general_path(x64, shift):
    x, y = draw_problem(3000, 20)
    x[:, 1:] += shift
    x[:, 0], y[::7] = 1, np.nan
    large, general = linear.fit(x, y), jax.jit(linear.fit)(x, y)
    assert_allclose(tuple(large), tuple(general), rtol=1e-9)


def test_many_outputs_equal_lstsq():
    x, y = draw_problem(300, 8)[0], np.random.default_rng(1).normal(size=(300, 500))
    expected, squares, *_ = np.linalg.lstsq(x, y)
    fit = linear.fit(x, y)
    assert_allclose(fit.coef, expected, atol=1e-12)
    assert_allclose(fit.noise_std, np.sqrt(squares / 292), rtol=1e-12)


def test_many_traced_outputs_equal_plain_ones_with_or_without_a_missing_value(x64):
    x, y = draw_problem()[0], np.random.default_rng(1).normal(size=(40, 16))
    fit_traced = jax.jit(linear.fit)
    for value in (0, np.nan):
        y[3, 5] = value
        jax.tree.map(assert_allclose, fit_traced(x, y), linear.fit(x, y))


def test_gradient_with_missing_rows(x64):
    x, y = draw_problem()
    x[3, 0] = y[5] = np.nan
    kept = np.isfinite(x.sum(1) + y)

    def solve_normal_equations(x, y, ridge):
        x, y = x[kept], y[kept]
        return jnp.linalg.solve(x.T @ x + ridge * jnp.eye(3), x.T @ y)

    def gradient(get_coef):
        return jax.jit(jax.grad(lambda *args: jnp.sum(get_coef(*args) ** 2), (0, 1, 2)))(x, y, 0.5)

    gradients = gradient(lambda x, y, ridge: linear.fit(x, y, ridge=ridge).coef)
    for actual, expected in zip(gradients, gradient(solve_normal_equations), strict=True):
        assert_allclose(actual, expected, atol=1e-12)


def test_bases():
    t = np.linspace(0, 3, 7)
    assert_allclose(linear.polynomial(t, 4), np.vander(t, 5, increasing=True))
    assert_array_equal(linear.polynomial([[2, 3]], 3), [[1, 2, 3, 4, 6, 9, 8, 12, 18, 27]])
    centers = np.array([0, 1.5, 3])
    assert_allclose(linear.radial(t, centers), np.exp(-(((t[:, None] - centers) / 1.5) ** 2) / 2))
    assert_allclose(linear.radial([[1, 4]], [[0, 0]], [1, 2]), [[np.exp(-2.5)]])
    own = linear.basis(t, [jnp.sin, lambda t: linear.polynomial(t, 1), lambda t: 2])
    assert_allclose(own, np.column_stack([np.sin(t), t**0, t, 2 * t**0]), rtol=1e-15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: linear.fit(x, np.stack([y, y])), r"pass x\[None\]"),
        (lambda x, y: linear.fit(x, y, ridge=-1), "ridge must be at least 0"),
        (lambda x, y: linear.fit(x, y, weights=y[1:]), "weights must be a number or"),
        (lambda x, y: linear.predict(linear.fit(x, y), x[0]), r"rows, 3\)"),
        (lambda x, y: linear.polynomial(x.T, 5), "the limit is"),
        (lambda x, y: linear.radial(y, [1]), "two different centers"),
        (lambda x, y: linear.basis(y, [lambda t: t[1:]]), r"functions\[0\]"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call(*draw_problem())
