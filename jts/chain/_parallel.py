"""The accelerator forms of the recursions: in log space, with static trip counts and no branch.

Only the messages are recursive, and everything else is computed for all positions at once. A long
chain is cut into chunks, whose incoming messages come from an associative scan of their transfer
matrices (Hassan, Särkkä & García-Fernández 2021).
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts.chain._chain import INCREMENTS, MARGINALS, Chain, Posterior, get_step, safe_max
from jts.chain._log_space import map_lanes, normalize

# Reduces the second-to-last axis: by log-sum-exp for probabilities, by the maximum for best paths.
Reduction = Callable[[Array], Array]

_CHUNK_LENGTH = 16
_UNROLL = 4
_MIN_PARALLEL_LENGTH = 256
_MAX_PARALLEL_LABELS = 64


def _reduce_logsumexp(terms: Array) -> Array:
    return normalize(jnp.moveaxis(terms, -2, 0))[1]


def _reduce_max(terms: Array) -> Array:
    return terms.max(-2)


def _is_worth_chunking(length: int, label_count: int, lane_count: int = 1) -> bool:
    """Transfer matrices cost `label_count` times the arithmetic, so the device must be idle.

    `vmap` hides the batch size, but the longer the chains, the fewer of them fit in a batch.
    """
    return (
        length >= _MIN_PARALLEL_LENGTH
        and label_count <= _MAX_PARALLEL_LABELS
        and lane_count * label_count**3 <= 8 * length
    )


def _multiply(reduce: Reduction, left: Float[Array, "m n"], right: Float[Array, "n k"]) -> Array:
    """The semiring product, up to a constant that keeps it near zero."""
    return reduce(left[:, :, None] + right) - safe_max(left, (0, 1))


def _scan_associatively(compose: Callable[[Any, Any], Any], elements: Any) -> Any:
    """`lax.associative_scan` by doubling (Hillis & Steele 1986).

    That takes half the kernel launches, and one loop body to trace in place of one for each level.
    """
    count = len(jax.tree.leaves(elements)[0])

    def extend(prefixes: Any, distance: Array) -> tuple[Any, None]:
        indices = jnp.arange(count, dtype=distance.dtype) - distance

        def extend_one(index: Array, element: Any) -> Any:
            composed = compose(jax.tree.map(lambda x: x[jnp.maximum(index, 0)], prefixes), element)
            return jax.tree.map(functools.partial(jnp.where, index >= 0), composed, element)

        return jax.vmap(extend_one)(indices, prefixes), None

    distances = 1 << np.arange((count - 1).bit_length(), dtype=np.int32)
    return jax.lax.scan(jax.checkpoint(extend, prevent_cse=False), elements, distances)[0]


def _scan_positions(
    reduce: Reduction, chain: Chain, incoming: Float[Array, "rows labels"], steps: Array
) -> tuple[Float[Array, "rows labels"], Float[Array, "steps labels"]]:
    """Advance each row of `incoming` through `steps`. Also returns the first row at each step."""

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def advance(previous: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        step, scores, is_linked = inputs
        arrival = _multiply(reduce, previous, get_step(chain.transitions, step))
        messages = jnp.where(is_linked, arrival, 0) + scores[None]
        return messages, messages[0]

    inputs = steps, chain.scores[steps], chain.is_linked[steps]
    return jax.lax.scan(advance, incoming, inputs, unroll=_UNROLL)


def _compute_messages(reduce: Reduction, chain: Chain, chunked: bool) -> Float[Array, "time n"]:
    """The reduced score of the prefixes that end in each label, up to a constant per position."""
    (length, label_count), scan = chain.scores.shape, functools.partial(_scan_positions, reduce)
    if not chunked:
        return scan(chain, jnp.zeros_like(chain.scores[:1]), chain.steps)[1]

    # The last chunk repeats the final position. Nothing reads the results of those repeats.
    steps = jnp.arange(length + -length % _CHUNK_LENGTH, dtype=jnp.int32)
    steps = jnp.minimum(steps, length - 1).reshape(-1, _CHUNK_LENGTH)
    identity = jnp.log(jnp.eye(label_count, dtype=chain.scores.dtype))
    transfers = jax.vmap(lambda chunk: scan(chain, identity, chunk)[0])(steps)

    def compose(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        # A chunk in which a sequence starts must ignore any -inf or NaN before it.
        product = _multiply(reduce, earlier[0], later[0])
        return jnp.where(later[1], later[0], product), earlier[1] | later[1]

    has_start: Bool[Array, "chunks"] = ~chain.is_linked[steps].all(1)
    prefixes, _ = _scan_associatively(compose, (transfers, has_start))
    # Position 0 starts a sequence, so a prefix has equal rows, and chunk 0 ignores its input.
    incoming = jnp.roll(prefixes[:, :1], 1, 0)
    messages = jax.vmap(lambda message, chunk: scan(chain, message, chunk)[1])(incoming, steps)
    return messages.reshape(-1, label_count)[:length]


def _reverse_chain(chain: Chain) -> Chain:
    transitions = chain.transitions.mT
    if transitions.ndim == 3:
        transitions = jnp.roll(transitions, -1, 0)[::-1]
    return chain._replace(
        scores=chain.scores[::-1], transitions=transitions, is_linked=chain.is_continued[::-1]
    )


def _normalize_rows(log_weights: Float[Array, "time labels"]) -> tuple[Array, Array]:
    return jax.vmap(normalize)(log_weights)


def broadcast_transitions(chain: Chain) -> Float[Array, "time labels labels"]:
    return jnp.broadcast_to(chain.transitions, chain.scores.shape + chain.scores.shape[1:])


def _compute_row_posterior(chain: Chain, field_count: int, chunked: bool) -> Posterior:
    messages = functools.partial(_compute_messages, _reduce_logsumexp, chunked=chunked)
    if field_count == INCREMENTS:
        forward, backward = messages(chain), None
    else:
        # The two directions are independent, so they share their kernel launches.
        both = jax.tree.map(lambda *pair: jnp.stack(pair), chain, _reverse_chain(chain))
        forward, backward = jnp.unstack(jax.vmap(messages)(both))
    earlier = jnp.roll(_normalize_rows(forward)[0], 1, 0)
    arriving = earlier[:, :, None] + broadcast_transitions(chain)
    predicted = jnp.where(chain.is_linked[:, None], _reduce_logsumexp(arriving), 0)
    log_increments = _normalize_rows(predicted + chain.scores)[1]
    if backward is None:
        return Posterior(log_increments)
    marginals = jnp.exp(_normalize_rows(predicted + backward[::-1])[0])
    if field_count == MARGINALS:
        return Posterior(log_increments, marginals)
    origins = jnp.exp(arriving - jnp.where(predicted == -jnp.inf, 0, predicted)[:, None])
    pairs = origins * (chain.weight[:, None] * marginals)[:, None]
    pairs = jnp.where(chain.is_linked[:, None, None], pairs, 0)
    return Posterior(
        log_increments, marginals, pairs if chain.transitions.ndim == 3 else pairs.sum(0)
    )


def compute_posterior(chain: Chain, field_count: int) -> Posterior:
    """The first `field_count` fields of the posterior."""
    chunked = _is_worth_chunking(*chain.scores.shape)
    return map_lanes(lambda row: _compute_row_posterior(row, field_count, chunked), chain)


def compute_filtered(chain: Chain) -> Float[Array, "time labels"]:
    """The log-probability of each label given the scores so far."""
    chunked = _is_worth_chunking(*chain.scores.shape)
    return _normalize_rows(_compute_messages(_reduce_logsumexp, chain, chunked))[0]


def find_best_path(chain: Chain) -> Int[Array, "time"]:
    """Viterbi's algorithm. The back-pointers are maps of labels, composed by associative scan."""
    prefixes = _compute_messages(_reduce_max, chain, _is_worth_chunking(*chain.scores.shape))
    leaving = jnp.roll(broadcast_transitions(chain), -1, 0)
    leaving = jnp.where(chain.is_continued[:, None, None], leaving, 0)
    pointers = jnp.argmax(prefixes[:, :, None] + leaving, 1).astype(jnp.int32)

    return _scan_associatively(lambda later, earlier: earlier[later], pointers[::-1])[::-1, 0]
