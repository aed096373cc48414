"""Fits and scores of a Dask dataframe, held and saved one partition at a time."""

import dataclasses
import functools
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jts._core.pooling import take_batched
from jts._core.status import suppress_warnings, warn_statuses
from jts._storage import load, save
from jts.frames._dask import FIT_LOCK, has_rows, partition_future, read_partition, split_table
from jts.frames._dataset import Dataset
from jts.frames._fitted import FrameFit
from jts.frames._future import check_future
from jts.frames._ids import match_ids
from jts.frames._reader import Reader
from jts.frames._scoring import Scoring, sum_losses
from jts.frames._shuffle import Partitioning

_MANIFEST = "partitions.jts"


class _Outcome(NamedTuple):
    """The result of one partition, and the warnings that were suppressed in it."""

    value: Any
    reports: list[tuple]


class PartitionedFit:
    """The fit of a Dask dataframe: a `FrameFit` for each partition, kept where it was computed.

    `forecast`, `build_future`, `table`, `get_history`, `predict_in_sample`, `decompose` and
    `detect_anomalies` take the arguments of `FrameFit`. Each runs at once, warns once, and returns
    a Dask dataframe whose partitions are in the memory of the workers.
    """

    def __init__(self, parts: list[Any], partitioning: Partitioning) -> None:
        import dask

        self.parts, self.partitioning = parts, partitioning
        samples = dask.compute(*(dask.delayed(_take_first_series)(part) for part in parts))
        if not (samples := [sample for sample in samples if sample is not None]):
            raise ValueError("df has no rows.")
        # It stands for an empty partition, and holds the options that all of them share.
        self.template: FrameFit = samples[0]

    def forecast(self, horizon: int, *, future: Any = None, **options: Any) -> Any:
        """As `FrameFit.forecast`. `future` is a Dask or pandas dataframe."""
        columns, futures = self.template.data.columns, [None]
        check_future(columns.regressors, future)
        if future is not None:
            futures = partition_future(future, columns, self.partitioning).to_delayed()
        function = functools.partial(_forecast_partition, horizon=horizon, **options)
        return self._build_table(function, futures * (len(self.parts) // len(futures)))

    def update(self, df: Any, **options: Any) -> "PartitionedFit":
        """As `FrameFit.update`, for a Dask or pandas dataframe."""
        columns = self.template.data.columns
        rows = self.partitioning.shuffle(df, columns, [*columns.keys, *columns.numbers], "df")
        function = functools.partial(_update_partition, template=self.template, **options)
        return PartitionedFit(
            _compute_partitions(function, self.parts, rows.to_delayed()), self.partitioning
        )

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _TABLE_METHODS:
            raise AttributeError(f"PartitionedFit has no attribute {name!r}.")
        return lambda *args, **options: self._build_table(
            functools.partial(_call_method, name, args, options)
        )

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_TABLE_METHODS]

    def _build_table(self, function: Callable[..., Any], *arguments: list[Any]) -> Any:
        import dask
        import dask.dataframe as dd

        tables = _compute_partitions(function, self.parts, *arguments)
        heads = dask.compute(*(dask.delayed(_take_head)(table) for table in tables))
        meta = pd.concat(heads)  # Partitions may differ in their parameters.
        conformed = [dask.delayed(_cast_to_schema)(table, meta) for table in tables]
        return self.partitioning.restore_categories(dd.from_delayed(conformed, meta))

    def save(self, directory: str | Path) -> None:
        """Write a file for each partition. Workers must share `directory`.

        The manifest is replaced last, so after a failure the earlier fit there still loads.
        """
        import dask

        directory, token = Path(directory).resolve(), uuid.uuid4().hex
        directory.mkdir(parents=True, exist_ok=True)
        manifest = directory / _MANIFEST
        old_paths = _list_paths(directory, load(manifest)) if manifest.exists() else []
        contents = self.partitioning.describe() | {"token": token}
        pairs = zip(_list_paths(directory, contents), self.parts, strict=True)
        dask.compute(*(dask.delayed(save)(path, part) for path, part in pairs))
        save(manifest, contents)
        for path in old_paths:
            path.unlink(missing_ok=True)

    @classmethod
    def load(cls, directory: str | Path, *, like: Any = None) -> "PartitionedFit":
        """Read what `save` wrote. For a model of your own, `like` is a fit that holds its class."""
        import dask

        contents = load((directory := Path(directory).resolve()) / _MANIFEST)
        read = functools.partial(load, like=like.template if isinstance(like, cls) else like)
        parts = dask.persist(*map(dask.delayed(read), _list_paths(directory, contents)))
        return cls(list(parts), Partitioning.from_description(contents))

    def __repr__(self) -> str:
        return f"PartitionedFit({len(self.parts)} partitions, at steps of {self.template.freq})"


_TABLE_METHODS = (
    "build_future",
    "table",
    "get_history",
    "predict_in_sample",
    "decompose",
    "detect_anomalies",
)


def fit_partitions(
    function: Callable[..., FrameFit], df: Any, reader: Reader, start: PartitionedFit | None = None
) -> PartitionedFit:
    """Apply `function(dataset, pool=)`, with its partition of any `start`, to each partition."""
    split = split_table(df, reader, None if start is None else start.partitioning)
    run = functools.partial(_fit_partition, function, split.reader)
    starts = [] if start is None else [start.parts]
    return PartitionedFit(
        _compute_partitions(run, *split.list_delayed(), *starts), split.partitioning
    )


def sum_partition_losses(
    forecasts: Any, df: Any, reader: Reader, scoring: Scoring
) -> tuple[Dataset, pd.DataFrame]:
    """One series of the table, which gives the types of the result, and all the sums of losses."""
    import dask

    split = split_table(df, reader)
    tables = split.partitioning.shuffle(forecasts, split.reader.columns, None, "forecasts")
    run = dask.delayed(functools.partial(_score_partition, split.reader, scoring))
    results = dask.compute(*map(run, tables.to_delayed(), *split.list_delayed()))
    if not (results := [result for result in results if result is not None]):
        raise ValueError("The table of forecasts has no rows.")
    return results[0][0], pd.concat(sums for _, sums in results)


def _compute_partitions(function: Callable[..., Any], *arguments: list[Any]) -> list[Any]:
    """Compute and keep `function` of each partition, and merge their warnings into one."""
    import dask

    run = dask.delayed(functools.partial(_collect_warnings, function))
    outcomes = dask.persist(*map(run, *arguments))
    reports = [r for part in dask.compute(*(o.reports for o in outcomes)) for r in part]
    if reports:
        statuses, callers, ids = zip(*reports, strict=True)
        warn_statuses(np.concatenate(statuses), callers[0], np.concatenate(ids))
    return [outcome.value for outcome in outcomes]


def _collect_warnings(function: Callable[..., Any], *arguments: Any) -> _Outcome:
    with FIT_LOCK, suppress_warnings() as reports:
        return _Outcome(function(*arguments), reports)


def _fit_partition(
    function: Callable[..., FrameFit],
    reader: Reader,
    part: Any,
    sample: Any,
    pool: Any,
    *start: Any,
) -> FrameFit | None:
    if not has_rows(part):
        return None
    data, pool = read_partition(reader, part, sample, pool)
    return function(data, *start, pool=pool)


def _score_partition(
    reader: Reader, scoring: Scoring, table: Any, part: Any, sample: Any, _: Any
) -> tuple[Dataset, pd.DataFrame] | None:
    if not len(table):
        return None
    data = reader.read(part, sample)
    first = data.panel.select(np.arange(len(data.panel.ids)) == 0)
    return dataclasses.replace(data, panel=first), sum_losses(data, table, scoring)


def _update_partition(fitted: Any, rows: Any, *, template: FrameFit, **options: Any) -> Any:
    if not has_rows(rows):
        return fitted
    if fitted is not None:
        return fitted.update(rows, **options)
    fitted = template.update(rows, **options)
    return _select_series(fitted, match_ids(template.ids, fitted.ids) < 0)


def _forecast_partition(fitted: Any, future: Any, *, horizon: int, **options: Any) -> Any:
    return None if fitted is None else fitted.forecast(horizon, future=future, **options)


def _call_method(name: str, args: tuple, options: dict[str, Any], fitted: Any) -> Any:
    return None if fitted is None else getattr(fitted, name)(*args, **options)


def _take_first_series(fitted: FrameFit | None) -> FrameFit | None:
    if fitted is None or fitted.data.columns.totals:  # Totals have one partition, and need it all.
        return fitted
    return _select_series(fitted, np.arange(len(fitted)) == 0)


def _select_series(fitted: FrameFit, mask: np.ndarray) -> FrameFit:
    """The fit of some series, without the flags of `update`."""
    data = dataclasses.replace(fitted.data, panel=fitted.data.panel.select(mask))
    fits, selected = take_batched((fitted.fit, fitted.selected), mask)
    return FrameFit(fits, data, fitted.recipe, selected)


def _take_head(table: pd.DataFrame | None) -> pd.DataFrame | None:
    return None if table is None else table.iloc[:0]


def _cast_to_schema(table: pd.DataFrame | None, meta: pd.DataFrame) -> pd.DataFrame:
    return meta if table is None else table.reindex(columns=meta.columns).astype(meta.dtypes)


def _list_paths(directory: Path, manifest: dict[str, Any]) -> list[Path]:
    token = uuid.UUID(manifest["token"]).hex  # Checked, since it comes from a file.
    return [directory / f"{token}-{index}.jts" for index in range(manifest["count"])]
