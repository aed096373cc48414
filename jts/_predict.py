"""Predictions from any `Forecaster`."""

import dataclasses
from typing import Any

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float, PRNGKeyArray

from jts._core import boxcox
from jts._core.arrays import Tensor, check_integer, check_key, is_traced, is_x64_enabled
from jts._core.forecast import Forecast, classify_steps, merge_reports
from jts._core.forecaster import Forecaster, check_forecaster
from jts._core.precision import apply_precision_policy
from jts._core.series import as_table, check_future
from jts._core.status import reduce_statuses, suppress_warnings, warn_statuses


@apply_precision_policy("model", "x", "x_future", keep_float64=("y",))
def forecast(
    model: Forecaster,
    y: Float[Tensor, "*batch time"],
    horizon: int,
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    x_future: Float[Tensor, "*batch horizon k"] | None = None,
    dtype: DTypeLike | None = None,
) -> Forecast:
    """The distribution of the `horizon` steps after the end of `y`, under any family's model.

    >>> jts.forecast(jts.sarima.SARIMA(ar=[0.5], mean=10.0), [9.0, 14.0], 3).mean
    array([12. , 11. , 10.5])

    Args:
        model: A `Forecaster`, or a fit of one. Its batch axes broadcast with those of the data.
        y: The history, which need not be the one that the model was fitted to.
        horizon: How many steps to forecast.
        x: Regressors over the history.
        x_future: Regressors over the horizon.
        dtype: `float32` to compute in single precision.
    """
    y, regressors = _check_arguments(model, y, dtype, x, x_future, horizon)
    with suppress_warnings() as reports:
        result = model.forecast(y, horizon, **regressors)
    result = _check_forecast(result, model, "forecast", horizon)
    status = merge_reports(classify_steps(result, y, **regressors, model=model), reports)
    if not is_traced(status) and status.any():
        warn_statuses(reduce_statuses(status, -1), "jts.forecast")
    return dataclasses.replace(result, confirmed_status=status)


@apply_precision_policy("model", "x", keep_float64=("y",))
def predict_in_sample(
    model: Forecaster,
    y: Float[Tensor, "*batch time"],
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    dtype: DTypeLike | None = None,
) -> Forecast:
    """Fitted values with intervals: the distribution of each step of `y` given those before it.

    A step that those do not determine is NaN. The arguments are those of `forecast`.

    >>> jts.predict_in_sample(jts.sarima.SARIMA(ar=[0.5], mean=10.0), [9.0, 14.0, 11.0]).mean
    array([10. ,  9.5, 12. ])
    """
    y, regressors = _check_arguments(model, y, dtype, x)
    result = model.predict_in_sample(y, **regressors)
    return _check_forecast(result, model, "predict_in_sample", y.shape[-1])


@apply_precision_policy("model", "x", "x_future", keep_float64=("y",))
def sample_paths(
    model: Forecaster,
    y: Float[Tensor, "*batch time"],
    horizon: int,
    *,
    key: PRNGKeyArray,
    paths: int = 1000,
    x: Float[Tensor, "*batch time k"] | None = None,
    x_future: Float[Tensor, "*batch horizon k"] | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "paths *batch horizon"]:
    """Draw futures that continue `y`, along a new first axis. Each is joint across the steps.

    The other arguments are those of `forecast`.

    >>> model = jts.sarima.SARIMA(ar=[0.5])
    >>> jts.sample_paths(model, [1.0, 2.0], 6, key=jax.random.key(0), paths=3).shape
    (3, 6)
    """
    y, regressors = _check_arguments(model, y, dtype, x, x_future, horizon)
    paths = check_integer(paths, "paths", 1)
    return model.sample_paths(y, horizon, key=check_key(key), paths=paths, **regressors)


def _check_arguments(
    model: Any, y: Tensor, dtype: Any, x: Tensor, x_future: Tensor = None, horizon: Any = None
) -> tuple[Tensor, dict[str, Tensor]]:
    """`y`, and the regressors that were given as keyword arguments of shape `(..., time, k)`."""
    check_forecaster(model)
    if y.ndim == 0 or y.shape[-1] == 0:
        raise ValueError(f"y must have shape (..., time), with a step or more, got {y.shape}.")
    x = None if x is None else as_table(x, "x", steps=y.shape[-1])
    x_future = None if horizon is None else check_future(x, x_future, horizon)
    regressors = {k: v for k, v in {"x": x, "x_future": x_future}.items() if v is not None}
    # With x64 off the call is traced in float32, and a family can still centre `y` in float64.
    return y.astype(dtype, copy=False) if is_x64_enabled() else y, regressors


def _check_forecast(result: Any, model: Forecaster, method: str, steps: int) -> Forecast:
    if not isinstance(result, Forecast) or result.mean.shape[-1:] != (steps,):
        received = result.mean.shape if isinstance(result, Forecast) else type(result).__name__
        raise TypeError(
            f"{type(model).__name__}.{method} must return a jts.Forecast of shape (..., {steps}), "
            f"got {received}."
        )
    return result


@np.errstate(all="ignore")
def compute_residuals(model: Forecaster, y: np.ndarray, x: Any) -> np.ndarray:
    """Standardised one-step errors, on the scale of any transform, and NaN where undetermined."""
    predicted = predict_in_sample(model, y, x=x)
    if predicted.transform is not None:
        y = boxcox.transform(y, predicted.transform.power)
    normal = predicted.transform or predicted
    residuals = np.asarray((y - normal.mean) / normal.variance**0.5)
    return np.where(np.isfinite(residuals) & np.isfinite(normal.variance), residuals, np.nan)
