"""Averaging the members' distributions, quantile by quantile."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jts._core.arrays import Tensor, get_namespace, safe_divide, safe_sqrt
from jts._core.distributions import Censored, Quantiles, compute_normal_score
from jts._core.forecast import Forecast
from jts._core.series import list_last_season, pad_left

LEVELS = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)
MEDIAN = LEVELS.index(0.5)
_SIDES = np.sign(np.subtract(LEVELS, 0.5))


class Widening(NamedTuple):
    """What a local model's intervals omit, since it takes its form and parameters as known.

    Its variance is multiplied by `base + per_step * step / observations`, and gains multiples of
    the members' variance and of the squared move from the last season. `lower` then scales the
    lower half.
    """

    base: float
    per_step: float
    disagreement: float
    move: float
    lower: float


# These minimise the interval score in backtests inside the histories of M1, M3 and Tourism.
_WIDENING = Widening(base=2.1, per_step=4.3, disagreement=1.2, move=0.3, lower=0.66)


class Predictions(NamedTuple):
    """The members' forecasts, with the members on the first axis."""

    mean: Float[Tensor, "members *shape"]
    quantiles: Float[Tensor, "members *shape levels"]

    def find_valid(self) -> Bool[Tensor, "members *shape"]:
        xp = get_namespace(self)
        return xp.isfinite(self.mean) & xp.isfinite(self.quantiles).all(-1)


class Context(NamedTuple):
    """What the history says about each predicted step.

    Attributes:
        last_season: The latest value at the same phase of the season, or NaN.
        relative_step: The steps ahead, over the number of observations.
        minimum: 0 for a series that was never negative, and otherwise -inf.
    """

    last_season: Float[Tensor, "*shape"]
    relative_step: Float[Tensor, "*shape"]
    minimum: Float[Tensor, "*batch 1"]


def build_context(y: Tensor, horizon: int | None, period: int) -> Context:
    """That of each step ahead or, with no `horizon`, of each step of `y` as one step ahead."""
    xp, length = get_namespace(y), y.shape[-1]
    if horizon is None:
        last_season = pad_left(y, length + period)[..., :length]
    else:
        last_season = y[..., list_last_season(length, period, horizon)]
    counts = xp.maximum(xp.isfinite(y).sum(-1, keepdims=True), 1).astype(y.dtype)
    minimum = xp.where((y < 0).any(-1, keepdims=True), -xp.inf, xp.zeros_like(counts))
    return Context(last_season, (1 + np.arange(horizon or 1, dtype=y.dtype)) / counts, minimum)


def widen_members(
    predictions: Predictions,
    weights: Float[Tensor, "members *batch 1"],
    is_widened: Bool[np.ndarray, "members"],
    context: Context,
) -> tuple[Predictions, Float[Tensor, "members *shape"]]:
    """Predictions with wider intervals, and weights that omit a member's failed steps.

    A mean without quantiles, as after one observation, counts only where no member has both.
    """
    xp, is_valid = get_namespace(predictions, weights, context), predictions.find_valid()
    is_valid = xp.where((is_valid & (weights > 0)).any(0), is_valid, xp.isfinite(predictions.mean))
    weights = xp.where(is_valid, weights, 0)
    weights = safe_divide(weights, weights.sum(0))
    quantiles = xp.where(is_valid[..., None], predictions.quantiles, 0)
    medians = quantiles[..., MEDIAN]
    median = (weights * medians).sum(0)
    move = xp.where(xp.isfinite(context.last_season), median - context.last_season, 0)
    offsets = quantiles - medians[..., None]
    # Dividing by a typical size keeps the squares in range at any scale.
    size = xp.abs(move) + (weights * (xp.abs(medians - median) + offsets[..., -1])).sum(0)
    size = xp.where(size > 0, size, 1)
    added = _WIDENING.disagreement * (weights * ((medians - median) / size) ** 2).sum(0)
    added = added + _WIDENING.move * (move / size) ** 2
    factor = _WIDENING.base + _WIDENING.per_step * context.relative_step
    scores = compute_normal_score(np.array(LEVELS), quantiles.dtype)
    squares = factor[..., None] * (offsets / size[..., None]) ** 2 + added[..., None] * scores**2
    signs = np.where(_SIDES < 0, -_WIDENING.lower, _SIDES).astype(quantiles.dtype)
    widened = medians[..., None] + signs * size[..., None] * safe_sqrt(squares)
    is_widened = is_widened.reshape(-1, *[1] * (quantiles.ndim - 1))
    mean = xp.where(is_valid, predictions.mean, 0)
    return Predictions(mean, xp.where(is_widened, widened, quantiles)), weights


def average_members(
    predictions: Predictions, weights: Tensor, scale: Tensor, minimum: Tensor
) -> Forecast:
    """The weighted average, with its distances from the median multiplied by `scale`."""
    xp, has_members = get_namespace(predictions, weights, scale), weights.sum(0) > 0
    mean = xp.where(has_members, (weights * predictions.mean).sum(0), xp.nan)
    values = (weights[..., None] * predictions.quantiles).sum(0)
    median = xp.where(has_members, values[..., MEDIAN], xp.nan)
    offsets = (values - values[..., MEDIAN, None]) * scale
    minimum = xp.broadcast_to(minimum, mean.shape)
    quantiles = Quantiles(xp.maximum(median[..., None] + offsets, minimum[..., None]), LEVELS)
    mean, median = xp.maximum(mean, minimum), quantiles.values[..., MEDIAN]
    moments = mean, xp.where(xp.isnan(median), mean, median), quantiles.compute_moments()[1]
    return Forecast(*moments, distribution=Censored(quantiles, minimum))
