import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from jts import sarima, stats

MODEL = sarima.SARIMA([0.6], mean=-3.0, sigma2=4.0)


def test_the_filter_equals_dense_generalised_least_squares(small):
    y = small["A"].copy()
    y[[0, 1, 20, 21]] = np.nan
    is_observed = ~np.isnan(y)
    cov = linalg.toeplitz(0.6 ** np.arange(60)) / (1 - 0.6**2)
    root = np.linalg.cholesky(cov[np.ix_(is_observed, is_observed)])
    ones, values = np.linalg.solve(root, np.stack([y**0, y], 1)[is_observed]).T
    expected = np.full(60, np.nan)
    expected[is_observed] = values - ones * (ones @ values) / (ones @ ones)
    assert_allclose(stats.prewhiten(MODEL, y), expected)
    assert_allclose(stats.prewhiten(MODEL, 2 * y + 1e6), 2 * expected, atol=1e-8)


def test_two_differences_remove_no_further_constant(small):
    result = stats.prewhiten(sarima.SARIMA(order=(0, 2, 0)), small["B"])
    assert_allclose(result, np.append([np.nan] * 2, np.diff(small["B"], 2)), atol=1e-10)


def test_a_transform_is_refused(small):
    with pytest.raises(ValueError, match="Box-Cox"):
        stats.prewhiten(sarima.SARIMA(box_cox=0.0), small["A"])
