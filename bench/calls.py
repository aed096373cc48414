"""The main functions of every family, each as a call on a series or a panel."""

import functools
import os

import jax
import numpy as np

import jts
from bench.families.nonlinear import GAUSSIAN_MODELS
from bench.peers import survey as peers
from bench.peers.survey import HORIZON, LAGS, PERIOD, build_regressors, build_scores
from jts import baselines, crf, dlm, hmm, kalman, sarima, stats

AIRLINE = {"order": (0, 1, 1), "seasonal": (0, 1, 1), "period": PERIOD}
# These read tables or strings, or choose a model's structure from concrete data.
UNTRACEABLE = ("frames", "crf", "ensemble", "conformal")
# These take a tenth of a large input, because they or their peers are slow.
EXPENSIVE = ("sarima.auto", "ets.auto", "theta", "mstl", "ensemble", "hmm.fit", "narx", "hierarchy")


def build_table(y):
    import pandas as pd

    ids, times = np.indices(np.atleast_2d(y).shape).reshape(2, -1)
    return pd.DataFrame({"unique_id": ids, "ds": times, "y": y.ravel()})


def fit_and_forecast(fit, y, *arguments, horizon=HORIZON):
    forecast = jts.forecast(fit(y, *arguments), y, horizon)
    return forecast.mean, forecast.interval()


def forecast_demand(y):
    """The mean alone, since the peer has no intervals."""
    demand = (y > 1) * y
    return jts.forecast(jts.intermittent.fit(demand), demand, HORIZON).mean


def forecast_with_var(y):
    pairs = y.reshape(*y.shape[:-1], -1, 2)
    return jts.var.forecast(jts.var.fit(pairs, 2), pairs, HORIZON).interval()


def reconcile_hierarchy(y):
    matrix, mean, residuals = peers.build_hierarchy(y)
    forecast = jts.Forecast.normal(mean, 1.0)
    return jts.hierarchy.reconcile(forecast, matrix, residuals=residuals).mean


def build_calls():
    """Each function, as a call on `y` of shape `(..., time)`."""
    arima = sarima.SARIMA(ma=[peers.MA], sma=[peers.SEASONAL_MA], **AIRLINE)
    noise, level, slope, season = peers.VARIANCES
    parts = dlm.Trend(level, slope) + dlm.Seasonal(PERIOD, season) + dlm.Noise(noise)
    matrices = (peers.TRANSITION, np.eye(3), peers.LOADINGS, np.eye(1))
    space = kalman.StateSpace(*matrices, initial_cov=np.eye(3))
    chain = hmm.HMM(np.full(4, 0.25), peers.MOVES, hmm.Gaussian(peers.MEANS, 1.0))
    pendulum = GAUSSIAN_MODELS["pendulum"]
    key = jax.random.key(0)
    lstm = jts.nn.StackedLSTM(1, 1, peers.LSTM_CHANNELS, 1, dtype=np.float32, key=key)
    tagger = functools.cache(lambda: crf.fit(*build_corpus(peers.generate_series(20, 150))))
    build_corpus = peers.cache_by_shape(peers.build_corpus)
    conformal = functools.partial(jts.conformal.fit, model=baselines.fit_naive, horizon=2)

    def build_simulation(family, model):
        def simulate(y):
            # Under jit, a key that did not depend on `y` would be simulated at compile time.
            own_key = key if isinstance(y, np.ndarray) else jax.random.key(y.ravel()[0].astype(int))
            return family.simulate(model, y.shape[-1], key=own_key, paths=y[..., 0].size)

        return simulate

    def insert_missing(y):
        return y + np.where(np.arange(y.shape[-1]) % 17 == 3, np.nan, 0)

    return {
        "stats.acf": lambda y: stats.acf(y, LAGS),
        "stats.pacf": lambda y: stats.pacf(y, LAGS),
        "stats.ccf": lambda y: stats.ccf(y, y, LAGS),
        "stats.adf": stats.adf,
        "stats.kpss": stats.kpss,
        "stats.phillips_perron": lambda y: stats.phillips_perron(y, trend="linear"),
        "stats.ndiffs": stats.ndiffs,
        "stats.nsdiffs": lambda y: stats.nsdiffs(y, PERIOD),
        "stats.stl": lambda y: stats.stl(y, PERIOD),
        "stats.mstl": lambda y: stats.mstl(y, peers.PERIODS),
        "stats.ljung_box": lambda y: stats.ljung_box(y, LAGS),
        "stats.shapiro_wilk": lambda y: stats.shapiro_wilk(y[..., :5000]),
        "stats.jarque_bera": stats.jarque_bera,
        "stats.box_cox": lambda y: stats.box_cox(y + 1e3, 0.3),
        "stats.box_cox_lambda": lambda y: stats.box_cox_lambda(y + 1e3, PERIOD),
        "stats.interpolate": lambda y: stats.interpolate(insert_missing(y), PERIOD),
        "stats.difference": lambda y: stats.difference(y, seasonal=1, period=PERIOD),
        "stats.mase": lambda y: stats.mase(y, y[..., ::-1], y, PERIOD),
        "sarima.fit": lambda y: sarima.fit(y, **AIRLINE),
        "sarima.auto": lambda y: sarima.auto(y, PERIOD),
        "sarima.loglik": lambda y: sarima.loglik(arima, y),
        "sarima.residuals": lambda y: sarima.residuals(arima, y),
        "sarima.forecast": lambda y: sarima.forecast(arima, y, HORIZON),
        "sarima.simulate": build_simulation(sarima, arima),
        "transfer.fit": lambda y: jts.transfer.fit(
            y, build_regressors(y.shape[-1], 1), numerator_order=2, order=(1, 0, 0)
        ),
        "var.fit": forecast_with_var,
        "ets.fit": lambda y: fit_and_forecast(jts.ets.fit, y, "AAA", PERIOD),
        "ets.auto": lambda y: fit_and_forecast(jts.ets.auto, y + 20, PERIOD),
        "theta.fit": lambda y: fit_and_forecast(jts.theta.fit, y + 20, PERIOD),
        "mstl.fit": lambda y: fit_and_forecast(jts.mstl.fit, y, peers.PERIODS),
        "intermittent.fit": forecast_demand,
        "baselines.fit_drift": lambda y: fit_and_forecast(baselines.fit_drift, y),
        "conformal.fit": lambda y: fit_and_forecast(conformal, y, horizon=2),
        "ensemble.auto": lambda y: fit_and_forecast(jts.ensemble.auto, y + 20, PERIOD),
        "hierarchy.reconcile": reconcile_hierarchy,
        "kalman.loglik": lambda y: kalman.loglik(space, y[..., None]),
        "kalman.filter": lambda y: kalman.filter(space, y[..., None]),
        "kalman.smooth": lambda y: kalman.smooth(space, y[..., None]),
        "kalman.forecast": lambda y: kalman.forecast(space, y[..., None], HORIZON),
        "kalman.simulate": build_simulation(kalman, space),
        "kalman.sample_states": lambda y: kalman.sample_states(space, y[..., None], key=key),
        "dlm.fit": lambda y: dlm.fit(dlm.Trend() + dlm.Seasonal(PERIOD) + dlm.Noise(), y),
        "dlm.loglik": lambda y: dlm.loglik(parts, y),
        "dlm.residuals": lambda y: dlm.residuals(parts, y),
        "dlm.decompose": lambda y: dlm.decompose(parts, y),
        "dlm.forecast": lambda y: dlm.forecast(parts, y, HORIZON),
        "nonlinear.filter": lambda y: jts.nonlinear.filter(pendulum, y[..., None] / 4),
        "hmm.fit": lambda y: hmm.fit(2, y[..., None], restarts=0),
        "hmm.loglik": lambda y: hmm.loglik(chain, y[..., None]),
        "hmm.marginals": lambda y: hmm.marginals(chain, y[..., None]),
        "hmm.decode": lambda y: hmm.decode(chain, y[..., None]),
        "hmm.simulate": build_simulation(hmm, chain),
        "chain.log_partition": lambda y: jts.chain.log_partition(*build_scores(y)),
        "chain.viterbi": lambda y: jts.chain.viterbi(*build_scores(y)),
        "crf.predict": lambda y: crf.predict(tagger().model, build_corpus(y)[0]),
        "linear.fit": lambda y: jts.linear.fit(build_regressors(y.shape[-1], 8), y.T),
        "narx.fit": lambda y: jts.narx.fit(
            y, period=1, hidden=(3,), skip=False, restarts=0, max_steps=peers.NARX_STEPS
        ),
        "nn.StackedLSTM": lambda y: lstm(y[..., None].astype(np.float32)),
        "frames.fit": lambda y: jts.frames.fit(build_table(y), **AIRLINE),
        "frames.forecast": lambda y: jts.frames.forecast(build_table(y), HORIZON, **AIRLINE),
        "frames.backtest": lambda y: jts.frames.backtest(build_table(y), HORIZON, **AIRLINE),
    }


def select_calls(quick):
    """Setting JTS_SURVEY to a name, or to several prefixes of names, selects only those."""
    prefixes = tuple(os.environ.get("JTS_SURVEY", "stats.acf" if quick else "").split()) or ""
    return {name: call for name, call in build_calls().items() if name.startswith(prefixes)}
