"""Transfer models against SciPy's filters, dense Gaussians and the gas furnace of Box & Jenkins."""

import functools
import io

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, signal, stats

import jts
from jts import Status, sarima, transfer
from jts.transfer import RationalFilter, TransferModel

pytestmark = pytest.mark.filterwarnings("ignore::jts.SeriesWarning")

LENGTH = 60
ORDERS = {"delay": 2, "numerator_order": 1, "denominator_order": 1, "order": (1, 0, 0)}


def simulate(seed, noise_std=1.0):
    """A record that starts long after its input did."""
    x, shocks = np.random.default_rng(seed).normal(size=(2, 100 + LENGTH))
    y = signal.lfilter([0, 0, 3, -1], [1, -0.8], x + 5)
    return (20 + y + noise_std * signal.lfilter([1], [1, -0.5], shocks))[100:], x[100:] + 5


Y, X = simulate(0)


def compute_dense_loglik(values):
    """The response follows its recursion from step 3, where its value is a parameter."""
    omega0, omega1, delta, ar, mean, sigma2, first_response = values
    driving = omega0 * X[1:-2] + omega1 * X[:-3]
    response = signal.lfilter([1], [1, -delta], np.append(first_response, driving[1:]))
    cov = sigma2 / (1 - ar**2) * linalg.toeplitz(ar ** np.arange(LENGTH - 3))
    return stats.multivariate_normal.logpdf(Y[3:], mean + response, cov)


def test_the_fit_is_the_maximum_of_a_dense_likelihood():
    fit = transfer.fit(Y, X, **ORDERS)
    values = [np.ravel(value)[0] for value in fit.get_parameters().values()]
    first = optimize.minimize_scalar(lambda v: -compute_dense_loglik([*values, v]))
    assert_allclose([fit.loglik, transfer.loglik(fit, Y, X)], -first.fun)
    assert (fit.status, fit.nobs, fit.num_params) == (Status.OK, LENGTH - 3, 7)

    point, steps = np.array([*values, first.x]), 1e-4 * np.eye(7)

    def differentiate(function, point):
        return np.array([function(point + h) - function(point - h) for h in steps]) / 2e-4

    compute_gradient = functools.partial(differentiate, compute_dense_loglik)
    cov = np.linalg.inv(-differentiate(compute_gradient, point))
    errors = np.sqrt(np.diag(cov))
    assert np.all(np.abs(cov @ compute_gradient(point)) < 1e-3 * errors)
    table = jts.tabulate_parameters(fit, Y, X)
    assert table["parameter"].tolist() == ["omega0", "omega1", "delta1", "ar1", "mean", "sigma2"]
    assert_allclose(table["stderr"], errors[:-1], rtol=1e-3)


def test_fixed_values_give_the_constrained_maximum():
    names = ["omega", "omega", "delta", "ar", "mean", "sigma2"]
    values = np.array([3, -1, 0.8, 0.5, 20, 1])
    for indices in ([1, 3], [0, 1, 5], [2, 4]):
        fixed_values = np.where(np.isin(range(6), indices), values, np.nan)
        fixed = dict(zip(names, fixed_values, strict=True)) | {"omega": fixed_values[:2]}
        fit = transfer.fit(Y, X, fixed=fixed, **ORDERS)
        point = np.array([np.ravel(value)[0] for value in fit.get_parameters().values()])
        assert_allclose(point[indices], values[indices])
        assert (fit.status, fit.num_params) == (Status.OK, 7 - len(indices))
        first = optimize.minimize_scalar(lambda v, p=point: -compute_dense_loglik([*p, v]))
        assert_allclose(fit.loglik, -first.fun)
        for step in np.delete(1e-3 * np.eye(7), indices, 0):
            scores = [compute_dense_loglik([*point, first.x] + s * step) for s in (1, -1)]
            assert max(scores) < fit.loglik
    errors = jts.tabulate_parameters(fit, Y, X, fixed=fixed)["stderr"]
    assert np.flatnonzero(np.isnan(errors)).tolist() == indices


def test_unknown_earlier_inputs_do_not_bias_a_precise_record():
    y, x = simulate(1, noise_std=1e-4)
    (response,) = transfer.fit(y, x, **ORDERS).model.filters
    assert_allclose([*response.omega, *response.delta], [3, -1, 0.8], atol=1e-4)


def test_units_and_offsets_do_not_matter():
    fit, other = transfer.fit(Y, X, **ORDERS), transfer.fit(1e8 * Y, 1e-8 * (X + 1e6), **ORDERS)
    assert_allclose(transfer.step_response(other, 5), 1e16 * transfer.step_response(fit, 5), 1e-5)
    assert_allclose(other.loglik, fit.loglik - fit.nobs * np.log(1e8))


@pytest.mark.slow
def test_each_bad_series_gets_a_status():
    y, x = np.tile(Y, (6, 1)), np.tile(X[:, None], (6, 1, 1))
    y[1], x[2], y[3, :-6], x[4, 9], x[5, 30] = 3, 7, np.nan, np.inf, np.nan
    fit = transfer.fit(y, x, **ORDERS)
    expected = ["OK", "CONSTANT", "COLLINEAR", "TOO_SHORT", "INVALID", "OK"]
    assert [Status(code).name for code in fit.status] == expected
    without = sarima.fit(Y[3:], (1, 0, 0))
    assert_allclose([fit.loglik[2], fit.num_params[2]], [without.loglik, without.num_params])
    assert fit.nobs[5] == fit.nobs[0] - 2
    assert_allclose(transfer.loglik(fit, y, x)[[0, 2, 5]], fit.loglik[[0, 2, 5]])


def test_forecasts_and_responses_follow_the_filters():
    filters = [RationalFilter([3, -1], [0.8], delay=2), RationalFilter([2], [0.5, -0.3], delay=1)]
    model = TransferModel(filters, sarima.SARIMA([0.5], mean=20.0))
    polynomials = ([0, 0, 3, -1], [1, -0.8]), ([0, 2], [1, -0.5, 0.3])
    x = np.random.default_rng(2).normal(3, 1, (LENGTH + 4, 2))
    steady = np.vstack([np.tile(x[0], (300, 1)), x])
    response = sum(signal.lfilter(*pair, steady[:, i]) for i, pair in enumerate(polynomials))[300:]
    expected = 20 + response[LENGTH:] + (Y[-1] - 20 - response[LENGTH - 1]) * 0.5 ** np.r_[1:5]
    forecast = jts.forecast(model, Y, 4, x=x[:LENGTH], x_future=x[LENGTH:])
    assert_allclose(forecast.mean, expected)
    assert_allclose(forecast.variance, np.cumsum(0.25 ** np.arange(4)))
    # The shorter delay makes one step predictable without any future input.
    without_inputs = jts.forecast(model, Y, 4, x=x[:LENGTH], x_future=np.full((4, 2), np.nan))
    assert_allclose(without_inputs.mean, [expected[0], *[np.nan] * 3])

    weights = np.transpose([signal.lfilter(*pair, np.eye(1, 6)[0]) for pair in polynomials])
    assert_allclose(transfer.impulse_response(model, 5), weights, atol=1e-12)
    assert_allclose(transfer.step_response(model, 5), weights.cumsum(0))
    assert_allclose(transfer.gain(model), [10, 2.5])


@pytest.mark.slow
def test_a_filter_without_dynamics_is_a_regression():
    options = {"order": (0, 1, 1), "constant": True, "box_cox": 0.0}
    fit, expected = transfer.fit(Y, X, **options), sarima.fit(Y, x=X, **options)
    assert_allclose(fit.model.filters[0].omega, expected.model.beta, rtol=1e-6)
    table = jts.compare_fits({"transfer": fit, "regression": expected})
    assert_allclose(table["delta"], 0, atol=1e-7)


@pytest.mark.slow
def test_an_intervention_beside_another_input_in_the_generic_tools():
    step = (np.arange(LENGTH) >= 25) * 1.0
    y = simulate(0, noise_std=0.1)[0] + signal.lfilter([0, 4], [1, -0.6], step)
    x = pd.DataFrame({"price": X, "law": step})
    options = ORDERS | {"delay": [2, 1], "numerator_order": [1, 0], "at_rest": [False, True]}
    fit = transfer.fit(y, x, **options)
    table = pd.DataFrame(jts.tabulate_parameters(fit, y, x[["law", "price"]]))
    table = table.set_index("parameter").loc[["omega0_law", "delta1_law", "delta1_price"]]
    assert np.all(np.abs(table["estimate"] - [4, 0.6, 0.8]) < 3 * table["stderr"])
    assert "Ljung-Box" in jts.summary(fit, y, x)

    regressors = {"x": x[:-3], "x_future": x[-3:]}
    forecast = jts.forecast(fit, y[:-3], 3, **regressors)
    assert_allclose(jts.predict_in_sample(fit, y, x=x)[-3].interval(), forecast[0].interval())
    paths = jts.sample_paths(fit, y[:-3], 3, key=jax.random.key(0), paths=4000, **regressors)
    assert np.all(np.abs(paths.mean(0) - forecast.mean) < 4 * np.sqrt(forecast.variance / 4000))
    jts.save(file := io.BytesIO(), fit)
    assert_allclose(jts.forecast(jts.load(file), y[:-3], 3, **regressors).mean, forecast.mean)

    model, df = functools.partial(transfer.fit, **options), x.assign(ds=range(LENGTH), y=y)
    result = jts.backtest(model, jts.forecast, y, 3, x=x, origins=1)
    rows = jts.frames.backtest(df, 3, model=model, x=["price", "law"], origins=1)
    assert_allclose(rows["forecast"], result.forecast.mean[0], rtol=1e-6)


@pytest.mark.slow
def test_the_gas_furnace(data_dir):
    x, y = np.loadtxt(data_dir / "gas_furnace.csv", delimiter=",", skiprows=1, unpack=True)
    fit = transfer.fit(y, x, delay=3, numerator_order=2, denominator_order=1, order=(2, 0, 0))
    (response,) = fit.model.filters
    assert_allclose(response.omega, [-0.53, -0.37, -0.51], atol=0.01)
    assert_allclose([*response.delta, *fit.model.noise.ar], [0.55, 1.53, -0.63], atol=0.005)
