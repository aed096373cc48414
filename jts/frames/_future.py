"""The times after a table's end, and the regressors at those times."""

import contextlib
import dataclasses
from typing import Any, NoReturn

import narwhals as nw
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jts._core.limits import check_horizon
from jts.frames._backends import factorize
from jts.frames._dataset import Dataset
from jts.frames._dates import read_times
from jts.frames._ids import join_ids, match_ids, split_ids, to_id_index
from jts.frames._lock import hold_pandas_lock
from jts.frames._rows import format_series_name
from jts.frames._tables import open_table


def check_future(regressors: tuple[str, ...], future: Any) -> None:
    """Refuse regressors without their future values, and the reverse."""
    if regressors and future is None:
        raise ValueError(
            f"Pass future=, a table of {list(regressors)} at the times to forecast. "
            "jts.frames.build_future lists its rows."
        )
    if future is not None and not regressors:
        raise ValueError("future holds regressors, but the model has none. Name them in x=.")


@hold_pandas_lock
def list_future_times(data: Dataset, horizon: int) -> Int[np.ndarray, "series horizon"]:
    """The times to forecast. Refuse a last one that the column's type cannot hold."""
    panel = data.panel
    check_horizon(horizon, len(panel.ids), panel.values.size)
    grid, latest = panel.grid, [panel.last.argmax()]
    end = panel.get_times(np.zeros(1, int), latest)[0]

    def raise_error(*_: Any) -> NoReturn:
        raise ValueError(
            f"horizon={horizon} after {grid.format_time(end[0])} is out of the range of "
            f"the type of {data.columns.time}. Lower it, or convert the column to int64 or to "
            "dates in microseconds: those in nanoseconds end in April 2262."
        )

    try:
        last = panel.get_times(np.array([horizon]), latest)[0]
        written = read_times(factorize(data.build_time_column(last))[1], None, raise_error, False)
    except Exception:  # Each library has its own errors for an overflow.
        raise_error()
    scale = 1 if written.unit == grid.resolution else 1000
    if not len(written.values) or not end[0] < written.values[0] * scale == last[0]:
        raise_error()
    return panel.get_times(np.arange(1, horizon + 1))


def write_future(data: Dataset, horizon: int) -> Any:
    """A table of the id and the time of each step to forecast."""
    times = data.build_time_column(list_future_times(data, horizon))
    return data.write(np.arange(len(data.panel.ids)).repeat(horizon), [(data.columns.time, times)])


def match_future(
    data: Dataset, future: Any, times: np.ndarray
) -> list[Float[np.ndarray, "series horizon"]]:
    """Each regressor at each series' own times. Rows that are not needed are ignored.

    A `future` with only some of the id columns serves every series that agrees in those.
    """
    columns, panel, names = data.columns, data.panel, list(data.columns.regressors)
    frame, _ = open_table(future, columns, "future")
    present = tuple(name for name in columns.ids if name in frame.columns)
    series = np.zeros(len(times), int)
    if len(present) < len(columns.ids):
        parts = dict(zip(columns.ids, split_ids(panel.ids, len(columns.ids)), strict=True))
        _check_absent_ids(data, frame, {k: v[1] for k, v in parts.items() if k not in present})
        columns = dataclasses.replace(columns, id=present or None)
    rows = data.read_rows(frame, columns, names, "future")
    if len(present) == len(data.columns.ids):
        series = match_ids(rows.ids, panel.ids)
    elif present:
        groups, ids = join_ids([parts[name] for name in present])
        series = match_ids(rows.ids, ids.to_numpy())[groups]
    time_codes = pd.Index(rows.times.values).get_indexer(times.ravel()).reshape(times.shape)
    count = len(rows.times.values)
    keys = rows.series * count + rows.time_codes
    expected_keys = series[:, None] * count + time_codes
    matches = np.searchsorted(keys, expected_keys).clip(max=len(keys) - 1)
    is_absent = (keys[matches] != expected_keys) | (time_codes < 0)
    values = [column[matches] for column in rows.values]
    if (is_missing := is_absent[..., None] | ~np.isfinite(np.stack(values, -1))).any():
        i, step, k = np.unravel_index(is_missing.argmax(), is_missing.shape)
        time, first, last = map(panel.grid.format_time, times[i, [step, 0, -1]])
        end = panel.grid.format_time(panel.get_times(np.zeros(1, int)).max())
        remedy = f" That series ends early: to forecast all from one origin, pass as_of={end!r}."
        raise ValueError(
            f"future has no {'row' if is_absent[i, step] else f'finite {names[k]}'} for "
            f"{format_series_name(data.columns, panel.ids, int(i))} at {time}. It must cover "
            f"every step from {first} to {last}.{remedy * bool(panel.last[i] < panel.last.max())}"
        )
    return values


def _check_absent_ids(data: Dataset, frame: nw.DataFrame, absent: dict[str, np.ndarray]) -> None:
    """A `future` without an id column must not hold its values under another name."""
    columns = data.columns
    dataclasses.replace(columns, id=tuple(absent)).check_id_absent(frame.columns, "future")
    for name, dtype in frame.schema.items():
        if name in (*columns.keys, *columns.numbers) or dtype.is_float() or dtype.is_nested():
            continue
        with contextlib.suppress(TypeError):  # Unhashable objects are no ids.
            values = factorize(frame.get_column(name))[1]
            for id, ids in absent.items():
                is_id = values.isin(to_id_index(ids))
                if is_id.any() and (is_id.all() or values.inferred_type == "string"):
                    raise ValueError(
                        f"future has no column {id!r}, but its column {name!r} holds ids. "
                        f"Rename that column, or drop it to use the rows for every series."
                    )
