import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jts import Fit, Forecast, Status


def test_criteria_and_indexing():
    loglik, counts = np.array([-10.0, -20.0]), np.array([20, 4])
    fit = Fit({"w": np.eye(2)}, -loglik, 0 * counts, counts, loglik, counts, np.array([3, 3]))
    assert_allclose([fit.aic, fit.aicc], [[26, 46], [27.5, np.inf]])
    assert_allclose(fit[0].bic, 20 + 3 * np.log(20))
    assert [one.model["w"].tolist() for one in fit] == [[1, 0], [0, 1]]
    with pytest.raises(TypeError, match="one series"):
        fit[0][0]


def test_a_status_can_be_looked_up_by_a_results_array():
    assert Status(np.array(2)) is Status(jax.numpy.array(2)) is Status.TOO_SHORT


def test_normal_quantiles():
    forecast = Forecast.normal(np.array([1.0, 2.0]), np.array([4.0, 9.0]))
    assert_allclose(forecast.interval(0.8), stats.norm([1, 2], [2, 3]).interval(0.8))
    assert forecast.quantile([0.1, 0.5, 0.9]).shape == (3, 2)
    assert_allclose(jax.jit(Forecast.quantile)(forecast, 0.3), forecast.quantile(0.3), atol=1e-6)
    with pytest.raises(ValueError, match="such as 0.95"):
        forecast.interval(95)


def test_box_cox_moments_are_exact_for_the_log_and_the_square_root():
    mean, variance = np.array([3.0]), np.array([0.2])
    logs, truth = (
        Forecast.normal(mean, variance, box_cox=0.0),
        stats.lognorm(0.2**0.5, 0, np.exp(3)),
    )
    assert_allclose(
        np.r_[logs.mean, logs.median, logs.variance], [truth.mean(), truth.median(), truth.var()]
    )
    assert_allclose(logs.quantile(0.9), truth.ppf(0.9))
    roots, truth = (
        Forecast.normal(mean, variance, box_cox=0.5),
        stats.ncx2(1, 2.5**2 / 0.05, 0, 0.05),
    )
    assert_allclose(np.r_[roots.mean, roots.variance], [truth.mean(), truth.var()])


def test_paths_give_empirical_figures():
    forecast = Forecast.from_paths(np.arange(101.0)[None] ** 2)
    assert_allclose([forecast.median, *forecast.interval(0.8)], [[2500], [100], [8100]])
