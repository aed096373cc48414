"""The steps after the last observation: their moments, and simulated paths."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts.ets._form import Form
from jts.ets._recursion import Parameters, Prediction, State, predict_step


class Origin(NamedTuple):
    """A model after the last observation, in standardised units.

    Attributes:
        parameters: Their `initial` states are those after that observation.
        variance: The variance of the error.
        regression: The effect of the regressors at each later step.
        gap: How many missing steps lie between that observation and the horizon.
    """

    parameters: Parameters
    form: Form
    offset: Float[Array, ""]
    variance: Float[Array, ""]
    regression: Float[Array, "steps"]
    gap: Int[Array, ""]

    def predict(self, state: State) -> Prediction:
        return predict_step(self.parameters, self.form, self.offset, state)


class _Covariance(NamedTuple):
    """Of the level and slope, of those with each seasonal state, and of each seasonal state."""

    trend: Float[Array, "2 2"]
    cross: Float[Array, "2 period"]
    season: Float[Array, "period"]


def compute_moments(origin: Origin) -> tuple[Float[Array, "steps"], Float[Array, "steps"]]:
    """The point forecast and its variance at each step.

    Errors are uncorrelated with the states before them, so the covariance of the states follows a
    linear recursion about the point forecast. It is exact unless the trend or the season is
    multiplicative. With a multiplicative error and season it is exact for the first cycle.
    """
    initial, form = origin.parameters.initial, origin.form
    period, dtype = len(initial.season), initial.level.dtype

    def predict(states: Array) -> tuple[Array, Prediction]:
        prediction = origin.predict(State(*states))
        return jnp.stack([*prediction.state[:2], prediction.mean]), prediction

    def advance(carry: Any, inputs: tuple[Array, Array]) -> tuple[Any, tuple[Array, Array]]:
        (trend, covariance), (phase, regression) = carry, inputs
        states = jnp.append(trend, initial.season[phase])
        jacobian, prediction = jax.jacfwd(predict, has_aux=True)(states)
        transition, weights, seasonal_weight = jacobian[:2, :2], jacobian[2, :2], jacobian[2, 2]
        mean = origin.offset + prediction.mean + regression
        mean_variance = (
            jnp.sum(weights[:, None] * covariance.trend * weights)
            + 2 * seasonal_weight * jnp.sum(weights * covariance.cross[:, phase])
            + seasonal_weight**2 * covariance.season[phase]
        )
        noise = origin.variance * jnp.where(form.has_relative_error, mean**2 + mean_variance, 1)
        gain = jnp.stack(prediction.gain[:2])
        seasonal_gain = jnp.where(jnp.arange(period) == phase, prediction.gain.season, 0)
        covariance = _Covariance(
            _multiply_matrices(transition, _multiply_matrices(transition, covariance.trend).T)
            + noise * gain[:, None] * gain,
            _multiply_matrices(transition, covariance.cross)
            + noise * gain[:, None] * seasonal_gain,
            covariance.season + noise * seasonal_gain**2,
        )
        return (jnp.stack(prediction.state[:2]), covariance), (mean, mean_variance + noise)

    zero = _Covariance(*(jnp.zeros(shape, dtype) for shape in ((2, 2), (2, period), period)))
    phases = jnp.arange(len(origin.regression), dtype=jnp.uint32) % period
    return jax.lax.scan(advance, (jnp.stack(initial[:2]), zero), (phases, origin.regression))[1]


def _multiply_matrices(
    left: Float[Array, "2 2"], right: Float[Array, "2 n"]
) -> Float[Array, "2 n"]:
    return left[:, :1] * right[0] + left[:, 1:] * right[1]


def simulate_paths(
    origin: Origin, key: PRNGKeyArray, path_count: int
) -> Float[Array, "steps paths"]:
    """Run the recursion on normal errors."""
    initial, step_count = origin.parameters.initial, len(origin.regression)
    period, dtype = len(initial.season), initial.level.dtype

    def advance(trend: Any, inputs: Any) -> tuple[Any, tuple[Array, Array]]:
        season, step, regression = inputs
        prediction = origin.predict(State(trend[0], trend[1], season))
        mean = origin.offset + prediction.mean + regression
        noise = jax.random.normal(jax.random.fold_in(key, step), (path_count,), dtype)
        scale = jnp.where(origin.form.has_relative_error, mean, 1)
        error = jnp.sqrt(origin.variance) * scale * noise
        state = prediction.update(error)
        return (state.level, state.slope), (state.season, mean + error)

    def advance_cycle(state: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
        (level, slope), (season, values) = jax.lax.scan(advance, state[:2], (state.season, *inputs))
        return State(level, slope, season), values

    regression = jnp.pad(origin.regression, (0, -step_count % period)).reshape(-1, period)
    steps = jnp.arange(regression.size, dtype=jnp.uint32).reshape(-1, period)
    state = State(*(jnp.repeat(x[..., None], path_count, -1) for x in initial))
    values = jax.lax.scan(advance_cycle, state, (steps, regression))[1]
    return values.reshape(-1, path_count)[:step_count]
