"""Random paths of one series."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts._core.arrays import safe_sqrt
from jts._core.ldl import factorize_ldl
from jts.chain.engine import wrap_key_bits
from jts.hmm._emissions import sample_index
from jts.hmm._model import Steps
from jts.hmm._switching.likelihood import Parameters, compute_initial
from jts.hmm._switching.predict import filter_components, find_defined_steps, pad_ar, split_levels


def _draw_path(
    params: Parameters, key: PRNGKeyArray, first: Float[Array, "states"], lagged: Array, x: Array
) -> tuple[Int[Array, "steps"], Float[Array, "steps"]]:
    """States and values. `first` is the distribution function of the first state.

    `lagged` has a row of earlier values of the autoregressive part for each first state.
    """
    cumulative_transition, ar = jnp.cumsum(params.transition, 1), pad_ar(params)

    def step(carry: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[tuple, tuple]:
        (cumulative, lagged), (uniform, noise, x) = carry, inputs
        state, (inner, outer) = sample_index(cumulative, uniform), split_levels(params, x)
        value = (inner + safe_sqrt(params.variance) * noise + jnp.sum(ar * lagged, 1))[state]
        lagged = jnp.append(value, lagged[:-1])
        return (cumulative_transition[state], lagged), (state, value + outer[state])

    state_key, noise_key = jax.random.split(key)
    uniforms = jax.random.uniform(state_key, (len(x),), x.dtype)
    inputs = uniforms, jax.random.normal(noise_key, (len(x),), x.dtype), x
    states, y = jax.lax.scan(step, (first, lagged[sample_index(first, uniforms[0])]), inputs)[1]
    return states, jnp.where(find_defined_steps(params, x), y, jnp.nan)


def simulate_series(params: Parameters, bits: Array, x: Array) -> tuple[Array, Array]:
    """Earlier values are at the level to which the first state reverts, or 0 if it has none."""
    ar = pad_ar(params)
    reversion = 1 - ar.sum(1)
    level = split_levels(params, x[0])[0] / jnp.where(reversion > 0, reversion, jnp.inf)
    lagged = jnp.broadcast_to(level[:, None], ar.shape)
    return _draw_path(params, wrap_key_bits(bits), jnp.cumsum(compute_initial(params)), lagged, x)


def sample_futures(
    params: Parameters, steps: Steps, x_future: Array, bits: Int[Array, "paths 2"]
) -> Float[Array, "paths horizon"]:
    """Each path draws a component of the filter's mixture, and then the lags within it."""
    components, is_defined = filter_components(params, steps)
    weight, mean, cov = (part.reshape(-1, *part.shape[2:]) for part in components)
    factors = jax.vmap(lambda cov: factorize_ldl(cov, tolerances=0 * cov[0]))(cov)
    roots = factors.lower * safe_sqrt(jnp.maximum(factors.pivots, 0))[:, None]
    cumulative, cumulative_transition = jnp.cumsum(weight), jnp.cumsum(params.transition, 1)

    def draw_future(bits: Array) -> Array:
        index_key, lag_key, path_key = jax.random.split(wrap_key_bits(bits), 3)
        index = sample_index(cumulative, jax.random.uniform(index_key, (), mean.dtype))
        noise = jax.random.normal(lag_key, mean.shape[1:], mean.dtype)
        lagged = jnp.broadcast_to(mean[index] + roots[index] @ noise, pad_ar(params).shape)
        first = cumulative_transition[index // components.weight.shape[1]]
        return _draw_path(params, path_key, first, lagged, x_future)[1]

    return jnp.where(is_defined, jax.vmap(draw_future)(bits), jnp.nan)
