"""The public functions."""

import functools
from collections.abc import Sequence
from typing import Any

from narwhals.dependencies import is_dask_dataframe

from jts._core.limits import check_horizon
from jts.frames._columns import DEFAULT_ID
from jts.frames._dask import map_whole_series
from jts.frames._fitted import FrameFit
from jts.frames._future import check_future, write_future
from jts.frames._operations import backtest_dataset, fit_dataset, forecast_dataset
from jts.frames._options import build_reader, build_refit_reader, build_table_reader, check_scheme
from jts.frames._output import Level, check_levels, list_forecast_names
from jts.frames._partitioned import PartitionedFit, fit_partitions


def fit(
    df: Any,
    *,
    period: int | None = None,
    order: tuple | None = None,
    seasonal: tuple | None = None,
    model: Any = None,
    x: str | Sequence[str] | None = None,
    calendar: str | Sequence[str] | None = None,
    holidays: str | None = None,
    totals: Sequence[Sequence[str]] | None = None,
    reconcile: str = "mint_shrink",
    as_of: Any = None,
    start: Any = None,
    freq: Any = None,
    id_col: str | Sequence[str] | None = DEFAULT_ID,
    time_col: str = "ds",
    target_col: str = "y",
    date_format: str | None = None,
    max_gap: int | None = None,
    **options: Any,
) -> Any:
    """Fit a model to each series of a table: `jts.ensemble.auto`, unless another is given.

    >>> import pandas as pd
    >>> df = pd.DataFrame({"unique_id": "a", "ds": range(5), "y": [21, 24, 22, 25, 23]})
    >>> fitted = jts.frames.fit(df, order=(0, 0, 0))
    >>> fitted.table()[["unique_id", "model", "status", "mean"]]
      unique_id                   model status  mean
    0         a  ARIMA(0,0,0) with mean     OK  23.0

    Args:
        df: A pandas, Polars or PyArrow table with a row for each series and time, in any order.
            Or a pandas Series or DataFrame with the times as its index, or a Dask dataframe.
        period: The number of steps in a season. By default 12 for months, 4 for quarters, 52 for
            weeks, 7 for days, 5 for business days, 24 for hours and 1 for integers.
        order: `(p, d, q)`. An entry that is `None` is chosen for each series.
        seasonal: `(P, D, Q)`, likewise.
        model: A fitting function `fit(y, period=, x=)` whose model is a `jts.Forecaster`, or a sum
            of `jts.dlm` components. With a dict of those by name, results gain a `model` column.
        x: The names of the regressors' columns. Other columns are ignored. A text or categorical
            column gives an indicator for each level but the first.
        calendar: Regressors from the dates: indicators of `"hour"`, `"day_of_week"`, `"month"` or
            `"quarter"`, or three harmonics of `"day_of_year"`.
        holidays: A country such as `"US"` or `"DE-BY"`, whose holidays in each step are counted.
        totals: For each kind of total, the id columns that it keeps. `[]` is the grand total. A
            total is null in the other id columns, and its forecasts add up.
        reconcile: How they are made to: a method of `jts.hierarchy.reconcile`.
        as_of: One end for all the series. Later rows are dropped, and a series that stops earlier
            has missing values up to it.
        start: An earlier result of `fit`. Each series' search starts from its model there, and
            keywords that are left out, other than `as_of`, `freq` and `date_format`, are as there.
        freq: The step between rows, as pandas or Polars name it, or an integer. By default it is
            inferred. Either way, every row is checked against it.
        id_col: The column or columns that tell the series apart. Without any, it is one series.
        time_col: The column of dates or integers.
        target_col: The column to model.
        date_format: How dates that are text or packed integers are written, such as "%d/%m/%Y".
        max_gap: The most steps that may be missing in a row. By default a gap is refused if it
            looks like a mistyped date.
        options: Passed to the fitting function, such as `box_cox=`. Each holds for all the series.

    Returns:
        A `FrameFit` or, for Dask, a `PartitionedFit`.
    """
    options |= {name: value for name, value in locals().items() if name in _FIT_KEYWORDS}
    is_lazy = is_dask_dataframe(df)
    if not isinstance(start, FrameFit | PartitionedFit):
        reader, start = build_reader(options | ({} if start is None else {"start": start})), None
    elif isinstance(start, PartitionedFit) != is_lazy:
        raise TypeError("start must be the fit of a Dask dataframe if, and only if, df is one.")
    else:
        reader = build_refit_reader(options, getattr(start, "template", start))
    function = functools.partial(fit_dataset, methods=reader.methods)
    if is_lazy:
        return fit_partitions(function, df, reader, start)
    return function(reader.read(df), start)


_FIT_KEYWORDS = set(fit.__kwdefaults__ or ()) - {"start"}


def forecast(
    df: Any,
    horizon: int,
    *,
    future: Any = None,
    level: Level = (80, 95),
    **options: Any,
) -> Any:
    """Fit each series of a table, and forecast the steps after its last row, or after `as_of`.

    >>> import pandas as pd
    >>> months = pd.date_range("2024-01-31", periods=8, freq="ME")
    >>> df = pd.DataFrame({"unique_id": "a", "ds": months, "y": [10, 12, 11, 15, 16, 18, 17, 22]})
    >>> jts.frames.forecast(df, 2, order=(0, 1, 0), level=80)
      unique_id         ds  forecast      lo-80      hi-80 status
    0         a 2024-09-30      22.0  18.507079  25.492921     OK
    1         a 2024-10-31      22.0  17.060264  26.939736     OK

    Args:
        df: As for `fit`. A Dask dataframe gives a lazy one.
        horizon: How many steps to forecast.
        future: A table of the regressors that `x=` names, at the times to forecast. It is matched
            by id, time and name. Without some id columns, a row serves every series that agrees
            in the others.
        level: The percentages that the intervals cover.
        options: Those of `fit`, such as `period=`, `order=`, `model=`, `x=` and `freq=`.

    Returns:
        A table of the same library, sorted by id and time: the id, the time, `forecast` (the
        mean), `lo-80`, `hi-80` and so on, and the name of each row's `jts.Status` as `status`.
    """
    horizon, levels = check_horizon(horizon), check_levels(level)
    reader = build_reader(options, horizon)
    check_future(reader.columns.regressors, future)
    function = functools.partial(
        forecast_dataset, methods=reader.methods, horizon=horizon, levels=levels
    )
    if is_dask_dataframe(df):
        return map_whole_series(
            function, df, future, reader, [], list_forecast_names(levels), "forecast"
        )
    return function(reader.read(df), future)


def backtest(
    df: Any,
    horizon: int,
    *,
    origins: int = 3,
    step: int | None = None,
    window: int | None = None,
    refit: bool | int = True,
    level: Level = (80, 95),
    **options: Any,
) -> Any:
    """Forecast each series from several points in its past, using only the rows up to each.

    Args:
        df: As for `forecast`.
        horizon: How many steps to forecast from each origin.
        origins: How many origins. The last is `horizon` steps before the series' end, or `as_of`.
        step: The distance between origins. By default `horizon`.
        window: How many steps before an origin to use. By default all of them.
        refit: Whether to fit at every origin or only at the first, or a number: at every so many.
        level: The percentages that the intervals cover.
        options: Those of `fit`.

    Returns:
        A table like that of `forecast`, with two more columns after the time: `cutoff`, the last
        time that the forecast saw, and the actual value under its own name.
    """
    scheme = check_scheme(horizon, origins, step, window, refit, level)
    reader = build_reader(options, scheme["horizon"])
    function: Any = functools.partial(backtest_dataset, methods=reader.methods, **scheme)
    if is_dask_dataframe(df):
        numbers = [reader.columns.target, *list_forecast_names(scheme["levels"])]
        return map_whole_series(function, df, None, reader, ["cutoff"], numbers, "backtest")
    return function(reader.read(df))


def build_future(df: Any, horizon: int, **options: Any) -> Any:
    """The id and the time of each row to forecast, to which you join the future regressors.

    >>> import pandas as pd
    >>> df = pd.DataFrame({"unique_id": list("aaabb"), "ds": [1, 2, 3, 1, 2], "y": 0.0})
    >>> jts.frames.build_future(df, 1, as_of=3)
      unique_id  ds
    0         a   4
    1         b   4

    The arguments are those of `forecast`. Totals get no rows, since they need none.
    """
    reader = build_table_reader(options)
    function = functools.partial(_write_future, horizon=check_horizon(horizon))
    if is_dask_dataframe(df):
        return map_whole_series(function, df, None, reader, [], [], "build_future")
    return function(reader.read(df))


def _write_future(data: Any, *, horizon: int, pool: Any = None) -> Any:
    return write_future(data, horizon)
