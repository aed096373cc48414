"""The smoothing recursions for one series of demands. They skip missing steps."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.arrays import safe_divide
from jts._core.execution import select_form
from jts._core.standardize import close_gaps, shift_left


class Demand(NamedTuple):
    """A series as `scale * values`, with zero where it is missing, negative or infinite."""

    values: Float[Array, "time"]
    is_observed: Bool[Array, "time"]
    scale: Float[Array, ""]
    is_invalid: Bool[Array, ""]

    def count_observations(self) -> Float[Array, ""]:
        """The number of steps that are not missing."""
        return self.is_observed.sum().astype(self.values.dtype)

    def count_demands(self) -> Float[Array, ""]:
        """The number of positive values."""
        return (self.values > 0).sum().astype(self.values.dtype)


def read_demand(y: Float[Array, "time"]) -> Demand:
    """Scale a series to a maximum of 1."""
    values = jnp.where((y > 0) & (y < jnp.inf), y, 0)
    maximum = jax.lax.stop_gradient(values.max())
    scale = jnp.where(maximum > 0, maximum, 1)
    return Demand(values / scale, ~jnp.isnan(y), scale, jnp.any((y < 0) | jnp.isinf(y)))


def smooth_demands(
    demand: Demand, alpha: Array, occurrence_alpha: Array, method: str
) -> tuple[Float[Array, "time+1"], Float[Array, "time+1"]]:
    """The probability and the size of a demand at each step, given the steps before it.

    Croston (1972) smooths the intervals between demands, and SBA (Syntetos and Boylan 2005)
    corrects the bias of their reciprocal. TSB (Teunter, Syntetos and Babai 2011) smooths the
    indicator of a demand at every step. Each smoother starts at its first input.
    """

    def update_state(state: tuple[Array, ...], inputs: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (size, occurrence, elapsed), (value, is_observed) = state, inputs
        has_demand, is_first = (value > 0).astype(value.dtype), size == 0
        size += has_demand * jnp.where(is_first, 1, alpha) * (value - size)
        if method == "tsb":
            gain = is_observed * jnp.where(elapsed == 0, 1, occurrence_alpha)
            occurrence += gain * (has_demand - occurrence)
            elapsed += is_observed
        else:
            gain = has_demand * jnp.where(is_first, 1, occurrence_alpha)
            occurrence += gain * (elapsed + 1 - occurrence)
            elapsed = (1 - has_demand) * (elapsed + is_observed)
        return (size, occurrence, elapsed), (occurrence, size)

    zero = jnp.zeros((), demand.values.dtype)
    outputs = jax.lax.scan(update_state, (zero,) * 3, (demand.values, demand.is_observed))[1]
    occurrence, size = (jnp.pad(output, (1, 0)) for output in outputs)
    if method == "tsb":
        return occurrence, size
    correction = 1 - occurrence_alpha / 2 if method == "sba" else 1
    return correction * safe_divide(occurrence > 0, occurrence), size


def smooth_aggregates(
    demand: Demand, alpha: Float[Array, "*candidates levels"], levels: Float[Array, "levels"]
) -> tuple[Float[Array, "*candidates levels"], Float[Array, "*candidates levels"]]:
    """Smooth the means of blocks of `levels` steps, of which the last ends with the series.

    Returns the final demand rates, and the sums of squared one-step errors. A level with no
    complete block gets the mean of the series. The results at a level of 0 are arbitrary.
    """

    smooth = functools.partial(_smooth_blocks, demand)

    def smooth_if_used(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return jax.lax.cond(pair[1] > 0, smooth, lambda alpha, _: (alpha, alpha), *pair)

    def smooth_in_turn(alpha: Array, levels: Array) -> tuple[Array, Array]:
        rates, squares = jax.lax.map(smooth_if_used, (alpha.T, levels))
        return rates.T, squares.T

    return select_form(alpha, levels, cpu=smooth_in_turn, accelerator=smooth)


def _smooth_blocks(demand: Demand, alpha: Array, levels: Array) -> tuple[Array, Array]:
    levels, count = jnp.maximum(jax.lax.stop_gradient(levels), 1), demand.count_observations()
    weights = 1 / levels

    def update_state(state: tuple[Array, ...], inputs: tuple[Array, Array]) -> tuple[tuple, None]:
        (position, total, has_started, rate, squares), (value, is_observed) = state, inputs
        position += is_observed
        total += jnp.where(position > 0, value, 0)
        is_complete = position == levels
        error = jnp.where(is_complete, total * weights - rate, 0)
        rate += jnp.where(has_started, alpha, 1) * error
        squares += jnp.where(has_started, error**2, 0)
        position, total = (jnp.where(is_complete, 0, x) for x in (position, total))
        return (position, total, has_started | is_complete, rate, squares), None

    zeros = jnp.zeros_like(alpha)
    state = -(count % levels), jnp.zeros_like(levels), jnp.zeros(levels.shape, bool), zeros, zeros
    inputs = demand.values, demand.is_observed
    *_, has_started, rate, squares = jax.lax.scan(update_state, state, inputs)[0]
    return jnp.where(has_started, rate, safe_divide(demand.values.sum(), count)), squares


def smooth_prefixes(demand: Demand, alpha: Array, level: Array) -> Float[Array, "time"]:
    """The rate of `smooth_aggregates` at one level, for the steps before each step.

    It obeys `rate[n] = alpha * block[n] + (1 - alpha) * rate[n - level]` in the number `n` of
    observations. Recursive doubling solves that with shifts, whose length can be traced.
    """
    level = jnp.maximum(level, 1).astype(jnp.int32)
    totals = jnp.cumsum(jnp.pad(close_gaps(demand.values, demand.is_observed), (1, 0)))
    counts = jnp.arange(len(totals), dtype=jnp.int32)
    blocks = (totals - shift_left(totals, -level)) / level.astype(totals.dtype)
    rates = jnp.where(counts < level, 0, jnp.where(counts < 2 * level, 1, alpha) * blocks)

    def double_span(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        rates, decay, lag = state
        return rates + decay * shift_left(rates, -lag), decay**2, jnp.minimum(2 * lag, len(rates))

    rates = jax.lax.fori_loop(0, len(rates).bit_length(), double_span, (rates, 1 - alpha, level))[0]
    rates = jnp.where(counts < level, safe_divide(totals, counts.astype(totals.dtype)), rates)
    return jnp.maximum(rates, 0)[sum_earlier(demand.is_observed)]


def sum_earlier(values: Array) -> Array:
    """At each step, the sum of `values` over the steps before it."""
    return jnp.cumsum(jnp.pad(values, (1, 0))[:-1])
