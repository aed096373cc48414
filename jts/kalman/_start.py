"""The distribution of the first state: known, stationary, diffuse, or some of each."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor, get_namespace, is_traced, safe_reciprocal
from jts.kalman._algebra import factorize_cov, matmul, run_loop, symmetrize
from jts.kalman._model import StateSpace
from jts.kalman._recursion import Belief, build_belief
from jts.kalman._system import Step, System
from jts.kalman._unknowns import Unknowns, build_prior

# A prior variance this many times the noise's would cost too many digits in the covariance.
_VAGUE_RATIO = {"float32": 30.0, "float64": 1e3}


def compute_stationary_moments(
    transition: Float[Array, "n n"],
    offset: Float[Array, "n"],
    noise: Float[Array, "n n"],
    doublings: int = 48,
) -> tuple[Float[Array, "n"], Float[Array, "n n"]]:
    """The long-run mean and covariance, by doubling the number of steps. NaN if there are none."""

    def double(_: Any, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        power, mean, cov = carry
        return matmul(power, power), mean + matmul(power, mean), cov + matmul(power, cov, power.T)

    power, mean, cov = run_loop(doublings, double, (transition, offset, noise))
    nan_if_invalid = jnp.where(jnp.all(jnp.abs(power) < 1e-8), 0, jnp.nan)
    return mean + nan_if_invalid, symmetrize(cov) + nan_if_invalid


def compute_initial_moments(
    model: StateSpace, first: Step
) -> tuple[Float[Array, "n"], Float[Array, "n n"]]:
    """The mean and covariance of the first state, with zeros for its diffuse part."""
    starts = np.array(model.starts)
    mean, cov = jnp.zeros_like(first.transition[0]), jnp.zeros_like(first.transition)
    if (is_known := starts == "known").any():
        cov = jnp.where(np.outer(is_known, is_known), symmetrize(model.initial_cov), 0)
        mean = mean if model.initial_mean is None else jnp.where(is_known, model.initial_mean, 0)
    if (is_stationary := starts == "stationary").any():
        block = np.outer(is_stationary, is_stationary)
        extra_mean, extra_cov = compute_stationary_moments(
            jnp.where(block, first.transition, 0),
            jnp.where(is_stationary, first.transition_offset, 0),
            jnp.where(block, first.transition_cov, 0),
        )
        mean, cov = mean + extra_mean, cov + extra_cov
    return mean, cov


def get_diffuse_precision(model: StateSpace, dtype: Any) -> Float[Tensor, "n"]:
    precision = getattr(model, "diffuse_precision", None)
    return np.zeros(model.num_states, dtype) if precision is None else precision


def estimate_typical_variances(model: StateSpace) -> Float[Array, "*batch n"]:
    """For each state, a variance that would move the observations about as much as the noise does.

    The results do not depend on it in exact arithmetic. It makes rounding independent of units.
    """
    xp = get_namespace(model)

    def get_max_magnitudes(name: str) -> Array:
        if (value := getattr(model, name)) is not None:
            return xp.abs(value)
        value = xp.abs(getattr(model, name + "_t"))
        return xp.where(xp.isnan(value), 0, value).max(-3)

    def propagate(values: Array, links: Array) -> Array:
        """Give the states that have no value one from the states that they are linked to."""
        for _ in range(2):
            values = xp.where(values > 0, values, (links * values[..., None, :]).sum(-1))
        return values

    def get_max_diagonal(name: str) -> Array:
        matrix = get_max_magnitudes(name)
        return (matrix * xp.eye(matrix.shape[-1], dtype=matrix.dtype)).sum(-1)

    links, loadings = get_max_magnitudes("transition") ** 2, get_max_magnitudes("observation") ** 2
    shocks = propagate(get_max_diagonal("transition_cov"), links)
    noise = get_max_diagonal("observation_cov")
    if model.observation_cov_t is not None:  # A step with huge noise must not set the scale.
        variances = xp.diagonal(model.observation_cov_t, axis1=-2, axis2=-1)
        noise = xp.minimum(noise, xp.where(variances > 0, variances, xp.inf).min(-2))
    noise = noise + (loadings * shocks[..., None, :]).sum(-1)
    sensitivity = propagate((loadings / xp.where(noise > 0, noise, 1)[..., None]).max(-2), links.mT)
    sensitivity = xp.where(sensitivity > 0, sensitivity, sensitivity.max(-1, keepdims=True))
    return 1 / xp.where(sensitivity > 0, sensitivity, 1)


def is_vague(model: StateSpace) -> Bool[Array, ""]:
    """Whether a known start is so uncertain that it must be treated like a diffuse one."""
    variances = get_namespace(model).diagonal(model.initial_cov, axis1=-2, axis2=-1)
    limits = _VAGUE_RATIO[variances.dtype.name] * estimate_typical_variances(model)
    return (variances > limits).any()


def detect_vague_start(model: StateSpace) -> bool | None:
    """`is_vague` as a Python value, or `None` if it is traced."""
    if model.initial_cov is None:
        return False
    with np.errstate(all="ignore"):
        return None if is_traced(model) else bool(is_vague(model))


def build_initial_belief(model: StateSpace, system: System, vague: bool) -> Belief:
    """Split the first state into unknowns and an error of moderate size."""
    mean, cov = compute_initial_moments(model, system.get_first_step())
    is_diffuse = np.array(model.starts) == "diffuse"
    identity = jnp.eye(len(mean), dtype=mean.dtype)
    series_count = system.y.shape[-1]
    means = jnp.tile(mean[:, None], series_count)
    if not (vague or is_diffuse.any()):
        return build_belief(means, cov)
    # Adding a variance to an infinite one changes nothing, but lets the observations be noiseless.
    typical = estimate_typical_variances(jax.lax.stop_gradient(model))
    diffuse_precision = get_diffuse_precision(model, mean.dtype)
    if vague:
        # The split is held fixed, and any change in the covariance goes to the moderate part.
        fixed = jax.lax.stop_gradient(cov)
        lower, _, variances = factorize_cov(fixed)
        excess = jnp.maximum(variances - typical, 0)
        cov = matmul(lower * jnp.minimum(variances, typical), lower.T) + (cov - fixed)
        slopes = jnp.where(is_diffuse | (excess > 0), lower, 0)
        precision = jnp.where(is_diffuse | (excess > 0), safe_reciprocal(excess), 1)
        precision += diffuse_precision
    else:
        slopes, precision = identity[:, is_diffuse], jnp.asarray(diffuse_precision[is_diffuse])
    cov = cov + identity * jnp.where(is_diffuse & (diffuse_precision == 0), typical, 0)
    return Belief(jnp.column_stack([slopes, means]), cov, build_prior(precision, series_count))


def select_series(belief: Belief, index: Any) -> Belief:
    """One series' belief, with an unknown for each state, so that every start gives one shape."""
    columns, cov, (basis, precision, triangle, log_scale) = belief
    size, extra = len(precision), len(cov) - len(precision)

    def select_columns(matrix: Array) -> Array:
        return jnp.column_stack([matrix[:, :size], matrix[:, size + index]])

    unused = build_prior(jnp.ones(len(cov), cov.dtype), 1)
    is_unused = jnp.arange(len(cov))[:, None] < extra
    unknowns = Unknowns(
        jnp.where(is_unused, unused.basis, jnp.pad(basis, (extra, 0))),
        jnp.pad(precision, (extra, 0), constant_values=1),
        jnp.where(is_unused, unused.triangle, jnp.pad(select_columns(triangle), (extra, 0))),
        jnp.pad(log_scale, (extra, 0)),
    )
    return Belief(jnp.pad(select_columns(columns), ((0, 0), (extra, 0))), cov, unknowns)
