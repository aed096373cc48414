"""The representation of a chain that all recursions take."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor

# Values of `field_count`: the last field of `Posterior` to compute.
INCREMENTS, MARGINALS, TRANSITION_COUNTS = 1, 2, 3


class Chain(NamedTuple):
    """Scores along one row of positions, which may hold several sequences end to end.

    For forward-backward, rows that share their transitions may be batched on a last axis of lanes.
    That is two or three times as fast as `vmap`, which puts the labels last.

    Attributes:
        scores: For each label at each position, with start and end scores folded in.
        transitions: `[from, to]`. With a time axis, entry `t` is the transition into position `t`.
        valid_mask: False at padding.
        linked: Whether a position continues the sequence of the one before it.
        weight: Each position's weight in sums, constant within a sequence.
        offset: The constant subtracted from every path's score at each position, so that neither
            `scores` nor `transitions` is above zero and large scores cost no precision.
        allowed: Which transitions are finite. `None` skips the tracking of reachable labels,
            which changes the speed and never the result.
    """

    scores: Float[Array, "time labels *lanes"]
    transitions: Float[Array, "*time labels labels"]
    valid_mask: Bool[Array, "time *lanes"]
    is_linked: Bool[Array, "time *lanes"]
    weight: Float[Array, "time *lanes"]
    offset: Float[Array, "time *lanes"]
    allowed: Bool[Array, "*time labels labels"] | None

    @property
    def steps(self) -> Array:
        """The position indices, for a scan that calls `get_step`."""
        return jnp.arange(len(self.scores), dtype=jnp.uint32)

    @property
    def is_continued(self) -> Bool[Array, "time *lanes"]:
        """Whether the next position belongs to the same sequence."""
        return jnp.roll(self.is_linked, -1, 0)  # The first position is never linked.


class Posterior(NamedTuple):
    """The result of forward-backward. A field that was not requested is `None`.

    Attributes:
        log_increments: Terms that, with the offsets, add up to each sequence's log partition.
        marginals: The probability of each label at each position.
        transition_counts: The weighted, expected count of each transition.
    """

    log_increments: Float[Array, "time *lanes"]
    marginals: Float[Tensor, "time labels *lanes"] = None
    transition_counts: Float[Tensor, "*time labels labels"] = None


def get_step(transitions: Float[Array, "*time labels labels"], step: Array) -> Array:
    """The matrix of transitions into position `step`."""
    return transitions if transitions.ndim == 2 else transitions[step]


def build_chain(
    scores: Float[Array, "time labels *lanes"],
    transitions: Float[Array, "*time labels labels"],
    valid_mask: Bool[Array, "time *lanes"],
    is_linked: Bool[Array, "time *lanes"] | None = None,
    *,
    start: Float[Array, "labels"] | None = None,
    end: Float[Array, "labels"] | None = None,
    weight: Float[Array, "time *lanes"] | None = None,
    constrained: bool = True,
) -> Chain:
    """Build a chain from a row whose padding follows its sequences.

    Each padded position becomes a sequence of its own with one possible label, so the recursions
    need no mask. Without `is_linked`, the row is one sequence.
    """
    if is_linked is None:
        is_linked = valid_mask & (jnp.arange(len(valid_mask)) > 0)
    label_shape = (-1,) + (1,) * (valid_mask.ndim - 1)
    padding_scores = jnp.full(scores.shape[1], -jnp.inf, scores.dtype).at[0].set(0)
    scores = jnp.where(valid_mask[:, None], scores, padding_scores.reshape(label_shape))
    offset = safe_max(scores, 1)
    scores = scores - offset[:, None]
    for boundary, is_interior in ((start, is_linked), (end, jnp.roll(is_linked, -1, 0))):
        if boundary is not None:
            is_boundary, shift = valid_mask & ~is_interior, safe_max(boundary, 0)
            scores += jnp.where(is_boundary[:, None], boundary.reshape(label_shape) - shift, 0)
            offset += jnp.where(is_boundary, shift, 0)
    if transitions.ndim == 3:
        transitions = jnp.where(is_linked[:, None, None], transitions, 0)
    shift = safe_max(transitions, (-2, -1))
    offset += jnp.where(is_linked, shift, 0)
    weight = jnp.ones_like(offset) if weight is None else weight
    allowed = transitions > -jnp.inf if constrained else None
    transitions = transitions - shift[..., None, None]
    return Chain(scores, transitions, valid_mask, is_linked, weight, offset, allowed)


def safe_max(values: Array, axis: int | tuple[int, ...]) -> Array:
    """The maximum without a gradient, or zero where all values are `-inf`."""
    shift = jax.lax.stop_gradient(values).max(axis)
    return jnp.where(shift == -jnp.inf, 0, shift)
