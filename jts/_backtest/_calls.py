"""Calling a user's fit and forecast functions on one batch of rows, and checking the results."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jts._core.arrays import Tensor, as_float, get_namespace
from jts._core.forecast import Forecast, classify_steps, merge_reports
from jts._core.forecaster import Forecaster
from jts._core.pooling import map_batched
from jts._core.results import Fit, get_model
from jts._core.series import reject_step_indices
from jts._core.status import (
    Status,
    combine_statuses,
    reduce_statuses,
    suppress_warnings,
    warn_statuses,
)


def fit_rows(fit: Callable[..., Any], past: Tensor, regressors: dict) -> tuple[Any, Tensor]:
    """A model and a status for each row."""
    # A fit's statuses are reported at the end, by series and origin and not by row.
    with suppress_warnings() as reports:
        result = fit(past, **regressors)
    reject_step_indices(get_model(result), "each origin's window begins and ends at its own time")
    if not isinstance(result, Fit):
        for arguments in reports:
            warn_statuses(*arguments)
        return result, np.zeros(len(past), np.int32)
    if np.shape(result.status) != (len(past),):
        raise ValueError(
            f"fit must fit each of its {len(past)} rows separately, or later data would reach "
            f"earlier origins, but its status has shape {np.shape(result.status)}."
        )
    return result.model, result.status


def take_rows(model: Any, rows: np.ndarray, count: int) -> Any:
    def take(leaf: Any) -> Any:
        if not eqx.is_array(leaf) or leaf.shape[:1] != (count,):
            raise ValueError(
                f"To be reused between refits, a model must be a pytree of arrays that each have "
                f"its {count} rows as their first axis, but fit returned a {type(leaf).__name__} "
                f"of shape {np.shape(leaf)}. Or set refit=True."
            )
        return leaf[rows]

    return (map_batched if isinstance(model, Forecaster) else jax.tree.map)(take, model)


def forecast_rows(
    forecast: Callable[..., Any], model: Any, past: Tensor, actual: Tensor, regressors: dict
) -> tuple[Forecast, Tensor]:
    """A forecast with the shape of `actual`, and a status for each step."""
    with suppress_warnings() as reports:
        predicted = forecast(model, past, actual.shape[1], **regressors)
    has_variance = isinstance(predicted, Forecast)
    if not has_variance:
        mean = as_float(predicted, "What forecast returns")
        predicted = Forecast(mean, mean, get_namespace(mean).full_like(mean, np.nan))
    if np.shape(predicted.mean) == (*actual.shape, 1):  # From a family whose y has a last axis k.
        predicted = predicted[..., 0]
    if np.shape(predicted.mean) != actual.shape:
        raise ValueError(
            f"forecast must return a Forecast or an array of shape {actual.shape}, which is "
            f"(rows, horizon), got shape {np.shape(predicted.mean)}."
        )
    status = classify_steps(predicted, past, **regressors, model=model, rank=actual.ndim - 1)
    if not has_variance:  # A NaN in a plain array does not show its cause.
        xp = get_namespace(status, past)
        is_empty = xp.isnan(past).all(tuple(range(1, past.ndim)), keepdims=True)
        status = xp.where((status == Status.TOO_SHORT) & ~is_empty, int(Status.INVALID), status)
    if predicted.confirmed_status is None:
        status = merge_reports(status, reports, actual.ndim - 1)
    return predicted, status


def combine_row_statuses(
    fit_status: Tensor, step_status: Tensor, actual: Tensor
) -> tuple[Tensor, Tensor]:
    """The status of each row and of each step, both combined with that of the row's fit."""
    xp, flat = get_namespace(step_status, actual), step_status.reshape(len(actual), -1)
    # A step without an actual value enters no score, so it counts only if every step failed.
    counts = ~xp.isnan(actual).reshape(flat.shape) | (flat != Status.OK).all(1, keepdims=True)
    row_status = combine_statuses(fit_status, reduce_statuses(xp.where(counts, flat, 0), 1))
    return row_status, combine_statuses(fit_status[:, None], flat).reshape(step_status.shape)
