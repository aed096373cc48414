"""The distribution of a count whose signal is normal."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, get_namespace, safe_sqrt
from jts._core.distributions import Distribution, compute_normal_cdf
from jts._core.execution import map_series
from jts._core.forecast import Forecast
from jts._core.precision import apply_precision_policy

_HERMITE_NODES, _LEGENDRE_NODES = 48, 16
# The integrals stop where a normal tail or an exponential one has fallen to about 1e-9.
_NORMAL_TAIL, _EXPONENTIAL_TAIL = 6.0, 21.0
# Past this variance a lognormal's mean is above its 99% quantile, so it says nothing about counts.
_MAX_SIGNAL_VARIANCE = (2 * 2.326) ** 2


class CountDistribution(Distribution):
    """A negative binomial, Poisson or binomial count, mixed over a normal signal.

    Attributes:
        signal_mean: The mean of the log of the rate, or of the logit of the probability.
        signal_variance: Its variance.
        exposure: The exposure, or the number of trials.
        dispersion: That of a negative binomial, 0 for a Poisson, or `None` for a binomial.
    """

    signal_mean: Float[Tensor, "*shape"]
    signal_variance: Float[Tensor, "*shape"]
    exposure: Float[Tensor, "*shape"]
    dispersion: Float[Tensor, "*shape"] | None

    def quantile(self, probability: Tensor) -> Tensor:
        return _map_steps(_find_quantile, self, probability, dtype=self._get_forced_dtype())

    def cdf(self, value: Tensor) -> Tensor:
        return _map_steps(_compute_cdf, self, value, dtype=self._get_forced_dtype())

    def _get_forced_dtype(self) -> Any:
        return np.float32 if self.signal_mean.dtype == np.float32 else None


@apply_precision_policy("distribution", "value")
def _map_steps(kernel: Any, distribution: CountDistribution, value: Any, *, dtype: Any) -> Any:
    return map_series(kernel)(distribution=(distribution, 0), value=(value, 0))


def build_distribution(family: Any, mean: Tensor, variance: Tensor, exposure: Tensor) -> Any:
    """The counts of `family`, from arrays whose last axis is time."""
    dispersion = getattr(family, "dispersion", np.zeros((), mean.dtype))[..., None]
    arrays = mean, variance, exposure, dispersion
    *arrays, dispersion = get_namespace(arrays).broadcast_arrays(*arrays)  # type: ignore[assignment]
    return CountDistribution(*arrays, None if family.is_bounded else dispersion)  # type: ignore


def build_count_forecast(distribution: CountDistribution) -> Forecast:
    mean, median, variance = map_series(_summarize_step)(distribution=(distribution, 0))
    return Forecast(mean, median, variance, distribution=distribution)


def _summarize_step(distribution: CountDistribution) -> tuple[Array, Array, Array]:
    mean, variance = compute_moments(distribution)
    if distribution.dispersion is not None:
        is_diverged = (distribution.signal_variance > _MAX_SIGNAL_VARIANCE) & (mean > 1)
        mean, variance = (jnp.where(is_diverged, jnp.inf, part) for part in (mean, variance))
    return mean, _find_quantile(distribution, jnp.full_like(mean, 0.5)), variance


def _replace_undefined(distribution: CountDistribution) -> tuple[CountDistribution, Array]:
    """A distribution with finite derivatives, and 0 or NaN to add to its results."""
    leaves = jax.tree.leaves(distribution)
    is_defined = jnp.isfinite(sum(leaves)) & (distribution.exposure >= 0)
    defined = jax.tree.map(lambda leaf: jnp.where(is_defined, leaf, 1), distribution)
    return defined, jnp.where(is_defined, jnp.zeros_like(leaves[0]), jnp.nan)


def compute_moments(distribution: CountDistribution) -> tuple[Array, Array]:
    """The mean and variance. An undetermined signal gives a NaN mean and an infinite variance."""
    is_undetermined = jnp.isinf(distribution.signal_variance)
    counts, nan_if_undefined = _replace_undefined(distribution)
    exposure = counts.exposure
    if counts.dispersion is not None:
        mean = exposure * jnp.exp(counts.signal_mean + counts.signal_variance / 2)
        excess = counts.dispersion + (1 + counts.dispersion) * jnp.expm1(counts.signal_variance)
        variance = mean + excess * mean**2
    else:
        nodes, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_NODES)
        nodes, weights = (a.astype(exposure.dtype) for a in (nodes, weights / weights.sum()))
        deviations = safe_sqrt(counts.signal_variance)[..., None] * nodes
        probabilities = jax.nn.sigmoid(counts.signal_mean[..., None] + deviations)
        probability = jnp.sum(weights * probabilities, -1)
        excess = jnp.sum(weights * (probabilities - probability[..., None]) ** 2, -1)
        mean = exposure * probability
        variance = mean * (1 - probability) + exposure * (exposure - 1) * excess
    return mean + nan_if_undefined, jnp.where(is_undetermined, jnp.inf, variance + nan_if_undefined)


def _compute_cdf(distribution: CountDistribution, value: Array) -> Array:
    """A count is at most k if its signal is below a threshold: the logit of a beta variable."""
    counts, nan_if_undefined = _replace_undefined(distribution)
    is_binomial = counts.dispersion is None
    is_certain = (counts.exposure == 0) | (value >= (counts.exposure if is_binomial else jnp.inf))
    count = jnp.where(is_certain | (value < 0), 0, jnp.floor(value))
    exposure = jnp.where(counts.exposure == 0, 1, counts.exposure)
    shape = exposure - count if counts.dispersion is None else 1 / (counts.dispersion + 1e-18)
    margin = jnp.log((count + 1) / (shape if is_binomial else exposure)) - counts.signal_mean
    cdf = _integrate_threshold(count + 1, shape, margin, safe_sqrt(counts.signal_variance))
    return jnp.where(value < 0, 0, jnp.where(is_certain, 1, cdf)) + nan_if_undefined


def _integrate_threshold(alpha: Array, beta: Array, margin: Array, std: Array) -> Array:
    """`P(std * normal < margin + t)`, where `t` is the logit of Beta(alpha, beta) less its mode.

    Either variable can be far narrower than the other. So the Gauss-Legendre panels end at the mode
    of `t` and around the step of the normal CDF, in a coordinate that compresses long tails.
    """
    sign = jnp.where(alpha <= beta, 1, -1).astype(margin.dtype)  # Puts the longer tail on the left.
    alpha, beta = jnp.where(sign > 0, alpha, beta), jnp.where(sign > 0, beta, alpha)
    total, width = alpha + beta, jnp.sqrt(1 / alpha + 1 / beta)
    low = -_NORMAL_TAIL * width - _EXPONENTIAL_TAIL / alpha
    high = jnp.minimum(_NORMAL_TAIL * width + _EXPONENTIAL_TAIL / beta, 2 * _EXPONENTIAL_TAIL)
    # One fixed-point step towards where the log-density below reaches the tail tightens that bound.
    high = jnp.log1p(jnp.expm1((_EXPONENTIAL_TAIL + alpha * high) / total) * total / alpha)
    left, middle, right = (
        jnp.clip(side * _NORMAL_TAIL * std - sign * margin, low, high) for side in (-1, 0, 1)
    )
    inner = jnp.minimum(left, 0), jnp.clip(0, left, middle), jnp.clip(0, middle, right)
    scale = jnp.minimum(width, 1)
    ends = jnp.arcsinh(jnp.stack([low, *inner, jnp.maximum(right, 0), high]) / scale)[:, None]
    nodes, weights = (a.astype(std.dtype) for a in np.polynomial.legendre.leggauss(_LEGENDRE_NODES))
    lengths = ends[1:] - ends[:-1]
    growth = jnp.exp(ends[:-1] + lengths * (nodes + 1) / 2)
    points = scale * (growth - 1 / growth) / 2
    log_density = alpha * points - total * jnp.log1p(alpha / total * jnp.expm1(points))
    masses = lengths * weights * (growth + 1 / growth) * jnp.exp(log_density)
    return jnp.sum(masses * compute_normal_cdf(margin + sign * points, std)) / jnp.sum(masses)


def _find_quantile(distribution: CountDistribution, probability: Array) -> Array:
    """Step from a guess, twice as far each time, until bisection is faster."""
    distribution, probability = jax.lax.stop_gradient((distribution, probability))
    counts, nan_if_undefined = _replace_undefined(distribution)
    is_binomial = counts.dispersion is None
    score = jax.scipy.special.ndtri(probability)
    signal = counts.signal_mean + score * jnp.sqrt(counts.signal_variance)
    high = counts.exposure if is_binomial else jnp.full_like(signal, jnp.inf)
    guess = counts.exposure * (jax.nn.sigmoid if is_binomial else jnp.exp)(signal)
    guess = jnp.minimum(jnp.floor(guess), high - 1)

    def narrow_bracket(carry: Any) -> Any:
        low, trial, high, stride = carry
        is_above = _compute_cdf(counts, trial) >= probability
        low, high = jnp.where(is_above, low, trial), jnp.where(is_above, trial, high)
        middle = jnp.floor((low + high) / 2)
        lower, higher = jnp.maximum(high - stride, middle), jnp.minimum(low + stride, middle)
        return low, jnp.where(is_above, lower, higher), high, 2 * stride

    _, trial, high, _ = jax.lax.while_loop(
        lambda carry: (carry[0] < carry[1]) & (carry[1] < carry[2]),
        narrow_bracket,
        (jnp.full_like(guess, -1), guess, high, jnp.ceil(jnp.sqrt(jnp.maximum(guess, 1)))),
    )
    # A guess that is too large for the dtype to count from stands for the quantile.
    return jnp.where(jnp.isinf(high), trial, high) + nan_if_undefined
