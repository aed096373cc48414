import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.tsa.seasonal import STL

import jts
from jts import stats
from tests.stats.reference import m3


@pytest.mark.parametrize("period", [1, 4, 12])
@pytest.mark.optimized
def test_the_differences_are_those_of_r_on_all_of_m3(period, r):
    chosen = [i for i, (own, _) in enumerate(m3()) if own == period]
    y = jts.stack([m3()[i][1] for i in chosen])
    seasonal = stats.nsdiffs(y, period)
    plain = stats.ndiffs(stats.difference(y, 0, seasonal=seasonal, period=period))
    assert seasonal.tolist() == [int(r["m3_seasonal"][i]) for i in chosen]
    assert plain.tolist() == [int(r["m3_plain"][i]) for i in chosen]


def test_strength_matches_r_with_and_without_gaps(panel, r):
    assert_allclose(stats.seasonal_strength(panel, 12), r["strength"], atol=1e-9)


@pytest.mark.parametrize(
    "name, options",
    [
        ("stl", {}),
        (
            "stl_robust",
            {"seasonal_window": 7, "seasonal_degree": 1, "trend_window": 15, "robust": True},
        ),
    ],
)
def test_stl_matches_r(panel, r, name, options):
    parts = stats.stl(panel, 12, **options)
    ends = np.array([0, 1, 2, 49, 104, 105, 106]) - 107
    assert_allclose([*parts[0].trend[ends], *parts[0].seasonal[ends]], r[name], rtol=1e-8)
    assert_allclose(parts.trend + parts.seasonal + parts.remainder, panel)
    assert np.isnan(parts.trend[4, :-107]).all() and np.isfinite(parts.trend[4, -107:]).all()


def test_robust_stl_matches_statsmodels_at_an_even_length(panel):
    y = panel[:, 1:]
    result = stats.stl(y, 12, seasonal_window=7, seasonal_degree=1, trend_window=15, robust=True)
    model = STL(y[1], 12, seasonal=7, trend=15, robust=True, trend_jump=2, low_pass_jump=2)
    assert_allclose(result[1].seasonal, model.fit(inner_iter=1, outer_iter=15).seasonal, rtol=1e-8)


def test_the_matrix_path_equals_the_general_path(panel):
    copies = np.repeat(np.arange(8), [1100, 1100, 1, 1, 1, 1, 1, 1])
    large, small = stats.stl(panel[copies] + 1e9, 12), stats.stl(panel + 1e9, 12)[copies]
    assert_allclose(large.trend, small.trend, rtol=1e-14)
    assert_allclose([large.seasonal, large.remainder], [small.seasonal, small.remainder], atol=1e-8)


def test_interpolate_matches_r(panel, r):
    filled = stats.interpolate(panel, 12)
    seen = np.isfinite(panel)
    assert np.array_equal(filled[seen], panel[seen])
    assert_allclose(filled[4, -107:][~seen[4, -107:]], r["interpolate"], rtol=1e-8)
    assert np.isnan(filled[4, :-107]).all()


def test_nsdiffs_edge_cases(small):
    wave = 20 + 5 * np.sin(2 * np.pi * np.arange(1, 61) / 12) + small["e"]
    about_two_seasons = [wave[:n] for n in (13, 23, 24, 25, 27)]
    others = [[4.25] * 125, [np.nan], [8.5], [*wave, np.inf], [1, 5, 9, 3, 2, 7] * 10]
    result = stats.nsdiffs(jts.stack(about_two_seasons + others), 12)
    assert result.tolist() == [0, 0, 0, 1, 1, 0, 0, 0, 0, 1]
    assert (
        stats.nsdiffs(wave[:24], 12)
        == stats.nsdiffs(wave, 1)
        == stats.nsdiffs(wave, 12, max_d=0)
        == 0
    )


def test_stl_flags_a_short_series():
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT"):
        assert np.isnan(stats.stl(np.arange(20.0), 52).trend).all()


def test_mstl_matches_r(panel, r):
    parts = stats.mstl(panel[:4], (12, 5))
    components = np.stack([parts.trend[0], parts.seasons[0, 1], parts.seasons[0, 0]])
    assert_allclose(components[:, -107:][:, [0, 1, 2, 49, 104, 105, 106]].ravel(), r["mstl"], 1e-9)
    assert_allclose(parts.trend + parts.seasons.sum(1) + parts.remainder, panel[:4])


def test_mstl_leaves_out_a_period_that_is_too_long(panel):
    y = np.where(np.arange(panel.shape[1]) < panel.shape[1] - 24, np.nan, panel[:4])
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT"):
        parts = stats.mstl(y, (12, 5))
    expected = stats.stl(y, 5)
    assert_allclose(parts.seasonal, expected.seasonal, atol=1e-8)
    assert_allclose(parts.trend, expected.trend)
    assert np.all(parts.seasons[:, 0, -24:] == 0)
