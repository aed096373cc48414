"""STL with several seasons (Bandara, Hyndman and Bergmeir 2021)."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jts._core.arrays import Tensor, check_integer
from jts._core.execution import map_series
from jts._core.inputs import check_series, pad_to_bucket, take_last
from jts._core.precision import apply_precision_policy
from jts._core.standardize import shift_left, standardize, strip_padding
from jts.stats._inputs import fit_line
from jts.stats._interpolate import interpolate_linearly
from jts.stats._result import report_statuses
from jts.stats._seasonal import Decomposition
from jts.stats._stl import STLSettings, run_stl

# R's seasonal windows are 11, 15, 19, ... from the shortest period up.
_FIRST_WINDOW, _WINDOW_INCREMENT = 11, 4
_ITERATIONS = 2
# Each pass fills the gaps with the seasons of the one before, which shrinks their error.
_GAP_PASSES = 8


class MSTLDecomposition(Decomposition):
    """A `Decomposition` whose `seasonal` is the sum of `seasons`, one for each period as given.

    A period that a series is too short for has a season of zero, and the status is `TOO_SHORT`.
    """

    seasons: Float[Tensor, "*batch periods time"]


@apply_precision_policy("y")
def mstl(
    y: Float[Tensor, "*batch time"], periods: int | Sequence[int], *, dtype: Any = None
) -> MSTLDecomposition:
    """Decompose series with several seasons by repeated `stl`, as R's `mstl` does.

    Each period needs more than two seasons of observations, and is left out otherwise. If all are
    left out, the trend is the least-squares line. Gaps are filled from the seasons and the
    neighbouring adjusted values, and the decomposition is repeated.

    >>> time = np.arange(60)
    >>> jts.stats.mstl(time % 3 + time % 7, (3, 7)).seasons.shape
    (2, 60)
    """
    check_series(y)
    periods = check_periods(periods, "periods", 2)
    return report_statuses(decompose_seasons(y, periods, find_usable_periods(y, periods)), "mstl")


def check_periods(periods: Any, name: str, minimum: int) -> tuple[int, ...]:
    """Return one period, or several distinct ones, as a tuple."""
    items = periods if np.ndim(periods) else [periods]
    result = tuple(check_integer(period, name, minimum) for period in items)
    if not result or len(set(result)) < len(result):
        raise ValueError(f"{name} must be one or more distinct integers, got {periods!r}.")
    return result


def find_usable_periods(y: Tensor, periods: tuple[int, ...]) -> Bool[Tensor, "*batch periods"]:
    """Whether each series has more than two seasons of observations at each period."""
    return (y == y).sum(-1, keepdims=True) > 2 * np.array(periods, np.int32)


def decompose_seasons(y: Tensor, periods: tuple[int, ...], is_used: Tensor) -> MSTLDecomposition:
    """`mstl` with no checks or warning. `is_used` selects among the usable periods."""
    run = map_series(_decompose_series, periods=periods)
    *parts, status = run(y=(pad_to_bucket(y, min_length=2)[0], 1), is_used=(is_used, 1))
    trend, seasonal, remainder, seasons = (take_last(part, y.shape[-1]) for part in parts)
    return MSTLDecomposition(trend, seasonal, remainder, status, seasons)


def _decompose_series(y: Tensor, is_used: Tensor, *, periods: tuple[int, ...]) -> tuple[Any, ...]:
    sample, length = standardize(y), len(y)
    values, n = strip_padding(sample.values, sample.is_observed)
    is_observed = strip_padding(sample.is_observed, sample.is_observed)[0]
    has_gaps = sample.is_observed.sum() < n

    def fill_and_decompose(components: Tensor) -> Tensor:
        seasonal = components[1:].sum(0)
        filled = seasonal + interpolate_linearly(values - seasonal, is_observed)
        return _run_mstl(jnp.where(is_observed, values, filled), n, is_used, periods)

    def run_pass(index: Tensor, components: Tensor) -> Tensor:
        return jax.lax.cond((index == 0) | has_gaps, fill_and_decompose, lambda x: x, components)

    components = jnp.zeros((1 + len(periods), length), y.dtype)
    components = shift_left(jax.lax.fori_loop(0, _GAP_PASSES, run_pass, components), n - length)
    trend, seasons, seasonal = components[0], components[1:], components[1:].sum(0)
    remainder = jnp.where(sample.is_observed, sample.values - trend - seasonal, jnp.nan)
    is_defined = (jnp.arange(length) >= length - n) & (sample.count > 0) & ~sample.is_invalid
    parts = [sample.scale * part for part in (trend, seasonal, remainder, seasons)]
    outputs = [jnp.where(is_defined, x, jnp.nan) for x in (sample.mean + parts[0], *parts[1:])]
    return *outputs, sample.classify_status(~is_used.all(), False)


def _run_mstl(
    values: Tensor, n: Tensor, is_used: Tensor, periods: tuple[int, ...]
) -> Float[Tensor, "1+periods time"]:
    """The trend and the seasons of the first `n` values, none of them missing."""
    length = len(values)

    def update_seasons(_: Tensor, state: tuple[Tensor, list[Tensor]]) -> tuple[Tensor, list]:
        trend, seasons = state[0], list(state[1])
        for rank, index in enumerate(np.argsort(periods).tolist()):
            if length > 2 * periods[index]:
                window = _FIRST_WINDOW + _WINDOW_INCREMENT * rank
                adjusted = values - sum(seasons[:index] + seasons[index + 1 :])
                parts = run_stl(adjusted, n, STLSettings.from_period(periods[index], window))
                trend = jnp.where(is_used[index], parts[0], trend)
                seasons[index] = jnp.where(is_used[index], parts[1], 0)
        return trend, seasons

    sample = standardize(jnp.where(jnp.arange(length) < n, values, jnp.nan))
    state = sample.mean + sample.scale * fit_line(sample), [jnp.zeros_like(values)] * len(periods)
    trend, seasons = jax.lax.fori_loop(0, min(len(periods), _ITERATIONS), update_seasons, state)
    return jnp.stack([trend, *seasons])
