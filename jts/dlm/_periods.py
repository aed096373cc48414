"""The dominant periods of a series, from which to start the search for a cycle."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts._core.arrays import Tensor
from jts._core.inputs import find_observed
from jts._core.regression import orthogonalize
from jts.dlm._data import build_diffuse_design
from jts.dlm._model import DLM

# The periodogram costs the square of the length, so it reads only this many of the last steps.
_MAX_STEPS = 1024
_FREQUENCIES_PER_STEP = 2


def find_peak_periods(model: DLM, y: Array, columns: Tensor, count: int) -> Float[Array, "count"]:
    """The highest peaks of the periodogram, after regression on the model's diffuse states."""
    y, columns = y[-_MAX_STEPS:], None if columns is None else columns[-_MAX_STEPS:]
    is_observed = find_observed(y, columns)
    rows = jnp.concatenate([build_diffuse_design(model, y, columns), y[None]])
    errors = orthogonalize(jnp.where(is_observed, rows, 0), len(rows) - 1).remainders[-1]

    # The grid follows the length without padding, so that padding changes nothing.
    times = (jnp.arange(len(y)) - jnp.argmax(is_observed)).astype(y.dtype)
    steps = jnp.arange(1, _FREQUENCIES_PER_STEP * len(y) + 1, dtype=y.dtype)
    frequencies = steps / (2 * _FREQUENCIES_PER_STEP * (times[-1] + 1) + 1)

    def compute_power(frequency: Array) -> Array:
        phases = 2 * jnp.pi * frequency * times
        return jnp.sum(errors * jnp.cos(phases)) ** 2 + jnp.sum(errors * jnp.sin(phases)) ** 2

    power = jax.lax.map(compute_power, frequencies)
    padded = jnp.pad(power, 1)
    is_peak = (power >= padded[:-2]) & (power >= padded[2:]) & (frequencies < 0.5)

    def take_highest(heights: Array, _: None) -> tuple[Array, Array]:
        index = jnp.argmax(heights)
        return jnp.where(jnp.arange(len(heights)) == index, 0, heights), 1 / frequencies[index]

    return jax.lax.scan(take_highest, jnp.where(is_peak, power, 0), length=count)[1]
