"""The input layer: shape checks, centring before a cast, length buckets and grouping by gaps.

A public function calls these on a whole panel, before it maps its kernel over the series.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.backtest_context import is_univariate_batch
from jts._core.execution import Routes, get_batch_shape, map_chunks
from jts._core.series import pad_left, round_up_size


def check_series(y: Tensor, name: str = "y") -> None:
    """Raise ValueError unless `y` has a time axis."""
    if y is None or y.ndim == 0:
        raise ValueError(f"{name} must have shape (..., time), got {y!r}.")


def check_history(y: Tensor) -> None:
    """`check_series`, and reject a column vector, which would be many series of one point."""
    check_series(y)
    if y.ndim > 1 and y.shape[-1] == 1 < y.shape[-2] and not is_univariate_batch(y.shape):
        raise ValueError(f"y has shape {y.shape}, but time must be its last axis. Pass y[..., 0].")


def check_regressors(x: Tensor, name: str, length: int, count: int | None = None) -> Tensor:
    """Return `x` with shape `(..., length, count)`, or None if it has no columns.

    `count` is the model's number of regressors. None accepts any number.
    """
    if x is not None:
        x = x[:, None] if x.ndim == 1 else x
        if x.ndim < 2 or x.shape[-2] != length:
            raise ValueError(f"{name} must have shape (..., {length}, k), got {x.shape}.")
    column_count = 0 if x is None else x.shape[-1]
    if count not in (None, column_count):
        raise ValueError(
            f"The model has {count} regressors, but {name} has {column_count} columns."
        )
    return x if column_count else None


def check_data(y: Tensor, x: Tensor, count: int | None = None) -> Tensor:
    """Check the shapes of `y` and `x`, and return `x` as `check_regressors` does."""
    check_series(y)
    x = check_regressors(x, "x", y.shape[-1], count)
    get_batch_shape(y=(y, 1), x=(x, 2))
    return x


def find_first_value(y: Float[Tensor, "*batch time"]) -> Float[Tensor, "*batch"]:
    """The first finite value of each series, or 0 if it has none."""

    def find_in_rows(rows: Tensor) -> Tensor:
        xp = get_namespace(rows)
        first = xp.take_along_axis(rows, xp.isfinite(rows).argmax(-1)[..., None], -1)[..., 0]
        return xp.where(xp.isfinite(first), first, 0)

    return map_chunks(find_in_rows, y) if y.shape[-1] else y.sum(-1)


def subtract_and_cast(y: Tensor, offset: Float[Tensor, "*batch"], dtype: Any) -> Tensor:
    """`y - offset` as `dtype`. Subtracting first keeps the variation that float32 would round."""
    return map_chunks(lambda rows, offset: (rows - offset[..., None]).astype(dtype), y, offset)


def center_for_cast(y: Tensor, dtype: Any) -> tuple[Tensor, Tensor]:
    """`y` as `values + offset` in `dtype`. The offset is 0 unless the cast would round `y`."""
    if y.dtype == dtype:
        return y, np.zeros((), dtype)
    offset = find_first_value(y)
    return subtract_and_cast(y, offset, dtype), offset.astype(dtype)


def pad_to_bucket(
    y: Tensor,
    x: Tensor = None,
    *,
    axis: int = -1,
    exact: bool = False,
    min_length: int = 1,
    round_up: Callable[[int], int] = round_up_size,
) -> tuple[Tensor, Tensor]:
    """Pad `y` and `x` on the left with NaN, so that nearby lengths share one compilation.

    Args:
        y: Series. They keep their length if `y` or `x` is traced.
        x: Regressors, `(..., time, k)`, or None.
        axis: The time axis of `y`.
        exact: Keep the length, as for a large panel, which repays its own compilation.
        min_length: The length to pad to in any case.
        round_up: Maps a length to that of its bucket.
    """
    length = y.shape[axis]
    length = max(length if exact or is_traced(y, x) else round_up(length), min_length)
    if length > y.shape[axis]:
        pad_rows = functools.partial(pad_left, length=length, axis=axis)
        y = map_chunks(pad_rows, y) if y.ndim > -axis else pad_rows(y)
    return y, None if x is None else pad_left(x, length, axis=-2)


def take_last(values: Tensor, count: int) -> Tensor:
    """The last `count` steps, which undoes `pad_to_bucket`. `count` may be 0."""
    return values[..., values.shape[-1] - count :]


def find_observed(y: Tensor, x: Tensor = None) -> Bool[Tensor, "*batch time"]:
    """The steps at which neither `y` nor any regressor is NaN."""
    xp = get_namespace(y, x)
    return ~xp.isnan(y) if x is None else ~xp.isnan(y) & ~xp.isnan(x).any(-1)


def find_invalid(y: Tensor, x: Tensor = None) -> Bool[Tensor, "*batch"]:
    """The series in which `y` or any regressor is infinite."""
    xp = get_namespace(y, x)
    return xp.isinf(y).any(-1) | (x is not None and xp.isinf(x).any((-2, -1)))


def route_by_gaps(y: Tensor, x: Tensor = None, *, trailing: bool = False) -> Routes:
    """A static option for `map_series`: whether a series has a gap after its first observation.

    Missing values after the last observation count as a gap only if `trailing` is true.
    """

    def has_gap(is_observed: Tensor) -> Tensor:
        if trailing:
            return (is_observed[..., :-1] > is_observed[..., 1:]).any(-1)
        return (is_observed[..., :-1] < is_observed[..., 1:]).sum(-1) + is_observed[..., 0] > 1

    if x is None:
        return Routes((False, True), map_chunks(lambda rows: has_gap(find_observed(rows)), y))
    return Routes((False, True), has_gap(find_observed(y, x)))
