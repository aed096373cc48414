"""Auxiliary residuals, components over the data, and limits that ignore the diffuse steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jts import Forecast, kalman, plot


def test_residuals_outside_the_band_are_marked():
    values = np.array([np.nan, 1.0, -3.0, 1.9, 2.1])
    part = kalman.Disturbance(values, values, values)
    (ax,) = plot.auxiliary_residuals({"level": part}, time=np.arange(2000, 2005))
    assert_allclose(ax.lines[0].get_xydata(), [[2002, -3], [2004, 2.1]])
    columns = kalman.Disturbance(*[values[:, None]] * 3)
    axes = plot.auxiliary_residuals(kalman.Disturbances(columns, columns))
    assert [ax.get_ylabel() for ax in axes] == ["observation 0", "transition 0"]
    with pytest.raises(TypeError, match="smooth_disturbances"):
        plot.auxiliary_residuals({"level": values})


def test_a_part_is_drawn_over_the_data():
    y = np.arange(5.0)
    parts = {"signal": Forecast.normal(y + 1, 1.0), "noise": -np.ones(5)}
    axes = plot.components(parts, y, overlay="signal")
    assert [ax.get_ylabel() for ax in axes] == ["observed", "noise"]
    assert_allclose([line.get_ydata() for line in axes[0].lines], [y, y + 1])
    with pytest.raises(ValueError, match="overlay needs y"):
        plot.components(parts, overlay="signal")


def test_the_first_intervals_of_a_filter_do_not_set_the_limits():
    variance = np.array([np.inf, 1e7, 1e3, *np.ones(9)])
    mean = np.array([0, -500.0, 30, *np.linspace(10, 12, 9)])
    filtered = kalman.Filtered(mean[:, None], variance[:, None, None], *[None] * 4)
    low, high = plot.states(filtered)[0].get_ylim()
    assert 7 < low < 8.04 and 13.96 < high < 15
