"""What each public function does to one dataset, which is a whole table or one partition."""

import functools
from typing import Any

import numpy as np

from jts._core.status import Status
from jts.frames._dataset import Dataset
from jts.frames._expansion import expand_dataset
from jts.frames._fitted import FrameFit, write_forecasts
from jts.frames._ids import match_ids
from jts.frames._losses import compute_losses
from jts.frames._method import Methods, list_models, map_models
from jts.frames._output import list_forecast_names, warn_models, write_predictions
from jts.frames._panel import Panel
from jts.frames._recipe import describe_methods
from jts.frames._reconciled import backtest_totals
from jts.frames._refit import fit_from_start
from jts.frames._results import backtest_panel, fit_panel

# The statuses of fits that give no forecast.
_FAILURES = (Status.TOO_SHORT, Status.DIVERGED, Status.INVALID)


def fit_dataset(
    source: Dataset, start: FrameFit | None = None, *, methods: Methods, pool: Panel | None = None
) -> FrameFit:
    """Fit every series and total, and warn about those that fail."""
    data = expand_dataset(source).data
    fits = _fit_models(data, methods, start, pool)
    selected = None
    names = list(fits) if isinstance(fits, dict) else None
    if start is not None and start.selected is not None and names == list(start.fit):  # type: ignore[arg-type]
        # A new series has the index -1, and takes the first model.
        selected = np.append(start.selected, 0)[match_ids(start.ids, data.panel.ids)]
    warn_models(data, [fit.status for fit in list_models(fits)], selected, "jts.frames.fit")
    return FrameFit(fits, source, describe_methods(methods), selected)


def _fit_models(data: Dataset, methods: Methods, start: FrameFit | None, pool: Panel | None) -> Any:
    old = None if start is None else expand_dataset(start.data).data
    # A new level of a category changes the coefficients, so the old ones cannot start a search.
    if start is None or old is None or old.columns.regressors != data.columns.regressors:
        return map_models(functools.partial(fit_panel, data.panel, pool=pool), methods)
    indices = match_ids(old.panel.ids, data.panel.ids)
    starts = start.fit if isinstance(start.fit, dict) else {None: start.fit}

    def fit(name: Any, method: Any) -> Any:
        if name not in starts:
            return fit_panel(data.panel, method, pool)
        return fit_from_start(data.panel, method, starts[name], indices, pool)

    if isinstance(methods, dict):
        return {name: fit(name, method) for name, method in methods.items()}
    return fit(None, methods)


def forecast_dataset(
    source: Dataset,
    future: Any = None,
    *,
    methods: Methods,
    horizon: int,
    levels: tuple[float, ...],
    pool: Panel | None = None,
) -> Any:
    """Fit and forecast. Future rows are matched first, so that a wrong one wastes no fit."""
    table = expand_dataset(source)
    future = table.read_future(horizon, future)
    return write_forecasts(table, _fit_models(table.data, methods, None, pool), future, levels)


def backtest_dataset(
    source: Dataset, *, methods: Methods, pool: Panel | None = None, **scheme: Any
) -> Any:
    """Forecast from each cutoff, and write the forecasts beside the actual values."""
    table = expand_dataset(source)
    data, horizon = table.data, scheme["horizon"]
    run = functools.partial(backtest_panel, data.panel, pool=pool, **scheme)
    if table.hierarchy is not None:
        run = functools.partial(backtest_totals, table, **scheme)
    cutoffs = -horizon - scheme["step"] * np.arange(scheme["origins"])[::-1]
    steps = (cutoffs[:, None] + 1 + np.arange(horizon)).ravel()
    times = [
        (data.columns.time, data.panel.get_times(steps)),
        ("cutoff", data.panel.get_times(cutoffs.repeat(horizon))),
    ]
    names = [data.columns.target, *list_forecast_names(scheme["levels"])]
    return write_predictions(data, map_models(run, methods), times, names, "jts.frames.backtest")


def select_dataset(
    source: Dataset, *, methods: Methods, metric: str, pool: Panel | None = None, **scheme: Any
) -> FrameFit:
    """Fit every model, and select the best in a backtest among those with the fewest failures."""
    data = expand_dataset(source).data
    fits, ranks = _fit_models(data, methods, None, pool), []
    for method, fit in zip(list_models(methods), list_models(fits), strict=True):
        actual, *columns = backtest_panel(data.panel, method, pool=pool, **scheme).columns
        losses = compute_losses(actual, columns, scheme["levels"])[metric]
        is_scored = np.isfinite(losses)
        total = np.where(is_scored, losses, 0).sum((1, 2))
        ranks.append([total, -is_scored.sum((1, 2)), np.isin(fit.status, _FAILURES)])
    selected = np.lexsort(np.swapaxes(ranks, 0, 1), axis=0)[0]
    statuses = [fit.status for fit in list_models(fits)]
    warn_models(data, statuses, selected, "jts.frames.select_models")
    return FrameFit(fits, source, describe_methods(methods), selected)
