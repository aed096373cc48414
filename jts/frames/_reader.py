"""Reading a table onto its grid, by the options that the user gave."""

import dataclasses
from typing import Any

import narwhals as nw
import pandas as pd

from jts._core.arrays import check_choice, check_integer
from jts.frames._alignment import build_panel, check_anchor
from jts.frames._columns import DEFAULT_ID, Columns
from jts.frames._dataset import Dataset
from jts.frames._frequency import check_integer_times, convert_resolution, find_grid
from jts.frames._frequency_names import parse_frequency
from jts.frames._grid import Grid
from jts.frames._lock import hold_pandas_lock
from jts.frames._method import Methods, list_interventions, list_models
from jts.frames._regressors import check_calendar
from jts.frames._rows import Rows, read_rows
from jts.frames._tables import detect_style, open_table
from jts.frames._totals import check_totals
from jts.frames._wall_clock import check_clock_change, find_season_length
from jts.hierarchy.engine import METHODS


@dataclasses.dataclass(frozen=True)
class Reader:
    """The options that say how to read a table, checked."""

    columns: Columns
    freq: Any
    max_gap: int | None
    methods: Methods
    as_of: Any

    @classmethod
    def from_options(
        cls,
        methods: Methods,
        *,
        x: Any,
        calendar: Any,
        holidays: str | None,
        totals: Any,
        reconcile: str,
        as_of: Any,
        freq: Any,
        id_col: Any,
        time_col: str,
        target_col: str,
        date_format: str | None,
        max_gap: int | None,
    ) -> "Reader":
        regressors = () if x is None else (x,) if isinstance(x, str) else x
        if not isinstance(regressors, list | tuple | pd.Index):
            raise TypeError(f"x must be a list of column names, got {type(x).__name__}.")
        ids = list(id_col) if isinstance(id_col, list | tuple) else [id_col] * (id_col is not None)
        names = [*ids, time_col, target_col, *regressors]
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ValueError(
                f"id_col, time_col, target_col and x must name different columns, each with one "
                f"string, got {names}."
            )
        if freq is not None:
            parse_frequency(freq)
        max_gap = None if max_gap is None else check_integer(max_gap, "max_gap")
        columns = Columns(
            id=ids[0] if len(ids) == 1 else tuple(ids) or None,
            time=time_col,
            target=target_col,
            regressors=tuple(regressors),
            date_format=date_format,
            calendar=check_calendar(calendar, holidays) + list_interventions(methods),
            holidays=holidays,
            totals=check_totals(totals, ids),
            reconcile=check_choice(reconcile, "reconcile", METHODS),
        )
        return cls(columns, freq, max_gap, methods, as_of)

    def resolve_columns(self, present: list[str]) -> Columns:
        """The columns to read. A table without the default id is one series."""
        if self.columns.id != DEFAULT_ID or DEFAULT_ID in present or self.columns.totals:
            return self.columns
        self.columns.check_id_absent(present, "df")
        return dataclasses.replace(self.columns, id=None)

    @hold_pandas_lock
    def read(self, table: Any, sample: Any = None) -> Dataset:
        """Read a table. The parts of a larger one take their grid from a `sample` of the whole."""
        frame, index = open_table(table, self.columns, "df")
        columns, freq = self.resolve_columns(frame.columns), self.freq
        if freq is None and columns.time in dict(index):
            freq = _get_index_frequency(table.index)
        if sample is None:
            rows = read_rows(frame, columns, columns.numbers, "df")
            grid = self._find_grid(rows, freq)
        else:
            columns, grid = self.read_sample(sample, columns)
            rows = read_rows(frame, columns, columns.numbers, "df", grid)
        rows = convert_resolution(rows, grid)
        style = detect_style(frame, index, columns, rows.times.format is not None)
        # A period is read as its first day, while its frequency names its last.
        is_period = style.time_type is not None and style.time_type.name.startswith("period")
        if freq is not None and not is_period and (anchor := parse_frequency(freq)[1]) is not None:
            check_anchor(rows, grid, anchor)
        panel = build_panel(rows, grid, inferred=freq is None, max_gap=self.max_gap)
        for method in list_models(self.methods) if rows.has_clock_change else ():
            check_clock_change(rows, grid, find_season_length(panel, method))
        return Dataset(rows.columns, style, panel, self.max_gap).move_end(self.as_of)

    @hold_pandas_lock
    def read_sample(self, sample: pd.DataFrame, columns: Columns) -> tuple[Columns, Grid]:
        """The date format and the grid that the ids and times of some series show."""
        rows = read_rows(nw.from_native(sample), columns, [], "df")
        return rows.columns, self._find_grid(rows, self.freq)

    def _find_grid(self, rows: Rows, freq: Any) -> Grid:
        grid = find_grid(rows, freq)
        if freq is None and any(method.has_default_period for method in list_models(self.methods)):
            check_integer_times(rows, grid)
        return grid


def _get_index_frequency(index: pd.Index) -> Any:
    """The frequency that a pandas index carries, if it is one that grids can follow."""
    if not isinstance(index, pd.DatetimeIndex) or index.freq is None:
        return None
    if isinstance(index.freq, pd.offsets.BusinessHour):
        return index.freq  # It is refused. Read as hours, it would go on into the night.
    try:
        parse_frequency(index.freq)
    except ValueError:
        return None
    return index.freq
