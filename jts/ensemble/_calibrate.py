"""Learning the members' weights and the width of the intervals from a backtest."""

import numpy as np
from jaxtyping import Float

from jts.ensemble._combine import LEVELS, MEDIAN, Predictions

# Series move together, so one origin is weak evidence even in a large panel. A weight changes only
# if a unit of its logarithm changes the loss by more than this fraction, or more with few windows.
_MIN_GAIN, _WINDOW_NOISE, _RIDGE = 0.015, 0.1, 0.01
_STEP_COUNT, _STEP_SIZE = 40, 4.0
# The logarithm of the width that one origin calls for is about this uncertain in any panel.
_ORIGIN_NOISE = 0.15
_MIN_SCALE, _MAX_SCALE = 0.5, 4.0


def learn_weights(
    predictions: Predictions,
    weights: Float[np.ndarray, "members windows horizon"],
    actual: Float[np.ndarray, "windows horizon"],
) -> Float[np.ndarray, "members"]:
    """A factor for each member's weight, which lowers the pinball loss of the average.

    Each window counts by the logarithm of its loss, so that neither its units nor an outlying
    series matter. An L1 penalty on the log-factors leaves them at 1 without clear evidence.
    """
    is_counted = np.isfinite(actual) & (weights.sum(0) > 0) & predictions.find_valid().all(0)
    errors = np.where(is_counted[..., None], actual[..., None] - predictions.quantiles, 0)
    levels, logs = np.array(LEVELS), np.zeros(len(weights))
    # A window that some member gets exactly right would have a logarithm with no bound.
    floor = 0.05 * (weights[..., None] * np.abs(errors)).sum((0, 2, 3))
    window_count = max(int(np.count_nonzero(floor)), 1)
    threshold = _STEP_SIZE * (_MIN_GAIN + _WINDOW_NOISE / window_count**0.5)
    for _ in range(_STEP_COUNT):
        shares = rescale_weights(weights, np.exp(logs))
        combined = np.einsum("mwh,mwhl->whl", shares, errors)
        slopes = levels - (combined < 0)
        losses = (slopes * combined).sum((1, 2)) + floor
        changes = np.einsum("mwhl,whl->mwh", errors, slopes) - (slopes * combined).sum(-1)
        gradient = ((shares * changes).sum(-1) / np.where(floor > 0, losses, 1)).sum(-1)
        logs = (logs - _STEP_SIZE * gradient / window_count) / (1 + _STEP_SIZE * _RIDGE)
        logs = np.sign(logs) * np.maximum(np.abs(logs) - threshold, 0)
    return np.exp(logs)


def rescale_weights(weights: np.ndarray, factors: Float[np.ndarray, "members"]) -> np.ndarray:
    """`weights` times each member's factor, scaled to sum to 1 where any is positive."""
    weights = weights * factors[:, None, None]
    return weights / np.maximum(weights.sum(0), np.finfo(float).tiny)


def learn_scale(
    quantiles: Float[np.ndarray, "windows horizon levels"],
    actual: Float[np.ndarray, "windows horizon"],
) -> float:
    """The factor for the width at which the outermost quantiles would have covered.

    A change is shrunk by the share of it that noise would explain.
    """
    median = quantiles[..., MEDIAN]
    offsets = np.where(actual < median, quantiles[..., 0], quantiles[..., -1]) - median
    is_counted = np.isfinite(actual) & (quantiles[..., -1] - median > 1e-9 * np.abs(median))
    if not (window_count := np.count_nonzero(is_counted.any(-1))):
        return 1
    with np.errstate(divide="ignore"):
        ratios = np.abs((actual - median)[is_counted] / offsets[is_counted])
    ratio = np.quantile(ratios, LEVELS[-1] - LEVELS[0], method="higher")
    change = np.log(np.clip(ratio, _MIN_SCALE, _MAX_SCALE))
    noise = _ORIGIN_NOISE**2 + 1 / window_count
    return np.exp(change**3 / (change**2 + noise))
