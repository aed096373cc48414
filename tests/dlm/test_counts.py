"""Models of counts, against dense algebra, quadrature, GLMs and a published estimate."""

import io

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats

import jts
from jts import Status, dlm
from jts.dlm._count_distribution import CountDistribution
from jts.dlm._slope_prior import compute_slope_precision

POISSON = dlm.Level() + dlm.Poisson()
VARIANCE, DISPERSION = 0.15, 0.3
Y = np.array([3, 0, np.nan, 5, 2, 0, 1, 7])
EXPOSURE = np.array([9.0, 4, 6, 12, 5, 3, 8, 10])
FAMILIES = {
    "poisson": (dlm.Poisson(exposure="x"), lambda s, u: stats.poisson(u * np.exp(s))),
    "negative_binomial": (
        dlm.NegativeBinomial(DISPERSION, exposure="x"),
        lambda s, u: stats.nbinom(1 / DISPERSION, 1 / (1 + DISPERSION * u * np.exp(s))),
    ),
    "binomial": (dlm.Binomial("x"), lambda s, u: stats.binom(u, special.expit(s))),
}
GRID = np.linspace(-9, 7, 801)
each_family = pytest.mark.parametrize("name", FAMILIES)


def simulate_counts(seed, length=60, rate=6.0):
    rng = np.random.default_rng(seed)
    return rng.poisson(rate * np.exp(0.15 * rng.normal(size=length).cumsum())).astype(float)


def integrate_on_grid(name, y=Y):
    """The exact likelihood of a random walk with a flat start, and each level's posterior."""
    kernel = stats.norm.pdf(GRID[:, None], GRID, VARIANCE**0.5) * (GRID[1] - GRID[0])
    factors = FAMILIES[name][1](GRID, EXPOSURE[:, None]).pmf(y[:, None])
    factors = np.where(np.isnan(y)[:, None], 1, factors)
    forward, backward = [factors[0]], [np.ones(len(GRID))]
    for earlier, later in zip(factors[1:], factors[:0:-1], strict=True):
        forward.append(kernel @ forward[-1] * earlier)
        backward.insert(0, kernel @ (backward[0] * later))
    posterior = np.array(forward) * backward
    return np.log(forward[-1].sum() * (GRID[1] - GRID[0])), posterior / posterior[0].sum()


def compute_dense_laplace(name):
    def compute_terms(signal):
        return np.nan_to_num(FAMILIES[name][1](signal, EXPOSURE).logpmf(Y))

    def compute_loss(signal):
        prior = stats.norm.logpdf(np.diff(signal), scale=VARIANCE**0.5)
        return -compute_terms(signal).sum() - prior.sum()

    mode = optimize.minimize(compute_loss, np.zeros(8), jac="3-point", tol=1e-8).x
    weights = (
        2 * compute_terms(mode) - compute_terms(mode + 1e-3) - compute_terms(mode - 1e-3)
    ) / 1e-6
    differences = np.diff(np.eye(8), axis=0)
    hessian = differences.T @ differences / VARIANCE + np.diag(weights)
    return -compute_loss(mode) - np.linalg.slogdet(hessian / 2 / np.pi)[1] / 2


@each_family
def test_the_likelihood_equals_a_dense_laplace_approximation(name):
    actual = dlm.loglik(dlm.Level(VARIANCE) + FAMILIES[name][0], Y, EXPOSURE)
    assert_allclose(actual, compute_dense_laplace(name), atol=1e-5)


@each_family
@pytest.mark.slow
def test_importance_sampling_approaches_quadrature(name):
    model, (loglik, posterior) = dlm.Level(VARIANCE) + FAMILIES[name][0], integrate_on_grid(name)
    options = {"key": jax.random.key(0), "paths": 40_000}
    assert_allclose(dlm.loglik(model, Y, EXPOSURE, **options), loglik, atol=3e-3)
    level, mean = dlm.decompose(model, Y, EXPOSURE, **options)["level"], posterior @ GRID
    assert_allclose(level.mean, mean, atol=5e-3)
    assert_allclose(level.variance, posterior @ GRID**2 - mean**2, rtol=0.04)


@pytest.mark.parametrize(
    "name", ["poisson", *(pytest.param(n, marks=pytest.mark.slow) for n in list(FAMILIES)[1:])]
)
def test_forecasts_are_close_to_quadrature(name):
    model = dlm.Level(VARIANCE) + FAMILIES[name][0]
    posterior = integrate_on_grid(name, np.append(Y[:-1], np.nan))[1][-1]
    exact, counts = FAMILIES[name][1](GRID, EXPOSURE[-1]), np.arange(8.0)[:, None]
    forecast = jts.forecast(model, Y[:-1], 1, x=EXPOSURE[:-1], x_future=EXPOSURE[-1:])
    assert_allclose(forecast.mean, exact.mean() @ posterior, rtol=0.02)
    assert_allclose(forecast.cdf(counts)[:, 0], exact.cdf(counts) @ posterior, atol=0.01)
    fitted = jts.predict_in_sample(model, Y, x=EXPOSURE)
    assert_allclose(fitted.mean[-1], exact.mean() @ posterior, rtol=0.05)
    # A fitted value must not depend on its own count, or on a later one.
    changed = jts.predict_in_sample(model, np.append(Y[:-2], [6, 0]), x=EXPOSURE)
    assert_allclose(changed.mean[:-1], fitted.mean[:-1], rtol=1e-12)


@pytest.mark.parametrize("dispersion", [0.0, 0.05, 8.0, None])
def test_the_count_distribution_equals_scipy_at_any_scale(dispersion):
    def build_exact(signal, exposure):
        if dispersion is None:
            return stats.binom, (exposure, special.expit(signal))
        mean = exposure * np.exp(signal)
        if dispersion == 0:
            return stats.poisson, (mean,)
        return stats.nbinom, (1 / dispersion, 1 / (1 + dispersion * mean))

    exposure, std = (a.ravel() for a in np.meshgrid([1.0, 20, 1e6], [0, 0.02, 1.5]))
    leaves = (
        np.full(9, -1.0),
        std**2,
        exposure,
        None if dispersion is None else np.full(9, dispersion),
    )
    distribution, levels = CountDistribution(*leaves), np.array([[0.01], [0.5], [0.99]])
    quantiles = distribution.quantile(levels)
    assert np.all(quantiles % 1 == 0)
    assert np.all(
        (distribution.cdf(quantiles - 1) < levels) & (distribution.cdf(quantiles) >= levels)
    )
    scores = np.linspace(-7, 7, 40_001)[:, None, None]
    law, parameters = build_exact(std * scores - 1, exposure)
    integrand = law.cdf(quantiles, *parameters) * stats.norm.pdf(scores)
    assert_allclose(
        distribution.cdf(quantiles), integrate.trapezoid(integrand, scores, axis=0), atol=1e-6
    )


def test_a_fit_maximises_the_likelihood_and_bad_series_fail_alone():
    y, times = simulate_counts(0), np.arange(60)
    bad = [np.where(times == 9, value, y) for value in (-1, 2.5, np.inf)]
    with pytest.warns(jts.SeriesWarning):
        fit = dlm.fit(POISSON, np.stack([y, 1e7 * y + 1e7, 0 * y, np.nan * y, *bad]))
    expected = [Status.OK, Status.OK, Status.CONSTANT, Status.TOO_SHORT, *[Status.INVALID] * 3]
    assert fit.status.tolist() == expected
    variances = fit.model["level"].variance[0] * np.array([0.999, 1, 1.001])
    logliks = dlm.loglik(dlm.Level(variances) + dlm.Poisson(), y)
    assert np.argmax(logliks) == 1
    assert_allclose(logliks[1], fit.loglik[0])
    # Huge counts have no noise of their own, so the level is their logarithm.
    assert_allclose(fit.model["level"].variance[1], np.mean(np.diff(np.log1p(y)) ** 2), rtol=1e-4)
    zeros = jts.forecast(fit[2], 0 * y, 2)
    with pytest.warns(jts.SeriesWarning):
        statuses = jts.forecast(fit[0], np.stack([y, np.nan * y, *bad]), 2).status[:, 0]
    assert statuses.tolist() == [Status.OK, Status.TOO_SHORT, *[Status.INVALID] * 3]
    # The rate has a Gamma(0.5, 60) posterior, so the count is negative binomial.
    assert_allclose(zeros.mean, 0.5 / 60, rtol=1e-4)
    assert_allclose(zeros.variance - zeros.mean, 0.5 / 60**2, rtol=1e-4)
    assert np.all(zeros.interval()[1] == 0)
    with pytest.raises(ValueError, match="probabilit"):
        jts.compare_fits({"counts": fit[0], "normal": dlm.fit(dlm.Level() + dlm.Noise(), y)})
    assert "poisson" in dlm.summary(fit[0])


def test_mostly_zero_series_have_forecasts_on_the_scale_of_their_counts():
    """The likelihood peaks at level variances of 3 to 60 here, which give infinite means."""
    y = np.zeros((7, 60))  # The shapes of the test above, whose kernels this reuses.
    for row, (indices, count) in enumerate(
        [([4], 2), ([7, 8], 1), ([1, 2, 16], 1), ([59], 1), (slice(3, None, 7), 5), ([20, 50], 9)]
    ):
        y[row, indices] = count
    y[-1] = np.random.default_rng(0).poisson(0.2, 60)
    fit = dlm.fit(POISSON, y)
    zero_share = np.mean(y == 0, 1)
    limits = 0.05 * (1 - zero_share) / zero_share
    assert not fit.status.any() and np.all(fit.model["level"].variance <= limits * (1 + 1e-9))
    assert_allclose(fit.model["level"].variance[:3], limits[:3], rtol=1e-4)
    assert_allclose(fit.loglik[4], dlm.loglik(fit[4].model, y[4]))
    ratios = jts.forecast(fit, y, 2).mean / y.mean(1, keepdims=True)
    assert np.all((ratios > 0.5) & (ratios < 1.5))


def test_a_trend_is_bounded_on_sparse_counts_and_follows_an_outbreak_or_a_decay():
    """With a flat prior on the slope, the first three have means of 159 to infinity at step 12."""
    times, y = np.arange(40), np.zeros((5, 40))
    for row, (indices, counts) in enumerate([([31, 37], [1, 2]), ([38, 39], [1, 2]), ([39], 1)]):
        y[row, indices] = counts
    y[3:] = np.random.default_rng(0).poisson(np.exp([0.4 * times - 11, 7 - 0.3 * times]))
    model = dlm.Trend(0.0, 0.0) + dlm.Poisson()
    mean = jts.forecast(model, y, 12).mean
    assert np.all((y[:3].mean(1) < mean[:3, -1]) & (mean[:3, -1] < 1))
    for counts, actual in zip(y[3:], mean[3:, 0], strict=True):
        glm = sm.GLM(counts, sm.add_constant(times), sm.families.Poisson()).fit()
        assert_allclose(actual, glm.predict([1, 40])[0], rtol=0.05)


@pytest.mark.slow
def test_the_prior_on_a_slope_gives_the_likelihood_and_slope_of_quadrature():
    y = np.array([0.0, 0, 0, 1, 0, 0, 4, 0, 3, 5])
    model = dlm.Trend(0.0, 0.0) + dlm.Poisson()
    options = {"key": jax.random.key(0), "paths": 20_000}
    precision = float(compute_slope_precision(model, y, 1 + 0 * y, y >= 0)[1])
    levels, slopes = np.linspace(-4, 3, 401), np.linspace(-7, 7, 401) / precision**0.5
    rates = np.exp(levels[:, None, None] + slopes[:, None] * np.arange(10))
    density = stats.poisson.pmf(y, rates).prod(-1) * np.exp(-precision * slopes**2 / 2)
    expected = np.log(density.sum() * np.diff(levels)[0] * np.diff(slopes)[0])
    assert_allclose(dlm.loglik(model, y), expected, atol=0.02)
    assert_allclose(dlm.loglik(model, y, **options), expected, atol=3e-3)
    states, weights = dlm.states(model, y, **options)["trend"], density.sum(0) / density.sum()
    assert_allclose(states.mean[0, 1], weights @ slopes, rtol=0.02)
    assert_allclose(states.variance[0, 1], np.cov(slopes, aweights=weights, ddof=0), rtol=0.05)


def test_a_long_run_of_zeros_has_the_forecast_of_quadrature():
    """A plain normal approximation of the signal gives a mean that grows through the run."""
    y, variance = np.append([2.0, 1, 2], np.zeros(57)), 0.5
    grid = np.linspace(-50, 6, 1121)
    kernel, density = stats.norm.pdf(grid[:, None], grid, variance**0.5), np.ones(len(grid))
    for count in y:
        density = kernel @ (density * stats.poisson.pmf(count, np.exp(grid)))
    expected = np.exp(grid) @ density / density.sum()
    model = dlm.Level(variance) + dlm.Poisson()
    assert expected / 4 < jts.forecast(model, y, 2).mean[0] < 4 * expected
    assert expected / 4 < jts.predict_in_sample(model, y).mean[-1] < 4 * expected


@pytest.mark.slow
@pytest.mark.optimized
def test_car_parts_are_forecast_about_as_well_as_by_their_means(data_dir):
    y = pd.read_csv(data_dir / "car_parts.csv.gz", index_col=0).to_numpy(float).T[::10]
    past, future = y[:, :-12], y[:, -12:]
    with pytest.warns(jts.SeriesWarning, match="CONSTANT"):
        forecast = jts.forecast(dlm.fit(POISSON, past), past, 12)
    errors = np.array([forecast.mean - future, np.nanmean(past, 1, keepdims=True) - future])
    rmse, baseline_rmse = np.sqrt(np.nanmean(errors**2, (1, 2)))
    assert not forecast.status.any() and rmse < 1.05 * baseline_rmse


@pytest.mark.slow
def test_a_season_without_counts_has_small_finite_forecasts():
    y = simulate_counts(1) * (np.arange(60) % 3 != 0)
    forecast = jts.forecast(dlm.Level(0.01) + dlm.Seasonal(3, 0) + dlm.Poisson(), y, 3)
    assert forecast.mean[0] < 0.1 and forecast.quantile(0.9)[0] == 0
    assert_allclose(forecast.mean[1:], y[-15:].sum() / 10, rtol=0.3)


def test_a_mean_that_only_an_extreme_tail_supports_has_diverged():
    with pytest.warns(jts.SeriesWarning, match="DIVERGED"):
        forecast = jts.forecast(dlm.Level(8.0) + dlm.Poisson(), simulate_counts(0), 3)
    assert forecast.status.tolist() == [Status.OK, Status.OK, Status.DIVERGED]
    assert np.isfinite(forecast.interval()).all()


@pytest.mark.optimized
@pytest.mark.slow
def test_gradients_equal_finite_differences(x64):
    def compute_loglik(values):
        model = dlm.Level(values[..., 0]) + dlm.NegativeBinomial(values[..., 1], exposure="x")
        return dlm.loglik(model, Y, EXPOSURE)

    values, steps = np.array([VARIANCE, DISPERSION]), 1e-5 * np.eye(2)
    slopes = (compute_loglik(values + steps) - compute_loglik(values - steps)) / 2e-5
    assert_allclose(jax.jit(jax.grad(compute_loglik))(values), slopes, rtol=1e-6)


@pytest.mark.slow
def test_standard_errors_equal_the_curvature_of_the_likelihood():
    fit = dlm.fit(POISSON, y := simulate_counts(0))
    variance = fit.model["level"].variance
    logliks = dlm.loglik(dlm.Level(variance * np.array([0.99, 1, 1.01])) + dlm.Poisson(), y)
    expected = 0.01 * variance / np.sqrt(-np.diff(logliks, 2)[0])
    assert_allclose(dlm.estimate_uncertainty(fit, y).stderr["level"].variance, expected, rtol=1e-3)


@pytest.mark.slow
def test_fixed_states_give_a_generalised_linear_model():
    rng = np.random.default_rng(2)
    x, exposure = rng.normal(size=60), rng.uniform(500, 2000, 60)
    y = rng.poisson(exposure * np.exp(0.3 * x - 1))
    model = dlm.Level(0) + dlm.Regression() + dlm.Poisson(exposure="x")
    fit = dlm.fit(model, y, x=np.column_stack([x, exposure]), fixed="level")
    peer = sm.GLM(y, sm.add_constant(x), sm.families.Poisson(), exposure=exposure).fit()
    assert_allclose([fit.coef[0], fit.stderr[0]], [peer.params[1], peer.bse[1]], rtol=1e-3)
    assert_allclose(fit.aic, peer.aic, atol=0.5)


@pytest.mark.slow
def test_tables_backtests_paths_and_files_take_a_count_model():
    y = simulate_counts(0)
    df = pd.DataFrame({"ds": pd.date_range("2020", periods=60, freq="MS"), "y": y})
    fit = dlm.fit(POISSON, y)
    forecast = jts.forecast(fit, y, 2)
    assert_allclose(jts.frames.forecast(df, 2, model=POISSON).forecast, forecast.mean)
    result = jts.backtest(lambda y: dlm.fit(POISSON, y), jts.forecast, y, 2)
    assert not result.status.any() and np.all(result.forecast.interval()[1] % 1 == 0)
    paths = jts.sample_paths(fit, y, 2, key=jax.random.key(0), paths=4000)
    assert_allclose([paths.mean(0), paths.var(0)], [forecast.mean, forecast.variance], rtol=0.08)
    assert np.all(paths % 1 == 0) and np.corrcoef(paths.T)[0, 1] > 0.1
    jts.save(file := io.BytesIO(), (fit, forecast))
    loaded_fit, loaded = jts.load(file)
    assert_array_equal(loaded.interval(), jts.forecast(loaded_fit, y, 2).interval())


def test_options_that_do_not_apply_are_refused():
    with pytest.raises(TypeError, match="column of x"):
        dlm.Poisson(exposure=EXPOSURE)
    with pytest.raises(ValueError, match="exposure or trials"):
        dlm.fit(dlm.Level() + dlm.Binomial("x"), Y)
    with pytest.raises(ValueError, match="at most one Noise"):
        dlm.fit(POISSON + dlm.Noise(), Y)
    with pytest.raises(ValueError, match="box_cox"):
        dlm.fit(POISSON, Y, box_cox=0)
    with pytest.raises(ValueError, match="not Gaussian"):
        POISSON.state_space()
    with pytest.raises(ValueError, match="key is for a model of counts"):
        dlm.loglik(dlm.Level() + dlm.Noise(), Y, key=jax.random.key(0))


@pytest.mark.slow
def test_the_seat_belt_law_for_van_drivers(data_dir):
    """Durbin and Koopman's model has a fixed season, and an effect of about -0.28."""
    y = pd.read_csv(data_dir / "van_deaths.csv", index_col="month", parse_dates=True)["killed"]
    model = dlm.Level() + dlm.Seasonal(12, 0) + dlm.Intervention("1983-02") + dlm.Poisson()
    fit = dlm.fit(model, y, fixed="seasonal")
    assert fit.status == Status.OK
    assert_allclose(fit.coef, [-0.28], atol=0.005)


@pytest.mark.slow
def test_a_fit_with_a_key_maximises_the_simulated_likelihood():
    y, options = simulate_counts(0, 24), {"key": jax.random.key(0), "paths": 40}
    fit = dlm.fit(POISSON, y, **options)
    variances = fit.model["level"].variance * np.array([0.99, 1, 1.01])
    logliks = dlm.loglik(dlm.Level(variances) + dlm.Poisson(), y, **options)
    assert fit.status == Status.OK and np.argmax(logliks) == 1
    assert_allclose(logliks[1], fit.loglik)
