"""The Box-Cox transform, and the choice of its power."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jts._core import boxcox
from jts._core.arrays import (
    Tensor,
    as_float,
    check_choice,
    check_integer,
    check_number,
    get_namespace,
    safe_divide,
    to_host,
)
from jts._core.derivatives import forbid_derivatives
from jts._core.execution import get_batch_shape, map_series, mark_light
from jts._core.inputs import check_series
from jts._core.precision import apply_precision_policy
from jts._core.standardize import get_relative_noise, standardize
from jts.stats._inputs import prepare_panel

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_TOLERANCE = 1e-5
# A zero goes to -1 / power, so a smaller power would make it a huge outlier.
_MIN_POWER_WITH_ZEROS = 0.25


@apply_precision_policy("y", "power")
def box_cox(
    y: Float[Tensor, "*batch time"], power: Any, *, dtype: Any = None
) -> Float[Tensor, "*batch time"]:
    """`(y**power - 1) / power`, or `log(y)` at power 0, with one power or one for each series.

    A value outside the domain becomes -inf, so that it is not mistaken for a missing one.

    >>> jts.stats.box_cox([1, 4, 9], 0.5)
    array([0., 2., 4.])
    """
    return _apply_transform(boxcox.transform, y, power)


@apply_precision_policy("y", "power")
def inverse_box_cox(
    y: Float[Tensor, "*batch time"], power: Any, *, dtype: Any = None
) -> Float[Tensor, "*batch time"]:
    """Undo `box_cox`. This takes a median to a median, but not a mean to a mean."""
    return _apply_transform(boxcox.inverse, y, power)


def _apply_transform(function: Any, y: Tensor, power: Tensor) -> Tensor:
    check_series(y)
    get_batch_shape(y=(y, 1), power=(power, 0))
    with np.errstate(all="ignore"):
        return function(y, power[..., None])


@apply_precision_policy("y")
def box_cox_lambda(
    y: Float[Tensor, "*batch time"],
    period: int = 1,
    *,
    lower: float = -1,
    upper: float = 2,
    dtype: Any = None,
) -> Float[Tensor, "*batch"]:
    """The Box-Cox power that best stabilises each series' variance, as R's `BoxCox.lambda`.

    Guerrero's (1993) method cuts the series into seasons (pairs, at period 1), and minimises the
    coefficient of variation of `sd / mean**(1 - power)` across them.

    The power is at least 0.25 for a series that holds a zero. It is 1, an affine map, where
    the data do not identify it: at most two seasons, no variation, or a negative
    or infinite value.

    Args:
        y: Series.
        period: The number of steps in a season.
        lower: The smallest power to consider.
        upper: The largest.
        dtype: The precision to compute in.
    """
    period = check_integer(period, "period", 1)
    lower, upper = (
        check_number(end, name, -math.inf, ends="()")
        for name, end in {"lower": lower, "upper": upper}.items()
    )
    if lower >= upper:
        raise ValueError(f"lower must be below upper, got {lower} and {upper}.")
    run = map_series(_choose_power, period=period, lower=lower, upper=upper)
    return run(y=(prepare_panel(y, dtype, center=False), 1))


@mark_light
def _choose_power(y: Tensor, *, period: int, lower: float, upper: float) -> Tensor:
    y = jax.lax.stop_gradient(y)
    sample, noise = standardize(y), get_relative_noise(y.dtype)
    length = len(y) - jnp.argmax(sample.is_observed)
    group_size = max(period, 2)
    group_count = len(y) // group_size
    if group_count < 2:
        return jnp.asarray(min(max(1, lower), upper), y.dtype)

    def split_groups(values: Tensor) -> Tensor:
        return values[-group_count * group_size :].reshape(group_count, group_size)

    is_observed = split_groups(sample.is_observed)
    values = jnp.where(is_observed, split_groups(y) / sample.scale, 0)
    count = is_observed.sum(1).astype(y.dtype)
    mean = safe_divide(values.sum(1), count)
    deviation = jnp.where(is_observed, values - mean[:, None], 0)
    sd = jnp.sqrt(safe_divide((deviation**2).sum(1), count - 1))
    is_usable = (count > 1) & (mean > 0) & (jnp.arange(group_count)[::-1] < length // group_size)
    sd = jnp.where(is_usable & (sd > noise * mean), sd, 0)
    log_mean = jnp.log(jnp.where(is_usable, mean, 1))
    log_sd = jnp.log(sd)

    def compute_variation(power: Tensor) -> Tensor:
        log_ratio = log_sd + (power - 1) * log_mean
        ratio = jnp.exp(log_ratio - log_ratio.max())
        average = ratio.sum() / is_usable.sum().astype(y.dtype)
        return jnp.sum(jnp.where(is_usable, ratio - average, 0) ** 2) / average**2

    lower_with_zeros = min(max(lower, _MIN_POWER_WITH_ZEROS), upper)
    start = jnp.where(jnp.any(y == 0), lower_with_zeros, lower).astype(y.dtype)
    steps = max(1, math.ceil(math.log(_TOLERANCE / (upper - lower), _GOLDEN_RATIO)))
    power = _search_golden_section(compute_variation, start, jnp.full_like(start, upper), steps)
    # If all groups have the same mean, the objective does not depend on the power.
    maximum = jnp.max(jnp.where(sd > 0, log_mean, -jnp.inf))
    is_identified = maximum - jnp.min(jnp.where(sd > 0, log_mean, jnp.inf)) > 8 * noise
    is_identified &= (length > 2 * period) & ~sample.is_invalid & ~jnp.any(y < 0)
    return jnp.where(is_identified, power, min(max(1, lower), upper))


def _search_golden_section(function: Any, lower: Tensor, upper: Tensor, steps: int) -> Tensor:
    """Minimise on an interval. `near` and `far` are its ends, and `best` is closer to `near`."""

    def shrink_interval(_: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        near, far, best, best_value = state
        trial = near + _GOLDEN_RATIO * (far - near)
        value = function(trial)
        is_better = value < best_value
        outcomes = (best, far, trial, value), (trial, near, best, best_value)
        return tuple(jnp.where(is_better, new, old) for new, old in zip(*outcomes, strict=True))

    best = upper - _GOLDEN_RATIO * (upper - lower)
    return jax.lax.fori_loop(0, steps, shrink_interval, (lower, upper, best, function(best)))[2]


def choose_box_cox(box_cox: Any, y: Tensor, period: int, dtype: Any) -> Tensor:
    """The power for each series, or `None` for no transform."""
    if box_cox is None:
        return None
    if isinstance(box_cox, bool):
        raise TypeError("box_cox must be a power (0 is the log), 'auto' or None, not a boolean.")
    if not isinstance(box_cox, str):
        return to_host(as_float(box_cox, "box_cox")).astype(dtype)
    check_choice(box_cox, "box_cox", ("auto",))

    y = forbid_derivatives(y, "box_cox='auto'", "Pass each series' power as box_cox.")
    # A negative power bounds the transformed series, so its upper intervals can be infinite.
    power = to_host(box_cox_lambda(y, period, lower=0, upper=2, dtype=dtype))
    return get_namespace(power).nan_to_num(power, nan=1).astype(dtype)
