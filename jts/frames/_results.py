"""Fits, forecasts and backtests of a panel's blocks, joined in the order of its series."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jts._backtest import run_backtest
from jts._core.forecast import Forecast
from jts._core.pooling import (
    MAX_POOLED_SERIES,
    MAX_POOLED_STEPS,
    concatenate_batched,
    map_batched,
    take_batched,
)
from jts._core.results import Fit
from jts._core.status import combine_statuses, reduce_statuses, suppress_warnings
from jts._predict import forecast
from jts.frames._method import Method
from jts.frames._panel import Panel
from jts.frames._pooling import learn_shared, sample_table
from jts.frames._wall_clock import (
    append_offsets,
    find_season_length,
    fit_on_wall_clock,
    forecast_on_wall_clock,
)


class Predictions(NamedTuple):
    """One model's forecasts. Each array has the series on its first axis.

    Attributes:
        columns: The mean, and then the ends of each interval. A backtest has the actual values
            before them.
        status: The status of each step, combined with that of its fit.
        series_status: The status to warn about.
    """

    columns: list[np.ndarray]
    status: np.ndarray
    series_status: np.ndarray


def fit_panel(
    panel: Panel, method: Method, pool: Panel | None = None, start: Fit | None = None
) -> Fit:
    """Fit every series, and leave the reporting of statuses to the caller.

    `pool` is the sample of a larger table, of which `panel` is a partition. `start` has an
    earlier fit for each series.
    """
    season_length = find_season_length(panel, method)
    fit_blocks = functools.partial(_fit_blocks, method=method, season_length=season_length)
    if not method.is_pooled or (pool is None and _is_one_sample(panel)):
        return fit_blocks(panel, start=start)
    sample = (sample_table(panel) if pool is None else pool).crop(MAX_POOLED_STEPS)
    return fit_blocks(
        panel, start=start, **learn_shared(method, _bind_one_block(fit_blocks), sample)
    )


def _fit_blocks(
    panel: Panel,
    *,
    method: Method,
    season_length: float,
    min_width: int = 2,
    start: Fit | None = None,
    **options: Any,
) -> Fit:
    blocks = []
    with suppress_warnings():
        for indices, y, regressors in panel.iterate_blocks(min_width):
            if start is not None:
                options["start"] = take_batched(start, indices)
            fit: Any = functools.partial(method.fit, default_period=panel.grid.period, **options)
            if with_offsets := append_offsets(panel, indices, y, regressors, season_length):
                blocks.append((indices, fit_on_wall_clock(fit, y, **with_offsets)))
            else:
                blocks.append((indices, fit(y, **regressors)))
    return join_blocks(blocks)


def _bind_one_block(fit_blocks: Callable[..., Fit]) -> Callable[[Panel], Fit]:
    return lambda panel: fit_blocks(panel, min_width=max(int(panel.lengths.max()), 2))


def _is_one_sample(panel: Panel) -> bool:
    """Whether the table is one block, and small enough to be its own sample."""
    count = len(panel.ids)
    return count <= MAX_POOLED_SERIES and len(next(panel.iterate_blocks())[0]) == count


def forecast_panel(
    panel: Panel, fit: Fit, *, horizon: int, x_future: Any, levels: tuple[float, ...]
) -> Predictions:
    """Forecast the `horizon` steps after each series' last row."""
    blocks = []
    for indices, result in iterate_forecasts(panel, fit, horizon, x_future):
        status = combine_statuses(fit.status[indices, None], result.status)
        columns = list_columns(result, levels)
        blocks.append((indices, Predictions(columns, status, reduce_statuses(status, 1))))
    return join_blocks(blocks)


def iterate_forecasts(
    panel: Panel, fit: Fit, horizon: int, x_future: Any, min_width: int = 2
) -> Iterator[tuple[np.ndarray, Forecast]]:
    """The indices and the forecast of each block, without a warning."""
    season_length = fit.model.season_length
    for indices, y, regressors in panel.iterate_blocks(min_width):
        if x_future is not None:
            regressors["x_future"] = x_future[indices]
        model = take_batched(fit.model, indices)
        with suppress_warnings():
            if with_offsets := append_offsets(
                panel, indices, y, regressors, season_length, horizon
            ):
                result = forecast_on_wall_clock(model, y, horizon, **with_offsets)
            else:
                result = forecast(model, y, horizon, **regressors)
        yield indices, result


def backtest_panel(
    panel: Panel,
    method: Method,
    *,
    horizon: int,
    levels: tuple[float, ...],
    pool: Panel | None = None,
    **scheme: Any,
) -> Predictions:
    """Forecast from origins that are counted back from each series' own end.

    A pooled model learns only from series that end on the same date, and so share each cutoff.
    """
    fit = functools.partial(method.fit, default_period=panel.grid.period)
    season_length, blocks = find_season_length(panel, method), []
    if method.is_pooled and (pool is not None or not _is_one_sample(panel)):
        sample = sample_table(panel) if pool is None else pool
        fit_blocks = functools.partial(_fit_blocks, method=method, season_length=season_length)
        max_length = min(scheme["window"] or MAX_POOLED_STEPS, MAX_POOLED_STEPS)

        def get_shared(end: int, steps_after: int) -> dict[str, Any]:
            is_selected = sample.last == end
            # With no such series in the sample, one empty series stands for them.
            group = sample.select(
                is_selected if is_selected.any() else np.arange(len(sample.ids)) == 0
            )
            group = group.crop(max_length if is_selected.any() else 0, steps_after)
            return learn_shared(method, _bind_one_block(fit_blocks), group)

        scheme["get_fit_options"] = get_shared
    # Padding lets a series that is too short for the first origin fail alone.
    min_width = 2 + horizon + scheme["step"] * (scheme["origins"] - 1)
    with suppress_warnings():
        for indices, y, regressors in panel.iterate_blocks(min_width):
            fit_block = fit
            forecast_block: Callable[..., Forecast] = forecast
            if with_offsets := append_offsets(panel, indices, y, regressors, season_length):
                regressors = with_offsets
                fit_block = functools.partial(fit_on_wall_clock, fit)
                forecast_block = forecast_on_wall_clock
            result, status = run_backtest(
                fit_block,
                forecast_block,
                y,
                horizon,
                ends=panel.last[indices],
                **scheme,
                **regressors,
            )
            columns = [result.actual, *list_columns(result.forecast, levels)]
            blocks.append(
                (indices, Predictions(columns, status, reduce_statuses(result.status, 1)))
            )
    return join_blocks(blocks)


def list_columns(result: Forecast, levels: tuple[float, ...]) -> list[np.ndarray]:
    """The mean, and then the ends of each interval."""
    return [result.mean, *(end for level in levels for end in result.interval(level / 100))]


def join_blocks(blocks: list[tuple[np.ndarray, Any]]) -> Any:
    """Results for blocks of series, as one result of NumPy arrays in the panel's order."""
    indices, results = zip(*blocks, strict=True)
    if len(results) == 1:
        return map_batched(np.asarray, *results)
    order = np.argsort(np.concatenate(indices), kind="stable")
    joined = concatenate_batched(results, [len(block) for block in indices])
    return take_batched(joined, order)
