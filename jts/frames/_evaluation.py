"""The public functions that compare models: by scores, and by choosing one for each series."""

import functools
from collections.abc import Sequence
from typing import Any

from narwhals.dependencies import is_dask_dataframe

from jts._core.arrays import check_choice, check_flag, check_integer
from jts.frames._operations import select_dataset
from jts.frames._options import build_reader, build_table_reader, check_scheme
from jts.frames._partitioned import fit_partitions, sum_partition_losses
from jts.frames._scoring import Scoring, sum_losses, write_scores


def evaluate(
    forecasts: Any,
    df: Any,
    *,
    by: str | Sequence[str] = (),
    baseline: bool = True,
    **options: Any,
) -> Any:
    """Score a table of forecasts, with a row for each model beside one for a baseline.

    >>> import pandas as pd
    >>> df = pd.DataFrame({"ds": range(8), "y": [10, 12, 11, 15, 16, 18, 17, 22]})
    >>> past = jts.frames.backtest(df, 1, model={"drift": jts.baselines.fit_drift})
    >>> jts.frames.evaluate(past, df)[["model", "mae", "mase"]].round(2)
       model   mae  mase
    0  drift  2.31  1.21
    1  naive  2.67  1.41

    Args:
        forecasts: A result of `backtest`. Or one of `forecast`, whose actual values are in `df`.
        df: The table that they came from. Its rows up to each cutoff scale MASE and RMSSE.
        by: More keys beside the model: `"series"`, `"step"`, `"cutoff"` or an id column.
        baseline: Whether to add the seasonal naive method, at the same cutoffs.
        options: Those that made the forecasts, such as `id_col=`, `totals=` and `period=`.

    Returns:
        A table of the library of `df`, or of pandas for Dask: the keys, `mae`, `rmse`, `mase`,
        `rmsse`, `wape`, `bias` and, for intervals, `pinball`, `crps` and `coverage-80` and so on.
        `count` is the rows scored, and `failed` those with an actual value but no forecast. With
        totals, each `aggregation` is scored apart.
    """
    period, baseline = options.pop("period", None), check_flag(baseline, "baseline")
    period = None if period is None else check_integer(period, "period", 1)
    reader = build_table_reader(options | {"as_of": None})
    if not is_dask_dataframe(df):
        data = reader.read(df)
        scoring = Scoring(_list_keys(by, data.columns), period, baseline)
        return write_scores(data, sum_losses(data, forecasts, scoring), scoring)
    scoring = Scoring(_list_keys(by, reader.columns), period, baseline)
    return write_scores(*sum_partition_losses(forecasts, df, reader, scoring), scoring)


def _list_keys(by: Any, columns: Any) -> list[str]:
    names = list(by) if isinstance(by, list | tuple) else [by]
    choices = ["series", "step", "cutoff", *columns.ids]
    if not all(isinstance(name, str) and name in choices for name in names):
        raise ValueError(f"by must hold some of {choices}, got {by!r}.")
    groups = [
        columns.ids if name == "series" and name not in columns.ids else [name] for name in names
    ]
    keys = ["aggregation"] * bool(columns.totals) + [key for group in groups for key in group]
    return list(dict.fromkeys([*keys, "model"]))


def select_models(
    df: Any,
    horizon: int,
    *,
    metric: str = "rmse",
    origins: int = 3,
    step: int | None = None,
    window: int | None = None,
    refit: bool | int = True,
    **options: Any,
) -> Any:
    """Choose each series' model by a backtest, and fit it to the whole series.

    >>> import pandas as pd
    >>> df = pd.DataFrame({"ds": range(8), "y": [10, 12, 13, 15, 16, 18, 21, 22]})
    >>> models = {"mean": jts.baselines.fit_mean, "drift": jts.baselines.fit_drift}
    >>> list(jts.frames.select_models(df, 1, model=models).table().model)
    ['drift']

    Args:
        df: As for `fit`.
        horizon: How many steps to forecast from each origin.
        metric: `"rmse"`, `"mae"`, or `"pinball"` or `"crps"` from the 50%, 80% and 95% intervals.
            A model that fails on fewer steps wins first, and the earliest wins a tie.
        origins, step, window, refit: As for `backtest`.
        options: Those of `fit`, with a dict of two or more candidates as `model=`.

    Returns:
        A fit like that of `fit`, whose tables have only the chosen model of each series.
    """
    metric = check_choice(metric, "metric", ("rmse", "mae", "pinball", "crps"))
    level = (50, 80, 95) if metric in ("pinball", "crps") else None
    scheme = check_scheme(horizon, origins, step, window, refit, level)
    reader = build_reader(options, scheme["horizon"])
    if not isinstance(reader.methods, dict) or len(reader.methods) < 2:
        raise ValueError("model must be a dict of two or more fitting functions by name.")
    function: Any = functools.partial(
        select_dataset, methods=reader.methods, metric=metric, **scheme
    )
    if is_dask_dataframe(df):
        return fit_partitions(function, df, reader)
    return function(reader.read(df))
