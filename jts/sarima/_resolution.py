"""Whether floating point can resolve a model's likelihood."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.polynomials import step_down
from jts._core.status import Status
from jts.sarima import _arma
from jts.sarima._estimate import Estimate, Problem, compute_loss, get_max_partial

# The variance of a process over that of its innovations. The filter subtracts nearly all of it.
_MAX_FLOAT32_VARIANCE_RATIO = 500
# The log-likelihood may change by this much over a few units in the coefficients' last place.
_MAX_ROUNDING_NOISE, _PERTURBATIONS = 0.025, 6


def exceeds_float32(terms: Sequence[Float[Array, "_"]], period: int) -> Bool[Array, ""]:
    """Whether roots are so near the unit circle that float32 may spoil the likelihood."""
    ar, _, sar, _ = terms
    if ar.dtype != jnp.float32 or not ar.size + sar.size:
        return jnp.array(False)
    process = _arma.from_terms([ar, ar[:0], sar, ar[:0]], period)
    ratio = process.covariances[0]
    is_resolved = process.stationary & (ratio > 0) & (ratio < _MAX_FLOAT32_VARIANCE_RATIO)
    return ~is_resolved & ~jnp.isnan(process.ar).any()


def _is_noisy(result: Estimate, problem: Problem, period: int) -> Bool[Array, ""]:
    """Whether rounding, or the float32 bound on the roots, decided where the search ended."""
    eps, terms = jnp.finfo(jnp.float32).eps, result.terms

    def update_extremes(i: Array, extremes: tuple[Array, Array]) -> tuple[Array, Array]:
        factor = 1 - i.astype(jnp.float32) * eps
        loss = compute_loss([term * factor for term in terms], problem, period)
        return jnp.minimum(extremes[0], loss), jnp.maximum(extremes[1], loss)

    count, infinity = (
        jnp.where(exceeds_float32(terms, period), _PERTURBATIONS, 0),
        jnp.float32(jnp.inf),
    )
    lowest, highest = jax.lax.fori_loop(0, count, update_extremes, (infinity, -infinity))
    is_smooth = (highest - lowest) * result.nobs.astype(jnp.float32) <= _MAX_ROUNDING_NOISE
    partials = jnp.concatenate([step_down(term) for term in terms[::2]])
    margin = 1 - get_max_partial(partials.dtype)
    return ~is_smooth | (jnp.abs(partials) > 1 - 1.1 * margin).any()


def check_resolution(result: Estimate, problem: Problem, period: int) -> Estimate:
    """Set the status to NOT_CONVERGED if float32 leaves the fit away from its optimum."""
    if result.sigma2.dtype != jnp.float32 or not result.terms[0].size + result.terms[2].size:
        return result
    is_unresolved = _is_noisy(*jax.lax.stop_gradient((result, problem)), period)
    is_success = (result.status == Status.OK) | (result.status == Status.COLLINEAR)
    status = jnp.where(is_success & is_unresolved, Status.NOT_CONVERGED, result.status)
    return result._replace(status=status.astype(jnp.int32))
