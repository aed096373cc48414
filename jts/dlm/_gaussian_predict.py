"""The parts of `_predict` for Gaussian data. `_count_predict` has the same functions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jts import kalman
from jts._core.arrays import Tensor
from jts._core.forecast import Forecast
from jts.dlm._data import CentredData, forecast_last_steps
from jts.dlm._laplace import build_gaussian_panel
from jts.kalman.engine import sample_future

if TYPE_CHECKING:
    from jts.dlm._model import DLM


def forecast_signal(model: DLM, y: Array, columns: Tensor, horizon: int) -> tuple[Array, Array]:
    """The mean and variance of the last `horizon` steps of one series, which are missing."""
    panel, factor = build_gaussian_panel(model, y, columns)
    mean, variance = forecast_last_steps(panel, horizon)
    return mean, variance * factor


def predict_signal(model: DLM, y: Array, columns: Tensor) -> tuple[Array, Array]:
    """The mean and variance of each step given those before it, or NaN if undetermined."""
    panel, factor = build_gaussian_panel(model, y, columns)
    filtered = kalman.filter(panel.model, y[:, None], mask=panel.mask)
    mean, variance = filtered.prediction[:, 0], filtered.prediction_variance[:, 0]
    nan_if_unknown = jnp.where(panel.mask & jnp.isfinite(variance), 0, jnp.nan)
    return mean + nan_if_unknown, variance * factor + nan_if_unknown


def sample_signal(
    model: DLM, y: Array, columns: Tensor, normals: Float[Array, "horizon paths"]
) -> Float[Array, "horizon paths"]:
    """Joint draws of the last steps of one series, which are missing."""
    panel, factor = build_gaussian_panel(model, y, columns)
    return sample_future(panel, normals * jnp.sqrt(factor))


def build_forecast(
    model: DLM, data: CentredData, mean: Tensor, variance: Tensor, columns: Tensor
) -> Forecast:
    """A panel's forecast in the units of the data, from the moments of its signal."""
    return data.restore_forecast(mean, variance)


def build_paths(model: DLM, data: CentredData, draws: Tensor, columns: Tensor, key: Any) -> Tensor:
    """A panel's paths in the units of the data, from draws of its signal."""
    return data.restore_values(draws)
