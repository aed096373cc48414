"""Choosing, fitting and calibrating an ensemble."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from jts._core.arrays import Tensor, check_integer, is_traced
from jts._core.backtest_context import reject_mixed_origins
from jts._core.execution import get_batch_shape
from jts._core.inputs import check_data, check_history
from jts._core.pooling import Shared, map_batched, sample_panel, take_batched
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit, get_model
from jts._core.series import flatten_batch
from jts._core.status import (
    warn_statuses,
)
from jts._core.windows import WindowSource
from jts.ensemble import _members
from jts.ensemble._calibrate import learn_scale, learn_weights, rescale_weights
from jts.ensemble._combine import LEVELS, average_members
from jts.ensemble._member_fits import call_member, fit_members, report_errors
from jts.ensemble._model import Calibration, Ensemble, predict_members

_MAX_TRAINED_HORIZON = 256
# The backtest takes at most _MAX_WINDOWS series, and adds origins to approach _MIN_WINDOWS windows.
_MAX_WINDOWS, _MIN_WINDOWS = 512, 32


@apply_precision_policy("x", "start", keep_float64=("y",))
def auto(
    y: Float[Tensor, "*batch time"],
    period: int | Sequence[int] = 1,
    *,
    horizon: int | None = None,
    x: Float[Tensor, "*batch time k"] | None = None,
    members: Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]] | None = None,
    start: Ensemble | None = None,
    shared: Shared | None = None,
    dtype: DTypeLike | None = None,
) -> Fit[Ensemble]:
    """The default forecaster: local models that suit each series, and a network for the panel.

    A backtest inside the histories sets the weights and the width of the intervals. The result is
    deterministic, and does not depend on the order of the series. The choice needs concrete data,
    but the fitted model forecasts under `jit`.

    >>> fit = jts.ensemble.auto([3.0, 4.0, 6.0])
    >>> print(fit.model.label)
    Ensemble(mean, naive)

    Args:
        y: The series, with NaN where a value is missing.
        period: The length of the season, or of each of several.
        horizon: The most steps that will be forecast, if that is more than about two seasons.
        x: Regressors, with the same meaning in every series.
        members: Fitting functions to use in place of the defaults, in a list or a dict by name.
            Each is given `period`, `horizon` and `x` if it has those parameters.
        start: An earlier fit of these series. Its network and calibration are kept, and each
            member that takes a `start` begins from its own.
        shared: The `model.shared` of an earlier fit, to keep its network and calibration.
        dtype: `float32` to compute in single precision.
    """
    check_history(y)
    x = check_data(y, x)
    if is_traced(y, x):
        raise TypeError(
            "jts.ensemble.auto chooses its members from the values of y and x, so it cannot be "
            "traced. Call it outside jit, and trace jts.forecast(fit.model, ...)."
        )
    shape = get_batch_shape(y=(y, 1), x=(x, 2))
    y, x = jax.tree.map(np.asarray, (y.astype(dtype, copy=False), x))
    y, x = flatten_batch(y, shape, 1), flatten_batch(x, shape, 2)
    if start is not None:
        if not isinstance(start, Ensemble) or start.weights.shape[:-1] != shape:
            raise ValueError(f"start must be an ensemble of series of shape {shape}.")
        start = map_batched(lambda a: a.reshape(len(y), *a.shape[len(shape) :]), start)
        shared = shared or start.shared
    if shared is None:
        reject_mixed_origins()
        periods = _members.read_periods(period)
        horizon = _choose_horizon(horizon, periods)
        shared = Shared(_learn_calibration(*sample_panel(y, x), periods, horizon, members))
    elif not isinstance(shared, Shared) or not isinstance(shared.value, Calibration):
        raise TypeError(f"shared must be the model.shared of an ensemble, got {type(shared)}.")
    model, status = fit_members(y, x, shared.value, members, start)
    fit = Fit(model, np.full(len(y), np.nan, dtype), status, np.zeros(len(y), np.int32))
    fit = map_batched(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), fit)
    warn_statuses(fit.status, "jts.ensemble.auto")
    return fit


def _choose_horizon(horizon: Any, periods: tuple[int, ...]) -> int:
    """The horizon to train for. A shorter one is raised to the default, and so fits alike."""
    default = {1: 6, 12: 18}.get(periods[0], min(max(2 * periods[0], 8), 48))
    default = 13 if 50 <= periods[0] <= 53 else default
    horizon = default if horizon is None else check_integer(horizon, "horizon", 1)
    return min(max(horizon, default), _MAX_TRAINED_HORIZON)


def _learn_calibration(
    y: np.ndarray, x: Any, periods: tuple[int, ...], horizon: int, members: Any
) -> Calibration:
    """Train the pooled members, and learn the weights and the scale from a backtest."""
    candidates = _members.list_members(y, x, periods, members)
    calibration = Calibration(
        np.array([member.weight for member in candidates.values()], y.dtype),
        np.ones((), y.dtype),
        {},
        names=tuple(candidates),
        widened=tuple(name for name, member in candidates.items() if member.is_widened),
        with_regressors=tuple(name for name, m in candidates.items() if m.has_parameter("x")),
        periods=periods,
        horizon=horizon,
        regressor_count=0 if x is None else x.shape[-1],
    )

    def train_parts(y: np.ndarray, x: Any) -> tuple[Calibration, dict[str, Exception]]:
        pooled = {k: m for k, m in candidates.items() if m.has_parameter("shared") and m.weight > 0}
        fits = {name: call_member(name, m, y, x, calibration, {}) for name, m in pooled.items()}
        errors = {name: fit for name, fit in fits.items() if isinstance(fit, Exception)}
        parts = {name: get_model(fit).shared for name, fit in fits.items() if name not in errors}
        return dataclasses.replace(calibration, parts=parts), errors

    (result, errors), counts = train_parts(y, x), np.isfinite(y).sum(-1)
    report_errors(errors, has_other_members=len(errors) < len(candidates))
    series = np.flatnonzero(counts >= horizon + max(horizon, periods[-1] + 4, 8))[:_MAX_WINDOWS]
    if not len(series):
        return result
    # Extra origins may hold out at most a quarter of the median series.
    max_origins = int(np.median(counts[series])) // (4 * horizon)
    origin_count = max(1, min(math.ceil(_MIN_WINDOWS / len(series)), max_origins))
    if len(series) * origin_count < 4:  # So few windows would hardly move the defaults.
        return result
    source, length = WindowSource.from_arrays(y, x, False), y.shape[-1]
    first_origin = length - origin_count * horizon
    past, regressors = source.cut_history(np.arange(len(y)), np.full(len(y), first_origin), length)
    earlier = train_parts(past, regressors.get("x"))[0]
    past_x = take_batched(regressors.get("x"), series)
    model = fit_members(past[series], past_x, earlier, members)[0]

    rows, steps = np.divmod(np.arange(len(series) * origin_count), origin_count)
    past, regressors = source.cut_history(series[rows], first_origin + horizon * steps, length)
    actual, future = source.cut_future(series[rows], first_origin + horizon * steps, horizon)
    model = take_batched(model, rows)
    predictions, weights, _ = predict_members(
        model, past, regressors.get("x"), future.get("x_future"), horizon
    )
    factors = learn_weights(predictions, weights, actual)
    forecast = average_members(predictions, rescale_weights(weights, factors), 1, -np.inf)
    scale = learn_scale(np.moveaxis(forecast.quantile(LEVELS), 0, -1), actual)
    return dataclasses.replace(
        result, weights=(result.weights * factors).astype(y.dtype), scale=np.array(scale, y.dtype)
    )
