"""The exponential smoothing recursion and its likelihood (Hyndman et al. 2008, chapters 2 and 5).

States are updated by `y - mean`, so additive and multiplicative errors share one recursion and
differ only in the likelihood. Levels and predictions are relative to the series' `offset`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor
from jts.ets._form import Form
from jts.ets._series import Series, Steps


class State(NamedTuple):
    """The states before a step. In a cycle, `season` has an entry for each of its steps."""

    level: Float[Tensor, "..."]
    slope: Float[Tensor, "..."]
    season: Float[Tensor, "..."]


class Parameters(NamedTuple):
    """The parameters of any form. A term that the form lacks is 0, or 1 for `phi`.

    `coef` is None without regressors.
    """

    alpha: Float[Tensor, ""]
    beta: Float[Tensor, ""]
    gamma: Float[Tensor, ""]
    phi: Float[Tensor, ""]
    initial: State
    coef: Float[Tensor, "k"]


class Prediction(NamedTuple):
    """One step ahead, before its observation.

    Attributes:
        state: The states if the error is zero.
        gain: The change in each state for a unit error.
        is_feasible: Whether every multiplicative state is positive.
    """

    mean: Float[Array, "..."]
    state: State
    gain: State
    is_feasible: Bool[Array, "..."]

    def update(self, error: Float[Array, "..."]) -> State:
        return State(*(x + gain * error for x, gain in zip(self.state, self.gain, strict=True)))


def predict_step(parameters: Parameters, form: Form, offset: Array, state: State) -> Prediction:
    """Advance the level and the slope, and combine them with this step's seasonal state."""
    level, slope, season = state
    slope_divisor: Any = 1
    damped, is_feasible = parameters.phi * slope, jnp.array(True)
    trend = level + damped
    if form.has_growth is not False:
        is_feasible = ~form.has_growth | ((slope > 0) & (offset + level > 0))
        growth = jnp.where(form.has_growth & (slope > 0), slope, 1) ** parameters.phi
        damped = jnp.where(form.has_growth, growth, damped)
        trend = jnp.where(form.has_growth, level + (offset + level) * (growth - 1), trend)
        slope_divisor = jnp.where(form.has_growth, offset + level, 1)

    factor = jnp.where(form.has_seasonal_factors, season, 1)
    base = jnp.where(form.has_seasonal_factors, offset + trend, 1)
    mean = trend + base * (season - form.has_seasonal_factors)
    inverse = 1 / factor
    gain = State(
        parameters.alpha * inverse,
        parameters.beta * inverse / slope_divisor,
        parameters.gamma * (1 / base),
    )
    is_feasible &= (factor > 0) & (base > 0)
    return Prediction(mean, State(trend, damped, season), gain, is_feasible)


def compute_regression(parameters: Parameters, x: Array | None) -> Any:
    return 0 if x is None else jnp.sum(x * parameters.coef, -1)


class Filtered(NamedTuple):
    """For each step: its prediction, the states after it, and `Prediction.is_feasible`."""

    mean: Float[Array, "..."]
    states: State
    is_feasible: Bool[Array, "..."]


def filter_cycle(
    parameters: Parameters, form: Form, offset: Array, state: State, steps: Steps
) -> tuple[State, Filtered]:
    """Filter one seasonal cycle. A step that is not observed has an error of zero."""

    def advance(trend: Any, inputs: tuple[Array, Steps]) -> tuple[Any, Filtered]:
        season, step = inputs
        prediction = predict_step(parameters, form, offset, State(trend[0], trend[1], season))
        mean = prediction.mean + compute_regression(parameters, step.x)
        state = prediction.update((step.y - mean) * step.is_observed)
        return (state.level, state.slope), Filtered(mean, state, prediction.is_feasible)

    (level, slope), filtered = jax.lax.scan(advance, state[:2], (state.season, steps))
    return State(level, slope, filtered.states.season), filtered


def filter_series(parameters: Parameters, form: Form, series: Series) -> Filtered:
    """Filter every cycle, with time flattened to one axis."""

    def advance(state: State, steps: Steps) -> tuple[State, Filtered]:
        return filter_cycle(parameters, form, series.offset, state, steps)

    return jax.tree.map(jnp.ravel, jax.lax.scan(advance, parameters.initial, series.steps)[1])


class Errors(NamedTuple):
    """One-step errors, which are zero where nothing is observed.

    Attributes:
        values: `(y - mean) / scales`.
        scales: The prediction if the error is multiplicative, else 1.
        log_scales: Their logarithms. They are NaN outside the domain of the form.
    """

    values: Float[Array, "time"]
    scales: Float[Array, "time"]
    log_scales: Float[Array, "time"]


def compute_errors(filtered: Filtered, form: Form, offset: Array, steps: Steps) -> Errors:
    y, is_observed = steps.y.ravel(), steps.is_observed.ravel()
    scales = jnp.where(form.has_relative_error & is_observed, offset + filtered.mean, 1)
    is_feasible = ~is_observed | (filtered.is_feasible & (scales > 0))
    scales = jnp.where(is_feasible, scales, 1)
    values = jnp.where(is_observed, y - filtered.mean, 0) / scales
    return Errors(values, scales, jnp.where(is_feasible, jnp.log(scales), jnp.nan))


def convert_units(parameters: Parameters, form: Form, shift: Array, factor: Array) -> Parameters:
    """The parameters of `factor * (y + shift)`."""
    level, slope, season = parameters.initial
    initial = State(
        factor * (level + shift),
        jnp.where(form.has_growth, 1, factor) * slope,
        jnp.where(form.has_seasonal_factors, 1, factor) * season,
    )
    coef = None if parameters.coef is None else factor * parameters.coef
    return parameters._replace(initial=initial, coef=coef)


def standardize_parameters(parameters: Parameters, form: Form, series: Series) -> Parameters:
    """From the units of the data to those of `series`."""
    return convert_units(parameters, form, -series.offset * series.scale, 1 / series.scale)


def get_error_unit(form: Form, series: Series) -> Float[Array, ""]:
    """What a standardised error is multiplied by to be in the units of `sigma2 ** 0.5`."""
    return jnp.where(form.has_relative_error, 1, series.scale)


def compute_log_densities(
    parameters: Parameters, sigma2: Array, form: Form, series: Series
) -> Float[Array, "time"]:
    """Each step's term of the log-likelihood, which is -inf outside the domain of the form."""
    filtered = filter_series(standardize_parameters(parameters, form, series), form, series)
    errors = compute_errors(filtered, form, series.offset, series.steps)
    std = jnp.sqrt(sigma2) / get_error_unit(form, series)
    constant = jnp.log(std * series.scale) + float(np.log(2 * np.pi)) / 2
    terms = -((errors.values / std) ** 2) / 2 - errors.log_scales - constant
    is_positive = series.offset + series.steps.y.ravel() > 0
    is_feasible = ~jnp.isnan(errors.log_scales) & (is_positive | ~form.needs_positive_data)
    terms = jnp.where(series.steps.is_observed.ravel(), jnp.where(is_feasible, terms, -jnp.inf), 0)
    return jnp.where(series.is_valid & ~jnp.isnan(sigma2), terms, jnp.nan)
