"""The bootstrap particle filter: weight by the observation, resample, and propagate."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jts._core.arrays import Tensor
from jts._core.execution import mark_heavy
from jts.kalman.engine import factorize_cov
from jts.nonlinear._data import Data, build_data, drop_final_inputs
from jts.nonlinear._methods import Particle
from jts.nonlinear._model import StateSpace, apply_logpdf, apply_observation, apply_transition
from jts.nonlinear._resampling import draw_ancestors
from jts.nonlinear._sampling import (
    compute_root,
    draw_initial_states,
    map_draws,
    sample_paths,
    transform_draws,
)


class ParticleFiltered(NamedTuple):
    """What the data up to each step say about it, by the particle filter.

    Attributes:
        mean: The mean of the state, given the observations up to and including its step.
        cov: Its covariance.
        effective_sample_size: `1 / sum(weights**2)` before resampling. Where it is near 1, the
            estimates rest on a single particle.
        loglik: The log of an unbiased estimate of the likelihood.
        next_particles: Draws of the state one step after the data.
        next_weights: Their weights, which add up to 1.
    """

    mean: Float[Tensor, "*batch time n"]
    cov: Float[Tensor, "*batch time n n"]
    effective_sample_size: Float[Tensor, "*batch time"]
    loglik: Float[Tensor, "*batch"]
    next_particles: Float[Tensor, "*batch count n"]
    next_weights: Float[Tensor, "*batch count"]


class _Sample(NamedTuple):
    particles: Float[Array, "n count"]
    log_weights: Float[Array, "count"]


class _Weighted(NamedTuple):
    """A sample after an observation, its normalised weights, and the observation's log-density."""

    sample: _Sample
    weights: Float[Array, "count"]
    term: Float[Array, ""]

    @property
    def effective_sample_size(self) -> Float[Array, ""]:
        return 1 / jnp.sum(self.weights**2)


def _draw_normals(key: PRNGKeyArray, size: int, count: int, dtype: Any) -> Float[Array, "n count"]:
    """Antithetic pairs in float32, since random numbers are a large part of the cost."""
    half = -(-count // 2)
    normals = jax.random.normal(key, (size * half,), jnp.float32).reshape(size, half)
    return jnp.concatenate([normals, -normals], 1)[:, :count].astype(dtype)


def _compute_log_densities(model: StateSpace, particles: Array, data: Data) -> Array:
    """The log-density of the observed elements of `y`, for each particle."""
    is_observed, x = ~jnp.isnan(data.y), data.observation_x
    if model.observation is not None:
        cov = jnp.where(is_observed[:, None] & is_observed, model.observation_cov, 0)
        _, decorrelation, variances = factorize_cov(cov)
        variances = jnp.where(is_observed, variances, 1)
        errors = data.filled_y[:, None] - map_draws(apply_observation, model, particles, x)
        errors = jnp.where(is_observed[:, None], errors, 0)
        errors = transform_draws(decorrelation * jax.lax.rsqrt(variances)[:, None], errors)
        constant = jnp.sum(jnp.where(is_observed, jnp.log(2 * jnp.pi * variances), 0))
        return -(constant + sum(errors**2)) / 2

    def compute_terms(y: Array) -> Array:
        return jax.vmap(lambda state: apply_logpdf(model, y, state, x), 1, 1)(particles)

    if len(jax.eval_shape(compute_terms, data.y)) == len(data.y):
        terms = jnp.where(is_observed[:, None], compute_terms(data.filled_y), 0)
        return functools.reduce(jnp.add, terms)
    # Only the function can marginalise a joint density, so it gets the NaN of a partial step.
    y = jnp.where(is_observed.any(), data.y, data.filled_y)
    return jnp.where(is_observed.any(), compute_terms(y)[0], 0)


def _weight_sample(model: StateSpace, sample: _Sample, data: Data) -> _Weighted:
    log_weights = sample.log_weights + _compute_log_densities(model, sample.particles, data)
    largest = jax.lax.stop_gradient(jnp.max(log_weights))
    weights = jnp.exp(log_weights - jnp.where(largest == -jnp.inf, 0, largest))
    total = weights.sum()
    term = jnp.where(jnp.isnan(data.y).all(), 0, largest + jnp.log(total))
    return _Weighted(_Sample(sample.particles, log_weights - term), weights * (1 / total), term)


def _resample(key: PRNGKeyArray, weighted: list[_Weighted]) -> list[_Sample]:
    """Resample by the first weights, and correct each sample for that by an importance ratio.

    The first sample's ratio is 1, but its derivative makes the gradient of the likelihood
    consistent (Scibior and Wood 2021).
    """
    ancestors = draw_ancestors(key, weighted[0].weights)
    log_counts = jax.lax.stop_gradient(weighted[0].sample.log_weights) + jnp.log(len(ancestors))
    samples = [_Sample(w.sample.particles, w.sample.log_weights - log_counts) for w in weighted]
    return jax.tree.map(lambda values: values.take(ancestors, -1, mode="clip"), samples)


def _run_filter(
    models: list[StateSpace],
    method: Particle,
    data: Data,
    key: PRNGKeyArray,
    extract: Callable[[_Weighted], Any],
) -> tuple[_Sample, Any]:
    """The last model's next sample, and `extract` of each of its steps.

    All models share their noise, and the ancestors that the first one draws.
    """
    shape = models[0].num_states, method.count, data.y.dtype
    roots = [compute_root(model.transition_cov) for model in models]

    # Without the checkpoint, a gradient would store every intermediate array of every step.
    @jax.checkpoint
    def filter_step(carry: tuple[list[_Sample], Array], data: Data) -> tuple[Any, Any]:
        samples, time = carry
        resampling_key, noise_key = jax.random.split(jax.random.fold_in(key, time))
        weighted = [_weight_sample(*pair, data) for pair in zip(models, samples, strict=True)]
        is_degenerate = weighted[0].effective_sample_size < method.resample_threshold * method.count
        samples = jax.lax.cond(
            is_degenerate & ~jnp.isnan(data.y).all(),
            lambda: _resample(resampling_key, weighted),
            lambda: [part.sample for part in weighted],
        )
        normals = _draw_normals(noise_key, *shape)
        for i, (particles, log_weights) in enumerate(samples):
            moved = map_draws(apply_transition, models[i], particles, data.transition_x)
            moved += transform_draws(roots[i], normals)
            samples[i] = _Sample(data.select(moved, particles), log_weights)
        return (samples, data.select(time + 1, time)), extract(weighted[-1])

    normals = _draw_normals(jax.random.fold_in(key, 0), *shape)
    log_weights = jnp.full(method.count, -jnp.log(method.count), data.y.dtype)
    samples = [_Sample(draw_initial_states(model, normals), log_weights) for model in models]
    (samples, _), records = jax.lax.scan(filter_step, (samples, jnp.uint32(1)), data)
    return samples[-1], records


def _clear_after_impossible(terms: Float[Array, "time"]) -> Float[Array, "time"]:
    """No particle survives an impossible observation. The later NaN must not hide its -inf."""
    return jnp.where(jnp.isnan(terms) & jnp.any(terms == -jnp.inf), 0, terms)


def compute_terms(
    model: StateSpace,
    y: Array,
    x: Tensor,
    mask: Tensor,
    key: PRNGKeyArray,
    index: Array,
    reference: StateSpace | None,
    *,
    method: Particle,
) -> Float[Array, "time"]:
    """Each step's log-density, given the steps before it."""
    models = [model] if reference is None else [jax.lax.stop_gradient(reference), model]
    data, key = drop_final_inputs(build_data(model, y, x, mask)), jax.random.fold_in(key, index)
    terms = _run_filter(models, method, data, key, lambda weighted: weighted.term)[1]
    return _clear_after_impossible(terms)


@mark_heavy
def filter_series(
    model: StateSpace,
    y: Array,
    x: Tensor,
    mask: Tensor,
    key: PRNGKeyArray,
    index: Array,
    *,
    method: Particle,
) -> ParticleFiltered:
    def extract(weighted: _Weighted) -> tuple[Array, ...]:
        particles, weights = weighted.sample.particles, weighted.weights
        mean = jnp.sum(particles * weights, 1)
        deviations = particles - mean[:, None]
        cov = jnp.sum(deviations[:, None] * deviations * weights, 2)
        return mean, cov, weighted.effective_sample_size, weighted.term

    data, key = build_data(model, y, x, mask), jax.random.fold_in(key, index)
    last, (mean, cov, sizes, terms) = _run_filter([model], method, data, key, extract)
    loglik, weights = _clear_after_impossible(terms).sum(), jax.nn.softmax(last.log_weights)
    return ParticleFiltered(mean, cov, sizes, loglik, last.particles.T, weights)


@mark_heavy
def forecast_series(
    model: StateSpace,
    y: Array,
    x: Tensor,
    mask: Tensor,
    key: PRNGKeyArray,
    index: Array,
    x_future: Tensor,
    *,
    method: Particle,
    horizon: int,
) -> Float[Array, "horizon p count"]:
    """One path of the observations from each particle of an equally weighted sample."""
    last = filter_series(model, y, x, mask, key, index, method=method)
    # The filter's keys count up from 0, so it does not reach this one.
    key = jax.random.fold_in(jax.random.fold_in(key, index), jnp.uint32(2**32 - 1))
    resampling_key, key = jax.random.split(key)
    ancestors = draw_ancestors(resampling_key, last.next_weights)
    states = last.next_particles.take(ancestors, 0, mode="clip").T
    paths = sample_paths(model, states, x_future, key, horizon).y
    if paths.shape[1] != y.shape[1]:
        raise ValueError(
            f"observation_sampler must return shape {y.shape[1:]}, got {paths.shape[1:2]}."
        )
    return jnp.where(jnp.isfinite(last.loglik), paths, jnp.nan)
