"""The seasonal naive method at given cutoffs: the scale of MASE and RMSSE, and the baseline."""

from typing import NamedTuple

import numpy as np

from jts._core.standardize import get_relative_noise
from jts.frames._grid import Integers
from jts.frames._ids import factorize_codes
from jts.frames._panel import Panel


class NaiveErrors(NamedTuple):
    """The mean errors of repeating the last season before a cutoff, or NaN if there are none.

    Attributes:
        is_usable: Whether they exceed rounding, and so can scale other errors.
    """

    absolute: np.ndarray
    squared: np.ndarray
    is_usable: np.ndarray


@np.errstate(all="ignore")
def compute_naive_errors(
    panel: Panel, series: Integers, cutoffs: Integers, period: int
) -> NaiveErrors:
    """The errors of each of `series`, in its history up to the position in `cutoffs`."""
    pairs, rows = factorize_codes(series, cutoffs)
    series, cutoffs, y = series[rows], cutoffs[rows], panel.values[0]
    ends = panel.lengths.cumsum()[series]
    starts = np.minimum(ends - panel.lengths[series] + period, ends)
    stops = np.clip(ends - (panel.last[series] - cutoffs), starts, ends)
    changes = np.zeros(len(y) + 1)  # `reduceat` needs an element at every stop.
    changes[period:-1] = np.abs(y[period:] - y[:-period])
    is_finite = np.isfinite(changes)
    changes[~is_finite] = 0

    def reduce(function: np.ufunc, values: np.ndarray) -> np.ndarray:
        result = function.reduceat(values, np.stack([starts, stops], 1).ravel(), dtype=float)[::2]
        return np.where(stops > starts, result, np.nan)

    count = reduce(np.add, is_finite)
    absolute, squared = (reduce(np.add, values) / count for values in (changes, changes**2))
    level = reduce(np.fmax, np.abs(np.append(y, 0)))
    is_usable = absolute > get_relative_noise(y.dtype) * level
    return NaiveErrors(absolute[pairs], squared[pairs], is_usable[pairs])


def forecast_naive(
    panel: Panel, series: Integers, cutoffs: Integers, steps: Integers, period: int
) -> tuple[np.ndarray, Integers]:
    """The last value at each step's phase of the season, and how many seasons back it lies."""
    seasons, values = -(-steps // period), np.full(len(series), np.nan)
    first, rows = panel.last - panel.lengths + 1, np.arange(len(series))
    while len(rows):
        positions = cutoffs[rows] + steps[rows] - period * seasons[rows]
        cells = panel.find_cells(series[rows], positions)
        values[rows] = np.where(cells < 0, np.nan, panel.values[0, cells])
        rows = rows[np.isnan(values[rows]) & (positions - period >= first[series[rows]])]
        seasons[rows] += 1
    return values, seasons
