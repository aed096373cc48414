"""A regular grid of times, and the arithmetic between a time and its position on the grid."""

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import Int

from jts.frames._dates import to_index
from jts.frames._lock import hold_pandas_lock

Integers = Int[np.ndarray, "n"]

HOUR = 3_600_000_000
DAY = 24 * HOUR
MONTH_UNITS = ("month", "first business day", "last business day")
_FIXED_UNITS = ("integer", "microsecond", "nanosecond")
_ONE_DAY = np.timedelta64(1, "D")
_MONTH_END = 31
_MAX_DEFAULT_PERIOD = 96


class Grid(eqx.Module):
    """Times one `step` apart. No grid is ever listed, so a far-off date costs nothing.

    A time is a *position*, which counts steps, and a *phase*, which is what is left: the day of
    the week or month, and the time of day. Each series keeps to one phase of its own.

    Attributes:
        unit: What `step` counts: "integer", "microsecond", "nanosecond", "business day" or one of
            `MONTH_UNITS`. Dates are in microseconds, except on a grid of nanoseconds.
        zone: The time zone.
        wall: Whether steps follow local time, as days do, and not elapsed time.
        weekmask: The business days of a week, from Monday.
        holidays: Other days to skip, counted from 1970.
    """

    unit: str = eqx.field(static=True)
    step: int = eqx.field(static=True)
    zone: str | None = eqx.field(static=True, default=None)
    wall: bool = eqx.field(static=True, default=True)
    weekmask: str = eqx.field(static=True, default="1111100")
    holidays: tuple[int, ...] = eqx.field(static=True, default=())

    @property
    def resolution(self) -> str:
        """The unit of dates, as NumPy names it."""
        return "ns" if self.unit == "nanosecond" else "us"

    @property
    def hour(self) -> int:
        """An hour, in units of `resolution`."""
        return 1000 * HOUR if self.unit == "nanosecond" else HOUR

    @property
    def is_daily(self) -> bool:
        """Whether a step is a whole number of days."""
        return self.unit not in _FIXED_UNITS or self.step % (24 * self.hour) == 0

    def locate(self, times: Integers) -> tuple[Integers, Integers]:
        """The position and the phase of each time."""
        clock = self.to_clock(times)
        if self.unit in _FIXED_UNITS:
            return np.divmod(clock, self.step)
        days, time_of_day = np.divmod(clock, DAY)
        dates, day = days.view("M8[D]"), np.zeros_like(days)
        if self.unit == "business day":
            count = np.busday_count(
                self._offset_business_days(0, 0), dates, busdaycal=self._calendar
            )
        else:
            months = dates.astype("M8[M]")
            count = months.view(np.int64)
            if self.unit == "month":
                last = (dates + _ONE_DAY).astype("M8[M]") != months
                day = np.where(last, _MONTH_END, (dates - months).view(np.int64) + 1)
        position, rest = np.divmod(count, self.step)
        return position, (rest * 32 + day) * DAY + time_of_day

    def get_times(self, position: Integers, phase: Integers) -> Integers:
        """The reverse of `locate`. The 30th of a month that has none is its last day."""
        if self.unit in _FIXED_UNITS:
            return self.from_clock(position * self.step + phase)
        days, time_of_day = np.divmod(phase, DAY)
        rest, day = np.divmod(days, 32)
        count = position * self.step + rest
        if self.unit == "business day":
            dates = self._offset_business_days(0, count)
        else:
            first, following = (
                months.astype("M8[M]").astype("M8[D]") for months in (count, count + 1)
            )
            if self.unit == "month":
                dates = np.minimum(first + day * _ONE_DAY, following) - _ONE_DAY
            elif self.unit == "first business day":
                dates = self._offset_business_days(first, 0)
            else:
                dates = self._offset_business_days(following, -1)
        return self.from_clock(dates.view(np.int64) * DAY + time_of_day)

    def find_last_position(self, time: Integers, phases: Integers) -> Integers:
        """For each phase, the last position that is not after one `time`."""
        position = np.broadcast_to(self.locate(time)[0], phases.shape)
        return position - (self.get_times(position, phases) > time)

    @hold_pandas_lock
    def to_clock(self, times: Integers) -> Integers:
        """Each time as local time if `wall` is set, and otherwise unchanged."""
        return self.to_index(times).tz_localize(None).asi8 if self.zone and self.wall else times

    @hold_pandas_lock
    def from_clock(self, clock: Integers) -> Integers:
        """The reverse of `to_clock`."""
        if not (self.zone and self.wall):
            return clock
        dates = to_index(clock.ravel(), True, None, self.resolution)
        earlier = np.ones(clock.size, bool)
        local = dates.tz_localize(self.zone, ambiguous=earlier, nonexistent=pd.Timedelta(hours=1))
        return local.asi8.reshape(clock.shape)

    @property
    def _calendar(self) -> np.busdaycalendar:
        return np.busdaycalendar(self.weekmask, np.array(self.holidays, "M8[D]"))

    def _offset_business_days(self, start: np.ndarray | int, count: Integers | int) -> np.ndarray:
        """`count` business days after the first business day on or after `start`."""
        return np.busday_offset(
            np.asarray(start, "M8[D]"), count, "forward", busdaycal=self._calendar
        )

    def to_index(self, times: Integers) -> pd.Index:
        """Times as pandas holds them."""
        return to_index(times, self.unit != "integer", self.zone, self.resolution)

    def format_time(self, time: int | np.ndarray) -> str:
        """A time, for a message."""
        return str(self.to_index(np.array([time]))[0]).removesuffix(" 00:00:00")

    @property
    def period(self) -> int:
        """The usual length of a season: a year of months or weeks, a week of days, or a day."""
        if self.unit == "integer":
            return 1
        if self.unit == "business day":
            seasons = [self.weekmask.count("1")]
        elif self.unit in MONTH_UNITS:
            seasons = [12]
        else:
            seasons = [hours * self.hour for hours in (24, 1, 7 * 24, 364 * 24)]
        lengths = (season // self.step for season in seasons if season % self.step == 0)
        return next((n for n in lengths if 1 < n <= _MAX_DEFAULT_PERIOD), 1)

    def __str__(self) -> str:
        unit, count = self.unit, self.step
        if unit == "nanosecond" and count % 1000 == 0:
            unit, count = "microsecond", count // 1000
        if unit == "microsecond":
            sizes = {"week": 7 * DAY, "day": DAY, "hour": HOUR, "minute": HOUR // 60}
            sizes |= {"second": 10**6, "microsecond": 1}
            unit = next(name for name, size in sizes.items() if count % size == 0)
            count //= sizes[unit]
        if unit in MONTH_UNITS[1:]:
            return f"{count} month{'s' * (count > 1)} (the {unit})"
        return str(count) if unit == "integer" else f"{count} {unit}{'s' * (count > 1)}"
