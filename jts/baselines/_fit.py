"""The closed-form estimates of the baseline models."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from jts._core.arrays import Tensor, check_integer, get_namespace
from jts._core.inputs import check_history, find_first_value
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit
from jts._core.standardize import get_offset_noise
from jts._core.status import classify_status, warn_statuses
from jts.baselines._models import Mean, RandomWalk, find_previous_values

Series = Float[Tensor, "*batch time"]


@apply_precision_policy(keep_float64=("y",))
def fit_naive(y: Series, period: int = 1, *, dtype: DTypeLike | None = None) -> Fit[RandomWalk]:
    """Repeat the last observation, as R's `naive` does. `period` is not used.

    >>> y = [1.0, 3.0, 2.0, 4.0]
    >>> forecast = jts.forecast(jts.baselines.fit_naive(y), y, 2)
    >>> forecast.mean, forecast.variance
    (array([4., 4.]), array([3., 6.]))
    """
    check_integer(period, "period", 1)
    return _fit_random_walk(y, 1, False, dtype, "fit_naive")


@apply_precision_policy(keep_float64=("y",))
def fit_seasonal_naive(
    y: Series, period: int = 1, *, dtype: DTypeLike | None = None
) -> Fit[RandomWalk]:
    """Repeat the last observation of each phase of the season, as R's `snaive` does."""
    lag = check_integer(period, "period", 1)
    return _fit_random_walk(y, lag, False, dtype, "fit_seasonal_naive")


@apply_precision_policy(keep_float64=("y",))
def fit_drift(y: Series, period: int = 1, *, dtype: DTypeLike | None = None) -> Fit[RandomWalk]:
    """Extend the line through the first and last observations, as R's `rwf(drift=TRUE)` does.

    The intervals include the error in the slope. `period` is not used.
    """
    check_integer(period, "period", 1)
    return _fit_random_walk(y, 1, True, dtype, "fit_drift")


@apply_precision_policy(keep_float64=("y",))
def fit_mean(y: Series, period: int = 1, *, dtype: DTypeLike | None = None) -> Fit[Mean]:
    """Forecast the mean of the history. The intervals include its error. `period` is not used."""
    check_integer(period, "period", 1)
    check_history(y)
    xp, origin = get_namespace(y), find_first_value(y)
    is_observed = xp.isfinite(y)
    deviations = xp.where(is_observed, y - origin[..., None], 0)

    def build_model(sigma2: Tensor, mean: Tensor, mean_variance: Tensor) -> Mean:
        return Mean(origin + mean, sigma2, mean_variance)

    return _fit_increments(y, deviations, is_observed, True, build_model, dtype, "fit_mean")


def _fit_random_walk(y: Tensor, lag: int, has_drift: bool, dtype: Any, name: str) -> Fit:
    check_history(y)
    xp, (previous, jumps) = get_namespace(y), find_previous_values(y, lag, y.shape[-1])
    jumps = xp.where(xp.isfinite(y), jumps, 0)
    changes = xp.where(jumps > 0, y - previous, 0)
    build_model = functools.partial(RandomWalk, lag=lag)
    return _fit_increments(y, changes, jumps, has_drift, build_model, dtype, name)


@np.errstate(all="ignore")
def _fit_increments(
    y: Tensor,
    increments: Tensor,
    weights: Tensor,
    has_mean: bool,
    build_model: Callable[..., Any],
    dtype: Any,
    name: str,
) -> Fit:
    """Fit independent `increments`, each a sum of `weights` normal terms, or absent at weight 0.

    `build_model` receives the terms' variance and, if `has_mean`, their mean and its variance.
    """
    xp, weights = get_namespace(y), weights.astype(y.dtype)
    is_invalid, nobs = xp.isinf(y).any(-1), (weights > 0).sum(-1).astype(np.int32)

    def divide(total: Tensor, count: Tensor) -> Tensor:
        return total / xp.where((count > 0) & ~is_invalid, count.astype(y.dtype), xp.nan)

    if has_mean:
        mean = divide(increments.sum(-1), weights.sum(-1))
        increments = increments - mean[..., None] * weights
    squares = (increments**2 / xp.maximum(weights, 1)).sum(-1)
    sigma2, num_params = divide(squares, nobs - has_mean), xp.full_like(nobs, 1 + has_mean)
    model = build_model(sigma2, *([mean, divide(sigma2, weights.sum(-1))] if has_mean else []))
    magnitude = xp.max(xp.abs(y), -1, where=xp.isfinite(y), initial=0)
    is_constant = xp.sqrt(sigma2) <= get_offset_noise(y.dtype) * magnitude
    checks = {"is_invalid": is_invalid, "is_constant": is_constant}
    status = classify_status(nobs=nobs, min_nobs=num_params, **checks)
    warn_statuses(status, f"jts.baselines.{name}")
    model, objective = jax.tree.map(lambda x: x.astype(dtype), (model, divide(squares, nobs)))
    return Fit(model, objective, status, xp.zeros_like(nobs), None, nobs, num_params)
