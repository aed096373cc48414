import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import jts
from jts import stats


@pytest.fixture
def samples(panel):
    rng = np.random.default_rng(0)
    return jts.stack([*np.diff(panel), *(rng.gamma(3, size=n) for n in [*range(3, 14), 50])])


def test_shapiro_wilk_matches_scipy(samples):
    expected = [scipy.stats.shapiro(y[np.isfinite(y)]) for y in samples]
    # SciPy's normal quantiles are good to seven digits.
    assert_allclose(np.transpose(list(stats.shapiro_wilk(samples))), expected, rtol=1e-6)


def test_jarque_bera_matches_scipy(samples):
    expected = [scipy.stats.jarque_bera(y[np.isfinite(y)]) for y in samples]
    assert_allclose(np.transpose(list(stats.jarque_bera(samples))), expected, rtol=1e-9)


def test_shapiro_wilk_refuses_what_its_pvalue_does_not_cover():
    with pytest.raises(ValueError, match="jarque_bera"):
        stats.shapiro_wilk(np.arange(5001))


@pytest.mark.parametrize(
    "file, column, shapiro, pierce, ljung",
    [
        ("uk_drivers_ksi.csv", 1, (0.9781, 0.004247), (10.0395, 0.001532), 10.1972),
        ("norway_finland.csv", 1, (0.9763, 0.6539), (0.1756, 0.6752), 0.1916),
    ],
)
def test_residuals_of_a_local_level_score_as_in_r(data_dir, file, column, shapiro, pierce, ljung):
    level, variance, residuals = 0, 1e7, []
    for value in np.log(np.genfromtxt(data_dir / file, delimiter=",", skip_header=1)[:, column]):
        variance = (variance + 1) / (variance + 2)
        level += variance * (value - level)
        residuals.append(value - level)
    assert_allclose(list(stats.shapiro_wilk(residuals)), shapiro, rtol=3e-4)
    assert_allclose(list(stats.box_pierce(residuals, 1)), pierce, rtol=3e-4)
    assert_allclose(stats.ljung_box(residuals, 1).statistic, ljung, rtol=3e-4)
