"""Fitting the regression, the seasons and the trend model, in that order."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts import theta
from jts._core.arrays import Tensor, check_model_type, get_namespace, is_traced
from jts._core.execution import get_batch_shape, is_off_host, map_series
from jts._core.inputs import (
    center_for_cast,
    check_data,
    check_history,
    find_observed,
    pad_to_bucket,
)
from jts._core.precision import apply_precision_policy
from jts._core.regression import least_squares
from jts._core.results import Fit
from jts._core.series import broadcast_batch
from jts._core.standardize import standardize
from jts._core.status import Status, combine_statuses, suppress_warnings, warn_statuses
from jts.mstl._model import MSTL, compute_regression, remove_seasons
from jts.stats.engine import check_periods, decompose_seasons, find_usable_periods

# A regressor is collinear with the trend and seasons if they leave less of its variance than this.
_MIN_REMAINDER_FRACTION = 1e-5


@apply_precision_policy("x", "start", keep_float64=("y",))
def fit(
    y: Float[Tensor, "*batch time"],
    period: int | Sequence[int] = (24, 168),
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    trend: Callable[..., Fit] = theta.fit,
    start: MSTL | None = None,
    dtype: DTypeLike | None = None,
) -> Fit[MSTL]:
    """Remove the seasons by `stats.mstl`, and fit a model to what is left.

    A series with at most two seasons of data at some period is fitted without that season, and
    has the status `TOO_SHORT`.

    >>> time = np.arange(100)
    >>> y = time % 3 + time % 7 + np.cos(time**2) / 100
    >>> fit = jts.mstl.fit(y, (3, 7), trend=jts.baselines.fit_mean)
    >>> jts.forecast(fit, y, 4).mean.round()
    array([3., 5., 4., 6.])

    Args:
        y: Series, with NaN where a value is missing.
        period: The number of steps in each season. A period of 1 is no season.
        x: Regressors. Their coefficients come from a regression of the remainder of `y` on their
            own remainders, so that a regressor's seasons are not confounded with those of `y`.
        trend: Any fitting function, which is called as `trend(adjusted)`.
        start: An earlier fit, whose trend model is passed on if `trend` takes `start=`.
        dtype: `float32` to compute in single precision.
    """
    check_history(y)
    x, periods = check_data(y, x), tuple(p for p in check_periods(period, "period", 1) if p > 1)
    if not callable(trend):
        raise TypeError(f"trend must be a fitting function, such as jts.theta.fit, got {trend!r}.")
    check_model_type(start, MSTL | None, "an MSTL model", "start")
    beta, status = None, Status.OK
    with np.errstate(invalid="ignore", over="ignore"):
        if x is not None:
            beta, status = _fit_regression(center_for_cast(y, dtype)[0], x, periods)
            y = y - compute_regression(x, beta)
        is_used = find_usable_periods(y, periods)
        adjusted = remove_seasons(y, periods, is_used, dtype)[0].astype(dtype)
    options = {}
    if start is not None and "start" in inspect.signature(trend).parameters:
        options["start"] = start.trend
    with suppress_warnings():
        result = trend(adjusted, **options)
    if not isinstance(result, Fit):
        raise TypeError(f"trend must return a jts.Fit, got {type(result).__name__}.")
    if not is_traced(result) and not is_off_host(result):
        result = jax.tree.map(np.asarray, result)  # Arithmetic on JAX arrays would compile.
    season_status = get_namespace(is_used).where(is_used.all(-1), Status.OK, Status.TOO_SHORT)
    status = combine_statuses(status, season_status, result.status)
    warn_statuses(status, "jts.mstl.fit")
    model = MSTL(result.model, is_used.astype(dtype), beta, periods=periods)
    return Fit(model, result.objective, status, result.steps, nobs=result.nobs)


def _fit_regression(y: Tensor, x: Tensor, periods: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The coefficients and a status. MSTL is linear, so the remainders have the same ones."""
    xp, shape = get_namespace(y, x), get_batch_shape(y=(y, 1), x=(x, 2))
    columns = [broadcast_batch(part, shape, 2) for part in (x, y[..., None])]
    rows = xp.concatenate(columns, -1).swapaxes(-1, -2)
    rows = pad_to_bucket(xp.where(find_observed(y, x)[..., None, :], rows, xp.nan))[0]
    remainders = decompose_seasons(rows, periods, find_usable_periods(rows, periods)).remainder
    return map_series(_regress_remainders)(rows=(rows, 2), remainders=(remainders, 2))


def _regress_remainders(rows: Array, remainders: Array) -> tuple[Array, Any]:
    samples = jax.vmap(standardize)(rows)
    remainders = jnp.where(jnp.isnan(remainders), 0, remainders) / samples.scale[:, None]
    floor = (
        _MIN_REMAINDER_FRACTION * jnp.sum(samples.values**2, 1) + samples.count * samples.noise**2
    )
    result = least_squares(remainders[:-1], remainders[-1], floor=floor[:-1])
    status = jnp.where(result.kept.all(), Status.OK, Status.COLLINEAR)
    status = jnp.where(samples.is_invalid.any(), Status.INVALID, status).astype(jnp.int32)
    beta = result.coef * samples.scale[-1] / samples.scale[:-1]
    return jnp.where(status == Status.INVALID, jnp.nan, beta), status
