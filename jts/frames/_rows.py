"""A user's table as sorted arrays, with errors that name the series and the value."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import narwhals as nw
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jts.frames._backends import factorize
from jts.frames._columns import Columns
from jts.frames._dates import Times, apply_offsets, read_times, to_index
from jts.frames._grid import Grid
from jts.frames._ids import check_spelling, drop_blanks, factorize_ids, sort_ids
from jts.frames._regressors import find_levels, read_level_codes


class Rows(NamedTuple):
    """A table's rows, in order of series and then time.

    Attributes:
        ids: The distinct ids, sorted.
        times: The distinct times, sorted.
        series: Each row's index in `ids`.
        time_codes: Each row's index in `times`.
        values: Its numeric columns.
        has_clock_change: Whether a series' times were text with more than one UTC offset.
    """

    columns: Columns
    ids: np.ndarray
    times: Times
    series: Int[np.ndarray, "rows"]
    time_codes: Int[np.ndarray, "rows"]
    values: list[Float[np.ndarray, "rows"]]
    has_clock_change: bool = False

    def format_name(self, series: int) -> str:
        return format_series_name(self.columns, self.ids, series)

    def format_time(self, row: int) -> str:
        times = self.times
        time = to_index(times.values[self.time_codes[[row]]], times.dated, times.zone, times.unit)
        return str(time[0]).removesuffix(" 00:00:00")

    def raise_error(self, row: int, reason: str) -> NoReturn:
        """Raise an error about one row's time."""
        name = self.format_name(self.series[row])
        raise ValueError(f"In {name}, {self.columns.time} is {self.format_time(row)}, {reason}")


def format_series_name(columns: Columns, ids: Any, series: int) -> str:
    """A series, for a message."""
    return "the series" if columns.id is None else f"series {ids[[series]].tolist()[0]!r}"


def read_rows(
    frame: nw.DataFrame,
    columns: Columns,
    numbers: Sequence[str],
    argument: str,
    grid: Grid | None = None,
) -> Rows:
    """Check and sort a table, keeping the columns in `numbers` as floats.

    A table that adds to an earlier one is given that one's `grid`.
    """
    columns.check_present([*columns.keys, *numbers], frame.columns, argument)
    time_codes, raw_times = drop_blanks(*factorize(frame.get_column(columns.time)))
    series, ids = np.zeros_like(time_codes), pd.Index([0])
    if columns.id is not None:
        series, ids = factorize_ids(frame, columns.ids)

    def format_location(row: int) -> str:
        if series[row] < 0:
            return argument
        return format_series_name(columns, ids, series[row]) + f" of {argument}" * (
            argument != "df"
        )

    def format_row_location(row: int) -> str:
        time = raw_times[time_codes[row]] if time_codes[row] >= 0 else f"row {row} (from 0)"
        return f"In {format_location(row)} at {str(time).removesuffix(' 00:00:00')}"

    if columns.levels is None and numbers:
        columns = dataclasses.replace(columns, levels=find_levels(frame, columns.regressors))
    levels = dict(columns.levels or ())
    values = [
        read_level_codes(frame.get_column(name), levels[name], format_row_location)
        if name in levels
        else convert_to_floats(frame.get_column(name), format_row_location)
        for name in numbers
    ]
    if (is_incomplete := (time_codes < 0) | (series < 0)).any():
        is_blank = time_codes < 0
        if columns.id is not None:
            is_blank &= drop_blanks(series, ids)[0] < 0
        for name, column in zip(numbers, values, strict=True):
            is_blank &= np.isnan(column) | (name in levels)
        if (is_missing := is_incomplete & ~is_blank).any():
            row = int(is_missing.argmax())
            column_name = columns.time if time_codes[row] < 0 else " or ".join(columns.ids)
            raise ValueError(
                f"{column_name} is missing in {format_location(row)}, at row {row} (from 0). "
                "Fill it in or drop the row."
            )
        series, used = pd.factorize(series[~is_blank], sort=True)
        ids = ids[used]
        time_codes = time_codes[~is_blank]
        values = [column[~is_blank] for column in values]
    if not len(time_codes):
        raise ValueError(f"{argument} has no rows.")

    def raise_time_error(i: int, reason: str) -> NoReturn:
        value = raw_times[[i]].tolist()[0]
        location = format_location(int(np.argmax(time_codes == i)))
        raise ValueError(f"In {location}, {columns.time} is {value!r}, {reason}")

    times = read_times(raw_times, columns.date_format, raise_time_error, grid is not None)
    zone, is_daily = (None, None) if grid is None else (grid.zone, grid.is_daily)
    has_clock_change = _detect_clock_change(times, time_codes, series, zone)
    times = apply_offsets(times, zone, is_daily)
    rank, sorted_ids = (
        (np.arange(len(ids)), ids.to_numpy()) if len(columns.ids) > 1 else sort_ids(ids)
    )
    if sorted_ids.dtype == object and len(columns.ids) == 1:
        check_spelling(sorted_ids.tolist(), columns.ids[0])
    # Later tables are read in this one's format, which a few rows of their own may not show.
    columns = dataclasses.replace(columns, date_format=times.format or columns.date_format)
    series = _renumber_codes(series, rank)
    return sort_rows(Rows(columns, sorted_ids, times, series, time_codes, values, has_clock_change))


def _detect_clock_change(
    times: Times, time_codes: np.ndarray, series: np.ndarray, zone: str | None
) -> bool:
    """Whether the written UTC offsets differ within a series, or from the history's fixed one."""
    if times.offsets is None or not (zone or "UTC").startswith("UTC"):
        return False
    offsets = times.offsets[time_codes]
    expected = np.zeros(series.max() + 1, offsets.dtype)
    expected[series] = offsets if zone in (None, "UTC") else pd.Timestamp(0, tz=zone).utcoffset()
    change = np.abs(offsets - expected[series]).astype(int)
    return bool(((change > 0) & (change <= 3600)).any())


def sort_rows(rows: Rows, keep_last: bool = False) -> Rows:
    """Put rows in order. Two with the same series and time are refused, unless `keep_last`."""
    times, rank = np.unique(rows.times.values, return_inverse=True)
    rows = rows._replace(
        times=rows.times._replace(values=times), time_codes=_renumber_codes(rows.time_codes, rank)
    )
    key = rows.series * len(times) + rows.time_codes
    if np.all(key[1:] > key[:-1]):
        return rows
    order = None
    if (cells := len(rows.ids) * len(times)) <= 4 * len(key):
        # Where the series share their dates, placing each row is several times faster than a sort.
        slots = np.full(cells, -1)
        slots[key] = np.arange(len(key))
        order = slots[slots >= 0]
    if order is None or len(order) < len(key):
        order = np.argsort(key, kind="stable" if keep_last else None)
        repeated = np.append(np.diff(key[order]) == 0, False)
        if repeated.any() and not keep_last:
            hint = (
                "pass id_col= if there are several series"
                if rows.columns.id is None
                else "drop one"
            )
            rows.raise_error(
                order[repeated.argmax()], f"in duplicate rows. Combine them, or {hint}."
            )
        order = order[~repeated]
    series, time_codes = np.divmod(key[order], len(times))
    return rows._replace(
        series=series, time_codes=time_codes, values=[v[order] for v in rows.values]
    )


def _renumber_codes(codes: np.ndarray, rank: np.ndarray) -> np.ndarray:
    return codes if np.array_equal(rank, np.arange(len(rank))) else rank[codes]


def convert_to_floats(
    column: nw.Series, format_row_location: Callable[[int], str]
) -> Float[np.ndarray, "rows"]:
    """A column of numbers, or of text that holds them, with NaN for a null."""
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        if column.implementation.is_pandas():
            return column.to_native().to_numpy(float, na_value=np.nan)
        return column.cast(nw.Float64).to_numpy()
    codes, distinct_values = factorize(column)
    text = pd.Index(distinct_values.map(str), dtype=object).str.strip()
    digits = text.to_series().replace({"False": "0", "True": "1"})
    numbers = pd.to_numeric(digits, errors="coerce").to_numpy(float)
    if (is_invalid := np.isnan(numbers) & (text != "")).any():
        i = int(is_invalid.argmax())
        location = format_row_location(int(np.argmax(codes == i)))
        raise ValueError(
            f"{location}, {column.name} is {str(distinct_values[i])!r}, which is not a number. "
            "Write numbers as 1234.5, and leave missing ones empty."
        )
    return np.append(numbers, np.nan)[codes]
