"""The time axis: reading its shape and mask, padding it and extending it."""

import contextlib
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from jts._core.arrays import Tensor, as_float, get_namespace, is_traced
from jts._core.backtest_context import is_univariate_batch
from jts._core.dataframes import align_columns
from jts._core.execution import LARGE_PANEL, get_batch_shape
from jts._core.limits import check_size


def stack(series: Iterable[Any], *, fill: float = np.nan, return_mask: bool = False) -> Any:
    """Join series of different lengths, padding on the left with NaN so that their ends line up.

    Each item is `(time,)`, or `(time, k)` for regressors and multivariate series. The columns of
    dataframes are matched by name.

    >>> jts.stack([[1, 2, 3], [4, 5]])
    array([[ 1.,  2.,  3.],
           [nan,  4.,  5.]])
    >>> labels, mask = jts.stack([[1, 2], [4]], fill=-1, return_mask=True)
    >>> labels.tolist(), mask.tolist()
    ([[1, 2], [-1, 4]], [[True, True], [False, True]])

    Args:
        series: The items to stack.
        fill: The padding. With an integer, integer items such as labels stay integers.
        return_mask: Also return a boolean `(series, time)` array that is False at the padding.
    """
    if not isinstance(fill, int | float | np.integer | np.floating):
        raise TypeError(f"fill must be a number, got {fill!r}.")
    items = align_columns(list(series), None, "each item of series")
    rows = [_read_item(item, isinstance(fill, int | np.integer)) for item in items]
    if not rows or any(row.ndim == 0 or row.shape[1:] != rows[0].shape[1:] for row in rows):
        raise ValueError(
            "series must hold at least one array, each with time as its first axis and the "
            f"same other axes, got shapes {sorted({row.shape for row in rows})[:5]}."
        )
    length = max(len(row) for row in rows)
    check_size(
        len(rows) * length * math.prod(rows[0].shape[1:]),
        sum(row.size for row in rows),
        f"Padding {len(rows):,} series to {length:,} steps",
        "Stack series of similar lengths, or use jts.frames, which groups them.",
    )
    dtype = np.result_type(*{row.dtype for row in rows if row.size} or {rows[0].dtype})
    if dtype.kind in "biu":
        dtype = np.result_type(dtype, np.min_scalar_type(fill))
    if get_namespace(rows) is np:
        panel: Tensor = np.full((len(rows), length, *rows[0].shape[1:]), fill, dtype)
        for target, row in zip(panel, rows, strict=True):
            target[length - len(row) :] = row
    else:
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        panel = jnp.stack([pad_left(row.astype(dtype), length, axis=0, fill=fill) for row in rows])
    if not return_mask:
        return panel
    return panel, np.arange(length) >= length - np.array(list(map(len, rows)))[:, None]


def _read_item(item: Any, keeps_integers: bool) -> Tensor:
    if keeps_integers and not np.ma.is_masked(item):
        with contextlib.suppress(TypeError, ValueError):  # as_float gives the message.
            array = item if isinstance(item, jax.Array) else np.asarray(item)
            if array.dtype.kind in "biu":
                return array
    return as_float(item, "each item of series")


def as_table(
    value: Tensor, name: str, width: int | None = None, steps: int | None = None
) -> Tensor:
    """Return `(..., time, k)`, from that or from a 1-D array, or refuse it by name."""
    if name == "y" and is_univariate_batch(np.shape(value)):
        value = value[..., None]
    shape = np.shape(value)
    full = (*shape, 1) if len(shape) == 1 else shape
    if not full or not full[-1] or width not in (None, full[-1]) or steps not in (None, full[-2]):
        raise ValueError(
            f"{name} must have shape (..., {steps or 'time'}, {width or 'k'}), got {shape}. Only a "
            f"1-D array may leave out the last axis: for a panel, pass {name}[..., None]."
        )
    return value[:, None] if len(shape) == 1 else value


def as_mask(mask: Any, length: int) -> Bool[Tensor, "*batch time"]:
    """Return a mask of booleans, from those or from ones and zeros, or refuse it."""
    message = f"mask must be boolean with shape (..., {length}), and False at padding"
    traced = is_traced(mask)
    try:
        mask = jnp.asarray(mask) if traced else np.asarray(mask)
    except ValueError:
        raise ValueError(f"{message}, but its rows differ in length.") from None
    is_binary = traced or mask.dtype == bool or np.isin(mask, (0, 1)).all()
    if mask.shape[-1:] != (length,) or not is_binary:
        raise ValueError(f"{message}, got {mask.dtype} with shape {mask.shape}.")
    return mask.astype(bool)


def broadcast_batch(array: Tensor, shape: tuple[int, ...], rank: int) -> Tensor:
    """Broadcast the axes before the last `rank` to `shape`. None stays None."""
    if array is None:
        return None
    return get_namespace(array).broadcast_to(array, shape + array.shape[array.ndim - rank :])


def flatten_batch(array: Tensor, shape: tuple[int, ...], rank: int) -> Tensor:
    """`broadcast_batch`, with the batch axes merged into one."""
    if (array := broadcast_batch(array, shape, rank)) is None:
        return None
    return array.reshape(math.prod(shape), *array.shape[len(shape) :])


def check_future(x: Tensor, x_future: Tensor, horizon: int) -> Tensor:
    """Return `x_future` with `horizon` rows and the columns of `x`, or None if both are None."""
    if (x is None) != (x_future is None):
        raise ValueError("x and x_future must be given together, over the history and the horizon.")
    return None if x is None else as_table(x_future, "x_future", x.shape[-1], horizon)


def append_future(x: Tensor, x_future: Tensor) -> Tensor:
    """Regressors over the history and then the horizon, or None if there are none."""
    if x is None:
        return None
    xp, shape = get_namespace(x, x_future), get_batch_shape(x=(x, 2), x_future=(x_future, 2))
    return xp.concatenate([broadcast_batch(part, shape, 2) for part in (x, x_future)], -2)


def reject_step_indices(model: Any, reason: str) -> None:
    """Refuse a model with a part that is tied to an index of `y`, where indices shift."""
    parts = jax.tree.leaves(model, is_leaf=lambda part: hasattr(part, "counts_steps"))
    if names := [type(part).__name__ for part in parts if hasattr(part, "counts_steps")]:
        raise ValueError(
            f"The model's {names[0]} counts steps, but {reason}. Give it as a column of 0 and 1 in "
            "x, and use dlm.Regression."
        )


def list_last_season(length: int, period: int, horizon: int) -> np.ndarray:
    """For each step ahead, the last index below `length` with its phase, or 0 if there is none."""
    return np.maximum(length - period + np.arange(horizon) % period, 0)


def pad_left(array: Tensor, length: int, *, axis: int = -1, fill: Any = np.nan) -> Tensor:
    """Lengthen one axis to `length` by putting `fill` in front."""
    return _pad(array, length, axis, fill, 1)


def pad_right(array: Tensor, length: int, *, axis: int = -1, fill: Any = np.nan) -> Tensor:
    """Lengthen one axis to `length` by putting `fill` behind."""
    return _pad(array, length, axis, fill, -1)


def _pad(array: Tensor, length: int, axis: int, fill: Any, order: int) -> Tensor:
    if array.shape[axis] == length:
        return array
    shape = list(array.shape)
    shape[axis] = length - shape[axis]
    xp = get_namespace(array)
    return xp.concatenate([xp.full(shape, fill, array.dtype), array][::order], axis)


def is_large_panel(y: Tensor) -> bool:
    """Whether there are enough series to repay a compilation for their exact length."""
    return y.size > LARGE_PANEL * y.shape[-1]


def round_up_size(size: int, smallest: int = 32) -> int:
    """Round up to 32, 48, 64, 96, 128, ..., so that nearby sizes share one compilation."""
    if size <= smallest:
        return smallest
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power
