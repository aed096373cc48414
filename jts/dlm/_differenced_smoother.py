"""The smoother of trends, seasons and noise in O(states) a step, if no value is missing.

With `r` states, any `r` successive values give a component exactly, but for an error that is a
moving average of the disturbances. The differenced series is one too, so smoothing is a regression
of that error on it. The inverse of its Toeplitz covariance changes along each diagonal by a matrix
of rank two (Trench 1964), which turns all the variances into one cumulative sum.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor, get_namespace
from jts._core.execution import Routes
from jts._core.toeplitz import innovations, shift
from jts.dlm._differenced import (
    MovingAverage,
    apply_differences,
    choose_likelihood_routes,
    combine_variances,
    find_moving_average,
)

if TYPE_CHECKING:
    from jts.dlm._model import DLM

# If a window barely determines the states, its error is so large that the variances would cancel.
_MAX_ERROR_GAIN = 100.0


class _Window(NamedTuple):
    """A sum of states, as `weights @ y[s : s + r]` plus an error. `k` counts the variances.

    Attributes:
        covariances: Those of the error with the differences `s - r` to `s + r`, for one unit of
            each of the model's variances.
        variances: Those of the error, likewise.
    """

    weights: Float[np.ndarray, "r"]
    covariances: Float[np.ndarray, "k 2r+1"]
    variances: Float[np.ndarray, "k"]


def choose_smoother_routes(model: DLM, y: Tensor, columns: Tensor) -> Routes:
    """Whether differencing smooths each series accurately."""
    form = find_moving_average(model, y.shape[-1])
    if form is None or columns is not None or form.error_gain > _MAX_ERROR_GAIN:
        return Routes((False,), np.int32(0))
    # The first and the last steps each need a window of their own.
    length = 2 * len(form.observability)
    if y.shape[-1] < length:
        return Routes((False,), np.int32(0))
    has_short_end = get_namespace(y).isnan(y[..., -length:]).any(-1)
    return Routes((True, False), choose_likelihood_routes(model, y, None).index | has_short_end)


def _compute_responses(form: MovingAverage, weights: np.ndarray) -> Float[np.ndarray, "r+1 r+1"]:
    """The effect on `weights @ y[s : s + r + 1]` of each disturbance (row) at each step."""
    delayed = scipy.linalg.hankel(np.append(weights[1:], 0))[:, :-1]
    return np.vstack([(delayed @ form.observability).T, weights])


def _build_window(form: MovingAverage, loadings: Float[np.ndarray, "r"], index: int) -> _Window:
    """The window for `loadings @ state[s + index]`."""
    size = len(loadings)
    errors = np.zeros((size + 1, size + 1))
    for step in reversed(range(index)):
        errors[:-1, step], loadings = loadings, loadings @ form.transition
    weights = np.linalg.solve(form.observability.T, loadings)
    errors -= _compute_responses(form, np.append(weights, 0))
    pairs = zip(errors, _compute_responses(form, form.polynomial[::-1]), strict=True)
    covariances = np.array([np.correlate(error, response, "full") for error, response in pairs])
    return _Window(weights, form.shocks @ covariances, form.shocks @ np.sum(errors**2, 1))


def _correlate(taps: Float[Array, "rows lags"], values: Float[Array, "m padded"]) -> Array:
    """`result[m, row, s] = taps[row] @ values[m, s : s + lags]`."""
    length = values.shape[1] - taps.shape[1] + 1

    def add_lag(total: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        lag, tap = inputs
        window = jax.lax.dynamic_slice_in_dim(values, lag, length, 1)
        return total + tap[:, None] * window[:, None], None

    zeros = jnp.zeros((len(values), len(taps), length), values.dtype)
    return jax.lax.scan(add_lag, zeros, (jnp.arange(taps.shape[1], dtype=jnp.uint32), taps.T))[0]


def _solve_toeplitz(covariances: Array, columns: Float[Array, "m time"], is_valid: Array) -> Array:
    """Each row times the inverse covariance of the valid steps, which are the last ones."""

    def compute_half_squares(reversed_columns: Array) -> Array:
        errors, variances = innovations(covariances, None, reversed_columns)
        return jnp.where(is_valid[::-1, None], errors**2 / variances[:, None], 0).sum() / 2

    return jax.grad(compute_half_squares)(columns.T[::-1])[::-1].T


def smooth_differenced(
    model: DLM, y: Float[Array, "time"], members: Bool[np.ndarray, "groups r"]
) -> tuple[Float[Array, "time groups"], Float[Array, "time groups"]]:
    """`kalman.engine.smooth_components`, for a series whose only NaN are padding on the left."""
    form = find_moving_average(model, len(y))
    assert form is not None
    size, rows = len(form.observability), members * form.observability[0]
    windows = [_build_window(form, row, index) for index in (0, size - 1) for row in rows]
    weights, covariances, priors = (np.stack(parts, -1) for parts in zip(*windows, strict=True))

    times, first = jnp.arange(len(y) - size), jnp.argmax(~jnp.isnan(y))
    y, is_valid = jnp.where(jnp.isnan(y), 0, y), times >= first
    differences = jnp.where(is_valid, apply_differences(form, y)[:-size], 0)
    columns = jnp.stack([differences, times == first, times == times[-1]])
    solved = _solve_toeplitz(combine_variances(model, form.autocovariances), columns, is_valid)
    taps = combine_variances(model, covariances).T
    errors, at_first, at_last = _correlate(taps, jnp.pad(solved, ((0, 0), (size, 2 * size))))
    means = errors + _correlate(jnp.asarray(weights.T, y.dtype), jnp.pad(y, (0, size - 1))[None])[0]

    def accumulate(total: Array, change: Array) -> tuple[Array, Array]:
        return total + change, total + change

    changes = (at_last**2 - shift(at_first) ** 2).T / solved[2, -1]
    start = combine_variances(model, priors)
    variances = jnp.maximum(jax.lax.scan(accumulate, start, -changes, reverse=True)[1], 0)

    def join_windows(values: Float[Array, "time 2groups"]) -> Array:
        """The last `size - 1` steps end a window, and each of the others begins one."""
        at_start, at_end = jnp.split(values[: len(y) - size + 1], 2, 1)
        return jnp.concatenate([at_start, at_end[len(at_end) - size + 1 :]])

    return join_windows(means.T), join_windows(variances)
