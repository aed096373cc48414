"""Forecasts that continue a history, with intervals from resampled one-step errors."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, check_integer, check_key, is_traced
from jts._core.execution import mark_heavy
from jts._core.forecast import Forecast
from jts._core.limits import check_horizon
from jts._core.precision import apply_precision_policy
from jts._core.series import append_future, as_table, pad_right, round_up_size
from jts._core.status import warn_statuses
from jts.narx._arguments import Skeleton, check_model, read_inputs
from jts.narx._fields import AbstractNARX
from jts.narx._loops import (
    Masked,
    build_step_function,
    classify_simulation,
    get_memory_lags,
    run_open_loop,
    standardize,
    step_closed_loop,
    unstandardize,
)
from jts.narx._predict import map_model

DEFAULT_PATHS = 1000
_MIN_ERRORS_TO_RESAMPLE = 30
_MIN_DOF = 3
_PATH_STREAM = 1 << 30  # Folded into the key, and distinct from the index of any step.
_LAGS_TESTED = (1, 2, 3)
_CRITICAL_VALUE = 3.5  # Standard errors. White noise exceeds it about once in 700 series.


@apply_precision_policy("model", "y", "x", "x_future")
def forecast(
    model: AbstractNARX,
    y: ArrayLike,
    horizon: int,
    *,
    x: ArrayLike | None = None,
    x_future: ArrayLike | None = None,
    key: PRNGKeyArray,
    paths: int = DEFAULT_PATHS,
    dtype: DTypeLike | None = None,
) -> Forecast:
    """Continue `y` by simulating paths with the model's own one-step errors on `y` fed back in.

    Errors are drawn a whole row at a time, which keeps the correlation between outputs. If they
    are autocorrelated, as after training on simulation error, each path takes a consecutive run
    of them. With fewer than 30, they are normal with `model.noise_std`. They are widened
    for the uncertainty of the weights and of the noise level, by `model.nobs` and `model.dof`.

    Args:
        model: A fitted model.
        y: The history. Missing values at its end are simulated too, and widen the intervals.
        horizon: How many steps ahead.
        x: The inputs during the history.
        x_future: The inputs for the `horizon` steps ahead.
        key: Draws the errors.
        paths: How many futures to simulate.
        dtype: `float32` to compute in single precision.

    Returns:
        A forecast of shape `(..., horizon, outputs)`, without the last axis if `y` is 1-D.
    """
    futures, status = simulate_futures(model, y, horizon, x, x_future, key, paths)
    warn_statuses(status, "jts.narx.forecast")
    return Forecast.from_paths(futures[..., 0, :] if jnp.ndim(y) == 1 else futures)


def simulate_futures(
    model: Any, y: Any, horizon: int, x: Any, x_future: Any, key: Any, paths: int
) -> tuple[Float[Tensor, "*batch horizon outputs paths"], Int[Tensor, "*batch"]]:
    """The paths of `forecast`, and each series' `Status`."""
    check_model(model)
    check_key(key)
    paths, history = check_integer(paths, "paths", 1), as_table(y, "y", model.y_mean.shape[-1])
    series_count = max(history.size // max(history.shape[-2], 1), model.y_mean.size)
    horizon = check_horizon(horizon, series_count * paths, history.size * paths)
    if history.shape[-2] < model.max_lag:
        raise ValueError(f"y must have at least {model.max_lag} steps, got {history.shape[-2]}.")
    inputs = read_inputs(x, "x", model, history.shape[-2])
    future = read_inputs(x_future, "x_future", model, horizon)
    # Nearby horizons share a compilation, and the steps past `horizon` are skipped.
    capacity = horizon if is_traced(model, y, x, x_future, key) else round_up_size(horizon, 8)
    inputs = append_future(inputs, None if future is None else pad_right(future, capacity, axis=-2))
    options = (key, np.int32(horizon))
    futures, status = map_model(
        _simulate_paths, model, history, inputs, *options, capacity=capacity, paths=paths
    )
    return futures[..., :horizon, :, :], status


@mark_heavy
def _simulate_paths(
    arrays: AbstractNARX,
    y: Float[Array, "time k"],
    x: Float[Array, "time+capacity inputs"] | None,
    options: tuple[PRNGKeyArray, Int[Array, ""]],
    *,
    skeleton: Skeleton,
    capacity: int,
    paths: int,
) -> tuple[Float[Array, "capacity k paths"], Int[Array, ""]]:
    model, origin, (key, horizon) = skeleton.combine(arrays), len(y), options
    y = jnp.pad(y, [(0, capacity), (0, 0)], constant_values=jnp.nan)
    measured, x_taps = standardize(model, y, x)
    predicted = run_open_loop(build_step_function(model), measured.take_lags(model.y_lags), x_taps)
    errors = Masked(measured.values - predicted.values, measured.known & predicted.known)
    noise = jnp.nan if model.noise_std is None else model.noise_std
    noise = jnp.where(model.y_scale > 0, noise / jnp.where(model.y_scale > 0, model.y_scale, 1), 0)

    # Paths start at the last step whose whole memory was measured, or else at the first value.
    memories = measured.take_lags(get_memory_lags(model.y_lags))
    time = jnp.arange(len(y))
    can_start = memories.is_complete & (time <= origin)
    start = jnp.max(time, where=can_start, initial=jnp.argmax(measured.known.any(1)))
    draw = _build_sampler(model, errors, noise, key, paths, horizon)

    def step(memory: Masked, t: Array) -> tuple[Masked, tuple[Masked, Array]]:
        observed, taps = jax.tree.map(lambda rows: rows[t], (measured, x_taps))

        def step_path(memory: Masked, shock: Array) -> tuple[Masked, tuple[Masked, Array]]:
            return step_closed_loop(
                build_step_function(model, shock), model.y_lags, memory, observed, taps
            )

        return jax.vmap(step_path)(memory, draw(t - origin))

    def advance_to_origin(memory: Masked, t: Array) -> tuple[Masked, None]:
        return jax.lax.cond(t >= start, lambda: step(memory, t)[0], lambda: memory), None

    def step_or_skip(memory: Masked, t: Array) -> tuple[Masked, tuple[Masked, Array]]:
        shape = (paths, y.shape[1])
        skipped = Masked(jnp.zeros(shape, y.dtype), jnp.ones(shape, bool)), jnp.zeros(paths, bool)
        return jax.lax.cond(
            t - origin < horizon, lambda: step(memory, t), lambda: (memory, skipped)
        )

    memory = jax.tree.map(lambda rows: jax.lax.broadcast(rows[start], (paths,)), memories)
    memory, _ = jax.lax.scan(advance_to_origin, memory, time[:origin])
    outputs, diverged = jax.lax.scan(step_or_skip, memory, time[origin:])[1]
    status = classify_simulation(outputs.known.all(), diverged.any())
    return jnp.moveaxis(unstandardize(model, outputs), 1, 2), status


def _build_sampler(
    model: AbstractNARX, errors: Masked, noise: Array, key: PRNGKeyArray, paths: int, horizon: Array
) -> Callable[[Int[Array, ""]], Float[Array, "paths k"]]:
    """A function from the number of steps since the origin to each path's error."""
    is_usable = errors.is_complete[:, None]
    count = jnp.sum(is_usable, dtype=jnp.int32)
    size = jnp.maximum(count, 1).astype(errors.values.dtype)
    mean = jnp.sum(errors.values, 0, where=is_usable) / size
    centred = Masked(jnp.where(is_usable, errors.values - mean, 0), is_usable)
    products = jnp.sum(centred.take_lags(_LAGS_TESTED).values * centred.values[:, None], 0)
    limit = _CRITICAL_VALUE * jnp.sum(centred.values**2, 0) / jnp.sqrt(size)
    autocorrelated = jnp.any(jnp.abs(products) > limit)
    pool = centred.values[jnp.nonzero(is_usable[:, 0], size=len(is_usable))[0]]

    def draw_uniform(step: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, step), (paths,), jnp.float32)

    # A block wraps around the end of the errors only if there are too few of them.
    starts = jnp.where(count > 2 * horizon, count - horizon + 1, count)
    first = (draw_uniform(horizon) * starts.astype(jnp.float32)).astype(jnp.int32)

    scale: Tensor = 1
    offset: Tensor = 0
    if model.nobs is not None and model.dof is not None:
        # On new data a fit's error variance is `ratio` times that of the noise, and on its own
        # training rows 1 / `ratio` times. The history has at most `nobs` such rows.
        dof = jnp.maximum(model.dof, _MIN_DOF)
        ratio = jnp.maximum(model.nobs / dof, 1)
        pool *= jnp.sqrt(1 + (ratio**2 - 1) * jnp.minimum(model.nobs / size, 1))
        path_key = jax.random.fold_in(key, _PATH_STREAM)
        normals = jax.random.normal(path_key, (2, paths, len(mean)), jnp.float32)
        scale = _draw_noise_scale(normals[0].astype(mean.dtype), dof)
        # The error of the estimated mean is the same at every step, so it accumulates.
        offset = jnp.where(autocorrelated, 0, noise * normals[1] / jnp.sqrt(dof))
        noise *= jnp.sqrt(ratio)

    def draw(step: Array) -> Array:
        step = step.astype(jnp.int32)
        independent = (draw_uniform(step) * count.astype(jnp.float32)).astype(jnp.int32)
        index = jnp.where(autocorrelated, first + step, independent) % jnp.maximum(count, 1)
        normal = jax.random.normal(jax.random.fold_in(key, step), (paths, len(mean)), jnp.float32)
        error = jnp.where(count >= _MIN_ERRORS_TO_RESAMPLE, pool[index], noise * normal)
        return scale * (error + offset)

    return draw


def _draw_noise_scale(normal: Array, dof: Array) -> Array:
    """`sqrt(dof / chi-square)`, which makes normal errors Student's t, by Wilson and Hilferty.

    The clip keeps the cube root positive, and the variance of the paths finite.
    """
    variance = 2 / (9 * dof)
    return (1 - variance + jnp.clip(normal, -2.5, 2.5) * jnp.sqrt(variance)) ** -1.5
