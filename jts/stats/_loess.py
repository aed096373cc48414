"""Loess on evenly spaced points, as STL defines it (Cleveland et al. 1990)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float, Int

from jts._core.arrays import Tensor, safe_divide


class LocalFits(NamedTuple):
    """Local regressions as linear filters, so that one set of weights serves many passes."""

    index: Int[Tensor, "window points"]
    weights: Float[Tensor, "window points"]

    def __call__(self, y: Float[Tensor, "time"]) -> Float[Tensor, "points"]:
        return (self.weights * y.at[self.index].get(mode="promise_in_bounds")).sum(0)


def build_local_fits(
    points: Int[Tensor, "points"],
    robustness: Float[Tensor, "time"],
    n: Tensor,
    window: int,
    degree: int,
) -> LocalFits:
    """Tricube-weighted fits at `points` to the first `n` values, with `robustness` weights."""
    width = min(window, len(robustness))
    left = jnp.clip(points - window // 2, 0, jnp.maximum(n - window, 0))
    right = jnp.minimum(left + window, n) - 1
    radius = jnp.maximum(points - left, right - points) + jnp.maximum(window - n, 0) // 2
    index = left + jnp.arange(width, dtype=points.dtype)[:, None]
    offset = (index - points).astype(robustness.dtype)
    distance = jnp.abs(offset) * (1 / jnp.maximum(radius, 1).astype(robustness.dtype))
    weights = jnp.where((index <= right) & (distance <= 0.999), (1 - distance**3) ** 3, 0)
    weights *= robustness.at[index].get(mode="promise_in_bounds")
    total = weights.sum(0)
    # Where every neighbour is an outlier, the fit is the nearest value.
    nearest = index == jnp.clip(points, 0, n - 1)
    weights = jnp.where(total > 0, weights * safe_divide(1, total), nearest)
    if degree == 1:
        mean_offset = (weights * offset).sum(0)
        offset_variance = (weights * (offset - mean_offset) ** 2).sum(0)
        has_slope = offset_variance > (0.001 * (n - 1).astype(robustness.dtype)) ** 2
        weights *= 1 - jnp.where(has_slope, safe_divide(mean_offset, offset_variance), 0) * (
            offset - mean_offset
        )
    return LocalFits(index, weights)


class Loess(NamedTuple):
    """A smoother that fits at every tenth of its window, and interpolates linearly in between."""

    fits: LocalFits
    fraction: Float[Tensor, "intervals jump"]

    def __call__(self, y: Float[Tensor, "time"]) -> Float[Tensor, "time"]:
        knots = self.fits(y)[:, None]
        return (knots[:-1] + self.fraction * (knots[1:] - knots[:-1])).ravel()[: len(y)]


def build_loess(robustness: Float[Tensor, "time"], n: Tensor, window: int, degree: int) -> Loess:
    """The smoother of the first `n` values. Its output after them is undefined."""
    jump = -(-window // 10)
    knots = jnp.minimum(jump * jnp.arange((len(robustness) - 1) // jump + 2, dtype=n.dtype), n - 1)
    widths = jnp.maximum(knots[1:] - knots[:-1], 1).astype(robustness.dtype)
    fraction = jnp.minimum(jnp.arange(jump, dtype=robustness.dtype) / widths[:, None], 1)
    return Loess(build_local_fits(knots, robustness, n, window, degree), fraction)
