"""Regressors that are not plain numbers: categories, calendar terms and public holidays."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from jaxtyping import Float

from jts._core.arrays import check_choice
from jts.frames._backends import factorize
from jts.frames._columns import Columns
from jts.frames._grid import DAY, MONTH_UNITS, Grid, Integers

_MAX_LEVELS = 100
# Numbers as spreadsheets write them. Such a column is a mistake to report, and no category.
_NUMERIC_TEXT = re.compile(r"\W*\d[\d\W]*([eE][-+]?\d+)?|True|False")
# The attribute of a pandas DatetimeIndex, and its values after the reference.
_INDICATORS = {
    "hour": range(1, 24),
    "day_of_week": range(1, 7),
    "month": range(2, 13),
    "quarter": range(2, 5),
}
_ANNUAL_HARMONICS = 3
CALENDAR_TERMS = (*_INDICATORS, "day_of_year")


def find_levels(frame: nw.DataFrame, names: Sequence[str]) -> tuple:
    """The sorted levels of each categorical column, and of each text column without numbers."""
    result = []
    for name in names:
        column = frame.get_column(name)
        if column.dtype.is_numeric() or column.dtype == nw.Boolean or column.dtype.is_temporal():
            continue
        levels = sorted(set(_read_labels(column)[1]))
        is_declared = column.dtype in (nw.Categorical, nw.Enum)
        if not any(levels) or (not is_declared and any(map(_NUMERIC_TEXT.fullmatch, levels))):
            continue
        if len(levels) > _MAX_LEVELS:
            raise ValueError(
                f"{name} has {len(levels)} levels, and a regressor may have {_MAX_LEVELS}. Group "
                "them, or convert the column to numbers."
            )
        _check_level_spelling(name, levels)
        result.append((name, tuple(levels)))
    return tuple(result)


def _check_level_spelling(name: str, levels: list[str]) -> None:
    """Refuse a second spelling of a level, which would silently get a coefficient of its own."""
    spellings: dict[str, str] = {}
    for level in levels:
        canonical = " ".join(unicodedata.normalize("NFKC", level).casefold().split()).strip(".\0")
        if (other := spellings.setdefault(canonical, level)) != level:
            raise ValueError(
                f"{name} has the levels {other!r} and {level!r}, which differ only in case or "
                "form. Spell them alike if they are one level, or else rename one."
            )


def read_level_codes(
    column: nw.Series, levels: tuple[str, ...], format_location: Callable[[int], str]
) -> Float[np.ndarray, "rows"]:
    """Each row's index in `levels`. A null is NaN if the history had none."""
    codes, labels = _read_labels(column)
    indices = np.array([levels.index(label) if label in levels else np.nan for label in labels])
    for code, label in enumerate(labels):
        if label and label not in levels:
            raise ValueError(
                f"{format_location(int(np.argmax(codes == code)))}, {column.name} is {label!r}, a "
                f"level that the fit never saw. Use one of {list(levels)}, or fit again."
            )
    return indices[codes]


def _read_labels(column: nw.Series) -> tuple[Integers, list[str]]:
    """Codes and text labels. A null is the last label, which is empty."""
    codes, values = factorize(column)
    labels = [
        str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
        for value in values.tolist()
    ]
    return np.where(codes < 0, len(labels), codes), labels + [""] * bool((codes < 0).any())


def check_calendar(calendar: Any, holidays: Any) -> tuple[str, ...]:
    """Return the names of the calendar terms, or refuse an unknown term or country."""
    terms = (
        () if calendar is None else calendar if isinstance(calendar, list | tuple) else [calendar]
    )
    if holidays is not None:
        _load_holidays(holidays, [])
    return tuple(dict.fromkeys(check_choice(term, "calendar", CALENDAR_TERMS) for term in terms))


def encode_regressors(
    columns: Columns, grid: Grid, values: Sequence[np.ndarray], get_times: Callable[[], Integers]
) -> dict[str, np.ndarray]:
    """The model's regressors by name, from one array of `values` for each column of `x`.

    A category gives an indicator for each level but the first.
    """
    levels, result = dict(columns.levels or ()), {}
    for name, column in zip(columns.regressors, values, strict=True):
        if name not in levels:
            result[name] = column
        for code, level in list(enumerate(levels.get(name, ())))[1:]:
            result[f"{name}={level}"] = np.where(np.isnan(column), np.nan, column == code)
    if columns.holidays or set(columns.calendar) & set(CALENDAR_TERMS):
        if grid.unit == "integer":
            raise ValueError(
                f"calendar and holidays need dates, but {columns.time} holds integers."
            )
        times = get_times()
        codes, distinct_times = pd.factorize(times.ravel())
        terms = _build_calendar(columns, grid, grid.to_index(distinct_times).tz_localize(None))
        if repeated := sorted(terms.keys() & result.keys()):
            raise ValueError(
                f"x names {repeated[0]!r}, which calendar or holidays adds. Rename it."
            )
        result |= {
            name: np.asarray(term, float)[codes].reshape(times.shape)
            for name, term in terms.items()
        }
    return result


def _build_calendar(columns: Columns, grid: Grid, dates: pd.DatetimeIndex) -> dict[str, Any]:
    terms = {
        f"{name}={value}": getattr(dates, name) == value
        for name in columns.calendar
        for value in _INDICATORS.get(name, ())
    }
    if "day_of_year" in columns.calendar:
        angle = 2 * np.pi * np.asarray((dates.day_of_year - 1) / (365 + dates.is_leap_year))
        for k in range(1, _ANNUAL_HARMONICS + 1):
            terms |= {f"year_sin{k}": np.sin(k * angle), f"year_cos{k}": np.cos(k * angle)}
    if columns.holidays:
        terms["holidays"] = _count_holidays(columns.holidays, grid, dates.to_numpy())
    return terms


def _count_holidays(country: str, grid: Grid, dates: np.ndarray) -> Integers:
    """The holidays in each step: from its date on, or in the months up to or from its date."""
    first, day_count = dates.astype("M8[D]"), 1
    if grid.unit == "microsecond":
        day_count = max(1, grid.step // DAY)
    end = first + np.timedelta64(day_count, "D")
    if grid.unit in MONTH_UNITS:
        months = first.astype("M8[M]")
        is_period_end = first - months >= np.timedelta64(24, "D")
        months = months - is_period_end * np.timedelta64(grid.step - 1, "M")
        first, end = (m.astype("M8[D]") for m in (months, months + np.timedelta64(grid.step, "M")))
    years = range(first.min().item().year, end.max().item().year + 1)
    days = np.array(sorted(_load_holidays(country, years)), "M8[D]")
    return np.searchsorted(days, end) - np.searchsorted(days, first)


def _load_holidays(country: Any, years: Sequence[int]) -> Any:
    try:
        import holidays
    except ImportError as error:
        raise ImportError(
            'holidays= needs its package. From a copy of jts, run: pip install ".[holidays]"'
        ) from error
    code, _, subdivision = str(country).partition("-")
    try:
        return holidays.country_holidays(code, subdivision or None, years)
    except NotImplementedError as error:
        raise ValueError(
            f"holidays must be an ISO 3166 code such as 'US' or 'DE-BY', got {country!r}."
        ) from error
