"""Switching regressions, against statsmodels and against sums over every path of states."""

import functools
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jts
from jts import hmm

KEY = jax.random.key(0)
TRANSITION = np.array([[0.9, 0.1], [0.25, 0.75]])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 1))
PARAMETERS = {"ar": [[0.6, 0.2], [0.2, -0.3]], "coef": [0.5, -1.0], "variance": [0.3, 1.2]}
FORMS = ["intercept", "mean"]


def build_model(form, **changes):
    return hmm.SwitchingRegression(TRANSITION, **{form: [-1.0, 2.0]} | PARAMETERS | changes)


def draw_series(model, seed=0):
    """The defining recursion, in NumPy."""
    rng, state = np.random.default_rng(seed), 0
    y, z = np.zeros(len(X)), np.zeros(len(X))
    for t in range(len(X)):
        state = rng.choice(2, p=TRANSITION[state])
        inner, outer = split_level(model, state, X[t])
        lagged = z[t - 1 - np.arange(model.lags)]
        z[t] = inner + model.ar[state] @ lagged + model.variance[state] ** 0.5 * rng.normal()
        y[t] = z[t] + outer
    return y


def split_level(model, state, x):
    level = (model.intercept if model.mean is None else model.mean)[state]
    level = level + (0 if model.coef is None else model.coef[state] @ x)
    return (level, 0) if model.mean is None else (0, level)


def enumerate_paths(model, y, x):
    """Each path of states, its log-probability with the observed `y`, and the last step's normal.

    The first `lags` values are given. NaN after them is integrated out of a dense Gaussian.
    """
    size, lags = len(y), model.lags
    initial = np.linalg.matrix_power(TRANSITION, 999)[0] if model.initial is None else model.initial
    observed = np.flatnonzero(~np.isnan(y) & (np.arange(size) >= lags))
    paths, rows = np.array(list(itertools.product(range(2), repeat=size))), []
    for path in paths:
        inner, outer = np.array([split_level(model, s, x[t]) for t, s in enumerate(path)]).T
        inner[:lags] = y[:lags] - outer[:lags]
        operator = np.eye(size)
        for t in range(lags, size):
            operator[t, t - lags : t] = -model.ar[path[t], ::-1]
        inverse = np.linalg.inv(operator)
        mean = inverse @ inner + outer
        cov = inverse * (model.variance[path] * (np.arange(size) >= lags)) @ inverse.T
        block, errors = cov[np.ix_(observed, observed)], (y - mean)[observed]
        score = np.log(initial[path[0]] * TRANSITION[path[:-1], path[1:]].prod())
        score -= (
            np.linalg.slogdet(2 * np.pi * block)[1] + errors @ np.linalg.solve(block, errors)
        ) / 2
        gain = np.linalg.solve(block, cov[observed, -1])
        rows.append((score, mean[-1] + gain @ errors, cov[-1, -1] - gain @ cov[observed, -1]))
    return paths, *np.array(rows).T


def build_peer(model, y, **options):
    """The same model in statsmodels, and its parameters in that library's order."""
    import statsmodels.api as sm

    options |= {"switching_variance": "variance" not in model.shared}
    variance = model.variance[: 1 + options["switching_variance"]]
    if model.mean is None:
        lagged = [np.roll(y, lag) for lag in range(1, model.lags + 1)]
        exog = np.column_stack([*lagged, X])[model.lags :]
        peer = sm.tsa.MarkovRegression(y[model.lags :], 2, exog=exog, **options)
        values = [model.intercept, model.ar.T, model.coef.T, variance]
    else:
        peer = sm.tsa.MarkovAutoregression(y, 2, model.lags, exog=X, switching_exog=True, **options)
        values = [model.mean, model.coef.T, variance, model.ar.T]
    return peer, np.concatenate([model.transition[:, 0], *map(np.ravel, values)])


# With two lags or more, MarkovAutoregression gives a step the variance of an earlier state.
@pytest.mark.parametrize("model", [build_model("intercept"), build_model("mean", variance=0.7)])
def test_likelihood_equals_statsmodels(model):
    y = draw_series(model)
    peer, params = build_peer(model, y)
    assert_allclose(hmm.loglik(model, y, x=X), peer.loglike(params), rtol=1e-12)


@pytest.mark.parametrize("form", [pytest.param("intercept", marks=pytest.mark.slow), "mean"])
def test_inference_equals_enumeration(form):
    model, x = build_model(form, initial=[0.2, 0.8]), X[:7]
    y = draw_series(model)[:7]
    paths, scores, *_ = enumerate_paths(model, y, x)
    # Leading NaN is padding, so `initial` applies after it.
    y, x = np.pad(y, (2, 0), constant_values=np.nan), np.pad(x, ((2, 0), (0, 0)))
    assert_allclose(hmm.marginals(model, y, x=x)[2:, 1], special.softmax(scores) @ paths)
    assert_array_equal(hmm.decode(model, y, x=x).labels[2:], paths[scores.argmax()])
    assert_allclose(hmm.loglik(model, y, x=x), special.logsumexp(scores))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("missing", [[], [3]], ids=["complete", "missing lag"])
def test_forecast_equals_enumeration(form, missing):
    model = build_model(form)
    y = draw_series(model)[:5]
    y[missing] = np.nan
    forecast = jts.forecast(model, y, 6, x=X[:5], x_future=X[5:11])
    for step in (0, 5):
        extended = np.append(y, np.full(step + 1, np.nan))
        _, scores, means, variances = enumerate_paths(model, extended, X)
        weights = special.softmax(scores)
        mean = weights @ means
        assert_allclose(forecast.mean[step], mean, rtol=1e-4 if missing else 1e-10)
        variance = weights @ (variances + (means - mean) ** 2)
        assert_allclose(forecast.variance[step], variance, rtol=1e-4 if missing else 1e-10)
        levels = np.array([0.025, 0.1, 0.5, 0.9, 0.975])
        quantiles = forecast.quantile(levels)[:, step, None]
        assert_allclose(
            stats.norm.cdf(quantiles, means, variances**0.5) @ weights, levels, atol=1e-3
        )
    assert_allclose(forecast.cdf(forecast.median), 0.5)

    if missing:
        paths = jts.sample_paths(model, y, 6, key=KEY, paths=4000, x=X[:5], x_future=X[5:11])
        assert all(stats.kstest(ranks, "uniform").pvalue > 1e-3 for ranks in forecast.cdf(paths).T)


def test_fitted_values_are_one_step_forecasts():
    model = build_model("mean")
    y = draw_series(model)[:9]
    y[3] = np.nan
    fitted = jts.predict_in_sample(model, y, x=X[:9])
    assert_array_equal(np.flatnonzero(np.isnan(fitted.mean)), [0, 1, 4, 5])
    assert np.isnan(fitted[4].interval()).all()
    for t in (3, 6, 8):
        expected = jts.forecast(model, y[:t], 1, x=X[:t], x_future=X[t : t + 1])
        assert_allclose(fitted[t].interval(), expected[0].interval())


@pytest.mark.parametrize("form", ["intercept", pytest.param("mean", marks=pytest.mark.slow)])
def test_simulated_residuals_are_standard_normal(form):
    model = build_model(form)
    states, y = hmm.simulate(model, len(X), key=KEY, x=X)
    inner, outer = np.array([split_level(model, *pair) for pair in zip(states, X, strict=True)]).T
    z = y - outer
    errors = z - inner - (model.ar[states] * np.stack([np.roll(z, 1), np.roll(z, 2)], 1)).sum(1)
    assert stats.kstest((errors / model.variance[states] ** 0.5)[2:], "norm").pvalue > 1e-3


TRUTH = build_model("intercept", ar=[0.6, 0.2])
Y = draw_series(TRUTH)


def test_fit_equals_statsmodels_in_any_units_and_reports_bad_series():
    rows = [Y, 1e-6 * Y + 3, np.full(200, 2.0), np.append(Y[1:], np.inf), np.full(200, np.nan)]
    x = np.stack([X] * 5 + [X * 0 + 1])
    with pytest.warns(jts.SeriesWarning):
        fits = hmm.fit(2, np.stack([*rows, Y]), lags=1, x=x, tolerance=1e-12)
    names = [jts.Status(status).name for status in fits.status]
    assert names == ["OK", "OK", "CONSTANT", "INVALID", "TOO_SHORT", "COLLINEAR"]
    peer, start = build_peer(TRUTH, Y)
    expected = peer.fit(start, gtol=1e-7, cov_type="none")
    assert_allclose(build_peer(fits[0].model, Y)[1], expected.params, atol=1e-4)
    assert_allclose(
        [fits.loglik[0], fits.aic[0], fits.bic[0]], [expected.llf, expected.aic, expected.bic]
    )
    assert_allclose(fits.loglik[1], fits.loglik[0] + 199 * np.log(1e6))
    assert_allclose(fits.model.ar[1], fits.model.ar[0], atol=1e-6)
    assert_allclose(fits.model.intercept[2] + 2 * fits.model.ar[2, :, 0], 2)


@pytest.mark.slow
def test_a_warm_start_recovers_failed_series():
    with pytest.warns(jts.SeriesWarning):
        first = hmm.fit(2, np.stack([Y, Y * np.nan, Y * 0]), lags=1, x=X)
    again = hmm.fit(2, np.stack([Y] * 3), lags=1, x=X, start=first)
    assert_allclose(again.loglik, first.loglik[0], rtol=1e-6)


@pytest.mark.slow
def test_hamiltons_model_of_gnp():
    from statsmodels.tsa.regime_switching.tests.test_markov_autoregression import rgnp

    fit = hmm.fit(2, rgnp, lags=4, form="mean", switching="mean")
    # Table I of Hamilton (1989).
    assert_allclose(fit.model.mean, [-0.3577, -0.3577 + 1.522], atol=2e-3)
    assert_allclose(fit.model.ar, [[0.014, -0.058, -0.247, -0.213]] * 2, atol=1e-3)
    assert_allclose(np.diag(fit.model.transition), [0.7550, 0.9049], atol=1e-3)
    assert_allclose(fit.loglik, -181.26339, atol=1e-4)
    assert fit.num_params == 9


@pytest.mark.slow
def test_shared_and_fixed_parameters_and_their_standard_errors():
    import statsmodels.api as sm

    x = pd.DataFrame({"price": X[:, 0]})
    options = {"switching": ["price", "variance"], "fixed": {"intercept": 0}, "tolerance": 1e-12}
    fit = hmm.fit(2, Y, lags=1, x=x, **options)
    exog = np.column_stack([Y[:-1], X[1:]])
    peer = sm.tsa.MarkovRegression(
        Y[1:], 2, trend="n", exog=exog, switching_exog=[False, True], switching_variance=True
    )
    model = fit.model
    start = np.concatenate([model.transition[:, 0], model.ar[0], model.coef[:, 0], model.variance])
    expected = peer.smooth(start, cov_type="approx")
    assert_allclose([fit.loglik, fit.aic], [expected.llf, expected.aic])
    assert np.abs(peer.score(start)).max() < 1e-2
    errors = model.estimate_standard_errors(Y, x=x)
    names = ["ar1", "state0.coef_price", "state1.coef_price", "state0.variance", "state1.variance"]
    assert_allclose([errors[name] for name in names], expected.bse[2:], rtol=1e-3)
    assert "state1.coef_price" in jts.summary(fit, Y, x)


@pytest.mark.slow
def test_a_change_point_keeps_its_forbidden_transition():
    y = np.random.default_rng(0).normal(size=200) * np.repeat([3, 0.5], [120, 80])
    start = hmm.SwitchingRegression(
        [[0.99, 0.01], [0, 1]], intercept=0.5, ar=0.3, variance=[1.0, 0.3], initial=[1, 0]
    )
    fit = hmm.fit(start, y)
    assert (fit.status, fit.num_params, fit.model.transition[1, 0]) == (jts.Status.OK, 5, 0)
    assert_allclose(fit.model.variance, [y[:120].var(), y[120:].var()], rtol=0.1)
    assert abs(hmm.decode(fit, y).labels.sum() - 80) <= 2


@pytest.mark.slow
def test_pooled_sequences_end_at_a_maximum():
    y, x = np.split(Y, [1, 80]), np.split(X, [1, 80])
    fit = hmm.fit(2, y, lags=1, x=x, form="mean", tolerance=1e-12)
    assert fit.nobs == 197
    assert_allclose(hmm.loglik(fit, y, x=x).sum(), fit.loglik)
    free = jts.unconstrain(fit.model)
    change = jax.tree.map(lambda leaf: 1e-3 * RNG.normal(size=leaf.shape), free)
    for move in (np.add, np.subtract):
        assert (
            hmm.loglik(jts.constrain(jax.tree.map(move, free, change))[0], y, x=x).sum()
            < fit.loglik
        )


@pytest.mark.slow
def test_a_table_of_series_takes_the_fitting_function():
    table = pd.DataFrame(
        {"unique_id": np.repeat([0, 1], [120, 80]), "ds": np.r_[:120, :80], "y": Y}
    )
    result = jts.frames.forecast(table, 2, model=functools.partial(hmm.fit, 2, lags=1))
    expected = jts.forecast(hmm.fit(2, Y[120:], lags=1), Y[120:], 2)
    assert_allclose(result["forecast"][2:], expected.mean, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"switching": "mean"}, "switching must name some of"),
        ({"switching": "coef"}, "switching must name a parameter"),
        ({"lags": 12, "form": "mean"}, "Use fewer lags"),
        ({"emission": "poisson"}, "normal errors"),
        ({"x": X[1:]}, "x must have shape"),
        ({"switching": "intercept", "fixed": {"ar": [[0], [np.nan]]}}, "in all states"),
        ({"start": build_model("mean", coef=None)}, "The start has lags=2"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hmm.fit(2, Y, **{"lags": 1} | options)
