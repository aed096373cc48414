"""The default network, and calling any network on a window."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jts import nn
from jts.pooled._windows import LEVELS, Window, to_quantiles

_WIDTH, _STEP_WIDTH = 128, 32


class Dense(eqx.Module):
    """An affine layer on the last axis."""

    weight: Float[Array, "in_size out_size"]
    bias: Float[Array, "out_size"]

    def __init__(self, in_size: int, out_size: int, key: PRNGKeyArray, gain: float = 1) -> None:
        limit = gain * (3 / in_size) ** 0.5
        values = jax.random.uniform(key, (in_size * out_size,), jnp.float32, -limit, limit)
        self.weight, self.bias = values.reshape(in_size, -1), jnp.zeros(out_size, jnp.float32)

    def __call__(self, inputs: Array) -> Array:
        return inputs @ self.weight + self.bias


class WindowMLP(eqx.Module):
    """Two hidden layers on a whole window, beside a linear map from the history to the median.

    Regressors pass through a small layer of their own, which the steps share. As inputs to the
    first layer they would identify the date, and the network would memorise its errors.
    """

    layers: tuple[Dense, Dense, Dense]
    linear: Dense
    step_layers: tuple[Dense, Dense, Dense] | None

    def __init__(
        self, context: int, horizon: int, channels: int, regressor_count: int, *, key: PRNGKeyArray
    ) -> None:
        keys, size = jax.random.split(key, 7), channels * context
        self.layers = (
            Dense(size, _WIDTH, keys[0]),
            Dense(_WIDTH, _WIDTH, keys[1]),
            Dense(_WIDTH, horizon * len(LEVELS), keys[2], 0.1),
        )
        self.linear = Dense(context, horizon, keys[3], 0)
        self.step_layers = None
        if regressor_count:
            self.step_layers = (
                Dense(regressor_count, _STEP_WIDTH, keys[4]),
                Dense(_WIDTH, _STEP_WIDTH, keys[5], 0.3),
                Dense(_STEP_WIDTH, len(LEVELS), keys[6], 0.3),
            )

    def __call__(self, inputs: Float[Array, "steps features"]) -> Float[Array, "horizon levels"]:
        history, future = jnp.split(inputs, [len(self.linear.weight)])
        channels = len(self.layers[0].weight) // len(history)
        hidden, regressors = history[:, :channels].T.ravel(), future[:, channels:]
        for layer in self.layers[:2]:
            hidden = jax.nn.relu(layer(hidden))
        outputs = self.layers[2](hidden).reshape(len(future), -1)
        if self.step_layers is not None:
            from_regressors, from_hidden, readout = self.step_layers
            outputs += readout(jax.nn.relu(from_regressors(regressors) + from_hidden(hidden)))
        return outputs.at[:, LEVELS.index(0.5)].add(self.linear(history[:, 0]))


def build_network(
    factory: Callable[..., Any] | None,
    context: int,
    horizon: int,
    channels: int,
    regressor_count: int,
    key: PRNGKeyArray,
) -> Any:
    """A recurrent network reads the window step by step, and any other reads it as one vector."""
    if factory is None:
        return WindowMLP(context, horizon, channels, regressor_count, key=key)
    features = channels + regressor_count
    if isinstance(eqx.filter_eval_shape(factory, 1, 1, key=key), nn.Network):
        return factory(features, len(LEVELS), key=key)
    return factory((context + horizon) * features, horizon * len(LEVELS), key=key)


def predict_quantiles(network: Any, window: Window) -> Float[Array, "horizon levels"]:
    """The quantiles of one window, in its own units."""
    is_flat = not isinstance(network, WindowMLP | nn.Network)
    outputs = network(window.inputs.ravel() if is_flat else window.inputs)
    outputs = outputs.reshape(-1, len(LEVELS))[-len(window.regression) :]
    return to_quantiles(outputs) + window.regression
