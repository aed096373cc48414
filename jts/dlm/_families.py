"""Observation families for counts, each of which takes the place of `Noise`.

The other components add up to the signal: the logarithm of a rate, or the logit of a probability.
"""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor, check_integer, check_number, get_namespace
from jts._core.constraints import positive
from jts._core.parameters import parameter
from jts.dlm._model import Component, check_range

_MIN_STIRLING_COUNT = 30


class Slopes(NamedTuple):
    """The derivative of a log-probability in the signal, and minus its second derivative."""

    gradient: Array
    weight: Array


class Family(Component):
    """The distribution of a count given the signal, whose logarithm is concave in the signal.

    Attributes:
        exposure: The exposure or the number of trials at every step, or `"x"` for a column of `x`.
    """

    exposure: eqx.AbstractVar[float | str]
    is_family: ClassVar[bool] = True
    is_bounded: ClassVar[bool] = False

    @property
    def size(self) -> int:
        return 0

    @property
    def column_count(self) -> int:
        return int(self.exposure == "x")

    def compute_log_prob(self, y: Array, signal: Array, exposure: Array) -> Array:
        return _compute_poisson_log_prob(y, signal + jnp.log(exposure))

    def compute_slopes(self, y: Array, signal: Array, exposure: Array) -> Slopes:
        mean = jnp.exp(signal + jnp.log(exposure))
        return Slopes(y - mean, mean)

    @np.errstate(invalid="ignore")
    def find_impossible_counts(self, y: Tensor, exposure: Tensor) -> Bool[Tensor, "*shape"]:
        """The counts that no signal could produce. A NaN is missing, and so is not impossible."""
        is_valid = (y >= 0) & (y % 1 == 0) & (exposure > 0) & (exposure < np.inf)
        if self.is_bounded:
            is_valid &= (y <= exposure) & (exposure % 1 == 0)
        xp = get_namespace(y, exposure)
        return ~(is_valid | xp.isnan(y) | xp.isnan(exposure) | ((exposure == 0) & (y == 0)))

    def estimate_signal(self, y: Array, exposure: Array) -> Array:
        """A finite estimate from each count alone."""
        return jnp.log((y + 0.5) / (exposure - y + 0.5 if self.is_bounded else exposure))


class Poisson(Family):
    """Counts with mean and variance `exposure * exp(signal)`.

    Args:
        exposure: One number, or `"x"` to read it at each step from the next column of `x`.
    """

    exposure: float | str = eqx.field(static=True)  # type: ignore[misc]
    name: str = eqx.field(static=True)

    def __init__(self, *, exposure: float | str = 1.0, name: str = "poisson") -> None:
        self.exposure, self.name = _check_exposure(exposure, "exposure"), name


class NegativeBinomial(Family):
    """Counts with mean `mu = exposure * exp(signal)` and variance `mu + dispersion * mu**2`.

    Args:
        dispersion: `fit` estimates it. At 0 the counts are Poisson.
        exposure: One number, or `"x"` to read it at each step from the next column of `x`.
    """

    dispersion: Float[Tensor, "*batch"] = parameter(positive)
    exposure: float | str = eqx.field(static=True)  # type: ignore[misc]
    name: str = eqx.field(static=True)

    def __init__(
        self, dispersion: Any = 1.0, *, exposure: float | str = 1.0, name: str = "negative_binomial"
    ) -> None:
        self.dispersion, self.name = dispersion, name
        self.exposure = _check_exposure(exposure, "exposure")

    def __check_init__(self) -> None:
        check_range(self.dispersion, "dispersion", 0, np.inf, closed=True)

    def _compute_shape(self, like: Array) -> Array:
        """The reciprocal of the dispersion, which stays finite at the Poisson limit."""
        return 1 / (self.dispersion + float(jnp.finfo(like.dtype).eps) ** 0.75)

    def compute_log_prob(self, y: Array, signal: Array, exposure: Array) -> Array:
        shape = self._compute_shape(signal)
        logit = signal + jnp.log(exposure) - jnp.log(shape)
        return _compute_binomial_log_prob(y, shape, logit) - jnp.log1p(y / shape)

    def compute_slopes(self, y: Array, signal: Array, exposure: Array) -> Slopes:
        shape = self._compute_shape(signal)
        return _compute_binomial_slopes(y, shape, signal + jnp.log(exposure) - jnp.log(shape))


class Binomial(Family):
    """The number of successes in `trials`, each with probability `sigmoid(signal)`.

    Args:
        trials: One integer, or `"x"` to read it at each step from the next column of `x`.
    """

    trials: float | str = eqx.field(static=True)
    name: str = eqx.field(static=True)
    is_bounded: ClassVar[bool] = True

    def __init__(self, trials: int | str = 1, *, name: str = "binomial") -> None:
        self.trials, self.name = _check_exposure(trials, "trials"), name
        if self.trials != "x":
            check_integer(trials, "trials", 1)

    @property  # type: ignore[misc]
    def exposure(self) -> float | str:  # type: ignore[override]
        return self.trials

    def compute_log_prob(self, y: Array, signal: Array, exposure: Array) -> Array:
        return _compute_binomial_log_prob(y, exposure - y, signal)

    def compute_slopes(self, y: Array, signal: Array, exposure: Array) -> Slopes:
        return _compute_binomial_slopes(y, exposure - y, signal)


def _check_exposure(value: Any, name: str) -> float | str:
    if isinstance(value, str) and value == "x":
        return value
    if isinstance(value, str) or np.ndim(value) or isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} must be one Python number or 'x'. For values that vary, pass {name}='x', and "
            "give them as a column of x."
        )
    return check_number(value, name, ends="()")


def _compute_stirling_error(count: Array) -> Array:
    """`log(count!) - count * log(count) + count`, for a positive count."""
    large = jnp.maximum(count, _MIN_STIRLING_COUNT - 1)
    small, inverse = jnp.minimum(count, _MIN_STIRLING_COUNT + 1), 1 / large
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    return jnp.where(
        count < _MIN_STIRLING_COUNT,
        jax.lax.lgamma(small + 1) - small * jnp.log(small) + small,
        jnp.log(2 * np.pi * large) / 2 + series,
    )


def _compute_poisson_log_prob(y: Array, log_mean: Array) -> Array:
    """In terms of `log(mean / y)`, since the usual terms cancel for large counts (Loader 2000)."""
    count = jnp.where(y == 0, 1, y)
    log_ratio = log_mean - jnp.log(count)
    log_prob = -count * (jnp.expm1(log_ratio) - log_ratio) - _compute_stirling_error(count)
    return jnp.where(y == 0, -jnp.exp(log_mean), log_prob)


def _compute_binomial_log_prob(successes: Array, failures: Array, logit: Array) -> Array:
    """A binomial is two independent Poisson counts, given their total."""
    log_total = jnp.log(total := successes + failures)
    return (
        _compute_poisson_log_prob(successes, log_total + jax.nn.log_sigmoid(logit))
        + _compute_poisson_log_prob(failures, log_total + jax.nn.log_sigmoid(-logit))
        + _compute_stirling_error(total)
    )


def _compute_binomial_slopes(successes: Array, failures: Array, logit: Array) -> Slopes:
    probability, complement = jax.nn.sigmoid(logit), jax.nn.sigmoid(-logit)
    gradient = successes * complement - failures * probability
    return Slopes(gradient, (successes + failures) * probability * complement)
