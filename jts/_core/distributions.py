"""The distributions that a forecast can have at each step."""

import abc
import functools
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jts._core import boxcox
from jts._core.arrays import Tensor, get_namespace, is_traced

_BISECTION_STEPS = 64


class Distribution(eqx.Module):
    """One univariate distribution for each step. Every leaf begins with the forecast's axes.

    The methods work element by element, and their argument broadcasts with those axes.
    """

    @abc.abstractmethod
    def quantile(self, probability: Tensor) -> Tensor:
        """The smallest value whose `cdf` is at least `probability`."""

    @abc.abstractmethod
    def cdf(self, value: Tensor) -> Tensor:
        """The probability of `value` or less."""


def _get_special_functions(*arrays: Tensor) -> Any:
    if get_namespace(arrays) is not np:
        return jax.scipy.special
    from scipy import special  # Slow to import, so not at the top.

    return special


def compute_normal_score(probability: Tensor, dtype: Any) -> Tensor:
    """The standard normal quantile."""
    return _get_special_functions(probability).ndtri(probability).astype(dtype)


def compute_normal_cdf(deviation: Tensor, std: Tensor) -> Tensor:
    """The normal CDF, which is a step at 0 where `std` is 0."""
    xp, is_degenerate = get_namespace(deviation, std), std == 0
    score = deviation / xp.where(is_degenerate, 1, std)
    return xp.where(is_degenerate, deviation >= 0, _get_special_functions(score).ndtr(score))


class Normal(Distribution):
    """A normal distribution."""

    mean: Float[Tensor, "*shape"]
    variance: Float[Tensor, "*shape"]

    def quantile(self, probability: Tensor) -> Tensor:
        std = get_namespace(self).sqrt(self.variance)
        return self.mean + compute_normal_score(probability, std.dtype) * std

    def cdf(self, value: Tensor) -> Tensor:
        return compute_normal_cdf(value - self.mean, get_namespace(self).sqrt(self.variance))


class TransformedNormal(Distribution):
    """A distribution that is `normal` after a Box-Cox transform.

    The transformed mean can round to `-1 / power`, so deviations are taken from `median` instead.
    """

    normal: Normal
    power: Float[Tensor, "*shape"]
    median: Float[Tensor, "*shape"]

    def _get_origin(self) -> tuple[Normal, Tensor]:
        """The transformed distribution relative to a reference value, and that value."""
        xp = get_namespace(self)
        is_usable = (self.median > 0) & (self.median < xp.inf)
        normal = Normal(xp.where(is_usable, 0, self.normal.mean), self.normal.variance)
        return normal, xp.where(is_usable, self.median, 1)

    def quantile(self, probability: Tensor) -> Tensor:
        normal, reference = self._get_origin()
        return boxcox.inverse_relative(normal.quantile(probability), self.power, reference)

    def cdf(self, value: Tensor) -> Tensor:
        normal, reference = self._get_origin()
        return normal.cdf(boxcox.transform_relative(value, self.power, reference))


class Empirical(Distribution):
    """The distribution of a sample, with its quantiles interpolated as in `numpy.quantile`."""

    values: Float[Tensor, "*shape paths"]

    def quantile(self, probability: Tensor) -> Tensor:
        xp, count = get_namespace(self, probability), self.values.shape[-1]
        values = xp.sort(self.values, -1)
        position = xp.asarray(probability * (count - 1))
        index = xp.floor(position).astype(np.int32)
        low = take_from_last_axis(values, index)
        high = take_from_last_axis(values, xp.minimum(index + 1, count - 1))
        result = xp.where(
            low == high, low, low + (position - index).astype(low.dtype) * (high - low)
        )
        return xp.where(xp.isnan(values[..., -1]), xp.nan, result)  # NaN sorts last.

    def cdf(self, value: Tensor) -> Tensor:
        xp = get_namespace(self, value)
        fraction = (self.values <= value[..., None]).mean(-1, dtype=self.values.dtype)
        return xp.where(xp.isnan(self.values).any(-1) | xp.isnan(value), xp.nan, fraction)


class Quantiles(Distribution):
    """Quantiles at fixed `levels`, joined and extended by lines in the normal score.

    That is exact for a normal distribution. Equal values make a point mass.
    """

    values: Float[Tensor, "*shape levels"]
    levels: tuple[float, ...] = eqx.field(static=True)

    def _get_segment(self, count_below: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The score and value at the start of the line after so many levels, and its slope."""
        xp = get_namespace(self, count_below)
        scores = xp.asarray(compute_normal_score(np.array(self.levels), self.values.dtype))
        index = xp.clip(count_below - 1, 0, len(scores) - 2)
        low = take_from_last_axis(self.values, index)
        high = take_from_last_axis(self.values, index + 1)
        return scores[index], low, (high - low) / (scores[index + 1] - scores[index])

    def quantile(self, probability: Tensor) -> Tensor:
        score, value, slope = self._get_segment(
            (probability[..., None] >= np.array(self.levels)).sum(-1)
        )
        return value + slope * (compute_normal_score(probability, value.dtype) - score)

    def cdf(self, value: Tensor) -> Tensor:
        score, start, slope = self._get_segment((value[..., None] >= self.values).sum(-1))
        return compute_normal_cdf(value - start + score * slope, slope)

    def compute_moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance."""
        first, second = (m.astype(self.values.dtype) for m in _integrate_basis(self.levels))
        mean = (self.values * first).sum(-1)
        deviations = self.values - mean[..., None]
        return mean, (deviations @ second * deviations).sum(-1)


@functools.lru_cache(maxsize=64)
def _integrate_basis(levels: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A quantile is a weighted sum of `values`. These are the first two moments of the weights."""
    scores = np.linspace(-7, 7, 4001)
    density = np.exp(-(scores**2) / 2)
    density /= density.sum()
    weights = Quantiles(np.eye(len(levels)), levels).quantile(
        compute_normal_cdf(scores, 1)[:, None]
    )
    return density @ weights, weights.T * density @ weights


class Censored(Distribution):
    """Another distribution, with the probability below `minimum` moved to it."""

    base: Distribution
    minimum: Float[Tensor, "*shape"]

    def quantile(self, probability: Tensor) -> Tensor:
        return get_namespace(self, probability).maximum(
            self.base.quantile(probability), self.minimum
        )

    def cdf(self, value: Tensor) -> Tensor:
        return get_namespace(self, value).where(value < self.minimum, 0, self.base.cdf(value))


class _AbstractMixture(Distribution):
    """A mixture's quantile lies between those of its components, and is found by bisection."""

    weights: eqx.AbstractVar[Tensor]

    @abc.abstractmethod
    def _compute_component_quantiles(self, probability: Tensor) -> Tensor:
        """The quantile of each component, along a new last axis."""

    def quantile(self, probability: Tensor) -> Tensor:
        if not is_traced(self, probability):
            return self._bisect(probability)
        value = jax.lax.stop_gradient(self)._bisect(jax.lax.stop_gradient(probability))
        # A Newton step of length zero gives the derivative of the root.
        cdf, density = jax.jvp(self.cdf, (value,), (jax.numpy.ones_like(value),))
        error, density = cdf - probability, jax.lax.stop_gradient(density)
        step = (error - jax.lax.stop_gradient(error)) / jax.numpy.where(
            density > 0, density, np.inf
        )
        return value - step.astype(value.dtype)

    def _bisect(self, probability: Tensor) -> Tensor:
        xp = get_namespace(self, probability)
        candidates = self._compute_component_quantiles(probability)
        low = xp.where(self.weights == 0, xp.inf, candidates).min(-1)
        high = xp.where(self.weights == 0, -xp.inf, candidates).max(-1)
        # A point mass at the lower end, such as zero demand, is returned exactly.
        bracket = low, xp.where(self.cdf(low) >= probability, low, high)

        def halve(_: Any, bracket: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            middle = (bracket[0] + bracket[1]) / 2
            is_above = self.cdf(middle) >= probability
            return xp.where(is_above, bracket[0], middle), xp.where(is_above, middle, bracket[1])

        if is_traced(bracket):
            return jax.lax.fori_loop(0, _BISECTION_STEPS, halve, bracket)[1]
        for step in range(_BISECTION_STEPS):
            bracket = halve(step, bracket)
        return bracket[1]


class Mixture(_AbstractMixture):
    """A weighted mixture. A component with weight 0 is ignored, even if it is NaN."""

    components: tuple[Distribution, ...]
    weights: Float[Tensor, "*shape components"]

    def cdf(self, value: Tensor) -> Tensor:
        return compute_weighted_sum(
            self.weights, [component.cdf(value) for component in self.components]
        )

    def _compute_component_quantiles(self, probability: Tensor) -> Tensor:
        quantiles = [component.quantile(probability) for component in self.components]
        return get_namespace(quantiles).stack(quantiles, -1)


class NormalMixture(_AbstractMixture):
    """A mixture of normal distributions, which lie along the last axis of each array."""

    weights: Float[Tensor, "*shape components"]
    means: Float[Tensor, "*shape components"]
    variances: Float[Tensor, "*shape components"]

    def cdf(self, value: Tensor) -> Tensor:
        return (self.weights * Normal(self.means, self.variances).cdf(value[..., None])).sum(-1)

    def _compute_component_quantiles(self, probability: Tensor) -> Tensor:
        return Normal(self.means, self.variances).quantile(probability[..., None])


def compute_weighted_sum(weights: Float[Tensor, "... count"], values: list[Tensor]) -> Tensor:
    """The weighted sum of `values`, without those whose weight is 0."""
    xp = get_namespace(weights, values)
    return (weights * xp.where(weights > 0, xp.stack(values, -1), 0)).sum(-1)


def take_from_last_axis(values: Tensor, index: Tensor) -> Tensor:
    """`values[..., index]` element by element, with broadcasting."""
    xp, rank = get_namespace(values, index), max(values.ndim, index.ndim + 1)
    values, index = (
        a.reshape((1,) * (rank - a.ndim) + a.shape) for a in (values, index[..., None])
    )
    return xp.take_along_axis(values, index, -1)[..., 0]
