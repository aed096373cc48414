"""The Laplace approximation for counts (Durbin & Koopman 1997).

Newton's method finds the mode of the signal, and each of its steps is one Kalman smoother.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import Tensor
from jts._core.derivatives import push_tangents
from jts._core.execution import compile_separately
from jts.dlm._counts import Counts, compute_skew_shift, linearize_counts, read_counts
from jts.dlm._data import build_panel, drop_collinear
from jts.dlm._slope_prior import compute_prior_log_volume
from jts.dlm._system import replace_zero_variances
from jts.kalman.engine import KalmanPanel, compute_general_loglik, smooth_components

if TYPE_CHECKING:
    from jts.dlm._model import DLM

_MAX_NEWTON_STEPS = 100
# A change of 2 in the signal changes a weight by at most e², which keeps Newton's method stable.
_MAX_SIGNAL_CHANGE = 2.0
# Below this expected count the log-probability is continued by a parabola, which bounds the mode.
_MIN_EXPECTED_COUNT = {"float32": 1e-5, "float64": 1e-8}
# Steps at that bound carry this much leverage only if nothing else determines their signal.
_MIN_SEPARATED_LEVERAGE = 0.01


class Mode(NamedTuple):
    """The mode of the signal given the counts. It is NaN if the search fails.

    Attributes:
        signal: The mode, within the bounds of `_bound_signal`.
        variance: Its variance under the approximation, and 0 at a bound or a missing step.
        pseudocounts: What was added to the counts so that a mode exists. Usually 0.
    """

    signal: Float[Array, "time"]
    variance: Float[Array, "time"]
    pseudocounts: Float[Array, "time"]

    def adjust_counts(self, counts: Counts) -> Counts:
        return counts._replace(y=counts.y + self.pseudocounts)

    def compute_shift(self, model: DLM, counts: Counts) -> Float[Array, "time"]:
        return compute_skew_shift(model, counts.y, counts.exposure, self.signal, self.variance)


def _bound_signal(model: DLM, counts: Counts, signal: Array) -> Array:
    low = float(np.log(_MIN_EXPECTED_COUNT[signal.dtype.name])) - jnp.log(counts.exposure)
    return jnp.clip(signal, low, -low if model.family.is_bounded else None)


def _smooth_signal(model: DLM, counts: Counts, signal: Array) -> tuple[Array, Array]:
    """The next Newton iterate after `signal`, and its variance."""
    panel = linearize_counts(model, counts, signal)
    moments = smooth_components(panel, np.ones((1, panel.model.num_states), bool))
    mean, variance = (jnp.where(counts.is_observed, part[:, 0], 0) for part in moments)
    return mean, variance


@jax.custom_jvp
def find_mode(model: DLM, counts: Counts) -> Mode:
    """The mode, with derivatives of any order.

    If a diffuse state affects only zeros, as when one month never has a count, the signal there
    has no finite mode. Those steps then share half a count, as under Jeffreys' prior (Firth 1993).
    """
    family, tolerance = model.family, float(jnp.finfo(counts.y.dtype).eps) ** 0.5
    start = family.estimate_signal(counts.y, counts.exposure)

    def take_step(carry: tuple[Mode, Array, Array]) -> tuple[Mode, Array, Array]:
        mode, _, step_count = carry
        adjusted = mode.adjust_counts(counts)
        mean, variance = _smooth_signal(model, adjusted, mode.signal)
        trial = mode.signal + jnp.clip(mean - mode.signal, -_MAX_SIGNAL_CHANGE, _MAX_SIGNAL_CHANGE)
        signal = _bound_signal(model, counts, trial)
        change = jnp.max(jnp.abs(signal - mode.signal) / (1 + jnp.sqrt(variance)))
        weight = family.compute_slopes(adjusted.y, signal, counts.exposure).weight
        leverage = jnp.sign(signal - trial) * weight * variance
        is_separated = (change <= tolerance) & (jnp.abs(leverage).sum() > _MIN_SEPARATED_LEVERAGE)
        mode = Mode(
            jnp.where(is_separated, start, signal),
            jnp.where(signal == trial, variance, 0),
            mode.pseudocounts + jnp.where(is_separated, leverage / 2, 0),
        )
        return mode, jnp.where(is_separated, jnp.inf, change), step_count + 1

    def is_running(carry: tuple[Mode, Array, Array]) -> Array:
        return (carry[1] > tolerance) & (carry[2] < _MAX_NEWTON_STEPS)

    zeros = jnp.zeros_like(start)
    first = Mode(start, zeros, zeros), jnp.array(jnp.inf, start.dtype), jnp.int32(0)
    # A fit has several of these loops, which compile far more slowly as one function.
    search = compile_separately(functools.partial(jax.lax.while_loop, is_running, take_step))
    mode, change, _ = search(first)
    # Rounding can keep the change above the tolerance, but not above its square root.
    return mode._replace(signal=jnp.where(change <= tolerance**0.5, mode.signal, jnp.nan))


@functools.partial(find_mode.defjvp, symbolic_zeros=True)
def _differentiate_mode(primals: tuple[DLM, Counts], tangents: Any) -> tuple[Mode, Mode]:
    """At the mode, a Newton step has the mode's derivative, and a second that of its variance."""
    mode = find_mode(*primals)

    def refine_mode(model: DLM, counts: Counts) -> Mode:
        def take_step(mode: Mode, _: None) -> tuple[Mode, None]:
            mean, variance = _smooth_signal(model, mode.adjust_counts(counts), mode.signal)
            signal = _bound_signal(model, counts, mean)
            return Mode(signal, jnp.where(signal == mean, variance, 0), mode.pseudocounts), None

        return jax.lax.scan(take_step, mode, length=2)[0]

    return mode, push_tangents(refine_mode, primals, tangents)[1]


def _compute_log_ratio(model: DLM, counts: Counts, signal: Array) -> Float[Array, ""]:
    """The log-probability of the counts less the log-density of their pseudo-observations."""
    arguments = counts.y, signal, counts.exposure
    gradient, weight = model.family.compute_slopes(*arguments)
    log_density = -(jnp.log(2 * np.pi / weight) + gradient**2 / weight) / 2
    log_ratio = model.family.compute_log_prob(*arguments) - log_density
    log_volume = compute_prior_log_volume(counts.slope_precision)
    return jnp.where(counts.is_observed, log_ratio, 0).sum() + log_volume


@jax.custom_jvp
def compute_laplace_loglik(model: DLM, counts: Counts) -> Float[Array, ""]:
    mode = find_mode(model, counts)
    counts = mode.adjust_counts(counts)
    gaussian = compute_general_loglik(linearize_counts(model, counts, mode.signal))
    return gaussian + _compute_log_ratio(model, counts, mode.signal)


@functools.partial(compute_laplace_loglik.defjvp, symbolic_zeros=True)
def _differentiate_loglik(primals: tuple[DLM, Counts], tangents: Any) -> tuple[Array, Array]:
    """The gradient from the Gaussian likelihood's own, without differentiating a smoother.

    A move of the mode changes the likelihood by `sensitivity @ move`. The smoothed signal is the
    pseudo-observations plus their variances times the Gaussian likelihood's gradient in them. So
    that product is a slope of that likelihood, which is quadratic: two points give it exactly.
    """
    mode = find_mode(*primals)

    def compute_terms(model: DLM, counts: Counts) -> tuple[Array, Array]:
        return model.family.compute_slopes(counts.y, mode.signal, counts.exposure)

    adjusted = mode.adjust_counts(primals[1])
    sensitivity = compute_terms(primals[0], adjusted)[1] * mode.compute_shift(primals[0], adjusted)

    def compute_total(model: DLM, counts: Counts) -> Array:
        counts = mode.adjust_counts(counts)
        gradient, weight = compute_terms(model, counts)

        def compute_gaussian_loglik(distance: Array) -> Array:
            shift = distance * sensitivity / weight
            return compute_general_loglik(linearize_counts(model, counts, mode.signal, shift))

        near, far = jax.lax.map(compute_gaussian_loglik, jnp.array([1.5, 3], weight.dtype))
        value_and_slope = near + (near - far) / 3
        log_ratio = _compute_log_ratio(model, counts, mode.signal)
        return value_and_slope + jnp.sum(sensitivity * gradient / weight) + log_ratio

    return push_tangents(compute_total, primals, tangents)


def approximate_counts(model: DLM, counts: Counts) -> KalmanPanel:
    """The Gaussian model whose states have about the same mean and variance given the data."""
    mode = find_mode(model, counts)
    counts = mode.adjust_counts(counts)
    return linearize_counts(model, counts, mode.signal, mode.compute_shift(model, counts))


def build_gaussian_panel(model: DLM, y: Array, columns: Tensor) -> tuple[KalmanPanel, Tensor]:
    """One series of any family for `jts.kalman`, and a factor for the variances that it gives."""
    if model.family is not None:
        return approximate_counts(model, read_counts(model, y, columns)), jnp.ones((), y.dtype)
    filterable, factor = replace_zero_variances(model)
    return build_panel(filterable, y, drop_collinear(model, y, columns)[0]), factor
