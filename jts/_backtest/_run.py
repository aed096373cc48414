"""`jts.backtest`: one row for each series at each origin, and their results joined."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int

from jts._backtest._batches import BatchPlan, WindowRows, run_batches
from jts._backtest._schedule import compute_origins, read_refit_interval
from jts._core.arrays import Tensor, check_integer, get_namespace
from jts._core.backtest_context import PaddingIsElapsedTime, RowsArePooled
from jts._core.forecast import Forecast
from jts._core.limits import check_horizon
from jts._core.status import (
    warn_statuses,
)
from jts._core.windows import WindowSource


class Backtest(eqx.Module):
    """Forecasts from each origin, beside what happened.

    Attributes:
        forecast: The forecasts, with axes `(..., origins, horizon)`.
        actual: The values that they forecast. NaN where missing, or past the end of the data.
        history: The data before the first origin, with an origin axis of length 1, for `mase`.
        origins: The index in `y` of the first step that each origin forecasts.
        status: The worst `Status` of the fit and of the steps that have an actual value.
            `forecast.status` has one for each step.
    """

    forecast: Forecast
    actual: Float[Tensor, "*batch origins horizon"]
    history: Float[Tensor, "*batch 1 time"]
    origins: Int[Tensor, "origins"]
    status: Int[Tensor, "*batch origins"]


def backtest(
    fit: Callable[..., Any],
    forecast: Callable[..., Any],
    y: Float[Tensor, "*batch time"],
    horizon: int,
    *,
    origins: int | Sequence[int] = 3,
    step: int | None = None,
    window: int | None = None,
    refit: bool | int = True,
    x: Float[Tensor, "*batch time k"] | None = None,
    multivariate: bool = False,
) -> Backtest:
    """Forecast from several points in the past, each time from only the data before that point.

    Each series at each origin becomes one row of a panel, padded on the left with NaN. The two
    functions are given that panel, in parts if it is large, and must treat its rows separately.
    If they pass it to `kalman` or `hmm` without a mask, each length gets a call without padding.
    If they pass it to `pooled` or `ensemble`, each origin gets a call of its own.

    Args:
        fit: `fit(y)`, or `fit(y, x=x)`. It returns a `Fit`, or just a model for each row.
        forecast: `forecast(model, y, horizon)`, with `x=` and `x_future=` if there are regressors.
            It returns a `Forecast`, or an array of shape `(rows, horizon)`. `jts.forecast` serves
            any `Forecaster`.
        y: Series.
        horizon: How many steps to forecast from each origin.
        origins: How many origins, the last of them `horizon` steps before the end. Or a rising
            list of them, each the index of the first step to forecast.
        step: The distance between origins that are given as a number. By default `horizon`.
        window: How many steps before an origin to use. By default all of them.
        refit: Whether to fit at every origin or only at the first, or a number: fit at every so
            many. In between, the last model forecasts from the newer data.
        x: Regressors, as long as `y`. Their values after an origin reach `forecast` alone.
        multivariate: Whether `y` is `(..., time, k)`. Forecasts then end in that axis too.

    >>> def fit(y):
    ...     return np.nanmean(y, axis=-1)
    >>> def forecast(mean, y, horizon):
    ...     return np.repeat(mean[:, None], horizon, axis=-1)
    >>> result = jts.backtest(fit, forecast, [1, 2, 3, 4, 5, 6], horizon=1, origins=2)
    >>> result.forecast.mean.ravel(), result.actual.ravel()
    (array([2.5, 3. ]), array([5., 6.]))
    """
    for name, function in {"fit": fit, "forecast": forecast}.items():
        if not callable(function):
            raise TypeError(f"{name} must be a function: call backtest(fit, forecast, y, horizon).")
    options: Any = {"origins": origins, "step": step, "window": window, "refit": refit}
    result, _ = run_backtest(fit, forecast, y, horizon, x=x, multivariate=multivariate, **options)
    warn_statuses(result.status, "jts.backtest")
    return result


def run_backtest(
    fit: Callable[..., Any],
    forecast: Callable[..., Any],
    y: Any,
    horizon: int,
    *,
    origins: Any,
    step: Any,
    window: Any,
    refit: Any,
    x: Any = None,
    multivariate: bool = False,
    ends: np.ndarray | None = None,
    get_fit_options: Callable[[int, int], dict[str, Any]] | None = None,
) -> tuple[Backtest, Int[Tensor, "*batch origins horizon"]]:
    """`backtest` without its warning, and the status of each step combined with its fit's.

    Args:
        ends: The date of each series' last step, as an integer. Rows that are pooled share it.
        get_fit_options: Gives `fit` more keywords, from that date and the steps after the origin.
    """
    horizon = check_horizon(horizon)
    data = WindowSource.from_arrays(y, x, multivariate)
    times = compute_origins(origins, step, horizon, data)
    size = math.prod(data.shape)
    check_horizon(horizon, size * len(times), size * data.y.shape[1])
    width = times[-1] if window is None else min(check_integer(window, "window", 1), times[-1])
    interval = read_refit_interval(refit, len(times))

    series, origin = np.divmod(np.arange(size * len(times)), len(times))
    lengths = np.clip(times[origin] - data.find_starts()[series], 1, width)
    end = np.zeros_like(series) if ends is None else ends[series]
    rows = WindowRows(
        series, times[origin], lengths, np.arange(len(series)) - origin % interval, end
    )
    plan = BatchPlan(np.full_like(lengths, width), get_fit_options is not None, get_fit_options)
    while True:
        try:
            batches = list(run_batches(fit, forecast, data, rows, plan, horizon))
            break
        except PaddingIsElapsedTime:
            plan = plan._replace(widths=lengths)
        except RowsArePooled:
            plan = plan._replace(is_pooled=True)
    indices, results = zip(*batches, strict=True)
    order = np.argsort(np.concatenate(indices), kind="stable")

    def join(*pieces: Tensor) -> Tensor:
        joined = get_namespace(pieces).concatenate(pieces)[order]
        return joined.reshape(*data.shape, len(times), *joined.shape[1:])

    predicted, actual, status, step_status = jax.tree.map(join, *results)
    history = data.cut_history(np.arange(size), np.full(size, times[0]), times[0])[0]
    history = history.reshape(*data.shape, 1, *history.shape[1:])
    return Backtest(predicted, actual, history, times, status), step_status
