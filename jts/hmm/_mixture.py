"""Emissions that are a mixture in each state."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, safe_divide
from jts._core.constraints import simplex
from jts._core.parameters import parameter
from jts.chain.engine import normalize_log_weights, sum_outer_products
from jts.hmm._clusters import draw_clusters
from jts.hmm._emissions import (
    Observations,
    Summarized,
    Weights,
    check_probabilities,
    compute_extent,
    flatten_lanes,
    normalize_counts,
    safe_log,
    sample_index,
)


class Mixture(Summarized):
    """A mixture in each state, of components from one built-in family.

    >>> components = jts.hmm.Gaussian([-3, 3, 0, 0], [1, 1, 0.5, 4])
    >>> jts.hmm.Mixture([[0.5, 0.5], [0.9, 0.1]], components).log_prob(np.ones((1, 1))).shape
    (1, 2)

    Attributes:
        weights: `(states, components)`, with rows that sum to 1.
        components: An emission with `states * components` rows: those of state 0, and so on.
    """

    weights: Float[Tensor, "states components"] = parameter(simplex, rank=2)
    components: Summarized  # type: ignore[misc]

    def __check_init__(self) -> None:
        check_probabilities(self.weights, "weights", 2)
        if not isinstance(self.components, Summarized):
            raise TypeError(f"components must be a built-in emission, got {self.components!r}.")
        state_count, count = self.weights.shape[-2:]
        if (row_count := jax.tree.leaves(self.components)[0].shape[-2]) != state_count * count:
            raise ValueError(
                f"weights has {state_count} states of {count} components, so components must have "
                f"{state_count * count} rows, got {row_count}."
            )

    @property
    def size(self) -> int | None:
        return self.components.size

    def _compute_posterior(self, y: Observations) -> tuple[Array, Float[Array, "states time"]]:
        """The `(components, states, time)` log-probabilities given `y`, and the log-densities."""
        scores = self.components.log_prob(y).T.reshape(*self.weights.shape, -1)
        return normalize_log_weights((scores + safe_log(self.weights)[..., None]).swapaxes(0, 1))

    def log_prob(self, y: Observations) -> Float[Array, "time states"]:
        return self._compute_posterior(y)[1].T

    def summarize(self, y: Array, weights: Array) -> tuple[Array, Any]:
        y, weights = flatten_lanes(y), flatten_lanes(weights)
        return self._summarize_shares(y, weights, jnp.exp(self._compute_posterior(y)[0]))

    def _summarize_shares(self, y: Array, weights: Weights, shares: Array) -> tuple[Array, Any]:
        joint = (shares * weights.T).swapaxes(0, 1)
        return joint.sum(2), self.components.summarize(y, joint.reshape(-1, len(y)).T)

    def update(self, summary: tuple[Array, Any], extent: Array, fixed: Self) -> Self:
        weights = normalize_counts(summary[0], self.weights, fixed.weights)
        components = self.components.update(summary[1], extent, fixed.components)
        return eqx.tree_at(lambda e: (e.weights, e.components), self, (weights, components))

    def maximize(self, y: Observations, weights: Weights, held: Self) -> Self:
        """EM cannot separate equal components, so those first get a cluster of their state each."""
        state_count, count = self.weights.shape

        def draw_shares(is_member: Bool[Array, "time"]) -> Float[Array, "time components"]:
            shares = self.components.random_weights(jax.random.key(0), y, is_member, count)
            return safe_divide(shares, shares.sum(1, keepdims=True))

        def separate_components() -> Any:
            drawn = jax.lax.map(draw_shares, weights.T > 0.5).transpose(2, 0, 1)
            shares = jnp.where(is_equal[:, None], drawn, jnp.exp(self._compute_posterior(y)[0]))
            return self.update(self._summarize_shares(y, weights, shares), compute_extent(y), held)

        tables = [x.reshape(state_count, count, -1) for x in jax.tree.leaves(self.components)]
        is_equal = jnp.stack([(x == x[:, :1]).all((1, 2)) for x in tables]).all(0)
        start = jax.lax.cond(is_equal.any(), separate_components, lambda: self)
        return Summarized.maximize(start, y, weights, held)

    def random_weights(
        self, key: PRNGKeyArray, y: Observations, seen: Bool[Array, "time"], num_states: int
    ) -> Weights:
        """Find a cluster for each component, and group those that have similar neighbours in time.

        The components of a state need not be near each other.
        """
        cluster_key, group_key = jax.random.split(key)
        members = self.components.random_weights(cluster_key, y, seen, self.weights.size)
        pairs = sum_outer_products(members, jnp.roll(members, 1, 0))
        profiles = safe_divide(pairs + pairs.T, (pairs + pairs.T).sum(1, keepdims=True))
        return draw_clusters(group_key, jnp.sum(members[..., None] * profiles, 1), seen, num_states)

    def sample(self, key: PRNGKeyArray, states: Int[Array, "time"]) -> Observations:
        index_key, value_key = jax.random.split(key)
        cumulative = jnp.cumsum(self.weights, 1)[states]
        uniform = jax.random.uniform(index_key, states.shape, cumulative.dtype)
        indices = jax.vmap(sample_index)(cumulative, uniform)
        return self.components.sample(value_key, states * self.weights.shape[1] + indices)

    def collapsed(self, y: Observations) -> Bool[Array, ""]:
        return self.components.collapsed(y)
