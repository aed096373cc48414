import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from jts import plot, sarima, stats


def test_prewhitening_isolates_the_delay():
    x = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=64))
    x, y = x[3:], 50 + 2 * x[:-3]
    ax = plot.cross_correlation(x, y, 5, model=sarima.SARIMA([0.6], mean=0.0))
    lags, values = ax.containers[0].markerline.get_data()
    band = ax.patches[0].get_height() / 2
    assert_allclose(band, 1.959964 / 61**0.5, rtol=1e-6)
    assert lags[values > 0.5].tolist() == [-3]
    values = plot.cross_correlation(x, y, 5).containers[0].markerline.get_ydata()
    assert_allclose(values, stats.ccf(x, y, 5))
    assert np.all(values[1:4] > 0.5)
    with pytest.raises(ValueError, match="same length"):
        plot.cross_correlation(x, y[1:])
