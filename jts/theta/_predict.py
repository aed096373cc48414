"""The predictions and the sample paths of one series."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts._core.arrays import safe_sqrt
from jts._core.ldl import compute_cov_root
from jts.theta._recursion import (
    MIN_LINE_POINTS,
    Line,
    Smoother,
    compute_drift,
    fit_lines,
    start_line,
    start_smoother,
    update_line,
    update_smoother,
)
from jts.theta._seasonal import Adjusted, adjust_series

# The level, and the line's mean and slope, are the states that depend on future shocks.
RANDOM_STATE_COUNT = 3


class _State(NamedTuple):
    smoother: Smoother
    line: Line

    def add_errors(self, errors: Float[Array, "3"]) -> "_State":
        smoother, line = self
        line = line._replace(mean=line.mean + errors[1], slope=line.slope + errors[2])
        return _State(smoother._replace(level=smoother.level + errors[0]), line)


def _predict_step(model: Any, state: _State, time: Array) -> Array:
    drift = compute_drift(state.line, state.smoother, time)
    return state.smoother.level + model.drift_weight * drift


def _update_state(model: Any, state: _State, time: Array, value: Array, weight: Any) -> _State:
    smoother = update_smoother(state.smoother, time, value, weight * model.alpha)
    line = update_line(state.line, time, value, weight) if model.dynamic else state.line
    return _State(smoother, line)


def _run_filter(model: Any, series: Adjusted) -> tuple[tuple[_State, Array], tuple[Array, Array]]:
    """The last state with its covariance, and each step's mean and variance, at unit noise.

    A gap between observations is skipped. After the last one, predictions replace the data.
    """
    horizon, dtype = len(series.time) - len(series.values), series.values.dtype
    is_observed = jnp.pad(series.sample.is_observed, (0, horizon))
    is_future = series.time > jnp.max(jnp.where(is_observed, series.time, 0))

    def run_step(carry: tuple[_State, Array], inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        (state, covariance), (time, value, is_observed, is_future) = carry, inputs

        def propagate_errors(errors: Array, shock: Array) -> Array:
            perturbed = state.add_errors(errors)
            draw = _predict_step(model, perturbed, time) + shock
            smoother, line = _update_state(model, perturbed, time, draw, jnp.ones((), dtype))
            return jnp.stack([smoother.level, line.mean, line.slope, draw])

        # The step is linear, so its Jacobians give the exact covariance of the next state and draw.
        zeros = jnp.zeros(RANDOM_STATE_COUNT, dtype)
        transition, impulse = jax.jacfwd(propagate_errors, (0, 1))(zeros, zeros[0])
        joint = transition @ covariance @ transition.T + jnp.outer(impulse, impulse)
        mean, weight = _predict_step(model, state, time), (is_observed | is_future).astype(dtype)
        updated = _update_state(model, state, time, jnp.where(is_observed, value, mean), weight)
        covariance = jnp.where(is_observed | (time < 1), 0, joint[:-1, :-1])
        return (updated, covariance), (mean, joint[-1, -1])

    line = start_line(dtype) if model.dynamic else fit_lines(series)[0]
    state = _State(start_smoother(model.initial_offset / series.sample.scale), line)
    carry = state, jnp.zeros((RANDOM_STATE_COUNT,) * 2, dtype)
    inputs = series.time, jnp.pad(series.values, (0, horizon)), is_observed, is_future
    return jax.lax.scan(run_step, carry, inputs)


def _mask_undefined(model: Any, series: Adjusted, values: Array) -> Array:
    """NaN at the last steps of `values` where the history is invalid or too short."""
    sample, horizon = series.sample, len(series.time) - len(series.values)
    earlier_count = jnp.cumsum(jnp.pad(sample.is_observed, (1, horizon))[:-1], dtype=jnp.int32)
    is_defined = earlier_count[-values.shape[-1] :] >= (MIN_LINE_POINTS if model.dynamic else 1)
    is_defined &= ~sample.is_invalid & (sample.count >= 2 * model.period * model.is_seasonal)
    return jnp.where(is_defined, values, jnp.nan)


def predict_series(model: Any, y: Array, offset: Array, *, horizon: int) -> tuple[Array, Array]:
    """The means and variances of `horizon` future steps, or of the history if that is 0."""
    series = adjust_series(y, offset, model.is_seasonal > 0, model.period, horizon)
    mean, variance = _run_filter(model, series)[1]
    variance = model.sigma2 * variance * (series.factor / series.sample.scale) ** 2
    parts = series.intercept + series.factor * mean, variance
    mean, variance = (_mask_undefined(model, series, part[-horizon:]) for part in parts)
    return mean, variance


def simulate_series(
    model: Any, y: Array, offset: Array, noise: Float[Array, "3+horizon paths"]
) -> Float[Array, "paths horizon"]:
    """Sample paths. The first rows of `noise` draw the state, which trailing gaps make random."""
    length, horizon = len(y), len(noise) - RANDOM_STATE_COUNT
    series = adjust_series(y, offset, model.is_seasonal > 0, model.period, horizon)
    state, covariance = _run_filter(model, series._replace(time=series.time[:length]))[0]
    noise *= safe_sqrt(model.sigma2) / series.sample.scale
    errors = jnp.sum(compute_cov_root(covariance)[..., None] * noise[:RANDOM_STATE_COUNT], 1)

    def draw_step(state: _State, inputs: tuple[Array, Array]) -> tuple[_State, Array]:
        time, shock = inputs
        draw = _predict_step(model, state, time) + shock
        return _update_state(model, state, time, draw, jnp.ones_like(time)), draw

    inputs = series.time[length:], noise[RANDOM_STATE_COUNT:]
    draws = jax.lax.scan(draw_step, state.add_errors(errors), inputs)[1].T
    return _mask_undefined(
        model, series, series.intercept[length:] + series.factor[length:] * draws
    )
