"""The interface of emission distributions, and the sufficient statistics that they share."""

import abc
import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, as_float, get_namespace, is_traced
from jts._core.execution import select_form
from jts._core.parameters import constrain, unconstrain
from jts.hmm._clusters import draw_clusters
from jts.optimize import lbfgs, minimize

Observations = Float[Array, "time k"]
Weights = Float[Array, "time states"]

_MAX_FUSED_COMPONENTS = 8
_CHUNK_LENGTH = 256


class Emission(eqx.Module):
    """The distribution of an observation in each state. Subclass it for a family of your own.

    Only `log_prob` is required. Declare fields with `jts.optimize.parameter`, and mark anything
    that is not a parameter as static. Steps that are wholly missing never reach these methods.
    """

    @abc.abstractmethod
    def log_prob(self, y: Observations) -> Float[Array, "time states"]:
        """The log-density of each observation in each state."""

    def maximize(self, y: Observations, weights: Weights, held: Self) -> Self:
        """Parameters that raise `Σ weights * log_prob(y)`, except those that `held` marks as fixed.

        The default searches numerically. Override it where there is a formula.
        """

        def restore_fixed(free: Self, start: Self, fixed: Self) -> Self:
            return jax.tree.map(jnp.where, fixed, start, constrain(free)[0])

        def objective(free: Self, start: Self, fixed: Self, y: Array, weights: Array) -> Array:
            terms = jnp.where(weights > 0, restore_fixed(free, start, fixed).log_prob(y), 0)
            return -jnp.sum(weights * terms) / jnp.maximum(weights.sum(), 1)

        free = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), unconstrain(self))
        best = minimize(objective, free, self, held, y, weights, optimizer=lbfgs(), max_steps=100)
        return restore_fixed(best.params, self, held)

    def sample(self, key: PRNGKeyArray, states: Int[Array, "time"]) -> Observations:
        """Draw an observation from each of `states`."""
        raise NotImplementedError(f"Give {type(self).__name__} a sample(key, states) method.")

    def random_weights(
        self, key: PRNGKeyArray, y: Observations, seen: Bool[Array, "time"], num_states: int
    ) -> Weights:
        """Assign the observations to states, for a random start. By default, by k-means."""
        return draw_clusters(key, y, seen, num_states)

    def collapsed(self, y: Observations) -> Bool[Array, ""]:
        """Whether some state fits its observations exactly, so that the likelihood has no bound."""
        return jnp.array(False)

    @property
    def size(self) -> int | None:
        """How many components an observation must have, or `None` for any number."""
        return None


class Summarized(Emission):
    """A family whose update needs only sufficient statistics, which are summed over rows."""

    @abc.abstractmethod
    def summarize(self, y: Float[Array, "time k *lanes"], weights: Array) -> Any:
        """Additive statistics. `weights` is `(time, states, *lanes)`."""

    @abc.abstractmethod
    def update(self, summary: Any, extent: Float[Array, "2 k"], fixed: Self) -> Self:
        """The best parameters, given the summary and the minimum and maximum of each component."""

    def maximize(self, y: Observations, weights: Weights, held: Self) -> Self:
        def step(_: Array, old: Self) -> Self:
            return old.update(old.summarize(y, weights), compute_extent(y), held)

        # Summaries are centred on the old means, so a second pass regains any digits lost.
        return jax.lax.fori_loop(0, 2, step, self)


class Independent(Summarized):
    """A family of independent components. Its `log_prob` also takes `(time, k, lanes)`."""


def safe_log(probability: Tensor) -> Array:
    """A logarithm whose gradient at zero is zero."""
    is_zero = probability == 0
    return jnp.where(is_zero, -jnp.inf, jnp.log(jnp.where(is_zero, 1, probability)))


def sample_index(cumulative: Float[Array, "n"], uniform: Float[Array, ""]) -> Int[Array, ""]:
    """Invert a distribution function. An outcome of probability zero is never chosen."""
    return jnp.sum(cumulative[:-1] <= uniform * cumulative[-1], dtype=jnp.int32)


def normalize_counts(counts: Array, old: Array, fixed: Array) -> Array:
    """Normalise each row's counts to the mass that fixed entries leave. Keep a row of no counts."""
    counts = jnp.where(fixed, 0, counts)
    total = counts.sum(-1, keepdims=True)
    free_mass = jnp.maximum(1 - jnp.where(fixed, old, 0).sum(-1, keepdims=True), 0)
    shares = counts / jnp.where(total == 0, 1, total)
    return jnp.where(fixed | (total == 0), old, shares * free_mass)


def sum_components(term: Callable[..., Array], y: Array, *params: Array) -> Array:
    """Sum `term(y, *params)` over the components that are not missing."""

    def compute_component(column: Array, *state_params: Array) -> Array:
        missing = jnp.isnan(column)[:, None]
        state_params = tuple(x.reshape((-1,) + (1,) * (y.ndim - 2)) for x in state_params)
        return jnp.where(missing, 0, term(jnp.where(missing, 0, column[:, None]), *state_params))

    if y.shape[1] > _MAX_FUSED_COMPONENTS:
        return jax.vmap(compute_component, 1)(y, *params).sum(0)
    return sum(compute_component(*(x[:, j] for x in (y, *params))) for j in range(y.shape[1]))  # type: ignore[return-value]


def compute_moments(y: Array, weights: Array, centres: Array, order: int) -> tuple:
    """Weighted sums of powers 0 to `order` of `y - centres`, for each state and component."""

    def compute_terms(values: Array, weight: Array) -> list[Array]:
        missing = jnp.isnan(values)[:, None]
        deviations = jnp.where(missing, 0, values[:, None] - centres)
        weight = jnp.where(missing, 0, weight[None])
        return [weight * deviations**power for power in range(order + 1)]

    def add(sums: list[Array], step: tuple[Array, Array]) -> tuple[list[Array], None]:
        return jax.tree.map(jnp.add, sums, compute_terms(*step)), None

    def sum_steps(y: Array, weights: Array) -> list[Array]:
        zeros = jnp.zeros((y.shape[1], *weights.shape[1:]), y.dtype)
        return jax.lax.scan(add, [zeros] * (order + 1), (y, weights))[0]

    def sum_in_chunks() -> list[Array]:
        # Two stages keep a long series accurate in float32.
        chunk_length = math.gcd(len(y), _CHUNK_LENGTH) if y.ndim == 2 else len(y)
        chunks = [x.reshape(-1, chunk_length, *x.shape[1:]) for x in (y, weights)]
        return [x.sum(0) for x in jax.lax.map(lambda pair: sum_steps(*pair), chunks)]

    def sum_at_once() -> list[Array]:
        return [x.sum(0) for x in jax.vmap(compute_terms)(y, weights)]

    shape, centres = centres.T.shape, centres.T.reshape(centres.T.shape + (1,) * (y.ndim - 2))
    sums = select_form(cpu=sum_in_chunks, accelerator=sum_at_once)
    return tuple(x.reshape(*shape, -1).sum(2).T for x in sums)


def flatten_lanes(values: Float[Array, "time n *lanes"]) -> Float[Array, "steps n"]:
    return jnp.moveaxis(values, 1, -1).reshape(-1, values.shape[1])


def compute_extent(y: Float[Tensor, "time k"]) -> Float[Tensor, "2 k"]:
    """The minimum and maximum of each component."""
    xp = get_namespace(y)
    columns = y.T if xp is jnp else np.ascontiguousarray(y.T)
    missing = xp.isnan(columns)
    bounds = xp.where(missing, np.inf, columns).min(1), xp.where(missing, -np.inf, columns).max(1)
    return xp.where(missing.all(1), 0, xp.stack(bounds))


def as_state_table(value: Any, name: str) -> Float[Tensor, "*batch states k"]:
    value = as_float(value, name)
    if value.ndim == 0:
        raise ValueError(f"{name} needs an entry for each state: (states,) or (states, k).")
    return value[:, None] if value.ndim == 1 else value


def check_probabilities(value: Tensor, name: str, rank: int) -> None:
    if value.ndim < rank:
        raise ValueError(f"{name} needs {rank} axes, got shape {value.shape}.")
    if not is_traced(value):
        value = np.asarray(value)
        if not (np.all(value >= 0) and np.allclose(value.sum(-1), 1, rtol=0, atol=1e-4)):
            raise ValueError(f"{name} must hold probabilities that sum to 1 along its last axis.")
