"""The KPSS test of stationarity, and the number of differences that it implies."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jts._core.arrays import Tensor, check_choice, check_integer, check_number, safe_divide
from jts._core.execution import mark_light
from jts._core.precision import apply_precision_policy
from jts._core.standardize import close_gaps, shift_left, standardize
from jts.stats._inputs import fit_line, map_statistic
from jts.stats._result import TestResult, build_test_result, report_statuses

# Table 1 of Kwiatkowski, Phillips, Schmidt and Shin (1992).
_LEVELS = (0.10, 0.05, 0.025, 0.01)
_CRITICAL = {"constant": (0.347, 0.463, 0.574, 0.739), "linear": (0.119, 0.146, 0.176, 0.216)}


@apply_precision_policy(keep_float64=("y",))
def kpss(
    y: Float[Tensor, "*batch time"],
    *,
    trend: str = "constant",
    lags: int | str = "short",
    dtype: Any = None,
) -> TestResult:
    """Test that a series is stationary. A small p-value says that it needs differencing.

    The statistic is `sum(cumsum(e)**2) / (n**2 s2)`, for the residuals `e` about the trend and
    their long-run variance `s2`. The p-value is read from the published table, so, as in R and
    statsmodels, it is clipped to [0.01, 0.1]. Missing values are removed after detrending.

    Args:
        y: Series.
        trend: What the series is stationary about: "constant" or "linear".
        lags: How many autocovariances go into `s2`: a number, or "short" or "long" for 4 or 12
            times `(n / 100)**0.25`, rounded down.
        dtype: The precision to compute in.
    """
    trend = check_choice(trend, "trend", tuple(_CRITICAL))
    return report_statuses(
        map_statistic(_run_kpss, y, dtype, trend=trend, lags=check_bandwidth(lags)), "kpss"
    )


@mark_light
def _run_kpss(y: Tensor, *, trend: str, lags: int | str) -> TestResult:
    sample = standardize(y)
    residuals = sample.values - (fit_line(sample) if trend == "linear" else 0)
    n, lag_count = sample.count, choose_bandwidth(lags, sample.count)
    statistic = _compute_statistic(close_gaps(residuals, sample.is_observed), n, lag_count)
    pvalue = jnp.interp(statistic, *np.array([_CRITICAL[trend], _LEVELS], y.dtype))
    is_too_short = (n <= lag_count) | (n < (4 if trend == "linear" else 3))
    status = sample.classify_status(is_too_short, sample.is_rounding_error(jnp.sum(residuals**2)))
    return build_test_result(statistic, pvalue, status, n, lag_count)


def _compute_statistic(residuals: Tensor, n: Tensor, lags: Tensor) -> Tensor:
    sums = jnp.where(jnp.arange(len(residuals)) < n, jnp.cumsum(residuals), 0)
    return safe_divide(jnp.sum(sums**2), n**2 * estimate_long_run_variance(residuals, n, lags))


def check_bandwidth(lags: Any) -> int | str:
    """Accept a number of lags, or the name of a rule for it."""
    if isinstance(lags, str):
        return check_choice(lags, "lags", ("short", "long"))
    return check_integer(lags, "lags")


def choose_bandwidth(lags: int | str, n: Tensor) -> Int[Tensor, ""]:
    """A number of lags, by Schwert's rules if it is not given."""
    if not isinstance(lags, str):
        return jnp.asarray(lags)
    return round_down({"short": 4, "long": 12}[lags] * jnp.sqrt(jnp.sqrt(n / 100)))


def round_down(x: Tensor) -> Int[Tensor, ""]:
    """The floor of `x`, which counts a value within rounding error of an integer as that one."""
    return (x * (1 + 4 * np.finfo(x.dtype).eps)).astype(int)


def estimate_long_run_variance(residuals: Float[Tensor, "time"], n: Tensor, lags: Tensor) -> Tensor:
    """Newey and West's estimate, for `lags < n`.

    The autocovariances under Bartlett's weights add up to the mean square of all moving sums of
    `lags + 1` terms, so the cost does not depend on the lags, and they can differ by series.
    """
    sums = jnp.cumsum(residuals)
    partial_windows = jnp.where(jnp.arange(len(sums))[::-1] <= lags, sums[-1] - sums, 0)
    squares = jnp.sum((sums - shift_left(sums, -lags - 1)) ** 2 + partial_windows**2)
    return safe_divide(squares, n * (lags + 1).astype(n.dtype))


@apply_precision_policy(keep_float64=("y",))
def ndiffs(
    y: Float[Tensor, "*batch time"], *, max_d: int = 2, alpha: float = 0.05, dtype: Any = None
) -> Int[Tensor, "*batch"]:
    """How many differences make each series stationary, by the rule of R's `auto.arima`.

    It differences while the KPSS test, with `floor(3 sqrt(n) / 13)` lags, rejects. A constant
    needs 0 and a straight line 1. A series with nothing to test, or an infinite value, gets 0.

    Args:
        y: Series. Take any seasonal difference first.
        max_d: The maximum number of differences to take.
        alpha: The test's level, from 0.01 to 0.1.
        dtype: The precision to compute in.

    >>> print(jts.stats.ndiffs(np.arange(40.0) ** 2))
    2
    """
    max_d = check_integer(max_d, "max_d")
    alpha = check_number(alpha, "alpha", _LEVELS[-1], _LEVELS[0], ends="[]")
    critical = float(np.interp(alpha, _LEVELS[::-1], _CRITICAL["constant"][::-1]))
    return map_statistic(_count_differences, y, dtype, max_d=max_d, critical=critical)


@mark_light
def _count_differences(y: Tensor, *, max_d: int, critical: float) -> Tensor:
    sample = standardize(jax.lax.stop_gradient(y))
    time = jnp.arange(len(y))

    def needs_difference(state: tuple[Tensor, ...]) -> Tensor:
        d, values, is_observed = state
        n = sample.count - d.astype(y.dtype)
        residuals = jnp.where(time < n, values - safe_divide(values.sum(), n), 0)
        is_constant = sample.is_rounding_error(jnp.sum(residuals**2), n)
        is_rejected = _compute_statistic(residuals, n, round_down(3 * jnp.sqrt(n) / 13)) > critical
        # Gaps can leave no two adjacent observations to difference.
        has_adjacent_pair = jnp.any(is_observed[1:] & is_observed[:-1])
        return (d < max_d) & is_rejected & has_adjacent_pair & ~is_constant & ~sample.is_invalid

    def take_difference(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        d, values, is_observed = state
        values = jnp.where(time < sample.count - d - 1, shift_left(values, 1) - values, 0)
        return d + 1, values, is_observed & shift_left(is_observed, 1)

    start = (np.int32(0), close_gaps(sample.values, sample.is_observed), sample.is_observed)
    return jax.lax.while_loop(needs_difference, take_difference, start)[0]
