"""Theta, MSTL, intermittent demand and baselines: a fit and a forecast with a 95% interval.

Where statsforecast runs on every k-th series, its time is scaled up, and `jts_error` is the error
of jts on the same series.
"""

import functools
import warnings

import numpy as np
import pandas as pd

import jts
from bench import harness
from bench.families.sarima import competition
from bench.harness import Row, measure
from bench.peers import forecasters as peers

DEMAND_METHODS = ("croston", "sba", "tsb", "adida", "imapa")
BASELINES = ("naive", "seasonal_naive", "drift", "mean")
HOURLY_PERIODS = (24, 168)


def get_fit_function(name):
    if name == "ets":
        return jts.ets.auto
    if name in DEMAND_METHODS:
        return functools.partial(jts.intermittent.fit, method=name)
    return getattr(jts.baselines, f"fit_{name}") if name in BASELINES else getattr(jts, name).fit


def run_jts(name, y, period, horizon):
    forecast = jts.forecast(get_fit_function(name)(y, period), y, horizon)
    return np.stack([forecast.mean, *forecast.interval()], -2)


def compare(work, name, histories, futures, period, compute_error, stride=1):
    """`compute_error(actual, mean, history)` gives one number for a panel."""
    y, horizon = jts.stack(histories), futures.shape[1]

    def score(rows, stride=1):
        actual, (mean, lower, upper) = futures[::stride], np.moveaxis(np.array(rows), -2, 0)
        coverage = jts.stats.coverage(actual, lower, upper).mean()
        return {"error": compute_error(actual, mean, y[::stride]), "coverage": coverage}

    run = functools.partial(run_jts, name, y, period, horizon)
    with warnings.catch_warnings(action="ignore", category=jts.SeriesWarning):
        row, rows = Row(f"{name}, {work}, {len(y)} series", measure(run, quality=score)), run()
    if harness.installed("statsforecast"):
        peer, sample = (
            functools.partial(peers.forecast_series, name, period, horizon),
            histories[::stride],
        )
        timing = harness.measure_on_all_cores(peer, sample, quality=lambda r: score(r, stride))
        timing.seconds *= len(y) / len(sample)
        timing.quality["jts_error"] = score(rows[::stride], stride)["error"]
        row.peers["statsforecast"] = timing
    return row


def compute_mase(period, actual, mean, history):
    return jts.stats.mase(actual, mean, history, period).mean()


def compute_mape(actual, mean, history):
    return 100 * np.mean(np.abs(mean / actual - 1))


def compute_rmse(actual, mean, history):
    return np.sqrt(np.mean((mean - actual) ** 2))


def theta_m3(quick):
    for frequency in ("monthly",) if quick else ("yearly", "quarterly", "monthly", "other"):
        task = competition(frequency, None, quick)
        data = task.histories, task.futures, task.period
        error = functools.partial(compute_mase, task.period)
        yield compare(f"M3 {frequency}, MASE", "theta", *data, error)


def mstl_m4(quick):
    if (directory := harness.data_dir()) is not None:
        train, test = (
            pd.read_csv(directory / f"m4/Hourly-{part}.csv.gz", index_col=0).to_numpy()
            for part in ("train", "test")
        )
        step, error = 100 if quick else 1, functools.partial(compute_mase, 24)
        histories = [row[~np.isnan(row)] for row in train[::step]]
        yield compare("M4 hourly, MASE", "mstl", histories, test[::step], HOURLY_PERIODS, error, 4)


def mstl_victoria(quick):
    """24 hours ahead from 8 weeks, on every eighth day of the last year."""
    if (directory := harness.data_dir()) is not None:
        y = pd.read_csv(directory / "victoria_load.csv.gz")["demand"].to_numpy()
        origins = range(len(y) - 365 * 24, len(y) - 23, 24 * (200 if quick else 8))
        histories = [y[origin - 8 * 168 : origin] for origin in origins]
        futures = np.stack([y[origin : origin + 24] for origin in origins])
        yield compare("Victoria, MAPE", "mstl", histories, futures, HOURLY_PERIODS, compute_mape)


def car_parts(quick):
    """The last 12 months of the series that have no gaps."""
    if (directory := harness.data_dir()) is not None:
        y = (
            pd.read_csv(directory / "car_parts.csv.gz", index_col=0)
            .dropna(axis=1)
            .to_numpy(float)
            .T
        )
        for name in ("imapa",) if quick else DEMAND_METHODS:
            yield compare("car parts, RMSE", name, list(y[:, :-12]), y[:, -12:], 1, compute_rmse)


def generate_demands(count, length=48):
    generator = np.random.default_rng(0)
    occurs = generator.uniform(size=(count, length)) < generator.uniform(0.1, 0.6, (count, 1))
    return occurs * (1.0 + generator.poisson(2, (count, length)))


def compare_tables(names, count, sample):
    y = generate_demands(count)
    months = pd.date_range("2020-01-01", periods=y.shape[1], freq="MS")
    columns = {"unique_id": np.arange(count).repeat(len(months)), "ds": np.tile(months, count)}
    df = pd.DataFrame(columns | {"y": y.ravel()})
    for name in names:
        run = functools.partial(jts.frames.forecast, df, 12, model=get_fit_function(name), level=95)
        with warnings.catch_warnings(action="ignore", category=jts.SeriesWarning):
            row = Row(
                f"{name}, {count} series of 48 months, table to table", measure(run, budget=0.1)
            )
        if harness.installed("statsforecast"):
            # The peer's time is scaled up from a sample, with its start-up counted once.
            start, total = (
                measure(functools.partial(peers.forecast_table, name, table, 12, 12), budget=0.01)
                for table in (df[: harness.CORES * len(months)], df[: sample * len(months)])
            )
            seconds = start.seconds + max(total.seconds - start.seconds, 0) * count / sample
            row.peers["statsforecast"] = harness.Timing(seconds)
        yield row


def demand_tables(quick):
    arguments = (["imapa"], 500, 50) if quick else (DEMAND_METHODS, 100_000, 20_000)
    yield from compare_tables(*arguments)


def baseline_tables(quick):
    arguments = (["drift"], 500, 50) if quick else (BASELINES, 100_000, 4000)
    yield from compare_tables(*arguments)


def one_series(quick):
    time, noise = np.arange(8 * 168), np.random.default_rng(0).normal(size=8 * 168)
    hourly = 100 + 10 * np.sin(2 * np.pi * time / 24) + 5 * (time % 168 > 120) + noise.cumsum()
    inputs = {"theta": (competition("monthly", None, True).histories[20], 12)}
    if not quick:
        inputs |= {"mstl": (hourly, HOURLY_PERIODS)}
        inputs |= dict.fromkeys(("imapa", "tsb", "seasonal_naive"), (generate_demands(1)[0], 12))
    for name, (y, period) in inputs.items():
        timing = measure(functools.partial(run_jts, name, y, period, 12))
        row = Row(f"{name}, one series of {len(y)} steps", timing)
        if harness.installed("statsforecast"):
            run = functools.partial(peers.forecast_series, name, period, 12, y)
            row.peers["statsforecast"] = measure(run)
        yield row


CASES = [theta_m3, mstl_m4, mstl_victoria, car_parts, demand_tables, baseline_tables, one_series]
