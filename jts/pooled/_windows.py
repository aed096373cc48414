"""From a window of one series to the inputs of a network, and from its outputs to quantiles."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core.series import list_last_season

LEVELS = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)
_MEDIAN = LEVELS.index(0.5)
_REGRESSION_STEPS = 6
_MIN_SEASONAL_SCALE = 0.01  # Relative to the change from one step to the next.
_MAX_EXTRAPOLATION = 4  # About fifty times the range of the history.


class Window(NamedTuple):
    """A history and the steps after it, in units that are common to all series.

    Attributes:
        inputs: At each step, the encoded value less any regression, whether it is observed, any
            other channel, and the regressors.
        regression: The regressors' effect at each step ahead, as the history estimates it.
        centre: What each step ahead is measured from. NaN if the history is empty.
        scale: The unit, or 0 if the history is constant.
    """

    inputs: Float[Array, "steps features"]
    regression: Float[Array, "horizon 1"]
    centre: Float[Array, "horizon"]
    scale: Float[Array, ""]

    def encode(self, values: Float[Array, "horizon"]) -> Array:
        return _compress_deviations(values - self.centre, self.scale)

    def decode(self, encoded: Float[Array, "horizon levels"]) -> Array:
        """The inverse of `encode`, bounded because an unfamiliar window can give any output."""
        limit = jnp.abs(self.inputs[:, 0]).max() + _MAX_EXTRAPOLATION
        return self.centre[:, None] + self.scale * jnp.sinh(jnp.clip(encoded, -limit, limit))


def count_channels(periods: tuple[int, ...]) -> int:
    """The number of inputs at each step, without the regressors."""
    return 2 + (periods[0] > 1)


def list_seasonal_flags(periods: tuple[int, ...]) -> Bool[np.ndarray, "seeds"]:
    """`is_seasonal` for each seed. With several seasons, their pattern far exceeds the noise."""
    return np.array([len(periods) > 1, periods[0] > 1])


def build_window(
    history: Float[Array, "context"],
    x: Float[Array, "steps k"] | None,
    horizon: int,
    periods: tuple[int, ...],
    is_seasonal: Bool[Array, ""],
) -> Window:
    """Measure values from the mean of the last season, in units of the mean absolute change.

    If `is_seasonal`, measure each from the one a season earlier, in units of those changes.
    `x` covers the history and the horizon.
    """
    is_observed, context, period = ~jnp.isnan(history), len(history), min(periods[0], len(history))
    values, indices = jnp.where(is_observed, history, 0), np.arange(context, dtype=np.int32)
    last = jnp.max(jnp.where(is_observed, indices, -1))
    level = _compute_masked_mean(values, is_observed & (indices > last - period))
    scale = _compute_masked_mean(jnp.abs(jnp.diff(values)), is_observed[1:] & is_observed[:-1])
    # A series that is observed at every other step has no adjacent pairs.
    scale = jnp.where(
        scale > 0, scale, _compute_masked_mean(jnp.abs(values - values[last]), is_observed)
    )
    channels = [
        jnp.where(is_observed, _compress_deviations(values - level, scale), 0),
        is_observed.astype(values.dtype),
    ]
    centre, is_known = jnp.full(horizon, level), is_observed
    x = None if x is None else _standardize_regressors(x)
    if periods[0] > 1:
        future_lags = list_last_season(context, period, horizon)
        centre = jnp.where(is_seasonal & is_observed[future_lags], values[future_lags], level)
        is_pair = is_observed & jnp.pad(is_observed, (period, 0))[:context]
        changes = jnp.where(is_pair, values - jnp.pad(values, (period, 0))[:context], 0)
        unit = jnp.maximum(
            _compute_masked_mean(jnp.abs(changes), is_pair), _MIN_SEASONAL_SCALE * scale
        )
        unit = jnp.where(is_pair.sum() >= period, unit, scale)
        levels, changes = channels[0], _compress_deviations(changes, unit)
        channels[0] = jnp.where(is_seasonal, changes, levels)
        channels.append(jnp.where(is_seasonal, levels / 2, 0))
        scale, is_known = jnp.where(is_seasonal, unit, scale), is_pair | is_observed & ~is_seasonal
        if x is not None:
            x -= is_seasonal * x[np.r_[np.maximum(indices - period, 0), future_lags]]
    effects = jnp.zeros(context + horizon, values.dtype)
    if x is not None:
        effects = x @ _estimate_coefficients(channels[0], x[:context], is_known)
        channels[0] = jnp.where(is_known, channels[0] - effects[:context], 0)
    inputs = jnp.pad(jnp.stack(channels, 1), [(0, horizon), (0, 0)])
    inputs = inputs if x is None else jnp.concatenate([inputs, x], 1)
    return Window(inputs, effects[context:, None], jnp.where(last >= 0, centre, jnp.nan), scale)


def _compress_deviations(deviations: Array, scale: Array) -> Array:
    """`arcsinh` keeps an outlier from dominating the inputs or the loss."""
    return jnp.arcsinh(deviations / jnp.where(scale > 0, scale, 1))


def _estimate_coefficients(
    y: Float[Array, "context"], x: Float[Array, "context k"], mask: Array
) -> Array:
    """Least squares by a few gradient steps, which shrinks what a short window leaves uncertain."""
    x = jnp.where(mask[:, None], x - _compute_masked_mean(x, mask[:, None]), 0)
    gram, moments = x.T @ x, x.T @ y
    # The row sums bound the eigenvalues, so the steps converge.
    rates = 1 / (jnp.abs(gram).sum(1) + 1)
    coefficients = rates * moments
    for _ in range(_REGRESSION_STEPS):
        coefficients += rates * (moments - (gram * coefficients).sum(1))
    return coefficients


def _compute_masked_mean(values: Array, mask: Array) -> Array:
    return jnp.where(mask, values, 0).sum(0) / jnp.maximum(mask.sum(0, dtype=values.dtype), 1)


def _standardize_regressors(x: Float[Array, "steps k"]) -> Array:
    is_known = ~jnp.isnan(x)
    x = jnp.where(is_known, x, 0)
    # Subtracting one value first makes a constant column exactly zero.
    x = jnp.where(is_known, x - jnp.take_along_axis(x, is_known.argmax(0)[None], 0), 0)
    deviations = jnp.where(is_known, x - _compute_masked_mean(x, is_known), 0)
    variance = _compute_masked_mean(deviations**2, is_known)
    return jnp.arcsinh(deviations / jnp.sqrt(jnp.where(variance > 0, variance, 1)))


def to_quantiles(outputs: Float[Array, "horizon levels"]) -> Float[Array, "horizon levels"]:
    """The median, and positive steps away from it, so that the quantiles cannot cross."""
    indices = np.arange(len(LEVELS))[:, None]
    is_between = (np.minimum(indices.T, _MEDIAN) <= indices) & (
        indices <= np.maximum(indices.T, _MEDIAN)
    )
    signs = (np.sign(indices - _MEDIAN) * is_between).astype(outputs.dtype)
    return outputs[:, _MEDIAN, None] + jax.nn.softplus(outputs) @ signs
