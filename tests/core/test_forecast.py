"""Each form of a forecast against SciPy's distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jts
from jts import Forecast

MEAN, STD = np.array([[1.0, 2, 3], [-1, 0, 5]]), np.array([[1.0, 2, 0.5], [3, 1, 1]])
PROBABILITIES = np.array([0.001, 0.2, 0.5, 0.975])
LEVELS = [0.1, 0.3, 0.5, 0.9]


def build_quantile_forecast():
    return Forecast.from_quantiles(LEVELS, stats.norm(MEAN[..., None], STD[..., None]).ppf(LEVELS))


def build_mixture(mean=MEAN):
    components = [Forecast.normal(mean, STD**2), Forecast.normal(mean + 4, 1.0)]
    return Forecast.from_mixture(components, [3, 1])


@pytest.mark.parametrize(
    ("forecast", "expected"),
    [
        (Forecast.normal(MEAN, STD**2), stats.norm(MEAN, STD)),
        (Forecast.normal(MEAN, STD**2 / 9, box_cox=0.0), stats.lognorm(STD / 3, 0, np.exp(MEAN))),
        (build_quantile_forecast(), stats.norm(MEAN, STD)),
    ],
    ids=["normal", "transformed", "quantiles"],
)
def test_a_forecast_equals_its_distribution(forecast, expected):
    quantiles = expected.ppf(PROBABILITIES[:, None, None])
    np.testing.assert_allclose(forecast.quantile(PROBABILITIES), quantiles, atol=1e-12)
    np.testing.assert_allclose(forecast.cdf(quantiles), expected.cdf(quantiles))
    np.testing.assert_allclose(forecast.median, expected.median(), atol=1e-12)
    np.testing.assert_allclose(forecast.mean, expected.mean(), atol=1e-9)
    np.testing.assert_allclose(forecast.variance, expected.var(), rtol=1e-7)
    np.testing.assert_allclose(forecast[1].quantile(0.2), quantiles[1, 1])


def test_quantiles_are_sorted_and_equal_values_are_a_point_mass():
    forecast = Forecast.from_quantiles(LEVELS, [[0, 0, 7, 2], [0, np.nan, 1, 2]])
    np.testing.assert_allclose(forecast.quantile([0.01, 0.3, 0.5, 0.9])[:, 0], [0, 0, 2, 7])
    np.testing.assert_allclose(forecast[0].cdf([-1e-9, 0, 2]), [0, 0.3, 0.5])
    assert np.isnan(forecast[1].quantile(LEVELS)).all()


def test_a_mixture_equals_the_root_of_its_cdf():
    def compute_cdf(value):
        return 0.75 * stats.norm.cdf(value, 2, 2) + 0.25 * stats.norm.cdf(value, 6, 1)

    forecast = build_mixture()[0, 1]
    expected = [optimize.brentq(lambda v, p=p: compute_cdf(v) - p, -20, 20) for p in PROBABILITIES]
    np.testing.assert_allclose(forecast.quantile(PROBABILITIES), expected)
    assert (forecast.mean, forecast.variance) == (3, 0.75 * (4 + 1) + 0.25 * (1 + 9))


def test_a_mixture_ignores_a_failed_component_without_weight():
    components = [Forecast.normal(MEAN, STD**2), Forecast.normal(MEAN * np.nan, STD)]
    forecast = Forecast.from_mixture(components, [1, 0])
    np.testing.assert_allclose(forecast.interval(), components[0].interval())
    np.testing.assert_allclose(forecast.variance, STD**2)


def test_the_quantile_of_a_mixture_has_its_derivative(x64):
    def compute_total(mean):
        return build_mixture(mean).quantile(0.9).sum()

    value, gradient = jax.jit(jax.value_and_grad(compute_total))(jnp.array(MEAN))
    np.testing.assert_allclose(value, compute_total(MEAN))
    np.testing.assert_allclose(gradient, 1)  # A shift of every component shifts each quantile.


def test_paths_give_numpy_quantiles():
    paths = np.random.default_rng(0).normal(size=(2, 3, 50))
    paths[1, 2, 7] = np.nan
    forecast = Forecast.from_paths(paths)
    np.testing.assert_allclose(
        forecast.quantile(PROBABILITIES), np.quantile(paths, PROBABILITIES, -1)
    )
    np.testing.assert_allclose(forecast[0].cdf(0.0), (paths[0] <= 0).mean(-1))


def test_a_forecast_prints_its_numbers():
    lines = str(Forecast.normal([10.0, np.nan], 4.0)).splitlines()
    assert lines[3].split() == ["0", "10", "10", "6.08007", "13.9199", "OK"]
    assert lines[4].split()[-1] == "INVALID"
    assert len(repr(Forecast.normal(np.zeros((1000, 12)), 1.0)).splitlines()) < 30
    assert "3" in repr(build_mixture()[0, 1])


def test_a_fit_prints_its_numbers_and_escapes_text():
    model = jts.dlm.Level(0.25, name="<b>") + jts.dlm.Noise(2.0)
    fit = jts.Fit(model, np.array(1.5), np.array(0), np.array(3), np.array(-1.5), 10, 2)
    assert "noise.variance 2" in " ".join(str(fit).split()) and "AIC 7.000" in str(fit)
    assert "<td>&lt;b&gt;.variance</td><td>0.25</td>" in fit._repr_html_()
    panel = jax.tree.map(lambda leaf: np.stack([leaf] * 100), fit)
    assert "99 <b> + noise OK -1.5 0.25 2" in " ".join(str(panel).split())
    assert "Fit(" in repr(jax.tree.map(np.shape, fit))
