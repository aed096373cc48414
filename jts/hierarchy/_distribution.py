"""The distribution of a reconciled forecast."""

import equinox as eqx
from jaxtyping import Float

from jts._core.arrays import Tensor, get_namespace, safe_sqrt
from jts._core.distributions import Distribution, Normal
from jts._core.forecast import Forecast


class Rescaled(Distribution):
    """`base`, moved and stretched to the mean and variance of `normal`, so that it keeps its skew.

    Attributes:
        scale: The ratio of the standard deviations. Where it is 0, the distribution is `normal`.
        nonnegative: Whether the probability below zero is moved to zero.
    """

    base: Distribution
    base_mean: Float[Tensor, "*shape"]
    scale: Float[Tensor, "*shape"]
    normal: Normal
    nonnegative: bool = eqx.field(static=True)

    def quantile(self, probability: Tensor) -> Tensor:
        xp = get_namespace(self, probability)
        deviation = xp.where(self.scale > 0, self.base.quantile(probability) - self.base_mean, 0)
        value = self.normal.mean + self.scale * deviation
        value = xp.where(self.scale > 0, value, self.normal.quantile(probability))
        return xp.maximum(value, 0) if self.nonnegative else value

    def cdf(self, value: Tensor) -> Tensor:
        xp = get_namespace(self, value)
        deviation = (value - self.normal.mean) / xp.where(self.scale > 0, self.scale, 1)
        probability = xp.where(
            self.scale > 0, self.base.cdf(self.base_mean + deviation), self.normal.cdf(value)
        )
        return xp.where(value < 0, 0, probability) if self.nonnegative else probability


def rescale_forecast(
    base: Forecast, mean: Tensor, variance: Tensor, nonnegative: bool, status: Tensor
) -> Forecast:
    """A forecast of this `mean` and `variance`, with the shape of `base`."""
    xp, distribution = get_namespace(base, mean, variance), base.get_distribution()
    if isinstance(distribution, Normal) and not nonnegative:
        return Forecast(mean, mean, variance, confirmed_status=status)
    has_shape = xp.isfinite(base.mean) & xp.isfinite(base.variance) & (base.variance > 0)
    scale = safe_sqrt(xp.where(has_shape, variance / xp.where(has_shape, base.variance, 1), 0))
    median = mean + scale * xp.where(has_shape, base.median - base.mean, 0)
    rescaled = Rescaled(distribution, base.mean, scale, Normal(mean, variance), nonnegative)
    median = xp.maximum(median, 0) if nonnegative else median
    return Forecast(mean, median, variance, distribution=rescaled, confirmed_status=status)
