"""Reconciliation beside hierarchicalforecast, and table operations beside Nixtla's libraries."""

import functools

import numpy as np
from scipy import sparse

from bench.families.frames import HORIZON, LENGTH, long_table, monthly
from bench.harness import Row, Timing, data_dir, installed, measure
from tests.hierarchy.hierarchies import forecast_by_medians, read_trips


def reconcile_trips(quick):
    """MinT with shrinkage on arrays, with the variances of normal intervals."""
    import jts

    if (directory := data_dir()) is None:
        return
    matrix, y = read_trips(directory)
    mean, residuals = forecast_by_medians(y)
    std = residuals.std(1, keepdims=True) + np.zeros_like(mean)
    for nonnegative in (False, True):
        run = functools.partial(
            jts.hierarchy.reconcile, residuals=residuals, nonnegative=nonnegative
        )
        ours = measure(lambda run=run: run(jts.Forecast.normal(mean, std**2), matrix).interval())
        peers = {}
        if installed("hierarchicalforecast"):
            from hierarchicalforecast.methods import MinTrace

            history = {"y_insample": y[:, 12:], "y_hat_insample": y[:, 12:] - residuals}
            intervals = {"sigmah": std, "level": [95], "intervals_method": "normality"}
            method = MinTrace("mint_shrink", nonnegative=nonnegative)
            call = functools.partial(method.fit_predict, matrix, mean, **history, **intervals)
            peers["hierarchicalforecast"] = measure(call)
        yield Row(f"425 series, MinT{', non-negative' * nonnegative}", ours, peers)


def coverage(quick):
    """95% intervals of ETS on Australian trips, from four origins a year apart, by aggregation."""
    import pandas as pd

    from jts import ets, frames

    if (directory := data_dir()) is None:
        return
    df = pd.read_csv(directory / "australian_trips.csv.gz")
    df = df[df.state == "Tasmania"] if quick else df
    totals = [[], ["state"], ["purpose"], ["state", "purpose"], ["state", "region"]]
    table = {"id_col": ["state", "region", "purpose"], "time_col": "quarter", "target_col": "trips"}

    def compute_coverage(past):
        scores = frames.evaluate(past, df, baseline=False, totals=totals, **table)
        return dict(zip(scores.aggregation, scores["coverage-95"], strict=True))

    for method in ("mint_shrink", "bottom_up"):
        options = {"origins": 4, "model": ets.auto, "totals": totals, "reconcile": method, **table}
        run = functools.partial(frames.backtest, df, 4, **options)
        yield Row(f"trips, {method}", measure(run, quality=compute_coverage, budget=0))


def reconcile_large(quick):
    """Items crossed with ten stores, and a grand total."""
    import jts

    count, rng = 1000 if quick else 100_000, np.random.default_rng(0)
    index = np.arange(count)
    groups = (0 * index, index % 10, index // 10, index)
    matrix = sparse.vstack([sparse.csr_array((np.ones(count), (g, index))) for g in groups])
    residuals = matrix @ (rng.normal(size=(count, 104)) + 0.3 * rng.normal(size=104))
    residuals *= rng.uniform(0.8, 1.2, residuals.shape)
    base = jts.Forecast.normal(residuals[:, :HORIZON], residuals.var(1, keepdims=True))
    timing = measure(lambda: jts.hierarchy.reconcile(base, matrix, residuals=residuals), budget=0)
    yield Row(f"{count} bottom series, MinT, 104 residuals, {HORIZON} steps", timing)


def build_peer_operations(df, past):
    """The nearest equivalents in statsforecast and utilsforecast."""
    from statsforecast import StatsForecast
    from statsforecast.models import SeasonalNaive
    from utilsforecast import evaluation, losses, preprocessing, processing

    engine, levels = StatsForecast([SeasonalNaive(12)], "MS"), [80, 95]
    names = {name: f"forecast-{name}" for name in past if name[:3] in ("lo-", "hi-")}
    scored = past.drop(columns="status").rename(columns=names)
    metrics = [
        losses.mae,
        losses.rmse,
        losses.bias,
        losses.mqloss,
        losses.scaled_crps,
        losses.coverage,
    ]
    metrics += [functools.partial(loss, seasonality=12) for loss in (losses.mase, losses.rmsse)]

    def build_future():
        filled = preprocessing.fill_gaps(df, "MS", end="global")
        ends = filled.groupby("unique_id").ds.max()
        return processing.make_future_dataframe(ends.index.to_series(), ends, "MS", HORIZON)

    def predict_in_sample():
        engine.forecast(df=df, h=1, level=levels, fitted=True)
        return engine.forecast_fitted_values()

    return {
        "future rows": build_future,
        "backtest": lambda: engine.cross_validation(
            df=df, h=HORIZON, n_windows=3, step_size=HORIZON, level=levels
        ),
        "scores": lambda: evaluation.evaluate(
            scored, metrics, train_df=df, level=levels, agg_fn="mean"
        ),
        "fit and fitted values": predict_in_sample,
    }


def operations(quick):
    """The seasonal naive model, so that the tables are the cost. Peers are scaled from a sample."""
    from jts import baselines, frames

    count, sample = (200, 100) if quick else (100_000, 10_000)
    df, model = long_table(monthly(count)), {"model": baselines.fit_seasonal_naive}
    is_old = df.ds < df.ds.max()
    past, new_rows = frames.backtest(df, HORIZON, **model), df[~is_old]
    fitted = frames.fit(df[is_old], **model)
    calls = {
        "future rows": lambda: frames.build_future(df, HORIZON, as_of=df.ds.max()),
        "backtest": lambda: frames.backtest(df, HORIZON, **model),
        "scores": lambda: frames.evaluate(past, df, baseline=False),
        "fit and fitted values": lambda: frames.fit(df, **model).predict_in_sample(),
        "anomalies": fitted.detect_anomalies,
        "update": lambda: fitted.update(new_rows),
        "forecast with a grand total": lambda: frames.forecast(df, HORIZON, totals=[[]], **model),
    }
    peer_calls = {}
    if installed("statsforecast"):
        peer_calls = build_peer_operations(df[: sample * LENGTH], past[: sample * 3 * HORIZON])
    for name, call in calls.items():
        peers = {}
        if name in peer_calls:
            seconds = measure(peer_calls[name], budget=0).seconds * count / sample
            peers["statsforecast, utilsforecast"] = Timing(seconds)
        yield Row(f"{count} series, {name}", measure(call, budget=0), peers)


def refit(quick):
    """One more month, from last month's fit and from nothing."""
    from jts import ets, frames, sarima

    y = monthly(20 if quick else 300)
    df = long_table(y)

    def compute_error(fitted):
        forecast = fitted.forecast(HORIZON)["forecast"].to_numpy()
        return {"MAE": np.abs(forecast - y[:, LENGTH:].ravel()).mean()}

    for name, model in {"sarima.auto": sarima.auto, "ets.auto": ets.auto}.items():
        start = frames.fit(df[df.ds < df.ds.max()], model=model)
        warm, cold = (
            measure(functools.partial(frames.fit, df, **options), quality=compute_error)
            for options in ({"start": start}, {"model": model})
        )
        yield Row(f"{len(y)} series, {name}, from start=", warm, {"from nothing": cold})


CASES = [reconcile_trips, coverage, reconcile_large, operations, refit]
