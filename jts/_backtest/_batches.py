"""Grouping the rows of a backtest into the calls of its fit and forecast functions."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jts._backtest._calls import combine_row_statuses, fit_rows, forecast_rows, take_rows
from jts._core.arrays import Tensor
from jts._core.backtest_context import Windows, declare_windows
from jts._core.windows import WindowSource

# The most bytes of windows that one call to `fit` or `forecast` is given.
_BATCH_BYTES = 1 << 26


class WindowRows(NamedTuple):
    """One entry for each series at each origin.

    Attributes:
        lengths: The number of steps in the window, without padding.
        fitted_rows: The row whose model this one forecasts with.
    """

    series: np.ndarray
    origins: np.ndarray
    lengths: np.ndarray
    fitted_rows: np.ndarray
    ends: np.ndarray


class BatchPlan(NamedTuple):
    """How rows are batched: by the width of their windows and, if they are pooled, by cutoff."""

    widths: np.ndarray
    is_pooled: bool
    get_fit_options: Callable[[int, int], dict[str, Any]] | None


def run_batches(
    fit: Callable[..., Any],
    forecast: Callable[..., Any],
    data: WindowSource,
    rows: WindowRows,
    plan: BatchPlan,
    horizon: int,
) -> Iterator[tuple[np.ndarray, tuple]]:
    """Fit and forecast each row. Yield the indices and the results of each batch."""
    widths = plan.widths
    keys = np.stack([widths, rows.origins * plan.is_pooled, rows.ends * plan.is_pooled], 1)
    groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel() if plan.is_pooled else widths

    def split_rows(indices: np.ndarray) -> Iterator[np.ndarray]:
        for key in np.unique(groups[indices]):
            group = indices[groups[indices] == key]
            row_bytes = (widths[group[0]] + horizon) * data.bytes_per_step
            max_rows = len(group) if plan.is_pooled else max(1, _BATCH_BYTES // row_bytes)
            yield from np.split(group, np.arange(max_rows, len(group), max_rows))

    def cut_windows(batch: np.ndarray) -> tuple[Tensor, dict, Windows]:
        width = widths[batch[0]]
        past, regressors = data.cut_history(rows.series[batch], rows.origins[batch], width)
        is_padded = bool(rows.lengths[batch].min() < width)
        return past, regressors, Windows(past.shape, is_padded, not plan.is_pooled)

    fitted_rows, use_counts = np.unique(rows.fitted_rows, return_counts=True)
    is_reused = len(fitted_rows) < len(widths)
    for fitted in split_rows(fitted_rows):
        past, regressors, windows = cut_windows(fitted)
        if plan.get_fit_options is not None:
            steps_after = data.y.shape[1] - rows.origins[fitted[0]]
            regressors |= plan.get_fit_options(rows.ends[fitted[0]], steps_after)
        with declare_windows(windows):
            model, fit_status = fit_rows(fit, past, regressors)
        # The rows that use a model follow its own row.
        counts = use_counts[np.searchsorted(fitted_rows, fitted)]
        offsets = (fitted + counts - counts.cumsum()).repeat(counts)
        for batch in split_rows(np.arange(counts.sum()) + offsets):
            source = np.searchsorted(fitted, rows.fitted_rows[batch])
            models = take_rows(model, source, len(fitted)) if is_reused else model
            # The windows are cut afresh, in case `fit` wrote on its own.
            past, regressors, windows = cut_windows(batch)
            actual, future = data.cut_future(rows.series[batch], rows.origins[batch], horizon)
            with declare_windows(windows):
                predicted, status = forecast_rows(
                    forecast, models, past, actual, regressors | future
                )
            yield (
                batch,
                (predicted, actual, *combine_row_statuses(fit_status[source], status, actual)),
            )
