"""Least squares for the Theta model. Given `alpha`, the other parameters have a closed form."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts import optimize
from jts._core.arrays import (
    Tensor,
    check_integer,
    check_model_type,
    check_number,
    check_optimizer,
    safe_divide,
)
from jts._core.execution import map_series
from jts._core.inputs import center_for_cast, check_history, pad_to_bucket
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit
from jts._core.status import warn_statuses
from jts.optimize import engine
from jts.theta._model import Theta
from jts.theta._recursion import (
    MIN_LINE_POINTS,
    compute_drift,
    fit_lines,
    start_smoother,
    update_smoother,
)
from jts.theta._seasonal import adjust_series, detect_season

# The bounds of Fiorucci et al. (2016).
_MIN_ALPHA, _MAX_ALPHA = 0.1, 0.99
# The search runs over an angle, whose squared sine spans those bounds. The loss can have a local
# minimum at each bound, so it starts from the best of these. A bound is a stationary point.
_START_ANGLES = np.linspace(0.05, np.pi / 2 - 0.05, 7)


@apply_precision_policy("start", keep_float64=("y",))
def fit(
    y: Float[Tensor, "*batch time"],
    period: int = 1,
    *,
    dynamic: bool = True,
    theta: float | None = None,
    start: Theta | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 100,
    dtype: DTypeLike | None = None,
) -> Fit[Theta]:
    """Fit a Theta model to each series, by least squares on its one-step errors.

    The default is the dynamic optimised model. `dynamic=False, theta=2` is the standard one.

    >>> y = 3 + 2 * np.arange(20.0) + np.cos(np.arange(20)) / 10
    >>> jts.forecast(jts.theta.fit(y), y, 3).mean.round()
    array([43., 45., 47.])

    Args:
        y: Series, with NaN where a value is missing.
        period: The number of steps in a season. A series with two seasons of data or more is
            seasonally adjusted if its autocorrelation at that lag is significant.
        dynamic: Refit the trend line at each step, and not once to the whole history.
        theta: A value from 1 up to hold. By default it is estimated.
        start: An earlier fit. Its `alpha` is one more starting point for the search.
        optimizer: Any Optax transformation. The default is BFGS.
        max_steps: The maximum number of evaluations.
        dtype: `float32` to compute in single precision.
    """
    check_history(y)
    check_model_type(start, Theta | None, "a Theta model", "start")
    weight = None if theta is None else 1 - 1 / check_number(theta, "theta", 1)
    y, offset = center_for_cast(y, dtype)
    run = map_series(
        _fit_series,
        period=check_integer(period, "period", 1),
        dynamic=bool(dynamic),
        optimizer=check_optimizer(optimizer),
    )
    bounds = (0, 1) if weight is None else (weight, weight)
    result = run(
        y=(pad_to_bucket(y)[0], 1),
        offset=(offset, 0),
        start=(np.array(0.5, dtype) if start is None else start.alpha, 0),
        weight_bounds=(tuple(np.zeros((), dtype) + bound for bound in bounds), None),
        max_steps=(np.int32(check_integer(max_steps, "max_steps", 1)), None),
    )
    warn_statuses(result.status, "jts.theta.fit")
    return result


class _Profile(NamedTuple):
    """The least-squares solution at one `alpha`, in the units of the adjusted series."""

    sum_of_squares: Array
    drift_weight: Array
    initial_offset: Array


@engine.guard_derivatives
def _fit_series(
    y: Array,
    offset: Array,
    start: Array,
    weight_bounds: tuple[Array, Array],
    max_steps: Array,
    *,
    period: int,
    dynamic: bool,
    optimizer: Any,
) -> Fit:
    is_seasonal = detect_season(jax.lax.stop_gradient(y), period)
    series = adjust_series(y, offset, is_seasonal, period)
    sample, (line, expanding_lines) = series.sample, fit_lines(series)
    is_counted = sample.is_observed & (expanding_lines.count >= MIN_LINE_POINTS * dynamic)
    nobs = is_counted.sum().astype(y.dtype)

    def solve_profile(alpha: Array) -> _Profile:
        inputs = series.time, series.values, alpha * sample.is_observed
        initial = start_smoother(jnp.zeros_like(alpha))
        smoothers = jax.lax.scan(lambda old, x: (update_smoother(old, *x), old), initial, inputs)[1]
        drift = compute_drift(expanding_lines if dynamic else line, smoothers, series.time)
        rows = jnp.where(is_counted, jnp.stack([drift, series.values - smoothers.level]), 0)
        # Regress out the effect of the initial level, and then fit the weight within its bounds.
        decay = jnp.where(is_counted, smoothers.decay, 0)
        loadings = safe_divide(jnp.sum(rows * decay, 1), jnp.sum(decay**2))
        drift, target = rows - loadings[:, None] * decay
        weight = jnp.clip(safe_divide(jnp.sum(drift * target), jnp.sum(drift**2)), *weight_bounds)
        squares = jnp.sum((target - weight * drift) ** 2)
        return _Profile(squares, weight, loadings[1] - weight * loadings[0])

    def compute_alpha(angle: Array) -> Array:
        return _MIN_ALPHA + (_MAX_ALPHA - _MIN_ALPHA) * jnp.sin(angle) ** 2

    fraction = jnp.clip((jnp.nan_to_num(start) - _MIN_ALPHA) / (_MAX_ALPHA - _MIN_ALPHA), 0, 1)
    angles = jnp.asarray(_START_ANGLES, y.dtype)
    start = jnp.clip(jnp.arcsin(jnp.sqrt(jax.lax.stop_gradient(fraction))), angles[0], angles[-1])
    angles = jnp.append(angles, start)
    scores = jax.lax.stop_gradient(jax.vmap(solve_profile)(compute_alpha(angles)).sum_of_squares)
    result = engine.fit_model(
        lambda alpha: safe_divide(solve_profile(alpha).sum_of_squares, scores.min()),
        compute_alpha,
        angles[jnp.argmin(scores)][None],
        nobs=nobs,
        num_params=3 + (weight_bounds[0] < weight_bounds[1]),
        is_invalid=sample.is_invalid,
        is_constant=sample.is_rounding_error(scores.min(), nobs),
        to_loglik=None,
        max_steps=max_steps,
        optimizer=optimizer or optimize.bfgs(loss_scale=1.0, max_step=0.25),
    )
    alpha, profile = result.model, solve_profile(result.model)
    sigma2 = sample.scale**2 * profile.sum_of_squares / nobs
    weight, initial_offset, sigma2 = (
        jnp.where(jnp.isnan(alpha), jnp.nan, value)
        for value in (profile.drift_weight, sample.scale * profile.initial_offset, sigma2)
    )
    flag = is_seasonal.astype(y.dtype)
    model = Theta(alpha, weight, initial_offset, sigma2, flag, period, dynamic)
    return dataclasses.replace(result, model=model, objective=model.sigma2)
