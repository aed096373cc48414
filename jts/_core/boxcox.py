"""The Box-Cox transform and the moments of a normal variable taken back through it."""

import numpy as np

from jts._core.arrays import Tensor, get_namespace

_QUADRATURE_POINTS = 32


def transform(y: Tensor, power: Tensor) -> Tensor:
    """`(y**power - 1) / power`, or `log(y)` at power 0. NaN stays NaN.

    A value outside the domain becomes -inf, so that it marks its series invalid and is not
    mistaken for a missing one. Power 1 is only a shift, so its domain is every number.
    """
    xp = get_namespace(y, power)
    is_positive = y > 0
    log_y = xp.log(xp.where(is_positive, y, 1))
    divisor = xp.where(power == 0, 1, power)
    # The second-order term is zero, but gives the right derivative in the power.
    value = xp.where(power == 0, log_y + power * log_y**2 / 2, xp.expm1(power * log_y) / divisor)
    edge = xp.where(power == 1, y - 1, xp.where((y == 0) & (power > 0), -1 / divisor, -xp.inf))
    return xp.where(is_positive, value, xp.where(xp.isnan(y), y, edge))


def inverse(z: Tensor, power: Tensor) -> Tensor:
    """The inverse of `transform`. Past the end of its range it is 0, or inf at a negative power."""
    xp = get_namespace(z, power)
    is_missing = xp.isnan(z)
    z = xp.where(is_missing, 0, z)
    is_out_of_range = power * z <= -1
    divisor = xp.where(power == 0, 1, power)
    # As in `transform`, the second-order term is there for its derivative in the power.
    near_log = z - power * xp.where(xp.isinf(z), 0, z) ** 2 / 2
    log_y = xp.where(
        power == 0, near_log, xp.log1p(xp.where(is_out_of_range, 0, power * z)) / divisor
    )
    edge = xp.where(power == 1, z + 1, xp.where(power > 0, 0, xp.inf))
    return xp.where(is_missing, xp.nan, xp.where(is_out_of_range, edge, xp.exp(log_y)))


def choose_reference(y: Tensor) -> Tensor:
    """Each series' largest magnitude, or 1, as a `reference` that keeps its last axis."""
    xp = get_namespace(y)
    largest = xp.where(xp.isfinite(y), xp.abs(y), 0).max(-1, keepdims=True, initial=0)
    return xp.where(largest > 0, largest, 1)


def transform_relative(y: Tensor, power: Tensor, reference: Tensor) -> Tensor:
    """`transform(y) - transform(reference)`, which keeps its digits where `y**power` is tiny."""
    values = transform(y / reference, power)
    xp = get_namespace(values)
    is_finite = xp.isfinite(values)  # NaN must not reach the derivative in the power.
    return xp.where(is_finite, xp.where(is_finite, values, 0) * reference**power, values)


def _split_transform(reference: Tensor, power: Tensor) -> tuple[Tensor, Tensor]:
    """`transform(reference)` as a sum, whose first term is its limit `-1 / power` or 0."""
    xp = get_namespace(reference, power)
    is_near_limit = reference**power < 0.5
    limit = xp.where(is_near_limit, -1 / xp.where(is_near_limit, power, 1), 0)
    return limit, xp.where(is_near_limit, -limit * reference**power, transform(reference, power))


def to_relative(z: Tensor, power: Tensor, reference: Tensor) -> Tensor:
    """`z - transform(reference)`, with no rounding error where both are near `-1 / power`."""
    limit, rest = _split_transform(reference, power)
    return (z - limit) - rest


def from_relative(z: Tensor, power: Tensor, reference: Tensor) -> Tensor:
    """The inverse of `to_relative`."""
    limit, rest = _split_transform(reference, power)
    return (z + rest) + limit


def inverse_relative(z: Tensor, power: Tensor, reference: Tensor) -> Tensor:
    """The inverse of `transform_relative`."""
    xp = get_namespace(z, power, reference)
    is_missing = xp.isnan(z)
    values = reference * inverse(xp.where(is_missing, 0, z) / reference**power, power)
    return xp.where(is_missing, xp.nan, values)


def compute_moments(mean: Tensor, variance: Tensor, power: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of `inverse(z, power)` for a normal `z`.

    At a negative power they do not exist, and their second-order expansions stand in.
    """
    xp = get_namespace(mean, variance, power)
    median = inverse(mean, power)
    # Quadrature about the median keeps a small variance from cancelling.
    nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
    nodes, weights = nodes.astype(mean.dtype), (weights / weights.sum()).astype(mean.dtype)
    points = mean[..., None] + xp.sqrt(variance)[..., None] * nodes
    deviations = inverse(points, xp.maximum(power, 0)[..., None])
    deviations = deviations - inverse(mean, xp.maximum(power, 0))[..., None]
    bias = (weights * deviations).sum(-1)
    result_variance = (weights * (deviations - bias[..., None]) ** 2).sum(-1)

    relative = variance / xp.where(power < 0, 1 + power * mean, 1) ** 2
    bias = xp.where(power < 0, median * relative * (1 - power) / 2, bias)
    result_variance = xp.where(power < 0, median**2 * relative, result_variance)
    return median + bias, result_variance
