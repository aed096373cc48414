"""Forecasts, fitted values and sample paths."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts import kalman
from jts._core.arrays import Tensor, check_integer, get_namespace, is_traced
from jts._core.execution import get_batch_shape, map_series
from jts._core.forecast import Forecast
from jts._core.inputs import find_observed
from jts._core.lengths import round_up_horizon
from jts._core.precision import apply_precision_policy
from jts._core.random import draw_standard_normals
from jts._core.series import pad_right
from jts.dlm import _count_predict, _gaussian_predict
from jts.dlm._data import (
    CentredData,
    build_long_state_space,
    find_span,
    pad_to_bucket,
    prepare_data,
)
from jts.dlm._system import (
    build_regressors,
    check_model,
)

if TYPE_CHECKING:
    from jts.dlm._model import DLM, Component


@apply_precision_policy("model", "x", "x_future", keep_float64=("y",))
def forecast(
    model: DLM | Component,
    y: Float[Tensor, "*batch time"],
    horizon: int,
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    x_future: Float[Tensor, "*batch horizon k"] | None = None,
    dtype: DTypeLike | None = None,
) -> Forecast:
    """The distribution of each of the next `horizon` values.

    Its variance includes the uncertainty in the states and regression coefficients, but not that
    in the parameters. It is inf where the series is too short to say anything.

    >>> jts.dlm.forecast(jts.dlm.Trend() + jts.dlm.Noise(), [1, 3, 5, 7], 2).mean.round(6)
    array([ 9., 11.])
    """
    model, horizon = check_model(model), check_integer(horizon, "horizon", 1)
    data = prepare_data(model, y, x, dtype)
    future, steps = _build_future(model, y, data, horizon, x_future)
    if (state_space := build_long_state_space(model, data)) is not None:
        result = kalman.forecast(state_space, data.y[..., None], horizon, dtype=dtype)
        mean, variance = (np.asarray(part)[..., 0] for part in (result.mean, result.variance))
    else:
        run = map_series(_forecast_series, horizon=steps)
        outputs = run(**pad_to_bucket(model, data).get_arguments(model), x_future=(future, 2))
        mean, variance = (part[..., :horizon] for part in outputs)
    future = None if future is None else future[..., :horizon, :]
    return _choose_predictor(model).build_forecast(model, data, mean, variance, future)


def _build_future(model: DLM, y: Tensor, data: CentredData, horizon: int, x: Tensor) -> tuple:
    """The regressor columns over the horizon, and its length. Both are padded to a bucket."""
    times = y.shape[-1] + np.arange(horizon)
    future = build_regressors(model, x, times, find_span(y), data.y.dtype, "x_future")
    steps = horizon if is_traced(model, data, future) else round_up_horizon(horizon)
    return None if future is None else pad_right(future, steps, axis=-2), steps


def _extend_series(y: Array, columns: Tensor, future: Tensor, horizon: int) -> tuple[Array, Tensor]:
    """The series with missing steps appended, and its regressors over all those steps."""
    y = jnp.pad(y, (0, horizon), constant_values=jnp.nan)
    return y, None if columns is None else jnp.concatenate([columns, future])


def _forecast_series(model: DLM, y: Array, columns: Tensor, future: Tensor, *, horizon: int) -> Any:
    extended = _extend_series(y, columns, future, horizon)
    moments = _choose_predictor(model).forecast_signal(model, *extended, horizon)
    return tuple(jnp.where(find_observed(y, columns).any(), part, jnp.nan) for part in moments)


@apply_precision_policy("model", "x", keep_float64=("y",))
def predict_in_sample(model: DLM, y: Tensor, x: Tensor = None, *, dtype: Any = None) -> Forecast:
    """See `jts.predict_in_sample`."""
    data = pad_to_bucket(model, prepare_data(check_model(model), y, x, dtype))
    outputs = map_series(_predict_series)(**data.get_arguments(model))
    mean, variance = (part[..., -y.shape[-1] :] for part in outputs)
    return _choose_predictor(model).build_forecast(model, data, mean, variance, data.columns)


def _predict_series(model: DLM, y: Array, columns: Tensor) -> tuple[Array, Array]:
    return _choose_predictor(model).predict_signal(model, y, columns)


@apply_precision_policy("model", "x", "x_future", keep_float64=("y",))
def sample_paths(
    model: DLM,
    y: Tensor,
    horizon: int,
    key: Any,
    paths: int,
    x: Tensor = None,
    x_future: Tensor = None,
    *,
    dtype: Any = None,
) -> Float[Tensor, "paths *batch horizon"]:
    """See `jts.sample_paths`."""
    data = pad_to_bucket(model, prepare_data(check_model(model), y, x, dtype))
    future, steps = _build_future(model, y, data, horizon, x_future)
    arguments = data.get_arguments(model) | {"x_future": (future, 2)}
    normals = draw_standard_normals(key, (*get_batch_shape(**arguments), horizon, paths), dtype)
    draws = map_series(_sample_series)(**arguments, key=(pad_right(normals, steps, axis=-2), 2))
    draws = get_namespace(draws).moveaxis(draws[..., :horizon, :], -1, 0)
    future = None if future is None else future[..., :horizon, :]
    return _choose_predictor(model).build_paths(model, data, draws, future, key)


def _sample_series(model: DLM, y: Array, columns: Tensor, future: Tensor, normals: Array) -> Array:
    extended = _extend_series(y, columns, future, len(normals))
    draws = _choose_predictor(model).sample_signal(model, *extended, normals)
    return jnp.where(find_observed(y, columns).any(), draws, jnp.nan)


def _choose_predictor(model: DLM) -> Any:
    """One of two modules with the same functions. For Gaussian data, the signal is the series."""
    return _gaussian_predict if model.family is None else _count_predict
