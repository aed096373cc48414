"""Telling kinds of series apart, each from its own values."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

# Demand is intermittent if the mean interval between sales is above 1.32 (Syntetos et al. 2005).
_MIN_ZERO_FRACTION = 1 - 1 / 1.32
_MIN_REGULAR_LENGTH = 6
_MIN_SKEWNESS = 1


class Profile(NamedTuple):
    """What kind of series each one is. A usable one is of exactly one of the next four kinds.

    Attributes:
        has_weak_long_season: It is multiseasonal, but repeats its shortest season better.
        is_skewed: It is positive, with peaks that a logarithm would level.
    """

    is_usable: Bool[np.ndarray, "series"]
    is_short: Bool[np.ndarray, "series"]
    is_intermittent: Bool[np.ndarray, "series"]
    is_multiseasonal: Bool[np.ndarray, "series"]
    is_regular: Bool[np.ndarray, "series"]
    has_weak_long_season: Bool[np.ndarray, "series"]
    is_positive: Bool[np.ndarray, "series"]
    is_skewed: Bool[np.ndarray, "series"]


@np.errstate(all="ignore")
def profile_series(y: Float[np.ndarray, "series time"], periods: tuple[int, ...]) -> Profile:
    count = np.isfinite(y).sum(-1)
    is_usable = (count > 0) & ~np.isinf(y).any(-1)
    is_long = is_usable & (count >= _MIN_REGULAR_LENGTH)
    has_zeros = ((y == 0).sum(-1) > _MIN_ZERO_FRACTION * count) & ~(y < 0).any(-1)
    # Zeros that recur, as they do at night, are a season and not intermittent demand.
    is_intermittent = is_long & has_zeros & ~_has_seasonal_zeros(y, periods[0])
    is_multiseasonal = is_long & ~is_intermittent & (len(periods) > 1) & (count > 2 * periods[-1])
    is_weak = _compute_mean_change(y, periods[0]) < 0.75 * _compute_mean_change(y, periods[-1])
    is_positive = (y <= 0).sum(-1) == 0
    deviations = y / np.fmax.reduce(y, -1, keepdims=True)
    deviations -= _compute_row_means(deviations)[:, None]
    skewness = (
        _compute_row_means(deviations**2 * deviations) / _compute_row_means(deviations**2) ** 1.5
    )
    return Profile(
        is_usable=is_usable,
        is_short=is_usable & ~is_long,
        is_intermittent=is_intermittent,
        is_multiseasonal=is_multiseasonal,
        is_regular=is_long & ~is_intermittent & ~is_multiseasonal,
        has_weak_long_season=is_multiseasonal & is_weak,
        is_positive=is_positive,
        is_skewed=is_positive & (skewness > _MIN_SKEWNESS),
    )


def _compute_row_means(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, -1) / (~np.isnan(values)).sum(-1)


def _compute_mean_change(y: np.ndarray, lag: int) -> Float[np.ndarray, "series"]:
    return _compute_row_means(np.abs(y[:, lag:] - y[:, :-lag]))


def _has_seasonal_zeros(y: np.ndarray, period: int) -> Bool[np.ndarray, "series"]:
    """Whether zeros recur a season later far more than a step or half a season later."""
    if period == 1 or not (y == 0).any():
        return np.zeros(len(y), bool)
    zeros = np.where(np.isnan(y), np.nan, y == 0)
    other_change = np.maximum(*(_compute_mean_change(zeros, lag) for lag in (1, period // 2)))
    pair_count = np.maximum(np.isfinite(y).sum(-1) - period, 0)
    return _compute_mean_change(zeros, period) + 2 / pair_count < other_change / 3
