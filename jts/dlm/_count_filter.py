"""One-step predictions of counts, from a filter that linearises each count as it arrives.

The smoother's pseudo-observations depend on later counts, so they would leak those.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts.dlm._count_distribution import build_distribution, compute_moments
from jts.dlm._counts import Counts, compute_skew_shift, linearize_counts
from jts.kalman.engine import filter_linearized

if TYPE_CHECKING:
    from jts.dlm._model import DLM

_NEWTON_STEPS = 10


def predict_signals(
    model: DLM, counts: Counts
) -> tuple[Float[Array, "time"], Float[Array, "time"]]:
    """The mean and variance of each signal given the earlier counts, or NaN if undetermined."""
    family = model.family

    def linearize_count(mean: Array, variance: Array, y: Array, exposure: Array) -> tuple:
        own = family.estimate_signal(y, exposure)
        own_weight = family.compute_slopes(y, own, exposure).weight
        is_diffuse = ~jnp.isfinite(variance)
        mean, variance = jnp.where(is_diffuse, own, mean), jnp.where(is_diffuse, 0, variance)

        def compute_shift(signal: Array, weight: Array) -> Array:
            posterior_variance = variance / (1 + variance * weight)
            return compute_skew_shift(model, y, exposure, signal, posterior_variance)

        # The posterior mean is `signal + shift`. Linearising at `signal`, and not at the mode,
        # matches the expected rate, which would otherwise grow through a long run of zeros.
        def compute_mismatch(signal: Array) -> Array:
            gradient, weight = family.compute_slopes(y, signal, exposure)
            return mean + variance * gradient - (signal + compute_shift(signal, weight))

        def take_step(signal: Array, _: None) -> tuple[Array, None]:
            mismatch, slope = jax.jvp(compute_mismatch, (signal,), (jnp.ones_like(signal),))
            return signal - jnp.clip(mismatch / slope, -2, 2), None

        start = own + (mean - own) / (1 + variance * own_weight)
        signal = jax.lax.scan(take_step, start, length=_NEWTON_STEPS)[0]
        gradient, weight = family.compute_slopes(y, signal, exposure)
        value = signal + gradient / weight + compute_shift(signal, weight)
        return jnp.where(is_diffuse, own, value), 1 / weight

    panel = linearize_counts(model, counts, family.estimate_signal(counts.y, counts.exposure))
    mean, variance = filter_linearized(panel, linearize_count, counts.y, counts.exposure)
    is_known = panel.mask & jnp.isfinite(variance) & ~jnp.isnan(counts.y).any()
    return jnp.where(is_known, mean, jnp.nan), jnp.where(is_known, variance, jnp.nan)


def compute_pearson_residuals(model: DLM, counts: Counts) -> Float[Array, "time"]:
    """Each count less its one-step mean, over its one-step standard deviation."""
    signals = predict_signals(model, counts)
    mean, variance = compute_moments(build_distribution(model.family, *signals, counts.exposure))
    is_known = counts.is_observed & jnp.isfinite(variance)
    residuals = jnp.where(is_known, counts.y - mean, 0) / jnp.sqrt(jnp.where(is_known, variance, 1))
    return jnp.where(is_known, residuals, jnp.nan)
