"""Initial states from which the search starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.arrays import safe_divide
from jts.ets._form import Form
from jts.ets._recursion import State
from jts.ets._series import Series

_MIN_WINDOW_STEPS = 10
_MIN_WINDOW_CYCLES = 4


class Regressions(NamedTuple):
    """A line plus a season through the first cycles of a series, and of its logarithm."""

    linear: State
    logarithmic: State


def regress_first_cycles(series: Series) -> Regressions:
    cycle_count = max(_MIN_WINDOW_CYCLES, -(-_MIN_WINDOW_STEPS // series.period))
    y, is_observed = series.steps.y[:cycle_count], series.steps.is_observed[:cycle_count]
    logs = jnp.log(jnp.where(is_observed & series.is_positive, series.offset + y, 1))
    states = jax.vmap(_regress_on_time, (0, None))(jnp.stack([y, logs]), is_observed)
    return Regressions(State(*(x[0] for x in states)), State(*(x[1] for x in states)))


def _regress_on_time(
    y: Float[Array, "cycles period"], is_observed: Bool[Array, "cycles period"]
) -> State:
    """Least squares with a common slope, and an intercept for each step of the cycle."""
    weights = is_observed.astype(y.dtype)
    time = jnp.arange(1, y.size + 1, dtype=y.dtype).reshape(y.shape)
    counts = weights.sum(0)
    mean_time, mean = (safe_divide(jnp.sum(weights * x, 0), counts) for x in (time, y))
    centred = weights * (time - mean_time)
    slope = safe_divide(jnp.sum(centred * y), jnp.sum(centred**2))
    intercepts = mean - slope * mean_time
    level = safe_divide(intercepts.sum(), jnp.sum(counts > 0, dtype=y.dtype))
    return State(level, slope, jnp.where(counts > 0, intercepts - level, 0))


def choose_states(regressions: Regressions, form: Form, series: Series, is_flat: Array) -> State:
    """The start of one form. A flat start has no season and almost no slope, to stay positive."""
    linear, logarithmic = regressions
    factors = jnp.exp(logarithmic.season)
    season = jnp.where(form.has_seasonal_factors, factors / factors.mean(), linear.season)
    growth, base = jnp.exp(logarithmic.slope), jnp.exp(logarithmic.level) * factors.mean()
    # A line through fast growth starts below zero, where a multiplicative form is not defined.
    uses_logs = form.has_growth | (form.needs_positive_data & (growth > 1))
    level = jnp.where(uses_logs, base - series.offset, linear.level)
    slope = jnp.where(uses_logs, base * (growth - 1), linear.slope)
    level = jnp.where(form.has_trend, level, level + slope * (series.period + 2) / 2)
    first = series.steps.y[0, 0]
    # This slope outweighs what the least smoothing subtracts from the states as the series falls.
    flat_slope = jnp.where(form.has_growth, 1, 1e-3 * (series.offset + first))
    return State(
        jnp.where(is_flat, first, level),
        jnp.where(is_flat, flat_slope, jnp.where(form.has_growth, growth, slope)),
        jnp.where(is_flat, form.has_seasonal_factors, season),
    )
