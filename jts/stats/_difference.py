"""Differencing and its inverse."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, check_integer, get_namespace, is_traced
from jts._core.execution import get_batch_shape
from jts._core.inputs import check_series
from jts._core.precision import apply_precision_policy
from jts._core.series import pad_left


@apply_precision_policy(keep_float64=("y",))
def difference(
    y: Float[Tensor, "*batch time"],
    d: Any = 1,
    *,
    seasonal: Any = 0,
    period: int = 1,
    dtype: Any = None,
) -> Float[Tensor, "*batch time"]:
    """`(1 - B)**d (1 - B**period)**seasonal y`, where `B` steps back in time.

    The result is as long as `y`, with NaN for the values that differencing consumes.

    Args:
        y: Series.
        d: How many plain differences to take: one number, or one for each series, as from `ndiffs`.
        seasonal: How many seasonal differences to take, likewise.
        period: The number of steps in a season.
        dtype: The precision of the result.

    >>> jts.stats.difference([1, 4, 9, 16])
    array([nan,  3.,  5.,  7.])
    """
    check_series(y)
    d, seasonal, period = _check_orders(d, seasonal, period)
    (y,) = _broadcast_series(d, seasonal, y=y)
    return _take_differences(_take_differences(y, seasonal, period), d, 1).astype(dtype, copy=False)


@apply_precision_policy(keep_float64=("changes", "history"))
def undifference(
    changes: Float[Tensor, "*batch horizon"],
    history: Float[Tensor, "*batch time"],
    d: Any = 1,
    *,
    seasonal: Any = 0,
    period: int = 1,
    dtype: Any = None,
) -> Float[Tensor, "*batch horizon"]:
    """The values that follow `history` and have `changes` as their `difference`.

    It reads the last `d + seasonal * period` values of `history`. A value that depends on a
    missing one is NaN. The other arguments are those of `difference`.

    >>> jts.stats.undifference([5, 7], history=[1, 4])
    array([ 9., 16.])
    """
    check_series(changes, "changes")
    check_series(history, "history")
    d, seasonal, period = _check_orders(d, seasonal, period)
    changes, history = _broadcast_series(d, seasonal, changes=changes, history=history)
    if not is_traced(d, seasonal):
        min_length = int(np.max(d + seasonal * period, initial=0))
        if history.shape[-1] < min_length:
            raise ValueError(
                f"history must have {min_length} values or more, got {history.shape[-1]}."
            )
        history = history[..., history.shape[-1] - min_length :]
    changes = _integrate_differences(changes, _take_differences(history, seasonal, period), d, 1)
    return _integrate_differences(changes, history, seasonal, period).astype(dtype, copy=False)


def _check_orders(d: Any, seasonal: Any, period: int) -> tuple[Tensor, Tensor, int]:
    period = check_integer(period, "period", 1)
    d, seasonal = (x if is_traced(x) else np.asarray(x) for x in (d, seasonal))
    for name, count in {"d": d, "seasonal": seasonal}.items():
        if count.dtype.kind not in "iu" or (not is_traced(count) and np.any(count < 0)):
            raise ValueError(f"{name} must be an integer from 0 up, or one for each series.")
    if period == 1 and not is_traced(seasonal) and np.any(seasonal):
        raise ValueError("A seasonal difference needs period, the number of steps in a season.")
    return d, seasonal, period


def _broadcast_series(d: Tensor, seasonal: Tensor, **series: Tensor) -> list[Tensor]:
    arguments = {name: (values, 1) for name, values in series.items()}
    shape = get_batch_shape(**arguments, d=(d, 0), seasonal=(seasonal, 0))
    xp = get_namespace(series, d, seasonal)
    return [
        xp.asarray(x) if x.shape[:-1] == shape else xp.broadcast_to(x, (*shape, x.shape[-1])).copy()
        for x in series.values()
    ]


def _repeat_step(step: Callable[[Tensor, Tensor], Tensor], order: Tensor, y: Tensor) -> Tensor:
    """Apply `step(i, y)` to each series `order` times."""

    def apply_masked(i: Tensor, y: Tensor) -> Tensor:
        with np.errstate(invalid="ignore", over="ignore"):
            stepped = step(i, y)
        if not is_traced(order) and np.all(i < order):
            return stepped
        return get_namespace(y, order).where((i < order)[..., None], stepped, y)

    if is_traced(order):
        return jax.lax.fori_loop(0, order.max(), apply_masked, y)
    for i in range(order.max(initial=0)):
        y = apply_masked(i, y)
    return y


def _take_differences(y: Tensor, order: Tensor, lag: int) -> Tensor:
    def subtract_lag(_: Tensor, y: Tensor) -> Tensor:
        if get_namespace(y) is not np:
            return pad_left(y[..., lag:] - y[..., :-lag], y.shape[-1])
        # This is memory-bound, so subtract over the flattened panel with no temporary array.
        flat, changes = y.ravel(), np.empty(y.shape, y.dtype)
        np.subtract(flat[lag:], flat[:-lag], out=changes.ravel()[lag:])
        changes[..., :lag] = np.nan
        return changes

    return _repeat_step(subtract_lag, order, y)


def _integrate_differences(changes: Tensor, history: Tensor, order: Tensor, lag: int) -> Tensor:
    xp = get_namespace(changes)
    *batch, horizon = changes.shape
    cycles = -(-horizon // lag)

    def integrate_once(i: Tensor, changes: Tensor) -> Tensor:
        start = pad_left(_take_differences(history, order - 1 - i, lag)[..., -lag:], lag)
        padding = xp.zeros((*batch, cycles * lag - horizon), changes.dtype)
        by_cycle = xp.concatenate([start, changes, padding], -1).reshape(*batch, cycles + 1, lag)
        return by_cycle.cumsum(-2).reshape(*batch, (cycles + 1) * lag)[..., lag : lag + horizon]

    return _repeat_step(integrate_once, order, changes)
