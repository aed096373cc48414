"""The parts of `_predict` for counts. `_gaussian_predict` documents the same functions.

Zeros bound the signal from above only. A normal approximation then has a huge variance, and an
upper tail that the zeros rule out and that would dominate the mean count. So each step's forecast
is contracted towards the mode until its tail agrees with the exact likelihood.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, safe_reciprocal
from jts._core.distributions import compute_normal_cdf
from jts._core.forecast import Forecast
from jts._core.random import draw_standard_normals
from jts.dlm._count_distribution import build_count_forecast, build_distribution
from jts.dlm._count_filter import predict_signals
from jts.dlm._counts import Counts, linearize_counts, read_counts
from jts.dlm._data import CentredData, forecast_last_steps
from jts.dlm._laplace import find_mode
from jts.kalman.engine import KalmanPanel, compute_future_covariances, sample_future

if TYPE_CHECKING:
    from jts.dlm._model import DLM

_MIN_LOG_CONTRACTION = -16.0
_BISECTION_STEPS, _NEWTON_STEPS = 12, 2


class _SignalForecast(NamedTuple):
    """The signal is normal with mean `mode + contraction * skew_shift`.

    Attributes:
        panel: The approximating Gaussian model, whose forecast has `mode` and `variance`.
        skew_shift: The first-order distance from the mode to the mean.
        contraction: The factor, at most 1, on that distance and on `variance`.
    """

    panel: KalmanPanel
    mode: Float[Array, "horizon"]
    variance: Float[Array, "horizon"]
    skew_shift: Float[Array, "horizon"]
    contraction: Float[Array, "horizon"]

    @property
    def mean(self) -> Float[Array, "horizon"]:
        return self.mode + self.contraction * self.skew_shift


def _approximate_future(model: DLM, y: Array, columns: Array, horizon: int) -> _SignalForecast:
    counts = read_counts(model, y, columns)
    mode = find_mode(model, counts)
    counts = mode.adjust_counts(counts)
    panel = linearize_counts(model, counts, mode.signal)
    future_mode, variance = forecast_last_steps(panel, horizon)
    covs = jnp.pad(compute_future_covariances(panel, horizon), ((0, 0), (0, horizon)))
    covs = jnp.where(counts.is_observed, covs, 0)
    weight = model.family.compute_slopes(counts.y, mode.signal, counts.exposure).weight
    skew_shift = jnp.sum(covs * weight * mode.compute_shift(model, counts), 1)
    # For a probability above one half, the tail that matters is the lower one.
    covs *= jnp.where(model.family.is_bounded & (future_mode > 0), -1, 1)[:, None]
    contraction = jax.lax.map(
        lambda pair: _find_contraction(model, counts, mode.signal, *pair),
        (covs, jnp.where(jnp.isfinite(variance), variance, 0)),
    )
    return _SignalForecast(panel, future_mode, variance, skew_shift, contraction)


def _find_contraction(
    model: DLM, counts: Counts, signal: Array, covs: Float[Array, "time"], variance: Array
) -> Float[Array, ""]:
    """The multiple of `covs` that, added to the mode, maximises posterior times future rate.

    It is 1 for a normal posterior. For a constant Poisson rate, the contracted forecast has the
    exact mean and variance.
    """
    gradient, weight = model.family.compute_slopes(counts.y, signal, counts.exposure)

    def compute_slopes(factor: Array) -> tuple[Array, Array]:
        moved = model.family.compute_slopes(counts.y, signal + factor * covs, counts.exposure)
        excess_gradient = moved.gradient - gradient + factor * covs * weight
        slope = variance * (1 - factor) + jnp.sum(covs * excess_gradient)
        return slope, variance + jnp.sum(covs**2 * (moved.weight - weight))

    def bisect(low: Array, width: Array) -> tuple[Array, None]:
        return jnp.where(compute_slopes(jnp.exp(low + width))[0] >= 0, low + width, low), None

    widths = -_MIN_LOG_CONTRACTION / 2 ** np.arange(1, _BISECTION_STEPS + 1, dtype=signal.dtype)
    low = jnp.exp(jax.lax.scan(bisect, jnp.full((), _MIN_LOG_CONTRACTION, signal.dtype), widths)[0])

    def take_newton_step(factor: Array, _: None) -> tuple[Array, None]:
        slope, curvature = compute_slopes(factor)
        return jnp.clip(factor + slope * safe_reciprocal(curvature), low / 2, 1), None

    return jax.lax.scan(take_newton_step, low, length=_NEWTON_STEPS)[0]


def forecast_signal(model: DLM, y: Array, columns: Array, horizon: int) -> tuple[Array, Array]:
    future = _approximate_future(model, y, columns, horizon)
    return future.mean, future.contraction * future.variance


def predict_signal(model: DLM, y: Array, columns: Array) -> tuple[Array, Array]:
    return predict_signals(model, read_counts(model, y, columns))


def sample_signal(
    model: DLM, y: Array, columns: Array, normals: Float[Array, "horizon paths"]
) -> Float[Array, "horizon paths"]:
    future = _approximate_future(model, y, columns, len(normals))
    deviations = sample_future(future.panel, normals).T - future.mode
    return (future.mean + jnp.sqrt(future.contraction) * deviations).T


def build_forecast(
    model: DLM, data: CentredData, mean: Tensor, variance: Tensor, columns: Tensor
) -> Forecast:
    exposure = columns[..., -mean.shape[-1] :, -1]
    return build_count_forecast(build_distribution(model.family, mean, variance, exposure))


def build_paths(model: DLM, data: CentredData, draws: Tensor, columns: Tensor, key: Any) -> Tensor:
    """Given the signal, the counts are independent."""
    dtype = data.y.dtype
    scores = draw_standard_normals(jax.random.fold_in(key, 1), draws.shape, dtype)
    counts = build_distribution(model.family, draws, 0 * draws, columns[..., -1])
    eps = float(np.finfo(dtype).eps)
    return counts.quantile(compute_normal_cdf(scores, np.ones((), dtype)).clip(eps, 1 - eps))
