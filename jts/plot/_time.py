"""The time axis: steps, numbers or dates, extended past the data where a forecast needs it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator


def build_time_axis(time: Any, y: Any, length: int, horizon: int = 0) -> np.ndarray:
    """The positions of `length` observations and `horizon` forecasts.

    That is `time`, or else the index of a pandas `y` if it can serve, or else 0, 1, 2, ...
    """
    if time is not None:
        return _build_positions(time, length, horizon)
    if hasattr(getattr(y, "index", None), "is_monotonic_increasing"):
        try:
            return _build_positions(y.index, length, horizon)
        except ValueError:
            pass  # An index of names, or an uneven one, was not offered as a time axis.
    return np.arange(length + horizon)


def _build_positions(time: Any, length: int, horizon: int) -> np.ndarray:
    if hasattr(getattr(time, "dt", time), "start_time"):  # Periods.
        time = getattr(time, "dt", time).start_time
    if getattr(getattr(time, "dtype", None), "time_zone", None):  # NumPy would get UTC from Polars.
        time = time.to_list()
    elif getattr(getattr(time, "type", None), "tz", None):  # And from PyArrow.
        time = time.to_pylist()
    values = np.asarray(time)
    if values.ndim != 1 or len(values) not in (length, length + horizon):
        expected = f"{length} entries" + f", or {length + horizon} with the forecasts" * (
            horizon > 0
        )
        raise ValueError(f"time must have {expected}, got shape {values.shape}.")
    if values.dtype.kind not in "iufM" and not all(hasattr(t, "year") for t in values):
        raise ValueError(f"time must hold numbers or dates, got {values[:1].tolist()[0]!r}.")
    if len(values) == length + horizon:
        return values
    future = _extrapolate_times(values, horizon)
    if future is None:
        raise ValueError(
            "time has no constant step to extend it by. Give the times of the forecasts too, "
            f"{length + horizon} entries in all."
        )
    return np.concatenate([values, future])


def _extrapolate_times(values: np.ndarray, horizon: int) -> np.ndarray | None:
    if values.dtype.kind in "MO" and len(values) > 2:
        try:
            import pandas  # It knows month ends, business days and daylight saving.
        except ImportError:
            pass
        else:
            index = pandas.DatetimeIndex(values)
            if index.hasnans or not (index.is_monotonic_increasing and index.is_unique):
                return None
            for calendar in _list_calendars(index, len(index) + horizon):
                if len(calendar) == len(index) + horizon and (calendar[:-horizon] == index).all():
                    return np.asarray(calendar[-horizon:], values.dtype)
            return None
    if len(values) < 2 or values[-1] <= values[0]:
        return None
    steps = np.diff(values)
    step = (values[-1] - values[0]) / len(steps)
    # Decimal years are often rounded, so their steps are only nearly even.
    if not np.all(abs(steps - step) <= step / 50):
        return None
    return values[-1] + step * np.arange(1, horizon + 1)


def _list_calendars(index: Any, count: int) -> Iterator[Any]:
    """Regular sequences of `count` times that may begin with those of a `DatetimeIndex`."""
    import pandas
    from pandas import offsets

    first, local = index[0], index.tz_localize(None)
    months = np.diff(local.year * 12 + local.month)
    if (step := int(months[0])) and np.all(months == step):
        yield pandas.date_range(first, periods=count, freq=offsets.MonthEnd(step))
        # The latest day of the month is the one that no short month has cut.
        day = int(local.day.max())
        shifts = (pandas.DateOffset(months=step * i, day=day) for i in range(count))
        yield pandas.DatetimeIndex([first + shift for shift in shifts])
        week = min(first.day - 1, 27) // 7
        weekday = offsets.WeekOfMonth(step, week=week, weekday=first.weekday())
        for offset in (offsets.BMonthEnd(step), offsets.BMonthBegin(step), weekday):
            yield pandas.date_range(first, periods=count, freq=offset)
    if days := (local[1] - local[0]).days:
        yield pandas.date_range(first, periods=count, freq=f"{days}D")
    yield first + (index[1] - first) * pandas.RangeIndex(count)
    for frequency in ("B", "bh"):
        yield pandas.date_range(first, periods=count, freq=frequency, normalize=False)


def convert_time(ax: Axes, time: np.ndarray) -> np.ndarray:
    """Dates in the coordinates of an axis on which pandas has drawn, which counts periods.

    pandas also fixes the limits of such an axis, so they are widened to show the dates.
    """
    if getattr(ax.xaxis, "freq", None) is None or time.dtype.kind not in "MO" or not len(time):
        return time
    import pandas

    ordinals = np.asarray(ax.xaxis.convert_units(pandas.DatetimeIndex(time).tz_localize(None)))
    left, right = ax.get_xlim()
    ax.set_xlim(min(left, ordinals.min()), max(right, ordinals.max()))
    return ordinals


def format_time(ax: Axes) -> None:
    """Give dates few and short labels, which would otherwise run into each other."""
    locator = ax.xaxis.get_major_locator()
    if isinstance(locator, dates.AutoDateLocator):
        inches = ax.bbox.width / ax.figure.dpi
        locator = dates.AutoDateLocator(locator.tz, 3, max(7, int(1.6 * inches)))
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, locator.tz))
    elif isinstance(locator, AutoLocator):
        locator.set_params(integer=True)
