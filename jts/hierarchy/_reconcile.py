"""Reconciliation: the checks, the choice of method, failed series, and the variances."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from jts._core.arrays import Tensor, check_choice, get_namespace, safe_divide, safe_sqrt
from jts._core.forecast import Forecast
from jts._core.precision import apply_precision_policy
from jts._core.status import Status, combine_statuses, reduce_statuses, warn_statuses
from jts.hierarchy._covariance import (
    compress_factor,
    estimate_covariance,
    normalize_rows,
    regularize_covariance,
)
from jts.hierarchy._distribution import rescale_forecast
from jts.hierarchy._projection import build_projection, project_nonnegative
from jts.hierarchy._totals import Totals

METHODS = ("bottom_up", "top_down", "ols", "wls_structural", "wls_variance", "mint_shrink")


@apply_precision_policy("forecast", "residuals", "proportions")
def reconcile(
    forecast: Forecast,
    summing_matrix: Any,
    *,
    method: str | None = None,
    residuals: Float[Tensor, "series time"] | None = None,
    proportions: Float[Tensor, "bottom"] | None = None,
    nonnegative: bool = False,
    dtype: DTypeLike | None = None,
) -> Forecast:
    """Adjust forecasts of bottom series and of their totals, so that the means add up.

    The least-squares methods give `S (S' W^-1 S)^-1 S' W^-1 y`, as in Wickramasuriya,
    Athanasopoulos and Hyndman (2019). No dense matrix over all pairs of series is formed.

    >>> base = jts.Forecast.normal([[10.0], [3.0], [4.0]], 1.0)
    >>> jts.hierarchy.reconcile(base, [[1, 1], [1, 0], [0, 1]], method="ols").mean.ravel()
    array([9., 4., 5.])

    Args:
        forecast: The base forecasts, of shape `(series, horizon)`: the totals, then the bottom.
        summing_matrix: `S`, of shape `(series, bottom)`, dense or from `scipy.sparse`. Its last
            rows are the identity. It must be concrete.
        method: `"bottom_up"`, `"top_down"`, or least squares with `W` as the identity (`"ols"`),
            the number of bottom series in each row (`"wls_structural"`), the mean squared residuals
            (`"wls_variance"`) or their shrunk covariance (`"mint_shrink"`). By default the last,
            or `"wls_structural"` if there are no `residuals`.
        residuals: One-step errors, aligned in time, with NaN where missing. Their correlations
            enter the reconciled variances. Without them, each series keeps its base variance.
        proportions: For `"top_down"`, each bottom series' share of the grand total. They are
            scaled to sum to 1. By default they are the bottom forecasts of each step.
        nonnegative: Whether to solve under a bound at zero, and to clip the quantiles there.
        dtype: `float32` to compute in single precision.
    """
    default = "wls_structural" if residuals is None else "mint_shrink"
    method = check_choice(default if method is None else method, "method", METHODS)
    totals = _check_arguments(forecast, summing_matrix, method, residuals, proportions)
    xp = get_namespace(forecast, residuals, proportions)
    is_failed = ~xp.isfinite(forecast.mean) | xp.isinf(forecast.variance)
    has_failed_part = (
        totals.square_weights().sum_bottom(is_failed[totals.row_count :].astype(dtype)) > 0
    )
    mean, variance = (xp.where(is_failed, 0, part) for part in (forecast.mean, forecast.variance))
    variance = _impute_variance(variance, totals)
    # A failed total starts at the sum of its parts, so that it pulls them nowhere.
    mean = xp.where(is_failed, totals.prepend_totals(mean[totals.row_count :]), mean)

    is_converged: Tensor = True
    project: Callable[[Tensor], Tensor] = operator.itemgetter(slice(totals.row_count, None))
    is_unknown = xp.concatenate([has_failed_part, is_failed[totals.row_count :]])
    if method == "bottom_up":
        bottom = project(mean)
    elif method == "top_down":
        bottom, is_unknown = _split_total(totals, mean, proportions, is_failed, is_unknown)
    else:
        covariance = estimate_covariance(method, totals, residuals, variance[:, :1])
        covariance = regularize_covariance(covariance, is_failed.any(1, keepdims=True))
        project, is_unknown = build_projection(totals, covariance), is_unknown & is_failed
        bottom = project(mean)
        if nonnegative:
            bound = functools.partial(project_nonnegative, totals, covariance)
            bottom, is_converged = _map_steps(bound, mean, bottom)
    reconciled = totals.prepend_totals(xp.maximum(bottom, 0) if nonnegative else bottom)

    if method == "top_down":  # Fixed shares are biased, so their mean squared error is used.
        variance = forecast.variance + (reconciled - mean) ** 2
    elif residuals is None:
        variance = forecast.variance
    elif method == "bottom_up":
        variance = _propagate_variance(totals, project, variance, residuals)
    else:
        # Least squares assumes unbiased forecasts, but a weak common trend shows only in totals.
        propagated = _propagate_variance(totals, project, variance, residuals)
        variance = xp.maximum(variance, propagated + xp.where(is_failed, 0, reconciled - mean) ** 2)
    cause = xp.where(is_failed & (forecast.status != Status.OK), forecast.status, Status.INVALID)
    status = combine_statuses(is_unknown * cause, xp.where(is_converged, 0, Status.NOT_CONVERGED))
    warn_statuses(reduce_statuses(status, 1), "jts.hierarchy.reconcile")
    variance = xp.where(xp.isnan(forecast.variance) & ~is_failed, xp.nan, variance)
    reconciled, variance = (xp.where(is_unknown, xp.nan, part) for part in (reconciled, variance))
    return rescale_forecast(forecast, reconciled, variance, bool(nonnegative), status)


def _check_arguments(
    forecast: Any, summing_matrix: Any, method: str, residuals: Tensor, proportions: Tensor
) -> Totals:
    if not isinstance(forecast, Forecast):
        raise TypeError("forecast must be a jts.Forecast, such as Forecast.normal(mean, variance).")
    if len(shape := forecast.mean.shape) != 2 or not shape[1]:
        raise ValueError(f"forecast must have shape (series, horizon), got {shape}.")
    totals = Totals.from_summing_matrix(summing_matrix, shape[0])
    if residuals is None and method in ("wls_variance", "mint_shrink"):
        raise ValueError(f"method={method!r} needs residuals: y - predict_in_sample(...).mean.")
    if residuals is not None and (residuals.shape[:-1] != shape[:1] or residuals.shape[1] < 2):
        raise ValueError(
            f"residuals must have shape ({shape[0]}, time), with two steps or more, got "
            f"{residuals.shape}."
        )
    expected = (shape[0] - totals.row_count,)
    if proportions is not None and (method != "top_down" or proportions.shape != expected):
        raise ValueError(
            f"proportions needs method='top_down' and shape {expected}, got method={method!r} and "
            f"shape {proportions.shape}."
        )
    return totals


def _impute_variance(variance: Float[Tensor, "series horizon"], totals: Totals) -> Tensor:
    """Replace NaN, as after one observation, with the mean over the bottom series that vary."""
    xp, bottom = get_namespace(variance), variance[totals.row_count :]
    mean = safe_divide(xp.nansum(bottom, 0), (bottom > 0).sum(0, dtype=variance.dtype))
    return xp.where(xp.isnan(variance), mean, variance)


def _split_total(
    totals: Totals, mean: Tensor, proportions: Tensor, is_failed: Tensor, is_unknown: Tensor
) -> tuple[Tensor, Tensor]:
    """The bottom series' shares of the grand total, and which results are undetermined."""
    xp, rows = get_namespace(mean, proportions), (totals.matrix == 1).sum(1)
    if rows.max() < totals.matrix.shape[1]:
        raise ValueError("method='top_down' needs a row of ones in summing_matrix.")
    top = int(rows.argmax())
    shares = mean[totals.row_count :]
    if proportions is not None:
        shares = proportions[:, None]
        is_unknown = xp.zeros_like(is_unknown) | xp.isnan(shares).any()
    shares = xp.where(shares.sum(0) == 0, 1, shares)
    return mean[top] * shares / shares.sum(0), is_unknown | is_failed[top]


def _propagate_variance(
    totals: Totals, project: Callable[[Tensor], Tensor], variance: Tensor, residuals: Tensor
) -> Float[Tensor, "series horizon"]:
    """The variance of reconciled errors, if base errors have the correlations of the residuals.

    The correlations are not shrunk, because that would understate the variance of every total.
    """
    xp = get_namespace(variance, residuals)
    unit_rows, norms = normalize_rows(xp.where(xp.isfinite(residuals), residuals, 0))
    # Series without residuals share one more column, which is conservative for their totals.
    factor = compress_factor(xp.concatenate([unit_rows, (norms == 0).astype(norms.dtype)], 1))

    def propagate(std: Tensor) -> Tensor:
        bottom = project(std[:, None] * factor)
        parts = totals.sum_bottom(bottom), bottom
        return xp.concatenate([xp.einsum("ij,ij->i", part, part) for part in parts])

    return _map_steps(propagate, safe_sqrt(variance))


def _map_steps(function: Callable[..., Any], *arrays: Float[Tensor, "rows horizon"]) -> Any:
    """Apply `function` to one step at a time, which bounds the memory, and stack on a last axis."""
    if get_namespace(arrays) is np:
        results = map(function, *(array.T for array in arrays))
        return jax.tree.map(lambda *leaves: np.stack(leaves, -1), *results)
    results = jax.lax.map(lambda columns: function(*columns), [array.T for array in arrays])
    return jax.tree.map(lambda leaf: leaf.T, results)
