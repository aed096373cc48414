"""Opening a table of any library, and noting its types for the results."""

import collections
from typing import Any

import narwhals as nw
import pandas as pd
from narwhals.dependencies import is_pyarrow_table

from jts._core.dataframes import get_column_names
from jts.frames._backends import ColumnType
from jts.frames._columns import DEFAULT_ID, Columns, Style

_LIBRARIES = ("pandas", "polars", "pyarrow")


def open_table(table: Any, columns: Columns, argument: str) -> tuple[nw.DataFrame, tuple]:
    """Wrap a table, with the keys that a pandas index holds moved into columns."""
    index: tuple = ()
    if isinstance(table, pd.Series | pd.DataFrame):
        table, index = _move_index_to_columns(table, columns)
    table = _drop_duplicate_columns(table, columns, argument)
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame) or frame.implementation.value not in _LIBRARIES:
        kind = type(table)
        raise TypeError(
            f"{argument} must be a pandas, Polars or PyArrow table, or a pandas Series, got "
            f"{kind.__module__.split('.')[0]}.{kind.__name__}. Collect a lazy table first, and "
            "give arrays to a family such as jts.sarima."
        )
    return frame, index


def _drop_duplicate_columns(table: Any, columns: Columns, argument: str) -> Any:
    if not isinstance(table, pd.DataFrame) and not is_pyarrow_table(table):
        return table
    names = get_column_names(table) or []
    counts = collections.Counter(names)
    if repeated := [name for name in (*columns.keys, *columns.numbers) if counts[name] > 1]:
        raise ValueError(f"{argument} has several columns named {repeated[0]!r}. Keep one of them.")
    if len(kept := [i for i, name in enumerate(names) if counts[name] == 1]) == len(names):
        return table
    return table.iloc[:, kept] if isinstance(table, pd.DataFrame) else table.select(kept)


def _move_index_to_columns(table: Any, columns: Columns) -> tuple[pd.DataFrame, tuple]:
    is_series, index = isinstance(table, pd.Series), table.index
    table = table.to_frame(columns.target) if is_series else table
    names = list(index.names)
    dated = isinstance(index.get_level_values(-1), pd.DatetimeIndex | pd.PeriodIndex)
    if columns.time not in [*names, *table.columns] and (is_series or dated):
        names = [*(columns.ids or [DEFAULT_ID]), columns.time][-len(names) :]
    moved = [
        (i, name) for i, name in enumerate(names) if name in columns.keys and name not in table
    ]
    table = table.reset_index(drop=True)
    for i, name in enumerate(names):
        if isinstance(name, str) and name not in table:
            table[name] = index.get_level_values(i)
    return table, tuple((name, index.names[i]) for i, name in moved)


def detect_style(frame: nw.DataFrame, index: tuple, columns: Columns, parsed: bool) -> Style:
    """How to write results for this table. Times that were `parsed` from text come out as dates."""
    ids = tuple(ColumnType.from_column(frame.get_column(name)) for name in columns.ids)
    time = frame.get_column(columns.time)
    # Future times may not fit a narrow integer, and are never among a categorical's values.
    needs_wider_type = time.dtype in (
        nw.Int8,
        nw.UInt8,
        nw.Int16,
        nw.UInt16,
        nw.Categorical,
        nw.Enum,
    )
    times = None if parsed or needs_wider_type else ColumnType.from_column(time)
    return Style(frame.implementation.value, index, ids, times)
