"""One step of the Theta model: exponential smoothing, plus a fraction of a linear trend.

The prediction is `SES(y) + drift_weight * (line - SES(line))`, where `SES` is simple exponential
smoothing and `line` is the least-squares line. Without gaps it is the state-space form of Fiorucci
et al. (2016), with `drift_weight = 1 - 1 / theta`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jts._core.arrays import safe_divide
from jts.theta._seasonal import Adjusted

# The dynamic model predicts a step from a line through earlier ones, which needs two.
MIN_LINE_POINTS = 2


class Line(NamedTuple):
    """A least-squares line through `(mean_time, mean)`, updated one point at a time."""

    count: Array  # type: ignore[assignment]
    mean_time: Array
    time_squares: Array
    mean: Array
    slope: Array


class Smoother(NamedTuple):
    """The smoothed series, the weight left on the initial level, and the smoothed time."""

    level: Array
    decay: Array
    time: Array


def update_line(line: Line, time: Array, value: Array, weight: Array) -> Line:
    """Add a point if `weight` is 1, by Welford's updates. A weight of 0 changes nothing."""
    count = line.count + weight
    gain = weight / jnp.maximum(count, 1)
    time_deviation, deviation = time - line.mean_time, value - line.mean
    leverage = (weight - gain) * time_deviation
    time_squares = line.time_squares + leverage * time_deviation
    error = deviation - line.slope * time_deviation
    slope = line.slope + safe_divide(leverage, time_squares) * error
    mean_time, mean = line.mean_time + gain * time_deviation, line.mean + gain * deviation
    return Line(count, mean_time, time_squares, mean, slope)


def update_smoother(smoother: Smoother, time: Array, value: Array, gain: Array) -> Smoother:
    """Smooth with `gain`, which is `alpha` at an observation and 0 in a gap."""
    targets = value, jnp.zeros_like(time), time
    return Smoother(*(old + gain * (new - old) for old, new in zip(smoother, targets, strict=True)))


def start_smoother(level: Array) -> Smoother:
    """The smoother before the first observation, which has time 1."""
    return Smoother(level, jnp.ones_like(level), jnp.zeros_like(level))


def compute_drift(line: Line, smoother: Smoother, time: Array) -> Array:
    """`line - SES(line)` at `time`."""
    intercept = line.mean - line.slope * line.mean_time
    return intercept * smoother.decay + line.slope * (time - smoother.time)


def start_line(dtype: jnp.dtype) -> Line:
    """The line through no points."""
    return Line(*[jnp.zeros((), dtype)] * len(Line._fields))


def fit_lines(series: Adjusted) -> tuple[Line, Line]:
    """The line through the whole history, and for each step the line through those before it."""
    length, dtype = len(series.values), series.values.dtype
    inputs = series.time[:length], series.values, series.sample.is_observed.astype(dtype)
    return jax.lax.scan(lambda line, x: (update_line(line, *x), line), start_line(dtype), inputs)
