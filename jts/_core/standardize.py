"""Centring and scaling one series inside a kernel, and moving its observations to the front."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jts._core.arrays import Tensor
from jts._core.status import classify_status

# Relative error that float64 data accumulate in a long sum, or from being saved with 15 digits.
_FLOAT64_NOISE = 2e-13
# A constant offset is not summed repeatedly, so it adds only the error of saving or of one sum.
_FLOAT64_OFFSET_NOISE = 1e-14


def get_relative_noise(dtype: Any) -> float:
    """The rounding error in data of this dtype, relative to their largest magnitude."""
    return max(_FLOAT64_NOISE, 2 * float(np.finfo(dtype).eps))


def get_offset_noise(dtype: Any) -> float:
    """The rounding error that a large constant offset adds to data, relative to that offset."""
    return max(_FLOAT64_OFFSET_NOISE, 2 * float(np.finfo(dtype).eps))


class Standardized(NamedTuple):
    """One series as `mean + scale * values`.

    Attributes:
        values: Zero where the series is not finite. They sum to zero.
        count: The number of finite values.
        scale: The largest magnitude in the series, or 1 if that is zero or infinite.
        noise: The size of the data's own rounding errors, in the units of `values`.
        is_invalid: Whether the series has an infinite value.
    """

    values: Float[Tensor, "time"]
    is_observed: Bool[Tensor, "time"]
    count: Float[Tensor, ""]
    mean: Float[Tensor, ""]
    scale: Float[Tensor, ""]
    noise: Float[Tensor, ""]
    is_invalid: Bool[Tensor, ""]

    def is_rounding_error(self, sum_of_squares: Tensor, count: Tensor = None) -> Bool[Tensor, ""]:
        """Whether `count` residuals with this sum of squares are within `noise` of zero."""
        return sum_of_squares <= (self.count if count is None else count) * self.noise**2

    def classify_status(self, is_too_short: Tensor, is_constant: Tensor) -> Int[Tensor, ""]:
        """`INVALID`, `TOO_SHORT`, `CONSTANT` or `OK`: the first that applies."""
        nobs = jnp.where(is_too_short, 0, 1)
        return classify_status(nobs=nobs, is_invalid=self.is_invalid, is_constant=is_constant)


def standardize(y: Float[Tensor, "time"]) -> Standardized:
    """Centre and scale a series, so that no result overflows or depends on its units."""
    is_observed = jnp.isfinite(y)
    one = jnp.ones((), y.dtype)
    magnitude = jnp.max(jnp.where(jnp.isnan(y), 0, jnp.abs(jax.lax.stop_gradient(y))))
    is_invalid = jnp.isinf(magnitude)
    scale = jnp.where(is_invalid | (magnitude == 0), one, magnitude)
    count = jnp.sum(jnp.where(is_observed, one, 0))
    # Subtracting a data point is exact for a series far from zero. Subtracting its mean is not.
    maximum = jnp.max(jnp.where(is_observed, jax.lax.stop_gradient(y), -scale))
    shifted = (jnp.where(is_observed, y, maximum) - maximum) / scale
    mean = shifted.sum() / jnp.maximum(count, 1)
    values = jnp.where(is_observed, shifted - mean, 0)
    data_range = jnp.minimum(-jax.lax.stop_gradient(shifted).min(), 1)
    noise = jnp.maximum(get_relative_noise(y.dtype) * data_range, get_offset_noise(y.dtype))
    return Standardized(
        values, is_observed, count, maximum + scale * mean, scale, noise, is_invalid
    )


def shift_left(values: Tensor, steps: Tensor) -> Tensor:
    """`values[..., t + steps]`, or zero outside the array. `steps` may be traced or negative."""
    length = values.shape[-1]
    padded = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(length, length)])
    start = length + steps
    return jax.lax.dynamic_slice_in_dim(padded, start, length, -1, allow_negative_indices=False)


def strip_padding(values: Tensor, is_observed: Tensor) -> tuple[Tensor, Int[Tensor, ""]]:
    """`values` with the first observation at index 0, and the number of steps from there on."""
    start = jnp.argmax(is_observed).astype(np.int32)
    return shift_left(values, start), values.shape[-1] - start


def close_gaps(values: Float[Tensor, "time"], is_observed: Tensor) -> Float[Tensor, "time"]:
    """Move the observed values to the front, in order, with zeros after them."""

    def append_value(t: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        packed, count = state
        packed = jax.lax.dynamic_update_index_in_dim(packed, values[t], count, 0)
        return packed, count + is_observed[t]

    def pack_by_loop() -> Tensor:
        return jax.lax.fori_loop(0, length, append_value, (values, jnp.zeros((), int)))[0]

    length, count = len(values), is_observed.sum()
    time = jnp.arange(length)
    is_contiguous = jnp.all(is_observed == (time >= length - count))
    packed = jax.lax.cond(is_contiguous, lambda: shift_left(values, length - count), pack_by_loop)
    return jnp.where(time < count, packed, 0)
