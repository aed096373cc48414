"""The inputs of the survey, and the peers of each of its functions."""

import contextlib
import functools
import io
import tempfile

import numpy as np
import scipy.signal

from bench.harness import installed
from bench.peers import forecasters
from bench.peers.var import forecast_series

PERIOD, HORIZON, LAGS = 12, 12, 24
MA, SEASONAL_MA, VARIANCES = -0.4, -0.6, (1.0, 0.3, 0.01, 0.05)
MEANS, MOVES = np.array([[-1.5], [-0.5], [0.5], [1.5]]), 0.6 * np.eye(4) + 0.1
TRANSITION, LOADINGS = np.array([[0.9, 0.1, 0], [0, 0.7, 0.2], [0, 0, 0.5]]), np.ones((1, 3))
PERIODS, LSTM_CHANNELS, NARX_STEPS = (4, PERIOD), 32, 20


def generate_series(count, length):
    """A persistent level and a season of its own for each series, with heavy-tailed noise."""
    rng = np.random.default_rng(2027)
    level = scipy.signal.lfilter([0.3], [1, -0.97], rng.normal(size=(count, length)))
    season = rng.normal(size=(count, PERIOD))[:, np.arange(length) % PERIOD]
    return level + season + 0.4 * rng.standard_t(5, (count, length))


@functools.cache
def build_regressors(length, count):
    return np.random.default_rng(1).normal(size=(length, count))


def build_scores(y):
    """A chain's scores for four labels, and its transitions."""
    return y[..., None] * MEANS[:, 0], np.log(MOVES)


def build_corpus(y):
    """Each series as a sequence of tokens with three features, and its labels."""
    features, labels = [], []
    for row in np.atleast_2d(y):
        triples = zip(range(len(row)), (8 * row).round(), np.roll(row, 1).round(), strict=True)
        features.append([[f"t={t % PERIOD}", f"y={y}", f"lag={lag}"] for t, y, lag in triples])
        labels.append(np.digitize(row, [-1, 0, 1]).astype(str).tolist())
    return features, labels


def cache_by_shape(build):
    """Keep the preparation of an input out of the warm times."""
    cache = {}
    return lambda y: cache.get(y.shape) or cache.setdefault(y.shape, build(y))


def build_hierarchy(y):
    """Rows of 25 values are the bottom series. The last 5 are forecasts, and the rest residuals."""
    bottom = y.reshape(-1, 25)
    count = len(bottom)
    groups = np.arange(count) % 3 == np.arange(3)[:, None]
    matrix = np.vstack([np.ones(count), groups, np.eye(count)])
    values = matrix[:4] @ bottom + build_regressors(4, 25), bottom
    values = y.__array_namespace__().concat(values)
    return matrix, values[:, -5:], values[:, :-5]


def build_statsmodels_calls():
    import scipy.stats
    from statsmodels.stats.diagnostic import acorr_ljungbox
    from statsmodels.stats.stattools import jarque_bera
    from statsmodels.tsa import stattools
    from statsmodels.tsa.seasonal import STL
    from statsmodels.tsa.statespace.mlemodel import MLEModel
    from statsmodels.tsa.statespace.structural import UnobservedComponents
    from statsmodels.tsa.statespace.tools import diff

    def structural(y):
        return UnobservedComponents(y, "lltrend", seasonal=PERIOD, use_exact_diffuse=True)

    def space(y):
        start = {"initial_state": np.zeros(3), "initial_state_cov": np.eye(3)}
        ssm = MLEModel(y, 3, initialization="known", **start).ssm
        ssm["transition"], ssm["design"], ssm["obs_cov"] = TRANSITION, LOADINGS, np.eye(1)
        ssm["selection"] = ssm["state_cov"] = np.eye(3)
        return ssm

    like_r = {"seasonal": 11, "seasonal_deg": 0, "seasonal_jump": 2, "trend_jump": 3}
    return {
        "stats.acf": lambda y: stattools.acf(y, nlags=LAGS, fft=len(y) > 1000),
        "stats.pacf": lambda y: stattools.pacf(y, LAGS, method="ldb"),
        "stats.ccf": lambda y: stattools.ccf(y, y, adjusted=False, fft=len(y) > 1000),
        "stats.adf": stattools.adfuller,
        "stats.kpss": lambda y: stattools.kpss(y, nlags=int(4 * (len(y) / 100) ** 0.25)),
        "stats.stl": lambda y: STL(y, PERIOD, low_pass_jump=2, **like_r).fit(inner_iter=2),
        "stats.ljung_box": lambda y: acorr_ljungbox(y, [LAGS]),
        "stats.shapiro_wilk": lambda y: scipy.stats.shapiro(y[:5000]),
        "stats.jarque_bera": jarque_bera,
        "stats.difference": lambda y: diff(y, 1, 1, PERIOD),
        "var.fit": lambda y: forecast_series(2, False, HORIZON, y.reshape(-1, 2)),
        "kalman.loglik": lambda y: space(y).loglike(),
        "kalman.filter": lambda y: space(y).filter(),
        "kalman.smooth": lambda y: space(y).smooth(smoother_output=3),
        "kalman.forecast": lambda y: space(y).filter().predict(len(y), len(y) + HORIZON),
        "kalman.simulate": lambda y: space(y).simulate(len(y)),
        "kalman.sample_states": lambda y: space(y).simulation_smoother(1).simulate(),
        "dlm.fit": lambda y: structural(y).fit(disp=False, return_params=True),
        "dlm.loglik": lambda y: structural(y).loglike(VARIANCES),
        "dlm.residuals": lambda y: structural(y).filter(VARIANCES, return_ssm=True),
        "dlm.decompose": lambda y: structural(y).smooth(VARIANCES, return_ssm=True),
        "dlm.forecast": lambda y: (
            structural(y).filter(VARIANCES, return_ssm=True).predict(len(y), len(y) + HORIZON)
        ),
    }


def build_hmmlearn_calls():
    from hmmlearn.hmm import GaussianHMM

    model = GaussianHMM(len(MEANS), implementation="scaling")
    model.startprob_, model.transmat_, model.means_ = np.full(4, 0.25), MOVES, MEANS
    model.n_features, model.covars_ = 1, np.ones((4, 1))
    # Its default of 10 iterations stops short of the optimum.
    fit_options = {"n_iter": 1000, "tol": 1e-5, "implementation": "scaling", "random_state": 0}
    return {
        "hmm.fit": lambda y: GaussianHMM(2, **fit_options).fit(y[:, None]),
        "hmm.loglik": lambda y: model.score(y[:, None]),
        "hmm.marginals": lambda y: model.predict_proba(y[:, None]),
        "hmm.decode": lambda y: model.decode(y[:, None]),
        "hmm.simulate": lambda y: model.sample(len(y)),
    }


def build_statsforecast_calls():
    import pandas as pd
    from statsforecast import StatsForecast
    from statsforecast.models import ARIMA, AutoARIMA, AutoETS, Naive
    from statsforecast.utils import ConformalIntervals

    model = ARIMA((0, 1, 1), PERIOD, (0, 1, 1))

    def library(y):
        table = pd.DataFrame({"unique_id": 0, "ds": np.arange(len(y)), "y": y})
        return StatsForecast([model], 1), table

    def forecast(y):
        peer, table = library(y)
        return peer.forecast(df=table, h=HORIZON, level=[80, 95])

    def backtest(y):
        peer, table = library(y)
        return peer.cross_validation(HORIZON, table, 3, HORIZON, level=[80, 95])

    def forecast_with(name, y, period=PERIOD):
        return forecasters.forecast_series(name, period, HORIZON, y)

    def forecast_with_three_models(y):
        arima = AutoARIMA(season_length=PERIOD).forecast(y, HORIZON, level=[95])
        return arima, forecast_with("ets", y), forecast_with("theta", y)

    def fit_transfer(y):
        x = build_regressors(len(y), 1)[:, 0]
        return ARIMA((1, 0, 0)).fit(y[2:], np.stack([x[2:], x[1:-1], x[:-2]], 1))

    conformal = Naive(prediction_intervals=ConformalIntervals(39, 2))
    return {
        "sarima.fit": model.fit,
        "transfer.fit": fit_transfer,
        "ets.fit": lambda y: AutoETS(PERIOD, "AAA", False).forecast(y, HORIZON, level=[95]),
        "ets.auto": lambda y: forecast_with("ets", y + 20),
        "theta.fit": lambda y: forecast_with("theta", y + 20),
        "mstl.fit": lambda y: forecast_with("mstl", y, PERIODS),
        "intermittent.fit": lambda y: forecast_with("imapa", (y > 1) * y),
        "baselines.fit_drift": lambda y: forecast_with("drift", y),
        "conformal.fit": lambda y: conformal.forecast(y, 2, level=[95]),
        "ensemble.auto": lambda y: forecast_with_three_models(y + 20),
        "frames.fit": lambda y: StatsForecast.fit(*library(y)),
        "frames.forecast": forecast,
        "frames.backtest": backtest,
    }


def build_crfsuite_calls():
    import pycrfsuite

    trainer, tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    for sequence in zip(*build_corpus(generate_series(20, 150)), strict=True):
        trainer.append(*sequence)
    with tempfile.TemporaryDirectory() as directory:
        trainer.train(f"{directory}/model")
        tagger.open(f"{directory}/model")
    get_corpus = cache_by_shape(build_corpus)
    return {"crf.predict": lambda y: tagger.tag(get_corpus(y)[0][0])}


def build_pyrenn_calls():
    import pyrenn

    def fit(y):
        inputs, network = np.array([y[1:-1], y[:-2]]), pyrenn.CreateNN([2, 3, 1])
        with contextlib.redirect_stdout(io.StringIO()):
            pyrenn.train_LM(inputs, y[2:], network, k_max=NARX_STEPS, E_stop=0)

    return {"narx.fit": fit}


def build_numpy_calls():
    return {"linear.fit": lambda y: np.linalg.lstsq(build_regressors(y.shape[-1], 8), y.T)}


def build_torch_calls():
    import torch

    lstm = torch.nn.LSTM(LSTM_CHANNELS, LSTM_CHANNELS, batch_first=True)
    project, readout = torch.nn.Linear(1, LSTM_CHANNELS), torch.nn.Linear(LSTM_CHANNELS, 1)

    def run_lstm(y):
        return readout(lstm(project(torch.tensor(y[..., None], dtype=torch.float32)))[0])

    return {"nn.StackedLSTM": torch.no_grad()(run_lstm)}


def build_torchcrf_calls():
    import torch
    import torchcrf

    layer = torchcrf.CRF(len(MEANS), batch_first=True).double()

    def compute_normalizer(y):
        scores = torch.tensor(build_scores(y)[0]).transpose(0, 1)
        return layer._compute_normalizer(scores, torch.ones(scores.shape[:2], dtype=bool))

    calls = {
        "chain.log_partition": compute_normalizer,
        "chain.viterbi": lambda y: layer.decode(torch.tensor(build_scores(y)[0])),
    }
    return {name: torch.no_grad()(call) for name, call in calls.items()}


def build_dynamax_calls():
    import jax
    from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode

    from bench.families.nonlinear import GAUSSIAN_MODELS, run_dynamax

    def apply_to_chain(function, y):
        return function(np.full(4, 0.25), jax.numpy.asarray(MOVES), build_scores(y)[0])

    def compile_call(call):
        return jax.enable_x64(True)(jax.jit(jax.vmap(call)))

    pendulum = GAUSSIAN_MODELS["pendulum"]
    calls = {
        "nonlinear.filter": lambda y: run_dynamax("extended", pendulum, y[:, None] / 4),
        "chain.log_partition": lambda y: apply_to_chain(hmm_filter, y).marginal_loglik,
        "chain.viterbi": functools.partial(apply_to_chain, hmm_posterior_mode),
    }
    return {name: compile_call(call) for name, call in calls.items()}


def build_hierarchicalforecast_calls():
    from hierarchicalforecast.methods import MinTrace

    def reconcile(y):
        matrix, mean, residuals = build_hierarchy(y)
        history = {"y_insample": residuals, "y_hat_insample": 0 * residuals}
        return MinTrace("mint_shrink").fit_predict(matrix, mean, **history)

    return {"hierarchy.reconcile": reconcile}


@functools.cache
def build_looped_calls():
    """For each installed peer that takes one series, its calls by the name of the jts function."""
    peers = {
        "statsmodels": build_statsmodels_calls,
        "hmmlearn": build_hmmlearn_calls,
        "statsforecast": build_statsforecast_calls,
        "pycrfsuite": build_crfsuite_calls,
        "pyrenn": build_pyrenn_calls,
    }
    return {name: build() for name, build in peers.items() if installed(name)}


@functools.cache
def build_batched_calls():
    """The same for the peers that take a whole panel."""
    peers = {
        "numpy": build_numpy_calls,
        "torch": build_torch_calls,
        "torchcrf": build_torchcrf_calls,
        "dynamax": build_dynamax_calls,
        "hierarchicalforecast": build_hierarchicalforecast_calls,
    }
    return {name: build() for name, build in peers.items() if installed(name)}


def build_r_calls():
    """R's call for each function, on a series `y`."""
    airline = "y, c(0, 1, 1), c(0, 1, 1)"
    fixed_fit = (
        f"arima({airline}, fixed = c({MA}, {SEASONAL_MA}), transform.pars = FALSE, method = 'ML')"
    )
    return {
        "stats.acf": f"acf(y, {LAGS}, plot = FALSE)",
        "stats.pacf": f"pacf(y, {LAGS}, plot = FALSE)",
        "stats.ccf": f"ccf(y, y, {LAGS}, plot = FALSE)",
        "stats.adf": "urca::ur.df(y, 'drift', trunc(12 * (length(y) / 100)^0.25), 'AIC')",
        "stats.kpss": "urca::ur.kpss(y)",
        "stats.phillips_perron": "PP.test(y)",
        "stats.ndiffs": "ndiffs(y)",
        "stats.nsdiffs": "nsdiffs(y)",
        "stats.stl": "stl(y, 11)",
        "stats.mstl": f"mstl(msts(y, c{PERIODS}))",
        "stats.ljung_box": f"Box.test(y, {LAGS}, 'Ljung-Box')",
        "stats.shapiro_wilk": "shapiro.test(y[1:min(length(y), 5000)])",
        "stats.jarque_bera": "tseries::jarque.bera.test(y)",
        "stats.box_cox": "BoxCox(y + 1e3, 0.3)",
        "stats.box_cox_lambda": "BoxCox.lambda(y + 1e3)",
        "stats.interpolate": "na.interp(replace(y, seq(4, length(y), 17), NA))",
        "stats.difference": f"diff(diff(y, {PERIOD}))",
        "stats.mase": f"{{ y <- c(y); mean(abs(y - rev(y))) / mean(abs(diff(y, {PERIOD}))) }}",
        "sarima.fit": f"arima({airline})",
        "sarima.auto": "auto.arima(y)",
        "ets.fit": f"forecast(ets(y, 'AAA', FALSE), {HORIZON}, level = 95)",
        "sarima.loglik": f"{fixed_fit}$loglik",
        "sarima.residuals": f"{fixed_fit}$residuals",
        "sarima.forecast": f"predict({fixed_fit}, {HORIZON})",
        "sarima.simulate": (
            f"diffinv(diffinv(c(arima.sim(list(ma = c({MA}, rep(0, {PERIOD - 2}), {SEASONAL_MA}, "
            f"{MA * SEASONAL_MA})), length(y))), {PERIOD}))"
        ),
    }
