"""Calibrating a forecaster's intervals on a backtest."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from jts._backtest import Backtest, run_backtest
from jts._core.arrays import Tensor, check_integer, get_namespace
from jts._core.forecaster import Forecaster, bind_options, check_forecaster
from jts._core.inputs import check_data, check_history, pad_to_bucket
from jts._core.precision import apply_precision_policy
from jts._core.regressor_names import replace_regressor_names
from jts._core.results import Fit, get_model, to_fit
from jts._core.status import Status, combine_statuses, suppress_warnings, warn_statuses
from jts._predict import forecast
from jts.conformal._model import Conformal

# The fewest errors that give a finite 95% interval.
_MIN_ERROR_COUNT = 19


def calibrate(model: Forecaster | Fit, backtest: Backtest) -> Conformal:
    """Give a model the split-conformal intervals of a backtest of the same series.

    They cover at least their level if the coming error is exchangeable with the backtest's.

    >>> y = np.arange(30.0) ** 2
    >>> past = jts.backtest(jts.baselines.fit_naive, jts.forecast, y, 1, origins=9)
    >>> model = jts.conformal.calibrate(jts.baselines.fit_naive(y), past)
    >>> jts.forecast(model, y, 1).interval(0.8)
    (array([786.]), array([896.]))
    """
    model = check_forecaster(get_model(model))
    if not isinstance(backtest, Backtest) or backtest.actual.ndim != backtest.status.ndim + 1:
        raise TypeError("backtest must be a result of jts.backtest on univariate series.")
    xp = get_namespace(backtest)
    with np.errstate(invalid="ignore"):
        errors = xp.abs(backtest.actual - backtest.forecast.mean)
    errors = xp.sort(xp.where(xp.isinf(errors), xp.nan, errors), -2).swapaxes(-1, -2)
    return replace_regressor_names(Conformal(model, errors), model.regressor_names)


@apply_precision_policy("y", "x")
def fit(
    y: Float[Tensor, "*batch time"],
    period: Any = 1,
    *,
    model: Callable[..., Any],
    horizon: int,
    origins: int = 39,
    x: Float[Tensor, "*batch time k"] | None = None,
    dtype: DTypeLike | None = None,
) -> Fit[Conformal]:
    """Fit any forecaster, and calibrate its intervals on the last steps of each series.

    The errors come from one fit to the data before the first origin. The mean comes from a second
    fit to all of them. A series with too few errors for a 95% interval is `TOO_SHORT`.

    Args:
        y: The series, with NaN where a value is missing.
        period: Passed to `model`, if it has that parameter.
        model: A fitting function.
        horizon: The most steps that will be forecast.
        origins: The number of errors at each step, from consecutive origins.
        x: Regressors, which are passed to `model`.
        dtype: `float32` to compute in single precision.
    """
    check_history(y)
    if not callable(model):
        raise TypeError(f"model must be a fitting function, got {type(model).__name__}.")
    horizon, origins = check_integer(horizon, "horizon", 1), check_integer(origins, "origins", 1)
    function, x = bind_options(model, period=period, horizon=horizon), check_data(y, x)
    padded, padded_x = pad_to_bucket(y, x, exact=True, min_length=horizon + origins + 1)
    scheme: dict[str, Any] = {"origins": origins, "step": 1, "window": None, "refit": False}
    with suppress_warnings():
        result = function(y) if x is None else function(y, x=x)
        backtest = run_backtest(function, forecast, padded, horizon, x=padded_x, **scheme)[0]
    conformal = calibrate(result, backtest)
    xp = get_namespace(conformal)
    counts = xp.isfinite(conformal.errors).sum(-1).min(-1)
    status = xp.where(counts < min(origins, _MIN_ERROR_COUNT), int(Status.TOO_SHORT), 0)
    result = to_fit(result, status.shape, dtype)
    status = combine_statuses(status, result.status)
    warn_statuses(status, "jts.conformal.fit")
    scores = result.loglik, result.nobs, result.num_params
    checksum = result.data_checksum
    return Fit(conformal, result.objective, status, result.steps, *scores, data_checksum=checksum)
