"""Systematic resampling."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts._core.execution import select_form


def draw_ancestors(key: PRNGKeyArray, weights: Float[Array, "count"]) -> Int[Array, "count"]:
    """The particle at each of `count` evenly spaced points of the cumulative `weights`."""
    weights = jax.lax.stop_gradient(weights)
    offset = jax.random.uniform(key, (), jnp.float32).astype(weights.dtype)
    return select_form(
        cpu=lambda: _find_ancestors_in_sequence(weights, offset),
        accelerator=lambda: _find_ancestors_in_parallel(weights, offset),
    )


def _count_offspring(cumulative: Array, offset: Array) -> Int[Array, "count"]:
    """The number of points up to each cumulative weight."""
    count = len(cumulative)
    ends = jnp.ceil(count * (cumulative / cumulative[-1]) - offset)
    return jnp.where(cumulative < cumulative[-1], ends, count).astype(jnp.uint32)


def _find_ancestors_in_parallel(weights: Array, offset: Array) -> Int[Array, "count"]:
    ends = _count_offspring(jnp.cumsum(weights), offset)
    return jnp.cumsum(jnp.zeros_like(ends).at[ends].add(1, mode="drop"), dtype=ends.dtype)


def _find_ancestors_in_sequence(weights: Array, offset: Array) -> Int[Array, "count"]:
    """The same result from scalar loops, which keep the whole filter in one compiled function."""

    def accumulate(operation: Any, values: Array) -> Array:
        def step(total: Array, value: Array) -> tuple[Array, Array]:
            return (operation(total, value),) * 2

        return jax.lax.scan(step, jnp.zeros((), values.dtype), values)[1]

    def mark_end(index: Array, marks: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(marks, index + 1, ends[index], 0)

    count = len(weights)
    ends = _count_offspring(accumulate(jnp.add, weights), offset)
    marks = jnp.zeros(count + 1, jnp.uint32)
    marks = jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(count), mark_end, marks)
    return accumulate(jnp.maximum, marks[:count])
