"""One series of counts, and the Gaussian model that matches its likelihood near a given signal."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor
from jts._core.inputs import find_observed
from jts.dlm._data import build_panel, drop_collinear
from jts.dlm._slope_prior import compute_slope_precision
from jts.kalman.engine import KalmanPanel

if TYPE_CHECKING:
    from jts.dlm._model import DLM


class Counts(NamedTuple):
    """One series, with placeholders at its missing steps that keep derivatives finite.

    Attributes:
        y: The counts. An impossible one is NaN, which spreads to every result.
        exposure: The exposure, or the number of trials.
        columns: The regressors, with zeros for those that `is_collinear` marks.
        slope_precision: See `compute_slope_precision`.
    """

    y: Float[Array, "time"]
    exposure: Float[Array, "time"]
    is_observed: Bool[Array, "time"]
    columns: Float[Array, "time k"] | None
    is_collinear: Bool[Tensor, "k"]
    slope_precision: Float[Array, "n"] | None

    def mask_missing(self, values: Float[Array, "time"]) -> Float[Array, "time"]:
        return jnp.where(self.is_observed, values, jnp.nan)


def read_counts(model: DLM, y: Array, columns: Float[Array, "time k+1"]) -> Counts:
    """Split the exposure from the end of `columns`. A step with no exposure counts as missing."""
    exposure = columns[:, -1]
    is_observed = find_observed(y, columns) & ~((exposure == 0) & (y == 0))
    is_valid = ~model.family.find_impossible_counts(y, exposure)
    regressors = columns[:, :-1] if columns.shape[1] > 1 else None
    values = jnp.where(is_observed, jnp.where(is_valid, y, jnp.nan), 0)
    exposure = jnp.where(is_observed & is_valid, exposure, 1)
    return Counts(
        values,
        exposure,
        is_observed,
        *drop_collinear(model, jnp.where(is_observed, y, jnp.nan), regressors),
        compute_slope_precision(model, values, exposure, is_observed),
    )


def estimate_signals(model: DLM, counts: Counts) -> Float[Array, "time"]:
    """The signal that each count alone suggests, or NaN where it is missing."""
    return counts.mask_missing(model.family.estimate_signal(counts.y, counts.exposure))


def linearize_counts(model: DLM, counts: Counts, signal: Array, shift: Tensor = 0) -> KalmanPanel:
    """Pseudo-observations whose log-density has the counts' two derivatives at `signal`.

    A missing step has no noise, so its prediction is that of the signal.
    """
    gradient, weight = model.family.compute_slopes(counts.y, signal, counts.exposure)
    # NaN would read as a missing value.
    values = jnp.nan_to_num(signal + gradient / weight + shift, nan=jnp.inf, posinf=jnp.inf)
    noise = jnp.where(counts.is_observed, 1 / weight, 0)
    panel = build_panel(model, counts.mask_missing(values), counts.columns, noise)
    prior: Any = {"diffuse_precision": counts.slope_precision}
    return panel._replace(model=dataclasses.replace(panel.model, **prior))


def compute_skew_shift(
    model: DLM, y: Array, exposure: Array, signal: Array, variance: Array
) -> Array:
    """What to add to the pseudo-observations to move each state from its mode to its mean.

    It is the first-order effect of the log-probability's third derivative, given the signal's
    posterior `variance`. Without it, forecasts of small counts are too high.
    """

    def compute_log_weight(signal: Array) -> Array:
        return jnp.log(model.family.compute_slopes(y, signal, exposure).weight)

    return -jax.jvp(compute_log_weight, (signal,), (variance,))[1] / 2
