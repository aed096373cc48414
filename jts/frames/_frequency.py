"""Finding the grid of a table: from its dates, or from the frequency that the user names."""

import dataclasses
from typing import Any

import numpy as np

from jts.frames._date_text import describe_readings, read_packed_dates
from jts.frames._dates import SPREADSHEET_CONVERSION, are_day_numbers
from jts.frames._frequency_names import parse_frequency
from jts.frames._grid import DAY, MONTH_UNITS, Grid, Integers
from jts.frames._rows import Rows

_MAX_PAIRS = 50_000
# Fewer dates than this may miss a weekend by chance.
_MIN_BUSINESS_DAYS = 7
# Weekends hold 29% of daily rows. With under this share, they are errors in business-day data.
_MAX_WEEKEND_FRACTION = 0.05


def find_grid(rows: Rows, freq: Any) -> Grid:
    """The grid that `freq` names or, without one, that most neighbouring rows agree on."""
    earlier, later = _list_adjacent_times(rows)
    has_nanoseconds = rows.times.unit == "ns"
    if freq is None:
        scale = 1000 if has_nanoseconds else 1
        times = rows.times._replace(values=rows.times.values // scale)
        step = find_mode(later - earlier)[0]
        if step % scale:
            grid = Grid("nanosecond", step)
        else:
            grid = _infer_grid(rows._replace(times=times), earlier // scale, later // scale)
    else:
        grid = parse_frequency(freq)[0]
        if rows.times.dated == (grid.unit == "integer"):
            kind, example = ("dates", "'D' or 'MS'") if rows.times.dated else ("integers", "1")
            raise ValueError(
                f"freq={freq!r} does not suit {rows.columns.time!r}, which holds {kind}. Pass a "
                f"freq such as {example}, or leave it out."
            )
    if has_nanoseconds and grid.unit == "microsecond":
        grid = Grid("nanosecond", 1000 * grid.step)
    if rows.times.unit != grid.resolution:
        earlier, later = _list_adjacent_times(convert_resolution(rows, grid))
    grid = _choose_clock(dataclasses.replace(grid, zone=rows.times.zone), earlier, later)
    if freq is not None and len(earlier) >= 2:
        steps = grid.locate(later)[0] - grid.locate(earlier)[0]
        if is_coarser(steps.min(), steps.max()):
            raise ValueError(
                f"freq={freq!r} is too fine: rows are never less than {steps.min()} such steps "
                f"apart, as from {grid.format_time(earlier[0])} to {grid.format_time(later[0])} in "
                f"{rows.format_name(rows.series[np.argmax(rows.series[1:] == rows.series[:-1])])}. "
                "Leave freq out."
            )
    return grid


def is_coarser(shortest: Any, longest: Any) -> Any:
    """Whether steps of these lengths are a lower frequency, such as months, and not gaps."""
    return (shortest > 1) & (longest <= 1.25 * shortest)


def convert_resolution(rows: Rows, grid: Grid) -> Rows:
    """Express dates in the unit of a grid."""
    times = rows.times
    if times.unit == grid.resolution:
        return rows
    if times.unit == "ns":
        rows.raise_error(
            int(np.argmax(times.values[rows.time_codes] % 1000 != 0)),
            f"whose nanoseconds do not fit a grid of {grid}. Round the column to microseconds.",
        )
    if (overflows := np.abs(times.values) > np.iinfo(np.int64).max // 1000).any():
        row = int(overflows[rows.time_codes].argmax())
        rows.raise_error(row, "but times with nanoseconds must lie in the years 1678 to 2261.")
    return rows._replace(times=times._replace(values=1000 * times.values, unit="ns"))


def check_integer_times(rows: Rows, grid: Grid) -> None:
    """Refuse integers that look like encoded dates, which would get no season by default."""
    if rows.times.dated:
        return
    values, conversion = rows.times.values, None
    if are_day_numbers(values):
        conversion = "a spreadsheet's day numbers", SPREADSHEET_CONVERSION
    for unit, scale in {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}.items():
        in_range = int(values[0]) >= 3 * 10**8 * scale and int(values[-1]) < 3 * 10**9 * scale
        if in_range and grid.step % (60 * scale) == 0:
            conversion = "Unix times", f"pd.to_datetime(column, unit={unit!r})"
    if conversion:
        rows.raise_error(
            0,
            f"which may be a date. Convert {conversion[0]} with {conversion[1]}. If it is a count, "
            f"pass freq={grid.step} or period=.",
        )


def _list_adjacent_times(rows: Rows) -> tuple[Integers, Integers]:
    """The times of neighbouring rows of a series. A large table gives a sample."""
    first = np.flatnonzero(rows.series[1:] == rows.series[:-1])
    if len(first) > _MAX_PAIRS:
        first = first[np.append(0, np.random.default_rng(0).integers(0, len(first), _MAX_PAIRS))]
    return rows.times.values[rows.time_codes[first]], rows.times.values[rows.time_codes[first + 1]]


def find_mode(values: Integers) -> tuple[int, int]:
    """The commonest value, or the least of several, and its count."""
    distinct_values, counts = np.unique(values, return_counts=True)
    return (
        (int(distinct_values[counts.argmax()]), int(counts.max()))
        if len(distinct_values)
        else (0, 0)
    )


def _infer_grid(rows: Rows, earlier: Integers, later: Integers) -> Grid:
    """The commonest step. The greatest common one would let one wrong date shrink the grid."""
    if not rows.times.dated:
        if readings := read_packed_dates(rows.times.values):
            advice = describe_readings(readings, rows.time_codes[0])
            rows.raise_error(
                0, f"which may be a date. If so, pass {advice}. If it is a count, pass freq=1."
            )
        return Grid("integer", find_mode(later - earlier)[0] or 1)
    if not len(earlier):
        rows.raise_error(0, "and no series has a second date to show the frequency. Pass freq=.")

    zone = rows.times.zone
    clock = Grid("microsecond", 1, zone).to_clock
    step, match_count = find_mode(clock(later) - clock(earlier))
    if step < DAY:
        step = find_mode(
            np.append(later - earlier, [step] * match_count * (step > 0)).astype(np.int64)
        )[0]
    grid = Grid("microsecond", step)
    if step >= 26 * DAY:
        match_count -= 1  # Months win a tie: July, August and September start 31 days apart.
        for unit in MONTH_UNITS:
            months, count = _count_month_matches(Grid(unit, 1, zone), earlier, later)
            if count > match_count:
                grid, match_count = Grid(unit, months), count
    elif step == DAY and len(rows.times.values) >= _MIN_BUSINESS_DAYS:
        weekend = ~np.is_busday((clock(rows.times.values) // DAY).view("M8[D]"))
        if weekend.mean() < _MAX_WEEKEND_FRACTION:
            grid = Grid("business day", 1)
    return grid


def _count_month_matches(grid: Grid, earlier: Integers, later: Integers) -> tuple[int, int]:
    (start, phase), (end, _) = grid.locate(earlier), grid.locate(later)
    agree = (grid.get_times(start, phase) == earlier) & (grid.get_times(end, phase) == later)
    return find_mode((end - start)[agree])


def _choose_clock(grid: Grid, earlier: Integers, later: Integers) -> Grid:
    """Across daylight saving, days follow local time and hours do not, unless rows disagree."""
    if grid.zone is None or grid.unit not in ("microsecond", "nanosecond"):
        return grid

    def count_mismatches(grid: Grid) -> int:
        (_, phase), (end, _) = grid.locate(earlier), grid.locate(later)
        return int(np.count_nonzero(grid.get_times(end, phase) != later))

    default_wall = grid.is_daily
    return min(
        (dataclasses.replace(grid, wall=wall) for wall in (default_wall, not default_wall)),
        key=count_mismatches,
    )
