"""Dask gives what one machine gives. The cluster is two processes on loopback, started here."""

import os
import signal
import time

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jts
from jts import frames
from tests.frames.tables import DRIFT, W, make_days, make_panel, shuffle_rows, table

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

DF = make_panel([20, 25, 28, 22] * 30)


def assert_same(actual, expected):
    keys = [name for name in ("unique_id", "cutoff", "ds") if name in actual]
    actual = actual.astype({"unique_id": expected.unique_id.dtype})
    assert_frame_equal(actual.sort_values(keys, ignore_index=True), expected, check_exact=True)


@pytest.fixture(scope="module")
def client():
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    """Eight files, over which every series is scattered."""
    path = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(shuffle_rows(DF).reset_index(drop=True), npartitions=8).to_parquet(path)
    return path


@pytest.mark.optimized  # As the workers are, since the results must be equal exactly.
def test_a_cluster_gives_the_local_result_and_each_worker_compiles_once(client, parquet):
    def listen(dask_worker):
        import jax

        def note(event, duration, **details):
            if "backend_compile" in event:
                dask_worker.compiled += 1

        dask_worker.compiled = 0
        jax.monitoring.register_event_duration_secs_listener(note)

    client.run(listen)
    with client.as_current():
        lazy = frames.forecast(dd.read_parquet(parquet), 3, **DRIFT)
        assert isinstance(lazy, dd.DataFrame) and lazy.npartitions == 8
        actual = lazy.compute(scheduler=client)
    assert_same(actual, frames.forecast(DF, 3, **DRIFT))
    assert list(lazy.dtypes) == list(actual.dtypes)
    # One kernel fits and one forecasts.
    assert list(client.run(lambda dask_worker: dask_worker.compiled).values()) == [2, 2]


@pytest.mark.optimized  # As the workers are, since the results must be equal exactly.
def test_the_result_is_the_same_when_a_worker_dies(client, parquet, tmp_path):
    victim, marker = min(client.run(os.getpid).values()), tmp_path / "died"

    def die_on_the_victim(part):
        if os.getpid() == victim:
            marker.touch()
            os.kill(victim, signal.SIGKILL)
        while not marker.exists():  # So that the other worker cannot finish alone first.
            time.sleep(0.05)
        return part

    with client.as_current():
        lazy = frames.forecast(dd.read_parquet(parquet), 3, **DRIFT)
        actual = lazy.map_partitions(die_on_the_victim, meta=lazy._meta).compute(scheduler=client)
    assert victim not in client.run(os.getpid).values()
    assert_same(actual, frames.forecast(DF, 3, **DRIFT))


def test_nothing_runs_until_it_is_computed():
    def fail(part):
        raise RuntimeError("computed")

    df = dd.from_pandas(DF, npartitions=2)
    lazy = frames.forecast(df.map_partitions(fail, meta=df._meta), 1)
    assert list(lazy.columns)[:3] == ["unique_id", "ds", "forecast"]
    with pytest.raises(RuntimeError, match="computed"):
        lazy.compute()
    with pytest.raises(ValueError, match="no column 'date'"):
        frames.forecast(df, 1, time_col="date")


def test_partitions_share_one_frequency_and_date_format():
    """Alone, some would be ambiguous, of unknown frequency, two-daily or in business days."""
    parts = [
        make_days(30),
        make_days(1),
        make_days(10)[::2],
        pd.bdate_range("2024-01-01", periods=10),
    ]
    df = pd.concat([table(ds.strftime("%d/%m/%Y"), id=i) for i, ds in enumerate(parts)])
    df = df.drop(index=4).reset_index(drop=True)
    with pytest.warns(jts.SeriesWarning):
        expected = frames.forecast(df, 2, **DRIFT)
        actual = frames.forecast(dd.from_pandas(df, npartitions=12), 2, **DRIFT).compute()
    assert_same(actual, expected)


@pytest.mark.parametrize("kind", ["text", "integer", "category", "index"])
def test_regressors_and_backtests(kind):
    whole = make_panel([24] * 9).assign(price=lambda df: df.y.abs() % 1)
    if kind == "integer":
        whole["unique_id"] = whole.unique_id.str[1:].astype("int32")
    df, future = whole[whole.ds < "2021-11"], whole[whole.ds >= "2021-11"].drop(columns="y")
    lazy = dd.from_pandas(df, npartitions=3)
    lazy = lazy.astype({"unique_id": "category"}) if kind == "category" else lazy
    lazy = lazy.set_index("unique_id") if kind == "index" else lazy
    future = future.astype({"unique_id": float}) if kind == "integer" else future
    options = {"x": "price", **DRIFT}
    shared = future.drop(columns="unique_id").head(2)
    for local, arguments in [(future, dd.from_pandas(future, npartitions=2)), (shared, shared)]:
        actual = frames.forecast(lazy, 2, future=arguments, **options).compute()
        assert_same(actual, frames.forecast(df, 2, future=local, **options))
    assert_same(frames.backtest(lazy, 2, **options).compute(), frames.backtest(df, 2, **options))


def test_an_id_in_two_parquet_files_is_one_series(tmp_path):
    df = make_panel([20] * 3)
    for i, part in enumerate((df[:30], df[30:])):
        part.set_index("unique_id").to_parquet(tmp_path / f"{i}.parquet")
    lazy = dd.read_parquet(tmp_path, calculate_divisions=True)
    assert lazy.known_divisions
    assert_same(frames.forecast(lazy, 1, **DRIFT).compute(), frames.forecast(df, 1, **DRIFT))


@pytest.mark.parametrize(
    ("ds", "expected"),
    [
        ([str(step) for step in range(8)], "8"),
        (make_days().strftime("%FT00:00+02:00"), "2024-01-09 00:00:00+02:00"),
    ],
)
def test_times_as_text_reach_parquet_in_their_type(ds, expected, tmp_path):
    lazy = dd.from_pandas(table(ds, W), npartitions=2)
    frames.forecast(lazy, 1, **DRIFT).to_parquet(tmp_path)
    assert [str(time) for time in pd.read_parquet(tmp_path).ds] == [expected]


def test_failed_series_of_all_partitions_get_one_warning(client):
    df = DF.assign(y=DF.y.mask(DF.unique_id.str.fullmatch(r"s1\d"), float("inf")))
    lazy = frames.forecast(dd.from_pandas(df, npartitions=4), 1, **DRIFT)
    with pytest.warns(jts.SeriesWarning, match=r"10 of 120[\s\S]*INVALID \(10, at 's1") as caught:
        lazy.compute(scheduler="threads")
    assert len(caught) == 1
    with pytest.warns(jts.SeriesWarning, match="10 of 120"), client.as_current():
        lazy.compute(scheduler=client)
        time.sleep(0.5)  # The warning travels apart from the result.
