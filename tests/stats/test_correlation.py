import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa import stattools

import jts
from jts import stats


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_correlogram_matches_r_and_statsmodels(panel, series, r):
    result = stats.correlogram(panel, 6, level=0.9)
    assert_allclose(result.acf, r["acf"], atol=1e-9)
    assert_allclose(result.pacf[:4, 1:], r["pacf"], atol=1e-9)
    assert_allclose(stats.acf(panel, 6), result.acf)
    assert_allclose(stats.pacf(panel, 6), result.pacf)
    for i, y in enumerate(series):
        acf, interval = stattools.acf(y, nlags=6, alpha=0.1)[:2]
        assert_allclose(result[i].acf_band, interval[:, 1] - acf, atol=1e-12)
        pacf, interval = stattools.pacf(y, 6, method="ldb", alpha=0.1)[:2]
        assert_allclose(result[i].pacf_band, interval[:, 1] - pacf, atol=1e-12)


def test_the_fft_path_equals_direct_sums():
    y = np.random.default_rng(0).normal(size=290).cumsum()
    y[100] = np.nan
    many = stats.acf(y, 300)
    assert_allclose(many[:257], stats.acf(y, 256), atol=1e-12)
    assert np.isfinite(many[:290]).all() and np.isnan(many[290:]).all()


def test_ccf_matches_r_over_the_shared_span(panel, r):
    assert_allclose(stats.ccf(panel[1], panel[4], 6), r["ccf"], atol=1e-9)
    with pytest.raises(ValueError, match="same length"):
        stats.ccf(panel[0], panel[0, 1:], 6)


def test_portmanteau_tests_match_statsmodels(panel, series):
    changes, fitted = stats.difference(panel), np.arange(8) % 4
    ljung, pierce = (f(changes, 10, fitted=fitted) for f in (stats.ljung_box, stats.box_pierce))
    for i, y in enumerate(series):
        expected = acorr_ljungbox(np.diff(y), [10], boxpierce=True, model_df=i).to_numpy()[0]
        assert_allclose([*ljung[i], *pierce[i]], expected, rtol=1e-9)


def test_ljung_box_keeps_its_size_with_gaps():
    rng = np.random.default_rng(1)
    y = np.where(rng.random((2000, 125)) < 0.3, np.nan, rng.normal(size=(2000, 125)))
    statistic, pvalue = stats.ljung_box(y, 10)
    assert_allclose(pvalue, chi2.sf(statistic, 10), rtol=1e-10)
    assert 0.035 < np.mean(pvalue < 0.05) < 0.075


def test_no_degrees_of_freedom(panel):
    with pytest.raises(ValueError, match="raise lags"):
        stats.ljung_box(panel, 10, fitted=10)
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT"):
        result = stats.ljung_box(panel, 10, fitted=[10] + [0] * 7)
    assert np.isnan(result.pvalue).tolist() == [True] + [False] * 7
