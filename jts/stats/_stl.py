"""Seasonal-trend decomposition by loess (Cleveland, Cleveland, McRae and Terpenning 1990)."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, safe_divide
from jts.stats._loess import build_local_fits, build_loess


class STLSettings(NamedTuple):
    """STL's windows, in points, and how often its two loops run."""

    period: int
    seasonal_window: int
    seasonal_degree: int
    trend_window: int
    inner_iterations: int
    outer_iterations: int

    @classmethod
    def from_period(cls, period: int, seasonal_window: int = 11, *, robust: bool = False) -> Self:
        """The defaults of R's `mstl`."""
        trend_window = math.ceil(1.5 * period / (1 - 1.5 / seasonal_window)) | 1
        return cls(period, seasonal_window, 0, trend_window, *((1, 15) if robust else (2, 0)))


def run_stl(
    y: Float[Tensor, "time"], n: Tensor, settings: STLSettings
) -> tuple[Float[Tensor, "time"], Float[Tensor, "time"]]:
    """Decompose the first `n` values of `y`, none of them missing, and more than two periods."""
    robustness = jnp.ones_like(y)
    low_pass = build_loess(robustness, n, settings.period | 1, 1)

    def run_inner_loop(trend: Tensor, robustness: Tensor) -> tuple[Tensor, Tensor]:
        smooth_cycles = _build_cycle_smoother(robustness, n, settings)
        smooth_trend = build_loess(robustness, n, settings.trend_window, 1)

        def update_components(_: Tensor, parts: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            cycles = smooth_cycles(y - parts[0])
            level = low_pass(_apply_moving_averages(cycles, settings.period))
            seasonal = cycles[settings.period : -settings.period] - level
            return smooth_trend(y - seasonal), seasonal

        return jax.lax.fori_loop(0, settings.inner_iterations, update_components, (trend, trend))

    if not settings.outer_iterations:
        return run_inner_loop(jnp.zeros_like(y), robustness)

    def update_robustness(_: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        trend, seasonal = run_inner_loop(state[0], state[2])
        return trend, seasonal, _compute_bisquare_weights(jnp.abs(y - trend - seasonal), n)

    start = (jnp.zeros_like(y), jnp.zeros_like(y), robustness)
    return jax.lax.fori_loop(0, settings.outer_iterations + 1, update_robustness, start)[:2]


def _build_cycle_smoother(robustness: Tensor, n: Tensor, settings: STLSettings) -> Tensor:
    """Smooth each phase of the season on its own, and extend it by one period at each end."""
    period, window, degree = settings[:3]
    length = len(robustness)
    cycles = -(-length // period)

    def split_phases(values: Tensor) -> Tensor:
        return jnp.pad(values, (0, cycles * period - length)).reshape(cycles, period).T

    def smooth_phase(values: Tensor, robustness: Tensor, count: Tensor) -> Tensor:
        before, after = build_local_fits(jnp.stack([-1, count]), robustness, count, window, degree)(
            values
        )
        smooth = build_loess(robustness, count, window, degree)(values)
        extended = jnp.concatenate([before[None], smooth, after[None]])
        return jnp.where(jnp.arange(cycles + 2) > count, after, extended)

    counts = jnp.maximum((n + period - 1 - jnp.arange(period, dtype=n.dtype)) // period, 1)

    def smooth_cycles(values: Tensor) -> Tensor:
        extended = jax.vmap(smooth_phase)(split_phases(values), split_phases(robustness), counts)
        return extended.T.ravel()[: length + 2 * period]

    return smooth_cycles


def _apply_moving_averages(values: Tensor, period: int) -> Tensor:
    """Averages of `period`, `period` and 3 points in turn, which remove the season."""
    for _ in range(2):
        total = jnp.cumsum(jnp.pad(values, (1, 0)))
        values = (total[period:] - total[:-period]) / period
    return (values[:-2] + values[1:-1] + values[2:]) / 3


def _compute_bisquare_weights(error: Tensor, n: Tensor) -> Tensor:
    error = jnp.where(jnp.arange(len(error)) < n, error, jnp.inf)
    limit = 6 * _find_median(error, n)
    ratio = safe_divide(jnp.minimum(error, limit), limit)
    weights = jnp.where(error <= 0.999 * limit, (1 - ratio**2) ** 2, 0)
    return jnp.where(error <= 0.001 * limit, 1, weights)


def _find_median(values: Tensor, n: Tensor) -> Tensor:
    """The median of the `n` smallest of some values, none negative.

    Non-negative floats sort as their bit patterns do, so this bisects on bits. XLA's sort is
    slower, and would stop the kernel from compiling to one function.
    """
    integer = np.dtype(f"int{8 * values.dtype.itemsize}")
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), integer)

    def append_bit(prefix: Tensor, bit: Tensor) -> tuple[Tensor, None]:
        return jnp.where(jnp.sum(bits < (prefix | bit)) <= (n - 1) // 2, prefix | bit, prefix), None

    bit_masks = (1 << np.arange(8 * integer.itemsize - 1)[::-1]).astype(integer)
    lower_half = bits <= jax.lax.scan(append_bit, jnp.zeros((), integer), bit_masks)[0]
    lower = jnp.max(jnp.where(lower_half, values, 0))
    upper = jnp.min(jnp.where(lower_half, jnp.inf, values))
    return (lower + jnp.where(lower_half.sum() > n // 2, lower, upper)) / 2
