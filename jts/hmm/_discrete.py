"""Emissions of symbols and of counts."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, is_traced
from jts._core.constraints import positive, simplex
from jts._core.parameters import parameter
from jts.chain.engine import map_steps, sum_outer_products
from jts.hmm._emissions import (
    Independent,
    Observations,
    Summarized,
    Weights,
    as_state_table,
    check_probabilities,
    compute_moments,
    flatten_lanes,
    normalize_counts,
    safe_log,
    sample_index,
    sum_components,
)

_MAX_ONE_HOT_SYMBOLS = 32


class Categorical(Summarized):
    """Symbols numbered from 0. Any symbol past the last has probability 0.

    A negative or fractional number makes the likelihood NaN.

    Attributes:
        probs: `(states, symbols)`, with rows that sum to 1.
    """

    probs: Float[Tensor, "states symbols"] = parameter(simplex, rank=2)

    def __check_init__(self) -> None:
        check_probabilities(self.probs, "probs", 2)

    @property
    def size(self) -> int:
        return 1

    def log_prob(self, y: Observations) -> Float[Array, "time states"]:
        log_probs = safe_log(self.probs).T[y[:, 0].astype(jnp.int32)]
        scores = jnp.where(y < self.probs.shape[1], log_probs, -jnp.inf)
        return jnp.where((y >= 0) & (y == jnp.floor(y)), scores, jnp.nan)

    def summarize(self, y: Array, weights: Array) -> Float[Array, "states symbols"]:
        symbols, count = y[:, 0].astype(jnp.int32), self.probs.shape[1]
        if count > _MAX_ONE_HOT_SYMBOLS or y.ndim == 3:
            return jax.ops.segment_sum(flatten_lanes(weights), symbols.ravel(), count).T
        return sum_outer_products(weights, jax.nn.one_hot(symbols, count, dtype=y.dtype))

    def update(self, summary: Array, extent: Array, fixed: Self) -> Self:
        return eqx.tree_at(
            lambda e: e.probs, self, normalize_counts(summary, self.probs, fixed.probs)
        )

    def sample(self, key: PRNGKeyArray, states: Int[Array, "time"]) -> Observations:
        def sample_symbol(pair: tuple[Array, Array]) -> Array:
            return sample_index(cumulative[pair[0]], pair[1])

        cumulative = jnp.cumsum(self.probs, 1)
        uniform = jax.random.uniform(key, states.shape, cumulative.dtype)
        return map_steps(sample_symbol, (states, uniform))[:, None]

    def random_weights(
        self, key: PRNGKeyArray, y: Observations, seen: Bool[Array, "time"], num_states: int
    ) -> Weights:
        log_weights = jax.random.normal(key, (self.probs.shape[1], num_states), y.dtype)
        return jnp.exp(log_weights)[y[:, 0].astype(jnp.int32)] * seen[:, None]


class Poisson(Independent):
    """Independent counts. A negative or fractional one makes the likelihood NaN.

    Attributes:
        rate: `(states, k)`, or `(states,)` for one count a step.
    """

    rate: Float[Tensor, "states k"] = parameter(positive, rank=2)

    def __init__(self, rate: Any) -> None:
        self.rate = as_state_table(rate, "rate")
        if not is_traced(self.rate) and not np.all(np.asarray(self.rate) >= 0):
            raise ValueError("rate must be at least 0.")

    @property
    def size(self) -> int:
        return self.rate.shape[-1]

    def log_prob(self, y: Observations) -> Float[Array, "time states"]:
        def compute_term(count: Array, rate: Array) -> Array:
            constant = jnp.where(
                (count >= 0) & (count % 1 == 0), jax.lax.lgamma(count + 1), jnp.nan
            )
            return count * jnp.where(count > 0, safe_log(rate), 0) - rate - constant

        return sum_components(compute_term, y, self.rate)

    def summarize(self, y: Array, weights: Array) -> tuple[Array, ...]:
        return compute_moments(y, weights, jnp.zeros_like(self.rate), 1)

    def update(self, summary: tuple[Array, Array], extent: Array, fixed: Self) -> Self:
        totals, sums = summary
        rate = jnp.where(fixed.rate | (totals == 0), self.rate, sums / totals)
        return eqx.tree_at(lambda e: e.rate, self, rate)

    def sample(self, key: PRNGKeyArray, states: Int[Array, "time"]) -> Observations:
        return jax.random.poisson(key, jnp.asarray(self.rate)[states])
