"""The distribution of one step's demand."""

from jaxtyping import Float

from jts._core.arrays import Tensor, get_namespace
from jts._core.distributions import Distribution, compute_normal_cdf, compute_normal_score


class HurdleLogNormal(Distribution):
    """Exactly zero, or with `probability` a log-normal size.

    Attributes:
        probability: The probability of a positive value.
        size: The median of the positive values.
        log_std: The standard deviation of their logarithm. At 0 they all equal `size`.
    """

    probability: Float[Tensor, "*shape"]
    size: Float[Tensor, "*shape"]
    log_std: Float[Tensor, "*shape"]

    def quantile(self, probability: Tensor) -> Tensor:
        xp = get_namespace(self, probability)
        tail = (1 - probability).astype(self.size.dtype)
        is_zero = tail >= self.probability
        tail = xp.where(is_zero, 0.5, tail / xp.where(is_zero, 1, self.probability))
        size = self.size * xp.exp(-self.log_std * compute_normal_score(tail, self.size.dtype))
        return xp.where(is_zero, 0, size)

    def cdf(self, value: Tensor) -> Tensor:
        xp = get_namespace(self, value)
        ratio = xp.where(value <= 0, 1, value) / xp.where(self.size == 0, 1, self.size)
        size_cdf = xp.where(value <= 0, 0, compute_normal_cdf(xp.log(ratio), self.log_std))
        return ~(value < 0) * (1 - self.probability * (1 - size_cdf))
