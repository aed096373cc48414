"""The distinct values of a time column, as integers or as dates."""

import contextlib
import datetime
import re
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd
from jaxtyping import Int

from jts.frames._backends import get_zone_name
from jts.frames._date_text import OFFSET, RaiseError, choose_format, pad_digits, parse_dates

SPREADSHEET_CONVERSION = "pd.to_datetime(column, unit='D', origin='1899-12-30')"
_HOUR, _DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")


class Times(NamedTuple):
    """Integers, or dates as counts of `unit` since 1970 (in UTC if they have a zone).

    Attributes:
        format: How text was read. `None` if the column had a type of its own that output can take.
        unit: "ns" if a date has digits below a microsecond, and otherwise "us".
        offsets: The UTC offset that each text gave, until `apply_offsets` has used them.
    """

    values: Int[np.ndarray, "distinct"]
    dated: bool
    zone: str | None = None
    format: str | None = None
    unit: str = "us"
    offsets: np.ndarray | None = None


def read_times(
    values: pd.Index, date_format: str | None, raise_error: RaiseError, is_later: bool
) -> Times:
    """Interpret distinct values, none of them null.

    A table that `is_later` than the history may be written in another format than `date_format`.
    """
    if isinstance(values, pd.PeriodIndex):
        return _convert_dates(values.to_timestamp())
    if isinstance(values, pd.DatetimeIndex):
        return _convert_dates(values)
    kind = values.inferred_type
    if kind in ("date", "datetime", "datetime64"):
        # Objects in several zones fail here, and are read as text below.
        with contextlib.suppress(ValueError):
            dates = pd.DatetimeIndex(values.tolist())
            own_type = values.dtype != object or not any(hasattr(v, "hour") for v in values)
            return _convert_dates(dates, None if own_type else "ISO8601")
    if values.dtype.kind in "mb":
        raise_error(0, "which is neither a date nor an integer.")
    if is_number := values.dtype.kind in "iuf":
        whole = _convert_to_integers(values, raise_error)
        if date_format is None:
            return Times(whole, False)
        values = pd.Index(whole)

    text = pd.Index([" ".join(str(value).split()) for value in values.tolist()], dtype=object)
    is_integer = text.str.fullmatch(r"-?\d{1,18}").all()
    if is_integer and date_format in (None, "integer"):
        return Times(text.astype(np.int64).to_numpy(), False, format="integer")
    if date_format is not None:
        if re.search("%[dmbBjq]", date_format) and not re.search("%[YyG]", date_format):
            raise_error(
                0, f"but date_format={date_format!r} has no year. Write the dates with one."
            )
        dates = parse_dates(pad_digits(text, date_format) if is_integer else text, date_format)
    if date_format is None or (is_later and not is_number and dates.isna().all()):
        date_format = choose_format(text, raise_error)
        dates = parse_dates(text, date_format)
    written = text.str.extract(OFFSET)[0]
    has_offsets = written.notna().mean() > 0.5
    if (is_bad := dates.isna() | (written.notna() != has_offsets)).any():
        _raise_text_error(text, int(is_bad.argmax()), date_format, raise_error)
    if not has_offsets:
        return _convert_dates(dates.tz_convert(None), date_format)
    codes, distinct_offsets = pd.factorize(written)
    offsets = [pd.Timestamp(f"2000-01-01 00:00 {name}").utcoffset() for name in distinct_offsets]
    return _convert_dates(dates, date_format)._replace(offsets=np.array(offsets, "m8[s]")[codes])


def _raise_text_error(
    text: pd.Index, index: int, date_format: str, raise_error: RaiseError
) -> NoReturn:
    years = [int(year) for year in re.findall(r"(?<!\d)\d{4}(?!\d)", text[index])[:1]]
    if years and not 1677 < years[0] < 2262 and pd.__version__.startswith("2."):
        raise_error(
            index,
            "but pandas 2 parses only the years 1678 to 2261. Upgrade it, or convert ISO dates "
            "with np.array(column, 'datetime64[s]').",
        )
    raise_error(
        index,
        f"which is not a date in the format {date_format}. Correct it, or pass date_format=.",
    )


def apply_offsets(times: Times, zone: str | None, is_daily: bool | None) -> Times:
    """Put times that were written with UTC offsets into one zone.

    Days keep their local date and time of day, and anything finer keeps its instant.

    Args:
        times: With their `offsets`.
        zone: That of the history.
        is_daily: Whether the history's steps are days or more. `None` if this is the history.
    """
    if (offsets := times.offsets) is None:
        return times
    times, instants = times._replace(offsets=None), times.values.view(f"M8[{times.unit}]")
    local = instants + offsets
    if is_daily is None:
        is_daily = bool(np.all((local - local[0]) % _DAY == np.timedelta64(0, "s")))
        latest = datetime.timezone(offsets[instants.argmax()].item())
        # Offsets that are further apart than a clock change belong to several zones.
        zone = str(latest) if np.ptp(offsets) <= _HOUR else None
    if zone is None:
        return times._replace(values=local.view(np.int64), zone=None) if is_daily else times
    if is_daily and zone.startswith("UTC"):
        change = offsets - np.timedelta64(pd.Timestamp(0, tz=zone).utcoffset())
        instants = np.where(np.abs(change) <= _HOUR, instants + change, instants)
    return times._replace(values=instants.view(np.int64), zone=zone)


def _convert_dates(dates: pd.DatetimeIndex, date_format: str | None = None) -> Times:
    unit = "ns" if dates.unit == "ns" and (dates.asi8 % 1000).any() else "us"
    return Times(dates.as_unit(unit).asi8, True, get_zone_name(dates.tz), date_format, unit)


def _convert_to_integers(values: pd.Index, raise_error: RaiseError) -> Int[np.ndarray, "distinct"]:
    floats = values.to_numpy(float)
    if (is_invalid := (np.floor(floats) != floats) | (np.abs(floats) >= 2.0**62)).any():
        hint = f" Convert a spreadsheet's times with {SPREADSHEET_CONVERSION}.round('s')."
        raise_error(
            int(is_invalid.argmax()),
            "which is neither a date nor an integer below 2**62." + hint * are_day_numbers(floats),
        )
    return values.to_numpy(np.int64)


def are_day_numbers(numbers: np.ndarray) -> bool:
    """Whether numbers are in the range of a spreadsheet's days from 1970 to 2059."""
    return bool(numbers.min() >= 25_569 and numbers.max() < 58_441)


def to_index(values: Int[np.ndarray, "n"], dated: bool, zone: str | None, unit: str) -> pd.Index:
    """The reverse of `read_times`."""
    if not dated:
        return pd.Index(values)
    dates = pd.DatetimeIndex(values.view(f"M8[{unit}]"))
    return dates.tz_localize("UTC").tz_convert(zone) if zone else dates
