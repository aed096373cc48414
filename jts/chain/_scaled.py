"""Forward-backward on probabilities: a matrix product a step, not an exponential per transition.

Probabilities underflow where logarithms would not, so the forward pass also tracks which labels
are reachable. If each of those keeps a probability far above the smallest float, any term that
underflowed is below rounding error, and the result is as exact as in log space.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts.chain._chain import INCREMENTS, TRANSITION_COUNTS, Chain, Posterior, get_step
from jts.chain._sums import multiply_matrix, sum_outer_products, sum_rows

# Up to this many labels, transitions are counted by one outer product a step, which can inline.
MAX_INLINE_LABELS = 11
# From this length on, a chain is worth compiling as one function even if its counts cost more.
_MIN_INLINE_LENGTH = 2048
# Marginals are normalised again if the worst-case rounding error exceeds this.
_MAX_DRIFT = 2e-5


class Forward(NamedTuple):
    """The forward pass.

    Attributes:
        transitions: The exponentials of the chain's transitions.
        evidence: The exponentials of its scores.
        joint: The filtered probabilities times `totals`.
        totals: The factor by which each position multiplies the partition function.
        has_underflow: Whether underflow may have corrupted them.
    """

    transitions: Float[Array, "*time labels labels"]
    evidence: Float[Array, "time labels *lanes"]
    joint: Float[Array, "time labels *lanes"]
    totals: Float[Array, "time *lanes"]
    has_underflow: Bool[Array, ""]


def compute_posterior(chain: Chain, field_count: int) -> tuple[Posterior, Bool[Array, ""]]:
    """The posterior's first `field_count` fields, and whether underflow may have corrupted them."""
    forward = run_forward(chain)
    others = () if field_count == INCREMENTS else run_backward(chain, forward, field_count)
    return Posterior(jnp.log(forward.totals), *others), forward.has_underflow


def run_forward(chain: Chain) -> Forward:
    limits, transitions = jnp.finfo(chain.scores.dtype), jnp.exp(chain.transitions)
    # Only a forbidden label gets exactly zero.
    evidence = jnp.where(chain.scores == -jnp.inf, 0, jnp.exp(chain.scores) + limits.tiny)
    arriving = transitions.mT
    allowed = None if chain.allowed is None else chain.allowed.mT.astype(transitions.dtype)

    def step(carry: tuple, t: Array) -> tuple[tuple, tuple]:
        joint, total, reached, minimum = carry
        is_linked, is_reachable = chain.is_linked[t], evidence[t] > 0
        predicted = jnp.where(is_linked, multiply_matrix(get_step(arriving, t), joint), 1)
        if allowed is not None:
            is_reachable &= ~is_linked | (multiply_matrix(get_step(allowed, t), reached) > 0)
            reached = is_reachable.astype(transitions.dtype)
        minimum = jnp.where(is_reachable & (predicted < minimum), predicted, minimum)
        joint = predicted * jnp.where(is_linked, 1 / total, 1) * evidence[t]
        total = sum_rows(joint)
        return (joint, total, reached, minimum), (joint, total)

    ones = jnp.ones_like(evidence[0])
    (*_, minimum), (joint, totals) = jax.lax.scan(step, (ones, ones[0], ones, ones), chain.steps)
    threshold = 16 * chain.scores.shape[1] * limits.tiny / limits.eps
    has_underflow = jnp.any(minimum < threshold) | jnp.any(totals < threshold)
    return Forward(transitions, evidence, joint, totals, has_underflow)


def run_backward(chain: Chain, forward: Forward, field_count: int) -> tuple[Array, Array | None]:
    """The marginals and, if requested, the transition counts."""
    transitions, evidence, joint, totals, _ = forward
    (length, num_labels, *lanes), is_continued = joint.shape, chain.is_continued
    inverse, with_counts = 1 / totals, field_count == TRANSITION_COUNTS
    pair_weights = jnp.where(chain.is_linked, chain.weight * jnp.roll(inverse, 1, 0), 0)
    renormalize = length * jnp.finfo(joint.dtype).eps > _MAX_DRIFT
    is_small = num_labels <= MAX_INLINE_LABELS
    is_scan_faster = bool(lanes) or (is_small and not renormalize)
    count_in_scan = with_counts and transitions.ndim == 2 and is_scan_faster

    def step(carry: tuple[Array, Array], t: Array) -> tuple[tuple[Array, Array], tuple]:
        message, pairs = carry
        message = jnp.where(is_continued[t], message, 1) * inverse[t]
        marginal = joint[t] * message
        # The backward message of an unreachable label is unused, and can overflow.
        arrival = jnp.where(joint[t] > 0, evidence[t] * message, 0)
        correction = 1 / sum_rows(marginal) if renormalize else 1
        weighted = arrival * (correction * pair_weights[t])
        if count_in_scan:
            source = joint[t - 1]
            pairs += source[:, None] * weighted if is_small else multiply_matrix(source, weighted.T)
        message = multiply_matrix(get_step(transitions, t), arrival)
        return (message, pairs), (marginal * correction, weighted)

    pairs = jnp.zeros((num_labels, num_labels, *(lanes if is_small else ())), joint.dtype)
    last = (jnp.ones_like(joint[0]), pairs)
    (_, pairs), (marginals, arrivals) = jax.lax.scan(step, last, chain.steps, reverse=True)
    if not with_counts:
        return marginals, None
    departures = jnp.roll(joint, 1, 0)
    if count_in_scan:
        pairs = pairs.reshape(*transitions.shape, -1).sum(2)
    elif transitions.ndim == 3:
        pairs = departures[:, :, None] * arrivals[:, None, :]
    else:
        pairs = sum_outer_products(departures, arrivals, inline=length >= _MIN_INLINE_LENGTH)
    return marginals, transitions * pairs
