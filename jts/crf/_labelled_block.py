"""A fast path for the loss of a block of fully labelled tokens, with no forbidden transition.

It is the scaled forward-backward of `jts.chain`, less the passes that the labels make unnecessary.
Scores are relative to the true label's, so no maximum is needed, and labels stay on the last axis,
as the sparse products have them.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jts.crf._layer import CRF

Scores = Float[Array, "width lanes labels"]
Mask = Bool[Array, "width lanes"]


def differentiate_labelled_block(
    layer: CRF,
    scores: Scores,
    targets: Int[Array, "width lanes"],
    token_weights: Float[Array, "width lanes"],
    valid_mask: Mask,
    is_linked: Mask,
) -> tuple[Float[Array, ""], tuple[CRF, Scores]]:
    """`compute_block_loss` and its gradient. The loss is NaN if precision may have been lost."""
    weights, is_continued = jnp.where(valid_mask, token_weights, 0), jnp.roll(is_linked, -1, 0)

    def add_boundaries(layer: CRF, scores: Scores) -> tuple[Array, Scores]:
        for boundary, is_interior in ((layer.start, is_linked), (layer.end, is_continued)):
            if boundary is not None:
                scores += jnp.where(is_interior[..., None], 0, boundary)
        return layer.transitions, scores

    (transitions, scores), pull_back = jax.vjp(add_boundaries, layer, scores)
    transitions -= transitions.max()
    true_scores = jnp.take_along_axis(scores, targets[..., None], 2, mode="promise_in_bounds")
    inverse_totals, marginals, counts = _run_forward_backward(
        jnp.exp(scores - true_scores), jnp.exp(transitions), weights, is_linked
    )
    log_totals, pairs = -jnp.log(inverse_totals), (jnp.roll(targets, 1, 0), targets)
    loss = jnp.sum(weights * (log_totals - jnp.where(is_linked, transitions[pairs], 0)))
    counts = counts - jnp.zeros_like(counts).at[pairs].add(weights * is_linked)
    is_target = targets[..., None] == jnp.arange(len(transitions), dtype=targets.dtype)
    errors = jnp.where(is_target, marginals - 1, marginals)
    gradient = pull_back((counts, weights[..., None] * errors))

    # No message that matters is further from 1 than a total divided by the smallest transition.
    limits = jnp.finfo(scores.dtype)
    max_log_ratio = jnp.log(limits.eps / (16 * len(transitions) * limits.tiny))
    is_exact = jnp.all(jnp.abs(log_totals) - transitions.min() < max_log_ratio)
    return jnp.where(is_exact, loss, jnp.nan), gradient


def _run_forward_backward(
    evidence: Scores, transitions: Array, weights: Array, is_linked: Mask
) -> tuple[Float[Array, "width lanes"], Scores, Float[Array, "labels labels"]]:
    """The inverse of each position's total, the marginals, and the weighted transition counts."""
    steps, is_continued = jnp.arange(len(evidence), dtype=jnp.uint32), jnp.roll(is_linked, -1, 0)
    # The extra column makes the product sum over the labels too.
    extended = jnp.pad(transitions, ((0, 0), (0, 1)), constant_values=1)

    def step_forward(product: Array, t: Array) -> tuple[Array, Any]:
        predicted = product[:, :-1] * (1 / product[:, -1:])
        joint = jnp.where(is_linked[t, :, None], predicted, 1) * evidence[t]
        product = jnp.matmul(joint, extended, precision="highest")
        return product, (joint, 1 / product[:, -1])

    def step_backward(following: Array, t: Array) -> tuple[Array, Any]:
        message = jnp.matmul(following, transitions.T, precision="highest")
        message = jnp.where(is_continued[t, :, None], message, 1) * inverse_totals[t, :, None]
        return message * evidence[t], (message, following * pair_weights[t, :, None])

    ones = jnp.ones((evidence.shape[1], extended.shape[1]), evidence.dtype)
    _, (joint, inverse_totals) = jax.lax.scan(step_forward, ones, steps)
    pair_weights = jnp.where(is_continued, weights * inverse_totals, 0)
    _, (messages, arrivals) = jax.lax.scan(step_backward, ones[:, 1:], steps, reverse=True)
    sources, arrivals = (x.reshape(-1, len(transitions)) for x in (joint, arrivals))
    pairs = jnp.matmul(sources.T, arrivals, precision="highest")
    return inverse_totals, joint * messages, transitions * pairs
