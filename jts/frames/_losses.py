"""The loss of each row of forecasts, from its mean and the ends of its intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from jts.stats.engine import compute_pinball_loss

# Normal scores beyond this carry no probability that a loss could show.
_MAX_SCORE = 8.0


def list_probabilities(levels: tuple[float, ...]) -> np.ndarray:
    """The probability below the lower and the upper end of each interval, from percentages."""
    return 0.5 + np.outer(levels, [-1, 1]).ravel() / 200


@np.errstate(all="ignore")
def compute_losses(
    actual: np.ndarray, columns: Sequence[np.ndarray], levels: tuple[float, ...]
) -> dict[str, np.ndarray]:
    """`columns` holds the mean, and then the lower and the upper end for each of `levels`."""
    mean, *ends = columns
    error = mean - actual
    losses = {"mae": np.abs(error), "rmse": error**2, "bias": error}
    if not levels:
        return losses
    probabilities = list_probabilities(levels)
    pairs = zip(ends, probabilities, strict=True)
    losses["pinball"] = sum(compute_pinball_loss(actual - end, p) for end, p in pairs) / len(ends)
    order = np.argsort(probabilities)
    losses["crps"] = _compute_crps(actual, [ends[i] for i in order], probabilities[order])
    for level, lower, upper in zip(levels, ends[::2], ends[1::2], strict=True):
        losses[f"coverage-{level:.10g}"] = (lower <= actual) & (actual <= upper)
    return losses


def _compute_crps(
    actual: np.ndarray, quantiles: list[np.ndarray], probabilities: np.ndarray
) -> np.ndarray:
    """The integral of `(cdf - step at actual)**2`, exactly, for `Forecast.from_quantiles`.

    A quantile is piecewise linear in the normal score, so each piece integrates in closed form.
    """
    knots = special.ndtri(probabilities)
    slopes = [
        (b - a) / dz for a, b, dz in zip(quantiles, quantiles[1:], np.diff(knots), strict=False)
    ]
    lowest = quantiles[0] - slopes[0] * (knots[0] + _MAX_SCORE)
    highest = quantiles[-1] + slopes[-1] * (_MAX_SCORE - knots[-1])
    knots[[0, -1]] = -_MAX_SCORE, _MAX_SCORE
    pieces = list(zip(slopes, knots, knots[1:], strict=False))
    score: Any = -_MAX_SCORE + sum(
        np.fmin(np.maximum((actual - value) / slope, 0), end - start)
        for (slope, start, end), value in zip(pieces, [lowest, *quantiles[1:-1]], strict=True)
    )
    below, above = _integrate_squared_cdf(score), _integrate_squared_cdf(-score)
    total = np.maximum(lowest - actual, 0) + np.maximum(actual - highest, 0)
    for slope, start, end in pieces:
        for integral, bounds in ((below, [start, end]), (above, [-end, -start])):
            low, high = _integrate_squared_cdf(np.array(bounds))
            total += slope * (np.clip(integral, low, high) - low)
    return total


def _integrate_squared_cdf(score: np.ndarray) -> np.ndarray:
    """The integral of the squared standard normal CDF up to `score`."""
    cdf, density = special.ndtr(score), np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
    return cdf * (score * cdf + 2 * density) - special.ndtr(np.sqrt(2) * score) / np.sqrt(np.pi)
