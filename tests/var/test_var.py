"""Vector autoregressions against statsmodels and dense Gaussians."""

import io

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tsa.api import VAR as ReferenceVAR

import jts
from jts import Status, var

pytestmark = pytest.mark.filterwarnings("ignore::jts.SeriesWarning")

COEF = np.array([[[0.5, 0.2, 0], [0, 0.3, 0.3], [0, 0, 0.4]], np.diag([-0.4, 0.2, -0.3])])
ROOT = np.array([[1, 0, 0], [0.5, 1, 0], [-0.3, 0.2, 0.5]])


def simulate(seed, length=90):
    y = np.random.default_rng(seed).normal(size=(length, 3)) @ ROOT.T
    for t in range(2, length):
        y[t] += COEF[0] @ y[t - 1] + COEF[1] @ y[t - 2]
    return y + [10, -5, 0]


Y = simulate(0)
X, X_FUTURE = np.split(np.random.default_rng(1).normal(size=(95, 1)), [90])


@pytest.mark.parametrize(
    ("trend", "code", "x"),
    [
        ("constant", "c", None),
        pytest.param("linear", "ct", X, marks=pytest.mark.slow),
        pytest.param("none", "n", None, marks=pytest.mark.slow),
    ],
)
def test_results_equal_statsmodels(trend, code, x):
    fit, expected = var.fit(Y, 2, trend=trend, x=x), ReferenceVAR(Y, x).fit(2, trend=code)
    for model, values in ((fit.model, expected.params), (fit.stderr, expected.stderr)):
        terms = [a for a in (model.intercept, model.slope, model.beta) if a is not None]
        assert_allclose(np.column_stack([*terms, *model.coef]).T, values, rtol=1e-8)
    assert_allclose(fit.model.cov, expected.sigma_u_mle)
    assert_allclose([fit.loglik, var.loglik(fit, Y, x)], expected.llf)
    assert_allclose(var.residuals(fit, Y, x)[2:], expected.resid, atol=1e-10)

    x_future = None if x is None else X_FUTURE
    forecast = var.forecast(fit, Y, 5, x=x, x_future=x_future)
    bounds = expected.forecast_interval(Y[-2:], 5, exog_future=x_future)
    assert_allclose([forecast.mean, *forecast.interval()], bounds)

    responses = expected.irf(6)
    assert_allclose(var.impulse_response(fit, 6), responses.irfs, atol=1e-12)
    assert_allclose(var.impulse_response(fit, 6, orthogonal=True), responses.orth_irfs, atol=1e-12)
    test, reference = (
        var.granger_causality(fit, Y, x, causing=0),
        expected.test_causality([1, 2], 0),
    )
    assert_allclose(tuple(test), (reference.test_statistic, reference.pvalue))


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_the_default_search_equals_statsmodels(criterion):
    y = simulate(3, 200)
    fit, expected = var.auto(y, criterion=criterion), ReferenceVAR(y).select_order()
    assert_allclose(fit.criteria[np.isfinite(fit.criteria)], expected.ics[criterion])
    assert fit.model.lags == expected.selected_orders[criterion]


@pytest.mark.slow
def test_auto_gives_each_series_of_a_panel_its_own_order():
    panel, criterion = np.stack([Y, np.random.default_rng(2).normal(size=Y.shape)]), "hqic"
    fit = var.auto(panel, 4, criterion=criterion)
    assert fit.model.lags.tolist() == [2, 0] and fit.model.label.tolist() == ["VAR(2)", "VAR(0)"]
    for index, y in enumerate(panel):
        assert_allclose(fit.criteria[index], ReferenceVAR(y).select_order(4).ics[criterion])
        assert_allclose(fit.loglik[index], ReferenceVAR(y).fit(4, ic=criterion).llf)
    assert_allclose(var.loglik(fit, panel), fit.loglik)
    assert_allclose(fit[0].model.coef, var.fit(Y, 2).model.coef)
    expected = [var.forecast(fit[i], panel[i], 5).interval() for i in range(2)]
    assert_allclose(np.swapaxes(var.forecast(fit, panel, 5).interval(), 0, 1), expected)
    test = var.granger_causality(fit, panel, causing=0)
    assert test.status.tolist() == [Status.OK, Status.TOO_SHORT]
    assert_allclose(test.pvalue[0], var.granger_causality(fit[0], Y, causing=0).pvalue)


def test_a_fit_leaves_out_the_steps_that_need_a_missing_value():
    y = Y.copy()
    y[[20, 50], [0, 2]] = np.nan
    rows = np.column_stack([np.ones(88), y[1:-1], y[:-2], y[2:]])
    rows = rows[~np.isnan(rows).any(1)]
    fit = var.fit(y, 2)
    assert fit.nobs == len(rows) == 82
    assert_allclose(np.hstack(fit.model.coef), np.linalg.lstsq(rows[:, :7], rows[:, 7:])[0][1:].T)


def test_a_forecast_conditions_on_incomplete_last_rows():
    model, y = var.VAR(COEF, ROOT @ ROOT.T), Y - Y.mean(0)
    y[[-4, -2, -2, -1], [1, 0, 2, 1]] = np.nan
    # The last four rows and five future ones are jointly normal, given the two rows before them.
    system = np.eye(33) - sum(np.kron(np.eye(11, k=-lag), COEF[lag - 1]) for lag in (1, 2))
    inverse = np.linalg.inv(system[6:, 6:])
    mean = -inverse @ system[6:, :6] @ y[-6:-4].ravel()
    cov = inverse @ np.kron(np.eye(9), model.cov) @ inverse.T
    known = np.flatnonzero(~np.isnan(values := y[-4:].ravel()))
    gain = np.linalg.solve(cov[np.ix_(known, known)], cov[known]).T
    forecast = var.forecast(model, np.stack([y, y * [1, 1, np.nan]]), 5)
    assert_allclose(forecast.mean[0].ravel(), (mean + gain @ (values[known] - mean[known]))[12:])
    assert_allclose(forecast.variance[0].ravel(), np.diag(cov - gain @ cov[known])[12:])
    assert np.all(forecast.status[1] == Status.TOO_SHORT)


def test_a_trend_counts_from_the_first_observation():
    model = var.VAR([[[0.5, 0.2], [0, 0.8]]], np.eye(2), intercept=[1, 0], slope=[0.1, 0])
    forecast = var.forecast(model, np.vstack([[np.nan] * 2, np.zeros((9, 2)), [2, 1]]), 2)
    assert_allclose(forecast.mean, [[3.3, 0.8], [4.01, 0.64]])
    assert_allclose(forecast.variance[1], [1.29, 1.64])


def test_degenerate_series_get_a_status_and_units_do_not_matter():
    units = np.array([1e-8, 1, 1e8])
    panel = np.stack([Y * units + 1e6 * units, Y, Y, Y, Y])
    panel[1, :, 2], panel[2, :, 2] = 7, Y[:, 0] - Y[:, 1]
    panel[3, :-8], panel[4, 5, 0] = np.nan, np.inf
    fit = var.fit(panel, 2)
    expected = [Status.OK, Status.CONSTANT, Status.CONSTANT, Status.TOO_SHORT, Status.INVALID]
    assert fit.status.tolist() == expected
    assert_allclose(fit.model.coef[0] * units / units[:, None], var.fit(Y, 2).model.coef, atol=1e-7)
    mean = var.forecast(fit, panel, 5).mean
    assert_allclose(mean[1, :, 2], 7)
    assert_allclose(mean[2, :, 2], mean[2, :, 0] - mean[2, :, 1])
    assert np.isnan(mean[3:]).all()


@pytest.mark.slow
def test_the_generic_tools_take_a_fit():
    fit = var.fit(pd.DataFrame(Y, columns=["a", "b", "c"]), 2)
    table = pd.DataFrame(jts.tabulate_parameters(fit)).set_index("parameter")
    assert table.loc["coef[1,0,2]", "stderr"] == fit.stderr.coef[1, 0, 2]
    assert jts.summary(fit).startswith("VAR(2)")
    with pytest.raises(ValueError, match="numbers of observations"):
        jts.compare_fits({"two": fit, "one": var.fit(Y, 1)})
    table = jts.compare_fits({"two": fit, "one": var.fit(Y[1:], 1)})
    scores = ReferenceVAR(Y).select_order(2).ics["aic"]
    assert_allclose(table["aic"][1] - table["aic"][0], 88 * (scores[1] - scores[2]))
    result = jts.backtest(lambda y: var.fit(y, 2), var.forecast, Y, 5, multivariate=True)
    assert_allclose(result.forecast.mean[-1], var.forecast(var.fit(Y[:-5], 2), Y[:-5], 5).mean)
    jts.save(file := io.BytesIO(), fit)
    assert jax.tree.all(jax.tree.map(np.array_equal, jts.load(file).model, fit.model))
