"""An entry for every public name. `entry.py` says what the clauses and the fields mean."""

import functools

import jax
import numpy as np

import jts
from jts._core.arrays import get_namespace
from tests.contract import inputs
from tests.contract.entry import TRACED, Entry, exempt_clauses, keep_clauses
from tests.contract.inputs import (
    COLUMN,
    COMPLETE,
    DESIGN,
    HORIZON,
    LABELS,
    OTHER,
    SCORES,
    SEASONS,
    TAGS,
    TOKENS,
    X_FUTURE,
    X,
    Y,
    draw_normal,
    make_key,
)

FIT = exempt_clauses("this fit is not differentiable", "grad")
DISCRETE = exempt_clauses("its results are integers", "grad", "float64")
TIMELESS = exempt_clauses("it takes no series to pad", "padding")
RANDOM = exempt_clauses(
    "a draw depends on its index in the batch, and on the length", "loop", "padding"
)
RANDOM |= exempt_clauses("float32 draws other random numbers", "float32")
FOLLOWS = exempt_clauses("it follows the dtype of its inputs", "float64")
ANY_TREE = exempt_clauses("any pytree is a model", "messages")
CALLERS_NAN = exempt_clauses("the caller's own function says what NaN means", "padding")
RESULT = exempt_clauses("a result, which the entry of the function that returns it checks")
CONSTRUCTOR = keep_clauses("messages", rest="it builds an object, which other entries put to work")
TEXT = keep_clauses("messages", rest="it reads or writes text, on the host")


def build_entries(module, names, *args, **fields):
    """The same entry for several names. A comma separates them."""
    for name in names.split(", "):
        yield Entry(f"{module}.{name}".lstrip("."), *args, **fields)


def select_result(part, function):
    """The function, returning only a part of its result."""
    return functools.wraps(function)(lambda **arguments: part(function(**arguments)))


def build_top_level_entries():
    def fit_mean(y):
        return (y.sum(-1), y[..., -1])

    def forecast_mean(model, y, horizon):
        return (model[0] / 20 + model[1])[..., None] * np.ones(horizon, y.dtype)

    def extract_forecasts(result):
        return result.forecast.mean, result.actual, result.status

    def compute_interval(mean, variance, level):
        return jts.Forecast.normal(mean, variance, box_cox=0.5).interval(level)

    model = {"model": jts.sarima.SARIMA(ar=np.array([[0.5], [-0.3], [0.8]]), sigma2=np.ones(3))}
    ahead = {"horizon": HORIZON}
    yield Entry(
        "forecast",
        model | {"y": COMPLETE},
        ahead,
        call=select_result(lambda f: f.interval(), jts.forecast),
    )
    yield Entry("predict_in_sample", model | {"y": COMPLETE})
    draws = keep_clauses(
        "messages", "float64", "recompile", rest="each family's entry checks its draws"
    )
    yield Entry(
        "sample_paths",
        model | {"y": COMPLETE},
        ahead | {"paths": 2},
        draws,
        make_key,
    )
    yield Entry("summary", {}, {"fit": jts.sarima.SARIMA([0.5])}, TEXT, free=("x",))
    described = {"fit": jts.sarima.SARIMA([0.5])}
    yield Entry("tabulate_parameters", {}, described, TEXT, free=("x",))
    scored = jts.Fit(None, *map(np.array, (1.0, 0, 0, -1.0, 9, 1)))
    yield Entry("compare_fits", {}, {"fits": {"first": scored}}, TEXT)
    yield from build_entries(
        "", "Distribution, Forecaster", exempt=exempt_clauses("it is abstract")
    )
    yield Entry("Shared", exempt=RESULT)
    rolling = {"fit": fit_mean, "forecast": forecast_mean, "horizon": HORIZON, "window": 8}
    yield Entry(
        "backtest", {"y": COMPLETE}, rolling, call=select_result(extract_forecasts, jts.backtest)
    )
    yield Entry(
        "Forecast interval",
        {"mean": COMPLETE, "variance": SEASONS},
        {"level": 0.8},
        TIMELESS,
        call=compute_interval,
        free=("mean", "variance"),
    )
    yield Entry("unconstrain", {"model": inputs.STATE_SPACE}, {}, TIMELESS | ANY_TREE)
    yield Entry("constrain", {"free": jts.unconstrain(inputs.HMM)}, {}, TIMELESS | ANY_TREE)
    yield Entry(
        "stack",
        {"first": COMPLETE, "second": OTHER[:, 3:]},
        exempt=TIMELESS
        | exempt_clauses("it makes the batch", "loop", "neighbours", "vmap", "grad", "messages"),
        call=lambda first, second: jts.stack([first[0], second[0]]),
    )
    yield Entry("stack refusals", {}, {"series": [[1.0], [2.0, 3.0]]}, CONSTRUCTOR)
    text = (("path", "nonsense"),)
    files = keep_clauses("messages", rest="it moves arrays to and from files, unchanged")
    yield Entry("save", {}, {"path": 3, "tree": 1}, files, free=("tree",), allows=text)
    yield Entry("load", {}, {"path": 3}, files, free=("like",), allows=text)
    yield from build_entries("", "Backtest, Fit, Status, SeriesWarning", exempt=RESULT)


def build_stats_entries():
    y, seasons = {"y": Y}, {"y": inputs.insert_gap(SEASONS)}
    yield from build_entries(
        "stats", "acf, pacf, correlogram, ljung_box, box_pierce", y, {"lags": 3}
    )
    yield from build_entries(
        "stats", "kpss, phillips_perron, jarque_bera, shapiro_wilk, difference", y
    )
    yield Entry("stats.adf", y, {"max_lags": 1})
    yield Entry("stats.ccf", {"x": OTHER, "y": Y}, {"lags": 2})
    yield Entry("stats.ndiffs", y, {}, DISCRETE)
    yield Entry("stats.interpolate", y)
    yield Entry("stats.stl", seasons, {"period": 4})
    yield Entry("stats.mstl", seasons, {"periods": (3, 4)})
    yield Entry("stats.seasonal_strength", seasons, {"period": 4})
    yield Entry("stats.nsdiffs", seasons, {"period": 4}, DISCRETE)
    yield Entry("stats.box_cox_lambda", seasons, {"period": 4}, FIT, searches=True)
    affine = exempt_clauses("The transform subtracts 1, by definition.", "units")
    powers = y | {"power": inputs.vary_by_series(0.5)}
    yield from build_entries("stats", "box_cox, inverse_box_cox", powers, exempt=affine)
    yield Entry("stats.undifference", {"changes": draw_normal(3), "history": Y}, timed=("history",))
    pair, timed = {"actual": Y, "forecast": OTHER}, ("actual", "forecast", "lower", "upper")
    yield from build_entries(
        "stats", "mae, rmse, smape, wape, bias", pair, timed=timed, free=("forecast",)
    )
    scaled = pair | {"history": SEASONS}
    yield from build_entries("stats", "mase, rmsse", scaled, timed=("history",), free=("forecast",))
    yield Entry("stats.pinball_loss", pair, {"probability": 0.8}, timed=timed, free=("forecast",))
    predicted = {"actual": Y, "forecast": jts.Forecast.normal(np.nan_to_num(OTHER), 2.0)}
    yield Entry(
        "stats.crps", predicted, {}, TIMELESS | exempt_clauses("it takes a Forecast", "units")
    )
    yield Entry(
        "stats.coverage",
        {"actual": Y, "lower": OTHER - 1, "upper": OTHER + 1},
        exempt=exempt_clauses("a count has no slope", "grad"),
        timed=timed,
        free=("lower", "upper"),
    )
    waves = {"length": 5, "period": 7.5, "harmonics": 2}
    yield Entry("stats.fourier", {"start": inputs.vary_by_series(10.0)}, waves, TIMELESS)
    yield from build_entries(
        "stats", "Correlogram, Decomposition, MSTLDecomposition, TestResult", exempt=RESULT
    )


def build_sarima_entries():
    model = {"model": inputs.SARIMA}
    data = model | {"y": Y, "x": X}
    yield from build_entries("sarima", "loglik, residuals, fitted", data)
    yield Entry("sarima.forecast", data | {"x_future": X_FUTURE}, {"horizon": HORIZON})
    yield Entry("sarima.simulate", model | {"x": X}, {"steps": X.shape[1]}, RANDOM, make_key)
    yield from build_entries("sarima", "acf, ar_weights, ma_weights", model, {"lags": 3}, TIMELESS)
    yield Entry(
        "sarima.stderr",
        {
            "model": jts.sarima.SARIMA(
                inputs.vary_by_series([0.5]), sigma2=inputs.vary_by_series(0.8)
            ),
            "y": COMPLETE - 10,
        },
        exempt=exempt_clauses("its derivative is of the third order, and slow to compile", "grad"),
    )
    yield Entry("sarima.fit", {"y": COMPLETE}, {"order": (1, 1, 0)}, searches=True)
    yield Entry(
        "sarima.auto",
        {"y": COMPLETE},
        {"max_order": (1, 1, 0)},
        call=select_result(extract_scores, jts.sarima.auto),
        searches=True,
    )
    to_host = exempt_clauses("eigenvalues do not lower, so it runs on the host", *TRACED)
    yield Entry("sarima.roots", model, {}, TIMELESS | to_host)
    yield Entry("sarima.summary", {}, {"fit": jts.sarima.SARIMA([0.5])}, TEXT, free=("x", "fixed"))
    yield Entry("sarima.SARIMA", {}, {"ar": [0.5]}, CONSTRUCTOR)
    yield from build_entries(
        "sarima", "AutoFit, Candidates, Roots, SARIMAPanel, Verdict", exempt=RESULT
    )


def build_ets_entries():
    data = {"model": inputs.ETS, "y": Y, "x": X}
    yield from build_entries("ets", "loglik, decompose", data)
    yield Entry("forecast ets", data | {"x_future": X_FUTURE}, {"horizon": HORIZON})
    yield Entry("ets.fit", {"y": COMPLETE}, {"form": "MAN"}, searches=True)
    yield Entry(
        "ets.auto", {"y": COMPLETE}, call=select_result(extract_scores, jts.ets.auto), searches=True
    )
    yield Entry("ets.ETS", {}, {"form": "ANN", "alpha": 0.5, "initial_level": 1.0}, CONSTRUCTOR)
    yield from build_entries("ets", "AutoFit, Components, ETSPanel", exempt=RESULT)


def extract_scores(fit):
    """One series' model has its own order and a panel's is padded, so compare the rest."""
    return fit.loglik, fit.num_params, fit.nobs, fit.status, fit.model.sigma2


def extract_moments(filtered):
    """What a filter defines: not the form of its state, nor moments that are still diffuse."""
    xp = get_namespace(filtered)
    known = xp.isfinite(filtered.cov).all((-2, -1))[..., None]
    defined = {
        "mean": xp.where(known, filtered.mean, xp.nan),
        "cov": xp.where(known[..., None], filtered.cov, xp.nan),
        "prediction": xp.where(filtered.prediction_variance < xp.inf, filtered.prediction, xp.nan),
    }
    return filtered._replace(state=None, **defined), filtered.loglik


def build_kalman_entries():
    model = {"model": inputs.STATE_SPACE}
    data, mask = model | {"y": COLUMN}, {"padding": "mask"}
    parallel = {"parallel": True}
    yield from build_entries("kalman", "loglik, smooth", data, **mask)
    # The handling of gaps is slow to compile, and the two entries above check it for all.
    data = data | {"model": inputs.GAPLESS_STATE_SPACE}
    yield Entry(
        "kalman.filter", data, call=select_result(extract_moments, jts.kalman.filter), **mask
    )
    yield Entry("kalman.smooth_disturbances", data, is_slow=True, **mask)
    yield from build_entries("kalman", "Disturbance, Disturbances", exempt=RESULT)
    yield Entry("kalman.smooth parallel", data, parallel, **mask)
    included = keep_clauses("lowering", rest="the parallel smoother runs this scan first")
    yield from build_entries("kalman", "loglik parallel, filter parallel", data, parallel, included)
    yield Entry("kalman.forecast", data, {"horizon": HORIZON}, **mask)
    yield Entry(
        "kalman.step",
        {"model": inputs.KNOWN_START, "y": COLUMN[:, 0]},
        {"state": None},
        TIMELESS,
        call=select_result(extract_moments, jts.kalman.step),
        allows=(("y", 1.0),),
    )
    yield Entry("kalman.simulate", model, {"steps": 4}, RANDOM, make_key)
    yield Entry("kalman.sample_states", data, {}, RANDOM, make_key)
    start = {"build": inputs.build_local_level, "params": {"level": 0.0}}
    exempt = exempt_clauses("This model fixes the variance of its noise.", "units")
    yield Entry("kalman.fit", {"y": COLUMN}, start, exempt, searches=True, free=("params",), **mask)
    matrices = ("transition", "transition_cov", "observation", "observation_cov")
    yield Entry("kalman.StateSpace", {}, {name: [[1.0]] for name in matrices}, CONSTRUCTOR)
    yield from build_entries("kalman", "Filtered, FilterState, Simulation, Smoothed", exempt=RESULT)


def build_count_entries():
    def round_counts(function):  # A perturbed count would be invalid.
        return lambda y, **arguments: function(y=y.round(), **arguments)

    model = jts.dlm.Level(inputs.vary_by_series(0.1)) + jts.dlm.Poisson()
    data = {"model": model, "y": np.abs(Y - 10).round()}
    exempt = exempt_clauses("the Gaussian entry checks the same arguments", "messages")
    yield Entry(
        "dlm.loglik counts", data, {}, exempt, call=round_counts(jts.dlm.loglik), is_slow=True
    )
    forecast = round_counts(jts.dlm.forecast)
    yield Entry(
        "dlm.forecast counts", data, {"horizon": HORIZON}, exempt, call=forecast, is_slow=True
    )
    exempt = exempt | exempt_clauses("counts are integers, with no units", "grad", "units")
    start, fit = {"model": jts.dlm.Level() + jts.dlm.Poisson()}, round_counts(jts.dlm.fit)
    yield Entry(
        "dlm.fit counts", {"y": data["y"]}, start, exempt, call=fit, searches=True, is_slow=True
    )


def build_nonlinear_entries():
    model, mask = {"model": inputs.NONLINEAR}, {"padding": "mask"}
    data = model | {"y": COLUMN[:, 8:13]}
    yield Entry("nonlinear.loglik", data, **mask)
    yield Entry("nonlinear.filter", data, {"method": "unscented"}, **mask)
    yield Entry("nonlinear.smooth", data, is_slow=True, **mask)
    included = keep_clauses("loop", "padding", "messages", rest="it runs the kernel of filter")
    yield Entry("nonlinear.forecast", data, {"horizon": HORIZON}, included, **mask)
    exempt = RANDOM | exempt_clauses("resampling makes the estimate discontinuous", "grad")
    particle = {"method": jts.nonlinear.Particle(8, 1.0)}
    yield Entry("nonlinear.filter particle", data, particle, exempt, make_key, is_slow=True)
    yield Entry("nonlinear.simulate", model, {"steps": 4}, RANDOM, make_key)
    yield Entry("nonlinear.StateSpace", {}, vars(inputs.NONLINEAR), CONSTRUCTOR)
    yield from build_entries("nonlinear", "Extended, Particle", exempt=CONSTRUCTOR)
    yield Entry("nonlinear.Unscented", exempt=CONSTRUCTOR, allows=(("alpha", 5),))
    yield from build_entries("nonlinear", "Filtered, ParticleFiltered", exempt=RESULT)


def build_dlm_entries():
    data = {"model": inputs.DLM, "y": Y}
    yield from build_entries("dlm", "loglik, residuals, decompose, states", data)
    yield Entry("dlm.smooth_disturbances", data, is_slow=True)
    yield Entry("dlm.diagnose_residuals", {"residuals": Y - 10}, {"lags": 2}, timed=("residuals",))
    yield Entry("dlm.forecast", data, {"horizon": HORIZON})
    yield from list(build_method_entries("dlm.DLM", inputs.DLM, {"y": Y}))[1:]
    start = {"model": jts.dlm.Level() + jts.dlm.Noise()}
    yield Entry("dlm.fit", {"y": COMPLETE}, start, searches=True)
    yield Entry(
        "dlm.estimate_uncertainty",
        {"y": COMPLETE},
        exempt=exempt_clauses(
            "optimize.estimate_uncertainty does the work", "grad", "vmap", "messages"
        ),
        call=lambda y: jts.dlm.estimate_uncertainty(jts.dlm.fit(start["model"], y), y).stderr,
        searches=True,
    )
    yield Entry(
        "dlm.summary", {}, {}, TEXT, lambda: {"fit": jts.dlm.fit(start["model"], COMPLETE[0])}
    )
    yield from build_count_entries()
    named = {"exempt": CONSTRUCTOR, "free": ("name",)}
    yield from build_entries("dlm", "Binomial, NegativeBinomial, Poisson", **named)
    yield from build_entries("dlm", "AR, Cycle, Level, Noise, Regression, Trend", **named)
    yield Entry("dlm.Seasonal", {}, {"period": 4}, **named)
    yield Entry("dlm.Intervention", {}, {"at": 4}, allows=(("at", -1),), **named)
    yield from build_entries("dlm", "DLM", exempt=exempt_clauses("adding components makes it"))
    yield from build_entries("dlm", "DLMFit, Diagnostics", exempt=RESULT)


def build_method_entries(name, model, data):
    """The entries for the three methods of a `Forecaster`."""
    data, future = data | {"model": model}, {"x_future": X_FUTURE} if "x" in data else {}
    options = {"horizon": HORIZON}
    yield Entry(f"{name} forecast", data | future, options, call=jts.forecast)
    yield Entry(f"{name} predict_in_sample", data, call=jts.predict_in_sample)
    options, first_path = options | {"paths": 2}, select_result(lambda x: x[0], jts.sample_paths)
    yield Entry(f"{name} sample_paths", data | future, options, RANDOM, make_key, first_path)


def build_forecaster_entries():
    vary, y, seasons = inputs.vary_by_series, {"y": Y}, {"y": SEASONS}
    yield from build_entries("baselines", "fit_naive, fit_drift, fit_mean", y)
    yield Entry("baselines.fit_seasonal_naive", y, {"period": 4})
    walk = jts.baselines.RandomWalk(vary(1.0), vary(0.2), vary(0.1), lag=3)
    yield from build_method_entries("baselines.RandomWalk", walk, y)
    mean = jts.baselines.Mean(vary(10.0), vary(1.0), vary(0.1))
    yield Entry("baselines.Mean", y | {"model": mean}, {"horizon": HORIZON}, call=jts.forecast)

    gaps = {"y": inputs.insert_gap(SEASONS)}
    yield Entry("theta.fit", gaps, {"period": 4}, searches=True)
    model = jts.theta.Theta(vary(0.4), vary(0.6), vary(0.1), vary(0.5), np.ones(3), period=4)
    yield from build_method_entries("theta.Theta", model, gaps)

    demands = {"y": np.where(OTHER % 1 < 0.5, 0, Y)}
    yield Entry("intermittent.fit", demands)
    model = jts.intermittent.Croston(vary(0.2), vary(0.1), vary(0.3), "sba")
    yield from build_method_entries("intermittent.Croston", model, demands)
    model = jts.intermittent.Aggregation(vary([0.2, 0.1]), np.tile([1, 3], (3, 1)), vary(0.3))
    data = demands | {"model": model}
    yield Entry("intermittent.Aggregation", data, {"horizon": HORIZON}, call=jts.forecast)
    yield from build_entries("", "intermittent.HurdleLogNormal, mstl.Shifted", exempt=RESULT)

    options = {"period": 4, "trend": jts.baselines.fit_drift}
    yield Entry("mstl.fit", seasons | {"x": X}, options, allows=(("x", None),))
    model = jts.mstl.MSTL(walk, np.ones((3, 1)), vary([0.2]), periods=(4,))
    data = seasons | {"model": model, "x": X, "x_future": X_FUTURE}
    yield Entry("mstl.MSTL", data, {"horizon": HORIZON}, call=jts.forecast)


def build_transfer_entries():
    vary, data = inputs.vary_by_series, {"y": Y, "x": X}
    response = jts.transfer.RationalFilter(vary([0.5, 0.2]), vary([0.6]), delay=1)
    noise = jts.sarima.SARIMA(mean=vary(10.0), sigma2=vary(1.0))
    model = {"model": jts.transfer.TransferModel([response], noise, vary([0.1]))}
    yield Entry("transfer.loglik", model | data, is_slow=True)
    future = model | data | {"x_future": X_FUTURE}
    yield Entry("transfer.TransferModel", future, {"horizon": HORIZON}, call=jts.forecast)
    driven = {"y": 3 * inputs.DRIVEN[..., 0], "x": X}
    yield Entry("transfer.fit", driven, {"denominator_order": 1}, searches=True, is_slow=True)
    delegated = keep_clauses("messages", rest="optimize.estimate_uncertainty does the work")
    yield Entry("transfer.estimate_uncertainty", model | data, {}, delegated)
    yield Entry("transfer.step_response", model, {"lags": 3}, TIMELESS)
    included = keep_clauses("messages", rest="the step response is its cumulative sum")
    yield Entry("transfer.impulse_response", model, {"lags": 3}, included)
    yield Entry("transfer.gain", model, {}, TIMELESS)
    yield Entry("transfer.RationalFilter", {}, {"omega": [1.0], "delay": 1}, CONSTRUCTOR)
    noise = jts.sarima.SARIMA(vary([0.5]), sigma2=vary(1.0))
    yield Entry("stats.prewhiten", {"model": noise, "y": Y})


def build_var_entries():
    vary, y = inputs.vary_by_series, {"y": np.stack([Y, OTHER], -1)}
    matrices = {"coef": [[[0.5, 0.2], [0.1, 0.4]]], "cov": [[1.0, 0.3], [0.3, 2.0]]}
    model = {"model": jts.var.VAR(*map(vary, matrices.values()), intercept=vary([3.0, 5.0]))}

    def extract_estimates(fit):
        return fit.model, fit.stderr.coef, fit.loglik, fit.status

    yield Entry("var.fit", y, {"lags": 1}, call=select_result(extract_estimates, jts.var.fit))
    scores = select_result(lambda fit: (fit.loglik, fit.criteria, fit.status), jts.var.auto)
    yield Entry("var.auto", y, {"max_lags": 1}, call=scores, is_slow=True)
    yield from build_entries("var", "loglik, residuals", model | y, is_slow=True)
    yield Entry("var.forecast", model | y, {"horizon": HORIZON}, is_slow=True)
    yield Entry(
        "var.impulse_response", model, {"lags": 2, "orthogonal": True}, TIMELESS, is_slow=True
    )
    yield Entry("var.granger_causality", model | y, {"causing": 0}, is_slow=True)
    yield Entry("var.VAR", {}, matrices, CONSTRUCTOR)
    yield Entry("var.VARFit", exempt=RESULT)


def build_pooling_entries():
    reason = "series affect one another, so tests/pooled and tests/ensemble check the invariances"
    pools = keep_clauses("float64", "recompile", "messages", rest=reason)
    y, options = {"y": COMPLETE}, {"horizon": HORIZON, "steps": 20}
    traced = {name: text for name, text in pools.items() if name != "lowering"}
    yield Entry("pooled.fit", y, options, traced)

    @functools.cache
    def fit_pooled():
        return {"model": jts.pooled.fit(COMPLETE, **options).model}

    exempt = exempt_clauses("the number of training steps is an integer leaf", "grad")
    yield Entry("pooled.Pooled", y, {"horizon": HORIZON}, exempt, fit_pooled, jts.forecast)
    members = {"members": (jts.baselines.fit_naive, jts.baselines.fit_mean)}
    yield Entry("ensemble.auto", y, members, pools)

    @functools.cache
    def fit_ensemble():
        return {"model": jts.ensemble.auto(COMPLETE[0], **members).model}

    yield Entry("ensemble.Ensemble", y, {"horizon": HORIZON}, {}, fit_ensemble, jts.forecast)
    yield Entry("conformal.fit", y, {"model": jts.baselines.fit_naive, "horizon": 1, "origins": 4})
    others = exempt_clauses("conformal.fit calls it, and tests/conformal checks its intervals")
    yield from build_entries("conformal", "calibrate, Conformal", exempt=others)


def build_chain_entries():
    data = {"scores": SCORES, "transitions": inputs.TRANSITIONS}
    form = {"padding": "mask", "timed": ("scores", "labels"), "follows": True}
    form["allows"] = (("transitions", None),)
    plain = "log_partition, marginals, pair_marginals, entropy, viterbi"
    yield from build_entries("chain", plain, data, {}, FOLLOWS, **form)
    yield from build_entries(
        "chain", "log_prob, path_score", data | {"labels": LABELS}, {}, FOLLOWS, **form
    )
    yield Entry("chain.nbest", data, {"n": 2}, FOLLOWS, **form)
    yield Entry("chain.sample", data, {}, RANDOM | DISCRETE, make_key, **form)
    yield Entry("chain.Path", exempt=RESULT)
    yield Entry("chain.Options", exempt=exempt_clauses("it documents keywords"))


def build_crf_entries():
    def build_layer():
        return {"layer": jts.crf.CRF(3, **make_key())}

    @functools.cache
    def fit_tagger():
        return {"model": jts.crf.fit(TOKENS, TAGS, max_steps=50).model}

    def call_layer_methods(layer, scores, labels, mask=None):
        return layer.loglik(scores, labels, mask=mask), layer.decode(scores, mask=mask)

    form = {"padding": "mask", "timed": ("scores", "labels"), "follows": True, "free": ("layer",)}
    data = {"scores": SCORES, "labels": LABELS}
    yield Entry("crf.CRF methods", data, {}, FOLLOWS, build_layer, call_layer_methods, **form)
    yield Entry("crf.CRF", {}, {"num_labels": 3}, CONSTRUCTOR, make_key)
    features = {"features": TOKENS}
    yield Entry("crf.fit", {}, features | {"labels": TAGS}, TEXT)
    yield from build_entries("crf", "predict, marginals", {}, features, TEXT, fit_tagger)
    yield Entry("crf.nbest", {}, features | {"n": 2}, TEXT, fit_tagger)
    yield Entry("crf.loglik", {}, features | {"labels": TAGS}, TEXT, fit_tagger)
    yield from build_entries(
        "crf", "strongest_transitions, strongest_weights", {}, {}, TEXT, fit_tagger
    )
    yield from build_entries(
        "crf", "accuracy, chunk_f1", {}, {"truth": TAGS, "predicted": TAGS}, TEXT
    )
    yield from build_entries("crf", "bio, bioes, chunks", {}, {"labels": TAGS[1]}, TEXT)
    results = "Allowed, ChunkScores, Ranked, Tagger, TaggerFit, Weight"
    yield from build_entries("crf", results, exempt=RESULT)


def build_hmm_entries():
    model = {"model": inputs.HMM}
    data, mask = model | {"y": inputs.EMITTED}, {"padding": "mask", "timed": ("y", "states")}
    yield from build_entries("hmm", "loglik, filter, marginals, decode", data, **mask)
    yield Entry("hmm.simulate", model, {"steps": 4}, RANDOM, make_key)
    yield Entry("hmm.sample_states", data, {}, RANDOM | DISCRETE, make_key)
    yield Entry("hmm.fit", data, {"tolerance": 1e-12}, searches=True, **mask)
    yield Entry("hmm.fit_supervised", data | {"states": inputs.STATES}, {}, FIT, **mask)
    rates = {"initial": [1.0], "transition": [[1.0]], "emission": jts.hmm.Poisson([2.0])}
    yield Entry("hmm.HMM", {}, rates, CONSTRUCTOR)
    yield Entry("hmm.Poisson", {}, {"rate": [2.0]}, CONSTRUCTOR)
    yield Entry("hmm.Categorical", {}, {"probs": [[0.5, 0.5]]}, CONSTRUCTOR)
    yield Entry("hmm.Gaussian", {}, {"mean": [0.0], "variance": [1.0]}, CONSTRUCTOR)
    yield Entry("hmm.FullGaussian", {}, {"mean": [[0.0]], "cov": [[[1.0]]]}, CONSTRUCTOR)
    mixture = {"weights": [[1.0]], "components": jts.hmm.Poisson([2.0])}
    yield Entry("hmm.Mixture", {}, mixture, CONSTRUCTOR)
    vary = inputs.vary_by_series
    switching = jts.hmm.SwitchingRegression(
        inputs.HMM.transition,
        mean=vary([9.0, 11.0]),
        ar=vary([[0.5], [0.2]]),
        coef=vary([[0.2], [-0.3]]),
        variance=vary([1.0, 2.0]),
    )
    data = {"model": switching, "y": Y, "x": X}
    yield Entry("hmm.loglik switching", data)
    yield Entry("hmm.SwitchingRegression", {}, {"transition": [[1.0]], "mean": [0.0]}, CONSTRUCTOR)
    data, ahead = data | {"x_future": X_FUTURE}, {"horizon": HORIZON}
    yield Entry("hmm.SwitchingRegression forecast", data, ahead, call=jts.forecast, is_slow=True)
    data = {"y": inputs.EMITTED[..., 0]}
    options = {"model": 2, "lags": 1, "switching": "intercept", "restarts": 0, "tolerance": 1e-12}
    yield Entry("hmm.fit switching", data, options, searches=True, is_slow=True)
    yield Entry("hmm.Emission", exempt=exempt_clauses("it is abstract"))
    yield from build_entries("hmm", "HMMFit, Simulation", exempt=RESULT)


def build_linear_entries():
    yield Entry("linear.fit", {"x": DESIGN, "y": Y}, timed=("x", "y"))
    yield Entry(
        "linear.solve",
        {"a": draw_normal(3, 2), "b": draw_normal(3)},
        {},
        TIMELESS,
        timed=("a", "b"),
    )
    yield from build_entries(
        "linear", "predict, predict_interval", {"x": DESIGN}, {}, {}, inputs.fit_regression
    )
    yield Entry("linear.polynomial", {"x": X}, {"degree": 2})
    yield Entry("linear.radial", {"x": X, "centers": draw_normal(3, 1)})
    yield Entry("linear.basis", {"x": X}, {"functions": [abs, lambda x: x**2]}, CALLERS_NAN)
    yield from build_entries("linear", "Kind, Regression, Solution", exempt=RESULT)


def build_narx_entries():
    model, column = {"model": inputs.NARX}, COMPLETE[..., None]
    yield Entry("narx.predict", model | {"y": COLUMN, "x": X})
    yield Entry("narx.simulate", model | {"y_start": column[:, :2], "x": X}, timed=("y_start", "x"))
    yield Entry(
        "narx.forecast",
        model | {"y": COLUMN, "x": X, "x_future": X_FUTURE},
        {"horizon": HORIZON, "paths": 5},
        shared=make_key,
    )
    small = {"y_lags": (1,), "x_lags": (0,), "hidden": (), "restarts": 0}
    data = {"y": inputs.DRIVEN, "x": X}
    yield Entry("narx.fit", data, small, FIT, make_key, searches=True, allows=(("x", None),))
    search = keep_clauses(
        "messages", rest="a search takes seconds: tests/narx/test_auto.py checks it"
    )
    yield Entry("narx.auto", data, {}, search, make_key, allows=(("x", None),))
    yield from build_entries("narx", "MLP, NARX, AutoFit, NARXFit", exempt=RESULT)


def build_nn_entries():
    form = {"padding": "mask", "timed": ("xs",), "follows": True, "free": ("model",)}
    stacked, tensorized = {"channels": 3, "depth": 2}, {"channels": 3, "tensor_size": 2}

    def run(model, xs, mask=None):
        return model.run(xs, mask=mask)

    def step(model, x):
        return model(x)

    def build(name, sizes):
        return {"model": getattr(jts.nn, name)(**sizes, **make_key())}

    for family, shape in {"Stacked": stacked, "Tensorized": tensorized}.items():
        for kind in ("LSTM", "RNN", "Cell"):
            name, cell = family + kind, kind == "Cell"
            sizes = shape | {"in_size": 2} | ({} if cell else {"out_size": 1})
            model = functools.partial(build, name, sizes)
            yield Entry(f"nn.{name}", {}, sizes, CONSTRUCTOR, make_key)
            if cell:
                data = {"x": inputs.SEQUENCES[:, 0]}
                yield Entry(f"nn.{name} step", data, {}, FOLLOWS | TIMELESS, model, step, **form)
            elif name != "StackedRNN":  # The entry of Bidirectional runs it.
                data = {"xs": inputs.SEQUENCES}
                yield Entry(f"nn.{name} run", data, {}, FOLLOWS, model, run, **form)

    def build_bidirectional():
        layer = jts.nn.StackedRNN(2, 1, 3, 1, **make_key())
        return {"model": jts.nn.Bidirectional(layer, layer)}

    def call(model, xs, mask=None):
        return model(xs, mask=mask)

    data = {"xs": inputs.SEQUENCES}
    yield Entry("nn.Bidirectional call", data, {}, FOLLOWS, build_bidirectional, call, **form)

    drives = keep_clauses("messages", rest="it drives compiled steps from the host, for one model")
    problem = {"loss": inputs.compute_mean_square, "model": {"level": np.zeros(())}}
    train = bind_data(jts.nn.train, "loss", COMPLETE[0])
    yield Entry("nn.train", {}, problem | {"steps": 1}, drives, call=train, free=("state",))
    yield Entry(
        "nn.evaluate", {}, problem | {"data": (COMPLETE[0],)}, drives, free=("state", "model")
    )
    yield Entry("nn.Network", exempt=exempt_clauses("it is abstract"))
    yield from build_entries("nn", "State, Training", exempt=RESULT)


def bind_data(function, first, data=None):
    """Call `function(first, model, *data)` by keyword, with `y` for the data."""

    @functools.wraps(function)
    def call(y=data, **arguments):
        start = arguments.pop("model" if "model" in arguments else "params")
        return function(arguments.pop(first), start, y, **arguments)

    return call


def build_optimize_entries():
    y, start = {"y": COMPLETE}, {"level": 2.0}
    exempt = CALLERS_NAN
    form = {"searches": True, "free": ("y",)}
    fit = bind_data(jts.optimize.fit, "loss")
    problem = {"loss": inputs.compute_mean_square, "model": start}
    yield Entry("optimize.fit", y, problem, exempt, call=fit, **form)
    exempt = CALLERS_NAN | exempt_clauses("it is not differentiable", "grad")
    exempt |= exempt_clauses("the model that it is given has units too", "units")
    call = bind_data(jts.optimize.estimate_uncertainty, "loss")
    yield Entry("optimize.estimate_uncertainty", y, problem, exempt, call=call, free=("y",))
    call = bind_data(jts.optimize.least_squares, "residuals")
    problem = {"residuals": inputs.compute_errors, "model": start, "ranks": (1,)}
    yield Entry("optimize.least_squares", y, problem, FIT, call=call, **form)

    def minimize(y, optimizer):
        def minimize_series(y):
            first = {"level": jax.numpy.full((), 2.0, y.dtype)}
            return jts.optimize.minimize(
                inputs.compute_mean_square, first, y, optimizer=optimizer, max_steps=99
            )

        return jax.numpy.vectorize(
            lambda y: minimize_series(y).params["level"], signature="(n)->()"
        )(y)

    core = keep_clauses("float32", "lowering", rest="it is the traced core of fit, for one problem")
    yield Entry(
        "optimize.minimize", y, {"optimizer": jts.optimize.lbfgs()}, core, call=minimize, **form
    )
    yield from build_entries(
        "optimize", "bfgs, lbfgs, levenberg_marquardt, scale_by_bfgs", exempt=CONSTRUCTOR
    )
    yield Entry("optimize.owlqn", {}, {"l1": 1.0}, CONSTRUCTOR)
    yield Entry(
        "optimize.line_search", {}, {"precondition": jts.optimize.scale_by_bfgs()}, CONSTRUCTOR
    )
    yield Entry("optimize.interval", {}, {"low": 0.0, "high": 1.0}, CONSTRUCTOR)
    yield Entry("optimize.parameter", {}, {"rank": 1}, CONSTRUCTOR)
    maps = "Constraint, covariance, invertible, positive, simplex, stationary"
    yield from build_entries(
        "optimize", maps, exempt=exempt_clauses("constrain and unconstrain apply it")
    )
    results = "LeastSquaresFit, LevenbergMarquardtState, LineSearchState, Minimum, Uncertainty"
    yield from build_entries("optimize", results, exempt=RESULT)


def build_hierarchy_entries():
    summing_matrix = {"summing_matrix": np.array([[1, 1], [1, 0], [0, 1]])}
    base = {"forecast": jts.Forecast.normal(COMPLETE[:, :2], 1.0)}

    def reconcile_each(y, **options):
        """Each series of `y` fills the forecasts and the residuals of a small hierarchy."""

        def reconcile(values):
            rows = values[:15].reshape(3, 5)
            forecast = jts.Forecast.normal(rows[:, :2], rows[:, 2:4] ** 2)
            result = jts.hierarchy.reconcile(forecast, residuals=rows, **options)
            return result.mean, result.variance

        if y.ndim == 1:
            return reconcile(y)
        return jax.tree.map(lambda *a: get_namespace(a).stack(a), *map(reconcile, y))

    pooled = keep_clauses(*TRACED, "float64", rest="its series are one hierarchy")
    yield Entry("hierarchy.reconcile", {"y": COMPLETE}, summing_matrix, pooled, call=reconcile_each)
    yield Entry("hierarchy.reconcile refusals", {}, base | summing_matrix, CONSTRUCTOR)


def build_frames_entries():
    def build_table(y):
        import pandas as pd

        ids, times = np.indices(np.atleast_2d(y).shape).reshape(2, -1)
        return pd.DataFrame({"unique_id": ids, "ds": times, "y": y.ravel()})

    def wrap_function(name):
        def call(y, **options):
            result = getattr(jts.frames, name)(build_table(y), **options)
            values = result.fit.loglik if name == "fit" else result["forecast"].to_numpy()
            return values.reshape(*y.shape[:-1], -1)

        return call

    tables = exempt_clauses("tables live on the host", *TRACED) | exempt_clauses(
        "see the next entry", "messages"
    )
    checks = keep_clauses("messages", rest="see the entry before")
    for name in ("fit", "forecast", "backtest"):
        options = {"order": (1, 1, 0)} | ({} if name == "fit" else {"horizon": HORIZON})
        yield Entry(
            f"frames.{name}",
            {"y": COMPLETE},
            options,
            tables,
            call=wrap_function(name),
            searches=True,
        )
        yield Entry(
            f"frames.{name} refusals", {}, options, checks, lambda: {"df": build_table(COMPLETE)}
        )
    yield from build_entries("frames", "FrameFit, PartitionedFit", exempt=RESULT)
    naive = {"naive": jts.baselines.fit_naive, "mean": jts.baselines.fit_mean}
    for name, options in {"build_future": {}, "select_models": {"model": naive}}.items():
        options |= {"horizon": HORIZON}
        yield Entry(
            f"frames.{name}", {}, options, CONSTRUCTOR, lambda: {"df": build_table(COMPLETE)}
        )
    yield Entry(
        "frames.evaluate",
        {},
        {},
        CONSTRUCTOR,
        lambda: {
            "forecasts": build_table(COMPLETE).assign(forecast=1.0),
            "df": build_table(COMPLETE),
        },
    )


def build_plot_entries():
    figures = "components, correlogram, forecast, learning_curve, marginals, residuals, roots"
    figures += ", auxiliary_residuals"
    reason = exempt_clauses("it draws concrete results, and tests/plot checks what it refuses")
    yield Entry("plot.cross_correlation", exempt=reason)
    yield from build_entries(
        "plot", f"{figures}, forecast_table, states, transitions", exempt=reason
    )


BUILDERS = (
    build_top_level_entries,
    build_stats_entries,
    build_sarima_entries,
    build_ets_entries,
    build_kalman_entries,
    build_nonlinear_entries,
    build_dlm_entries,
    build_forecaster_entries,
    build_transfer_entries,
    build_var_entries,
    build_pooling_entries,
    build_chain_entries,
    build_crf_entries,
    build_hmm_entries,
    build_linear_entries,
    build_narx_entries,
    build_nn_entries,
    build_optimize_entries,
    build_hierarchy_entries,
    build_frames_entries,
    build_plot_entries,
)
TABLE = [entry for build in BUILDERS for entry in build()]
