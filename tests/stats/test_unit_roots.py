import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.regression.linear_model import OLS
from statsmodels.tsa import stattools
from statsmodels.tsa.adfvalues import mackinnonp

import jts
from jts import stats
from jts.stats._unit_root import _compute_pvalue
from tests.stats.reference import m3

CODES = {"none": "n", "constant": "c", "linear": "ct"}
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.mark.parametrize("trend, lags", [("constant", "aic"), ("linear", "bic"), ("none", 3)])
def test_adf_matches_statsmodels(trend, lags):
    series = [y[-125:] for _, y in m3()[::100]]
    result = stats.adf(jts.stack(series), trend=trend, lags=lags)
    options = {"autolag": lags} if isinstance(lags, str) else {"autolag": None, "maxlag": lags}
    expected = [stattools.adfuller(y, regression=CODES[trend], **options)[:4] for y in series]
    result = np.stack([*result, result.lags, result.nobs], -1)
    assert_allclose(result, expected, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("trend", CODES)
def test_pvalues_match_over_the_whole_range(trend, x64):
    grid = np.linspace(-25.003, 5, 200)
    assert_allclose(
        _compute_pvalue(grid, trend), [mackinnonp(t, CODES[trend]) for t in grid], rtol=1e-9
    )


def test_adf_drops_only_the_rows_that_a_gap_touches(panel):
    result = stats.adf(panel, trend="none", lags=3)[5]
    y, change = panel[5], np.diff(panel[5])
    rows = np.stack([change[3:], y[3:-1], change[2:-1], change[1:-2], change[:-3]], 1)
    rows = rows[np.isfinite(rows).all(1)]
    coef, squares = np.linalg.lstsq(rows[:, 1:], rows[:, 0])[:2]
    variance = squares[0] / (len(rows) - 4) * np.linalg.inv(rows[:, 1:].T @ rows[:, 1:])[0, 0]
    assert result.nobs == len(rows)
    assert_allclose(result.statistic, coef[0] / np.sqrt(variance))
    assert np.all(stats.adf(panel).nobs >= np.isfinite(np.diff(panel)).sum(1) / 2)


@pytest.mark.filterwarnings("ignore:The test statistic is outside")
def test_kpss_matches_r_and_statsmodels(panel, series, r):
    assert_allclose(stats.kpss(panel).statistic, r["kpss"], rtol=1e-9)
    result = stats.kpss(panel, trend="linear", lags="long")
    for i, y in enumerate(series):
        lags = int(12 * (len(y) / 100) ** 0.25)
        assert_allclose(list(result[i]), stattools.kpss(y, "ct", lags)[:2], rtol=1e-9)


def test_phillips_perron_matches_r(panel, r):
    result = stats.phillips_perron(panel, trend="linear")
    # R's correction term is larger by n / sqrt(n**2 - 1), which is 1 + 5e-5 here.
    assert_allclose(result.statistic[:4], r["phillips_perron"], atol=5e-5)


def test_phillips_perron_matches_its_definition(series):
    y = series[0]
    ols = OLS(np.diff(y), np.stack([y[:-1], np.ones(len(y) - 1)], 1)).fit()
    n, lags = len(y) - 1, np.arange(1, 6)
    short, *rest = stattools.acovf(ols.resid, nlag=5)
    long = short + 2 * np.sum((1 - lags / 6) * rest)
    correction = (long - short) / 2 * n * ols.bse[0] / np.sqrt(ols.scale * long)
    expected = np.sqrt(short / long) * ols.tvalues[0] - correction
    assert_allclose(list(stats.phillips_perron(y, lags=5)), [expected, mackinnonp(expected)])


def test_a_line_is_reported_as_constant():
    time = np.arange(125.0)
    lines = np.stack(
        [3 + 2 * time, 1e6 + 0.1 * time, 1e-8 * (0.7 - time / 3), np.cumsum(0 * time + 0.1)]
    )
    lines[1, 50] = np.nan
    for test, options in [
        (stats.adf, {}),
        (stats.adf, {"trend": "none", "lags": 3}),
        (stats.phillips_perron, {"trend": "linear"}),
        (stats.kpss, {"trend": "linear", "lags": "long"}),
    ]:
        with pytest.warns(jts.SeriesWarning, match="4 of 4"):
            result = test(lines, **options)
        assert np.all(result.status == jts.Status.CONSTANT) and np.isnan(result.pvalue).all()
    assert stats.ndiffs(lines).tolist() == [1] * 4
    assert stats.nsdiffs(lines, 12).tolist() == [0] * 4


def test_ndiffs_edge_cases(panel, r):
    assert stats.ndiffs(panel).tolist() == r["ndiffs"]
    time = np.arange(125.0)
    every_other = np.where(time % 2, np.nan, time)
    edges = [
        0 * time + 4.25,
        [8.5],
        [8.5, 9.5],
        [np.nan],
        [*time[1:], np.inf],
        every_other,
        time**3,
    ]
    assert stats.ndiffs(jts.stack(edges)).tolist() == [0, 0, 0, 0, 0, 0, 2]
    assert stats.ndiffs(time**3, max_d=3) == 3


def test_adf_on_long_series_matches_statsmodels_and_finite_differences(x64):
    noise = np.random.default_rng(0).normal(size=(2, 1100))
    wave = np.sin(np.arange(1100) / 9) + 1e-6 * noise[1]  # Its lags are nearly collinear.
    y = np.stack([noise[0].cumsum() + noise[1], wave])
    result = stats.adf(y, max_lags=9)
    expected = [stattools.adfuller(series, 9)[:4] for series in y]
    assert_allclose(np.stack([*result, result.lags, result.nobs], -1), expected, 1e-6, 1e-10)

    def compute_statistic(y):
        return stats.adf(y, lags=6).statistic

    slope = jax.jit(lambda y: jax.jvp(compute_statistic, (y,), (noise[0],))[1])(y[0])
    above, below = compute_statistic(y[0] + np.array([[1e-6], [-1e-6]]) * noise[0])
    assert_allclose(slope, (above - below) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9), (1, -1e13)])
def test_adf_is_invariant_to_scale_and_offset(scale, offset):
    # Multiples of 1/64 are exact at each offset. The last two rows are exact autoregressions.
    noise = np.round(64 * np.random.default_rng(0).normal(size=(8, 120))) / 64
    exact = [np.tile(8 * noise[0, :5], 24), np.arange(120) ** 2]
    y = np.concatenate([noise, noise.cumsum(1), exact])
    with pytest.warns(jts.SeriesWarning, match="2 of 18"):
        expected, result = stats.adf(y), stats.adf(scale * y + offset)
    assert_allclose(result.statistic, expected.statistic, rtol=1e-9)
    assert np.array_equal(result.status, expected.status)
    assert np.array_equal(result.lags, expected.lags)
