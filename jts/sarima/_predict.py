"""Predictions from a model and a history: fitted values, residuals, forecasts and simulations."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from jts._core import boxcox
from jts._core.arrays import Tensor, check_integer, check_key, get_namespace
from jts._core.execution import get_batch_shape, map_series
from jts._core.forecast import Forecast, build_box_cox_forecast
from jts._core.precision import apply_precision_policy
from jts._core.random import draw_standard_normals
from jts._core.series import append_future, round_up_size
from jts._core.standardize import shift_left
from jts.sarima import _arma, _filter, _long_simulation
from jts.sarima._series import (
    Data,
    align_for_model,
    check_data,
    check_regressors,
    compute_row_weights,
    pack_data,
)
from jts.sarima._terms import AbstractSARIMA, check_model


class _Predictions(NamedTuple):
    """One-step predictions on the model's scale. After the last value they are forecasts.

    With a Box-Cox transform, the mean is relative to the transform of `reference`.
    """

    mean: Float[Tensor, "*batch time"]
    variance: Float[Tensor, "*batch time"]
    reference: Float[Tensor, "*batch"] | None


@apply_precision_policy("model", "x", "x_future", keep_float64=("y",))
def forecast(
    model: AbstractSARIMA,
    y: Float[Tensor, "*batch time"],
    horizon: int,
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    x_future: Float[Tensor, "*batch horizon k"] | None = None,
    dtype: DTypeLike | None = None,
) -> Forecast:
    """The exact predictive distribution of the `horizon` steps after the end of `y`.

    The intervals take the parameters as known. A step that the history cannot determine, such as
    a season that was never seen under seasonal differencing, is NaN.

    >>> model = jts.sarima.SARIMA(ar=[0.5], mean=10.0)
    >>> jts.sarima.forecast(model, [9.0, 14.0], 3).mean
    array([12. , 11. , 10.5])

    Args:
        model: Its batch axes broadcast with those of the data.
        y: The history, which need not be the one that the model was fitted to.
        horizon: How many steps to forecast.
        x: Regressors over the history.
        x_future: Regressors over the horizon.
        dtype: `float32` to compute in single precision.
    """
    data = _append_horizon(model, y, x, x_future, check_integer(horizon, "horizon", 1), dtype)
    tail = min(round_up_size(horizon), data.y.shape[-1])
    predictions = map_series(_predict, tail=tail)(model=(model, "model"), **data.get_arguments())
    return _build_forecast(model, predictions, horizon)


def _build_forecast(model: AbstractSARIMA, predictions: _Predictions, steps: int) -> Forecast:
    """The last `steps` predictions, in the units of the data."""
    mean, variance = (_take_last(part, steps) for part in predictions[:2])
    if predictions.reference is None:
        return Forecast.normal(mean, variance)
    return build_box_cox_forecast(
        mean, variance, _get_power(model), predictions.reference[..., None]
    )


@apply_precision_policy("model", "x", keep_float64=("y",))
def fitted(
    model: AbstractSARIMA,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch time"]:
    """The prediction of each value, holes included, from those before it.

    It is NaN for padding and for the observations that differencing uses up. With `box_cox` it
    is the median, in the units of the data. The arguments are those of `loglik`.
    """
    mean, _, reference = _predict_each_step(model, y, x, dtype)
    mean = _take_last(mean, y.shape[-1])
    if reference is None:
        return mean
    return boxcox.inverse_relative(mean, _get_power(model), reference[..., None])


@apply_precision_policy("model", "x", keep_float64=("y",))
def predict_in_sample(
    model: AbstractSARIMA, y: Tensor, x: Tensor = None, *, dtype: DTypeLike | None = None
) -> Forecast:
    """The distribution of each step given those before it."""
    return _build_forecast(model, _predict_each_step(model, y, x, dtype), y.shape[-1])


def _predict_each_step(model: AbstractSARIMA, y: Tensor, x: Tensor, dtype: Any) -> _Predictions:
    check_model(model)
    data = pack_data(y, check_data(y, x, model), dtype)
    run = map_series(_predict, tail=data.y.shape[-1])
    return run(model=(model, "model"), **data.get_arguments())


@apply_precision_policy("model", "x", keep_float64=("y",))
def residuals(
    model: AbstractSARIMA,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch time"]:
    """One-step errors on the model's scale, each scaled to have variance `sigma2`, as in R.

    Early on and after a hole they are therefore smaller than `y - fitted`. They are NaN where
    `y` is, and for the observations that differencing uses up. The arguments are those of `loglik`.
    """
    check_model(model)
    data = pack_data(y, check_data(y, x, model), dtype)
    return _take_last(
        map_series(_compute_residuals)(model=(model, "model"), **data.get_arguments()), y.shape[-1]
    )


@apply_precision_policy("model", "x", "x_future", keep_float64=("y",))
def simulate(
    model: AbstractSARIMA,
    steps: int,
    *,
    key: PRNGKeyArray,
    y: Float[Tensor, "*batch time"] | None = None,
    x: Float[Tensor, "*batch time k"] | None = None,
    x_future: Float[Tensor, "*batch steps k"] | None = None,
    paths: int | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch steps"]:
    """Draw series from a model, or futures that continue a history.

    Without `y`, the ARMA part starts from its stationary distribution, and any integration from
    zero. No burn-in is needed.

    >>> model = jts.sarima.SARIMA(ar=[0.5])
    >>> jts.sarima.simulate(model, 100, key=jax.random.key(0), paths=3).shape
    (3, 100)

    Args:
        model: Each series of a batch gets its own draws.
        steps: How many values to draw.
        key: A JAX random key.
        y: A history to continue.
        x: Regressors over the history or, if there is none, over the steps.
        x_future: Regressors over the steps.
        paths: How many paths to draw for each series. They lie along a new first axis.
        dtype: `float32` to compute in single precision.
    """
    steps = check_integer(steps, "steps", 1)
    count = 1 if paths is None else check_integer(paths, "paths", 1)
    if y is None:
        if x is not None and x_future is not None:
            raise ValueError("Without a history y, pass the regressors once, as x.")
        check_model(model)
        x = check_regressors(x if x_future is None else x_future, "x", steps, model)
        return _move_paths(_simulate_without_history(model, x, key, steps, count, dtype), paths)
    data = _append_horizon(model, y, x, x_future, steps, dtype)
    shape = get_batch_shape(model=(model, "model"), **data.get_arguments())
    noise = draw_standard_normals(key, (*shape, steps, count), dtype)
    run = map_series(_simulate)
    return _move_paths(run(model=(model, "model"), noise=(noise, 2), **data.get_arguments()), paths)


def _simulate_without_history(
    model: AbstractSARIMA, x: Tensor, key: PRNGKeyArray, steps: int, count: int, dtype: Any
) -> Float[Tensor, "*batch count steps"]:
    arguments: Any = {"model": (model, "model"), "x": (x, 2)}
    shape = get_batch_shape(**arguments)
    if steps >= _long_simulation.MIN_STEPS and model.box_cox is None:
        size = _long_simulation.count_states(model) + steps
        noise = draw_standard_normals(key, (*shape, count, size), dtype)
        return map_series(_long_simulation.simulate_series)(**arguments, noise=(noise, 2))
    if not shape and count == 1:  # Dispatch dominates, so the kernel also draws the noise.
        return map_series(_simulate_from_key, steps=steps)(**arguments, key=(check_key(key), None))
    noise = draw_standard_normals(key, (*shape, steps, count), dtype)
    return map_series(_simulate_from_noise)(**arguments, noise=(noise, 2))


def _move_paths(draws: Float[Tensor, "*batch paths steps"], paths: int | None) -> Tensor:
    return draws[..., 0, :] if paths is None else get_namespace(draws).moveaxis(draws, -2, 0)


def _append_horizon(
    model: AbstractSARIMA, y: Any, x: Any, x_future: Any, horizon: int, dtype: Any
) -> Data:
    """Pack a history with `horizon` missing values after it."""
    check_model(model)
    x, x_future = check_data(y, x, model), check_regressors(x_future, "x_future", horizon, model)
    xp = get_namespace(y)
    y = xp.concatenate([y, xp.full((*y.shape[:-1], horizon), np.nan, y.dtype)], -1)
    return pack_data(y, append_future(x, x_future), dtype)


def _get_power(model: AbstractSARIMA) -> Tensor:
    return None if model.box_cox is None else model.box_cox[..., None]


def _take_last(values: Tensor, count: int) -> Tensor:
    return values[..., values.shape[-1] - count :]


class _FilterPass:
    """The filter of one series, with `drawn_count` final steps that a simulation will fill in."""

    def __init__(
        self,
        model: AbstractSARIMA,
        y: tuple,
        x: Array | None,
        drawn_count: int = 0,
        history: bool = True,
    ) -> None:
        series, differences = align_for_model(model, y, x), model.differences()
        process, dtype = _arma.from_model(model), series.levels.dtype
        size = series.observed.size
        weights = compute_row_weights(model, series)
        self.series = series
        effects = jnp.sum(weights[:-1, None] * series.levels[:-1], 0)
        self.regression = series.relative_origin - effects
        if x is not None:
            self.regression = jnp.where(
                shift_left(jnp.isfinite(x).all(1), series.first), self.regression, jnp.nan
            )
        self.errors = jnp.where(series.observed, jnp.sum(weights[:, None] * series.levels, 0), 0)
        diffuse = _filter.compute_diffuse_start(series.observed, differences, model.period, dtype)
        if not history:
            diffuse = diffuse._replace(unknown=jnp.zeros(size, bool))
        is_observed = (
            series.observed | (jnp.arange(size) >= size - series.first - drawn_count)
            if drawn_count
            else series.observed
        )
        self.gains = _filter.compute_gains(
            _filter.build_recursion(process, differences, model.period, is_observed, diffuse)
        )
        self.known = ~diffuse.unknown & series.valid & process.stationary

    def restore(self, values: Array) -> Array:
        """Move values back to their own times, with NaN where there is no prediction."""
        first = self.series.first
        return jnp.where(shift_left(self.known, -first), shift_left(values, -first), jnp.nan)

    def predict_errors(self) -> Array:
        """One-step predictions of the ARIMA errors."""
        return _filter.predict(self.gains, self.errors[:, None], self.series.observed)[:, 0]


def _predict(model: AbstractSARIMA, y: tuple, x: Array | None, *, tail: int) -> _Predictions:
    run = _FilterPass(model, y, x)
    mean = run.restore(run.regression + run.predict_errors())[-tail:]
    variance = run.restore(model.sigma2 * run.gains.variances)[-tail:]
    return _Predictions(mean, variance, run.series.reference)


def _compute_residuals(model: AbstractSARIMA, y: tuple, x: Array | None) -> Array:
    run = _FilterPass(model, y, x)
    scaled = (run.errors - run.predict_errors()) / jnp.sqrt(run.gains.variances)
    return run.restore(jnp.where(run.series.observed, scaled, jnp.nan))


def _simulate(
    model: AbstractSARIMA, noise: Array, y: tuple, x: Array | None, history: bool = True
) -> Array:
    steps, size = len(noise), y[0].size
    run = _FilterPass(model, y, x, steps, history)
    noise = shift_left(jnp.pad(noise.T, [(0, 0), (size - steps, 0)]), run.series.first)
    shocks = noise * jnp.sqrt(model.sigma2 * run.gains.variances)
    errors = _filter.predict(run.gains, (run.errors + shocks).T, run.series.observed).T + shocks
    draws = run.restore(run.regression + errors)[:, -steps:]
    if model.box_cox is None:
        return draws
    return boxcox.inverse_relative(draws, model.box_cox, run.series.reference)


def _simulate_from_noise(model: AbstractSARIMA, x: Array | None, noise: Array) -> Array:
    missing = jnp.full(len(noise), jnp.nan, noise.dtype)
    return _simulate(model, noise, (missing, None), x, history=False)


def _simulate_from_key(model: AbstractSARIMA, x: Array | None, key: Array, *, steps: int) -> Array:
    noise = draw_standard_normals(key, (steps, 1), model.sigma2.dtype)
    return _simulate_from_noise(model, x, noise)
