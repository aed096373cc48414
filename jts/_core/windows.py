"""Cutting the windows of a backtest out of a panel and its regressors."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jts._core.arrays import Tensor, as_float, is_traced
from jts._core.dataframes import check_row_order, select_series
from jts._core.execution import get_batch_shape


class WindowSource(NamedTuple):
    """The inputs, each with one leading axis, and the rows of them that each series owns."""

    y: Tensor
    x: Tensor
    y_rows: np.ndarray
    x_rows: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def from_arrays(cls, y: Any, x: Any, multivariate: bool) -> "WindowSource":
        check_row_order(y, x)
        y, x = as_float(y if multivariate else select_series(y, "y"), "y"), as_float(x, "x")
        rank = 2 if multivariate else 1
        if y is None:
            raise TypeError("y must be an array of series, got None.")
        if x is not None and x.ndim == 1:
            x = x[:, None]
        shape = get_batch_shape(y=(y, rank), x=(x, 2))
        if not math.prod(shape):
            raise ValueError(f"y must hold at least one series, got shape {y.shape}.")
        if x is not None and x.shape[-2] != y.shape[-rank]:
            raise ValueError(
                f"x must have shape (..., time, k) with y's {y.shape[-rank]} times, got {x.shape}."
            )

        def flatten(values: Tensor, rank: int) -> tuple[Tensor, Tensor]:
            if values is None:
                return None, None
            values = values if is_traced(values) else np.asarray(values)
            rows = np.arange(math.prod(values.shape[:-rank])).reshape(values.shape[:-rank])
            flat = values.reshape(rows.size, *values.shape[-rank:])
            return flat, np.broadcast_to(rows, shape).ravel()

        (y, y_rows), (x, x_rows) = flatten(y, rank), flatten(x, 2)
        return cls(y, x, y_rows, x_rows, shape)

    @property
    def bytes_per_step(self) -> int:
        return 8 * sum(math.prod(v.shape[2:]) for v in (self.y, self.x) if v is not None)

    def find_starts(self) -> np.ndarray:
        """The index of each series' first observed step. The steps before it are padding."""
        if is_traced(self.y):
            return np.zeros_like(self.y_rows)
        return np.isnan(self.y).all(tuple(range(2, self.y.ndim))).argmin(1)[self.y_rows]

    def cut_history(self, series: Tensor, origins: Tensor, width: int) -> tuple[Tensor, dict]:
        return self._cut_windows(series, origins - width, width, "x")

    def cut_future(self, series: Tensor, origins: Tensor, horizon: int) -> tuple[Tensor, dict]:
        return self._cut_windows(series, origins, horizon, "x_future")

    def _cut_windows(
        self, series: Tensor, starts: Tensor, width: int, keyword: str
    ) -> tuple[Tensor, dict]:
        y = _gather_windows(self.y, self.y_rows[series], starts, width)
        if self.x is None:
            return y, {}
        return y, {keyword: _gather_windows(self.x, self.x_rows[series], starts, width)}


def _gather_windows(values: Tensor, rows: np.ndarray, starts: np.ndarray, width: int) -> Tensor:
    """`values[row, start : start + width]` for each pair, with NaN outside the array."""
    if not is_traced(values):
        # Indexing a strided view copies each window whole, which is faster than value by value.
        used_rows, rows = np.unique(rows, return_inverse=True)
        first, stop = starts.min(), starts.max() + width
        span = np.full((len(used_rows), stop - first, *values.shape[2:]), np.nan, values.dtype)
        part, padding = values[used_rows, max(first, 0) : max(stop, 0)], max(-first, 0)
        span[:, padding : padding + part.shape[1]] = part
        return np.moveaxis(sliding_window_view(span, width, 1), -1, 2)[rows, starts - first]
    times = starts[:, None] + np.arange(width)
    clipped = np.clip(times, 0, values.shape[1] - 1)
    inside = (clipped == times).reshape(times.shape + (1,) * (values.ndim - 2))
    return jnp.where(inside, values[rows[:, None], clipped], np.nan)
