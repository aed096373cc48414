"""Measures of forecast accuracy. Each averages over the last axis."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, check_integer, check_number, get_namespace, safe_sqrt
from jts._core.execution import get_batch_shape
from jts._core.forecast import Forecast
from jts._core.inputs import check_series
from jts._core.precision import apply_precision_policy
from jts._core.standardize import get_relative_noise

Steps = Float[Tensor, "*batch horizon"]
Score = Float[Tensor, "*batch"]

_CRPS_NODE_COUNT = 64


@apply_precision_policy("actual", "forecast")
def mae(actual: Steps, forecast: Steps, *, dtype: Any = None) -> Score:
    """The mean absolute error.

    In every measure, a step whose `actual` is NaN is left out. A NaN forecast of a known value
    makes the score NaN, so that a failed forecast cannot look like a good one.
    """
    return _average_loss(lambda xp, a, f: xp.abs(a - f), actual, forecast=forecast)


@apply_precision_policy("actual", "forecast")
def rmse(actual: Steps, forecast: Steps, *, dtype: Any = None) -> Score:
    """The root mean squared error."""
    return safe_sqrt(_average_loss(lambda xp, a, f: (a - f) ** 2, actual, forecast=forecast))


@apply_precision_policy("actual", "forecast")
def smape(actual: Steps, forecast: Steps, *, dtype: Any = None) -> Score:
    """The mean of `200 |actual - forecast| / (|actual| + |forecast|)`, as in the M competitions.

    It runs from 0 to 200. A zero that was forecast as zero scores 0.
    """

    def compute_loss(xp: Any, a: Tensor, f: Tensor) -> Tensor:
        magnitude = xp.abs(a) + xp.abs(f)
        return 200 * xp.abs(a - f) / xp.where(magnitude == 0, 1, magnitude)

    return _average_loss(compute_loss, actual, forecast=forecast)


@apply_precision_policy("actual", "forecast", "history")
def mase(
    actual: Steps,
    forecast: Steps,
    history: Float[Tensor, "*batch time"],
    period: int = 1,
    *,
    dtype: Any = None,
) -> Score:
    """The mean absolute error, over that of repeating the last season within `history`.

    It is NaN where `history` has no two values a period apart, or they differ only by rounding.

    >>> print(jts.stats.mase([5, 6], [4, 4], history=[1, 2, 3, 4]))
    1.5
    """
    return _scale_error(mae, actual, forecast, history, period, dtype)


@apply_precision_policy("actual", "forecast", "history")
def rmsse(
    actual: Steps,
    forecast: Steps,
    history: Float[Tensor, "*batch time"],
    period: int = 1,
    *,
    dtype: Any = None,
) -> Score:
    """The root mean squared error, scaled as in `mase` by that of repeating the last season."""
    return _scale_error(rmse, actual, forecast, history, period, dtype)


@apply_precision_policy("actual", "forecast")
def wape(actual: Steps, forecast: Steps, *, dtype: Any = None) -> Score:
    """The sum of absolute errors, as a fraction of the sum of `|actual|`. NaN if that sum is 0."""
    error, level = mae(actual, forecast, dtype=dtype), mae(actual, 0.0, dtype=dtype)
    return _divide_where(error, level, level > 0)


@apply_precision_policy("actual", "forecast")
def bias(actual: Steps, forecast: Steps, *, dtype: Any = None) -> Score:
    """The mean of `forecast - actual`, which is positive if the forecasts are too high."""
    return _average_loss(lambda xp, a, f: f - a, actual, forecast=forecast)


@apply_precision_policy("actual", "forecast")
def pinball_loss(actual: Steps, forecast: Steps, probability: float, *, dtype: Any = None) -> Score:
    """The mean loss of `forecast` as the quantile of this `probability`.

    >>> print(jts.stats.pinball_loss([10.0], [6.0], 0.75))
    3.0
    """
    probability = check_number(probability, "probability", 0, 1, ends="()")
    return _average_loss(
        lambda xp, a, f: compute_pinball_loss(a - f, probability), actual, forecast=forecast
    )


@apply_precision_policy("actual", "forecast")
def crps(actual: Steps, forecast: Forecast, *, dtype: Any = None) -> Score:
    """The mean continuous ranked probability score of a `jts.Forecast`, in the units of `actual`.

    It is twice the pinball loss, integrated over all probabilities by quadrature, to about 0.1%.
    """
    if not isinstance(forecast, Forecast):
        raise TypeError(f"forecast must be a jts.Forecast, got {type(forecast).__name__}.")
    nodes, weights = np.polynomial.legendre.leggauss(_CRPS_NODE_COUNT)
    probabilities = (nodes + 1) / 2
    quantiles = get_namespace(forecast).moveaxis(forecast.quantile(probabilities), 0, -2)
    check_series(actual, "actual")
    losses = _average_loss(
        lambda xp, a, f: compute_pinball_loss(a - f, probabilities[:, None].astype(dtype)),
        actual[..., None, :],
        forecast=quantiles,
    )
    return (losses * weights.astype(dtype)).sum(-1)


def compute_pinball_loss(error: Tensor, probability: Tensor) -> Tensor:
    """The loss of each `error`, which is the actual value minus the quantile."""
    return get_namespace(error).maximum(probability * error, (probability - 1) * error)


@apply_precision_policy("actual", "lower", "upper")
def coverage(actual: Steps, lower: Steps, upper: Steps, *, dtype: Any = None) -> Score:
    """The fraction of actual values from `lower` to `upper`, both included.

    >>> print(jts.stats.coverage([1, 2, 3, 9], lower=[0, 0, 0, 0], upper=[3, 3, 3, 3]))
    0.75
    """

    def is_covered(xp: Any, a: Tensor, low: Tensor, high: Tensor) -> Tensor:
        is_inside = ((low <= a) & (a <= high)).astype(dtype)
        return xp.where(xp.isnan(low) | xp.isnan(high), xp.nan, is_inside)

    return _average_loss(is_covered, actual, lower=lower, upper=upper)


def _scale_error(
    measure: Any, actual: Tensor, forecast: Tensor, history: Tensor, period: int, dtype: Any
) -> Tensor:
    """`measure` of the forecast, over that of repeating the last season within `history`."""
    period = check_integer(period, "period", 1)
    check_series(history, "history")
    get_batch_shape(actual=(actual, 1), history=(history, 1))
    xp = get_namespace(actual, forecast, history)
    with np.errstate(invalid="ignore"):
        scale = measure(history[..., period:] - history[..., :-period], 0.0, dtype=dtype)
    level = xp.maximum(xp.nanmax(history, -1, initial=0), -xp.nanmin(history, -1, initial=0))
    is_usable = (scale > get_relative_noise(dtype) * level) & (scale < xp.inf)
    return _divide_where(measure(actual, forecast, dtype=dtype), scale, is_usable)


def _divide_where(numerator: Tensor, denominator: Tensor, is_usable: Tensor) -> Tensor:
    xp = get_namespace(numerator, denominator)
    return xp.where(is_usable, numerator / xp.where(is_usable, denominator, 1), xp.nan)


def _average_loss(compute_loss: Any, actual: Tensor, **others: Tensor) -> Tensor:
    """The mean of `compute_loss` over the steps whose actual value is known."""
    check_series(actual, "actual")
    for name, other in others.items():
        if isinstance(other, Forecast):
            raise TypeError(f"{name} must be an array, such as a Forecast's mean or median.")
        if other is None or other.shape[-1:] not in ((), actual.shape[-1:]):
            raise ValueError(
                f"{name} must have actual's {actual.shape[-1]} steps on its last axis, got shape "
                f"{np.shape(other)}."
            )
    get_batch_shape(actual=(actual, 1), **{k: (v, min(v.ndim, 1)) for k, v in others.items()})
    xp = get_namespace(actual, others)
    is_observed = ~xp.isnan(actual)
    count = is_observed.sum(-1).astype(actual.dtype)
    with np.errstate(all="ignore"):
        # Masking the inputs, and not only the loss, keeps gradients finite.
        losses = compute_loss(
            xp, *(xp.where(is_observed, x, 0) for x in (actual, *others.values()))
        )
        total = xp.where(is_observed, losses, 0).sum(-1)
    return xp.where(count > 0, total / xp.maximum(count, 1), xp.nan)
