"""A normal prior on the first slope of a trend in sparse counts.

A few counts after a run of zeros favour an arbitrarily steep slope, so under a flat prior the mean
forecast is huge or infinite. The prior has a high precision where zeros remain among the counts.
That precision tends to 0 if the counts grow without zeros, as in an outbreak, or if they decay.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

if TYPE_CHECKING:
    from jts.dlm._families import Family
    from jts.dlm._model import DLM

# The precision if the weighted share of zeros is 1. Between 2e3 and 5e4, it trades squared error
# on intermittent demand against bias on simulated outbreaks.
_SPARSE_PRECISION = 1e4
# A weaker prior changes nothing, and its draws would cost digits.
_MIN_PRECISION = 1e-2
_PRECISION_RATIO_PER_DEGREE = 100.0


def select_rarer_outcome(
    family: Family, y: Array, exposure: Array, is_observed: Bool[Array, "time"]
) -> tuple[Float[Array, "time"], Bool[Array, ""]]:
    """The counts whose zeros matter, and whether a forecast can exceed them by far."""
    if not family.is_bounded:
        return y, jnp.any(is_observed & (y == 0))
    failures = jnp.where(is_observed, exposure - y, 0)
    y = jnp.where(failures.sum() < y.sum(), failures, y)
    return y, jnp.any(is_observed & (y == 0)) & jnp.all(y < exposure)


def compute_slope_precision(
    model: DLM, y: Array, exposure: Array, is_observed: Bool[Array, "time"]
) -> Float[Array, "n"] | None:
    """The prior precision of each state, with 0 for a flat prior, or `None` without a slope."""
    units = [
        _PRECISION_RATIO_PER_DEGREE ** (index - 1)
        * (index > 0 and part.absorbs_shift and not part.has_prior)
        for _, part in model.terms
        for index in range(part.size)
    ]
    if not any(units):
        return None
    y, is_sparse = select_rarer_outcome(model.family, y, exposure, is_observed)
    total = jnp.maximum(y.sum(), 1)
    cumulative_share = jnp.where(is_observed, jnp.cumsum(y) / total, 0)
    weights = cumulative_share**2  # A zero counts little if it precedes most of the counts.
    zero_share = jnp.sum(weights * (y == 0)) / jnp.maximum(weights.sum(), 1)
    # The centre of mass of the counts, from 0 at the first step to 1 at the last.
    centre = 1 - cumulative_share.sum() / jnp.maximum(is_observed.sum(dtype=y.dtype), 1)
    precision = _SPARSE_PRECISION * (zero_share + total**-2) * jnp.minimum(2 * centre, 1) ** 4
    precision = jnp.where(is_sparse & (precision > _MIN_PRECISION), precision, 0)
    return jax.lax.stop_gradient(precision) * np.array(units, y.dtype)


def compute_prior_log_volume(precision: Float[Array, "n"] | None) -> Float[Array, ""] | float:
    """What to add to a log-likelihood so that its limit at `precision` 0 is the diffuse one."""
    if precision is None:
        return 0.0
    return -jnp.sum(jnp.log(jnp.where(precision > 0, precision / (2 * np.pi), 1))) / 2
