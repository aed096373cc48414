"""The textbook recursions, by log-sum-exp. They are exact for any scores, and differentiable."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts.chain._chain import INCREMENTS, Chain, Posterior, get_step, safe_max
from jts.chain._sums import add_compensated


def normalize(log_weights: Array) -> tuple[Array, Array]:
    """Log-probabilities along the first axis, and the log-sum-exp that was subtracted.

    Unlike `jax.nn.logsumexp`, the gradient is finite where every entry is `-inf`.
    """
    shift = safe_max(log_weights, 0)
    total = jnp.exp(log_weights - shift).sum(0)
    log_total = jnp.log(jnp.where(total == 0, 1, total))
    return log_weights - shift - log_total, jnp.where(total == 0, -jnp.inf, shift + log_total)


def run_forward(chain: Chain) -> tuple[Float[Array, "time labels"], Float[Array, "time"]]:
    """The log-probability of each label given the scores so far, and the log increments.

    Normalising at every step keeps the numbers small, however long the chain.
    """

    def step(previous: Array, t: Array) -> tuple[Array, tuple[Array, Array]]:
        _, predicted = normalize(previous[:, None] + get_step(chain.transitions, t))
        predicted = jnp.where(chain.is_linked[t], predicted, 0)
        filtered, increment = normalize(predicted + chain.scores[t])
        return filtered, (filtered, increment)

    return jax.lax.scan(step, jnp.zeros_like(chain.scores[0]), chain.steps)[1]


def compute_log_increments(chain: Chain) -> Float[Array, "time"]:
    """Each position's addition to the log partition, and 0 at padding."""
    return jnp.where(chain.valid_mask, run_forward(chain)[1] + chain.offset, 0)


def _run_backward(chain: Chain, filtered: Array) -> tuple[Array, Array, Array]:
    """Marginals, transition counts, and each label's entropy given the labels after it."""
    is_time_varying = chain.transitions.ndim == 3
    previous_filtered, is_continued = jnp.roll(filtered, 1, 0), chain.is_continued

    def step(carry: tuple, t: Array) -> tuple[tuple, tuple]:
        from_next, counts = carry
        marginal = jnp.where(is_continued[t], from_next, jnp.exp(filtered[t]))
        marginal /= jnp.maximum(marginal.sum(), 0.5)  # Keeps rounding error from accumulating.
        log_origin, _ = normalize(previous_filtered[t][:, None] + get_step(chain.transitions, t))
        log_origin = jnp.where(chain.is_linked[t], log_origin, -jnp.inf)
        pair = jnp.exp(log_origin) * marginal
        entropy = _compute_cross_entropy(pair, log_origin)
        entropy += jnp.where(is_continued[t], 0, _compute_cross_entropy(marginal, filtered[t]))
        weighted = chain.weight[t] * pair
        outputs = marginal, weighted if is_time_varying else None, entropy
        return (pair.sum(1), add_compensated(counts, weighted)), outputs

    zeros = jnp.zeros_like(chain.transitions, shape=chain.transitions.shape[-2:])
    (_, (counts, _)), (marginals, pairs, entropies) = jax.lax.scan(
        step, (zeros[0], (zeros, zeros)), chain.steps, reverse=True
    )
    return marginals, pairs if is_time_varying else counts, entropies


def _compute_cross_entropy(probability: Array, log_probability: Array) -> Array:
    return -jnp.sum(probability * jnp.where(log_probability == -jnp.inf, 0, log_probability))


def map_lanes(compute_row: Callable[[Chain], Posterior], chain: Chain) -> Posterior:
    """Apply a function of one row to each lane, if any, and sum their transition counts."""
    if chain.is_linked.ndim == 1:
        return compute_row(chain)
    axes = Chain(-1, None, -1, -1, -1, -1, None)  # type: ignore[arg-type]
    result = jax.vmap(compute_row, (axes,), -1)(chain)
    counts = result.transition_counts
    return result if counts is None else result._replace(transition_counts=counts.sum(-1))


def compute_posterior(chain: Chain, field_count: int) -> Posterior:
    """The first `field_count` fields of the posterior."""
    if chain.is_linked.ndim == 2:
        return map_lanes(lambda row: compute_posterior(row, field_count), chain)
    filtered, log_increments = run_forward(chain)
    if field_count == INCREMENTS:
        return Posterior(log_increments)
    return Posterior(log_increments, *_run_backward(chain, filtered)[: field_count - 1])


def compute_entropy(chain: Chain) -> Float[Array, ""]:
    """By the chain rule, so that no two large numbers are subtracted."""
    return _run_backward(chain, run_forward(chain)[0])[2].sum()
