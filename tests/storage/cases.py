"""An object of every class that can be saved: how to make it, and how to put it to work.

Frozen answers depend on the data and the uses here, so add to them but do not change them.
"""

import collections
import datetime
import decimal
import functools
import uuid
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import jts
from jts import chain, crf, dlm, hmm, kalman, linear, narx, nn, optimize, sarima, stats

FIXTURES = Path(__file__).parent / "fixtures"
_TABLE = np.genfromtxt(FIXTURES.parents[1] / "small_series.csv", delimiter=",", names=True)[:24]
E, A, B, X1, X2 = (_TABLE[name].copy() for name in ("e", "A", "B", "x1", "x2"))
X = np.stack([X1, X2], -1)
PANEL = np.stack([A, B])
COUNTS = (E > 0).astype(int) + (X1 > 0)
UNUSUAL_TEXT = ["line\nbreak", "key:value", "trailing ", "日本語"]
SENTENCES = [
    [[UNUSUAL_TEXT[i], "bias"] for i in order] for order in ([0, 1, 2, 3], [3, 1, 0], [2, 2])
]
TAGS = [[token[0] for token in sentence] for sentence in SENTENCES]
BIO = ["O", "B-NP", "I-NP"]


def key():
    return jax.random.key(0)


def fit_narx():
    return narx.fit(E, X1, hidden=(2,), restarts=0, key=key())


def build_narx_auto_fit():
    """The result type of `narx.auto`, without the seconds that its search takes."""
    choices = {"horizon": np.array(64, np.int32), "width": np.array(2, np.int32)}
    errors = {"validation_error": np.array(0.5), "linear_validation_error": np.array(0.75)}
    return narx.AutoFit(**vars(fit_narx()) | choices | errors)


def build_plain_data():
    return {
        "scalars": [
            None,
            True,
            2**70,
            -0.0,
            0.1,
            float("inf"),
            1 - 2j,
            b"\0\xff",
            *UNUSUAL_TEXT,
            "\udc80",
        ],
        "stamps": (datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, 1, 2, 3, 4)),
        "ids": np.array([decimal.Decimal("1.10"), uuid.UUID(int=7), "x", None], object),
        "keys": collections.OrderedDict({2: "b", (1, "a"): [], None: ()}),
        "numpy": [
            np.array([0.1, np.nan]),
            np.int8(3),
            np.array(UNUSUAL_TEXT),
            np.array(["2024"], "M8[D]"),
        ],
        "jax": [jnp.arange(3), jnp.array([0.1, 3e38], jnp.bfloat16), jax.random.split(key())],
        "enums": [jts.Status.TOO_SHORT, sarima.Verdict.FAILED, linear.Kind(0)],
    }


def build_level_model(params):
    return kalman.StateSpace([[1.0]], jnp.exp(params).reshape(1, 1), [[1.0]], [[1.0]])


def build_streaming_pair():
    model = kalman.StateSpace([[1.0, 1], [0, 1]], np.eye(2), [[1.0, 0]], [[2.0]])
    return model, kalman.filter(model, B[:1])  # The slope is still diffuse.


def build_structural_model():
    model = dlm.Trend(damping=0.9) + dlm.Seasonal(4, harmonics=1) + dlm.Cycle(7.0) + dlm.AR(1)
    return (
        model
        + dlm.Regression(2, varying=True)
        + dlm.Intervention(9)
        + dlm.Noise(name=UNUSUAL_TEXT[3])
    )


def build_two_state_hmm(emission):
    return hmm.HMM([0.4, 0.6], [[0.9, 0.1], [0.3, 0.7]], emission)


def compute_network_loss(model, xs, ys):
    return jnp.mean((model(xs) - ys) ** 2)


def run_training():
    data = X.reshape(4, 6, 2), E.reshape(4, 6, 1)
    model = nn.StackedRNN(2, 1, 2, 1, key=key())
    return nn.train(compute_network_loss, model, *data, steps=3, batch_size=2, validation=data)


def fit_table():
    days = pd.date_range("2024-03-01", periods=24, tz="Europe/Paris")
    ids = pd.Categorical(np.repeat(UNUSUAL_TEXT[2:], 24))
    table = pd.DataFrame({"unique_id": ids, "ds": days.append(days), "y": PANEL.ravel()})
    return jts.frames.fit(table, order=(1, 0, 0))


def fit_totals():
    days = np.tile(pd.date_range("2024-03-01", periods=24), 2)
    table = pd.DataFrame(
        {"store": 7, "item": np.repeat(["a", "b"], 24), "ds": days, "y": PANEL.ravel()}
    )
    models = {"naive": jts.baselines.fit_naive, "mean": jts.baselines.fit_mean}
    return jts.frames.select_models(table, 1, id_col=["store", "item"], totals=[[]], model=models)


def forecast_table(fit):
    table = fit.forecast(2)
    return table["forecast"].to_numpy(), [str(v) for v in (*table["unique_id"], *table["ds"])]


def build_results():
    model, y = build_streaming_pair()[0], B[:3]
    tagger = MAKERS["crf_tagger"]()
    return [
        jts.backtest(lambda y: y[:, -1:], lambda last, y, horizon: last, B[:6], 1, origins=2),
        sarima.roots(sarima.SARIMA(ar=[0.5, -0.6])),
        kalman.smooth(model, y),
        kalman.simulate(
            kalman.StateSpace([[0.5]], [[1.0]], [[1.0]], [[1.0]], start="stationary"), 2, key=key()
        ),
        hmm.simulate(build_two_state_hmm(hmm.Poisson([1.0, 4.0])), 2, key=key()),
        chain.viterbi(X[:3], np.eye(2)),
        crf.bio(BIO),
        crf.chunk_f1([BIO], [BIO]),
        crf.nbest(tagger, SENTENCES[2:], 1),
        crf.strongest_weights(tagger, 1),
        linear.solve(X[:2], E[:2]),
        nn.StackedLSTM(2, 1, 2, 1, key=key()).initial_state(1),
        optimize.minimize(lambda x: (x - 1) ** 2, 0.0, optimizer=optax.sgd(0.5), max_steps=3),
        stats.correlogram(A, 2),
        stats.kpss(A),
        stats.stl(A[:9], 3),
    ]


def fit_ensemble():
    """A conformal ensemble of a pooled network, and its forecasts."""
    members = [functools.partial(jts.pooled.fit, steps=2), jts.baselines.fit_naive]
    fit = jts.ensemble.auto(PANEL, members=members)
    past = jts.backtest(jts.baselines.fit_naive, jts.forecast, PANEL, 2)
    model = jts.conformal.calibrate(fit, past)
    return model, jts.forecast(fit, PANEL, 2), jts.forecast(model, PANEL, 2)


def build_mixture():
    components = [
        jts.Forecast.normal(E[:2], 1.0, box_cox=0.0),
        jts.Forecast.from_paths(PANEL),
        jts.Forecast.from_quantiles([0.1, 0.5, 0.9], PANEL[:, :3]),
    ]
    return jts.Forecast.from_mixture(components)


def build_network_case(cls, *sizes, **options):
    return lambda: cls(2, 1, 2, *sizes, key=key(), **options), lambda model: model(X[:3])


def build_emission_case(emission, y):
    return lambda: build_two_state_hmm(emission), lambda model: hmm.loglik(model, y)


def build_forecaster_case(make):
    return make, lambda models: [jts.forecast(model, B, 2).interval() for model in models]


def build_nonlinear_model():
    transition = jax.tree_util.Partial(jnp.multiply, 0.8)
    return jts.nonlinear.StateSpace(transition, [[1.0]], jnp.tanh, [[0.5]], [0.0], [[1.0]])


def filter_nonlinear_model():
    model, method = build_nonlinear_model(), jts.nonlinear.Particle(4)
    particles = jts.nonlinear.filter(model, E[:3], method=method, key=key())
    return model, jts.nonlinear.filter(model, E[:3]), particles


# The `like` of each file that holds functions.
LIKES = {"nonlinear": {"saved": (build_nonlinear_model(),)}}
_CASES = {
    "plain_data": (build_plain_data, lambda data: len(data)),
    "results": (build_results, lambda results: (results[0].actual, tuple(results[-2]))),
    "forecasts": (
        lambda: [jts.Forecast.normal(E[:2], A[:2], box_cox=0.0), jts.Forecast.from_paths(PANEL)],
        lambda forecasts: [forecast.interval() for forecast in forecasts],
    ),
    "mixture": (build_mixture, lambda forecast: forecast.interval()),
    "reconciled": (
        lambda: jts.hierarchy.reconcile(
            jts.Forecast.normal(A[:3, None], 900.0), [[1, 1], [1, 0], [0, 1]], nonnegative=True
        ),
        lambda forecast: forecast.interval(),
    ),
    "mstl_decomposition": (lambda: stats.mstl(A, (2, 3)), lambda parts: parts.seasons),
    "baselines": build_forecaster_case(
        lambda: [jts.baselines.fit_drift(B), jts.baselines.fit_mean(B)]
    ),
    "theta": build_forecaster_case(lambda: [jts.theta.Theta(0.4, 0.6, 0.1, 0.5, 1.0, period=4)]),
    "intermittent": build_forecaster_case(
        lambda: [jts.intermittent.Aggregation([0.1, 0.2], [1, 3], 0.5)]
    ),
    "mstl": build_forecaster_case(
        lambda: [jts.mstl.MSTL(jts.intermittent.Croston(), [1], periods=(3,))]
    ),
    "shifted_demand": (
        lambda: jts.mstl.Shifted(jts.intermittent.HurdleLogNormal(E**0 / 2, A, E**2), B),
        lambda distribution: distribution.quantile(np.array(0.9)),
    ),
    "ensemble": (
        fit_ensemble,
        lambda pair: [jts.forecast(m, PANEL, 2).interval(0.5) for m in (pair[0], pair[0].model)],
    ),
    "sarima_fit": (
        lambda: sarima.fit(B, (1, 1, 1), (1, 0, 1), 4, constant=True, x=X, box_cox=0.5),
        lambda fit: (str(fit.model), fit.aicc, sarima.loglik(fit.model, B, X)),
    ),
    "sarima_batch": (
        lambda: sarima.fit(PANEL, (1, 0, 0)),
        lambda fit: sarima.forecast(fit.model, PANEL, 2).interval(),
    ),
    "sarima_auto": (
        lambda: sarima.auto(PANEL, max_order=(1, 1, 1), candidates=True),
        lambda fit: (str(fit[1].model), str(fit[1].candidates), sarima.loglik(fit.model, PANEL)),
    ),
    "transfer_fit": (
        lambda: jts.transfer.fit(A, X1, delay=1, denominator_order=1),
        lambda fit: (fit.model.label, jts.transfer.loglik(fit, A, X1)),
    ),
    "var_auto": (
        lambda: jts.var.auto(np.stack([X, X.cumsum(0)]), 1),
        lambda fit: (fit.aicc, jts.var.forecast(fit[1], X.cumsum(0), 2).interval()),
    ),
    "ets_auto": (
        lambda: (fit := jts.ets.auto(PANEL), fit[1], jts.ets.decompose(fit, PANEL)),
        lambda fits: (str(fits[1].model), jts.forecast(fits[0], PANEL, 2).interval()),
    ),
    "kalman_fit": (
        lambda: kalman.fit(build_level_model, 0.0, B),
        lambda fit: (fit.model, fit.bic),
    ),
    "kalman_stream": (
        build_streaming_pair,
        lambda pair: kalman.step(pair[0], pair[1].state, B[1:2]).mean,
    ),
    "nonlinear": (filter_nonlinear_model, lambda saved: jts.nonlinear.loglik(saved[0], E)),
    "dlm": (build_structural_model, lambda model: (model.names, dlm.loglik(model, B, X))),
    "dlm_anchored_fit": (
        lambda: dlm.fit(dlm.Level() + dlm.Intervention(-9) + dlm.Noise(), PANEL),
        lambda fit: (fit.aic, dlm.loglik(fit[0].model, A)),
    ),
    "dlm_counts": (
        lambda: dlm.Level(0.1) + dlm.NegativeBinomial(0.2, exposure=2),
        lambda model: dlm.loglik(model, np.abs(A).round()),
    ),
    "count_forecast": (
        lambda: jts.forecast(dlm.Level(0.1) + dlm.Poisson(), np.abs(A).round(), 2),
        lambda forecast: forecast.cdf(50),
    ),
    "count_families": (
        lambda: [dlm.Poisson(exposure=2), dlm.Binomial(trials="x")],
        lambda families: [(dlm.Level(0.1) + family).label for family in families],
    ),
    "diagnostics": (
        lambda: (
            dlm.diagnose_residuals(E),
            kalman.smooth_disturbances(build_streaming_pair()[0], B[:3]),
        ),
        lambda saved: (saved[0].normality.pvalue, saved[1].observation.mean),
    ),
    "dlm_fit": (
        lambda: dlm.fit(dlm.Level() + dlm.Noise(), PANEL),
        lambda fit: dlm.loglik(fit[0].model, A),
    ),
    "uncertainty": (
        lambda: optimize.estimate_uncertainty(
            lambda model, y: jnp.sum((y - model["level"]) ** 2), {"level": A.mean()}, A
        ),
        lambda uncertainty: uncertainty.stderr["level"],
    ),
    "hmm_fit": (
        lambda: hmm.fit(build_two_state_hmm(hmm.Gaussian([-1.0, 1.0], 1.0)), E, tolerance=1e-2),
        lambda fit: hmm.loglik(fit.model, E),
    ),
    "hmm_categorical": build_emission_case(
        hmm.Categorical([[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]]), COUNTS
    ),
    "hmm_poisson": build_emission_case(hmm.Poisson([0.5, 2.0]), COUNTS),
    "hmm_full_gaussian": build_emission_case(hmm.FullGaussian(np.eye(2), [np.eye(2) + 0.5] * 2), X),
    "hmm_mixture": build_emission_case(
        hmm.Mixture(np.eye(2) / 2 + 0.25, hmm.Poisson([1, 2, 3, 4])), COUNTS
    ),
    "hmm_switching": (
        lambda: (
            model := hmm.SwitchingRegression([[0.9, 0.1], [0.3, 0.7]], mean=[-1, 1], ar=0.5),
            jts.forecast(model, E, 2),
        ),
        lambda pair: (pair[0].shared, jts.forecast(pair[0], A, 2).mean, pair[1].interval()),
    ),
    "crf_layer": (
        lambda: crf.CRF(3, allowed=crf.bio(BIO), key=key()),
        lambda layer: layer.marginals(E[:9].reshape(3, 3)),
    ),
    "crf_tagger": (
        lambda: crf.fit(SENTENCES, TAGS, l2=0.1),
        lambda fit: (
            crf.predict(fit, SENTENCES),
            [tuple(weight) for weight in crf.strongest_weights(fit, None, label=UNUSUAL_TEXT[0])],
        ),
    ),
    "linear": (lambda: linear.fit(X, A), lambda fit: linear.predict(fit, X[:2])),
    "least_squares": (
        lambda: optimize.least_squares(lambda model, x, y: x @ model - y, np.zeros(2), X, E),
        lambda fit: X[:2] @ fit.model,
    ),
    "narx_fit": (fit_narx, lambda fit: narx.predict(fit.model, E, X1)),
    "narx_auto_fit": (build_narx_auto_fit, lambda fit: narx.predict(fit.model, E, X1)),
    "tensorized_lstm": build_network_case(nn.TensorizedLSTM, 2),
    "tensorized_rnn": build_network_case(nn.TensorizedRNN, 2),
    "stacked_lstm": build_network_case(nn.StackedLSTM, 2),
    "bidirectional": (
        lambda: nn.Bidirectional(
            nn.StackedRNN(2, 1, 2, 1, key=key()), nn.StackedCell(2, 2, 1, key=key())
        ),
        lambda model: model(X[:3]),
    ),
    "training": (run_training, lambda fit: (fit.model(X[:3]), fit.history["loss"])),
    "frames_totals": (fit_totals, lambda fit: fit.forecast(1)["hi-80"].to_numpy()),
    "frames_fit": (fit_table, forecast_table),
}
MAKERS = {name: make for name, (make, _) in _CASES.items()}
USES = {name: use for name, (_, use) in _CASES.items()}
