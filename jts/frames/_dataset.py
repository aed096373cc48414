"""A table on its grid: moving its end, adding rows, and writing results."""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

import equinox as eqx
import narwhals as nw
import numpy as np
import pandas as pd

from jts._core.limits import check_size
from jts._core.status import Status, warn_statuses
from jts.frames._alignment import build_panel, convert_to_grid_times
from jts.frames._backends import build_column
from jts.frames._columns import Columns, Style
from jts.frames._dates import apply_offsets, read_times
from jts.frames._grid import Integers
from jts.frames._ids import (
    check_spelling,
    match_ids,
    sort_ids,
    split_ids,
    to_id_index,
)
from jts.frames._lock import hold_pandas_lock
from jts.frames._panel import Panel
from jts.frames._rows import Rows, format_series_name, read_rows, sort_rows
from jts.frames._tables import open_table


class Dataset(eqx.Module):
    """A panel, with the names and types of the table that it came from."""

    columns: Columns
    style: Style
    panel: Panel
    max_gap: int | None = eqx.field(static=True)

    def read_rows(
        self, frame: nw.DataFrame, columns: Columns, numbers: list[str], argument: str
    ) -> Rows:
        """Another table's rows, with times that are comparable with this one's."""
        grid = self.panel.grid
        return convert_to_grid_times(
            read_rows(frame, columns, numbers, argument, grid), grid, argument
        )

    @hold_pandas_lock
    def read_times(self, values: pd.Index, name: str) -> Integers:
        """Distinct times in the units of the grid. A date without a zone is a local one."""
        grid = self.panel.grid

        def raise_error(index: int, reason: str) -> NoReturn:
            raise ValueError(f"{name} is {values[index]!r}, {reason}")

        times = read_times(values, self.columns.date_format, raise_error, True)
        times = apply_offsets(times, grid.zone, grid.is_daily)
        if times.dated == (grid.unit == "integer"):
            kind = "integers" if times.dated else "dates"
            raise_error(0, f"but {self.columns.time} holds {kind}.")
        if not times.dated:
            return times.values
        dates = pd.DatetimeIndex(times.values.view(f"M8[{times.unit}]")).as_unit(grid.resolution)
        if bool(times.zone) == bool(grid.zone):
            return dates.asi8
        if times.zone:
            raise_error(0, f"but {self.columns.time} has no time zone.")
        return dataclasses.replace(grid, wall=True).from_clock(dates.asi8)

    @hold_pandas_lock
    def move_end(self, as_of: Any) -> "Dataset":
        """Cut or extend each series to its last step up to `as_of`. Totals need one common end."""
        panel, last = self.panel, self.panel.last
        if self.columns.totals:
            if (is_different := panel.phase != panel.phase[0]).any():
                names = [
                    format_series_name(self.columns, panel.ids, i)
                    for i in (0, is_different.argmax())
                ]
                raise ValueError(
                    f"totals need all series on the same dates, but {names[0]} and {names[1]} "
                    f"have different ones within each step of {panel.grid}."
                )
            last = np.full_like(last, last.max())
        if as_of is not None:
            if np.ndim(as_of) or pd.isna(as_of):
                raise ValueError(f"as_of must be one date or integer, got {as_of!r}.")
            time = self.read_times(pd.Index([as_of]), "as_of")
            phases, phase = np.unique(panel.phase, return_inverse=True)
            last = panel.grid.find_last_position(time, phases)[phase]
        cell_count = int(np.maximum(panel.lengths + last - panel.last, 1).sum(dtype=float))
        subject = "totals" if as_of is None else f"as_of={as_of!r}"
        check_size(cell_count, panel.values.size, subject, "Correct the last date.")
        return dataclasses.replace(self, panel=panel.move_ends(last))

    @hold_pandas_lock
    def append_rows(self, table: Any, check: Callable[[Rows, Integers], None]) -> "Dataset":
        """The dataset with more rows, which replace any that have the same id and time.

        `check` is given the new rows, and the index here of each of their ids, or -1.
        """
        frame, _ = open_table(table, self.columns, "df")
        new, panel = self.read_rows(frame, self.columns, self.columns.numbers, "df"), self.panel
        indices, ids, style = match_ids(panel.ids, new.ids), panel.ids, self.style
        check(new, indices)
        series, times = panel.list_cells()
        if (is_new := indices < 0).any():
            rank, ids = sort_ids(to_id_index(ids).append(to_id_index(new.ids[is_new])))
            indices[is_new] = np.arange(len(panel.ids), len(ids))
            series, indices = rank[series], rank[indices]
            parts = [values for _, values in split_ids(ids, len(self.columns.ids))]
            for name, part in zip(self.columns.ids, parts, strict=True):
                check_spelling(part.tolist(), name)
            style = style.widen_ids(frame, self.columns, parts)
        time_codes, times = pd.factorize(np.append(times, new.times.values[new.time_codes]))
        series = np.append(series, indices[new.series])
        values = list(np.hstack([panel.values, new.values]))
        rows = Rows(self.columns, ids, new.times._replace(values=times), series, time_codes, values)
        rows = sort_rows(rows, keep_last=True)
        panel = build_panel(rows, panel.grid, inferred=False, max_gap=self.max_gap)
        return dataclasses.replace(self, panel=panel, style=style).move_end(None)

    def warn_statuses(self, status: Integers, caller: str) -> None:
        """Warn once, by id, about the series that are not OK."""
        warn_statuses(status, caller, None if self.columns.id is None else self.panel.ids)

    @hold_pandas_lock
    def write(self, series: Integers, columns: list[tuple[str, Any]]) -> Any:
        """A table with the id of each of `series`, and then `columns`."""
        names, ids = self.columns.ids, self.panel.ids
        parts = [(np.arange(len(ids)), ids)] * len(names)
        if len(names) > 1 or self.columns.totals:
            parts = split_ids(ids, len(names))
        id_columns = [
            (name, self.build_id_column(name, values, codes[series]))
            for name, (codes, values) in zip(names, parts, strict=True)
        ]
        check_distinct([name for name, _ in id_columns + columns])
        return self.style.build_frame(dict(id_columns + columns))

    @hold_pandas_lock
    def build_id_column(self, name: str, values: np.ndarray, codes: Integers) -> nw.Series:
        """A column of `values[codes]` in the type of an id column, with a null for -1."""
        kind = self.style.id_types[self.columns.ids.index(name)]
        return build_column(self.style.library, values, kind, codes)

    @hold_pandas_lock
    def build_time_column(self, times: np.ndarray) -> nw.Series:
        """Times in the type of the table's own column."""
        codes, distinct_values = pd.factorize(times.ravel())
        values = self.panel.grid.to_index(distinct_values)
        return build_column(self.style.library, values, self.style.time_type, codes)

    @hold_pandas_lock
    def build_text_column(self, texts: Any, codes: np.ndarray) -> nw.Series:
        """A column of `texts[codes]`."""
        return build_column(
            self.style.library, np.array(list(texts)), None, codes.ravel().astype(int)
        )

    def build_status_column(self, status: np.ndarray) -> nw.Series:
        """The name of each status."""
        return self.build_text_column([code.name for code in Status], status)


def check_distinct(names: list[str]) -> None:
    """Refuse a result in which one of the user's columns would be overwritten."""
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"The result has its own column {repeated[0]!r}. Rename the one in df.")
