"""Choosing how often to difference each series."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jts import stats
from jts._core import boxcox
from jts._core.arrays import Tensor, get_namespace, is_traced, to_host
from jts._core.execution import map_series
from jts._core.inputs import center_for_cast, pad_to_bucket
from jts._core.regression import orthogonalize
from jts._core.series import pad_left
from jts._core.status import suppress_warnings
from jts.sarima._seasons import has_two_equal_seasons, has_unobserved_phase


def choose_differences(
    y: Tensor,
    x: Tensor,
    box_cox: Tensor,
    period: int,
    d_bounds: tuple[int, int],
    D_bounds: tuple[int, int],
    dtype: Any,
) -> tuple[Int[Tensor, "*batch"], Int[Tensor, "*batch"]]:
    """d and D for what the regressors leave of the transformed series. Equal bounds fix one."""
    if box_cox is not None:
        with np.errstate(all="ignore"):
            y = boxcox.transform(y / boxcox.choose_reference(y), box_cox[..., None])
    if x is not None:
        y, x = pad_to_bucket(center_for_cast(y, dtype)[0], x)
        y = map_series(_compute_regression_errors)(y=(y, 1), x=(x, 2))

    def as_orders(values: Tensor) -> Tensor:
        values = to_host(values)
        return get_namespace(values).broadcast_to(values, y.shape[:-1]).astype(np.int32)

    low, high = D_bounds
    D = as_orders(low)
    if low < high:
        D = as_orders(stats.nsdiffs(y, period, max_d=high, dtype=dtype))
        D = as_orders(D + ((D == 0) & has_two_equal_seasons(y, period)))
        D = as_orders(D * ~has_unobserved_phase(y, period))
        D = as_orders(_keep_regressors(D, x, period, high))
    if high:
        y = stats.difference(y, 0, seasonal=D, period=period)
        x = None if x is None else _difference_regressors(x, D, period, high)
    low, high = d_bounds
    if low == high:
        return as_orders(low), D
    d = as_orders(stats.ndiffs(y, max_d=high, dtype=dtype))
    if high > 1 and (is_traced(d) or np.any(d == 2)):
        # On a short series the test above has no lags, or one, and so takes autocorrelation for
        # a unit root. A needless second difference is costly: its forecasts follow the last slope.
        with suppress_warnings():
            pvalue = to_host(stats.kpss(stats.difference(y), lags=2, dtype=dtype).pvalue)
        d = as_orders(d - ((d == 2) & (pvalue > 0.05)))
    return as_orders(_keep_regressors(d, x, 1, high)), D


def _difference_regressors(x: Tensor, order: Tensor, lag: int, max_order: int) -> Tensor:
    """Take each series' own number of differences, with NaN for the steps that they use up."""
    for i in range(max_order):
        with np.errstate(invalid="ignore"):
            changes = pad_left(x[..., lag:, :] - x[..., :-lag, :], x.shape[-2], axis=-2)
        x = get_namespace(x, order).where(order[..., None, None] > i, changes, x)
    return x


def _keep_regressors(order: Tensor, x: Tensor, lag: int, max_order: int) -> Tensor:
    """Lower `order` until its differences make no regressor constant, as R does."""
    if x is None:
        return order
    xp = get_namespace(x, order)

    @np.errstate(invalid="ignore")
    def measure_range(values: Tensor) -> Tensor:
        is_finite = xp.isfinite(values)
        highest = xp.where(is_finite, values, -xp.inf).max(-2)
        return highest - xp.where(is_finite, values, xp.inf).min(-2)

    rounding = 16 * xp.finfo(x.dtype).eps * xp.where(xp.isfinite(x), xp.abs(x), 0).max(-2)
    varies = measure_range(x) > rounding
    for count in range(max_order, 0, -1):
        ranges = measure_range(_difference_regressors(x, np.array(count), lag, count))
        is_lost = (varies & (ranges >= 0) & (ranges <= rounding)).any(-1)
        order = xp.where(is_lost, xp.minimum(order, count - 1), order)
    return order


def _compute_regression_errors(y: Array, x: Array) -> Array:
    rows = jnp.concatenate([jnp.ones_like(y)[None], x.T, y[None]])
    observed = jnp.isfinite(rows).all(0)
    rows = jnp.where(observed, rows, 0)
    errors = orthogonalize(rows, len(rows) - 1).remainders[-1]
    # An exact fit leaves rounding error, which the tests would read as a signal.
    exact = jnp.max(jnp.abs(errors)) <= 64 * jnp.finfo(y.dtype).eps * jnp.max(jnp.abs(rows[-1]))
    return jnp.where(observed, jnp.where(exact, 0, errors), jnp.nan)
