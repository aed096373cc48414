"""Running a function of whole series over the partitions of a Dask dataframe."""

import dataclasses
import functools
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from jts._core.pooling import MAX_POOLED_SERIES
from jts._core.status import (
    SeriesWarning,
    Status,
    format_status_warning,
    reduce_statuses,
    suppress_warnings,
)
from jts.frames._columns import Columns
from jts.frames._dataset import Dataset, check_distinct
from jts.frames._expansion import expand_dataset
from jts.frames._ids import factorize_ids
from jts.frames._lock import hold_pandas_lock
from jts.frames._method import list_models
from jts.frames._panel import Panel
from jts.frames._pooling import choose_sample
from jts.frames._reader import Reader
from jts.frames._regressors import find_levels
from jts.frames._shuffle import Partitioning, open_dask_table

_SAMPLED_SERIES = 100
# A fit already uses every core. Without the lock, each thread would compile the same kernel.
FIT_LOCK = threading.Lock()


class Split(NamedTuple):
    """A Dask dataframe with whole series in each partition.

    Attributes:
        sample: The ids and times of some series, from which every partition takes its grid.
        pool: The series that a pooled model learns from, or None.
    """

    parts: Any
    sample: Any
    pool: Any
    reader: Reader
    partitioning: Partitioning

    def list_delayed(self) -> list[list[Any]]:
        """`parts`, `sample` and `pool`, each as one argument for each partition."""
        shared = [[None] if df is None else df.to_delayed() for df in (self.sample, self.pool)]
        return [self.parts.to_delayed(), *(part * self.partitioning.size for part in shared)]


def split_table(df: Any, reader: Reader, partitioning: Partitioning | None = None) -> Split:
    """Check a table's columns and partition it by id. Only text regressors are computed at once."""
    import dask

    df = open_dask_table(df, reader.columns, "df")
    columns = reader.resolve_columns(list(df.columns))
    names = [*columns.keys, *columns.numbers]
    columns.check_present(names, list(df.columns), "df")
    if columns.id is None:
        raise ValueError("A Dask dataframe is partitioned by series: name their column as id_col.")
    partitioning = partitioning or Partitioning.from_table(df, columns)
    df = partitioning.select(df, columns, names, "df")

    # Every partition must have the same levels, and each needs a column for all of them.
    texts = [name for name in columns.regressors if df[name].dtype.kind not in "iufb"]
    categorical = [name for name in texts if isinstance(df[name].dtype, pd.CategoricalDtype)]
    df, levels = df.astype(dict.fromkeys(categorical, object)), ()
    for values in dask.compute(*(df[[name]].drop_duplicates() for name in texts)):
        values = values.astype("category") if values.columns[0] in categorical else values
        levels += find_levels(nw.from_native(values), list(values.columns))
    reader = dataclasses.replace(reader, columns=dataclasses.replace(columns, levels=levels))

    def reduce(table: Any, count: int) -> Any:
        sample_series = functools.partial(_sample_series, ids=columns.ids, count=count)
        return table.reduction(sample_series, split_every=16, meta=table._meta)

    is_pooled = any(method.is_pooled for method in list_models(reader.methods))
    pool = reduce(df, MAX_POOLED_SERIES) if is_pooled and not columns.totals else None
    parts = partitioning.shuffle(df, columns, names, "df")
    return Split(parts, reduce(df[columns.keys], _SAMPLED_SERIES), pool, reader, partitioning)


def map_whole_series(
    function: Callable[..., Any],
    df: Any,
    future: Any,
    reader: Reader,
    times: list[str],
    numbers: list[str],
    caller: str,
) -> Any:
    """Lazily apply `function(dataset)`, or `function(dataset, future)`, with no series split up.

    Its result has the id, the time, the other `times`, the `numbers` and a status.
    """
    import dask.dataframe as dd

    *parts, reader, partitioning = split_table(df, reader)
    meta = _build_meta(parts[0], reader, _find_time_type(parts[1], reader), times, numbers)
    if future is not None:
        parts.append(partition_future(future, reader.columns, partitioning))
    run = functools.partial(_run_partition, function, reader, meta)
    result = dd.map_partitions(run, *parts, meta=meta, clear_divisions=True)
    if numbers:
        # An empty partition that depends on all the others reports, and is merged into the last.
        ids, caller = reader.columns.ids, f"jts.frames.{caller}"
        warn = functools.partial(_warn_failed_series, ids=ids, caller=caller, empty=meta)
        list_statuses = functools.partial(_list_statuses, ids=ids)
        empty = result.reduction(list_statuses, aggregate=warn, split_every=False, meta=meta)
        result = dd.concat([result, empty]).repartition(npartitions=partitioning.size)
    return partitioning.restore_categories(result)


def _list_statuses(part: pd.DataFrame, ids: list[str]) -> pd.DataFrame:
    return part[[*ids, "status"]].drop_duplicates()


@hold_pandas_lock
def _warn_failed_series(
    statuses: pd.DataFrame, ids: list[str], caller: str, empty: pd.DataFrame
) -> pd.DataFrame:
    """Check the spelling of all the partitions' ids together, and warn once about failed series."""
    series, values = factorize_ids(nw.from_native(statuses), ids, keep_nulls=True)
    codes = statuses["status"].map({code.name: code.value for code in Status}).to_numpy(int)
    if codes.any():
        table = np.zeros((len(values), len(Status)), np.int8)
        table[series, codes] = codes
        message = format_status_warning(reduce_statuses(table, 1), caller, np.asarray(values))
        # On a worker of a cluster, Dask's own function sends the warning to the client.
        sys.modules.get("distributed", warnings).warn(message, SeriesWarning)
    return empty


def partition_future(future: Any, columns: Columns, partitioning: Partitioning) -> Any:
    """Future rows in the partitions of their series or, without ids, in one that all are given."""
    future = open_dask_table(future, columns, "future")
    names = [columns.time, *columns.regressors]
    columns.check_present(names, list(future.columns), "future")
    if absent := tuple(name for name in columns.ids if name not in future.columns):
        present = [*future.columns, future.index.name]
        dataclasses.replace(columns, id=absent).check_id_absent(present, "future")
        return future.repartition(npartitions=1)
    return partitioning.shuffle(future, columns, [*columns.ids, *names], "future")


def _find_time_type(sample: Any, reader: Reader) -> Any:
    """The dtype of the result's times. For text and objects, that needs the sample computed."""
    columns, dtype = reader.columns, sample[reader.columns.time].dtype
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return dtype
    if dtype.kind in "iuf" and columns.date_format is not None:
        return "datetime64[us]"
    if dtype.kind in "iuf":
        return dtype if dtype.itemsize >= 4 else "int64"
    grid = reader.read_sample(sample.compute(), columns)[1]
    return grid.to_index(np.zeros(0, np.int64)).dtype


def _build_meta(
    df: Any, reader: Reader, kind: Any, times: list[str], numbers: list[str]
) -> pd.DataFrame:
    columns, text_type = reader.columns, pd.Series(["OK"]).dtype
    types = []
    for name in columns.ids:
        column = df._meta[name]
        has_nulls = any(name not in kept for kept in columns.totals) and column.dtype.kind in "iub"
        types.append((name, (column.convert_dtypes() if has_nulls else column).dtype))
    types += [("model", text_type)] * (isinstance(reader.methods, dict) and bool(numbers))
    types += [(name, kind) for name in [columns.time, *times]]
    types += [(name, float) for name in numbers] + [("status", text_type)] * bool(numbers)
    check_distinct([name for name, _ in types])
    return pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in types})


@hold_pandas_lock
def _sample_series(part: pd.DataFrame, ids: list[str], count: int) -> pd.DataFrame:
    series, values = factorize_ids(nw.from_native(part), ids)
    return part[np.isin(series, choose_sample(values, count))]


def has_rows(part: pd.DataFrame) -> bool:
    """Whether a partition has any value."""
    return not all((column.isna() | column.isin([""])).all() for _, column in part.items())


def read_partition(
    reader: Reader, part: Any, sample: Any, pool: Any
) -> tuple[Dataset, Panel | None]:
    """A partition's dataset, and the panel that its pooled models learn from."""
    pool = None if pool is None else expand_dataset(reader.read(pool, sample)).data.panel
    return reader.read(part, sample), pool


def _run_partition(
    function: Callable[..., Any],
    reader: Reader,
    meta: pd.DataFrame,
    part: Any,
    sample: Any,
    pool: Any,
    *future: Any,
) -> pd.DataFrame:
    if not has_rows(part):
        return meta
    data, pool = read_partition(reader, part, sample, pool)
    # The statuses of all the partitions are reported together.
    with FIT_LOCK, suppress_warnings():
        return function(data, *future, pool=pool).astype(meta.dtypes.to_dict())
