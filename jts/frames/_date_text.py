"""Dates written as text: parsing one format, and choosing it where the text leaves no doubt."""

import re
from collections.abc import Callable
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

# Raises an error about the value at an index, given the rest of the sentence.
RaiseError = Callable[[int, str], NoReturn]

OFFSET = r":\d\d(?:\.\d+)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_ISO_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d{8}(?=[T ]))([T ][\d:.,+\- ]+Z?)?")
# pandas guesses formats of whole dates. These are months, quarters, weeks and two-digit years.
_UNITS = ("%m", "%b", "%B", "M%m", "%q", "Q%q", "%V", "W%V")
_LAYOUTS = [
    *(fields for unit in _UNITS for fields in (("%Y", unit), (unit, "%Y"))),
    *(("%y", "%m", "%d"), ("%d", "%m", "%y"), ("%m", "%d", "%y"), ("%d", "%b", "%y")),
    *(("%b", "%y"), ("%Y", "W%V", "%u"), ("%d", "%b", "%Y")),
]
_OTHER_FORMATS = [separator.join(fields) for fields in _LAYOUTS for separator in [*"-/. ", ""]]
# For advice only: digits without separators may also be a count.
_PACKED_FORMATS = {
    5: ["%Y%q"],
    6: ["%Y%m", "%G%V", "%m%Y", "%y%m%d", "%d%m%y", "%m%d%y"],
    7: ["%Y%j"],
    8: ["%Y%m%d", "%d%m%Y", "%m%d%Y"],
    10: ["%Y%m%d%H"],
    12: ["%Y%m%d%H%M"],
    14: ["%Y%m%d%H%M%S"],
}


def parse_dates(text: pd.Index, date_format: str) -> pd.DatetimeIndex:
    """Dates in UTC, with NaT for what does not match.

    Beyond `strptime`, `%q` is a quarter, `%y[1950]` is a two-digit year from 1950 to 2049, and a
    week without a weekday is its Monday.
    """
    pivot = re.search(r"%y\[(\d{4})\]", date_format)
    pattern = date_format.replace(pivot[0], "%y") if pivot else date_format
    pattern = pattern.replace("%Y", "%G") if "%V" in pattern else pattern
    is_keyword = text.isin(["now", "today"])
    if re.search("%[VUW]", pattern) and not re.search("%[uwaA]", pattern):
        text, pattern = text + " 1", pattern + " %u"
    dates = pd.to_datetime(text, format=pattern.replace("%q", "%m"), errors="coerce", utc=True)
    dates = dates.where(~is_keyword)
    if "%q" in pattern:
        dates = _add_months(dates.where(dates.month <= 4), 2 * (dates.month - 1))
    if pivot:
        dates = _add_months(dates, -1200 * ((dates.year - int(pivot[1])) // 100))
    return dates


def _add_months(dates: pd.DatetimeIndex, months: pd.Index) -> pd.DatetimeIndex:
    shifted = dates
    for count in months.dropna().unique():
        shifted = shifted.where(months != count, dates + pd.DateOffset(months=int(count)))
    return shifted


def choose_format(text: pd.Index, raise_error: RaiseError) -> str:
    """The format that reads the most values. An uncertain year, order or unit is refused."""
    examples = text[[0, len(text) // 2, -1]]
    if sum(bool(_ISO_DATE.fullmatch(example)) for example in examples) >= 2:
        return "ISO8601"
    if len(text) > 1 and all(map(_is_year_range, text)):
        raise_error(0, "which may be a span of two years. Write one year, or a whole date.")
    formats = _list_formats(examples)
    readings = {name: parse_dates(text, name) for name in formats}
    complete = {name: dates for name, dates in readings.items() if not dates.hasnans}
    if not any("%y" not in name for name in complete):
        partial = {
            name: dates.notna().sum() for name, dates in readings.items() if "%y" not in name
        }
        if any(partial.values()):  # The caller names the first value that does not match.
            return max(partial, key=partial.__getitem__)
        if not readings:
            raise_error(0, "which is not a date. Pass date_format=, such as '%d/%m/%Y'.")
        # "Jan 01", "Jan 02" are days without a year, and not consecutive Januaries.
        plausible = {
            name: dates
            for name, dates in complete.items()
            if "%d" in name or len(dates) > 2 * dates.year.nunique()
        }
        advice = f", or pass {describe_readings(plausible, 0)}" if plausible else ""
        raise_error(
            0, f"which is ambiguous, as it has no four-digit year. Write that year{advice}."
        )
    complete = _drop_unlikely_units(complete)
    best, *others = complete
    for other in others:
        if (differs := complete[best] != complete[other]).any():
            index = int(differs.argmax())
            raise_error(index, f"which is ambiguous. Pass {describe_readings(complete, index)}.")
    if re.fullmatch(r"%Y.%V|%V.%Y", best):  # Or months, of which one is mistyped.
        index = int(text.str.contains(r"\b(?:1[3-9]|[2-5]\d)\b").argmax())
        raise_error(
            index, f"which is no month. Correct it, or pass {describe_readings(complete, index)}."
        )
    return best


def _is_year_range(text: str) -> bool:
    """Whether text such as "2009-10" names a year and the next."""
    match = re.fullmatch(r"(\d{4})\W(\d\d)", text)
    return match is not None and (int(match[1]) + 1) % 100 == int(match[2])


def _drop_unlikely_units(readings: dict[str, pd.DatetimeIndex]) -> dict[str, pd.DatetimeIndex]:
    """A number beside a year is a month, unless the data show that it may be something else."""
    months = next((dates for name, dates in readings.items() if "%m" in name), None)
    if months is None:
        return readings
    is_multiyear = months.year.nunique() > 1
    return {
        name: dates
        for name, dates in readings.items()
        if "%V" not in name and ("%q" not in name or is_multiyear)
    }


def _list_formats(examples: pd.Index) -> list[str]:
    """The formats that read any of the examples."""
    formats = []
    for example in examples:
        # pandas guesses only a 24-hour clock and capitalised names, and warns of a leading day.
        text, *meridiem = re.split(r"( ?)[AP]m$", example.title())
        text = re.sub(r"\b\d\d(?=\W\d\d?\W\d{4})", "01", text.replace("Utc", "UTC"))
        if "%d" in (guess := guess_datetime_format(text) or ""):
            guess = guess.replace("%H", "%I") + f"{meridiem[0]}%p" if meridiem else guess
            formats += [re.sub(r"^%m(\W)%d", r"%d\1%m", guess), guess]
    others = (name for name in _OTHER_FORMATS if parse_dates(examples, name).notna().any())
    return list(dict.fromkeys(formats or others))


def pad_digits(text: pd.Index, date_format: str) -> pd.Index:
    """Restore the leading zeros that a packed date lost as an integer."""
    widths = (width for width, names in _PACKED_FORMATS.items() if date_format in names)
    return text.str.zfill(next(widths, 0))


def read_packed_dates(numbers: np.ndarray) -> dict[str, pd.DatetimeIndex]:
    """The readings of integers such as 20240131 as dates, by format."""
    width = len(str(numbers.max()))
    if numbers.min() < 10 ** (width - 2) or numbers.min() < 10_000:
        return {}
    readings = {}
    for name in _PACKED_FORMATS.get(width, []) + _PACKED_FORMATS.get(width + 1, []):
        for values in (
            numbers[:: len(numbers) // 50 + 1],
            numbers,
        ):  # Most counts fail on a sample.
            text = pad_digits(pd.Index(values.astype(str), dtype=object), name)
            dates = parse_dates(text, name)
            if dates.hasnans or dates.year.min() < 1800 or dates.year.max() > 2200:
                break
        else:
            readings[name] = dates
    return readings


def describe_readings(readings: dict[str, pd.DatetimeIndex], index: int) -> str:
    """Each `date_format=` with the date that it gives one value, the most regular reading first."""

    def get_irregularity(name: str) -> tuple:
        steps = np.diff(np.unique(readings[name].as_unit("s").asi8))
        return (round(steps.max() / steps.min()), "%V" in name, steps.sum()) if len(steps) else ()

    options = []
    for name in sorted(readings, key=get_irregularity)[:3]:
        dates, this_year = readings[name], pd.Timestamp.now().year
        date = dates[index]
        if "%y" in name and dates.year.max() > this_year + 1:  # Python reads 49 as 2049.
            first_year = this_year - 98
            name = name.replace("%y", f"%y[{first_year}]")
            date -= pd.DateOffset(years=100 * ((date.year - first_year) // 100))
        options.append(f"date_format={name!r} for {date:%d %B %Y}")
    return ", or ".join(options)
