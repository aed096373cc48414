"""Finding an event's date in the index of a pandas object."""

import re
from typing import Any

import numpy as np


def format_date(value: Any) -> str:
    """A date, or text that begins with a year, as the text that pandas reads."""
    is_date = isinstance(value, str | np.datetime64) or hasattr(value, "year")
    if not (is_date and re.match(r"\d{4}", str(value))):
        raise TypeError(f"at must be an integer index, or a date such as '1983-02', got {value!r}.")
    return str(value)


def find_date_index(labels: Any, date: str, name: str) -> int:
    """The first step that `y.loc[date]` selects. Labels that are not dates are matched as text."""
    if hasattr(labels, "year") and not labels.is_monotonic_increasing:
        raise ValueError(f"{name} is dated, so the index of y must rise. Pass y.sort_index().")
    try:
        # The index of periods would not match a time of day with the period that contains it.
        key = labels.dtype.type(date, labels.freq) if hasattr(labels, "start_time") else date
        location = (labels if hasattr(labels, "year") else labels.astype(str)).get_loc(key)
        return int(np.ravel(np.arange(len(labels))[location])[0])
    except (KeyError, IndexError):
        extent = f", which runs from {labels[0]} to {labels[-1]}" if len(labels) else ""
        raise ValueError(f"{name} is at {date}, which is not in the index of y{extent}.") from None
