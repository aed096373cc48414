"""Published figures: Commandeur & Koopman (2007), Durbin & Koopman (2012), and R's dlm package."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jts import Status, dlm, kalman, stats

LEVEL = dlm.Level() + dlm.Noise()
TREND = dlm.Trend() + dlm.Noise()


@pytest.fixture(scope="module")
def series(data_dir):
    files = ("uk_drivers_ksi", "norway_finland", "uk_inflation")
    uk, north, prices = (
        np.genfromtxt(data_dir / f"{f}.csv", delimiter=",", names=True) for f in files
    )
    return {
        "uk": np.log(uk["ksi"]),
        "norway": np.log(north["norway"]),
        "finland": np.log(north["finland"]),
        "inflation": prices["inflation"],
        "x": np.column_stack([uk["log_petrol_price"], uk["seat_belt_law"]]),
    }


def seasonal(period):
    return LEVEL + dlm.Seasonal(period, trigonometric=True)


def variances(model):
    return [value for name in model.names for value in jax.tree.leaves(model[name])]


@pytest.mark.parametrize(
    ("name", "model", "fixed", "expected", "per_step"),
    [
        ("uk", LEVEL, None, [0.011866, 0.00222157], 0.6451960),
        ("norway", LEVEL, None, [0.0047026, 0.00326838], 0.8468622),
        ("uk", TREND, None, [0.012128, 0, 0.0021181], 0.6247935),
        ("finland", TREND, {"level_variance": 0}, [0, 0.00153314, 0.00320083], 0.7864746),
        ("finland", TREND, None, [0.00742653, 0, 0.00100963], 0.8091191),
        ("uk", seasonal(12), None, [0.000935838, 0.00341597, 5.01e-7], 0.9369063),
        ("inflation", seasonal(4), None, [2.1197e-5, 3.3717e-5, 1.09e-7], 3.198464),
    ],
)
def test_structural_fits(series, name, model, fixed, expected, per_step):
    y = series[name]
    fit = dlm.fit(model, y, fixed=fixed)
    assert fit.status == Status.OK
    # Seasonal variances are printed to three digits. A zero must be exact.
    assert_allclose(variances(fit.model), expected, rtol=1e-3, atol=5e-10 * all(expected))
    assert_allclose(fit.loglik / len(y), per_step, atol=1e-6, rtol=0)


def test_seat_belt_law(series):
    fit = dlm.fit(seasonal(12) + dlm.Regression(2), series["uk"], x=series["x"])
    assert_allclose(variances(fit.model), [0.000267632, 0.00378629, 1.162e-6], rtol=1e-3)
    assert_allclose(fit.coef, [-0.2914, -0.23773], rtol=2e-4)
    assert_allclose(fit.stderr, [0.09832, 0.046318], rtol=2e-4)
    assert_allclose(fit.loglik / 192, 0.9825225, atol=1e-6, rtol=0)
    assert_allclose(dlm.loglik(fit.model, series["uk"], series["x"]), fit.loglik, rtol=1e-10)


def test_nile():
    from statsmodels.datasets import nile

    y = nile.load().data["volume"]
    fit = dlm.fit(LEVEL, y)
    assert_allclose(variances(fit.model), [1469.1, 15099], rtol=1e-3)
    assert_allclose(fit.loglik, -632.5456, atol=1e-4)
    assert_allclose(dlm.decompose(fit.model, y)["level"].mean[0], 1111.668, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "shapiro", "box_pierce", "ljung_box"),
    [
        ("uk", (0.9781, 0.004247), (10.0395, 0.001532), 10.1972),
        ("norway", (0.9763, 0.6539), (0.1756, 0.6752), 0.1916),
    ],
)
def test_residual_tests_after_a_local_level_filter(series, name, shapiro, box_pierce, ljung_box):
    model = kalman.StateSpace([[1]], [[1]], [[1]], [[1]], [0], [[1e7 + 1]])
    residuals = series[name] - kalman.filter(model, series[name]).mean[:, 0]
    assert_allclose(tuple(stats.shapiro_wilk(residuals)), shapiro, rtol=4e-4)
    assert_allclose(tuple(stats.box_pierce(residuals, 1)), box_pierce, rtol=4e-4)
    assert_allclose(stats.ljung_box(residuals, 1).statistic, ljung_box, rtol=4e-4)
