"""Drawing states and observations. Draws lie along the last axis, which vectorises."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jts._core.arrays import Tensor, safe_sqrt
from jts.kalman import Simulation
from jts.kalman.engine import factorize_cov
from jts.nonlinear._model import StateSpace, apply_observation, apply_sampler, apply_transition


def compute_root(cov: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """A Cholesky factor of a covariance that may be singular."""
    lower, _, variances = factorize_cov(cov)
    return lower * safe_sqrt(variances)


def transform_draws(matrix: Float[Array, "m n"], draws: Float[Array, "n count"]) -> Array:
    """`matrix @ draws`, as a sum of scaled rows, which XLA fuses with its neighbours."""
    return functools.reduce(jnp.add, (matrix[:, i, None] * row for i, row in enumerate(draws)))


def map_draws(function: Any, model: StateSpace, states: Float[Array, "n count"], x: Tensor) -> Any:
    """`function(model, state, x)` for each draw."""
    return jax.vmap(lambda state: function(model, state, x), 1, -1)(states)


def draw_initial_states(model: StateSpace, normals: Float[Array, "n count"]) -> Array:
    return model.initial_mean[:, None] + transform_draws(compute_root(model.initial_cov), normals)


def sample_paths(
    model: StateSpace, states: Float[Array, "n count"], x: Tensor, key: PRNGKeyArray, steps: int
) -> Simulation:
    """Independent paths from the first `states`, with shapes `(steps, ..., count)`."""
    transition_root, count = compute_root(model.transition_cov), states.shape[1]

    def draw_noise(root: Array, key: PRNGKeyArray) -> Array:
        return transform_draws(root, jax.random.normal(key, (len(root), count), states.dtype))

    def sample_step(states: Array, inputs: tuple[Array, Tensor]) -> tuple[Array, Simulation]:
        index, x = inputs
        transition_key, observation_key = jax.random.split(jax.random.fold_in(key, index))
        if model.observation is None:
            sample = functools.partial(apply_sampler, model, x=x)
            y = jax.vmap(sample, (0, 1), 1)(jax.random.split(observation_key, count), states)
        else:
            y = map_draws(apply_observation, model, states, x)
            y += draw_noise(compute_root(model.observation_cov), observation_key)
        moved = map_draws(apply_transition, model, states, x)
        return moved + draw_noise(transition_root, transition_key), Simulation(states, y)

    return jax.lax.scan(sample_step, states, (jnp.arange(steps, dtype=jnp.uint32), x))[1]


def simulate_series(
    model: StateSpace, x: Tensor, key: PRNGKeyArray, index: Array, *, steps: int
) -> Simulation:
    initial_key, key = jax.random.split(jax.random.fold_in(key, index))
    normals = jax.random.normal(initial_key, (model.num_states, 1), model.initial_mean.dtype)
    paths = sample_paths(model, draw_initial_states(model, normals), x, key, steps)
    return Simulation(paths.states[..., 0], paths.y[..., 0])
