"""The methods of inference, and how the Gaussian ones linearise a function."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts._core.arrays import (
    check_choice,
    check_integer,
    check_number,
    safe_reciprocal,
    safe_sqrt,
)
from jts._core.ldl import factorize_ldl, factorize_unrolled
from jts.kalman.engine import get_diagonal, get_rounding_tolerance, matmul

_MAX_UNROLLED_STATES = 5


class Moments(NamedTuple):
    """A normal distribution of the state."""

    mean: Float[Array, "n"]
    cov: Float[Array, "n n"]


class Linearization(NamedTuple):
    """`function(state)` is about `value + matrix @ (state - mean)`, plus an error."""

    value: Float[Array, "m"]
    matrix: Float[Array, "m n"]
    error_cov: Float[Array, "m m"] | float = 0.0


def materialize(values: Array) -> Array:
    """The identity, as a division by 1, which XLA computes once and stores.

    XLA copies cheaper operations, `sin` among them, into each consumer. A filter would then
    evaluate the user's functions many times a step. `optimization_barrier` does not prevent that.
    """
    return values / jnp.where(jnp.isnan(values), 2, 1).astype(values.dtype)


def drop_indefinite_entries(cov: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Zero each entry that no covariance can have, as rounding leaves after an exact observation.

    A factorisation would divide such an entry by a far smaller variance, which gives huge slopes.
    """
    std = jnp.sqrt(jnp.maximum(get_diagonal(cov), 0))
    return jnp.where(jnp.abs(cov) > 2 * std[:, None] * std, 0, cov)


@dataclasses.dataclass(frozen=True)
class Extended:
    """The extended Kalman filter and smoother, which use each function's Jacobian at the mean.

    Attributes:
        iterations: How many times to linearise. Above 1, the filter linearises `observation` again
            at the updated state, and the smoother both functions at the smoothed states. These
            are Gauss-Newton steps towards the posterior mode.
    """

    iterations: int = 1

    def __post_init__(self) -> None:
        check_integer(self.iterations, "iterations", 1)

    def linearize(self, function: Callable[[Array], Array], point: Moments) -> Linearization:
        """The first-order Taylor expansion at `point.mean`."""
        matrix, value = jax.jacfwd(lambda state: (function(state),) * 2, has_aux=True)(point.mean)
        return Linearization(materialize(value), materialize(matrix))


@dataclasses.dataclass(frozen=True)
class Unscented:
    """The unscented Kalman filter and smoother, which evaluate each function at `2n + 1` points.

    Attributes:
        iterations: As in `Extended`, with the points drawn from the updated or smoothed
            distribution. This is posterior linearisation.
        alpha: The points lie `alpha * sqrt(n + kappa)` standard deviations from the mean.
        beta: Added to the centre's weight in covariances. 2 suits a normal state.
        kappa: See `alpha`. With `alpha=1, beta=0, kappa=0` this is the cubature filter.
    """

    iterations: int = 1
    alpha: float = 1.0
    beta: float = 2.0
    kappa: float = 0.0

    def __post_init__(self) -> None:
        check_integer(self.iterations, "iterations", 1)
        for name, low in (("alpha", 0), ("beta", -jnp.inf), ("kappa", -jnp.inf)):
            object.__setattr__(self, name, check_number(getattr(self, name), name, low, ends="()"))

    def linearize(self, function: Callable[[Array], Array], point: Moments) -> Linearization:
        """The regression of the function's values on the sigma points of `point`."""
        size = len(point.mean)
        if size + self.kappa <= 0 or self.beta * size + self.alpha**2 * self.kappa < 0:
            raise ValueError(
                f"method={self} can give negative variances with n={size} states. It needs "
                "n + kappa > 0 and n * beta + alpha**2 * kappa >= 0."
            )
        point = Moments(materialize(point.mean), drop_indefinite_entries(materialize(point.cov)))
        radius = self.alpha * (size + self.kappa) ** 0.5
        tolerances = get_rounding_tolerance(point.cov) * jnp.abs(get_diagonal(point.cov))
        factorize: Any = factorize_unrolled if size <= _MAX_UNROLLED_STATES else factorize_ldl
        lower, inverse_lower, pivots = factorize(point.cov, tolerances=tolerances)
        distances = radius * safe_sqrt(jnp.where(pivots <= tolerances, 0, pivots))
        offsets = (lower * distances).T
        points = point.mean + jnp.vstack([jnp.zeros_like(point.mean), offsets, -offsets])
        values = materialize(jax.vmap(function)(points)).T
        centre, above, below = values[:, 0], values[:, 1 : size + 1], values[:, size + 1 :]
        slopes = (above - below) * safe_reciprocal(2 * distances)
        # Second differences avoid the large weights of opposite sign that a small `alpha` gives.
        curvatures = ((above + below) / 2 - centre[:, None]) / radius
        shift = curvatures.sum(1) / radius
        error_cov = matmul(curvatures, curvatures.T)
        error_cov += (self.beta - self.alpha**2) * shift[:, None] * shift
        return Linearization(centre + shift, matmul(slopes, inverse_lower), error_cov)


@dataclasses.dataclass(frozen=True)
class Particle:
    """The bootstrap particle filter, with systematic resampling. A call with it needs a `key`.

    Attributes:
        count: The number of particles.
        resample_threshold: Resample when the effective sample size falls below this fraction of
            `count`. 1 resamples after every observation, and 0 never does.
    """

    count: int = 1000
    resample_threshold: float = 0.5

    def __post_init__(self) -> None:
        check_integer(self.count, "count", 1)
        threshold = check_number(self.resample_threshold, "resample_threshold", 0, 1, ends="[]")
        object.__setattr__(self, "resample_threshold", threshold)


GaussianMethod = Extended | Unscented
Method = GaussianMethod | Particle
_METHODS_BY_NAME: dict[str, Method] = {
    "extended": Extended(),
    "unscented": Unscented(),
    "iterated": Extended(iterations=10),
    "particle": Particle(),
}


def parse_method(method: Any) -> Method:
    if isinstance(method, Method):
        return method
    return _METHODS_BY_NAME[check_choice(method, "method", tuple(_METHODS_BY_NAME))]
