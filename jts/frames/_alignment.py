"""Aligning a table's rows with a grid of times, and refusing those that do not fit it."""

from typing import Any, NoReturn

import numpy as np

from jts.frames._dates import SPREADSHEET_CONVERSION
from jts.frames._frequency import convert_resolution, find_mode, is_coarser
from jts.frames._grid import Grid, Integers
from jts.frames._panel import Panel
from jts.frames._rows import Rows

# A gap no longer than this, or than its series has rows, is never taken for a mistyped date.
_SHORT_GAP = 100
# A grid may have this many cells, or this many for each row if that is more.
_MAX_CELLS, _MAX_CELLS_PER_ROW = 10**7, 100


def build_panel(rows: Rows, grid: Grid, *, inferred: bool, max_gap: int | None) -> Panel:
    """Align rows with a grid. Refuse those that are off it, or far from the rest."""
    starts = np.searchsorted(rows.series, np.arange(len(rows.ids)))
    counts = np.diff(starts, append=len(rows.series))
    positions, phases = grid.locate(rows.times.values)
    position = positions[rows.time_codes]
    phase = _find_series_phases(rows, grid, positions, phases, starts)
    last = position[starts + counts - 1]
    lengths = last - position[starts] + 1
    if np.array_equal(lengths, counts):
        return Panel(rows.ids, np.stack(rows.values), lengths, last, phase, grid)

    steps = np.diff(position, prepend=0)
    steps[starts] = 0
    _check_gaps(rows, grid, steps, positions, counts, max_gap)
    if inferred:
        _check_series_steps(rows, grid, steps, starts, counts)
    if (cells := lengths.sum(dtype=float)) > max(_MAX_CELLS, _MAX_CELLS_PER_ROW * len(position)):
        rows.raise_error(
            int(steps.argmax()),
            f"after a gap of {steps.max()} steps of {grid}. With their gaps, the {len(position)} "
            f"rows would fill {cells:.0f} steps. Aggregate them to a regular frequency first.",
        )
    values = np.full((len(rows.values), lengths.sum()), np.nan)
    cell = position + (lengths.cumsum() - 1 - last).repeat(counts)
    for filled, column in zip(values, rows.values, strict=True):
        filled[cell] = column
    return Panel(rows.ids, values, lengths, last, phase, grid)


def check_anchor(rows: Rows, grid: Grid, offset: Any) -> None:
    """Refuse a date that is not on the day that a frequency such as "W-MON" or "ME" names."""
    dates = grid.to_index(rows.times.values)
    if not (fits := np.array([offset.is_on_offset(date) for date in dates])).all():
        row = int(np.argmin(fits[rows.time_codes]))
        rows.raise_error(
            row, f"which is off the grid of freq={offset.freqstr!r}. Correct one of them."
        )


def _find_series_phases(
    rows: Rows, grid: Grid, positions: Integers, phases: Integers, starts: Integers
) -> Integers:
    times = rows.times.values
    if (outlier := grid.get_times(positions, phases) != times).any():
        _raise_off_grid(rows, grid, int(np.argmax(outlier[rows.time_codes])))
    if np.all(phases == phases[0]):
        return np.full(len(starts), phases[0])
    # A short month or a skipped hour can only raise a phase, so a series' own is its least.
    phase = phases[rows.time_codes]
    min_phase = np.minimum.reduceat(phase, starts)
    differing = np.flatnonzero(phase != min_phase[rows.series])
    time_codes = rows.time_codes[differing]
    is_off_grid = (
        grid.get_times(positions[time_codes], min_phase[rows.series[differing]])
        != times[time_codes]
    )
    if is_off_grid.any():
        series_rows = np.flatnonzero(rows.series == rows.series[differing[is_off_grid.argmax()]])
        expected = grid.get_times(
            positions[rows.time_codes[series_rows]],
            np.full(len(series_rows), find_mode(phase[series_rows])[0]),
        )
        _raise_off_grid(
            rows, grid, int(series_rows[np.argmax(expected != times[rows.time_codes[series_rows]])])
        )
    return min_phase


def _raise_off_grid(rows: Rows, grid: Grid, row: int) -> NoReturn:
    hint = " Local days need their own time zone, not UTC." if grid.zone == "UTC" else ""
    if grid.unit == "integer" and grid.step >= 28:
        hint = f" Convert a spreadsheet's day numbers with {SPREADSHEET_CONVERSION}."
    rows.raise_error(
        row, f"which is off the grid: the step is {grid}. Correct it, or pass another freq=.{hint}"
    )


def _check_gaps(
    rows: Rows,
    grid: Grid,
    steps: Integers,
    positions: Integers,
    counts: Integers,
    max_gap: int | None,
) -> None:
    after = np.flatnonzero(steps > 1 + (_SHORT_GAP if max_gap is None else max_gap))
    if max_gap is None:
        # A stretch in which other series have rows is a real gap, and not a mistyped date.
        dense = np.unique(positions, return_inverse=True)[1]
        covered = dense[rows.time_codes[after]] - dense[rows.time_codes[after - 1]]
        after = after[
            (steps[after] > 1 + counts[rows.series[after]]) & (2 * covered < steps[after])
        ]
    if not len(after):
        return
    row = after[steps[after].argmax()]
    series_rows = np.flatnonzero(rows.series == rows.series[row])
    outlier, other = (
        (row - 1, row) if row - series_rows[0] <= series_rows[-1] - row else (row, row - 1)
    )
    rows.raise_error(
        int(outlier),
        f"which is {steps[row]} steps of {grid} from the next date, "
        f"{rows.format_time(int(other))}. Correct it or, if the gap is real, pass "
        f"max_gap={steps[row] - 1}.",
    )


def _check_series_steps(
    rows: Rows, grid: Grid, steps: Integers, starts: Integers, counts: Integers
) -> None:
    """Refuse a series of a lower frequency than the table's, such as weeks among days."""
    longest = np.maximum.reduceat(steps, starts)
    shortest = np.minimum.reduceat(np.where(steps > 0, steps, steps.max()), starts)
    if (is_too_coarse := is_coarser(shortest, longest) & (counts > 4)).any():
        row = starts[is_too_coarse.argmax()] + 1
        rows.raise_error(
            row,
            f"and its rows are all about {steps[row]} steps apart, where the table's step is "
            f"{grid}. Give each frequency its own call or, if these are gaps, pass freq=.",
        )


def convert_to_grid_times(rows: Rows, grid: Grid, argument: str) -> Rows:
    """Check that another table's times can be compared with those of a grid."""
    kinds = {
        (False, False): "integers",
        (True, False): "dates",
        (True, True): "dates in a time zone",
    }
    actual = kinds[rows.times.dated, bool(rows.times.zone)]
    expected = kinds[grid.unit != "integer", bool(grid.zone)]
    if actual != expected:
        raise ValueError(
            f"{rows.columns.time} holds {actual} in {argument}, but {expected} in the history."
        )
    return convert_resolution(rows._replace(times=rows.times._replace(zone=grid.zone)), grid)
