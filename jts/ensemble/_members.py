"""The default members, and the series that each suits. No other file here names a family."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jts import baselines, ets, intermittent, mstl, pooled, sarima, theta
from jts._core.forecaster import has_unbound_parameter
from jts.ensemble._profile import Profile, profile_series
from jts.pooled.engine import sort_periods

# No network is trained below the two minimums. Its weight is n / (n + _HALF_WEIGHT_OBSERVATIONS).
_MIN_POOLED_SERIES, _MIN_POOLED_OBSERVATIONS, _HALF_WEIGHT_OBSERVATIONS = 8, 1000, 1000
# Hours, half hours and quarter hours also have a weekly season.
_DAILY_PERIODS = (24, 48, 96)


class Member(NamedTuple):
    """A fitting function, with its weight before any backtest.

    Attributes:
        is_applicable: Whether it applies to each series.
        has_periods: Whether it takes every period, and not only the shortest.
        is_widened: Whether its intervals take its parameters as known.
        is_fallback: Whether it also takes the series on which all before it failed.
    """

    function: Callable[..., Any]
    weight: float
    is_applicable: Bool[np.ndarray, "series"]
    has_periods: bool = False
    is_widened: bool = True
    is_fallback: bool = False

    def has_parameter(self, name: str) -> bool:
        return has_unbound_parameter(self.function, name)


def read_periods(period: Any) -> tuple[int, ...]:
    """The periods in ascending order, with a week if the only one is a day."""
    periods = sort_periods(period)
    return (
        (periods[0], 7 * periods[0])
        if np.ndim(period) == 0 and period in _DAILY_PERIODS
        else periods
    )


def list_members(
    y: np.ndarray, x: Any, periods: tuple[int, ...], members: Any
) -> dict[str, Member]:
    """The user's members, or else the defaults."""
    profile = profile_series(y, periods)
    if members is not None:
        return _list_user_members(members, profile)
    return _list_default_members(profile, periods[0], x is not None, _compute_pooled_weight(y))


def _compute_pooled_weight(y: Float[np.ndarray, "series time"]) -> float:
    """The weight of the network, which is 1 in a large panel."""
    counts = np.isfinite(y).sum(-1)
    if np.count_nonzero(counts) < _MIN_POOLED_SERIES or counts.sum() < _MIN_POOLED_OBSERVATIONS:
        return 0
    return float(counts.sum() / (counts.sum() + _HALF_WEIGHT_OBSERVATIONS))


def _list_default_members(
    profile: Profile, period: int, has_regressors: bool, pooled_weight: float
) -> dict[str, Member]:
    """The weights are relative to one another, within the members that suit a series."""
    is_regular, fit_ets = profile.is_regular, functools.partial(ets.auto, max_beta=0.1)
    if has_regressors:
        # Promotions multiply sales, so their effects add in logarithms.
        log_sarima, is_additive = functools.partial(sarima.auto, box_cox=0.0), ~profile.is_skewed
        members = {
            "sarima": Member(sarima.auto, 1 / 2, is_regular & is_additive),
            "ets": Member(fit_ets, 1 / 4, is_regular & is_additive),
            "log_sarima": Member(log_sarima, 1 / 2, is_regular & profile.is_positive),
        }
        pooled_weight /= 10  # It estimates each series' coefficients from one window.
    else:
        members = {
            "sarima": Member(sarima.auto, 1 / 4, is_regular),
            "ets": Member(fit_ets, 1 / 4, is_regular),
            "theta": Member(theta.fit, 1 / 2, is_regular),
        }
    # An order search on series this long would take many times longer than these fixed orders.
    fit_seasonal = functools.partial(sarima.fit, seasonal=(0, 1, 1), period=period)
    fit_mstl = functools.partial(mstl.fit, trend=functools.partial(fit_seasonal, order=(1, 0, 0)))
    fit_short_season = functools.partial(fit_seasonal, order=(2, 0, 1))
    return members | {
        "mstl": Member(fit_mstl, 1 / 4, profile.is_multiseasonal, has_periods=True),
        "short_season": Member(fit_short_season, 1 / 4, profile.has_weak_long_season),
        "imapa": Member(intermittent.fit, 3, profile.is_intermittent, is_widened=False),
        "pooled": Member(
            pooled.fit,
            pooled_weight,
            profile.is_usable & ~profile.is_short,
            has_periods=True,
            is_widened=False,
        ),
        "mean": Member(baselines.fit_mean, 1 / 2, profile.is_short),
        "naive": Member(baselines.fit_naive, 1 / 2, profile.is_short, is_fallback=True),
    }


def _list_user_members(members: Any, profile: Profile) -> dict[str, Member]:
    """Fitting functions in a list or a dict, with equal weights."""
    if isinstance(members, list | tuple):
        names = [getattr(getattr(f, "func", f), "__name__", "member") for f in members]
        members = {
            f"{name}_{i + 1}": f for i, (name, f) in enumerate(zip(names, members, strict=True))
        }
    if not isinstance(members, Mapping) or not members or not all(map(callable, members.values())):
        raise TypeError(f"members must be a list or a dict of fitting functions, got {members!r}.")
    candidates = {str(name): Member(f, 1, profile.is_usable) for name, f in members.items()}
    return {
        name: m._replace(is_widened=not m.has_parameter("shared")) for name, m in candidates.items()
    }
