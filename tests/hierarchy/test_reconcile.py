"""Reconciliation against hierarchicalforecast, dense formulas and simulation."""

import json
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import jts
from jts import Forecast, Status
from jts.hierarchy import reconcile
from tests.hierarchy.hierarchies import forecast_by_medians, generate_hierarchy, read_trips

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
MATRIX, Y = generate_hierarchy()
MEAN, RESIDUALS = forecast_by_medians(Y)
VARIANCE = (RESIDUALS**2).mean(1, keepdims=True) * np.arange(1, 9)
BASE = Forecast.normal(MEAN, VARIANCE)


@pytest.mark.parametrize("name", REFERENCE["generated"])
@pytest.mark.parametrize("data", ["generated", "trips"])
def test_means_equal_those_of_hierarchicalforecast(name, data, request):
    matrix, y = read_trips(request.getfixturevalue("data_dir")) if data == "trips" else (MATRIX, Y)
    mean, residuals = forecast_by_medians(y)
    method, *bound = name.split()
    options = {"method": method, "nonnegative": bool(bound), "residuals": residuals}
    if method == "top_down":
        options["proportions"] = y[-matrix.shape[1] :, 12:].mean(1)
    result = reconcile(Forecast.normal(mean, 1.0), matrix, **options).mean
    # The peer's quadratic programs are solved to a tolerance, and rounded to float32.
    expected, atol = REFERENCE[data][name], 2e-3 if bound else 1e-6
    assert_allclose(result[:: 10 if data == "trips" else 1, 0], expected, rtol=1e-6, atol=atol)
    assert_allclose(result, matrix @ result[-matrix.shape[1] :])


def compute_shrunk_covariance(residuals):
    count = residuals.shape[1]
    z = (residuals - residuals.mean(1, keepdims=True)) / residuals.std(1, keepdims=True)
    products, off_diagonal = z[:, None] * z, ~np.eye(len(z), dtype=bool)
    variances = products.var(-1, ddof=1)[off_diagonal] / count
    intensity = variances.sum() / (products.mean(-1)[off_diagonal] ** 2).sum()
    return np.cov(residuals) * (1 - intensity * off_diagonal)


@pytest.mark.parametrize("length", [10, 28])
def test_variances_equal_the_dense_formula(length):
    residuals = RESIDUALS[:, :length]
    weighted = np.linalg.solve(compute_shrunk_covariance(residuals), MATRIX).T
    projection = MATRIX @ np.linalg.solve(weighted @ MATRIX, weighted)
    errors = residuals / np.linalg.norm(residuals, axis=1, keepdims=True) * VARIANCE[:, -1:] ** 0.5
    result = reconcile(BASE, sparse.csr_array(MATRIX), residuals=residuals)
    assert_allclose(result.mean, projection @ MEAN)
    propagated = np.diag(projection @ errors @ errors.T @ projection.T)
    adjusted = propagated + (projection @ MEAN - MEAN)[:, -1] ** 2
    assert_allclose(result.variance[:, -1], np.maximum(adjusted, VARIANCE[:, -1]))


@pytest.mark.parametrize("seed", range(10))
def test_the_bound_at_zero_equals_nonnegative_least_squares(seed):
    mean = np.random.default_rng(seed).normal(0.3, 1, (20, 2)) * VARIANCE[:, :1] ** 0.5
    root = np.linalg.inv(np.linalg.cholesky(compute_shrunk_covariance(RESIDUALS)))
    expected = np.stack([optimize.nnls(root @ MATRIX, root @ step)[0] for step in mean.T], 1)
    result = reconcile(Forecast.normal(mean, 1.0), MATRIX, residuals=RESIDUALS, nonnegative=True)
    assert (expected == 0).any() and result.quantile(0.01).min() == 0
    assert_allclose(result.mean, MATRIX @ expected, atol=1e-8)


def test_the_bound_at_zero_is_exact_on_australian_trips(data_dir):
    """hierarchicalforecast's interior-point solution of this problem is up to 0.02 away."""
    matrix, y = read_trips(data_dir)
    mean = forecast_by_medians(y)[0][:, :1]
    result = reconcile(Forecast.normal(mean, 1.0), matrix, method="ols", nonnegative=True)
    assert_allclose(result.mean[:, 0], matrix @ optimize.nnls(matrix, mean[:, 0])[0], atol=1e-7)


@pytest.mark.parametrize("method", ["bottom_up", "ols", "mint_shrink"])
def test_intervals_of_totals_cover_correlated_errors(method):
    rng = np.random.default_rng(1)
    errors = MATRIX @ (rng.normal(size=(12, 1300)) + rng.normal(size=1300))
    errors += rng.normal(size=errors.shape)
    residuals, future = errors[:, :300], errors[:, 300:]
    base = Forecast.normal(future, residuals.var(1, keepdims=True))
    result = reconcile(base, MATRIX, method=method, residuals=residuals)
    coverage = jts.stats.coverage(0 * future, *result.interval(0.9))
    assert_allclose(coverage[:8], 0.9, atol=0.045)


def test_the_interval_of_a_total_covers_a_bias_that_its_parts_share():
    rng = np.random.default_rng(2)
    errors = MATRIX @ rng.normal(size=(12, 1300))
    residuals = errors[:, :300] + rng.normal(size=(len(MATRIX), 300))
    future = errors[:, 300:] - 0.7 * np.r_[0, MATRIX[1:].sum(1)][:, None]
    base = Forecast.normal(future, residuals.var(1, keepdims=True))
    lower, upper = reconcile(base, MATRIX, residuals=residuals).interval(0.95)
    assert np.mean((lower[0] < 0) & (upper[0] > 0)) > 0.9


def test_a_skewed_forecast_keeps_its_shape():
    base = Forecast.normal(np.log(MEAN), 0.5, box_cox=0.0)
    result = reconcile(base, MATRIX, residuals=RESIDUALS)
    scores = [(f.quantile(0.9) - f.mean) / f.variance**0.5 for f in (base, result)]
    assert_allclose(*scores)
    assert_allclose(result.cdf(result.median), 0.5)


def test_units_and_the_order_of_series_do_not_matter():
    order = np.r_[np.arange(8)[::-1], np.arange(8, 20)[::-1]]
    base = Forecast.normal(1e-9 * MEAN[order], 1e-18 * VARIANCE[order])
    result = reconcile(base, MATRIX[order, ::-1], residuals=1e-9 * RESIDUALS[order])
    expected = reconcile(BASE, MATRIX, residuals=RESIDUALS)[order]
    assert_allclose(1e9 * result.quantile(0.9), expected.quantile(0.9))


def test_a_failed_series_fails_alone_and_the_totals_still_add_up():
    mean, residuals = MEAN.copy(), RESIDUALS.copy()
    mean[[2, -1]] = residuals[[2, -1]] = np.nan  # A total, and a bottom series outside it.
    with pytest.warns(jts.SeriesWarning, match="1 of 20"):
        result = reconcile(Forecast.normal(mean, VARIANCE), MATRIX, residuals=residuals)
    assert list(result.status[:, 0]) == [Status.OK] * 19 + [Status.INVALID]
    assert np.isfinite(result.interval()[0][:-1]).all() and np.isnan(result.mean[-1]).all()
    assert_allclose(result.mean[0], result.mean[1:4].sum(0))
    assert_allclose(result.mean[0], result.mean[4:8].sum(0))
    with pytest.warns(jts.SeriesWarning, match="4 of 20"):
        reconcile(Forecast.normal(mean, VARIANCE), MATRIX, method="bottom_up")


@pytest.mark.parametrize("method", ["mint_shrink", "ols", "bottom_up"])
def test_an_unknown_variance_spreads_to_no_other_series(method):
    variance, residuals = VARIANCE.copy(), RESIDUALS.copy()
    variance[-1] = residuals[-1] = np.nan
    result = reconcile(Forecast.normal(MEAN, variance), MATRIX, method=method, residuals=residuals)
    assert np.isfinite(result.variance[:-1]).all() and np.isnan(result.variance[-1]).all()
    rescaled = Forecast.normal(1e-9 * MEAN, 1e-18 * variance)
    rescaled = reconcile(rescaled, MATRIX, method=method, residuals=1e-9 * residuals)
    assert_allclose(1e9 * rescaled.mean, result.mean, equal_nan=False)


def test_constant_series_keep_their_forecasts():
    residuals = RESIDUALS * (np.arange(20) != 19)[:, None]
    assert_allclose(reconcile(BASE, MATRIX, residuals=residuals).mean[-1], MEAN[-1])
    coherent = Forecast.normal(MATRIX @ MEAN[8:], 0.0)
    assert_allclose(reconcile(coherent, MATRIX, residuals=0 * residuals).mean, coherent.mean)


def test_a_traced_call_and_its_gradient_equal_concrete_calls_at_the_bound(x64):
    def compute_score(shift):
        base = Forecast.normal(MEAN[:, :2] - shift * VARIANCE[:, :2] ** 0.5, VARIANCE[:, :2])
        result = reconcile(base, MATRIX, residuals=RESIDUALS + shift * Y[:, :28], nonnegative=True)
        return result.quantile(0.9).sum(), (result.mean == 0).sum()

    (value, zero_count), slope = jax.jit(jax.value_and_grad(compute_score, has_aux=True))(0.2)
    assert zero_count > 0
    assert_allclose(value, compute_score(0.2)[0], rtol=1e-9)
    difference = compute_score(0.2 + 1e-6)[0] - compute_score(0.2 - 1e-6)[0]
    assert_allclose(slope, difference / 2e-6, rtol=1e-5)


def test_memory_is_linear_in_the_series():
    count, rng = 20_000, np.random.default_rng(0)
    index = np.arange(count)
    levels = [sparse.csr_array((np.ones(count), (g, index))) for g in (index // 4, index % 4)]
    matrix = sparse.vstack([*levels, sparse.eye_array(count)])
    residuals = rng.normal(size=(matrix.shape[0], 10))
    tracemalloc.start()
    reconcile(Forecast.normal(residuals[:, :2], 1.0), matrix, residuals=residuals)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * residuals.nbytes  # A dense matrix over the totals alone is 100 times.


def test_wrong_arguments_are_named():
    for message, matrix, options in [
        ("last 12 rows of summing_matrix", MATRIX[::-1], {}),
        ("a row for each of the 20 series", MATRIX[1:], {}),
        ("needs residuals", MATRIX, {"method": "mint_shrink"}),
        (r"residuals must have shape \(20, time\)", MATRIX, {"residuals": RESIDUALS.T}),
        ("proportions needs method='top_down'", MATRIX, {"proportions": np.ones(12)}),
        ("a row of ones", MATRIX[[1, *range(1, 20)]], {"method": "top_down"}),
    ]:
        with pytest.raises(ValueError, match=message):
            reconcile(BASE, matrix, **options)
