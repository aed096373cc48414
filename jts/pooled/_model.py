"""The forecaster that applies a panel's networks to each series."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.execution import get_batch_shape, map_series, mark_vectorized
from jts._core.forecast import Forecast
from jts._core.forecaster import predict_from_windows
from jts._core.inputs import check_data, check_regressors, find_first_value, find_invalid
from jts._core.paths import MarginalForecaster
from jts._core.pooling import Shared
from jts._core.series import append_future, flatten_batch, pad_left, pad_right
from jts.pooled._network import predict_quantiles
from jts.pooled._windows import LEVELS, build_window, list_seasonal_flags

_BLOCK_ROWS = 64


class Networks(eqx.Module):
    """Networks of one architecture from different seeds, whose quantiles are averaged.

    Attributes:
        network: Each array has a first axis for the seeds.
        loss: Their pinball loss at the end of training, in standardised units.
        steps: The number of training steps.
        context: The number of steps of history that they read.
        periods: The lengths of the seasons, in ascending order.
    """

    network: Any
    loss: Float[Tensor, ""]
    steps: Tensor
    context: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    periods: tuple[int, ...] = eqx.field(static=True)
    regressor_count: int = eqx.field(static=True)


class Pooled(MarginalForecaster):
    """A network that was trained on a whole panel. It forecasts any series, in any units.

    Beyond the horizon that it was trained for, it continues from its own medians.

    Attributes:
        shared: The networks, which have no batch axes.
    """

    shared: Shared[Networks]

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        networks = self.shared.value
        count, context = networks.regressor_count, networks.context
        x = append_future(
            check_data(y, x, count), check_regressors(x_future, "x_future", horizon, count)
        )
        shape, xp = get_batch_shape(y=(y, 1), x=(x, 2)), get_namespace(y, x)
        is_invalid = find_invalid(y, x)[..., None]
        y = pad_left(y[..., -context:], context)
        offset = find_first_value(y)[..., None]
        rounds = math.ceil(horizon / networks.horizon)
        if x is not None:
            is_invalid = is_invalid | ~xp.isfinite(x[..., -horizon:, :]).all(-1)
            x = pad_left(x[..., -context - horizon :, :], context + horizon, axis=-2)
            x = _split_blocks(pad_right(x, context + rounds * networks.horizon, axis=-2), shape, 2)
        arrays, structure = eqx.partition(networks, eqx.is_array)
        blocks = _split_blocks(xp.where(xp.isinf(y), xp.nan, y - offset), shape, 1)
        run = map_series(_forecast_block, structure=structure, rounds=rounds)
        quantiles = run(networks=(arrays, None), y=(blocks, 2), x=(x, 3))
        quantiles = quantiles.reshape(-1, *quantiles.shape[2:])[: math.prod(shape), :horizon]
        quantiles = quantiles.reshape(*shape, horizon, -1) + offset[..., None].astype(
            quantiles.dtype
        )
        xp = get_namespace(quantiles)
        return Forecast.from_quantiles(LEVELS, xp.where(is_invalid[..., None], xp.nan, quantiles))

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        return predict_from_windows(self, y, x, self.shared.value.context)

    @property
    def label(self) -> str:
        return f"Pooled {type(self.shared.value.network).__name__}"

    @property
    def season_length(self) -> int:
        return self.shared.value.periods[-1]

    def get_parameters(self) -> dict[str, Any]:
        return {}


def _split_blocks(values: Tensor, shape: tuple[int, ...], rank: int) -> Tensor:
    """`(blocks, rows, ...)`, so that a kernel multiplies matrices and not vectors."""
    values = flatten_batch(values, shape, rank)
    size, rows = len(values), len(values) if is_traced(values) else _BLOCK_ROWS
    return pad_right(values, size + -size % rows, axis=0).reshape(-1, rows, *values.shape[1:])


@mark_vectorized
def _forecast_block(
    arrays: Any, y: Array, x: Array | None, *, structure: Any, rounds: int
) -> Array:
    arrays = jax.tree.map(lambda a: a.astype(y.dtype) if eqx.is_inexact_array(a) else a, arrays)
    networks = eqx.combine(arrays, structure)
    context, horizon, median = networks.context, networks.horizon, LEVELS.index(0.5)

    def forecast_series(history: Array, x: Array | None) -> Array:
        def forecast_round(carry: tuple[Array, Array], start: Array) -> tuple[tuple, Array]:
            history, earlier_offsets = carry
            x_window = (
                None if x is None else jax.lax.dynamic_slice_in_dim(x, start, context + horizon)
            )

            @eqx.filter_vmap
            def predict(network: Any, is_seasonal: Array) -> Array:
                window = build_window(history, x_window, horizon, networks.periods, is_seasonal)
                return window.decode(predict_quantiles(network, window))

            quantiles = predict(networks.network, list_seasonal_flags(networks.periods)).mean(0)
            # The errors of successive rounds add as independent ones do.
            offsets = quantiles - quantiles[:, median, None]
            offsets = np.sign(np.subtract(LEVELS, 0.5), dtype=y.dtype) * jnp.hypot(
                offsets, earlier_offsets
            )
            history = jnp.concatenate([history, quantiles[:, median]])[-context:]
            return (history, offsets[-1]), quantiles[:, median, None] + offsets

        carry = history, jnp.zeros(len(LEVELS), y.dtype)
        starts = np.arange(rounds, dtype=np.int32) * horizon
        return jax.lax.scan(forecast_round, carry, starts)[1].reshape(-1, len(LEVELS))

    return jax.vmap(forecast_series)(y, x)
