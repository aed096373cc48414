"""The Kalman gain and the posterior covariance, which do not depend on the observed values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.arrays import safe_reciprocal
from jts._core.ldl import LDL
from jts.kalman._algebra import (
    factorize_cov,
    flush_to_zero,
    get_diagonal,
    get_rounding_tolerance,
    matmul,
    outer,
    run_loop,
    set_row,
)
from jts.kalman._system import Step, System

_MAX_SCALAR_UPDATE_STATES = 16


class Gain(NamedTuple):
    """The effect of an observation on the state.

    Attributes:
        matrix: Maps the innovations to the change in the mean.
        decorrelation: Maps the innovations to independent ones, each given those before it.
        precision: The inverse variance of each of those, or 0 if it is missing or deterministic.
        cov: The posterior covariance of the state.
    """

    matrix: Float[Array, "n p"]
    decorrelation: Float[Array, "p p"]
    precision: Float[Array, "p"]
    cov: Float[Array, "n n"]

    def decorrelate(self, rows: Float[Array, "p k"]) -> Float[Array, "p k"]:
        return matmul(self.decorrelation, rows) if len(rows) > 1 else rows


def compute_gain(cov: Float[Array, "n n"], step: Step, noise: LDL | None = None) -> Gain:
    """Process the observations one at a time, after decorrelating their noise by its factors."""
    # Float32 would lose a small noise variance that is added to a large one before elimination.
    if len(cov) > _MAX_SCALAR_UPDATE_STATES and len(step.y) > 1 and cov.dtype == jnp.float64:
        return compute_joint_gain(cov, step)
    noise = _factorize_noise(step) if noise is None else noise
    rows, tolerance = step.loadings, get_rounding_tolerance(cov)
    if len(rows) > 1:
        magnitudes = matmul(jnp.abs(noise.inverse_lower), jnp.abs(rows))
        rows = flush_to_zero(matmul(noise.inverse_lower, rows), tolerance * magnitudes)
    floors = tolerance * matmul(rows**2, get_diagonal(cov))

    def add_observation(i: Any, previous: Gain) -> Gain:
        row, noise_variance = rows[i], noise.pivots[i]
        cross_cov = matmul(previous.cov, row)
        signal_variance = matmul(row, cross_cov)
        floor = jnp.maximum(jnp.where(noise_variance > 0, 0, floors[i]), -signal_variance)
        precision = safe_reciprocal(flush_to_zero(signal_variance, floor) + noise_variance)
        gain = cross_cov * precision
        # Joseph's form, in two rank-one steps. The second repairs the first's cancellation.
        cov = previous.cov - outer(gain, cross_cov)
        cov = cov - outer(matmul(cov, row) - noise_variance * gain, gain)
        weights = noise.inverse_lower[i] - matmul(previous.matrix.T, row)
        return Gain(
            previous.matrix + outer(gain, weights),
            set_row(previous.decorrelation, i, weights),
            set_row(previous.precision, i, precision),
            cov,
        )

    start = Gain(jnp.zeros_like(rows.T), noise.inverse_lower, jnp.zeros_like(noise.pivots), cov)
    return run_loop(len(rows), add_observation, start)


def compute_joint_gain(cov: Float[Array, "n n"], step: Step) -> Gain:
    """The same gain from matrix products, which are several times faster for a large state."""
    rows, noise = step.loadings, _get_observed_noise(step)
    cross_cov = matmul(rows, cov)
    floors = get_rounding_tolerance(cov) * matmul(rows**2, get_diagonal(cov))
    _, decorrelation, variances = factorize_cov(matmul(cross_cov, rows.T) + noise, floors)
    precision = safe_reciprocal(variances)
    gain = matmul(matmul(decorrelation, cross_cov).T * precision, decorrelation)
    cov -= matmul(gain, cross_cov)
    cov -= matmul(matmul(cov, rows.T) - matmul(gain, noise), gain.T)
    return Gain(gain, decorrelation, precision, cov)


def _get_observed_noise(step: Step) -> Float[Array, "p p"]:
    return jnp.where(outer(step.is_observed, step.is_observed), step.observation_cov, 0)


def _factorize_noise(step: Step) -> LDL:
    return factorize_cov(_get_observed_noise(step))


def cache_noise_factors(system: System) -> Callable[[Step], LDL]:
    """Factorise a constant `observation_cov` once. The result gives each step's factors."""
    cov = system.constant.get("observation_cov")
    if cov is None or len(cov) == 1:
        return _factorize_noise
    full = factorize_cov(cov)

    def get_factors(step: Step) -> LDL:
        is_same_group = step.is_observed[:, None] == step.is_observed
        cached = LDL(
            jnp.where(is_same_group, full.lower, 0),
            jnp.where(is_same_group, full.inverse_lower, 0),
            jnp.where(step.is_observed, full.pivots, 0),
        )
        is_coupled = jnp.any((full.inverse_lower != 0) & ~is_same_group)
        return jax.lax.cond(is_coupled, lambda: _factorize_noise(step), lambda: cached)

    return get_factors


class CachedGain(NamedTuple):
    """A gain, with the predicted covariance and the observed elements that it was computed for."""

    gain: Gain
    cov: Float[Array, "n n"]
    is_observed: Bool[Array, "p"]


def build_empty_cache(cov: Float[Array, "n n"], observed_count: int) -> CachedGain:
    shapes = (len(cov), observed_count), (observed_count, observed_count), observed_count, cov.shape
    gain = Gain(*(jnp.zeros(shape, cov.dtype) for shape in shapes))
    return CachedGain(gain, jnp.full_like(cov, jnp.nan), jnp.zeros(observed_count, bool))


def refresh_gain(
    cached: CachedGain, cov: Float[Array, "n n"], step: Step, get_factors: Callable[[Step], LDL]
) -> CachedGain:
    """`compute_gain`, unless `cov` equals the cached one to within rounding."""
    stds, tolerance = jnp.sqrt(jnp.abs(get_diagonal(cov))), 4 * float(jnp.finfo(cov.dtype).eps)
    is_same = jnp.all(jnp.abs(cov - cached.cov) <= tolerance * outer(stds, stds))
    return jax.lax.cond(
        is_same & jnp.all(step.is_observed == cached.is_observed),
        lambda: cached,
        lambda: CachedGain(compute_gain(cov, step, get_factors(step)), cov, step.is_observed),
    )


def compute_closed_loop(gain: Gain, step: Step) -> Float[Array, "n n"]:
    """The derivative of the next predicted mean with respect to this one."""
    return step.transition - matmul(matmul(step.transition, gain.matrix), step.loadings)
