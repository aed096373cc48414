"""Upper limits on the fitted variances of a series of counts that has zeros.

A zero costs a signal nothing however far it falls. So the likelihood explains isolated counts by
huge variances, under which the mean forecast, `exp(mean + variance / 2)`, explodes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import safe_sqrt
from jts.dlm._counts import Counts, estimate_signals
from jts.dlm._estimate import Coordinates, build_coordinates
from jts.dlm._model import DLM, Component
from jts.dlm._slope_prior import select_rarer_outcome
from jts.dlm._starts import compute_change_scale, repeat_for_entries
from jts.kalman.engine import compute_stationary_moments

# The limit on a level's variance if half of the counts are zero. Between 0.01 and 0.1, it
# trades squared error on lumpy demand against the log score on simulated random walks.
_EVEN_ODDS_LIMIT = 0.05


class _Limits(NamedTuple):
    """All are infinite for a series with no zero.

    Attributes:
        cumulative: The limit on the variance of a level's step. Other components whose variance
            accumulates have this limit in their own units.
        stationary: The limit on the long-run variance of an autoregression or a damped cycle.
        dispersion: The limit on a negative binomial's dispersion. One that nears the number of
            observations leaves the rate with no finite posterior mean.
    """

    cumulative: Float[Array, ""]
    stationary: Float[Array, ""]
    dispersion: Float[Array, ""]


def _compute_limits(model: DLM, counts: Counts) -> _Limits:
    exposure, is_observed = counts.exposure, counts.is_observed
    y, is_sparse = select_rarer_outcome(model.family, counts.y, exposure, is_observed)
    nobs, rates = is_observed.sum(dtype=y.dtype), y / exposure
    zero_share = jnp.sum(is_observed & (y == 0), dtype=y.dtype) / nobs
    # A lognormal rate with this variance would vary as much as the counts do.
    total_variance = jnp.log(nobs * jnp.sum((rates / rates.sum()) ** 2))
    limits = _EVEN_ODDS_LIMIT * (1 - zero_share), total_variance, nobs * (1 - zero_share)
    is_limited = is_sparse & (y.sum() > 0)
    return _Limits(*(jnp.where(is_limited, limit / zero_share, jnp.inf) for limit in limits))


def build_limited_coordinates(start: DLM, fixed_mask: DLM, counts: Counts) -> Coordinates:
    """Each variance is its limit times a squared sine, so that the limit is an ordinary optimum.

    Far below its limit, it is as in `build_coordinates`.
    """
    counts = jax.lax.stop_gradient(counts)
    limits = _compute_limits(start, counts)
    scale = compute_change_scale(estimate_signals(start, counts), counts.is_observed)
    cumulative_scale = jnp.minimum(scale, jnp.sqrt(limits.cumulative))
    owners = repeat_for_entries(start, jax.tree.map_with_path(lambda path, _: path[-2].key, start))
    is_cumulative = np.array([_is_cumulative(start[name]) for name in owners])
    scales = jnp.where(is_cumulative, cumulative_scale, scale)
    unlimited = build_coordinates(start, fixed_mask, counts.columns, scales)

    def compute_share(part: Component) -> Array:
        """The share of its limit that a variance would take at a coordinate of 1."""
        if part.is_family:
            return scale**2 / limits.dispersion
        if _is_cumulative(part):
            return cumulative_scale**2 / limits.cumulative
        transition, variances = (jnp.asarray(a, scale.dtype) for a in part.block()[:2])
        cov = compute_stationary_moments(transition, 0 * variances, jnp.diag(variances))[1]
        return cov[0, 0] / limits.stationary

    def build_model(free: Array) -> DLM:
        unit_model = unlimited.build_model(jnp.where(unlimited.is_variance, 1, free))
        shares = {name: compute_share(unit_model[name]) for name in dict.fromkeys(owners)}
        angles = free * safe_sqrt(jnp.stack([shares[name] for name in owners]))
        return unlimited.build_model(
            free * jnp.where(unlimited.is_variance, jnp.sinc(angles / np.pi), 1)
        )

    return unlimited._replace(build_model=build_model)


def _is_cumulative(part: Component) -> bool:
    return not part.is_family and part.start != "stationary"
