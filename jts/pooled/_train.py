"""Training a network on random windows of a panel, under the pinball loss."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, get_namespace
from jts._core.execution import mark_vectorized
from jts._core.inputs import find_first_value
from jts._core.series import pad_right
from jts.pooled._network import build_network, predict_quantiles
from jts.pooled._windows import LEVELS, build_window, count_channels, list_seasonal_flags

BATCH_SIZE = 128
_LEARNING_RATE, _WEIGHT_DECAY = 3e-3, 0.1
_MIN_HISTORY = 4
# Windows end within this many horizons of a series' end, where it is most like its future.
_MAX_HORIZONS_BACK = 20


class TrainingSet(NamedTuple):
    """Padded series in float32, with the usable ones first.

    Attributes:
        columns: `y` and then the regressors.
        first, counts: A window's horizon begins at one of `counts` indices from `first`.
    """

    columns: Float[Tensor, "series time features"]
    first: Int[Tensor, "series"]
    counts: Int[Tensor, "series"]


@np.errstate(all="ignore")
def build_training_set(y: Tensor, x: Tensor, context: int, horizon: int, rows: int) -> TrainingSet:
    """Standardise each series before it is rounded to float32, and pad to `rows` series."""
    xp = get_namespace(y, x)
    columns = y[:, None] if x is None else xp.concatenate([y[:, None], xp.swapaxes(x, 1, 2)], 1)
    columns = columns - find_first_value(columns)[..., None]
    size = xp.where(xp.isnan(columns), 0, xp.abs(columns)).max(-1, keepdims=True)
    columns = xp.swapaxes(columns / xp.where(size > 0, size, 1), 1, 2).astype(np.float32)
    is_observed = ~xp.isnan(y)
    end = y.shape[1] - is_observed[:, ::-1].argmax(1)
    first = (is_observed.cumsum(1) < _MIN_HISTORY).sum(1) + 1
    first = xp.maximum(first, end - _MAX_HORIZONS_BACK * horizon)
    counts = xp.maximum(end - first, 0)
    order = xp.argsort(counts == 0, stable=True)
    padding = [(0, rows - len(y)), (context, horizon), (0, 0)]
    return TrainingSet(
        xp.pad(columns[order], padding, constant_values=np.nan),
        *(pad_right(values[order].astype(np.int32), rows, fill=0) for values in (first, counts)),
    )


@mark_vectorized
def train_network(
    key_data: Array | None,
    seed: Int[Array, ""],
    is_seasonal: Bool[Array, ""],
    data: TrainingSet,
    steps: Int[Array, ""],
    *,
    factory: Any,
    optimizer: optax.GradientTransformation | None,
    context: int,
    horizon: int,
    periods: tuple[int, ...],
) -> tuple[Any, Float[Array, ""]]:
    """The arrays of a trained network, and its mean loss over the last steps."""
    key = jax.random.key(0) if key_data is None else jax.random.wrap_key_data(key_data)
    key = jax.random.split(key, len(list_seasonal_flags(periods)))[seed]
    regressor_count = data.columns.shape[-1] - 1
    network_key, batch_key = jax.random.split(key)
    network = build_network(
        factory, context, horizon, count_channels(periods), regressor_count, network_key
    )
    weights, structure = eqx.partition(network, eqx.is_inexact_array)
    levels = np.array(LEVELS, np.float32)

    def compute_window_loss(weights: Any, columns: Array) -> tuple[Array, Array]:
        x = columns[:, 1:] if regressor_count else None
        window = build_window(columns[:context, 0], x, horizon, periods, is_seasonal)
        is_counted = ~jnp.isnan(columns[context:]).any(1) & (window.scale > 0)
        targets = jnp.where(is_counted, window.encode(columns[context:, 0]), 0)
        quantiles = predict_quantiles(eqx.combine(weights, structure), window)
        errors = targets[:, None] - quantiles
        losses = jnp.maximum(levels * errors, (levels - 1) * errors).mean(1)
        return jnp.where(is_counted, losses, 0).sum(), is_counted.sum(dtype=jnp.float32)

    def compute_loss(weights: Any, batch: Array) -> Array:
        losses, counts = jax.vmap(compute_window_loss, (None, 0))(weights, batch)
        return losses.sum() / jnp.maximum(counts.sum(), 1)

    def schedule(step: Array) -> Array:
        progress = ((step + 0.5) / steps).astype(jnp.float32)
        return _LEARNING_RATE * jnp.minimum(20 * progress, (1 + jnp.cos(jnp.pi * progress)) / 2)

    optimizer = optimizer or optax.adamw(schedule, weight_decay=_WEIGHT_DECAY)

    def take_step(step: Array, carry: tuple) -> tuple:
        weights, state, mean_loss = carry
        batch = _draw_windows(jax.random.fold_in(batch_key, step), data, context + horizon)
        loss, gradient = jax.value_and_grad(compute_loss)(weights, batch)
        updates, state = optimizer.update(gradient, state, weights)
        rate = 1 / jnp.minimum(step + 1, 50).astype(jnp.float32)
        mean_loss += rate * (loss.astype(jnp.float32) - mean_loss)
        return optax.apply_updates(weights, updates), state, mean_loss

    carry = weights, optimizer.init(weights), jnp.zeros((), jnp.float32)
    weights, _, loss = jax.lax.fori_loop(np.int32(0), steps, take_step, carry)
    return eqx.filter(eqx.combine(weights, structure), eqx.is_array), loss


def _draw_windows(key: PRNGKeyArray, data: TrainingSet, width: int) -> Array:
    """Every series is equally likely, whatever its length."""
    uniform = jax.random.uniform(key, (2, BATCH_SIZE), jnp.float32)
    rows = (uniform[0] * (data.counts > 0).sum(dtype=jnp.int32)).astype(jnp.int32)
    starts = data.first[rows] + (uniform[1] * data.counts[rows]).astype(jnp.int32)
    sizes, zero = (1, width, data.columns.shape[-1]), np.int32(0)
    cut = jax.vmap(
        lambda row, start: jax.lax.dynamic_slice(data.columns, (row, start, zero), sizes)
    )
    return cut(rows, starts)[:, 0]
