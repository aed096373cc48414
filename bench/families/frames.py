"""Tables in and out: conversion, statsforecast end to end, and a million series on Dask."""

import resource
import tempfile
import time

import numpy as np
import pandas as pd

from bench.harness import CORES, Row, Timing, installed, measure, measure_process

AIRLINE = {"order": (0, 1, 1), "seasonal": (0, 1, 1), "period": 12}
LENGTH, HORIZON = 120, 12


def monthly(count, seed=0):
    """Series from airline models of varied coefficients, with a year more than is fitted."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(count, LENGTH + HORIZON))
    y[:, 1:] -= rng.uniform(0.1, 0.8, (count, 1)) * y[:, :-1]
    y[:, 12:] -= rng.uniform(0.3, 0.9, (count, 1)) * y[:, :-12]
    return 500 + y.reshape(count, -1, 12).cumsum(1).reshape(count, -1).cumsum(1)


def long_table(y, first=0):
    ids = pd.Index([f"item_{i:07d}" for i in range(first, first + len(y))])
    months = pd.date_range("2010-01-01", periods=LENGTH, freq="MS")
    return pd.DataFrame(
        {"unique_id": ids.repeat(LENGTH), "ds": np.tile(months, len(y)), "y": y[:, :LENGTH].ravel()}
    )


def conversion(quick):
    """Reading a table and writing its forecasts, beside the airline fit on a ready array."""
    from jts import frames, sarima
    from jts.frames._future import list_future_times
    from jts.frames._options import build_reader
    from jts.frames._output import list_forecast_names, write_predictions
    from jts.frames._results import forecast_panel

    y = monthly(1000 if quick else 100_000)
    df, y = long_table(y), y[:, :LENGTH]
    fit = measure(lambda: sarima.fit(y, **AIRLINE))
    fitted, levels = frames.fit(df, **AIRLINE), (80, 95)
    result = forecast_panel(
        fitted.data.panel, fitted.fit, horizon=HORIZON, x_future=None, levels=levels
    )

    def convert(table):
        data = build_reader({}).read(table)
        for _ in ("to fit", "to forecast"):
            list(data.panel.iterate_blocks())
        times = list_future_times(data, HORIZON)
        return write_predictions(
            data, result, [("ds", times)], list_forecast_names(levels), "bench"
        )

    libraries = {"pandas": lambda df: df}
    if installed("pyarrow") and installed("polars"):
        import polars
        import pyarrow

        libraries |= {"Polars": polars.from_pandas, "PyArrow": pyarrow.table}
    orders = {"sorted": df, "shuffled": df.sample(frac=1, random_state=0, ignore_index=True)}
    for order, rows in orders.items():
        for library, make in libraries.items():
            timing = measure(lambda table=make(rows): convert(table), budget=0.1)  # noqa: B008
            yield Row(f"{len(y)} series, {library}, {order}", timing, {"the fit alone": fit})


def run_statsforecast(df):
    from statsforecast import StatsForecast
    from statsforecast.models import ARIMA

    model = ARIMA(order=(0, 1, 1), season_length=12, seasonal_order=(0, 1, 1), alias="forecast")
    return StatsForecast([model], "MS", n_jobs=-1).forecast(df=df, h=HORIZON, level=[80, 95])


def run_jts(df):
    from jts import frames

    return frames.forecast(df, HORIZON, **AIRLINE)


def end_to_end(quick):
    """The peer's time is scaled up from the first series, with its start-up counted once."""
    count, sample = (500, 40) if quick else (100_000, 2000)
    y = monthly(count, seed=1)
    df = long_table(y)

    def error(result):
        found = result["forecast"].to_numpy().reshape(-1, HORIZON)[:sample]
        return {f"MAE on {sample}": np.abs(found - y[:sample, LENGTH:]).mean()}

    ours, peers = measure(lambda: run_jts(df), quality=error), {}
    if installed("statsforecast"):
        start = measure(lambda: run_statsforecast(df[: CORES * LENGTH]), budget=0.01).seconds
        timing = measure(lambda: run_statsforecast(df[: sample * LENGTH]), quality=error, budget=0)
        seconds = start + max(timing.seconds - start, 0) * count / sample
        peers["statsforecast"] = Timing(seconds, quality=timing.quality)
    yield Row(f"{count} series, airline model, pandas in and out", ours, peers)


def cold(quick):
    """A fresh process, with imports and compilation."""
    for count in (20,) if quick else (100, 2000):
        code = f"from bench.families.frames import *; run_{{}}(long_table(monthly({count})))"
        peers = ["statsforecast"] * installed("statsforecast")
        timings = {name: measure_process(code.format(name)) for name in ["jts", *peers]}
        yield Row(f"{count} series, airline model, cold", timings.pop("jts"), timings)


def million(quick):
    """Parquet to Parquet on a local cluster, with each series split between two files."""
    if not installed("distributed"):
        return
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    files, each, limit = (2, 500, "2GiB") if quick else (100, 10_000, "2GiB")
    with tempfile.TemporaryDirectory() as folder:
        for i in range(files):
            df = long_table(monthly(each, seed=i), first=i * each)
            for half, rows in df.groupby(df.ds >= "2015-01-01"):
                rows.to_parquet(f"{folder}/in-{half}-{i}.parquet", index=False)
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        )
        with cluster, Client(cluster) as client:
            workers, start = set(client.nthreads()), time.perf_counter()
            run_jts(dd.read_parquet(f"{folder}/in-*.parquet")).to_parquet(f"{folder}/out")
            seconds = time.perf_counter() - start
            peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        status = pd.read_parquet(f"{folder}/out", columns=["status"]).status
    quality = {
        "series": len(status) / HORIZON,
        "share OK": (status == "OK").mean(),
        "workers lost": len(workers - set(peaks)),
    }
    timing = Timing(seconds, peak_mb=max(peaks.values()), quality=quality)
    yield Row(f"{files * each} series, airline model, two workers of {limit}", timing)


CASES = [conversion, end_to_end, cold, million]
