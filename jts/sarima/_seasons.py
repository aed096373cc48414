"""Where the choice of a seasonal difference departs from the seasonal strength."""

import numpy as np
from jaxtyping import Bool, Float

from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.series import pad_left

_SIGNIFICANCE = 0.001
# A phase that is missing from this many seasons is a closure, such as Sundays, and not a hole.
_MIN_SEASONS_FOR_CLOSURE = 8


def _reshape_by_season(values: Tensor, period: int, fill: float) -> Tensor:
    """Reshape time to `(seasons, period)`."""
    seasons = -(-values.shape[-1] // period)
    padded = pad_left(values, seasons * period, fill=fill)
    return padded.reshape(*values.shape[:-1], seasons, period)


def _measure_span(is_observed: Bool[Tensor, "*batch time"]) -> Tensor:
    """The steps from the first observation to the last."""
    return is_observed.shape[-1] - is_observed[..., ::-1].argmax(-1) - is_observed.argmax(-1)


def has_unobserved_phase(y: Float[Tensor, "*batch time"], period: int) -> Bool[Tensor, "*batch"]:
    """Whether holes hide a phase from every season, so that a seasonal difference cannot see it."""
    is_observed = ~get_namespace(y).isnan(y)
    is_short = _measure_span(is_observed) < _MIN_SEASONS_FOR_CLOSURE * period
    return is_short & ~_reshape_by_season(is_observed, period, False).any(-2).all(-1)


@np.errstate(all="ignore")
def has_two_equal_seasons(y: Float[Tensor, "*batch time"], period: int) -> Bool[Tensor, "*batch"]:
    """Whether a series of exactly two seasons, one step too short for STL, repeats its shape.

    This is the F test of the seasonal effects beside a linear trend. It compares the variance of
    the two seasons' sum with that of their difference.
    """
    xp = get_namespace(y)
    is_observed = ~xp.isnan(y)
    has_two_seasons = _measure_span(is_observed) == 2 * period
    if not is_traced(y) and not has_two_seasons.any():
        return has_two_seasons
    from scipy.special import fdtri  # Slow to import, so not at the top.

    first = is_observed.argmax(-1)[..., None]
    phases = np.arange(period)
    earlier, later = (
        xp.take_along_axis(y, xp.minimum(first + phases + lag, y.shape[-1] - 1), -1)
        for lag in (0, period)
    )
    is_paired = xp.isfinite(later - earlier)
    count = is_paired.sum(-1, keepdims=True)

    def compute_mean(values: Tensor) -> Tensor:
        return xp.where(is_paired, values, 0).sum(-1, keepdims=True) / count

    changes = later - earlier
    sums = later + earlier - 2 * compute_mean(changes) * phases / period
    signal, noise = (compute_mean((a - compute_mean(a)) ** 2) for a in (sums, changes))
    freedom = np.maximum(np.arange(period + 1) - 1, 1)
    critical = xp.asarray(fdtri(freedom, freedom, 1 - _SIGNIFICANCE))[count]
    rounding = (16 * xp.finfo(y.dtype).eps) ** 2 * compute_mean(earlier**2 + later**2)
    return has_two_seasons & (signal > critical * noise + rounding)[..., 0]
