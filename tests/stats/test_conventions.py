"""Invariances and error handling that every statistic must have."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import Status, stats

TESTS = {
    "adf": stats.adf,
    "kpss": stats.kpss,
    "phillips_perron": functools.partial(stats.phillips_perron, trend="linear"),
    "ljung_box": functools.partial(stats.ljung_box, lags=10),
    "shapiro_wilk": stats.shapiro_wilk,
    "jarque_bera": stats.jarque_bera,
}
STATISTICS = {
    **{name: lambda y, test=test, **kw: test(y, **kw).statistic for name, test in TESTS.items()},
    "pacf": functools.partial(stats.pacf, lags=6),
    "ndiffs": stats.ndiffs,
    "seasonal_strength": functools.partial(stats.seasonal_strength, period=12),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_units_and_padding_do_not_matter(name, panel):
    statistic = STATISTICS[name]
    expected = statistic(panel)
    for changed in (
        panel * 1e-200,
        panel * -1e200,
        panel + 1e9,
        np.pad(panel, ((0, 0), (3, 0)), constant_values=np.nan),
    ):
        assert_allclose(statistic(changed), expected, rtol=1e-7)


@pytest.mark.parametrize("name", TESTS)
def test_a_bad_series_does_not_affect_others(name, series):
    good = series[1]
    rounding = np.where(np.arange(125) % 3, 0.3, 0.1 + 0.2)
    panel = jts.stack(
        [good, [4.25] * 30, [0] * 30, rounding, [8.5], [np.nan], [*good[1:], -np.inf]]
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = TESTS[name](panel)
    assert [warning.category for warning in caught] == [jts.SeriesWarning]
    assert result.status.tolist() == [
        0,
        *[Status.CONSTANT] * 3,
        *[Status.TOO_SHORT] * 2,
        Status.INVALID,
    ]
    assert np.isnan(result.statistic[1:]).all() and np.isnan(result.pvalue[1:]).all()
    assert result.pvalue[0] == TESTS[name](np.stack([good, good])).pvalue[0]


@pytest.mark.parametrize("name", STATISTICS)
def test_traced_calls_are_right_to_float32(name, panel):
    result = jax.jit(STATISTICS[name])(panel)
    assert result.dtype.itemsize == 4
    assert_allclose(result, STATISTICS[name](panel), rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("name", ["adf", "kpss", "ljung_box", "shapiro_wilk", "pacf"])
def test_gradients_with_gaps_match_finite_differences(name, panel, x64):
    jitter, direction = np.random.default_rng(0).normal(size=(2, panel.shape[1]))
    y, statistic = panel[4] + jitter, STATISTICS[name]  # Sorting has a kink at a tie.
    gradient = jax.jit(jax.grad(lambda y: jnp.sum(statistic(y))))(y)
    assert np.all(gradient[np.isnan(y)] == 0)
    above, below = np.asarray(statistic(np.stack([y + 1e-3 * direction, y - 1e-3 * direction])))
    assert_allclose(gradient @ direction, np.sum(above - below) / 2e-3, rtol=1e-5)


def test_float32_on_request_is_accurate_at_a_large_offset(panel):
    result = stats.kpss(panel + 1e12, dtype="float32")
    assert result.statistic.dtype == np.float32
    assert_allclose(result.statistic, stats.kpss(panel).statistic, rtol=1e-4)


def test_a_line_in_float32_is_still_a_line():
    lines = np.stack([3 + 0.1 * np.arange(125), 1e4 - np.arange(125) / 3])
    run = jax.jit(lambda y: (stats.kpss(y, trend="linear").status, stats.ndiffs(y)))
    assert np.array_equal(run(lines), [[Status.CONSTANT] * 2, [1, 1]])


def test_nearby_sizes_share_a_compilation(panel, compilations):
    stats.kpss(panel)
    compilations.clear()
    result = stats.kpss(np.tile(panel[:, 10:], (30, 1, 1)))
    assert result.pvalue.shape == (30, 8) and not compilations
