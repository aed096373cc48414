"""Autocorrelation, partial autocorrelation and cross-correlation."""

import statistics
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jts._core.arrays import Tensor, check_integer, check_number, check_probability, safe_divide
from jts._core.execution import map_series, mark_light
from jts._core.inputs import check_series
from jts._core.precision import apply_precision_policy
from jts._core.results import take_series
from jts._core.series import pad_left
from jts._core.standardize import standardize
from jts._core.status import Status, combine_statuses, warn_statuses
from jts.stats._correlation import compute_autocorrelations, compute_covariances
from jts.stats._inputs import map_statistic, prepare_panel
from jts.stats._result import report_statuses


class Correlogram(eqx.Module):
    """Correlations at lags 0, 1, ..., each with a band: one outside `±band` is significant.

    Attributes:
        acf: The autocorrelations.
        pacf: The partial autocorrelations.
        acf_band: Bartlett's band, which at lag `k` assumes a moving average of order `k - 1`.
        pacf_band: The band of white noise, `z / sqrt(n)`. R draws it on both plots.
        status: A `Status` code.
    """

    acf: Float[Tensor, "*batch lags+1"]
    pacf: Float[Tensor, "*batch lags+1"]
    acf_band: Float[Tensor, "*batch lags+1"]
    pacf_band: Float[Tensor, "*batch lags+1"]
    status: Int[Tensor, "*batch"]

    def __getitem__(self, index: Any) -> Self:
        return take_series(self, index, np.shape(self.status))


@apply_precision_policy(keep_float64=("y",))
def acf(
    y: Float[Tensor, "*batch time"], lags: int, *, dtype: Any = None
) -> Float[Tensor, "*batch lags+1"]:
    """Autocorrelations at lags 0 to `lags`: `sum(e[t] e[t + k]) / sum(e**2)` about the mean.

    Gaps are treated as by R's `acf` with `na.pass`. The result is NaN at a lag with no pair of
    observations, and for a constant series. `correlogram` adds confidence bands.

    >>> jts.stats.acf([1, 2, 3, 4], 2)
    array([ 1.  ,  0.25, -0.3 ])
    """
    values, status = map_statistic(_compute_acf, y, dtype, lags=check_integer(lags, "lags"))
    warn_statuses(status, "jts.stats.acf")
    return values


@apply_precision_policy(keep_float64=("y",))
def pacf(
    y: Float[Tensor, "*batch time"], lags: int, *, dtype: Any = None
) -> Float[Tensor, "*batch lags+1"]:
    """Partial autocorrelations at lags 0 to `lags`, by Durbin and Levinson's recursion on `acf`.

    This is R's `pacf`, after a 1 at lag 0, and statsmodels' method "ldb". With many gaps no
    process may have the sample's autocorrelations: the result is NaN from the first such lag.
    """
    values, status = map_statistic(_compute_pacf, y, dtype, lags=check_integer(lags, "lags"))
    warn_statuses(status, "jts.stats.pacf")
    return values


@apply_precision_policy(keep_float64=("y",))
def correlogram(
    y: Float[Tensor, "*batch time"], lags: int, *, level: float = 0.95, dtype: Any = None
) -> Correlogram:
    """`acf` and `pacf` together, with confidence bands of probability `level`."""
    level = check_number(check_probability(level, "level"), "level")
    score = statistics.NormalDist().inv_cdf((1 + level) / 2)
    result = map_statistic(
        _compute_correlogram, y, dtype, lags=check_integer(lags, "lags"), score=score
    )
    return report_statuses(result, "correlogram")


@mark_light
def _compute_correlogram(y: Tensor, *, lags: int, score: float) -> Correlogram:
    sample = standardize(y)
    correlation, pairs, is_constant = compute_autocorrelations(sample, lags)
    status = sample.classify_status(sample.count < 2, is_constant)
    is_defined = (pairs > 0) & (status == Status.OK)
    lag = jnp.arange(lags + 1, dtype=y.dtype)
    white_noise_band = jnp.where(lag > 0, score * jax.lax.rsqrt(jnp.maximum(pairs + lag, 1)), 0)
    cumulative_squares = jnp.cumsum(jnp.pad(correlation[1:] ** 2, (2, 0))[: lags + 1])
    partial, is_valid = _run_durbin_levinson(correlation, is_defined)
    return Correlogram(
        acf=jnp.where(is_defined, correlation, jnp.nan),
        pacf=jnp.where(is_valid, partial, jnp.nan),
        acf_band=jnp.where(
            is_defined, white_noise_band * jnp.sqrt(1 + 2 * cumulative_squares), jnp.nan
        ),
        pacf_band=jnp.where(is_defined, white_noise_band, jnp.nan),
        status=status,
    )


@mark_light
def _compute_acf(y: Tensor, *, lags: int) -> tuple[Tensor, Tensor]:
    result = _compute_correlogram(y, lags=lags, score=0)  # XLA removes the unused outputs.
    return result.acf, result.status


@mark_light
def _compute_pacf(y: Tensor, *, lags: int) -> tuple[Tensor, Tensor]:
    result = _compute_correlogram(y, lags=lags, score=0)
    return result.pacf, result.status


def _run_durbin_levinson(correlation: Tensor, is_defined: Tensor) -> tuple[Tensor, Tensor]:
    """The recursion in Schur's form, which follows two prediction errors and needs no reversal."""

    def add_lag(state: tuple[Tensor, ...], is_defined: Tensor) -> tuple[tuple[Tensor, ...], Any]:
        forward, backward, is_valid = state
        partial = safe_divide(forward[0], backward[0])
        is_valid &= is_defined & (backward[0] > 0) & (jnp.abs(partial) <= 1)
        partial = jnp.where(is_valid, partial, 0)
        forward, backward = forward - partial * backward, backward - partial * forward
        return (jnp.pad(forward[1:], (0, 1)), backward, is_valid), (partial, is_valid)

    start = (jnp.pad(correlation[1:], (0, 1)), correlation, is_defined[0])
    partial, is_valid = jax.lax.scan(add_lag, start, is_defined[1:])[1]
    return jnp.append(correlation[:1], partial), jnp.append(is_defined[:1], is_valid)


@apply_precision_policy(keep_float64=("x", "y"))
def ccf(
    x: Float[Tensor, "*batch time"],
    y: Float[Tensor, "*batch time"],
    lags: int,
    *,
    dtype: Any = None,
) -> Float[Tensor, "*batch 2*lags+1"]:
    """The correlation of `x[t + k]` with `y[t]`, for `k` from `-lags` to `lags`, as R's `ccf`.

    A peak at a negative `k`, in the first half of the result, says that `x` leads `y`. Times
    before both series have begun are left out.

    >>> x = np.random.default_rng(0).normal(size=100)
    >>> print(np.argmax(jts.stats.ccf(x, np.roll(x, 3), lags=5)) - 5)
    -3
    """
    check_series(x, "x")
    check_series(y)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(
            f"x and y must have the same length, got {x.shape[-1]} and {y.shape[-1]}. "
            "jts.stack lines up their ends."
        )
    x, y = prepare_panel(x, dtype), prepare_panel(y, dtype)
    length = max(x.shape[-1], y.shape[-1])
    run = map_series(_compute_ccf, lags=check_integer(lags, "lags"))
    values, status = run(x=(pad_left(x, length), 1), y=(pad_left(y, length), 1))
    warn_statuses(status, "jts.stats.ccf")
    return values


@mark_light
def _compute_ccf(x: Tensor, y: Tensor, *, lags: int) -> tuple[Tensor, Tensor]:
    has_started = jnp.arange(len(y)) >= jnp.maximum(jnp.argmax(x == x), jnp.argmax(y == y))
    a, b = (standardize(jnp.where(has_started, series, jnp.nan)) for series in (x, y))
    squares = [jnp.sum(sample.values**2) for sample in (a, b)]
    status = combine_statuses(
        a.classify_status(a.count < 2, a.is_rounding_error(squares[0])),
        b.classify_status(b.count < 2, b.is_rounding_error(squares[1])),
    )
    covariance, pairs = (
        jnp.concatenate([before[:0:-1], after])
        for before, after in zip(
            compute_covariances(b, a, lags), compute_covariances(a, b, lags), strict=True
        )
    )
    variances = safe_divide(squares[0] * squares[1], a.count * b.count)
    correlation = jnp.clip(covariance * jax.lax.rsqrt(jnp.where(status == 0, variances, 1)), -1, 1)
    return jnp.where((pairs > 0) & (status == Status.OK), correlation, jnp.nan), status
