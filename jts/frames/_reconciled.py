"""Forecasts and backtests of a table with totals."""

import dataclasses
from typing import Any

import numpy as np

from jts._backtest import read_refit_interval
from jts._core.arrays import check_integer
from jts._core.forecast import Forecast
from jts._core.results import Fit
from jts._core.status import combine_statuses, reduce_statuses, suppress_warnings
from jts.frames._expansion import Expanded, expand_dataset
from jts.frames._history import predict_history
from jts.frames._method import Method
from jts.frames._results import Predictions, fit_panel, iterate_forecasts, list_columns
from jts.frames._totals import sum_actual_values
from jts.hierarchy import reconcile

# The most recent residuals and values that weights and proportions are estimated from.
_MAX_RESIDUAL_STEPS = 512


def forecast_totals(
    table: Expanded,
    fits: list[Fit],
    selected: np.ndarray | None = None,
    *,
    horizon: int,
    x_future: Any,
    levels: tuple[float, ...],
) -> Predictions:
    """Reconciled forecasts of one fit or, for each series, of the one that `selected` gives."""
    panel, method, hierarchy = table.data.panel, table.data.columns.reconcile, table.hierarchy
    assert hierarchy is not None
    longest = max(int(panel.lengths.max()), 2)
    width, forecasts, residuals = min(longest, _MAX_RESIDUAL_STEPS), [], []
    for fit in fits:
        forecasts.append(next(iterate_forecasts(panel, fit, horizon, x_future, longest))[1])
        errors = panel.values[:1] - predict_history(panel, fit, ["mean"], ())["mean"]
        residuals.append(dataclasses.replace(panel, values=errors).take_last(width)[0])
    base, errors, status = forecasts[0], residuals[0], fits[0].status
    if selected is not None:
        base = Forecast.from_mixture(forecasts, np.eye(len(fits))[selected, None])
        rows = selected, np.arange(len(selected))
        errors, status = np.stack(residuals)[rows], np.stack([fit.status for fit in fits])[rows]

    bottom, proportions = table.source.panel, None
    if method == "top_down":
        y = np.ma.masked_invalid(bottom.take_last(width)[0])
        proportions = y.mean(1).filled(0)
    with suppress_warnings():
        result = reconcile(
            base,
            hierarchy.build_summing_matrix(),
            method=method,
            residuals=errors,
            proportions=proportions,
            nonnegative=not ((bottom.values[0] < 0) & np.isfinite(bottom.values[0])).any(),
        )
    status = combine_statuses(status[:, None], np.asarray(result.status))
    columns = list(map(np.asarray, list_columns(result, levels)))
    return Predictions(columns, status, reduce_statuses(status, 1))


def backtest_totals(
    table: Expanded,
    method: Method,
    *,
    horizon: int,
    levels: tuple[float, ...],
    origins: int,
    step: int,
    window: int | None,
    refit: bool | int,
) -> Predictions:
    """At each cutoff: sum the rows up to it, fit, forecast and reconcile."""
    source, span, results = table.source, horizon + step * (origins - 1), []
    assert table.hierarchy is not None
    actual = sum_actual_values(source.panel, table.hierarchy, span)
    x = np.moveaxis(table.data.panel.take_last(span)[1:], 0, -1)
    interval = read_refit_interval(refit, origins)
    for origin in range(origins):
        steps = slice(origin * step, origin * step + horizon)
        panel = source.panel.move_ends(source.panel.last - span + steps.start)
        panel = panel if window is None else panel.crop(check_integer(window, "window", 1))
        past = expand_dataset(dataclasses.replace(source, panel=panel))
        if origin % interval == 0:
            fit = fit_panel(past.data.panel, method)
        x_future = x[:, steps] if x.size else None
        result = forecast_totals(past, [fit], horizon=horizon, x_future=x_future, levels=levels)
        results.append([result.status, actual[:, steps], *result.columns])
    status, *columns = (np.stack(parts, 1) for parts in zip(*results, strict=True))
    # A step without an actual value enters no score, so it raises no warning.
    scored_status = np.where(np.isnan(columns[0]), 0, status)
    return Predictions(columns, status, reduce_statuses(scored_status, (1, 2)))
