"""The seasonal test, and the classical decomposition that removes the season."""

import statistics
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor, safe_divide
from jts._core.series import pad_left
from jts._core.standardize import Standardized, standardize
from jts.stats.engine import compute_autocorrelations

_BARTLETT_SCORE, _WHITE_NOISE_SCORE, _F_SCORE = map(
    statistics.NormalDist().inv_cdf, (0.95, 0.995, 0.999)
)
# Dividing by a smaller seasonal factor would amplify the noise, so the season is then additive.
_MIN_FACTOR = 0.01


def detect_season(y: Float[Array, "time"], period: int) -> Bool[Array, ""]:
    """Whether the autocorrelation at lag `period` is positive at the 5% level, by Bartlett.

    Its Ljung-Box term must also be significant at 1%, so that white noise seldom gets a season.
    A trend or a smooth season widens Bartlett's bound, so `_test_phase_means` also suffices.
    """
    if period == 1 or len(y) < 2 * period:
        return jnp.array(False)
    sample = standardize(y)
    correlations, _, is_constant = compute_autocorrelations(sample, period)
    n, correlation = sample.count, correlations[-1]
    variance = safe_divide(1 + 2 * jnp.sum(correlations[1:-1] ** 2), n)
    is_significant = correlation > _BARTLETT_SCORE * jnp.sqrt(variance)
    is_significant &= n * (n + 2) * correlation**2 > (n - period) * _WHITE_NOISE_SCORE**2
    return (is_significant | _test_phase_means(sample, period)) & (n >= 2 * period) & ~is_constant


def _test_phase_means(sample: Standardized, period: int) -> Bool[Array, ""]:
    """Whether the mean change from one step to the next depends on the phase, by F at 0.1%."""
    is_pair = sample.is_observed[1:] & sample.is_observed[:-1]
    changes = jnp.where(is_pair, jnp.diff(sample.values), 0)
    pair_count = is_pair.sum(dtype=changes.dtype)
    changes = jnp.where(is_pair, changes - safe_divide(changes.sum(), pair_count), 0)
    sums, counts = _sum_by_phase(changes[None], is_pair, period)
    between, phase_count = safe_divide(sums**2, counts).sum(), (counts > 0).sum(dtype=sums.dtype)
    squares = jnp.stack([between, jnp.maximum(jnp.sum(changes**2) - between, 0)])
    dof = jnp.maximum(jnp.stack([phase_count - 1, pair_count - phase_count]), 1)
    # The cube root of a mean square is nearly normal (Paulson 1942).
    roots, variances = jnp.cbrt(squares / dof), 2 / (9 * dof)
    difference = roots[0] * (1 - variances[1]) - roots[1] * (1 - variances[0])
    std = jnp.sqrt(jnp.sum(variances * roots[::-1] ** 2))
    return (difference > _F_SCORE * std) & ~sample.is_rounding_error(between)


class Adjusted(NamedTuple):
    """A series as `intercept + factor * values`, with `time` 1 and value 0 at its first step.

    Attributes:
        values: The seasonally adjusted series in the units of `sample`, with 0 where missing.
        intercept: One value for each step of the history and the horizon, as are the next two.
    """

    sample: Standardized
    values: Float[Array, "time"]
    intercept: Float[Array, "time+horizon"]
    factor: Float[Array, "time+horizon"]
    time: Float[Array, "time+horizon"]


def adjust_series(
    y: Float[Array, "time"], offset: Array, is_seasonal: Array, period: int, horizon: int = 0
) -> Adjusted:
    """Remove the season of `y + offset`. It is multiplicative if the series is positive."""
    sample, length = standardize(y), len(y)
    shift = jnp.zeros(length + horizon, y.dtype)
    factor, first = shift + 1, jnp.argmax(sample.is_observed)
    if period > 1 and length >= 2 * period:
        level, is_positive = (offset + sample.mean) / sample.scale, ~jnp.any(y + offset <= 0)
        trend, is_usable = _estimate_trend(sample, period, first)
        deviations = sample.values - trend
        ratios = deviations / jnp.where(is_positive & is_usable, level + trend, 1)
        means, average = _average_by_phase(jnp.stack([deviations, ratios]), is_usable, period)
        additive, relative = means[0], means[1] / jnp.where(is_positive, 1 + average[1], 1)
        is_multiplicative = is_positive & jnp.all(1 + relative >= _MIN_FACTOR)
        relative = jnp.where(is_seasonal & is_multiplicative, relative, 0)
        additive = jnp.where(is_seasonal & ~is_multiplicative, additive, level * relative)
        phases = np.arange(-length, horizon) % period
        shift, factor = additive[phases], 1 + relative[phases]
    values = (sample.values - shift[:length]) / factor[:length]
    return Adjusted(
        sample,
        values=jnp.where(sample.is_observed, values - values[first], 0),
        intercept=offset + sample.mean + sample.scale * (shift + factor * values[first]),
        factor=sample.scale * factor,
        time=(jnp.arange(1, length + horizon + 1) - first).astype(y.dtype),
    )


def _estimate_trend(
    sample: Standardized, period: int, first: Int[Array, ""]
) -> tuple[Array, Array]:
    """The centred moving average of one season, and where its window lies inside the series."""
    half, length = period // 2, len(sample.values)
    rows = jnp.stack([sample.values, sample.is_observed.astype(sample.values.dtype)])
    totals = jnp.cumsum(jnp.pad(rows, [(0, 0), (half + 1, half)]), 1)
    sums = totals[:, period:] - totals[:, :-period]
    sums = sums if period % 2 else sums[:, 1:] + sums[:, :-1]
    time, end = jnp.arange(length), length - jnp.argmax(sample.is_observed[::-1])
    is_usable = sample.is_observed & (time >= first + half) & (time < end - half)
    return safe_divide(sums[0], sums[1]), is_usable


def _average_by_phase(rows: Tensor, is_usable: Array, period: int) -> tuple[Array, Array]:
    """Each row's mean at each phase, less the average of those means, and that average.

    Phase 0 is that of the step after the last. A phase with no usable step gets 0.
    """
    sums, counts = _sum_by_phase(rows, is_usable, period)
    means, has_data = safe_divide(sums, counts), counts > 0
    average = safe_divide(means.sum(1), has_data.sum().astype(rows.dtype))
    return jnp.where(has_data, means - average[:, None], 0), average


def _sum_by_phase(rows: Tensor, is_usable: Array, period: int) -> tuple[Array, Array]:
    """Each row's sum over the usable steps at each phase, and the number of those steps."""
    rows = jnp.where(is_usable, jnp.concatenate([rows, jnp.ones_like(rows[:1])]), 0)
    rows = pad_left(rows, rows.shape[1] + -rows.shape[1] % period, fill=0)
    sums = rows.reshape(len(rows), -1, period).sum(1)
    return sums[:-1], sums[-1]
