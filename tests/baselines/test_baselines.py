import csv
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import Status, baselines

NAMES = ["naive", "seasonal_naive", "drift", "mean"]


@pytest.mark.parametrize("name", NAMES)
def test_forecasts_match_r_and_compile_nothing(name, small, compilations):
    rows = list(csv.DictReader((Path(__file__).parent / "reference.csv").read_text().splitlines()))
    fit = getattr(baselines, f"fit_{name}")(small["B"], 4)
    forecast = jts.forecast(fit, small["B"], 6)
    for column, values in {"mean": forecast.mean, "upper": forecast.interval()[1]}.items():
        assert_allclose(values, [float(row[f"{name}.{column}"]) for row in rows], rtol=1e-12)
    assert not compilations


def test_a_gap_counts_as_several_steps():
    y = np.array([10, 12, 11, np.nan, np.nan, 18, 17, 22, np.nan])
    fit = baselines.fit_drift(y)
    changes, steps = np.array([2, -1, 7, -1, 5]), np.array([1, 1, 3, 1, 1])
    sigma2 = np.sum((changes - 12 / 7 * steps) ** 2 / steps) / 4
    forecast = jts.forecast(fit, y, 1)
    assert_allclose(forecast.mean, 22 + 2 * 12 / 7)
    assert_allclose(forecast.variance, sigma2 * (2 + 4 / 7))


def test_a_missing_phase_takes_the_previous_season():
    y = [1, 2, 3, 2, np.nan, 5]
    forecast = jts.forecast(baselines.fit_seasonal_naive(y, 3), y, 4)
    assert_allclose(forecast.mean, [2, 2, 5, 2])
    assert_allclose(forecast.variance, 2.5 * np.array([1, 2, 1, 2]))


def test_statuses():
    y = jts.stack([[1, 3, 2], 1e6 + 0.1 * np.arange(9), [8.5], [np.nan], [1, np.inf, 2]])
    with pytest.warns(jts.SeriesWarning):
        drift, naive = baselines.fit_drift(y), baselines.fit_naive(y)
        forecast = jts.forecast(naive, y, 1)
    assert drift.status.tolist() == [0, Status.CONSTANT, *[Status.TOO_SHORT] * 2, Status.INVALID]
    assert_allclose(forecast.mean[2:, 0], [8.5, np.nan, np.nan])
    assert forecast.status[3:, 0].tolist() == [Status.TOO_SHORT, Status.INVALID]
    assert baselines.fit_naive([1e200, 3e200, 2e200]).status == Status.OK
