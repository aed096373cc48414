"""From the user's arrays to one standardised series, with a row for each seasonal cycle."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.execution import Rank, map_chunks
from jts._core.inputs import find_observed, pad_to_bucket, subtract_and_cast
from jts._core.standardize import get_relative_noise, shift_left

# The search skips padding, so buckets can be wide, and a ragged panel needs few compilations.
_MIN_BUCKET_LENGTH = 256
_SPANS = np.array([1, 4, 16, 64], np.int32)


class Steps(NamedTuple):
    """The data of a cycle, or of several along a first axis. They are zero where not observed.

    `x` is None without regressors.
    """

    y: Float[Array, "... period"]
    x: Float[Tensor, "... period k"]
    is_observed: Bool[Array, "... period"]


class Series(NamedTuple):
    """One series as `scale * (offset + steps.y)`, with its first observation at index 0.

    Attributes:
        first: The index of that observation in the padded input.
        length: The number of steps from the first observation to the last.
        nobs: The number of observations.
        is_valid: False if any value is infinite.
    """

    steps: Steps
    offset: Float[Array, ""]
    scale: Float[Array, ""]
    first: Int[Array, ""]
    length: Int[Array, ""]
    nobs: Float[Array, ""]
    is_valid: Bool[Array, ""]
    is_positive: Bool[Array, ""]

    @property
    def period(self) -> int:
        return self.steps.y.shape[1]

    @property
    def noise(self) -> Float[Array, ""]:
        """The size of the rounding error in a prediction, in standardised units."""
        data_noise = get_relative_noise(np.float64) * (1 + jnp.abs(self.offset))
        return data_noise + 16 * float(jnp.finfo(self.offset.dtype).eps)

    def drop_season(self) -> "Series":
        """The same series with a period of 1."""
        steps = jax.tree.map(lambda leaf: leaf.reshape(-1, 1, *leaf.shape[2:]), self.steps)
        return self._replace(steps=steps)

    def compute_checksums(self) -> Float[Array, "spans"]:
        """Weighted means of the first 1, 4, 16 and 64 steps, or NaN where there are fewer."""
        y, is_observed = (x.ravel()[: _SPANS[-1]] for x in (self.steps.y, self.steps.is_observed))
        time = np.arange(len(y))
        weights = (time < _SPANS[:, None]) * np.cos(time**2) / _SPANS[:, None]
        sums = jnp.sum(weights.astype(y.dtype) * (y + self.offset * is_observed), 1)
        return jnp.where(self.length >= _SPANS, sums * self.scale, jnp.nan)

    def differs_from(self, checksums: Float[Array, "spans"]) -> Bool[Array, ""]:
        """Whether the series begins with other values than the one that gave `checksums`."""
        tolerance = 16 * jnp.finfo(self.scale.dtype).eps * self.scale * (1 + jnp.abs(self.offset))
        return (jnp.abs(self.compute_checksums() - checksums) > tolerance).any()


def pack_data(y: Tensor, x: Tensor, dtype: Any) -> dict[str, tuple[Any, Rank]]:
    """The arguments of `build_series` for `map_series`: padded, centred, and then cast."""
    y, x = pad_to_bucket(y, x, round_up=_round_up_length)
    offset = map_chunks(_find_offset, jax.lax.stop_gradient(y) if is_traced(y) else y)
    with np.errstate(over="ignore"):
        offset = offset.astype(dtype)
        y = subtract_and_cast(y, offset, dtype)
    return {"y": (y, 1), "offset": (offset, 0), "x": (x, 2)}


def _round_up_length(length: int) -> int:
    return max(1 << (length - 1).bit_length(), _MIN_BUCKET_LENGTH)


def _find_offset(y: Float[Tensor, "*batch time"]) -> Float[Tensor, "*batch"]:
    """The value nearest to zero in the range of `y`. Subtracting it costs no value any digits."""
    xp = get_namespace(y)
    is_missing = xp.isnan(y)
    low, high = xp.where(is_missing, np.inf, y).min(-1), xp.where(is_missing, -np.inf, y).max(-1)
    offset = xp.maximum(low, xp.minimum(high, 0))
    return xp.where(xp.isfinite(offset), offset, 0)


def build_series(y: Array, offset: Array, x: Array | None, period: int) -> Series:
    """Standardise one series from `pack_data`."""
    is_observed, offset = find_observed(y, x), jax.lax.stop_gradient(offset)
    is_finite = jnp.isfinite(y) if x is None else jnp.isfinite(y) & jnp.isfinite(x).all(1)
    is_valid = (is_finite == is_observed).all()
    is_positive = (~is_finite | (y + offset > 0)).all()
    y = jnp.where(is_finite, y, 0)
    scale = jax.lax.stop_gradient(jnp.max(jnp.abs(y)))
    scale = jnp.where(scale > 0, scale, jnp.where(offset == 0, 1, jnp.abs(offset)))
    time = jnp.arange(len(y), dtype=jnp.int32)
    first = jnp.min(jnp.where(is_finite, time, len(y)))
    length = jnp.max(jnp.where(is_finite, time - first + 1, 0))

    def split_cycles(values: Array) -> Array:
        values = shift_left(values, first)
        values = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -len(y) % period)])
        return values.reshape(*values.shape[:-1], -1, period)

    if x is not None:
        x = jnp.moveaxis(split_cycles(jnp.where(is_finite, x.T, 0)), 0, -1)
    steps = Steps(split_cycles(y / scale), x, split_cycles(is_finite))
    nobs = is_finite.sum(dtype=y.dtype)
    return Series(steps, offset / scale, scale, first, length, nobs, is_valid, is_positive)
