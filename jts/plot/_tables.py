"""Fan charts from the tables of `jts.frames`."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jts._core.arrays import check_integer
from jts.plot._canvas import (
    MAX_PANELS,
    WIDTH,
    draw_data,
    draw_fan,
    escape_legend_label,
    escape_text,
    get_axes_grid,
    ignore_diffuse_steps,
)
from jts.plot._time import format_time

_DEFAULT_PANELS, _GRID_COLUMNS = 6, 2


def forecast_table(
    forecasts: Any,
    history: Any = None,
    *,
    ids: Any = None,
    time_col: str = "ds",
    target_col: str = "y",
    last: int | None = None,
    axes: Sequence[Axes] | None = None,
) -> np.ndarray:
    """A panel for each series of a table: its history, and each model's forecasts and intervals.

    >>> import pandas as pd
    >>> df = pd.DataFrame({"unique_id": "a", "ds": range(5), "y": [21, 24, 22, 25, 23]})
    >>> forecasts = jts.frames.forecast(df, 3, model=jts.baselines.fit_naive)
    >>> [ax.get_title() for ax in jts.plot.forecast_table(forecasts, df)]
    ['a']

    Args:
        forecasts: A pandas, Polars or PyArrow result of `jts.frames.forecast` or `backtest`, or
            of `FrameFit.predict_in_sample`. Its columns before the model and the time are its ids.
        history: The table that it came from. `FrameFit.get_history()` also has the totals.
        ids: One id or a list of them, with a tuple for several columns and `None` where a total
            sums. By default the first six.
        time_col, target_col: As in `jts.frames.fit`.
        last: Show only this many rows of each history.
        axes: One for each id.
    """
    frame = _open_table(forecasts, "forecasts", time_col)
    mean_name = "forecast" if "forecast" in frame.columns else "fitted"
    if mean_name not in frame.columns:
        raise ValueError("forecasts must be a result of jts.frames, and comes before history.")
    id_names = [name for name in frame.columns[: frame.columns.index(time_col)] if name != "model"]
    past = None if history is None else _open_table(history, "history", time_col)
    if past is not None and (absent := {*id_names, target_col} - set(past.columns)):
        raise ValueError(f"history has no column {min(absent)!r}. See target_col.")
    last = None if last is None else check_integer(last, "last", 1)

    if ids is None:
        keys = _list_keys(frame, id_names)[:_DEFAULT_PANELS]
    else:
        ids = list(ids) if isinstance(ids, list | np.ndarray) else [ids]
        keys = [id if isinstance(id, tuple) else (id,) for id in ids]
    if not keys or (axes is None and len(keys) > MAX_PANELS):
        raise ValueError(f"ids must hold 1 to {MAX_PANELS} ids, got {len(keys)}.")
    parts = [_select_rows(frame, id_names, key) for key in keys]
    if empty := [key for key, rows in zip(keys, parts, strict=True) if not len(rows)]:
        raise ValueError(f"forecasts has no rows for {empty[0]} in its id columns {id_names}.")

    all_axes = _get_panels(axes, len(keys))
    for ax, key, rows in zip(all_axes, keys, parts, strict=True):
        observed = rows if past is None else _select_rows(past, id_names, key)
        if target_col in observed.columns and len(observed):
            observed = observed.unique(time_col).sort(time_col).tail(last or len(observed))
            time, values = _read_times(observed[time_col]), _to_floats(observed[target_col])
            draw_data(ax, time, values, label="observed")
        _draw_models(ax, rows, time_col, mean_name)
        ax.set_title(escape_text(", ".join("all" if part is None else str(part) for part in key)))
        format_time(ax)
    all_axes[0].legend(fontsize="small")
    return all_axes


def _open_table(table: Any, name: str, time_col: str) -> Any:
    import narwhals as nw  # Its extra is installed wherever these tables exist.

    if nw.dependencies.is_pandas_dataframe(table) or nw.dependencies.is_pandas_series(table):
        table = table.reset_index(drop=table.index.names == [None] and time_col in table)
        table = table if time_col in table else table.rename(columns={"index": time_col})
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(f"{name} must be a pandas, Polars or PyArrow table. Compute a lazy one.")
    if time_col not in frame.columns:
        raise ValueError(f"{name} has no column {time_col!r}, which time_col names.")
    if not (frame.schema[time_col].is_numeric() or _has_dates(frame[time_col])):
        raise ValueError(
            f"{time_col} is text in {name}. Pass the result of FrameFit.get_history()."
        )
    return frame


def _has_dates(column: Any) -> bool:
    return all(hasattr(value, "year") for value in column.head(1).to_list())


def _list_keys(frame: Any, names: list[str]) -> list[tuple]:
    """The distinct values of these columns in order of appearance, with `None` for a null."""
    if not names:
        return [()]
    distinct = frame.select(names).unique(keep="first", maintain_order=True)
    columns = [
        [
            None if is_null else value
            for value, is_null in zip(c.to_list(), c.is_null().to_list(), strict=True)
        ]
        for c in distinct.iter_columns()
    ]
    return list(zip(*columns, strict=True))


def _select_rows(frame: Any, names: list[str], key: tuple) -> Any:
    if len(key) != len(names):
        raise ValueError(f"Each of ids needs a value for each of the columns {names}, got {key}.")
    for name, value in zip(names, key, strict=True):
        column = frame[name]
        frame = frame.filter(
            column.is_null() if value is None else (column == value).fill_null(False)
        )
    return frame


def _get_panels(axes: Any, count: int) -> np.ndarray:
    if axes is not None or count == 1:
        return get_axes_grid(axes, count, 1, (WIDTH, 3.4))
    rows = -(-count // _GRID_COLUMNS)
    grid = get_axes_grid(None, rows, _GRID_COLUMNS, (1.5 * WIDTH, 0.5 + 2.3 * rows))
    for ax in grid[count:]:
        ax.remove()
    return grid[:count]


def _draw_models(ax: Axes, rows: Any, time_col: str, mean_name: str) -> None:
    """A fan for each model and cutoff, with one colour for each model."""
    levels = [m[1] for name in rows.columns if (m := re.fullmatch(r"lo-([\d.]+)", str(name)))]
    names = [name for name in ("model", "cutoff") if name in rows.columns]
    colors: dict[str, str] = {}
    for key in _list_keys(rows, names):
        part = _select_rows(rows, names, key).sort(time_col)
        model = key[0] if "model" in names else mean_name
        label = None if model in colors else escape_legend_label(model)
        intervals = [
            [_to_floats(part[f"{end}-{level}"]) for end in ("lo", "hi")]
            for level in sorted(levels, key=float)
        ]
        time, mean = _read_times(part[time_col]), _to_floats(part[mean_name])
        color = colors.setdefault(model, f"C{len(colors)}")
        # Fitted values begin with NaN at the diffuse steps, and forecasts do not.
        limits = ignore_diffuse_steps(ax, mean, intervals)
        with limits if np.isnan(mean[0]) else contextlib.nullcontext():
            draw_fan(ax, time, mean, intervals, label=label, color=color)


def _read_times(column: Any) -> np.ndarray:
    return np.array([getattr(time, "start_time", time) for time in column.to_list()])


def _to_floats(column: Any) -> np.ndarray:
    import pandas

    return pandas.to_numeric(pandas.Series(column.to_numpy())).to_numpy(float, na_value=np.nan)
