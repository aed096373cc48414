"""Forecasts, fitted values, sample paths and components of a panel, from `Terms`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jts._core.arrays import Tensor, get_namespace, is_traced, to_host
from jts._core.execution import get_batch_shape, is_off_host, map_series
from jts._core.forecast import Forecast
from jts._core.inputs import check_data, find_observed, take_last
from jts._core.lengths import round_up_horizon
from jts._core.series import pad_right
from jts._core.standardize import shift_left
from jts.ets._estimate import estimate_panel
from jts.ets._form import FORMS, Form
from jts.ets._future import Origin, compute_moments, simulate_paths
from jts.ets._problem import Constraints
from jts.ets._recursion import (
    Filtered,
    Parameters,
    State,
    compute_regression,
    filter_series,
    get_error_unit,
    standardize_parameters,
)
from jts.ets._search import Options, Request
from jts.ets._series import Series, build_series, pack_data
from jts.ets._terms import Terms

_MAX_REFIT_STEPS = 200


class Components(NamedTuple):
    """The result of `decompose`. Each has the shape of `y`, and is NaN in left padding.

    Attributes:
        level: With `slope` and `season`, the state after each step. A term that the form lacks
            is zero.
        regression: The effect of the regressors.
        remainder: The one-step error, which is relative for a multiplicative error.
    """

    level: Float[Tensor, "*batch time"]
    slope: Float[Tensor, "*batch time"]
    season: Float[Tensor, "*batch time"]
    regression: Float[Tensor, "*batch time"]
    remainder: Float[Tensor, "*batch time"]


def forecast(terms: Terms, y: Tensor, horizon: int, x: Tensor, x_future: Tensor) -> Forecast:
    step_count = horizon if is_traced(terms, y, x, x_future) else round_up_horizon(horizon)
    options = {"horizon": step_count, "has_gap": _has_final_gap(y, x)}
    x_future = None if x_future is None else pad_right(x_future, step_count, axis=-2, fill=0)
    moments = _run_kernel(_forecast_series, options, terms, y, x, x_future=(x_future, 2))
    return Forecast.normal(*(moment[..., :horizon] for moment in moments))


def sample_paths(
    terms: Terms, y: Tensor, horizon: int, key: PRNGKeyArray, paths: int, **regressors: Tensor
) -> Float[Tensor, "paths *batch horizon"]:
    x, x_future = regressors.get("x"), regressors.get("x_future")
    shape = get_batch_shape(model=terms.to_argument(), y=(y, 1), x=(x, 2), x_future=(x_future, 2))
    seeds = to_host(jax.random.bits(key, (math.prod(shape), 2), np.uint32)).reshape(*shape, 2)
    options = {"horizon": horizon, "has_gap": _has_final_gap(y, x), "path_count": paths}
    values = _run_kernel(
        _sample_series, options, terms, y, x, x_future=(x_future, 2), seed=(seeds, 1)
    )
    return get_namespace(values).moveaxis(values, -1, 0)


def predict_in_sample(terms: Terms, y: Tensor, x: Tensor) -> Forecast:
    moments, _ = _run_kernel(_filter_history, {}, terms, y, x)
    return Forecast.normal(*(take_last(moment, y.shape[-1]) for moment in moments))


def decompose(terms: Terms, y: Tensor, x: Tensor) -> Components:
    _, components = _run_kernel(_filter_history, {}, terms, y, x)
    return Components(*(take_last(part, y.shape[-1]) for part in components))


def _has_final_gap(y: Tensor, x: Tensor) -> bool:
    """Whether any series may end in a missing value."""
    if is_off_host(y, x):
        return True
    return bool(np.isnan(y[..., -1]).any() or (x is not None and np.isnan(x[..., -1, :]).any()))


def _run_kernel(
    kernel: Callable[..., Any], options: dict, terms: Terms, y: Tensor, x: Tensor, **others: Any
) -> Any:
    """Map `kernel`, with new initial states for any series that does not begin as in the fit."""
    x, dtype = check_data(y, x, terms.regressor_count), terms.alpha.dtype
    data, run = pack_data(y, x, dtype), map_series(kernel, **options)
    result, is_shifted = run(model=terms.to_argument(), **data, **others)
    if terms.checksums is None or not (is_traced(is_shifted) or is_shifted.any()):
        return result
    return run(model=_refit_states(terms, y, x, is_shifted).to_argument(), **data, **others)[0]


def _refit_states(terms: Terms, y: Tensor, x: Tensor, is_shifted: Tensor) -> Terms:
    """Estimate the initial states of the series that `is_shifted`, with all else fixed."""
    xp, parameters = get_namespace(terms, y, x, is_shifted), terms.to_parameters()

    def select(new: Tensor, old: Tensor, rank: int) -> Tensor:
        return xp.where(is_shifted.reshape(is_shifted.shape + (1,) * rank), new, old)

    def stop_unshifted_gradients(value: Tensor, rank: int) -> Tensor:
        """The fit of another series is skipped, and its NaN derivative must not reach `value`."""
        return select(value, jax.lax.stop_gradient(value), rank) if is_traced(value) else value

    unknown = State(*(xp.full_like(state, np.nan) for state in parameters.initial))
    alpha, beta, gamma, phi = (stop_unshifted_gradients(value, 0) for value in parameters[:4])
    fixed = Parameters(alpha, beta, gamma, phi, unknown, stop_unshifted_gradients(terms.coef, 1))
    is_candidate = select(terms.form_index[..., None] == np.arange(len(FORMS)), False, 1)
    limit = np.int32(_MAX_REFIT_STEPS)
    constraints = Constraints(fixed, np.ones((), terms.alpha.dtype))
    request = Request(is_candidate, np.False_, constraints, fixed, np.int32(-1), limit)
    options = Options(terms.allows_growth)
    new = estimate_panel(
        stop_unshifted_gradients(y, 1),
        stop_unshifted_gradients(x, 2),
        request,
        options,
        terms.alpha.dtype,
    ).model
    return dataclasses.replace(
        terms,
        initial_level=select(new.initial_level, terms.initial_level, 0),
        initial_slope=select(new.initial_slope, terms.initial_slope, 0),
        initial_season=select(new.initial_season, terms.initial_season, 1),
    )


class _History(NamedTuple):
    """A model that has filtered one series, in standardised units."""

    series: Series
    form: Form
    parameters: Parameters
    filtered: Filtered
    variance: Float[Array, ""]
    is_shifted: Array

    def restore_units(self, values: Array, power: int = 1) -> Array:
        return jnp.where(self.series.is_valid, values * self.series.scale**power, jnp.nan)


def _build_history(terms: Terms, y: Array, offset: Array, x: Array | None) -> _History:
    series = build_series(y, offset, x, terms.period)
    form = Form.from_index(terms.form_index, terms.allows_growth)
    parameters = standardize_parameters(terms.to_parameters(), form, series)
    variance = terms.sigma2 * terms.variance_factor / get_error_unit(form, series) ** 2
    is_shifted = jnp.array(terms.checksums is not None and series.differs_from(terms.checksums))
    filtered = filter_series(parameters, form, series)
    return _History(series, form, parameters, filtered, variance, is_shifted)


def _filter_history(terms: Terms, y: Array, offset: Array, x: Array | None) -> Any:
    history = _build_history(terms, y, offset, x)
    series, form, parameters, filtered, variance, is_shifted = history
    is_padding = jnp.arange(len(y)) < series.first

    def restore(values: Array, unit: Array) -> Array:
        values = shift_left(values[: len(y)] * unit, -series.first)
        return jnp.where(is_padding | ~series.is_valid, jnp.nan, values)

    # The filter has no regressors at the steps where `y` is missing.
    regression = jnp.zeros_like(filtered.mean)
    if x is not None:
        effects = compute_regression(parameters, jnp.where(jnp.isfinite(x), x, 0))
        regression = regression.at[: len(y)].set(shift_left(effects, series.first))
    mean = (
        series.offset + filtered.mean + jnp.where(series.steps.is_observed.ravel(), 0, regression)
    )
    level, slope, season = filtered.states
    scales = jnp.where(form.has_relative_error, mean, 1)
    remainder = restore(
        (series.steps.y.ravel() - filtered.mean) / scales, get_error_unit(form, series)
    )
    lacks_regressor = False if x is None else jnp.isnan(x).any(1)
    moments = restore(mean, series.scale), restore(variance * scales**2, series.scale**2)
    components = Components(
        restore(series.offset + level, series.scale),
        restore(slope, jnp.where(form.has_growth, 1, series.scale)),
        restore(season, jnp.where(form.has_seasonal_factors, 1, series.scale)),
        jnp.where(lacks_regressor, jnp.nan, restore(regression, series.scale)),
        jnp.where(find_observed(y, x), remainder, jnp.nan),
    )
    return ([jnp.where(lacks_regressor, jnp.nan, m) for m in moments], components), is_shifted


def _find_origin(
    history: _History, length: int, x_future: Array | None, horizon: int, has_gap: bool
) -> Origin:
    """The model after the last observation, with room for a gap if the series may have one."""
    series, parameters = history.series, history.parameters

    def take_states(initial: Array, states: Array) -> Array:
        joined = jnp.concatenate([initial.ravel(), states])
        return jax.lax.dynamic_slice(joined, (series.length,), (initial.size,)).reshape(
            initial.shape
        )

    state = jax.tree.map(take_states, parameters.initial, history.filtered.states)
    gap = length - series.first - series.length
    regression = jnp.zeros(horizon, series.scale.dtype)
    if x_future is not None:
        regression = compute_regression(parameters, jnp.where(jnp.isfinite(x_future), x_future, 0))
    if has_gap:
        regression = shift_left(jnp.pad(regression, (0, length)), -gap)
    parameters = parameters._replace(initial=state)
    return Origin(parameters, history.form, series.offset, history.variance, regression, gap)


def _take_horizon(values: Array, origin: Origin, horizon: int, x_future: Array | None) -> Array:
    """The steps of the horizon. One that lacks a regressor is NaN."""
    values = jax.lax.dynamic_slice_in_dim(values, origin.gap, horizon)
    if x_future is None:
        return values
    return jnp.where(jnp.isfinite(x_future).all(1), values.T, jnp.nan).T


def _forecast_series(
    terms: Terms, y: Array, offset: Array, x: Any, x_future: Any, *, horizon: int, has_gap: bool
) -> Any:
    history = _build_history(terms, y, offset, x)
    origin = _find_origin(history, len(y), x_future, horizon, has_gap)
    mean, variance = (_take_horizon(m, origin, horizon, x_future) for m in compute_moments(origin))
    return (history.restore_units(mean), history.restore_units(variance, 2)), history.is_shifted


def _sample_series(
    terms: Terms,
    y: Array,
    offset: Array,
    x: Array | None,
    x_future: Array | None,
    seed: Array,
    *,
    horizon: int,
    has_gap: bool,
    path_count: int,
) -> Any:
    history = _build_history(terms, y, offset, x)
    origin = _find_origin(history, len(y), x_future, horizon, has_gap)
    values = simulate_paths(origin, jax.random.wrap_key_data(seed, impl="threefry2x32"), path_count)
    values = _take_horizon(values, origin, horizon, x_future)
    return history.restore_units(values), history.is_shifted
