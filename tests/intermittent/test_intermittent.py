import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jts
from jts import Status, intermittent
from tests.intermittent.reference import DEMANDS, PATH


def forecast_demand(y, method):
    return jts.forecast(intermittent.fit(y, method=method), y, 12)


# statsforecast finds the weights of ADIDA and IMAPA by golden section, and jts from a grid.
@pytest.mark.parametrize(
    ("method", "tolerance"),
    [("croston", 1e-12), ("sba", 1e-12), ("tsb", 1e-12), ("adida", 0.01), ("imapa", 0.01)],
)
def test_forecasts_match_statsforecast(method, tolerance):
    expected = json.loads(PATH.read_text())[method]
    assert_allclose(forecast_demand(DEMANDS, method).mean[:, -1], expected, rtol=tolerance)


@pytest.mark.parametrize("method", ["croston", "tsb", "imapa"])
def test_missing_steps_are_skipped(method):
    y = DEMANDS[:, :57]
    expected = forecast_demand(y, method).mean
    assert_allclose(forecast_demand(np.insert(y, [0, 20, 57], np.nan, 1), method).mean, expected)


def test_fitted_values_equal_forecasts_from_each_prefix():
    y = np.where(np.arange(60) % 11 == 0, np.nan, DEMANDS)
    fit = intermittent.fit(y)
    prefixes = np.where(np.tri(60, k=-1, dtype=bool)[2:, None], y, np.nan)
    expected, result = jts.forecast(fit, prefixes, 1), jts.predict_in_sample(fit, y)[:, 2:]
    assert_allclose(result.mean, expected.mean[..., 0].T, atol=1e-12)
    assert_allclose(result.variance, expected.variance[..., 0].T, atol=1e-12)


def test_one_demand_no_demand_and_invalid_series():
    y = jts.stack([[0, 0, 0, 6, 0, 0], [0] * 60, [np.nan], [0, 2, -1], [0, np.inf]])
    with pytest.warns(jts.SeriesWarning):
        fit = intermittent.fit(y, method="croston")
        forecast = jts.forecast(fit, y, 1)
    failures = [Status.TOO_SHORT, Status.INVALID, Status.INVALID]
    assert fit.status.tolist() == [Status.OK, Status.CONSTANT, *failures]
    assert forecast.status[:, 0].tolist() == [Status.OK, Status.OK, *failures]
    assert_allclose(forecast.mean[:, 0], [1.5, 0, np.nan, np.nan, np.nan])
    assert_allclose(forecast.quantile(0.99)[:, 0], [6, 0, np.nan, np.nan, np.nan])
    assert_allclose(forecast.cdf(0)[:, 0], [0.75, 1, np.nan, np.nan, np.nan])


def test_imapa_spaces_its_levels_evenly_over_a_long_interval():
    levels = intermittent.fit(np.arange(60) == 45).model.levels
    assert_allclose(levels, np.arange(1, 47, 3))


def test_the_distribution_is_zero_or_log_normal():
    forecast = forecast_demand(DEMANDS, "tsb")[3, 0]
    probability, size, log_std = (float(x) for x in vars(forecast.distribution).values())
    sizes = stats.lognorm(log_std, scale=size)
    assert_allclose(forecast.mean, probability * sizes.mean())
    assert_allclose(forecast.variance, probability * sizes.moment(2) - forecast.mean**2)
    levels = np.array([0.01, 0.99 * (1 - probability), 0.9, 0.99])
    expected = [0, 0, *sizes.isf((1 - levels[2:]) / probability)]
    assert_allclose(forecast.quantile(levels), expected)
    assert_allclose(forecast.cdf([-1, *expected[1:]]), [0, 1 - probability, 0.9, 0.99])


def test_the_error_on_car_parts_is_that_of_statsforecast(data_dir):
    table = np.genfromtxt(data_dir / "car_parts.csv.gz", delimiter=",", skip_header=1)[:, 1:].T
    y = table[~np.isnan(table).any(1)]
    history = np.pad(y[:, :-12], [(0, 0), (21, 0)], constant_values=np.nan)
    with pytest.warns(jts.SeriesWarning, match="CONSTANT"):
        errors = forecast_demand(history, "imapa").mean - y[:, -12:]
    assert round(np.sqrt(np.mean(errors**2)), 3) <= 1.107
