"""Filling gaps, for the methods that need a series without missing values."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, check_integer, is_traced, safe_divide
from jts._core.execution import is_on_accelerator, map_series
from jts._core.inputs import check_series
from jts._core.precision import apply_precision_policy
from jts._core.regression import back_substitute, orthogonalize
from jts._core.standardize import shift_left, standardize, strip_padding
from jts.stats._inputs import prepare_panel
from jts.stats._stl import STLSettings, run_stl

_MAX_HARMONICS = 5
_MAX_DEGREE = 6


@apply_precision_policy("y")
def interpolate(
    y: Float[Tensor, "*batch time"], period: int = 1, *, dtype: Any = None
) -> Float[Tensor, "*batch time"]:
    """Fill each NaN after a series' first observation, as R's `na.interp` does.

    The interpolation is linear. Given a period and more than two seasons of data, it is applied
    to the series less the seasonal component of a robust STL, which is then added back.
    Left padding stays NaN.

    >>> jts.stats.interpolate([np.nan, 1, np.nan, 3, np.nan])
    array([nan,  1.,  2.,  3.,  3.])
    """
    check_series(y)
    return fill_gaps(y, check_integer(period, "period", 1))


def fill_gaps(y: Tensor, period: int) -> Tensor:
    """`interpolate`, at no cost to the series that have no gaps."""

    def fill_panel(y: Tensor) -> Tensor:
        filled = map_series(_fill_series, period=period)(
            y=(prepare_panel(y, y.dtype, center=False), 1)
        )
        return filled[..., filled.shape[-1] - y.shape[-1] :]

    missing = y != y
    has_gaps = (missing[..., 1:] & ~missing[..., :-1]).any(-1)
    if is_traced(y):
        return jax.lax.cond(has_gaps.any(), fill_panel, lambda y: y, y)
    if is_on_accelerator(y):
        return fill_panel(y) if has_gaps.any() else y
    if has_gaps.any():
        y = y.copy()
        y[has_gaps] = fill_panel(y[has_gaps])
    return y


def _fill_series(y: Tensor, *, period: int) -> Tensor:
    sample = standardize(y)
    values, n = strip_padding(sample.values, sample.is_observed)
    is_observed, _ = strip_padding(sample.is_observed, sample.is_observed)
    is_in_span = jnp.arange(len(y)) < n
    filled = interpolate_linearly(values, is_observed)
    if period > 1 and len(y) > 2 * period:
        initial = jnp.where(
            is_observed, values, _fit_harmonic_regression(values, is_observed, n, period)
        )
        _, season = run_stl(initial, n, STLSettings.from_period(period, robust=True))
        seasonal = interpolate_linearly(values - season, is_observed) + season
        high, low = values.max(), values.min()
        is_out_of_range = jnp.any(is_in_span & (jnp.abs(seasonal - (high + low) / 2) > high - low))
        filled = jnp.where((sample.count > 2 * period) & ~is_out_of_range, seasonal, filled)
    filled = sample.mean + sample.scale * shift_left(filled, n - len(y))
    return jnp.where(jnp.isnan(y) & is_in_span[::-1] & (sample.count > 0), filled, y)


def interpolate_linearly(values: Tensor, is_observed: Tensor) -> Tensor:
    """Linear interpolation that is constant after the last value. Index 0 must be observed."""
    time = jnp.arange(len(values))
    before = jax.lax.cummax(jnp.where(is_observed, time, 0))
    after = jax.lax.cummin(jnp.where(is_observed, time, len(values)), reverse=True)
    after = jnp.where(after < len(values), after, before)
    fraction = safe_divide(*jnp.stack([time - before, after - before]).astype(values.dtype))
    return values[before] + fraction * (values[after] - values[before])


def _fit_harmonic_regression(values: Tensor, is_observed: Tensor, n: Tensor, period: int) -> Tensor:
    """A regression on a polynomial and a few harmonics, whose fitted values initialise STL."""
    time = np.arange(len(values))
    angles = 2 * np.pi / period * np.arange(1, min(period // 2, _MAX_HARMONICS) + 1)[:, None] * time
    harmonics = np.concatenate([np.cos(angles), np.sin(angles[: (period - 1) // 2])])
    position = jnp.minimum(2 * time.astype(values.dtype) / n.astype(values.dtype) - 1, 1)
    degrees = np.arange(_MAX_DEGREE + 1, dtype=values.dtype)[:, None]
    chebyshev = jnp.cos(degrees * jnp.arccos(position))
    chebyshev = jnp.where(degrees <= jnp.maximum(n // 10, 1), chebyshev, 0)
    regressors = jnp.concatenate([chebyshev[:1], harmonics.astype(values.dtype), chebyshev[1:]])
    parts = orthogonalize(
        jnp.concatenate([regressors * is_observed, values[None]]), len(regressors)
    )
    coef = back_substitute(parts.loadings[:, :-1], parts.loadings[:, -1:])
    return jnp.sum(coef * regressors, 0)
